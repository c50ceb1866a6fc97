//! Operators on tensors of strings, each of which is held as its position in a list.
//!
//! An input's list is the model's vocabulary. Any position outside it stands for all the strings
//! that the model does not know, so such a tensor can be looked up but not handed back.

use std::rc::Rc;

use indexmap::IndexSet;
use netkiln_graph::Expr;
use rustc_hash::FxHashMap;

use super::{Call, Item, Operator};
use crate::onnx::tensor::STRING;
use crate::{Error, Result};

/// These only move the elements of their first input.
const MOVING: &[&str] = &[
    "ArrayFeatureExtractor",
    "Expand",
    "Flatten",
    "Gather",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
];

fn places(keys: &[String]) -> FxHashMap<&String, i64> {
    keys.iter().enumerate().rev().map(|(place, key)| (key, place as i64)).collect()
}

/// For each of `keys`, the position that [`look_up`] finds it at.
pub(super) fn first_places(keys: &[String]) -> Vec<i64> {
    let places = places(keys);
    keys.iter().map(|key| places[key]).collect()
}

/// For strings that are positions in `list`, their positions in `keys`, or -1.
fn recode<'b>(
    n: &Call<'_, 'b>,
    codes: Expr<'b>,
    list: &[String],
    keys: &[String],
) -> Result<Expr<'b>> {
    n.builder.spend_bytes((list.len() + keys.len()) * size_of::<i64>())?;
    let places = places(keys);
    let table: Vec<i64> =
        list.iter().map(|string| places.get(string).copied().unwrap_or(-1)).chain([-1]).collect();
    let (unknown, is_listed) = (list.len() as i64, codes.greater_equal(0));
    Ok(n.vector(&table).gather(0, is_listed.select(codes.min(unknown), unknown)))
}

/// If the first input holds strings, the position of each among `keys`, or -1.
pub(super) fn look_up<'b>(n: &Call<'_, 'b>, keys: &[String]) -> Result<Option<Expr<'b>>> {
    let Item::Strings(codes, list) = n.item(0) else { return Ok(None) };
    recode(n, codes, &list, keys).map(Some)
}

/// Replaces the inputs that hold strings by positions in one list, and gives that.
fn unify<'b>(n: &mut Call<'_, 'b>) -> Result<Rc<[String]>> {
    let importer = n.scope.importer;
    let lists = || {
        n.inputs.iter().filter_map(|item| match item {
            Item::Strings(_, list) => Some(list),
            _ => None,
        })
    };
    let open = lists().find(|list| importer.is_vocabulary(list));
    let all: IndexSet<&String> = open.into_iter().chain(lists()).flat_map(|it| &it[..]).collect();
    let common: Rc<[String]> = match open {
        Some(list) if list.len() == all.len() => list.clone(),
        Some(_) => return Err(Error::Unsupported("joining these strings to an input's".into())),
        None => all.into_iter().cloned().collect(),
    };
    for index in 0..n.inputs.len() {
        if let Item::Strings(codes, list) = n.item(index) {
            n.inputs[index] = Item::Tensor(recode(n, codes, &list, &common)?);
        }
    }
    Ok(common)
}

/// Translates an operator for numbers, if it is given strings and only moves or compares them.
pub(super) fn translate<'b>(
    n: &mut Call<'_, 'b>,
    operator: &Operator,
) -> Result<Option<Vec<Item<'b>>>> {
    let is_open = |item: &Item| match item {
        Item::Strings(_, list) => n.scope.importer.is_vocabulary(list),
        _ => false,
    };
    let list = match (operator.name, n.item(usize::from(operator.name == "Where"))) {
        ("Cast", strings @ Item::Strings(..)) if n.int("to", 0) == STRING => {
            n.ignore(&["saturate", "round_mode"]);
            return Ok(Some(vec![strings]));
        }
        ("Equal", Item::Strings(..)) if n.inputs.iter().all(is_open) => {
            return Err(Error::Unsupported("comparing the strings of two inputs".to_owned()));
        }
        ("Equal", Item::Strings(..)) => unify(n).map(|_| None)?,
        ("Concat" | "Where", Item::Strings(..)) => Some(unify(n)?),
        (name, Item::Strings(codes, list)) if name == "Shape" || MOVING.contains(&name) => {
            n.inputs[0] = Item::Tensor(codes);
            (name != "Shape").then_some(list)
        }
        _ => return Ok(None),
    };
    let results = operator.apply(n)?;
    let Some(list) = list else { return Ok(Some(results)) };
    let strings = results.iter().map(|y| Ok(Item::Strings(y.as_tensor()?, list.clone())));
    strings.collect::<Result<_>>().map(Some)
}
