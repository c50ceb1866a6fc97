//! The attention operators of the `com.microsoft` domain.

use netkiln_graph::compose::{self, merge_heads, positions_along, split_heads};
use netkiln_graph::{DType, Dim, Expr, ensure};

use super::attention::{after_past, given_scale};
use super::{Call, Operator, many, one, quantized, window};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    many("Attention", 1, attention),
    many("GroupQueryAttention", 1, group_query),
    many("MultiHeadAttention", 1, multi_head),
    many("QAttention", 1, quantized_attention),
    one("RotaryEmbedding", 1, rotary_embedding),
];

fn head_count(n: &Call) -> Result<Dim> {
    Ok(n.required_int("num_heads")?.into())
}

/// Which keys a mask shows. It has lengths, or ends and then starts, or a flag for each key or each
/// score.
fn shown_keys<'b>(mask: Expr<'b>, scores: Expr<'b>) -> Result<Expr<'b>> {
    let (batch, keys) = (scores.dim(0), positions_along(scores, 3));
    let limits = |start: &Dim| mask.cast(DType::I64).narrow(0, start, &batch).along(0, 4);
    Ok(match mask.rank() {
        1 if mask.dim(0) == &batch * 2 => {
            keys.less(limits(&Dim::ZERO)) & keys.greater_equal(limits(&batch))
        }
        1 => keys.less(mask.with_extent(0, &batch).cast(DType::I64).along(0, 4)),
        2 => mask.greater(0).unsqueeze(&[1, 2]),
        3 => mask.greater(0).unsqueeze(&[1]),
        _ => return Err(Error::Unsupported(format!("a mask of type {}", mask.ty()))),
    })
}

/// Attends with heads whose keys and values begin with `past` cached ones.
fn attend<'b>(
    n: &Call<'_, 'b>,
    [query, key, value]: [Expr<'b>; 3],
    past: Dim,
    mask: Option<Expr<'b>>,
    bias: Option<Expr<'b>>,
) -> Result<Expr<'b>> {
    let (mut scores, filter) =
        (compose::attention_scores(query, key, given_scale(n)), n.float("mask_filter_value", -1e4));
    if let Some(bias) = bias {
        scores = scores + bias.widen();
    }
    if let Some(mask) = mask {
        scores = scores + shown_keys(mask, scores)?.select(scores.like(0.0), filter);
    }
    if n.flag("unidirectional", false) && !query.dim(2).is_one() {
        let is_earlier = compose::key_distances(scores, n.builder.dim(past)).greater_equal(0);
        scores = is_earlier.select(scores, f64::NEG_INFINITY);
    }
    Ok(merge_heads(scores.softmax(3).matmul(value.widen())).cast(query.dtype()))
}

/// Attention over queries, keys and values that lie side by side, with one cache for the keys and
/// the values.
fn self_attention<'b>(
    n: &Call<'_, 'b>,
    joined: Expr<'b>,
    rest: [Option<Expr<'b>>; 3],
) -> Result<Vec<Expr<'b>>> {
    n.only("do_rotary", 0)?;
    n.only("rotary_embedding_dim", 0)?;
    n.only("past_present_share_buffer", 0)?;
    let ([mask, past, bias], heads) = (rest, head_count(n)?);
    let sizes = n
        .ints("qkv_hidden_sizes")
        .map_or(vec![joined.dim(2).floor_div(&3.into()); 3], window::dims);
    ensure!(sizes.len() == 3, "its qkv_hidden_sizes must have three entries");
    let parts = compose::split(joined, 2, &sizes);
    let [query, key, value] = [0, 1, 2].map(|index| split_heads(parts[index], &heads));
    let cached =
        |index: usize, x: Expr<'b>| past.map_or(x, |past| Expr::concat(&[past.at(0, index), x], 2));
    let (key, value) = (cached(0, key), cached(1, value));
    let y = attend(n, [query, key, value], past.map_or(Dim::ZERO, |past| past.dim(3)), mask, bias)?;
    Ok([y].into_iter().chain((n.output_count > 1).then(|| Expr::stack(&[key, value], 0))).collect())
}

fn attention<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    n.refuse_inputs_from(6)?;
    let joined = n.plus_optional(n.input(0)?.matmul(n.input(1)?), 2)?;
    self_attention(n, joined, [n.optional(3)?, n.optional(4)?, n.optional(5)?])
}

fn quantized_attention<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let sums = quantized::scaled_product(
        quantized::product_operands(n, [0, 6, 1, 7])?,
        [n.input(3)?, n.input(4)?],
    );
    let joined = sums.real().cast(n.input(2)?.dtype()) + n.input(2)?;
    self_attention(n, joined, [n.optional(5)?, n.optional(8)?, None])
}

fn multi_head<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    n.refuse_inputs_from(8)?;
    let (query, heads, bias) = (n.input(0)?, head_count(n)?, n.optional(3)?);
    let unpacked = |x: Expr<'b>, index: usize| x.at(3, index).transpose(&[0, 2, 1, 3]);
    let given = match n.optional(1)? {
        None => [0, 1, 2].map(|index| unpacked(query, index)),
        Some(pairs) if pairs.rank() == 5 => [query, unpacked(pairs, 0), unpacked(pairs, 1)],
        Some(key) => [query, key, n.input(2)?],
    };
    // Keys and values that come as heads were projected by an earlier step, which added their bias.
    let is_projected = n.optional(1)?.is_some_and(|key| key.rank() == 4);
    let mut parts = given.map(|x| if x.rank() == 3 { split_heads(x, &heads) } else { x });
    let width = &heads * parts[0].dim(3);
    for (index, x) in parts.iter_mut().enumerate().take(if is_projected { 1 } else { 3 }) {
        if let Some(bias) = bias {
            *x = *x
                + bias.narrow(0, &width * index, &heads * x.dim(3)).reshape(&[
                    heads.clone(),
                    Dim::ONE,
                    x.dim(3),
                ]);
        }
    }
    let (key, value) = (after_past(n, 6, parts[1])?, after_past(n, 7, parts[2])?);
    let past = key.dim(2) - parts[1].dim(2);
    Ok(vec![attend(n, [parts[0], key, value], past, n.optional(4)?, n.optional(5)?)?, key, value])
}

/// Rotates heads by the rows of two tables that `[batch, sequence]` positions pick.
fn rotated<'b>(
    x: Expr<'b>,
    tables: [Expr<'b>; 2],
    positions: Expr<'b>,
    interleaved: bool,
) -> Expr<'b> {
    let [cos, sin] = tables.map(|table| table.gather(0, positions).unsqueeze(&[1]));
    compose::rotate_pairs(x, cos, sin, interleaved)
}

fn rotary_embedding<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    n.only("is_packed_batching", 0)?;
    if n.float("scale", 1.0) != 1.0 {
        return Err(Error::Unsupported("a scale other than 1".to_owned()));
    }
    let (x, positions, mut tables) = (n.input(0)?, n.input(1)?, [n.input(2)?, n.input(3)?]);
    if let turned @ 1.. = n.count("rotary_embedding_dim", 0)? {
        tables = tables.map(|table| table.narrow(1, 0, turned / 2));
    }
    let heads = match n.count("num_heads", 0)? {
        _ if x.rank() == 4 => x,
        0 => split_heads(x, &x.dim(2).floor_div(&(tables[0].dim(1) * 2))),
        count => split_heads(x, &count.into()),
    };
    let is_offset = positions.rank() < 2;
    let positions = if is_offset {
        (positions.reshape(&[]) + n.builder.iota(heads.dim(2))).with_rank(2)
    } else {
        positions
    };
    let y = rotated(heads, tables, positions, n.flag("interleaved", false));
    Ok(if x.rank() == 4 { y } else { merge_heads(y) })
}

fn group_query<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    n.refuse_inputs_from(12)?;
    n.only("qk_output", 0)?;
    n.only("causal", 1)?;
    n.only("sliding_window_cache", 0)?;
    n.choice("k_quant_type", &[("NONE", ())])?;
    n.choice("v_quant_type", &[("NONE", ())])?;
    // These concern only the inputs that are refused.
    n.ignore(&["kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"]);
    let (b, x, heads, groups) =
        (n.builder, n.input(0)?, head_count(n)?, Dim::from(n.required_int("kv_num_heads")?));
    let mut parts = match n.optional(1)? {
        Some(key) => vec![
            split_heads(x, &heads),
            split_heads(key, &groups),
            split_heads(n.input(2)?, &groups),
        ],
        None => compose::split(
            split_heads(x, &(&heads + &groups * 2)),
            1,
            &[heads, groups.clone(), groups],
        ),
    };
    let (length, total) = (x.dim(1), n.interface.size(n.input(6)?, "total")?);
    let ends = n.input(5)?.cast(DType::I64).flatten() + 1;
    // A first prompt starts at zero, even in the batch entries that are padded.
    let starts = b.dim(&total).not_equal(&length).select(ends - &length, 0);
    let positions = starts.unsqueeze(&[1]) + b.iota(&length);
    let is_interleaved = n.flag("rotary_interleaved", false);
    if n.flag("do_rotary", false) {
        let (tables, positions) = ([n.input(7)?, n.input(8)?], n.optional(9)?.unwrap_or(positions));
        parts[..2].iter_mut().for_each(|x| *x = rotated(*x, tables, positions, is_interleaved));
    }
    let cache = |past: Option<Expr<'b>>, new: Expr<'b>| {
        let Some(past) = past else { return new };
        let growth = [Dim::ZERO, Dim::ZERO, total.maximum(&past.dim(2)) - past.dim(2), Dim::ZERO];
        let at = positions.unsqueeze(&[1, 3]).broadcast_to(&new.shape());
        compose::scatter_elements(past.pad(&[Dim::ZERO; 4], &growth, 0.0), 2, at, new, None)
    };
    let (key, value) = (cache(n.optional(3)?, parts[1]), cache(n.optional(4)?, parts[2]));
    let scores = compose::attention_scores(parts[0], key.narrow(2, 0, &total), given_scale(n));
    let scores = n.plus_optional(compose::soft_cap(scores, n.float("softcap", 0.0)), 10)?;
    let distances = compose::key_distances(scores, starts);
    let mut is_seen =
        distances.greater_equal(0) & positions_along(scores, 3).less(ends.along(0, 4));
    if let size @ 0.. = n.int("local_window_size", -1) {
        is_seen = is_seen & distances.less(size);
    }
    let bias = is_seen.select(scores.like(0.0), f64::NEG_INFINITY);
    // A sink is one more score, which takes weight and has no value.
    let smoothing = (n.int("smooth_softmax", -1) == 1).then(|| scores.like(0.0));
    let weights = match n.optional(11)?.or(smoothing) {
        Some(sink) => {
            let column =
                sink.widen().along(1, 4).broadcast_to(&[x.dim(0), scores.dim(1), length, Dim::ONE]);
            Expr::concat(&[scores + bias, column], 3).softmax(3).narrow(3, 0, &total)
        }
        None => compose::masked_softmax(scores, bias),
    };
    let y = compose::grouped_product(weights, value.narrow(2, 0, &total).widen());
    Ok(vec![merge_heads(y).cast(x.dtype()), key, value])
}
