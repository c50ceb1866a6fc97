//! The gradient of each op, in a file for each family of `op`. The rules are built of ops and
//! compositions.

mod contract;
mod elementwise;
mod index;
mod movement;
mod reduce;
mod step;
mod window;

use step::sum_to;
pub use step::{Flow, Step};

use crate::{Dim, Expr, Op, inverse_order};

impl Op {
    /// Where each operand of a concatenation begins. Other ops have no parts.
    pub fn part_starts(&self, inputs: &[Expr]) -> Vec<Dim> {
        let Op::Concat { axis } = self else { return Vec::new() };
        inputs
            .iter()
            .scan(Dim::ZERO, |end, part| Some(std::mem::replace(end, &*end + part.dim(*axis))))
            .collect()
    }

    /// The reverse-mode rule of an op that has one output and no regions.
    pub fn gradient<'b>(&self, step: &Step<'_, 'b>) -> Flow<'b> {
        let (x, g) = (step.inputs[0], step.cotangent);
        let all = [x, step.output, g];
        Flow::Adds(match self {
            Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Cast(_) => {
                return elementwise::gradient(self, step);
            }
            Op::Reshape { .. } => g.apply(Op::Reshape { shape: x.shape() }),
            Op::Transpose { order } => g.transpose(&inverse_order(order)),
            Op::Broadcast { .. } => sum_to(g, x),
            Op::Slice { start, step, .. } => movement::slice_gradient(x, start, step, g),
            Op::Concat { axis } => g.stride(
                *axis,
                step.starts[step.operand].clone(),
                1,
                step.inputs[step.operand].dim(*axis),
            ),
            Op::Pad { before, after } => {
                movement::pad_gradient(x, before, after, step.operand == 1, g)
            }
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
            Op::ConvTranspose { window, groups } => {
                contract::conv_transpose_gradient(step, window, *groups)
            }
            Op::Pool { kind, size, window } => {
                return window::pool_gradient(all, *kind, size, window);
            }
            Op::BlockProduct(product) => {
                let all = g.builder().iota(product.weights.rows());
                g.matmul(crate::compose::block_rows(&product.weights, all))
            }
            Op::Attention(_)
            | Op::Bitcast(_)
            | Op::Extern { .. }
            | Op::If { .. }
            | Op::While { .. } => {
                return Flow::Undefined;
            }
            Op::Constant(_)
            | Op::Encoded(_)
            | Op::Dims { .. }
            | Op::Iota { .. }
            | Op::Compare(_)
            | Op::Forest(_)
            | Op::BlockRows(_)
            | Op::ArgSort { .. } => {
                return Flow::Flat;
            }
            Op::Size { .. } | Op::Assert { .. } | Op::Seed => return Flow::Flat,
        })
    }
}
