//! How to read a model.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use netkiln_optimize::gradient;
use serde::{Deserialize, Serialize};

use crate::Tensor;

/// The length of one axis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Extent {
    /// The same in every call.
    Fixed(usize),
    /// The name of a dimension. In a signature also an expression of dimensions, or `?` where the
    /// data decides.
    Named(String),
}

impl std::fmt::Display for Extent {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Extent::Fixed(extent) => extent.fmt(f),
            Extent::Named(name) => name.fmt(f),
        }
    }
}

/// What float weights can be narrowed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Weights {
    /// Half precision.
    F16,
    /// Bytes, with a scale for each output channel.
    Int8,
    /// Four bits, with a scale for each block of up to 32.
    Int4,
}

/// How far an output is from its label, as a mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// The label is an `i64`: the right class along the output's last axis.
    SoftmaxCrossEntropy,
    /// The label has the output's type and shape.
    MeanSquaredError,
}

/// How each call updates the weights that are trained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Optimizer {
    /// A step against the gradient.
    Sgd,
    /// With decays of 0.9 and 0.999, and an epsilon of 1e-8.
    Adam,
}

/// Choices about a model's inputs, outputs and sizes. The defaults take it as its file declares it.
#[derive(Clone, Debug, Default)]
pub struct ModelOptions {
    pub(crate) import: netkiln_import::Options,
    pub(crate) narrow: Option<netkiln_optimize::Narrow>,
    pub(crate) derivation: gradient::Derivation,
    pub(crate) trained: Vec<String>,
    pub(crate) definitions: Vec<PathBuf>,
    pub(crate) config: Option<PathBuf>,
}

impl ModelOptions {
    /// The defaults.
    pub fn new() -> ModelOptions {
        ModelOptions::default()
    }

    /// Gives an input its shape, in place of the declared one.
    pub fn shape(mut self, input: &str, shape: impl IntoIterator<Item = Extent>) -> ModelOptions {
        let extent = |extent| match extent {
            Extent::Fixed(extent) => netkiln_import::Extent::Fixed(extent),
            Extent::Named(name) => netkiln_import::Extent::Named(name),
        };
        self.import.shapes.insert(input.to_owned(), shape.into_iter().map(extent).collect());
        self
    }

    /// Leaves a named dimension free between bounds, or fixes it if they are equal. A dimension
    /// that is given none is free without bounds, and one that ends at `i64::MAX` has only the
    /// lower one.
    pub fn dim(mut self, name: &str, bounds: RangeInclusive<i64>) -> ModelOptions {
        self.import.dims.insert(name.to_owned(), bounds);
        self
    }

    /// Turns an input into a constant. It leaves the signature.
    ///
    /// An `i64`, `f64` or `bool` of no axes is a plain number, and takes the input's type and
    /// shape.
    pub fn constant(mut self, input: &str, value: Tensor) -> ModelOptions {
        self.import.consts.insert(input.to_owned(), value.0);
        self
    }

    /// Makes any tensor an input. Inputs that are then unused go.
    pub fn feed(mut self, tensor: &str) -> ModelOptions {
        self.import.feeds.push(tensor.to_owned());
        self
    }

    /// Makes a tensor an output. Once this is used, only such tensors are.
    pub fn fetch(mut self, tensor: &str) -> ModelOptions {
        self.import.fetches.push(tensor.to_owned());
        self
    }

    /// Turns an output and an input into one variable, which is zeros at first and persists from
    /// call to call.
    pub fn state(mut self, output: &str, input: &str) -> ModelOptions {
        self.import.states.push((output.to_owned(), input.to_owned()));
        self
    }

    /// Stores float weights in fewer bits. The arithmetic stays in floats.
    pub fn weights(mut self, width: Weights) -> ModelOptions {
        self.narrow = Some(match width {
            Weights::F16 => netkiln_optimize::Narrow::F16,
            Weights::Int8 => netkiln_optimize::Narrow::Int8,
            Weights::Int4 => netkiln_optimize::Narrow::Int4,
        });
        self
    }

    /// Adds the output `grad/TENSOR`: the gradient of the sum of `output` with respect to any
    /// tensor of floats.
    pub fn gradient(mut self, output: &str, tensor: &str) -> ModelOptions {
        self.derivation.gradients.push((output.to_owned(), tensor.to_owned()));
        self
    }

    /// Whether each differentiated output is weighted by an input, `cotangent/OUTPUT`, before it is
    /// summed.
    pub fn cotangents(mut self, are_inputs: bool) -> ModelOptions {
        self.derivation.takes_cotangents = are_inputs;
        self
    }

    /// Adds the input `label` and the output `loss` to a model that has one output.
    pub fn loss(mut self, loss: Loss) -> ModelOptions {
        self.derivation.loss = Some(match loss {
            Loss::SoftmaxCrossEntropy => gradient::Loss::SoftmaxCrossEntropy,
            Loss::MeanSquaredError => gradient::Loss::MeanSquaredError,
        });
        self
    }

    /// Makes the weights whose names match a glob into variables, which each call updates to lower
    /// the loss.
    pub fn train(mut self, pattern: &str) -> ModelOptions {
        self.trained.push(pattern.to_owned());
        self
    }

    /// Chooses how weights are trained. The default is [`Optimizer::Sgd`].
    pub fn optimizer(mut self, optimizer: Optimizer) -> ModelOptions {
        self.derivation.optimizer = match optimizer {
            Optimizer::Sgd => gradient::Optimizer::Sgd,
            Optimizer::Adam => gradient::Optimizer::Adam,
        };
        self
    }

    /// Fixes the learning rate. Otherwise it is the input `learning_rate`, and a call with zero
    /// changes nothing.
    pub fn learning_rate(mut self, rate: f32) -> ModelOptions {
        self.derivation.learning_rate = Some(rate);
        self
    }

    /// Defines an operator by a `.kiln` file that composes it from others.
    pub fn define_operator(mut self, file: impl Into<PathBuf>) -> ModelOptions {
        self.definitions.push(file.into());
        self
    }

    /// Leaves an operator to a C function, which the header declares and the library's user links.
    pub fn extern_operator(mut self, operator: &str) -> ModelOptions {
        self.import.operators.externs.push(operator.to_owned());
        self
    }

    /// Takes a GraphDef's inputs, outputs and variables from a configuration file of tfcompile.
    pub fn config(mut self, file: impl Into<PathBuf>) -> ModelOptions {
        self.config = Some(file.into());
        self
    }

    /// Lets the files that a model names be links into this folder. Otherwise they must lie in the
    /// model's own.
    pub fn allow_folder(mut self, folder: impl Into<PathBuf>) -> ModelOptions {
        self.import.allowed_folders.push(folder.into());
        self
    }

    /// Chooses among a model's entry points.
    pub fn signature(mut self, key: &str) -> ModelOptions {
        self.import.signature = Some(key.to_owned());
        self
    }

    /// Specializes the model for an input like this one. If its values decide a shape, it becomes a
    /// constant.
    pub fn sample(mut self, input: &str, value: Tensor) -> ModelOptions {
        self.import.samples.insert(input.to_owned(), value.0);
        self
    }
}
