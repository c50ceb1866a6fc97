//! `GroupQueryAttention`, with the forms that its cache can have.

use netkiln_graph::compose::{self, merge_heads, positions_along, split_heads};
use netkiln_graph::{DType, Dim, Expr, ensure};

use super::attention::given_scale;
use super::fused_attention::{head_count, rotated};
use super::{Call, Operator, many};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[many("GroupQueryAttention", 1, group_query)];

/// The queries, keys and values, as heads. The first two may have norms of their own.
fn heads<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, heads) = (n.input(0)?, head_count(n)?);
    let groups = Dim::from(n.required_int("kv_num_heads")?);
    let mut parts = match n.optional(1)? {
        Some(key) => vec![
            split_heads(x, &heads),
            split_heads(key, &groups),
            split_heads(n.input(2)?, &groups),
        ],
        None => {
            let all = split_heads(x, &(&heads + &groups * 2));
            compose::split(all, 1, &[heads, groups.clone(), groups])
        }
    };
    let shared = n.float("qk_norm_epsilon", 1e-6) as f32;
    for (index, name) in ["q_norm_epsilon", "k_norm_epsilon"].into_iter().enumerate() {
        let epsilon = n.float(name, shared) as f32;
        if let Some(weight) = n.optional(14 + index)? {
            let normalized = parts[index].widen().normalize(&[3], epsilon, false);
            parts[index] = (normalized * weight.widen()).cast(x.dtype());
        }
    }
    Ok(parts)
}

/// How a cache holds its keys or its values.
#[derive(Clone, Copy)]
enum Coding<'b> {
    Real,
    /// Signed bytes, with their scale.
    Bytes(Expr<'b>),
    /// Two codes to a byte, the low one first, and each 8 more than its value.
    Nibbles(Expr<'b>),
}

impl<'b> Coding<'b> {
    fn of(n: &Call<'_, 'b>, attribute: &str, scale: usize, new: Expr) -> Result<Self> {
        let kinds = [("NONE", None), ("PER_TENSOR", Some(false)), ("PER_CHANNEL", Some(true))];
        let bits = n.int("kv_cache_bit_width", 8);
        let Some(is_per_channel) = n.choice(attribute, &kinds)? else { return Ok(Coding::Real) };
        let shape = if is_per_channel { vec![new.dim(1), Dim::ONE, new.dim(3)] } else { vec![] };
        let scale = n.input(scale)?.widen().reshape(&shape);
        match bits {
            8 => Ok(Coding::Bytes(scale)),
            4 => Ok(Coding::Nibbles(scale)),
            _ => Err(Error::Unsupported(format!("kv_cache_bit_width = {bits}"))),
        }
    }

    fn encode(self, x: Expr<'b>) -> Expr<'b> {
        match self {
            Coding::Real => x,
            Coding::Bytes(scale) => (x.widen() / scale).round().cast(DType::I8),
            Coding::Nibbles(scale) => {
                let codes = ((x.widen() / scale).round().clamp(-8.0, 7.0) + 8.0).cast(DType::U8);
                let pairs = x.dim(3).floor_div(&2.into());
                let [low, high] = [0, 1].map(|at| codes.stride(3, at.into(), 2, pairs.clone()));
                low | (high << 4)
            }
        }
    }

    fn decode(self, held: Expr<'b>) -> Expr<'b> {
        match self {
            Coding::Real => held.widen(),
            Coding::Bytes(scale) => held.cast(DType::F32) * scale,
            Coding::Nibbles(scale) => {
                let shape = [held.dim(0), held.dim(1), held.dim(2), held.dim(3) * 2];
                let codes = Expr::stack(&[held & 15, held >> 4], 4).reshape(&shape);
                (codes.cast(DType::F32) - 8.0) * scale
            }
        }
    }
}

/// Where a step lies in each batch entry's sequence. The tensors are `[batch, 1, 1, 1]`.
struct Step<'b> {
    starts: Expr<'b>,
    ends: Expr<'b>,
    total: Dim,
    /// The width of the local window, if the cache holds only the latest positions.
    sliding: Option<i64>,
}

/// A cache after a step.
struct Cache<'b> {
    present: Expr<'b>,
    /// The rows that the step attends to.
    rows: Expr<'b>,
    /// The position of each of those, along the last axis. It is negative where a row holds none.
    positions: Expr<'b>,
}

impl<'b> Step<'b> {
    fn append(&self, past: Option<Expr<'b>>, new: Expr<'b>) -> Cache<'b> {
        let present = match (past, self.sliding) {
            (Some(past), Some(window)) => return self.slide(past, new, window),
            (Some(past), None) => {
                let missing = self.total.maximum(&past.dim(2)) - past.dim(2);
                let grown =
                    past.pad(&[Dim::ZERO; 4], &[Dim::ZERO, Dim::ZERO, missing, Dim::ZERO], 0.0);
                let at = (self.starts + positions_along(new, 2)).broadcast_to(&new.shape());
                compose::scatter_elements(grown, 2, at, new, None)
            }
            (None, _) => new,
        };
        let positions = new.builder().iota(&self.total).along(3, 4);
        Cache { present, rows: present.narrow(2, 0, &self.total), positions }
    }

    /// A full cache drops as many of its oldest rows as leave the window whole.
    fn slide(&self, past: Expr<'b>, new: Expr<'b>, window: i64) -> Cache<'b> {
        let (b, room) = (past.builder(), past.dim(2));
        let dropped = &room - window + 1;
        b.require_at_most(&Dim::ONE, &dropped, || "the cache is smaller than its window".into());
        let oldest =
            |count: Expr<'b>| ((count - &room).max(0) + &dropped - 1) / &dropped * &dropped;
        let (first, rows) = (oldest(self.starts), Expr::concat(&[past, new], 2));
        let row = b.iota(rows.dim(2)).along(3, 4);
        let earlier = (first + row).less(self.starts).select(first + row, -1);
        let positions = row.less(&room).select(earlier, self.starts + row - &room);
        let kept = oldest(self.ends) + positions_along(past, 2);
        let source = kept.less(self.starts).select(kept - first, kept - self.starts + &room);
        let source = source.clamp(0, &(rows.dim(2) - 1)).broadcast_to(&past.shape());
        Cache { present: compose::gather_elements(rows, 2, source), rows, positions }
    }
}

fn group_query<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    n.refuse_inputs_from(17)?;
    let (b, x, mut parts) = (n.builder, n.input(0)?, heads(n)?);
    let (length, total) = (x.dim(1), n.interface.size(n.input(6)?, "total")?);
    let per_entry = |x: Expr<'b>| x.cast(DType::I64).flatten().along(0, 4);
    let (ends, window) = (per_entry(n.input(5)?) + 1, n.int("local_window_size", -1));
    let starts = match n.optional(16)? {
        Some(counts) => ends - per_entry(counts),
        // A first prompt starts at zero, even in the batch entries that are padded.
        None => b.dim(&total).not_equal(&length).with_rank(4).select(ends - &length, 0),
    };
    let sliding = n.flag("sliding_window_cache", false).then_some(window);
    ensure!(sliding.is_none() || window > 0, "a sliding cache needs a local_window_size");
    let step = Step { starts, ends, total, sliding };
    let queries = starts + b.iota(&length).along(2, 4);
    let is_interleaved = n.flag("rotary_interleaved", false);
    if n.flag("do_rotary", false) {
        let (tables, at) = ([n.input(7)?, n.input(8)?], n.optional(9)?);
        let at = at.unwrap_or_else(|| queries.squeeze(&[1, 3]));
        parts[..2].iter_mut().for_each(|x| *x = rotated(*x, tables, at, is_interleaved));
    }
    let cached = |side: usize, attribute: &str| {
        let coding = Coding::of(n, attribute, 12 + side, parts[1 + side])?;
        let cache = step.append(n.optional(3 + side)?, coding.encode(parts[1 + side]));
        Ok::<_, Error>(Cache { rows: coding.decode(cache.rows), ..cache })
    };
    let (keys, values) = (cached(0, "k_quant_type")?, cached(1, "v_quant_type")?);

    let scores = compose::attention_scores(parts[0], keys.rows, given_scale(n));
    let mut scores = compose::soft_cap(scores, n.float("softcap", 0.0));
    if let Some(bias) = n.optional(10)?.map(Expr::widen) {
        let whole = [x.dim(0), bias.dim(1), length.clone(), bias.dim(3)];
        let at = keys.positions.clamp(0, &(bias.dim(3) - 1));
        let at = at.broadcast_to(&[&whole[..3], &[scores.dim(3)]].concat());
        let picked = || compose::gather_elements(bias.broadcast_to(&whole), 3, at);
        scores = scores + if sliding.is_some() { picked() } else { bias };
    }
    let mut is_seen = keys.positions.less(ends);
    if sliding.is_some() {
        is_seen = is_seen & keys.positions.greater_equal(0);
    }
    if n.flag("causal", true) {
        is_seen = is_seen & keys.positions.less_equal(queries);
    }
    if window >= 0 {
        is_seen = is_seen & (queries - keys.positions).less(window);
    }
    let bias = is_seen.select(scores.like(0.0), f64::NEG_INFINITY);
    // A sink is one more score, which takes weight and has no value.
    let smoothing = (n.int("smooth_softmax", -1) == 1).then(|| scores.like(0.0));
    let weights = match n.optional(11)?.or(smoothing) {
        Some(sink) => {
            let column =
                sink.widen().along(1, 4).broadcast_to(&[x.dim(0), scores.dim(1), length, Dim::ONE]);
            Expr::concat(&[scores + bias, column], 3).softmax(3).narrow(3, 0, scores.dim(3))
        }
        None => compose::masked_softmax(scores, bias),
    };
    let y = merge_heads(compose::grouped_product(weights, values.rows)).cast(x.dtype());
    let shown = match (n.int("qk_output", 0), sliding) {
        (0, _) => None,
        (1, None) => Some(is_seen.select(scores, 0.0).cast(x.dtype())),
        (2, None) => Some(weights.cast(x.dtype())),
        (other, _) => return Err(Error::Unsupported(format!("qk_output = {other} here"))),
    };
    Ok([y, keys.present, values.present].into_iter().chain(shown).collect())
}
