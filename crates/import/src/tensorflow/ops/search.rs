//! Finding, ranking and choosing elements.

use netkiln_graph::compose::{self, true_positions};
use netkiln_graph::{DType, Dim, Expr, Op, Reduction};

use super::{Call, Operator, many, one};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("Where", |n| Ok(compose::non_zero(n.input(0)?).transpose(&[1, 0]))),
    many("TopK", "values indices", |n| top_k(n, &n.count("k")?.into())),
    many("TopKV2", "values indices", |n| top_k(n, &n.size(1, "k")?)),
    one("InTopK", |n| in_top_k(n, n.builder.dim(n.count("k")?))),
    one("InTopKV2", |n| in_top_k(n, n.input(2)?.cast(DType::I64))),
    one("LowerBound", |n| rank_among(n, |sorted, value| sorted.less(value))),
    one("UpperBound", |n| rank_among(n, |sorted, value| sorted.less_equal(value))),
    many("ListDiff", "out idx", difference),
    many("Unique UniqueWithCounts", "y idx count", unique),
    many("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3", "", suppress),
    many("NonMaxSuppressionV4", "selected_indices valid_outputs", suppress),
    many("NonMaxSuppressionV5", "selected_indices selected_scores valid_outputs", suppress),
];

fn top_k<'b>(n: &Call<'_, 'b>, k: &Dim) -> Result<Vec<Expr<'b>>> {
    // Sorted results also serve where any order would.
    n.ignore(&["sorted"]);
    let (values, indices) = compose::top_k(n.input(0)?, n.input(0)?.axis(-1)?, k, true);
    Ok(vec![values, indices.cast(n.dtype("index_type", DType::I32)?)])
}

fn in_top_k<'b>(n: &Call<'_, 'b>, k: Expr<'b>) -> Result<Expr<'b>> {
    let (scores, targets) = (n.ranked(0, 2)?, n.ranked(1, 1)?.cast(DType::I64).unsqueeze(&[1]));
    let inside = targets.clamp(0, &(scores.dim(1) - 1));
    let better = scores.greater(compose::gather_elements(scores, 1, inside)).cast(DType::I64).sum(&[1]);
    let is_finite = super::math::is_finite(scores).reduce(Reduction::Min, &[1]);
    Ok((better.less(k) & targets.equal(inside) & is_finite).squeeze(&[1]))
}

fn rank_among<'b>(n: &Call<'_, 'b>, precedes: fn(Expr<'b>, Expr<'b>) -> Expr<'b>) -> Result<Expr<'b>> {
    let before = precedes(n.ranked(0, 2)?.unsqueeze(&[1]), n.ranked(1, 2)?.unsqueeze(&[2]));
    Ok(before.cast(n.dtype("out_type", DType::I32)?).sum(&[2]).squeeze(&[2]))
}

fn difference<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, removed) = (n.ranked(0, 1)?, n.ranked(1, 1)?);
    let kept = true_positions(x.unsqueeze(&[1]).equal(removed).cast(DType::I32).sum(&[1]).flatten().equal(0));
    Ok(vec![x.gather(0, kept), kept.cast(n.dtype("out_idx", DType::I32)?)])
}

/// The distinct elements in the order that they first appear. A stable sort puts each run's first appearance first.
fn unique<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, dtype) = (n.ranked(0, 1)?, n.dtype("out_idx", DType::I32)?);
    let (order, at) = (x.apply(Op::ArgSort { descending: false }), n.builder.iota(x.dim(0)));
    let sorted = x.gather(0, order);
    let run_starts = sorted.not_equal(sorted.gather(0, (at - 1).max(0))).select(at, 0).cumulative(Reduction::Max, 0);
    let first = at.scatter(order, order.gather(0, run_starts), None);
    let kept = true_positions(first.equal(at));
    let groups = (first.equal(at).cast(dtype).cumulative(Reduction::Sum, 0) - 1).gather(0, first);
    let ones = n.builder.full(dtype, &x.shape(), 1.0);
    let counts = n.builder.full(dtype, &kept.shape(), 0.0).scatter(groups, ones, Some(Reduction::Sum.binary()));
    Ok(vec![x.gather(0, kept), groups, counts])
}

/// Takes the best box again and again, and each time removes or lowers the scores of those that overlap it.
fn suppress<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (b, boxes, scores) = (n.builder, n.ranked(0, 2)?.widen(), n.ranked(1, 1)?);
    let given = |index: usize, default: f64| match n.input(index) {
        Ok(x) => x.cast(boxes.dtype()),
        Err(_) => boxes.like(default),
    };
    let (threshold, floor) = (given(3, n.float("iou_threshold", 0.5)), given(4, f64::NEG_INFINITY));
    let (sigma, is_padded) = (given(5, 0.0), n.flag("pad_to_max_output_size", false));
    let limit = n.input(2)?.cast(DType::I64).min(&scores.dim(0)).max(0);
    let room = if is_padded { n.size(2, "selected")? } else { limit.range().1.into() };
    let goes_on =
        |count: Expr<'b>, live: Expr<'b>| count.less(limit) & live.reduce(Reduction::Max, &[0]).greater(floor);
    let live = scores.widen().greater(floor).select(scores.widen(), f64::NEG_INFINITY);
    let zeros = |dtype| b.full(dtype, &[room.maximum(&Dim::ONE)], 0.0);
    let initial = [b.dim(0), live, zeros(DType::I32), zeros(live.dtype())];
    let results = b.while_loop(goes_on(b.dim(0), live), &initial, |carried| {
        let (count, live) = (carried[0], carried[1]);
        let best = compose::arg_extreme(live, Reduction::Max, 0, false).reshape(&[]);
        let overlap = compose::box_overlaps(boxes, best);
        let decayed = live * sigma.greater(0.0).select((overlap * overlap * -0.5 / sigma).exp(), 1.0);
        let is_apart = overlap.less_equal(threshold) | sigma.greater(0.0);
        let stays = is_apart & decayed.greater(floor) & b.iota(live.dim(0)).not_equal(best);
        let next = stays.select(decayed, f64::NEG_INFINITY);
        let chosen = compose::write_row(carried[2], count, best.cast(DType::I32));
        let chosen_scores = compose::write_row(carried[3], count, live.gather(0, best));
        Ok::<_, Error>(vec![goes_on(count + 1, next), count + 1, next, chosen, chosen_scores])
    })?;
    let length = if is_padded { room.clone() } else { b.size(results[0].clamp(0, &room), "selected", 0)? };
    let mut outputs = vec![results[2].narrow(0, 0, &length), results[0].cast(DType::I32)];
    if n.node.op == "NonMaxSuppressionV5" {
        outputs.insert(1, results[3].narrow(0, 0, &length).cast(scores.dtype()));
    }
    Ok(outputs)
}
