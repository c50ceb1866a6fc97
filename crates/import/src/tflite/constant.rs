//! Constant tensors, dense and sparse.

use netkiln_graph::{Builder, DType, Dim, Expr, MAX_RANK, Tensor, Type, compose, ensure, invalid};

use super::flat::Table;
use super::schema::TensorInfo;
use crate::{Error, Result};

/// The value of a tensor that has data, or no elements.
pub(super) fn read(info: &TensorInfo, builder: &Builder) -> Result<Tensor> {
    let (dtype, data) = (info.dtype()?, info.data.clone().unwrap_or_default());
    let Some(sparsity) = info.sparsity else {
        return Ok(Tensor::from_bytes(dtype, &info.shape, data)?);
    };
    let ty = Type::new(dtype, info.shape.iter().copied());
    if dtype.is_packed() {
        return Err(Error::Unsupported(format!("a sparse tensor of type {ty}")));
    }
    ty.check_limits()?;
    let bytes = ty.max_bytes();
    builder.spend_bytes(bytes)?;
    let (mut dense, size) = (vec![0; bytes], dtype.size());
    let positions = positions(sparsity, &info.shape, data.len() / size, builder)?;
    for (value, position) in data.chunks_exact(size).zip(positions) {
        let place =
            dense.get_mut(position.saturating_mul(size)..).and_then(|rest| rest.get_mut(..size));
        place
            .ok_or_else(|| Error::Malformed("a sparse index is out of range".to_owned()))?
            .copy_from_slice(value);
    }
    Ok(Tensor::from_bytes(dtype, &info.shape, dense.into())?)
}

/// The real numbers of weights that are quantized by blocks along their last axis.
pub(super) fn dequantize_blocks<'b>(
    codes: Expr<'b>,
    blocks: Table,
    tensors: &[TensorInfo],
) -> Result<Expr<'b>> {
    if !blocks.list::<i32>(3)?.is_empty() {
        return Err(Error::Unsupported("quantization by blocks of several axes".to_owned()));
    }
    let (b, last, mut shape) = (codes.builder(), codes.axis(-1)?, codes.shape());
    let size = usize::try_from(blocks.get::<i32>(2)?).ok().filter(|&size| size > 0);
    let size = size.ok_or_else(|| invalid!("its block_size must be positive"))?;
    shape[last] = shape[last].ceil_div(&Dim::from(size));
    let parameter = |number: i32| {
        let info =
            tensors.get(number as usize).ok_or_else(|| invalid!("its blocks name no tensor"))?;
        Ok::<_, Error>(compose::unpacked(b.constant(read(info, b)?)).reshape(&shape))
    };
    let zero_points = match blocks.get::<i32>(1)? {
        -1 => b.scalar(DType::I8, 0.0),
        number => parameter(number)?,
    };
    Ok(compose::dequantize_blocks(codes, [parameter(blocks.get(0)?)?, zero_points], last, size))
}

/// Where each of `count` stored values goes in the dense tensor.
///
/// The tensor is cut into blocks along some axes, and then stored as a tree with a level for each
/// axis of blocks and each axis within one. A level lists either all of its coordinates, or for
/// each parent those that are present.
fn positions(
    sparsity: Table,
    shape: &[usize],
    count: usize,
    builder: &Builder,
) -> Result<Vec<usize>> {
    let (order, blocked, levels) =
        (sparsity.list::<i32>(0)?, sparsity.list::<i32>(1)?, sparsity.tables(2)?);
    let rank = shape.len();
    ensure!(
        blocked.len() <= MAX_RANK
            && order.len() == rank + blocked.len()
            && levels.len() == order.len(),
        "its sparse layout is incomplete"
    );
    let mut strides: Vec<usize> =
        (0..rank).map(|axis| shape[axis + 1..].iter().product()).collect();
    for (block, &axis) in blocked.iter().enumerate() {
        let level = order
            .iter()
            .position(|&walked| walked as usize == rank + block)
            .filter(|_| (axis as usize) < rank);
        let level =
            level.ok_or_else(|| Error::Malformed("its sparse blocks name no axis".to_owned()))?;
        strides.push(strides[axis as usize]);
        strides[axis as usize] =
            strides[axis as usize].saturating_mul(levels[level].get::<i32>(1)? as usize);
    }
    let mut positions = vec![0usize];
    for (level, axis) in levels.into_iter().zip(order) {
        let stride = *strides
            .get(axis as usize)
            .ok_or_else(|| Error::Malformed("its sparse order names no axis".to_owned()))?;
        let child = |parent: usize, coordinate: usize| {
            parent.saturating_add(coordinate.saturating_mul(stride))
        };
        positions = if level.get::<i8>(0)? == 0 {
            let extent = level.get::<i32>(1)? as usize;
            ensure!(
                positions.len().saturating_mul(extent) <= shape.iter().product(),
                "its sparse levels outgrow its shape"
            );
            builder.spend_bytes(positions.len() * extent * size_of::<usize>())?;
            positions
                .iter()
                .flat_map(|&parent| (0..extent).map(move |coordinate| child(parent, coordinate)))
                .collect()
        } else {
            let (bounds, present) = (indices(level, 2)?, indices(level, 4)?);
            let rising =
                bounds.is_sorted() && bounds.last().is_some_and(|&end| end <= present.len());
            ensure!(
                rising && bounds.len() == positions.len() + 1,
                "its sparse segments do not fit its indices"
            );
            let children = positions.iter().zip(bounds.windows(2));
            children
                .flat_map(|(&parent, run)| {
                    present[run[0]..run[1]].iter().map(move |&at| child(parent, at))
                })
                .collect()
        };
    }
    ensure!(
        positions.len() == count,
        "it has {count} values for {} sparse positions",
        positions.len()
    );
    Ok(positions)
}

/// A list whose width is told by the field before it.
fn indices(level: Table, type_field: usize) -> Result<Vec<usize>> {
    let list: Table = level.get(type_field + 1)?;
    Ok(match level.get::<u8>(type_field)? {
        1 => list.list::<i32>(0)?.into_iter().map(|index| index as usize).collect(),
        2 => list.list::<u16>(0)?.into_iter().map(usize::from).collect(),
        _ => list.get::<&[u8]>(0)?.iter().copied().map(usize::from).collect(),
    })
}
