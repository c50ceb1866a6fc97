//! The transforms on either side of a Winograd convolution's products, for a vector of channels at a time.

use netkiln_graph::Dim;
use netkiln_kernel::{Element, Machine, Val};

use super::loops::{Grid, Walk, nest};
use super::{Schedule, Scheduled, outgrows_cache};
use crate::emit::arithmetic::element;
use crate::emit::{Body, Frame, Point};
use crate::plan::affine::{most, most_count};
use crate::plan::{Kernel, View, Work};
use crate::winograd::{transform_input, transform_output, unscale};

struct Transform {
    kernel: Kernel,
    grid: Grid,
}

pub fn choose(kernel: Kernel, machine: &Machine) -> Scheduled {
    const VECTOR_CYCLES: usize = 120;
    let channels = most(&kernel.shape[kernel.shape.len() - 1]);
    let grid = Grid::filled(
        &kernel.shape,
        (machine.tuning.task_cycles / VECTOR_CYCLES * machine.lanes).max(channels),
        machine.lanes,
    );
    let cycles = most_count(&kernel.shape).div_ceil(machine.lanes).saturating_mul(VECTOR_CYCLES);
    Scheduled::new(grid.tasks(), cycles, Transform { kernel, grid })
}

impl Schedule for Transform {
    fn describe(&self) -> String {
        format!("transform in blocks of {:?}", self.grid.blocks)
    }

    fn emit<'b>(&self, frame: &Frame<'b>, task: Val<'b>, _scratch: Val<'b>) {
        let axis = self.kernel.shape.len() - 1;
        let block = self.grid.block(frame, task);
        let channels = Walk { axis, extent: &self.kernel.shape[axis], vectors: true, unroll: 1 };
        nest(&block[..axis], &|tile| {
            let from = Point::scalar([tile, &[block[axis].start]].concat());
            channels.each(frame, (&from, block[axis]), &|points| self.tile(frame, &points[0]));
        });
    }
}

impl Transform {
    fn tile<'b>(&self, frame: &Frame<'b>, point: &Point<'b>) {
        let (b, store) = (frame.b, &self.kernel.store);
        match &self.kernel.work {
            Work::WinogradInput { input, transform } => {
                let side = transform.tile + 2;
                let pitches = transform.pixel_pitch.each_ref().map(|pitch| frame.bytes(input, pitch));
                let row = down_columns(frame, (input, &self.kernel.shape, point), pitches, side, transform_input);
                let first = frame.address(store.target(), &point.at);
                let pitch = frame.bytes(store.target(), &transform.point_pitch);
                b.each((0, side, 1), |index| {
                    // Each point has room for whole vectors.
                    for (column, value) in transform_input(&row(index)).into_iter().enumerate() {
                        b.store(element(input.dtype), first + index * (pitch * side) + pitch * column, value);
                    }
                });
            }
            Work::WinogradOutput { input, transform, size } => {
                let (tile, side) = (transform.tile, transform.tile + 2);
                let pitch = frame.bytes(input, &transform.point_pitch);
                let row = down_columns(
                    frame,
                    (input, &self.kernel.shape, point),
                    [pitch * side, pitch],
                    side,
                    transform_output,
                );
                let left = |axis: usize| match size[axis].exact_div(&tile.into()) {
                    Some(_) => b.index(tile),
                    None => (frame.size(&size[axis]) - point.at[point.at.len() - 3 + axis] * tile).min(tile),
                };
                let (body, columns) = (Body::new(frame, store), left(1));
                b.each((0, left(0), 1), |index| {
                    for (column, value) in transform_output(&row(index)).into_iter().enumerate() {
                        let pixel = Point { at: [&point.at[..], &[index, b.index(column)]].concat(), ..*point };
                        let exists = if column == 0 { b.index(1).gt(0) } else { columns.gt(column) };
                        b.when(exists, || body.store(&pixel, Some(unscale(value, tile))));
                    }
                });
            }
            _ => unreachable!("chosen by its work"),
        }
    }
}

/// Transforms each column of a square of vectors onto the stack, and gives the way to read a row of the result.
fn down_columns<'b>(
    frame: &Frame<'b>,
    (input, shape, point): (&View, &[Dim], &Point<'b>),
    [row_pitch, column_pitch]: [Val<'b>; 2],
    side: usize,
    transform: fn(&[Val<'b>]) -> Vec<Val<'b>>,
) -> impl Fn(Val<'b>) -> Vec<Val<'b>> + use<'b> {
    let (b, bytes) = (frame.b, frame.machine.vector_bytes());
    let held = if input.dtype.is_float() { Element::F32 } else { Element::I32 };
    let (first, square) = (frame.address(input, &point.at), b.stack(side * side * bytes));
    let next_tile = frame.bytes(input, &input.at.strides[point.at.len() - 2]);
    b.each((0, side, 1), |column| {
        if outgrows_cache(frame, shape, input) {
            (0..side).for_each(|row| b.prefetch(first + next_tile + column * column_pitch + row_pitch * row));
        }
        let load = |row: usize| {
            b.load_vector(element(input.dtype), first + column * column_pitch + row_pitch * row, point.count())
        };
        for (row, value) in transform(&(0..side).map(load).collect::<Vec<_>>()).into_iter().enumerate() {
            b.store(held, square + column * bytes + row * side * bytes, value);
        }
    });
    move |row| {
        (0..side).map(|column| b.load_vector(held, square + row * (side * bytes) + column * bytes, None)).collect()
    }
}
