//! Quantization, and contractions of quantized tensors.

use netkiln_graph::compose::{
    Quantized, centred, centred_weights, dequantize, dequantize_blocks, quantize, unpacked,
};
use netkiln_graph::{DType, Expr, Reduction};

use super::{Call, Operator, many, one, window};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("ConvInteger", 10, |n| {
        conv_operands(n, [0, 2, 1, 3]).and_then(|[x, weights]| window::conv(n, x, weights))
    }),
    one("DequantizeLinear", 10, dequantize_linear),
    many("DynamicQuantizeLinear", 11, |n| Ok(dynamic_quantize(n.input(0)?).to_vec())),
    one("MatMulInteger", 10, |n| {
        product_operands(n, [0, 2, 1, 3]).map(|[x, weights]| x.matmul(weights))
    }),
    one("QLinearConv", 10, |n| quantized_conv(n, false)),
    one("QLinearMatMul", 10, quantized_product),
    one("QuantizeLinear", 10, quantize_linear),
];

pub(super) fn zero_point<'b>(n: &Call<'_, 'b>, index: usize) -> Result<Expr<'b>> {
    Ok(n.optional(index)?.unwrap_or_else(|| n.builder.scalar(DType::U8, 0.0)))
}

/// A scale or zero point, given for the tensor, along an axis or by blocks, in a shape that
/// broadcasts against `x`.
fn spread<'b>(n: &Call<'_, 'b>, parameter: Expr<'b>) -> Result<Expr<'b>> {
    let (x, block) = (n.input(0)?, n.int("block_size", 0));
    let parameter = unpacked(parameter);
    n.ignore(&["axis"]);
    Ok(match block {
        _ if parameter.element_count().is_one() => parameter.reshape(&[]),
        0 => parameter.along(n.axis(1)?, x.rank()),
        _ => parameter.gather(n.axis(1)?, n.builder.iota(x.dim(n.axis(1)?)) / block),
    })
}

pub(super) fn dequantize_linear<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (q, scale, zero) = (n.input(0)?, n.input(1)?, zero_point(n, 2)?);
    let scale = scale.cast(n.dtype("output_dtype")?.unwrap_or(scale.dtype()));
    Ok(match usize::try_from(n.int("block_size", 0)) {
        Ok(block @ 1..) if !scale.element_count().is_one() => {
            dequantize_blocks(q, [scale, zero], n.axis(1)?, block).cast(scale.dtype())
        }
        _ => dequantize(q, spread(n, scale)?, spread(n, zero)?),
    })
}

pub(super) fn quantize_linear<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    // This concerns only the 8-bit floats, which are refused.
    n.ignore(&["saturate"]);
    let (scale, zero) = (spread(n, n.input(1)?)?, zero_point(n, 2)?);
    let scale = scale.cast(n.dtype("precision")?.unwrap_or(scale.dtype()));
    Ok(quantize(
        n.input(0)?,
        scale,
        spread(n, zero)?,
        n.dtype("output_dtype")?.unwrap_or(zero.dtype()),
    ))
}

/// `x` as u8 over its own range, with the scale and the zero point.
pub(super) fn dynamic_quantize(x: Expr) -> [Expr; 3] {
    let extreme = |kind| x.reduce(kind, &(0..x.rank()).collect::<Vec<_>>()).reshape(&[]);
    let (least, greatest) = (extreme(Reduction::Min).min(0.0), extreme(Reduction::Max).max(0.0));
    let scale = least.equal(greatest).select(x.like(1.0), (greatest - least) / 255.0);
    let zero = (-least / scale).round().cast(DType::U8);
    [quantize(x, scale, zero, DType::U8), scale, zero]
}

/// A vector of parameters for the left operand of a product has one for each row.
fn per_row(parameter: Expr) -> Expr {
    if parameter.rank() == 1 && !parameter.dim(0).is_one() {
        parameter.unsqueeze(&[1])
    } else {
        parameter
    }
}

/// The steps of both operands. `at` gives the positions of the left, its zero point, the right and
/// its zero point.
pub(super) fn product_operands<'b>(n: &Call<'_, 'b>, at: [usize; 4]) -> Result<[Expr<'b>; 2]> {
    let left = centred(n.input(at[0])?, per_row(zero_point(n, at[1])?));
    Ok([left, centred_weights(n.input(at[2])?, zero_point(n, at[3])?)])
}

/// As [`product_operands`].
fn conv_operands<'b>(n: &Call<'_, 'b>, at: [usize; 4]) -> Result<[Expr<'b>; 2]> {
    let (x, weights) =
        (centred(n.input(at[0])?, zero_point(n, at[1])?.reshape(&[])), n.input(at[2])?);
    Ok([x, centred_weights(weights, zero_point(n, at[3])?.along(0, weights.rank()))])
}

/// The matrix product of two operands' steps, given their scales.
pub(super) fn scaled_product<'b>(steps: [Expr<'b>; 2], scales: [Expr<'b>; 2]) -> Quantized<'b> {
    let [left, right] =
        [0, 1].map(|side| Quantized { steps: steps[side], scale: scales[side].widen() });
    left.contract(right, Expr::matmul)
}

/// Rounds sums to the output's scale and zero point, which are inputs 6 and 7.
fn requantize<'b>(n: &Call<'_, 'b>, sums: Quantized<'b>) -> Result<Expr<'b>> {
    let zero = n.input(7)?;
    Ok((sums.in_units_of(n.input(6)?.widen()).round() + zero.cast(DType::F32)).cast(zero.dtype()))
}

fn quantized_product<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    requantize(
        n,
        scaled_product(product_operands(n, [0, 2, 3, 5])?, [per_row(n.input(1)?), n.input(4)?]),
    )
}

pub(super) fn quantized_conv<'b>(n: &Call<'_, 'b>, has_channels_last: bool) -> Result<Expr<'b>> {
    let [x, weights] = conv_operands(n, [0, 2, 3, 5])?;
    let x = if has_channels_last { window::channels_first(x) } else { x };
    let by_channel = |parameter: Expr<'b>| parameter.along(1, x.rank());
    let scale = by_channel(n.input(1)?.widen() * n.input(4)?.widen());
    let y = requantize(
        n,
        Quantized { steps: window::conv(n, x, weights)?, scale }
            .plus(n.optional(8)?.map(by_channel)),
    )?;
    Ok(if has_channels_last { window::channels_last(y) } else { y })
}
