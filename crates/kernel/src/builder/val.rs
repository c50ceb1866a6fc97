//! A value with its builder at hand, so that kernels read like the formulas that they compute.

use std::ops;

use crate::Builder;
use crate::ir::{Binary, Compare, Convert, Op, Type, Unary, Value};

#[derive(Clone, Copy)]
pub struct Val<'b> {
    pub builder: &'b Builder,
    pub id: Value,
}

/// A value, or a number that takes the type of the value beside it.
pub trait Operand<'b> {
    fn into_val(self, builder: &'b Builder, ty: Type) -> Val<'b>;
}

impl<'b> Operand<'b> for Val<'b> {
    fn into_val(self, _: &'b Builder, ty: Type) -> Val<'b> {
        assert_eq!(self.ty(), ty, "operands differ in type");
        self
    }
}

impl<'b> Operand<'b> for f64 {
    fn into_val(self, builder: &'b Builder, ty: Type) -> Val<'b> {
        assert!(ty.is_float(), "a float beside {ty:?}");
        builder.float(ty, self)
    }
}

macro_rules! integer_operands {
    ($($integer:ty)*) => {$(
        impl<'b> Operand<'b> for $integer {
            fn into_val(self, builder: &'b Builder, ty: Type) -> Val<'b> {
                builder.int(ty, self as i64)
            }
        }
    )*};
}
integer_operands!(i32 i64 usize);

impl<'b> Val<'b> {
    pub fn ty(self) -> Type {
        self.builder.type_of(self.id)
    }

    /// Whether this is a float constant other than NaN.
    pub fn is_number(self) -> bool {
        match self.builder.definition(self.id) {
            Some((Op::Const(bits), _)) if self.ty() == Type::F64 => !f64::from_bits(bits).is_nan(),
            Some((Op::Const(bits), _)) => !f32::from_bits(bits as u32).is_nan(),
            _ => false,
        }
    }

    /// The number, if this is a scalar integer or `Bool` constant.
    pub fn as_int(self) -> Option<i64> {
        match self.builder.definition(self.id)? {
            (Op::Const(bits), _) if !self.ty().is_float() && !self.ty().is_vector() => {
                Some(bits as i64)
            }
            _ => None,
        }
    }

    /// `other`, with this value's type.
    pub fn like(self, other: impl Operand<'b>) -> Val<'b> {
        other.into_val(self.builder, self.ty())
    }

    /// `lane`, as a vector if this is one.
    pub fn shaped(self, lane: Type) -> Type {
        if self.ty().is_vector() { lane.vector().expect("the type fits a lane") } else { lane }
    }

    pub fn unary(self, kind: Unary) -> Val<'b> {
        self.builder.pure(Op::Unary(kind), self.ty(), &[self])
    }

    pub fn binary(self, kind: Binary, other: impl Operand<'b>) -> Val<'b> {
        self.builder.pure(Op::Binary(kind), self.ty(), &[self, self.like(other)])
    }

    pub fn compare(self, kind: Compare, other: impl Operand<'b>) -> Val<'b> {
        self.builder.pure(Op::Compare(kind), self.shaped(Type::Bool), &[self, self.like(other)])
    }

    /// To the type `lane`, in each lane if this is a vector.
    pub fn convert(self, kind: Convert, lane: Type) -> Val<'b> {
        self.builder.pure(Op::Convert(kind), self.shaped(lane), &[self])
    }

    /// The same bits as another type; see [`Convert::Bits`].
    pub fn reinterpret(self, ty: Type) -> Val<'b> {
        self.builder.pure(Op::Convert(Convert::Bits), ty, &[self])
    }

    pub fn to(self, lane: Type) -> Val<'b> {
        self.convert(Convert::Signed, lane)
    }

    pub fn mul_add(self, factor: impl Operand<'b>, addend: impl Operand<'b>) -> Val<'b> {
        self.builder.pure(Op::MulAdd, self.ty(), &[self, self.like(factor), self.like(addend)])
    }

    /// See [`Op::FusedMulAdd`].
    pub fn fused_mul_add(self, factor: impl Operand<'b>, addend: impl Operand<'b>) -> Val<'b> {
        self.builder.pure(Op::FusedMulAdd, self.ty(), &[self, self.like(factor), self.like(addend)])
    }

    /// `yes` where this condition holds, and `no` elsewhere.
    pub fn select(self, yes: Val<'b>, no: impl Operand<'b>) -> Val<'b> {
        self.builder.pure(Op::Select, yes.ty(), &[self, yes, yes.like(no)])
    }

    pub fn splat(self) -> Val<'b> {
        self.builder.pure(Op::Splat, self.ty().vector().expect("the type fits a lane"), &[self])
    }

    /// Every lane becomes the combination of all the lanes.
    pub fn across_lanes(self, combine: impl Fn(Val<'b>, Val<'b>) -> Val<'b>) -> Val<'b> {
        (0..self.builder.lanes().ilog2()).rev().fold(self, |partial, bit| {
            combine(partial, self.builder.pure(Op::SwapLanes(1 << bit), self.ty(), &[partial]))
        })
    }

    pub fn first_lane(self) -> Val<'b> {
        self.builder.pure(Op::FirstLane, self.ty().lane(), &[self])
    }

    pub fn abs(self) -> Val<'b> {
        self.unary(Unary::Abs)
    }

    /// Keeps this value's NaN; see [`Binary::Min`] for the other's.
    pub fn min(self, other: impl Operand<'b>) -> Val<'b> {
        self.like(other).binary(Binary::Min, self)
    }

    /// Keeps this value's NaN; see [`Binary::Min`] for the other's.
    pub fn max(self, other: impl Operand<'b>) -> Val<'b> {
        self.like(other).binary(Binary::Max, self)
    }

    pub fn eq(self, other: impl Operand<'b>) -> Val<'b> {
        self.compare(Compare::Eq, other)
    }

    pub fn ne(self, other: impl Operand<'b>) -> Val<'b> {
        self.compare(Compare::Ne, other)
    }

    pub fn lt(self, other: impl Operand<'b>) -> Val<'b> {
        self.compare(Compare::Lt, other)
    }

    pub fn le(self, other: impl Operand<'b>) -> Val<'b> {
        self.compare(Compare::Le, other)
    }

    pub fn gt(self, other: impl Operand<'b>) -> Val<'b> {
        self.like(other).lt(self)
    }

    pub fn ge(self, other: impl Operand<'b>) -> Val<'b> {
        self.like(other).le(self)
    }

    /// The quotient and remainder of an integer that is not negative.
    pub fn div_rem(self, divisor: impl Operand<'b>) -> (Val<'b>, Val<'b>) {
        let divisor = self.like(divisor);
        let quotient = self.binary(Binary::DivU, divisor);
        (quotient, self - quotient * divisor)
    }

    /// The quotient of an integer that is not negative, rounded up.
    pub fn div_ceil(self, divisor: impl Operand<'b>) -> Val<'b> {
        let divisor = self.like(divisor);
        (self + divisor - 1).binary(Binary::DivU, divisor)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $kind:ident,)*) => {$(
        impl<'b, T: Operand<'b>> ops::$operator<T> for Val<'b> {
            type Output = Val<'b>;

            fn $method(self, other: T) -> Val<'b> {
                self.binary(Binary::$kind, other)
            }
        }
    )*};
}
operators! {
    Add add Add,
    Sub sub Sub,
    Mul mul Mul,
    Div div Div,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
    Shl shl Shl,
    Shr shr Shr,
}

impl<'b> ops::Neg for Val<'b> {
    type Output = Val<'b>;

    fn neg(self) -> Val<'b> {
        self.unary(Unary::Neg)
    }
}

impl<'b> ops::Not for Val<'b> {
    type Output = Val<'b>;

    fn not(self) -> Val<'b> {
        self.unary(Unary::Not)
    }
}
