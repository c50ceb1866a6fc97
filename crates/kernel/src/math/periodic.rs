//! Trigonometry and remainders.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use super::coefficients::ATAN;
use super::logarithm::split;
use super::{bits, by_width, from_bits, mantissa_bits, polynomial, rounder, sign_bit, two_to};
use crate::{Unary, Val};

/// What `F32` and `F64` lose of π/2, each as two more floats.
const HALF_PI_REST: [[f64; 2]; 2] =
    [[-4.371138828673793e-8, -1.7151245100058819e-15], [6.123233995736766e-17, -1.4973849048591698e-33]];

/// Relatively accurate to `|x| = 2^20`. In `F32` the error is then absolute, and grows past `2^24`.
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
    [FRAC_PI_2, middle, low].into_iter().fold(x, |rest, part| quarters.mul_add(-part, rest))
}

/// The coefficients `±1 / k!` for every other `k` from `first` to `last`, starting with a negative one.
fn taylor(first: u32, last: u32) -> Vec<f64> {
    let factorial = |k: u32| (1..=k).map(f64::from).product::<f64>();
    (first..=last).step_by(2).zip([-1.0, 1.0].into_iter().cycle()).map(|(k, sign)| sign / factorial(k)).collect()
}

/// `sin(x + quarters * π/2)` for `x >= 0`.
fn shifted_sine(x: Val, quarters: i32) -> Val {
    // Whole turns come off a large angle first, because its quarters are too many to count in the low bits.
    let turns = (x * (FRAC_2_PI / 4.0)).unary(Unary::Round);
    let x = x.gt(two_to(mantissa_bits(x) - 3)).select(turn_back(x, turns * 4.0), x);

    let shifted = x.mul_add(FRAC_2_PI, rounder(x));
    // The bounds keep the result for an enormous angle between -1 and 1.
    let r = turn_back(x, shifted - rounder(x)).max(-1.0).min(1.0);
    let (square, last) = (r * r, by_width(x, [10, 18]));
    let sine = polynomial(square, &taylor(3, last)).mul_add(square * r, r);
    let cosine = polynomial(square, &taylor(2, last)).mul_add(square, 1.0);
    let quadrant = bits(shifted) + quarters;
    (quadrant & 1).eq(0).select(sine, cosine) ^ from_bits((quadrant & 2) << by_width(x, [30, 62]))
}

pub fn atan(x: Val) -> Val {
    let magnitude = x.abs();
    let ratio = magnitude.min(1.0) / magnitude.max(1.0);
    let angle = polynomial(ratio * ratio, by_width(x, ATAN)).mul_add(ratio * ratio * ratio, ratio);
    let complement = x.like(FRAC_PI_2) - (angle - by_width(x, HALF_PI_REST)[0]);
    magnitude.gt(1.0).select(complement, angle) | sign_bit(x)
}

/// The exact remainder, with `x`'s sign. It is a loop, which runs once for every twenty bits of the quotient.
pub fn fmod<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let divisor = y.abs();
    let is_defined = x.abs().lt(f64::INFINITY) & divisor.gt(0.0);
    let dividend = is_defined.select(x.abs(), f64::NAN);
    let step = split(divisor).1 * two_to(3 - mantissa_bits(x));
    let rest = x.builder.repeat_while(any(dividend.ge(divisor)), &[dividend], |carried| {
        let rest = carried[0];
        // The divisor times a power of two, so that the quotient is a whole number that a float can hold.
        let multiple = (step * (rest & f64::INFINITY)).max(divisor);
        let less = (-(rest / multiple).unary(Unary::Trunc)).mul_add(multiple, rest);
        let rest = rest.ge(divisor).select(less + less.lt(0.0).select(multiple, 0.0), rest);
        (any(rest.ge(divisor)), vec![rest])
    });
    rest[0] | sign_bit(x)
}

fn any(condition: Val) -> Val {
    if condition.ty().is_vector() { condition.across_lanes(|a, b| a | b).first_lane() } else { condition }
}
