//! Reductions and scans.

use netkiln_graph::{Expr, Reduction, compose, invalid};

use super::{Call, Operator, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("ArgMax", 1, |n| arg_extreme(n, Reduction::Max)),
    one("ArgMin", 1, |n| arg_extreme(n, Reduction::Min)),
    one("CumProd", 26, |n| cumulative(n, Reduction::Product)),
    one("CumSum", 11, |n| cumulative(n, Reduction::Sum)),
    one("LogCumSumExp", 29, log_cumulative_sum_exp),
    one("ReduceL1", 1, |n| reduce(n, |x, axes| x.abs().sum(axes))),
    one("ReduceL2", 1, |n| reduce(n, |x, axes| (real(x) * real(x)).sum(axes).sqrt())),
    one("ReduceLogSum", 1, |n| reduce(n, |x, axes| real(x).sum(axes).ln())),
    one("ReduceLogSumExp", 1, |n| reduce(n, |x, axes| log_sum_exp(real(x), axes))),
    one("ReduceMax", 1, |n| reduce(n, |x, axes| x.reduce(Reduction::Max, axes))),
    one("ReduceMean", 1, |n| reduce(n, |x, axes| x.mean(axes))),
    one("ReduceMin", 1, |n| reduce(n, |x, axes| x.reduce(Reduction::Min, axes))),
    one("ReduceProd", 1, |n| reduce(n, |x, axes| x.reduce(Reduction::Product, axes))),
    one("ReduceSum", 1, |n| reduce(n, |x, axes| x.sum(axes))),
    one("ReduceSumSquare", 1, |n| reduce(n, |x, axes| (x * x).sum(axes))),
];

/// Integers as f64, in which their squares and sums do not wrap.
fn real(x: Expr) -> Expr {
    if x.dtype().is_float() { x } else { x.cast(netkiln_graph::DType::F64) }
}

fn log_sum_exp<'b>(x: Expr<'b>, axes: &[usize]) -> Expr<'b> {
    let greatest = x.reduce(Reduction::Max, axes);
    // Subtracting an infinity from itself would give NaN.
    let shift = greatest.abs().less(f64::INFINITY).select(greatest, 0.0);
    (x - shift).exp().sum(axes).ln() + shift
}

fn reduce<'b>(n: &Call<'_, 'b>, compute: fn(Expr<'b>, &[usize]) -> Expr<'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let mut axes = n.axes(1, x.rank())?.unwrap_or_default();
    if !n.flag("noop_with_empty_axes", false) && axes.is_empty() {
        axes = (0..x.rank()).collect();
    }
    let reduced = compute(x.widen(), &axes).cast(x.dtype());
    Ok(if n.flag("keepdims", true) { reduced } else { reduced.squeeze(&axes) })
}

fn arg_extreme<'b>(n: &Call<'_, 'b>, kind: Reduction) -> Result<Expr<'b>> {
    let (x, axis) = (n.input(0)?, n.axis(0)?);
    let indices = compose::checked_arg_extreme(x, kind, axis, n.flag("select_last_index", false));
    Ok(if n.flag("keepdims", true) { indices } else { indices.squeeze(&[axis]) })
}

fn cumulative<'b>(n: &Call<'_, 'b>, kind: Reduction) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let axis = x.axis(n.known_int(1, "axis")?.ok_or_else(|| invalid!("it has no axis"))?)?;
    Ok(compose::running_totals(x, kind, axis, n.flag("exclusive", false), n.flag("reverse", false)))
}

/// Each prefix has a shift of its own, since one for the whole axis would let the early sums
/// underflow.
fn log_cumulative_sum_exp<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, axis) = (n.input(0)?, n.axis(0)?);
    if x.element_count().is_zero() {
        return Ok(x);
    }
    let rows = x.widen().move_axis(axis, 0);
    let empty =
        n.builder.full(rows.dtype(), rows.shape().get(1..).unwrap_or_default(), f64::NEG_INFINITY);
    let results = compose::scan(n.builder, &rows.dim(0), &[empty], |index, state| {
        let (total, row) = (state[0], rows.gather(0, index));
        let gap = total.not_equal(row).select((total - row).abs(), 0.0);
        Ok::<_, crate::Error>(vec![total.max(row) + (-gap).exp().ln_1p(); 2])
    })?;
    Ok(results[1].move_axis(0, axis).cast(x.dtype()))
}
