//! Resize and Upsample.

use netkiln_graph::compose::{
    Coordinates, Interpolation, Rounding, interpolate_axis, resize_axis, shrink_axis_smoothly,
};
use netkiln_graph::{Binary, DType, Dim, Expr, ensure, invalid};

use super::{Call, Operator, one};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("Resize", 10, legacy_resize),
    one("Resize", 11, resize),
    one("Upsample", 1, legacy_resize),
];

/// A scale that is a multiple of one over this maps a free extent exactly.
const SCALE_DENOMINATOR: f32 = 1024.0;

const COORDINATES: &[(&str, Coordinates)] = &[
    ("half_pixel", Coordinates::HalfPixel),
    ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
    ("pytorch_half_pixel", Coordinates::HalfPixelOrZero),
    ("tf_half_pixel_for_nn", Coordinates::HalfPixelUnshifted),
    ("align_corners", Coordinates::AlignCorners),
    ("asymmetric", Coordinates::Asymmetric),
];

const ROUNDINGS: &[(&str, Rounding)] = &[
    ("round_prefer_floor", Rounding::HalfDown),
    ("round_prefer_ceil", Rounding::HalfUp),
    ("floor", Rounding::Floor),
    ("ceil", Rounding::Ceil),
];

const ASPECT_POLICIES: &[(&str, Option<Binary>)] =
    &[("stretch", None), ("not_larger", Some(Binary::Min)), ("not_smaller", Some(Binary::Max))];

/// An axis, its new extent and its scale.
type Target<'b> = (usize, Dim, Expr<'b>);

fn legacy_resize<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let scales = match n.floats("scales") {
        Some(scales) => n.vector(scales),
        None if n.opset < 7 => {
            let scale = |name| n.required(name, Call::given_float).map(|scale| scale as f32);
            n.vector(&[1.0, 1.0, scale("height_scale")?, scale("width_scale")?])
        }
        None => n.input(1)?,
    };
    let is_linear =
        n.choice("mode", &[("nearest", false), ("linear", true), ("bilinear", true)])?;
    let mut y = x;
    for target in by_scales(n, &(0..x.rank()).collect::<Vec<_>>(), scales)? {
        let shrinks = target.2.as_splat().is_some_and(|scale| scale.as_f64() < 1.0);
        let nearest =
            Interpolation::Nearest(if shrinks { Rounding::Ceil } else { Rounding::Floor });
        y = resample(
            y,
            target,
            Coordinates::Asymmetric,
            if is_linear { Interpolation::Linear } else { nearest },
        );
    }
    Ok(rounded_to(y, x.dtype()))
}

fn resize<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let mappings: Vec<_> =
        COORDINATES.iter().map(|&(name, coordinates)| (name, Some(coordinates))).collect();
    let mappings = [&mappings[..], &[("tf_crop_and_resize", None)]].concat();
    let coordinates = n.choice("coordinate_transformation_mode", &mappings)?;
    let nearest = Interpolation::Nearest(n.choice("nearest_mode", ROUNDINGS)?);
    let cubic = Interpolation::Cubic {
        a: n.float("cubic_coeff_a", -0.75),
        exclude_outside: n.flag("exclude_outside", false),
    };
    let interpolation = n.choice(
        "mode",
        &[("nearest", nearest), ("linear", Interpolation::Linear), ("cubic", cubic)],
    )?;

    let x = n.input(0)?;
    let axes = n.axes_attribute(x.rank())?.unwrap_or_else(|| (0..x.rank()).collect());
    let given =
        |index| n.optional(index).map(|list| list.filter(|list| !list.element_count().is_zero()));
    let policy = n.choice("keep_aspect_ratio_policy", ASPECT_POLICIES)?;
    let targets = match (given(2)?, given(3)?) {
        (_, Some(sizes)) => keep_aspect(n, by_sizes(n, &axes, sizes)?, policy)?,
        (Some(scales), None) => by_scales(n, &axes, scales)?,
        (None, None) => return Err(invalid!("it has neither scales nor sizes").into()),
    };
    let beyond = n.float("extrapolation_value", 0.0);
    let Some(coordinates) = coordinates else { return crop(n, targets, interpolation, beyond) };
    let smooths = n.flag("antialias", false) && interpolation != nearest;
    let mut y = x;
    for (axis, extent, scale) in targets {
        y = if smooths && scale.as_splat().is_none_or(|scale| scale.as_f64() < 1.0) {
            let a = (interpolation == cubic).then(|| n.float("cubic_coeff_a", -0.75));
            shrink_axis_smoothly(
                y,
                axis,
                &extent,
                scale,
                coordinates,
                a,
                n.flag("exclude_outside", false),
            )
        } else {
            resample(y, (axis, extent, scale), coordinates, interpolation)
        };
    }
    Ok(rounded_to(y, x.dtype()))
}

/// Truncating would darken an integer image, even a flat one, whose weights may add up to just
/// under 1.
fn rounded_to(y: Expr, dtype: DType) -> Expr {
    if y.dtype().is_float() && !dtype.is_float() { y.round() } else { y }.cast(dtype)
}

/// Resamples the region that input 1 gives, with `beyond` outside the image.
fn crop<'b>(
    n: &Call<'_, 'b>,
    targets: Vec<Target<'b>>,
    interpolation: Interpolation,
    beyond: f64,
) -> Result<Expr<'b>> {
    n.only("antialias", 0)?;
    let (x, region) =
        (n.input(0)?, n.input(1)?.cast(DType::F32).reshape(&[2.into(), targets.len().into()]));
    let (mut y, mut inside) = (x, n.builder.scalar(DType::Bool, 1.0));
    for (index, (axis, extent, _)) in targets.into_iter().enumerate() {
        let [start, end] = [0, 1].map(|side| region.at(0, side).at(0, index));
        let (last, steps) = (start.like(&(x.dim(axis) - 1)), start.like(&(&extent - 1)));
        let spread = n.builder.iota(extent).cast(DType::F32) * (end - start) * last / steps;
        let at = steps.greater(0.0).select(spread, (end - start) * last * 0.5) + start * last;
        inside = inside & (at.greater_equal(0.0) & at.less_equal(last)).along(axis, x.rank());
        y = interpolate_axis(y, axis, at, interpolation);
    }
    Ok(rounded_to(inside.select(y, beyond), x.dtype()))
}

/// Gives all axes the least or the greatest of their scales, if a policy says which.
fn keep_aspect<'b>(
    n: &Call<'_, 'b>,
    targets: Vec<Target<'b>>,
    policy: Option<Binary>,
) -> Result<Vec<Target<'b>>> {
    let scale =
        policy.and_then(|op| targets.iter().map(|target| target.2).reduce(|a, b| a.binary(op, b)));
    let (x, Some(scale)) = (n.input(0)?, scale) else { return Ok(targets) };
    let target = |(axis, wanted, _): Target| {
        let size = (scale * &x.dim(axis) + 0.5).cast(DType::I64);
        let size = if policy == Some(Binary::Min) { size.min(&wanted) } else { size };
        Ok((axis, n.interface.size(size, "size")?, scale))
    };
    targets.into_iter().map(target).collect()
}

fn resample<'b>(
    x: Expr<'b>,
    target: Target<'b>,
    coordinates: Coordinates,
    interpolation: Interpolation,
) -> Expr<'b> {
    let (axis, extent, scale) = target;
    let is_unchanged = scale.as_splat().is_some_and(|scale| scale.as_f64() == 1.0);
    if is_unchanged { x } else { resize_axis(x, axis, &extent, scale, coordinates, interpolation) }
}

fn by_sizes<'b>(n: &Call<'_, 'b>, axes: &[usize], sizes: Expr<'b>) -> Result<Vec<Target<'b>>> {
    let (x, sizes) = (n.input(0)?, n.interface.sizes(sizes, "size", 0)?);
    ensure!(sizes.len() == axes.len(), "{} sizes do not fit {} axes", sizes.len(), axes.len());
    let real = |size: &Dim| n.builder.dim(size).cast(DType::F32);
    let target = |(&axis, size): (&usize, Dim)| {
        let scale = size
            .exact_div(&x.dim(axis))
            .map_or_else(|| real(&size) / real(&x.dim(axis)), |whole| real(&whole));
        (axis, size, scale)
    };
    Ok(axes.iter().zip(sizes).map(target).collect())
}

fn by_scales<'b>(n: &Call<'_, 'b>, axes: &[usize], scales: Expr<'b>) -> Result<Vec<Target<'b>>> {
    let (x, scales) = (n.input(0)?, n.known(scales, "scales")?.to_vec::<f32>());
    ensure!(scales.len() == axes.len(), "{} scales do not fit {} axes", scales.len(), axes.len());
    ensure!(scales.iter().all(|&scale| scale > 0.0), "its scales {scales:?} are not all positive");
    let target = |(&axis, scale): (&usize, f32)| {
        let (source, numerator) = (x.dim(axis), scale * SCALE_DENOMINATOR);
        let factor = n.builder.scalar(DType::F32, scale.into());
        let extent = if source.as_const().is_none() && numerator.fract() == 0.0 {
            (source * numerator as i64).floor_div(&(SCALE_DENOMINATOR as i64).into())
        } else {
            let greatest = (source.upper_bound() as f32 * scale) as i64;
            n.interface.size((factor * &source).cast(DType::I64).min(greatest), "size")?
        };
        Ok::<_, Error>((axis, extent, factor))
    };
    axes.iter().zip(scales).map(target).collect()
}
