//! `netkiln profile`

mod charts;
mod page;
mod roofline;
mod totals;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use netkiln_driver::{
    BuildOptionsExt, Device, Frontend, ModelOptions, Signature, SignatureExt, StepInfo,
    replace_file,
};
use serde_json::{Value, json};

use self::roofline::Roofline;
use super::bench::Timing;
use crate::inputs::{Missing, RunArguments};
use crate::steps::{kernel_kind, layer_name, node_names};
use crate::table;

/// A layer that takes this share of the time is shown in colour.
const HOT_SHARE: f64 = 0.1;

/// How many layers are listed unless all are asked for.
const LISTED: usize = 25;

/// Time each layer of a model
#[derive(Args)]
#[command(after_help = "Example:\n  netkiln profile model.onnx --dim batch=1 --html profile.html")]
pub struct Profile {
    /// List every layer, and not only the slowest
    #[arg(long)]
    all: bool,
    /// Also show each kernel's shape and schedule
    #[arg(long)]
    schedules: bool,
    /// Write the quickest call as a trace, for Perfetto
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    /// Write one page with the graph coloured by time, the roofline and the memory plan
    #[arg(long, value_name = "FILE.html")]
    html: Option<PathBuf>,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    run: RunArguments,
}

struct Row {
    /// Among the library's steps.
    number: usize,
    step: StepInfo,
    /// In one call.
    runs: usize,
    ms: f64,
    /// Whether the step's operations and bytes are those of this call, and not only a bound on
    /// them.
    is_counted: bool,
}

/// One run of a step.
#[derive(Clone, Copy)]
struct Span {
    step: usize,
    start: Duration,
    end: Duration,
}

struct Measured {
    signature: Signature,
    device: String,
    /// The steps that ran.
    rows: Vec<Row>,
    total_ms: f64,
    /// Those of the quickest call.
    spans: Vec<Span>,
    roofline: Roofline,
}

/// The spans of a call that took `whole`, from when each step was reported. A GPU's steps come with
/// their own times, and take the end of their submission's span.
fn spans(
    reports: impl DoubleEndedIterator<Item = (usize, Duration, Option<Duration>)>,
    whole: Duration,
) -> Vec<Span> {
    let mut next = whole;
    let span = |(step, at, took): (usize, Duration, Option<Duration>)| {
        let start = took.map_or(at.min(next), |took| next.saturating_sub(took));
        Span { step, start, end: std::mem::replace(&mut next, start) }
    };
    let mut spans: Vec<Span> = reports.rev().map(span).collect();
    spans.reverse();
    spans
}

impl Row {
    /// For each second.
    fn rate(&self, amount: usize) -> f64 {
        amount as f64 * self.runs as f64 / (self.ms * 1e-3).max(f64::MIN_POSITIVE)
    }
}

impl Profile {
    pub fn run(self) -> Result<()> {
        let (measured, nodes) =
            self.run.with_model(Missing::Invent, |options, model, inputs| {
                let nodes =
                    if self.html.is_some() { self.all_nodes(options)? } else { BTreeSet::new() };
                Ok((self.measure(model, inputs)?, nodes))
            })?;
        if let Some(path) = &self.trace {
            replace_file(path, measured.as_trace().to_string().as_bytes())?;
        }
        if let Some(path) = &self.html {
            let name = self.run.model.model.file_name().unwrap_or_default().to_string_lossy();
            replace_file(path, page::page(&name, self.run.threads, &measured, &nodes)?.as_bytes())?;
        }
        if self.timing.json {
            return Ok(table::print_json(&measured.as_json())?);
        }
        self.print(&measured)
    }

    fn print(&self, measured: &Measured) -> Result<()> {
        super::devices::announce(&measured.device)?;
        let layers = measured.layers();
        let (listed, rest) =
            layers.split_at(if self.all { layers.len() } else { layers.len().min(LISTED) });
        let sum = |name: &str, ms: f64| {
            [name, &measured.milliseconds(ms), &measured.percent(ms), "", "", "", ""]
                .map(str::to_owned)
                .to_vec()
        };
        let mut lines: Vec<Vec<String>> =
            listed.iter().map(|layer| layer.cells(measured, self.schedules)).collect();
        if !rest.is_empty() {
            lines.push(sum(
                &format!("{} more (--all)", rest.len()),
                rest.iter().map(|layer| layer.ms).sum(),
            ));
        }
        lines.push(sum("total", measured.total_ms));
        let style = |index: usize| match listed.get(index) {
            Some(layer) if layer.ms >= HOT_SHARE * measured.total_ms => table::BAD,
            Some(_) => anstyle::Style::new(),
            None => table::BOLD,
        };
        table::print_styled(&totals::LAYER_HEADINGS, &lines, style)?;
        table::line("")?;
        let operators = Vec::from_iter(
            totals::by_operator(&layers).iter().map(|operator| operator.cells(measured)),
        );
        table::print(&totals::OPERATOR_HEADINGS, &operators)?;
        table::line("")?;
        Ok(table::line(&measured.roofline.to_string())?)
    }

    /// The name of every node, including those that no kernel is left of.
    fn all_nodes(&self, options: &ModelOptions) -> netkiln_driver::Result<BTreeSet<String>> {
        let path = &self.run.model.model;
        let in_file = Frontend::new(options).file_nodes(path)?;
        let mut names: BTreeSet<String> = in_file.into_iter().map(|node| node.name).collect();
        let graph = Frontend::new(options).read(path)?.graph;
        graph.walk(&mut |node| {
            names.extend(node_names(&node.origin).into_iter().map(str::to_owned))
        });
        Ok(names)
    }

    fn measure(
        &self,
        model: &netkiln_driver::Model,
        inputs: &[netkiln_driver::Tensor],
    ) -> netkiln_driver::Result<Measured> {
        let mut options = self.run.build_options()?;
        // A trace is of one device's steps.
        if self.run.code.on.device == Device::GpuOrCpu {
            let is_cpu = model.compile(&options)?.session(1)?.device() == "cpu";
            options = if is_cpu { options.on_cpu() } else { options.device(Device::Gpu) };
        }
        let library = model.compile(&options.clone().traced())?;
        let (mut session, steps) = (library.session(self.run.threads.into())?, library.steps());
        let device = session.device();
        let (mut calls, mut runs) = (Vec::new(), Vec::new());
        let (mut starts, mut quickest) =
            (Vec::with_capacity(steps.len()), (Duration::MAX, Vec::new()));
        let lengths = session.state_dims()?;
        self.timing.repeat(|| {
            session.rewind(&lengths)?;
            starts.clear();
            let began = Instant::now();
            session.trace(inputs, &mut |step, took| starts.push((step, Instant::now(), took)))?;
            let whole = began.elapsed();
            let spans =
                spans(starts.iter().map(|&(step, at, took)| (step, at - began, took)), whole);
            let mut spent = vec![0.0; steps.len()];
            runs = vec![0; steps.len()];
            for Span { step, start, end } in spans.iter().copied() {
                spent[step] += (end - start).as_secs_f64() * 1e3;
                runs[step] += 1;
            }
            calls.push((whole, spent));
            if whole < quickest.0 {
                quickest = (whole, spans);
            }
            Ok(())
        })?;
        // Its workers must not compete with those that measure the roofline.
        drop(session);
        // The middle half of the calls, so that the layers add up to the median call that `bench`
        // reports.
        calls.sort_by_key(|call| call.0);
        let typical = &calls[calls.len() / 4..calls.len() - calls.len() / 4];
        let shapes = Vec::from_iter(inputs.iter().map(netkiln_driver::Tensor::shape));
        let sizes = library.signature().dims_for(&shapes).unwrap_or_default();
        let free = model.graph().dims.iter().zip(sizes);
        let as_counted: Vec<_> =
            free.filter(|(dim, size)| dim.typical() == *size).map(|(dim, _)| dim).collect();
        let row = |(number, step): (usize, &StepInfo)| {
            let ms = typical.iter().map(|call| call.1[number]).sum::<f64>() / typical.len() as f64;
            let is_counted = step.symbols.iter().all(|symbol| as_counted.contains(&symbol));
            Row { number, step: step.clone(), runs: runs[number], ms, is_counted }
        };
        let rows: Vec<Row> = steps.iter().enumerate().map(row).filter(|row| row.runs > 0).collect();
        Ok(Measured {
            signature: model.signature(),
            device,
            total_ms: rows.iter().map(|row| row.ms).sum(),
            spans: quickest.1,
            roofline: Roofline::measure(steps, &options.without_pins(), self.run.threads.into())?,
            rows,
        })
    }
}

impl Measured {
    fn share(&self, row: &Row) -> f64 {
        row.ms / self.total_ms
    }

    /// The least time that the roofline allows, as a share of the time taken.
    fn reach(&self, row: &Row) -> f64 {
        self.roofline.least_seconds(&row.step, row.runs).0 * 1e3 / row.ms.max(f64::MIN_POSITIVE)
    }

    fn percent(&self, ms: f64) -> String {
        format!("{:.1}%", 100.0 * ms / self.total_ms.max(f64::MIN_POSITIVE))
    }

    /// With enough decimals for the layers of a model of this size.
    fn milliseconds(&self, ms: f64) -> String {
        format!("{ms:.*}", if self.total_ms < 0.1 { 6 } else { 4 })
    }

    fn as_json(&self) -> Value {
        let layer = |row: &Row| {
            json!({
                "nodes": node_names(&row.step.origin),
                "kernel": row.step.description,
                "runs": row.runs,
                "ms": row.ms,
                "operations": row.step.operations,
                "bytes": row.step.bytes,
                "share": self.share(row),
                "gflops": row.is_counted.then(|| row.rate(row.step.operations) / 1e9),
                "roofline": row.is_counted.then(|| self.reach(row)),
                "bound": self.roofline.least_seconds(&row.step, row.runs).1,
            })
        };
        let layers: Value = self.rows.iter().map(layer).collect();
        let by_layer = self.layers();
        json!({
            "device": self.device,
            "total_ms": self.total_ms,
            "layers": layers,
            "by_layer": by_layer.iter().map(totals::Layer::as_json).collect::<Value>(),
            "by_operator": totals::by_operator(&by_layer)
                .iter().map(totals::Operator::as_json).collect::<Value>(),
            "roofline": self.roofline.as_json(),
        })
    }

    /// In the Trace Event Format, whose times are in microseconds.
    fn as_trace(&self) -> Value {
        let event = |span: &Span| {
            let step =
                &self.rows[self.rows.binary_search_by_key(&span.step, |row| row.number).ok()?].step;
            let name =
                Some(layer_name(step)).filter(|name| !name.is_empty()).unwrap_or(kernel_kind(step));
            Some(json!({
                "name": name,
                "cat": kernel_kind(step),
                "ph": "X",
                "ts": span.start.as_nanos() as f64 / 1e3,
                "dur": (span.end - span.start).as_nanos() as f64 / 1e3,
                "pid": 1,
                "tid": 1,
                "args": { "nodes": node_names(&step.origin), "kernel": step.description },
            }))
        };
        json!({
            "traceEvents": self.spans.iter().filter_map(event).collect::<Value>(),
            "displayTimeUnit": "ns",
        })
    }
}
