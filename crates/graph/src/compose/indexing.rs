//! Slices, pads, gathers and scatters as the formats define them, where a negative index counts
//! from the end.

use crate::{Binary, DType, Dim, Expr, Op, ensure};

/// Adds `extent` to negative indices.
pub fn wrap_indices<'b>(indices: Expr<'b>, extent: &Dim) -> Expr<'b> {
    if indices.range().0 >= 0 {
        return indices;
    }
    let indices = indices.cast(DType::I64);
    indices.less(0).select(indices + extent, indices)
}

/// Looks up indices along an axis.
pub fn take<'b>(data: Expr<'b>, axis: usize, indices: Expr<'b>) -> Expr<'b> {
    data.gather(axis, wrap_indices(indices, &data.dim(axis)))
}

/// `x[start:end:step]` along one axis, as Python reads it. The step is not zero.
pub fn slice<'b>(x: Expr<'b>, axis: usize, start: &Dim, end: &Dim, step: i64) -> Expr<'b> {
    let extent = x.dim(axis);
    // Anything further out acts the same, and could overflow.
    let reach = extent.upper_bound() + 1;
    let step = step.clamp(-reach, reach);
    let position = |index: &Dim, least: i64| {
        let index = index.maximum(&(-reach).into()).minimum(&reach.into());
        let is_negative = (-&index).maximum(&Dim::ZERO).minimum(&Dim::ONE);
        (index + is_negative * &extent).maximum(&least.into()).minimum(&(&extent + least))
    };
    let least = if step > 0 { 0 } else { -1 };
    let (start, end) = (position(start, least), position(end, least));
    let distance = if step > 0 { end - &start } else { &start - end };
    x.stride(
        axis,
        start.maximum(&Dim::ZERO),
        step,
        distance.maximum(&Dim::ZERO).ceil_div(&step.abs().into()),
    )
}

/// Repeats the whole tensor along each axis.
pub fn tile<'b>(x: Expr<'b>, repeats: &[Dim]) -> Expr<'b> {
    repeats.iter().enumerate().filter(|(_, count)| !count.is_one()).fold(x, |x, (axis, count)| {
        let (mut spread, mut merged) = (x.shape(), x.shape());
        x.builder().attempt(|| {
            merged[axis] = x.ty().extent(axis)? * count;
            spread.insert(axis, count.clone());
            Ok(x.unsqueeze(&[axis]).broadcast_to(&spread).reshape(&merged))
        })
    })
}

/// What lies beyond a tensor's edge.
#[derive(Clone, Copy, Debug)]
pub enum Border<'b> {
    Fill(Expr<'b>),
    /// The edge element, repeated.
    Edge,
    /// A mirror image without the edge element.
    Reflect,
    /// A mirror image with the edge element.
    Symmetric,
    /// The other end.
    Wrap,
}

/// Whole positions, folded back into `0..extent` as by a mirror at each end.
pub fn mirrored<'b>(at: Expr<'b>, extent: &Dim, repeats_edge: bool) -> Expr<'b> {
    let (period, turn) =
        if repeats_edge { (extent * 2, extent * 2 - 1) } else { (extent * 2 - 2, extent * 2 - 2) };
    let phase = super::floor_mod(at, at.like(&period.maximum(&Dim::ONE)));
    phase.min(at.like(&turn) - phase)
}

/// Pads each axis. A negative amount crops.
pub fn pad<'b>(x: Expr<'b>, before: &[Dim], after: &[Dim], border: Border<'b>) -> Expr<'b> {
    let grown = |amounts: &[Dim]| {
        amounts.iter().map(|amount| amount.maximum(&Dim::ZERO)).collect::<Vec<_>>()
    };
    let (added_before, added_after) = (grown(before), grown(after));
    let crop = |x: Expr<'b>| {
        (0..before.len()).fold(x, |x, axis| {
            let (front, back) =
                (&added_before[axis] - &before[axis], &added_after[axis] - &after[axis]);
            x.narrow(axis, &front, x.dim(axis) - &front - back)
        })
    };
    // A crop may reach into the other end's fill, while the other borders are made from what the
    // crop leaves.
    if let Border::Fill(fill) = border {
        return crop(x.pad(&added_before, &added_after, fill));
    }
    let mut x = crop(x);
    for (axis, (before, after)) in added_before.iter().zip(&added_after).enumerate() {
        if before.is_zero() && after.is_zero() {
            continue;
        }
        let extent = x.dim(axis);
        let at = x.builder().iota(before + &extent + after) - before;

        let source = match border {
            Border::Reflect => mirrored(at, &extent, false),
            Border::Symmetric => mirrored(at, &extent, true),
            Border::Wrap => super::floor_mod(at, at.like(&extent)),
            Border::Edge | Border::Fill(_) => at.clamp(0, &(&extent - 1)),
        };
        x = x.gather(axis, source);
    }
    x
}

/// The row-major position of some coordinates; -1, which faults, where one is out of range.
fn linear_index<'b>(coordinates: &[Expr<'b>], extents: &[Dim]) -> Expr<'b> {
    let b = coordinates[0].builder();
    let (mut position, mut inside) = (b.dim(0), b.scalar(DType::Bool, 1.0));
    for (&coordinate, extent) in coordinates.iter().zip(extents) {
        let coordinate = wrap_indices(coordinate, extent).cast(DType::I64);
        position = position * extent + coordinate;
        inside = inside & coordinate.greater_equal(0) & coordinate.less(extent);
    }
    inside.select(position, -1)
}

/// For each index, its position in the flattened data: its own coordinates, with its value along
/// `axis`.
fn element_positions<'b>(data: Expr<'b>, axis: usize, indices: Expr<'b>) -> Expr<'b> {
    let (b, rank) = (data.builder(), data.rank());
    b.attempt(|| {
        ensure!(
            indices.rank() == rank && axis < rank,
            "{} cannot index {} along axis {axis}",
            indices.ty(),
            data.ty()
        );
        let coordinate = |other| {
            if other == axis { indices } else { b.iota(indices.dim(other)).along(other, rank) }
        };
        Ok(linear_index(&(0..rank).map(coordinate).collect::<Vec<_>>(), &data.shape()))
    })
}

/// `result[i][j] = data[i][indices[i][j]]`, for `axis` 1.
pub fn gather_elements<'b>(data: Expr<'b>, axis: usize, indices: Expr<'b>) -> Expr<'b> {
    data.flatten().gather(0, element_positions(data, axis, indices))
}

/// `result[i][indices[i][j]] = updates[i][j]`, for `axis` 1.
pub fn scatter_elements<'b>(
    data: Expr<'b>,
    axis: usize,
    indices: Expr<'b>,
    updates: Expr<'b>,
    combine: Option<Binary>,
) -> Expr<'b> {
    let positions = element_positions(data, axis, indices).flatten();
    data.flatten().scatter(positions, updates.flatten(), combine).reshape(&data.shape())
}

/// The data with its indexed axes merged into one, and the row of that which each index tuple
/// names.
fn rows_and_positions<'b>(
    data: Expr<'b>,
    indices: Expr<'b>,
    batch: usize,
) -> crate::Result<(Expr<'b>, Expr<'b>)> {
    let (b, shape, last) = (data.builder(), data.shape(), indices.axis(-1)?);
    let depth = indices
        .dim(last)
        .as_usize()
        .filter(|&depth| depth > 0 && batch <= last && batch + depth <= shape.len());
    let depth =
        depth.ok_or_else(|| crate::invalid!("{} cannot index {}", indices.ty(), data.ty()))?;
    let indices = (0..batch).fold(indices, |indices, axis| indices.with_extent(axis, &shape[axis]));
    let batches = (0..batch).map(|axis| b.iota(indices.dim(axis)).along(axis, last));
    let coordinates: Vec<Expr> =
        batches.chain((0..depth).map(|position| indices.at(last, position))).collect();
    let (indexed, rest) = shape.split_at(batch + depth);
    Ok((
        data.reshape(&[&[Dim::product(indexed)], rest].concat()),
        linear_index(&coordinates, indexed),
    ))
}

/// Looks up the index tuples along the last axis of `indices`. The first `batch` axes are common to
/// both.
pub fn gather_nd<'b>(data: Expr<'b>, indices: Expr<'b>, batch: usize) -> Expr<'b> {
    data.builder()
        .attempt(|| rows_and_positions(data, indices, batch).map(|(rows, at)| rows.gather(0, at)))
}

/// Writes to the index tuples along the last axis of `indices`.
pub fn scatter_nd<'b>(
    data: Expr<'b>,
    indices: Expr<'b>,
    updates: Expr<'b>,
    combine: Option<Binary>,
) -> Expr<'b> {
    data.builder().attempt(|| {
        let (rows, at) = rows_and_positions(data, indices, 0)?;
        let row = rows.shape().into_iter().skip(1).collect::<Vec<_>>();
        let expected = [&at.shape()[..], &row].concat();
        // TensorFlow lets a single tuple's update have a leading axis of 1.
        let updates = if at.rank() == 0 && updates.rank() > row.len() {
            updates
        } else {
            updates.with_extents(&expected)
        };
        let updates = updates.reshape(&[vec![at.element_count()], row].concat());
        Ok(rows.scatter(at.flatten(), updates, combine).reshape(&data.shape()))
    })
}

/// As [`Expr::select`], but a condition that is a vector chooses whole rows.
pub fn select_rows<'b>(condition: Expr<'b>, then: Expr<'b>, otherwise: Expr<'b>) -> Expr<'b> {
    let is_by_row = condition.rank() == 1 && then.rank() > 1;
    let condition = if is_by_row { condition.along(0, then.rank()) } else { condition };
    condition.select(then, otherwise)
}

/// Whether each position along a new `axis` of extent `depth` is the index.
pub fn one_hot<'b>(indices: Expr<'b>, depth: &Dim, axis: usize) -> Expr<'b> {
    let positions = indices.builder().iota(depth).along(axis, indices.rank() + 1);
    indices.cast(DType::I64).unsqueeze(&[axis]).equal(positions)
}

/// Each element's index along an axis, broadcastable to `x`.
pub fn positions_along(x: Expr, axis: usize) -> Expr {
    let shape =
        (0..x.rank()).map(|other| if other == axis { x.dim(axis) } else { Dim::ONE }).collect();
    x.builder().emit(Op::Iota { shape, axis }, &[])
}
