//! The arithmetic of single elements. Floats are computed in f64 and rounded once.

use std::cmp::Ordering;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use crate::named_enum::named_enum;
use crate::{DType, Scalar};

named_enum! {
    /// A function of one element. The last four are composites, which [`crate::compose::expand`]
    /// spells out.
    Unary {
        Neg "neg",
        Abs "abs",
        /// Logical for booleans, bitwise for integers.
        Not "not",
        Floor "floor",
        Ceil "ceil",
        /// Ties go to even.
        Round "round",
        Trunc "trunc",
        Sqrt "sqrt",
        Exp "exp",
        Expm1 "expm1",
        Log "log",
        Log1p "log1p",
        Tanh "tanh",
        Erf "erf",
        Sigmoid "sigmoid",
        Sin "sin",
        Cos "cos",
        Atan "atan",
        /// `x / 2 * (1 + erf(x / sqrt(2)))`
        Gelu "gelu",
        /// `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`
        GeluTanh "gelu_tanh",
        /// `x * sigmoid(x)`
        Silu "silu",
        /// `x * clamp(x / 6 + 1 / 2, 0, 1)`
        HardSwish "hard_swish",
        /// The operand itself. It is never folded, so a narrow constant behind it stays narrow.
        Keep "keep",
    }
}

impl Unary {
    /// Whether the function is defined for a type.
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Unary::Neg | Unary::Abs => dtype != DType::Bool,
            Unary::Not => !dtype.is_float(),
            Unary::Keep => true,
            _ => dtype.is_float(),
        }
    }

    /// Applies the function to an element of a type that it accepts. Integers wrap.
    pub fn apply(self, operand: Scalar) -> Scalar {
        let (dtype, x) = (operand.dtype(), operand.as_f64());
        let sigmoid = || 1.0 / (1.0 + libm::exp(-x));
        let y = match self {
            Unary::Keep => return operand,
            Unary::Not if dtype == DType::Bool => {
                return Scalar::from_bits(dtype, operand.bits() ^ 1);
            }
            Unary::Not => return Scalar::from_bits(dtype, !operand.bits()),
            Unary::Neg if dtype.is_integer() => {
                return Scalar::from_i128(dtype, -operand.as_i128());
            }
            Unary::Abs if dtype.is_integer() => {
                return Scalar::from_i128(dtype, operand.as_i128().abs());
            }
            Unary::Neg => -x,
            Unary::Abs => x.abs(),
            Unary::Floor => x.floor(),
            Unary::Ceil => x.ceil(),
            Unary::Round => x.round_ties_even(),
            Unary::Trunc => x.trunc(),
            Unary::Sqrt => x.sqrt(),
            Unary::Exp => libm::exp(x),
            Unary::Expm1 => libm::expm1(x),
            Unary::Log => libm::log(x),
            Unary::Log1p => libm::log1p(x),
            Unary::Tanh => libm::tanh(x),
            Unary::Erf => libm::erf(x),
            Unary::Sigmoid => sigmoid(),
            Unary::Sin => libm::sin(x),
            Unary::Cos => libm::cos(x),
            Unary::Atan => libm::atan(x),
            // These take their limit, where their expansions multiply infinity by zero.
            Unary::Gelu | Unary::GeluTanh | Unary::Silu if x == f64::NEG_INFINITY => -0.0,
            Unary::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
            Unary::GeluTanh => {
                0.5 * x * (1.0 + libm::tanh(FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)))
            }
            Unary::Silu => x * sigmoid(),
            Unary::HardSwish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
        };
        Scalar::from_f64(dtype, y)
    }
}

named_enum! {
    /// A function of two elements of one type. Integers wrap.
    Binary {
        Add "add",
        Sub "sub",
        Mul "mul",
        /// Integers truncate, and `x / 0` is 0.
        Div "div",
        /// Has the sign of the dividend. For integers, `x % 0` is 0.
        Rem "rem",
        /// Floats only.
        Pow "pow",
        /// NaN propagates.
        Min "min",
        /// NaN propagates.
        Max "max",
        And "and",
        Or "or",
        Xor "xor",
        /// A count that is negative, or the width or more, gives 0.
        Shl "shl",
        /// Arithmetic if signed. A count that is negative, or the width or more, gives 0 or the
        /// sign.
        Shr "shr",
    }
}

impl Binary {
    /// Whether the function is defined for a type.
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Binary::Min | Binary::Max => true,
            Binary::Pow => dtype.is_float(),
            Binary::And | Binary::Or | Binary::Xor => !dtype.is_float(),
            Binary::Shl | Binary::Shr => dtype.is_integer(),
            Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Rem => {
                dtype != DType::Bool
            }
        }
    }

    pub fn is_commutative(self) -> bool {
        matches!(
            self,
            Binary::Add
                | Binary::Mul
                | Binary::Min
                | Binary::Max
                | Binary::And
                | Binary::Or
                | Binary::Xor
        )
    }

    /// Applies the function to elements of one type, which it accepts.
    pub fn apply(self, a: Scalar, b: Scalar) -> Scalar {
        let dtype = a.dtype();
        if dtype.is_float() {
            Scalar::from_f64(dtype, self.on_floats(a.as_f64(), b.as_f64()))
        } else {
            Scalar::from_i128(dtype, self.on_integers(a.as_i128(), b.as_i128()))
        }
    }

    fn on_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a * b,
            Binary::Div => a / b,
            Binary::Rem => libm::fmod(a, b),
            Binary::Pow => libm::pow(a, b),
            Binary::Min if a.is_nan() || a < b => a,
            Binary::Max if a.is_nan() || a > b => a,
            Binary::Min | Binary::Max => b,
            Binary::And | Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr => {
                unreachable!("{self:?} of floats")
            }
        }
    }

    fn on_integers(self, a: i128, b: i128) -> i128 {
        let count = if (0..64).contains(&b) { b } else { 64 };
        match self {
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a.wrapping_mul(b),
            Binary::Div => a.checked_div(b).unwrap_or(0),
            Binary::Rem => a.checked_rem(b).unwrap_or(0),
            Binary::Min => a.min(b),
            Binary::Max => a.max(b),
            Binary::And => a & b,
            Binary::Or => a | b,
            Binary::Xor => a ^ b,
            Binary::Shl => a << count,
            Binary::Shr => a >> count,
            Binary::Pow => unreachable!("Pow of integers"),
        }
    }
}

named_enum! {
    /// A comparison. Only `Ne` holds of a NaN.
    Compare {
        Eq "eq",
        Ne "ne",
        Lt "lt",
        Le "le",
    }
}

impl Compare {
    /// Compares elements of one type.
    pub fn apply(self, a: Scalar, b: Scalar) -> bool {
        let order = order(a, b);
        match self {
            Compare::Eq => order.is_some_and(Ordering::is_eq),
            Compare::Ne => !order.is_some_and(Ordering::is_eq),
            Compare::Lt => order.is_some_and(Ordering::is_lt),
            Compare::Le => order.is_some_and(Ordering::is_le),
        }
    }
}

/// The order of two elements, unless one is NaN.
pub(super) fn order(a: Scalar, b: Scalar) -> Option<Ordering> {
    if a.dtype().is_float() {
        a.as_f64().partial_cmp(&b.as_f64())
    } else {
        Some(a.as_i128().cmp(&b.as_i128()))
    }
}
