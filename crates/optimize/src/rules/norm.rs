//! Recognizes layer norm, RMS norm and softmax from their arithmetic.

use netkiln_graph::{Binary, Dim, Expr, Op, Reduction, Unary};

use super::activation::is_close;
use crate::site::{Outcome, Rule, Site, Skip, number, operands, producer, require, with_constant};

/// The numerator and denominator of `a / b` or `a * (1 / b)`.
fn quotient<'b>(site: &Site<'_, 'b>) -> Result<[Expr<'b>; 2], Skip> {
    site.binary(Binary::Div).or_else(|_| {
        let [a, b] = site.binary(Binary::Mul)?;
        let over = |numerator, reciprocal| {
            let [one, denominator] = operands(reciprocal, &Op::Binary(Binary::Div))?;
            (number(one) == Some(1.0)).then_some([numerator, denominator])
        };
        over(a, b).or_else(|| over(b, a)).ok_or(Skip::NoMatch)
    })
}

/// The operand and axes of a reduction.
fn reduced(y: Expr, wanted: Reduction) -> Option<(Expr, Vec<usize>)> {
    match producer(y)? {
        (Op::Reduce { kind, axes }, inputs) if kind == wanted => Some((inputs[0], axes)),
        _ => None,
    }
}

/// The operand and axes of a sum that is divided by its number of terms.
fn averaged(y: Expr) -> Option<(Expr, Vec<usize>)> {
    let divided = || operands(y, &Op::Binary(Binary::Div)).map(|[sum, count]| (sum, count.recip()));
    let (sum, factor) = with_constant(y, Binary::Mul).or_else(divided)?;
    let (x, axes) = reduced(sum, Reduction::Sum)?;
    let count = axes.iter().fold(Dim::ONE, |count, &axis| count * x.dim(axis));
    is_close(number(factor)? * count.as_const()? as f64, 1.0).then_some((x, axes))
}

pub(super) const RECOGNIZE_NORM: Rule = Rule {
    name: "recognize-norm",
    summary: "layer norm and RMS norm become one op",
    apply: recognize_norm,
};

fn recognize_norm<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let [centred, deviation] = quotient(site)?;
    let [radicand] = operands(deviation, &Op::Unary(Unary::Sqrt)).ok_or(Skip::NoMatch)?;
    let (variance, epsilon) =
        with_constant(radicand, Binary::Add).unwrap_or((radicand, radicand.like(0.0)));
    let (squares, axes) = averaged(variance).ok_or(Skip::NoMatch)?;
    require(
        operands(squares, &Op::Binary(Binary::Mul)) == Some([centred; 2]),
        "the variance is of something else",
    )?;
    let epsilon = number(epsilon).ok_or(Skip::Because("epsilon is not one number"))?;
    require(
        f64::from(epsilon as f32) == epsilon || (epsilon as f32).is_normal(),
        "epsilon is out of range",
    )?;
    let uncentred = operands(centred, &Op::Binary(Binary::Sub))
        .and_then(|[x, mean]| (averaged(mean) == Some((x, axes.clone()))).then_some(x));
    let x = uncentred.unwrap_or(centred);
    site.absorb_down_to(&[x]);
    Ok(x.normalize(&axes, epsilon as f32, uncentred.is_some()))
}

pub(super) const RECOGNIZE_SOFTMAX: Rule = Rule {
    name: "recognize-softmax",
    summary: "exp(x) / sum(exp(x)) becomes one op",
    apply: recognize_softmax,
};

fn recognize_softmax<'b>(site: &Site<'_, 'b>) -> Outcome<'b> {
    let [raised, total] = quotient(site)?;
    let [exponent] = operands(raised, &Op::Unary(Unary::Exp)).ok_or(Skip::NoMatch)?;
    let (_, axes) = reduced(total, Reduction::Sum)
        .filter(|(terms, _)| *terms == raised)
        .ok_or(Skip::NoMatch)?;
    require(axes.len() == 1, "the sum is over several axes")?;
    let unshifted = operands(exponent, &Op::Binary(Binary::Sub)).and_then(|[x, shift]| {
        (reduced(shift, Reduction::Max) == Some((x, axes.clone()))).then_some(x)
    });
    let x = unshifted.unwrap_or(exponent);
    site.absorb_down_to(&[x]);
    Ok(x.softmax(axes[0]))
}
