//! The discrete Fourier transform, as products with a table of its roots of unity.

use std::f64::consts::TAU;

use crate::{DType, Dim, Expr, Result, ensure};

/// The longest transform. The work and the table grow with the square of the length.
const MAX_LENGTH: i64 = 8192;

/// The real and imaginary parts of the first `bins` sums of `x[j] * e^(2 pi i * sign * j * k / length)`.
///
/// The sums run along the last axis, which is cut or filled with zeros to `length`.
pub fn fourier_sums<'b>(
    real: Expr<'b>,
    imaginary: Option<Expr<'b>>,
    length: &Dim,
    bins: &Dim,
    sign: f64,
) -> Result<[Expr<'b>; 2]> {
    ensure!(length.upper_bound() <= MAX_LENGTH, "a Fourier transform of {length} points is above {MAX_LENGTH}");
    let (b, last) = (real.builder(), real.axis(-1)?);
    let terms = real.dim(last).minimum(length);
    let angles = b.iota(length).cast(DType::F64) * (sign * TAU) / length;
    let turns = b.iota(&terms).unsqueeze(&[1]) * b.iota(bins) % length;
    let [cos, sin] = [angles.cos(), angles.sin()].map(|roots| roots.cast(real.dtype()).gather(0, turns));
    let (real, imaginary) = (real.narrow(last, 0, &terms), imaginary.map(|x| x.narrow(last, 0, &terms)));
    Ok(match imaginary {
        Some(x) => [real.matmul(cos) - x.matmul(sin), real.matmul(sin) + x.matmul(cos)],
        None => [real.matmul(cos), real.matmul(sin)],
    })
}
