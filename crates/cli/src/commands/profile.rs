//! `netkiln profile`

use std::time::Instant;

use anyhow::Result;
use clap::Args;
use netkiln::unstable::{self, StepInfo};
use serde_json::json;

use super::bench::Timing;
use crate::inputs::{Missing, RunArguments};
use crate::table;

/// Time each layer of a model
#[derive(Args)]
#[command(after_help = "Example:\n  netkiln profile model.onnx --dim batch=1")]
pub struct Profile {
    /// Also show each kernel's shape and schedule
    #[arg(long)]
    schedules: bool,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    run: RunArguments,
}

struct Row {
    step: StepInfo,
    /// In one call.
    runs: usize,
    median_ms: f64,
}

impl Row {
    fn layer(&self) -> &str {
        self.step.origin.sources().first().map_or("", |source| &source.name)
    }

    /// Billions each second.
    fn rate(&self, amount: usize) -> f64 {
        amount as f64 * self.runs as f64 / (self.median_ms * 1e6)
    }
}

impl Profile {
    pub fn run(self) -> Result<()> {
        let rows = self.run.with_model(Missing::Invent, |_, model, inputs| self.measure(model, inputs))?;
        let total: f64 = rows.iter().map(|row| row.median_ms).sum();
        if self.timing.json {
            let layer = |row: &Row| {
                let nodes = super::node_names(&row.step);
                let StepInfo { description, operations, bytes, .. } = &row.step;
                json!({
                    "nodes": nodes,
                    "kernel": description,
                    "runs": row.runs,
                    "ms": row.median_ms,
                    "operations": operations,
                    "bytes": bytes,
                })
            };
            return Ok(table::print_json(
                &json!({ "total_ms": total, "layers": rows.iter().map(layer).collect::<Vec<_>>() }),
            )?);
        }
        let cells = |row: &Row| {
            let description = &row.step.description;
            vec![
                table::tail(row.layer(), 36),
                format!("{:.4}", row.median_ms),
                format!("{:.1}%", 100.0 * row.median_ms / total),
                format!("{:.1}", row.rate(row.step.operations)),
                format!("{:.1}", row.rate(row.step.bytes)),
                if self.schedules { description } else { description.split(' ').next().unwrap_or_default() }.to_owned(),
            ]
        };
        let mut lines: Vec<Vec<String>> = rows.iter().map(cells).collect();
        lines.push(["total", &format!("{total:.4}"), "100.0%", "", "", ""].map(str::to_owned).to_vec());
        Ok(table::print(&["layer", ">ms", ">share", ">GFLOP/s", ">GB/s", "kernel"], &lines)?)
    }

    fn measure(&self, model: &netkiln::Model, inputs: &[netkiln::Tensor]) -> netkiln::Result<Vec<Row>> {
        let library = model.compile(&unstable::with_tracing(self.run.code.options()))?;
        let (mut session, steps) = (library.session(self.run.threads.into())?, unstable::steps(&library));
        let (mut times, mut runs) = (vec![Vec::new(); steps.len()], Vec::new());
        let mut starts: Vec<(usize, Instant)> = Vec::with_capacity(steps.len());
        self.timing.repeat(|| {
            starts.clear();
            unstable::trace(&mut session, inputs, &mut |step| starts.push((step, Instant::now())))?;
            let ends = starts.iter().skip(1).map(|start| start.1).chain([Instant::now()]);
            let mut spent = vec![0.0; steps.len()];
            runs = vec![0; steps.len()];
            for (&(step, start), end) in starts.iter().zip(ends) {
                spent[step] += (end - start).as_secs_f64() * 1e3;
                runs[step] += 1;
            }
            times.iter_mut().zip(spent).for_each(|(times, spent)| times.push(spent));
            Ok(())
        })?;
        let row = |((step, mut times), runs): ((&StepInfo, Vec<f64>), usize)| {
            times.sort_by(f64::total_cmp);
            Row { step: step.clone(), runs, median_ms: times[times.len() / 2] }
        };
        Ok(steps.iter().zip(times).zip(runs).map(row).filter(|row| row.runs > 0).collect())
    }
}
