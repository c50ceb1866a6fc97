//! Constant folding, and its limits.

use crate::{Expr, Op, Sizes, Tensor, Type};

/// Any result up to this many bytes folds.
const SMALL_BYTES: usize = 1 << 20;

/// A weight may be widened up to this many bytes. A larger result folds only if it is no larger than its operands.
const WIDENED_BYTES: usize = 64 << 20;

/// The most elements that a reduction reads, or products that a contraction sums, in order to fold.
const MAX_WORK: usize = 1 << 24;

/// The node's value, if its operands are constants and the value is worth storing.
pub(super) fn fold(op: &Op, inputs: &[Expr], ty: &Type) -> Option<Tensor> {
    if op.has_effects() || matches!(op, Op::Constant(_) | Op::Unary(crate::Unary::Keep)) {
        return None;
    }
    let shape = ty.fixed_shape()?;
    if shape.contains(&0) {
        return Some(Tensor::from_scalars(ty.dtype, &shape, []));
    }
    let operands: Vec<Tensor> = inputs.iter().map(|x| x.as_constant()).collect::<Option<_>>()?;
    let operands: Vec<&Tensor> = operands.iter().collect();
    // A fault, or a size that is still symbolic, is left for the call.
    is_affordable(op, &operands, ty, &shape).then(|| op.evaluate(&operands, ty, &Sizes::default()).ok())?
}

fn is_affordable(op: &Op, operands: &[&Tensor], ty: &Type, shape: &[usize]) -> bool {
    let all: usize = shape.iter().product();
    let written = match op {
        Op::Transpose { .. } | Op::Broadcast { .. } => 0,
        Op::Slice { step, .. } if step.iter().all(|&step| step > 0) => 0,
        Op::Reshape { .. } if operands[0].reshaped_view(shape).is_some() => 0,
        Op::Iota { axis, .. } => shape[*axis],
        _ if op.is_elementwise() => Tensor::stored_shape(operands, shape).iter().product(),
        _ => all,
    };
    let work = match op {
        Op::MatMul | Op::Conv { .. } | Op::ConvTranspose { .. } => {
            let weights = operands[1].len() / shape[shape.len() - 1];
            all.saturating_mul(weights).max(operands[0].len())
        }
        Op::Pool { size, .. } => size.iter().fold(all, |work, &taps| work.saturating_mul(taps)).max(operands[0].len()),
        Op::Reduce { .. } => operands[0].len(),
        _ => 0,
    };
    let stored = || operands.iter().map(|x| (x.dtype(), x.without_broadcast().len()));
    let stored_elements: usize = stored().map(|(_, count)| count).sum();
    let stored_bytes: usize = stored().map(|(dtype, count)| dtype.bytes_for(count)).sum();
    let limit = if written <= stored_elements { WIDENED_BYTES.max(stored_bytes) } else { SMALL_BYTES };
    work <= MAX_WORK && ty.dtype.bytes_for(written) <= limit
}
