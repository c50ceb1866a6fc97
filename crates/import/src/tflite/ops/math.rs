//! Elementwise operators and reductions.

use netkiln_graph::{Binary, DType, Expr, Reduction, Unary, compose};

use super::{Activation, Call, Row, one, real};
use crate::Result;

pub(super) const OPERATORS: &[Row] = &[
    one(0, "ADD", |n| fused(n, Binary::Add)),
    one(41, "SUB", |n| fused(n, Binary::Sub)),
    one(18, "MUL", |n| fused(n, Binary::Mul)),
    one(42, "DIV", |n| fused(n, Binary::Div)),
    real(106, "ADD_N", |n| {
        (1..n.count()).try_fold(n.real(0)?, |sum, input| Ok(sum + n.real(input)?))
    }),
    real(55, "MAXIMUM", |n| Ok(n.real(0)?.max(n.real(1)?))),
    real(57, "MINIMUM", |n| Ok(n.real(0)?.min(n.real(1)?))),
    real(78, "POW", |n| Ok(compose::pow(n.real(0)?, n.real(1)?))),
    real(95, "FLOOR_MOD", |n| Ok(compose::floor_mod(n.real(0)?, n.real(1)?))),
    real(99, "SQUARED_DIFFERENCE", |n| Ok((n.real(0)? - n.real(1)?) * (n.real(0)? - n.real(1)?))),
    real(54, "PRELU", |n| Ok(compose::leaky_relu(n.real(0)?, n.real(1)?))),
    real(160, "BITWISE_XOR", |n| Ok(n.real(0)? ^ n.real(1)?)),
    real(161, "RIGHT_SHIFT", |n| Ok(n.real(0)?.binary(Binary::Shr, n.real(1)?))),
    real(86, "LOGICAL_AND", |n| Ok(n.real(0)? & n.real(1)?)),
    real(84, "LOGICAL_OR", |n| Ok(n.real(0)? | n.real(1)?)),
    real(71, "EQUAL", |n| Ok(n.real(0)?.equal(n.real(1)?))),
    real(72, "NOT_EQUAL", |n| Ok(n.real(0)?.not_equal(n.real(1)?))),
    real(58, "LESS", |n| Ok(n.real(0)?.less(n.real(1)?))),
    real(63, "LESS_EQUAL", |n| Ok(n.real(0)?.less_equal(n.real(1)?))),
    real(61, "GREATER", |n| Ok(n.real(0)?.greater(n.real(1)?))),
    real(62, "GREATER_EQUAL", |n| Ok(n.real(0)?.greater_equal(n.real(1)?))),
    one(64, "SELECT", |n| Ok(compose::select_rows(n.held(0)?, n.moved(1)?, n.moved(2)?))),
    one(123, "SELECT_V2", |n| Ok(n.held(0)?.select(n.moved(1)?, n.moved(2)?))),
    real(87, "LOGICAL_NOT", |n| unary(n, Unary::Not)),
    real(101, "ABS", |n| unary(n, Unary::Abs)),
    real(59, "NEG", |n| unary(n, Unary::Neg)),
    real(8, "FLOOR", |n| unary(n, Unary::Floor)),
    real(104, "CEIL", |n| unary(n, Unary::Ceil)),
    real(116, "ROUND", |n| unary(n, Unary::Round)),
    real(47, "EXP", |n| unary(n, Unary::Exp)),
    real(73, "LOG", |n| unary(n, Unary::Log)),
    real(75, "SQRT", |n| unary(n, Unary::Sqrt)),
    real(76, "RSQRT", |n| Ok(n.real(0)?.sqrt().recip())),
    real(92, "SQUARE", |n| Ok(n.real(0)? * n.real(0)?)),
    real(66, "SIN", |n| unary(n, Unary::Sin)),
    real(108, "COS", |n| unary(n, Unary::Cos)),
    real(158, "SIGN", |n| Ok(compose::sign(n.real(0)?))),
    real(14, "LOGISTIC", |n| unary(n, Unary::Sigmoid)),
    real(28, "TANH", |n| unary(n, Unary::Tanh)),
    real(117, "HARD_SWISH", |n| unary(n, Unary::HardSwish)),
    real(150, "GELU", |n| unary(n, if n.option(0)? { Unary::GeluTanh } else { Unary::Gelu })),
    real(111, "ELU", |n| Ok(compose::elu(n.real(0)?, 1.0))),
    real(98, "LEAKY_RELU", |n| Ok(compose::leaky_relu(n.real(0)?, f64::from(n.option::<f32>(0)?)))),
    one(19, "RELU", |n| clamp(n, 0.0, f64::INFINITY)),
    one(20, "RELU_N1_TO_1", |n| clamp(n, -1.0, 1.0)),
    one(21, "RELU6", |n| clamp(n, 0.0, 6.0)),
    one(152, "RELU_0_TO_1", |n| clamp(n, 0.0, 1.0)),
    real(6, "DEQUANTIZE", |n| n.real(0)),
    real(114, "QUANTIZE", |n| n.real(0)),
    one(53, "CAST", |n| stored_as_output(n, n.stored(0)?.cast(n.output_dtype(0)?))),
    one(159, "BITCAST", |n| stored_as_output(n, n.stored(0)?.bitcast(n.output_dtype(0)?))),
    real(74, "SUM", |n| reduce(n, Reduction::Sum, false)),
    real(40, "MEAN", |n| reduce(n, Reduction::Sum, true)),
    real(81, "REDUCE_PROD", |n| reduce(n, Reduction::Product, false)),
    real(82, "REDUCE_MAX", |n| reduce(n, Reduction::Max, false)),
    real(89, "REDUCE_MIN", |n| reduce(n, Reduction::Min, false)),
    real(91, "REDUCE_ANY", |n| reduce(n, Reduction::Max, false)),
    real(140, "REDUCE_ALL", |n| reduce(n, Reduction::Min, false)),
    real(147, "BUCKETIZE", bucketize),
    real(56, "ARG_MAX", |n| arg_extreme(n, Reduction::Max)),
    real(79, "ARG_MIN", |n| arg_extreme(n, Reduction::Min)),
];

fn unary<'b>(n: &Call<'_, 'b>, kind: Unary) -> Result<Expr<'b>> {
    Ok(n.real(0)?.unary(kind))
}

fn fused<'b>(n: &Call<'_, 'b>, kind: Binary) -> Result<Expr<'b>> {
    n.finish(0, n.real(0)?.binary(kind, n.real(1)?), n.activation(0)?)
}

fn clamp<'b>(n: &Call<'_, 'b>, low: f64, high: f64) -> Result<Expr<'b>> {
    n.finish(0, n.real(0)?, Activation::Clamp((low, high)))
}

fn stored_as_output<'b>(n: &Call<'_, 'b>, stored: Expr<'b>) -> Result<Expr<'b>> {
    Ok(crate::tflite::quantized::Coding::of(n.output(0)?)?
        .map_or(stored, |coding| coding.hold(stored)))
}

fn reduce<'b>(n: &Call<'_, 'b>, kind: Reduction, average: bool) -> Result<Expr<'b>> {
    let axes = n.axes(1, n.held(0)?)?;
    let x = n.real(0)?.widen();
    let count =
        netkiln_graph::Dim::product(&axes.iter().map(|&axis| x.dim(axis)).collect::<Vec<_>>());
    let y = match n.coding(0)? {
        // Steps are summed exactly, while they cannot overflow.
        Some(coding)
            if kind == Reduction::Sum
                && coding.quantization.axis.is_none()
                && count.upper_bound() < 1 << 16 =>
        {
            let sum = coding.real(n.held(0)?.cast(DType::I32).sum(&axes));
            if average { sum / &count } else { sum }
        }
        _ if average => x.mean(&axes),
        _ => x.reduce(kind, &axes),
    };
    Ok(if n.option(0)? { y } else { y.squeeze(&axes) })
}

fn arg_extreme<'b>(n: &Call<'_, 'b>, kind: Reduction) -> Result<Expr<'b>> {
    let x = n.held(0)?;
    let axis = n.axis(1, x.rank())?;
    Ok(compose::checked_arg_extreme(x, kind, axis, false).squeeze(&[axis]))
}

/// How many boundaries each element has reached.
fn bucketize<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, boundaries) = (n.real(0)?.cast(DType::F64), n.operator.options.list::<f32>(0)?);
    let boundaries =
        n.builder.constant(netkiln_graph::Tensor::from_slice(&[boundaries.len()], &boundaries));
    let reached = x.unsqueeze(&[x.rank()]).greater_equal(boundaries.cast(DType::F64));
    Ok(reached.cast(DType::I32).sum(&[x.rank()]).squeeze(&[x.rank()]))
}
