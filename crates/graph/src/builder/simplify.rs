//! Nodes that do nothing, or that merge with the node before them.

use crate::{Builder, Dim, Expr, Op, Type, is_identity_order, permute};

pub(super) fn simplify<'b>(
    b: &'b Builder,
    op: &Op,
    inputs: &[Expr<'b>],
    ty: &Type,
) -> Option<Expr<'b>> {
    let x = *inputs.first()?;
    let does_nothing = match op {
        Op::Reshape { .. }
        | Op::Broadcast { .. }
        | Op::Cast(_)
        | Op::Bitcast(_)
        | Op::Reduce { .. } => true,
        Op::Transpose { order } => is_identity_order(order),
        Op::Slice { start, step, .. } => {
            start.iter().all(Dim::is_zero) && step.iter().all(|&step| step == 1)
        }
        Op::Pad { before, after } => before.iter().chain(after).all(Dim::is_zero),
        Op::Concat { .. } => inputs.len() == 1,
        _ => false,
    };
    if does_nothing && x.ty() == *ty {
        return Some(x);
    }
    match op {
        Op::Select if x.is_constant() => {
            let chosen = inputs[if x.as_splat()?.bits() != 0 { 1 } else { 2 }];
            Some(chosen.broadcast_to(&ty.shape))
        }
        Op::Concat { axis } => {
            let parts: Vec<Expr> =
                inputs.iter().copied().filter(|part| !part.dim(*axis).is_zero()).collect();
            (1..inputs.len()).contains(&parts.len()).then(|| b.emit(op.clone(), &parts))
        }
        _ => merge_with_producer(b, op, x),
    }
}

fn merge_with_producer<'b>(b: &'b Builder, op: &Op, x: Expr<'b>) -> Option<Expr<'b>> {
    let producer = x.node()?;
    let source = b.expr(*producer.inputs.first()?);
    match (op, &producer.op) {
        (Op::Transpose { order }, Op::Transpose { order: first }) => {
            Some(source.transpose(&permute(first, order)))
        }
        (Op::Broadcast { .. }, Op::Broadcast { .. }) => Some(b.emit(op.clone(), &[source])),
        // Restated extents stay apart: alone, each is seen to move no element to another index.
        (Op::Reshape { shape }, Op::Reshape { shape: middle })
            if x.ty().restated_axis(shape).is_none()
                && source.ty().restated_axis(middle).is_none() =>
        {
            Some(b.emit(op.clone(), &[source]))
        }
        _ => None,
    }
}
