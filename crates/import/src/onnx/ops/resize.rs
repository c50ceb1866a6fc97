//! Resize and Upsample.

use netkiln_graph::compose::{Coordinates, Interpolation, Rounding, resize_axis};
use netkiln_graph::{DType, Dim, Expr, Tensor, ensure, invalid};

use super::{Call, Operator, one};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] =
    &[one("Resize", 10, legacy_resize), one("Resize", 11, resize), one("Upsample", 7, legacy_resize)];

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

/// An axis, its new extent and its scale.
type Target<'b> = (usize, Dim, Expr<'b>);

fn legacy_resize<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let scales = match n.attribute("scales") {
        Some(scales) => n.builder.constant(Tensor::from_slice(&[scales.floats.len()], &scales.floats)),
        None => n.input(1)?,
    };
    let is_linear = n.choice("mode", &[("nearest", false), ("linear", true), ("bilinear", true)])?;
    let mut y = x;
    for target in by_scales(n, &(0..x.rank()).collect::<Vec<_>>(), scales)? {
        let shrinks = target.2.as_splat().is_some_and(|scale| scale.as_f64() < 1.0);
        let nearest = Interpolation::Nearest(if shrinks { Rounding::Ceil } else { Rounding::Floor });
        y = resample(y, target, Coordinates::Asymmetric, if is_linear { Interpolation::Linear } else { nearest });
    }
    Ok(y.cast(x.dtype()))
}

fn resize<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    // This concerns only tf_crop_and_resize, which is refused.
    n.ignore(&["extrapolation_value"]);
    n.only("antialias", 0)?;
    n.choice("keep_aspect_ratio_policy", &[("stretch", ())])?;
    let coordinates = n.choice("coordinate_transformation_mode", COORDINATES)?;
    let nearest = Interpolation::Nearest(n.choice("nearest_mode", ROUNDINGS)?);
    let cubic =
        Interpolation::Cubic { a: n.float("cubic_coeff_a", -0.75), exclude_outside: n.flag("exclude_outside", false) };
    let interpolation =
        n.choice("mode", &[("nearest", nearest), ("linear", Interpolation::Linear), ("cubic", cubic)])?;

    let x = n.input(0)?;
    let axes = n.axes(usize::MAX, x.rank())?.unwrap_or_else(|| (0..x.rank()).collect());
    let given = |index| n.optional(index).map(|list| list.filter(|list| !list.element_count().is_zero()));
    let targets = match (given(2)?, given(3)?) {
        (_, Some(sizes)) => by_sizes(n, &axes, sizes)?,
        (Some(scales), None) => by_scales(n, &axes, scales)?,
        (None, None) => return Err(invalid!("it has neither scales nor sizes").into()),
    };
    Ok(targets.into_iter().fold(x, |x, target| resample(x, target, coordinates, interpolation)).cast(x.dtype()))
}

fn resample<'b>(x: Expr<'b>, target: Target<'b>, coordinates: Coordinates, interpolation: Interpolation) -> Expr<'b> {
    let (axis, extent, scale) = target;
    let is_unchanged = scale.as_splat().is_some_and(|scale| scale.as_f64() == 1.0);
    if is_unchanged { x } else { resize_axis(x, axis, &extent, scale, coordinates, interpolation) }
}

fn by_sizes<'b>(n: &Call<'_, 'b>, axes: &[usize], sizes: Expr<'b>) -> Result<Vec<Target<'b>>> {
    let (x, sizes) = (n.input(0)?, n.interface.sizes(sizes, "size", 0)?);
    ensure!(sizes.len() == axes.len(), "{} sizes do not fit {} axes", sizes.len(), axes.len());
    let real = |size: &Dim| n.builder.dim(size).cast(DType::F32);
    let target = |(&axis, size): (&usize, Dim)| {
        let scale = size.exact_div(&x.dim(axis)).map_or_else(|| real(&size) / real(&x.dim(axis)), |whole| real(&whole));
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
