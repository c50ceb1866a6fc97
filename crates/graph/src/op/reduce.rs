//! Ops that work along whole axes.

use super::{arithmetic, widened};
use crate::named_enum::named_enum;
use crate::{Binary, DType, Dim, Result, Scalar, Tensor, Type, ensure, inverse_order};

named_enum! {
    /// How many elements become one.
    Reduction {
        Sum "sum",
        Product "product",
        Max "max",
        Min "min",
    }
}

impl Reduction {
    /// The function that joins two elements.
    pub fn binary(self) -> Binary {
        match self {
            Reduction::Sum => Binary::Add,
            Reduction::Product => Binary::Mul,
            Reduction::Max => Binary::Max,
            Reduction::Min => Binary::Min,
        }
    }

    /// The result for no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            Reduction::Sum => Scalar::from_i64(dtype, 0),
            Reduction::Product => Scalar::from_i64(dtype, 1),
            Reduction::Max if dtype == DType::Bool => Scalar::from_i64(dtype, 0),
            Reduction::Max => Scalar::from_f64(dtype, f64::NEG_INFINITY),
            Reduction::Min => Scalar::from_f64(dtype, f64::INFINITY),
        }
    }

    pub(super) fn fold(self, dtype: DType, elements: impl Iterator<Item = Scalar>) -> Scalar {
        elements
            .fold(widened(self.identity(dtype)), |total, x| self.binary().apply(total, widened(x)))
            .cast(dtype)
    }
}

fn check_axes(x: &Type, axes: &[usize]) -> Result<()> {
    ensure!(axes.is_sorted_by(|a, b| a < b), "the axes {axes:?} repeat or do not ascend");
    axes.iter().try_for_each(|&axis| x.extent(axis).map(drop))
}

pub(super) fn infer_reduce(x: &Type, kind: Reduction, axes: &[usize]) -> Result<Type> {
    check_axes(x, axes)?;
    ensure!(kind.binary().accepts(x.dtype), "{x} has no {}", kind.name());
    let mut result = x.clone();
    axes.iter().for_each(|&axis| result.shape[axis] = Dim::ONE);
    Ok(result)
}

pub(super) fn infer_cumulative(x: &Type, kind: Reduction, axis: usize) -> Result<Type> {
    infer_reduce(x, kind, &[axis])?;
    Ok(x.clone())
}

pub(super) fn infer_argsort(x: &Type) -> Result<Type> {
    x.extent(0)?;
    Ok(x.with_dtype(DType::I64))
}

pub(super) fn infer_norm(x: &Type, axes: &[usize]) -> Result<Type> {
    check_axes(x, axes)?;
    ensure!(x.dtype.is_float(), "only floats can be normalized, not {x}");
    Ok(x.clone())
}

/// The order that puts `axes` last.
fn order_with_last(rank: usize, axes: &[usize]) -> Vec<usize> {
    (0..rank).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect()
}

/// Replaces each row of a tensor that is not empty, where a row runs along all of `axes`.
fn map_rows(
    x: &Tensor,
    axes: &[usize],
    dtype: DType,
    f: impl Fn(&[Scalar]) -> Vec<Scalar>,
) -> Tensor {
    let order = order_with_last(x.shape().len(), axes);
    let rows = x.transposed(&order);
    let elements: Vec<Scalar> = rows.scalars().collect();
    let length = axes.iter().map(|&axis| x.shape()[axis]).product();
    Tensor::from_scalars(dtype, rows.shape(), elements.chunks(length).flat_map(f))
        .transposed(&inverse_order(&order))
}

fn map_float_rows(x: &Tensor, axes: &[usize], f: impl Fn(&mut [f64])) -> Tensor {
    map_rows(x, axes, x.dtype(), |row| {
        let mut row: Vec<f64> = row.iter().map(|element| element.as_f64()).collect();
        f(&mut row);
        row.into_iter().map(|element| Scalar::from_f64(x.dtype(), element)).collect()
    })
}

pub(super) fn reduce(x: &Tensor, kind: Reduction, axes: &[usize], shape: &[usize]) -> Tensor {
    let rows = x.transposed(&order_with_last(shape.len(), axes));
    let length = axes.iter().map(|&axis| x.shape()[axis]).product();
    let mut elements = rows.scalars();
    Tensor::from_fn(x.dtype(), shape, |_| kind.fold(x.dtype(), elements.by_ref().take(length)))
}

pub(super) fn cumulative(x: &Tensor, kind: Reduction, axis: usize) -> Tensor {
    map_rows(x, &[axis], x.dtype(), |row| {
        let mut total = widened(kind.identity(x.dtype()));
        let step = |&element| {
            total = kind.binary().apply(total, widened(element));
            total.cast(x.dtype())
        };
        row.iter().map(step).collect()
    })
}

pub(super) fn argsort(x: &Tensor, descending: bool) -> Tensor {
    map_rows(x, &[x.shape().len() - 1], DType::I64, |row| {
        let mut positions: Vec<usize> = (0..row.len()).collect();
        positions.sort_by(|&i, &j| {
            let (a, b) = if descending { (row[j], row[i]) } else { (row[i], row[j]) };
            arithmetic::order(a, b).unwrap_or_else(|| a.as_f64().is_nan().cmp(&b.as_f64().is_nan()))
        });
        positions
            .into_iter()
            .map(|position| Scalar::from_i64(DType::I64, position as i64))
            .collect()
    })
}

pub(super) fn softmax(x: &Tensor, axis: usize) -> Tensor {
    map_float_rows(x, &[axis], |row| {
        let greatest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        row.iter_mut().for_each(|x| *x = libm::exp(*x - greatest));
        let sum: f64 = row.iter().sum();
        row.iter_mut().for_each(|x| *x /= sum);
    })
}

pub(super) fn normalize(x: &Tensor, axes: &[usize], epsilon: f32, subtract_mean: bool) -> Tensor {
    map_float_rows(x, axes, |row| {
        let count = row.len() as f64;
        let mean = if subtract_mean { row.iter().sum::<f64>() / count } else { 0.0 };
        let variance = row.iter().map(|x| (x - mean) * (x - mean)).sum::<f64>() / count;
        let deviation = (variance + f64::from(epsilon)).sqrt();
        row.iter_mut().for_each(|x| *x = (*x - mean) / deviation);
    })
}
