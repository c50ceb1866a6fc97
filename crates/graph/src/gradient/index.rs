//! The gradients of gathering and scattering.

use super::reduce::{is_zero, product_of_others, without_zeros};
use super::step::{Flow, Step};
use crate::{Binary, DType, Expr};

/// Adds each part of the cotangent to the place that it was read from. In a loop, that then costs
/// only those places.
pub(super) fn gather_gradient<'b>(step: &Step<'_, 'b>, axis: usize) -> Flow<'b> {
    let (data, indices) = (step.inputs[0], step.inputs[1].flatten());
    let mut shape = data.shape();
    let sum = step.sum.unwrap_or_else(|| data.builder().full(data.dtype(), &shape, 0.0));
    shape[axis] = indices.dim(0);
    let rows = step.cotangent.reshape(&shape).move_axis(axis, 0);
    Flow::Sum(sum.move_axis(axis, 0).scatter(indices, rows, Some(Binary::Add)).move_axis(0, axis))
}

pub(super) fn scatter_gradient<'b>(step: &Step<'_, 'b>, combine: Option<Binary>) -> Flow<'b> {
    let Step { inputs, operand, output: y, cotangent: g, .. } = *step;
    let (b, data, indices, updates) = (y.builder(), inputs[0], inputs[1], inputs[2]);
    // For each element of the operand, the one of `all` that it went into.
    let reached = |all: Expr<'b>| if operand == 0 { all } else { all.gather(0, indices) };
    let count = |marks: &dyn Fn(Expr<'b>, Expr<'b>) -> Expr<'b>| {
        let ones = |x, y| marks(x, y).cast(g.dtype());
        ones(data, y).scatter(indices, ones(updates, y.gather(0, indices)), Some(Binary::Add))
    };
    Flow::Adds(match combine {
        None if operand == 0 => g.scatter(indices, b.full(g.dtype(), &updates.shape(), 0.0), None),
        None if indices.dim(0).is_one() => reached(g),
        None => {
            let turns = b.iota(indices.dim(0));
            let last_turns = b.full(DType::I64, &[data.dim(0)], 0.0).scatter(indices, turns, None);
            reached(last_turns).equal(turns).along(0, g.rank()).select(reached(g), 0.0)
        }
        Some(Binary::Sub) if operand != 0 => -reached(g),
        Some(Binary::Add | Binary::Sub) => reached(g),
        Some(Binary::Min | Binary::Max) => {
            inputs[operand].equal(reached(y)).select(reached(g / count(&|x, y| x.equal(y))), 0.0)
        }
        Some(Binary::Mul) => {
            let product = without_zeros(data).scatter(indices, without_zeros(updates), combine);
            reached(g)
                * product_of_others(
                    inputs[operand],
                    reached(product),
                    reached(count(&|x, _| is_zero(x))),
                )
        }
        Some(_) => return Flow::Undefined,
    })
}
