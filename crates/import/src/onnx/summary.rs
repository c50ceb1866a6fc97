//! What a file says of its values and of itself, which takes no translation.

use bytes::Bytes;
use netkiln_graph::DType;
use rustc_hash::FxHashSet;

use super::declared::declared;
use super::{block_size, decode, main_graph, ops, order, ports, proto, tensor};
use crate::{Declared, DeclaredPort, Result};

pub(crate) fn interface_of(bytes: Bytes) -> Result<Declared> {
    let model = decode(bytes)?;
    let graph = main_graph(&model)?;
    let port = |info: &proto::ValueInfo| {
        let (dtype, shape) =
            declared(info).map_or((None, None), |typed| (Some(typed.dtype), typed.shape));
        let stand_in = ports::input_type(&model, info).ok().filter(|_| dtype.is_none());
        DeclaredPort {
            name: info.name.clone(),
            dtype,
            shape,
            stand_in: stand_in.map(|tensor| (tensor.dtype, tensor.shape)),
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
    let (mut operators, mut parameters) = (Vec::new(), 0);
    for graph in model.graphs() {
        let attributes = graph.nodes.iter().flat_map(|node| &node.attributes);
        let constants = attributes
            .filter_map(|attribute| attribute.tensor.as_deref())
            .chain(&graph.initializers);
        parameters = constants.map(elements).fold(parameters, usize::saturating_add);
        operators.extend(graph.nodes.iter().map(|node| node.operator.clone()));
    }
    // Before version 4, each initializer had to be an input too, and was constant all the same.
    let is_overridable = |input: &&proto::ValueInfo| {
        model.ir_version >= 4 && initialized.contains(input.name.as_str())
    };
    let outputs: Vec<&str> = graph.outputs.iter().map(|output| output.name.as_str()).collect();
    let needed = order::schedule(&graph.nodes, &outputs, &[]).unwrap_or_default();
    let meaning = |input| ports::declared_meaning(&model, input);
    Ok(Declared {
        unsupported: ops::check_support(&model, &needed, &Default::default()).err(),
        meanings: graph.inputs.iter().filter_map(meaning).collect(),
        initializers: graph.initializers.iter().map(|tensor| tensor.name.clone()).collect(),
        needs_block_size: block_size::candidates(&model).len() > 1,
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
