//! The gradients of products and convolutions.

use super::step::{Step, sum_to};
use crate::{Dim, Expr, Op, Window};

pub(super) fn matmul_gradient<'b>(step: &Step<'_, 'b>) -> Expr<'b> {
    let (left, right, g) = (step.inputs[0], step.inputs[1], step.cotangent);
    let swapped = |x: Expr<'b>| x.move_axis(x.rank() - 1, x.rank() - 2);
    let batch = g.rank() - 2;
    if step.operand == 0 {
        sum_to(g.matmul(swapped(right)), left)
    } else if right.shape()[..batch].iter().all(Dim::is_one) {
        let as_rows =
            |x: Expr<'b>| x.reshape(&[Dim::product(&x.shape()[..=batch]), x.dim(batch + 1)]);
        swapped(as_rows(left)).matmul(as_rows(g)).reshape(&right.shape())
    } else {
        sum_to(swapped(left).matmul(g), right)
    }
}

pub(super) fn conv_gradient<'b>(step: &Step<'_, 'b>, window: &Window, groups: usize) -> Expr<'b> {
    let (x, w, g) = (step.inputs[0], step.inputs[1], step.cotangent);
    if step.operand == 1 {
        return correlate(x, g, &w.shape(), window, groups);
    }
    let (mut back, spatial) = (window.clone(), window.strides.len());
    for axis in 0..spatial {
        let reach = (g.dim(axis + 1) - 1) * window.strides[axis] + window.span(axis, &w.dim(axis));
        back.after[axis] = reach - &window.before[axis] - x.dim(axis + 1);
    }
    // At unit strides this is an ordinary convolution with mirrored filters, which has the faster
    // algorithms.
    let rest = |crop: &[Dim]| {
        Vec::from_iter((0..spatial).map(|axis| window.span(axis, &w.dim(axis)) - 1 - &crop[axis]))
    };
    let plain = Window { before: rest(&back.before), after: rest(&back.after), ..window.clone() };
    let is_plain = window.strides.iter().all(|&stride| stride == 1)
        && plain.before.iter().chain(&plain.after).all(|amount| amount.lower_bound() >= 0);
    let filters = swap_channels(w, groups);
    let all = match is_plain {
        true => g.conv((0..spatial).fold(filters, Expr::reverse), plain, groups),
        false => g.conv_transpose(filters, back, groups),
    };
    all.with_extents(&x.shape())
}

pub(super) fn conv_transpose_gradient<'b>(
    step: &Step<'_, 'b>,
    window: &Window,
    groups: usize,
) -> Expr<'b> {
    let (x, w, mut g) = (step.inputs[0], step.inputs[1], step.cotangent);
    let mut back = window.clone();
    // The zeros that a negative crop added depend on nothing.
    for (axis, after) in back.after.iter_mut().enumerate() {
        g = g.stride(axis + 1, Dim::ZERO, 1, g.dim(axis + 1) + after.minimum(&Dim::ZERO));
        *after = after.maximum(&Dim::ZERO);
    }
    let filters = swap_channels(w, groups);
    match step.operand {
        0 => g.conv(filters, back, groups).with_extents(&x.shape()),
        _ => swap_channels(correlate(g, x, &filters.shape(), &back, groups), groups),
    }
}

/// `[.., inputs / groups, outputs]` as `[.., outputs / groups, inputs]`.
fn swap_channels(x: Expr, groups: usize) -> Expr {
    let (shape, last) = (x.shape(), x.rank() - 1);
    let (outer, inputs, outputs) =
        (&shape[..last - 1], &shape[last - 1], shape[last].floor_div(&groups.into()));
    let apart = x.reshape(&[outer, &[inputs.clone(), groups.into(), outputs.clone()]].concat());
    let order: Vec<usize> = (0..last - 1).chain([last + 1, last, last - 1]).collect();
    apart.transpose(&order).reshape(&[outer, &[outputs, inputs * groups]].concat())
}

/// The cotangent of filters of some shape: a convolution of `x` with `g`, in which images and
/// channels trade places.
fn correlate<'b>(
    x: Expr<'b>,
    g: Expr<'b>,
    shape: &[Dim],
    window: &Window,
    groups: usize,
) -> Expr<'b> {
    let spatial = window.strides.len();
    let traded = swap_channels(x.move_axis(0, spatial), groups).move_axis(spatial, 0);
    let window = Window {
        strides: window.dilations.clone(),
        dilations: window.strides.clone(),
        ..window.clone()
    };
    let all = traded.conv(g.move_axis(0, spatial), window, groups).move_axis(0, spatial);
    all.apply(Op::Slice {
        start: vec![Dim::ZERO; shape.len()],
        step: vec![1; shape.len()],
        size: shape.to_vec(),
    })
}
