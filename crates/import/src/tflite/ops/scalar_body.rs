//! StableHLO's operators that take a function of scalars, which is applied to whole tensors here.

use netkiln_graph::compose::{gather_elements, positions_along};
use netkiln_graph::{Dim, Expr, ensure, invalid};

use super::stablehlo::{combination, counts};
use super::{Activation, Call, Item, Row, many};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Row] =
    &[many(174, "STABLEHLO_REDUCE", reduce), many(199, "STABLEHLO_SORT", sort)];

/// What a body may hold, since these treat each element by itself.
const ELEMENTWISE: &str = "ABS ADD AND CAST CLAMP COMPARE CONVERT DIV DIVIDE EQUAL GREATER \
    GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_NOT LOGICAL_OR MAXIMUM MINIMUM MUL MULTIPLY \
    NEG NEGATE NOT_EQUAL OR SELECT SELECT_V2 SUB SUBTRACT";

/// Applies the subgraph that an option names to each element of tensors that have one shape.
fn apply<'b>(n: &Call<'_, 'b>, field: usize, arguments: &[Expr<'b>]) -> Result<Vec<Expr<'b>>> {
    let (importer, number) = (n.scope.importer, n.option::<i32>(field)? as usize);
    for operator in &importer.scope(number)?.graph.operators {
        let name = super::name(operator.code);
        if !ELEMENTWISE.split(' ').any(|known| known == name.trim_start_matches("STABLEHLO_")) {
            return Err(Error::Unsupported(format!("{name} in its body")));
        }
    }
    let items: Vec<Item> = arguments.iter().copied().map(Item::Tensor).collect();
    let whole = |result: Item<'b>| match result {
        Item::Tensor(y) => Ok(y.broadcast_to(&arguments[0].shape())),
        _ => Err(Error::Malformed("its body does not give tensors".to_owned())),
    };
    importer.call(number, &items)?.into_iter().map(whole).collect()
}

fn operands<'b>(n: &Call<'_, 'b>, inputs: std::ops::Range<usize>) -> Result<Vec<Expr<'b>>> {
    inputs.map(|input| n.real(input)).collect()
}

fn finished<'b>(n: &Call<'_, 'b>, results: Vec<Expr<'b>>) -> Result<Vec<Expr<'b>>> {
    results.into_iter().enumerate().map(|(at, y)| n.finish(at, y, Activation::NONE)).collect()
}

/// Any other body than a sum or the like, such as an arg max's, combines neighbours in rounds.
fn reduce<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (count, axes) = (n.count().div_ceil(2).max(1), counts(n, 0)?);
    let (inputs, firsts) = (operands(n, 0..count)?, operands(n, count..2 * count)?);
    if let (1, Ok(Some(kind))) = (count, combination(n, 1)) {
        let y = inputs[0].reduce(kind, &axes).squeeze(&axes).binary(kind.binary(), firsts[0]);
        return finished(n, vec![y]);
    }
    let kept: Vec<usize> = (0..inputs[0].rank()).filter(|axis| !axes.contains(axis)).collect();
    let extents = |axes: &[usize]| axes.iter().map(|&axis| inputs[0].dim(axis)).collect::<Vec<_>>();
    let (length, rest) = (Dim::product(&extents(&axes)), extents(&kept));
    let listed = |(x, first): (&Expr<'b>, &Expr<'b>)| {
        let rows = x.transpose(&[&axes[..], &kept].concat());
        let rows = rows.reshape(&[std::slice::from_ref(&length), &rest].concat());
        Expr::concat(&[first.broadcast_to(&rest).unsqueeze(&[0]), rows], 0)
    };
    let mut lists: Vec<Expr> = inputs.iter().zip(&firsts).map(listed).collect();
    let free = || Error::Unsupported("such a body along a free dimension".to_owned());
    let mut length = length.as_usize().ok_or_else(free)? + 1;
    while length > 1 {
        let half = length / 2;
        let side = |at: usize| lists.iter().map(move |x| x.stride(0, at.into(), 2, half.into()));
        let combined = apply(n, 1, &side(0).chain(side(1)).collect::<Vec<_>>())?;
        ensure!(combined.len() == count, "its body does not give a result for each input");
        for (list, pairs) in lists.iter_mut().zip(combined) {
            *list = Expr::concat(&[pairs, list.narrow(0, 2 * half, length % 2)], 0);
        }
        length -= half;
    }
    finished(n, lists.into_iter().map(|list| list.squeeze(&[0])).collect())
}

/// A bitonic network, as a loop over its stages. Each of its comparisons puts the lesser element
/// first, so it needs no padding, and ties go by position, so it is stable.
fn sort<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (b, inputs) = (n.builder, operands(n, 0..n.count().max(1))?);
    let (axis, shape) = (inputs[0].axis(n.option(0)?)?, inputs[0].shape());
    let (own, length) = (positions_along(inputs[0], axis), &shape[axis]);
    let precedes = |left: Expr<'b>, right: Expr<'b>| {
        let pair = |x: &Expr<'b>| [left, right].map(|at| gather_elements(*x, axis, at));
        let answer = apply(n, 2, &inputs.iter().flat_map(pair).collect::<Vec<_>>())?.pop();
        Ok::<_, Error>(answer.ok_or_else(|| invalid!("its comparator gives nothing"))?)
    };
    let start = [own.broadcast_to(&shape), b.dim(1), b.dim(1)];
    let sorted = b.while_loop(b.dim(length).greater(1), &start, |state| {
        // Sorted runs of length `run` are being merged.
        let (order, run, distance) = (state[0], state[1], state[2]);
        let partner = own ^ distance.equal(run).select(run * 2 - 1, distance);
        let partner = partner.less(length).select(partner, own);
        let [low, high] = [own.min(partner), own.max(partner)]
            .map(|at| gather_elements(order, axis, at.broadcast_to(&shape)));
        let swaps = precedes(high, low)? | (precedes(low, high)?.equal(0) & high.less(low));
        let next = own.less(partner).equal(swaps).select(high, low);
        let is_merged = distance.equal(1);
        let run = is_merged.select(run * 2, run);
        Ok::<_, Error>(vec![run.less(length), next, run, is_merged.select(run, distance / 2)])
    })?;
    finished(n, inputs.iter().map(|&x| gather_elements(x, axis, sorted[0])).collect())
}
