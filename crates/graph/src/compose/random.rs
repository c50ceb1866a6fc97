//! Random numbers from the context's generator.

use std::f64::consts::TAU;

use crate::{Builder, DType, Dim, Expr, Op, Reduction};

/// A u64 for each element: SplitMix64 from a fresh seed.
pub fn random_bits<'b>(b: &'b Builder, shape: &[Dim]) -> Expr<'b> {
    let counter = b.iota(Dim::product(shape)).reshape(shape).cast(DType::U64);
    let z = counter * 0x9e37_79b9_7f4a_7c15_u64.cast_signed() + b.emit(Op::Seed, &[]);
    let z = (z ^ (z >> 30)) * 0xbf58_476d_1ce4_e5b9_u64.cast_signed();
    let z = (z ^ (z >> 27)) * 0x94d0_49bb_1331_11eb_u64.cast_signed();
    z ^ (z >> 31)
}

/// Numbers in `0..1`, with no more bits than the type holds, so that none rounds up to 1.
pub fn random_uniform<'b>(b: &'b Builder, dtype: DType, shape: &[Dim]) -> Expr<'b> {
    let steps = dtype.integer_range().1.max(2).ilog2();
    let real = if dtype == DType::F64 { dtype } else { DType::F32 };
    let whole = (random_bits(b, shape) >> i64::from(64 - steps)).cast(DType::I64);
    (whole.cast(real) / (1u64 << steps) as f64).cast(dtype)
}

/// Standard normal f32 numbers, by the Box-Muller transform.
pub fn random_normal<'b>(b: &'b Builder, shape: &[Dim]) -> Expr<'b> {
    let [radius, turn] = [(); 2].map(|()| random_uniform(b, DType::F32, shape));
    ((-radius).ln_1p() * -2.0).sqrt() * (turn * TAU).cos()
}

/// Draws `count` classes for each row of logits: those that are the largest after adding Gumbel
/// noise.
pub fn random_classes<'b>(logits: Expr<'b>, count: Dim) -> Expr<'b> {
    let noise =
        random_uniform(logits.builder(), DType::F32, &[logits.dim(0), count, logits.dim(1)]);
    let noisy = logits.cast(DType::F32).unsqueeze(&[1]) - (-noise.ln()).ln();
    super::arg_extreme(noisy, Reduction::Max, 2, false).squeeze(&[2])
}
