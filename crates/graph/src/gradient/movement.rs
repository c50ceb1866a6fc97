//! The gradients of slicing and padding.

use crate::{Dim, Expr, Op};

/// Puts each element of the cotangent `g` where the slice of `x` took it from, with zeros
/// elsewhere.
pub(super) fn slice_gradient<'b>(
    x: Expr<'b>,
    start: &[Dim],
    step: &[i64],
    mut g: Expr<'b>,
) -> Expr<'b> {
    let pad_along = |g: Expr<'b>, axis: usize, before: Dim, after: Dim| {
        let only = |amount: Dim| {
            (0..g.rank()).map(move |at| if at == axis { amount.clone() } else { Dim::ZERO })
        };
        g.pad(&Vec::from_iter(only(before)), &Vec::from_iter(only(after)), 0.0)
    };
    for (axis, extent) in x.shape().into_iter().enumerate() {
        let (size, mut first) = (g.dim(axis), start[axis].clone());
        if step[axis] < 0 {
            first = (first + (&size - 1) * step[axis]).maximum(&Dim::ZERO);
            g = g.reverse(axis);
        }
        if step[axis].abs() > 1 {
            let mut shape = g.shape();
            shape[axis] = &size * step[axis].abs();
            let gap = Dim::from(step[axis].abs() - 1);
            g = pad_along(g.unsqueeze(&[axis + 1]), axis + 1, Dim::ZERO, gap)
                .apply(Op::Reshape { shape });
        }
        let after = (&extent - &first - g.dim(axis)).maximum(&Dim::ZERO);
        g = pad_along(g, axis, first, after).stride(axis, Dim::ZERO, 1, extent);
    }
    g
}

/// The cotangent of the tensor `x`, or of the fill.
pub(super) fn pad_gradient<'b>(
    x: Expr<'b>,
    before: &[Dim],
    after: &[Dim],
    of_fill: bool,
    g: Expr<'b>,
) -> Expr<'b> {
    if !of_fill {
        return g.apply(Op::Slice {
            start: before.to_vec(),
            step: vec![1; x.rank()],
            size: x.shape(),
        });
    }
    let is_border =
        g.builder().full(x.dtype(), &x.shape(), 0.0).pad(before, after, 1.0).not_equal(0.0);
    is_border.select(g, 0.0).flatten().sum(&[0]).reshape(&[])
}
