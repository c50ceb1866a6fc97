//! Pads, slices and concatenations that need not be copies of their own.

use netkiln_graph::{DType, Expr, Op, Scalar, Tensor};

use crate::site::{Outcome, Rule, Site, Skip, number, producer, require};

/// The most parts that flattening gives a concatenation, so that a long chain of them stays linear.
const MAX_PARTS: usize = 256;

pub(super) const FOLD_PAD_INTO_CONV: Rule = Rule {
    name: "fold-pad-into-conv",
    summary: "zeros around a convolution's input become its own padding",
    apply: fold_pad_into_conv,
};

fn fold_pad_into_conv<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let Op::Conv { window, groups } = site.op else { return Err(Skip::NoMatch) };
    let Some((Op::Pad { before, after }, padded)) = producer(site.inputs[0]) else {
        return Err(Skip::NoMatch);
    };
    require(number(padded[1]) == Some(0.0), "the fill is not zero")?;
    let is_spatial =
        [0, before.len() - 1].iter().all(|&axis| before[axis].is_zero() && after[axis].is_zero());
    require(is_spatial, "it pads the batch or the channels")?;
    let mut window = window.clone();
    for axis in 0..window.before.len() {
        window.before[axis] = &window.before[axis] + &before[axis + 1];
        window.after[axis] = &window.after[axis] + &after[axis + 1];
    }
    site.absorb_down_to(&[padded[0], site.inputs[1]]);
    Ok(site.rewritten(&Op::Conv { window, groups: *groups }, &[padded[0], site.inputs[1]]))
}

pub(super) const FLATTEN_CONCAT: Rule = Rule {
    name: "flatten-concat",
    summary: "concatenations along one axis become one",
    apply: flatten_concat,
};

fn flatten_concat<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let Op::Concat { .. } = site.op else { return Err(Skip::NoMatch) };
    let nested =
        |part: Expr<'b>| producer(part).filter(|(op, _)| op == site.op).map(|(_, parts)| parts);
    if !site.inputs.iter().any(|&part| nested(part).is_some()) {
        return Err(Skip::NoMatch);
    }
    let opened = |&part: &Expr<'b>| {
        nested(part).filter(|_| site.is_sole_reader(part)).unwrap_or_else(|| vec![part])
    };
    let parts: Vec<Expr> = site.inputs.iter().flat_map(opened).collect();
    require(parts != site.inputs, "an intermediate has a second use")?;
    require(parts.len() <= MAX_PARTS, "there would be too many parts")?;
    site.absorb_down_to(&parts);
    Ok(site.rewritten(site.op, &parts))
}

pub(super) const MERGE_SLICES: Rule = Rule {
    name: "merge-slices",
    summary: "neighbouring slices of one value, concatenated, become one slice",
    apply: merge_slices,
};

fn merge_slices<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let &Op::Concat { axis } = site.op else { return Err(Skip::NoMatch) };
    let mut parts: Vec<Expr> = Vec::new();
    for &part in site.inputs {
        let merged = parts.last().and_then(|&last| joined(last, part, axis));
        parts.truncate(parts.len() - usize::from(merged.is_some()));
        parts.push(merged.unwrap_or(part));
    }
    if parts.len() < site.inputs.len() {
        Ok(site.pass.builder.emit(site.op.clone(), &parts))
    } else {
        Err(Skip::NoMatch)
    }
}

/// The one slice that covers both, if the second starts where the first ends.
fn joined<'b>(first: Expr<'b>, second: Expr<'b>, axis: usize) -> Option<Expr<'b>> {
    let (Op::Slice { start, step, mut size }, source) = producer(first)? else { return None };
    let mut end = start.clone();
    end[axis] = &start[axis] + &size[axis] * step[axis];
    let continuation = Op::Slice { start: end, step: step.clone(), size: second.shape() };
    producer(second).filter(|(op, inputs)| *op == continuation && *inputs == source)?;
    size[axis] = &size[axis] + second.dim(axis);
    Some(source[0].apply(Op::Slice { start, step, size }))
}

pub(super) const NARROW_GATHERED: Rule = Rule {
    name: "narrow-gathered",
    summary: "constant indices into a flattened product read only the columns that they reach",
    apply: narrow_gathered,
};

/// Attention with relative positions scores a whole table of them, and then picks a few.
fn narrow_gathered<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let (Op::Gather { axis: 0 }, &[flat, indices]) = (site.op, site.inputs) else {
        return Err(Skip::NoMatch);
    };
    let (Some((Op::Reshape { .. }, from)), 1) = (producer(flat), flat.rank()) else {
        return Err(Skip::NoMatch);
    };
    let (product, Some((Op::MatMul, _))) = (from[0], producer(from[0])) else {
        return Err(Skip::NoMatch);
    };
    let last = product.rank() - 1;
    let (Some(table), Some(width), Some(count)) =
        (indices.as_constant(), product.dim(last).as_const(), flat.dim(0).as_const())
    else {
        return Err(Skip::NoMatch);
    };
    site.require_sole_reader(flat)?;
    site.require_sole_reader(product)?;
    let stored = table.without_broadcast();
    let places = Vec::from_iter(stored.scalars().map(|index| index.as_i64()));
    require(places.iter().all(|place| (0..count).contains(place)), "an index is out of range")?;
    let columns = || places.iter().map(|place| place % width);
    let (first, end) = columns().min().zip(columns().max().map(|x| x + 1)).ok_or(Skip::NoMatch)?;
    require(end - first < width, "the indices reach the first column and the last")?;
    let moved = |place: &i64| place / width * (end - first) + place % width - first;
    let moved = places.iter().map(|place| Scalar::from_i64(DType::I64, moved(place)));
    let moved = Tensor::from_scalars(DType::I64, stored.shape(), moved).broadcast(table.shape());
    let narrowed = product.narrow(last, first, end - first).flatten();
    Ok(narrowed.gather(0, site.pass.builder.constant(moved)))
}
