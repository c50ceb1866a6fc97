//! The position of each tap of a window.

use netkiln_graph::{Builder, DType, Dim, Expr, Reduction, Window};

pub(super) fn trailing_extents(x: Expr) -> Vec<Dim> {
    x.shape().into_iter().skip(2).collect()
}

/// One coordinate of row-major positions.
fn coordinate<'b>(positions: Expr<'b>, extents: &[Dim], axis: usize) -> Expr<'b> {
    positions / &Dim::product(&extents[axis + 1..]) % &extents[axis]
}

/// For each spatial axis, the input coordinate of each tap at each output position, as
/// `[taps, positions]`.
pub(super) fn tap_coordinates<'b>(
    b: &'b Builder,
    window: &Window,
    kernel: &[Dim],
    outputs: &[Dim],
) -> Vec<Expr<'b>> {
    let (taps, places) =
        (b.iota(Dim::product(kernel)).unsqueeze(&[1]), b.iota(Dim::product(outputs)));
    let along = |axis: usize| {
        let start =
            coordinate(places, outputs, axis) * window.strides[axis] as i64 - &window.before[axis];
        start + coordinate(taps, kernel, axis) * window.dilations[axis] as i64
    };
    (0..kernel.len()).map(along).collect()
}

/// The row-major position of coordinates, or the position just past the end for those in the
/// padding.
pub(super) fn position_or_end<'b>(
    b: &'b Builder,
    coordinates: &[Expr<'b>],
    extents: &[Dim],
) -> Expr<'b> {
    let (mut position, mut inside) = (b.dim(0), b.scalar(DType::Bool, 1.0));
    for (&at, extent) in coordinates.iter().zip(extents) {
        (position, inside) =
            (position * extent + at, inside & at.greater_equal(0) & at.less(extent));
    }
    inside.select(position, &Dim::product(extents))
}

/// Where in the flattened `x` each of its pooled maxima first occurs.
pub(super) fn maximum_positions<'b>(
    x: Expr<'b>,
    maxima: Expr<'b>,
    window: &Window,
    kernel: &[Dim],
    is_column_major: bool,
) -> Expr<'b> {
    let (b, extents, outputs) = (x.builder(), trailing_extents(x), trailing_extents(maxima));
    let (planes, area) = (x.dim(0) * x.dim(1), Dim::product(&extents));
    let positions = position_or_end(b, &tap_coordinates(b, window, kernel, &outputs), &extents);
    let values = x.reshape(&[planes.clone(), area.clone()]).gather(1, positions.min(&(&area - 1)));
    let is_best = values.equal(maxima.reshape(&[planes.clone(), Dim::ONE, Dim::product(&outputs)]));
    let mut first =
        (is_best | values.not_equal(values)).select(positions, &area).reduce(Reduction::Min, &[1]);
    if is_column_major {
        let place = |total: Expr<'b>, axis: usize| {
            total * &extents[axis] + coordinate(first, &extents, axis)
        };
        first = (0..extents.len()).rev().fold(b.dim(0), place);
    }
    (first + b.iota(planes).along(0, 3) * &area).reshape(&maxima.shape())
}
