//! Elementary functions on `F32`, `VF32` and `F64`, as arithmetic that treats all lanes alike.
//!
//! Each is within a few units in the last place unless it says otherwise, given a fused
//! multiply-add. A scalar gets the same result as a lane.

mod activation;
pub mod coefficients;
mod exponential;
mod logarithm;
mod periodic;

pub use activation::{erf, gelu, gelu_tanh, sigmoid, silu, tanh};
pub use exponential::{exp, exp_nonpositive, expm1};
pub use logarithm::{log, log1p, pow};
pub use periodic::{atan, cos, fmod, sin};

use crate::{Binary, Convert, Type, Val};

/// The nearest bfloat16, ties to even, in the low half of `I32` lanes. NaN stays NaN.
pub fn to_bf16_bits(x: Val) -> Val {
    let high = bits(x).binary(Binary::ShrU, 16);
    let rounded = (bits(x) + 0x7fff + (high & 1)).binary(Binary::ShrU, 16);
    let quiet = 0x40;
    x.ne(x).select(high | quiet, rounded)
}

/// The choice for `x`'s precision.
fn by_width<T>(x: Val, [single, double]: [T; 2]) -> T {
    if x.ty() == Type::F64 { double } else { single }
}

fn mantissa_bits(x: Val) -> i32 {
    by_width(x, [23, 52])
}

fn exponent_bias(x: Val) -> i32 {
    by_width(x, [127, 1023])
}

fn smallest_normal(x: Val) -> f64 {
    by_width(x, [f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE])
}

fn two_to(power: i32) -> f64 {
    libm::scalbn(1.0, power)
}

/// Adding this to a moderate number rounds it to a whole one, which is then in the sum's low bits.
fn rounder(x: Val) -> f64 {
    1.5 * two_to(mantissa_bits(x))
}

fn bits(x: Val) -> Val {
    x.convert(Convert::Bits, by_width(x, [Type::I32, Type::I64]))
}

fn from_bits(bits: Val) -> Val {
    bits.convert(Convert::Bits, if bits.ty() == Type::I64 { Type::F64 } else { Type::F32 })
}

fn sign_bit(x: Val) -> Val {
    x & -0.0
}

/// The polynomial with these coefficients, lowest power first.
fn polynomial<'b>(x: Val<'b>, coefficients: &[f64]) -> Val<'b> {
    let terms = coefficients.iter().rev().map(|&coefficient| x.like(coefficient));
    terms.reduce(|sum, coefficient| sum.mul_add(x, coefficient)).expect("there is a coefficient")
}
