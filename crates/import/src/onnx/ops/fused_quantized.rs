//! The quantized operators of the `com.microsoft` domain.

use netkiln_graph::compose::{
    self, Quantized, centred, centred_weights, dequantize, dequantize_blocks, quantize, unpacked,
};
use netkiln_graph::{Binary, BlockProduct, Blocks, DType, Dim, Expr, Reduction, Tensor, ensure};

use super::quantized::{self, product_operands, scaled_product, zero_point};
use super::{Call, Operator, many, network, one, window};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", 1, quantized::dequantize_linear),
    one("DynamicQuantizeMatMul", 1, dynamic_product),
    one("GatherBlockQuantized", 1, gather_blocks),
    one("MatMulInteger16", 1, |n| {
        Ok(n.input(0)?.cast(DType::I32).matmul(n.input(1)?.cast(DType::I32)))
    }),
    one("MatMulIntegerToFloat", 1, product_to_float),
    one("MatMulNBits", 1, narrow_product),
    one("NhwcMaxPool", 1, nhwc_max_pool),
    many("QEmbedLayerNormalization", 1, embed_and_normalize),
    one("QGemm", 1, gemm),
    one("QLinearAdd", 1, |n| binary(n, Binary::Add)),
    one("QLinearAveragePool", 1, |n| pool(n, |x| window::average_pool(n, x))),
    one("QLinearConcat", 1, concat),
    one("QLinearConv", 1, |n| quantized::quantized_conv(n, n.flag("channels_last", false))),
    one("QLinearGlobalAveragePool", 1, |n| {
        pool(n, |x| Ok(x.mean(&(2..x.rank()).collect::<Vec<_>>())))
    }),
    one("QLinearLeakyRelu", 1, |n| {
        unary(n, compose::leaky_relu(real(n, 0)?, n.float("alpha", 0.01)))
    }),
    one("QLinearMul", 1, |n| binary(n, Binary::Mul)),
    one("QLinearReduceMean", 1, reduce_mean),
    one("QLinearSigmoid", 1, |n| unary(n, real(n, 0)?.sigmoid())),
    one("QLinearSoftmax", 1, softmax),
    one("QLinearWhere", 1, |n| {
        stored(n, n.input(0)?.select(real(n, 1)?, real(n, 4)?), 7, n.input(1)?.dtype())
    }),
    one("QuantizeLinear", 1, quantized::quantize_linear),
];

/// The real numbers of an input that its scale and zero point follow.
fn real<'b>(n: &Call<'_, 'b>, index: usize) -> Result<Expr<'b>> {
    Ok(dequantize(
        n.input(index)?,
        n.input(index + 1)?.reshape(&[]),
        zero_point(n, index + 2)?.reshape(&[]),
    ))
}

/// Quantizes by the scale in input `index` and the zero point after it.
fn stored<'b>(n: &Call<'_, 'b>, y: Expr<'b>, index: usize, dtype: DType) -> Result<Expr<'b>> {
    Ok(quantize(y, n.input(index)?.reshape(&[]), zero_point(n, index + 1)?.reshape(&[]), dtype))
}

fn unary<'b>(n: &Call<'_, 'b>, y: Expr<'b>) -> Result<Expr<'b>> {
    stored(n, y, 3, n.input(0)?.dtype())
}

fn binary<'b>(n: &Call<'_, 'b>, op: Binary) -> Result<Expr<'b>> {
    stored(n, real(n, 0)?.binary(op, real(n, 3)?), 6, n.input(0)?.dtype())
}

fn pool<'b>(n: &Call<'_, 'b>, compute: impl Fn(Expr<'b>) -> Result<Expr<'b>>) -> Result<Expr<'b>> {
    let (x, is_last) = (real(n, 0)?, n.flag("channels_last", false));
    unary(
        n,
        if is_last {
            window::channels_last(compute(window::channels_first(x))?)
        } else {
            compute(x)?
        },
    )
}

fn nhwc_max_pool<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (size, _, window) = window::pool_windows(n, window::channels_first(n.input(0)?))?;
    Ok(n.input(0)?.pool(Reduction::Max, &size, window))
}

/// Inputs 2 to 6 are the three tables, the scale and the bias. Their scales follow from 8 on, and
/// zero points from 13.
fn embed_and_normalize<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let real = |index: usize, rows: Option<Expr<'b>>| {
        let codes = n.input(index).map(|table| rows.map_or(table, |rows| table.gather(0, rows)))?;
        Ok::<_, crate::Error>(dequantize(
            codes,
            n.input(index + 6)?.reshape(&[]),
            n.input(index + 11)?.reshape(&[]),
        ))
    };
    let ids = n.input(0)?;
    let mut sum = real(2, Some(ids))? + real(3, Some(n.builder.iota(ids.dim(1))))?;
    if let Some(segments) = n.optional(1)? {
        sum = sum + real(4, Some(segments))?;
    }
    let y = sum.normalize(&[2], n.float("epsilon", 1e-12) as f32, true) * real(5, None)?
        + real(6, None)?;
    let mask = n.optional(7)?.unwrap_or_else(|| n.builder.full(DType::I32, &ids.shape(), 0.0));
    Ok(vec![y, mask.equal(1).cast(DType::I32).sum(&[1]).squeeze(&[1])])
}

fn reduce_mean<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = real(n, 0)?;
    let axes = n.axes_attribute(x.rank())?.filter(|axes| !axes.is_empty());
    let axes = axes.unwrap_or_else(|| (0..x.rank()).collect());
    unary(n, if n.flag("keepdims", true) { x.mean(&axes) } else { x.mean(&axes).squeeze(&axes) })
}

fn softmax<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, axis) = (real(n, 0)?, n.axis(-1)?);
    let is_flattened = n.required_int("opset")? < 13;
    unary(
        n,
        if is_flattened {
            network::along_trailing_axes(x, axis, Expr::softmax)
        } else {
            x.softmax(axis)
        },
    )
}

fn concat<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let first = n.input(2)?;
    let parts =
        (2..n.inputs.len()).step_by(3).map(|index| stored(n, real(n, index)?, 0, first.dtype()));
    Ok(Expr::concat(&parts.collect::<Result<Vec<_>>>()?, first.axis(n.required_int("axis")?)?))
}

fn dynamic_product<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, scale, zero] = quantized::dynamic_quantize(n.input(0)?);
    let steps = [centred(x, zero), centred_weights(n.input(1)?, zero_point(n, 3)?)];
    n.plus_optional(scaled_product(steps, [scale, n.input(2)?]).real(), 4)
}

fn product_to_float<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let sums = scaled_product(product_operands(n, [0, 4, 1, 5])?, [n.input(2)?, n.input(3)?]);
    Ok(n.plus_optional(sums.real(), 6)?.cast(n.input(2)?.dtype()))
}

fn gemm<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let turned = |x: Expr<'b>, name| if n.flag(name, false) { x.transpose(&[1, 0]) } else { x };
    let left = centred(turned(n.input(0)?, "transA"), zero_point(n, 2)?);
    let right = centred_weights(turned(n.input(3)?, "transB"), zero_point(n, 5)?);
    let sums = scaled_product([left, right], [n.input(1)?, n.input(4)?]).plus(n.optional(6)?);
    let y = Quantized { scale: sums.scale * n.float("alpha", 1.0), ..sums }.real();
    if n.optional(7)?.is_some() { stored(n, y, 7, n.input(8)?.dtype()) } else { Ok(y) }
}

fn code_bits(n: &Call) -> Result<usize> {
    let bits = n.count("bits", 4)?;
    ensure!(matches!(bits, 2 | 4 | 8), "its bits must be 2, 4 or 8");
    Ok(bits)
}

fn block_size(given: i64) -> Result<usize> {
    ensure!(given > 0, "its block_size must be positive");
    Ok(given as usize)
}

/// The codes in the bytes along the last axis, lowest bits first. Constant 4-bit ones stay packed.
fn codes(bytes: Expr, bits: usize) -> Result<Expr> {
    let (b, last, mut shape) = (bytes.builder(), bytes.axis(-1)?, bytes.shape());
    ensure!(bytes.dtype() == DType::U8, "packed codes must be u8, not {}", bytes.dtype());
    shape[last] = &shape[last] * (8 / bits);
    let shifts = (b.iota(8 / bits) * bits as i64).cast(DType::U8);
    Ok(match (bits, bytes.as_constant(), bytes.ty().with_shape(shape.clone()).fixed_shape()) {
        (8, ..) => bytes,
        (4, Some(data), Some(shape)) => {
            b.constant(Tensor::from_bytes(DType::U4, &shape, data.to_dense_bytes())?)
        }
        _ => ((bytes.unsqueeze(&[last + 1]) >> shifts) & ((1i64 << bits) - 1)).reshape(&shape),
    })
}

fn narrow_product<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    // The highest level permits rounding to bytes. ONNX Runtime rounds by the weights' blocks.
    let rounds =
        n.int("accuracy_level", 0) == 4 && n.int("block_size", 0) == BlockProduct::ROUNDED as i64;
    n.only("weight_prepacked", 0)?;
    let [depth, columns] = [n.required_int("K")?, n.required_int("N")?].map(Dim::from);
    let block = block_size(n.required_int("block_size")?)?;
    let (x, bits, blocks) = (n.input(0)?, code_bits(n)?, depth.ceil_div(&block.into()));
    let by_column =
        |x: Expr<'b>| x.reshape(&[columns.clone(), x.element_count().floor_div(&columns)]);
    let zeros = match n.optional(3)?.map(by_column) {
        Some(zeros) if zeros.dtype() == DType::U8 => {
            unpacked(codes(zeros, bits)?).narrow(1, 0, &blocks)
        }
        Some(zeros) => zeros,
        None => n.builder.full(
            DType::U8,
            &[columns.clone(), blocks.clone()],
            f64::from(1 << (bits - 1)),
        ),
    };
    let (values, scales) = (codes(by_column(n.input(1)?), bits)?, by_column(n.input(2)?));
    let weights = match n.optional(4)? {
        Some(groups) => {
            let [scales, zeros] = [scales, zeros].map(|x| x.gather(1, groups.narrow(0, 0, &depth)));
            dequantize(unpacked(values).narrow(1, 0, &depth), scales.widen(), zeros)
        }
        None => {
            let is_whole = !values.dim(1).differs_from(&(&blocks * block));
            ensure!(is_whole, "its weights are not {blocks} blocks of {block} for each column");
            dequantize_blocks(values, [scales, zeros], 1, block).narrow(1, 0, &depth)
        }
    };
    let product =
        match weights.as_encoded().filter(|_| rounds).as_ref().and_then(Blocks::from_encoded) {
            Some(blocks) => {
                compose::block_product(x.widen().with_extent(x.axis(-1)?, &depth), &blocks, true)
            }
            None => x.widen().matmul(weights.transpose(&[1, 0])),
        };
    Ok(n.plus_optional(product, 5)?.cast(x.dtype()))
}

fn gather_blocks<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (data, scales, bits, block) =
        (n.input(0)?, n.input(2)?, code_bits(n)?, block_size(n.int("block_size", 128))?);
    let (axis, blocked) =
        (data.axis(n.int("gather_axis", 0))?, data.axis(n.int("quantize_axis", 1))?);
    let is_bytes = data.dtype() == DType::U8;
    let zeros = match n.optional(3)? {
        // Each row of zero points fills whole bytes.
        Some(zeros) if is_bytes => {
            let last = scales.axis(-1)?;
            unpacked(codes(zeros, bits)?).narrow(last, 0, scales.dim(last))
        }
        Some(zeros) => zeros,
        None => {
            n.builder.scalar(DType::U8, if is_bytes { f64::from(1 << (bits - 1)) } else { 0.0 })
        }
    };
    let table = dequantize_blocks(
        if is_bytes { codes(data, bits)? } else { data },
        [scales, zeros],
        blocked,
        block,
    );
    Ok(compose::take(table, axis, n.input(1)?).cast(scales.dtype()))
}
