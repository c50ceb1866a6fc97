//! Runs a model on its samples, to find the range of each layer's input and then the error that
//! rounding adds.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use netkiln_driver::{BuildOptions, Session, Tensor};
use netkiln_graph as graph;
use netkiln_optimize::quantize;
use netkiln_optimize::quantize::Ranges;

use super::samples::Sample;
use crate::progress;

/// How many samples each layer is tried on by itself.
const TRIAL_SAMPLES: usize = 8;

/// Sums of the squares of an error, and of what it is an error in.
#[derive(Clone, Copy, Default)]
struct Noise {
    error: f64,
    signal: f64,
}

impl Noise {
    fn add(&mut self, error: f64, signal: f64) {
        self.error += error;
        self.signal += signal;
    }

    fn share(self) -> f64 {
        (self.error / self.signal.max(f64::MIN_POSITIVE)).sqrt()
    }
}

fn session(graph: &graph::Model) -> Result<Session> {
    let threads = std::thread::available_parallelism().map_or(1, |threads| threads.get().min(8));
    Ok(netkiln_driver::Model::from_graph(graph.clone())
        .compile(&BuildOptions::new())?
        .session(threads)?)
}

pub fn calibrate(
    graph: &graph::Model,
    layers: &[(graph::Value, String)],
    samples: &[Sample],
) -> Result<Ranges> {
    let values: Vec<graph::Value> = layers.iter().map(|layer| layer.0).collect();
    let (mut probe, mut ranges) =
        (session(&quantize::range_probe(graph, &values)?)?, Ranges::new());
    for (index, sample) in progress::through("calibrating", samples).enumerate() {
        for ((value, name), &[least, greatest]) in
            layers.iter().zip(probe.run(sample)?[0].to_vec::<f32>().as_chunks().0)
        {
            ensure!(
                least > f32::NEG_INFINITY && greatest < f32::INFINITY,
                "sample {index} gives `{name}` an input that is not finite"
            );
            let range = ranges.entry(*value).or_default();
            *range = (range.0.min(least), range.1.max(greatest));
        }
    }
    Ok(ranges)
}

/// How far one output is off.
pub struct OutputError {
    pub whole: f64,
    /// The worst channel, as an axis, a position along it and its error. No file says which axis
    /// has the channels, so there is one for the second axis and one for the last.
    pub worst: Vec<(usize, usize, f64)>,
}

#[derive(Clone, Default)]
struct OutputNoise {
    whole: Noise,
    /// By axis, and then by position.
    channels: BTreeMap<usize, Vec<Noise>>,
}

impl OutputNoise {
    fn add(&mut self, wanted: &Tensor, got: &Tensor) {
        let pairs = wanted.to_vec::<f64>().into_iter().zip(got.to_vec::<f64>());
        let (squares, shape) = (
            Vec::from_iter(pairs.map(|(wanted, got)| ((got - wanted).powi(2), wanted.powi(2)))),
            wanted.shape(),
        );
        squares.iter().for_each(|&(error, signal)| self.whole.add(error, signal));
        for axis in (1..shape.len())
            .filter(|&axis| (axis == 1 || axis + 1 == shape.len()) && shape[axis] > 1)
        {
            let (channels, inner) = (
                self.channels.entry(axis).or_default(),
                shape[axis + 1..].iter().product::<usize>(),
            );
            channels.resize(channels.len().max(shape[axis]), Noise::default());
            for (at, &(error, signal)) in squares.iter().enumerate() {
                channels[at / inner % shape[axis]].add(error, signal);
            }
        }
    }

    fn error(&self) -> OutputError {
        let worst = |(&axis, channels): (&usize, &Vec<Noise>)| {
            let live = channels.iter().enumerate().filter(|(_, noise)| noise.signal > 0.0);
            live.map(|(position, noise)| (axis, position, noise.share()))
                .max_by(|a, b| a.2.total_cmp(&b.2))
        };
        OutputError {
            whole: self.whole.share(),
            worst: self.channels.iter().filter_map(worst).collect(),
        }
    }
}

pub fn output_errors(
    graph: &graph::Model,
    quantized: &graph::Model,
    samples: &[Sample],
) -> Result<Vec<OutputError>> {
    let (mut exact, mut rounded) = (session(graph)?, session(quantized)?);
    let mut outputs = vec![OutputNoise::default(); graph.outputs.len()];
    for sample in progress::through("measuring", samples) {
        for ((noise, wanted), got) in
            outputs.iter_mut().zip(exact.run(sample)?).zip(rounded.run(sample)?)
        {
            noise.add(&wanted, &got);
        }
    }
    Ok(outputs.iter().map(OutputNoise::error).collect())
}

/// The relative error that each layer adds to its own result, from exact inputs.
pub fn own_errors(graph: &graph::Model, ranges: &Ranges, samples: &[Sample]) -> Result<Vec<f64>> {
    let (mut probe, mut layers) =
        (session(&quantize::error_probe(graph, ranges)?)?, vec![Noise::default(); ranges.len()]);
    for sample in progress::through("probing", samples) {
        let sums = probe.run(sample)?[0].to_vec::<f64>();
        layers
            .iter_mut()
            .zip(sums.as_chunks().0)
            .for_each(|(noise, &[error, signal])| noise.add(error, signal));
    }
    Ok(layers.into_iter().map(Noise::share).collect())
}

/// For each of `layers`, the error of the worst channel of any output when that layer alone is
/// quantized.
pub fn costs(
    graph: &graph::Model,
    ranges: &Ranges,
    layers: &[graph::Value],
    samples: &[Sample],
) -> Result<Vec<f64>> {
    let (mut exact, samples) = (session(graph)?, &samples[..samples.len().min(TRIAL_SAMPLES)]);
    let wanted = samples
        .iter()
        .map(|sample| exact.run(sample))
        .collect::<netkiln_driver::Result<Vec<_>>>()?;
    let cost = |layer: &graph::Value| {
        let mut rounded =
            session(&quantize::quantize(graph, &Ranges::from([(*layer, ranges[layer])]))?)?;
        let mut outputs = vec![OutputNoise::default(); graph.outputs.len()];
        for (sample, wanted) in samples.iter().zip(&wanted) {
            outputs
                .iter_mut()
                .zip(wanted)
                .zip(rounded.run(sample)?)
                .for_each(|((noise, wanted), got)| noise.add(wanted, &got));
        }
        let worst = |error: OutputError| {
            error.worst.iter().map(|channel| channel.2).fold(error.whole, f64::max)
        };
        Ok(outputs.iter().map(OutputNoise::error).map(worst).fold(0.0, f64::max))
    };
    progress::through("trying layers", layers).map(cost).collect()
}
