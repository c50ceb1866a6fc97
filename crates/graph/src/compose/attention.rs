//! The parts of attention. Heads are laid out as `[batch, heads, sequence, size]`.

use crate::{Dim, Expr, Reduction};

/// `[batch, sequence, heads * size]` as heads.
pub fn split_heads<'b>(x: Expr<'b>, heads: &Dim) -> Expr<'b> {
    x.reshape(&[x.dim(0), x.dim(1), heads.clone(), x.dim(2).floor_div(heads)])
        .transpose(&[0, 2, 1, 3])
}

/// Heads as `[batch, sequence, heads * size]`.
pub fn merge_heads(x: Expr) -> Expr {
    x.transpose(&[0, 2, 1, 3]).reshape(&[x.dim(0), x.dim(2), x.dim(1) * x.dim(3)])
}

/// Repeats each head in place until there are `heads`.
pub fn repeat_heads<'b>(x: Expr<'b>, heads: &Dim) -> Expr<'b> {
    if x.dim(1) == *heads {
        return x;
    }
    let spread = [x.dim(0), x.dim(1), heads.floor_div(&x.dim(1)), x.dim(2), x.dim(3)];
    x.unsqueeze(&[2]).broadcast_to(&spread).reshape(&[x.dim(0), heads.clone(), x.dim(2), x.dim(3)])
}

/// Multiplies each head of `x` by the head of `shared` that serves its group, without copying
/// `shared`.
pub fn grouped_product<'b>(x: Expr<'b>, shared: Expr<'b>) -> Expr<'b> {
    let (heads, groups) = (x.dim(1), shared.dim(1));
    if heads == groups {
        return x.matmul(shared);
    }
    let rows = heads.floor_div(&groups) * x.dim(2);
    x.reshape(&[x.dim(0), groups, rows, x.dim(3)]).matmul(shared).reshape(&[
        x.dim(0),
        heads,
        x.dim(2),
        shared.dim(3),
    ])
}

/// Each query's product with each key.
pub fn attention_scores<'b>(query: Expr<'b>, key: Expr<'b>, scale: Option<f64>) -> Expr<'b> {
    let scores = grouped_product(query.widen(), key.widen().transpose(&[0, 1, 3, 2]));
    scores
        * scale
            .map_or_else(|| scores.like(&query.dim(3)).sqrt().recip(), |scale| scores.like(scale))
}

/// Squeezes scores smoothly into `-cap..cap`, unless the cap is zero.
pub fn soft_cap(scores: Expr, cap: f64) -> Expr {
    if cap > 0.0 { (scores / cap).tanh() * cap } else { scores }
}

/// How far each key lies before each query, where the first query is at `offset`: one number, or
/// one a batch entry.
pub fn key_distances<'b>(scores: Expr<'b>, offset: Expr<'b>) -> Expr<'b> {
    super::positions_along(scores, 2) + offset.along(0, 4) - super::positions_along(scores, 3)
}

/// The softmax of `scores + bias` along the last axis, but zeros for a row whose bias hides every
/// key.
pub fn masked_softmax<'b>(scores: Expr<'b>, bias: Expr<'b>) -> Expr<'b> {
    let is_seeing = bias.with_rank(4).reduce(Reduction::Max, &[3]).not_equal(f64::NEG_INFINITY);
    is_seeing.select((scores + bias).softmax(3), 0.0)
}

/// Rotates pairs among the first features of each head. `cos` and `sin` have an entry for each
/// pair.
///
/// A pair is two neighbours if `interleaved`, and otherwise a feature from each half.
pub fn rotate_pairs<'b>(x: Expr<'b>, cos: Expr<'b>, sin: Expr<'b>, interleaved: bool) -> Expr<'b> {
    let pairs = cos.dim(cos.rank().saturating_sub(1));
    let parts = rotated_halves(x.widen().narrow(3, 0, &pairs * 2), cos, sin, interleaved);
    let joined = if interleaved {
        Expr::stack(&parts, 4).reshape(&[&x.shape()[..x.rank().min(3)], &[&pairs * 2]].concat())
    } else {
        Expr::concat(&parts, 3)
    };
    Expr::concat(&[joined.cast(x.dtype()), x.narrow(3, &pairs * 2, x.dim(3) - &pairs * 2)], 3)
}

/// The first and the second members of the pairs along the last axis of `x`, once they are rotated
/// as [`rotate_pairs`] says.
pub fn rotated_halves<'b>(
    x: Expr<'b>,
    cos: Expr<'b>,
    sin: Expr<'b>,
    interleaved: bool,
) -> [Expr<'b>; 2] {
    let (pairs, last) = (cos.dim(cos.rank().saturating_sub(1)), x.rank().saturating_sub(1));
    let (second, step) = if interleaved { (Dim::ONE, 2) } else { (pairs.clone(), 1) };
    let [a, b] = [Dim::ZERO, second].map(|start| x.stride(last, start, step, pairs.clone()));
    let (cos, sin) = (cos.widen(), sin.widen());
    [a * cos - b * sin, a * sin + b * cos]
}
