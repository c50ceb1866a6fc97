//! Operators for real numbers, applied to complex tensors that are held as their two parts.

use netkiln_graph::{DType, Expr, compose};

use crate::Result;

/// The real and the imaginary part.
pub(crate) type Parts<'b> = [Expr<'b>; 2];

pub(crate) fn from_real(x: Expr) -> Parts {
    [x, x.like(0.0).broadcast_to(&x.shape())]
}

/// An importer's value, which may be a real or a complex tensor.
pub(crate) trait Operand<'b> {
    fn complex(parts: Parts<'b>) -> Self;

    fn as_real(&self) -> Option<Expr<'b>>;
}

/// What an operator does to complex operands.
pub(crate) enum Rule {
    /// It gives a complex tensor whose parts have this type.
    Cast(DType),
    /// It looks only at the real part.
    RealPart,
    Product,
    /// It does to each part what it would do to real numbers.
    Linear,
}

impl Rule {
    /// `parts` gives an input, and `on_part` translates the operator for one part of its inputs.
    pub fn apply<'b, T: Operand<'b>>(
        self,
        parts: impl Fn(usize) -> Result<Parts<'b>>,
        on_part: impl Fn(usize) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let join = |(real, imaginary): (T, T)| {
            let both = real.as_real().zip(imaginary.as_real());
            both.map_or(real, |both| T::complex(both.into()))
        };
        Ok(match self {
            Rule::Cast(dtype) => vec![T::complex(parts(0)?.map(|part| part.cast(dtype)))],
            Rule::RealPart => on_part(0)?,
            Rule::Product => vec![T::complex(compose::complex_product(parts(0)?, parts(1)?))],
            Rule::Linear => on_part(0)?.into_iter().zip(on_part(1)?).map(join).collect(),
        })
    }
}
