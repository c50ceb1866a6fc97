//! Running totals, moments, and normalizing by neighbours.

use super::{OddPadding, pow};
use crate::{Dim, Expr, Reduction, Window};

/// The running totals along an axis, from its end if `is_reversed`. An exclusive one leaves out its
/// own element.
pub fn running_totals(
    x: Expr,
    kind: Reduction,
    axis: usize,
    is_exclusive: bool,
    is_reversed: bool,
) -> Expr {
    let mut terms = if is_reversed { x.reverse(axis) } else { x };
    if is_exclusive {
        let before: Vec<Dim> =
            (0..x.rank()).map(|other| usize::from(other == axis).into()).collect();
        let identity = x.builder().constant(kind.identity(x.dtype()));
        terms =
            terms.pad(&before, &vec![Dim::ZERO; x.rank()], identity).narrow(axis, 0, x.dim(axis));
    }
    let totals = terms.cumulative(kind, axis);
    if is_reversed { totals.reverse(axis) } else { totals }
}

/// In two passes, so that a large mean does not cancel the variance. The axes stay, with extent 1.
pub fn mean_and_variance<'b>(x: Expr<'b>, axes: &[usize]) -> [Expr<'b>; 2] {
    let mean = x.mean(axes);
    let centred = x - mean;
    [mean, (centred * centred).mean(axes)]
}

/// Local response normalization: `x / (bias + scale * sum)^power`, for the sum of the squares of
/// `size` neighbours.
pub struct LocalResponse {
    pub size: usize,
    pub scale: f64,
    pub bias: f64,
    pub power: f64,
}

impl LocalResponse {
    /// The neighbours lie along `axis`, with one more after the element than before it if their
    /// number is even.
    pub fn apply<'b>(&self, x: Expr<'b>, axis: usize) -> Expr<'b> {
        let (wide, shape) = (x.widen(), x.shape());
        let (outer, inner) =
            (Dim::product(shape.iter().take(axis)), Dim::product(shape.iter().skip(axis + 1)));
        let mut window = Window::unit(1);
        window.split_padding(0, &(Dim::from(self.size) - 1), OddPadding::After);
        let squares = (wide * wide).reshape(&[outer, x.dim(axis), inner]);
        let sums = squares.pool(Reduction::Sum, &[self.size], window).reshape(&shape);
        (wide * pow(sums * self.scale + self.bias, wide.like(-self.power))).cast(x.dtype())
    }
}
