//! Quantized tensors.
//!
//! Between operators, one of up to 16 bits is held as *steps*: the stored integer less its zero
//! point, in an `i16`. That is what integer products take, zero is what pads it, and a layer's
//! epilogue can write it directly.

use netkiln_graph::{DType, Expr, Quantization, Tensor, compose};

use super::schema::TensorInfo;
use crate::{Error, Result};

/// How a tensor's integers stand for real numbers.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Coding<'a> {
    pub dtype: DType,
    pub quantization: &'a Quantization,
}

impl<'a> Coding<'a> {
    pub fn of(info: &'a TensorInfo) -> Result<Option<Coding<'a>>> {
        if info.blocks.is_some() && info.data.is_none() {
            return Err(Error::Unsupported(format!(
                "`{}`, which is quantized by blocks and no constant,",
                info.name
            )));
        }
        let Some(quantization) = &info.quantization else { return Ok(None) };
        let dtype = info.dtype()?;
        // Converters leave scales on some indices and shapes, where they mean nothing.
        let is_coded = dtype.is_integer() && (dtype.bits() <= 16 || info.data.is_some());
        Ok((is_coded && quantization.scale.iter().any(|&scale| scale != 0.0))
            .then_some(Coding { dtype, quantization }))
    }

    fn along<'b>(self, values: Tensor, like: Expr<'b>) -> Expr<'b> {
        let values = like.builder().constant(values);
        match self.quantization.axis {
            // A bias names the axis that its channels have in the weights.
            Some(axis) if like.rank() > 1 => values.along(axis, like.rank()),
            Some(_) => values,
            None => values.reshape(&[]),
        }
    }

    /// The scales as a vector.
    pub fn scales(self) -> Tensor {
        Tensor::from_slice(&[self.quantization.scale.len()], &self.quantization.scale)
    }

    /// The scales, to broadcast against `like`.
    pub fn scale<'b>(self, like: Expr<'b>) -> Expr<'b> {
        self.along(self.scales(), like)
    }

    pub fn zero_point<'b>(self, like: Expr<'b>) -> Expr<'b> {
        let zero_point = &self.quantization.zero_point;
        self.along(Tensor::from_slice(&[zero_point.len()], zero_point), like)
    }

    /// The steps of stored integers.
    pub fn hold(self, stored: Expr) -> Expr {
        if self.dtype.bits() > 16 {
            stored
        } else {
            compose::centred(stored, self.zero_point(stored))
        }
    }

    /// The stored integers of steps.
    pub fn release(self, steps: Expr) -> Expr {
        (steps + self.zero_point(steps).cast(steps.dtype())).cast(self.dtype)
    }

    pub fn real(self, steps: Expr) -> Expr {
        steps.cast(DType::F32) * self.scale(steps)
    }

    /// The nearest steps to `x`, which is in units of the scale, within what the type and `limits`
    /// allow. The limits are real numbers.
    pub fn round<'b>(self, x: Expr<'b>, limits: (f64, f64)) -> Expr<'b> {
        let (least, greatest) = self.dtype.integer_range();
        let zero_point = self.zero_point(x).cast(DType::F32);
        let limit = |limit: f64| (x.like(limit) / self.scale(x)).round();
        let low = (x.like(least as f64) - zero_point).max(limit(limits.0));
        let high = (x.like(greatest as f64) - zero_point).min(limit(limits.1));
        x.round().clamp(low, high).cast(DType::I16)
    }
}
