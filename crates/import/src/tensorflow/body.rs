//! The nodes of a graph or a function, found by the names that edges give them.

use rustc_hash::{FxHashMap, FxHashSet};

use super::proto;
use crate::{Error, Result};

/// What the op of a node can name: one of its graph's functions, or a built-in operator.
pub(super) struct Library<'p> {
    pub functions: FxHashMap<&'p str, &'p proto::Function>,
    pub is_operator: fn(&str) -> bool,
    /// The operators that fill a hash table, with spaces between them.
    pub table_fillers: &'static str,
    /// For an operator and the name of one of its outputs, the port at which that starts.
    pub first_port: fn(&str, &str) -> Option<usize>,
}

/// One output of one node. A function's arguments are numbered after its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Edge {
    pub node: usize,
    pub port: usize,
}

/// The nodes of the main graph or of a function.
pub(super) struct Body<'p> {
    pub nodes: &'p [proto::Node],
    pub library: &'p Library<'p>,
    by_name: FxHashMap<&'p str, usize>,
    arguments: FxHashMap<&'p str, usize>,
}

impl<'p> Body<'p> {
    pub fn new(
        nodes: &'p [proto::Node],
        arguments: &'p [proto::Named],
        library: &'p Library,
    ) -> Result<Self> {
        let mut by_name = FxHashMap::default();
        for (index, node) in nodes.iter().enumerate() {
            if by_name.insert(node.name.as_str(), index).is_some() {
                return Err(Error::Malformed(format!("two nodes are named `{}`", node.name)));
            }
        }
        let arguments =
            arguments.iter().map(|argument| argument.name.as_str()).zip(nodes.len()..).collect();
        Ok(Body { nodes, library, by_name, arguments })
    }

    /// Finds `node` or `node:port`, or in a function `argument` or `node:output:index`.
    pub fn find(&self, name: &str) -> Option<Edge> {
        if let Some(&node) = self.arguments.get(name) {
            return Some(Edge { node, port: 0 });
        }
        let mut parts = name.splitn(3, ':');
        let node = *self.by_name.get(parts.next()?)?;
        let port = match (parts.next(), parts.next()) {
            (None, _) => 0,
            (Some(port), None) => port.parse().ok()?,
            (Some(output), Some(index)) => {
                self.first_port(node, output)?.checked_add(index.parse().ok()?)?
            }
        };
        Some(Edge { node, port })
    }

    /// The nodes that fill any of these hash tables, themselves or by the function that they call.
    pub fn fillers_of(&self, tables: &FxHashSet<&str>) -> Vec<Edge> {
        let is_filler =
            |node: &proto::Node| self.library.table_fillers.split(' ').any(|op| op == node.op);
        let fills = |node: &proto::Node| {
            let mut called = node
                .functions()
                .filter_map(|name| self.library.functions.get(name))
                .flat_map(|it| &it.nodes);
            node.inputs.iter().any(|input| tables.contains(input.trim_end_matches(":0")))
                && (is_filler(node) || called.any(is_filler))
        };
        (0..self.nodes.len())
            .filter(|&node| fills(&self.nodes[node]))
            .map(|node| Edge { node, port: 0 })
            .collect()
    }

    fn first_port(&self, node: usize, output: &str) -> Option<usize> {
        let op = self.nodes[node].op.as_str();
        match self.library.functions.get(op) {
            Some(function) => {
                function.signature.outputs.iter().position(|named| named.name == output)
            }
            None => (self.library.first_port)(op, output),
        }
    }
}
