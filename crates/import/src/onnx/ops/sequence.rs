//! Sequences whose length is known, and optionals. Neither outlives the import.

use netkiln_graph::{DType, Dim, Expr, ensure, invalid, resolve_axis};

use super::{Call, Item, Operator, items, one, shape::split_by};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("ConcatFromSequence", 11, concat),
    items("Optional", 15, optional),
    items("OptionalGetElement", 15, |n| Ok(vec![n.item(0)])),
    one("OptionalHasElement", 15, has_element),
    one("SequenceAt", 11, |n| Ok(elements(n)?[position(n, 1, 0)?])),
    items("SequenceConstruct", 11, |n| Ok(vec![Item::Sequence(n.all_inputs()?)])),
    items("SequenceEmpty", 11, empty),
    items("SequenceErase", 11, erase),
    items("SequenceInsert", 11, insert),
    one("SequenceLength", 11, |n| Ok(n.builder.dim(elements(n)?.len()))),
    items("SplitToSequence", 11, split),
];

/// The most elements that a tensor is split into.
const MAX_PARTS: usize = 1 << 16;

fn elements<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    match n.item(0) {
        Item::Sequence(elements) => Ok(elements),
        _ => Err(Error::Malformed("its first input is not a sequence".to_owned())),
    }
}

/// The position in input `index`, by default the last. `spare` is 1 where it may be just past the end.
fn position(n: &Call, index: usize, spare: i64) -> Result<usize> {
    let length = elements(n)?.len() as i64;
    let given = n.optional(index)?.map(|position| n.known(position.reshape(&[]), "position")).transpose()?;
    let given = given.map_or(length - 1 + spare, |position| position.get(&[]).as_i64());
    let position = if given < 0 { given + length } else { given };
    ensure!((0..length + spare).contains(&position), "a sequence of {length} has no position {given}");
    Ok(position as usize)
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
    let mut elements = elements(n)?;
    elements.remove(position(n, 1, 0)?);
    Ok(vec![Item::Sequence(elements)])
}

fn insert<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let mut elements = elements(n)?;
    elements.insert(position(n, 2, 1)?, n.input(1)?);
    Ok(vec![Item::Sequence(elements)])
}

fn concat<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (elements, stacks) = (elements(n)?, n.flag("new_axis", false));
    let rank = elements.first().ok_or_else(|| invalid!("the sequence is empty"))?.rank();
    let axis = resolve_axis(n.required("axis")?.int, rank + usize::from(stacks))?;
    Ok(if stacks { Expr::stack(&elements, axis) } else { Expr::concat(&elements, axis) })
}

fn split<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (x, axis, given) = (n.input(0)?, n.axis(0)?, n.optional(1)?);
    let sizes = match given {
        Some(sizes) if sizes.rank() > 0 => n.interface.sizes(sizes, "split", 0)?,
        _ => {
            let share = given.map_or(Ok(Dim::ONE), |share| n.interface.size(share, "split"))?;
            let count = x.dim(axis).ceil_div(&share).as_usize().filter(|&count| count <= MAX_PARTS);
            let count = count.ok_or_else(|| Error::Unsupported(format!("a sequence of {} parts", x.dim(axis))))?;
            (0..count).map(|part| share.minimum(&(x.dim(axis) - &share * part))).collect()
        }
    };
    let squeezed: &[usize] = if n.flag("keepdims", true) || given.is_some() { &[] } else { &[axis] };
    Ok(vec![Item::Sequence(split_by(x, axis, &sizes).into_iter().map(|part| part.squeeze(squeezed)).collect())])
}
