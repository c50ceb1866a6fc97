//! StableHLO's operators, which the converter leaves where TFLite has none of its own.

use netkiln_graph::compose;
use netkiln_graph::{Binary, DType, Dim, Expr, Reduction, ensure, invalid};

use super::{Call, Row, name, real};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Row] = &[
    real(175, "STABLEHLO_ABS", |n| Ok(n.real(0)?.abs())),
    real(163, "STABLEHLO_ADD", |n| binary(n, Binary::Add)),
    real(176, "STABLEHLO_AND", |n| binary(n, Binary::And)),
    real(170, "STABLEHLO_BROADCAST_IN_DIM", broadcast),
    real(208, "STABLEHLO_CBRT", |n| n.real(0).map(cube_root)),
    real(168, "STABLEHLO_CLAMP", |n| Ok(n.real(1)?.clamp(n.real(0)?, n.real(2)?))),
    real(191, "STABLEHLO_COMPARE", compare),
    real(169, "STABLEHLO_CONCATENATE", concatenate),
    real(192, "STABLEHLO_CONVERT", |n| n.real(0)),
    real(177, "STABLEHLO_COSINE", |n| Ok(n.real(0)?.cos())),
    real(164, "STABLEHLO_DIVIDE", |n| binary(n, Binary::Div)),
    real(197, "STABLEHLO_DOT_GENERAL", dot),
    real(178, "STABLEHLO_EXPONENTIAL", |n| Ok(n.real(0)?.exp())),
    real(179, "STABLEHLO_FLOOR", |n| Ok(n.real(0)?.floor())),
    real(201, "STABLEHLO_GATHER", gather),
    real(196, "STABLEHLO_IOTA", iota),
    real(180, "STABLEHLO_LOG", |n| Ok(n.real(0)?.ln())),
    real(162, "STABLEHLO_LOGISTIC", |n| Ok(n.real(0)?.sigmoid())),
    real(166, "STABLEHLO_MAXIMUM", |n| binary(n, Binary::Max)),
    real(181, "STABLEHLO_MINIMUM", |n| binary(n, Binary::Min)),
    real(165, "STABLEHLO_MULTIPLY", |n| binary(n, Binary::Mul)),
    real(182, "STABLEHLO_NEGATE", |n| Ok(-n.real(0)?)),
    real(183, "STABLEHLO_OR", |n| binary(n, Binary::Or)),
    real(184, "STABLEHLO_POWER", |n| Ok(compose::pow(n.real(0)?, n.real(1)?))),
    real(185, "STABLEHLO_REMAINDER", |n| binary(n, Binary::Rem)),
    real(167, "STABLEHLO_RESHAPE", |n| Ok(n.real(0)?.reshape(&shape_of(n, 0)?))),
    real(186, "STABLEHLO_RSQRT", |n| Ok(n.real(0)?.sqrt().recip())),
    real(190, "STABLEHLO_SCATTER", scatter),
    real(187, "STABLEHLO_SELECT", |n| Ok(n.held(0)?.select(n.real(1)?, n.real(2)?))),
    real(207, "STABLEHLO_SHIFT_LEFT", |n| binary(n, Binary::Shl)),
    real(172, "STABLEHLO_SLICE", slice),
    real(188, "STABLEHLO_SUBTRACT", |n| binary(n, Binary::Sub)),
    real(189, "STABLEHLO_TANH", |n| Ok(n.real(0)?.tanh())),
    real(202, "STABLEHLO_TRANSPOSE", |n| Ok(n.real(0)?.transpose(&counts(n, 0)?))),
];

fn binary<'b>(n: &Call<'_, 'b>, kind: Binary) -> Result<Expr<'b>> {
    Ok(n.real(0)?.binary(kind, n.real(1)?))
}

/// An option that lists axes, strides or sizes.
pub(super) fn counts(n: &Call, field: usize) -> Result<Vec<usize>> {
    let count = |count: i64| {
        u32::try_from(count)
            .map(|count| count as usize)
            .map_err(|_| invalid!("an option is {count}"))
    };
    Ok(n.operator.options.list::<i64>(field)?.into_iter().map(count).collect::<Result<_, _>>()?)
}

/// An option that has an entry for each axis of `x`.
pub(super) fn per_axis(n: &Call, field: usize, x: Expr) -> Result<Vec<Dim>> {
    let list = n.operator.options.list::<i64>(field)?;
    ensure!(list.len() == x.rank(), "an option does not fit the axes of {}", x.ty());
    Ok(list.into_iter().map(Dim::from).collect())
}

/// The shape that the file states for an output.
pub(super) fn shape_of(n: &Call, output: usize) -> Result<Vec<Dim>> {
    Ok(n.output(output)?.shape.iter().map(|&extent| extent.into()).collect())
}

/// A step of Newton's method mends the error that the rounded exponent gives.
fn cube_root(x: Expr) -> Expr {
    let size = x.widen().abs();
    let rough = compose::pow(size, size.like(1.0 / 3.0));
    let root = rough + (size / (rough * rough) - rough) / 3.0;
    let is_ordinary = size.greater(0.0) & size.less(f64::INFINITY);
    is_ordinary.select(root * compose::sign(x.widen()), x.widen())
}

/// Integers that order as floats do when -0 is below 0, and NaN lies beyond its sign's infinity.
fn total_order(x: Expr) -> Expr {
    let integer = if x.dtype() == DType::F64 { DType::I64 } else { DType::I32 };
    let bits = x.widen().bitcast(integer);
    bits.less(0).select(bits ^ integer.integer_range().1 as i64, bits)
}

fn iota<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let whole = n.builder.full(DType::I64, &shape_of(n, 0)?, 0.0);
    Ok(compose::positions_along(whole, whole.axis(n.option(0)?)?).broadcast_to(&whole.shape()))
}

fn broadcast<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (shape, places) = (shape_of(n, 0)?, counts(n, 0)?);
    let mut order: Vec<usize> = (0..places.len()).collect();
    order.sort_by_key(|&axis| places[axis]);
    let added: Vec<usize> = (0..shape.len()).filter(|axis| !places.contains(axis)).collect();
    Ok(n.real(0)?.transpose(&order).unsqueeze(&added).broadcast_to(&shape))
}

fn compare<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    const TOTAL_ORDER: u32 = 2;
    let (mut a, mut b) = (n.real(0)?, n.real(1)?);
    if n.option::<u32>(1)? == TOTAL_ORDER && a.dtype().is_float() {
        (a, b) = (total_order(a), total_order(b));
    }
    let all =
        [a.equal(b), a.not_equal(b), a.greater_equal(b), a.greater(b), a.less_equal(b), a.less(b)];
    let chosen = all.get(n.option::<u32>(0)? as usize);
    chosen.copied().ok_or_else(|| Error::Unsupported("this kind of comparison".to_owned()))
}

fn concatenate<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let parts: Vec<Expr> =
        (0..n.count().max(1)).map(|input| n.real(input)).collect::<Result<_>>()?;
    Ok(Expr::concat(&parts, parts[0].axis(n.option(0)?)?))
}

fn slice<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, steps) = (n.real(0)?, counts(n, 2)?);
    let (starts, ends) = (per_axis(n, 0, x)?, per_axis(n, 1, x)?);
    ensure!(
        steps.len() == x.rank() && !steps.contains(&0),
        "it needs a positive stride for each axis"
    );
    Ok((0..x.rank())
        .fold(x, |x, axis| compose::slice(x, axis, &starts[axis], &ends[axis], steps[axis] as i64)))
}

fn dot<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    // An operand as matrices whose columns are summed over, and the extents of its batches and its
    // rows.
    let operand = |side: usize| {
        let (x, batch, summed) = (n.real(side)?, counts(n, side)?, counts(n, 2 + side)?);
        let free: Vec<usize> =
            (0..x.rank()).filter(|axis| !batch.contains(axis) && !summed.contains(axis)).collect();
        let groups = [batch, free, summed];
        let extents =
            groups.each_ref().map(|axes| axes.iter().map(|&axis| x.dim(axis)).collect::<Vec<_>>());
        Ok::<_, Error>((
            x.transpose(&groups.concat()).reshape(&extents.each_ref().map(Dim::product)),
            extents,
        ))
    };
    let ((left, [batch, rows, _]), (right, [_, columns, _])) = (operand(0)?, operand(1)?);
    Ok(left.matmul(right.transpose(&[0, 2, 1])).reshape(&[batch, rows, columns].concat()))
}

/// How the subgraph that an option names combines its two inputs. `None` if it gives the second.
pub(super) fn combination(n: &Call, field: usize) -> Result<Option<Reduction>> {
    let unsupported =
        || Error::Unsupported("a body that is not one sum, product, maximum or minimum".to_owned());
    let body = n
        .scope
        .importer
        .file
        .subgraphs
        .get(n.option::<i32>(field)? as usize)
        .ok_or_else(unsupported)?;
    let (&[a, b], &[y]) = (&body.inputs[..], &body.outputs[..]) else { return Err(unsupported()) };
    match &body.operators[..] {
        [] if y == b => Ok(None),
        [only]
            if only.outputs == [y]
                && (only.inputs == [Some(a), Some(b)] || only.inputs == [Some(b), Some(a)]) =>
        {
            let is_logical = body.tensors[y].dtype().is_ok_and(|dtype| dtype == DType::Bool);
            Ok(Some(match name(only.code).trim_start_matches("STABLEHLO_") {
                "OR" if is_logical => Reduction::Max,
                "AND" if is_logical => Reduction::Min,
                "ADD" => Reduction::Sum,
                "MULTIPLY" => Reduction::Product,
                "MAXIMUM" => Reduction::Max,
                "MINIMUM" => Reduction::Min,
                _ => return Err(unsupported()),
            }))
        }
        _ => Err(unsupported()),
    }
}

/// Windows of the first input that start where the second says, as gathers and scatters both
/// describe them.
struct Windows<'b> {
    /// Along each axis of the input, where each window starts, and each element's offset from
    /// there.
    coordinates: Vec<[Expr<'b>; 2]>,
    /// Of all the windows' elements.
    shape: Vec<Dim>,
}

/// `field` is the first of four options. `size` gives the extent of an axis of the windows and of
/// the input.
fn windows<'b>(
    n: &Call<'_, 'b>,
    field: usize,
    size: impl Fn(usize, usize) -> Dim,
) -> Result<Windows<'b>> {
    let (inner, dropped, indexed) =
        (counts(n, field)?, counts(n, field + 1)?, counts(n, field + 2)?);
    let (x, indices, vector) =
        (n.real(0)?, n.stored(1)?.cast(DType::I64), n.option::<i64>(field + 3)? as usize);
    let indices = if vector == indices.rank() { indices.unsqueeze(&[vector]) } else { indices };
    let kept: Vec<usize> = (0..x.rank()).filter(|axis| !dropped.contains(axis)).collect();
    ensure!(
        kept.len() == inner.len() && vector < indices.rank(),
        "its options do not fit {}",
        x.ty()
    );
    let component = |place: usize| indices.at(vector, place).unsqueeze(&inner);
    let (mut shape, zero) = (component(0).shape(), n.builder.dim(0));
    n.builder.check()?;
    let mut coordinates = vec![[zero; 2]; x.rank()];
    for (place, &axis) in indexed.iter().enumerate() {
        coordinates.get_mut(axis).ok_or_else(|| invalid!("{} has no axis {axis}", x.ty()))?[0] =
            component(place);
    }
    for (&own, axis) in inner.iter().zip(kept) {
        shape[own] = size(own, axis);
        coordinates[axis][1] = n.builder.iota(&shape[own]).along(own, shape.len());
    }
    Ok(Windows { coordinates, shape })
}

/// A window is moved as far as it takes to fit.
fn gather<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, mut position) = (n.real(0)?, n.builder.dim(0));
    let sizes = per_axis(n, 4, x)?;
    let Windows { coordinates, shape } = windows(n, 0, |_, axis| sizes[axis].clone())?;
    for (axis, [start, offset]) in coordinates.into_iter().enumerate() {
        position = position * &x.dim(axis) + start.clamp(0, &(x.dim(axis) - &sizes[axis])) + offset;
    }
    Ok(x.flatten().gather(0, position.broadcast_to(&shape)))
}

/// An update that falls outside goes to a spare element at the end.
fn scatter<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, updates, count) = (n.real(0)?, n.real(2)?, n.real(0)?.element_count());
    let Windows { coordinates, shape } = windows(n, 1, |own, _| updates.dim(own))?;
    let (mut position, mut is_inside) = (n.builder.dim(0), n.builder.scalar(DType::Bool, 1.0));
    for (axis, at) in coordinates.into_iter().map(|[start, offset]| start + offset).enumerate() {
        (position, is_inside) =
            (position * &x.dim(axis) + at, is_inside & at.greater_equal(0) & at.less(&x.dim(axis)));
    }
    let (at, combine) =
        (is_inside.select(position, &count).broadcast_to(&shape), combination(n, 6)?);
    let spare = x.flatten().pad(&[Dim::ZERO], &[Dim::ONE], 0.0);
    let written = spare.scatter(
        at.flatten(),
        updates.with_extents(&shape).flatten(),
        combine.map(Reduction::binary),
    );
    Ok(written.narrow(0, 0, count).reshape(&x.shape()))
}
