//! The calibration data, and the model for its shapes.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use netkiln_driver::{Model, Port, Tensor, TensorExt};

use crate::arguments::ModelArguments;
use crate::arrays;

/// The inputs of one call, in order.
pub type Sample = Vec<Tensor>;

/// What the axis of samples is to the model.
#[derive(Clone, Copy)]
enum FirstAxis {
    /// The inputs' own first axis, with a batch of one.
    Batch,
    /// One more before the inputs' own.
    Extra,
}

pub fn load(arguments: &ModelArguments, calibration: &Path) -> Result<(Model, Vec<Sample>)> {
    let arrays = arrays::read_npz(calibration)?;
    let count = count(&arrays)?;
    let model_for = |axis: FirstAxis| -> Result<(Model, FirstAxis)> {
        let mut options = arguments.options()?;
        for (name, array) in &arrays {
            options = options.sample(name, row(array, 0, axis)?);
        }
        Ok((Model::load(&arguments.model, &options)?, axis))
    };
    let (model, axis) = model_for(FirstAxis::Batch)
        .or_else(|error| model_for(FirstAxis::Extra).map_err(|_| error))?;
    let array_for = |port: &Port| {
        let named = arrays.iter().find(|(name, _)| *name == port.name);
        named.map(|(_, array)| array).with_context(|| format!("it has no array `{}`", port.name))
    };
    let ordered = model.signature().inputs.iter().map(array_for).collect::<Result<Vec<_>>>()?;
    let sample = |index: usize| ordered.iter().map(|array| row(array, index, axis)).collect();
    Ok((model, (0..count).map(sample).collect::<netkiln_driver::Result<_>>()?))
}

/// How many samples there are, if each array has as many and all are finite.
fn count(arrays: &[(String, Tensor)]) -> Result<usize> {
    let (first_name, first) = arrays.first().context("it has no arrays")?;
    let count = first.shape().first().copied().unwrap_or(0);
    for (name, array) in arrays {
        let (shape, view) = (array.shape(), array.view());
        ensure!(!view.is_empty(), "`{name}` is empty");
        ensure!(
            shape.first() == Some(&count),
            "`{name}` has the shape {shape:?}, but `{first_name}` has {count} samples"
        );
        if let Some(at) = view.scalars().position(|value| !value.as_f64().is_finite()) {
            bail!("`{name}` is not finite in sample {}", at / (view.len() / count));
        }
    }
    Ok(count)
}

fn row(array: &Tensor, index: usize, axis: FirstAxis) -> netkiln_driver::Result<Tensor> {
    let (inner, bytes) = (&array.shape()[1..], array.as_bytes().len() / array.shape()[0]);
    let shape = match axis {
        FirstAxis::Batch => &[&[1], inner].concat(),
        FirstAxis::Extra => inner,
    };
    Tensor::from_bytes(array.dtype(), shape, array.as_bytes()[index * bytes..][..bytes].to_vec())
}
