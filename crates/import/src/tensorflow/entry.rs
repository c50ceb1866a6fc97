//! The model's interface: which tensors are fed and fetched, under which names and with which
//! types.

use netkiln_graph::{DType, Model};
use rustc_hash::FxHashSet;

use super::body::{Body, Edge};
use super::config;
use super::importer::{Importer, Variables};
use super::item::Item;
use super::program::Program;
use super::proto::{self, Value};
use super::walk::Walk;
use super::{ops, tensor, wiring};
use crate::file::Files;
use crate::interface::{self, DeclaredInput, Interface};
use crate::{Error, Options, Result};

/// Before this version of the format, a placeholder with no axes was one of unknown shape.
const FIRST_VERSION_WITH_SCALAR_PLACEHOLDERS: i32 = 22;

/// The code of `DT_FLOAT`.
const FLOAT: i32 = 1;

/// A tensor and the user's name for it.
type Named = (String, Edge);

pub(super) struct Entry<'p> {
    body: &'p Body<'p>,
    signature: Option<&'p proto::Signature>,
    variables: &'p Variables,
    files: &'p Files,
    version: i32,
}

/// The part of the graph between the inputs and the outputs.
struct Cut<'p> {
    program: Program<'p>,
    inputs: Vec<Named>,
    /// The inputs that no output needs.
    unused: Vec<Named>,
    outputs: Vec<Named>,
}

impl<'p> Entry<'p> {
    pub fn new(
        graph: &proto::Graph,
        body: &'p Body<'p>,
        signature: Option<&'p proto::Signature>,
        variables: &'p Variables,
        files: &'p Files,
    ) -> Self {
        Entry {
            body,
            signature,
            variables,
            files,
            version: graph.versions.as_ref().map_or(0, |versions| versions.producer),
        }
    }

    /// Refuses unknown names and unsupported operators.
    pub fn check_support(&self, options: &Options) -> Result<()> {
        self.cut(&self.without_port_zero(options)).map(drop)
    }

    pub fn translate(&self, options: &Options) -> Result<Model> {
        let options = &self.without_port_zero(options);
        let cut = self.cut(options)?;
        self.fill_tables(&cut)?;
        let lent = lent_variables(options)
            .iter()
            .map(|lent| declared(lent.name(), lent.dtype, Some(&lent.shape)));
        let inputs = cut.inputs.iter().map(|input| self.declare(input, options));
        let declared: Vec<_> = inputs.chain(lent).collect::<Result<_>>()?;
        loop {
            let assigned = self.variables.assigned.borrow().len();
            let model = interface::translate(options, self.files, |interface| {
                self.attempt(interface, &cut, &declared)
            });
            if self.variables.assigned.borrow().len() == assigned {
                return model;
            }
        }
    }

    /// Runs the initializers of the hash tables that are used. No output depends on them, so no
    /// plan includes them.
    fn fill_tables(&self, cut: &Cut) -> Result<()> {
        let tables = cut
            .program
            .main
            .needed_nodes()
            .into_iter()
            .filter(|node| node.op.starts_with("HashTable"));
        let fillers = self.body.fillers_of(&tables.map(|node| node.name.as_str()).collect());
        if fillers.is_empty() {
            return Ok(());
        }
        let program = Program::new(self.body, &[], &fillers, &Default::default())?;
        interface::translate(&Options::default(), self.files, |interface| {
            Walk::through(
                &Importer::new(interface, &program, self.variables),
                &program.main,
                Default::default(),
            )
            .map(drop)
        })
    }

    /// The options with each `node:0` spelled `node`, unless the signature has that very name as a
    /// key.
    fn without_port_zero(&self, options: &Options) -> Options {
        let bindings = self
            .signature
            .iter()
            .flat_map(|signature| signature.inputs.iter().chain(&signature.outputs));
        let keys: FxHashSet<&str> = bindings.map(|binding| binding.key.as_str()).collect();
        options.renamed(|name| {
            name.strip_suffix(":0").filter(|_| !keys.contains(name)).unwrap_or(name).to_owned()
        })
    }

    fn attempt(
        &self,
        interface: &Interface,
        cut: &Cut,
        declared: &[DeclaredInput],
    ) -> Result<Model> {
        let unused: Vec<&str> = cut.unused.iter().map(|(name, _)| name.as_str()).collect();
        let values = interface.declare_inputs(declared, &unused)?;
        let importer = Importer::new(interface, &cut.program, self.variables);
        let mut lent = Vec::new();
        for (variable, &value) in
            lent_variables(interface.options).iter().zip(&values[cut.inputs.len()..])
        {
            let name =
                ops::variable_name(&self.body.nodes[self.find("--config", &variable.node)?.node]);
            importer.lend(name, value);
            lent.push((variable, name, value));
        }
        let fed = cut
            .inputs
            .iter()
            .map(|&(_, edge)| edge)
            .zip(values.into_iter().map(Item::Tensor))
            .collect();
        let walk = Walk::through(&importer, &cut.program.main, fed)?;
        interface.note_nodes(|| {
            let lent = lent.iter().map(|&(variable, name, _)| (name, variable.name())).collect();
            let walked = (&cut.program.main, &walk.take_notes());
            wiring::file_nodes(walked, &cut.inputs, &cut.outputs, lent)
        });
        let are_chosen = self.signature.is_some() || !interface.options.fetches.is_empty();
        let mut outputs = Vec::new();
        for (name, edge) in &cut.outputs {
            // Conditionals, inner loops and lists leave loose ends, which are no outputs unless the
            // user asks for them.
            if !are_chosen && walk.is_in_loop(*edge) {
                continue;
            }
            if are_chosen || matches!(walk.item(*edge)?, Some(Item::Tensor(_) | Item::Reference(_)))
            {
                let value = importer.tensor(&walk.result(*edge)?);
                outputs.push((
                    name.as_str().into(),
                    value.map_err(|error| error.in_node(format!("output `{name}`")))?,
                ));
            }
        }
        if outputs.is_empty() {
            return Err(Error::Options(
                "the graph has no outputs; name some with --fetch".to_owned(),
            ));
        }
        for &(variable, name, first) in &lent {
            let last = importer.read(name)?;
            if !variable.is_read_only {
                outputs.push((format!("{}/next", variable.name()).as_str().into(), last));
            } else if last != first {
                return Err(Error::Options(format!(
                    "--config says that `{name}` is only read, but the graph assigns it"
                )));
            }
        }
        interface.finish_with_state(
            outputs,
            &if lent.is_empty() { importer.state() } else { Vec::new() },
        )
    }

    fn cut(&self, options: &Options) -> Result<Cut<'p>> {
        let (outputs, checks) = match (&options.fetches[..], self.signature) {
            ([], Some(signature)) => (self.bound(&signature.outputs)?, Vec::new()),
            ([], None) => self.loose_ends(),
            (_, signature) => {
                let declared = signature.map(|signature| &signature.outputs[..]);
                // A bare graph declares no outputs, so those that `--state` names stand for them.
                let kept = options
                    .states
                    .iter()
                    .map(|(output, _)| output.as_str())
                    .filter(|name| !name.contains('*'));
                let known =
                    declared.into_iter().flatten().map(|output| output.key.as_str()).chain(kept);
                let names: Vec<String> =
                    options.fetched(known).into_iter().map(str::to_owned).collect();
                (self.named("--fetch", &names, declared)?, Vec::new())
            }
        };
        let mut candidates =
            self.signature.map_or(Ok(Vec::new()), |signature| self.bound(&signature.inputs))?;
        let always_kept = if options.feeds.is_empty() && options.fetches.is_empty() {
            candidates.len()
        } else {
            0
        };
        let feeds = self.named(
            "--feed",
            &options.feeds,
            self.signature.map(|signature| &signature.inputs[..]),
        )?;
        let is_given =
            |name: &str| options.data_for(name).is_some() || options.shapes.contains_key(name);
        for (node, definition) in self.body.nodes.iter().enumerate() {
            let has_default = definition.op == "PlaceholderWithDefault";
            if matches!(definition.op.as_str(), "Placeholder" | "PlaceholderV2")
                || has_default && is_given(&definition.name)
            {
                candidates.push((definition.name.clone(), Edge { node, port: 0 }));
            }
        }
        candidates.extend(feeds.iter().cloned());
        let mut seen = FxHashSet::default();
        candidates.retain(|&(_, edge)| seen.insert(edge));

        let fed: Vec<Edge> = candidates.iter().map(|&(_, edge)| edge).collect();
        let targets: Vec<Edge> =
            checks.into_iter().chain(outputs.iter().map(|&(_, edge)| edge)).collect();
        let program = Program::new(self.body, &fed, &targets, &options.operators)?;
        let read = program.main.steps.iter().flat_map(|step| &step.inputs).chain(&targets);
        let kept: FxHashSet<&Edge> = read
            .chain(fed.iter().take(always_kept))
            .chain(feeds.iter().map(|(_, edge)| edge))
            .collect();
        let (inputs, unused) = candidates.into_iter().partition(|(_, edge)| kept.contains(edge));
        Ok(Cut { program, inputs, unused, outputs })
    }

    fn find(&self, source: &str, name: &str) -> Result<Edge> {
        let names = self.body.nodes.iter().map(|node| &node.name);
        self.body.find(name).ok_or_else(|| Error::no_tensor(source, name, names))
    }

    /// A signature's tensors.
    fn bound(&self, bindings: &[proto::Binding]) -> Result<Vec<Named>> {
        let find = |proto::Binding { key, tensor }: &proto::Binding| match tensor.name.as_str() {
            "" => Err(Error::Unsupported(format!(
                "the signature's `{key}`, which is no dense tensor,"
            ))),
            name => Ok((key.clone(), self.find("the signature", name)?)),
        };
        bindings.iter().map(find).collect()
    }

    /// The tensors that a flag names, by a signature's keys or by their own names.
    fn named(
        &self,
        flag: &str,
        names: &[String],
        bindings: Option<&[proto::Binding]>,
    ) -> Result<Vec<Named>> {
        let find = |name: &String| {
            let binding = bindings.into_iter().flatten().find(|binding| binding.key == *name);
            let edge = self.body.find(binding.map_or(name, |binding| &binding.tensor.name));
            let keys = bindings.into_iter().flatten().map(|binding| &binding.key);
            let missing = || {
                Error::no_tensor(
                    flag,
                    name,
                    keys.chain(self.body.nodes.iter().map(|node| &node.name)),
                )
            };
            Ok((name.clone(), edge.ok_or_else(missing)?))
        };
        names.iter().map(find).collect()
    }

    /// The nodes that nothing consumes: those with a value, and the assertions.
    fn loose_ends(&self) -> (Vec<Named>, Vec<Edge>) {
        let names = self.body.nodes.iter().flat_map(|node| &node.inputs);
        let sources = names.filter_map(|name| self.body.find(name.trim_start_matches('^')));
        let consumed: FxHashSet<usize> = sources.map(|edge| edge.node).collect();
        let (mut outputs, mut checks) = (Vec::new(), Vec::new());
        for (index, node) in
            self.body.nodes.iter().enumerate().filter(|(index, _)| !consumed.contains(index))
        {
            let edge = Edge { node: index, port: 0 };
            if node.op == "Assert" {
                checks.push(edge);
            } else if ops::find(&node.op).is_none_or(ops::Operator::has_outputs) {
                outputs.push((node.name.clone(), edge));
            }
        }
        (outputs, checks)
    }

    fn declare(&self, (name, edge): &Named, options: &Options) -> Result<DeclaredInput> {
        let node = &self.body.nodes[edge.node];
        let declared = |code: i32, shape: Option<&proto::Shape>| declared(name, code, shape);
        if let Some(binding) =
            self.signature.iter().flat_map(|s| &s.inputs).find(|binding| binding.key == *name)
        {
            let code =
                Some(binding.tensor.dtype).filter(|&code| code != 0).or_else(|| stated_type(node));
            return declared(code.unwrap_or(FLOAT), binding.tensor.shape.as_ref());
        }
        let data = options.data_for(name);
        let has_shape = data.is_some() || options.shapes.contains_key(name);
        match (node.attribute("dtype"), node.attribute("shape"), node.attribute("value")) {
            (Some(&Value::Type(code)), shape, _) if node.op.starts_with("Placeholder") => {
                let shape = if let Some(Value::Shape(shape)) = shape { Some(shape) } else { None };
                let means_unknown =
                    has_shape && self.version < FIRST_VERSION_WITH_SCALAR_PLACEHOLDERS;
                declared(code, shape.filter(|shape| !(shape.dims.is_empty() && means_unknown)))
            }
            (_, _, Some(Value::Tensor(value))) => declared(
                value.dtype,
                Some(&value.shape.clone().unwrap_or_default()).filter(|_| !has_shape),
            ),
            _ => Ok(match data {
                Some(data) => DeclaredInput::of_type(name, &data.ty()),
                None => self.declare_inner(name, node, options),
            }),
        }
    }

    /// The type of a fed tensor as the nodes before it compute it. Feeding is also the way around
    /// nodes that cannot be translated, so failing that, the element type is the one that the node
    /// states and `--shape` gives the rest.
    fn declare_inner(&self, name: &str, node: &proto::Node, options: &Options) -> DeclaredInput {
        // A placeholder that states no type is an input upstream too, so asking there would never
        // end.
        if options.feeds.iter().any(|fed| fed == name)
            && let Ok(model) = self.translate(&options.upstream_of(name))
        {
            return DeclaredInput::of_type(name, model.type_of(model.graph.results[0]));
        }
        let stated = stated_type(node).and_then(|code| tensor::dtype(code).ok());
        DeclaredInput { port: name.into(), dtype: stated.unwrap_or(DType::F32), shape: None }
    }
}

fn declared(name: &str, code: i32, shape: Option<&proto::Shape>) -> Result<DeclaredInput> {
    let dtype = tensor::dtype(code).map_err(|error| error.in_node(format!("input `{name}`")))?;
    Ok(DeclaredInput { port: name.into(), dtype, shape: shape.and_then(tensor::partial_shape) })
}

/// The element type of a node's output, as its attributes give it.
fn stated_type(node: &proto::Node) -> Option<i32> {
    let code =
        |key: &&str| if let Value::Type(code) = node.attribute(key)? { Some(*code) } else { None };
    ["DstT", "out_type", "output_type", "dtype", "Tparams", "T"].iter().find_map(code)
}

fn lent_variables(options: &Options) -> &[config::Variable] {
    options.config.as_ref().map_or(&[], |config| &config.variables)
}
