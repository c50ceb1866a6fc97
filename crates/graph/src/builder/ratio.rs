//! Bounds that are quotients of sizes, for sizes that a model computes in floats.
//!
//! Intervals are not enough: `height * (1333 / max(height, width))` is at most 1333 only because
//! the heights are one.

use crate::Dim;

/// Factors are rounded up to a multiple of one over this.
const PRECISION: i64 = 1 << 12;

/// More than the roundings of a few dozen operations on 32-bit floats can add, as a share of their
/// result.
const ROUNDING: f64 = 1e-5;

/// `factor * above / below`, none of which is negative.
#[derive(Clone)]
pub(super) struct Ratio {
    factor: f64,
    above: Dim,
    below: Dim,
    /// Whether a product or quotient of floats went into it.
    is_rounded: bool,
}

impl Ratio {
    pub fn of(size: Dim) -> Ratio {
        match size.as_const() {
            Some(number) => Ratio::number(number as f64),
            None => Ratio { above: size, ..Ratio::number(1.0) },
        }
    }

    pub fn number(factor: f64) -> Ratio {
        Ratio { factor, above: Dim::ONE, below: Dim::ONE, is_rounded: false }
    }

    pub fn is_zero(&self) -> bool {
        self.factor == 0.0
    }

    pub fn times(&self, other: &Ratio, rounds: bool) -> Ratio {
        Ratio {
            factor: self.factor * other.factor,
            above: &self.above * &other.above,
            below: &self.below * &other.below,
            is_rounded: rounds || self.is_rounded || other.is_rounded,
        }
    }

    pub fn inverse(self) -> Ratio {
        Ratio {
            factor: self.factor.recip(),
            above: self.below,
            below: self.above,
            is_rounded: self.is_rounded,
        }
    }

    /// A whole number that it is not above. A size that is divided by is taken not to be zero.
    pub fn rounded_up(&self, ceiling: impl Fn(&Dim) -> Dim) -> Option<Dim> {
        let factor =
            self.factor * PRECISION as f64 * if self.is_rounded { 1.0 + ROUNDING } else { 1.0 };
        let factor = Some(factor.ceil()).filter(|&factor| factor < 1e15)? as i64;
        let (above, below) = match self.above.exact_div(&self.below) {
            _ if self.above.at_most(&self.below) => (Dim::ONE, 1),
            Some(quotient) => (ceiling(&quotient), 1),
            None => (ceiling(&self.above), self.below.lower_bound().max(1)),
        };
        let size = (above * factor).ceil_div(&below.saturating_mul(PRECISION).into());
        size.check_length().is_ok().then_some(size)
    }
}
