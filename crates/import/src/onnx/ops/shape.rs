//! Operators that make tensors, or rearrange them.

use netkiln_graph::compose::{self, BlockOrder, Border};
use netkiln_graph::{DType, Dim, Expr, Scalar, Symbol, ensure, invalid};

use super::window::{channels_first, channels_last};
use super::{Call, Item, Operator, items, many, one};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("CenterCropPad", 18, centre_crop_pad),
    one("Concat", 4, |n| {
        Ok(Expr::concat(&n.all_inputs()?, n.input(0)?.axis(n.required_int("axis")?)?))
    }),
    items("Constant", 1, |n| match n.string_tensor("value") {
        Some(strings) => Ok(vec![n.scope.importer.constant(strings)?]),
        None => Ok(vec![Item::Tensor(constant(n)?)]),
    }),
    one("ConstantOfShape", 9, constant_of_shape),
    one("DepthToSpace", 1, |n| move_blocks(n, compose::depth_to_space)),
    one("DynamicSlice", 1, slice),
    one("Expand", 8, expand),
    one("Flatten", 1, flatten),
    items("Identity", 1, |n| Ok(vec![n.item(0)])),
    one("Pad", 1, pad),
    one("Range", 11, range),
    one("Reshape", 1, reshape),
    one("Shape", 1, shape),
    one("Size", 1, |n| Ok(n.builder.dim(n.input(0)?.element_count()))),
    one("Slice", 1, slice),
    one("SpaceToDepth", 1, |n| move_blocks(n, compose::space_to_depth)),
    many("Split", 1, split),
    one("Squeeze", 1, squeeze),
    one("Tile", 6, tile),
    one("Transpose", 1, transpose),
    one("Unsqueeze", 1, unsqueeze),
];

fn constant<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let b = n.builder;
    (n.tensor("value")?.map(|tensor| b.constant(tensor)))
        .or_else(|| n.given_float("value_float").map(|value| b.scalar(DType::F32, value)))
        .or_else(|| {
            n.given_int("value_int").map(|value| b.constant(Scalar::from_i64(DType::I64, value)))
        })
        .or_else(|| n.floats("value_floats").map(|values| n.vector(values)))
        .or_else(|| n.ints("value_ints").map(|values| n.vector(values)))
        .or(n.sparse_tensor("sparse_value")?.map(|tensor| b.constant(tensor)))
        .ok_or_else(|| Error::Unsupported("a Constant without a tensor or numbers".to_owned()))
}

fn constant_of_shape<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let value = n.tensor("value")?.unwrap_or_else(|| Scalar::from_f64(DType::F32, 0.0).into());
    Ok(n.builder.constant(value).reshape(&[]).broadcast_to(&n.shape(0)?))
}

/// Trades an image's pixels for its channels, or the other way round.
fn move_blocks<'b>(
    n: &Call<'_, 'b>,
    rearrange: fn(Expr<'b>, &Dim, BlockOrder) -> Expr<'b>,
) -> Result<Expr<'b>> {
    let (x, block) = (n.input(0)?, n.required_int("blocksize")?);
    ensure!(x.rank() == 4, "its input must have four axes");
    let order =
        n.choice("mode", &[("DCR", BlockOrder::ByPixel), ("CRD", BlockOrder::ByChannel)])?;
    Ok(channels_first(rearrange(channels_last(x), &block.into(), order)))
}

fn expand<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let wanted = n.shape(1)?;
    let x = n.input(0)?.with_rank(wanted.len());
    let mut shape = x.shape();
    for (extent, wanted) in shape.iter_mut().rev().zip(wanted.iter().rev()) {
        *extent = n.builder.broadcast_extent(wanted, extent);
    }
    Ok(x.broadcast_to(&shape))
}

fn flatten<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let axis = if n.int("axis", 1) == x.rank() as i64 { x.rank() } else { n.axis(1)? };
    let shape = x.shape();
    Ok(x.reshape(&[Dim::product(&shape[..axis]), Dim::product(&shape[axis..])]))
}

fn pad<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let fill = n.optional(2)?.unwrap_or_else(|| x.like(n.float("value", 0.0)));
    let modes = [
        ("constant", Border::Fill(fill)),
        ("reflect", Border::Reflect),
        ("edge", Border::Edge),
        ("wrap", Border::Wrap),
    ];
    let amounts = n
        .list(if n.opset < 2 { "paddings" } else { "pads" }, 1)?
        .ok_or_else(|| invalid!("it has no pads"))?;
    let longest = x.shape().iter().map(Dim::upper_bound).max().unwrap_or(0);
    let amounts = n.interface.sizes(amounts, "pad", -longest)?;
    let axes = n.axes(3, x.rank())?.unwrap_or_else(|| (0..x.rank()).collect());
    ensure!(
        amounts.len() == 2 * axes.len(),
        "{} pads do not fit {} axes",
        amounts.len(),
        axes.len()
    );
    let (mut before, mut after) = (vec![Dim::ZERO; x.rank()], vec![Dim::ZERO; x.rank()]);
    for (position, &axis) in axes.iter().enumerate() {
        (before[axis], after[axis]) =
            (amounts[position].clone(), amounts[axes.len() + position].clone());
    }
    Ok(compose::pad(x, &before, &after, n.choice("mode", &modes)?))
}

fn range<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    n.only("stash_type", 1)?;
    n.interface.range(n.input(0)?, n.input(1)?, n.input(2)?)
}

fn reshape<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let sizes = n.list("shape", 1)?.ok_or_else(|| invalid!("it has no shape"))?;
    let (x, mut shape) = (n.input(0)?, n.interface.sizes(sizes, "shape", 0)?);
    if !n.flag("allowzero", false) {
        for (axis, extent) in shape.iter_mut().enumerate().filter(|(_, extent)| extent.is_zero()) {
            *extent = x.dim(axis);
        }
    }
    Ok(compose::reshape_inferring(x, shape))
}

fn shape<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let extents = n.builder.dims(&n.input(0)?.shape());
    Ok(compose::slice(extents, 0, &n.int("start", 0).into(), &n.int("end", i64::MAX).into(), 1))
}

fn slice<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    // A computed index is limited to where it can matter, which gives its symbol bounds.
    let reach = x.shape().iter().map(Dim::upper_bound).max().unwrap_or(0) + 1;
    let given =
        |name, index| n.list(name, index)?.ok_or_else(|| Error::from(invalid!("it has no {name}")));
    let indices = |name, list: Expr<'b>| {
        let (least, greatest) = list.range();
        let list = if list.as_dims().is_some()
            || (-reach <= least && greatest <= reach.min(Symbol::LIMIT - 1))
        {
            list
        } else {
            let longest =
                x.shape().iter().fold(Dim::ZERO, |longest, extent| longest.maximum(extent));
            list.max(-reach).min(&n.interface.reach(&longest))
        };
        n.interface.sizes(list, name, -reach)
    };
    let (starts, ends) = (
        indices("starts", given("starts", 1)?.cast(DType::I64))?,
        given("ends", 2)?.cast(DType::I64),
    );
    let axes = n.axes(3, x.rank())?.unwrap_or_else(|| (0..starts.len()).collect());
    let steps = match n.optional(4)? {
        Some(steps) => n.known(steps, "steps")?.to_vec::<i64>(),
        None => vec![1; starts.len()],
    };
    ensure!(
        ends.element_count() == starts.len().into()
            && [axes.len(), steps.len()] == [starts.len(); 2],
        "its starts, ends, axes and steps differ in length"
    );
    ensure!(!steps.contains(&0), "a step is zero");
    let ends = indices("ends", open_backward_ends(n, ends, &steps, reach))?;
    let slice_axis = |x: Expr<'b>, i: usize| {
        // Going backward from before the first element takes that one, where Python takes none.
        let may_be_before = steps[i] < 0 && starts[i].lower_bound() < -1;
        let start =
            if may_be_before { starts[i].maximum(&-&x.dim(axes[i])) } else { starts[i].clone() };
        compose::slice(x, axes[i], &start, &ends[i], steps[i])
    };
    Ok((0..starts.len()).fold(x, slice_axis))
}

/// Exporters write the greatest integer for "to the end" in either direction, and ONNX Runtime
/// reads it so.
fn open_backward_ends<'b>(n: &Call<'_, 'b>, ends: Expr<'b>, steps: &[i64], reach: i64) -> Expr<'b> {
    if steps.iter().all(|&step| step > 0) {
        return ends;
    }
    let open = [i64::MAX, i32::MAX.into()];
    if let Some(known) = ends.as_dims() {
        let end = |(end, &step): (Dim, &i64)| match end.as_const() {
            Some(index) if step < 0 && open.contains(&index) => Dim::from(-reach),
            _ => end,
        };
        return n.builder.dims(&known.into_iter().zip(steps).map(end).collect::<Vec<_>>());
    }
    let ends = ends.flatten();
    ((ends.equal(open[0]) | ends.equal(open[1])) & n.vector(steps).less(0))
        .select(ends.like(-reach), ends)
}

fn split<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, axis) = (n.input(0)?, n.axis(0)?);
    n.only("num_outputs", n.output_count as i64)?;
    let sizes = match n.list("split", 1)?.filter(|sizes| !sizes.element_count().is_zero()) {
        Some(sizes) => n.interface.sizes(sizes, "split", 0)?,
        None if n.opset < 18 => vec![x.dim(axis).floor_div(&n.output_count.into()); n.output_count],
        None => {
            let share = x.dim(axis).ceil_div(&n.output_count.into());
            let end = |part: usize| (&share * part).minimum(&x.dim(axis));
            (0..n.output_count).map(|part| end(part + 1) - end(part)).collect()
        }
    };
    Ok(compose::split(x, axis, &sizes))
}

fn squeeze<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    if let Some(axes) = n.axes(1, x.rank())?.filter(|axes| !axes.is_empty()) {
        return Ok(x.squeeze(&axes));
    }
    // The rank is settled here, so a free extent is taken not to be 1, and the call checks that.
    for extent in x.shape().iter().filter(|extent| !extent.is_one()) {
        let message = format!("a Squeeze without axes needs {extent} not to be 1");
        n.builder.assert(
            n.builder.dim(extent).not_equal(1),
            netkiln_graph::Fault::Dimension,
            message,
        );
    }
    Ok(x.squeeze(&(0..x.rank()).filter(|&axis| x.dim(axis).is_one()).collect::<Vec<_>>()))
}

fn tile<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, repeats) = (n.input(0)?, n.interface.sizes(n.input(1)?, "repeats", 0)?);
    ensure!(repeats.len() == x.rank(), "it needs a count for each axis");
    Ok(compose::tile(x, &repeats))
}

fn transpose<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let order: Vec<usize> = match n.ints("perm") {
        Some(order) => order.iter().map(|&axis| x.axis(axis)).collect::<Result<_, _>>()?,
        None => (0..x.rank()).rev().collect(),
    };
    Ok(x.transpose(&order))
}

fn unsqueeze<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let added =
        n.known(n.list("axes", 1)?.ok_or_else(|| invalid!("it has no axes"))?, "axes")?.len();
    Ok(x.unsqueeze(&n.axes(1, x.rank() + added)?.unwrap_or_default()))
}

fn centre_crop_pad<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, wanted) = (n.input(0)?, n.shape(1)?);
    let axes = n.axes_attribute(x.rank())?.unwrap_or_else(|| (0..x.rank()).collect());
    ensure!(wanted.len() == axes.len(), "{} sizes do not fit {} axes", wanted.len(), axes.len());
    let (mut before, mut after) = (vec![Dim::ZERO; x.rank()], vec![Dim::ZERO; x.rank()]);
    for (axis, wanted) in axes.into_iter().zip(wanted) {
        let half = |amount: &Dim| amount.maximum(&Dim::ZERO).floor_div(&2.into());
        let growth = wanted - x.dim(axis);
        before[axis] = half(&growth) - half(&-&growth);
        after[axis] = growth - &before[axis];
    }
    Ok(compose::pad(x, &before, &after, Border::Fill(x.like(0.0))))
}
