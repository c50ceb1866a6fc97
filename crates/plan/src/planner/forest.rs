//! Ensembles of decision trees.

use netkiln_graph::Node;

use super::{Lazy, Planner, unfused};
use crate::affine::{Affine, dim, is};
use crate::buffer::View;
use crate::constant::{Constant, Piece, Source};
use crate::error::Result;
use crate::forest::Forest;
use crate::kernel::{Pending, Work};
use crate::node_table::NodeTable;

impl Planner<'_> {
    pub(super) fn forest(&mut self, node: &Node, forest: &netkiln_graph::Forest) -> Result<Lazy> {
        let (input, shape) = (node.inputs[0], self.shape(node.outputs[0]));
        let mut keys = match self.get(input).formula.as_view() {
            Some(view) if is(&view.at.strides[1], 1) => view.clone(),
            _ => self.copy(input, unfused::GATHERED)?,
        };
        keys.at.strides[1] = dim(0);

        let (table, leaves) =
            (NodeTable { forest: forest.clone(), key: keys.dtype }, forest.leaves());
        let extents: Vec<_> = leaves.shape().iter().map(|&extent| extent.into()).collect();
        let from = Affine {
            offset: dim(0),
            strides: leaves.strides().iter().map(|&stride| stride.into()).collect(),
        };
        let dense = Piece { from, to: Affine::dense(&extents), shape: extents };
        let [nodes, leaves] = [
            Constant { elements: table.words(), source: Source::Nodes(table.into()), pieces: None },
            Constant {
                elements: leaves.len(),
                source: Source::Tensor(leaves.clone()),
                pieces: Some(vec![dense]),
            },
        ]
        .map(|constant| View {
            dtype: constant.dtype(),
            buffer: self.plan.buffers.constant(constant),
            at: Affine::constant(dim(0), 2),
        });
        let (kind, trees, depth) = (forest.kind(), forest.tree_count(), forest.depth());
        let work = Work::Forest(Forest { keys, nodes, leaves, kind, trees, depth });
        Ok(self.anchored(node.outputs[0], shape.clone(), vec![Pending::over(shape, work)]))
    }
}
