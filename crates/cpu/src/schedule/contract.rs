//! Matrix products and convolutions: a tile of accumulators, a few rows by a few vectors, runs down
//! a panel.
//!
//! The left operand is never packed, since its elements are broadcast from wherever they are. A
//! task takes a block of rows that stays in the cache through its panels, and while one panel is in
//! use the next is prefetched.

use std::cell::Cell;

use netkiln_graph::Dim;
use netkiln_kernel::{Element, Machine, Val};
use netkiln_plan::Formula;
use netkiln_plan::affine::{typical, typical_count};

use super::loops::{Grid, Rows, Span, Tile, Walk, fold_nest, nest};
use super::{Schedule, Scheduled, finish_tile, in_strips};
use crate::cost::{CACHE_LINE, Tiles, WIDENED_ROWS, planned_rows};
use crate::emit::{Body, Frame, Point};
use crate::kernel::{Contraction, Kernel, RightLayout, Work};
use crate::micro_kernel::{Form, widen_group};

/// Steps of depth in one turn of the inner loop.
const UNROLL: usize = 4;

/// A right operand that outgrows the cache is read again for each block, so blocks have at least
/// this many rows, even if those outgrow the cache too. Deep products gain 3% on Zen 3.
const STREAMED_ROWS: usize = 128;

/// A run of depth up to this long is written out, with no loop.
const SHORT_RUN: usize = 9;
/// A tile's share of the prefetching is counted in these fractions of a byte.
const BYTE_FRACTIONS: usize = 16;

/// The axes are `[batches.., lines.., row, column]`.
struct Contract {
    shape: Vec<Dim>,
    product: Contraction,
    /// What the sums start from.
    bias: Option<Formula>,
    store: Formula,
    batches: usize,
    rows: Rows,
    /// Over the axes, with the row axis counted in blocks of `rows`.
    grid: Grid,
    /// The fewest tiles that pass over each panel in a task, if they are to prefetch the next.
    prefetch_tiles: Option<usize>,
}

pub fn choose(mut kernel: Kernel, machine: &Machine) -> Scheduled {
    let batches = kernel.arrange_contraction();
    let Kernel { shape, work: Work::Contraction(product), mut store } = kernel else {
        unreachable!("chosen by its work")
    };
    let (row_axis, column_axis) = (shape.len() - 2, shape.len() - 1);
    let tiles = Tiles { machine, micro_kernel: product.micro_kernel };
    let bias = product.micro_kernel.sums_are_results().then(|| store.take_bias(row_axis)).flatten();
    let (height, width) = (tiles.max_rows(product.vectors), product.vectors * machine.lanes);
    let depth = product
        .depth
        .iter()
        .fold(1, |depth: usize, (extent, _)| depth.saturating_mul(typical(extent)));
    let right_bytes =
        depth.saturating_mul(typical(&shape[column_axis]) * product.right.dtype.size());

    // Neighbouring rows of a convolution share their inputs, so a row adds less than its depth to
    // the block.
    let row_elements = typical(&product.left.at.strides[row_axis]).min(depth);
    let row_bytes = row_elements * product.left.dtype.size() + store.views().count() * width;
    let budget = if right_bytes <= machine.tuning.l2_bytes / 2 {
        machine.tuning.l1_bytes / 2
    } else {
        machine.tuning.l2_bytes / 3
    };
    let is_widened = product.micro_kernel.form == Form::Widened;
    let fewest =
        if is_widened { WIDENED_ROWS.min(machine.tuning.l2_bytes / 2 / row_bytes) } else { 0 };
    let streamed = if right_bytes > machine.tuning.l2_bytes { STREAMED_ROWS } else { 0 };
    let wanted = (budget / row_bytes).max(2 * height).max(fewest).max(streamed);
    let row_count = planned_rows(&shape[row_axis]);
    let block = row_count.div_ceil(row_count.div_ceil(wanted)).next_multiple_of(height);
    let rows = Rows { extent: shape[row_axis].clone(), block };
    let lines = Grid::filled(&shape[batches..row_axis], wanted / row_count, 1).blocks;

    let line_count: usize = lines.iter().product();
    let steps = depth.div_ceil(product.micro_kernel.depth());
    let block_rows = block.min(row_count);
    let finish = block_rows * product.vectors * store.cost() / 2;
    let panel_cycles =
        ((tiles.panel(block_rows, product.vectors) * steps as f64) as usize + finish) * line_count;
    let panel_count = typical(&shape[column_axis]).div_ceil(width);
    let panels = (machine.tuning.task_cycles / panel_cycles.max(1)).max(1);
    let batch_blocks = Grid::filled(&shape[..batches], panels / panel_count, 1).blocks;
    let mut extents = shape.clone();
    extents[row_axis] = rows.blocks();
    let grid = Grid { extents, blocks: [batch_blocks, lines, vec![1, panels * width]].concat() };

    let passes = line_count * block_rows.div_ceil(height);
    let all_right_bytes = right_bytes.saturating_mul(typical_count(&shape[..batches]));
    let fixed_rows = shape[batches..column_axis].iter().all(|extent| extent.as_const().is_some());
    let prefetches = matches!(product.layout, RightLayout::Strips(_))
        && all_right_bytes > machine.tuning.l1_bytes
        && passes > 1;
    let prefetch_tiles = prefetches.then_some(if fixed_rows { passes } else { 2 });
    let cycles = (typical_count(&shape) / machine.lanes).saturating_mul(steps + store.cost()) / 2;
    let cycles = cycles.max(all_right_bytes / machine.tuning.streamed_bytes);
    let scratch_bytes =
        groups(&product) * if is_widened { 2 * width * product.micro_kernel.group } else { 0 };
    let (tasks, contract) = (
        grid.tasks(),
        Contract { shape, product, bias, store, batches, rows, grid, prefetch_tiles },
    );
    Scheduled { scratch_bytes, ..Scheduled::new(tasks, cycles, contract) }
}

/// Of one column of a packed right operand.
fn groups(product: &Contraction) -> Dim {
    let (run, outer) = product.depth.split_last().expect("there is at least one axis of depth");
    outer.iter().fold(run.0.ceil_div(&product.micro_kernel.group.into()), |groups, (extent, _)| {
        groups * extent
    })
}

impl Schedule for Contract {
    fn describe(&self) -> String {
        let depth: Vec<Dim> = self.product.depth.iter().map(|(extent, _)| extent.clone()).collect();
        let Contract { shape, product, rows, grid, .. } = self;
        format!(
            "{shape:?} by {depth:?} with {} in panels of {} vectors, {} rows and {:?}",
            product.micro_kernel.name, product.vectors, rows.block, grid.blocks
        )
    }

    fn emit<'b>(&self, frame: &Frame<'b>, task: Val<'b>, scratch: Val<'b>) {
        let (row_axis, axis) = (self.shape.len() - 2, self.shape.len() - 1);
        let block = self.grid.block(frame, task);
        let columns =
            Walk { axis, extent: &self.shape[axis], vectors: true, unroll: self.product.vectors };
        nest(&block[..self.batches], &|batch| {
            let mut at = batch.to_vec();
            at.resize(self.shape.len(), frame.b.index(0));
            columns.each(frame, (&Point::scalar(at), block[axis]), &|columns| {
                Panel::new(self, frame, columns, scratch)
                    .emit(&block[self.batches..row_axis], block[row_axis].start);
            });
        });
    }
}

struct Panel<'a, 'b> {
    schedule: &'a Contract,
    frame: &'a Frame<'b>,
    /// A point for each vector across the panel.
    columns: &'a [Point<'b>],
    tiles: Tiles<'b>,
    /// The first vector's operand for the first step. The other vectors' follow it.
    first: Val<'b>,
    /// From one group of a column to its next, or from one pair to the next where the panel is
    /// widened.
    pitch: Val<'b>,
    /// What each tile prefetches of the next panel for each step, in [`BYTE_FRACTIONS`].
    share: Cell<Option<Val<'b>>>,
}

impl<'a, 'b> Panel<'a, 'b> {
    fn new(
        schedule: &'a Contract,
        frame: &'a Frame<'b>,
        columns: &'a [Point<'b>],
        scratch: Val<'b>,
    ) -> Panel<'a, 'b> {
        let Contraction { right, vectors, layout, micro_kernel, .. } = &schedule.product;
        let (b, group_bytes) = (frame.b, micro_kernel.group_bytes());
        let (mut first, mut pitch) = match *layout {
            RightLayout::Rows(ref stride) => {
                (frame.address(right, &columns[0].at), frame.bytes(right, stride))
            }
            RightLayout::Strips(strip) => {
                // Columns that are left over at run time go a vector at a time.
                let is_fixed = schedule.shape[schedule.shape.len() - 1].as_const().is_some();
                let width = frame.lanes() * if is_fixed { *vectors } else { 1 };
                (
                    in_strips(frame, right, &columns[0], (strip, width), group_bytes),
                    b.index(strip * group_bytes),
                )
            }
        };
        if micro_kernel.form == Form::Widened {
            let (vector, step) =
                (frame.machine.vector_bytes(), columns.len() * frame.machine.vector_bytes());
            b.fold((0, frame.size(&groups(&schedule.product)), 1), &[first, scratch], |_, at| {
                for offset in (0..step).step_by(vector) {
                    let pairs = widen_group(at[0] + offset).into_iter().enumerate();
                    pairs.for_each(|(pair, weights)| {
                        b.store(Element::I32, at[1] + (pair * step + offset), weights)
                    });
                }
                vec![at[0] + pitch, at[1] + 2 * step]
            });
            (first, pitch) = (scratch, b.index(step));
        }
        let tiles = Tiles { machine: frame.machine, micro_kernel };
        Panel { schedule, frame, columns, tiles, first, pitch, share: Cell::new(None) }
    }

    /// Of the right operand, for one step across the panel.
    fn step_bytes(&self) -> usize {
        let micro_kernel = self.tiles.micro_kernel;
        self.columns.len() * self.frame.lanes() * micro_kernel.depth() * micro_kernel.right.size()
    }

    /// Where prefetching begins. A panel that is a part of a strip asks for a like part of the next
    /// strip.
    fn next_panel(&self) -> Val<'b> {
        let (product, point) = (&self.schedule.product, &self.columns[0]);
        let strip = if let RightLayout::Strips(strip) = product.layout { strip } else { 0 };
        let axis = point.at.len() - 1;
        self.frame.address(&product.right, &point.with(axis, point.at[axis] + strip).at)
    }

    fn emit(&self, lines: &[Span<'b>], row_block: Val<'b>) {
        let Contract { product, rows, batches, shape, .. } = self.schedule;
        let vectors =
            if rows.extent.as_const().is_some() { self.columns.len() } else { product.vectors };
        let (height, small) = (self.tiles.max_rows(vectors), self.tiles.busy_rows(vectors));
        let in_line = (self.frame.size(&rows.extent) - row_block * rows.block)
            .min(rows.block)
            .div_ceil(height);
        let passes = lines.iter().fold(in_line, |passes, span| passes * (span.end - span.start));
        let fixed =
            shape[*batches..shape.len() - 1].iter().all(|extent| extent.as_const().is_some());
        let passes =
            |fewest: usize| if fixed { self.frame.b.index(fewest) } else { passes.max(fewest) };
        let step_fractions = self.frame.b.index(self.step_bytes() * BYTE_FRACTIONS);
        self.share.set(
            self.schedule.prefetch_tiles.map(|fewest| step_fractions.div_ceil(passes(fewest))),
        );
        let ahead: Vec<Val> =
            self.schedule.prefetch_tiles.map(|_| self.next_panel()).into_iter().collect();
        fold_nest(lines, &ahead, &|line, ahead| {
            let mut at = self.columns[0].at.clone();
            at[*batches..shape.len() - 2].copy_from_slice(line);
            rows.fold(self.frame, (row_block, height, small), &ahead, &|tile, ahead| {
                self.tile(&at, tile, ahead)
            })
        });
    }

    /// Computes and stores one tile. `ahead` holds where prefetching has got to, and is given back
    /// moved on.
    fn tile(&self, at: &[Val<'b>], tile: Tile<'b>, ahead: Vec<Val<'b>>) -> Vec<Val<'b>> {
        let (frame, b) = (self.frame, self.frame.b);
        let Contract { product: Contraction { left, depth, .. }, bias, store, .. } = self.schedule;
        let (row_axis, axis) = (at.len() - 2, at.len() - 1);
        let mut at = at.to_vec();
        at[row_axis] = tile.start;
        let corner = frame.address(left, &at);
        let row_stride = frame.bytes(left, &left.at.strides[row_axis]);
        let rows: Vec<Val> = (0..tile.height)
            .map(|row| (tile.row(b.index(row)) - tile.start) * row_stride)
            .collect();

        let micro_kernel = self.tiles.micro_kernel;
        let (lefts, rights) = micro_kernel.operands(tile.height, self.columns.len());
        let point = |column: &Point<'b>| Point {
            at: [&at[..axis], &column.at[axis..]].concat(),
            ..*column
        };
        let first = match bias {
            Some(bias) => self
                .columns
                .iter()
                .map(|column| Body::new(frame, bias).value(&point(column)))
                .collect(),
            None => vec![b.int(micro_kernel.sums(), 0); rights],
        };
        let is_deep = typical(&depth[depth.len() - 1].0) > SHORT_RUN * micro_kernel.depth();
        let chains = if is_deep { self.tiles.chains(tile.height, self.columns.len()) } else { 1 };
        let further = vec![b.int(micro_kernel.sums(), 0); (chains - 1) * lefts * rights];
        let (count, start) = (
            chains * lefts * rights,
            [first.repeat(lefts), further, vec![self.first], ahead].concat(),
        );
        let (run, outer) = depth.split_last().expect("there is at least one axis of depth");
        let spans: Vec<Span> = outer.iter().map(|(extent, _)| Span::whole(frame, extent)).collect();
        let mut end = fold_nest(&spans, &start, &|taps, carried| {
            let offsets =
                taps.iter().zip(outer).map(|(&tap, (_, stride))| tap * frame.bytes(left, stride));
            self.run(offsets.fold(corner, |sum, offset| sum + offset), &rows, run, (carried, count))
        });

        let body = Body::new(frame, store);
        let total = |sum: usize| {
            end[sum..count]
                .iter()
                .step_by(lefts * rights)
                .copied()
                .reduce(|total, chain| total + chain)
        };
        let results = micro_kernel
            .results(&Vec::from_iter((0..lefts * rights).filter_map(total)), tile.height);
        finish_tile(frame, store.cost(), &results, self.columns.len(), &|row, column, result| {
            body.store(&point(&self.columns[column]).with(row_axis, tile.row(row)), Some(result));
        });
        end.split_off(count + 1)
    }

    /// The innermost axis of depth. `carried` is `count` accumulators, the place in the panel, and
    /// `ahead`.
    fn run(
        &self,
        left: Val<'b>,
        rows: &[Val<'b>],
        (extent, stride): &(Dim, Dim),
        (carried, count): (Vec<Val<'b>>, usize),
    ) -> Vec<Val<'b>> {
        let (frame, b) = (self.frame, self.frame.b);
        let micro_kernel = self.tiles.micro_kernel;
        let steps = extent.ceil_div(&micro_kernel.depth().into());
        let left_step = frame.bytes(&self.schedule.product.left, stride) * micro_kernel.depth();
        let right_step = self.pitch * micro_kernel.depth().div_ceil(micro_kernel.group);
        let (lefts, rights) = micro_kernel.operands(rows.len(), self.columns.len());
        // The last of the carried values is the place in the left operand.
        let advance = |length: usize, mut carried: Vec<Val<'b>>| {
            let last = carried.len() - 1;
            let (right, left) = (carried[count], carried[last]);
            for step in 0..length {
                let chain = &mut carried[step * lefts * rights % count..][..lefts * rights];
                self.multiply(left + left_step * step, rows, right + right_step * step, chain);
            }
            (carried[count], carried[last]) =
                (right + right_step * length, left + left_step * length);
            if let (Some(fewest), Some(share)) = (self.schedule.prefetch_tiles, self.share.get()) {
                let max_bytes = (self.step_bytes() * length).div_ceil(fewest);
                (0..max_bytes)
                    .step_by(CACHE_LINE)
                    .for_each(|offset| b.prefetch(carried[count + 1] + offset));
                carried[count + 1] = carried[count + 1] + (share * length).div_ceil(BYTE_FRACTIONS);
            }
            carried
        };
        let repeat = |times: Val<'b>, length: usize, carried: Vec<Val<'b>>| {
            b.fold((0, times, 1), &carried, |_, carried| advance(length, carried))
        };
        let carried = [carried, vec![left]].concat();
        let mut carried = match steps.as_usize() {
            Some(steps) if steps <= SHORT_RUN => advance(steps, carried),
            Some(steps) => {
                advance(steps % UNROLL, repeat(b.index(steps / UNROLL), UNROLL, carried))
            }
            None => {
                let (turns, rest) = frame.size(&steps).div_rem(UNROLL);
                repeat(rest, 1, repeat(turns, UNROLL, carried))
            }
        };
        carried.pop();
        // A run's last group may end in a pair of zeros, which no step takes.
        if micro_kernel.form == Form::Widened {
            carried[count] =
                carried[count] + frame.size(&(steps.ceil_div(&2.into()) * 2 - steps)) * right_step;
        }
        carried
    }

    /// One step of depth. The operands of the shorter side are held in registers, and the others
    /// pass through one.
    fn multiply(&self, left: Val<'b>, rows: &[Val<'b>], right: Val<'b>, sums: &mut [Val<'b>]) {
        let (micro_kernel, layout) = (self.tiles.micro_kernel, &self.schedule.product.layout);
        let (lefts, rights) = micro_kernel.operands(rows.len(), self.columns.len());
        let rows: Vec<Val> = rows.iter().map(|&row| left + row).collect();
        let mut left_operands = (0..lefts).map(|index| micro_kernel.load_left(&rows, index));
        let right_operands = self.columns.iter().enumerate().flat_map(|(vector, column)| {
            let count = column.count().filter(|_| matches!(layout, RightLayout::Rows(_)));
            micro_kernel.load_right(
                right + vector * self.frame.lanes() * micro_kernel.group_bytes(),
                self.pitch,
                count,
            )
        });
        let mut update = |row: usize, x: Val<'b>, column: usize, w: Val<'b>| {
            let sum = &mut sums[row * rights + column];
            *sum = (micro_kernel.update)(x, w, *sum);
        };
        if rights <= lefts {
            let held: Vec<Val> = right_operands.collect();
            let mut loaded: Vec<Val> =
                left_operands.by_ref().take(self.tiles.loads_ahead(lefts, rights)).collect();
            for row in 0..lefts {
                loaded.extend(left_operands.next());
                held.iter()
                    .enumerate()
                    .for_each(|(column, &w)| update(row, loaded[row], column, w));
            }
        } else {
            let held: Vec<Val> = left_operands.collect();
            for (column, w) in right_operands.enumerate() {
                held.iter().enumerate().for_each(|(row, &x)| update(row, x, column, w));
            }
        }
    }
}
