//! Operators that keep as many elements as the data decides.

use netkiln_graph::compose::{arg_extreme, box_overlaps, scan, true_positions, write_row};
use netkiln_graph::{Binary, DType, Dim, Error, Expr, Op, Reduction};

use super::{Call, Operator, many, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[one("NonMaxSuppression", 10, suppress), many("Unique", 11, unique)];

/// For each image and class, takes the best box again and again, and removes those that overlap it.
fn suppress<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (b, mut boxes, scores, removed) = (n.builder, n.input(0)?, n.input(1)?, f64::NEG_INFINITY);
    if n.flag("center_point_box", false) {
        let (centres, halves) = (boxes.narrow(2, 0, 2), boxes.narrow(2, 2, 2) * 0.5);
        boxes = Expr::concat(&[centres - halves, centres + halves], 2);
    }
    let given = |index, default: Expr<'b>| n.optional(index).map(|x| x.unwrap_or(default).reshape(&[]));
    let limit = given(2, b.dim(0))?.clamp(0, &scores.dim(2));
    let (threshold, floor) = (given(3, boxes.like(0.0))?, given(4, scores.like(removed))?);
    let (classes, room) = (scores.dim(1), Dim::from(limit.range().1.max(1)));
    let rows = scores.greater(floor).select(scores, removed).reshape(&[scores.dim(0) * &classes, scores.dim(2)]);
    let goes_on =
        |count: Expr<'b>, live: Expr<'b>| count.less(limit) & live.reduce(Reduction::Max, &[0]).greater(removed);
    let chosen = scan(b, &rows.dim(0), &[], |row, _| {
        let (boxes, live) = (boxes.gather(0, row / &classes), rows.gather(0, row));
        let initial = [b.dim(0), live, b.full(DType::I64, std::slice::from_ref(&room), -1.0)];
        let results = b.while_loop(goes_on(b.dim(0), live), &initial, |carried| {
            let (count, live) = (carried[0], carried[1]);
            let best = arg_extreme(live, Reduction::Max, 0, false).reshape(&[]);
            let stays = box_overlaps(boxes, best).less_equal(threshold) & b.iota(live.dim(0)).not_equal(best);
            let next = stays.select(live, removed);
            Ok::<_, Error>(vec![goes_on(count + 1, next), count + 1, next, write_row(carried[2], count, best)])
        })?;
        Ok::<_, Error>(vec![results[2]])
    })?[0]
        .flatten();
    let slots = true_positions(chosen.greater_equal(0));
    Ok(Expr::stack(&[slots / &room / &classes, slots / &room % &classes, chosen.gather(0, slots)], 1))
}

fn unique<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (b, has_axis) = (n.builder, n.attribute("axis").is_some());
    let (x, axis) = if has_axis { (n.input(0)?, n.axis(0)?) } else { (n.input(0)?.flatten(), 0) };
    let (length, slices) = (x.dim(axis), x.move_axis(axis, 0));
    let width = (1..x.rank()).fold(Dim::ONE, |width, axis| width * slices.dim(axis));
    let (rows, at) = (slices.reshape(&[length.clone(), width.clone()]), b.iota(&length));
    let ascending = |keys: Expr<'b>| keys.apply(Op::ArgSort { descending: false });
    // Stable sorts from the last column to the first order the rows, with each one's first appearance first.
    let order = scan(b, &width, &[at], |step, order| {
        let keys = rows.gather(1, -step + &(&width - 1)).gather(0, order[0]);
        Ok::<_, Error>(vec![order[0].gather(0, ascending(keys))])
    })?[0];
    let sorted = rows.gather(0, order);
    let differs = sorted.not_equal(sorted.gather(0, (at - 1).max(0))).cast(DType::I32).sum(&[1]).flatten();
    let is_first = differs.greater(0) | at.equal(0);
    let mut firsts = order.gather(0, true_positions(is_first));
    let mut groups = at.scatter(order, is_first.cast(DType::I64).cumulative(Reduction::Sum, 0) - 1, None);
    if !n.flag("sorted", true) {
        let appearance = ascending(firsts);
        (firsts, groups) = (firsts.gather(0, appearance), ascending(appearance).gather(0, groups));
    }
    let ones = b.full(DType::I64, &[length], 1.0);
    let counts = b.full(DType::I64, &firsts.shape(), 0.0).scatter(groups, ones, Some(Binary::Add));
    Ok(vec![x.gather(axis, firsts), firsts, groups, counts])
}
