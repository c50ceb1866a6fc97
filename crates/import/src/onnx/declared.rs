//! What a file says of its values and of itself, which takes no translation.

use bytes::Bytes;
use netkiln_graph::DType;
use rustc_hash::FxHashSet;

use super::{decode, main_graph, proto, tensor};
use crate::interface::DeclaredInput;
use crate::{Declared, DeclaredPort, Error, Extent, Result};

pub(crate) fn interface_of(bytes: Bytes) -> Result<Declared> {
    let model = decode(bytes)?;
    let graph = main_graph(&model)?;
    let port = |info: &proto::ValueInfo| {
        let (dtype, shape) =
            declared(info).map_or((None, None), |typed| (Some(typed.dtype), typed.shape));
        DeclaredPort {
            name: info.name.clone(),
            dtype,
            shape,
            spelling: info.ty.as_ref().and_then(spelled),
        }
    };
    let initialized: FxHashSet<&str> =
        graph.initializers.iter().map(|tensor| tensor.name.as_str()).collect();
    let about = [
        ("producer_name", &model.producer),
        ("domain", &model.domain),
        ("description", &model.description),
        ("graph_name", &graph.name),
        ("graph_description", &graph.description),
    ];
    let elements = |tensor: &proto::Tensor| {
        tensor.dims.iter().fold(1, |all: usize, &extent| all.saturating_mul(extent.max(0) as usize))
    };
    let (mut pending, mut operators, mut parameters) = (vec![graph], Vec::new(), 0);
    while let Some(graph) = pending.pop() {
        let attributes = graph.nodes.iter().flat_map(|node| &node.attributes);
        let constants = attributes
            .filter_map(|attribute| attribute.tensor.as_deref())
            .chain(&graph.initializers);
        parameters = constants.map(elements).fold(parameters, usize::saturating_add);
        operators.extend(graph.nodes.iter().map(|node| node.operator.clone()));
        pending.extend(graph.nodes.iter().flat_map(proto::Node::subgraphs));
    }
    // Before version 4, each initializer had to be an input too, and was constant all the same.
    let is_overridable = |input: &&proto::ValueInfo| {
        model.ir_version >= 4 && initialized.contains(input.name.as_str())
    };
    Ok(Declared {
        overridable: graph.inputs.iter().filter(is_overridable).map(port).collect(),
        operators,
        parameters,
        about: about.map(|(key, text)| (key, String::from_utf8_lossy(text).into_owned())).into(),
        version: model.version,
        inputs: graph
            .inputs
            .iter()
            .filter(|input| !initialized.contains(input.name.as_str()))
            .map(port)
            .collect(),
        outputs: graph.outputs.iter().map(port).collect(),
        metadata: model.metadata.into_iter().map(|entry| (entry.key, entry.value)).collect(),
    })
}

/// A type as ONNX Runtime spells it.
fn spelled(ty: &proto::Type) -> Option<String> {
    let element = |code: i32| match tensor::dtype(code.into()) {
        Ok(DType::F32) => Some("float"),
        Ok(DType::F64) => Some("double"),
        Ok(dtype) => Some(dtype.numpy_name()),
        Err(_) => (i64::from(code) == tensor::STRING).then_some("string"),
    };
    Some(match (&ty.tensor, &ty.sequence, &ty.map, &ty.optional) {
        (Some(tensor), ..) => format!("tensor({})", element(tensor.element)?),
        (_, Some(sequence), ..) => format!("seq({})", spelled(&sequence.element)?),
        (_, _, Some(map), _) => format!("map({},{})", element(map.key)?, spelled(&map.value)?),
        (.., optional) => format!("optional({})", spelled(&optional.as_ref()?.element)?),
    })
}

/// The type of a value, which must be a tensor.
pub(super) fn declared(info: &proto::ValueInfo) -> Result<DeclaredInput> {
    let ty = info.ty.as_ref().and_then(|ty| ty.tensor.as_ref());
    let ty = ty.ok_or_else(|| {
        Error::Unsupported(format!("the input `{}`, which is not a tensor,", info.name))
    })?;
    let extent = |dim: &proto::Dimension| match dim.value {
        Some(value) => value.try_into().ok().map(Extent::Fixed),
        None if matches!(dim.name.as_str(), "" | "?" | "-1") => None,
        None => Some(Extent::Named(dim.name.clone())),
    };
    Ok(DeclaredInput {
        port: info.name.as_str().into(),
        dtype: tensor::dtype(ty.element.into())
            .map_err(|error| error.in_node(format!("input `{}`", info.name)))?,
        shape: ty.shape.as_ref().map(|shape| shape.dims.iter().map(extent).collect()),
    })
}
