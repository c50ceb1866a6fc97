//! Random operators. They draw from the context's generator, which the caller seeds in place of
//! their `seed`.

use netkiln_graph::compose::{random_classes, random_normal, random_uniform};
use netkiln_graph::{DType, Dim, Expr, ensure};

use super::{Call, Operator, many, one, window};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("Bernoulli", 15, bernoulli),
    many("Dropout", 7, dropout),
    one("Multinomial", 7, multinomial),
    one("RandomNormal", 1, normal),
    one("RandomNormalLike", 1, normal),
    one("RandomUniform", 1, uniform),
    one("RandomUniformLike", 1, uniform),
];

/// The result's type and shape, from the attributes or else from the input.
fn wanted(n: &Call) -> Result<(DType, Vec<Dim>)> {
    n.ignore(&["seed"]);
    let (dtype, shape) = match n.optional(0)? {
        Some(x) => (x.dtype(), x.shape()),
        None => (DType::F32, window::dims(n.required("shape", Call::ints)?)),
    };
    Ok((n.dtype("dtype")?.unwrap_or(dtype), shape))
}

fn uniform<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let ((dtype, shape), low) = (wanted(n)?, n.float("low", 0.0));
    ensure!(dtype.is_float(), "its result must be a float");
    Ok(random_uniform(n.builder, dtype, &shape) * (n.float("high", 1.0) - low) + low)
}

fn normal<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (dtype, shape) = wanted(n)?;
    Ok((random_normal(n.builder, &shape) * n.float("scale", 1.0) + n.float("mean", 0.0))
        .cast(dtype))
}

fn bernoulli<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let ((dtype, shape), chance) = (wanted(n)?, n.input(0)?.widen());
    Ok(random_uniform(n.builder, chance.dtype(), &shape).less(chance).cast(dtype))
}

fn multinomial<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    n.ignore(&["seed"]);
    Ok(random_classes(n.input(0)?, n.count("sample_size", 1)?.into())
        .cast(n.dtype("dtype")?.unwrap_or(DType::I32)))
}

fn dropout<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    // The ratio is an attribute only in the opsets that have no training mode.
    n.ignore(&["ratio", "seed"]);
    let (b, x) = (n.builder, n.input(0)?);
    let Some(is_training) = n.optional(2)?.filter(|mode| mode.as_truth() != Some(false)) else {
        return Ok(vec![
            x,
            b.full(if n.opset >= 10 { DType::Bool } else { x.dtype() }, &x.shape(), 1.0),
        ]);
    };
    let ratio = n.optional(1)?.unwrap_or(b.scalar(DType::F32, 0.5)).reshape(&[]).cast(DType::F32);
    let ratio = is_training.reshape(&[]).select(ratio, 0.0);
    let is_kept = random_uniform(b, DType::F32, &x.shape()).greater_equal(ratio);
    Ok(vec![is_kept.select(x / (-ratio + 1.0).cast(x.dtype()), 0.0), is_kept])
}
