//! `e^x = 2^n * e^r`, where `n` is whole and `|r| <= ln(2) / 2`.

use std::f64::consts::{LN_2, LOG2_E};

use super::coefficients::{EXPM1, SHORT_EXP, SHORT_EXP2};
use super::{
    bits, by_width, exponent_bias, from_bits, mantissa_bits, polynomial, rounder, sign_bit,
};
use crate::{Type, Val};

/// `ln(2)` as a sum. The first part is so short that its product with any exponent is exact.
pub(super) fn ln_2_parts(x: Val) -> [f64; 2] {
    by_width(
        x,
        [[0.693359375, -0.00021219444005469057], [0.6931471803691238, 1.9082149292705877e-10]],
    )
}

/// `e^x` is infinite from here on.
fn overflow(x: Val) -> f64 {
    by_width(x, [89.0, 710.0])
}

/// `x - n * ln(2)`, for a whole `n`.
fn less_ln_2<'b>(x: Val<'b>, n: Val<'b>) -> Val<'b> {
    let [high, low] = ln_2_parts(x);
    n.mul_add(-low, n.mul_add(-high, x))
}

/// Integers whose low bits hold `n + offset`, and `r`.
fn reduce(x: Val, offset: i32) -> (Val, Val) {
    let rounder = rounder(x) + f64::from(offset);
    let shifted = x.mul_add(LOG2_E, rounder);
    (bits(shifted), less_ln_2(x, shifted - rounder))
}

/// The power of two with the biased exponent in these low bits.
fn power_of_two(exponent: Val) -> Val {
    from_bits(exponent << mantissa_bits(from_bits(exponent)))
}

pub fn exp(x: Val) -> Val {
    exp_of_sum(x, None)
}

/// `e^(x + correction)`, for a correction that is about as large as `x`'s last place.
pub(super) fn exp_of_sum<'b>(x: Val<'b>, correction: Option<Val<'b>>) -> Val<'b> {
    let clamped = x.max(by_width(x, [-104.0, -746.0])).min(overflow(x));
    let (exponents, r) = reduce(clamped, 2 * exponent_bias(x));
    let r = correction.map_or(r, |correction| r + clamped.eq(x).select(correction, 0.0));
    // Two factors reach the denormals and the largest numbers, which one cannot.
    let half = exponents >> 1;
    polynomial(r, by_width(x, EXPM1)).mul_add(r, 1.0).mul_add(r, 1.0)
        * power_of_two(half)
        * power_of_two(exponents - half)
}

/// `e^x` for `x <= 0` or NaN, in fewer instructions. A result below the smallest normal number may
/// be 0.
pub fn exp_nonpositive(x: Val) -> Val {
    if x.ty() == Type::F64 {
        return exp(x);
    }
    let (mantissa, scale) = short_exp(x.max(-88.0), 1.0);
    mantissa * scale
}

/// Two factors of `e^(sign * x)` in `F32`, for an exponent from -88 (which gives 0) to 89 (which
/// gives infinity).
pub(super) fn short_exp(x: Val, sign: f64) -> (Val, Val) {
    let rounder = rounder(x) + f64::from(exponent_bias(x));
    let shifted = x.mul_add(sign * LOG2_E, rounder);
    let (n, exponent) = (shifted - rounder, if sign < 0.0 { -x } else { x });
    // `F32` happens to hold ln(2) to 28 bits, so one step loses under 4 places at the largest `n`.
    let r =
        if x.builder.fuses() { n.fused_mul_add(-LN_2, exponent) } else { less_ln_2(exponent, n) };
    (polynomial(r, SHORT_EXP).mul_add(r, 1.0), power_of_two(bits(shifted)))
}

/// Two factors of `factor * 2^x` in `F32`, for `x` in the range of normal exponents.
pub(super) fn short_exp2<'b>(x: Val<'b>, factor: Val<'b>) -> (Val<'b>, Val<'b>) {
    let rounder = rounder(x) + f64::from(exponent_bias(x));
    let shifted = x + rounder;
    let r = x - (shifted - rounder);
    // This comes first, so that one register less is held through the polynomial.
    let scale = power_of_two(bits(shifted)) * factor;
    (polynomial(r, SHORT_EXP2).mul_add(r, 1.0), scale)
}

pub fn expm1(x: Val) -> Val {
    // Working at half the size keeps the largest results finite.
    let half = scaled_expm1(x.max(-40.0).min(overflow(x)), -1);
    (half + half) | sign_bit(x)
}

/// `(e^x - 1) * 2^power`, where that has a normal exponent.
pub(super) fn scaled_expm1(x: Val, power: i32) -> Val {
    let (exponent, r) = reduce(x, exponent_bias(x) + power);
    let scale = power_of_two(exponent);
    polynomial(r, by_width(x, EXPM1)).mul_add(r * r, r).mul_add(scale, scale - super::two_to(power))
}
