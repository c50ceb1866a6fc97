//! Which nodes the outputs need, and an order in which they can run.

use rustc_hash::{FxHashMap, FxHashSet};

use super::proto::{Graph, Node};
use crate::{Error, Result};

impl Node {
    /// The node's name, or else that of its first output.
    pub(super) fn label(&self) -> &str {
        [&self.name]
            .into_iter()
            .chain(&self.outputs)
            .find(|name| !name.is_empty())
            .unwrap_or(&self.operator)
    }

    pub(super) fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().filter_map(|attribute| attribute.graph.as_deref())
    }

    /// The names that the node reads, with those that its subgraphs take from outside.
    pub(super) fn reads(&self) -> Vec<&str> {
        let mut names: Vec<&str> =
            self.inputs.iter().map(String::as_str).filter(|name| !name.is_empty()).collect();
        for graph in self.subgraphs() {
            let local: FxHashSet<&str> = (graph.nodes.iter().flat_map(|node| &node.outputs))
                .chain(graph.inputs.iter().map(|input| &input.name))
                .chain(graph.initializers.iter().map(|tensor| &tensor.name))
                .chain(graph.sparse_initializers.iter().map(|sparse| &sparse.values.name))
                .map(String::as_str)
                .collect();
            let read = graph
                .nodes
                .iter()
                .flat_map(Node::reads)
                .chain(graph.outputs.iter().map(|o| o.name.as_str()));
            names.extend(read.filter(|name| !local.contains(name)));
        }
        names
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    New,
    Open,
    Done,
}

/// The nodes that `wanted` depend on, short of the `fed` tensors. They keep the file's order where
/// that is valid.
pub(super) fn schedule<'a>(
    nodes: &'a [Node],
    wanted: &[&str],
    fed: &[String],
) -> Result<Vec<&'a Node>> {
    let mut producers: FxHashMap<&str, usize> = FxHashMap::default();
    for (index, node) in nodes.iter().enumerate() {
        for output in node.outputs.iter().filter(|name| !name.is_empty() && !fed.contains(name)) {
            if producers.insert(output, index).is_some() {
                return Err(Error::Malformed(format!("two nodes compute `{output}`")));
            }
        }
    }
    let produce = |names: &[&str]| {
        names.iter().filter_map(|name| producers.get(name).copied()).collect::<Vec<_>>()
    };
    let sources: Vec<Vec<usize>> = nodes.iter().map(|node| produce(&node.reads())).collect();
    let cycle = |index: usize| {
        Error::Malformed(format!("the node `{}` depends on itself", nodes[index].label()))
    };
    let mut needed = after_sources(&produce(wanted), &sources).map_err(cycle)?;
    needed.sort_unstable();
    Ok(after_sources(&needed, &sources)
        .map_err(cycle)?
        .into_iter()
        .map(|index| &nodes[index])
        .collect())
}

/// The roots and all that they depend on, each after its sources; or else a node on a cycle.
pub(super) fn after_sources(roots: &[usize], sources: &[Vec<usize>]) -> Result<Vec<usize>, usize> {
    let mut visits = vec![Visit::New; sources.len()];
    let mut pending: Vec<(usize, Visit)> =
        roots.iter().rev().map(|&root| (root, Visit::Open)).collect();
    let mut order = Vec::new();
    while let Some((index, step)) = pending.pop() {
        match (step, visits[index]) {
            (Visit::Done, _) => order.push(index),
            (_, Visit::Open) => return Err(index),
            (_, Visit::Done) => continue,
            (_, Visit::New) => {
                pending.push((index, Visit::Done));
                pending.extend(sources[index].iter().rev().map(|&source| (source, Visit::Open)));
            }
        }
        visits[index] = step;
    }
    Ok(order)
}
