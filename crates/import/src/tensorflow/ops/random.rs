//! Random operators. They draw from the context's generator, so their numbers are not TensorFlow's.

use std::f64::consts::TAU;

use netkiln_graph::{DType, Dim, Expr, Op, Reduction, compose};

use super::{Call, Operator, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("Multinomial", multinomial),
    one("RandomShuffle", shuffle),
    one("RandomStandardNormal", normal),
    one("RandomUniform", |n| Ok(uniform(bits(n, &n.sizes(0, "extent", 0)?), n.dtype("dtype", DType::F32)?))),
    one("RandomUniformInt", integers),
];

/// A u64 for each element: SplitMix64 from a fresh seed.
fn bits<'b>(n: &Call<'_, 'b>, shape: &[Dim]) -> Expr<'b> {
    n.ignore(&["seed", "seed2"]);
    let counter = n.builder.iota(Dim::product(shape)).reshape(shape).cast(DType::U64);
    let z = counter * 0x9e37_79b9_7f4a_7c15_u64.cast_signed() + n.builder.emit(Op::Seed, &[]);
    let z = (z ^ (z >> 30)) * 0xbf58_476d_1ce4_e5b9_u64.cast_signed();
    let z = (z ^ (z >> 27)) * 0x94d0_49bb_1331_11eb_u64.cast_signed();
    z ^ (z >> 31)
}

/// Numbers in `0..1`, with no more bits than the type holds, so that none rounds up to 1.
fn uniform(bits: Expr, dtype: DType) -> Expr {
    let steps = dtype.integer_range().1.max(2).ilog2();
    let real = if dtype == DType::F64 { dtype } else { DType::F32 };
    ((bits >> i64::from(64 - steps)).cast(DType::I64).cast(real) * 0.5_f64.powf(steps.into())).cast(dtype)
}

fn normal<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let shape = n.sizes(0, "extent", 0)?;
    let [radius, turn] = [(); 2].map(|()| uniform(bits(n, &shape), DType::F32));
    Ok((((-radius).ln_1p() * -2.0).sqrt() * (turn * TAU).cos()).cast(n.dtype("dtype", DType::F32)?))
}

fn integers<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [_, low, high] = n.inputs()?;
    let span = (high.cast(DType::I64) - low.cast(DType::I64)).cast(DType::U64);
    Ok((bits(n, &n.sizes(0, "extent", 0)?) % span).cast(low.dtype()) + low)
}

fn shuffle<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    Ok(x.gather(0, bits(n, &[x.dim(0)]).cast(DType::I64).apply(Op::ArgSort { descending: false })))
}

/// The class whose logit is the largest after adding Gumbel noise.
fn multinomial<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let logits = n.ranked(0, 2)?.cast(DType::F32);
    let noise = uniform(bits(n, &[logits.dim(0), n.size(1, "samples")?, logits.dim(1)]), DType::F32);
    let best = compose::arg_extreme(logits.unsqueeze(&[1]) - (-noise.ln()).ln(), Reduction::Max, 2, false);
    Ok(best.squeeze(&[2]).cast(n.dtype("output_dtype", DType::I64)?))
}
