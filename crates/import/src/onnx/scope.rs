//! Walks graphs and functions, and keeps what each name stands for.

use std::rc::Rc;

use netkiln_graph::{Expr, MAX_NESTING, Origin, ensure};
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::call::Call;
use super::tensor::TensorReader;
use super::{ops, order, proto, user};
use crate::interface::Interface;
use crate::{Error, Result};

/// What an ONNX value is while it is imported.
#[derive(Clone, Debug)]
pub(super) enum Item<'b> {
    Tensor(Expr<'b>),
    /// A sequence whose length is known.
    Sequence(Vec<Expr<'b>>),
    /// A sequence whose length is known only in the call, as its elements stacked along a first axis.
    Rows(Expr<'b>),
    /// A tensor of strings, as their i64 positions in a list.
    Strings(Expr<'b>, Rc<[String]>),
    /// A sequence of maps, as a row of values for each, and the JSON list of the keys that they all have.
    Maps(Expr<'b>, Rc<str>),
    /// An omitted input, or an optional that is empty. One that is not empty is just its content.
    Absent,
}

impl<'b> Item<'b> {
    /// The one tensor that stands for this in a branch's or a loop's results.
    pub fn as_tensor(&self) -> Result<Expr<'b>> {
        match self {
            Item::Tensor(x) | Item::Rows(x) => Ok(*x),
            Item::Sequence(elements) if !elements.is_empty() => Ok(Expr::stack(elements, 0)),
            Item::Strings(..) | Item::Maps(..) => Err(Error::Unsupported("passing on strings or maps here".to_owned())),
            _ => Err(Error::Unsupported("an empty sequence or optional that a branch or a loop decides".to_owned())),
        }
    }

    /// The inverse of [`Item::as_tensor`], for an item of this kind.
    pub fn with_tensor(&self, x: Expr<'b>) -> Item<'b> {
        if matches!(self, Item::Tensor(_)) { Item::Tensor(x) } else { Item::Rows(x) }
    }
}

/// What all scopes of one translation share.
pub(super) struct Importer<'b> {
    pub interface: &'b Interface<'b>,
    pub tensors: &'b TensorReader<'b>,
    model: &'b proto::Model,
}

impl<'b> Importer<'b> {
    pub fn new(interface: &'b Interface<'b>, model: &'b proto::Model, tensors: &'b TensorReader<'b>) -> Self {
        Importer { interface, tensors, model }
    }

    pub fn constant(&self, tensor: &proto::Tensor) -> Result<Item<'b>> {
        let builder = &self.interface.builder;
        if i64::from(tensor.data_type) != super::tensor::STRING {
            return Ok(Item::Tensor(builder.constant(self.tensors.read(tensor)?)));
        }
        self.interface.count_node(tensor.encoded_len())?;
        let shape: Vec<_> = tensor.dims.iter().map(|&extent| extent.into()).collect();
        Ok(Item::Strings(
            builder.iota(tensor.strings.len()).reshape(&shape),
            super::tensor::strings(&tensor.strings).into(),
        ))
    }
}

/// The names of one graph or function.
pub(super) struct Scope<'s, 'b> {
    pub importer: &'s Importer<'b>,
    parent: Option<&'s Scope<'s, 'b>>,
    items: FxHashMap<&'b str, Item<'b>>,
    /// Names that keep their value even if a node computes them too.
    pinned: FxHashSet<&'b str>,
    initializers: FxHashMap<&'b str, &'b proto::Tensor>,
    opsets: &'b [proto::Opset],
    /// In a function, the attributes of its call.
    arguments: Vec<(&'b str, &'b proto::Attribute)>,
    depth: usize,
}

impl<'s, 'b> Scope<'s, 'b> {
    pub fn outermost(importer: &'s Importer<'b>) -> Self {
        Scope {
            importer,
            parent: None,
            items: FxHashMap::default(),
            pinned: FxHashSet::default(),
            initializers: FxHashMap::default(),
            opsets: &importer.model.opsets,
            arguments: Vec::new(),
            depth: 0,
        }
    }

    fn inner(&self) -> Result<Scope<'_, 'b>> {
        if self.depth >= MAX_NESTING {
            return Err(Error::Unsupported(format!("nesting graphs and functions more than {MAX_NESTING} deep")));
        }
        let (opsets, arguments) = (self.opsets, self.arguments.clone());
        Ok(Scope { parent: Some(self), opsets, arguments, depth: self.depth + 1, ..Scope::outermost(self.importer) })
    }

    pub fn add_initializers(&mut self, graph: &'b proto::Graph) -> Result<()> {
        for sparse in &graph.sparse_initializers {
            let builder = &self.importer.interface.builder;
            let dense = builder.constant(self.importer.tensors.read_sparse(sparse, builder)?);
            self.items.insert(&sparse.values.name, self.named(&sparse.values.name, Item::Tensor(dense)));
        }
        self.initializers.extend(graph.initializers.iter().map(|tensor| (tensor.name.as_str(), tensor)));
        Ok(())
    }

    pub fn pin(&mut self, name: &'b str, item: Item<'b>) {
        self.pinned.insert(name);
        self.items.insert(name, item);
    }

    pub fn get(&self, name: &str) -> Result<Item<'b>> {
        if name.is_empty() {
            return Ok(Item::Absent);
        }
        for scope in std::iter::successors(Some(self), |scope| scope.parent) {
            if let Some(item) = scope.items.get(name) {
                return Ok(item.clone());
            }
            if let Some(tensor) = scope.initializers.get(name) {
                return Ok(scope.named(name, self.importer.constant(tensor)?));
            }
        }
        Err(Error::Malformed(format!("nothing computes `{name}`")))
    }

    /// Only the outermost graph's names are the user's to give, since others may repeat.
    fn named(&self, name: &str, item: Item<'b>) -> Item<'b> {
        match item {
            Item::Tensor(x) if self.depth == 0 => Item::Tensor(self.importer.interface.named(name, x)),
            other => other,
        }
    }

    /// Translates nodes that are in a valid order.
    pub fn run(&mut self, nodes: &[&'b proto::Node]) -> Result<()> {
        let builder = &self.importer.interface.builder;
        for node in nodes {
            let outer = builder.set_origin(Origin::new(node.label(), &node.operator));
            let outputs = self.translate(node);
            // The builder's error came first, and the translation's may be only its consequence.
            let outputs = builder.check().map_err(Error::from).and(outputs);
            builder.set_origin(outer);
            let outputs = outputs.map_err(|error| error.in_node(self.describe(node)))?;
            for (name, item) in node.outputs.iter().map(String::as_str).zip(outputs) {
                if !self.pinned.contains(name) {
                    self.items.insert(name, self.named(name, item));
                }
            }
            builder.check()?;
        }
        Ok(())
    }

    fn describe(&self, node: &proto::Node) -> String {
        let operand = |name: &String| match self.get(name) {
            Ok(Item::Tensor(x)) => x.ty().to_string(),
            Ok(Item::Sequence(_) | Item::Rows(_)) => "sequence".to_owned(),
            Ok(Item::Strings(..)) => "strings".to_owned(),
            _ => "none".to_owned(),
        };
        let operands: Vec<String> = node.inputs.iter().map(operand).collect();
        format!("node `{}`, {}({})", node.label(), node.operator, operands.join(", "))
    }

    fn translate(&self, node: &'b proto::Node) -> Result<Vec<Item<'b>>> {
        let inputs: Vec<Item> = node.inputs.iter().map(|name| self.get(name)).collect::<Result<_>>()?;
        let copied = inputs.iter().map(|item| if let Item::Sequence(elements) = item { elements.len() } else { 0 });
        self.importer.interface.count_node(node.encoded_len() + copied.sum::<usize>())?;
        let resolve = |attribute: &'b proto::Attribute| match attribute.reference.as_str() {
            "" => Some((attribute.name.as_str(), attribute)),
            reference => Some((attribute.name.as_str(), self.arguments.iter().find(|(name, _)| *name == reference)?.1)),
        };
        let attributes: Vec<_> = node.attributes.iter().filter_map(resolve).collect();
        let (model, options) = (self.importer.model, self.importer.interface.options);
        let outputs = match (options.operators.find(&node.domain, &node.operator), model.function_for(node)) {
            (Some(operator), _) => {
                let given = inputs.iter().filter(|item| !matches!(item, Item::Absent));
                let inputs: Vec<Expr> = given.map(Item::as_tensor).collect::<Result<_>>()?;
                let attributes = user::attributes(&attributes, self.importer.tensors)?;
                let outputs = operator.translate(&inputs, attributes, &user::declared_outputs(model, node))?;
                outputs.into_iter().map(Item::Tensor).collect()
            }
            (None, Some(function)) => self.call_function(function, inputs, attributes)?,
            (None, None) => {
                let (operator, opset) = ops::find(self.opsets, node).map_err(Error::Unsupported)?;
                let mut call = Call::new(self, node, opset, inputs, attributes);
                let outputs = operator.translate(&mut call);
                // Any error of the translation's may be only a consequence.
                call.refuse_misread_attributes()?;
                let outputs = outputs?;
                call.refuse_unread_attributes()?;
                outputs
            }
        };
        match node.outputs.iter().skip(outputs.len()).find(|name| !name.is_empty()) {
            Some(name) => Err(Error::Unsupported(format!("its output `{name}`"))),
            None => Ok(outputs),
        }
    }

    fn call_function(
        &self,
        function: &'b proto::Function,
        inputs: Vec<Item<'b>>,
        mut arguments: Vec<(&'b str, &'b proto::Attribute)>,
    ) -> Result<Vec<Item<'b>>> {
        arguments.extend(function.defaults.iter().map(|default| (default.name.as_str(), default)));
        let mut scope = Scope { parent: None, opsets: &function.opsets, arguments, ..self.inner()? };
        let inputs = inputs.into_iter().chain(std::iter::repeat(Item::Absent));
        scope.items.extend(function.inputs.iter().map(String::as_str).zip(inputs));
        scope.results(&function.nodes, function.outputs.iter().map(String::as_str).collect())
    }

    /// Translates a branch or a loop's body into the builder's current region.
    pub fn call_graph(&self, graph: &'b proto::Graph, inputs: Vec<Item<'b>>) -> Result<Vec<Item<'b>>> {
        ensure!(inputs.len() <= graph.inputs.len(), "a subgraph with {} inputs is given more", graph.inputs.len());
        let mut scope = self.inner()?;
        scope.add_initializers(graph)?;
        scope.items.extend(graph.inputs.iter().map(|input| input.name.as_str()).zip(inputs));
        scope.results(&graph.nodes, graph.outputs.iter().map(|output| output.name.as_str()).collect())
    }

    fn results(&mut self, nodes: &'b [proto::Node], outputs: Vec<&str>) -> Result<Vec<Item<'b>>> {
        // Nodes that nothing needs are not translated, but they are looked at.
        self.importer.interface.builder.spend_steps(nodes.len() + self.items.len() + outputs.len())?;
        self.run(&order::schedule(nodes, &outputs, &[])?)?;
        outputs.into_iter().map(|name| self.get(name)).collect()
    }
}
