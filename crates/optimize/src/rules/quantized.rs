//! Quantize and dequantize pairs become integer arithmetic.
//!
//! Between layers a quantized tensor is held as *steps*: its stored integers less their zero point,
//! in an `i16`.

use netkiln_graph::compose::{Quantized, greatest_activation};
use netkiln_graph::{Binary, DType, Encoded, Expr, Op, Reduction, Tensor, Unary};

use crate::site::{Outcome, Rule, Site, Skip, number, operands, require, with_constant};

/// The 8-bit operand of a widening to one of the types that steps are computed in.
fn widened_byte(x: Expr) -> Option<Expr> {
    let [q] = operands(x, &Op::Cast(x.dtype()))?;
    (matches!(x.dtype(), DType::F32 | DType::I16) && matches!(q.dtype(), DType::I8 | DType::U8))
        .then_some(q)
}

/// What was rounded, if `q` is that plus `zero`, saturated.
fn rounded(q: Expr, zero: f64) -> Option<Expr> {
    let [sum] = operands(q, &Op::Cast(q.dtype())).filter(|[sum]| sum.dtype() == DType::F32)?;
    let whole = match with_constant(sum, Binary::Add) {
        Some((whole, added)) => (number(added) == Some(zero)).then_some(whole),
        None => (zero == 0.0).then_some(sum),
    };
    operands(whole?, &Op::Unary(Unary::Round)).map(|[real]| real)
}

/// The steps and the scale, if `x` is their product.
fn dequantized(x: Expr) -> Option<(Expr, f64)> {
    let (real, scale) = with_constant(x, Binary::Mul)?;
    let [steps] = operands(real, &Op::Cast(DType::F32))
        .filter(|[steps]| matches!(steps.dtype(), DType::I8 | DType::U8 | DType::I16))?;
    Some((steps.cast(DType::I16), number(scale).filter(|scale| scale.is_normal() && *scale > 0.0)?))
}

pub(super) const HOLD_AS_STEPS: Rule = Rule {
    name: "hold-as-steps",
    summary: "a zero point that is added and then subtracted goes, \
        and so does a pair that restores a value",
    apply: hold_as_steps,
};

fn hold_as_steps<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let (q, zero) = match (site.op, site.inputs) {
        (Op::Binary(Binary::Sub), &[wide, zero]) => {
            widened_byte(wide).zip(number(zero).filter(|zero| zero.fract() == 0.0))
        }
        (Op::Cast(DType::F32 | DType::I16), &[q]) if matches!(q.dtype(), DType::I8 | DType::U8) => {
            rounded(q, 0.0).map(|_| (q, 0.0))
        }
        _ => None,
    }
    .ok_or(Skip::NoMatch)?;
    let (least, greatest) = q.dtype().integer_range();
    let (low, high) = (least as f64 - zero, greatest as f64 - zero);
    require(low <= 0.0 && 0.0 <= high, "the zero point is outside the type")?;
    let Some(real) = rounded(q, zero) else {
        require(site.ty.dtype == DType::F32, "it is in steps already")?;
        return Ok((q.cast(DType::I16) - zero).cast(DType::F32));
    };
    let restored = operands(real, &Op::Binary(Binary::Div))
        .and_then(|[x, scale]| dequantized(x).filter(|&(_, own)| number(scale) == Some(own)));
    let steps = match restored {
        Some((steps, _)) if low as i64 <= steps.range().0 && steps.range().1 <= high as i64 => {
            steps
        }
        Some((steps, _)) => steps.clamp(low, high),
        None => real.round().clamp(low, high).cast(DType::I16),
    };
    Ok(steps.cast(site.ty.dtype))
}

pub(super) const MOVE_STEPS: Rule = Rule {
    name: "move-steps",
    summary: "an op that only moves or picks dequantized values does so on their integers",
    apply: move_steps,
};

fn move_steps<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let moved = match site.op {
        Op::Transpose { .. }
        | Op::Reshape { .. }
        | Op::Slice { .. }
        | Op::Pool { kind: Reduction::Max, .. } => 1,
        Op::Concat { .. } => site.inputs.len(),
        _ => return Err(Skip::NoMatch),
    };
    let parts: Vec<(Expr, f64)> = site.inputs[..moved]
        .iter()
        .map(|&x| dequantized(x))
        .collect::<Option<_>>()
        .ok_or(Skip::NoMatch)?;
    let (first, scale) = parts[0];
    require(parts.iter().all(|part| part.1 == scale), "the parts have different scales")?;
    let steps = site
        .pass
        .builder
        .emit(site.op.clone(), &parts.iter().map(|part| part.0).collect::<Vec<_>>());
    // This says that a maximum is one of the steps, which later products need to know.
    let steps = if matches!(site.op, Op::Pool { .. }) {
        steps.clamp(first.range().0, first.range().1)
    } else {
        steps
    };
    Ok(steps.cast(DType::F32) * scale)
}

pub(super) const INTEGER_PRODUCT: Rule = Rule {
    name: "integer-product",
    summary: "a contraction of dequantized values is taken on their integers",
    apply: integer_product,
};

fn integer_product<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let (Op::MatMul | Op::Conv { .. } | Op::ConvTranspose { .. }, &[x, w]) = (site.op, site.inputs)
    else {
        return Err(Skip::NoMatch);
    };
    let (b, (steps, scale)) = (site.pass.builder, dequantized(x).ok_or(Skip::NoMatch)?);
    let (weights, unit, largest) = match (dequantized(w), w.as_encoded()) {
        (Some((weights, unit)), _) => (weights, w.like(unit), magnitude(weights)),
        (None, Some(encoded)) => {
            let units = column_scales(&encoded)
                .ok_or(Skip::Because("the weights have no one scale for each column"))?;
            require(
                b.spend_bytes(encoded.decoded_bytes()).is_ok(),
                "the weights are too large to fold",
            )?;
            let (weights, largest) =
                encoded.steps().ok_or(Skip::Because("the weights' codes are not integers"))?;
            (b.constant(weights), b.constant(units), largest.into())
        }
        _ if w.is_constant() => return Err(Skip::Because("the weights are not quantized")),
        _ => return Err(Skip::NoMatch),
    };
    let summed = if *site.op == Op::MatMul { w.rank() - 2 } else { 0 };
    let depth = netkiln_graph::Dim::product(&w.shape()[summed..w.rank() - 1]).upper_bound();
    require(magnitude(steps) <= greatest_activation(depth, largest), "the sums could overflow")?;
    site.absorb_down_to(&[x, w]);
    let (x, weights) =
        (Quantized { steps, scale: x.like(scale) }, Quantized { steps: weights, scale: unit });
    Ok(x.contract(weights, |x, weights| b.emit(site.op.clone(), &[x, weights])).real())
}

pub(super) const INTEGER_ARITHMETIC: Rule = Rule {
    name: "integer-arithmetic",
    summary: "a sum, difference or product of dequantized values is taken on their integers",
    apply: integer_arithmetic,
};

fn integer_arithmetic<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    /// The larger scale of a sum, in the unit that both are then whole numbers of. Two bytes times
    /// this fit 32 bits.
    const UNITS: f64 = (1 << 22) as f64;
    let (&Op::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul)), &[x, y]) =
        (site.op, site.inputs)
    else {
        return Err(Skip::NoMatch);
    };
    let ((a, a_scale), (b, b_scale)) = dequantized(x).zip(dequantized(y)).ok_or(Skip::NoMatch)?;
    require(magnitude(a).max(magnitude(b)) <= 255, "an operand has more than 8 bits")?;
    let (a, b) = (a.cast(DType::I32), b.cast(DType::I32));
    if op == Binary::Mul {
        return Ok((a * b).cast(DType::F32) * (a_scale * b_scale));
    }
    let unit = a_scale.max(b_scale) / UNITS;
    require(a_scale.min(b_scale) / unit >= UNITS / 64.0, "the scales are too far apart")?;
    Ok((a * (a_scale / unit).round()).binary(op, b * (b_scale / unit).round()).cast(DType::F32)
        * unit)
}

fn magnitude(steps: Expr) -> i64 {
    steps.range().1.max(-steps.range().0)
}

/// The f32 scale of each column, or the one that all have, if each is finite and holds for the
/// whole column.
fn column_scales(weights: &Encoded) -> Option<Tensor> {
    let Some(scales) = weights.scales().map(Tensor::without_broadcast) else {
        return Some(Tensor::from_slice(&[1], &[1f32]));
    };
    let values = Some(scales.to_vec::<f32>())
        .filter(|values| values.iter().all(|value| value.is_finite()))?;
    let (&blocks, &width) = scales.shape().last().zip(weights.block().last())?;
    // Blocks along the depth may all have the same scale, as those of a weight that was joined from
    // parts do.
    let first =
        Some(&values[..blocks]).filter(|&first| values.chunks(blocks).all(|row| row == first))?;
    let columns = if blocks == 1 { 1 } else { *weights.shape().last()? };
    Some(Tensor::from_slice(
        &[columns],
        &(0..columns).map(|column| first[column / width]).collect::<Vec<_>>(),
    ))
}
