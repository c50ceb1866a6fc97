//! Elementwise operators.

use netkiln_graph::compose::{
    self, elu, floor_mod, hard_sigmoid, leaky_relu, pow, relu, sign, softplus,
};
use netkiln_graph::{Binary, DType, Expr, Unary};

use super::{Call, Operator, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("Abs", 1, |n| Ok(n.input(0)?.abs())),
    one("Acos", 7, |n| n.input(0).map(compose::acos)),
    one("Acosh", 9, |n| n.input(0).map(compose::acosh)),
    one("Add", 1, |n| chain(n, Binary::Add)),
    one("And", 1, |n| chain(n, Binary::And)),
    one("Asin", 7, |n| n.input(0).map(compose::asin)),
    one("Asinh", 9, |n| n.input(0).map(compose::asinh)),
    one("Atan", 7, |n| Ok(n.input(0)?.atan())),
    one("Atanh", 9, |n| n.input(0).map(compose::atanh)),
    one("BitCast", 26, |n| {
        Ok(n.input(0)?.bitcast(crate::onnx::tensor::dtype(n.required_int("to")?)?))
    }),
    one("BitShift", 11, |n| {
        chain(n, n.choice("direction", &[("LEFT", Binary::Shl), ("RIGHT", Binary::Shr)])?)
    }),
    one("BitwiseAnd", 18, |n| chain(n, Binary::And)),
    one("BitwiseNot", 18, |n| Ok(!n.input(0)?)),
    one("BitwiseOr", 18, |n| chain(n, Binary::Or)),
    one("BitwiseXor", 18, |n| chain(n, Binary::Xor)),
    one("Cast", 6, |n| cast(n, crate::onnx::tensor::dtype(n.required_int("to")?)?)),
    one("CastLike", 15, |n| cast(n, n.input(1)?.dtype())),
    one("Ceil", 1, |n| Ok(n.input(0)?.ceil())),
    one("Celu", 12, celu),
    one("Clip", 1, |n| Ok(n.input(0)?.clamp(n.float("min", f32::MIN), n.float("max", f32::MAX)))),
    one("Clip", 11, clip),
    one("Cos", 7, |n| Ok(n.input(0)?.cos())),
    one("Cosh", 9, |n| n.input(0).map(compose::cosh)),
    one("Div", 1, |n| chain(n, Binary::Div)),
    one("Elu", 1, |n| Ok(elu(n.input(0)?, n.float("alpha", 1.0)))),
    one("Equal", 1, |n| Ok(n.input(0)?.equal(second(n)?))),
    one("Erf", 9, |n| Ok(n.input(0)?.erf())),
    one("Exp", 1, |n| Ok(n.input(0)?.exp())),
    one("Expm1", 29, |n| Ok(n.input(0)?.exp_m1())),
    one("Floor", 1, |n| Ok(n.input(0)?.floor())),
    one("GeGLU", 29, |n| gated(n, gelu(n, n.input(0)?.widen())?)),
    one("Gelu", 20, |n| gelu(n, n.input(0)?)),
    one("Greater", 1, |n| Ok(n.input(0)?.greater(second(n)?))),
    one("GreaterOrEqual", 12, |n| Ok(n.input(0)?.greater_equal(n.input(1)?))),
    one("HardSigmoid", 1, |n| {
        Ok(hard_sigmoid(n.input(0)?, n.float("alpha", 0.2), n.float("beta", 0.5)))
    }),
    one("HardSwish", 14, |n| Ok(n.input(0)?.unary(Unary::HardSwish))),
    one("IsInf", 10, is_infinite),
    one("IsNaN", 9, |n| n.input(0).map(|x| x.not_equal(x))),
    one("LeakyRelu", 1, |n| Ok(leaky_relu(n.input(0)?, n.float("alpha", 0.01)))),
    one("Less", 1, |n| Ok(n.input(0)?.less(second(n)?))),
    one("LessOrEqual", 12, |n| Ok(n.input(0)?.less_equal(n.input(1)?))),
    one("Log", 1, |n| Ok(n.input(0)?.ln())),
    one("Log1p", 29, |n| Ok(n.input(0)?.ln_1p())),
    one("Max", 1, |n| chain(n, Binary::Max)),
    one("Mean", 1, |n| Ok(chain(n, Binary::Add)? / n.inputs.len() as f64)),
    one("Min", 1, |n| chain(n, Binary::Min)),
    one("Mish", 18, |n| n.input(0).map(|x| x * softplus(x).tanh())),
    one("Mod", 10, modulo),
    one("Mul", 1, |n| chain(n, Binary::Mul)),
    one("Neg", 1, |n| Ok(-n.input(0)?)),
    one("Not", 1, |n| Ok(!n.input(0)?)),
    one("Or", 1, |n| chain(n, Binary::Or)),
    one("PRelu", 7, |n| Ok(leaky_relu(n.input(0)?, n.input(1)?))),
    one("Pow", 1, |n| Ok(pow(n.input(0)?, second(n)?))),
    one("Reciprocal", 1, |n| Ok(n.input(0)?.recip())),
    one("Relu", 1, |n| Ok(relu(n.input(0)?))),
    one("Round", 11, |n| Ok(n.input(0)?.round())),
    one("Selu", 1, |n| {
        Ok(elu(n.input(0)?, n.float("alpha", 1.673_263_2)) * n.float("gamma", 1.050_701))
    }),
    one("Shrink", 9, shrink),
    one("Sigmoid", 1, |n| Ok(n.input(0)?.sigmoid())),
    one("Sign", 9, |n| Ok(sign(n.input(0)?))),
    one("Sin", 7, |n| Ok(n.input(0)?.sin())),
    one("Sinh", 9, |n| n.input(0).map(compose::sinh)),
    one("Softplus", 1, |n| Ok(softplus(n.input(0)?))),
    one("Softsign", 1, |n| n.input(0).map(compose::softsign)),
    one("Sqrt", 1, |n| Ok(n.input(0)?.sqrt())),
    one("Sub", 1, |n| chain(n, Binary::Sub)),
    one("Sum", 1, |n| chain(n, Binary::Add)),
    one("SwiGLU", 28, |n| gated(n, swish(n, n.input(0)?.widen()))),
    one("Swish", 24, |n| Ok(swish(n, n.input(0)?))),
    one("Tan", 7, |n| n.input(0).map(compose::tan)),
    one("Tanh", 1, |n| Ok(n.input(0)?.tanh())),
    one("ThresholdedRelu", 1, |n| {
        n.input(0).map(|x| x.greater(n.float("alpha", 1.0)).select(x, 0.0))
    }),
    one("Where", 9, |n| Ok(n.input(0)?.select(n.input(1)?, n.input(2)?))),
    one("Xor", 1, |n| chain(n, Binary::Xor)),
];

/// The second operand. Before opset 7, `axis` says where its axes begin among the first's.
fn second<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (rank, y) = (n.input(0)?.rank(), n.input(1)?);
    if n.opset >= 7 || !n.flag("broadcast", false) || !n.has("axis") {
        return Ok(y);
    }
    let trailing = rank.saturating_sub(n.axis(0)? + y.rank());
    Ok(y.unsqueeze(&(y.rank()..y.rank() + trailing).collect::<Vec<_>>()))
}

/// Joins all the inputs, from the left.
fn chain<'b>(n: &Call<'_, 'b>, op: Binary) -> Result<Expr<'b>> {
    let inputs = if n.has("broadcast") { vec![n.input(0)?, second(n)?] } else { n.all_inputs()? };
    Ok(inputs[1..].iter().fold(inputs[0], |total, &next| total.binary(op, next)))
}

fn cast<'b>(n: &Call<'_, 'b>, dtype: DType) -> Result<Expr<'b>> {
    // These concern only the 8-bit floats, which are refused.
    n.ignore(&["saturate", "round_mode"]);
    Ok(n.input(0)?.cast(dtype))
}

/// The sign of `x` chooses the side, since a negative `alpha` turns that of `x / alpha`.
fn celu<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, alpha) = (n.input(0)?, n.float("alpha", 1.0));
    Ok(x.less(0.0).select((x.min(0.0) / alpha).exp_m1() * alpha, x))
}

fn clip<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let x = n.optional(1)?.map_or(x, |low| x.max(low.reshape(&[])));
    Ok(n.optional(2)?.map_or(x, |high| x.min(high.reshape(&[]))))
}

fn gelu<'b>(n: &Call, x: Expr<'b>) -> Result<Expr<'b>> {
    Ok(x.unary(n.choice("approximate", &[("none", Unary::Gelu), ("tanh", Unary::GeluTanh)])?))
}

fn is_infinite<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    // Nothing equals NaN.
    let sought = |name, infinity| if n.flag(name, true) { infinity } else { f64::NAN };
    Ok(x.equal(sought("detect_positive", f64::INFINITY))
        | x.equal(sought("detect_negative", f64::NEG_INFINITY)))
}

fn modulo<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (a, b) = (n.input(0)?, n.input(1)?);
    Ok(if n.flag("fmod", false) { a % b } else { floor_mod(a, b) })
}

fn swish<'b>(n: &Call, x: Expr<'b>) -> Expr<'b> {
    x * (x * n.float("alpha", 1.0)).sigmoid()
}

fn gated<'b>(n: &Call<'_, 'b>, gate: Expr<'b>) -> Result<Expr<'b>> {
    let value = n.input(1)?;
    Ok((gate * value.widen().with_extents(&gate.shape())).cast(value.dtype()))
}

fn shrink<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, bias, limit) = (n.input(0)?, n.float("bias", 0.0), n.float("lambd", 0.5));
    let real = if x.dtype().is_float() { x } else { x.cast(DType::F64) };
    Ok(real
        .less(-limit)
        .select(real + bias, real.greater(limit).select(real - bias, 0.0))
        .cast(x.dtype()))
}
