//! Matrix products and convolutions: a tile of accumulators, a few rows by a few vectors, runs down
//! a panel.
//!
//! The left operand is never packed, since its elements are broadcast from wherever they are. A
//! task takes a block of rows that stays in the cache through its panels, and while one panel is in
//! use the next is prefetched. A product that has a [`Route`] first looks at the block, and takes
//! that shortcut if it suits its elements.

mod block;
mod listed;
mod panel;
mod route;
mod sparse;
mod strassen;

use netkiln_graph::Dim;
use netkiln_kernel::{Machine, Val};
use netkiln_plan::Formula;
use netkiln_plan::affine::{typical, typical_count, upper};

use self::block::Block;
use self::panel::Panel;
use self::route::{Allowed, Route};
use super::loops::{Grid, Rows, Span, Walk, nest};
use super::tile::{Cursor, keep};
use super::{PREPARED_BYTES, Schedule, Scheduled, prepared};
use crate::cost::{Tiles, WIDENED_ROWS, planned_rows};
use crate::emit::{Frame, Point};
use crate::kernel::{Contraction, Kernel, RightLayout, Work};
use crate::micro_kernel::{Form, widen_group};

/// A right operand that outgrows the cache is read again for each block, so blocks have at least
/// this many rows, even if those outgrow the cache too. Deep products gain 3% on Zen 3.
const STREAMED_ROWS: usize = 128;

/// The axes are `[batches.., lines.., row, column]`.
struct Contract {
    shape: Vec<Dim>,
    product: Contraction,
    /// What the sums start from.
    bias: Option<Formula>,
    /// What follows the bias.
    store: Formula,
    /// Both together.
    formula: Formula,
    route: Option<Route>,
    batches: usize,
    rows: Rows,
    /// Over the axes, with the row axis counted in blocks of `rows`.
    grid: Grid,
    /// The fewest tiles that pass over each panel in a task, if they are to prefetch the next.
    prefetch_tiles: Option<usize>,
    /// Whether a single tile passes over each panel, and so prefetches that very panel.
    streams: bool,
}

pub fn choose(mut kernel: Kernel, machine: &Machine) -> Scheduled {
    let batches = kernel.arrange_contraction();
    let Kernel { shape, work: Work::Contraction(product), mut store } = kernel else {
        unreachable!("chosen by its work")
    };
    let (row_axis, column_axis) = (shape.len() - 2, shape.len() - 1);
    let tiles = Tiles { machine, micro_kernel: product.micro_kernel };
    let formula = store.clone();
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
    let allowed = Allowed::of(&product, &shape[batches..], tiles);
    let (wanted, row_count) = match &allowed {
        Some(allowed) => (allowed.wanted_rows, allowed.planned_rows),
        None => (wanted, planned_rows(&shape[row_axis])),
    };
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
    let sizes = [line_count * block.min(upper(&shape[row_axis])), block_rows];
    let (route, saved) = allowed.map(|allowed| allowed.route((&product, tiles), sizes)).unzip();
    let saved = saved.map(|saved| saved * typical_count(&shape[..batches]) as f64);
    let together = route.as_ref().map_or(1, |route| route.width().div_ceil(width));
    let panels =
        (machine.tuning.task_cycles / panel_cycles.max(1)).max(1).next_multiple_of(together);
    let whole_products = if route.is_some() { 1 } else { panels / panel_count };
    let batch_blocks = Grid::filled(&shape[..batches], whole_products, 1).blocks;
    let mut extents = shape.clone();
    extents[row_axis] = rows.blocks();
    let grid = Grid { extents, blocks: [batch_blocks, lines, vec![1, panels * width]].concat() };

    let passes = line_count * block_rows.div_ceil(height);
    let all_right_bytes = right_bytes.saturating_mul(typical_count(&shape[..batches]));
    let fixed_rows = shape[batches..column_axis].iter().all(|extent| extent.as_const().is_some());
    let prefetches = matches!(product.layout, RightLayout::Strips(_))
        && all_right_bytes > machine.tuning.l1_bytes
        && passes > 1;
    let streams = passes == 1 && all_right_bytes > machine.tuning.l2_bytes / 4;
    let prefetch_tiles = prefetches.then_some(if fixed_rows { passes } else { 2 });
    let cycles = (typical_count(&shape) / machine.lanes).saturating_mul(steps + store.cost()) / 2;
    let cycles = cycles.max(all_right_bytes / machine.tuning.streamed_bytes);
    let scratch_bytes = match &route {
        Some(route) => (PREPARED_BYTES + route.scratch_bytes()).into(),
        None => {
            groups(&product) * if is_widened { 2 * width * product.micro_kernel.group } else { 0 }
        }
    };
    let (tasks, contract) = (
        grid.tasks(),
        Contract {
            shape,
            product,
            bias,
            store,
            formula,
            route,
            batches,
            rows,
            grid,
            prefetch_tiles,
            streams,
        },
    );
    Scheduled { scratch_bytes, saved, ..Scheduled::new(tasks, cycles, contract) }
}

/// Of one column of a packed right operand.
fn groups(product: &Contraction) -> Dim {
    let (run, outer) = product.depth.split_last().expect("there is at least one axis of depth");
    outer.iter().fold(run.0.ceil_div(&product.micro_kernel.group.into()), |groups, (extent, _)| {
        groups * extent
    })
}

/// Copies a panel of bytes that is `vectors` wide as pairs of 16 bits, and gives the copy.
fn widen<'b>(
    frame: &Frame<'b>,
    product: &Contraction,
    (from, vectors): (Cursor<'b>, usize),
    to: Val<'b>,
) -> Cursor<'b> {
    let (group, bytes) = (product.micro_kernel.group, frame.machine.vector_bytes());
    frame.b.fold((0, frame.size(&groups(product)), 1), &[from.at, to], |_, at| {
        for vector in 0..vectors {
            let pairs = widen_group(at[0] + vector * frame.lanes() * group, group);
            for (pair, weights) in pairs.into_iter().enumerate() {
                keep(at[1] + (pair * vectors + vector) * bytes, &[weights]);
            }
        }
        vec![at[0] + from.step, at[1] + group / 2 * vectors * bytes]
    });
    Cursor { at: to, step: frame.b.index(vectors * bytes) }
}

impl Schedule for Contract {
    fn describe(&self) -> String {
        let depth: Vec<Dim> = self.product.depth.iter().map(|(extent, _)| extent.clone()).collect();
        let Contract { shape, product, rows, grid, .. } = self;
        let route = self.route.as_ref().map_or(String::new(), |x| format!(", {}", x.describe()));
        format!(
            "{shape:?} by {depth:?} with {} in panels of {} vectors, {} rows and {:?}{route}",
            product.micro_kernel.name, product.vectors, rows.block, grid.blocks
        )
    }

    fn emit<'b>(&self, frame: &Frame<'b>, task: Val<'b>, scratch: Val<'b>) {
        let (row_axis, axis) = (self.shape.len() - 2, self.shape.len() - 1);
        let spans = self.grid.block(frame, task);
        let (lines, row_block) = (&spans[self.batches..row_axis], spans[row_axis].start);
        let walk =
            Walk { axis, extent: &self.shape[axis], vectors: true, unroll: self.product.vectors };
        nest(&spans[..self.batches], &|batch| {
            let plain = |columns: Span<'b>| {
                let mut at = batch.to_vec();
                at.resize(self.shape.len(), frame.b.index(0));
                walk.each(frame, (&Point::scalar(at), columns), &|columns| {
                    Panel::new(self, frame, columns, scratch).emit(lines, row_block);
                })
            };
            let (Some(route), columns) = (&self.route, spans[axis]) else {
                return plain(spans[axis]);
            };
            let rows = self.rows.span(frame, row_block, self.height(frame, self.product.vectors));
            let own = scratch + PREPARED_BYTES;
            let block = Block {
                schedule: self,
                frame,
                batch,
                spans: [lines, &[rows]].concat(),
                scratch: own,
            };
            let across = self.grid.counts().next_back().expect("there are columns");
            let key = (task, task.div_rem(frame.size(&across)).0);
            match route {
                Route::Sparse(sparse) => {
                    let suits = prepared(key, scratch, || sparse.prepare(&block));
                    frame.b.either(suits, || sparse.emit(&block, columns), || plain(columns));
                }
                Route::Strassen(strassen) => {
                    let suits = prepared(key, scratch, || strassen.prepare(&block));
                    let whole = columns.end.div_rem(strassen.width()).0 * strassen.width();
                    let end = suits.select(whole, columns.start);
                    strassen.emit(&block, Span { end, ..columns });
                    plain(Span { start: end, ..columns });
                }
            }
        });
    }
}

impl Contract {
    /// Of the tiles of a panel that has `vectors`. With a shortcut, every panel must cut the rows
    /// into the same blocks.
    fn height(&self, frame: &Frame, vectors: usize) -> usize {
        let is_own = self.rows.extent.as_const().is_some() && self.route.is_none();
        let tiles = Tiles { machine: frame.machine, micro_kernel: self.product.micro_kernel };
        tiles.max_rows(if is_own { vectors } else { self.product.vectors })
    }
}
