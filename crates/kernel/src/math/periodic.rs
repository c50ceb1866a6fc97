//! Trigonometry and remainders.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use super::coefficients::ATAN;
use super::logarithm::split;
use super::{bits, by_width, from_bits, mantissa_bits, polynomial, rounder, sign_bit, two_to};
use crate::{Type, Unary, Val};

/// What `F32` and `F64` lose of π/2, each as two more floats.
const HALF_PI_REST: [[f64; 2]; 2] = [
    [-4.371138828673793e-8, -1.7151245100058819e-15],
    [6.123233995736766e-17, -1.4973849048591698e-33],
];

/// The bits of 1/2π after the point, as many as the largest `F64` needs.
const TURNS_PER_RADIAN: [u64; 18] = [
    0x28be60db9391054a,
    0x7f09d5f47d4d3770,
    0x36d8a5664f10e410,
    0x7f9458eaf7aef158,
    0x6dc91b8e909374b8,
    0x01924bba82746487,
    0x3f877ac72c4a69cf,
    0xba208d7d4baed121,
    0x3a671c09ad17df90,
    0x4e64758e60d4ce7d,
    0x272117e2ef7e4a0e,
    0xc7fe25fff7816603,
    0xfbcbc462d6829b47,
    0xdb4d9fb3c9f2c26d,
    0xd3d18fd9a797fa8b,
    0x5d49eeb1faf97c5e,
    0xcf41ce7de294a4ba,
    0x9afed7ec47e35742,
];

/// Relatively accurate to `|x| = 2^20`. From there on the error is absolute: a last place or two of
/// 1.
pub fn sin(x: Val) -> Val {
    shifted_sine(x.abs(), 0) ^ sign_bit(x)
}

/// As accurate as [`sin`].
pub fn cos(x: Val) -> Val {
    shifted_sine(x.abs(), 1)
}

/// `x - quarters * π/2`.
fn turn_back<'b>(x: Val<'b>, quarters: Val<'b>) -> Val<'b> {
    let [middle, low] = by_width(x, HALF_PI_REST);
    [FRAC_PI_2, middle, low].into_iter().fold(x, |rest, part| quarters.fused_mul_add(-part, rest))
}

/// The coefficients `±1 / k!` for every other `k` from `first` to `last`, starting with a negative
/// one.
fn taylor(first: u32, last: u32) -> Vec<f64> {
    let factorial = |k: u32| (1..=k).map(f64::from).product::<f64>();
    (first..=last)
        .step_by(2)
        .zip([-1.0, 1.0].into_iter().cycle())
        .map(|(k, sign)| sign / factorial(k))
        .collect()
}

/// `2^scale / 2π` as a sum of floats that have `width` bits each, down to `2^(scale - bits)`.
fn turns_per_radian(width: usize, bits: usize, scale: i32) -> impl Iterator<Item = f64> {
    let bit = |place: usize| (TURNS_PER_RADIAN[place / 64] >> (63 - place % 64)) & 1;
    (0..bits).step_by(width).map(move |first| {
        let digits = (first..first + width).fold(0, |digits, place| 2 * digits + bit(place));
        digits as f64 * two_to(scale - (first + width) as i32)
    })
}

/// The angle from the nearest whole number of quarter turns to any finite `x`, and the low bits of
/// that number.
///
/// This is Payne and Hanek's method. Each part of `x / 2π` is exact as two floats, whose fractions
/// are summed as integers, so that whole turns wrap away.
fn reduce_large<'b>(x: Val<'b>) -> [Val<'b>; 2] {
    let (integer, word, range) = by_width(x, [(Type::I32, 32, 128), (Type::I64, 64, 1024)]);
    let fraction =
        |turns: Val<'b>| ((turns - turns.unary(Unary::Round)) * two_to(word - 1)).to(integer);
    // Half of the range goes to each factor, so that neither underflows.
    let scaled = x * two_to(-range / 2);
    let mut sum = bits(x).like(0);
    for part in turns_per_radian(mantissa_bits(x) as usize + 1, (range + word) as usize, range / 2)
    {
        let high = scaled * part;
        sum = sum + fraction(high) + fraction(scaled.fused_mul_add(part, -high));
    }
    let (turn, quarter) = (sum << 1, word - 2);
    let quadrant = (turn + (1i64 << (quarter - 1))) >> quarter;
    [(turn - (quadrant << quarter)).to(x.ty().lane()) * (FRAC_PI_2 * two_to(-quarter)), quadrant]
}

/// `sin(x + quarters * π/2)` for `x >= 0`.
fn shifted_sine(x: Val, quarters: i32) -> Val {
    let shifted = x.mul_add(FRAC_2_PI, rounder(x));
    let usual = [turn_back(x, shifted - rounder(x)), bits(shifted)];
    let is_large = x.gt(two_to(by_width(x, [20, 40]))) & x.lt(f64::INFINITY);
    let mended = || {
        reduce_large(x)
            .into_iter()
            .zip(usual)
            .map(|(large, usual)| is_large.select(large, usual))
            .collect()
    };
    let reduced = x.builder.branch(any(is_large), mended, || usual.to_vec());
    let (r, quadrant) = (reduced[0], reduced[1] + quarters);
    let (square, last) = (r * r, by_width(x, [10, 18]));
    let sine = polynomial(square, &taylor(3, last)).mul_add(square * r, r);
    let cosine = polynomial(square, &taylor(2, last)).mul_add(square, 1.0);
    (quadrant & 1).eq(0).select(sine, cosine) ^ from_bits((quadrant & 2) << by_width(x, [30, 62]))
}

pub fn atan(x: Val) -> Val {
    let magnitude = x.abs();
    let ratio = magnitude.min(1.0) / magnitude.max(1.0);
    let angle = polynomial(ratio * ratio, by_width(x, ATAN)).mul_add(ratio * ratio * ratio, ratio);
    let complement = x.like(FRAC_PI_2) - (angle - by_width(x, HALF_PI_REST)[0]);
    magnitude.gt(1.0).select(complement, angle) | sign_bit(x)
}

/// The exact remainder, with `x`'s sign. It is a loop, which runs once for every twenty bits of the
/// quotient.
pub fn fmod<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let divisor = y.abs();
    let is_defined = x.abs().lt(f64::INFINITY) & divisor.gt(0.0);
    let dividend = is_defined.select(x.abs(), f64::NAN);
    let step = split(divisor).1 * two_to(3 - mantissa_bits(x));
    let rest = x.builder.repeat_while(any(dividend.ge(divisor)), &[dividend], |carried| {
        let rest = carried[0];
        // The divisor times a power of two, so that the quotient is a whole number that a float can
        // hold.
        let multiple = (step * (rest & f64::INFINITY)).max(divisor);
        let less = (-(rest / multiple).unary(Unary::Trunc)).fused_mul_add(multiple, rest);
        let rest = rest.ge(divisor).select(less + less.lt(0.0).select(multiple, 0.0), rest);
        (any(rest.ge(divisor)), vec![rest])
    });
    rest[0] | sign_bit(x)
}

fn any(condition: Val) -> Val {
    if condition.ty().is_vector() {
        condition.across_lanes(|a, b| a | b).first_lane()
    } else {
        condition
    }
}
