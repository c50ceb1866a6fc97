//! StableHLO's convolution and windows, whose inputs may be spread out and padded first.

use netkiln_graph::compose::{self, Border};
use netkiln_graph::{DType, Dim, Expr, Reduction, Window, ensure, invalid};

use super::stablehlo::{combination, counts};
use super::{Call, Row, real};
use crate::interface::MAX_LIST;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Row] = &[
    real(203, "DILATE", |n| spread(n.real(0)?, &given_counts(n, 1)?, n.real(2)?.reshape(&[]))),
    real(205, "REDUCE_WINDOW", builtin_window),
    real(171, "STABLEHLO_CONVOLUTION", convolution),
    real(195, "STABLEHLO_PAD", pad),
    real(198, "STABLEHLO_REDUCE_WINDOW", reduce_window),
];

fn given_counts(n: &Call, input: usize) -> Result<Vec<usize>> {
    let count = |it: i64| u32::try_from(it).map_err(|_| invalid!("a size or a step is {it}"));
    n.integers(input, "a list of sizes")?.into_iter().map(|it| Ok(count(it)? as usize)).collect()
}

/// An option with a step for each of `rank` axes, which are ones if it is absent.
fn steps(n: &Call, field: usize, rank: usize) -> Result<Vec<usize>> {
    Ok(Some(counts(n, field)?).filter(|given| !given.is_empty()).unwrap_or(vec![1; rank]))
}

/// An option with the padding before and after each of `rank` axes, or none.
fn padding(n: &Call, field: usize, rank: usize) -> Result<[Vec<Dim>; 2]> {
    let list = n.operator.options.list::<i64>(field)?;
    ensure!(list.is_empty() || list.len() == 2 * rank, "its padding does not fit its axes");
    let entry = |at: usize| Dim::from(list.get(at).copied().unwrap_or(0));
    Ok([0, 1].map(|side| (0..rank).map(|axis| entry(2 * axis + side)).collect()))
}

/// Moves the elements so many steps apart along each axis, with `fill` between them.
fn spread<'b>(mut x: Expr<'b>, steps: &[usize], fill: Expr<'b>) -> Result<Expr<'b>> {
    ensure!(steps.len() == x.rank() && !steps.contains(&0), "it needs a dilation for each axis");
    for (axis, &step) in steps.iter().enumerate().filter(|(_, step)| **step > 1) {
        let (none, mut shape) = (vec![Dim::ZERO; x.rank() + 1], x.shape());
        let mut after = none.clone();
        (shape[axis], after[axis + 1]) = (&shape[axis] * step, (step - 1).into());
        let spaced = x.unsqueeze(&[axis + 1]).pad(&none, &after, fill).reshape(&shape);
        x = spaced.narrow(axis, 0, (&shape[axis] - (step - 1)).maximum(&Dim::ZERO));
        x.builder().check()?;
    }
    Ok(x)
}

fn pad<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (fill, gaps) = (n.real(1)?, counts(n, 2)?);
    let x = spread(n.real(0)?, &gaps.iter().map(|gap| gap + 1).collect::<Vec<_>>(), fill)?;
    let [before, after] = [0, 1].map(|field| super::stablehlo::per_axis(n, field, x));
    Ok(compose::pad(x, &before?, &after?, Border::Fill(fill)))
}

/// Reduces each window of `size`, starting from the second input.
fn windows<'b>(
    n: &Call<'_, 'b>,
    x: Expr<'b>,
    kind: Reduction,
    size: &[usize],
    window: Window,
) -> Result<Expr<'b>> {
    let (ends, first) = ([0, x.rank() + 1], n.real(1)?.reshape(&[]));
    let taps: Vec<Dim> = size.iter().map(|&taps| taps.into()).collect();
    window.check(&x.unsqueeze(&ends).ty(), &taps)?;
    if x.dtype().is_float() && matches!(kind, Reduction::Sum | Reduction::Max) {
        let pooled = x.unsqueeze(&ends).pool(kind, size, window).squeeze(&ends);
        return Ok(pooled.binary(kind.binary(), first));
    }
    ensure!(size.iter().all(|&taps| taps <= MAX_LIST), "its window is too large");
    // These reductions may go in any order, so each axis takes its turn.
    let mut y = x;
    for (axis, taps) in taps.iter().enumerate() {
        let stride = window.strides[axis];
        let count = (y.dim(axis) - window.span(axis, taps) + stride).floor_div(&stride.into());
        let starts = n.builder.iota(count.maximum(&Dim::ZERO)).unsqueeze(&[1]) * stride as i64;
        let at = starts + n.builder.iota(taps) * window.dilations[axis] as i64;
        y = y.gather(axis, at).reduce(kind, &[axis + 1]).squeeze(&[axis + 1]);
    }
    Ok(y.binary(kind.binary(), first))
}

fn reduce_window<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let kind = combination(n, 5)?.ok_or_else(|| invalid!("its body reduces nothing"))?;
    let (first, rank) = (n.real(1)?, n.real(0)?.rank());
    let (x, [before, after]) =
        (spread(n.real(0)?, &steps(n, 2, rank)?, first)?, padding(n, 4, rank)?);
    let window =
        Window { strides: steps(n, 1, rank)?, dilations: steps(n, 3, rank)?, ..Window::unit(rank) };
    windows(n, compose::pad(x, &before, &after, Border::Fill(first)), kind, &counts(n, 0)?, window)
}

fn builtin_window<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let kind = match n.option::<i32>(0)? {
        1 => Reduction::Sum,
        2 => Reduction::Product,
        3 | 5 => Reduction::Min,
        4 | 6 => Reduction::Max,
        other => return Err(Error::Unsupported(format!("the function number {other}"))),
    };
    let (x, strides, dilations) = (n.real(0)?, given_counts(n, 3)?, given_counts(n, 4)?);
    let window = Window { strides, dilations, ..Window::unit(x.rank()) };
    windows(n, x, kind, &given_counts(n, 2)?, window)
}

fn convolution<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let number = |field| n.option::<i64>(field).map(|number| number as usize);
    let image_axes = |field| -> Result<Vec<usize>> {
        Ok([vec![number(field)?], counts(n, field + 2)?, vec![number(field + 1)?]].concat())
    };
    let x = n.real(0)?.widen().transpose(&image_axes(5)?);
    let order = [counts(n, 10)?, vec![number(8)?, number(9)?]].concat();
    let mut weights = n.real(1)?.widen().transpose(&order);
    n.builder.check()?;
    let rank = x.rank() - 2;
    for (axis, &is_reversed) in n.option::<&[u8]>(4)?.iter().enumerate().take(rank) {
        weights = if is_reversed == 0 { weights } else { weights.reverse(axis) };
    }
    let widened = |x: Expr<'b>| if x.dtype().is_float() { x } else { x.cast(DType::I32) };
    let mut x =
        spread(widened(x), &[vec![1], steps(n, 2, rank)?, vec![1]].concat(), widened(x).like(0))?;
    let (groups, batch_groups) = (number(14)?.max(1), number(15)?.max(1));
    ensure!(groups == 1 || batch_groups == 1, "it groups both its features and its batch");
    if batch_groups > 1 {
        // Each part of the batch meets its own filters, as a group of features does.
        let (mut shape, parts) = (x.shape(), Dim::from(n.option::<i64>(15)?));
        shape[0] = shape[0].floor_div(&parts);
        let split = x.reshape(&[std::slice::from_ref(&parts), &shape].concat());
        shape[rank + 1] = &shape[rank + 1] * parts;
        x = split.move_axis(0, rank + 1).reshape(&shape);
    }
    // Negative padding crops, which a window cannot do.
    let sides = padding(n, 1, rank)?;
    let [cut_before, cut_after] = sides.each_ref().map(|side| {
        let inner = side.iter().map(|amount| amount.minimum(&Dim::ZERO));
        [Dim::ZERO].into_iter().chain(inner).chain([Dim::ZERO]).collect::<Vec<_>>()
    });
    let [before, after] = sides.map(|side| side.iter().map(|it| it.maximum(&Dim::ZERO)).collect());
    let x = compose::pad(x, &cut_before, &cut_after, Border::Fill(x.like(0)));
    let window =
        Window { strides: steps(n, 0, rank)?, dilations: steps(n, 3, rank)?, before, after };
    let (y, places) = (x.conv(widened(weights), window, groups.max(batch_groups)), image_axes(11)?);
    let mut order: Vec<usize> = (0..places.len()).collect();
    order.sort_by_key(|&axis| places[axis]);
    Ok(y.transpose(&order))
}
