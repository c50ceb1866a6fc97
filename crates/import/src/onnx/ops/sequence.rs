//! Sequences and optionals. A sequence is a list while its length and positions are known, and else
//! one tensor.

use netkiln_graph::{DType, Dim, Expr, Fault, compose, ensure, invalid, resolve_axis};

use super::{Call, Item, Operator, items, one};
use crate::interface::MAX_LIST;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("ConcatFromSequence", 11, concat),
    items("Optional", 15, optional),
    items("OptionalGetElement", 15, |n| Ok(vec![n.item(0)])),
    one("OptionalHasElement", 15, has_element),
    one("SequenceAt", 11, element),
    items("SequenceConstruct", 11, |n| Ok(vec![Item::Sequence(n.all_inputs()?)])),
    items("SequenceEmpty", 11, empty),
    items("SequenceErase", 11, erase),
    items("SequenceInsert", 11, insert),
    one("SequenceLength", 11, length),
    items("SequenceMap", 17, map),
    items("SplitToSequence", 11, split),
];

fn elements<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    match n.item(0) {
        Item::Sequence(elements) => Ok(elements),
        Item::Rows(_) => {
            Err(Error::Unsupported("a sequence whose length the call decides".to_owned()))
        }
        _ => Err(Error::Malformed("its first input is not a sequence".to_owned())),
    }
}

/// The position in input `index`, by default the last. `spare` is 1 where it may be just past the
/// end.
fn position(n: &Call, index: usize, spare: i64) -> Result<usize> {
    let length = elements(n)?.len() as i64;
    let given = n
        .optional(index)?
        .map(|position| n.known(position.reshape(&[]), "position"))
        .transpose()?;
    let given = given.map_or(length - 1 + spare, |position| position.get(&[]).as_i64());
    let position = if given < 0 { given + length } else { given };
    ensure!(
        (0..length + spare).contains(&position),
        "a sequence of {length} has no position {given}"
    );
    Ok(position as usize)
}

/// The sequence as one tensor, if it is one already or the position in input `index` is not known.
fn stacked<'b>(n: &Call<'_, 'b>, index: usize) -> Result<Option<Expr<'b>>> {
    let is_computed = n.optional(index)?.is_some_and(|position| position.as_constant().is_none());
    Ok(match n.item(0) {
        Item::Rows(rows) => Some(rows),
        Item::Sequence(list)
            if is_computed
                && list.first().is_some_and(|x| list.iter().all(|y| x.ty() == y.ty())) =>
        {
            Some(Expr::stack(&list, 0))
        }
        _ => None,
    })
}

/// As [`position`], in a stacked sequence. The call checks it.
fn row_position<'b>(
    n: &Call<'_, 'b>,
    rows: Expr<'b>,
    index: usize,
    spare: i64,
) -> Result<Expr<'b>> {
    let end = rows.dim(0) + spare;
    let given =
        n.optional(index)?.map(|given| compose::wrap_indices(given.reshape(&[]), &rows.dim(0)));
    let at = given.unwrap_or_else(|| n.builder.dim(&end - 1)).cast(DType::I64);
    n.builder.assert(
        at.greater_equal(0) & at.less(&end),
        Fault::Index,
        "a position is outside its sequence",
    );
    Ok(at)
}

fn element<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    match stacked(n, 1)? {
        Some(rows) => Ok(rows.gather(0, row_position(n, rows, 1, 0)?)),
        None => Ok(elements(n)?[position(n, 1, 0)?]),
    }
}

fn length<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    Ok(n.builder.dim(if let Item::Rows(rows) = n.item(0) {
        rows.dim(0)
    } else {
        elements(n)?.len().into()
    }))
}

fn map<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let body = n.graph("body")?;
    if let Item::Rows(first) = n.item(0) {
        let stacks = compose::scan(n.builder, &first.dim(0), &[], |index, _| {
            let argument = |item: &Item<'b>| match item {
                Item::Tensor(_) => Ok(item.clone()),
                _ => Ok(Item::Tensor(
                    item.as_tensor()?.with_extent(0, &first.dim(0)).gather(0, index),
                )),
            };
            let results =
                n.scope.call_graph(body, n.inputs.iter().map(argument).collect::<Result<_>>()?)?;
            results.iter().map(Item::as_tensor).collect()
        })?;
        return Ok(stacks.into_iter().map(Item::Rows).collect());
    }
    let length = elements(n)?.len();
    let mut outputs = vec![Vec::new(); body.outputs.len()];
    for index in 0..length {
        let argument = |item: &Item<'b>| match item {
            Item::Sequence(list) if list.len() == length => Ok(Item::Tensor(list[index])),
            Item::Tensor(_) => Ok(item.clone()),
            _ => Err(Error::Unsupported("mapping sequences that may differ in length".to_owned())),
        };
        let results =
            n.scope.call_graph(body, n.inputs.iter().map(argument).collect::<Result<_>>()?)?;
        for (output, result) in outputs.iter_mut().zip(results) {
            output.push(result.as_tensor()?);
        }
    }
    Ok(outputs.into_iter().map(Item::Sequence).collect())
}

fn optional<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    n.ignore(&["type"]);
    Ok(vec![n.item(0)])
}

fn has_element<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    Ok(n.builder.scalar(DType::Bool, if matches!(n.item(0), Item::Absent) { 0.0 } else { 1.0 }))
}

fn empty<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    n.ignore(&["dtype"]);
    Ok(vec![Item::Sequence(Vec::new())])
}

fn erase<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    if let Some(rows) = stacked(n, 1)? {
        let (at, kept) =
            (row_position(n, rows, 1, 0)?, n.builder.iota((rows.dim(0) - 1).maximum(&Dim::ZERO)));
        return Ok(vec![Item::Rows(rows.gather(0, kept.less(at).select(kept, kept + 1)))]);
    }
    let mut elements = elements(n)?;
    elements.remove(position(n, 1, 0)?);
    Ok(vec![Item::Sequence(elements)])
}

fn insert<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    if let Some(rows) = stacked(n, 2)? {
        let mut longer = Expr::concat(&[rows, n.input(1)?.unsqueeze(&[0])], 0);
        if n.optional(2)?.is_some() {
            let (at, all) = (row_position(n, rows, 2, 1)?, n.builder.iota(longer.dim(0)));
            longer = longer.gather(
                0,
                all.less(at).select(all, all.not_equal(at).select(all - 1, &rows.dim(0))),
            );
        }
        return Ok(vec![Item::Rows(longer)]);
    }
    let mut elements = elements(n)?;
    elements.insert(position(n, 2, 1)?, n.input(1)?);
    Ok(vec![Item::Sequence(elements)])
}

fn concat<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let stacks = n.flag("new_axis", false);
    if let Item::Rows(rows) = n.item(0) {
        let axis = resolve_axis(
            n.required_int("axis")?,
            rows.rank().saturating_sub(usize::from(!stacks)),
        )?;
        let moved = rows.move_axis(0, axis);
        let mut shape = moved.shape();
        if !stacks {
            shape[axis] = shape.remove(axis) * &shape[axis];
        }
        return Ok(moved.reshape(&shape));
    }
    let elements = elements(n)?;
    let rank = elements.first().ok_or_else(|| invalid!("the sequence is empty"))?.rank();
    let axis = resolve_axis(n.required_int("axis")?, rank + usize::from(stacks))?;
    Ok(if stacks { Expr::stack(&elements, axis) } else { Expr::concat(&elements, axis) })
}

fn split<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (x, axis, given) = (n.input(0)?, n.axis(0)?, n.optional(1)?);
    if given.is_none() && x.dim(axis).as_const().is_none() {
        let kept: &[usize] = if n.flag("keepdims", true) { &[axis + 1] } else { &[] };
        return Ok(vec![Item::Rows(x.move_axis(axis, 0).unsqueeze(kept))]);
    }
    let sizes = match given {
        Some(sizes) if sizes.rank() > 0 => n.interface.sizes(sizes, "split", 0)?,
        _ => {
            let share = given.map_or(Ok(Dim::ONE), |share| n.interface.size(share, "split"))?;
            let count = x.dim(axis).ceil_div(&share).as_usize().filter(|&count| count <= MAX_LIST);
            let count = count.ok_or_else(|| {
                Error::Unsupported(format!("a sequence of {} parts", x.dim(axis)))
            })?;
            (0..count).map(|part| share.minimum(&(x.dim(axis) - &share * part))).collect()
        }
    };
    let squeezed: &[usize] =
        if n.flag("keepdims", true) || given.is_some() { &[] } else { &[axis] };
    Ok(vec![Item::Sequence(
        compose::split(x, axis, &sizes).into_iter().map(|part| part.squeeze(squeezed)).collect(),
    )])
}
