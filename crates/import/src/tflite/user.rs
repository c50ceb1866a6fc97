//! An operator as the user's own operators see it: quantized tensors as their real values.

use flexbuffers::{FlexBufferType, Reader};
use netkiln_graph::{DType, Expr};
use serde_json::{Value, json};

use super::call::{Activation, Call};
use super::quantized::Coding;
use super::schema::Code;
use crate::user_operators::{Attributes, DeclaredOutput, UserOperator};
use crate::{Error, Extent, Result};

pub(super) fn translate<'b>(n: &Call<'_, 'b>, operator: UserOperator) -> Result<Vec<Expr<'b>>> {
    if let Code::Builtin(_) = n.operator.code
        && n.operator.options.is_present()
    {
        return Err(Error::Unsupported(
            "passing a built-in operator's options to a user's operator".to_owned(),
        ));
    }
    let inputs: Vec<Expr> =
        (0..n.count()).filter(|&at| n.has(at)).map(|at| n.real(at)).collect::<Result<_>>()?;
    let declared = |output: usize| {
        let info = n.output(output)?;
        let extent =
            |(axis, &extent)| (info.open.get(axis) != Some(&true)).then_some(Extent::Fixed(extent));
        let dtype = if Coding::of(info)?.is_some() { DType::F32 } else { info.dtype()? };
        Ok(DeclaredOutput {
            dtype: Some(dtype),
            shape: Some(info.shape.iter().enumerate().map(extent).collect()),
        })
    };
    let declared: Vec<_> = (0..n.operator.outputs.len()).map(declared).collect::<Result<_>>()?;
    let outputs = operator.translate(&inputs, attributes(n.operator.custom_options), &declared)?;
    outputs
        .into_iter()
        .enumerate()
        .map(|(output, y)| n.finish(output, y, Activation::NONE))
        .collect()
}

/// The converter writes options as a FlexBuffer map. Any others are the operator's own bytes,
/// listed as `options`.
fn attributes(options: &[u8]) -> Attributes {
    let scalar = |item: Reader<&[u8]>| match item.flexbuffer_type() {
        FlexBufferType::Bool => json!(item.as_bool()),
        FlexBufferType::Float | FlexBufferType::IndirectFloat => json!(item.as_f64()),
        FlexBufferType::String => json!(item.as_str()),
        _ => json!(item.as_i64()),
    };
    let value = |item: Reader<&[u8]>| match item.get_vector() {
        Ok(items) => items.iter().take(options.len()).map(scalar).collect::<Value>(),
        Err(_) => scalar(item),
    };
    match Reader::get_root(options).and_then(|root| root.get_map()) {
        Ok(map) => map
            .iter_keys()
            .map(str::to_owned)
            .zip(map.iter_values().map(value))
            .take(options.len())
            .collect(),
        Err(_) if options.is_empty() => Attributes::new(),
        Err(_) => Attributes::from_iter([("options".to_owned(), json!(options))]),
    }
}
