//! `netkiln quantize`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressIterator, ProgressStyle};
use netkiln::unstable::optimize::quantize::{self, Ranges};
use netkiln::unstable::{self, graph};
use netkiln::{BuildOptions, Model, Session, Tensor};
use serde_json::json;

use crate::arguments::ModelArguments;
use crate::{arrays, table};

/// How many layers are listed as text.
const LISTED: usize = 5;

/// Make a model's products and convolutions 8-bit, by calibrating on sample inputs
#[derive(Args)]
#[command(after_help = "Example:\n  netkiln quantize model.onnx --calibration samples.npz -o small.kiln")]
pub struct Quantize {
    /// An array for each input, with the samples along its first axis
    #[arg(long, value_name = "SAMPLES.npz")]
    calibration: PathBuf,
    /// The .kiln file to write
    #[arg(short, long, value_name = "OUT.kiln")]
    output: PathBuf,
    /// Leave the layers whose names match in float: '*/head/*'
    #[arg(long, value_name = "PATTERN")]
    skip: Vec<globset::Glob>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArguments,
}

/// Sums of the squares of an error, and of what it is an error in.
#[derive(Clone, Copy, Default)]
struct Noise([f64; 2]);

impl Noise {
    fn add(&mut self, error: f64, signal: f64) {
        self.0 = [self.0[0] + error, self.0[1] + signal];
    }

    fn share(self) -> f64 {
        (self.0[0] / self.0[1].max(f64::MIN_POSITIVE)).sqrt()
    }
}

fn session(graph: &graph::Model) -> Result<Session> {
    let threads = std::thread::available_parallelism().map_or(1, |threads| threads.get().min(8));
    Ok(unstable::model(graph.clone()).compile(&BuildOptions::new())?.session(threads)?)
}

fn progress<'a>(samples: &'a [Vec<Tensor>], task: &'static str) -> Result<impl Iterator<Item = &'a Vec<Tensor>>> {
    let style = ProgressStyle::with_template("{msg:12} {bar:40} {pos}/{len}")?;
    Ok(samples.iter().progress_with(ProgressBar::new(samples.len() as u64).with_style(style).with_message(task)))
}

impl Quantize {
    pub fn run(self) -> Result<()> {
        ensure!(
            self.output.extension().is_some_and(|extension| extension == "kiln"),
            "-o must name a .kiln file, which `build` then takes"
        );
        let (model, samples) =
            self.load().with_context(|| format!("with the calibration data {}", self.calibration.display()))?;
        let graph = unstable::graph_of(&model);
        let layers = self.layers(graph)?;
        let ranges = calibrate(graph, &layers, &samples)?;
        let quantized = quantize::quantize(graph, &ranges)?;
        let [by_output, by_layer] = measure(graph, &quantized, &ranges, &samples)?;
        unstable::model(quantized).build(&self.output, &BuildOptions::new())?;

        let outputs: Vec<_> = graph.outputs.iter().map(|port| port.name.clone()).zip(by_output).collect();
        let mut layers: Vec<_> = layers.into_iter().map(|(_, name)| name).zip(by_layer).collect();
        layers.sort_by(|a, b| b.1.total_cmp(&a.1));
        if self.json {
            let listed = |rows: &[(String, f64)]| {
                rows.iter().map(|(name, error)| json!({ "name": name, "error": error })).collect::<Vec<_>>()
            };
            return Ok(table::print_json(
                &json!({ "samples": samples.len(), "outputs": listed(&outputs), "layers": listed(&layers) }),
            )?);
        }
        let rows = |rows: &[(String, f64)]| {
            rows.iter()
                .map(|(name, error)| vec![table::tail(name, 64), format!("{:.2}%", 100.0 * error)])
                .collect::<Vec<_>>()
        };
        writeln!(std::io::stdout(), "Quantized {} layers on {} samples.\n", layers.len(), samples.len())?;
        table::print(&["output", ">error"], &rows(&outputs))?;
        writeln!(std::io::stdout())?;
        Ok(table::print(
            &["layer (--skip leaves it in float)", ">own error"],
            &rows(&layers[..layers.len().min(LISTED)]),
        )?)
    }

    /// The model for the samples' shapes, and each sample's inputs in order.
    fn load(&self) -> Result<(Model, Vec<Vec<Tensor>>)> {
        let arrays = arrays::read_npz(&self.calibration)?;
        let count = arrays.first().and_then(|(_, array)| array.shape().first().copied()).unwrap_or(0);
        ensure!(!arrays.is_empty(), "it has no arrays");
        for (name, array) in &arrays {
            ensure!(!array.as_bytes().is_empty(), "`{name}` is empty");
            ensure!(
                array.shape().first() == Some(&count),
                "`{name}` has the shape {:?}, but `{}` has {count} samples",
                array.shape(),
                arrays[0].0
            );
            if let Some(at) = unstable::view_of(array).scalars().position(|value| !value.as_f64().is_finite()) {
                bail!("`{name}` is not finite in sample {}", at / (unstable::view_of(array).len() / count));
            }
        }
        // The samples' axis is either the inputs' own first axis, with a batch of one, or one more before it.
        let sample = |array: &Tensor, index: usize, batched: bool| {
            let (shape, bytes) = ([&[1], &array.shape()[1..]].concat(), array.as_bytes().len() / count);
            Tensor::from_bytes(
                array.dtype(),
                &shape[usize::from(!batched)..],
                array.as_bytes()[index * bytes..][..bytes].to_vec(),
            )
        };
        let load = |batched: bool| -> Result<(Model, bool)> {
            let mut options = self.model.options()?;
            for (name, array) in &arrays {
                options = options.sample(name, sample(array, 0, batched)?);
            }
            Ok((Model::load(&self.model.model, &options)?, batched))
        };
        let (model, batched) = load(true).or_else(|error| load(false).map_err(|_| error))?;
        let array = |port: &netkiln::Port| {
            arrays
                .iter()
                .find(|(name, _)| *name == port.name)
                .with_context(|| format!("it has no array `{}`", port.name))
        };
        let ordered = model.signature().inputs.iter().map(array).collect::<Result<Vec<_>>>()?;
        let inputs = |index: usize| ordered.iter().map(|(_, array)| sample(array, index, batched)).collect();
        Ok((model, (0..count).map(inputs).collect::<netkiln::Result<_>>()?))
    }

    /// The layers to quantize, by result and by name.
    fn layers(&self, graph: &graph::Model) -> Result<Vec<(graph::Value, String)>> {
        let all = quantize::layers(graph);
        let mut kept = all.clone();
        for pattern in &self.skip {
            let matcher = pattern.compile_matcher();
            let matches = |layer: &(graph::Value, &graph::Origin)| {
                layer.1.sources().iter().any(|source| matcher.is_match(&*source.name))
            };
            ensure!(all.iter().any(matches), "--skip {pattern} matches no layer that would be quantized");
            kept.retain(|layer| !matches(layer));
        }
        ensure!(!kept.is_empty(), "the model has no product or convolution with float weights left to quantize");
        let name = |origin: &graph::Origin| {
            origin.sources().first().map_or_else(String::new, |source| source.name.to_string())
        };
        Ok(kept.into_iter().map(|(value, origin)| (value, name(origin))).collect())
    }
}

fn calibrate(graph: &graph::Model, layers: &[(graph::Value, String)], samples: &[Vec<Tensor>]) -> Result<Ranges> {
    let values: Vec<graph::Value> = layers.iter().map(|layer| layer.0).collect();
    let (mut probe, mut ranges) = (session(&quantize::range_probe(graph, &values)?)?, Ranges::new());
    for (index, sample) in progress(samples, "calibrating")?.enumerate() {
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

/// The relative error of each output, and that which each layer adds by itself.
fn measure(
    graph: &graph::Model,
    quantized: &graph::Model,
    ranges: &Ranges,
    samples: &[Vec<Tensor>],
) -> Result<[Vec<f64>; 2]> {
    let (mut exact, mut rounded, mut probe) =
        (session(graph)?, session(quantized)?, session(&quantize::error_probe(graph, ranges)?)?);
    let (mut outputs, mut layers) = (vec![Noise::default(); graph.outputs.len()], vec![Noise::default(); ranges.len()]);
    for sample in progress(samples, "measuring")? {
        for ((noise, wanted), got) in outputs.iter_mut().zip(exact.run(sample)?).zip(rounded.run(sample)?) {
            wanted
                .to_vec::<f64>()
                .iter()
                .zip(got.to_vec::<f64>())
                .for_each(|(wanted, got)| noise.add((got - wanted).powi(2), wanted.powi(2)));
        }
        layers
            .iter_mut()
            .zip(probe.run(sample)?[0].to_vec::<f64>().as_chunks().0)
            .for_each(|(noise, &[error, signal])| noise.add(error, signal));
    }
    Ok([outputs, layers].map(|all| all.into_iter().map(Noise::share).collect()))
}
