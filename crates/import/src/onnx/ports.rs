//! Inputs and outputs that are no tensors of numbers, as the tensors that stand for them.
//!
//! The model's metadata says what such a tensor stands for, under a key that ends in the port's
//! name.

use netkiln_graph::Expr;
use serde_json::Value;

use super::declared::declared;
use super::proto::{Model, Type, ValueInfo};
use super::scope::{Importer, Item};
use super::tensor::STRING;
use super::vocabulary;
use crate::interface::DeclaredInput;
use crate::{Error, Extent, Result};

/// What begins the keys of the metadata that Netkiln itself writes.
pub(super) const OWN_KEYS: &str = "netkiln.";

/// An optional input is always there, so it is what it holds.
fn content(info: &ValueInfo) -> Option<&Type> {
    info.ty.as_ref().map(|ty| ty.optional.as_ref().map_or(ty, |optional| &optional.element))
}

fn is_sequence(info: &ValueInfo) -> bool {
    content(info).is_some_and(|ty| ty.sequence.is_some())
}

fn is_strings(info: &ValueInfo) -> bool {
    let tensor = content(info).and_then(|ty| ty.tensor.as_ref());
    tensor.is_some_and(|tensor| i64::from(tensor.element) == STRING)
}

fn map_keys(model: &Model, info: &ValueInfo) -> Option<Vec<Value>> {
    content(info)?.map.as_ref().and_then(|_| vocabulary::of_map(model, &info.name))
}

/// A sequence is a tensor whose first axis is its length, strings are positions in the model's
/// vocabulary, and a map is a row with a value for each key that the model looks for.
pub(super) fn input_type(model: &Model, info: &ValueInfo) -> Result<DeclaredInput> {
    const INT64: i32 = 7;
    let mut element = content(info).map(|ty| match (&ty.sequence, &ty.map) {
        (Some(sequence), _) => sequence.element.clone(),
        (_, Some(map)) if map_keys(model, info).is_some() => map.value.clone(),
        _ => ty.clone(),
    });
    if let Some(tensor) = element.as_mut().and_then(|ty| ty.tensor.as_mut()) {
        tensor.element = if is_strings(info) { INT64 } else { tensor.element };
    }
    let mut input = declared(&ValueInfo { name: info.name.clone(), ty: element })?;
    if let Some(keys) = map_keys(model, info) {
        input.shape = Some([1, keys.len()].map(|extent| Some(Extent::Fixed(extent))).into());
    } else if let Some(shape) = input.shape.as_mut().filter(|_| is_sequence(info)) {
        shape.insert(0, Some(Extent::Named(format!("{}_length", info.name))));
    }
    Ok(input)
}

pub(super) fn input_item<'b>(importer: &Importer, info: &ValueInfo, x: Expr<'b>) -> Item<'b> {
    match map_keys(importer.model, info) {
        Some(keys) => Item::Maps(x, Value::from(keys).to_string().into()),
        None if is_strings(info) => Item::Strings(x, importer.vocabulary()),
        None if is_sequence(info) => Item::Rows(x),
        None => Item::Tensor(x),
    }
}

/// What [`meaning`] will say of an input of strings or of a map, which takes no translation.
pub(super) fn declared_meaning(model: &Model, info: &ValueInfo) -> Option<(String, String)> {
    let strings = || is_strings(info).then(|| ("strings", vocabulary::of_model(model).into()));
    let (kind, list): (_, Value) =
        map_keys(model, info).map(|keys| ("labels", keys.into())).or_else(strings)?;
    Some((format!("{OWN_KEYS}{kind}/{}", info.name), list.to_string()))
}

/// The entry of the metadata for a port, if it needs one.
pub(super) fn meaning(name: &str, item: &Item) -> Option<(String, String)> {
    let (kind, json) = match item {
        Item::Sequence(_) | Item::Rows(_) => ("sequence", "true".to_owned()),
        Item::Strings(_, strings) => ("strings", serde_json::json!(strings[..]).to_string()),
        Item::Maps(_, keys) => ("labels", keys.to_string()),
        Item::Tensor(_) | Item::Absent => return None,
    };
    Some((format!("{OWN_KEYS}{kind}/{name}"), json))
}

pub(super) fn output_tensor<'b>(
    importer: &Importer,
    name: &str,
    item: &Item<'b>,
) -> Result<Expr<'b>> {
    let is_like = |x: &Expr, y: &Expr| {
        x.rank() == y.rank() && (0..x.rank()).all(|axis| !x.dim(axis).differs_from(&y.dim(axis)))
    };
    match item {
        Item::Strings(_, list) if importer.is_vocabulary(list) => Err(Error::Unsupported(format!(
            "the output `{name}`, which repeats an input's strings,"
        ))),
        Item::Tensor(x) | Item::Rows(x) | Item::Strings(x, _) | Item::Maps(x, _) => Ok(*x),
        Item::Sequence(all) if all.first().is_some_and(|x| all.iter().all(|y| is_like(x, y))) => {
            item.as_tensor()
        }
        Item::Sequence(_) | Item::Absent => Err(Error::Options(format!(
            "the output `{name}` is empty, or has elements of several shapes; choose \
             its tensors with --fetch"
        ))),
    }
}
