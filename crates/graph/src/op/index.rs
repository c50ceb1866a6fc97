//! Ops that make indices or follow them.

use crate::{Binary, DType, Dim, Error, Fault, Result, Scalar, Tensor, Type, ensure};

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
    Tensor::from_fn(DType::I64, &line, |at| Scalar::from_i64(DType::I64, at[axis] as i64))
        .broadcast(shape)
}

pub(super) fn check_index_type(indices: &Type) -> Result<()> {
    ensure!(
        matches!(indices.dtype, DType::I32 | DType::I64),
        "indices must be i32 or i64, not {indices}"
    );
    Ok(())
}

pub(super) fn checked_index(index: Scalar, extent: usize) -> Result<usize> {
    usize::try_from(index.as_i64()).ok().filter(|&index| index < extent).ok_or_else(|| {
        Error::Fault {
            fault: Fault::Index,
            message: format!("the index {index} is outside an axis of extent {extent}"),
        }
    })
}

pub(super) fn infer_gather(data: &Type, indices: &Type, axis: usize) -> Result<Type> {
    data.extent(axis)?;
    check_index_type(indices)?;
    Ok(data.with_shape([&data.shape[..axis], &indices.shape, &data.shape[axis + 1..]].concat()))
}

pub(super) fn gather(
    data: &Tensor,
    indices: &Tensor,
    axis: usize,
    shape: &[usize],
) -> Result<Tensor> {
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

pub(super) fn infer_scatter(
    data: &Type,
    indices: &Type,
    updates: &Type,
    combine: Option<Binary>,
) -> Result<Type> {
    data.extent(0)?;
    check_index_type(indices)?;
    let fits = indices.rank() == 1
        && *updates == data.with_shape([&indices.shape, &data.shape[1..]].concat());
    ensure!(fits, "{updates} cannot be scattered into {data} at {indices}");
    ensure!(
        combine.is_none_or(|op| op.accepts(data.dtype)),
        "a scatter cannot combine {data} in that way"
    );
    Ok(data.clone())
}

pub(super) fn scatter(
    data: &Tensor,
    indices: &Tensor,
    updates: &Tensor,
    combine: Option<Binary>,
) -> Result<Tensor> {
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
