//! Random operators. They draw from the context's generator, so their numbers are not TensorFlow's.

use netkiln_graph::compose::{random_bits, random_classes, random_normal, random_uniform};
use netkiln_graph::{Builder, DType, Expr, Op};

use super::{Call, Operator, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("Multinomial", multinomial),
    one("RandomShuffle", shuffle),
    one("RandomStandardNormal", |n| {
        Ok(random_normal(source(n), &n.sizes(0, "extent", 0)?).cast(n.dtype("dtype", DType::F32)?))
    }),
    one("RandomUniform", |n| {
        Ok(random_uniform(source(n), n.dtype("dtype", DType::F32)?, &n.sizes(0, "extent", 0)?))
    }),
    one("RandomUniformInt", integers),
];

fn source<'b>(n: &Call<'_, 'b>) -> &'b Builder {
    n.ignore(&["seed", "seed2"]);
    n.builder
}

fn integers<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [_, low, high] = n.inputs()?;
    let span = (high.cast(DType::I64) - low.cast(DType::I64)).cast(DType::U64);
    Ok((random_bits(source(n), &n.sizes(0, "extent", 0)?) % span).cast(low.dtype()) + low)
}

fn shuffle<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    Ok(x.gather(
        0,
        random_bits(source(n), &[x.dim(0)])
            .cast(DType::I64)
            .apply(Op::ArgSort { descending: false }),
    ))
}

fn multinomial<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    n.ignore(&["seed", "seed2"]);
    let classes = random_classes(n.ranked(0, 2)?.cast(DType::F32), n.size(1, "samples")?);
    Ok(classes.cast(n.dtype("output_dtype", DType::I64)?))
}
