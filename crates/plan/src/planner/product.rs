//! Matrix products, and what they share with convolutions.

use netkiln_graph::{Node, Value};

use super::{Lazy, Planner};
use crate::affine::{Affine, permuted};
use crate::buffer::View;
use crate::error::Result;
use crate::kernel::{Pending, Product, Work};

impl Planner<'_> {
    pub(super) fn matmul(&mut self, node: &Node) -> Result<Lazy> {
        let output = node.outputs[0];
        let shape = self.shape(output);
        let rank = shape.len();
        let right = self.right_operand(node.inputs[1], rank - 2)?;
        let left = self.view(node.inputs[0])?;
        let depth = self.shape(node.inputs[0]).split_off(rank - 1);
        let axes = Affine::axes(&[&shape[..], &depth].concat());
        let over = |view: View, last: [usize; 2]| {
            view.with(
                view.at.compose(&[&axes[..rank - 2], &permuted(&axes, &last)].concat(), rank + 1),
            )
        };
        let (left, right) = (over(left, [rank - 2, rank]), over(right, [rank, rank - 1]));
        let product =
            Product { depth, left, right, left_magnitude: self.ranges.magnitude(node.inputs[0]) };
        Ok(self.anchored(output, shape.clone(), vec![Pending::over(shape, Work::Product(product))]))
    }

    /// Weights as the model has them, or else `value` in memory.
    pub(super) fn right_operand(&mut self, value: Value, batch_axes: usize) -> Result<View> {
        self.weights(value, batch_axes).map_or_else(|| self.view(value), Ok)
    }
}
