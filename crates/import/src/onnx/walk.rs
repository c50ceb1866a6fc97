//! Walks graphs and functions, translating each node. A branch or a loop comes back here for its
//! body.

use netkiln_graph::{Expr, Origin, ensure};
use prost::Message;

use super::call::Call;
use super::scope::{Item, Scope};
use super::{ops, order, proto, user};
use crate::{Error, FileNode, Result};

impl<'b> Scope<'_, 'b> {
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
            if self.depth == 0 {
                self.importer.interface.note_nodes(|| [self.file_node(node, &outputs)]);
            }
            for (name, item) in node.outputs.iter().map(String::as_str).zip(outputs) {
                if !self.pinned.contains(name) {
                    self.items.insert(name, self.named(name, item));
                }
            }
            builder.check()?;
        }
        Ok(())
    }

    fn file_node(&self, node: &proto::Node, outputs: &[Item<'b>]) -> FileNode {
        let tensors =
            outputs.iter().map(|item| if let Item::Tensor(x) = item { Some(*x) } else { None });
        let named = node.outputs.iter().map(String::as_str).zip(tensors);
        let computed: Vec<_> = named.filter(|(name, _)| !self.pinned.contains(name)).collect();
        FileNode::new(node.label(), &node.operator, &node.reads(), &computed)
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
        let inputs: Vec<Item> =
            node.inputs.iter().map(|name| self.get(name)).collect::<Result<_>>()?;
        let copied = inputs
            .iter()
            .map(|item| if let Item::Sequence(elements) = item { elements.len() } else { 0 });
        self.importer.interface.count_node(node.encoded_len() + copied.sum::<usize>())?;
        let resolve = |attribute: &'b proto::Attribute| match attribute.reference.as_str() {
            "" => Some((attribute.name.as_str(), attribute)),
            reference => Some((
                attribute.name.as_str(),
                self.arguments.iter().find(|(name, _)| *name == reference)?.1,
            )),
        };
        let attributes: Vec<_> = node.attributes.iter().filter_map(resolve).collect();
        let (model, options) = (self.importer.model, self.importer.interface.options);
        let outputs = match (
            options.operators.find(&node.domain, &node.operator),
            model.function_for(node),
        ) {
            (Some(operator), _) => {
                let given = inputs.iter().filter(|item| !matches!(item, Item::Absent));
                let inputs: Vec<Expr> = given.map(Item::as_tensor).collect::<Result<_>>()?;
                let attributes = user::attributes(&attributes, self.importer.tensors)?;
                let outputs = operator.translate(
                    &inputs,
                    attributes,
                    &user::declared_outputs(model, node),
                )?;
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
        let mut scope =
            Scope { parent: None, opsets: &function.opsets, arguments, ..self.inner()? };
        let inputs = inputs.into_iter().chain(std::iter::repeat(Item::Absent));
        scope.items.extend(function.inputs.iter().map(String::as_str).zip(inputs));
        scope.results(&function.nodes, function.outputs.iter().map(String::as_str).collect())
    }

    /// Translates a branch or a loop's body into the builder's current region.
    pub fn call_graph(
        &self,
        graph: &'b proto::Graph,
        inputs: Vec<Item<'b>>,
    ) -> Result<Vec<Item<'b>>> {
        ensure!(
            inputs.len() <= graph.inputs.len(),
            "a subgraph with {} inputs is given more",
            graph.inputs.len()
        );
        let mut scope = self.inner()?;
        scope.add_initializers(graph)?;
        scope.items.extend(graph.inputs.iter().map(|input| input.name.as_str()).zip(inputs));
        scope.results(
            &graph.nodes,
            graph.outputs.iter().map(|output| output.name.as_str()).collect(),
        )
    }

    fn results(&mut self, nodes: &'b [proto::Node], outputs: Vec<&str>) -> Result<Vec<Item<'b>>> {
        // Nodes that nothing needs are not translated, but they are looked at.
        self.importer
            .interface
            .builder
            .spend_steps(nodes.len() + self.items.len() + outputs.len())?;
        self.run(&order::schedule(nodes, &outputs, &[])?)?;
        outputs.into_iter().map(|name| self.get(name)).collect()
    }
}
