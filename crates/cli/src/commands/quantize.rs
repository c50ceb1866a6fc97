//! `netkiln quantize`

mod language;
mod probes;
mod report;
mod samples;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use netkiln_driver::BuildOptions;
use netkiln_graph as graph;
use netkiln_import::language::is_language_model;
use netkiln_optimize::{narrow_tables, quantize};

use self::report::{Layer, Report};
use crate::arguments::ModelArguments;
use crate::table;

/// Make a model's products, convolutions and tables 8-bit, by calibrating on sample inputs
#[derive(Args)]
#[command(
    after_help = "Example:\n  netkiln quantize model.onnx --calibration samples.npz -o small.kiln"
)]
pub struct Quantize {
    /// An array for each input, with the samples along its first axis. A language model needs none
    #[arg(long, value_name = "SAMPLES.npz")]
    calibration: Option<PathBuf>,
    /// The .kiln file to write, or for a language model the .gguf file
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Leave the layers whose names match in float: '*/head/*'
    #[arg(long, value_name = "PATTERN")]
    skip: Vec<globset::Glob>,
    /// Measure what this many layers cost the outputs, from those with the greatest own error. Each
    /// takes a build
    #[arg(long, value_name = "N", default_value_t = 16)]
    try_layers: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArguments,
}

impl Quantize {
    pub fn run(self) -> Result<()> {
        if is_language_model(&self.model.model) {
            ensure!(
                self.calibration.is_none() && self.skip.is_empty(),
                "a language model is quantized whole and without samples; \
                 choose its width with --weights"
            );
            return language::quantize(
                &self.model.model,
                &self.model.options()?,
                &self.output,
                self.json,
            );
        }
        let Some(calibration) = &self.calibration else {
            let message = "--calibration <SAMPLES.npz> is required, except for a language model\n";
            clap::Error::raw(clap::error::ErrorKind::MissingRequiredArgument, message).exit()
        };
        ensure!(
            self.output.extension().is_some_and(|extension| extension == "kiln"),
            "-o must name a .kiln file, which `build` then takes"
        );
        let (model, samples) = samples::load(&self.model, calibration)
            .with_context(|| format!("with the calibration data {}", calibration.display()))?;
        let graph = model.graph();
        let layers = self.layers(graph)?;
        let ranges = probes::calibrate(graph, &layers, &samples)?;
        let quantized =
            narrow_tables(&quantize::quantize(graph, &ranges)?, &|origin| !self.skips(origin))?;
        let errors = probes::output_errors(graph, &quantized, &samples)?;
        netkiln_driver::Model::from_graph(quantized).build(&self.output, &BuildOptions::new())?;

        let own = layers.into_iter().zip(probes::own_errors(graph, &ranges, &samples)?);
        let mut layers: Vec<Layer> =
            own.map(|((value, name), error)| Layer { value, name, error, cost: None }).collect();
        layers.sort_by(|a, b| b.error.total_cmp(&a.error));
        let tried: Vec<_> = layers.iter().take(self.try_layers).map(|layer| layer.value).collect();
        layers
            .iter_mut()
            .zip(probes::costs(graph, &ranges, &tried, &samples)?)
            .for_each(|(layer, cost)| layer.cost = Some(cost));
        layers[..tried.len()]
            .sort_by(|a, b| b.cost.unwrap_or(0.0).total_cmp(&a.cost.unwrap_or(0.0)));
        let outputs = graph.outputs.iter().map(|port| port.name.clone()).zip(errors).collect();
        let report = Report { samples: samples.len(), outputs, layers };
        Ok(if self.json { table::print_json(&report.as_json()) } else { report.print() }?)
    }

    fn skips(&self, origin: &graph::Origin) -> bool {
        self.skip.iter().any(|pattern| matches(pattern, origin))
    }

    /// The layers to quantize, by result and by name.
    fn layers(&self, graph: &graph::Model) -> Result<Vec<(graph::Value, String)>> {
        let mut layers = quantize::layers(graph);
        let tables =
            graph.graph.nodes.iter().filter(|node| node.op == graph::Op::Gather { axis: 0 });
        let origins: Vec<_> =
            layers.iter().map(|layer| layer.1).chain(tables.map(|node| &node.origin)).collect();
        for pattern in &self.skip {
            let is_of_use = origins.iter().any(|origin| matches(pattern, origin));
            ensure!(is_of_use, "--skip {pattern} matches no layer that would be quantized");
        }
        layers.retain(|layer| !self.skips(layer.1));
        ensure!(
            !layers.is_empty(),
            "the model has no product or convolution with float weights left to quantize"
        );
        let name = |origin: &graph::Origin| {
            origin.sources().first().map_or_else(String::new, |source| source.name.to_string())
        };
        Ok(layers.into_iter().map(|(value, origin)| (value, name(origin))).collect())
    }
}

fn matches(pattern: &globset::Glob, origin: &graph::Origin) -> bool {
    let matcher = pattern.compile_matcher();
    origin.sources().iter().any(|source| matcher.is_match(&*source.name))
}
