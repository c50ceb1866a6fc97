//! The transforms on either side of a Winograd convolution's products, for a vector of channels at
//! a time.

use netkiln_graph::Dim;
use netkiln_kernel::{Element, Machine, Val};
use netkiln_plan::View;

use super::{Scheduled, outgrows_cache, transform};
use crate::emit::arithmetic::element;
use crate::emit::{Body, Frame, Point};
use crate::kernel::{Kernel, TileTransform, Work};
use crate::winograd::{transform_input, transform_output, unscale};

pub fn choose(kernel: Kernel, machine: &Machine) -> Scheduled {
    const VECTOR_CYCLES: usize = 120;
    transform::choose(kernel, machine, VECTOR_CYCLES, |kernel, frame, _, channels| {
        channels(&|point| tile(kernel, frame, point))
    })
}

fn tile<'b>(kernel: &Kernel, frame: &Frame<'b>, point: &Point<'b>) {
    let (b, store) = (frame.b, &kernel.store);
    match &kernel.work {
        Work::WinogradInput(transform @ TileTransform { input, .. }) => {
            let side = transform.tile + 2;
            // A last tile may pass the input. Only results that are dropped depend on what it
            // reads there, so it repeats the last row or column.
            let offset = |axis: usize, index: Val<'b>| {
                let needed = index.as_int().is_some_and(|index| index < 3);
                let within = pixels_left(frame, transform, point, axis).filter(|_| !needed);
                within.map_or(index, |left| index.min(left + 1))
                    * frame.bytes(input, &transform.pixel_pitch[axis])
            };
            let row =
                down_columns(frame, (input, &kernel.shape, point), &offset, side, transform_input);
            let (target, first) = (store.target(), frame.address(store.target(), &point.at));
            let pitch = frame.bytes(target, &transform.point_pitch);
            b.each((0, side, 1), |index| {
                // Each point has room for whole vectors.
                for (column, value) in transform_input(&row(index)).into_iter().enumerate() {
                    b.store(
                        element(target.dtype),
                        first + index * (pitch * side) + pitch * column,
                        value,
                    );
                }
            });
        }
        Work::WinogradOutput(transform @ TileTransform { input, tile, .. }) => {
            let (side, pitch) = (tile + 2, frame.bytes(input, &transform.point_pitch));
            let offset =
                |axis: usize, index: Val<'b>| index * if axis == 0 { pitch * side } else { pitch };
            let row =
                down_columns(frame, (input, &kernel.shape, point), &offset, side, transform_output);
            let left = |axis| {
                pixels_left(frame, transform, point, axis)
                    .map_or(b.index(*tile), |left| left.min(*tile))
            };
            let (body, columns) = (Body::new(frame, store), left(1));
            b.each((0, left(0), 1), |index| {
                let values = Vec::from_iter(transform_output(&row(index)).into_iter().enumerate());
                frame.in_strands(&values, |&(column, value)| {
                    let pixel =
                        Point { at: [&point.at[..], &[index, b.index(column)]].concat(), ..*point };
                    let exists = if column == 0 { b.index(1).gt(0) } else { columns.gt(column) };
                    b.when(exists, || body.store(&pixel, Some(unscale(value, *tile))));
                });
            });
        }
        _ => unreachable!("chosen by its work"),
    }
}

/// The rows (axis 0) or columns of results from the tile at `point` on, unless every tile is whole.
fn pixels_left<'b>(
    frame: &Frame<'b>,
    transform: &TileTransform,
    point: &Point<'b>,
    axis: usize,
) -> Option<Val<'b>> {
    let (size, tile) = (&transform.size[axis], transform.tile);
    size.exact_div(&tile.into()).is_none().then(|| frame.size(size) - point.at[1 + axis] * tile)
}

/// Transforms each column of a square of vectors onto the stack, and gives the way to read a row of
/// the result. `offset` gives the bytes to a row (axis 0) or a column of the square.
fn down_columns<'b>(
    frame: &Frame<'b>,
    (input, shape, point): (&View, &[Dim], &Point<'b>),
    offset: &dyn Fn(usize, Val<'b>) -> Val<'b>,
    side: usize,
    transform: fn(&[Val<'b>]) -> Vec<Val<'b>>,
) -> impl Fn(Val<'b>) -> Vec<Val<'b>> + use<'b> {
    let (b, bytes) = (frame.b, frame.machine.vector_bytes());
    let held = if input.dtype.is_float() { Element::F32 } else { Element::I32 };
    let (first, square) = (frame.address(input, &point.at), b.stack(side * side * bytes));
    let next_tile = frame.bytes(input, &input.at.strides[point.at.len() - 2]);
    b.each((0, side, 1), |column| {
        let top = first + offset(1, column);
        if outgrows_cache(frame, shape, input) {
            (0..side).for_each(|row| b.prefetch(top + next_tile + offset(0, b.index(row))));
        }
        let load = |row: usize| {
            b.load_vector(element(input.dtype), top + offset(0, b.index(row)), point.count())
        };
        for (row, value) in
            transform(&(0..side).map(load).collect::<Vec<_>>()).into_iter().enumerate()
        {
            b.store(held, square + column * bytes + row * side * bytes, value);
        }
    });
    move |row| {
        (0..side)
            .map(|column| b.load_vector(held, square + row * (side * bytes) + column * bytes, None))
            .collect()
    }
}
