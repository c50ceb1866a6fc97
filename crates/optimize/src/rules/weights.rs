//! Scales and shifts around a contraction, moved into its constant weights.

use netkiln_graph::{Binary, Expr, Op};

use crate::site::{
    Outcome, Rule, Site, Skip, all_elements, constant_last, is_wide_float, number, producer,
    require, with_constant,
};

fn is_constant_product(op: &Op, inputs: &[Expr]) -> bool {
    matches!(op, Op::MatMul | Op::Conv { .. } | Op::ConvTranspose { .. })
        && is_wide_float(inputs[1])
        && inputs[1].is_constant()
}

/// The op, input and weights of a float contraction whose weights are constant.
pub(super) fn constant_product(y: Expr) -> Option<(Op, Expr, Expr)> {
    let (op, inputs) = producer(y).filter(|(op, inputs)| is_constant_product(op, inputs))?;
    Some((op, inputs[0], inputs[1]))
}

fn scaled<'b>(site: &Site, weights: Expr<'b>, scale: Expr<'b>) -> Outcome<'b> {
    require(site.is_sole_reader(weights), "the weights are shared")?;
    require(all_elements(scale, f64::is_finite), "the scale is not finite")?;
    let scaled = weights * scale;
    require(scaled.is_constant(), "the weights are too large to fold")?;
    Ok(scaled)
}

pub(super) const FOLD_OUTPUT_SCALE: Rule = Rule {
    name: "fold-output-scale",
    summary: "a scale for each output channel, such as a batch norm's, moves into the weights",
    apply: fold_output_scale,
};

fn fold_output_scale<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let (product, scale) = constant_last(site.binary(Binary::Mul)?).ok_or(Skip::NoMatch)?;
    let (op, x, weights) = constant_product(product).ok_or(Skip::NoMatch)?;
    site.require_sole_reader(product)?;
    let is_per_channel =
        scale.element_count() == scale.dim(scale.rank() - 1) && product.ty() == *site.ty;
    require(is_per_channel, "the scale varies along another axis than the channels")?;
    let weights = scaled(site, weights, scale)?;
    site.absorb_down_to(&[x]);
    Ok(site.pass.builder.emit(op, &[x, weights]))
}

pub(super) const FOLD_INPUT_AFFINE: Rule = Rule {
    name: "fold-input-affine",
    summary: "one scale or shift of a contraction's whole input moves into its weights or its bias",
    apply: fold_input_affine,
};

fn fold_input_affine<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    if !is_constant_product(site.op, site.inputs) {
        return Err(Skip::NoMatch);
    }
    let (input, weights) = (site.inputs[0], site.inputs[1]);
    let by_number =
        |op| with_constant(input, op).filter(|(_, constant)| number(*constant).is_some());
    if let Some((x, scale)) = by_number(Binary::Mul) {
        site.require_sole_reader(input)?;
        let weights = scaled(site, weights, scale)?;
        site.absorb_down_to(&[x]);
        return Ok(site.rewritten(site.op, &[x, weights]));
    }
    let (x, shift) = by_number(Binary::Add).ok_or(Skip::NoMatch)?;
    site.require_sole_reader(input)?;
    let depth = weights.rank() - 2;
    let summed: Vec<usize> = match site.op {
        Op::MatMul => vec![depth],
        Op::Conv { window, .. } if !window.is_padded() => (0..=depth).collect(),
        _ => return Err(Skip::Because("the shift would not reach the padding")),
    };
    let bias = weights.sum(&summed) * shift;
    require(all_elements(bias, f64::is_finite), "the bias is not a finite constant")?;
    site.absorb_down_to(&[x]);
    Ok(site.rewritten(site.op, &[x, weights]) + bias)
}
