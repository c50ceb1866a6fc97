//! Encoded weights that are better decoded by the call than held as floats.

use netkiln_graph::compose::{block_product, block_rows, dequantize, unpacked};
use netkiln_graph::{Blocks, Builder, DType, Dim, Encoded, Expr, Op, Tensor, Unary};

use crate::site::{Outcome, Rule, Site, Skip};

pub(super) const KEEP_BLOCKS: Rule = Rule {
    name: "keep-blocks",
    summary: "a matrix that is quantized by blocks is multiplied by, or picked from, as it is",
    apply: keep_blocks,
};

fn keep_blocks<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let blocks = |weights: &Encoded| {
        Blocks::from_encoded(weights)
            .ok_or(Skip::Because("its blocks are not runs of 32 codes or more"))
    };
    match (site.op, site.inputs) {
        (Op::MatMul, &[x, weights]) if weights.as_encoded().is_some() => {
            let (shape, batch) = (weights.shape(), weights.rank() - 2);
            let matrix =
                shape[..batch].iter().all(Dim::is_one).then(|| weights.reshape(&shape[batch..]));
            let matrix =
                matrix.and_then(Expr::as_encoded).filter(has_blocks).ok_or(Skip::NoMatch)?;
            Ok(block_product(x, &blocks(&matrix.transposed(&[1, 0]))?, false))
        }
        (Op::Gather { axis: 0 }, &[table, indices]) => {
            let matrix = table.as_encoded().filter(has_blocks).ok_or(Skip::NoMatch)?;
            Ok(block_rows(&blocks(&matrix)?, indices).narrow(indices.rank(), 0, table.dim(1)))
        }
        _ => Err(Skip::NoMatch),
    }
}

/// Whether `weights` is a matrix of 4-bit codes, or one whose scales vary along both axes.
fn has_blocks(weights: &Encoded) -> bool {
    let varies = |scales: &Tensor| !scales.without_broadcast().shape().contains(&1);
    weights.shape().len() == 2
        && weights
            .scales()
            .is_some_and(|scales| varies(scales) || weights.codes().dtype().is_packed())
}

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
