//! The discrete Fourier transform. A short one is a product with a table of its roots of unity,
//! and a long one is made of short ones.

use std::f64::consts::TAU;

use crate::{DType, Dim, Expr, Result, Scalar, Tensor, ensure};

/// The longest transform. Its tables grow with the length.
const MAX_LENGTH: i64 = 1 << 20;

/// Up to this length, one product is faster than two shorter ones and the passes between them.
const MAX_DIRECT: usize = 128;

/// The same for a length that has no factors, and would become three longer transforms.
const MAX_DIRECT_PRIME: usize = 512;

/// A length is cut into factors of up to about this size.
const RADIX: usize = 48;

/// Real parts, and imaginary ones if there are any.
type Signal<'b> = (Expr<'b>, Option<Expr<'b>>);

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
    // The tables are counted first, since folding may then use up what is left.
    real.builder().spend_bytes(table_bytes(length, real.dtype()))?;
    let last = real.axis(-1)?;
    let terms = real.dim(last).minimum(length);
    let cut = |x: Expr<'b>| x.narrow(last, 0, &terms);
    sums((cut(real), imaginary.map(cut)), length, bins, sign)
}

/// About those that [`sums`] makes for itself. Shorter stages' are small beside the first one's.
fn table_bytes(length: &Dim, dtype: DType) -> usize {
    let (points, root) = (length.upper_bound().max(0) as usize, 2 * dtype.size());
    let mut rest = points;
    while let Some(factor) = first_factor(rest).filter(|_| length.as_const().is_some()) {
        rest /= factor;
    }
    match (points, rest) {
        (..=MAX_DIRECT, _) => 0,
        (_, ..=MAX_DIRECT_PRIME) => points * root,
        _ => points * root + 2 * rest * (3 * root + DType::I64.size()),
    }
}

/// As [`fourier_sums`], of at most `length` terms.
fn sums<'b>(x: Signal<'b>, length: &Dim, bins: &Dim, sign: f64) -> Result<[Expr<'b>; 2]> {
    match length.as_usize().map(|length| (length, first_factor(length))) {
        _ if length.upper_bound() <= MAX_DIRECT as i64 => Ok(by_table(x, length, bins, sign)),
        Some((length, Some(factor))) => by_factors(x, [factor, length / factor], bins, sign),
        Some((..=MAX_DIRECT_PRIME, None)) => Ok(by_table(x, length, bins, sign)),
        _ => by_chirps(x, length, bins, sign),
    }
}

/// The factor of a long transform that leaves its stages most nearly equal.
fn first_factor(length: usize) -> Option<usize> {
    let stages = (2..).find(|&stages| RADIX.pow(stages) >= length)?;
    let even = (1..).find(|factor: &usize| factor.pow(stages) >= length)?;
    let factors = (2..=MAX_DIRECT_PRIME.min(length / 2)).filter(|&x| length.is_multiple_of(x));
    factors.min_by_key(|&factor| 64 * factor.max(even) / factor.min(even))
}

fn by_table<'b>(
    (real, imaginary): Signal<'b>,
    length: &Dim,
    bins: &Dim,
    sign: f64,
) -> [Expr<'b>; 2] {
    let (b, terms) = (real.builder(), real.dim(real.axis_from_end(1)));
    let angles = b.iota(length).cast(DType::F64) * (sign * TAU) / length;
    let turns = b.iota(&terms).unsqueeze(&[1]) * b.iota(bins) % length;
    let [cos, sin] = roots(angles, real.dtype()).map(|roots| roots.gather(0, turns));
    match imaginary {
        Some(x) => [real.matmul(cos) - x.matmul(sin), real.matmul(sin) + x.matmul(cos)],
        None => [real.matmul(cos), real.matmul(sin)],
    }
}

fn roots(angles: Expr, dtype: DType) -> [Expr; 2] {
    [angles.cos(), angles.sin()].map(|part| part.cast(dtype))
}

/// Adds zeros to the last axis, up to `length`.
fn filled(x: Expr, length: usize) -> Expr {
    let (last, none) = (x.axis_from_end(1), vec![Dim::ZERO; x.rank()]);
    let mut after = none.clone();
    after[last] = Dim::from(length) - x.dim(last);
    x.pad(&none, &after, 0.0)
}

/// Cooley and Tukey's step: transforms the columns of a matrix, turns each element, and transforms
/// the rows.
fn by_factors<'b>(
    (real, imaginary): Signal<'b>,
    [rows, columns]: [usize; 2],
    bins: &Dim,
    sign: f64,
) -> Result<[Expr<'b>; 2]> {
    let (b, last, length) = (real.builder(), real.axis(-1)?, rows * columns);
    let shape = |inner: &[Dim]| [&real.shape()[..last], inner].concat();
    let swapped = |x: Expr<'b>| x.move_axis(last, last + 1);
    let by_columns = |x| swapped(filled(x, length).reshape(&shape(&[rows.into(), columns.into()])));
    let first =
        sums((by_columns(real), imaginary.map(by_columns)), &rows.into(), &rows.into(), sign)?;

    // These are tabled here, since they may be too many for constant folding.
    let dtype = real.dtype();
    let turns = [libm::cos, libm::sin].map(|part| {
        b.constant(Tensor::from_fn(dtype, &[columns, rows], |at| {
            Scalar::from_f64(dtype, part(sign * TAU * (at[0] * at[1]) as f64 / length as f64))
        }))
    });
    let [real, imaginary] = complex_product(first, turns).map(swapped);

    let needed = bins.ceil_div(&rows.into());
    let second = sums((real, Some(imaginary)), &columns.into(), &needed, sign)?;
    Ok(second.map(|x| swapped(x).reshape(&shape(&[&needed * rows])).narrow(last, 0, bins)))
}

/// Bluestein's way for any length, even one that only a call settles. Since `2jk` is
/// `j² + k² - (k - j)²`, the transform is a convolution, which longer transforms can compute.
fn by_chirps<'b>(
    (real, imaginary): Signal<'b>,
    length: &Dim,
    bins: &Dim,
    sign: f64,
) -> Result<[Expr<'b>; 2]> {
    let (b, last, dtype) = (real.builder(), real.axis(-1)?, real.dtype());
    let least = 2 * length.upper_bound() as usize;
    let room = least.next_multiple_of(least.next_power_of_two() / 8);
    let squares = b.constant(Tensor::from_fn(DType::I64, &[room], |at| {
        Scalar::from_i64(DType::I64, (at[0].min(room - at[0]) as i64).pow(2))
    }));
    let period = length.maximum(&Dim::ONE) * 2;
    let [cos, sin] = roots((squares % &period).cast(DType::F64) * (sign * TAU) / &period, dtype);
    let chirp = |count: &Dim| [cos, sin].map(|part| part.narrow(0, 0, count));
    let turned = match (imaginary, chirp(&real.dim(last))) {
        (Some(imaginary), chirp) => complex_product([real, imaginary], chirp),
        (None, chirp) => chirp.map(|part| real * part),
    };
    let transform = |[real, imaginary]: [Expr<'b>; 2], bins: &Dim, sign| {
        sums((real, Some(imaginary)), &room.into(), bins, sign)
    };
    let filter = transform([cos, -sin], &room.into(), -1.0)?.map(|part| part / room as f64);
    let spectrum = complex_product(transform(turned, &room.into(), -1.0)?, filter);
    let most = Dim::from(bins.upper_bound().min(room as i64));
    let convolved = transform(spectrum, &most, 1.0)?.map(|part| part.narrow(last, 0, bins));
    Ok(complex_product(convolved, chirp(bins)))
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
