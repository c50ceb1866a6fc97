//! The operators on shapes and indices whose inputs or options are not as TensorFlow has them.

use netkiln_graph::{DType, Dim, Expr, ensure, resolve_axis};

use super::borrowed::borrow;
use super::{Activation, Call, Row, one, real};
use crate::Result;
use crate::tensorflow::Attribute;

pub(super) const OPERATORS: &[Row] = &[
    real(77, "SHAPE", |n| Ok(n.builder.dims(&n.held(0)?.shape()))),
    real(110, "RANK", |n| Ok(n.builder.dim(n.held(0)?.rank()))),
    one(22, "RESHAPE", reshape),
    one(2, "CONCATENATION", concatenate),
    one(83, "PACK", pack),
    one(36, "GATHER", gather),
    one(7, "EMBEDDING_LOOKUP", |n| rows(n, 1, 0, n.stored(0)?)),
    one(151, "DYNAMIC_UPDATE_SLICE", |n| update_slice(n, n.stored(2)?)),
    one(193, "STABLEHLO_DYNAMIC_SLICE", dynamic_slice),
    one(194, "STABLEHLO_DYNAMIC_UPDATE_SLICE", |n| update_slice(n, starts_from(n, 2)?)),
    // A sparse constant is made dense as it is read.
    one(124, "DENSIFY", |n| n.held(0)),
];

fn reshape<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let given = n.has(1).then(|| n.stored(1)).transpose()?.filter(|shape| shape.rank() == 1);
    let shape = match (given, &n.operator.options.list::<i32>(0)?[..]) {
        (Some(shape), _) => shape,
        // Early converters wrote a scalar's shape so.
        (None, [0]) => n.builder.dims(&[]),
        (None, extents) => {
            n.builder.dims(&extents.iter().map(|&extent| Dim::from(extent)).collect::<Vec<_>>())
        }
    };
    Ok(borrow(n, "Reshape", Vec::new(), &[n.moved(0)?, shape])?[0])
}

fn parts<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    ensure!(n.count() > 0, "it has nothing to join");
    (0..n.count()).map(|input| n.moved(input)).collect()
}

fn concatenate<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let parts = parts(n)?;
    n.activate(Expr::concat(&parts, parts[0].axis(n.option::<i32>(0)?.into())?), 1)
}

fn pack<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let parts = parts(n)?;
    Ok(Expr::stack(&parts, resolve_axis(n.option::<i32>(1)?.into(), parts[0].rank() + 1)?))
}

fn gather<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (axis, batch, indices) = (n.option::<i32>(0)?, n.option::<i32>(1)?, n.stored(1)?);
    let indices = if indices.dtype() == DType::I64 { indices } else { indices.cast(DType::I32) };
    if batch == 0 {
        return rows(n, 0, n.held(0)?.axis(axis.into())?, indices);
    }
    let attributes = vec![("batch_dims", Attribute::Int(batch.into()))];
    Ok(borrow(n, "GatherV2", attributes, &[n.moved(0)?, indices, n.builder.dim(axis)])?[0])
}

/// Looks up a table. One that is quantized while the output is not stays narrow, and only its rows
/// are widened.
fn rows<'b>(n: &Call<'_, 'b>, table: usize, axis: usize, indices: Expr<'b>) -> Result<Expr<'b>> {
    let Some(coding) = n.coding(table)?.filter(|_| n.output_dtype(0).is_ok_and(DType::is_float))
    else {
        return Ok(n.moved(table)?.gather(axis, indices));
    };
    let stored = n.stored(table)?;
    let picked =
        |x: Expr<'b>| x.broadcast_to(&stored.shape()).gather(axis, indices).cast(DType::F32);
    let y = (picked(stored) - picked(coding.zero_point(stored))) * picked(coding.scale(stored));
    n.finish(0, y, Activation::NONE)
}

/// The inputs from `first` on, which each have a position along one axis, as a vector.
fn starts_from<'b>(n: &Call<'_, 'b>, first: usize) -> Result<Expr<'b>> {
    let mut starts = vec![n.builder.dims(&[])];
    for input in first..n.count() {
        starts.push(n.stored(input)?.cast(DType::I64).flatten());
    }
    Ok(Expr::concat(&starts, 0))
}

/// The slice is moved as far as it takes to fit.
fn dynamic_slice<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, starts) = (n.moved(0)?, starts_from(n, 1)?);
    let sizes = super::stablehlo::per_axis(n, 0, x)?;
    Ok(sizes.iter().enumerate().fold(x, |y, (axis, size)| {
        let start = starts.at(0, axis).clamp(0, &(x.dim(axis) - size));
        if *size == x.dim(axis) { y } else { y.gather(axis, n.builder.iota(size) + start) }
    }))
}

/// The start is moved as far as it takes for the update to fit.
fn update_slice<'b>(n: &Call<'_, 'b>, starts: Expr<'b>) -> Result<Expr<'b>> {
    let (x, update, starts) = (n.moved(0)?, n.moved(1)?, starts.cast(DType::I64));
    ensure!(x.rank() == update.rank(), "{} cannot update {}", update.ty(), x.ty());
    let position = (0..x.rank()).fold(n.builder.dim(0), |outer, axis| {
        let start = starts.at(0, axis).clamp(0, &(x.dim(axis) - update.dim(axis)));
        outer * &x.dim(axis) + (n.builder.iota(update.dim(axis)) + start).along(axis, x.rank())
    });
    Ok(x.flatten().scatter(position.flatten(), update.flatten(), None).reshape(&x.shape()))
}
