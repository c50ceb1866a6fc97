//! Causal attention over a cache.

use std::ops::Range;

use crate::{DType, Result, Tensor, Type, ensure, invalid};

/// The most features in a head. Kernels hold a head on the stack, and unroll loops over it.
const MAX_HEAD_SIZE: usize = 1024;

/// Inputs: f32 queries `[count, heads, size]`, and keys and values `[groups, total, size]` of f32
/// or f16. The output is laid out as the queries are.
///
/// The queries are those of the last `count` positions, and each sees the keys up to its own.
/// Neighbouring heads share a group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    /// What a query's product with a key is multiplied by.
    pub scale: f32,
    /// The most keys that a query sees.
    pub window: Option<u32>,
}

impl Attention {
    pub(super) fn infer(&self, queries: &Type, keys: &Type, values: &Type) -> Result<Type> {
        let misfit = || invalid!("{queries} cannot attend to {keys} and {values}");
        let ([_, heads, size], [groups, _, key_size]) = (&queries.shape[..], &keys.shape[..])
        else {
            return Err(misfit());
        };
        let fixed = |extent: &crate::Dim| extent.as_usize().filter(|&extent| extent > 0);
        let fits = fixed(heads).zip(fixed(groups)).is_some_and(|(all, few)| all % few == 0)
            && (queries.dtype, size, keys) == (DType::F32, key_size, values)
            && matches!(keys.dtype, DType::F32 | DType::F16)
            && !keys.shape[1].less_than(&queries.shape[0]);
        ensure!(fits, "{}", misfit());
        ensure!(
            fixed(size).is_some_and(|size| size <= MAX_HEAD_SIZE),
            "a head must have from 1 to {MAX_HEAD_SIZE} features, not {size}"
        );
        ensure!(self.window != Some(0), "a window of no keys has nothing to attend to");
        Ok(queries.clone())
    }

    /// The keys that the query at `position` sees.
    fn seen(&self, position: usize) -> Range<usize> {
        self.window.map_or(0, |window| (position + 1).saturating_sub(window as usize))..position + 1
    }

    pub(super) fn evaluate(
        &self,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
    ) -> Result<Tensor> {
        let (&[count, heads, size], &[groups, total, _]) = (queries.shape(), keys.shape()) else {
            unreachable!("the types have been checked")
        };
        ensure!(count <= total, "{count} queries cannot attend to {total} keys");
        let [all_queries, keys, values] = [queries, keys, values].map(Tensor::to_f64s);
        let mut results = Vec::with_capacity(all_queries.len());
        for (index, query) in all_queries.chunks(size).enumerate() {
            let first = index % heads / (heads / groups) * total;
            let seen = self.seen(total - count + index / heads).map(|key| (first + key) * size);
            let score = |at: usize| {
                query.iter().zip(&keys[at..]).map(|(q, k)| q * k).sum::<f64>()
                    * f64::from(self.scale)
            };
            let scores: Vec<f64> = seen.clone().map(score).collect();
            let greatest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let shares: Vec<f64> = scores.iter().map(|score| libm::exp(score - greatest)).collect();
            let sum: f64 = shares.iter().sum();
            results.extend((0..size).map(|feature| {
                let terms =
                    seen.clone().zip(&shares).map(|(at, share)| values[at + feature] * share);
                (terms.sum::<f64>() / sum) as f32
            }));
        }
        Ok(Tensor::from_slice(queries.shape(), &results))
    }
}
