//! Resampling, one axis at a time, so that it works in any layout and with free sizes.

use crate::{DType, Dim, Expr, Result, invalid};

/// How an output index maps to a position in the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coordinates {
    /// `i / scale`
    Asymmetric,
    /// `(i + 0.5) / scale - 0.5`
    HalfPixel,
    /// As `HalfPixel`, but centred when the output's extent was rounded.
    HalfPixelSymmetric,
    /// As `HalfPixel`, but 0 for an output of one element.
    HalfPixelOrZero,
    /// `(i + 0.5) / scale`
    HalfPixelUnshifted,
    /// The first and last elements coincide.
    AlignCorners,
}

/// Which neighbour a position between two elements takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Floor,
    Ceil,
    HalfDown,
    HalfUp,
}

/// How a value is read at a position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interpolation {
    Nearest(Rounding),
    Linear,
    /// Keys' cubic with parameter `a`. Taps beyond the edge repeat it, or are left out of the
    /// weights.
    Cubic {
        a: f64,
        exclude_outside: bool,
    },
}

/// Resamples one axis to `extent`. `scale` is a rank-0 f32: the ratio of the extents before any
/// rounding.
pub fn resize_axis<'b>(
    x: Expr<'b>,
    axis: usize,
    extent: &Dim,
    scale: Expr<'b>,
    coordinates: Coordinates,
    interpolation: Interpolation,
) -> Expr<'b> {
    let source = x.dim(axis);
    let is_scale =
        |factor: &i64| scale.as_splat().is_some_and(|scale| scale.as_f64() == *factor as f64);
    match repetition(&source, extent, coordinates, interpolation).filter(is_scale) {
        Some(factor) => x.gather(axis, x.builder().iota(extent) / factor),
        None => {
            interpolate_axis(x, axis, positions(&source, extent, scale, coordinates), interpolation)
        }
    }
}

/// As [`resize_axis`], at the [`stepped_positions`].
pub fn resize_axis_in_steps<'b>(
    x: Expr<'b>,
    axis: usize,
    extent: &Dim,
    coordinates: Coordinates,
    interpolation: Interpolation,
) -> Expr<'b> {
    match repetition(&x.dim(axis), extent, coordinates, interpolation) {
        Some(factor) => x.gather(axis, x.builder().iota(extent) / factor),
        None => interpolate_axis(
            x,
            axis,
            stepped_positions(x, axis, extent, coordinates),
            interpolation,
        ),
    }
}

/// Where TensorFlow and TFLite read an axis: at multiples of a step, where ONNX divides by a scale.
///
/// The two round differently, which picks another neighbour where a position should be a whole
/// number.
pub fn stepped_positions<'b>(
    x: Expr<'b>,
    axis: usize,
    extent: &Dim,
    coordinates: Coordinates,
) -> Expr<'b> {
    let index = x.builder().iota(extent).cast(DType::F32);
    let (from, to) = (index.like(&x.dim(axis)), index.like(extent));
    let step = from / to;
    match coordinates {
        Coordinates::Asymmetric => index * step,
        Coordinates::HalfPixel | Coordinates::HalfPixelSymmetric => (index + 0.5) * step - 0.5,
        Coordinates::HalfPixelOrZero => to.greater(1.0).select((index + 0.5) * step - 0.5, 0.0),
        Coordinates::HalfPixelUnshifted => (index + 0.5) * step,
        Coordinates::AlignCorners => index * ((from - 1.0) / (to - 1.0).max(1.0)),
    }
}

/// The coordinates that the two flags of TensorFlow and TFLite choose, and how a nearest neighbour
/// is then rounded.
pub fn flagged_coordinates(
    aligns_corners: bool,
    centres_pixels: bool,
    is_nearest: bool,
) -> Result<(Coordinates, Rounding)> {
    Ok(match (aligns_corners, centres_pixels) {
        (true, true) => {
            return Err(invalid!("align_corners and half_pixel_centers exclude each other"));
        }
        (true, false) => (Coordinates::AlignCorners, Rounding::HalfUp),
        (false, true) if is_nearest => (Coordinates::HalfPixelUnshifted, Rounding::Floor),
        (false, true) => (Coordinates::HalfPixel, Rounding::Floor),
        (false, false) => (Coordinates::Asymmetric, Rounding::Floor),
    })
}

/// As [`resize_axis`], but where the scale is below 1 the filter is stretched so that every element
/// counts.
///
/// Unless the scale is a constant, `extent` must be the input's extent times it, rounded to the
/// nearest.
pub fn shrink_axis_smoothly<'b>(
    x: Expr<'b>,
    axis: usize,
    extent: &Dim,
    scale: Expr<'b>,
    coordinates: Coordinates,
    cubic: Option<f64>,
    exclude_outside: bool,
) -> Expr<'b> {
    let (b, source) = (x.builder(), x.dim(axis));
    let at = positions(&source, extent, scale, coordinates).unsqueeze(&[1]);
    let radius: i64 = if cubic.is_some() { 2 } else { 1 };
    let reach = match scale.as_splat() {
        Some(scale) => Dim::from((radius as f64 / scale.as_f64()).ceil() as i32),
        None => (&source * (2 * radius)).ceil_div(&(extent * 2 - 1).maximum(&Dim::ONE)),
    };
    let reach = reach.maximum(&radius.into());
    let taps = at.floor() + (b.iota(&reach * 2) - &(&reach - 1)).cast(DType::F32);
    let distance = (taps - at).abs() * scale.min(1.0);
    let mut weights =
        cubic.map_or((at.like(1.0) - distance).max(0.0), |a| cubic_weight(distance.min(2.0), a));
    if exclude_outside {
        weights = (taps.greater_equal(0.0) & taps.less(&source)).select(weights, 0.0);
    }
    let real = if x.dtype() == DType::F64 { x } else { x.cast(DType::F32) };
    let weights = (weights / weights.sum(&[1])).cast(real.dtype());
    let weights = weights.unsqueeze(&(2..=x.rank().saturating_sub(axis)).collect::<Vec<_>>());
    let values = real.gather(axis, taps.cast(DType::I64).clamp(0, &(&source - 1)));
    (values * weights).sum(&[axis + 1]).squeeze(&[axis + 1])
}

/// Reads one axis at an f32 vector of positions.
pub fn interpolate_axis<'b>(
    x: Expr<'b>,
    axis: usize,
    at: Expr<'b>,
    interpolation: Interpolation,
) -> Expr<'b> {
    let source = x.dim(axis);
    let read = |x: Expr<'b>, index: Expr<'b>| {
        x.gather(axis, index.cast(DType::I64).clamp(0, &(&source - 1)))
    };
    let real = if x.dtype() == DType::F64 { x } else { x.cast(DType::F32) };
    let weight = |weights: Expr<'b>| weights.cast(real.dtype()).along(axis, x.rank());
    match interpolation {
        Interpolation::Nearest(Rounding::Floor) => read(x, at.floor()),
        Interpolation::Nearest(Rounding::Ceil) => read(x, at.ceil()),
        Interpolation::Nearest(Rounding::HalfDown) => read(x, (at - 0.5).ceil()),
        Interpolation::Nearest(Rounding::HalfUp) => read(x, (at + 0.5).floor()),
        Interpolation::Linear => {
            let at = at.clamp(0.0, &(&source - 1));
            let (low, fraction) = (at.floor(), at - at.floor());
            read(real, low) * weight(at.like(1.0) - fraction)
                + read(real, low + 1.0) * weight(fraction)
        }
        Interpolation::Cubic { a, exclude_outside } => {
            let taps = [-1.0, 0.0, 1.0, 2.0].map(|offset| at.floor() + offset);
            let mut weights = taps.map(|tap| cubic_weight((at - tap).abs(), a));
            if exclude_outside {
                let inside = |i: usize| {
                    (taps[i].greater_equal(0.0) & taps[i].less(&source)).select(weights[i], 0.0)
                };
                let kept = [0, 1, 2, 3].map(inside);
                weights = kept.map(|weight| weight / (kept[0] + kept[1] + kept[2] + kept[3]));
            }
            let term = |i: usize| read(real, taps[i]) * weight(weights[i]);
            term(0) + term(1) + term(2) + term(3)
        }
    }
}

/// The whole factor by which each element is simply repeated, if that is what happens.
fn repetition(
    source: &Dim,
    extent: &Dim,
    coordinates: Coordinates,
    interpolation: Interpolation,
) -> Option<i64> {
    let Interpolation::Nearest(rounding) = interpolation else { return None };
    let factor = extent.exact_div(source)?.as_const().filter(|&factor| factor > 0)?;
    let repeats = matches!(
        (coordinates, rounding),
        (Coordinates::Asymmetric | Coordinates::HalfPixelUnshifted, Rounding::Floor)
            | (
                Coordinates::HalfPixel | Coordinates::HalfPixelOrZero,
                Rounding::HalfDown | Rounding::HalfUp
            )
    );
    repeats.then_some(factor)
}

fn positions<'b>(
    source: &Dim,
    extent: &Dim,
    scale: Expr<'b>,
    coordinates: Coordinates,
) -> Expr<'b> {
    let index = scale.builder().iota(extent).cast(DType::F32);
    let (from, to) = (scale.like(source), scale.like(extent));
    let half_pixel = (index + 0.5) / scale - 0.5;
    match coordinates {
        Coordinates::Asymmetric => index / scale,
        Coordinates::HalfPixel => half_pixel,
        Coordinates::HalfPixelSymmetric => half_pixel + (from - to / scale) * 0.5,
        Coordinates::HalfPixelOrZero => to.greater(1.0).select(half_pixel, 0.0),
        Coordinates::HalfPixelUnshifted => (index + 0.5) / scale,
        Coordinates::AlignCorners => index * (from - 1.0) / (to - 1.0).max(1.0),
    }
}

/// The weight of a tap at a distance of at most 2.
pub(super) fn cubic_weight(distance: Expr, a: f64) -> Expr {
    let near = (distance * (a + 2.0) - (a + 3.0)) * distance * distance + 1.0;
    let far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a;
    distance.less_equal(1.0).select(near, far)
}
