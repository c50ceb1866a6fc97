//! The inverse and hyperbolic trigonometric functions, in forms that keep their digits near 0 and 1.

use std::f64::consts::LN_2;

use crate::Expr;

/// Above this, 1 is lost beside the square, which could also overflow.
const LARGE: f64 = 1e9;

pub fn acos(x: Expr) -> Expr {
    ((-x + 1.0) / (x + 1.0)).sqrt().atan() * 2.0
}

pub fn asin(x: Expr) -> Expr {
    (x / ((-x + 1.0) * (x + 1.0)).sqrt()).atan()
}

pub fn acosh(x: Expr) -> Expr {
    x.less(LARGE).select((x - 1.0 + (x - 1.0).sqrt() * (x + 1.0).sqrt()).ln_1p(), x.ln() + LN_2)
}

pub fn asinh(x: Expr) -> Expr {
    let (size, square) = (x.abs(), x * x);
    super::sign(x) * size.less(LARGE).select((size + square / ((square + 1.0).sqrt() + 1.0)).ln_1p(), size.ln() + LN_2)
}

pub fn atanh(x: Expr) -> Expr {
    (x.ln_1p() - (-x).ln_1p()) * 0.5
}

pub fn cosh(x: Expr) -> Expr {
    (x - LN_2).exp() + (-x - LN_2).exp()
}

pub fn sinh(x: Expr) -> Expr {
    (x.exp_m1() - (-x).exp_m1()) * 0.5
}
