//! `netkiln explain --fallback`

use std::path::{Path, PathBuf};

use anstyle::Style;
use anyhow::Result;
use clap::{Args, ValueEnum};
use netkiln_import::{self as import, Cuts, Part};
use serde_json::{Value, json};

use crate::table;

#[derive(Clone, Copy, ValueEnum)]
enum Runtime {
    Onnxruntime,
}

#[derive(Args)]
pub struct FallbackArguments {
    /// Show the clusters that Python's `load(fallback=..)` compiles, and the reason for each cut
    #[arg(long, value_name = "RUNTIME", conflicts_with = "node")]
    fallback: Option<Runtime>,
    /// Leave the nodes whose name or operator matches to that runtime
    #[arg(long, value_name = "PATTERN", requires = "fallback")]
    keep_out: Vec<String>,
}

impl FallbackArguments {
    pub fn is_given(&self) -> bool {
        self.fallback.is_some()
    }

    pub fn explain(self, model: &Path, definitions: &[PathBuf], as_json: bool) -> Result<()> {
        let mut cuts = Cuts { kept_out: self.keep_out, ..Cuts::default() };
        cuts.operators.definitions = import::Definition::read_all(definitions)?;
        let parts = import::partition(import::read_file(model)?, &cuts)?;
        if as_json {
            return Ok(table::print_json(
                &json!({ "clusters": parts.iter().map(Part::as_json).collect::<Value>() }),
            )?);
        }
        for (number, part) in (1..).zip(&parts) {
            let runner = if part.is_compiled { "Netkiln" } else { "ONNX Runtime" };
            let (inputs, outputs) = (part.inputs.join(", "), part.outputs.join(", "));
            table::paragraph(
                0,
                table::BOLD,
                &format!("{number}. {runner}, from {inputs} to {outputs}"),
            )?;
            for nodes in part.nodes.chunk_by(|a, b| a.why == b.why) {
                let names: Vec<String> =
                    nodes.iter().map(|node| format!("{} ({})", node.name, node.operator)).collect();
                let why = nodes[0].why.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
                table::paragraph(4, Style::new(), &(names.join(", ") + &why))?;
            }
        }
        Ok(())
    }
}
