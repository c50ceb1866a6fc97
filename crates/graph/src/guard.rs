//! Checks for all that typing cannot prove about sizes, so that no graph can reach outside its
//! tensors.
//!
//! [`Expr`]'s methods add such checks as they build. A graph that was read from text may lack them.

use crate::{Builder, Dim, Expr, Fault, Model, Op, Replay, Result, Type};

/// The model, with a check before each node whose sizes may not fit together.
pub fn with_guards(model: Model) -> Result<Model> {
    let mut is_fixed = model.types.iter().all(|ty| ty.fixed_shape().is_some());
    model.graph.walk(&mut |node| is_fixed &= node.op.dims().all(|size| size.as_const().is_some()));
    if is_fixed {
        return Ok(model);
    }
    let b = Builder::after(&model);
    let params = b.params_like(&model, |_, _| None);
    params.iter().for_each(|param| b.require_extents(&param.shape()));
    let mut results = Replay::copying(&b, &model, guard).run(&model.graph, &params)?;
    let next_values = results.split_off(model.outputs.len());
    let guarded = b.finish(model.outputs.iter().cloned().zip(results).collect(), &next_values)?;
    Ok(Model { metadata: model.metadata.clone(), ..guarded })
}

fn guard(b: &Builder, op: &Op, inputs: &[Expr]) {
    let types: Vec<Type> = inputs.iter().map(|x| x.ty()).collect();
    let Ok(Some(result)) = op.infer(&Vec::from_iter(&types)) else { return };
    b.require_extents(&result.shape);
    match op {
        Op::Reshape { shape } => {
            let message = || format!("{} cannot be reshaped to {shape:?}", types[0]);
            b.require_equal(&types[0].element_count(), &result.element_count(), message);
        }
        Op::Slice { start, step, size } => guard_slice(b, &types[0], start, step, size),
        Op::Attention(_) => {
            let message = || "there are more queries than keys".to_owned();
            b.require_at_most(&types[0].shape[0], &types[1].shape[1], message);
        }
        Op::ConvTranspose { window, .. } => b.require_extents(&window.before),
        Op::Pad { .. } | Op::Conv { .. } | Op::Pool { .. } => b.require_extents(op.dims()),
        _ => {}
    }
}

/// A slice that takes nothing may start anywhere.
fn guard_slice(b: &Builder, x: &Type, start: &[Dim], step: &[i64], size: &[Dim]) {
    let fewest = size.iter().fold(Dim::ONE, |fewest, size| fewest.minimum(size));
    let is_whole =
        |axis: usize| start[axis].is_zero() && step[axis] == 1 && size[axis] == x.shape[axis];
    for (axis, extent) in x.shape.iter().enumerate().filter(|(axis, _)| !is_whole(*axis)) {
        let (first, to_end) = (&start[axis], extent - 1 - &start[axis]);
        // Dividing the room by the step cannot overflow, as multiplying the size by it could.
        let room = if step[axis] > 0 { &to_end } else { first };
        let further = room.floor_div(&step[axis].saturating_abs().into());
        for (low, high) in
            [(&Dim::ZERO, first), (&Dim::ZERO, &to_end), (&(&size[axis] - 1), &further)]
        {
            if !low.at_most(high) {
                let holds = b.dim(low).less_equal(high) | b.dim(&fewest).equal(0);
                b.assert(holds, Fault::Dimension, format!("a slice is outside axis {axis} of {x}"));
            }
        }
    }
}
