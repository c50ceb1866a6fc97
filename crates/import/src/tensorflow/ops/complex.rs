//! Complex tensors and Fourier transforms. Such a tensor is held as its real and its imaginary
//! part.

use netkiln_graph::compose::{self, complex_transform, positions_along};
use netkiln_graph::{Dim, Expr, ensure};

use super::{Call, Item, Operator, items, one};
use crate::Result;
use crate::complex::{Rule, from_real};
use crate::tensorflow::proto::Value;
use crate::tensorflow::tensor;

pub(super) const OPERATORS: &[Operator] = &[
    one("Angle", |n| parts(n, 0).map(|[real, imaginary]| super::math::atan2(imaginary, real))),
    items("Complex", "", join),
    one("ComplexAbs", |n| parts(n, 0).map(compose::complex_abs)),
    items("Conj", "", |n| {
        parts(n, 0).map(|[real, imaginary]| vec![Item::Complex([real, -imaginary])])
    }),
    items("FFT FFT2D FFT3D", "", |n| transform(n, -1.0)),
    items("IFFT IFFT2D IFFT3D", "", |n| transform(n, 1.0)),
    one("IRFFT IRFFT2D IRFFT3D", inverse_real_transform),
    one("Imag", |n| Ok(parts(n, 0)?[1])),
    items("RFFT RFFT2D RFFT3D", "", |n| {
        Ok(vec![Item::Complex(compose::real_transform(n.input(0)?, &lengths(n)?)?)])
    }),
    one("Real", |n| Ok(parts(n, 0)?[0])),
];

/// These do to each part of their inputs what they would do to real numbers.
const LINEAR: &str = "Add AddN AddV2 ConcatV2 ExpandDims GatherV2 Mean Neg Pack Pad Reshape \
    ReverseV2 Slice Split SplitV Squeeze StridedSlice Sub Sum Tile Transpose Unpack";

fn parts<'b>(n: &Call<'_, 'b>, index: usize) -> Result<[Expr<'b>; 2]> {
    match n.item(index)? {
        Item::Complex(parts) => Ok(*parts),
        _ => n.input(index).map(from_real),
    }
}

fn join<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let given: [Expr; 2] = n.inputs()?;
    Ok(vec![Item::Complex(given.map(|part| part.broadcast_to(&(given[0] + given[1]).shape())))])
}

/// How many axes a transform has, as its name says.
fn axis_count(n: &Call) -> usize {
    [("2D", 2), ("3D", 3)]
        .into_iter()
        .find(|(ending, _)| n.node.op.ends_with(ending))
        .map_or(1, |entry| entry.1)
}

fn lengths(n: &Call) -> Result<Vec<Dim>> {
    let lengths = n.sizes(1, "length", 1)?;
    ensure!(lengths.len() == axis_count(n), "it needs a length for each axis");
    Ok(lengths)
}

/// Transforms the last axes, one after another. The inverse, whose sign is positive, divides by the
/// lengths.
fn along_last<'b>(
    mut parts: [Expr<'b>; 2],
    lengths: &[Dim],
    skipped: usize,
    sign: f64,
) -> Result<[Expr<'b>; 2]> {
    for (place, length) in lengths.iter().rev().enumerate() {
        parts =
            complex_transform(parts, parts[0].axis(-1 - (place + skipped) as i64)?, length, sign)?;
    }
    Ok(if sign > 0.0 { parts.map(|part| part / &Dim::product(lengths)) } else { parts })
}

fn transform<'b>(n: &Call<'_, 'b>, sign: f64) -> Result<Vec<Item<'b>>> {
    let parts = parts(n, 0)?;
    let lengths = parts[0].shape().split_off(parts[0].axis(-(axis_count(n) as i64))?);
    Ok(vec![Item::Complex(along_last(parts, &lengths, 0, sign)?)])
}

fn inverse_real_transform<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let mut lengths = lengths(n)?;
    let length = lengths.split_off(axis_count(n) - 1);
    let halves = along_last(parts(n, 0)?, &lengths, 1, 1.0)?;
    let last = halves[0].axis(-1)?;
    // Each bin between the first and the middle one also stands for its mirror image.
    let doubled = halves.map(|part| {
        let part =
            part.narrow(last, 0, part.dim(last).minimum(&(length[0].floor_div(&2.into()) + 1)));
        let bins = positions_along(part, last);
        (bins.equal(0) | (bins * 2).equal(&length[0])).select(part, part * 2.0)
    });
    Ok(along_last(doubled, &length, 0, 1.0)?[0])
}

/// The translation of an operator for real numbers, if it is given or gives complex ones and can
/// take them.
pub(super) fn translate<'b>(
    n: &Call<'_, 'b>,
    operator: &Operator,
) -> Result<Option<Vec<Item<'b>>>> {
    let cast_to = if let Some(&Value::Type(code)) = n.node.attribute("DstT") {
        tensor::part_code(code)
    } else {
        None
    };
    if cast_to.is_none() && !n.items.iter().any(|item| matches!(item, Item::Complex(_))) {
        return Ok(None);
    }
    let of_part = |part: usize| {
        let pick = |item: &Item<'b>| {
            if let Item::Complex(parts) = item { Item::Tensor(parts[part]) } else { item.clone() }
        };
        operator.apply(&Call::new(n.importer, n.node, n.items.iter().map(pick).collect()))
    };
    let rule = match (n.node.op.as_str(), cast_to.map(tensor::dtype).transpose()?) {
        ("Cast", Some(dtype)) => Rule::Cast(dtype),
        ("Cast" | "Shape", None) => Rule::RealPart,
        ("Mul", _) => Rule::Product,
        (name, _) if LINEAR.split(' ').any(|linear| linear == name) => Rule::Linear,
        _ => return Ok(None),
    };
    rule.apply(|input| parts(n, input), of_part).map(Some)
}
