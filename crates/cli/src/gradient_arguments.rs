//! The model options that add gradients, a loss and training.

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, ValueEnum};
use netkiln_driver::{Loss, ModelOptions, Optimizer};

const HEADING: &str = "Gradients and training";

#[derive(Args)]
#[command(group(ArgGroup::new("objective").multiple(true).args(["grad_of", "loss"])))]
pub struct GradientArguments {
    /// The output whose sum is differentiated. Give one for all of --wrt, or one for each [default:
    /// the loss]
    #[arg(long, value_name = "OUTPUT", requires = "wrt", help_heading = HEADING)]
    grad_of: Vec<String>,
    /// Add the output grad/TENSOR, for an input, a weight or any other tensor
    #[arg(long, value_name = "TENSOR", requires = "objective", help_heading = HEADING)]
    wrt: Vec<String>,
    /// Weight OUTPUT by a further input, cotangent/OUTPUT, before it is summed
    #[arg(long, requires = "wrt", help_heading = HEADING)]
    cotangent: bool,
    /// Add the input `label` and the output `loss`
    #[arg(long, value_name = "KIND", help_heading = HEADING)]
    loss: Option<LossKind>,
    /// Make the matching weights variables, which each call updates
    #[arg(long, value_name = "PATTERN", requires = "loss", help_heading = HEADING)]
    train: Vec<String>,
    /// How they are updated [default: sgd]
    #[arg(long, value_name = "KIND", requires = "train", help_heading = HEADING)]
    optimizer: Option<OptimizerKind>,
    /// Fix the learning rate [default: the input `learning_rate`]
    #[arg(long, value_name = "RATE", requires = "train", help_heading = HEADING)]
    learning_rate: Option<f32>,
}

#[derive(Clone, Copy, ValueEnum)]
enum LossKind {
    SoftmaxCrossEntropy,
    Mse,
}

#[derive(Clone, Copy, ValueEnum)]
enum OptimizerKind {
    Sgd,
    Adam,
}

impl GradientArguments {
    /// Each of the other flags requires one of these.
    pub fn are_given(&self) -> bool {
        !self.wrt.is_empty() || self.loss.is_some()
    }

    pub fn options(&self) -> Result<ModelOptions> {
        let (outputs, tensors) = (self.grad_of.len(), self.wrt.len());
        ensure!(
            outputs <= 1 || outputs == tensors,
            "give one --grad-of for all of --wrt, or one for each"
        );
        let mut options = ModelOptions::new().cotangents(self.cotangent);
        let outputs =
            self.grad_of.iter().map(String::as_str).cycle().chain(std::iter::repeat("loss"));
        options = outputs
            .zip(&self.wrt)
            .fold(options, |options, (output, tensor)| options.gradient(output, tensor));
        options = match self.loss {
            None => options,
            Some(LossKind::SoftmaxCrossEntropy) => options.loss(Loss::SoftmaxCrossEntropy),
            Some(LossKind::Mse) => options.loss(Loss::MeanSquaredError),
        };
        options = match self.optimizer {
            None | Some(OptimizerKind::Sgd) => options.optimizer(Optimizer::Sgd),
            Some(OptimizerKind::Adam) => options.optimizer(Optimizer::Adam),
        };
        options = self.train.iter().fold(options, |options, pattern| options.train(pattern));
        Ok(self.learning_rate.into_iter().fold(options, ModelOptions::learning_rate))
    }
}
