//! The ops that read a matrix of [`Blocks`].

use super::index::{check_index_type, checked_index};
use crate::{Blocks, DType, Result, Tensor, Type, ensure};

/// `[m, depth]` times the transpose of `weights`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BlockProduct {
    pub weights: Blocks,
    /// Whether each run of [`BlockProduct::ROUNDED`] inputs is first rounded to whole multiples of
    /// 1/127 of its greatest magnitude, so that bytes can be multiplied. The weights are then
    /// quantized ones.
    pub rounds: bool,
}

impl BlockProduct {
    pub const ROUNDED: usize = 32;

    /// A run is taken to reach this far from zero, so that its reciprocal is finite.
    pub const LEAST_MAGNITUDE: f32 = 1e-30;

    pub(super) fn infer(&self, x: &Type) -> Result<Type> {
        let (format, depth) = (self.weights.format(), self.weights.depth());
        ensure!(
            x.dtype == DType::F32 && x.rank() == 2 && x.shape[1] == depth.into(),
            "{x} cannot be multiplied by rows of {depth} weights"
        );
        ensure!(!self.rounds || format.coding().is_some(), "a product by {format} does not round");
        Ok(x.with_shape(vec![x.shape[0].clone(), self.weights.rows().into()]))
    }

    pub(super) fn evaluate(&self, x: &Tensor, shape: &[usize]) -> Tensor {
        let mut x = x.to_vec::<f32>();
        for run in x.chunks_mut(Self::ROUNDED).filter(|_| self.rounds) {
            let magnitudes = run.iter().map(|x| x.abs()).chain([Self::LEAST_MAGNITUDE]);
            let greatest = magnitudes.max_by(f32::total_cmp).unwrap_or_default();
            let (step, inverse) = (greatest * (1.0 / 127.0), 127.0 / greatest);
            run.iter_mut().for_each(|x| *x = (*x * inverse).round_ties_even() * step);
        }
        let mut sums = vec![0f32; shape[0] * shape[1]];
        for (column, weights) in self.weights.decode_rows().enumerate() {
            for (row, x) in x.chunks(weights.len()).enumerate() {
                let products = x.iter().zip(&weights).map(|(&x, &w)| f64::from(x) * f64::from(w));
                sums[row * shape[1] + column] = products.sum::<f64>() as f32;
            }
        }
        Tensor::from_slice(shape, &sums)
    }
}

pub(super) fn infer_rows(table: &Blocks, indices: &Type) -> Result<Type> {
    check_index_type(indices)?;
    ensure!(indices.rank() == 1, "rows are picked by a vector, not by {indices}");
    Ok(Type::new(DType::F32, [indices.shape[0].clone(), table.depth().into()]))
}

pub(super) fn rows(table: &Blocks, indices: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let row = |index| checked_index(index, table.rows()).map(|row| table.decode_row(row));
    let rows = indices.scalars().map(row).collect::<Result<Vec<_>>>()?;
    Ok(Tensor::from_slice(shape, &rows.concat()))
}
