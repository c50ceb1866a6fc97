//! Runs the operators of a subgraph. A branch, a loop or a call comes back here for its body.

use netkiln_graph::{MAX_NESTING, Origin, ensure};

use super::call::Call;
use super::schema::Operator;
use super::scope::{Importer, Item, Scope};
use super::{ops, user};
use crate::{Error, FileNode, Result};

impl<'b> Importer<'b> {
    /// Translates a subgraph in place.
    pub fn call(&self, number: usize, arguments: &[Item<'b>]) -> Result<Vec<Item<'b>>> {
        let mut scope = self.scope(number)?;
        let graph = scope.graph;
        ensure!(
            graph.inputs.len() == arguments.len(),
            "subgraph {number} takes {} inputs, not {}",
            graph.inputs.len(),
            arguments.len()
        );
        graph
            .inputs
            .iter()
            .zip(arguments)
            .for_each(|(&input, argument)| scope.set(input, argument.clone()));
        ensure!(
            self.depth.get() < MAX_NESTING,
            "subgraphs call each other more than {MAX_NESTING} deep"
        );
        self.depth.update(|depth| depth + 1);
        let done = scope.run(&graph.operators.iter().collect::<Vec<_>>());
        self.depth.update(|depth| depth - 1);
        done.and_then(|()| graph.outputs.iter().map(|&output| scope.get(output)).collect())
    }
}

impl<'b> Scope<'_, 'b> {
    fn file_node(&self, operator: &Operator, kind: &str, results: &[Item<'b>]) -> FileNode {
        let name = |tensor: usize| self.graph.tensors[tensor].name;
        let reads: Vec<&str> = operator.inputs.iter().flatten().copied().map(name).collect();
        let tensors =
            results.iter().map(|item| if let Item::Tensor(x) = item { Some(*x) } else { None });
        let computed = operator
            .outputs
            .iter()
            .zip(tensors)
            .filter(|(tensor, _)| self.items[**tensor].is_none());
        let computed: Vec<_> = computed.map(|(&tensor, x)| (name(tensor), x)).collect();
        let mut node = FileNode::new(self.graph.name_of(operator), kind, &reads, &computed);
        // A quantized tensor is held in a wider type than the file gives it.
        if let (Some(ty), Some(&first)) = (&mut node.ty, operator.outputs.first()) {
            ty.dtype = self.graph.tensors[first].dtype().unwrap_or(ty.dtype);
        }
        node
    }

    pub fn run(&mut self, operators: &[&'b Operator<'b>]) -> Result<()> {
        let builder = &self.importer.interface.builder;
        builder.spend_steps(self.items.len())?;
        for operator in operators {
            let (name, kind) = (self.graph.name_of(operator), ops::name(operator.code));
            self.importer
                .interface
                .count_node(name.len() + operator.inputs.len() + operator.custom_options.len())?;
            let outer = builder.set_origin(Origin::new(name, &kind));
            let call = Call { scope: self, operator, builder, part: None };
            let made = match self.importer.interface.options.operators.find("", &kind) {
                Some(own) => user::translate(&call, own)
                    .map(|all| all.into_iter().map(Item::Tensor).collect()),
                None => ops::translate(&call),
            };
            let results = builder.check().map_err(Error::from).and(made).and_then(|results| {
                ensure!(
                    results.len() == operator.outputs.len(),
                    "it has {} outputs, not {}",
                    operator.outputs.len(),
                    results.len()
                );
                Ok(results)
            });
            builder.set_origin(outer);
            let results =
                results.map_err(|error| error.in_node(format!("node `{name}` ({kind})")))?;
            if self.is_outermost {
                self.importer.interface.note_nodes(|| [self.file_node(operator, &kind, &results)]);
            }
            // A tensor that is fed keeps its value.
            for (&output, item) in operator.outputs.iter().zip(results) {
                if self.items[output].is_none() {
                    self.items[output] = Some(if let Item::Tensor(y) = item {
                        Item::Tensor(self.named(output, y))
                    } else {
                        item
                    });
                }
            }
            builder.check()?;
        }
        Ok(())
    }
}
