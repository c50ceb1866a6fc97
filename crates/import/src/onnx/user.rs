//! A node as the user's own operators see it.

use serde_json::{Value, json};

use super::declared::declared;
use super::proto::{self, Kind};
use super::tensor::TensorReader;
use crate::interface::MAX_LIST;
use crate::user_operators::{Attributes, DeclaredOutput};
use crate::{Error, Result};

pub(super) fn attributes(
    all: &[(&str, &proto::Attribute)],
    tensors: &TensorReader,
) -> Result<Attributes> {
    let text = |bytes: &bytes::Bytes| Value::from(String::from_utf8_lossy(bytes));
    let entry = |&(name, attribute): &(&str, &proto::Attribute)| {
        let tensor = attribute.tensor.as_ref().map(|tensor| tensors.read(tensor)).transpose()?;
        let value = match (attribute.kind(), tensor.filter(|tensor| tensor.len() <= MAX_LIST)) {
            (Kind::Float, _) => json!(attribute.float),
            (Kind::Int, _) => json!(attribute.int),
            (Kind::String, _) => text(&attribute.string),
            (Kind::Tensor, Some(tensor)) if tensor.dtype().is_float() => {
                tensor.scalars().map(|x| x.as_f64()).collect()
            }
            (Kind::Tensor, Some(tensor)) => tensor.scalars().map(|x| x.as_i64()).collect(),
            (Kind::Floats, _) => json!(attribute.floats),
            (Kind::Ints, _) => json!(attribute.ints),
            (Kind::Strings, _) => attribute.strings.iter().map(text).collect(),
            _ => {
                return Err(Error::Unsupported(format!(
                    "passing the attribute `{name}` to a user's operator"
                )));
            }
        };
        Ok((name.to_owned(), value))
    };
    all.iter().filter(|(name, _)| !name.starts_with('_')).map(entry).collect()
}

pub(super) fn declared_outputs(model: &proto::Model, node: &proto::Node) -> Vec<DeclaredOutput> {
    let infos =
        || model.graph.iter().flat_map(|graph| graph.value_infos.iter().chain(&graph.outputs));
    let output = |name: &String| {
        let typed = infos().filter(|info| info.name == *name).find_map(|info| declared(info).ok());
        typed.map_or_else(DeclaredOutput::default, |it| DeclaredOutput {
            dtype: Some(it.dtype),
            shape: it.shape,
        })
    };
    node.outputs.iter().map(output).collect()
}
