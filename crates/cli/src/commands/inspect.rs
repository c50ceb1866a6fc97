//! `netkiln inspect`

mod report;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use netkiln_driver::{Error, Explanation, Frontend, ModelOptions, Signature};
use netkiln_graph as graph;
use netkiln_import as import;
use serde_json::{Value, json};

use self::report::{Report, census};
use crate::arguments::{CodeArguments, ModelArguments, TargetArguments};
use crate::draw::{self, Diagram};
use crate::{built, table};

/// The bound that a size which the data decides is given, if it needs one, in order to read the
/// model.
const OPEN_BOUND: i64 = 4093;

/// Show a model's inputs, outputs, operators, parameters and arithmetic, or a built library's
/// signature
#[derive(Args)]
#[command(after_help = "Examples:
  netkiln inspect model.onnx --draw model.svg
  netkiln inspect libmodel.so")]
pub struct Inspect {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write the graph to a .svg, .dot or .puml file
    #[arg(long, value_name = "FILE")]
    draw: Option<PathBuf>,
    /// Draw the kernels after fusion, and not the model's own nodes
    #[arg(long, requires = "draw")]
    fused: bool,
    #[command(flatten)]
    target: TargetArguments,
    #[command(flatten)]
    code: CodeArguments,
    #[command(flatten)]
    model: ModelArguments,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let report = if built::is_built(&self.model.model) {
            ensure!(self.draw.is_none(), "a library holds no graph; give --draw the model");
            Report { signature: json!(built::signature(&self.model.model)?), ..Report::default() }
        } else {
            self.survey()?
        };
        Ok(if self.json { table::print_json(&report.as_json()) } else { report.print() }?)
    }

    fn survey(&self) -> Result<Report> {
        let (path, mut options) = (&self.model.model, self.model.options()?);
        let mut by_data = Vec::new();
        let model = loop {
            match Frontend::new(&options).read(path) {
                Ok(model) => break model,
                Err(Error::Unbounded(name)) if !by_data.contains(&name) => {
                    options = options.dim(&name, 0..=OPEN_BOUND);
                    by_data.push(name);
                }
                // Only the importer's own error tells a damaged file from one that is beyond us.
                Err(error) => {
                    match import::load(path, &Frontend::new(&options).import_options()?) {
                        Err(cause) => return self.survey_declared(cause),
                        Ok(_) => return Err(error.into()),
                    }
                }
            }
        };
        let mut signature = netkiln_driver::Model::from_graph(model.clone()).signature();
        let open = signature.dims.iter().filter(|dim| dim.bound().is_none());
        let open: Vec<String> = open.map(|dim| dim.name.clone()).chain(by_data).collect();
        if let Some(path) = &self.draw {
            draw::write(&self.diagram(&options, &model, &signature)?, path)?;
        }
        signature.dims.retain(|dim| !open.contains(&dim.name));
        let mut signature = json!(signature);
        for role in ["inputs", "outputs"].into_iter().filter(|_| !open.is_empty()) {
            signature[role]
                .as_array_mut()
                .into_iter()
                .flatten()
                .for_each(|port| port["bytes"] = Value::Null);
        }
        Ok(Report { signature, open, ..census(&model) })
    }

    fn diagram(
        &self,
        options: &ModelOptions,
        model: &graph::Model,
        signature: &Signature,
    ) -> Result<Diagram> {
        if !self.fused {
            let nodes = Frontend::new(options).file_nodes(&self.model.model)?;
            return Ok(Diagram::of_file(&nodes, model, signature)
                .unwrap_or_else(|| Diagram::of_nodes(model, signature)));
        }
        let Explanation { steps, .. } =
            self.model.load()?.explain(self.target.target()?, &self.code.options()?)?;
        Ok(Diagram::of_steps(&steps, signature))
    }

    /// What the file itself says, for a sound model that cannot be imported.
    fn survey_declared(&self, error: import::Error) -> Result<Report> {
        use import::Error::{Malformed, NotAModel, Options, Read, UnsupportedOperators};
        let declared = import::declared(&self.model.model).ok().flatten();
        let lacks_rank =
            declared.iter().flat_map(|declared| &declared.inputs).any(|port| port.shape.is_none());
        let is_refused = matches!(error.root(), Read { .. } | NotAModel(_) | Malformed(_))
            || (matches!(error.root(), Options(_)) && !lacks_rank);
        ensure!(!is_refused && self.draw.is_none(), Error::Refused(error.to_string()));
        let mut report = match error {
            UnsupportedOperators(unsupported) => Report { unsupported, ..Report::default() },
            other => Report { problem: Some(other.to_string()), ..Report::default() },
        };
        if let Some(declared) = declared {
            let extents =
                declared.inputs.iter().flat_map(|port| port.shape.iter().flatten().flatten());
            let named = |extent: &import::Extent| {
                if let import::Extent::Named(name) = extent { Some(name.clone()) } else { None }
            };
            report.open = Vec::from_iter(extents.filter_map(named).collect::<BTreeSet<_>>());
            (report.signature, report.parameters) = (declared.as_json(), Some(declared.parameters));
            declared
                .operators
                .into_iter()
                .for_each(|operator| *report.operators.entry(operator).or_default() += 1);
        }
        Ok(report)
    }
}
