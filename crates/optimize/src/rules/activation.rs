//! Recognizes activations of the form `x * gate(x)`, however their constants are grouped.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use netkiln_graph::{Binary, Expr, Op, Unary};

use crate::site::{Outcome, Rule, Site, Skip, number, producer, with_constant};

/// How many nodes deep a pattern's arithmetic is followed.
const MAX_DEPTH: usize = 6;

/// Exporters write constants such as 1/6 and sqrt(2) to about five digits.
const TOLERANCE: f64 = 2e-5;

/// The coefficients of 1, x, x^2 and x^3.
type Cubic = [f64; 4];

pub(super) fn is_close(found: f64, expected: f64) -> bool {
    (found - expected).abs() <= TOLERANCE * expected.abs()
}

pub(super) const RECOGNIZE_ACTIVATION: Rule = Rule {
    name: "recognize-activation",
    summary: "GELU in both forms, SiLU and hard-swish become one op",
    apply: recognize_activation,
};

fn recognize_activation<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let [a, b] = site.binary(Binary::Mul)?;
    let mut skip = Skip::NoMatch;
    for (factor, gate) in [(a, b), (b, a)].into_iter().filter(|_| a.dtype().is_float()) {
        let unscaled = |&(x, scale): &(Expr<'b>, f64)| {
            by_number(x, Binary::Mul).map(|(x, more)| (x, scale * more))
        };
        for (x, scale) in std::iter::successors(Some((factor, 1.0)), unscaled).take(MAX_DEPTH) {
            match gated_activation(gate, x) {
                Ok((activation, gain)) => {
                    site.absorb_down_to(&[x]);
                    let y = x.unary(activation);
                    return Ok(if scale * gain == 1.0 { y } else { y * (scale * gain) });
                }
                Err(Skip::NoMatch) => {}
                Err(near_miss) => skip = near_miss,
            }
        }
    }
    Err(skip)
}

fn by_number(x: Expr, op: Binary) -> Option<(Expr, f64)> {
    with_constant(x, op).and_then(|(x, constant)| Some((x, number(constant)?)))
}

/// The activation `f` and the gain `g` for which `x * gate` is `g * f(x)`.
fn gated_activation(gate: Expr, x: Expr) -> Result<(Unary, f64), Skip> {
    // gate = slope * core + offset
    let (mut core, mut slope, mut offset) = (gate, 1.0, 0.0);
    for _ in 0..MAX_DEPTH {
        if let Some((inner, factor)) = by_number(core, Binary::Mul) {
            (core, slope) = (inner, slope * factor);
        } else if let Some((inner, term)) = by_number(core, Binary::Add) {
            (core, offset) = (inner, offset + slope * term);
        }
    }
    let tanh_slope = FRAC_2_PI.sqrt();
    let (activation, argument, expected, expected_offset, gain) =
        match producer(core).ok_or(Skip::NoMatch)? {
            (Op::Unary(Unary::Sigmoid), inputs) => {
                (Unary::Silu, inputs[0], [0.0, 1.0, 0.0, 0.0], 0.0, slope)
            }
            (Op::Unary(Unary::Erf), inputs) => {
                (Unary::Gelu, inputs[0], [0.0, FRAC_1_SQRT_2, 0.0, 0.0], slope, 2.0 * slope)
            }
            (Op::Unary(Unary::Tanh), inputs) => (
                Unary::GeluTanh,
                inputs[0],
                [0.0, tanh_slope, 0.0, 0.044715 * tanh_slope],
                slope,
                2.0 * slope,
            ),
            _ => {
                let (argument, top) = clamped_from_zero(core).ok_or(Skip::NoMatch)?;
                (Unary::HardSwish, argument, [top / 2.0, top / 6.0, 0.0, 0.0], 0.0, slope * top)
            }
        };
    let found = cubic(argument, x, MAX_DEPTH).ok_or(Skip::NoMatch)?;
    if is_close(offset, expected_offset)
        && found.into_iter().zip(expected).all(|(a, b)| is_close(a, b))
    {
        Ok((activation, gain))
    } else {
        Err(Skip::Because("the gate has other constants"))
    }
}

/// The operand and the upper limit of a clamp to `0..=limit`.
fn clamped_from_zero(y: Expr) -> Option<(Expr, f64)> {
    let low_first =
        || by_number(y, Binary::Min).and_then(|(y, top)| Some((by_number(y, Binary::Max)?, top)));
    let high_first = || {
        let (y, bottom) = by_number(y, Binary::Max)?;
        by_number(y, Binary::Min).map(|(x, top)| ((x, bottom), top))
    };
    let ((x, bottom), top) = low_first().or_else(high_first)?;
    (bottom == 0.0 && top > 0.0).then_some((x, top))
}

/// `y` as a polynomial in `x`.
fn cubic(y: Expr, x: Expr, depth: usize) -> Option<Cubic> {
    if y == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if let Some(constant) = number(y) {
        return Some([constant, 0.0, 0.0, 0.0]);
    }
    let (Op::Binary(op), inputs) = producer(y)? else { return None };
    let (a, b) = (cubic(inputs[0], x, depth.checked_sub(1)?)?, cubic(inputs[1], x, depth - 1)?);
    let degree = |p: Cubic| p.iter().rposition(|&coefficient| coefficient != 0.0).unwrap_or(0);
    match op {
        Binary::Add => Some(std::array::from_fn(|i| a[i] + b[i])),
        Binary::Div if degree(b) == 0 => Some(a.map(|coefficient| coefficient / b[0])),
        Binary::Mul if degree(a) + degree(b) < a.len() => {
            Some(std::array::from_fn(|i| (0..=i).map(|j| a[j] * b[i - j]).sum()))
        }
        _ => None,
    }
}
