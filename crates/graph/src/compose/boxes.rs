//! Boxes, each given by two opposite corners.

use super::{arg_extreme, write_row};
use crate::{DType, Dim, Error, Expr, Reduction, Result};

/// The intersection over the union of one of `[count, 4]` boxes with each of them.
fn box_overlaps<'b>(boxes: Expr<'b>, index: Expr<'b>) -> Expr<'b> {
    let side = |axis: usize| {
        let (a, b) = (boxes.at(1, axis), boxes.at(1, axis + 2));
        let (low, high) = (a.min(b), a.max(b));
        (high - low, (high.min(high.gather(0, index)) - low.max(low.gather(0, index))).max(0.0))
    };
    let ((height, shared_height), (width, shared_width)) = (side(0), side(1));
    let (area, shared) = (height * width, shared_height * shared_width);
    shared.greater(0.0).select(shared / (area + area.gather(0, index) - shared), 0.0)
}

/// Non-maximum suppression. Its numbers are rank-0.
pub struct Suppression<'b> {
    /// The most boxes to take, an i64.
    pub limit: Expr<'b>,
    /// A box that overlaps a taken one by more than this is removed.
    pub threshold: Expr<'b>,
    /// Whether one that overlaps by exactly the threshold is removed too.
    pub removes_ties: bool,
    /// Only scores above this count.
    pub floor: Expr<'b>,
    /// Where this is positive, a smaller overlap lowers a score by a Gaussian of this width.
    pub sigma: Expr<'b>,
}

impl<'b> Suppression<'b> {
    /// Takes the best of `[count, 4]` boxes again and again. It gives how many it took, then their
    /// i64 indices and their scores, each with zeros up to `room`.
    pub fn apply(&self, boxes: Expr<'b>, scores: Expr<'b>, room: &Dim) -> Result<[Expr<'b>; 3]> {
        let (b, &Suppression { limit, threshold, removes_ties, floor, sigma }) =
            (boxes.builder(), self);
        let goes_on = |count: Expr<'b>, live: Expr<'b>| {
            count.less(limit) & live.reduce(Reduction::Max, &[0]).greater(floor)
        };
        let live = scores.greater(floor).select(scores, f64::NEG_INFINITY);
        let zeros = |dtype| b.full(dtype, &[room.maximum(&Dim::ONE)], 0.0);
        let initial = [b.dim(0), live, zeros(DType::I64), zeros(live.dtype())];
        let results = b.while_loop(goes_on(b.dim(0), live), &initial, |carried| {
            let (count, live) = (carried[0], carried[1]);
            let best = arg_extreme(live, Reduction::Max, 0, false).reshape(&[]);
            let overlap = box_overlaps(boxes, best);
            let decayed =
                live * sigma.greater(0.0).select((overlap * overlap * -0.5 / sigma).exp(), 1.0);
            let is_apart =
                if removes_ties { overlap.less(threshold) } else { overlap.less_equal(threshold) };
            let stays = is_apart & decayed.greater(floor) & b.iota(live.dim(0)).not_equal(best);
            let next = stays.select(decayed, f64::NEG_INFINITY);
            let (taken, taken_scores) = (
                write_row(carried[2], count, best),
                write_row(carried[3], count, live.gather(0, best)),
            );
            Ok::<_, Error>(vec![goes_on(count + 1, next), count + 1, next, taken, taken_scores])
        })?;
        Ok([results[0], results[2], results[3]])
    }
}
