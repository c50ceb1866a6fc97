//! `netkiln explain`

use std::io::Write;

use anyhow::{Result, ensure};
use clap::Args;
use netkiln::unstable::graph::Origin;
use netkiln::unstable::{self, StepInfo, optimize};
use serde_json::json;

use crate::arguments::{CodeArguments, ModelArguments, TargetArguments};
use crate::table::{self, printable};

/// Show which kernel each node ended in, and which rewrites took it or declined to
#[derive(Args)]
#[command(after_help = "Example:\n  netkiln explain model.onnx /layer1/conv --dim batch=1")]
pub struct Explain {
    #[command(flatten)]
    model: ModelArguments,
    /// Only this node, with the rewrites that looked at it
    node: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetArguments,
    #[command(flatten)]
    code: CodeArguments,
}

impl Explain {
    pub fn run(self) -> Result<()> {
        let concerns = |origin: &Origin| {
            self.node.as_ref().is_none_or(|node| origin.sources().iter().any(|source| *source.name == **node))
        };
        let graph = unstable::import(&self.model.model, &self.model.options()?)?;
        let mut exists = self.node.is_none();
        graph.graph.walk(&mut |node| exists |= concerns(&node.origin));
        let name = self.node.as_deref().unwrap_or_default();
        ensure!(exists, "nothing is computed by a node named `{name}`{}", graph.did_you_mean_node(name));

        let (graph, report) = optimize::optimize(graph, &optimize::Options { remarks: true, ..Default::default() })?;
        let mut steps = unstable::planned_steps(&unstable::model(graph), self.target.target()?, &self.code.options())?;
        steps.retain(|step| concerns(&step.origin));
        let mut remarks: Vec<String> =
            report.remarks.iter().filter(|remark| concerns(&remark.origin)).map(ToString::to_string).collect();
        remarks.dedup();
        if self.json {
            let kernel = |step: &StepInfo| json!({ "nodes": super::node_names(step), "kernel": step.description });
            return Ok(table::print_json(
                &json!({ "kernels": steps.iter().map(kernel).collect::<Vec<_>>(), "rewrites": remarks }),
            )?);
        }
        let mut out = std::io::stdout().lock();
        for step in &steps {
            writeln!(out, "{}\n    {}", printable(&step.origin.to_string()), printable(&step.description))?;
        }
        if self.node.is_some() {
            if steps.is_empty() {
                writeln!(out, "No kernel is its own: it was folded away, or is only a way of addressing.")?;
            }
            remarks.iter().try_for_each(|remark| writeln!(out, "{}", printable(remark)))?;
        }
        Ok(())
    }
}
