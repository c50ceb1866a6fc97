//! One operator's inputs, options and outputs, as its translation sees them.

use netkiln_graph::{Builder, DType, Dim, Expr, compose, ensure, resolve_axis};
use planus::TableRead;

use super::quantized::Coding;
use super::schema::{Operator, TensorInfo};
use super::scope::{Item, Scope};
use crate::interface::{Interface, MAX_LIST};
use crate::{Error, Result};

pub(super) struct Call<'s, 'b> {
    pub scope: &'s Scope<'s, 'b>,
    pub operator: &'b Operator<'b>,
    pub builder: &'b Builder,
    /// Which part of its complex inputs a linear operator is being translated for.
    pub part: Option<usize>,
}

pub(super) const UNLIMITED: (f64, f64) = (f64::NEG_INFINITY, f64::INFINITY);

/// A fused activation.
#[derive(Clone, Copy)]
pub(super) enum Activation {
    Clamp((f64, f64)),
    Tanh,
}

impl Activation {
    pub const NONE: Activation = Activation::Clamp(UNLIMITED);

    pub fn apply(self, x: Expr) -> Expr {
        match self {
            Activation::Clamp((low, high)) => {
                let x = if low.is_finite() { x.max(low) } else { x };
                if high.is_finite() { x.min(high) } else { x }
            }
            Activation::Tanh => x.tanh(),
        }
    }
}

impl<'b> Call<'_, 'b> {
    pub fn interface(&self) -> &'b Interface<'b> {
        self.scope.importer.interface
    }

    pub fn count(&self) -> usize {
        self.operator.inputs.len()
    }

    pub fn has(&self, input: usize) -> bool {
        matches!(self.operator.inputs.get(input), Some(Some(_)))
    }

    pub fn tensor(&self, input: usize) -> Result<usize> {
        self.operator
            .inputs
            .get(input)
            .copied()
            .flatten()
            .ok_or_else(|| Error::Malformed(format!("it lacks input {input}")))
    }

    pub fn coding(&self, input: usize) -> Result<Option<Coding<'b>>> {
        Coding::of(&self.scope.graph.tensors[self.tensor(input)?])
    }

    pub fn output(&self, output: usize) -> Result<&'b TensorInfo<'b>> {
        let tensor = self
            .operator
            .outputs
            .get(output)
            .ok_or_else(|| Error::Malformed(format!("it lacks output {output}")))?;
        Ok(&self.scope.graph.tensors[*tensor])
    }

    pub fn output_dtype(&self, output: usize) -> Result<DType> {
        let info = self.output(output)?;
        info.part_dtype().filter(|_| self.part.is_some()).map_or_else(|| info.dtype(), Ok)
    }

    pub fn item(&self, input: usize) -> Result<Item<'b>> {
        self.scope.get(self.tensor(input)?)
    }

    /// An input as it is held: in steps, if it is quantized.
    pub fn held(&self, input: usize) -> Result<Expr<'b>> {
        match self.item(input)? {
            Item::Tensor(x) => Ok(x),
            Item::Complex(parts) => self
                .part
                .map(|part| parts[part])
                .ok_or_else(|| Error::Unsupported("a complex input".to_owned())),
            Item::Resource(_) => {
                Err(Error::Malformed(format!("its input {input} is a resource, not a tensor")))
            }
        }
    }

    /// An input's integers as the file means them, whatever they stand for.
    pub fn stored(&self, input: usize) -> Result<Expr<'b>> {
        match (self.scope.constant(self.tensor(input)?)?, self.coding(input)?) {
            (Some(constant), _) => Ok(constant),
            (None, Some(coding)) => Ok(coding.release(self.held(input)?)),
            (None, None) => self.held(input),
        }
    }

    /// An input's real values.
    pub fn real(&self, input: usize) -> Result<Expr<'b>> {
        let Some(coding) = self.coding(input)? else { return self.held(input) };
        Ok(match self.scope.constant(self.tensor(input)?)?.filter(|_| coding.dtype.bits() <= 16) {
            // Weights keep the codes that the file has, which their steps would not.
            Some(stored) => {
                compose::dequantize(stored, coding.scale(stored), coding.zero_point(stored))
            }
            None => coding.real(self.held(input)?),
        })
    }

    pub fn optional_real(&self, input: usize) -> Result<Option<Expr<'b>>> {
        self.has(input).then(|| self.real(input)).transpose()
    }

    /// An input held as the first output is, for operators that only move or pick elements.
    pub fn moved(&self, input: usize) -> Result<Expr<'b>> {
        match (self.coding(input)?, Coding::of(self.output(0)?)?) {
            (from, to)
                if from == to && from.is_none_or(|from| from.quantization.axis.is_none()) =>
            {
                self.held(input)
            }
            (Some(_), None) if !self.output_dtype(0)?.is_float() => self.stored(input),
            (None, Some(to)) if self.held(input)?.dtype() == to.dtype => {
                Ok(to.hold(self.held(input)?))
            }
            (_, Some(to)) if to.quantization.axis.is_some() => {
                Err(Error::Unsupported("moving values that are quantized by channel".into()))
            }
            _ => self.finish(0, self.real(input)?, Activation::NONE),
        }
    }

    /// Real values as an output holds them, after an activation.
    pub fn finish(&self, output: usize, y: Expr<'b>, activation: Activation) -> Result<Expr<'b>> {
        Ok(match (Coding::of(self.output(output)?)?, activation) {
            (Some(coding), Activation::Clamp(limits)) => {
                coding.round(y.cast(DType::F32) * coding.scale(y).recip(), limits)
            }
            (Some(_), Activation::Tanh) => self.finish(output, y.tanh(), Activation::NONE)?,
            (None, _) => activation.apply(y).cast(self.output_dtype(output)?),
        })
    }

    /// `y`, which is held as the first output is, after the activation that an option names.
    pub fn activate(&self, y: Expr<'b>, field: usize) -> Result<Expr<'b>> {
        match Coding::of(self.output(0)?)? {
            Some(coding) if self.option::<i8>(field)? != 0 => {
                self.finish(0, coding.real(y), self.activation(field)?)
            }
            _ => Ok(self.activation(field)?.apply(y)),
        }
    }

    pub fn option<T: TableRead<'b> + Default>(&self, field: usize) -> Result<T> {
        self.operator.options.get(field)
    }

    /// An option that must be at least one. `default` stands in for an absent one.
    pub fn positive(&self, field: usize, default: i32) -> Result<usize> {
        let value = self.operator.options.optional(field)?.unwrap_or(default);
        ensure!(value > 0, "a stride, size or count is {value}");
        Ok(value as usize)
    }

    pub fn activation(&self, field: usize) -> Result<Activation> {
        Ok(match self.option::<i8>(field)? {
            0 => Activation::NONE,
            1 => Activation::Clamp((0.0, f64::INFINITY)),
            2 => Activation::Clamp((-1.0, 1.0)),
            3 => Activation::Clamp((0.0, 6.0)),
            4 => Activation::Tanh,
            other => {
                return Err(Error::Unsupported(format!("the fused activation number {other}")));
            }
        })
    }

    /// An input that must be constant, as integers.
    pub fn integers(&self, input: usize, what: &str) -> Result<Vec<i64>> {
        let tensor = self.interface().constant(self.stored(input)?, what)?;
        ensure!(tensor.len() <= MAX_LIST, "{what} has {} elements", tensor.len());
        Ok(tensor.scalars().map(|value| value.as_i64()).collect())
    }

    /// An input that names axes of `x`, in rising order and each once.
    pub fn axes(&self, input: usize, x: Expr) -> Result<Vec<usize>> {
        let axes =
            self.integers(input, "the axes")?.into_iter().map(|axis| resolve_axis(axis, x.rank()));
        Ok(axes.collect::<Result<std::collections::BTreeSet<_>, _>>()?.into_iter().collect())
    }

    pub fn axis(&self, input: usize, rank: usize) -> Result<usize> {
        match self.integers(input, "the axis")?[..] {
            [axis] => Ok(resolve_axis(axis, rank)?),
            _ => Err(Error::Malformed("the axis is not one number".to_owned())),
        }
    }

    pub fn sizes(&self, input: usize, role: &str, least: i64) -> Result<Vec<Dim>> {
        self.interface().sizes(self.stored(input)?, role, least)
    }
}
