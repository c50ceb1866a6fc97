//! Slices, gathers and scatters.

use netkiln_graph::{Binary, DType, Dim, Expr, Reduction, compose, ensure, invalid, resolve_axis};

use super::{Call, Operator, many, one, unsupported};
use crate::{Result, interface};

pub(super) const OPERATORS: &[Operator] = &[
    one("Slice", slice),
    one("StridedSlice", |n| strided_slice(n, n.input(0)?)),
    one("TensorStridedSliceUpdate", update_strided_slice),
    one("Gather", |n| Ok(n.input(0)?.gather(0, n.input(1)?))),
    one("GatherV2", |n| {
        batched_gather(n.input(0)?, n.input(1)?, n.known_int(2, "axis")?, n.int("batch_dims", 0))
    }),
    one("GatherNd", gather_nd),
    one("ScatterNd", scatter_into_zeros),
    one("TensorScatterAdd ScatterNdNonAliasingAdd", |n| {
        scatter_nd(n, n.inputs()?, Some(Binary::Add))
    }),
    one("TensorScatterMax", |n| scatter_nd(n, n.inputs()?, Some(Binary::Max))),
    one("TensorScatterMin", |n| scatter_nd(n, n.inputs()?, Some(Binary::Min))),
    one("TensorScatterSub", |n| {
        scatter_nd(n, [n.input(0)?, n.input(1)?, -n.input(2)?], Some(Binary::Add))
    }),
    one("TensorScatterUpdate", |n| scatter_nd(n, n.inputs()?, None)),
    one("SparseToDense", sparse_to_dense),
    one("OneHot", one_hot),
    one("InvertPermutation", invert_permutation),
    many("DynamicPartition", "", partition),
    one("DynamicStitch ParallelDynamicStitch", stitch),
];

fn slice<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (mut x, starts, sizes) = (n.input(0)?, n.ranked(1, 1)?, n.sizes(2, "size", 0)?);
    ensure!(
        sizes.len() == x.rank() && starts.dim(0) == x.rank().into(),
        "it needs a start and a size for each axis"
    );
    for (axis, size) in sizes.iter().enumerate() {
        let start = start_along(n, starts, axis, &x.dim(axis))?;
        x = x.narrow(
            axis,
            &start,
            if size.as_const() == Some(-1) { x.dim(axis) - &start } else { size.clone() },
        );
    }
    Ok(x)
}

fn entry(vector: Expr, index: usize) -> Expr {
    interface::element(vector, index).cast(DType::I64)
}

/// A start that the data may decide. The axis bounds it, so it needs no `--dim`.
fn start_along<'b>(n: &Call<'_, 'b>, starts: Expr<'b>, index: usize, extent: &Dim) -> Result<Dim> {
    let start = entry(starts, index);
    if start.as_dims().is_some() {
        return n.interface.size(start, "start");
    }
    n.interface.size(start.max(-1).min(&n.interface.reach(extent)), &format!("start{index}"))
}

fn strided_slice<'b>(n: &Call<'_, 'b>, mut x: Expr<'b>) -> Result<Expr<'b>> {
    let (begins, ends, steps) = (n.ranked(1, 1)?, n.ranked(2, 1)?, n.known_ints(3, "strides")?);
    ensure!(steps.len() < 64 && !steps.contains(&0), "its strides cannot be {steps:?}");
    let [open_begin, open_end, ellipsis, new_axis, shrink] =
        ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"]
            .map(|name| n.int(name, 0));
    ensure!(ellipsis.count_ones() <= 1, "it has more than one ellipsis");
    let has = |mask: i64, index: usize| mask >> index & 1 == 1;
    let named = (0..steps.len()).filter(|&index| !has(ellipsis | new_axis, index)).count();
    let skipped = x
        .rank()
        .checked_sub(named)
        .ok_or_else(|| invalid!("it slices {named} axes of {}", x.ty()))?;
    let mut axis = 0;
    for (index, &step) in steps.iter().enumerate() {
        if has(ellipsis, index) {
            axis += skipped;
        } else if has(new_axis, index) {
            x = x.unsqueeze(&[axis]);
            axis += 1;
        } else if has(shrink, index) {
            x = compose::take(x, axis, entry(begins, index));
        } else {
            let reach = x.dim(axis).upper_bound() + 1;
            let limit = |mask: i64, given: Expr<'b>, role: &str, open: i64| {
                if has(mask, index) {
                    return Ok(Dim::from(open * step.signum()));
                }
                let within = entry(given, index)
                    .cast(DType::I64)
                    .max(-reach)
                    .min(&n.interface.reach(&x.dim(axis)));
                n.interface
                    .sizes(within, &format!("{role}{index}"), -reach)
                    .map(|sizes| sizes[0].clone())
            };
            let (begin, end) =
                (limit(open_begin, begins, "begin", -reach)?, limit(open_end, ends, "end", reach)?);
            x = compose::slice(x, axis, &begin, &end, step);
            axis += 1;
        }
    }
    Ok(x)
}

/// Slices the elements' positions, and writes there.
fn update_strided_slice<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let positions = strided_slice(n, n.builder.iota(x.element_count()).reshape(&x.shape()))?;
    Ok(scatter_rows(x.flatten(), positions, n.input(4)?, None)?.reshape(&x.shape()))
}

/// Looks up indices along `axis`. The first `batch` axes are common to the data and the indices.
pub(super) fn batched_gather<'b>(
    data: Expr<'b>,
    indices: Expr<'b>,
    axis: i64,
    batch: i64,
) -> Result<Expr<'b>> {
    let batch =
        resolve_axis(if batch < 0 { batch.saturating_sub(1) } else { batch }, indices.rank() + 1)?;
    let axis = data.axis(axis)?;
    ensure!(batch <= axis, "its axis {axis} is among its {batch} batch axes");
    if batch == 0 {
        return Ok(data.gather(axis, indices));
    }
    let picked = compose::gather_nd(
        data.move_axis(axis, batch),
        indices.unsqueeze(&[indices.rank()]),
        batch,
    );
    let (between, rank) = (indices.rank()..indices.rank() + axis - batch, picked.rank());
    let order: Vec<usize> = (0..batch)
        .chain(between.clone())
        .chain(batch..between.start)
        .chain(between.end..rank)
        .collect();
    Ok(picked.transpose(&order))
}

/// Writes rows at indices of any shape. The updates broadcast.
pub(super) fn scatter_rows<'b>(
    data: Expr<'b>,
    indices: Expr<'b>,
    updates: Expr<'b>,
    combine: Option<Binary>,
) -> Result<Expr<'b>> {
    ensure!(data.rank() > 0, "a scalar has no rows");
    let row = &data.shape()[1..];
    let updates = updates.broadcast_to(&[&indices.shape(), row].concat());
    Ok(data.scatter(
        indices.flatten(),
        updates.reshape(&[&[indices.element_count()], row].concat()),
        combine,
    ))
}

pub(super) fn refuse_ignoring_bad_indices(n: &Call) -> Result<()> {
    match n.text("bad_indices_policy", "") {
        "" | "DEFAULT" | "ERROR" => Ok(()),
        other => Err(unsupported("bad_indices_policy", other)),
    }
}

fn gather_nd<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    refuse_ignoring_bad_indices(n)?;
    Ok(compose::gather_nd(n.input(0)?, n.input(1)?, 0))
}

fn scatter_nd<'b>(
    n: &Call<'_, 'b>,
    [data, at, updates]: [Expr<'b>; 3],
    combine: Option<Binary>,
) -> Result<Expr<'b>> {
    refuse_ignoring_bad_indices(n)?;
    let is_boolean_sum = data.dtype() == DType::Bool && combine == Some(Binary::Add);
    Ok(compose::scatter_nd(
        data,
        at,
        updates,
        if is_boolean_sum { Some(Binary::Or) } else { combine },
    ))
}

fn scatter_into_zeros<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [indices, updates] = n.inputs()?;
    let zeros = n.builder.full(updates.dtype(), &n.sizes(2, "extent", 0)?, 0.0);
    scatter_nd(n, [zeros, indices, updates], Some(Binary::Add))
}

fn sparse_to_dense<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [indices, _, values, default] = n.inputs()?;
    let indices = if indices.rank() < 2 { indices.along(0, 2) } else { indices };
    let dense = default.broadcast_to(&n.sizes(1, "extent", 0)?);
    Ok(compose::scatter_nd(dense, indices, values.broadcast_to(&[indices.dim(0)]), None))
}

fn one_hot<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [indices, _, on, off] = n.inputs()?;
    let axis = resolve_axis(n.int("axis", -1), indices.rank() + 1)?;
    Ok(compose::one_hot(indices, &n.size(1, "depth")?, axis).select(on, off))
}

fn invert_permutation<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.ranked(0, 1)?;
    Ok(x.scatter(x, n.builder.iota(x.dim(0)).cast(x.dtype()), None))
}

fn partition<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let [data, parts] = n.inputs()?;
    let shape: Vec<Dim> = [parts.element_count()]
        .into_iter()
        .chain(data.shape().into_iter().skip(parts.rank()))
        .collect();
    let part = |index| {
        data.reshape(&shape).gather(0, compose::true_positions(parts.flatten().equal(index as i64)))
    };
    Ok((0..n.count("num_partitions")?).map(part).collect())
}

fn stitch<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let inputs = n.all_inputs()?;
    ensure!(inputs.len() % 2 == 0, "it needs as many index tensors as data tensors");
    let (indices, parts) = inputs.split_at(inputs.len() / 2);
    let all = Expr::concat(&indices.iter().map(|at| at.flatten()).collect::<Vec<_>>(), 0);
    let length = n.interface.size(all.reduce(Reduction::Max, &[0]).max(-1) + 1, "length")?;
    let shape: Vec<Dim> =
        [length].into_iter().chain(parts[0].shape().into_iter().skip(indices[0].rank())).collect();
    let zeros = n.builder.full(parts[0].dtype(), &shape, 0.0);
    indices
        .iter()
        .zip(parts)
        .try_fold(zeros, |merged, (&at, &part)| scatter_rows(merged, at, part, None))
}
