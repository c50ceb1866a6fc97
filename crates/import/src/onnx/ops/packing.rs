//! Small codes in a stream of bits, least significant first.

use netkiln_graph::{DType, Dim, Expr, Fault, Reduction, ensure, invalid};

use super::{Call, Operator, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[one("Pack", 29, pack), one("Unpack", 29, unpack)];

/// `digits` values below `radix` make one code of `width` bits.
struct Packing {
    radix: i64,
    digits: usize,
    width: usize,
}

fn packing(n: &Call) -> Result<Packing> {
    let (radix, digits) = match n.count("bits", 0)? {
        0 => (n.required_int("radix")?, n.count("group_size", 0)?),
        bits => (1 << bits.min(9), 1),
    };
    ensure!(
        (2..=256).contains(&radix) && (1..64).contains(&digits),
        "its bits, radix or group_size is out of range"
    );
    let limit = radix
        .checked_pow(digits as u32)
        .ok_or_else(|| invalid!("its codes do not fit in 63 bits"))?;
    Ok(Packing { radix, digits, width: (limit - 1).ilog2() as usize + 1 })
}

/// `1, radix, radix^2, ..`
fn powers<'b>(x: Expr<'b>, radix: i64, count: usize) -> Expr<'b> {
    let powers: Vec<i64> = (0..count).map(|exponent| radix.pow(exponent as u32)).collect();
    x.builder().constant(netkiln_graph::Tensor::from_slice(&[count], &powers))
}

/// Joins each `count` digits along the second axis into a number. Missing digits are zero.
fn join(x: Expr, radix: i64, count: usize) -> Expr {
    let groups = x.dim(1).ceil_div(&count.into());
    let filled = x.pad(&[Dim::ZERO; 2], &[Dim::ZERO, &groups * count - x.dim(1)], 0);
    (filled.reshape(&[x.dim(0), groups, count.into()]) * powers(x, radix, count))
        .sum(&[2])
        .squeeze(&[2])
}

/// Replaces each number along the second axis by its `count` digits.
fn spell(x: Expr, radix: i64, count: usize) -> Expr {
    (x.unsqueeze(&[2]) / powers(x, radix, count) % radix).reshape(&[x.dim(0), x.dim(1) * count])
}

/// Applies a function of an i64 matrix's rows along the node's axis.
fn along_axis<'b>(
    n: &Call<'_, 'b>,
    compute: impl FnOnce(Expr<'b>) -> Expr<'b>,
) -> Result<Expr<'b>> {
    let (axis, last) = (n.axis(-1)?, n.input(0)?.axis(-1)?);
    let x = n.input(0)?.cast(DType::I64).move_axis(axis, last);
    let outer: Vec<Dim> = (0..last).map(|axis| x.dim(axis)).collect();
    let rows = compute(x.reshape(&[Dim::product(&outer), x.dim(last)]));
    Ok(rows.reshape(&[outer, vec![rows.dim(1)]].concat()).move_axis(last, axis))
}

fn require_below(x: Expr, limit: i64) {
    let greatest = x.reduce(Reduction::Max, &[0, 1]).reshape(&[]);
    x.builder().assert(
        greatest.less(limit),
        Fault::Assertion,
        format!("a code is not below {limit}"),
    );
}

fn word_bits(dtype: DType) -> Result<usize> {
    ensure!(matches!(dtype, DType::U8 | DType::U32), "its words must be u8 or u32");
    Ok(dtype.bits() as usize)
}

fn pack<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (Packing { radix, digits, width }, word) =
        (packing(n)?, n.dtype("output_type")?.unwrap_or(DType::U8));
    let bits = word_bits(word)?;
    let words = along_axis(n, |x| {
        require_below(x, radix);
        join(spell(join(x, radix, digits), 2, width), 2, bits)
    })?;
    Ok(words.cast(word))
}

fn unpack<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (Packing { radix, digits, width }, bits) = (packing(n)?, word_bits(n.input(0)?.dtype())?);
    let count = n.interface.size(n.input(1)?, "count")?;
    let used = count.ceil_div(&digits.into()) * width;
    let values = along_axis(n, |x| {
        let codes = join(
            spell(x.with_extent(1, &used.ceil_div(&bits.into())), 2, bits).narrow(1, 0, &used),
            2,
            width,
        );
        require_below(codes, radix.pow(digits as u32));
        spell(codes, radix, digits).narrow(1, 0, count)
    })?;
    Ok(values.cast(DType::U8))
}
