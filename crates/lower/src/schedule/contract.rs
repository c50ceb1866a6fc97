//! Matrix products and convolutions: a tile of accumulators, a few rows by a few vectors, runs down a panel.
//!
//! The left operand is never packed, since its elements are broadcast from wherever they are. A task takes a block of
//! rows that stays in the cache through its panels, and while one panel is in use the next is prefetched.

use std::cell::Cell;

use netkiln_graph::{DType, Dim};
use netkiln_kernel::{Dot, Element, Machine, Type, Val};

use super::loops::{Grid, Rows, Span, Tile, Walk, fold_nest, nest};
use super::{Schedule, Scheduled, finish_tile};
use crate::cost::{CACHE_LINE, Tiles};
use crate::emit::arithmetic::element;
use crate::emit::{Body, Frame, Point};
use crate::plan::affine::{count, most, most_count};
use crate::plan::{Contraction, Formula, Kernel, Work};

/// Steps of depth in one turn of the inner loop.
const UNROLL: usize = 4;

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
    let bias = store.take_bias(row_axis);
    let tiles = Tiles { machine, integer: !product.left.dtype.is_float() };
    let (height, width) = (tiles.most_rows(product.vectors), product.vectors * machine.lanes);
    let depth = product.depth.iter().fold(1, |depth: usize, (extent, _)| depth.saturating_mul(most(extent)));
    let right_bytes = depth.saturating_mul(most(&shape[column_axis]) * product.right.dtype.size());

    // Neighbouring rows of a convolution share their inputs, so a row adds less than its depth to the block.
    let row_elements = most(&product.left.at.strides[row_axis]).min(depth);
    let row_bytes = row_elements * product.left.dtype.size() + store.views().count() * width;
    let budget = if right_bytes <= machine.tuning.l2_bytes / 2 {
        machine.tuning.l1_bytes / 2
    } else {
        machine.tuning.l2_bytes / 3
    };
    let wanted = (budget / row_bytes).max(2 * height);
    let row_count = most(&shape[row_axis]);
    let block = row_count.div_ceil(row_count.div_ceil(wanted)).next_multiple_of(height);
    let rows = Rows { extent: shape[row_axis].clone(), block };
    let lines = Grid::filled(&shape[batches..row_axis], wanted / row_count, 1).blocks;

    let line_count: usize = lines.iter().product();
    let steps = depth.div_ceil(Contraction::group_of(product.left.dtype));
    let block_rows = block.min(row_count);
    let finish = block_rows * product.vectors * store.cost() / 2;
    let panel_cycles = ((tiles.panel(block_rows, product.vectors) * steps as f64) as usize + finish) * line_count;
    let panel_count = most(&shape[column_axis]).div_ceil(width);
    let panels = (machine.tuning.task_cycles / panel_cycles.max(1)).max(1);
    let batch_blocks = Grid::filled(&shape[..batches], panels / panel_count, 1).blocks;
    let mut extents = shape.clone();
    extents[row_axis] = rows.blocks();
    let grid = Grid { extents, blocks: [batch_blocks, lines, vec![1, panels * width]].concat() };

    let passes = line_count * block_rows.div_ceil(height);
    let all_right_bytes = right_bytes.saturating_mul(most_count(&shape[..batches]));
    let fixed_rows = shape[batches..column_axis].iter().all(|extent| extent.as_const().is_some());
    let prefetches = product.right_stride.is_none() && all_right_bytes > machine.tuning.l1_bytes && passes > 1;
    let prefetch_tiles = prefetches.then_some(if fixed_rows { passes } else { 2 });
    let cycles = (most_count(&shape) / machine.lanes).saturating_mul(steps + store.cost()) / 2;
    let cycles = cycles.max(all_right_bytes / machine.tuning.streamed_bytes);
    Scheduled::new(grid.tasks(), cycles, Contract { shape, product, bias, store, batches, rows, grid, prefetch_tiles })
}

impl Schedule for Contract {
    fn describe(&self) -> String {
        let depth: Vec<Dim> = self.product.depth.iter().map(|(extent, _)| extent.clone()).collect();
        let Contract { shape, product, rows, grid, .. } = self;
        format!(
            "{shape:?} by {depth:?} in panels of {} vectors, {} rows and {:?}",
            product.vectors, rows.block, grid.blocks
        )
    }

    fn emit<'b>(&self, frame: &Frame<'b>, task: Val<'b>, _scratch: Val<'b>) {
        let (row_axis, axis) = (self.shape.len() - 2, self.shape.len() - 1);
        let block = self.grid.block(frame, task);
        let columns = Walk { axis, extent: &self.shape[axis], vectors: true, unroll: self.product.vectors };
        nest(&block[..self.batches], &|batch| {
            let mut at = batch.to_vec();
            at.resize(self.shape.len(), frame.b.index(0));
            columns.each(frame, (&Point::scalar(at), block[axis]), &|columns| {
                Panel::new(self, frame, columns).emit(&block[self.batches..row_axis], block[row_axis].start);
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
    /// Depths that one multiplication takes in.
    group: usize,
    first: Val<'b>,
    /// From one step's operands to the next's.
    step_bytes: Val<'b>,
    /// What each tile prefetches of the next panel for each step, in [`BYTE_FRACTIONS`].
    share: Cell<Option<Val<'b>>>,
}

impl<'a, 'b> Panel<'a, 'b> {
    fn new(schedule: &'a Contract, frame: &'a Frame<'b>, columns: &'a [Point<'b>]) -> Panel<'a, 'b> {
        let Contraction { left, right, vectors, right_stride, .. } = &schedule.product;
        let tiles = Tiles { machine: frame.machine, integer: !left.dtype.is_float() };
        let group = Contraction::group_of(left.dtype);
        let (axis, lane_bytes) = (schedule.shape.len() - 1, group * right.dtype.size());
        let (first, step_bytes) = match right_stride {
            Some(stride) => (frame.address(right, &columns[0].at), frame.bytes(right, stride)),
            None if schedule.shape[axis].as_const().is_some() => {
                (frame.address(right, &columns[0].at), frame.b.index(columns.len() * frame.lanes() * lane_bytes))
            }
            // The last panel is packed at full width, and taken a vector at a time.
            None => {
                let column = columns[0].at[axis];
                let within = column.div_rem(vectors * frame.lanes()).1;
                let panel = frame.address(right, &columns[0].with(axis, column - within).at);
                (panel + within * lane_bytes, frame.b.index(vectors * frame.lanes() * lane_bytes))
            }
        };
        Panel { schedule, frame, columns, tiles, group, first, step_bytes, share: Cell::new(None) }
    }

    fn emit(&self, lines: &[Span<'b>], row_block: Val<'b>) {
        let Contract { product, rows, batches, shape, .. } = self.schedule;
        let vectors = if rows.extent.as_const().is_some() { self.columns.len() } else { product.vectors };
        let height = self.tiles.most_rows(vectors);
        let small = self.frame.machine.tuning.accumulators_in_flight.div_ceil(vectors).min(height);
        let depth: Vec<Dim> = product.depth.iter().map(|(extent, _)| extent.clone()).collect();
        let next_panel = self.first + self.frame.size(&count(&depth).ceil_div(&self.group.into())) * self.step_bytes;
        let in_line = (self.frame.size(&rows.extent) - row_block * rows.block).min(rows.block).div_ceil(height);
        let passes = lines.iter().fold(in_line, |passes, span| passes * (span.end - span.start));
        let fixed = shape[*batches..shape.len() - 1].iter().all(|extent| extent.as_const().is_some());
        let passes = |fewest: usize| if fixed { self.frame.b.index(fewest) } else { passes.max(fewest) };
        self.share.set(
            self.schedule.prefetch_tiles.map(|fewest| (self.step_bytes * BYTE_FRACTIONS).div_ceil(passes(fewest))),
        );
        let ahead: Vec<Val> = self.schedule.prefetch_tiles.map(|_| next_panel).into_iter().collect();
        fold_nest(lines, &ahead, &|line, ahead| {
            let mut at = self.columns[0].at.clone();
            at[*batches..shape.len() - 2].copy_from_slice(line);
            rows.fold(self.frame, (row_block, height, small), &ahead, &|tile, ahead| self.tile(&at, tile, ahead))
        });
    }

    /// Computes and stores one tile. `ahead` holds where prefetching has got to, and is given back moved on.
    fn tile(&self, at: &[Val<'b>], tile: Tile<'b>, ahead: Vec<Val<'b>>) -> Vec<Val<'b>> {
        let (frame, b) = (self.frame, self.frame.b);
        let Contract { product: Contraction { left, depth, .. }, bias, store, .. } = self.schedule;
        let (row_axis, axis) = (at.len() - 2, at.len() - 1);
        let mut at = at.to_vec();
        at[row_axis] = tile.start;
        let corner = frame.address(left, &at);
        let row_stride = frame.bytes(left, &left.at.strides[row_axis]);
        let rows: Vec<Val> = (0..tile.height).map(|row| (tile.row(b.index(row)) - tile.start) * row_stride).collect();

        let count = tile.height * self.columns.len();
        let zero = b.int(if self.tiles.integer { Type::VI32 } else { Type::VF32 }, 0);
        let point = |column: &Point<'b>| Point { at: [&at[..axis], &column.at[axis..]].concat(), ..*column };
        let first = |column| bias.as_ref().map_or(zero, |bias| Body::new(frame, bias).value(&point(column)));
        let start =
            [self.columns.iter().map(first).collect::<Vec<_>>().repeat(tile.height), vec![self.first], ahead].concat();
        let (run, outer) = depth.split_last().expect("there is at least one axis of depth");
        let spans: Vec<Span> = outer.iter().map(|(extent, _)| Span::whole(frame, extent)).collect();
        let mut end = fold_nest(&spans, &start, &|taps, carried| {
            let offsets = taps.iter().zip(outer).map(|(&tap, (_, stride))| tap * frame.bytes(left, stride));
            self.run(offsets.fold(corner, |sum, offset| sum + offset), &rows, run, carried)
        });

        let body = Body::new(frame, store);
        finish_tile(frame, store.cost(), &end[..count], self.columns.len(), &|row, results| {
            for (column, &result) in self.columns.iter().zip(results) {
                body.store(&point(column).with(row_axis, tile.row(row)), Some(result));
            }
        });
        end.split_off(count + 1)
    }

    /// The innermost axis of depth. `carried` is the accumulators, the place in the panel, and `ahead`.
    fn run(
        &self,
        left: Val<'b>,
        rows: &[Val<'b>],
        (extent, stride): &(Dim, Dim),
        carried: Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let (frame, b) = (self.frame, self.frame.b);
        let steps = extent.ceil_div(&self.group.into());
        let left_step = frame.bytes(&self.schedule.product.left, stride) * self.group;
        let count = rows.len() * self.columns.len();
        // The last of the carried values is the place in the left operand.
        let advance = |length: usize, mut carried: Vec<Val<'b>>| {
            let last = carried.len() - 1;
            let (right, left) = (carried[count], carried[last]);
            for step in 0..length {
                self.multiply(left + left_step * step, rows, right + self.step_bytes * step, &mut carried[..count]);
            }
            (carried[count], carried[last]) = (right + self.step_bytes * length, left + left_step * length);
            if let (Some(fewest), Some(share)) = (self.schedule.prefetch_tiles, self.share.get()) {
                let most_bytes = (self.step_bytes.as_int().unwrap_or(0) as usize * length).div_ceil(fewest);
                (0..most_bytes).step_by(CACHE_LINE).for_each(|offset| b.prefetch(carried[count + 1] + offset));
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
            Some(steps) => advance(steps % UNROLL, repeat(b.index(steps / UNROLL), UNROLL, carried)),
            None => {
                let (turns, rest) = frame.size(&steps).div_rem(UNROLL);
                repeat(rest, 1, repeat(turns, UNROLL, carried))
            }
        };
        carried.pop();
        carried
    }

    /// One step of depth. The operands of the shorter side are held in registers, and the others pass through one.
    fn multiply(&self, left: Val<'b>, rows: &[Val<'b>], right: Val<'b>, sums: &mut [Val<'b>]) {
        let (b, product, width) = (self.frame.b, &self.schedule.product, self.columns.len());
        let (left_element, right_element) = match product.right.dtype {
            DType::I8 if self.group == 2 => (Element::I32, Element::I8),
            _ if self.tiles.integer => (Element::I32, Element::I32),
            narrow => (Element::F32, element(narrow)),
        };
        let row = |row: usize| b.load_splat(left_element, left + rows[row]);
        let column = |column: usize| {
            let count = product.right_stride.as_ref().and(self.columns[column].count());
            let address = right + column * b.lanes() * self.group * product.right.dtype.size();
            if self.group == 2 && right_element == Element::I8 {
                return b.load_lanes(Type::VI16, right_element, address);
            }
            b.load_vector(right_element, address, count).to(left_element.loaded())
        };
        let mut update = |row: usize, x: Val<'b>, column: usize, w: Val<'b>| {
            let sum = &mut sums[row * width + column];
            *sum = match self.group {
                1 => x.mul_add(w, *sum),
                2 => b.dot(Dot::Pairs, x.reinterpret(Type::VI16), w.reinterpret(Type::VI16), *sum),
                _ => b.dot(Dot::SignedQuads, x.reinterpret(Type::VI8), w.reinterpret(Type::VI8), *sum),
            };
        };
        if width <= rows.len() {
            let held: Vec<Val> = (0..width).map(column).collect();
            let ahead = self.tiles.rows_ahead(rows.len(), width);
            let mut loaded: Vec<Val> = (0..ahead).map(row).collect();
            for index in 0..rows.len() {
                loaded.extend((index + ahead < rows.len()).then(|| row(index + ahead)));
                let x = loaded[index];
                held.iter().enumerate().for_each(|(column, &w)| update(index, x, column, w));
            }
        } else {
            let held: Vec<Val> = (0..rows.len()).map(row).collect();
            for index in 0..width {
                let w = column(index);
                held.iter().enumerate().for_each(|(row, &x)| update(row, x, index, w));
            }
        }
    }
}
