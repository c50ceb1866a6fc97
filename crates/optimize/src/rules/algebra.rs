//! Arithmetic with constants.

use netkiln_graph::{Binary, Expr, Op};

use super::weights::constant_product;
use crate::site::{
    Outcome, Rule, Site, Skip, all_elements, constant_last, is_wide_float, number, producer,
    require, with_constant,
};

pub(super) const REMOVE_IDENTITY: Rule = Rule {
    name: "remove-identity",
    summary: "x * 1, x / 1, x + 0 and x - 0 become x",
    apply: remove_identity,
};

fn remove_identity<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let (&Op::Binary(op), &[a, b]) = (site.op, site.inputs) else { return Err(Skip::NoMatch) };
    let neutral = match op {
        Binary::Mul | Binary::Div => 1.0,
        Binary::Add | Binary::Sub => 0.0,
        _ => return Err(Skip::NoMatch),
    };
    let is_neutral = |x: Expr| x.as_splat().is_some_and(|value| value.as_f64() == neutral);
    match (is_neutral(a) && op.is_commutative(), is_neutral(b)) {
        (_, true) => Ok(a.broadcast_to(&site.ty.shape)),
        (true, _) => Ok(b.broadcast_to(&site.ty.shape)),
        _ => Err(Skip::NoMatch),
    }
}

/// Whether an f32 holds a number with its full precision.
fn is_normal(value: f64) -> bool {
    (value as f32).is_normal()
}

/// The operands of a binary op whose second, and only its second, is a float constant.
fn by_constant<'b>(site: &Site<'_, 'b>, op: Binary) -> Result<(Expr<'b>, Expr<'b>), Skip> {
    let [x, constant] = site.binary(op)?;
    let matches = is_wide_float(x) && !x.is_constant() && constant.is_constant();
    if matches { Ok((x, constant)) } else { Err(Skip::NoMatch) }
}

pub(super) const DIVIDE_AS_MULTIPLY: Rule = Rule {
    name: "divide-as-multiply",
    summary: "x / c becomes x * (1 / c)",
    apply: divide_as_multiply,
};

fn divide_as_multiply<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let (x, divisor) = by_constant(site, Binary::Div)?;
    let is_power_of_two =
        |value: f64| value.to_bits() << (u64::BITS + 1 - f64::MANTISSA_DIGITS) == 0;
    require(
        !site.demand.is_rounded || all_elements(divisor, is_power_of_two),
        "the quotient is rounded or compared",
    )?;
    require(
        all_elements(divisor, |value| is_normal(1.0 / value)),
        "the reciprocal is out of range",
    )?;
    Ok(x * divisor.recip())
}

pub(super) const SUBTRACT_AS_ADD: Rule =
    Rule { name: "subtract-as-add", summary: "x - c becomes x + (-c)", apply: subtract_as_add };

fn subtract_as_add<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    by_constant(site, Binary::Sub).map(|(x, constant)| x + -constant)
}

pub(super) const COMBINE_CONSTANTS: Rule = Rule {
    name: "combine-constants",
    summary: "a chain of multiplications and additions by constants becomes x * a + b",
    apply: combine_constants,
};

fn combine_constants<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let &Op::Binary(op @ (Binary::Add | Binary::Mul)) = site.op else { return Err(Skip::NoMatch) };
    let (inner, second) =
        constant_last(site.binary(op)?).filter(|(x, _)| is_wide_float(*x)).ok_or(Skip::NoMatch)?;
    if let Some((x, first)) = with_constant(inner, op) {
        let both = combined(site, inner, first, op, second)?;
        site.absorb_down_to(&[x]);
        return Ok(site.rewritten(site.op, &[x, both]));
    }
    // (x + a) * b is x * b + a * b, which is shorter only if something takes in the multiplication.
    let (x, shift) =
        with_constant(inner, Binary::Add).filter(|_| op == Binary::Mul).ok_or(Skip::NoMatch)?;
    if with_constant(x, Binary::Mul).is_none() && constant_product(x).is_none() {
        return Err(Skip::NoMatch);
    }
    site.require_sole_reader(x)?;
    let shift = combined(site, inner, shift, op, second)?;
    site.absorb_down_to(&[x]);
    Ok(site.rewritten(site.op, &[x, second]) + shift)
}

/// `first op second`, where `inner` is the node that `first` is taken from.
fn combined<'b>(
    site: &Site,
    inner: Expr,
    first: Expr<'b>,
    op: Binary,
    second: Expr<'b>,
) -> Outcome<'b> {
    site.require_sole_reader(inner)?;
    let both = first.binary(op, second);
    require(
        [first, second].iter().any(|x| x.ty() == both.ty()),
        "the combined constant would be larger",
    )?;
    let must_be_normal =
        op == Binary::Mul && [first, second].iter().all(|&x| all_elements(x, is_normal));
    require(
        all_elements(both, if must_be_normal { is_normal } else { f64::is_finite }),
        "a constant is out of range",
    )?;
    Ok(both)
}

pub(super) const SCALE_PRODUCT: Rule = Rule {
    name: "scale-product",
    summary: "the scales of a product's sliced operands, such as attention's, move to its result",
    apply: scale_product,
};

/// The kernel that writes a whole tensor cannot scale a slice of it, so each scale would be a pass.
fn scale_product<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let (Op::MatMul, &[left, right]) = (site.op, site.inputs) else { return Err(Skip::NoMatch) };
    let [(left, first), (right, second)] = [scaled_slice(site, left)?, scaled_slice(site, right)?];
    let is_moderate = |scale: Expr| all_elements(scale, |x| (1e-3..=1e3).contains(&x.abs()));
    require(is_moderate(first) && is_moderate(second), "the product could be out of range")?;
    let builder = site.pass.builder;
    let [left, right] =
        [left, right].map(|(x, transpose)| transpose.map_or(x, |op| builder.emit(op, &[x])));
    let scale = first.reshape(&[]) * second.reshape(&[]);
    Ok(builder.emit(Op::MatMul, &[left, right]) * scale)
}

/// A slice, the transpose that follows its scale if one does, and that scale.
type ScaledSlice<'b> = ((Expr<'b>, Option<Op>), Expr<'b>);

fn scaled_slice<'b>(site: &Site<'_, 'b>, operand: Expr<'b>) -> Result<ScaledSlice<'b>, Skip> {
    let (scaled, transpose) = match producer(operand) {
        Some((op @ Op::Transpose { .. }, inputs)) => (inputs[0], Some(op)),
        _ => (operand, None),
    };
    let (x, scale) = with_constant(scaled, Binary::Mul).ok_or(Skip::NoMatch)?;
    let mut source = producer(x);
    while let Some((Op::Reshape { .. } | Op::Transpose { .. }, inputs)) = source {
        source = producer(inputs[0]);
    }
    let is_slice = matches!(source, Some((Op::Slice { .. }, _)));
    if !is_slice || !is_wide_float(x) || number(scale).is_none() || x.ty() != scaled.ty() {
        return Err(Skip::NoMatch);
    }
    site.require_sole_reader(operand)?;
    site.require_sole_reader(scaled)?;
    Ok(((x, transpose), scale))
}
