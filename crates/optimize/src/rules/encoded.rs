//! Encoded weights that are better decoded by the call than held as floats.

use netkiln_graph::compose::{dequantize, unpacked};
use netkiln_graph::{Builder, DType, Encoded, Expr, Op, Tensor, Unary};

use crate::site::{Outcome, Rule, Site, Skip};

pub(super) const GATHER_CODES: Rule = Rule {
    name: "gather-codes",
    summary: "rows of a quantized table are picked first, and only those are dequantized",
    apply: gather_codes,
};

fn gather_codes<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let (&Op::Gather { axis }, &[table, indices]) = (site.op, site.inputs) else {
        return Err(Skip::NoMatch);
    };
    let table = table
        .as_encoded()
        .filter(|table| table.codes().dtype().is_integer())
        .ok_or(Skip::NoMatch)?;
    Ok(arithmetic(site.pass.builder, &table, Some((axis, indices))))
}

pub(super) const DECODE_IN_CALL: Rule = Rule {
    name: "decode-in-call",
    summary: "weights that would be too large as floats become arithmetic on their codes",
    apply: decode_in_call,
};

fn decode_in_call<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    match site.op {
        Op::Encoded(weights) if weights.decoded_bytes() > Encoded::MAX_DECODED_BYTES => {
            Ok(arithmetic(site.pass.builder, weights, None))
        }
        _ => Err(Skip::NoMatch),
    }
}

/// The values of `weights`, or those that some indices along an axis pick.
fn arithmetic<'b>(
    b: &'b Builder,
    weights: &Encoded,
    picked: Option<(usize, Expr<'b>)>,
) -> Expr<'b> {
    let spread = |given: &Tensor| {
        let stored = given.without_broadcast();
        let mut x = unpacked(b.constant(stored.clone()));
        // Picking comes first, and keeps the work in proportion to the result.
        if let Some((axis, indices)) = picked {
            let block = if stored.shape()[axis] == 1 {
                weights.shape()[axis]
            } else {
                weights.block()[axis]
            };
            x = x.gather(
                axis,
                if block == 1 { indices } else { indices.cast(DType::I64) / block as i64 },
            );
        }
        for (axis, (&block, &extent)) in weights.block().iter().zip(weights.shape()).enumerate() {
            let place = match picked {
                Some((picked, _)) if picked == axis => continue,
                Some((picked, indices)) if picked < axis => axis + indices.rank() - 1,
                _ => axis,
            };
            if block > 1 && stored.shape()[axis] > 1 {
                x = x.gather(place, b.iota(extent) / block as i64);
            }
        }
        x
    };
    let parameter =
        |given: &Tensor| given.as_splat().map_or_else(|| spread(given), |value| b.constant(value));
    let codes = unpacked(b.constant(weights.codes().clone()));
    let codes = match picked {
        Some((axis, indices)) => codes.gather(axis, indices),
        // The builder would otherwise encode them again.
        None => codes.unary(Unary::Keep),
    };
    let zero_points = weights.zero_points().map_or(b.scalar(DType::U8, 0.0), parameter);
    match weights.scales() {
        Some(scales) => dequantize(codes, parameter(scales).cast(DType::F32), zero_points),
        None if weights.zero_points().is_some() => {
            codes.cast(DType::F32) - zero_points.cast(DType::F32)
        }
        None => codes.cast(DType::F32),
    }
}
