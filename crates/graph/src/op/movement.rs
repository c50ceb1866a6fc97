//! Ops that move elements without changing them.
//!
//! Inference refuses what is provably wrong. What cannot be proved either way, the builder guards
//! with an assertion.

use crate::{Dim, Result, Scalar, Tensor, Type, ensure, permute};

pub(super) fn infer_reshape(x: &Type, shape: &[Dim]) -> Result<Type> {
    let result = x.with_shape(shape.to_vec());
    result.check_limits()?;
    ensure!(
        !x.element_count().differs_from(&result.element_count()),
        "{x} cannot be reshaped to {shape:?}"
    );
    Ok(result)
}

pub(super) fn reshape(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    ensure!(x.len() == shape.iter().product(), "{} cannot be reshaped to {shape:?}", x.ty());
    Ok(x.reshaped(shape))
}

pub(super) fn infer_transpose(x: &Type, order: &[usize]) -> Result<Type> {
    let is_permutation = order.len() == x.rank() && (0..x.rank()).all(|axis| order.contains(&axis));
    ensure!(is_permutation, "{order:?} is not an order of the axes of {x}");
    Ok(x.with_shape(permute(&x.shape, order)))
}

pub(super) fn infer_broadcast(x: &Type, shape: &[Dim]) -> Result<Type> {
    let fits = x.rank() == shape.len()
        && x.shape.iter().zip(shape).all(|(from, to)| from.is_one() || from == to);
    ensure!(fits, "{x} cannot be broadcast to {shape:?}");
    Ok(x.with_shape(shape.to_vec()))
}

pub(super) fn infer_slice(x: &Type, start: &[Dim], step: &[i64], size: &[Dim]) -> Result<Type> {
    ensure!(
        [start.len(), step.len(), size.len()] == [x.rank(); 3],
        "a slice of {x} needs a range for each axis"
    );
    ensure!(!step.contains(&0), "a slice's step is zero");
    for (axis, extent) in
        x.shape.iter().enumerate().filter(|(axis, _)| size[*axis].lower_bound() > 0)
    {
        let last = &start[axis] + (&size[axis] - 1) * step[axis];
        let outside = [&start[axis], &last]
            .into_iter()
            .any(|index| index.upper_bound() < 0 || extent.at_most(index));
        ensure!(!outside, "the slice from {} to {last} is outside axis {axis} of {x}", start[axis]);
    }
    Ok(x.with_shape(size.to_vec()))
}

pub(super) fn slice(x: &Tensor, start: &[usize], step: &[i64], size: &[usize]) -> Result<Tensor> {
    let fixed = |values: &[usize]| values.iter().map(|&value| Dim::from(value)).collect::<Vec<_>>();
    infer_slice(&x.ty(), &fixed(start), step, &fixed(size))?;
    Ok(x.sliced(start, step, size))
}

pub(super) fn infer_concat(first: &Type, rest: &[&Type], axis: usize) -> Result<Type> {
    let mut total = first.extent(axis)?.clone();
    for part in rest {
        let fits = (part.dtype, part.rank()) == (first.dtype, first.rank())
            && (0..first.rank())
                .all(|other| other == axis || part.shape[other] == first.shape[other]);
        ensure!(fits, "{first} and {part} cannot be joined along axis {axis}");
        total = total + &part.shape[axis];
    }
    let mut result = first.clone();
    result.shape[axis] = total;
    Ok(result)
}

pub(super) fn concat(parts: &[&Tensor], axis: usize, shape: &[usize]) -> Tensor {
    let sources: Vec<(&Tensor, usize)> = parts
        .iter()
        .flat_map(|&part| (0..part.shape()[axis]).map(move |index| (part, index)))
        .collect();
    let mut from = vec![0; shape.len()];
    Tensor::from_fn(parts[0].dtype(), shape, |at| {
        let (part, index) = sources[at[axis]];
        from.copy_from_slice(at);
        from[axis] = index;
        part.get(&from)
    })
}

pub(super) fn infer_pad(x: &Type, fill: &Type, before: &[Dim], after: &[Dim]) -> Result<Type> {
    ensure!(*fill == Type::scalar(x.dtype), "{x} cannot be padded with {fill}");
    ensure!(
        [before.len(), after.len()] == [x.rank(); 2],
        "padding {x} needs two amounts for each axis"
    );
    ensure!(
        before.iter().chain(after).all(|amount| amount.upper_bound() >= 0),
        "padding is negative"
    );
    Ok(x.with_shape(
        (0..x.rank()).map(|axis| &before[axis] + &x.shape[axis] + &after[axis]).collect(),
    ))
}

pub(super) fn pad(x: &Tensor, fill: Scalar, before: &[usize], shape: &[usize]) -> Tensor {
    let mut from = vec![0; shape.len()];
    Tensor::from_fn(x.dtype(), shape, |at| {
        for axis in 0..at.len() {
            match at[axis].checked_sub(before[axis]) {
                Some(index) if index < x.shape()[axis] => from[axis] = index,
                _ => return fill,
            }
        }
        x.get(&from)
    })
}
