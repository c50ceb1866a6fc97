//! What every op's gradient rule takes and gives. The rules themselves stand beside the ops' definitions.

use super::{contract, elementwise, index, movement, reduce, window};
use crate::{Dim, Expr, Op, inverse_order};

/// One node, on the way back to one of its operands. That operand and the output are floats.
pub struct Step<'s, 'b> {
    pub inputs: &'s [Expr<'b>],
    /// The operand's position among `inputs`.
    pub operand: usize,
    /// What [`Op::part_starts`] gives, found once for all the operands.
    pub starts: &'s [Dim],
    pub output: Expr<'b>,
    /// Of the output, and of the same type.
    pub cotangent: Expr<'b>,
    /// The operand's cotangent so far, from the nodes that follow.
    pub sum: Option<Expr<'b>>,
}

/// What a node passes back to an operand.
pub enum Flow<'b> {
    /// A term of the operand's cotangent.
    Adds(Expr<'b>),
    /// The operand's cotangent, with [`Step::sum`] in it.
    Sum(Expr<'b>),
    /// Nothing, because the op is constant wherever it has a derivative.
    Flat,
    /// The op has no rule.
    Undefined,
}

impl<'b> From<Expr<'b>> for Flow<'b> {
    fn from(term: Expr<'b>) -> Self {
        Flow::Adds(term)
    }
}

impl<'b> Flow<'b> {
    pub(super) fn map(self, change: impl FnOnce(Expr<'b>) -> Expr<'b>) -> Self {
        if let Flow::Adds(term) = self { Flow::Adds(change(term)) } else { self }
    }
}

/// Sums a cotangent over the axes along which `operand` was broadcast.
pub(super) fn sum_to<'b>(all: Expr<'b>, operand: Expr<'b>) -> Expr<'b> {
    let repeated: Vec<usize> = (0..operand.rank()).filter(|&axis| operand.dim(axis).is_one()).collect();
    all.sum(&repeated)
}

impl Op {
    /// Where each operand of a concatenation begins. Other ops have no parts.
    pub fn part_starts(&self, inputs: &[Expr]) -> Vec<Dim> {
        let Op::Concat { axis } = self else { return Vec::new() };
        inputs.iter().scan(Dim::ZERO, |end, part| Some(std::mem::replace(end, &*end + part.dim(*axis)))).collect()
    }

    /// The reverse-mode rule of an op that has one output and no regions.
    pub fn gradient<'b>(&self, step: &Step<'_, 'b>) -> Flow<'b> {
        let (x, g) = (step.inputs[0], step.cotangent);
        let all = [x, step.output, g];
        Flow::Adds(match self {
            Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Cast(_) => return elementwise::gradient(self, step),
            Op::Reshape { .. } => g.apply(Op::Reshape { shape: x.shape() }),
            Op::Transpose { order } => g.transpose(&inverse_order(order)),
            Op::Broadcast { .. } => sum_to(g, x),
            Op::Slice { start, step, .. } => movement::slice_gradient(x, start, step, g),
            Op::Concat { axis } => {
                g.stride(*axis, step.starts[step.operand].clone(), 1, step.inputs[step.operand].dim(*axis))
            }
            Op::Pad { before, after } => movement::pad_gradient(x, before, after, step.operand == 1, g),
            Op::Gather { axis } => return index::gather_gradient(step, *axis),
            Op::Scatter { combine } => return index::scatter_gradient(step, *combine),
            Op::Reduce { kind, axes } => reduce::reduce_gradient(all, *kind, axes),
            Op::Cumulative { kind, axis } => reduce::cumulative_gradient(all, *kind, *axis),
            Op::Softmax { axis } => reduce::softmax_gradient(all, *axis),
            Op::Normalize { axes, epsilon, subtract_mean } => {
                reduce::normalize_gradient(all, axes, *epsilon, *subtract_mean)
            }
            Op::MatMul => contract::matmul_gradient(step),
            Op::Conv { window, groups } => contract::conv_gradient(step, window, *groups),
            Op::ConvTranspose { window, groups } => contract::conv_transpose_gradient(step, window, *groups),
            Op::Pool { kind, size, window } => return window::pool_gradient(all, *kind, size, window),
            Op::Bitcast(_) | Op::Extern { .. } | Op::If { .. } | Op::While { .. } => return Flow::Undefined,
            Op::Constant(_)
            | Op::Encoded(_)
            | Op::Dims { .. }
            | Op::Iota { .. }
            | Op::Compare(_)
            | Op::Forest(_)
            | Op::ArgSort { .. } => {
                return Flow::Flat;
            }
            Op::Size { .. } | Op::Assert { .. } | Op::Seed => return Flow::Flat,
        })
    }
}
