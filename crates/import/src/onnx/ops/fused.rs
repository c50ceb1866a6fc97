//! The fused float operators of the `com.microsoft` domain.

use netkiln_graph::compose::{elu, hard_sigmoid, leaky_relu, relu, softplus, softsign};
use netkiln_graph::{DType, Dim, Expr, Unary, ensure};

use super::{Call, Operator, many, network, one, window};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("BiasAdd", 1, |n| Ok(n.input(0)? + n.input(1)? + n.input(2)?)),
    one("BiasGelu", 1, |n| Ok((n.input(0)? + n.input(1)?).unary(Unary::Gelu))),
    many("EmbedLayerNormalization", 1, embed_and_normalize),
    one("BiasSoftmax", 1, bias_softmax),
    one("BiasSplitGelu", 1, split_gelu),
    one("ExpandDims", 1, expand_dims),
    one("FastGelu", 1, |n| Ok(n.plus_optional(n.input(0)?, 1)?.unary(Unary::GeluTanh))),
    one("FusedConv", 1, |n| fused_conv(n, false)),
    one("FusedGemm", 1, fused_gemm),
    one("FusedMatMul", 1, fused_matmul),
    one("Gelu", 1, |n| Ok(n.input(0)?.unary(Unary::Gelu))),
    one("GemmFastGelu", 1, |n| {
        Ok(n.plus_optional(n.input(0)?.matmul(n.input(1)?), 2)?.unary(Unary::GeluTanh))
    }),
    one("GroupNorm", 1, |n| group_norm(n, n.input(0)?)),
    one("NhwcConv", 1, nhwc_conv),
    one("NhwcFusedConv", 1, |n| fused_conv(n, true)),
    one("QuickGelu", 1, |n| n.input(0).map(|x| x * (x * n.float("alpha", 1.702)).sigmoid())),
    one("RelativePositionBias", 1, relative_position_bias),
    many("SkipGroupNorm", 1, skip_group_norm),
    many("SkipLayerNormalization", 1, |n| skip_and_normalize(n, true)),
    many("SkipSimplifiedLayerNormalization", 1, |n| skip_and_normalize(n, false)),
    one("SwiGLU", 1, swish_gate),
    one("TransposeMatMul", 1, fused_matmul),
];

fn epsilon(n: &Call) -> f32 {
    n.float("epsilon", 1e-12) as f32
}

fn skip_and_normalize<'b>(n: &Call<'_, 'b>, subtract_mean: bool) -> Result<Vec<Expr<'b>>> {
    let (dtype, axes) = (n.input(0)?.dtype(), [n.input(0)?.axis(-1)?]);
    let sum = n.plus_optional(
        n.input(0)?.widen() + n.input(1)?.widen(),
        if subtract_mean { 4 } else { 3 },
    )?;
    let scaled = sum.normalize(&axes, epsilon(n), subtract_mean) * n.input(2)?.widen();
    let y = if subtract_mean { n.plus_optional(scaled, 3)? } else { scaled };
    let mean = sum.mean(&axes);
    let centred = if subtract_mean { sum - mean } else { sum };
    let inverse_deviation =
        ((centred * centred).mean(&axes) + f64::from(epsilon(n))).sqrt().recip();
    Ok(vec![
        y.cast(dtype),
        mean.cast(DType::F32),
        inverse_deviation.cast(DType::F32),
        sum.cast(dtype),
    ])
}

fn embed_and_normalize<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    // This says only whether the second output is used.
    n.ignore(&["mask_index_type"]);
    let (ids, words) = (n.input(0)?, n.input(2)?);
    let positions = n.optional(8)?.unwrap_or_else(|| n.builder.iota(ids.dim(1)));
    let mut sum = words.gather(0, ids).widen() + n.input(3)?.gather(0, positions).widen();
    if let Some(segments) = n.optional(1)? {
        sum = sum + n.input(4)?.gather(0, segments).widen();
    }
    let y = n.plus_optional(sum.normalize(&[2], epsilon(n), true) * n.input(5)?.widen(), 6)?;
    let lengths = match n.optional(7)? {
        Some(mask) => mask.equal(1).cast(DType::I32).sum(&[1]).squeeze(&[1]),
        None => n.builder.full(DType::I32, &[ids.dim(0)], 0.0),
    };
    Ok(vec![y.cast(words.dtype()), lengths, sum.cast(words.dtype())])
}

fn fused_matmul<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let operand = |index, swaps, rotates| {
        let (mut x, swaps, rotates) =
            (n.input(index)?.widen(), n.flag(swaps, false), n.flag(rotates, false));
        if rotates {
            x = x.move_axis(0, x.axis(-2)?);
        }
        Ok::<_, Error>(if swaps && x.rank() > 1 {
            x.move_axis(x.rank() - 1, x.rank() - 2)
        } else {
            x
        })
    };
    let y = operand(0, "transA", "transBatchA")?.matmul(operand(1, "transB", "transBatchB")?);
    Ok((y * n.float("alpha", 1.0)).cast(n.input(0)?.dtype()))
}

/// Applies the function that the `activation` attribute names.
fn activate<'b>(n: &Call, x: Expr<'b>, [alpha, beta]: [f64; 2]) -> Result<Expr<'b>> {
    Ok(match n.text("activation").unwrap_or_default() {
        b"" => x,
        b"Clip" => x.clamp(alpha, beta),
        b"Elu" => elu(x, alpha),
        b"HardSigmoid" => hard_sigmoid(x, alpha, beta),
        b"HardSwish" => x.unary(Unary::HardSwish),
        b"LeakyRelu" => leaky_relu(x, alpha),
        b"Relu" => relu(x),
        b"ParametricSoftplus" => softplus(x * beta) * alpha,
        b"ScaledTanh" => (x * beta).tanh() * alpha,
        b"Selu" => elu(x, alpha) * n.float("activation_gamma", 1.050_701),
        b"Softsign" => softsign(x),
        b"ThresholdedRelu" => x.greater(alpha).select(x, 0.0),
        b"Sigmoid" => x.sigmoid(),
        b"Softplus" => softplus(x),
        b"Tanh" => x.tanh(),
        other => return Err(Error::Unsupported(format!("activation = {}", other.escape_ascii()))),
    })
}

fn fused_gemm<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let default_alpha = match n.text("activation") {
        Some(b"LeakyRelu") => 0.01,
        Some(b"HardSigmoid") => 0.2,
        Some(b"Selu") => 1.673_263_2,
        _ => 1.0,
    };
    activate(
        n,
        network::gemm(n)?,
        [n.float("activation_alpha", default_alpha), n.float("activation_beta", 0.5)],
    )
}

pub(super) fn activate_conv<'b>(n: &Call, y: Expr<'b>) -> Result<Expr<'b>> {
    let given = n.floats("activation_params").unwrap_or_default();
    ensure!(given.len() <= 2, "it has too many activation_params");
    activate(n, y, [0, 1].map(|index| given.get(index).map_or(0.0, |&x| x.into())))
}

/// The weights have their channels first, whichever way the images have them.
fn fused_conv<'b>(n: &Call<'_, 'b>, has_channels_last: bool) -> Result<Expr<'b>> {
    let x = n.input(0)?.widen();
    let x = if has_channels_last { window::channels_first(x) } else { x };
    let y = window::with_bias(n, window::conv(n, x, n.input(1)?.widen())?)?;
    let y = if has_channels_last { window::channels_last(y) } else { y };
    activate_conv(n, n.plus_optional(y, 3)?)
}

/// Without a second input, the first has both halves.
fn swish_gate<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, limit) = (n.input(0)?, n.float("limit", 0.0));
    let (last, half) = (x.axis(-1)?, x.dim(x.axis(-1)?).floor_div(&2.into()));
    let (mut gate, mut up) = match n.optional(1)? {
        Some(up) => (x.widen(), up.widen()),
        None => (x.widen().narrow(last, 0, &half), x.widen().narrow(last, &half, &half)),
    };
    if limit > 0.0 {
        (gate, up) = (gate.min(limit), up.clamp(-limit, limit));
    }
    let open = gate * (gate * n.float("activation_alpha", 1.0)).sigmoid();
    let open = if n.flag("round_activation", false) { open.cast(x.dtype()).widen() } else { open };
    Ok((open * (up + n.float("activation_beta", 0.0))).cast(x.dtype()))
}

/// T5's bias. Half of the buckets count distances one by one, and the others by their logarithm.
fn relative_position_bias<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (b, table) = (n.builder, n.input(0)?);
    let length = |index, role| n.interface.size(n.input(index)?, role).map(|it| b.iota(it));
    let behind = length(1, "queries")?.unsqueeze(&[1]) - length(2, "keys")?;
    let count = table.dim(0).as_const().unwrap_or(0);
    let (count, first, distance) = match n.flag("is_bidirectional", false) {
        true => (count / 2, behind.less(0).cast(DType::I64) * (count / 2), behind.abs()),
        false => (count, b.dim(0), behind.max(0)),
    };
    let (exact, greatest) = (count / 2, n.required_int("max_distance")?);
    ensure!(0 < exact && exact < greatest, "its buckets do not fit its max_distance");
    let share = (distance.max(exact).cast(DType::F32) / exact as f64).ln()
        / (greatest as f64 / exact as f64).ln();
    let far = ((share * (count - exact) as f64).cast(DType::I64) + exact).min(count - 1);
    // The table is stored by columns.
    let by_head = table.reshape(&[table.dim(1), table.dim(0)]);
    Ok(by_head.gather(1, first + distance.less(exact).select(distance, far)).unsqueeze(&[0]))
}

fn nhwc_conv<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, weights] = [n.input(0)?, n.input(1)?].map(|x| window::channels_first(x.widen()));
    Ok(window::channels_last(window::with_bias(n, window::conv(n, x, weights)?)?))
}

fn expand_dims<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, axis) = (n.input(0)?, n.known_int(1, "axis")?.unwrap_or(0));
    Ok(x.unsqueeze(&[netkiln_graph::resolve_axis(axis, x.rank() + 1)?]))
}

fn bias_softmax<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    // This restates how the bias broadcasts.
    n.ignore(&["is_inner_broadcast"]);
    Ok(network::along_trailing_axes(n.input(0)? + n.input(1)?, n.axis(1)?, Expr::softmax))
}

fn split_gelu<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)? + n.input(1)?;
    let half = x.dim(2).floor_div(&2.into());
    Ok(x.narrow(2, 0, &half) * x.narrow(2, &half, &half).unary(Unary::Gelu))
}

fn group_norm<'b>(n: &Call<'_, 'b>, given: Expr<'b>) -> Result<Expr<'b>> {
    let (is_last, groups) = (n.flag("channels_last", true), Dim::from(n.required_int("groups")?));
    let x = if is_last { window::channels_first(given) } else { given }.widen();
    let members = Dim::product(x.shape().iter().skip(1)).floor_div(&groups);
    let normalized = x.reshape(&[x.dim(0), groups, members]).normalize(
        &[2],
        n.float("epsilon", 1e-5) as f32,
        true,
    );
    let [scale, bias] = [n.input(1)?, n.input(2)?].map(|it| it.cast(x.dtype()).along(1, x.rank()));
    let y = normalized.reshape(&x.shape()) * scale + bias;
    let y = if n.flag("activation", false) { y.unary(Unary::Silu) } else { y }.cast(given.dtype());
    Ok(if is_last { window::channels_last(y) } else { y })
}

fn skip_group_norm<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    n.only("channels_last", 1)?;
    let skip = n.input(3)?;
    let sum = n.plus_optional(
        n.input(0)? + if skip.rank() == 2 { skip.unsqueeze(&[1, 2]) } else { skip },
        4,
    )?;
    Ok(vec![group_norm(n, sum)?, sum])
}
