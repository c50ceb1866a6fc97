//! Matrix products and convolutions.

use super::elementwise::common_shape;
use super::window::Taps;
use crate::tensor::advance;
use crate::{DType, Element, Result, Tensor, Type, Window, ensure, invalid};

fn result_dtype(a: &Type, b: &Type) -> Result<DType> {
    match (a.dtype, b.dtype) {
        (DType::I16, DType::I8 | DType::I16) | (DType::I8 | DType::U8, DType::I8) => Ok(DType::I32),
        (DType::F32 | DType::F64 | DType::I32 | DType::I64, other) if other == a.dtype => Ok(other),
        _ => Err(invalid!("the element types of {a} and {b} cannot be contracted")),
    }
}

pub(super) fn infer_matmul(a: &Type, b: &Type) -> Result<Type> {
    let ([a_batch @ .., m, k], [b_batch @ .., depth, n]) = (&a.shape[..], &b.shape[..]) else {
        return Err(invalid!("{a} and {b} are not both matrices"));
    };
    ensure!(k == depth, "{a} cannot be multiplied by {b}");
    let mut shape = common_shape(&[a_batch, b_batch])?;
    shape.extend([m.clone(), n.clone()]);
    Ok(Type { dtype: result_dtype(a, b)?, shape })
}

pub(super) fn infer_conv(
    x: &Type,
    w: &Type,
    window: &Window,
    groups: usize,
    transposed: bool,
) -> Result<Type> {
    let ([_, .., channels], [kernel @ .., group_channels, outputs]) = (&x.shape[..], &w.shape[..])
    else {
        return Err(invalid!("{x} cannot be convolved with {w}"));
    };
    let fits = *channels == group_channels * groups
        && outputs.exact_div(&groups.into()).is_some()
        && groups > 0;
    ensure!(
        fits,
        "{channels} channels in {groups} groups do not fit weights from {group_channels} to \
         {outputs}"
    );
    Ok(Type {
        dtype: result_dtype(x, w)?,
        shape: window.output_shape(x, kernel, outputs, transposed)?,
    })
}

/// The type that sums are kept in: f64 for floats, and a wrapping i64 for integers.
trait Sum: Element + Default {
    fn plus_product(self, a: Self, b: Self) -> Self;
}

impl Sum for f64 {
    fn plus_product(self, a: f64, b: f64) -> f64 {
        self + a * b
    }
}

impl Sum for i64 {
    fn plus_product(self, a: i64, b: i64) -> i64 {
        self.wrapping_add(a.wrapping_mul(b))
    }
}

/// Adds `vector` times a matrix, whose rows start `stride` apart, to `sums`.
fn accumulate<T: Sum>(sums: &mut [T], vector: &[T], matrix: &[T], stride: usize) {
    for (row, &factor) in vector.iter().enumerate() {
        for (sum, &weight) in sums.iter_mut().zip(&matrix[row * stride..]) {
            *sum = sum.plus_product(factor, weight);
        }
    }
}

fn narrowed<T: Sum>(sums: Vec<T>, dtype: DType, shape: &[usize]) -> Tensor {
    Tensor::from_scalars(dtype, shape, sums.into_iter().map(|sum| sum.to_scalar().cast(dtype)))
}

pub(super) fn matmul(a: &Tensor, b: &Tensor, dtype: DType, shape: &[usize]) -> Tensor {
    if dtype.is_float() {
        narrowed(matmul_sums::<f64>(a, b, shape), dtype, shape)
    } else {
        narrowed(matmul_sums::<i64>(a, b, shape), dtype, shape)
    }
}

fn matmul_sums<T: Sum>(a: &Tensor, b: &Tensor, shape: &[usize]) -> Vec<T> {
    let batch = &shape[..shape.len() - 2];
    let (m, k, n) = (shape[batch.len()], b.shape()[batch.len()], shape[batch.len() + 1]);
    let left = a.broadcast(&[batch, &[m, k]].concat()).to_vec::<T>();
    let right = b.broadcast(&[batch, &[k, n]].concat()).to_vec::<T>();
    let mut sums = vec![T::default(); shape.iter().product()];
    for (row, sums) in sums.chunks_mut(n).enumerate() {
        accumulate(sums, &left[row * k..][..k], &right[row / m * k * n..], n);
    }
    sums
}

pub(super) fn conv(
    x: &Tensor,
    w: &Tensor,
    taps: &Taps,
    groups: usize,
    dtype: DType,
    shape: &[usize],
) -> Tensor {
    if dtype.is_float() {
        narrowed(conv_sums::<f64>(x, w, taps, groups, shape), dtype, shape)
    } else {
        narrowed(conv_sums::<i64>(x, w, taps, groups, shape), dtype, shape)
    }
}

fn conv_sums<T: Sum>(
    x: &Tensor,
    w: &Tensor,
    taps: &Taps,
    groups: usize,
    shape: &[usize],
) -> Vec<T> {
    let kernel = &w.shape()[..shape.len() - 2];
    let (depth, outputs) = (w.shape()[kernel.len()], w.shape()[kernel.len() + 1]);
    let (input, weights) = (x.to_vec::<T>(), w.to_vec::<T>());
    let mut sums = vec![T::default(); shape.iter().product()];
    let mut position = vec![0; shape.len() - 1];
    for sums in sums.chunks_mut(outputs).filter(|_| depth > 0) {
        for (tap, pixel) in taps.at(&position, kernel) {
            for (group, sums) in sums.chunks_mut(outputs / groups).enumerate() {
                let matrix = &weights[tap * depth * outputs + group * sums.len()..];
                accumulate(
                    sums,
                    &input[(pixel * groups + group) * depth..][..depth],
                    matrix,
                    outputs,
                );
            }
        }
        advance(&mut position, shape);
    }
    sums
}
