//! Finding elements, and results whose size the data decides.

use super::{gather_elements, positions_along, scan};
use crate::{Binary, DType, Dim, Error, Expr, Op, Reduction, Result};

/// The first or last index of the greatest or least element along an axis, which stays. NaN beats
/// every number.
pub fn arg_extreme(x: Expr, kind: Reduction, axis: usize, last: bool) -> Expr {
    let mut is_best = x.equal(x.reduce(kind, &[axis]));
    if x.dtype().is_float() {
        is_best = is_best | x.not_equal(x);
    }
    let positions = positions_along(x, axis);
    if last {
        is_best.select(positions, 0).reduce(Reduction::Max, &[axis])
    } else {
        is_best.select(positions, &(x.dim(axis) - 1)).reduce(Reduction::Min, &[axis])
    }
}

/// As [`arg_extreme`], for an index that the model goes on to use: an empty axis, which has none,
/// is a fault.
pub fn checked_arg_extreme(x: Expr, kind: Reduction, axis: usize, last: bool) -> Expr {
    x.builder().require_at_most(&Dim::ONE, &x.dim(axis), || {
        "an empty axis has no extreme element".to_owned()
    });
    arg_extreme(x, kind, axis, last)
}

/// The `k` largest or smallest elements along an axis, in order, and their indices. Ties go to the
/// lower index.
pub fn top_k<'b>(x: Expr<'b>, axis: usize, k: &Dim, largest: bool) -> (Expr<'b>, Expr<'b>) {
    let last = x.rank().saturating_sub(1);
    let order = x.move_axis(axis, last).apply(Op::ArgSort { descending: largest });
    let indices = order.narrow(last, 0, k).move_axis(last, axis);
    (gather_elements(x, axis, indices), indices)
}

/// The ascending positions at which a boolean vector holds.
pub fn true_positions(mask: Expr) -> Expr {
    let (b, length, ones) = (mask.builder(), mask.dim(0), mask.cast(DType::I64));
    b.attempt(|| {
        let count = b.size(ones.sum(&[0]), "count", 0)?;
        // Each true element goes to its rank among them, and the others to a spare slot at the end.
        let slots = mask.select(ones.cumulative(Reduction::Sum, 0) - 1, &count);
        Ok(b.full(DType::I64, &[&count + 1], 0.0)
            .scatter(slots, b.iota(length), None)
            .narrow(0, 0, count))
    })
}

/// The coordinates of the elements that are not zero, as `[rank, count]`.
pub fn non_zero(x: Expr) -> Expr {
    let positions = true_positions(x.cast(DType::Bool).flatten());
    let shape = x.shape();
    let coordinate = |axis: usize| positions / &Dim::product(&shape[axis + 1..]) % &shape[axis];
    match shape.len() {
        0 => x.builder().full(DType::I64, &[Dim::ZERO, positions.dim(0)], 0.0),
        rank => Expr::stack(&(0..rank).map(coordinate).collect::<Vec<_>>(), 0),
    }
}

/// How many of `start, start + step, ..` come before `limit`, as an i64.
pub fn range_length<'b>(start: Expr<'b>, limit: Expr<'b>, step: Expr<'b>) -> Expr<'b> {
    if start.dtype().is_float() && [start, limit, step].iter().any(|x| x.as_dims().is_none()) {
        return ((limit.widen() - start.widen()) / step.widen()).ceil().cast(DType::I64).max(0);
    }
    let [start, limit, step] = [start, limit, step].map(|x| x.cast(DType::I64));
    let distance = step.less(0).select(start - limit, limit - start).max(0);
    (distance + step.abs() - 1) / step.abs()
}

/// The distinct slices of `x` along an axis, sorted or else as they first appear. It gives three
/// i64 vectors: where each first appears, which of them each slice of `x` is, and how often each
/// appears.
pub fn unique(x: Expr, axis: usize, is_sorted: bool) -> Result<[Expr; 3]> {
    let (b, length, slices) = (x.builder(), x.dim(axis), x.move_axis(axis, 0));
    let width = (1..x.rank()).fold(Dim::ONE, |width, axis| width * slices.dim(axis));
    let (rows, at) = (slices.reshape(&[length.clone(), width.clone()]), b.iota(&length));
    let ascending = |keys| Expr::apply(keys, Op::ArgSort { descending: false });
    // Stable sorts from the last column to the first order the rows, with each one's first
    // appearance first.
    let order = scan(b, &width, &[at], |step, order| {
        let keys = rows.gather(1, -step + &(&width - 1)).gather(0, order[0]);
        Ok::<_, Error>(vec![order[0].gather(0, ascending(keys))])
    })?[0];
    let sorted = rows.gather(0, order);
    let differs =
        sorted.not_equal(sorted.gather(0, (at - 1).max(0))).cast(DType::I32).sum(&[1]).flatten();
    let is_first = differs.greater(0) | at.equal(0);
    let mut firsts = order.gather(0, true_positions(is_first));
    let mut groups =
        at.scatter(order, is_first.cast(DType::I64).cumulative(Reduction::Sum, 0) - 1, None);
    if !is_sorted {
        let appearance = ascending(firsts);
        (firsts, groups) = (firsts.gather(0, appearance), ascending(appearance).gather(0, groups));
    }
    let ones = b.full(DType::I64, &[length], 1.0);
    Ok([
        firsts,
        groups,
        b.full(DType::I64, &firsts.shape(), 0.0).scatter(groups, ones, Some(Binary::Add)),
    ])
}
