//! Convolutions, pooling, and other sliding windows.

use netkiln_graph::compose::{self, OddPadding};
use netkiln_graph::{DType, Dim, Expr, Reduction, Window, ensure, invalid};

use super::data_format::Layout;
use super::network::fused_tail;
use super::{Call, Operator, many, one, unsupported};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("Conv2D", |n| convolve(n, n.ranked(1, 4)?)),
    one("Conv3D", |n| convolve(n, n.ranked(1, 5)?)),
    one("Conv", general_conv),
    one("DepthwiseConv2dNative", depthwise),
    one("_FusedConv2D", |n| fused(n, convolve(n, n.ranked(1, 4)?)?)),
    one("_FusedConv3D", |n| fused(n, convolve(n, n.ranked(1, 5)?)?)),
    one("_FusedDepthwiseConv2dNative", |n| fused(n, depthwise(n)?)),
    one("Conv2DBackpropInput", |n| backprop_input(n, n.ranked(1, 4)?)),
    one("Conv3DBackpropInputV2", |n| backprop_input(n, n.ranked(1, 5)?)),
    one("DepthwiseConv2dNativeBackpropInput", |n| backprop_input(n, depthwise_filter(n)?)),
    one("AvgPool AvgPool3D", average_pool),
    one("MaxPool MaxPool3D", |n| max_pool(n, n.ints("ksize"), n.ints("strides"))),
    one("MaxPoolV2", |n| max_pool(n, &n.known_ints(1, "window")?, &n.known_ints(2, "strides")?)),
    many("MaxPoolWithArgmax", "output argmax", max_pool_with_positions),
    one("Dilation2D", dilation),
    one("ExtractImagePatches ExtractVolumePatches", patches),
];

/// The most taps of a window that is written out tap by tap.
const MAX_TAPS: usize = 4096;

/// The window over some spatial extents.
fn window(
    n: &Call,
    layout: Layout,
    strides: &[i64],
    extents: &[Dim],
    kernel: &[Dim],
) -> Result<Window> {
    let mut window = Window::unit(extents.len());
    let dilations = if n.node.attribute("rates").is_some() { "rates" } else { "dilations" };
    window.strides = layout.spatial("strides", strides)?;
    window.dilations = layout.spatial(dilations, n.ints(dilations))?;
    match n.text("padding", "") {
        "VALID" => {}
        "SAME" => window.pad_same(extents, kernel, OddPadding::After),
        "EXPLICIT" => {
            let amounts = n.ints("explicit_paddings");
            let is_valid = amounts.len() == 2 * layout.rank
                && amounts.iter().all(|amount| (0..1 << 31).contains(amount));
            let is_spatial = is_valid
                && [0, layout.channel_axis].iter().all(|axis| amounts[2 * axis..][..2] == [0, 0]);
            ensure!(is_spatial, "its explicit_paddings cannot be {amounts:?}");
            (window.before, window.after) = layout
                .spatial_axes()
                .map(|axis| (Dim::from(amounts[2 * axis]), Dim::from(amounts[2 * axis + 1])))
                .unzip();
        }
        other => return Err(unsupported("padding", other)),
    }
    Ok(window)
}

fn spatial_extents(x: Expr) -> Vec<Dim> {
    (1..x.rank().saturating_sub(1)).map(|axis| x.dim(axis)).collect()
}

/// How many groups a filter `[kernel.., c / groups, out]` makes of some channels.
fn groups(channels: &Dim, filter: Expr) -> Result<usize> {
    let count =
        channels.exact_div(&filter.dim(filter.axis_from_end(2))).and_then(|count| count.as_usize());
    Ok(count
        .filter(|&count| count > 0)
        .ok_or_else(|| invalid!("{} does not fit {channels} channels", filter.ty()))?)
}

fn convolve<'b>(n: &Call<'_, 'b>, filter: Expr<'b>) -> Result<Expr<'b>> {
    let rank = filter.rank();
    let layout = Layout::of(n, rank)?;
    let x = layout.to_channels_last(n.ranked(0, rank)?);
    n.builder.check()?;
    let window =
        window(n, layout, n.ints("strides"), &spatial_extents(x), &filter.shape()[..rank - 2])?;
    Ok(layout.restore(x.conv(filter, window, groups(&x.dim(rank - 1), filter)?)))
}

fn general_conv<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    // The shapes say how many groups there are.
    n.ignore(&["groups"]);
    match n.int("batch_dims", 1) {
        1 => convolve(n, n.input(1)?),
        other => Err(unsupported("batch_dims", other)),
    }
}

/// `[h, w, c, multiplier]` as the filter of a convolution with a group for each channel.
fn depthwise_filter<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let filter = n.ranked(1, 4)?;
    let grouped =
        filter.reshape(&[filter.dim(0), filter.dim(1), Dim::ONE, filter.dim(2) * filter.dim(3)]);
    n.builder.check()?;
    Ok(grouped)
}

fn depthwise<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    convolve(n, depthwise_filter(n)?)
}

fn fused<'b>(n: &Call<'_, 'b>, y: Expr<'b>) -> Result<Expr<'b>> {
    match n.text("filter_format", "HWIO") {
        "HWIO" => fused_tail(n, y, Layout::of(n, y.rank())?.channel_axis),
        other => Err(unsupported("filter_format", other)),
    }
}

fn backprop_input<'b>(n: &Call<'_, 'b>, filter: Expr<'b>) -> Result<Expr<'b>> {
    let rank = filter.rank();
    let (layout, sizes, shape) = (Layout::of(n, rank)?, n.sizes(0, "extent", 0)?, filter.shape());
    let x = layout.to_channels_last(n.ranked(2, rank)?);
    let (kernel, inner, outer) = (&shape[..rank - 2], &shape[rank - 2], &shape[rank - 1]);
    let (extents, groups) = if sizes.len() == rank {
        (
            layout.spatial_axes().map(|axis| sizes[axis].clone()).collect(),
            groups(&sizes[layout.channel_axis], filter)?,
        )
    } else {
        ensure!(sizes.len() == kernel.len(), "the result cannot have the sizes {sizes:?}");
        (sizes, 1)
    };
    let mut window = window(n, layout, n.ints("strides"), &extents, kernel)?;
    for (axis, extent) in extents.iter().enumerate() {
        let (span, stride) = (window.span(axis, &kernel[axis]), Dim::from(window.strides[axis]));
        let positions =
            (extent + &window.before[axis] + &window.after[axis] - &span).floor_div(&stride) + 1;
        n.builder.require_equal(&positions, &x.dim(axis + 1), || {
            format!("{} does not come from {extents:?}", x.ty())
        });
        window.after[axis] = (x.dim(axis + 1) - 1) * stride + span - &window.before[axis] - extent;
    }
    // Within each group, the filter's input and output channels trade places.
    let share = outer.floor_div(&groups.into());
    let split =
        filter.reshape(&[Dim::product(kernel), inner.clone(), groups.into(), share.clone()]);
    let weights =
        split.transpose(&[0, 3, 2, 1]).reshape(&[kernel, &[share, inner * groups]].concat());
    Ok(layout.restore(x.conv_transpose(weights, window, groups)))
}

/// The first input with its channels last, and a window of a stated size over it.
struct Pooling<'b> {
    x: Expr<'b>,
    layout: Layout,
    size: Vec<usize>,
    window: Window,
}

impl<'b> Pooling<'b> {
    fn new(n: &Call<'_, 'b>, size: &[i64], strides: &[i64]) -> Result<Self> {
        let x = n.ranked(0, size.len())?;
        let layout = Layout::of(n, x.rank())?;
        let (x, size) = (layout.to_channels_last(x), layout.spatial("ksize", size)?);
        let kernel: Vec<Dim> = size.iter().map(|&taps| taps.into()).collect();
        Ok(Pooling {
            x,
            layout,
            window: window(n, layout, strides, &spatial_extents(x), &kernel)?,
            size,
        })
    }

    /// What each tap sees of `x`, in row-major order. Outside it that is `fill`.
    fn taps(&self, x: Expr<'b>, fill: f64) -> Result<Vec<Expr<'b>>> {
        let count = self.size.iter().fold(1, |count: usize, &taps| count.saturating_mul(taps));
        ensure!(count <= MAX_TAPS, "its window has more than {MAX_TAPS} taps");
        let around = |amounts: &[Dim]| [&[Dim::ZERO], amounts, &[Dim::ZERO]].concat();
        let padded = x.pad(&around(&self.window.before), &around(&self.window.after), fill);
        let mut views = vec![padded];
        for (axis, &taps) in self.size.iter().enumerate() {
            let (stride, dilation) = (self.window.strides[axis], self.window.dilations[axis]);
            let (extent, span) = (padded.dim(axis + 1), self.window.span(axis, &taps.into()));
            x.builder().require_at_most(&span, &extent, || {
                format!("the window is larger than {}", x.ty())
            });
            let positions = (extent - span).floor_div(&stride.into()) + 1;
            let view = |x: Expr<'b>, tap: usize| {
                x.stride(axis + 1, (tap * dilation).into(), stride as i64, positions.clone())
            };
            views = views
                .iter()
                .flat_map(|&x| (0..taps).map(move |tap| (x, tap)))
                .map(|(x, tap)| view(x, tap))
                .collect();
        }
        Ok(views)
    }
}

fn average_pool<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let Pooling { x, layout, size, window } = Pooling::new(n, n.ints("ksize"), n.ints("strides"))?;
    Ok(layout.restore(compose::average_pool(x, &size, &window, &Window::unit(size.len()))))
}

fn max_pool<'b>(n: &Call<'_, 'b>, size: &[i64], strides: &[i64]) -> Result<Expr<'b>> {
    let Pooling { x, layout, size, window } = Pooling::new(n, size, strides)?;
    Ok(layout.restore(x.pool(Reduction::Max, &size, window)))
}

fn max_pool_with_positions<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let pooling = Pooling::new(n, n.ints("ksize"), n.ints("strides"))?;
    let (x, mut shape) = (pooling.x, pooling.x.shape());
    if !n.flag("include_batch_in_index", false) {
        shape[0] = Dim::ONE;
    }
    let positions = pooling.taps(n.builder.iota(Dim::product(&shape)).reshape(&shape), -1.0)?;
    let values = pooling.taps(x, f64::NEG_INFINITY)?;
    let largest = x.pool(Reduction::Max, &pooling.size, pooling.window);
    // The first tap that holds the maximum wins.
    let taps = values.into_iter().zip(positions).rev();
    let found = taps.fold(n.builder.dim(0), |found, (value, at)| {
        (value.equal(largest) & at.greater_equal(0)).select(at, found)
    });
    Ok(vec![largest, found.cast(n.dtype("Targmax", DType::I64)?)])
}

fn dilation<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let filter = n.ranked(1, 3)?;
    let [height, width] = [0, 1].map(|axis| filter.dim(axis).as_const().unwrap_or(0));
    let pooling = Pooling::new(n, &[1, height, width, 1], n.ints("strides"))?;
    let rows = filter.reshape(&[(height * width).into(), filter.dim(2)]);
    let sums = pooling
        .taps(pooling.x, f64::NEG_INFINITY)?
        .into_iter()
        .enumerate()
        .map(|(tap, x)| x + rows.at(0, tap));
    Ok(sums
        .reduce(|largest, sum| largest.max(sum))
        .ok_or_else(|| invalid!("its filter is empty"))?)
}

fn patches<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let pooling = Pooling::new(n, n.ints("ksizes"), n.ints("strides"))?;
    Ok(Expr::concat(&pooling.taps(pooling.x, 0.0)?, pooling.layout.channel_axis))
}
