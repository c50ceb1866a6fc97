//! Finding, ranking and choosing elements.

use netkiln_graph::compose::{self, Suppression, true_positions};
use netkiln_graph::{DType, Dim, Expr, Reduction};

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
    many("Unique", "y idx", |n| unique(n).map(|[values, groups, _]| vec![values, groups])),
    many("UniqueWithCounts", "y idx count", |n| unique(n).map(Vec::from)),
    many("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3", "", suppress),
    many(
        "CombinedNonMaxSuppression",
        "nmsed_boxes nmsed_scores nmsed_classes valid_detections",
        suppress_classes,
    ),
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
    let better =
        scores.greater(compose::gather_elements(scores, 1, inside)).cast(DType::I64).sum(&[1]);
    let is_finite = super::math::is_finite(scores).reduce(Reduction::Min, &[1]);
    Ok((better.less(k) & targets.equal(inside) & is_finite).squeeze(&[1]))
}

fn rank_among<'b>(
    n: &Call<'_, 'b>,
    precedes: fn(Expr<'b>, Expr<'b>) -> Expr<'b>,
) -> Result<Expr<'b>> {
    let before = precedes(n.ranked(0, 2)?.unsqueeze(&[1]), n.ranked(1, 2)?.unsqueeze(&[2]));
    Ok(before.cast(n.dtype("out_type", DType::I32)?).sum(&[2]).squeeze(&[2]))
}

fn difference<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, removed) = (n.ranked(0, 1)?, n.ranked(1, 1)?);
    let kept = true_positions(
        x.unsqueeze(&[1]).equal(removed).cast(DType::I32).sum(&[1]).flatten().equal(0),
    );
    Ok(vec![x.gather(0, kept), kept.cast(n.dtype("out_idx", DType::I32)?)])
}

fn unique<'b>(n: &Call<'_, 'b>) -> Result<[Expr<'b>; 3]> {
    let (x, dtype) = (n.ranked(0, 1)?, n.dtype("out_idx", DType::I32)?);
    let [firsts, groups, counts] = compose::unique(x, 0, false)?;
    Ok([x.gather(0, firsts), groups.cast(dtype), counts.cast(dtype)])
}

fn suppress<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (b, boxes, scores) = (n.builder, n.ranked(0, 2)?.widen(), n.ranked(1, 1)?);
    // Each version of the operator takes more of these as inputs.
    let given = |index, default: f64| {
        n.optional(index).map(|x| x.map_or(boxes.like(default), |x| x.cast(boxes.dtype())))
    };
    let (floor, sigma) = (given(4, f64::NEG_INFINITY)?, given(5, 0.0)?);
    // Soft suppression removes no box outright.
    let threshold =
        sigma.less_equal(0.0).select(given(3, n.float("iou_threshold", 0.5))?, f64::INFINITY);
    let is_padded = n.flag("pad_to_max_output_size", false);
    let limit = n.input(2)?.cast(DType::I64).min(&scores.dim(0)).max(0);
    let room = if is_padded { n.size(2, "selected")? } else { limit.range().1.into() };
    let suppression = Suppression { limit, threshold, removes_ties: false, floor, sigma };
    let [count, taken, kept] = suppression.apply(boxes, scores.widen(), &room)?;
    let length =
        if is_padded { room.clone() } else { b.size(count.clamp(0, &room), "selected", 0)? };
    let mut outputs = vec![taken.narrow(0, 0, &length).cast(DType::I32), count.cast(DType::I32)];
    if n.node.op == "NonMaxSuppressionV5" {
        outputs.insert(1, kept.narrow(0, 0, &length).cast(scores.dtype()));
    }
    Ok(outputs)
}

/// Suppresses each image's classes apart, and then keeps the image's best boxes. Zeros fill the
/// rest.
fn suppress_classes<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (b, boxes, scores, removed) =
        (n.builder, n.ranked(0, 4)?, n.ranked(1, 3)?, f64::NEG_INFINITY);
    let (each, total, classes) = (n.size(2, "selected")?, n.size(3, "detections")?, scores.dim(2));
    let total =
        if n.flag("pad_per_class", false) { total.minimum(&(&each * &classes)) } else { total };
    let room = each.minimum(&scores.dim(1)).maximum(&Dim::ONE);
    let (limit, sigma) = (b.dim(each.minimum(&room)), scores.like(0.0));
    let suppression = Suppression {
        limit,
        threshold: n.input(4)?,
        removes_ties: false,
        floor: n.input(5)?,
        sigma,
    };
    let found = compose::scan(b, &(scores.dim(0) * &classes), &[], |row, _| {
        let (image, class) = (row / &classes, row % &classes);
        // All the classes may share one set of boxes.
        let own = boxes.gather(0, image).gather(1, class.min(&(boxes.dim(2) - 1)));
        let [count, taken, kept] =
            suppression.apply(own, scores.gather(0, image).gather(1, class), &room)?;
        Ok::<_, Error>(vec![b.iota(&room).less(count).select(kept, removed), own.gather(0, taken)])
    })?;

    let candidates = &classes * &room;
    let spare = total.maximum(&candidates) - &candidates;
    let ranked = found[0].reshape(&[scores.dim(0), candidates.clone()]).pad(
        &[Dim::ZERO; 2],
        &[Dim::ZERO, spare],
        removed,
    );
    let (best, at) = compose::top_k(ranked, 1, &total, true);
    let (is_valid, at) = (best.greater(removed), at.min(&(&candidates - 1)));
    let all = found[1].reshape(&[scores.dim(0) * &candidates, 4.into()]);
    let chosen = all.gather(0, compose::positions_along(at, 0) * &candidates + at);
    Ok(vec![
        is_valid
            .unsqueeze(&[2])
            .select(if n.flag("clip_boxes", true) { chosen.clamp(0.0, 1.0) } else { chosen }, 0.0),
        is_valid.select(best, 0.0),
        is_valid.select((at / &room).cast(DType::F32), 0.0),
        is_valid.cast(DType::I32).sum(&[1]).squeeze(&[1]),
    ])
}
