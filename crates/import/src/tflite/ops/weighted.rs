//! Products with weights: in integers where the weights are quantized and the sums have room, and
//! else in floats.

use netkiln_graph::compose::{self, Quantized, greatest_activation};
use netkiln_graph::{DType, Expr, Reduction};

use super::{Activation, Call};
use crate::Result;
use crate::tflite::quantized::Coding;

/// Below this depth, quantizing float activations costs more than integer products save.
const LEAST_HYBRID_DEPTH: i64 = 32;

/// The inputs of an operator that multiplies by weights.
pub(super) struct Operands {
    pub input: usize,
    pub weights: usize,
    pub bias: Option<usize>,
}

/// `contract(input, weights)` plus the bias, through the activation, in integers where the weights
/// are.
///
/// `arrange` puts the weights in the order that `contract` takes, with the output's channels last.
pub(super) fn weighted<'b>(
    n: &Call<'_, 'b>,
    Operands { input, weights, bias }: Operands,
    activation: Activation,
    arrange: impl Fn(Expr<'b>) -> Expr<'b>,
    contract: impl Fn(Expr<'b>, Expr<'b>) -> Result<Expr<'b>>,
) -> Result<Expr<'b>> {
    let bias = bias.filter(|&bias| n.has(bias));
    let with_bias =
        |y: Expr<'b>| bias.map_or(Ok(y), |bias| n.real(bias).map(|bias| y + bias.cast(y.dtype())));
    let in_floats = || {
        let x = n.real(input)?.widen();
        n.finish(0, with_bias(contract(x, arrange(n.real(weights)?).cast(x.dtype()))?)?, activation)
    };
    let Some(coding) = n.coding(weights)?.filter(|coding| coding.dtype.bits() <= 8) else {
        return in_floats();
    };
    let stored = compose::unpacked(n.stored(weights)?);
    let w = arrange(compose::centred_weights(stored, coding.zero_point(stored)));
    // Scales may differ along the output's channels only.
    let scales = arrange(coding.scale(stored).with_rank(stored.rank()));
    if scales.element_count() != scales.dim(scales.axis_from_end(1)) {
        return in_floats();
    }
    let scales = scales.flatten();
    let depth = w.element_count().upper_bound() / w.dim(w.axis_from_end(1)).upper_bound().max(1);
    let room = greatest_activation(depth.max(1), if w.dtype() == DType::I8 { 128 } else { 255 });
    let (steps, scale) = match n.coding(input)? {
        Some(steps) if steps.quantization.axis.is_some() => return in_floats(),
        Some(steps) if steps.dtype.bits() <= 8 || room >= 1 << 15 => {
            let x = n.held(input)?;
            (contract(x, w)?, steps.scale(x) * scales)
        }
        // The two bytes of 16-bit activations are multiplied apart.
        Some(steps) => {
            let x = n.held(input)?;
            let (high, low) = (contract(x >> 8, w)?, contract(x & 255, w)?);
            (high.cast(DType::F32) * 256.0 + low.cast(DType::F32), steps.scale(x) * scales)
        }
        None if depth < LEAST_HYBRID_DEPTH || room < 127 => return in_floats(),
        // Float activations are quantized in each call, as finely as the sums have room for.
        None => {
            let (x, limit) = (n.real(input)?.cast(DType::F32), room.min(i16::MAX.into()) as f64);
            let all: Vec<usize> = (0..x.rank()).collect();
            let step = x.abs().reduce(Reduction::Max, &all).reshape(&[]).max(1e-30) * limit.recip();
            (
                contract((x * step.recip()).round().clamp(-limit, limit).cast(DType::I16), w)?,
                step * scales,
            )
        }
    };
    let sums = Quantized { steps, scale };
    let stored_bias = bias.map(|bias| n.stored(bias)).transpose()?;
    match (Coding::of(n.output(0)?)?, activation) {
        (Some(output), Activation::Clamp(limits))
            if stored_bias.is_none_or(|bias| bias.dtype().is_integer()) =>
        {
            Ok(output.round(sums.plus(stored_bias).in_units_of(output.scale(steps)), limits))
        }
        _ => n.finish(0, with_bias(sums.real())?, activation),
    }
}
