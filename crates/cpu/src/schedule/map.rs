//! The general schedule: a formula at every point, in vectors along the axis that the store is
//! dense in.

use std::cmp::Reverse;

use netkiln_kernel::{Machine, Val};
use netkiln_plan::Term;
use netkiln_plan::affine::{is, typical_count, upper};

use super::loops::{Grid, Walk, nest};
use super::{MIN_LANES, Schedule, Scheduled};
use crate::emit::{Body, Frame, Point, fits_lane, strands, varying};
use crate::kernel::{Kernel, Work};

/// A transposing block is this long on each side, so that the lines of both sides stay in the first
/// cache.
const TRANSPOSE_BLOCK: usize = 64;
/// From this many elements apart, each load takes a cache line of its own.
const FAR_STRIDE: i64 = 16;
/// A formula that costs at most this is so short that its loop is unrolled.
const SHORT_FORMULA: usize = 4;
/// A formula of such a cost is likely one function, whose steps each wait for the one before.
const CHAINED_FORMULA: std::ops::Range<usize> = 16..40;
const UNROLL: usize = 4;
/// With this many terms, vectors pay even though the 64-bit ones among them go lane by lane.
const MANY_TERMS: usize = 12;

pub struct Map {
    kernel: Kernel,
    grid: Grid,
    vectors: bool,
    unroll: usize,
    has_strands: bool,
}

pub fn choose(mut kernel: Kernel, machine: &Machine) -> Scheduled {
    let ordered = matches!(kernel.work, Work::Scatter);
    if !ordered {
        let strides = &kernel.store.target().at.strides;
        let mut order: Vec<usize> = (0..kernel.shape.len()).collect();
        order.sort_by_key(|&axis| {
            Reverse((strides[axis].typical(), upper(&kernel.shape[axis]) == 1))
        });
        kernel.permute(&order);
    }
    kernel.coalesce(usize::from(ordered)..kernel.shape.len());
    let last = kernel.shape.len() - 1;
    let vectors = suits_vectors(&kernel, last);
    let width = if vectors { machine.lanes } else { 1 };
    let cost = kernel.store.cost();
    let has_strands = vectors && !ordered && CHAINED_FORMULA.contains(&cost);
    let unroll = match vectors && cost <= SHORT_FORMULA {
        true => UNROLL,
        false if has_strands => strands(machine),
        false => 1,
    };
    let mut grid =
        Grid::filled(&kernel.shape, machine.tuning.task_cycles * 2 * width / cost, width * unroll);
    if ordered {
        grid.blocks = kernel.shape.iter().map(upper).collect();
    } else if let Some(across) = transposed_axis(&kernel, last) {
        grid.blocks[last] = TRANSPOSE_BLOCK;
        grid.blocks[across] = grid.blocks[across].max(TRANSPOSE_BLOCK);
    }
    let cycles = typical_count(&kernel.shape).div_ceil(width).saturating_mul(cost) / 2;
    Scheduled::new(grid.tasks(), cycles, Map { kernel, grid, vectors, unroll, has_strands })
}

/// Whether vectors along `axis` beat scalars: they do unless the lanes would be taken one by one
/// anyway.
fn suits_vectors(kernel: &Kernel, axis: usize) -> bool {
    let (store, varying) = (&kernel.store, varying(&kernel.store, axis));
    let wide =
        store.terms.iter().zip(&varying).any(|((_, dtype), &varies)| varies && !fits_lane(*dtype));
    let light =
        store.terms.iter().filter(|(term, _)| !matches!(term, Term::InRange { .. })).count()
            < MANY_TERMS;
    let dense = is(&store.target().at.strides[axis], 1);
    fits_lane(store.dtype()) && dense && upper(&kernel.shape[axis]) >= MIN_LANES && !(wide && light)
}

/// An axis along which some load is dense, though it is not along `last`.
fn transposed_axis(kernel: &Kernel, last: usize) -> Option<usize> {
    let mut strided =
        kernel.store.views().filter(|view| view.at.strides[last].upper_bound() >= FAR_STRIDE);
    strided.find_map(|view| view.at.strides[..last].iter().position(|stride| is(stride, 1)))
}

impl Schedule for Map {
    fn describe(&self) -> String {
        format!(
            "{} map in blocks of {:?}",
            if self.vectors { "vector" } else { "scalar" },
            self.grid.blocks
        )
    }

    fn emit<'b>(&self, frame: &Frame<'b>, task: Val<'b>, _scratch: Val<'b>) {
        let axis = self.kernel.shape.len() - 1;
        let walk = Walk {
            axis,
            extent: &self.kernel.shape[axis],
            vectors: self.vectors,
            unroll: self.unroll,
        };
        let block = self.grid.block(frame, task);
        nest(&block[..axis], &|outer| {
            let from = Point::scalar([outer, &[block[axis].start]].concat());
            let body = Body::new(frame, &self.kernel.store).hoist(&from.at, axis);
            walk.each(frame, (&from, block[axis]), &|points| {
                for together in points.chunks(if self.has_strands { points.len() } else { 1 }) {
                    frame.in_strands(together, |point| body.store(point, None));
                }
            });
        });
    }
}
