//! Nodes and regions. They stand with the ops, since a branch or a loop is an op that holds
//! regions.

use smallvec::SmallVec;

use super::Op;
use crate::Origin;

/// A tensor that is defined once. Ids are unique across a model, so a region reads outer values
/// directly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub(crate) u32);

impl Value {
    /// A number below [`Model::value_count`](crate::Model::value_count), for tables with a row for
    /// each value.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A node's operands or results. Nearly all have so few that they take no allocation.
pub type Values = SmallVec<[Value; 3]>;

/// One use of an op.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub op: Op,
    pub inputs: Values,
    pub outputs: Values,
    pub origin: Origin,
}

impl Node {
    /// Visits each value that it reads: its operands, and then all that its regions read or give.
    pub fn each_read(&self, visit: &mut impl FnMut(Value)) {
        self.inputs.iter().copied().for_each(&mut *visit);
        self.op.regions().for_each(|region| region.each_read(visit));
    }
}

/// A region: nodes in the order that they run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    pub params: Vec<Value>,
    pub nodes: Vec<Node>,
    pub results: Vec<Value>,
}

impl Graph {
    /// Visits each value that its nodes read, and then its results.
    pub fn each_read(&self, visit: &mut impl FnMut(Value)) {
        self.nodes.iter().for_each(|node| node.each_read(visit));
        self.results.iter().copied().for_each(visit);
    }

    /// Visits every node in order, each before the nodes of its regions.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        for node in &self.nodes {
            visit(node);
            node.op.regions().for_each(|region| region.walk(visit));
        }
    }
}
