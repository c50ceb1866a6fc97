//! Boxes, each given by two opposite corners.

use crate::Expr;

/// The intersection over the union of one of `[count, 4]` boxes with each of them.
pub fn box_overlaps<'b>(boxes: Expr<'b>, index: Expr<'b>) -> Expr<'b> {
    let side = |axis: usize| {
        let (a, b) = (boxes.at(1, axis), boxes.at(1, axis + 2));
        let (low, high) = (a.min(b), a.max(b));
        (high - low, (high.min(high.gather(0, index)) - low.max(low.gather(0, index))).max(0.0))
    };
    let ((height, shared_height), (width, shared_width)) = (side(0), side(1));
    let (area, shared) = (height * width, shared_height * shared_width);
    shared.greater(0.0).select(shared / (area + area.gather(0, index) - shared), 0.0)
}
