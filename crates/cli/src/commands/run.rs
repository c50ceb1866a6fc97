//! `netkiln run`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use netkiln_driver::{Tensor, TensorExt};
use serde_json::json;

use crate::inputs::{Missing, RunArguments};
use crate::{arrays, table};

/// The most elements of an output that are printed as text.
const SHOWN: usize = 12;

/// Run a built library once, or a model that is compiled for this CPU and the given inputs
#[derive(Args)]
#[command(
    after_help = "Example:\n  netkiln run model.onnx --input image=cat.npy --outputs out.npz"
)]
pub struct Run {
    /// Where to write the outputs, keyed by name. Without it they are printed
    #[arg(long, value_name = "OUT.npz")]
    outputs: Option<PathBuf>,
    /// Print the outputs whole, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    run: RunArguments,
}

impl Run {
    pub fn run(self) -> Result<()> {
        let (signature, values) = self.run.with_library(Missing::Refuse, |library, inputs| {
            let mut session = library.session(self.run.threads.into())?;
            Ok((library.signature().clone(), session.run(inputs)?))
        })?;
        let outputs: Vec<(&str, &Tensor)> =
            signature.outputs.iter().map(|port| port.name.as_str()).zip(&values).collect();
        if let Some(path) = &self.outputs {
            arrays::write_npz(path, &outputs)?;
        }
        if self.json {
            table::print_json(
                &json!({ "outputs": outputs.iter().map(as_json).collect::<Vec<_>>() }),
            )?;
        } else if self.outputs.is_none() {
            table::print(
                &["~output", "type", "values"],
                &outputs.iter().map(as_row).collect::<Vec<_>>(),
            )?;
        }
        Ok(())
    }
}

fn as_json(&(name, tensor): &(&str, &Tensor)) -> serde_json::Value {
    // JSON has no infinity or NaN, so those stay text.
    let number = |text: String| text.parse().unwrap_or(serde_json::Value::String(text));
    let values: Vec<_> = tensor.view().scalars().map(|value| number(value.to_string())).collect();
    json!({
        "name": name,
        "dtype": tensor.dtype().numpy_name(),
        "shape": tensor.shape(),
        "values": values,
    })
}

fn as_row(&(name, tensor): &(&str, &Tensor)) -> Vec<String> {
    let text = |value: netkiln_graph::Scalar| match value.as_f64().abs() {
        _ if !tensor.dtype().is_float() => value.to_string(),
        size if size >= 1e5 => format!("{:.3e}", value.as_f64()),
        _ => format!("{:.4}", value.as_f64()),
    };
    let view = tensor.view();
    let shown: Vec<String> = view
        .scalars()
        .take(SHOWN)
        .map(text)
        .chain((view.len() > SHOWN).then(|| "…".into()))
        .collect();
    vec![
        name.to_owned(),
        format!("{}{:?}", tensor.dtype().numpy_name(), tensor.shape()),
        shown.join(" "),
    ]
}
