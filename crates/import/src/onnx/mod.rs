//! ONNX. This file handles the model's interface; `scope` walks graphs, and `ops` has a table row
//! for each operator.

mod block_size;
mod call;
mod declared;
mod ops;
mod order;
mod partition;
mod ports;
mod proto;
mod scope;
mod summary;
mod tensor;
#[cfg(test)]
mod tests;
mod user;
mod vocabulary;
mod walk;

use bytes::Bytes;
use netkiln_graph::Model;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

pub use ops::operators;
pub use partition::{Cuts, Part, PartNode, partition};
pub(crate) use summary::interface_of;

use crate::file::Files;
use crate::interface::{self, DeclaredInput, Interface};
use crate::{Error, Options, Result};
use declared::declared;
use scope::{Importer, Item, Scope};
use tensor::TensorReader;

fn damaged(cause: String) -> Error {
    Error::Malformed(format!("the ONNX file is truncated or damaged: {cause}"))
}

/// A file's content, with its functions sorted for [`proto::Model::function_for`].
fn decode(bytes: Bytes) -> Result<proto::Model> {
    crate::outline::check_onnx(&bytes)?;
    let mut model = proto::Model::decode(bytes).map_err(|cause| damaged(cause.to_string()))?;
    model.functions.sort_by(|a, b| a.key().cmp(&b.key()));
    Ok(model)
}

fn main_graph(model: &proto::Model) -> Result<&proto::Graph> {
    model.graph.as_ref().ok_or_else(|| damaged("it has no graph".to_owned()))
}

pub(crate) fn import(bytes: Bytes, files: &Files, options: &Options) -> Result<Model> {
    let model = decode(bytes)?;
    let graph = main_graph(&model)?;
    if model.opsets.is_empty() {
        return Err(damaged("it names no operator set".to_owned()));
    }
    if options.signature.is_some() {
        return Err(Error::Options(
            "an ONNX model has one entry point; leave out --signature".to_owned(),
        ));
    }
    let mut imported = File { model: &model, graph, files, tensors: TensorReader::new(files) }
        .translate(options)?;
    let entries =
        model.metadata.into_iter().filter(|entry| !entry.key.starts_with(ports::OWN_KEYS));
    imported.metadata.extend(entries.map(|entry| (entry.key, entry.value)));
    Ok(imported)
}

struct File<'a> {
    model: &'a proto::Model,
    graph: &'a proto::Graph,
    files: &'a Files,
    tensors: TensorReader<'a>,
}

impl File<'_> {
    fn translate(&self, options: &Options) -> Result<Model> {
        self.check_tensor_names(options)?;
        let declared = || self.graph.outputs.iter().map(|output| output.name.as_str());
        let outputs = if options.fetches.is_empty() {
            declared().collect()
        } else {
            options.fetched(declared())
        };
        if outputs.is_empty() {
            return Err(Error::Options(
                "the model declares no outputs; name some with --fetch".to_owned(),
            ));
        }
        let nodes = order::schedule(&self.graph.nodes, &outputs, &options.feeds)?;
        ops::check_support(self.model, &nodes, &options.operators)?;
        let read: FxHashSet<&str> =
            nodes.iter().flat_map(|node| node.reads()).chain(outputs.iter().copied()).collect();
        let (inputs, unused) = self.inputs(options, &read)?;
        interface::translate(options, self.files, |interface| {
            self.attempt(interface, &inputs, &unused, &nodes, &outputs)
        })
    }

    fn attempt(
        &self,
        interface: &Interface,
        inputs: &[DeclaredInput],
        unused: &[&str],
        nodes: &[&proto::Node],
        outputs: &[&str],
    ) -> Result<Model> {
        let importer = Importer::new(interface, self.model, &self.tensors);
        let mut scope = Scope::outermost(&importer);
        scope.add_initializers(self.graph)?;
        let mut metadata = Vec::new();
        let infos: FxHashMap<&str, _> =
            self.graph.inputs.iter().map(|info| (info.name.as_str(), info)).collect();
        for (input, value) in inputs.iter().zip(interface.declare_inputs(inputs, unused)?) {
            let item = infos
                .get(input.port.name.as_str())
                .map_or(Item::Tensor(value), |info| ports::input_item(&importer, info, value));
            metadata.extend(ports::meaning(&input.port.name, &item));
            scope.pin(&input.port.name, item);
        }
        scope.run(nodes)?;
        let mut results = Vec::new();
        for &name in outputs {
            let item = scope.get(name)?;
            results.push((name.into(), ports::output_tensor(&importer, name, &item)?));
            metadata.extend(ports::meaning(name, &item));
        }
        let mut model = interface.finish(results)?;
        model.metadata.extend(metadata);
        Ok(model)
    }

    fn initializer(&self, name: &str) -> Option<&proto::Tensor> {
        self.graph.initializers.iter().find(|tensor| tensor.name == name)
    }

    fn check_tensor_names(&self, options: &Options) -> Result<()> {
        let known = || {
            let given = self.graph.initializers.iter().map(|tensor| &tensor.name);
            let given = given.chain(self.graph.inputs.iter().map(|input| &input.name));
            given.chain(self.graph.nodes.iter().flat_map(|node| &node.outputs))
        };
        for (flag, names) in [("--feed", &options.feeds), ("--fetch", &options.fetches)] {
            if let Some(name) = names.iter().find(|name| !known().any(|known| known == *name)) {
                return Err(Error::no_tensor(flag, name, known()));
            }
        }
        Ok(())
    }

    /// The inputs of the result, and the names of the declared ones that feeding has cut off.
    fn inputs(
        &self,
        options: &Options,
        read: &FxHashSet<&str>,
    ) -> Result<(Vec<DeclaredInput>, Vec<&str>)> {
        let initialized: FxHashSet<&str> =
            self.graph.initializers.iter().map(|tensor| tensor.name.as_str()).collect();
        let (mut inputs, mut unused) = (Vec::new(), Vec::new());
        for input in &self.graph.inputs {
            let name = &input.name;
            let is_given = options.data_for(name).is_some();
            if initialized.contains(name.as_str()) && !is_given {
                continue;
            }
            if options.feeds.is_empty() || read.contains(name.as_str()) {
                inputs.push(ports::input_type(self.model, input)?);
            } else {
                unused.push(name.as_str());
            }
        }
        for name in &options.feeds {
            if !inputs.iter().any(|input| input.port.name == *name) {
                inputs.push(self.fed_input(name, options)?);
            }
        }
        Ok((inputs, unused))
    }

    /// The type of a fed tensor: that of its data, or as declared, or else as the nodes before it
    /// compute it.
    fn fed_input(&self, name: &str, options: &Options) -> Result<DeclaredInput> {
        if let Some(data) = options.data_for(name) {
            return Ok(DeclaredInput::of_type(name, &data.ty()));
        }
        if let Some(initializer) = self.initializer(name) {
            return Ok(DeclaredInput::of_type(name, &self.tensors.read(initializer)?.ty()));
        }
        let mut infos =
            self.graph.inputs.iter().chain(&self.graph.value_infos).chain(&self.graph.outputs);
        if let Some(info) = infos.find(|info| info.name == name && info.ty.is_some()) {
            return declared(info);
        }
        let model = self.translate(&options.upstream_of(name))?;
        Ok(DeclaredInput::of_type(name, model.type_of(model.graph.results[0])))
    }
}
