//! The input of a window is padded in memory, mostly by its own kernel, so that schedules have no
//! edges.

use std::cmp::Reverse;

use netkiln_graph::{Dim, Node, Op, Scalar};

use super::{Planner, unfused};
use crate::affine::{Affine, dim, inverse, is, permuted};
use crate::buffer::View;
use crate::error::Result;
use crate::formula::Formula;

/// The shape of a padded input, and where the input begins in it.
struct Padding {
    shape: Vec<Dim>,
    before: Vec<Dim>,
}

impl Planner<'_> {
    fn padding(&self, node: &Node) -> Result<Padding> {
        let mut shape = self.shape(node.inputs[0]);
        let mut before = vec![dim(0); shape.len()];
        let last = shape.len() - 2;
        // A window skips the taps that fall outside, along all but the last spatial axis.
        for axis in if self.is_windowed(node) { last..=last } else { 1..=last } {
            let after = match &node.op {
                Op::Conv { window, .. } | Op::Pool { window, .. } => {
                    before[axis] = window.before[axis - 1].clone();
                    window.after[axis - 1].clone()
                }
                _ => {
                    let (least, end) = self.transposed_reach(node, axis)?;
                    before[axis] = dim(-least);
                    end - &shape[axis]
                }
            };
            shape[axis] = &before[axis] + &shape[axis] + after;
        }
        Ok(Padding { shape, before })
    }

    /// Allocates the padded input of `node`, if it needs one, and gives the input's place in it.
    pub(super) fn reserve_padded(&mut self, node: &Node) -> Result<Option<View>> {
        let (Padding { shape, before }, inner) = (self.padding(node)?, self.shape(node.inputs[0]));
        if shape == inner {
            return Ok(None);
        }
        let whole = self.allocate(self.dtype(node.inputs[0]), &shape)?;
        self.placement.padded.insert(node.outputs[0], whole.clone());
        Ok(Some(whole.with(whole.at.window(&before, &inner))))
    }

    /// The input of `node`, with `fill` around it, indexed by the input's own coordinates.
    pub(super) fn padded_input(
        &mut self,
        node: &Node,
        fill: Scalar,
        dense_channels: bool,
    ) -> Result<View> {
        let (input, Padding { shape, before }) = (node.inputs[0], self.padding(node)?);
        let channel = shape.len() - 1;
        let suits = |view: &View| {
            !dense_channels || is(&view.at.strides[channel], 1) || is(&shape[channel], 1)
        };
        if shape == self.shape(input) {
            let view = self.view(input)?;
            return if suits(&view) { Ok(view) } else { self.copy(input, unfused::OPERAND) };
        }
        let whole = match self.placement.padded.get(&node.outputs[0]) {
            Some(whole) => whole.clone(),
            // Keeping the order that the axes have in memory makes this a plain copy.
            None => {
                let mut order: Vec<usize> = (0..shape.len()).collect();
                if let Some(view) =
                    self.get(input).formula.views().next().filter(|_| !dense_channels)
                {
                    order.sort_by_key(|&axis| {
                        Reverse((!view.at.varies(axis), view.at.strides[axis].upper_bound()))
                    });
                }
                let whole = self.allocate(fill.dtype(), &permuted(&shape, &order))?;
                whole.with(whole.at.permute(&inverse(&order)))
            }
        };
        self.decline(&self.get(input), unfused::OPERAND);
        self.surround(input, (&whole, &shape), &before, &Formula::constant(fill))?;
        let offset = whole.at.window(&before, &shape).offset;
        Ok(whole.with(Affine { offset, ..whole.at.clone() }))
    }
}
