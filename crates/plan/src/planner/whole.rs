//! The ops that read a matrix of blocks, and attention.

use netkiln_graph::{self as graph, BlockProduct, Blocks, DType, Node, Value};

use super::{Lazy, Planner, unfused};
use crate::affine::{Affine, dim, is};
use crate::buffer::{Buffer, View};
use crate::constant::Source;
use crate::error::Result;
use crate::formula::{Formula, Term};
use crate::kernel::{Kernel, Pending, Work};
use crate::whole::{Attention, Whole};

impl Planner<'_> {
    pub(super) fn block_product(&mut self, node: &Node, product: &BlockProduct) -> Result<Lazy> {
        let (input, blocks, rounds) = (node.inputs[0], product.weights.clone(), product.rounds);
        let left = if rounds { self.rounded(input)? } else { self.dense_rows(input)? };
        let weights = self.block_weights(&blocks);
        Ok(self.whole(node, Whole::Product { left, weights, blocks, rounds }))
    }

    pub(super) fn block_rows(&mut self, node: &Node, blocks: &Blocks) -> Result<Lazy> {
        let shape = self.shape(node.inputs[0]);
        let checked = self.checked_indices(node.inputs[0], &blocks.rows().into())?;
        let mut indices = self.allocate(DType::I32, &shape)?;
        self.run(Kernel::map(shape, checked.cast(DType::I32).stored(indices.clone())));
        indices.at.strides.push(dim(0));
        let weights = self.block_weights(blocks);
        Ok(self.whole(node, Whole::Rows { indices, weights, blocks: blocks.clone() }))
    }

    pub(super) fn attention(&mut self, node: &Node, op: graph::Attention) -> Result<Lazy> {
        let [queries, keys, values] = [0, 1, 2].map(|input| self.dense_rows(node.inputs[input]));
        let shape = self.shape(node.inputs[1]);
        let groups = shape[0].as_usize().expect("the op has a fixed number of groups");
        let (queries, keys, values, total) = (queries?, keys?, values?, shape[1].clone());
        Ok(self
            .whole(node, Whole::Attention(Attention { op, queries, keys, values, groups, total })))
    }

    fn whole(&mut self, node: &Node, work: Whole) -> Lazy {
        let shape = self.shape(node.outputs[0]);
        self.anchored(node.outputs[0], shape.clone(), vec![Pending::over(shape, Work::Whole(work))])
    }

    fn block_weights(&mut self, blocks: &Blocks) -> View {
        let buffer = self.plan.buffers.add(Buffer::Weights(Source::Tensor(blocks.bytes().clone())));
        View { buffer, dtype: DType::U8, at: Affine::constant(dim(0), 2) }
    }

    /// `value` in memory, with its last axis dense.
    fn dense_rows(&mut self, value: Value) -> Result<View> {
        let (view, shape) = (self.view(value)?, self.shape(value));
        let is_dense = [&view.at.strides, &shape].iter().any(|all| is(&all[shape.len() - 1], 1));
        if is_dense { Ok(view) } else { self.copy(value, unfused::OPERAND) }
    }

    /// The rounded rows of `value`, which the products of one region share.
    fn rounded(&mut self, value: Value) -> Result<View> {
        if let Some(known) = self.rounded.get(&value) {
            return Ok(known.clone());
        }
        let (input, shape) = (self.dense_rows(value)?, self.shape(value));
        let target = self.allocate(DType::F32, &shape)?;
        let store = Formula::leaf(Term::Result, DType::F32).stored(target.clone());
        self.run(Kernel { shape, work: Work::Whole(Whole::Round { input }), store });
        self.rounded.insert(value, target.clone());
        Ok(target)
    }
}
