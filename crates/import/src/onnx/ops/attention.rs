//! Attention, and the other operators of sequence models.

use netkiln_graph::compose::{self, merge_heads, repeat_heads, split_heads};
use netkiln_graph::{DType, Dim, Error as GraphError, Expr, Unary, Window, ensure, invalid};

use super::{Call, Item, Operator, many, one};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    many("Attention", 23, attention),
    many("CausalConvWithState", 27, causal_conv),
    one("GroupedMatMul", 29, grouped_matmul),
    many("LinearAttention", 27, linear_attention),
    one("RotaryEmbedding", 23, rotary_embedding),
    one("TensorScatter", 24, tensor_scatter),
];

pub(super) const PREVIEW_OPERATORS: &[Operator] = &[one("FlexAttention", 1, flex_attention)];

/// An input as heads. If it has three axes, an attribute says how many there are.
fn heads<'b>(n: &Call<'_, 'b>, index: usize, count: &str) -> Result<Expr<'b>> {
    let x = n.input(index)?;
    n.ignore(&[count]);
    Ok(if x.rank() == 3 { split_heads(x, &n.required_int(count)?.into()) } else { x })
}

/// Keys or values after those of the cache in input `index`, if there is one.
pub(super) fn after_past<'b>(n: &Call<'_, 'b>, index: usize, x: Expr<'b>) -> Result<Expr<'b>> {
    Ok(n.optional(index)?.map_or(x, |past| Expr::concat(&[past, x], 2)))
}

/// The `scale` attribute, where zero stands for the default.
pub(super) fn given_scale(n: &Call) -> Option<f64> {
    Some(n.float("scale", 0.0)).filter(|&scale| scale != 0.0)
}

/// Scores in the type that `softmax_precision` asks for, or a wider one.
fn precise<'b>(n: &Call<'_, 'b>, scores: Expr<'b>) -> Result<Expr<'b>> {
    Ok(if n.dtype("softmax_precision")? == Some(DType::F64) {
        scores.cast(DType::F64)
    } else {
        scores
    })
}

fn attention<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let query = heads(n, 0, "q_num_heads")?;
    let key = after_past(n, 4, heads(n, 1, "kv_num_heads")?)?;
    let value = after_past(n, 5, heads(n, 2, "kv_num_heads")?)?;
    let raw = compose::attention_scores(query, key, n.given_float("scale"));
    let scores = precise(n, compose::soft_cap(raw, n.float("softcap", 0.0)))?;
    let bias = attention_bias(n, scores)?;
    let weights =
        bias.map_or_else(|| scores.softmax(3), |bias| compose::masked_softmax(scores, bias));
    let stages = [raw, scores, bias.map_or(scores, |bias| scores + bias), weights];
    let shown = stages.get(n.count("qk_matmul_output_mode", 0)?);
    let shown = shown.ok_or_else(|| invalid!("its qk_matmul_output_mode is above 3"))?;
    let y = compose::grouped_product(weights.cast(value.widen().dtype()), value.widen())
        .cast(query.dtype());
    Ok(vec![
        if n.input(0)?.rank() == 3 { merge_heads(y) } else { y },
        key,
        value,
        shown.cast(query.dtype()),
    ])
}

/// What the mask, the causal rule, the window and the keys' lengths add to the scores.
fn attention_bias<'b>(n: &Call<'_, 'b>, scores: Expr<'b>) -> Result<Option<Expr<'b>>> {
    let (lengths, hidden) = (n.optional(6)?, f64::NEG_INFINITY);
    let mut bias = n.optional(3)?.map(|mask| {
        let mask = mask.with_rank(4);
        let mask =
            if mask.dtype() == DType::Bool { mask.select(scores.like(0.0), hidden) } else { mask };
        let missing = [Dim::ZERO, Dim::ZERO, Dim::ZERO, scores.dim(3) - mask.dim(3)];
        mask.cast(scores.dtype()).pad(&[Dim::ZERO; 4], &missing, hidden)
    });
    let offset = match n.optional(4)? {
        Some(past) => n.builder.dim(past.dim(2)),
        None => lengths.map_or(n.builder.dim(0), |lengths| lengths - &scores.dim(2)),
    };
    let distances = compose::key_distances(scores, offset);
    let reach = |name| Some(n.int(name, -1)).filter(|&size| size >= 0);
    let rules = [
        n.flag("is_causal", false).then(|| distances.greater_equal(0)),
        reach("left_window_size").map(|size| distances.less_equal(size)),
        reach("right_window_size").map(|size| distances.greater_equal(-size)),
        lengths.map(|lengths| compose::positions_along(scores, 3).less(lengths.along(0, 4))),
    ];
    for is_seen in rules.into_iter().flatten() {
        bias = Some(is_seen.select(bias.unwrap_or(scores.like(0.0)), hidden));
    }
    Ok(bias)
}

fn flex_attention<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let modified = |name: &str, x: Expr<'b>| {
        if !n.has(name) {
            return Ok(x);
        }
        match n.scope.call_graph(n.graph(name)?, vec![Item::Tensor(x)])?[..] {
            [Item::Tensor(y)] => Ok(y),
            _ => Err(Error::Malformed(format!("its `{name}` must give one tensor"))),
        }
    };
    let (query, value) = (n.input(0)?, n.input(2)?.widen());
    let scores = compose::attention_scores(query, n.input(1)?, n.given_float("scale"));
    let scores = scores.cast(n.dtype("softmax_precision")?.unwrap_or(scores.dtype()));
    let weights = modified("prob_mod", modified("score_mod", scores)?.softmax(3))?;
    Ok(compose::grouped_product(weights.cast(value.dtype()), value).cast(query.dtype()))
}

fn rotary_embedding<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, positions) = (heads(n, 0, "num_heads")?, n.optional(3)?);
    let turned = Some(n.count("rotary_embedding_dim", 0)?)
        .filter(|&size| size > 0)
        .map_or(x.dim(3), Dim::from);
    let [cos, sin] = [n.input(1)?, n.input(2)?].map(|table| {
        let rows = positions.map_or(table, |positions| table.gather(0, positions));
        rows.narrow(2, 0, turned.floor_div(&2.into())).unsqueeze(&[1])
    });
    let y = compose::rotate_pairs(x, cos, sin, n.flag("interleaved", false));
    Ok(if n.input(0)?.rank() == 3 { merge_heads(y) } else { y })
}

fn tensor_scatter<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (cache, update, axis) = (n.input(0)?, n.input(1)?, n.axis(-2)?);
    ensure!(axis > 0, "it cannot write along the batch axis");
    let first = n.optional(2)?.unwrap_or(n.builder.dim(0)).along(0, update.rank());
    let mut at = first + compose::positions_along(update, axis);
    if n.choice("mode", &[("linear", false), ("circular", true)])? {
        at = compose::floor_mod(at, at.like(&cache.dim(axis)));
    }
    Ok(compose::scatter_elements(cache, axis, at.broadcast_to(&update.shape()), update, None))
}

fn grouped_matmul<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, weights, groups) = (n.input(0)?, n.input(1)?, n.input(2)?);
    let weights = if n.int("transB", 0) != 0 { weights.transpose(&[0, 2, 1]) } else { weights };
    let y = x.widen().unsqueeze(&[1, 2]).matmul(weights.gather(0, groups).widen()).squeeze(&[2]);
    Ok(n.optional(3)?.map_or(y, |bias| y + bias.gather(0, groups).widen()).cast(x.dtype()))
}

fn causal_conv<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, weights, dilation) = (n.input(0)?, n.input(1)?.widen(), n.count("dilation", 1)?);
    let window = Window { dilations: vec![dilation], ..Window::unit(1) };
    window.check(&x.ty(), &[weights.dim(2)])?;
    let history = [x.dim(0), x.dim(1), (weights.dim(2) - 1) * dilation];
    let past = n
        .optional(3)?
        .unwrap_or_else(|| n.builder.full(x.dtype(), &history, 0.0))
        .with_extents(&history);
    let joined = Expr::concat(&[past, x], 2);
    let channels =
        weights.dim(0).as_usize().ok_or_else(|| invalid!("its channels must be fixed"))?;
    let is_gated = n.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    if x.dim(2).is_zero() {
        return Ok(vec![x, past]);
    }
    let y = joined.widen().move_axis(1, 2).conv(weights.transpose(&[2, 1, 0]), window, channels);
    let y = n.optional(2)?.map_or(y, |bias| y + bias.widen());
    let y = if is_gated { y.unary(Unary::Silu) } else { y };
    Ok(vec![y.move_axis(2, 1).cast(x.dtype()), joined.narrow(2, x.dim(2), &history[2])])
}

fn linear_attention<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    // This is a hint about speed.
    n.ignore(&["chunk_size"]);
    let rules = [
        ("gated_delta", [true; 2]),
        ("linear", [false; 2]),
        ("gated", [true, false]),
        ("delta", [false, true]),
    ];
    let (decay, rate) = (n.optional(4)?, n.optional(5)?);
    ensure!(
        n.choice("update_rule", &rules)? == [decay.is_some(), rate.is_some()],
        "its inputs do not fit its rule"
    );
    let (mut query, mut key) =
        (heads(n, 0, "q_num_heads")?.widen(), heads(n, 1, "kv_num_heads")?.widen());
    if let count @ 1.. = n.count("v_num_heads", 0)? {
        (query, key) = (repeat_heads(query, &count.into()), repeat_heads(key, &count.into()));
    }
    let value = split_heads(n.input(2)?.widen(), &key.dim(1));
    let decay = decay.map(|decay| split_heads(decay.cast(key.dtype()), &key.dim(1)).exp());
    let rate = rate.map(|rate| split_heads(rate.cast(key.dtype()), &rate.dim(2)));
    let (dtype, shape) = (n.input(0)?.dtype(), [key.dim(0), key.dim(1), key.dim(3), value.dim(3)]);
    let past =
        n.optional(3)?.unwrap_or_else(|| n.builder.full(dtype, &shape, 0.0)).with_extents(&shape);
    let results =
        compose::scan(n.builder, &query.dim(2), &[past.cast(key.dtype())], |time, state| {
            let row = |x: Expr<'b>| x.gather(2, time).unsqueeze(&[2]);
            let column = |x: Expr<'b>| x.gather(2, time).unsqueeze(&[3]);
            let kept = decay.map_or(state[0], |decay| state[0] * column(decay));
            let written =
                rate.map_or(row(value), |rate| row(rate) * (row(value) - row(key).matmul(kept)));
            let next = kept + column(key) * written;
            let history = (n.output_count > 2).then_some(next);
            let read = compose::grouped_product(row(query), next).squeeze(&[2]);
            Ok::<_, GraphError>([next, read].into_iter().chain(history).collect())
        })?;
    let scale = given_scale(n)
        .map_or_else(|| key.like(&key.dim(3)).sqrt().recip(), |scale| key.like(scale));
    let y = merge_heads(results[1].move_axis(0, 2) * scale).cast(dtype);
    let history = results.get(2).map(|states| states.move_axis(0, 1).cast(past.dtype()));
    Ok([y, results[0].cast(past.dtype())].into_iter().chain(history).collect())
}
