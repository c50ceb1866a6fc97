//! Ops that work along whole axes.

use super::{arithmetic, named_enum, widened};
use crate::{Binary, DType, Dim, Expr, Result, Scalar, Tensor, Type, compose, ensure, inverse_order};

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
        elements.fold(widened(self.identity(dtype)), |total, x| self.binary().apply(total, widened(x))).cast(dtype)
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
fn map_rows(x: &Tensor, axes: &[usize], dtype: DType, f: impl Fn(&[Scalar]) -> Vec<Scalar>) -> Tensor {
    let order = order_with_last(x.shape().len(), axes);
    let rows = x.transposed(&order);
    let elements: Vec<Scalar> = rows.scalars().collect();
    let length = axes.iter().map(|&axis| x.shape()[axis]).product();
    Tensor::from_scalars(dtype, rows.shape(), elements.chunks(length).flat_map(f)).transposed(&inverse_order(&order))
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
        positions.into_iter().map(|position| Scalar::from_i64(DType::I64, position as i64)).collect()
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

/// One where `x` is zero, and zero elsewhere.
pub(super) fn is_zero(x: Expr) -> Expr {
    x.equal(0.0).cast(x.dtype())
}

pub(super) fn without_zeros(x: Expr) -> Expr {
    x.not_equal(0.0).select(x, 1.0)
}

/// The product of the factors other than `x`, from that of all which are not zero and the count of those which are.
pub(super) fn product_of_others<'b>(x: Expr<'b>, product: Expr<'b>, zeros: Expr<'b>) -> Expr<'b> {
    zeros.equal(is_zero(x)).select(product / without_zeros(x), 0.0)
}

/// Here and below, `y` is the result for `x`, and `g` is its cotangent. Elements that tie share it equally.
pub(super) fn reduce_gradient<'b>([x, y, g]: [Expr<'b>; 3], kind: Reduction, axes: &[usize]) -> Expr<'b> {
    match kind {
        Reduction::Sum => g.broadcast_to(&x.shape()),
        Reduction::Product => g * product_of_others(x, without_zeros(x).reduce(kind, axes), is_zero(x).sum(axes)),
        Reduction::Max | Reduction::Min => x.equal(y).select(g / x.equal(y).cast(g.dtype()).sum(axes), 0.0),
    }
}

pub(super) fn cumulative_gradient<'b>([x, y, g]: [Expr<'b>; 3], kind: Reduction, axis: usize) -> Expr<'b> {
    let sum_of_later = |x: Expr<'b>| x.reverse(axis).cumulative(Reduction::Sum, axis).reverse(axis);
    match kind {
        Reduction::Sum => sum_of_later(g),
        Reduction::Product => {
            // Past the first zero, every product that a factor is in has another that is zero.
            let zeros = is_zero(x).cumulative(Reduction::Sum, axis);
            let is_first_zero = x.equal(0.0) & zeros.equal(1.0);
            let without_it = is_first_zero.select(x.like(1.0), x).cumulative(kind, axis);
            is_first_zero.select(sum_of_later(g * without_it), sum_of_later(g * y) / without_zeros(x))
        }
        Reduction::Max | Reduction::Min => {
            let sources = x.equal(y).select(compose::positions_along(x, axis), 0).cumulative(Reduction::Max, axis);
            let zeros = g.builder().full(g.dtype(), &g.shape(), 0.0);
            compose::scatter_elements(zeros, axis, sources, g, Some(Binary::Add))
        }
    }
}

pub(super) fn softmax_gradient<'b>([_, y, g]: [Expr<'b>; 3], axis: usize) -> Expr<'b> {
    y * (g - (g * y).sum(&[axis]))
}

pub(super) fn normalize_gradient<'b>([x, y, g]: [Expr<'b>; 3], axes: &[usize], epsilon: f32, centre: bool) -> Expr<'b> {
    let centred = |x: Expr<'b>| if centre { x - x.mean(axes) } else { x };
    let variance = (centred(x) * centred(x)).mean(axes);
    (centred(g) - y * (g * y).mean(axes)) * (variance + f64::from(epsilon)).sqrt().recip()
}
