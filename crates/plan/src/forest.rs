//! The work of a kernel that walks decision trees.

use netkiln_graph::Reduction;

use crate::buffer::View;

/// A walk down every tree for each row, over the axes `[row, column]`.
#[derive(Clone, Debug)]
pub struct Forest {
    /// At each row's first key. The row is dense.
    pub keys: View,
    /// At the start of a [`NodeTable`](crate::NodeTable).
    pub nodes: View,
    /// At the first value of the first leaf.
    pub leaves: View,
    pub kind: Reduction,
    pub trees: usize,
    /// The most steps from a root to a leaf.
    pub depth: usize,
}

impl Forest {
    pub fn views(&self) -> [&View; 3] {
        [&self.keys, &self.nodes, &self.leaves]
    }

    pub fn views_mut(&mut self) -> [&mut View; 3] {
        [&mut self.keys, &mut self.nodes, &mut self.leaves]
    }
}
