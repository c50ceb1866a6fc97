//! The attention operators of the `com.microsoft` domain.

use netkiln_graph::compose::{self, merge_heads, positions_along, split_heads};
use netkiln_graph::{DType, Dim, Expr, ensure};

use super::attention::given_scale;
use super::{Call, Operator, many, one, quantized, window};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    many("Attention", 1, attention),
    many("DecoderMaskedMultiHeadAttention", 1, decoder_step),
    many("MultiHeadAttention", 1, |n| multi_head(n, [3, 4, 5, 6, 8, 9], 10)),
    many("QAttention", 1, quantized_attention),
    one("RotaryEmbedding", 1, rotary_embedding),
];

pub(super) fn head_count(n: &Call) -> Result<Dim> {
    Ok(n.required_int("num_heads")?.into())
}

/// Which keys a mask shows. It has lengths, or ends and then starts, or a flag for each key or each
/// score, perhaps of the longest sequence that there may be.
fn shown_keys<'b>(mask: Expr<'b>, scores: Expr<'b>, past: &Dim) -> Result<Expr<'b>> {
    let (batch, keys) = (scores.dim(0), positions_along(scores, 3));
    let limits = |start: &Dim| mask.cast(DType::I64).narrow(0, start, &batch).along(0, 4);
    Ok(match mask.rank() {
        1 if mask.dim(0) == &batch * 2 => {
            keys.less(limits(&Dim::ZERO)) & keys.greater_equal(limits(&batch))
        }
        // The offsets that follow the lengths only say where packed entries would begin.
        1 if mask.dim(0) == &batch * 3 + 2 => keys.less(limits(&Dim::ZERO)),
        1 => keys.less(mask.with_extent(0, &batch).cast(DType::I64).along(0, 4)),
        2 => mask.greater(0).unsqueeze(&[1, 2]),
        3 => mask.greater(0).unsqueeze(&[1]),
        4 => mask.narrow(2, past, scores.dim(2)).narrow(3, 0, scores.dim(3)).greater(0),
        _ => return Err(Error::Unsupported(format!("a mask of type {}", mask.ty()))),
    })
}

/// Attends with heads whose keys and values begin with `past` cached ones. It gives the scores too.
fn attend<'b>(
    n: &Call<'_, 'b>,
    [query, key, value]: [Expr<'b>; 3],
    past: Dim,
    mask: Option<Expr<'b>>,
    bias: Option<Expr<'b>>,
) -> Result<[Expr<'b>; 2]> {
    let (mut scores, filter) =
        (compose::attention_scores(query, key, given_scale(n)), n.float("mask_filter_value", -1e4));
    if let Some(bias) = bias {
        scores = scores + bias.widen();
    }
    if let Some(mask) = mask {
        scores = scores + shown_keys(mask, scores, &past)?.select(scores.like(0.0), filter);
    }
    if n.flag("unidirectional", false) && !query.dim(2).is_one() {
        let is_earlier = compose::key_distances(scores, n.builder.dim(past)).greater_equal(0);
        scores = is_earlier.select(scores, f64::NEG_INFINITY);
    }
    Ok([merge_heads(scores.softmax(3).matmul(value.widen())), scores]
        .map(|y| y.cast(query.dtype())))
}

/// The cache after a step, and the part of it that is in use. A cache that has room for the longest
/// sequence comes with its `length`.
fn extended<'b>(past: Option<Expr<'b>>, length: Option<&Dim>, new: Expr<'b>) -> [Expr<'b>; 2] {
    let Some(past) = past else { return [new; 2] };
    let Some(length) = length else { return [Expr::concat(&[past, new], 2); 2] };
    let used = Expr::concat(&[past.narrow(2, 0, length), new], 2);
    [Expr::concat(&[used, past.narrow(2, used.dim(2), past.dim(2) - used.dim(2))], 2), used]
}

/// An input that says how much of such a cache is in use, which its room bounds.
fn used_length(n: &Call, index: usize, room: Dim) -> Result<Option<Dim>> {
    let Some(given) = n.optional(index)?.map(|it| it.cast(DType::I64)) else { return Ok(None) };
    let reach = n.interface.reach(&room);
    n.interface.size(given.min(&reach), "past_length").map(Some)
}

/// GPT-NeoX's rotation, for heads whose first position is `start`.
fn rotate_in_place<'b>(n: &Call<'_, 'b>, x: Expr<'b>, start: &Dim) -> Result<Expr<'b>> {
    let turned = Some(n.count("rotary_embedding_dim", 0)?).filter(|&count| count > 0);
    let (b, pairs) = (n.builder, turned.map_or(x.dim(3), Dim::from).floor_div(&2.into()));
    let speeds = (b.iota(&pairs).cast(DType::F32) / &pairs * -1e4_f64.ln()).exp();
    let angles = (b.iota(x.dim(2)) + start).cast(DType::F32).unsqueeze(&[1]) * speeds;
    Ok(compose::rotate_pairs(x, angles.cos(), angles.sin(), false))
}

/// Attention over queries, keys and values that lie side by side, with one cache for the keys and
/// the values.
fn self_attention<'b>(
    n: &Call<'_, 'b>,
    joined: Expr<'b>,
    rest: [Option<Expr<'b>>; 3],
) -> Result<Vec<Expr<'b>>> {
    let ([mask, past, bias], heads) = (rest, head_count(n)?);
    let sizes = n
        .ints("qkv_hidden_sizes")
        .map_or(vec![joined.dim(2).floor_div(&3.into()); 3], window::dims);
    ensure!(sizes.len() == 3, "its qkv_hidden_sizes must have three entries");
    let parts = compose::split(joined, 2, &sizes);
    let [mut query, mut key, value] = [0, 1, 2].map(|index| split_heads(parts[index], &heads));
    let (room, is_shared) =
        (past.map_or(Dim::ZERO, |past| past.dim(3)), n.flag("past_present_share_buffer", false));
    let length = match past.filter(|_| is_shared) {
        Some(_) if n.inputs.len() != 7 => {
            return Err(Error::Unsupported("a shared buffer without its length".to_owned()));
        }
        Some(_) => used_length(n, 6, room.clone())?,
        None => None,
    };
    let start = length.clone().unwrap_or(room);
    n.ignore(&["rotary_embedding_dim"]);
    if n.flag("do_rotary", false) {
        (query, key) = (rotate_in_place(n, query, &start)?, rotate_in_place(n, key, &start)?);
    }
    let cached = |index, new| extended(past.map(|past| past.at(0, index)), length.as_ref(), new);
    let ([keys, key], [values, value]) = (cached(0, key), cached(1, value));
    let [y, _] = attend(n, [query, key, value], start, mask, bias)?;
    Ok([y]
        .into_iter()
        .chain((n.output_count > 1).then(|| Expr::stack(&[keys, values], 0)))
        .collect())
}

fn attention<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    n.refuse_inputs_from(7)?;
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

fn decoder_step<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    // These restate which inputs and outputs there are.
    n.ignore(&["output_qk", "past_present_share_buffer"]);
    multi_head(n, [10, 3, 4, 5, 7, 9], 11)
}

/// In a beam search, each cached position of an entry may be held by another beam of its batch.
fn from_beams<'b>(used: Expr<'b>, sources: Expr<'b>, past: &Dim) -> Expr<'b> {
    let firsts = positions_along(sources, 0) * &sources.dim(1);
    let entries = (firsts + sources.cast(DType::I64)).narrow(2, 0, past);
    let (cached, new) = (used.narrow(2, 0, past), used.narrow(2, past, used.dim(2) - past));
    let entries = entries.reshape(&[used.dim(0), Dim::ONE, past.clone(), Dim::ONE]);
    let picked = compose::gather_elements(cached, 0, entries.broadcast_to(&cached.shape()));
    Expr::concat(&[picked, new], 2)
}

/// `at` has the positions of the projections' bias, the mask, the scores' bias, the cached keys,
/// their length and their beams, among `count` inputs.
fn multi_head<'b>(n: &Call<'_, 'b>, at: [usize; 6], count: usize) -> Result<Vec<Expr<'b>>> {
    n.refuse_inputs_from(count)?;
    let [bias, mask, scores_bias, cache, length, beams] = at;
    let (query, heads, bias) = (n.input(0)?, head_count(n)?, n.optional(bias)?);
    let unpacked = |x: Expr<'b>, index: usize| x.at(3, index).transpose(&[0, 2, 1, 3]);
    let given = match n.optional(1)? {
        None if query.rank() == 3 => {
            let width = query.dim(2).floor_div(&3.into());
            [0, 1, 2].map(|index| query.narrow(2, &width * index, &width))
        }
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
    let pasts = [n.optional(cache)?, n.optional(cache + 1)?];
    let length = pasts[0].map_or(Ok(None), |past| used_length(n, length, past.dim(2)))?;
    let [[keys, mut key], [values, mut value]] =
        [0, 1].map(|side| extended(pasts[side], length.as_ref(), parts[side + 1]));
    let past = key.dim(2) - parts[1].dim(2);
    if let Some(sources) = n.optional(beams)?.filter(|_| pasts[0].is_some()) {
        (key, value) = (from_beams(key, sources, &past), from_beams(value, sources, &past));
    }
    // A mask may have room for the longest sequence too.
    let fitted = |mask: Expr<'b>| match mask.rank() {
        2 if length.is_some() => mask.narrow(1, 0, key.dim(2)),
        _ => mask,
    };
    let mask = n.optional(mask)?.map(fitted);
    let [y, scores] = attend(n, [parts[0], key, value], past, mask, n.optional(scores_bias)?)?;
    Ok(vec![y, keys, values, scores])
}

/// Rotates heads by the rows of two tables that `[batch, sequence]` positions pick.
pub(super) fn rotated<'b>(
    x: Expr<'b>,
    tables: [Expr<'b>; 2],
    positions: Expr<'b>,
    interleaved: bool,
) -> Expr<'b> {
    let [cos, sin] = tables.map(|table| table.gather(0, positions).unsqueeze(&[1]));
    compose::rotate_pairs(x, cos, sin, interleaved)
}

fn rotary_embedding<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    // ONNX Runtime never applies the scale, and the flag only lifts a check of the length.
    n.ignore(&["is_packed_batching", "scale"]);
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
