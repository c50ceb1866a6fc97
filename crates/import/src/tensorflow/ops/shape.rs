//! Shapes, new tensors, and joining, splitting and padding.

use netkiln_graph::compose::{self, Border};
use netkiln_graph::{DType, Dim, Expr, ensure, invalid, resolve_axis};

use super::{Call, Operator, many, one, unsupported};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("Shape", |n| shape_of(n, n.input(0)?)),
    many("ShapeN", "", |n| n.all_inputs()?.into_iter().map(|x| shape_of(n, x)).collect()),
    one("Size", |n| {
        Ok(n.builder.dim(n.input(0)?.element_count()).cast(n.dtype("out_type", DType::I32)?))
    }),
    one("Rank", |n| Ok(n.builder.dim(n.input(0)?.rank()).cast(DType::I32))),
    one("BroadcastArgs", broadcast_shapes),
    one("Reshape", |n| Ok(compose::reshape_inferring(n.input(0)?, n.sizes(1, "extent", 0)?))),
    one("ExpandDims", |n| Ok(n.input(0)?.unsqueeze(&[n.axis(1, n.input(0)?.rank() + 1)?]))),
    one("Squeeze", squeeze),
    one("Transpose ConjugateTranspose", |n| {
        Ok(n.input(0)?.transpose(&n.axes(1, n.input(0)?.rank())?))
    }),
    one("BroadcastTo", |n| Ok(n.input(0)?.broadcast_to(&n.sizes(1, "extent", 0)?))),
    one("Tile", tile),
    one("Fill", |n| Ok(n.input(1)?.reshape(&[]).broadcast_to(&n.sizes(0, "extent", 0)?))),
    one("Empty", empty),
    one("OnesLike", |n| n.input(0).map(|x| x.like(1).broadcast_to(&x.shape()))),
    one("ZerosLike", |n| n.input(0).map(|x| x.like(0).broadcast_to(&x.shape()))),
    one("Range", |n| n.interface.range(n.input(0)?, n.input(1)?, n.input(2)?)),
    one("LinSpace", lin_space),
    one("Concat", |n| concat(n, 0)),
    one("ConcatV2", |n| concat(n, n.items.len().saturating_sub(1))),
    one("ParallelConcat", parallel_concat),
    one("Pack", pack),
    many("Unpack", "", unpack),
    many("Split", "", split),
    many("SplitV", "", split_unevenly),
    one("Pad", |n| pad(n, Border::Fill(n.input(0)?.like(0)))),
    one("PadV2", |n| pad(n, Border::Fill(n.input(2)?))),
    one("MirrorPad", mirror_pad),
];

fn shape_of<'b>(n: &Call<'_, 'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    Ok(n.builder.dims(&x.shape()).cast(n.dtype("out_type", DType::I32)?))
}

fn broadcast_shapes<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let zeros =
        |index| n.sizes(index, "extent", 0).map(|shape| n.builder.full(DType::I32, &shape, 0.0));
    Ok(n.builder.dims(&zeros(0)?.equal(zeros(1)?).shape()).cast(n.input(0)?.dtype()))
}

fn squeeze<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let mut axes: Vec<usize> =
        n.ints("squeeze_dims").iter().map(|&axis| x.axis(axis)).collect::<Result<_, _>>()?;
    if axes.is_empty() {
        let is_settled =
            x.shape().iter().all(|extent| extent.is_one() || extent.differs_from(&Dim::ONE));
        ensure!(
            is_settled,
            "it names no axes, so the result's rank depends on the sizes of {}",
            x.ty()
        );
        axes = (0..x.rank()).filter(|&axis| x.dim(axis).is_one()).collect();
    }
    Ok(x.squeeze(&axes))
}

fn tile<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, repeats) = (n.input(0)?, n.sizes(1, "repeats", 0)?);
    ensure!(
        repeats.len() == x.rank(),
        "{} needs a multiple for each axis, not {repeats:?}",
        x.ty()
    );
    Ok(compose::tile(x, &repeats))
}

fn empty<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    n.ignore(&["init"]);
    Ok(n.builder.full(n.dtype("dtype", DType::F32)?, &n.sizes(0, "extent", 0)?, 0.0))
}

fn lin_space<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let ([start, stop], count) = (n.inputs()?, n.size(2, "length")?);
    let (positions, last) = (n.builder.iota(&count), (count - 1).maximum(&Dim::ONE));
    Ok(positions
        .equal(&last)
        .select(stop, positions.cast(start.dtype()) * ((stop - start) / &last) + start))
}

fn concat<'b>(n: &Call<'_, 'b>, axis_index: usize) -> Result<Expr<'b>> {
    let mut parts = n.all_inputs()?;
    parts.remove(axis_index);
    let first = parts.first().ok_or_else(|| invalid!("it has nothing to join"))?;
    Ok(Expr::concat(&parts, n.axis(axis_index, first.rank())?))
}

fn parallel_concat<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    n.ignore(&["shape"]);
    Ok(Expr::concat(&n.all_inputs()?, 0))
}

fn pack<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let parts = n.all_inputs()?;
    Ok(Expr::stack(&parts, resolve_axis(n.int("axis", 0), parts[0].rank() + 1)?))
}

fn unpack<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, count) = (n.input(0)?, n.count("num")?);
    let axis = x.axis(n.int("axis", 0))?;
    Ok((0..count).map(|index| x.with_extent(axis, &count.into()).at(axis, index)).collect())
}

fn split<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, count) = (n.input(1)?, n.count("num_split")?);
    let axis = n.axis(0, x.rank())?;
    Ok(compose::split(x, axis, &vec![x.dim(axis).floor_div(&count.into()); count]))
}

fn split_unevenly<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, mut sizes) = (n.input(0)?, n.sizes(1, "split", 0)?);
    let axis = n.axis(2, x.rank())?;
    ensure!(sizes.len() == n.count("num_split")?, "it needs a size for each output");
    if let Some(open) = sizes.iter().position(|size| size.as_const() == Some(-1)) {
        sizes[open] = Dim::ZERO;
        sizes[open] = sizes.iter().fold(x.dim(axis), |rest, size| rest - size);
    }
    Ok(compose::split(x, axis, &sizes))
}

/// The amounts before and after each of `count` axes, from an input of shape `[count, 2]`.
pub(super) fn amounts(n: &Call, index: usize, count: usize) -> Result<(Vec<Dim>, Vec<Dim>)> {
    let sizes = n.sizes(index, "padding", 0)?;
    ensure!(
        sizes.len() == 2 * count,
        "it needs two amounts for each of {count} axes, not {sizes:?}"
    );
    ensure!(
        sizes.iter().all(|size| size.upper_bound() >= 0),
        "its amounts {sizes:?} must not be negative"
    );
    Ok(sizes.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())).unzip())
}

fn pad<'b>(n: &Call<'_, 'b>, border: Border<'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let (before, after) = amounts(n, 1, x.rank())?;
    Ok(compose::pad(x, &before, &after, border))
}

fn mirror_pad<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    match n.text("mode", "") {
        "REFLECT" => pad(n, Border::Reflect),
        "SYMMETRIC" => pad(n, Border::Symmetric),
        other => Err(unsupported("mode", other)),
    }
}
