//! Bounds sizes that a model computes in floats, as a detector does when it scales an image to fit a frame.
//!
//! Intervals cannot: `height * (1333 / max(height, width))` is at most 1333 only because the two heights are one.

use crate::{Binary, Dim, Expr, Op, Reduction, Unary};

/// The most bounds that are kept for one value.
const MAX_BOUNDS: usize = 8;

/// Factors are rounded up to a multiple of one over this.
const PRECISION: i64 = 1 << 12;

/// More than the roundings of a few dozen operations on 32-bit floats can add, as a share of their result.
const ROUNDING: f64 = 1e-5;

/// `factor * above / below`, none of which is negative.
#[derive(Clone)]
struct Ratio {
    factor: f64,
    above: Dim,
    below: Dim,
}

impl Ratio {
    fn of(size: Dim) -> Ratio {
        match size.as_const() {
            Some(number) => Ratio::number(number as f64),
            None => Ratio { above: size, ..Ratio::number(1.0) },
        }
    }

    fn number(factor: f64) -> Ratio {
        Ratio { factor, above: Dim::ONE, below: Dim::ONE }
    }

    fn times(&self, other: &Ratio) -> Ratio {
        Ratio {
            factor: self.factor * other.factor,
            above: &self.above * &other.above,
            below: &self.below * &other.below,
        }
    }

    fn inverse(self) -> Ratio {
        Ratio { factor: self.factor.recip(), above: self.below, below: self.above }
    }

    /// A whole number that it is not above. A size that is divided by is taken not to be zero.
    fn rounded_up(&self, ceiling: impl Fn(&Dim) -> Dim) -> Option<Dim> {
        let factor = Some(self.factor * (1.0 + ROUNDING) * PRECISION as f64).filter(|&factor| factor < 1e15)?;
        let (above, below) = match self.above.exact_div(&self.below) {
            _ if self.above.at_most(&self.below) => (Dim::ONE, 1),
            Some(quotient) => (ceiling(&quotient), 1),
            None => (ceiling(&self.above), self.below.lower_bound().max(1)),
        };
        Some((above * factor.ceil() as i64).ceil_div(&below.saturating_mul(PRECISION).into()))
    }
}

impl Expr<'_> {
    /// A size that no element of a float tensor is above, if none is negative either.
    pub(super) fn float_ceiling(self, budget: &mut usize) -> Option<Dim> {
        let bounds = self.ratio_bounds(budget)?;
        let sizes = bounds.iter().filter_map(|bound| bound.rounded_up(|size| self.builder().ceiling(size)));
        sizes.min_by_key(|size| (size.is_unbounded(), size.typical()))
    }

    /// What every element equals, but for rounding.
    fn ratio(self, budget: &mut usize) -> Option<Ratio> {
        *budget = budget.checked_sub(1)?;
        if let Some(number) = self.as_splat() {
            return Some(number.as_f64()).filter(|&number| number >= 0.0).map(Ratio::number);
        } else if let Some([size]) = self.as_dims().as_deref() {
            return (size.lower_bound() >= 0).then(|| Ratio::of(size.clone()));
        }
        let node = self.node().filter(|_| self.dtype().is_float() && self.dtype().bits() >= 32)?;
        let mut of = |position: usize| self.builder().expr(node.inputs[position]).ratio(budget);
        match node.op {
            Op::Cast(_) | Op::Reshape { .. } | Op::Broadcast { .. } => of(0),
            Op::Binary(Binary::Mul) => Some(of(0)?.times(&of(1)?)),
            Op::Binary(Binary::Div) => Some(of(0)?.times(&of(1)?.inverse())),
            _ => None,
        }
    }

    /// Ratios that no element is above. There are none unless no element is negative.
    fn ratio_bounds(self, budget: &mut usize) -> Option<Vec<Ratio>> {
        let highest = |sizes: Vec<Dim>| Some(vec![Ratio::of(sizes.into_iter().reduce(|a, b| a.maximum(&b))?)]);
        if let Some(exact) = self.ratio(budget) {
            return Some(vec![exact]);
        } else if let Some(sizes) = self.as_dims() {
            return highest(
                sizes.iter().map(|size| (size.lower_bound() >= 0).then(|| size.clone())).collect::<Option<_>>()?,
            );
        } else if !self.dtype().is_float() {
            return highest(vec![(self.range().0 >= 0).then(|| self.greatest(budget))??]);
        }
        let node = self.node().filter(|_| self.dtype().bits() >= 32)?;
        let inputs = || node.inputs.iter().map(|&input| self.builder().expr(input));
        let input = |position: usize| self.builder().expr(node.inputs[position]);
        let mut bounds = match node.op {
            Op::Cast(_) | Op::Reshape { .. } | Op::Broadcast { .. } | Op::Slice { .. } | Op::Gather { .. } => {
                input(0).ratio_bounds(budget)?
            }
            Op::Unary(Unary::Floor | Unary::Trunc) => input(0).ratio_bounds(budget)?,
            Op::Unary(Unary::Ceil | Unary::Round) => highest(vec![input(0).float_ceiling(budget)?])?,
            Op::Binary(Binary::Min) => [input(0).ratio_bounds(budget)?, input(1).ratio_bounds(budget)?].concat(),
            Op::Reduce { kind: Reduction::Min | Reduction::Max, .. } => input(0).ratio_bounds(budget)?,
            Op::Concat { .. } | Op::Binary(Binary::Max) => {
                highest(inputs().map(|x| x.float_ceiling(budget)).collect::<Option<_>>()?)?
            }
            Op::Binary(Binary::Add) => {
                highest(vec![input(0).float_ceiling(budget)? + input(1).float_ceiling(budget)?])?
            }
            Op::Binary(Binary::Mul) => {
                let (left, right) = (input(0).ratio_bounds(budget)?, input(1).ratio_bounds(budget)?);
                left.iter().flat_map(|a| right.iter().map(|b| a.times(b))).collect()
            }
            Op::Binary(Binary::Div) => {
                let inverse = input(1).ratio(budget)?.inverse();
                input(0).ratio_bounds(budget)?.iter().map(|bound| bound.times(&inverse)).collect()
            }
            _ => return None,
        };
        bounds.truncate(MAX_BOUNDS);
        Some(bounds)
    }
}
