//! Functions of one element, and the expansions of composite ops.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use crate::{Binary, DType, Expr, Op, Reduction, Unary};

/// The largest whole exponent that is multiplied out.
const MAX_UNROLLED_POWER: f64 = 8.0;

/// Enough to see from a variance with its epsilon down to the squares. Each level can double the
/// work.
const SIGN_PROOF_DEPTH: u32 = 8;

/// A composite op of `x` in simpler ops, or `None` if the op is not a composite.
pub fn expand<'b>(op: &Op, x: Expr<'b>) -> Option<Expr<'b>> {
    Some(match op {
        Op::Unary(Unary::Gelu) => x * 0.5 * ((x * FRAC_1_SQRT_2).erf() + 1.0),
        Op::Unary(Unary::GeluTanh) => {
            x * 0.5 * (((x + x * x * x * 0.044715) * FRAC_2_PI.sqrt()).tanh() + 1.0)
        }
        Op::Unary(Unary::Silu) => x * x.sigmoid(),
        Op::Unary(Unary::HardSwish) => x * hard_sigmoid(x, 1.0 / 6.0, 0.5),
        Op::Softmax { axis } => {
            let raised = (x - x.reduce(Reduction::Max, &[*axis])).exp();
            raised / raised.sum(&[*axis])
        }
        Op::Normalize { axes, epsilon, subtract_mean } => {
            let centred = if *subtract_mean { x - x.mean(axes) } else { x };
            centred / ((centred * centred).mean(axes) + f64::from(*epsilon)).sqrt()
        }
        _ => return None,
    })
}

pub fn relu(x: Expr) -> Expr {
    x.max(0.0)
}

/// `x * slope` where `x` is negative.
pub fn leaky_relu<'b>(x: Expr<'b>, slope: impl crate::Operand<'b>) -> Expr<'b> {
    x.less(0.0).select(x * slope, x)
}

/// `alpha * (e^x - 1)` where `x` is negative.
pub fn elu(x: Expr, alpha: f64) -> Expr {
    // The side that is not chosen stays finite, or its gradient would be zero times infinity.
    x.less(0.0).select(x.min(1.0).exp_m1() * alpha, x)
}

pub fn hard_sigmoid(x: Expr, slope: f64, offset: f64) -> Expr {
    (x * slope + offset).clamp(0.0, 1.0)
}

/// `ln(1 + e^x)`. The exponent is never positive, so it cannot overflow.
pub fn softplus(x: Expr) -> Expr {
    // With `abs` in place of the choice, the gradient at zero would be 0 and not a half.
    x.max(0.0) + x.greater(0.0).select(-x, x).exp().ln_1p()
}

pub fn softsign(x: Expr) -> Expr {
    x / (x.abs() + 1.0)
}

/// -1, 0 or 1; NaN stays NaN.
pub fn sign(x: Expr) -> Expr {
    x.greater(0.0).select(x.like(1.0), x.less(0.0).select(x.like(-1.0), x))
}

pub fn log_softmax(x: Expr, axis: usize) -> Expr {
    let shifted = x.widen() - x.widen().reduce(Reduction::Max, &[axis]);
    // The greatest element adds exactly 1 to the sum. Leaving that out keeps the digits of a
    // probability near 1.
    let is_greatest = shifted.equal(0.0);
    let ties = is_greatest.cast(shifted.dtype()).sum(&[axis]) - 1.0;
    let others = (!is_greatest).select(shifted.exp(), 0.0).sum(&[axis]);
    (shifted - (others + ties).ln_1p()).cast(x.dtype())
}

/// The remainder that has the sign of the divisor.
pub fn floor_mod<'b>(a: Expr<'b>, b: Expr<'b>) -> Expr<'b> {
    let rest = a % b;
    if a.range().0 >= 0 && b.range().0 >= 0 {
        return rest;
    }
    is_rounded_up(rest, b).select(rest + b, rest)
}

/// The quotient, rounded toward minus infinity.
pub fn floor_div<'b>(a: Expr<'b>, b: Expr<'b>) -> Expr<'b> {
    if a.dtype().is_float() {
        return (a / b).floor();
    }
    if a.range().0 >= 0 && b.range().0 >= 0 {
        return a / b;
    }
    // Taking the remainder off `a` first would overflow near the ends of its type.
    a / b - is_rounded_up(a % b, b).cast(a.dtype())
}

/// Whether a division toward zero that leaves `rest` gave more than the exact quotient.
fn is_rounded_up<'b>(rest: Expr<'b>, divisor: Expr<'b>) -> Expr<'b> {
    rest.not_equal(0.0) & (rest.less(0.0) ^ divisor.less(0.0))
}

/// `x` to the power 0.5. Unlike a square root, that is +0 at -0 and infinity at minus infinity.
fn half_power(x: Expr) -> Expr {
    // The root of a variance stays bare, so that its norm is still recognized.
    if is_unsigned(x, SIGN_PROOF_DEPTH) {
        return x.sqrt();
    }
    x.equal(f64::NEG_INFINITY).select(x.like(f64::INFINITY), x.sqrt().abs())
}

/// Whether the last `depth` operations show that no element is negative, or -0.
fn is_unsigned(x: Expr, depth: u32) -> bool {
    let Some(node) = x.node().filter(|_| depth > 0) else { return false };
    match node.op {
        Op::Constant(_) => x.as_splat().is_some_and(|value| value.as_f64().is_sign_positive()),
        Op::Unary(Unary::Abs) => true,
        Op::Binary(Binary::Mul) if node.inputs[0] == node.inputs[1] => true,
        Op::Binary(Binary::Add | Binary::Mul | Binary::Div)
        | Op::Reduce { kind: Reduction::Sum, .. }
        | Op::Reshape { .. }
        | Op::Broadcast { .. }
        | Op::Cast(_) => {
            let mut inputs = node.inputs.iter().map(|&input| x.builder().expr(input));
            inputs.all(|input| input.dtype().is_float() && is_unsigned(input, depth - 1))
        }
        _ => false,
    }
}

/// `base` to the power `exponent`, in the type of `base`. Small constant exponents are multiplied
/// out.
pub fn pow<'b>(base: Expr<'b>, exponent: Expr<'b>) -> Expr<'b> {
    let is_single = exponent.element_count().is_one();
    let x = base.with_rank(exponent.rank());
    match exponent.as_splat().filter(|_| is_single).map(|exponent| exponent.as_f64()) {
        Some(0.5) if x.dtype().is_float() => half_power(x),
        Some(-0.5) if x.dtype().is_float() => half_power(x).recip(),
        Some(-1.0) if x.dtype().is_float() => x.recip(),
        Some(n) if n.fract() == 0.0 && (1.0..=MAX_UNROLLED_POWER).contains(&n) => {
            (1..n as u32).fold(x, |p, _| p * x)
        }
        _ if x.dtype().is_float() => x.binary(Binary::Pow, exponent.cast(x.dtype())),
        _ if exponent.dtype().is_float() => {
            x.cast(DType::F64).binary(Binary::Pow, exponent.cast(DType::F64)).cast(x.dtype())
        }
        _ => integer_pow(x, exponent.cast(DType::I64)),
    }
}

/// Squares and multiplies, wrapping. A negative exponent gives the truncated reciprocal.
fn integer_pow<'b>(base: Expr<'b>, exponent: Expr<'b>) -> Expr<'b> {
    let (least, greatest) = exponent.range();
    let bits = u64::BITS - least.unsigned_abs().max(greatest.unsigned_abs()).max(1).leading_zeros();
    let (mut power, mut square) = (base.like(1), base);
    for bit in 0..i64::from(bits) {
        power = ((exponent.abs() >> bit) & 1).not_equal(0).select(power * square, power);
        square = square * square;
    }
    (exponent.less(0) & base.abs().not_equal(1)).select(power.like(0), power)
}
