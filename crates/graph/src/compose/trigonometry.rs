//! The trigonometric functions that the IR lacks, in forms that keep their digits near 0 and 1.

use std::f64::consts::LN_2;

use crate::Expr;

/// Above this, 1 is lost beside the square, which could also overflow.
const LARGE: f64 = 1e9;

/// Computes 16-bit floats in f32, since the steps of a formula need more range and digits than its
/// result.
fn widened(x: Expr, formula: fn(Expr) -> Expr) -> Expr {
    formula(x.widen()).cast(x.dtype())
}

pub fn tan(x: Expr) -> Expr {
    widened(x, |x| x.sin() / x.cos())
}

pub fn acos(x: Expr) -> Expr {
    widened(x, |x| ((-x + 1.0) / (x + 1.0)).sqrt().atan() * 2.0)
}

pub fn asin(x: Expr) -> Expr {
    widened(x, |x| (x / ((-x + 1.0) * (x + 1.0)).sqrt()).atan())
}

pub fn acosh(x: Expr) -> Expr {
    widened(x, |x| {
        x.less(LARGE).select((x - 1.0 + (x - 1.0).sqrt() * (x + 1.0).sqrt()).ln_1p(), x.ln() + LN_2)
    })
}

pub fn asinh(x: Expr) -> Expr {
    widened(x, |x| {
        let (size, square) = (x.abs(), x * x);
        let moderate = (size + square / ((square + 1.0).sqrt() + 1.0)).ln_1p();
        super::sign(x) * size.less(LARGE).select(moderate, size.ln() + LN_2)
    })
}

pub fn atanh(x: Expr) -> Expr {
    widened(x, |x| (x.ln_1p() - (-x).ln_1p()) * 0.5)
}

/// `e^|x| / 2`, which is finite a little further than `e^|x|` is.
fn half_exponential(x: Expr) -> Expr {
    let root = (x.abs() * 0.5).exp();
    root * 0.5 * root
}

pub fn cosh(x: Expr) -> Expr {
    widened(x, |x| half_exponential(x) + (-x.abs()).exp() * 0.5)
}

pub fn sinh(x: Expr) -> Expr {
    /// Above this, `e^-x` is lost beside `e^x`.
    const ONE_SIDED: f64 = 20.0;
    widened(x, |x| {
        // The side that is not chosen stays finite, or its gradient would be zero times infinity.
        let near = x.clamp(-ONE_SIDED, ONE_SIDED);
        x.abs()
            .less(ONE_SIDED)
            .select((near.exp_m1() - (-near).exp_m1()) * 0.5, super::sign(x) * half_exponential(x))
    })
}
