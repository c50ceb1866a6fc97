//! Complex tensors, as spectrograms have them. Each is held as its real and its imaginary part.

use netkiln_graph::{Expr, compose, ensure};

use super::{Call, Item, Row, items, real};
use crate::Result;
use crate::complex::{Rule, from_real};

pub(super) const OPERATORS: &[Row] = &[
    real(135, "COMPLEX_ABS", |n| parts(n, 0).map(compose::complex_abs)),
    real(133, "IMAG", |n| Ok(parts(n, 0)?[1])),
    real(134, "REAL", |n| Ok(parts(n, 0)?[0])),
    items(131, "RFFT2D", transform),
];

/// These do to each part of their inputs what they would do to real numbers.
const LINEAR: &str = "ADD CONCATENATION EXPAND_DIMS GATHER NEG PACK PAD RESHAPE REVERSE_V2 SLICE \
    SPLIT SPLIT_V SQUEEZE STRIDED_SLICE SUB SUM TILE TRANSPOSE UNPACK";

fn parts<'b>(n: &Call<'_, 'b>, input: usize) -> Result<[Expr<'b>; 2]> {
    match n.item(input)? {
        Item::Complex(parts) => Ok(parts),
        _ => n.real(input).map(from_real),
    }
}

fn transform<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let lengths = n.sizes(1, "length", 1)?;
    ensure!(lengths.len() == 2, "it needs two lengths");
    Ok(vec![Item::Complex(compose::real_transform(n.real(0)?, &lengths)?)])
}

/// The translation of an operator for real numbers, if it is given or gives complex ones and can
/// take them.
pub(super) fn translate<'b>(n: &Call<'_, 'b>, row: &Row) -> Result<Option<Vec<Item<'b>>>> {
    let tensors = &n.scope.graph.tensors;
    if !n
        .operator
        .inputs
        .iter()
        .flatten()
        .chain(&n.operator.outputs)
        .any(|&at| tensors[at].part_dtype().is_some())
    {
        return Ok(None);
    }
    let of_part = |part: usize| row.translate(&Call { part: Some(part), ..*n });
    let rule = match (row.name, n.output(0)?.part_dtype()) {
        ("CAST", Some(dtype)) => Rule::Cast(dtype),
        ("CAST" | "SHAPE", None) => Rule::RealPart,
        ("MUL", _) => Rule::Product,
        (name, _) if LINEAR.split(' ').any(|linear| linear == name) => Rule::Linear,
        _ => return Ok(None),
    };
    rule.apply(|input| parts(n, input), of_part).map(Some)
}
