//! Elementwise arithmetic.

use std::ops;

use crate::{Binary, Compare, DType, Dim, Expr, Op, Scalar, Unary};

/// What can stand beside an expression: another one, or a number that takes its element type.
pub trait Operand<'b> {
    fn beside(self, other: Expr<'b>) -> Expr<'b>;
}

impl<'b> Operand<'b> for Expr<'b> {
    fn beside(self, _: Expr<'b>) -> Expr<'b> {
        self
    }
}

impl<'b> Operand<'b> for f64 {
    fn beside(self, other: Expr<'b>) -> Expr<'b> {
        other.builder().scalar(other.dtype(), self)
    }
}

impl<'b> Operand<'b> for i64 {
    fn beside(self, other: Expr<'b>) -> Expr<'b> {
        other.builder().constant(Scalar::from_i64(other.dtype(), self))
    }
}

impl<'b> Operand<'b> for &Dim {
    fn beside(self, other: Expr<'b>) -> Expr<'b> {
        other.builder().dim(self).cast(other.dtype())
    }
}

macro_rules! unary_methods {
    ($($method:ident $op:ident,)+) => {$(
        pub fn $method(self) -> Self {
            self.unary(Unary::$op)
        }
    )+};
}

impl<'b> Expr<'b> {
    /// Applies any elementwise op, after giving its operands one rank and matching extents.
    pub fn elementwise(op: Op, operands: &[Self]) -> Self {
        operands[0].builder().emit(op, &Expr::aligned(operands, 0))
    }

    pub fn unary(self, op: Unary) -> Self {
        self.apply(Op::Unary(op))
    }

    pub fn binary(self, op: Binary, other: impl Operand<'b>) -> Self {
        Expr::elementwise(Op::Binary(op), &[self, other.beside(self)])
    }

    pub fn compare(self, op: Compare, other: impl Operand<'b>) -> Self {
        Expr::elementwise(Op::Compare(op), &[self, other.beside(self)])
    }

    unary_methods! {
        abs Abs, floor Floor, ceil Ceil, round Round, trunc Trunc, sqrt Sqrt, exp Exp,
        exp_m1 Expm1, ln Log, ln_1p Log1p, tanh Tanh, erf Erf, sigmoid Sigmoid, sin Sin, cos Cos,
        atan Atan,
    }

    /// A rank-0 constant of this expression's element type.
    pub fn like(self, value: impl Operand<'b>) -> Self {
        value.beside(self)
    }

    pub fn recip(self) -> Self {
        self.like(1.0) / self
    }

    pub fn min(self, other: impl Operand<'b>) -> Self {
        self.binary(Binary::Min, other)
    }

    pub fn max(self, other: impl Operand<'b>) -> Self {
        self.binary(Binary::Max, other)
    }

    /// If the limits cross, `high` wins.
    pub fn clamp(self, low: impl Operand<'b>, high: impl Operand<'b>) -> Self {
        self.max(low).min(high)
    }

    pub fn equal(self, other: impl Operand<'b>) -> Self {
        self.compare(Compare::Eq, other)
    }

    pub fn not_equal(self, other: impl Operand<'b>) -> Self {
        self.compare(Compare::Ne, other)
    }

    pub fn less(self, other: impl Operand<'b>) -> Self {
        self.compare(Compare::Lt, other)
    }

    pub fn less_equal(self, other: impl Operand<'b>) -> Self {
        self.compare(Compare::Le, other)
    }

    pub fn greater(self, other: impl Operand<'b>) -> Self {
        other.beside(self).less(self)
    }

    pub fn greater_equal(self, other: impl Operand<'b>) -> Self {
        other.beside(self).less_equal(self)
    }

    /// `then` where this boolean holds, and `otherwise` elsewhere.
    pub fn select(self, then: Self, otherwise: impl Operand<'b>) -> Self {
        Expr::elementwise(Op::Select, &[self, then, otherwise.beside(then)])
    }

    pub fn cast(self, dtype: DType) -> Self {
        self.apply(Op::Cast(dtype))
    }

    pub fn bitcast(self, dtype: DType) -> Self {
        self.apply(Op::Bitcast(dtype))
    }

    /// Casts a 16-bit float to f32, in which sums are computed, and leaves any other type.
    pub fn widen(self) -> Self {
        if matches!(self.dtype(), DType::F16 | DType::BF16) { self.cast(DType::F32) } else { self }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)+) => {$(
        impl<'b, T: Operand<'b>> ops::$trait<T> for Expr<'b> {
            type Output = Expr<'b>;
            fn $method(self, other: T) -> Expr<'b> {
                self.binary(Binary::$op, other)
            }
        }
    )+};
}

operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr,
}

impl ops::Neg for Expr<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl ops::Not for Expr<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}
