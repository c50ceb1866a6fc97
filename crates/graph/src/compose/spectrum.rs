//! The discrete Fourier transform, as products with a table of its roots of unity.

use std::f64::consts::TAU;

use crate::{DType, Dim, Expr, Result, ensure};

/// The longest transform. The work and the table grow with the square of the length.
const MAX_LENGTH: i64 = 8192;

/// The real and imaginary parts of the first `bins` sums of
/// `x[j] * e^(2 pi i * sign * j * k / length)`.
///
/// The sums run along the last axis, which is cut or filled with zeros to `length`.
pub fn fourier_sums<'b>(
    real: Expr<'b>,
    imaginary: Option<Expr<'b>>,
    length: &Dim,
    bins: &Dim,
    sign: f64,
) -> Result<[Expr<'b>; 2]> {
    ensure!(
        length.upper_bound() <= MAX_LENGTH,
        "a Fourier transform of {length} points is above {MAX_LENGTH}"
    );
    let (b, last) = (real.builder(), real.axis(-1)?);
    let terms = real.dim(last).minimum(length);
    let angles = b.iota(length).cast(DType::F64) * (sign * TAU) / length;
    let turns = b.iota(&terms).unsqueeze(&[1]) * b.iota(bins) % length;
    let [cos, sin] =
        [angles.cos(), angles.sin()].map(|roots| roots.cast(real.dtype()).gather(0, turns));
    let (real, imaginary) =
        (real.narrow(last, 0, &terms), imaginary.map(|x| x.narrow(last, 0, &terms)));
    Ok(match imaginary {
        Some(x) => [real.matmul(cos) - x.matmul(sin), real.matmul(sin) + x.matmul(cos)],
        None => [real.matmul(cos), real.matmul(sin)],
    })
}

/// The transform of the last axes of real `x`, each cut or filled to its length. The last keeps
/// only its lower half.
pub fn real_transform<'b>(x: Expr<'b>, lengths: &[Dim]) -> Result<[Expr<'b>; 2]> {
    ensure!(
        (1..=x.rank()).contains(&lengths.len()),
        "{} cannot be transformed along {} axes",
        x.ty(),
        lengths.len()
    );
    let (outer, length) = (&lengths[..lengths.len() - 1], &lengths[lengths.len() - 1]);
    let parts = fourier_sums(x, None, length, &(length.floor_div(&2.into()) + 1), -1.0)?;
    let mut axes = (x.rank() - lengths.len()..).zip(outer);
    axes.try_fold(parts, |parts, (axis, length)| complex_transform(parts, axis, length, -1.0))
}

/// As [`fourier_sums`], along any axis and with all the bins.
pub fn complex_transform<'b>(
    parts: [Expr<'b>; 2],
    axis: usize,
    length: &Dim,
    sign: f64,
) -> Result<[Expr<'b>; 2]> {
    // Converters spell a transform of one axis as one of two, of which the first has a single
    // point.
    if length.is_one() {
        return Ok(parts.map(|x| x.narrow(axis, 0, 1)));
    }
    let last = parts[0].axis(-1)?;
    let [real, imaginary] = parts.map(|x| x.move_axis(axis, last));
    Ok(fourier_sums(real, Some(imaginary), length, length, sign)?.map(|x| x.move_axis(last, axis)))
}

/// The magnitude of complex numbers. Scaling by the greater part keeps the squares in range.
pub fn complex_abs([real, imaginary]: [Expr; 2]) -> Expr {
    let (greater, lesser) = (real.abs().max(imaginary.abs()), real.abs().min(imaginary.abs()));
    let ratio = lesser.equal(greater).select(real.like(1.0), lesser / greater);
    greater * (ratio * ratio + 1.0).sqrt()
}

pub fn complex_product<'b>([a, b]: [Expr<'b>; 2], [c, d]: [Expr<'b>; 2]) -> [Expr<'b>; 2] {
    [a * c - b * d, a * d + b * c]
}
