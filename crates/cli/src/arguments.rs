//! The flags that several commands share.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, ValueEnum};
use netkiln_driver::{
    BuildOptions, Device, Extent, Model, ModelOptions, Precision, Target, Tensor, Weights,
};

use crate::gradient_arguments::GradientArguments;
use crate::{arrays, pins};

/// What is proposed for a size that only the user can bound.
const SUGGESTED_BOUND: i64 = 1024;

#[derive(Args)]
pub struct ModelArguments {
    /// An ONNX, TFLite, GraphDef, GGUF or .kiln file, or a SavedModel or Hugging Face folder
    pub model: PathBuf,
    /// An input's shape, in numbers or names of dimensions: x=1,3,48,width
    #[arg(long, value_name = "INPUT=SHAPE", value_parser = shape, help_heading = "Model options")]
    shape: Vec<(String, Vec<Extent>)>,
    /// Fix a named dimension (seq=128), or give it bounds (seq=1..512). It is free without bounds
    /// otherwise
    #[arg(long, value_name = "NAME=SIZE", value_parser = bounds, help_heading = "Model options")]
    dim: Vec<(String, RangeInclusive<i64>)>,
    /// Turn an input into a constant: a number, true, false or a .npy file
    #[arg(long = "const", value_name = "INPUT=VALUE", value_parser = named_file)]
    #[arg(help_heading = "Model options")]
    constant: Vec<(String, PathBuf)>,
    /// Make any tensor an input
    #[arg(long, value_name = "TENSOR", help_heading = "Model options")]
    feed: Vec<String>,
    /// Make these tensors, and only these, the outputs
    #[arg(long, value_name = "TENSOR", help_heading = "Model options")]
    fetch: Vec<String>,
    /// Keep an output in the context, as an input's value for the next call
    #[arg(long, value_name = "OUTPUT=INPUT", value_parser = name_pair)]
    #[arg(help_heading = "Model options")]
    state: Vec<(String, String)>,
    /// Store float weights in fewer bits
    #[arg(long, value_name = "WIDTH", help_heading = "Model options")]
    weights: Option<Width>,
    /// Which of the model's entry points to take [default: serving_default]
    #[arg(long, value_name = "KEY", help_heading = "Model options")]
    signature: Option<String>,
    /// Take a GraphDef's feeds, fetches and variables from tfcompile's configuration
    #[arg(long, value_name = "FILE.pbtxt", help_heading = "Model options")]
    config: Option<PathBuf>,
    /// Let the model's external data be links into this folder
    #[arg(long, value_name = "FOLDER", help_heading = "Model options")]
    allow_folder: Vec<PathBuf>,
    /// Define an operator by composing others
    #[arg(long = "ops", value_name = "FILE.kiln", help_heading = "Model options")]
    pub definitions: Vec<PathBuf>,
    /// Leave an operator to a C function, which the header declares
    #[arg(long = "extern", value_name = "OP", help_heading = "Model options")]
    externs: Vec<String>,
    #[command(flatten)]
    gradients: GradientArguments,
}

#[derive(Clone, Copy, ValueEnum)]
enum Width {
    F16,
    Int8,
    Int4,
}

impl ModelArguments {
    pub fn options(&self) -> Result<ModelOptions> {
        let mut options = self.gradients.options()?;
        for (input, value) in &self.constant {
            options = options.constant(input, number_or_array(value)?);
        }
        options = self.allow_folder.iter().fold(options, ModelOptions::allow_folder);
        options = match self.weights {
            None => options,
            Some(Width::F16) => options.weights(Weights::F16),
            Some(Width::Int8) => options.weights(Weights::Int8),
            Some(Width::Int4) => options.weights(Weights::Int4),
        };
        options = self
            .shape
            .iter()
            .fold(options, |options, (input, shape)| options.shape(input, shape.clone()));
        options = self
            .dim
            .iter()
            .fold(options, |options, (name, bounds)| options.dim(name, bounds.clone()));
        options = self.feed.iter().fold(options, |options, tensor| options.feed(tensor));
        options = self.fetch.iter().fold(options, |options, tensor| options.fetch(tensor));
        options = self
            .state
            .iter()
            .fold(options, |options, (output, input)| options.state(output, input));
        options = self.config.iter().fold(options, ModelOptions::config);
        options = self.definitions.iter().fold(options, ModelOptions::define_operator);
        options = self
            .externs
            .iter()
            .fold(options, |options, operator| options.extern_operator(operator));
        Ok(self.signature.iter().fold(options, |options, key| options.signature(key)))
    }

    pub fn has_options(&self) -> bool {
        let lists = [
            self.shape.len(),
            self.dim.len(),
            self.constant.len(),
            self.feed.len(),
            self.fetch.len(),
        ];
        let more = [self.state.len(), self.definitions.len(), self.externs.len()];
        let singles = [self.weights.is_some(), self.signature.is_some(), self.config.is_some()];
        lists.iter().chain(&more).any(|&count| count > 0)
            || singles.contains(&true)
            || self.gradients.are_given()
    }

    pub fn load(&self) -> Result<Model> {
        let (mut options, mut missing) = (self.options()?, Vec::new());
        // One attempt finds one dimension, so each is given a bound in order to find the next.
        let loaded = loop {
            match Model::load(&self.model, &options) {
                Err(netkiln_driver::Error::Unbounded(name)) if !missing.contains(&name) => {
                    options = options.dim(&name, 0..=SUGGESTED_BOUND);
                    missing.push(name);
                }
                loaded => break loaded,
            }
        };
        let flags: Vec<String> =
            missing.iter().map(|name| format!("--dim {name}=0..{SUGGESTED_BOUND}")).collect();
        anyhow::ensure!(
            flags.is_empty(),
            "the data decides sizes that have no bound; give the most that each can be, such as {}",
            flags.join(" ")
        );
        let model = loaded?;
        model
            .warnings()
            .iter()
            .for_each(|warning| eprintln!("warning: {}", crate::table::printable(warning)));
        Ok(model)
    }
}

fn number_or_array(value: &Path) -> Result<Tensor> {
    let text = value.to_str().filter(|_| !value.is_file()).unwrap_or_default();
    Ok(match (text.parse::<i64>(), text.parse::<f64>(), text.parse::<bool>()) {
        (Ok(whole), ..) => Tensor::from_slice(&[], &[whole])?,
        (_, Ok(real), _) => Tensor::from_slice(&[], &[real])?,
        (.., Ok(truth)) => Tensor::from_slice(&[], &[truth])?,
        _ => arrays::read_npy(value)?,
    })
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Goal {
    Speed,
    /// Keep weights at their original size
    Size,
}

#[derive(Args)]
pub struct CodeArguments {
    /// What to favour where the two pull apart
    #[arg(long, value_name = "GOAL", default_value = "speed")]
    optimize: Goal,
    /// Override the cost model for matching nodes: direct, winograd2, winograd4, winograd6,
    /// sparse, strassen, plain, panel1 to panel4, unchained, cpu or gpu
    #[arg(long, value_name = "PATTERN=CHOICE", value_parser = pinned)]
    pin: Vec<(String, String)>,
    /// Read such pins from a file, which `netkiln tune` writes. Those of --pin come after them
    #[arg(long, value_name = "FILE")]
    pins: Vec<PathBuf>,
    #[command(flatten)]
    pub on: DeviceArguments,
}

impl CodeArguments {
    pub fn are_given(&self) -> bool {
        let is_default = (self.on.device, self.on.precision) == Default::default();
        self.optimize != Goal::Speed || !self.pin.is_empty() || !self.pins.is_empty() || !is_default
    }

    pub fn options(&self) -> netkiln_driver::Result<BuildOptions> {
        let options = self.on.options().optimize_for_size(self.optimize == Goal::Size);
        let read: Vec<_> =
            self.pins.iter().map(|file| pins::read(file)).collect::<Result<_, _>>()?;
        let all = read.iter().flatten().chain(&self.pin);
        Ok(all.fold(options, |options, (pattern, choice)| options.pin(pattern, choice)))
    }
}

#[derive(Args)]
pub struct DeviceArguments {
    /// What to compute on: cpu, gpu, or gpu,cpu to fall back where there is no GPU
    #[arg(long, value_name = "DEVICE", default_value = "cpu")]
    pub device: Device,
    /// The floats that products may multiply: f32, or f16 or bf16
    #[arg(long, value_name = "TYPE", default_value = "f32")]
    precision: Precision,
}

impl DeviceArguments {
    pub fn options(&self) -> BuildOptions {
        BuildOptions::new().device(self.device).precision(self.precision)
    }
}

#[derive(Args)]
pub struct GpuArgument {
    /// Which GPU to run on, by the number that `netkiln devices` gives it [default: the best]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    gpu: Option<u16>,
}

impl GpuArgument {
    pub fn number(&self) -> u16 {
        self.gpu.unwrap_or(0)
    }
}

#[derive(Args)]
pub struct TargetArguments {
    /// The system to build for, as Rust spells it [default: this one]
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    /// The level of CPU to build for, several with commas between, or `native` [default: all,
    /// chosen at init]
    #[arg(long, value_name = "LEVEL")]
    cpu: Option<String>,
    /// The family of CPU to tune for, which `netkiln targets` lists [default: each level's own]
    #[arg(long, value_name = "PROFILE")]
    tune: Option<String>,
}

impl TargetArguments {
    pub fn target(&self) -> Result<Target> {
        let target = Target::new(self.target.as_deref(), self.cpu.as_deref())?;
        Ok(self.tune.iter().try_fold(target, |target, profile| target.tuned(profile))?)
    }
}

/// A tensor's name may hold `=`, so it ends at the last one.
fn split(text: &str) -> Result<(String, &str), String> {
    text.rsplit_once('=')
        .map(|(name, value)| (name.to_owned(), value))
        .ok_or_else(|| "it has no `=`".to_owned())
}

fn pinned(text: &str) -> Result<(String, String), String> {
    split(text).map(|(pattern, choice)| (pattern, choice.to_owned()))
}

pub fn named_file(text: &str) -> Result<(String, PathBuf), String> {
    split(text).map(|(name, file)| (name, file.into()))
}

fn name_pair(text: &str) -> Result<(String, String), String> {
    split(text).map(|(output, input)| (output, input.to_owned()))
}

fn shape(text: &str) -> Result<(String, Vec<Extent>), String> {
    let (name, extents) = split(text)?;
    let extent = |text: &str| match text.parse() {
        Ok(fixed) => Ok(Extent::Fixed(fixed)),
        Err(_) if text.starts_with(|c: char| c.is_alphabetic() || c == '_') => {
            Ok(Extent::Named(text.to_owned()))
        }
        Err(_) => Err(format!(
            "`{text}` is neither a size nor the name of a dimension; write a shape as 1,3,224,224"
        )),
    };
    Ok((name, extents.split_terminator(',').map(str::trim).map(extent).collect::<Result<_, _>>()?))
}

fn bounds(text: &str) -> Result<(String, RangeInclusive<i64>), String> {
    let (name, value) = split(text)?;
    let (least, greatest) = value.split_once("..").unwrap_or((value, value));
    let size = |text: &str| text.trim().parse().ok().filter(|&size: &i64| size >= 0);
    match (size(least), if greatest.is_empty() { Some(i64::MAX) } else { size(greatest) }) {
        (Some(least), Some(greatest)) if least <= greatest => Ok((name, least..=greatest)),
        _ => Err("give a size such as 128, or rising bounds such as 1..512 or 1..".to_owned()),
    }
}
