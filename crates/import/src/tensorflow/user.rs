//! A node as the user's own operators see it.

use netkiln_graph::Expr;
use serde_json::json;

use super::proto::{self, Value};
use super::tensor;
use crate::user_operators::{Attributes, DeclaredOutput, UserOperator};
use crate::{Error, Result};

pub(super) fn translate<'b>(
    node: &proto::Node,
    inputs: &[Expr<'b>],
    operator: UserOperator,
) -> Result<Vec<Expr<'b>>> {
    let dtype = ["Tout", "out_type", "output_type", "dtype"].iter().find_map(|key| {
        match node.attribute(key)? {
            Value::Type(code) => tensor::dtype(*code).ok(),
            _ => None,
        }
    });
    let declared = match node.attribute("_output_shapes") {
        Some(Value::List(list)) => list
            .shapes
            .iter()
            .map(|shape| DeclaredOutput { dtype, shape: tensor::partial_shape(shape) })
            .collect(),
        _ => vec![DeclaredOutput { dtype, shape: None }],
    };
    operator.translate(inputs, attributes(node)?, &declared)
}

/// Types are left out, since the tensors show them.
fn attributes(node: &proto::Node) -> Result<Attributes> {
    let text = |bytes: &bytes::Bytes| json!(String::from_utf8_lossy(bytes));
    let mut all = Attributes::new();
    for attribute in node.attributes.iter().filter(|attribute| !attribute.name.starts_with('_')) {
        let value = match attribute.value() {
            None | Some(Value::Type(_)) => continue,
            Some(Value::List(list)) if !list.types.is_empty() => continue,
            Some(Value::Int(number)) => json!(number),
            Some(Value::Float(number)) => json!(number),
            Some(Value::Flag(flag)) => json!(flag),
            Some(Value::Text(bytes)) => text(bytes),
            Some(Value::Shape(shape)) => shape.dims.iter().map(|dim| dim.size).collect(),
            Some(Value::List(list)) if list.shapes.is_empty() && list.functions.is_empty() => {
                let numbers =
                    list.ints.iter().map(|x| json!(x)).chain(list.floats.iter().map(|x| json!(x)));
                numbers
                    .chain(list.flags.iter().map(|x| json!(x)))
                    .chain(list.texts.iter().map(text))
                    .collect()
            }
            Some(_) => {
                let name = &attribute.name;
                return Err(Error::Unsupported(format!(
                    "passing the attribute `{name}` to a user's operator"
                )));
            }
        };
        all.insert(attribute.name.clone(), value);
    }
    Ok(all)
}
