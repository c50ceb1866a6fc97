//! Operators that keep as many elements as the data decides.

use netkiln_graph::compose::{self, Suppression, scan, true_positions};
use netkiln_graph::{Dim, Error, Expr};

use super::{Call, Operator, many, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] =
    &[one("NonMaxSuppression", 10, suppress), many("Unique", 11, unique)];

/// Each image and class is suppressed by itself.
fn suppress<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (b, mut boxes, scores, removed) = (n.builder, n.input(0)?, n.input(1)?, f64::NEG_INFINITY);
    if n.flag("center_point_box", false) {
        let (centres, halves) = (boxes.narrow(2, 0, 2), boxes.narrow(2, 2, 2) * 0.5);
        boxes = Expr::concat(&[centres - halves, centres + halves], 2);
    }
    let given =
        |index, default: Expr<'b>| n.optional(index).map(|x| x.unwrap_or(default).reshape(&[]));
    let limit = given(2, b.dim(0))?.clamp(0, &scores.dim(2));
    let (threshold, floor) = (given(3, boxes.like(0.0))?, given(4, scores.like(removed))?);
    let (classes, room) = (scores.dim(1), Dim::from(limit.range().1.max(1)));
    let rows = scores.reshape(&[scores.dim(0) * &classes, scores.dim(2)]);
    let suppression =
        Suppression { limit, threshold, removes_ties: false, floor, sigma: scores.like(0.0) };
    let chosen = scan(b, &rows.dim(0), &[], |row, _| {
        let [count, taken, _] =
            suppression.apply(boxes.gather(0, row / &classes), rows.gather(0, row), &room)?;
        Ok::<_, Error>(vec![b.iota(&room).less(count).select(taken, -1)])
    })?[0]
        .flatten();
    let slots = true_positions(chosen.greater_equal(0));
    Ok(Expr::stack(
        &[slots / &room / &classes, slots / &room % &classes, chosen.gather(0, slots)],
        1,
    ))
}

fn unique<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, axis) =
        if n.has("axis") { (n.input(0)?, n.axis(0)?) } else { (n.input(0)?.flatten(), 0) };
    let [firsts, groups, counts] = compose::unique(x, axis, n.flag("sorted", true))?;
    Ok(vec![x.gather(axis, firsts), firsts, groups, counts])
}
