//! Constant folding, and its limits.

use crate::{Builder, Encoded, Expr, Op, Sizes, Tensor, Type};

/// Any result up to this many bytes folds.
const SMALL_BYTES: usize = 1 << 20;

/// A weight may be widened up to this many bytes. A larger result folds only if it is no larger
/// than its operands.
const WIDENED_BYTES: usize = Encoded::MAX_DECODED_BYTES;

/// The most elements that a reduction reads, or products that a convolution sums, in order to fold.
const MAX_WORK: usize = 1 << 24;

/// A matrix product sums about this many in the time that another op takes for one element. A
/// model may project a whole table, such as one of relative positions, in each layer.
const PRODUCTS_PER_ELEMENT: usize = 32;

/// A fold that costs no more than this is shape arithmetic, which a model may need however much
/// else has folded.
const FREE_COST: usize = 1 << 10;

/// The node's value, if its operands are constants and the value is worth storing.
pub(super) fn fold(b: &Builder, op: &Op, inputs: &[Expr], ty: &Type) -> Option<Tensor> {
    if op.has_effects()
        || matches!(op, Op::Constant(_) | Op::Encoded(_) | Op::Unary(crate::Unary::Keep))
    {
        return None;
    }
    let shape = ty.fixed_shape()?;
    if shape.contains(&0) {
        return Some(Tensor::from_scalars(ty.dtype, &shape, []));
    }
    // This comes first so that no weight is decoded in vain.
    if !inputs.iter().all(|x| x.is_constant()) {
        return None;
    }
    let operands: Vec<Tensor> = inputs.iter().map(|x| x.as_constant()).collect::<Option<_>>()?;
    let operands: Vec<&Tensor> = operands.iter().collect();
    let cost = cost(op, &operands, ty, &shape)?;
    if cost > FREE_COST {
        b.spend_bytes(cost).ok()?;
    }
    // A fault, or a size that is still symbolic, is left for the call.
    op.evaluate(&operands, ty, &Sizes::default()).ok()
}

/// What the fold takes from the model's allowance, unless it is too much for one node.
fn cost(op: &Op, operands: &[&Tensor], ty: &Type, shape: &[usize]) -> Option<usize> {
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
        Op::MatMul => {
            // Both operands are read out in full for each batch.
            let [.., rows, columns] = *shape else { return None };
            let products = all.saturating_mul(operands[1].shape()[shape.len() - 2]);
            products / rows.min(columns).min(PRODUCTS_PER_ELEMENT)
        }
        Op::Conv { .. } | Op::ConvTranspose { .. } => {
            let weights = operands[1].len() / shape[shape.len() - 1];
            all.saturating_mul(weights).max(operands[0].len())
        }
        Op::Pool { size, .. } => {
            size.iter().fold(all, |work, &taps| work.saturating_mul(taps)).max(operands[0].len())
        }
        Op::Forest(forest) => {
            all.saturating_mul(forest.tree_count()).saturating_mul(forest.depth() + 1)
        }
        Op::BlockProduct(product) => all.saturating_mul(product.weights.depth()),
        Op::Attention(_) => all.saturating_mul(operands[1].shape()[1]),
        Op::Reduce { .. } => operands[0].len(),
        Op::Scatter { .. } => operands[1].len().max(operands[2].len()),
        _ => 0,
    };
    let stored = || operands.iter().map(|x| (x.dtype(), x.without_broadcast().len()));
    let stored_elements: usize = stored().map(|(_, count)| count).sum();
    let stored_bytes: usize = stored().map(|(dtype, count)| dtype.bytes_for(count)).sum();
    let limit =
        if written <= stored_elements { WIDENED_BYTES.max(stored_bytes) } else { SMALL_BYTES };
    // Time goes by elements, so narrow ones count as floats do.
    let cost = written.max(work).saturating_mul(ty.dtype.size().max(size_of::<f32>()));
    (work <= MAX_WORK && ty.dtype.bytes_for(written) <= limit).then_some(cost)
}
