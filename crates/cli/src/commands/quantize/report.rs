//! What `quantize` says of the accuracy that was lost.

use netkiln_graph as graph;
use serde_json::{Value, json};

use super::probes::OutputError;
use crate::table;

/// How many layers are listed as text.
const LISTED: usize = 5;

pub struct Layer {
    pub value: graph::Value,
    pub name: String,
    /// In its own result.
    pub error: f64,
    /// In the worst channel of the outputs, if that was measured.
    pub cost: Option<f64>,
}

pub struct Report {
    pub samples: usize,
    pub outputs: Vec<(String, OutputError)>,
    /// Worst first.
    pub layers: Vec<Layer>,
}

fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

impl Report {
    pub fn as_json(&self) -> Value {
        let channel = |&(axis, index, error): &(usize, usize, f64)| {
            json!({
                "axis": axis, "index": index, "error": error,
            })
        };
        let output = |(name, error): &(String, OutputError)| {
            let worst: Value = error.worst.iter().map(channel).collect();
            json!({ "name": name, "error": error.whole, "worst_channels": worst })
        };
        let layer =
            |layer: &Layer| json!({ "name": layer.name, "error": layer.error, "cost": layer.cost });
        let [outputs, layers]: [Value; 2] =
            [self.outputs.iter().map(output).collect(), self.layers.iter().map(layer).collect()];
        json!({ "samples": self.samples, "outputs": outputs, "layers": layers })
    }

    pub fn print(&self) -> std::io::Result<()> {
        let output = |(name, error): &(String, OutputError)| {
            let channel = |&(axis, index, error): &(usize, usize, f64)| {
                format!("{} at {index} of axis {axis}", percent(error))
            };
            vec![
                name.clone(),
                percent(error.whole),
                Vec::from_iter(error.worst.iter().map(channel)).join(", "),
            ]
        };
        let layer = |layer: &Layer| {
            vec![
                table::tail(&layer.name, 64),
                layer.cost.map(percent).unwrap_or_default(),
                percent(layer.error),
            ]
        };
        table::line(&format!(
            "Quantized {} layers on {} samples.",
            self.layers.len(),
            self.samples
        ))?;
        table::line("")?;
        table::print(
            &["~output", ">error", "worst channel"],
            &Vec::from_iter(self.outputs.iter().map(output)),
        )?;
        table::line("")?;
        let headings = ["layer (--skip leaves it in float)", ">cost to the outputs", ">own error"];
        table::print(&headings, &Vec::from_iter(self.layers.iter().take(LISTED).map(layer)))
    }
}
