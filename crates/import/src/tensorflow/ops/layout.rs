//! Operators that rearrange elements: among space, depth and batch, or along an axis.

use netkiln_graph::compose::{self, BlockOrder};
use netkiln_graph::{DType, Dim, Expr, ensure};

use super::data_format::Layout;
use super::shape::amounts;
use super::{Call, Operator, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("BatchToSpace", |n| batch_to_space(n, &[n.int("block_size", 0); 2], 1)),
    one("BatchToSpaceND", |n| batch_to_space(n, &n.known_ints(1, "block shape")?, 2)),
    one("SpaceToBatch", |n| space_to_batch(n, &[n.int("block_size", 0); 2], 1)),
    one("SpaceToBatchND", |n| space_to_batch(n, &n.known_ints(1, "block shape")?, 2)),
    one("DepthToSpace", |n| move_blocks(n, compose::depth_to_space)),
    one("SpaceToDepth", |n| move_blocks(n, compose::space_to_depth)),
    one("ReverseV2", |n| {
        Ok(n.axes(1, n.input(0)?.rank())?.into_iter().fold(n.input(0)?, Expr::reverse))
    }),
    one("ReverseSequence", reverse_sequence),
    one("Roll", roll),
];

fn block_sizes(x: Expr, block: &[i64]) -> Result<Vec<Dim>> {
    let fits = block.len() < x.rank() && block.iter().all(|size| (1..1 << 24).contains(size));
    ensure!(fits, "blocks of {block:?} do not fit {}", x.ty());
    Ok(block.iter().map(|&size| size.into()).collect())
}

fn space_to_batch<'b>(n: &Call<'_, 'b>, block: &[i64], padding: usize) -> Result<Expr<'b>> {
    let (x, count) = (n.input(0)?, block.len());
    let (block, (before, after), shape) =
        (block_sizes(x, block)?, amounts(n, padding, count)?, x.shape());
    let rest = &shape[count + 1..];
    let around = |amounts: &[Dim]| [&[Dim::ZERO], amounts, &vec![Dim::ZERO; rest.len()]].concat();
    let x = x.pad(&around(&before), &around(&after), 0);
    let outer: Vec<Dim> = (0..count).map(|i| x.dim(i + 1).floor_div(&block[i])).collect();
    let pairs: Vec<Dim> = outer
        .iter()
        .zip(&block)
        .flat_map(|(outer, inner)| [outer.clone(), inner.clone()])
        .collect();
    let split = x.reshape(&[&shape[..1], &pairs, rest].concat());
    let moved = (0..count).fold(split, |x, i| x.move_axis(2 * i + 2, i));
    Ok(moved.reshape(&[&[Dim::product(&block) * &shape[0]], &outer[..], rest].concat()))
}

fn batch_to_space<'b>(n: &Call<'_, 'b>, block: &[i64], crops: usize) -> Result<Expr<'b>> {
    let (x, count) = (n.input(0)?, block.len());
    let (block, (before, after), mut shape) =
        (block_sizes(x, block)?, amounts(n, crops, count)?, x.shape());
    shape[0] = shape[0].floor_div(&Dim::product(&block));
    let split = x.reshape(&[&block[..], &shape].concat());
    let moved = (0..count).rev().fold(split, |x, i| x.move_axis(i, 2 * i + 2));
    (0..count).for_each(|i| shape[i + 1] = &shape[i + 1] * &block[i]);
    let crop =
        |x: Expr<'b>, i: usize| x.narrow(i + 1, &before[i], &shape[i + 1] - &before[i] - &after[i]);
    Ok((0..count).fold(moved.reshape(&shape), crop))
}

/// Trades an image's pixels for its channels, or the other way round.
fn move_blocks<'b>(
    n: &Call<'_, 'b>,
    rearrange: fn(Expr<'b>, &Dim, BlockOrder) -> Expr<'b>,
) -> Result<Expr<'b>> {
    let (layout, block) = (Layout::of(n, 4)?, n.count("block_size")?);
    let x = layout.to_channels_last(n.ranked(0, 4)?);
    Ok(layout.restore(rearrange(x, &block.into(), BlockOrder::ByPixel)))
}

fn reverse_sequence<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, lengths] = n.inputs()?;
    let (time, batch) = (x.axis(n.int("seq_dim", 0))?, x.axis(n.int("batch_dim", 0))?);
    Ok(compose::reverse_sequences(x, time, batch, lengths))
}

fn roll<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, shifts) = (n.input(0)?, n.input(1)?.flatten().cast(DType::I64));
    Ok(n.axes(2, x.rank())?.into_iter().enumerate().fold(x, |x, (index, axis)| {
        let source = n.builder.iota(x.dim(axis)) - shifts.at(0, index);
        x.gather(axis, compose::floor_mod(source, n.builder.dim(x.dim(axis))))
    }))
}
