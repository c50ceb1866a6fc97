//! Products and normalizations.

use netkiln_graph::compose::{self, LocalResponse, mean_and_variance};
use netkiln_graph::{DType, Dim, Expr, Reduction};

use super::{Call, Operator, many, one};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    many("BatchNormalization", 7, batch_norm),
    one("Det", 11, determinant),
    one("Einsum", 12, einsum),
    one("Gemm", 7, gemm),
    one("GroupNormalization", 18, group_norm),
    one("Hardmax", 1, |n| along_rows(n, hardmax)),
    one("InstanceNormalization", 1, instance_norm),
    one("LRN", 1, local_response_norm),
    many("LayerNormalization", 1, layer_norm),
    one("LogSoftmax", 1, |n| along_rows(n, compose::log_softmax)),
    one("LpNormalization", 1, lp_norm),
    one("MatMul", 1, |n| Ok(product(n.input(0)?, n.input(1)?))),
    one("MeanVarianceNormalization", 9, mean_variance_norm),
    one("RMSNormalization", 23, rms_norm),
    one("SimplifiedLayerNormalization", 1, rms_norm),
    one("Softmax", 1, |n| along_rows(n, Expr::softmax)),
];

/// Unsigned products wrap as signed ones of the same width do.
fn product<'b>(a: Expr<'b>, b: Expr<'b>) -> Expr<'b> {
    let signed = |x: Expr<'b>| match x.dtype() {
        DType::U32 => x.cast(DType::I32),
        DType::U64 => x.cast(DType::I64),
        _ => x,
    };
    signed(a).matmul(signed(b)).cast(a.dtype())
}

pub(super) fn gemm<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let operand = |index, name| -> Result<Expr<'b>> {
        let x = n.input(index)?;
        Ok(if n.int(name, 0) != 0 { x.move_axis(x.axis(-1)?, x.axis(-2)?) } else { x })
    };
    let scaled = |x: Expr<'b>, factor: f64| match factor {
        1.0 => x,
        _ if x.dtype().is_float() => x * factor,
        _ => (x.cast(DType::F64) * factor).cast(x.dtype()),
    };
    let (a, b, beta) = (operand(0, "transA")?, operand(1, "transB")?, n.float("beta", 1.0));
    let y = scaled(product(a.widen(), b.widen()), n.float("alpha", 1.0));
    let bias = n.optional(2)?.filter(|_| beta != 0.0);
    Ok(bias.map_or(y, |bias| y + scaled(bias.widen(), beta)).cast(a.dtype()))
}

/// Before opset 13, a row is all the axes from `axis` on.
fn along_rows<'b>(n: &Call<'_, 'b>, compute: fn(Expr<'b>, usize) -> Expr<'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    Ok(if n.opset >= 13 {
        compute(x, n.axis(-1)?)
    } else {
        along_trailing_axes(x, n.axis(1)?, compute)
    })
}

/// Applies a function along one axis to all the axes from `first` on together.
pub(super) fn along_trailing_axes<'b>(
    x: Expr<'b>,
    first: usize,
    compute: fn(Expr<'b>, usize) -> Expr<'b>,
) -> Expr<'b> {
    let shape = x.shape();
    let kept = shape.iter().take(first).cloned();
    let rows: Vec<Dim> = kept.chain([Dim::product(shape.iter().skip(first))]).collect();
    compute(x.reshape(&rows), first).reshape(&shape)
}

fn hardmax(x: Expr, axis: usize) -> Expr {
    compose::arg_extreme(x, Reduction::Max, axis, false)
        .equal(compose::positions_along(x, axis))
        .cast(x.dtype())
}

fn einsum<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let dtype = n.input(0)?.dtype();
    let wide = |x: Expr<'b>| {
        if dtype.is_float() || dtype == DType::I32 { x.widen() } else { x.cast(DType::I64) }
    };
    let inputs: Vec<Expr> = n.all_inputs()?.into_iter().map(wide).collect();
    Ok(compose::einsum(&String::from_utf8_lossy(n.required("equation", Call::text)?), &inputs)?
        .cast(dtype))
}

fn local_response_norm<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let size = n.count("size", 0)?;
    let scale = n.float("alpha", 1e-4) / size as f64;
    Ok(LocalResponse { size, scale, bias: n.float("bias", 1.0), power: n.float("beta", 0.75) }
        .apply(n.input(0)?, 1))
}

fn epsilon(n: &Call) -> f32 {
    n.float("epsilon", 1e-5) as f32
}

/// An input that has an entry for each channel of `x`.
fn per_channel<'b>(n: &Call<'_, 'b>, index: usize, x: Expr<'b>) -> Result<Expr<'b>> {
    Ok(n.input(index)?.cast(x.dtype()).along(1, x.rank()))
}

pub(super) fn batch_norm<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    // Statistics for each element, and not each channel, are only stored so if they have several
    // axes.
    if !n.flag("spatial", true) && n.input(1)?.rank() > 1 {
        return Err(Error::Unsupported("spatial = 0".to_owned()));
    }
    let (x, momentum) = (n.input(0)?.widen(), n.float("momentum", 0.9));
    let mut moments = [per_channel(n, 3, x)?, per_channel(n, 4, x)?];
    let mut running = Vec::new();
    if n.flag("training_mode", false) {
        let measured =
            mean_and_variance(x, &(0..x.rank()).filter(|&axis| axis != 1).collect::<Vec<_>>());
        for (index, (old, new)) in moments.into_iter().zip(measured).enumerate() {
            running.push(
                (old * momentum + new * (1.0 - momentum))
                    .flatten()
                    .cast(n.input(3 + index)?.dtype()),
            );
        }
        moments = measured;
    }
    let scale = per_channel(n, 1, x)? / (moments[1] + f64::from(epsilon(n))).sqrt();
    let shift = per_channel(n, 2, x)? - moments[0] * scale;
    Ok([vec![(x * scale + shift).cast(n.input(0)?.dtype())], running].concat())
}

fn mean_variance_norm<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?.widen();
    let axes = n.axes_attribute(x.rank())?.unwrap_or(vec![0, 2, 3]);
    let [mean, variance] =
        mean_and_variance(x, &if axes.is_empty() { (0..x.rank()).collect() } else { axes });
    Ok(((x - mean) / (variance.sqrt() + n.float("epsilon", 1e-9))).cast(n.input(0)?.dtype()))
}

fn lp_norm<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let norm = super::window::norm_of(n, |powers| Ok(powers.sum(&[n.axis(-1)?])))?;
    Ok(norm.not_equal(0.0).select(n.input(0)? / norm, 0.0))
}

/// Gaussian elimination with partial pivoting, a column in each iteration.
fn determinant<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?.widen();
    let (batch, size) = (x.shape()[..x.axis(-2)?].to_vec(), x.dim(x.axis(-1)?));
    let matrices = x.reshape(&[Dim::product(&batch), size.clone(), size.clone()]);
    let ones = n.builder.full(x.dtype(), &[matrices.dim(0), Dim::ONE, Dim::ONE], 1.0);
    let results = compose::scan(n.builder, &size, &[matrices, ones], |step, state| {
        let (a, rows, step) =
            (state[0], compose::positions_along(state[0], 1), step.unsqueeze(&[0]));
        let candidates = rows.greater_equal(step).select(a.gather(2, step).abs(), -1.0);
        let best = compose::arg_extreme(candidates, Reduction::Max, 1, false);
        let pivot_row = rows.equal(best).select(a, 0.0).sum(&[1]);
        let (pivot, rest) =
            (pivot_row.gather(2, step), rows.equal(best).select(a.gather(1, step), a));
        let factors = pivot.not_equal(0.0).select(rest.gather(2, step) / pivot, 0.0);
        Ok::<_, Error>(vec![
            rest - factors * pivot_row,
            state[1] * best.equal(step).select(pivot, -pivot),
        ])
    })?;
    Ok(results[1].reshape(&batch).cast(n.input(0)?.dtype()))
}

fn instance_norm<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?.widen();
    let normalized = x.normalize(&(2..x.rank()).collect::<Vec<_>>(), epsilon(n), true);
    Ok((normalized * per_channel(n, 1, x)? + per_channel(n, 2, x)?).cast(n.input(0)?.dtype()))
}

fn group_norm<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    n.only("stash_type", 1)?;
    let (x, groups) = (n.input(0)?.widen(), Dim::from(n.required_int("num_groups")?));
    let shape = x.shape();
    let members = Dim::product(shape.iter().skip(1)).floor_div(&groups);
    let grouped = x.reshape(&[x.dim(0), groups, members]).normalize(&[2], epsilon(n), true);
    // The scale and bias were given for each group before opset 21, and are for each channel since.
    let y = if n.opset >= 21 { grouped.reshape(&shape) } else { grouped };
    Ok((y * per_channel(n, 1, y)? + per_channel(n, 2, y)?)
        .reshape(&shape)
        .cast(n.input(0)?.dtype()))
}

fn trailing_axes(n: &Call) -> Result<Vec<usize>> {
    n.only("stash_type", 1)?;
    Ok((n.axis(-1)?..n.input(0)?.rank()).collect())
}

fn layer_norm<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, axes) = (n.input(0)?.widen(), trailing_axes(n)?);
    let scaled = x.normalize(&axes, epsilon(n), true) * n.input(1)?.widen();
    let y = n.optional(2)?.map_or(scaled, |bias| scaled + bias.widen());
    let [mean, variance] = mean_and_variance(x, &axes);
    let inverse_deviation = (variance + f64::from(epsilon(n))).sqrt().recip();
    Ok(vec![y.cast(n.input(0)?.dtype()), mean.cast(DType::F32), inverse_deviation.cast(DType::F32)])
}

fn rms_norm<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let scale = n.input(1)?;
    Ok(n.input(0)?.normalize(&trailing_axes(n)?, epsilon(n), false).cast(scale.dtype()) * scale)
}
