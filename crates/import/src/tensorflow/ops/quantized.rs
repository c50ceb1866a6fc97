//! Operators that round floats as quantizing and dequantizing them would.

use netkiln_graph::{Expr, Reduction, ensure};

use super::{Call, Operator, one, unsupported};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("FakeQuantWithMinMaxArgs", fake_with_attributes),
    one("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", |n| fake(n, n.inputs()?)),
    one("QuantizeAndDequantize", round_trip_with_attributes),
    one("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4", |n| {
        round_trip(n, n.inputs()?, n.int("num_bits", 8), false)
    }),
    one("QuantizeAndDequantizeV3", |n| {
        round_trip(n, n.inputs()?, n.known_int(3, "number of bits")?, true)
    }),
];

fn fake_with_attributes<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    fake(n, [x, x.like(n.float("min", -6.0)), x.like(n.float("max", 6.0))])
}

/// The range is nudged so that zero is one of the levels.
fn fake<'b>(n: &Call<'_, 'b>, [x, min, max]: [Expr<'b>; 3]) -> Result<Expr<'b>> {
    let bits = n.int("num_bits", 8);
    ensure!((2..=16).contains(&bits), "its num_bits must be between 2 and 16");
    let (low, high) = (i64::from(n.flag("narrow_range", false)), (1_i64 << bits) - 1);
    let scale = (max - min) / (high - low);
    let zero_point = ((min.like(low) - min / scale).clamp(low, high) + 0.5).floor();
    let (least, greatest) =
        ((min.like(low) - zero_point) * scale, (min.like(high) - zero_point) * scale);
    let levels = ((x.clamp(least, greatest) - least) * scale.recip() + 0.5).floor();
    Ok((min.equal(0.0) & max.equal(0.0)).select(x.like(0.0), levels * scale + least))
}

fn round_trip_with_attributes<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let limits = [x, x.like(n.float("input_min", 0.0)), x.like(n.float("input_max", 0.0))];
    round_trip(n, limits, n.int("num_bits", 8), false)
}

/// The scale is the largest that keeps the whole range among the levels.
fn round_trip<'b>(
    n: &Call<'_, 'b>,
    [x, min, max]: [Expr<'b>; 3],
    bits: i64,
    is_given: bool,
) -> Result<Expr<'b>> {
    ensure!((1..62).contains(&bits), "its number of bits must be between 1 and 61");
    let axis =
        Some(n.int("axis", -1)).filter(|&axis| axis != -1).map(|axis| x.axis(axis)).transpose()?;
    let is_given = n.flag("range_given", is_given);
    let others: Vec<usize> = (0..x.rank()).filter(|&other| Some(other) != axis).collect();
    let (min, max) = match axis {
        _ if !is_given => (x.reduce(Reduction::Min, &others), x.reduce(Reduction::Max, &others)),
        Some(axis) => (min.along(axis, x.rank()), max.along(axis, x.rank())),
        None => (min, max),
    };
    let (narrowing, half) = (i64::from(n.flag("narrow_range", false)), 1_i64 << (bits - 1));
    let (low, high) =
        if n.flag("signed_input", true) { (narrowing - half, half - 1) } else { (0, 2 * half - 1) };
    let reaching = |level: i64, end: Expr<'b>| {
        (end * level).greater(0.0).select(end.like(level) / end, f64::from(f32::MAX))
    };
    let is_low_tighter = reaching(low, min).less(reaching(high, max));
    let scale = reaching(low, min).min(reaching(high, max));
    let step = is_low_tighter.select(min / low, max / high);
    let (least, greatest) =
        (is_low_tighter.select(min, step * low), is_low_tighter.select(step * high, max));
    let scaled = if is_given { x.clamp(least, greatest) } else { x } * scale;
    match n.text("round_mode", "HALF_TO_EVEN") {
        "HALF_TO_EVEN" => Ok(scaled.round() * step),
        "HALF_UP" => Ok((scaled + 0.5).floor() * step),
        other => Err(unsupported("round_mode", other)),
    }
}
