//! Operators that need the position of each tap of a window.

use netkiln_graph::{Binary, Dim, Expr, ensure};

use super::taps::{position_or_end, tap_coordinates};
use super::window::{dims, forward_window};
use super::{Call, Operator, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] =
    &[one("Col2Im", 18, columns_to_image), one("MaxUnpool", 9, max_unpool)];

fn columns_to_image<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (b, x, extents, kernel) = (n.builder, n.input(0)?, n.shape(1)?, n.shape(2)?);
    let (taps, area) = (Dim::product(&kernel), Dim::product(&extents));
    let shape = [&[x.dim(0), x.dim(1).floor_div(&taps)], &extents[..]].concat();
    let window = forward_window(n, b.full(x.dtype(), &shape, 0.0), &kernel)?;
    ensure!(kernel.len() == extents.len(), "its block_shape and image_shape differ in length");
    let count = |axis: usize| {
        let room = &extents[axis] + &window.before[axis] + &window.after[axis]
            - window.span(axis, &kernel[axis]);
        room.floor_div(&window.strides[axis].into()) + 1
    };
    let outputs: Vec<Dim> = (0..kernel.len()).map(count).collect();
    let positions =
        position_or_end(b, &tap_coordinates(b, &window, &kernel, &outputs), &extents).flatten();
    let planes = Dim::product(&shape[..2]);
    let rows = x.widen().reshape(&[planes.clone(), positions.dim(0)]).transpose(&[1, 0]);
    let sums =
        b.full(rows.dtype(), &[&area + 1, planes], 0.0).scatter(positions, rows, Some(Binary::Add));
    Ok(sums.narrow(0, 0, area).transpose(&[1, 0]).reshape(&shape).cast(x.dtype()))
}

fn max_unpool<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, kernel) = (n.input(0)?, dims(n.required("kernel_shape", Call::ints)?));
    let window = forward_window(n, x, &kernel)?;
    let mut shape = x.shape();
    for (axis, extent) in shape[2..].iter_mut().enumerate() {
        *extent = (&*extent - 1) * window.strides[axis] + &kernel[axis]
            - &window.before[axis]
            - &window.after[axis];
    }
    if n.optional(2)?.is_some() {
        shape = n.shape(2)?;
    }
    let zeros = n.builder.full(x.dtype(), &[Dim::product(&shape)], 0.0);
    Ok(zeros.scatter(n.input(1)?.flatten(), x.flatten(), None).reshape(&shape))
}
