//! The operations in which a lane of the result depends on other lanes of the operands.

use half::f16;

use super::lane::wrap;
use crate::ir::{Dot, Type};

/// The bytes that [`Op::Interleave`](crate::Op::Interleave) keeps within.
const BLOCK: usize = 16;

pub fn to_bytes(ty: Type, lanes: &[u64]) -> Vec<u8> {
    lanes.iter().flat_map(|lane| lane.to_le_bytes().into_iter().take(ty.lane_bytes())).collect()
}

/// The lanes of an integer vector.
pub fn from_bytes(ty: Type, bytes: &[u8]) -> Vec<u64> {
    let lane = |bytes: &[u8]| bytes.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte));
    bytes.chunks(ty.lane_bytes()).map(|bytes| wrap(super::lane::type_of(ty), lane(bytes))).collect()
}

pub fn dot(kind: Dot, a: &[u64], b: &[u64], sums: &[u64]) -> Vec<u64> {
    let sum = |lane: usize| {
        let (a_start, b_start, depth) = match kind {
            Dot::Bfloats => {
                let float = |bits: u64| f32::from_bits(bits as u32);
                let product = |at: usize| float(a[at] << 16) * float(b[at] << 16);
                let sum = float(sums[lane]) + product(2 * lane + 1) + product(2 * lane);
                return sum.to_bits().into();
            }
            Dot::Halves => {
                let [a, b, sum] = [a, b, sums].map(|x| f16::from_bits(x[lane] as u16).to_f64());
                return wrap(
                    super::lane::type_of(Type::VI16),
                    f16::from_f64(a * b + sum).to_bits().into(),
                );
            }
            Dot::Pairs | Dot::BytePairs => (2 * lane, 2 * lane, 2),
            Dot::SignedQuads | Dot::MixedQuads => (4 * lane, 4 * lane, 4),
            Dot::Matrices => (lane / 2 * 8, lane / 4 * 16 + lane % 2 * 8, 8),
            Dot::Across => (4 * lane, 4 * lane, if lane.is_multiple_of(4) { 16 } else { 0 }),
        };
        let is_unsigned = matches!(kind, Dot::MixedQuads | Dot::BytePairs);
        let first = |k: usize| if is_unsigned { a[a_start + k] & 0xff } else { a[a_start + k] };
        let products = (0..depth).map(|k| first(k) as i64 * b[b_start + k] as i64);
        wrap(super::lane::type_of(kind.sums()), (sums[lane] as i64 + products.sum::<i64>()) as u64)
    };
    (0..sums.len()).map(sum).collect()
}

pub fn add_neighbours(x: &[u64], y: &[u64]) -> Vec<u64> {
    x.chunks(2)
        .chain(y.chunks(2))
        .map(|pair| wrap(Type::I32, pair[0].wrapping_add(pair[1])))
        .collect()
}

pub fn interleave(ty: Type, x: &[u64], y: &[u64], size: usize, high: bool) -> Vec<u64> {
    let (x, y) = (to_bytes(ty, x), to_bytes(ty, y));
    let halves = x.chunks(BLOCK / 2).zip(y.chunks(BLOCK / 2)).skip(high.into()).step_by(2);
    let pairs = halves.flat_map(|(x, y)| x.chunks(size).zip(y.chunks(size)));
    from_bytes(ty, &pairs.flat_map(|(x, y)| [x, y].concat()).collect::<Vec<_>>())
}

pub fn lookup(table: &[u64], indices: &[u64]) -> Vec<u64> {
    let (table, indices) = (to_bytes(Type::VI32, table), to_bytes(Type::VI32, indices));
    let entry = |(at, &index): (usize, &u8)| table[at / BLOCK * BLOCK + usize::from(index) % BLOCK];
    from_bytes(Type::VI32, &indices.iter().enumerate().map(entry).collect::<Vec<_>>())
}
