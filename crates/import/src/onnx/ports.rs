//! Inputs and outputs that are no tensors of numbers, as the tensors that stand for them.
//!
//! The model's metadata says what such a tensor stands for, under a key that ends in the port's
//! name.

use netkiln_graph::Expr;

use super::declared::declared;
use super::proto::{Type, ValueInfo};
use super::scope::Item;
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

/// A sequence is a tensor whose first axis is its length.
pub(super) fn input_type(info: &ValueInfo) -> Result<DeclaredInput> {
    let element = content(info)
        .map(|ty| ty.sequence.as_ref().map_or(ty, |sequence| &sequence.element).clone());
    let mut input = declared(&ValueInfo { name: info.name.clone(), ty: element })?;
    if let Some(shape) = input.shape.as_mut().filter(|_| is_sequence(info)) {
        shape.insert(0, Some(Extent::Named(format!("{}_length", info.name))));
    }
    Ok(input)
}

pub(super) fn input_item<'b>(info: Option<&ValueInfo>, value: Expr<'b>) -> Item<'b> {
    if info.is_some_and(is_sequence) { Item::Rows(value) } else { Item::Tensor(value) }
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

pub(super) fn output_tensor<'b>(name: &str, item: &Item<'b>) -> Result<Expr<'b>> {
    let is_like = |x: &Expr, y: &Expr| {
        x.rank() == y.rank() && (0..x.rank()).all(|axis| !x.dim(axis).differs_from(&y.dim(axis)))
    };
    match item {
        Item::Tensor(x) | Item::Rows(x) | Item::Strings(x, _) | Item::Maps(x, _) => Ok(*x),
        Item::Sequence(all) if all.first().is_some_and(|x| all.iter().all(|y| is_like(x, y))) => {
            item.as_tensor()
        }
        Item::Sequence(_) | Item::Absent => Err(Error::Options(format!(
            "the output `{name}` is empty, or has elements of several shapes; choose its tensors with --fetch"
        ))),
    }
}
