//! The gradients of reductions, running totals, softmax and norms.

use crate::{Binary, Expr, Reduction, compose};

/// One where `x` is zero, and zero elsewhere.
pub(super) fn is_zero(x: Expr) -> Expr {
    x.equal(0.0).cast(x.dtype())
}

pub(super) fn without_zeros(x: Expr) -> Expr {
    x.not_equal(0.0).select(x, 1.0)
}

/// The product of the factors other than `x`, from that of all which are not zero and the count of
/// those which are.
pub(super) fn product_of_others<'b>(x: Expr<'b>, product: Expr<'b>, zeros: Expr<'b>) -> Expr<'b> {
    zeros.equal(is_zero(x)).select(product / without_zeros(x), 0.0)
}

/// Here and below, `y` is the result for `x`, and `g` is its cotangent. Elements that tie share it
/// equally.
pub(super) fn reduce_gradient<'b>(
    [x, y, g]: [Expr<'b>; 3],
    kind: Reduction,
    axes: &[usize],
) -> Expr<'b> {
    match kind {
        Reduction::Sum => g.broadcast_to(&x.shape()),
        Reduction::Product => {
            g * product_of_others(x, without_zeros(x).reduce(kind, axes), is_zero(x).sum(axes))
        }
        Reduction::Max | Reduction::Min => {
            x.equal(y).select(g / x.equal(y).cast(g.dtype()).sum(axes), 0.0)
        }
    }
}

pub(super) fn cumulative_gradient<'b>(
    [x, y, g]: [Expr<'b>; 3],
    kind: Reduction,
    axis: usize,
) -> Expr<'b> {
    let sum_of_later = |x: Expr<'b>| x.reverse(axis).cumulative(Reduction::Sum, axis).reverse(axis);
    match kind {
        Reduction::Sum => sum_of_later(g),
        Reduction::Product => {
            // Past the first zero, every product that a factor is in has another that is zero.
            let zeros = is_zero(x).cumulative(Reduction::Sum, axis);
            let is_first_zero = x.equal(0.0) & zeros.equal(1.0);
            let without_it = is_first_zero.select(x.like(1.0), x).cumulative(kind, axis);
            is_first_zero
                .select(sum_of_later(g * without_it), sum_of_later(g * y) / without_zeros(x))
        }
        Reduction::Max | Reduction::Min => {
            let sources = x
                .equal(y)
                .select(compose::positions_along(x, axis), 0)
                .cumulative(Reduction::Max, axis);
            let zeros = g.builder().full(g.dtype(), &g.shape(), 0.0);
            compose::scatter_elements(zeros, axis, sources, g, Some(Binary::Add))
        }
    }
}

pub(super) fn softmax_gradient<'b>([_, y, g]: [Expr<'b>; 3], axis: usize) -> Expr<'b> {
    y * (g - (g * y).sum(&[axis]))
}

pub(super) fn normalize_gradient<'b>(
    [x, y, g]: [Expr<'b>; 3],
    axes: &[usize],
    epsilon: f32,
    centre: bool,
) -> Expr<'b> {
    let centred = |x: Expr<'b>| if centre { x - x.mean(axes) } else { x };
    let variance = (centred(x) * centred(x)).mean(axes);
    (centred(g) - y * (g * y).mean(axes)) * (variance + f64::from(epsilon)).sqrt().recip()
}
