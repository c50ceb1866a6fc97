//! Elementwise operators.

use std::f64::consts::{FRAC_PI_2, PI};

use netkiln_graph::{DType, Expr, compose, ensure};

use super::{Call, Operator, one, unsupported};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("Abs", |n| unary(n, Expr::abs)),
    one("Acos", |n| unary(n, compose::acos)),
    one("Acosh", |n| unary(n, compose::acosh)),
    one("Asin", |n| unary(n, compose::asin)),
    one("Asinh", |n| unary(n, compose::asinh)),
    one("Atan", |n| unary(n, Expr::atan)),
    one("Atanh", |n| unary(n, compose::atanh)),
    one("Ceil", |n| unary(n, Expr::ceil)),
    one("Cos", |n| unary(n, Expr::cos)),
    one("Cosh", |n| unary(n, compose::cosh)),
    one("Elu", |n| unary(n, |x| compose::elu(x, 1.0))),
    one("Erf", |n| unary(n, Expr::erf)),
    one("Erfc", |n| unary(n, |x| -x.erf() + 1.0)),
    one("Exp", |n| unary(n, Expr::exp)),
    one("Expm1", |n| unary(n, Expr::exp_m1)),
    one("Floor", |n| unary(n, Expr::floor)),
    one("Invert LogicalNot", |n| unary(n, |x| !x)),
    one("IsFinite", |n| unary(n, is_finite)),
    one("IsInf", |n| unary(n, |x| x.abs().equal(f64::INFINITY))),
    one("IsNan", |n| unary(n, |x| x.not_equal(x))),
    one("LeakyRelu", |n| Ok(compose::leaky_relu(n.input(0)?, n.float("alpha", 0.2)))),
    one("Log", |n| unary(n, Expr::ln)),
    one("Log1p", |n| unary(n, Expr::ln_1p)),
    one("Neg", |n| unary(n, |x| -x)),
    one("Reciprocal Inv", |n| unary(n, Expr::recip)),
    one("Relu", |n| unary(n, compose::relu)),
    one("Relu6", |n| unary(n, |x| x.clamp(0.0, 6.0))),
    one("Rint Round", |n| unary(n, |x| if x.dtype().is_float() { x.round() } else { x })),
    one("Rsqrt", |n| unary(n, |x| x.sqrt().recip())),
    one("Selu", |n| {
        unary(n, |x| compose::elu(x, 1.673_263_242_354_377_2) * 1.050_700_987_355_480_5)
    }),
    one("Sigmoid", |n| unary(n, Expr::sigmoid)),
    one("Sign", |n| unary(n, compose::sign)),
    one("Sin", |n| unary(n, Expr::sin)),
    one("Sinh", |n| unary(n, compose::sinh)),
    one("Softplus", |n| unary(n, compose::softplus)),
    one("Softsign", |n| unary(n, compose::softsign)),
    one("Sqrt", |n| unary(n, Expr::sqrt)),
    one("Square", |n| unary(n, |x| x * x)),
    one("Tan", |n| unary(n, compose::tan)),
    one("Tanh", |n| unary(n, Expr::tanh)),
    one("Add AddV2", |n| binary(n, |a, b| a + b)),
    one("Atan2", |n| binary(n, atan2)),
    one("BitwiseAnd LogicalAnd", |n| binary(n, |a, b| a & b)),
    one("BitwiseOr LogicalOr", |n| binary(n, |a, b| a | b)),
    one("BitwiseXor", |n| binary(n, |a, b| a ^ b)),
    one("Div RealDiv", |n| binary(n, |a, b| a / b)),
    one("DivNoNan", |n| binary(n, |a, b| b.not_equal(0).select(a / b, 0))),
    one("FloorDiv", |n| binary(n, compose::floor_div)),
    one("FloorMod", |n| binary(n, compose::floor_mod)),
    one("LeftShift", |n| binary(n, |a, b| a << b.clamp(0, i64::from(a.dtype().bits()) - 1))),
    one("RightShift", |n| binary(n, |a, b| a >> b.clamp(0, i64::from(a.dtype().bits()) - 1))),
    one("Maximum", |n| binary(n, |a, b| a.max(b))),
    one("Minimum", |n| binary(n, |a, b| a.min(b))),
    one("Mod TruncateMod", |n| binary(n, |a, b| a % b)),
    one("Mul", |n| binary(n, |a, b| a * b)),
    one("MulNoNan", |n| binary(n, |a, b| b.not_equal(0).select(a * b, 0))),
    one("Pow", |n| binary(n, compose::pow)),
    one("SquaredDifference", |n| binary(n, |a, b| (a - b) * (a - b))),
    one("Sub", |n| binary(n, |a, b| a - b)),
    one("TruncateDiv", |n| {
        binary(n, |a, b| if a.dtype().is_float() { (a / b).trunc() } else { a / b })
    }),
    one("Xdivy", |n| binary(n, |a, b| a.not_equal(0).select(a / b, 0))),
    one("Xlog1py", |n| binary(n, |a, b| a.not_equal(0).select(a * b.ln_1p(), 0))),
    one("Xlogy", |n| binary(n, |a, b| a.not_equal(0).select(a * b.ln(), 0))),
    one("ApproximateEqual", |n| {
        Ok((n.input(0)? - n.input(1)?).abs().less(n.float("tolerance", 1e-5)))
    }),
    one("Equal", equal),
    one("NotEqual", |n| equal(n).map(|same| !same)),
    one("Greater", |n| binary(n, |a, b| a.greater(b))),
    one("GreaterEqual", |n| binary(n, |a, b| a.greater_equal(b))),
    one("Less", |n| binary(n, |a, b| a.less(b))),
    one("LessEqual", |n| binary(n, |a, b| a.less_equal(b))),
    one("AddN AccumulateNV2", add_all),
    one("ClipByValue", |n| n.inputs().map(|[x, low, high]| x.min(high).max(low))),
    one("Select", |n| n.inputs().map(|[condition, a, b]| compose::select_rows(condition, a, b))),
    one("SelectV2", |n| n.inputs().map(|[condition, a, b]| condition.select(a, b))),
    one("Cast", cast),
    one("Bitcast", bitcast),
];

fn unary<'b>(n: &Call<'_, 'b>, apply: fn(Expr<'b>) -> Expr<'b>) -> Result<Expr<'b>> {
    n.input(0).map(apply)
}

fn binary<'b>(n: &Call<'_, 'b>, apply: fn(Expr<'b>, Expr<'b>) -> Expr<'b>) -> Result<Expr<'b>> {
    Ok(apply(n.input(0)?, n.input(1)?))
}

pub(super) fn is_finite(x: Expr) -> Expr {
    x.abs().less(f64::INFINITY)
}

pub(super) fn atan2<'b>(y: Expr<'b>, x: Expr<'b>) -> Expr<'b> {
    // The reciprocal tells the sign of a zero.
    let is_negative = |v: Expr<'b>| v.less(0.0) | v.recip().less(0.0);
    let (rise, run) = (y.abs(), x.abs());
    let tie = rise.equal(0.0).select(rise, FRAC_PI_2 / 2.0);
    let acute = rise.equal(run).select(tie, (rise / run).atan());
    let angle = is_negative(x).select(-acute + PI, acute);
    is_negative(y).select(-angle, angle)
}

fn equal<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [a, b] = n.inputs()?;
    let (left, right) = (a.shape(), b.shape());
    let mut pairs = left.iter().rev().zip(right.iter().rev());
    let clash = pairs.any(|(a, b)| !a.is_one() && !b.is_one() && a.differs_from(b));
    Ok(if !n.flag("incompatible_shape_error", true) && clash {
        n.builder.scalar(DType::Bool, 0.0)
    } else {
        a.equal(b)
    })
}

fn add_all<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    n.ignore(&["shape"]);
    let terms = n.all_inputs()?;
    Ok(terms[1..].iter().fold(terms[0], |sum, &term| sum + term))
}

fn cast<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, dtype) = (n.input(0)?, n.dtype("DstT", DType::F32)?);
    if n.flag("Truncate", false)
        && x.dtype().is_float()
        && dtype.is_float()
        && dtype.bits() < x.dtype().bits()
    {
        return Err(unsupported("Truncate", true));
    }
    Ok(x.cast(dtype))
}

fn bitcast<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, dtype) = (n.input(0)?, n.dtype("type", DType::F32)?);
    ensure!(
        dtype.bits() == x.dtype().bits(),
        "a bitcast from {} to {dtype}, of another width, is not supported",
        x.dtype()
    );
    Ok(x.bitcast(dtype))
}
