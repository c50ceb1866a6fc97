//! Ops that make indices or follow them.

use super::gradient::{Flow, Step};
use super::reduce::{is_zero, product_of_others, without_zeros};
use crate::{Binary, DType, Dim, Error, Expr, Fault, Result, Scalar, Tensor, Type, ensure};

pub(super) fn infer_dims(values: &[Dim], shape: &[usize]) -> Result<Type> {
    let ty = Type::new(DType::I64, shape.iter().copied());
    ensure!(ty.element_count() == values.len().into(), "{} sizes do not fill {ty}", values.len());
    Ok(ty)
}

pub(super) fn infer_iota(shape: &[Dim], axis: usize) -> Result<Type> {
    let ty = Type::new(DType::I64, shape);
    ty.extent(axis)?;
    Ok(ty)
}

pub(super) fn iota(shape: &[usize], axis: usize) -> Tensor {
    let mut line = vec![1; shape.len()];
    line[axis] = shape[axis];
    Tensor::from_fn(DType::I64, &line, |at| Scalar::from_i64(DType::I64, at[axis] as i64)).broadcast(shape)
}

fn check_index_type(indices: &Type) -> Result<()> {
    ensure!(matches!(indices.dtype, DType::I32 | DType::I64), "indices must be i32 or i64, not {indices}");
    Ok(())
}

fn checked_index(index: Scalar, extent: usize) -> Result<usize> {
    usize::try_from(index.as_i64()).ok().filter(|&index| index < extent).ok_or_else(|| Error::Fault {
        fault: Fault::Index,
        message: format!("the index {index} is outside an axis of extent {extent}"),
    })
}

pub(super) fn infer_gather(data: &Type, indices: &Type, axis: usize) -> Result<Type> {
    data.extent(axis)?;
    check_index_type(indices)?;
    Ok(data.with_shape([&data.shape[..axis], &indices.shape, &data.shape[axis + 1..]].concat()))
}

pub(super) fn gather(data: &Tensor, indices: &Tensor, axis: usize, shape: &[usize]) -> Result<Tensor> {
    indices.scalars().try_for_each(|index| checked_index(index, data.shape()[axis]).map(drop))?;
    let end = axis + indices.shape().len();
    let mut from = vec![0; data.shape().len()];
    Ok(Tensor::from_fn(data.dtype(), shape, |at| {
        from[..axis].copy_from_slice(&at[..axis]);
        from[axis] = indices.get(&at[axis..end]).as_i64() as usize;
        from[axis + 1..].copy_from_slice(&at[end..]);
        data.get(&from)
    }))
}

pub(super) fn infer_scatter(data: &Type, indices: &Type, updates: &Type, combine: Option<Binary>) -> Result<Type> {
    data.extent(0)?;
    check_index_type(indices)?;
    let fits = indices.rank() == 1 && *updates == data.with_shape([&indices.shape, &data.shape[1..]].concat());
    ensure!(fits, "{updates} cannot be scattered into {data} at {indices}");
    ensure!(combine.is_none_or(|op| op.accepts(data.dtype)), "a scatter cannot combine {data} in that way");
    Ok(data.clone())
}

pub(super) fn scatter(data: &Tensor, indices: &Tensor, updates: &Tensor, combine: Option<Binary>) -> Result<Tensor> {
    let row: usize = data.shape()[1..].iter().product();
    let mut elements: Vec<Scalar> = data.scalars().collect();
    let mut updates = updates.scalars();
    for index in indices.scalars() {
        let first = checked_index(index, data.shape()[0])? * row;
        for (element, update) in elements[first..first + row].iter_mut().zip(&mut updates) {
            *element = combine.map_or(update, |op| op.apply(*element, update));
        }
    }
    Ok(Tensor::from_scalars(data.dtype(), data.shape(), elements))
}

/// Adds each part of the cotangent to the place that it was read from. In a loop, that then costs only those places.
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
            reached(g) * product_of_others(inputs[operand], reached(product), reached(count(&|x, _| is_zero(x))))
        }
        Some(_) => return Flow::Undefined,
    })
}
