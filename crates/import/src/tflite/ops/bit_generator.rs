//! StableHLO's random bits, in the order that LiteRT gives them.
//!
//! Both generators are from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3". Each
//! turns a key and a counter into a few 32-bit words.

use netkiln_graph::{DType, Dim, Expr, ensure};

use super::{Call, Row, many, stablehlo};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Row] = &[many(204, "STABLEHLO_RNG_BIT_GENERATOR", generate)];

const WORD: i64 = 0xffff_ffff;

/// The low and the high word of a u64.
fn words(x: Expr) -> [Expr; 2] {
    [x & WORD, x >> 32].map(|word| word.cast(DType::U32))
}

/// Threefry-2x32, with 20 rounds.
fn threefry<'b>([k0, k1]: [Expr<'b>; 2], [c0, c1]: [Expr<'b>; 2]) -> Vec<Expr<'b>> {
    const ROTATIONS: [[i64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [k0, k1, k0 ^ k1 ^ 0x1bd1_1bda];
    let (mut a, mut b) = (c0 + k0, c1 + k1);
    for group in 1..=5 {
        for turn in ROTATIONS[(group - 1) % 2] {
            a = a + b;
            b = ((b << turn) | (b >> (32 - turn))) ^ a;
        }
        (a, b) = (a + keys[group % 3], b + keys[(group + 1) % 3] + group as i64);
    }
    vec![a, b]
}

/// Philox-4x32, with 10 rounds.
fn philox<'b>(mut key: [Expr<'b>; 2], mut state: [Expr<'b>; 4]) -> Vec<Expr<'b>> {
    for _ in 0..10 {
        let [low0, high0] = words(state[0].cast(DType::U64) * 0xd251_1f53_i64);
        let [low1, high1] = words(state[2].cast(DType::U64) * 0xcd9e_8d57_i64);
        state = [high1 ^ state[1] ^ key[0], low1, high0 ^ state[3] ^ key[1], low0];
        key = [key[0] + 0x9e37_79b9_i64, key[1] + 0xbb67_ae85_i64];
    }
    state.to_vec()
}

/// The state is the key, the counter, and for Philox perhaps the counter's upper half.
fn generate<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (state, dtype, shape) = (n.held(0)?, n.output_dtype(1)?, stablehlo::shape_of(n, 1)?);
    let length = state.dim(0).as_usize().unwrap_or(0);
    ensure!(
        state.dtype() == DType::U64 && state.rank() == 1 && matches!(length, 2 | 3),
        "its state is {}, and not two or three u64",
        state.ty()
    );
    if !dtype.is_integer() || dtype.bits() < 32 {
        return Err(Error::Unsupported(format!("random bits of type {dtype}")));
    }
    let is_threefry = match n.option::<i8>(0)? {
        0 | 1 => false,
        2 => true,
        other => return Err(Error::Unsupported(format!("the generator number {other}"))),
    };
    let (count, per_element) = (Dim::product(&shape), dtype.size() / 4);
    let draws = (&count * per_element).ceil_div(&Dim::from(if is_threefry { 2 } else { 4 }));
    let (key, first) = (state.at(0, 0), state.at(0, 1));
    let [c0, c1] = words(n.builder.iota(&draws).cast(DType::U64) + first);
    let [c2, c3] = words(if length == 3 { state.at(0, 2) } else { key });
    let drawn = if is_threefry {
        threefry(words(key), [c0, c1])
    } else {
        philox(words(key), [c0, c1, c2, c3])
    };
    let join = |words: &[Expr<'b>]| match words {
        [low, high] => low.cast(DType::U64) | (high.cast(DType::U64) << 32),
        _ => words[0],
    };
    let columns: Vec<Expr> = drawn.chunks(per_element).map(join).collect();
    let bits = Expr::stack(&columns, 1).flatten().narrow(0, 0, count).reshape(&shape);
    let next = [key, first + n.builder.dim(draws).cast(DType::U64), state.at(0, length - 1)];
    Ok(vec![Expr::stack(&next[..length], 0), bits.bitcast(dtype)])
}
