//! Matrix products, and what they share with convolutions.

use std::cmp::Reverse;

use netkiln_graph::{Node, Value};

use super::{Lazy, Planner, unfused};
use crate::affine::{Affine, inverse, is, permuted};
use crate::buffer::View;
use crate::error::Result;
use crate::kernel::{Pending, Product, Work};

impl Planner<'_> {
    pub(super) fn matmul(&mut self, node: &Node) -> Result<Lazy> {
        let output = node.outputs[0];
        let shape = self.shape(output);
        let rank = shape.len();
        let depth = self.shape(node.inputs[0]).split_off(rank - 1);
        // Packing transposes the right operand once, in place of each of its loads.
        self.store_as_loaded(node.inputs[1], 2)?;
        let right = self.right_operand(node.inputs[1], rank - 2)?;
        let left = self.view(node.inputs[0])?;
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

    /// Computes `value` into memory in the order that its loads have, if `fewest` of those would
    /// be strided in its own order and none dense. Rotated keys are such, and so are the stages of
    /// a Fourier transform.
    pub(super) fn store_as_loaded(&mut self, value: Value, fewest: usize) -> Result<()> {
        let lazy = self.get(value);
        let last = lazy.shape.len() - 1;
        let dense_along =
            |axis: usize| lazy.formula.views().filter(|x| is(&x.at.strides[axis], 1)).count();
        let is_full =
            |view: &&View| (0..=last).all(|axis| view.at.varies(axis) || is(&lazy.shape[axis], 1));
        let suits = !lazy.is_free()
            && lazy.anchor.is_none()
            && !is(&lazy.shape[last], 1)
            && dense_along(last) == 0
            && (0..last).any(|axis| dense_along(axis) >= fewest);
        let Some(loaded) = lazy.formula.views().find(is_full).filter(|_| suits) else {
            return Ok(());
        };
        let mut order = Vec::from_iter(0..=last);
        order.sort_by_key(|&axis| {
            Reverse((!loaded.at.varies(axis), loaded.at.strides[axis].typical().unsigned_abs()))
        });
        let whole = self.allocate(lazy.formula.dtype(), &permuted(&lazy.shape, &order))?;
        let view = whole.with(whole.at.permute(&inverse(&order)));
        self.decline(&lazy, unfused::OPERAND);
        self.store(&lazy, &view)?;
        self.define(value, view);
        Ok(())
    }

    /// Weights as the model has them, or else `value` in memory.
    pub(super) fn right_operand(&mut self, value: Value, batch_axes: usize) -> Result<View> {
        self.weights(value, batch_axes).map_or_else(|| self.view(value), Ok)
    }
}
