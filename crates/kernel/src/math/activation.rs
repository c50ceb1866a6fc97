//! The S-shaped functions, and the activations made of them.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use super::coefficients::{ERF, LOG_ERFC, NORMAL_TAIL};
use super::exponential::{scaled_expm1, short_exp, short_exp2};
use super::{by_width, exp, exp_nonpositive, polynomial, sign_bit};
use crate::{Type, Val};

/// Raises `x` to where `e^-x` is already infinite, so that their quotient is never NaN.
fn above_overflow(x: Val) -> Val {
    x.max(by_width(x, [-89.0, -710.0]))
}

/// `1 + e^-x`, for an `x` from [`above_overflow`].
fn logistic_divisor(x: Val) -> Val {
    if x.ty() == Type::F64 {
        return exp(-x) + 1.0;
    }
    let (mantissa, scale) = short_exp(x.min(88.0), -1.0);
    mantissa.mul_add(scale, 1.0)
}

/// A result below the smallest normal number may be 0.
pub fn sigmoid(x: Val) -> Val {
    x.like(1.0) / logistic_divisor(above_overflow(x))
}

/// `x * sigmoid(x)`, and zero where that sigmoid is.
pub fn silu(x: Val) -> Val {
    let x = above_overflow(x);
    x / logistic_divisor(x)
}

pub fn tanh(x: Val) -> Val {
    let magnitude = x.abs().min(20.0);
    let grown = scaled_expm1(magnitude + magnitude, 0);
    (grown / (grown + 2.0)) | sign_bit(x)
}

pub fn erf(x: Val) -> Val {
    let near_zero = polynomial(x * x, by_width(x, ERF)).mul_add(x, x);
    // The result rounds to 1 from here on.
    let past_one = x.abs().min(by_width(x, [4.0, 6.0])) - 1.0;
    let near_one = x.like(1.0) - exp_nonpositive(polynomial(past_one, by_width(x, LOG_ERFC)));
    x.abs().lt(1.0).select(near_zero, near_one | sign_bit(x))
}

/// `x * P(X < x)` for a standard normal `X`. Below zero the error is absolute: about a last place
/// of `max(1, |x|)`.
pub fn gelu(x: Val) -> Val {
    if x.ty() == Type::F64 {
        let half = x.max(-40.0) * 0.5;
        return half.mul_add(erf(x * FRAC_1_SQRT_2), half);
    }
    // The polynomial is least at this bound, where the tail is 2^-51.
    let magnitude = x.abs().min(9.0);
    let exponent = polynomial(magnitude, NORMAL_TAIL).mul_add(magnitude, -1.0);
    let (mantissa, scale) = short_exp2(exponent, magnitude);
    (-mantissa).mul_add(scale, x.max(0.0))
}

/// The usual approximation of [`gelu`] by `tanh`, with the same kind of error below zero.
pub fn gelu_tanh(x: Val) -> Val {
    // (1 + tanh(u)) / 2 is sigmoid(2u).
    let (x, slope) = (x.max(-40.0), SQRT_2 * FRAC_2_SQRT_PI);
    x / logistic_divisor(above_overflow((x * x).mul_add(slope * 0.044715, slope) * x))
}
