//! Moves transposes later, until they meet their inverses. The builder cancels those that meet.
//!
//! This is what makes a channels-first network run channels-last from its first convolution to its
//! last.

use netkiln_graph::{Dim, Expr, Op, inverse_order, permute};

use crate::site::{Outcome, Rule, Site, Skip, producer, require};

/// The operand and order of a transpose.
fn transposed(y: Expr) -> Option<(Expr, Vec<usize>)> {
    match producer(y)? {
        (Op::Transpose { order }, inputs) => Some((inputs[0], order)),
        _ => None,
    }
}

/// Whether a transpose leaves the elements in the order that they have.
fn moves_only_unit_axes(x: Expr, order: &[usize]) -> bool {
    order.iter().filter(|&&axis| !x.dim(axis).is_one()).is_sorted()
}

pub(super) const TRANSPOSE_AS_RESHAPE: Rule = Rule {
    name: "transpose-as-reshape",
    summary: "a transpose that moves only axes of extent 1 becomes a reshape",
    apply: transpose_as_reshape,
};

fn transpose_as_reshape<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    match (site.op, site.inputs) {
        (Op::Transpose { order }, &[x]) if moves_only_unit_axes(x, order) => {
            Ok(x.reshape(&site.ty.shape))
        }
        _ => Err(Skip::NoMatch),
    }
}

pub(super) const SINK_TRANSPOSE: Rule = Rule {
    name: "sink-transpose",
    summary: "op(transpose(x)) becomes transpose(op(x)), wherever the op works in any layout",
    apply: sink_transpose,
};

fn sink_transpose<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    if site.op.is_elementwise() || matches!(site.op, Op::Concat { .. }) {
        return sink_through_all_operands(site);
    }
    let (x, order) = site.inputs.first().and_then(|&y| transposed(y)).ok_or(Skip::NoMatch)?;
    let undo = inverse_order(&order);
    let moved = |axes: &[usize]| {
        (0..order.len()).filter(|&axis| axes.contains(&undo[axis])).collect::<Vec<_>>()
    };
    let mut result_order = order.clone();
    let op = match site.op {
        Op::Reshape { shape } => return sink_through_reshape(site.inputs[0], x, &order, shape),
        Op::Broadcast { shape } => Op::Broadcast { shape: permute(shape, &undo) },
        Op::Slice { start, step, size } => Op::Slice {
            start: permute(start, &undo),
            step: permute(step, &undo),
            size: permute(size, &undo),
        },
        Op::Pad { before, after } => {
            Op::Pad { before: permute(before, &undo), after: permute(after, &undo) }
        }
        Op::Gather { axis } => {
            result_order = order_after_gather(&order, order[*axis], site.inputs[1].rank());
            Op::Gather { axis: order[*axis] }
        }
        Op::Reduce { kind, axes } => Op::Reduce { kind: *kind, axes: moved(axes) },
        Op::Cumulative { kind, axis } => Op::Cumulative { kind: *kind, axis: order[*axis] },
        Op::Softmax { axis } => {
            require_rows_stay_dense(site, x, &order, &[*axis])?;
            Op::Softmax { axis: order[*axis] }
        }
        Op::Normalize { axes, epsilon, subtract_mean } => {
            require_rows_stay_dense(site, x, &order, axes)?;
            Op::Normalize { axes: moved(axes), epsilon: *epsilon, subtract_mean: *subtract_mean }
        }
        _ => return Err(Skip::NoMatch),
    };
    Ok(site.pass.builder.emit(op, &[&[x], &site.inputs[1..]].concat()).transpose(&result_order))
}

/// Whether a transpose that undoes `order` lies ahead.
fn will_cancel(site: &Site, order: &[usize]) -> bool {
    site.demand.transposed == Some(&inverse_order(order))
}

/// A row op is fastest along the innermost axes, so it leaves them only if that gets rid of two
/// transposes.
fn require_rows_stay_dense(
    site: &Site,
    x: Expr,
    order: &[usize],
    axes: &[usize],
) -> Result<(), Skip> {
    let is_innermost = |y: Expr, axes: &[usize]| {
        let first = axes.iter().copied().min().unwrap_or(y.rank());
        (first..y.rank()).all(|axis| axes.contains(&axis) || y.dim(axis).is_one())
    };
    let loses = is_innermost(site.inputs[0], axes) && !is_innermost(x, &permute(order, axes));
    require(!loses || will_cancel(site, order), "its rows would become strided")
}

fn sink_through_all_operands<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let candidates = site.inputs.iter().filter_map(|&y| transposed(y));
    let (_, order) =
        candidates.min_by_key(|(x, order)| moves_only_unit_axes(*x, order)).ok_or(Skip::NoMatch)?;
    let undo = inverse_order(&order);
    let mut inputs = Vec::new();
    for y in site.inputs {
        let undone = y.transpose(&undo);
        inputs.push(match transposed(undone) {
            Some((x, left)) if moves_only_unit_axes(x, &left) => x.reshape(&undone.shape()),
            Some(_) if !will_cancel(site, &order) => {
                return Err(Skip::Because("another operand has another layout"));
            }
            _ => undone,
        });
    }
    let op = match site.op {
        Op::Concat { axis } => Op::Concat { axis: order[*axis] },
        op => op.clone(),
    };
    Ok(site.pass.builder.emit(op, &inputs).transpose(&order))
}

/// The order once the source's `gathered` axis has been replaced by `count` axes.
fn order_after_gather(order: &[usize], gathered: usize, count: usize) -> Vec<usize> {
    let start = |axis: usize| if axis > gathered { axis + count - 1 } else { axis };
    order.iter().flat_map(|&axis| start(axis)..start(axis + 1)).collect()
}

/// `y` is `x` transposed. A reshape of it can come first if it merges only axes that are neighbours
/// in `x` too.
fn sink_through_reshape<'b>(
    y: Expr<'b>,
    x: Expr<'b>,
    order: &[usize],
    shape: &[Dim],
) -> Outcome<'b> {
    if y.ty().restated_axis(shape).is_some() {
        return Ok(x
            .apply(Op::Reshape { shape: permute(shape, &inverse_order(order)) })
            .transpose(order));
    }
    let owners = owners_after_reshape(x, order, shape)
        .ok_or(Skip::Because("it merges axes that the transpose reordered"))?;
    let mut layout: Vec<usize> = (0..shape.len()).collect();
    layout.sort_by_key(|&axis| owners[axis]);
    Ok(x.apply(Op::Reshape { shape: permute(shape, &layout) }).transpose(&inverse_order(&layout)))
}

/// For each axis of `shape`, the axis of `x` at which its elements start.
fn owners_after_reshape(x: Expr, order: &[usize], shape: &[Dim]) -> Option<Vec<usize>> {
    let is_long = |axis: &usize| !x.dim(*axis).is_one();
    let mut sources = order.iter().copied().filter(is_long);
    let (mut owners, mut last) = (Vec::new(), 0);
    // The run of neighbouring source axes that is being dealt out, and how many elements are left
    // of it.
    let (mut owner, mut left) = (0, Dim::ONE);
    for extent in shape {
        while left.exact_div(extent).is_none() {
            let next = sources.next()?;
            if left.is_one() {
                owner = next;
            } else if (last + 1..x.rank()).find(is_long) != Some(next) {
                return None;
            }
            (last, left) = (next, left * x.dim(next));
        }
        left = left.exact_div(extent)?;
        owners.push(owner);
    }
    (left.is_one() && sources.next().is_none()).then_some(owners)
}
