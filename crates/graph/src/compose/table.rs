//! Tables that are known when compiling, searched by integer keys.

use crate::{DType, Expr, Result, Scalar, Tensor, ensure};

/// An integer that orders as a float does, with the two zeros equal and every NaN the greatest.
pub fn ordered_keys(x: Expr) -> Expr {
    let integer = if x.dtype() == DType::F64 { DType::I64 } else { DType::I32 };
    let (bits, (least, greatest)) = (x.widen().bitcast(integer), integer.integer_range());
    x.equal(x).select(bits.less(0).select(bits.like(least as i64) - bits, bits), greatest as i64)
}

/// One of the [`ordered_keys`], for an f32 or an f64.
pub fn ordered_key(x: Scalar) -> i64 {
    let magnitudes = i64::MAX >> (64 - x.dtype().bits());
    match x.bits().cast_signed() & magnitudes {
        _ if x.as_f64().is_nan() => magnitudes,
        magnitude if x.as_f64() < 0.0 => -magnitude,
        magnitude => magnitude,
    }
}

#[derive(Clone, Debug)]
pub struct LookupTable {
    /// Ascending.
    keys: Vec<i64>,
    values: Tensor,
}

impl LookupTable {
    /// `values` is a vector with an element for each key. Of equal keys, the last counts.
    pub fn new(keys: &[i64], values: &Tensor) -> Result<LookupTable> {
        ensure!(
            values.shape() == [keys.len()],
            "it has {} keys for the values {}",
            keys.len(),
            values.ty()
        );
        let mut order: Vec<usize> = (0..keys.len()).rev().collect();
        order.sort_by_key(|&entry| keys[entry]);
        order.dedup_by_key(|entry| keys[*entry]);
        let values = Tensor::from_scalars(
            values.dtype(),
            &[order.len()],
            order.iter().map(|&at| values.get(&[at])),
        );
        Ok(LookupTable { keys: order.into_iter().map(|entry| keys[entry]).collect(), values })
    }

    /// How many different keys it has.
    pub fn size(&self) -> usize {
        self.keys.len()
    }

    /// The value of each wanted key, or `absent`.
    pub fn find<'b>(&self, wanted: Expr<'b>, absent: Expr<'b>) -> Expr<'b> {
        let (b, wanted, count) = (wanted.builder(), wanted.cast(DType::I64), self.keys.len());
        let Some(bits) = count.checked_ilog2() else { return absent.broadcast_to(&wanted.shape()) };
        let keys = b.constant(Tensor::from_slice(&[count], &self.keys));
        // A binary search for the last key that is not above the wanted one.
        let at = (0..=bits).rev().fold(wanted.like(0).broadcast_to(&wanted.shape()), |at, bit| {
            let further = (at + (1i64 << bit)).min(count as i64 - 1);
            keys.gather(0, further).less_equal(wanted).select(further, at)
        });
        keys.gather(0, at)
            .equal(wanted)
            .select(b.constant(self.values.clone()).gather(0, at), absent)
    }
}
