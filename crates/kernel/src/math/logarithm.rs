//! `ln(x) = e * ln(2) + 2 * atanh(s)`, where `x = 2^e * m`, `m` is near 1 and
//! `s = (m - 1) / (m + 1)`.

use std::f64::consts::FRAC_1_SQRT_2;

use super::exponential::{exp_of_sum, ln_2_parts};
use super::{
    bits, by_width, from_bits, mantissa_bits, polynomial, sign_bit, smallest_normal, two_to,
};
use crate::{Unary, Val};

/// `e` and `m` for a positive, finite `x`.
pub(super) fn split(x: Val) -> (Val, Val) {
    let (is_denormal, shift) = (x.lt(smallest_normal(x)), mantissa_bits(x));
    let normal = bits(is_denormal.select(x * two_to(shift), x));
    let exponent = (normal - bits(x.like(FRAC_1_SQRT_2))) >> shift;
    let e = exponent.to(x.ty().lane()) - is_denormal.select(x.like(shift), 0.0);
    (e, from_bits(normal - (exponent << shift)))
}

/// The coefficients `2 / (2k + 1)` of the series for `2 * atanh`.
fn series(terms: std::ops::RangeInclusive<i32>) -> Vec<f64> {
    terms.map(|k| 2.0 / f64::from(2 * k + 1)).collect()
}

/// `logarithm` where `x` is positive and finite, and what C prescribes elsewhere.
fn with_edges<'b>(x: Val<'b>, logarithm: Val<'b>) -> Val<'b> {
    let not_positive = x.eq(0.0).select(x.like(f64::NEG_INFINITY), f64::NAN);
    x.gt(0.0).select(x.lt(f64::INFINITY).select(logarithm, x), not_positive)
}

/// `ln(x) + correction` for a positive, finite `x`.
fn corrected_log<'b>(x: Val<'b>, correction: Val<'b>) -> Val<'b> {
    let ((e, m), [high, low]) = (split(x), ln_2_parts(x));
    let (f, s) = (m - 1.0, (m - 1.0) / (m + 1.0));
    // 2s is f - sf, so the exact `f` leads, and the rounding of `s` only touches a small term.
    let shortfall = (-polynomial(s * s, &series(1..=by_width(x, [4, 10])))).mul_add(s * s, f);
    e.mul_add(high, f + (-s).mul_add(shortfall, e.mul_add(low, correction)))
}

pub fn log(x: Val) -> Val {
    with_edges(x, corrected_log(x, x.like(0.0)))
}

pub fn log1p(x: Val) -> Val {
    let sum = x + 1.0;
    let lost = x - (sum - 1.0);
    with_edges(sum, corrected_log(sum, lost / sum)) | sign_bit(x)
}

/// The rounded sum and its error, where `large` is zero or the larger in magnitude.
fn exact_sum<'b>(large: Val<'b>, small: Val<'b>) -> (Val<'b>, Val<'b>) {
    let sum = large + small;
    (sum, small - (sum - large))
}

/// The rounded product and its error.
fn exact_product<'b>(x: Val<'b>, y: Val<'b>) -> (Val<'b>, Val<'b>) {
    (x * y, x.fused_mul_add(y, -(x * y)))
}

/// `ln(x)` as a sum with some ten more bits than one float has: as many as a power's exponent can
/// magnify.
fn long_log(x: Val) -> (Val, Val) {
    let ((e, m), [ln_2, ln_2_low]) = (split(x), ln_2_parts(x));
    let (divisor, divisor_low) = exact_sum(x.like(1.0), m);
    let s = (m - 1.0) / divisor;
    let s_low = (-s).mul_add(divisor_low, (-s).fused_mul_add(divisor, m - 1.0)) / divisor;

    let (square, square_low) = exact_product(s, s);
    let (cube, cube_low) = exact_product(square, s);
    let rest = polynomial(square, &series(2..=by_width(x, [6, 12]))) * square;
    let (factor, factor_low) = exact_sum(x.like(2.0 / 3.0), rest);
    let factor_low =
        factor_low + by_width(x, [2.0 / 3.0 - f64::from(2f32 / 3.0), 3.700743415417188e-17]);
    let (tail, tail_low) = exact_product(cube, factor);
    let tail_low =
        cube.mul_add(factor_low, square_low.mul_add(s, cube_low).mul_add(factor, tail_low));

    let (of_mantissa, first_error) = exact_sum(s + s, tail);
    let (sum, second_error) = exact_sum(e * ln_2, of_mantissa);
    let low = s_low.mul_add(polynomial(square, &[2.0; 3]), tail_low) + first_error + second_error;
    exact_sum(sum, e.mul_add(ln_2_low, low))
}

/// `x^y`, with C's rules for negative bases, zeros and infinities.
pub fn pow<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let (logarithm, low) = long_log(x.abs());
    let (exponent, error) = exact_product(y, with_edges(x.abs(), logarithm));
    let magnitude = (y.eq(0.0) | x.abs().eq(1.0))
        .select(x.like(1.0), exp_of_sum(exponent, Some(y.mul_add(low, error))));

    let is_whole = |value: Val<'b>| value.unary(Unary::Trunc).eq(value);
    let is_odd = is_whole(y) & !is_whole(y * 0.5);
    let is_complex = x.lt(0.0) & x.gt(f64::NEG_INFINITY) & !is_whole(y);
    is_complex.select(x.like(f64::NAN), magnitude | is_odd.select(sign_bit(x), 0.0))
}
