//! Products, convolutions, pooling, norms and resizing.

use netkiln_graph::compose::{self, Interpolation, OddPadding};
use netkiln_graph::{DType, Dim, Expr, Reduction, Window, ensure};

use super::weighted::{Operands, weighted};
use super::{Activation, Call, Row, one, real};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Row] = &[
    one(3, "CONV_2D", |n| convolve(n, &[1, 2, 3, 0], &[(2, 5), (1, 4)], 3)),
    one(4, "DEPTHWISE_CONV_2D", |n| convolve(n, &[1, 2, 0, 3], &[(2, 6), (1, 5)], 4)),
    one(132, "CONV_3D", |n| convolve(n, &[0, 1, 2, 3, 4], &[(1, 5), (3, 7), (2, 6)], 4)),
    one(67, "TRANSPOSE_CONV", |n| deconvolve(n, &[1, 2, 3, 0], &[(2, NO_FIELD), (1, NO_FIELD)], 3)),
    one(141, "CONV_3D_TRANSPOSE", |n| {
        deconvolve(n, &[0, 1, 2, 4, 3], &[(1, 5), (3, 7), (2, 6)], 4)
    }),
    one(9, "FULLY_CONNECTED", fully_connected),
    one(126, "BATCH_MATMUL", batch_matmul),
    one(17, "MAX_POOL_2D", max_pool),
    one(1, "AVERAGE_POOL_2D", |n| {
        n.finish(0, average(n, n.held(0)?.cast(summed_as(n)?))? * scale(n, 0)?, n.activation(5)?)
    }),
    one(12, "L2_POOL_2D", |n| {
        n.finish(0, average(n, n.real(0)? * n.real(0)?)?.sqrt(), n.activation(5)?)
    }),
    real(25, "SOFTMAX", |n| {
        Ok((n.real(0)? * f64::from(n.option::<f32>(0)?)).softmax(n.real(0)?.axis(-1)?))
    }),
    real(50, "LOG_SOFTMAX", |n| Ok(compose::log_softmax(n.real(0)?, n.real(0)?.axis(-1)?))),
    one(11, "L2_NORMALIZATION", l2_normalize),
    real(23, "RESIZE_BILINEAR", |n| resize(n, n.real(0)?, 2, true)),
    one(97, "RESIZE_NEAREST_NEIGHBOR", |n| resize(n, n.moved(0)?, 0, false)),
];

/// The number of a field that no table has, for an option that is always at its default.
const NO_FIELD: usize = 100;

/// The window of an operator whose `fields` are the stride and the dilation of each spatial axis.
fn window(n: &Call, fields: &[(usize, usize)], extents: &[Dim], kernel: &[Dim]) -> Result<Window> {
    ensure!(
        extents.len() == fields.len() + 2 && kernel.len() >= fields.len(),
        "it needs {} axes",
        fields.len() + 2
    );
    let mut window = Window::unit(fields.len());
    for (axis, &(stride, dilation)) in fields.iter().enumerate() {
        (window.strides[axis], window.dilations[axis]) =
            (n.positive(stride, 0)?, n.positive(dilation, 1)?);
    }
    if n.option::<i8>(0)? == 0 {
        window.pad_same(&extents[1..=fields.len()], &kernel[..fields.len()], OddPadding::After);
    }
    Ok(window)
}

fn convolve<'b>(
    n: &Call<'_, 'b>,
    order: &[usize],
    fields: &[(usize, usize)],
    activation: usize,
) -> Result<Expr<'b>> {
    let contract = |x: Expr<'b>, w: Expr<'b>| {
        let window = window(n, fields, &x.shape(), &w.shape())?;
        let groups = x
            .dim(fields.len() + 1)
            .exact_div(&w.dim(fields.len()))
            .and_then(|groups| groups.as_usize());
        Ok(x.conv(
            w,
            window,
            groups.ok_or_else(|| {
                Error::Invalid(format!("weights {} do not fit {}", w.ty(), x.ty()))
            })?,
        ))
    };
    weighted(
        n,
        Operands { input: 0, weights: 1, bias: Some(2) },
        n.activation(activation)?,
        |w| w.transpose(order),
        contract,
    )
}

fn deconvolve<'b>(
    n: &Call<'_, 'b>,
    order: &[usize],
    fields: &[(usize, usize)],
    activation: usize,
) -> Result<Expr<'b>> {
    let shape = n.sizes(0, "shape", 0)?;
    let contract =
        |x: Expr<'b>, w: Expr<'b>| transposed(x, w, window(n, fields, &shape, &w.shape())?, &shape);
    weighted(
        n,
        Operands { input: 2, weights: 1, bias: Some(3) },
        n.activation(activation)?,
        |w| w.transpose(order),
        contract,
    )
}

/// The transpose of the convolution that would take a tensor of `shape` through `window`.
pub(super) fn transposed<'b>(
    x: Expr<'b>,
    w: Expr<'b>,
    mut window: Window,
    shape: &[Dim],
) -> Result<Expr<'b>> {
    ensure!(x.rank() == shape.len(), "it gives {} axes from {}", shape.len(), x.ty());
    for axis in 0..window.strides.len() {
        let (span, stride) = (window.span(axis, &w.dim(axis)), Dim::from(window.strides[axis]));
        let padded = &shape[axis + 1] + &window.before[axis] + &window.after[axis];
        let positions = (padded - &span).floor_div(&stride) + 1;
        x.builder().require_equal(&positions, &x.dim(axis + 1), || {
            format!("{} does not come from {shape:?}", x.ty())
        });
        let reached = (x.dim(axis + 1) - 1) * stride + span;
        window.after[axis] = reached - &window.before[axis] - &shape[axis + 1];
    }
    Ok(x.conv_transpose(w, window, 1))
}

fn fully_connected<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    if n.option::<i8>(1)? != 0 {
        return Err(Error::Unsupported("the shuffled format of weights".to_owned()));
    }
    let contract = |x: Expr<'b>, w: Expr<'b>| {
        let rows = [x.element_count().floor_div(&w.dim(0)), w.dim(0)];
        Ok(if n.option(2)? { x } else { x.reshape(&rows) }.matmul(w))
    };
    weighted(
        n,
        Operands { input: 0, weights: 1, bias: Some(2) },
        n.activation(0)?,
        |w| w.transpose(&[1, 0]),
        contract,
    )
}

fn batch_matmul<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (adjoint_x, adjoint_w) = (n.option(0)?, n.option(1)?);
    ensure!(n.held(0)?.rank() >= 2 && n.held(1)?.rank() >= 2, "both inputs need two axes or more");
    let flip = |x: Expr<'b>, wanted: bool| {
        if wanted { x.move_axis(x.axis_from_end(1), x.axis_from_end(2)) } else { x }
    };
    let operands = Operands { input: 0, weights: 1, bias: None };
    weighted(
        n,
        operands,
        Activation::NONE,
        |w| flip(w, adjoint_w),
        |x, w| Ok(flip(x, adjoint_x).matmul(w)),
    )
}

fn pool_window(n: &Call, x: Expr) -> Result<([usize; 2], Window)> {
    let size = [n.positive(4, 0)?, n.positive(3, 0)?];
    Ok((size, window(n, &[(2, NO_FIELD), (1, NO_FIELD)], &x.shape(), &size.map(Dim::from))?))
}

fn max_pool<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.moved(0)?;
    let (size, window) = pool_window(n, x)?;
    n.activate(x.pool(Reduction::Max, &size, window), 5)
}

/// Steps are summed exactly, as integers.
fn summed_as(n: &Call) -> Result<DType> {
    Ok(if n.coding(0)?.is_some() { DType::I32 } else { n.held(0)?.widen().dtype() })
}

fn scale(n: &Call, input: usize) -> Result<f64> {
    Ok(n.coding(input)?.map_or(1.0, |coding| coding.quantization.scale[0].into()))
}

fn average<'b>(n: &Call<'_, 'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    let (size, window) = pool_window(n, x)?;
    Ok(compose::average_pool(x, &size, &window, &Window::unit(2)))
}

fn l2_normalize<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.real(0)?;
    n.finish(0, x / (x * x).sum(&[x.axis(-1)?]).sqrt().max(1e-6), n.activation(0)?)
}

/// `first_flag` is the field of `align_corners`, which `half_pixel_centers` follows.
fn resize<'b>(
    n: &Call<'_, 'b>,
    mut x: Expr<'b>,
    first_flag: usize,
    linear: bool,
) -> Result<Expr<'b>> {
    let size = n.sizes(1, "size", 1)?;
    ensure!(size.len() == 2 && x.rank() == 4, "it needs an image and two sizes");
    let (aligned, centred) = (n.option(first_flag)?, n.option(first_flag + 1)?);
    let (coordinates, rounding) = compose::flagged_coordinates(aligned, centred, !linear)?;
    let interpolation =
        if linear { Interpolation::Linear } else { Interpolation::Nearest(rounding) };
    for axis in [2, 1] {
        x = compose::resize_axis_in_steps(x, axis, &size[axis - 1], coordinates, interpolation);
    }
    Ok(x)
}
