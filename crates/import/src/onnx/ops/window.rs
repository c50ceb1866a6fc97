//! Convolution and pooling. ONNX puts channels first and the IR puts them last, so each is wrapped
//! in transposes.

use netkiln_graph::compose::{self, OddPadding};
use netkiln_graph::{Dim, Expr, Reduction, Window, ensure, invalid};

use super::taps::{maximum_positions, trailing_extents};
use super::{Call, Operator, many, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("AveragePool", 1, |n| average_pool(n, n.input(0)?)),
    one("Conv", 1, |n| with_bias(n, conv(n, n.input(0)?.widen(), n.input(1)?.widen())?)),
    one("ConvTranspose", 1, |n| with_bias(n, conv_transpose(n)?)),
    one("GlobalAveragePool", 1, |n| n.input(0).map(|x| x.mean(&spatial_axes(x)))),
    one("GlobalLpPool", 1, |n| norm_of(n, |powers| Ok(powers.sum(&spatial_axes(powers))))),
    one("GlobalMaxPool", 1, |n| n.input(0).map(|x| x.reduce(Reduction::Max, &spatial_axes(x)))),
    one("LpPool", 1, |n| norm_of(n, |powers| sum_pool(n, powers))),
    many("MaxPool", 1, max_pool),
];

/// ONNX Runtime writes these for 16-bit floats on ARM.
pub(super) const CHANNELS_LAST_OPERATORS: &[Operator] = &[
    one("AveragePool", 1, |n| average_pool(n, channels_first(n.input(0)?)).map(channels_last)),
    one("GlobalAveragePool", 1, |n| {
        n.input(0).map(channels_first).map(|x| channels_last(x.mean(&spatial_axes(x))))
    }),
    one("MaxPool", 1, |n| greatest_in_windows(n, channels_first(n.input(0)?)).map(channels_last)),
];

fn spatial_axes(x: Expr) -> Vec<usize> {
    (2..x.rank()).collect()
}

pub(super) fn channels_last(x: Expr) -> Expr {
    x.move_axis(1, x.rank())
}

pub(super) fn channels_first(x: Expr) -> Expr {
    x.move_axis(x.rank().saturating_sub(1), 1)
}

pub(super) fn dims(values: &[i64]) -> Vec<Dim> {
    values.iter().map(|&value| value.into()).collect()
}

fn counts(name: &str, values: &[i64]) -> Result<Vec<usize>> {
    let counts = values.iter().map(|&value| value.try_into()).collect::<Result<_, _>>();
    Ok(counts.map_err(|_| invalid!("its `{name}` has a negative entry"))?)
}

/// The window that the attributes spell out, and where the odd padding goes if they ask for "same"
/// padding instead.
fn given_window(n: &Call, x: Expr, kernel: &[Dim]) -> Result<(Window, Option<OddPadding>)> {
    let mut window = Window::unit(kernel.len());
    let given = |name| n.ints(name).filter(|values| !values.is_empty());
    for (name, steps) in [("strides", &mut window.strides), ("dilations", &mut window.dilations)] {
        if let Some(values) = given(name) {
            *steps = counts(name, values)?;
        }
    }
    let [upper, lower] = [OddPadding::After, OddPadding::Before].map(Some);
    let rules = [("NOTSET", (true, None)), ("", (true, None)), ("VALID", (false, None))];
    let (is_explicit, same) = n.choice(
        "auto_pad",
        &[&rules[..], &[("SAME_UPPER", (false, upper)), ("SAME_LOWER", (false, lower))]].concat(),
    )?;
    if let Some(pads) = given("pads").filter(|_| is_explicit) {
        let (before, after) = pads.split_at(pads.len() / 2);
        (window.before, window.after) = (dims(before), dims(after));
    }
    window.check(&x.ty(), kernel)?;
    Ok((window, same))
}

pub(super) fn forward_window(n: &Call, x: Expr, kernel: &[Dim]) -> Result<Window> {
    let (mut window, same) = given_window(n, x, kernel)?;
    if let Some(odd) = same {
        window.pad_same(&trailing_extents(x), kernel, odd);
    }
    Ok(window)
}

/// By how much a kernel is longer than the padded input, along a spatial axis.
fn overhang(x: Expr, window: &Window, axis: usize, taps: &Dim) -> Dim {
    window.span(axis, taps) - x.dim(axis + 2) - &window.before[axis] - &window.after[axis]
}

fn too_large(x: Expr, kernel: &[Dim]) -> String {
    format!("the kernel {kernel:?} is larger than the padded input {}", x.ty())
}

pub(super) fn kernel_of(n: &Call, weights: Expr) -> Result<Vec<Dim>> {
    let kernel = trailing_extents(weights);
    let declared = n.ints("kernel_shape").map_or(kernel.clone(), dims);
    let agrees = declared.len() == kernel.len()
        && !declared.iter().zip(&kernel).any(|(a, b)| a.differs_from(b));
    ensure!(agrees, "its kernel_shape {declared:?} is not that of its weights");
    Ok(kernel)
}

/// Convolves `[n, c, spatial..]` with `[out, c / groups, kernel..]`.
pub(super) fn conv<'b>(n: &Call<'_, 'b>, x: Expr<'b>, weights: Expr<'b>) -> Result<Expr<'b>> {
    let kernel = kernel_of(n, weights)?;
    let window = forward_window(n, x, &kernel)?;
    // An image that is too small would give an empty one, which a later reduction turns into
    // meaningless numbers.
    for (axis, taps) in kernel.iter().enumerate() {
        n.builder.require_at_most(&overhang(x, &window, axis, taps), &Dim::ZERO, || {
            too_large(x, &kernel)
        });
    }
    let weights = weights.transpose(&[spatial_axes(weights), vec![1, 0]].concat());
    Ok(channels_first(channels_last(x).conv(weights, window, n.count("group", 1)?)))
}

pub(super) fn with_bias<'b>(n: &Call<'_, 'b>, y: Expr<'b>) -> Result<Expr<'b>> {
    Ok(n.optional(2)?
        .map_or(y, |bias| y + bias.widen().along(1, y.rank()))
        .cast(n.input(0)?.dtype()))
}

fn conv_transpose<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, weights, groups) = (n.input(0)?.widen(), n.input(1)?.widen(), n.count("group", 1)?);
    let (kernel, extents) = (kernel_of(n, weights)?, trailing_extents(x));
    let (mut window, same) = given_window(n, x, &kernel)?;
    let extra = n.ints("output_padding").map_or(vec![Dim::ZERO; kernel.len()], dims);
    let wanted = n
        .ints("output_shape")
        .map(|shape| dims(&shape[shape.len().saturating_sub(kernel.len())..]));
    let fits = extra.len() == kernel.len()
        && wanted.as_ref().is_none_or(|wanted| wanted.len() == kernel.len());
    ensure!(fits, "its output_padding and output_shape need an entry for each spatial axis");
    for (axis, extent) in extents.iter().enumerate() {
        let stride = window.strides[axis];
        let full = (extent - 1) * stride + window.span(axis, &kernel[axis]) + &extra[axis];
        if let Some(wanted) =
            wanted.as_ref().map(|wanted| wanted[axis].clone()).or(same.map(|_| extent * stride))
        {
            window.split_padding(
                axis,
                &(&full - &wanted).maximum(&Dim::ZERO),
                same.unwrap_or(OddPadding::Before),
            );
            window.after[axis] = full - wanted - &window.before[axis];
        }
        window.after[axis] = &window.after[axis] - &extra[axis];
    }
    // [groups * in, out, kernel..] becomes [kernel.., in, groups * out].
    let (depth, outputs) = (weights.dim(0).floor_div(&groups.into()), weights.dim(1));
    let grouped =
        weights.reshape(&[&[groups.into(), depth.clone(), outputs.clone()], &kernel[..]].concat());
    let order: Vec<usize> = (3..grouped.rank()).chain([1, 0, 2]).collect();
    let weights =
        grouped.transpose(&order).reshape(&[kernel, vec![depth, outputs * groups]].concat());
    Ok(channels_first(channels_last(x).conv_transpose(weights, window, groups)))
}

/// A pool's size, its window as padded by the attributes, and that window as extended by
/// `ceil_mode`.
pub(super) fn pool_windows(n: &Call, x: Expr) -> Result<(Vec<usize>, Window, Window)> {
    let size = n.required("kernel_shape", Call::ints)?;
    let kernel = dims(size);
    let padded = forward_window(n, x, &kernel)?;
    let is_rounded_up = n.flag("ceil_mode", false);
    let mut extended = if is_rounded_up {
        padded.rounded_up(&trailing_extents(x), &kernel)
    } else {
        padded.clone()
    };
    // ONNX's shape inference and ONNX Runtime divide toward zero, so a window may overhang by less
    // than its stride.
    for (axis, taps) in kernel.iter().enumerate() {
        let (excess, stride) = (overhang(x, &extended, axis, taps), extended.strides[axis]);
        if excess.as_usize().is_some_and(|excess| excess < stride) {
            extended.after[axis] = &extended.after[axis] + excess;
        } else if stride > 1 && excess.as_const().is_none() {
            n.builder.require_at_most(&excess, &(stride - 1).into(), || too_large(x, &kernel));
            // Written so, the result's extent names the input's once, and does not double in length
            // at each pool.
            let extent = x.dim(axis + 2);
            extended.after[axis] =
                &extended.after[axis] + extent.maximum(&(excess + &extent)) - extent;
        }
    }
    Ok((counts("kernel_shape", size)?, padded, extended))
}

pub(super) fn average_pool<'b>(n: &Call, x: Expr<'b>) -> Result<Expr<'b>> {
    let (size, padded, window) = pool_windows(n, x)?;
    let counted =
        if n.flag("count_include_pad", false) { padded } else { Window::unit(size.len()) };
    Ok(channels_first(compose::average_pool(channels_last(x), &size, &window, &counted)))
}

/// A max pool that gives no positions.
pub(super) fn greatest_in_windows<'b>(n: &Call, x: Expr<'b>) -> Result<Expr<'b>> {
    n.ignore(&["storage_order"]);
    let (size, _, window) = pool_windows(n, x)?;
    Ok(channels_first(channels_last(x).pool(Reduction::Max, &size, window)))
}

fn max_pool<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, is_column_major) = (n.input(0)?, n.flag("storage_order", false));
    let (size, _, window) = pool_windows(n, x)?;
    let y = channels_first(channels_last(x).pool(Reduction::Max, &size, window.clone()));
    let kernel: Vec<Dim> = size.into_iter().map(Dim::from).collect();
    n.builder.check()?;
    let positions =
        (n.output_count > 1).then(|| maximum_positions(x, y, &window, &kernel, is_column_major));
    Ok([y].into_iter().chain(positions).collect())
}

fn sum_pool<'b>(n: &Call<'_, 'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    let (size, _, window) = pool_windows(n, x)?;
    Ok(channels_first(channels_last(x).pool(Reduction::Sum, &size, window)))
}

/// The `p`-norm of the groups of the first input that `sum` adds up.
pub(super) fn norm_of<'b>(
    n: &Call<'_, 'b>,
    sum: impl FnOnce(Expr<'b>) -> Result<Expr<'b>>,
) -> Result<Expr<'b>> {
    let is_real = n.opset == 1 && n.is_float("p");
    let (x, p) =
        (n.input(0)?.widen(), if is_real { n.float("p", 2.0) } else { n.int("p", 2) as f64 });
    ensure!(p > 0.0, "its p must be positive");
    Ok(compose::pow(sum(compose::pow(x.abs(), x.like(p)))?, x.like(p.recip()))
        .cast(n.input(0)?.dtype()))
}
