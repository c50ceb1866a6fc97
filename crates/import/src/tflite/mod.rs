//! TFLite. This file handles the model's interface; `scope` walks subgraphs, and `ops` has a row
//! for each operator.

mod call;
mod constant;
mod flat;
mod ops;
mod quantized;
mod schema;
mod scope;
mod user;
mod variables;
mod walk;

use bytes::Bytes;
use netkiln_graph::{Model, Port, did_you_mean};

pub use ops::operators;

use crate::file::Files;
use crate::interface::{self, DeclaredInput, Interface, listed};
use crate::{Error, Extent, Options, Result};
use quantized::Coding;
use schema::{File, Operator, Subgraph, TensorInfo};
use scope::{Importer, Item};

/// The part of a subgraph that is compiled, and its ends by name and tensor.
struct Cut<'a> {
    subgraph: usize,
    inputs: Vec<(&'a str, usize)>,
    /// Declared inputs that feeding has cut off.
    unused: Vec<&'a str>,
    outputs: Vec<(&'a str, usize)>,
    operators: Vec<&'a Operator<'a>>,
}

pub(crate) fn import(bytes: Bytes, files: &Files, options: &Options) -> Result<Model> {
    let file = schema::read(&bytes)?;
    let cut = cut(&file, options)?;
    netkiln_graph::check_node_count(cut.operators.len())?;
    ops::check_support(&file, cut.subgraph, &cut.operators, &options.operators)?;
    let mut model =
        interface::translate(options, files, |interface| attempt(interface, &file, &cut))?;
    model.metadata = file.metadata.clone();
    Ok(model)
}

fn cut<'a>(file: &'a File, options: &'a Options) -> Result<Cut<'a>> {
    let (subgraph, mut inputs, mut outputs) = match &options.signature {
        None => {
            let graph = &file.subgraphs[0];
            let named = |tensors: &[usize]| {
                tensors.iter().map(|&tensor| (graph.tensors[tensor].name, tensor)).collect()
            };
            (0, named(&graph.inputs), named(&graph.outputs))
        }
        Some(key) => {
            let signature =
                file.signatures.iter().find(|signature| signature.key == key).ok_or_else(|| {
                    let keys = file.signatures.iter().map(|signature| signature.key);
                    let keys = listed(keys.clone()) + &did_you_mean(key, keys);
                    Error::Options(format!(
                        "--signature names `{key}`, but the model's signatures are {keys}"
                    ))
                })?;
            (signature.subgraph, signature.inputs.clone(), signature.outputs.clone())
        }
    };
    let graph = &file.subgraphs[subgraph];
    let ports: Vec<(&str, usize)> = [&inputs[..], &outputs].concat();
    let find = |flag: &str, name: &'a str| {
        let port = ports.iter().find(|port| port.0 == name).map(|port| port.1);
        let tensor = port.or_else(|| graph.tensors.iter().position(|tensor| tensor.name == name));
        let known =
            ports.iter().map(|port| port.0).chain(graph.tensors.iter().map(|tensor| tensor.name));
        Ok((name, tensor.ok_or_else(|| Error::no_tensor(flag, name, known))?))
    };
    if !options.fetches.is_empty() {
        let fetched = options.fetched(outputs.iter().map(|output| output.0));
        outputs = fetched.into_iter().map(|name| find("--fetch", name)).collect::<Result<_>>()?;
    }
    for name in &options.feeds {
        inputs.extend(Some(find("--feed", name)?).filter(|fed| !inputs.contains(fed)));
    }
    let (operators, needed) = needed(graph, &inputs, &outputs);
    let is_used = |input: &(&str, usize)| {
        options.feeds.is_empty()
            || needed[input.1]
            || options.feeds.iter().any(|fed| fed == input.0)
    };
    let (inputs, unused): (Vec<_>, Vec<_>) = inputs.into_iter().partition(is_used);
    Ok(Cut {
        subgraph,
        inputs,
        unused: unused.into_iter().map(|input| input.0).collect(),
        outputs,
        operators,
    })
}

/// The operators between the inputs and the outputs, with those that only have effects; and the
/// tensors they read.
fn needed<'a>(
    graph: &'a Subgraph,
    inputs: &[(&str, usize)],
    outputs: &[(&str, usize)],
) -> (Vec<&'a Operator<'a>>, Vec<bool>) {
    let (mut given, mut needed) =
        (vec![false; graph.tensors.len()], vec![false; graph.tensors.len()]);
    inputs.iter().for_each(|&(_, tensor)| given[tensor] = true);
    outputs.iter().for_each(|&(_, tensor)| needed[tensor] = true);
    let mut operators = Vec::new();
    for operator in graph.operators.iter().rev() {
        if operator.outputs.is_empty()
            || ops::calls_subgraphs(operator)
            || operator.outputs.iter().any(|&at| needed[at] && !given[at])
        {
            operator.inputs.iter().flatten().for_each(|&tensor| needed[tensor] = true);
            operators.push(operator);
        }
    }
    operators.reverse();
    (operators, needed)
}

fn port(name: &str, info: &TensorInfo) -> Result<Port> {
    Ok(Port {
        name: name.to_owned(),
        quantization: Coding::of(info)?.map(|coding| coding.quantization.clone()),
    })
}

/// An extent that the file leaves open has the size that the file suggests, unless data for the
/// input is given.
fn declared(name: &str, info: &TensorInfo, options: &Options) -> Result<DeclaredInput> {
    let has_data = options.data_for(name).is_some();
    let extent = |(axis, &extent)| {
        (!has_data || info.open.get(axis) != Some(&true)).then_some(Extent::Fixed(extent))
    };
    let dtype = info.dtype().map_err(|error| error.in_node(format!("input `{name}`")))?;
    Ok(DeclaredInput {
        port: port(name, info)?,
        dtype,
        shape: Some(info.shape.iter().enumerate().map(extent).collect()),
    })
}

fn attempt<'b>(interface: &'b Interface<'b>, file: &'b File<'b>, cut: &Cut<'b>) -> Result<Model> {
    let importer = Importer::new(interface, file);
    let mut scope = importer.scope(cut.subgraph)?;
    let tensors = &scope.graph.tensors;
    let inputs = cut
        .inputs
        .iter()
        .map(|&(name, tensor)| declared(name, &tensors[tensor], interface.options));
    let values = interface.declare_inputs(&inputs.collect::<Result<Vec<_>>>()?, &cut.unused)?;
    for (&(_, tensor), value) in cut.inputs.iter().zip(values) {
        scope.set(
            tensor,
            Item::Tensor(Coding::of(&tensors[tensor])?.map_or(value, |coding| coding.hold(value))),
        );
    }
    let variables = variables::declare(&importer, cut.subgraph, &cut.operators)?;
    scope.is_outermost = true;
    scope.run(&cut.operators)?;
    let output = |&(name, tensor): &(&str, usize)| match scope.get(tensor)? {
        Item::Tensor(y) => Ok((
            port(name, &tensors[tensor])?,
            Coding::of(&tensors[tensor])?.map_or(y, |coding| coding.release(y)),
        )),
        _ => Err(Error::Unsupported(format!(
            "the output `{name}`, which is not a tensor of real numbers,"
        ))),
    };
    let outputs = cut.outputs.iter().map(output).collect::<Result<_>>()?;
    let next_values = variables::next_values(&importer, &variables)?;
    interface.finish_with_state(outputs, &next_values)
}
