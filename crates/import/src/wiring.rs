//! The nodes of a file as it joins them. Translation shares, splits and folds nodes, so a graph no
//! longer shows that.

use std::sync::{Arc, Mutex, PoisonError};

use netkiln_graph::{Expr, Type};

/// A node of a file's main graph. An operator that holds a branch or a loop is one node.
#[derive(Clone, Debug)]
pub struct FileNode {
    pub name: String,
    pub operator: String,
    /// The names of tensors.
    pub reads: Vec<String>,
    /// At the head of a loop, the tensor that it takes from the turn before.
    pub reads_back: Option<String>,
    pub writes: Vec<String>,
    /// The model's outputs that it gives, where those have other names than its tensors.
    pub outputs: Vec<String>,
    /// That of its first output, in the file's own layout.
    pub ty: Option<Type>,
    /// Whether all its outputs are known when compiling.
    pub is_constant: bool,
}

impl FileNode {
    /// Each output has its name, and its value if it is a tensor.
    pub(crate) fn new(
        name: &str,
        operator: &str,
        reads: &[&str],
        outputs: &[(&str, Option<Expr>)],
    ) -> FileNode {
        FileNode {
            name: name.to_owned(),
            operator: operator.to_owned(),
            reads: reads.iter().map(|&name| name.to_owned()).collect(),
            reads_back: None,
            writes: outputs.iter().map(|output| output.0.to_owned()).collect(),
            outputs: Vec::new(),
            ty: outputs.first().and_then(|output| output.1).map(Expr::ty),
            is_constant: !outputs.is_empty()
                && outputs.iter().all(|output| output.1.is_some_and(Expr::is_constant)),
        }
    }
}

/// Where an import leaves the nodes that it translated, in order. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Wiring(Arc<Mutex<Vec<FileNode>>>);

impl Wiring {
    /// Puts `nodes` in place of those that it has, and gives those.
    pub(crate) fn replace(&self, nodes: Vec<FileNode>) -> Vec<FileNode> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), nodes)
    }
}
