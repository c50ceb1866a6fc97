//! A profile's times, added up by the model's own layers and by their operators.

use std::collections::BTreeMap;

use netkiln_driver::StepInfo;
use netkiln_graph::Origin;
use serde_json::{Value, json};

use super::Measured;
use crate::steps::{kernel_kind, node_names};
use crate::table::amount;

pub const LAYER_HEADINGS: [&str; 7] =
    ["~layer", ">ms", ">share", ">GFLOP/s", ">bytes", ">roofline", "computes"];
pub const OPERATOR_HEADINGS: [&str; 4] = ["operator", ">layers", ">ms", ">share"];

/// All the kernels that begin with one node.
#[derive(Default)]
pub struct Layer<'a> {
    pub name: &'a str,
    /// That node, and those that are fused with it.
    pub nodes: Origin,
    /// The first of the profile's rows that has a part in it.
    pub row: usize,
    steps: Vec<&'a StepInfo>,
    pub ms: f64,
    /// Whether some of its time is a share of a chain's, which is timed only as a whole.
    is_estimated: bool,
    /// Whether a call chooses its sizes, so that its work is not known.
    is_uncounted: bool,
    operations: f64,
    bytes: f64,
    least_ms: f64,
}

impl Layer<'_> {
    /// Such as `Conv + Relu`, or its kind of kernel if it stands for no node.
    fn operators(&self) -> String {
        let mut operators: Vec<&str> =
            self.nodes.sources().iter().map(|source| &*source.operator).collect();
        operators.dedup();
        if operators.is_empty() {
            kernel_kind(self.steps[0]).to_owned()
        } else {
            operators.join(" + ")
        }
    }

    /// An amount for each millisecond that it takes.
    fn rate(&self, amount: f64) -> Option<f64> {
        (!self.is_uncounted).then(|| amount / self.ms.max(f64::MIN_POSITIVE))
    }

    pub fn cells(&self, measured: &Measured, with_schedules: bool) -> Vec<String> {
        let schedules = self
            .steps
            .iter()
            .filter(|_| with_schedules)
            .map(|step| format!("; {}", step.description));
        let known = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
        vec![
            self.name.to_owned(),
            format!(
                "{}{}",
                if self.is_estimated { "~" } else { "" },
                measured.milliseconds(self.ms)
            ),
            measured.percent(self.ms),
            known(self.rate(self.operations).map(|rate| format!("{:.1}", rate / 1e6))),
            known((!self.is_uncounted).then(|| format!("{}B", amount(self.bytes)))),
            known(self.rate(self.least_ms).map(|reach| format!("{:.0}%", 100.0 * reach))),
            self.operators() + &schedules.collect::<String>(),
        ]
    }

    pub fn as_json(&self) -> Value {
        json!({
            "name": self.name,
            "nodes": node_names(&self.nodes),
            "ms": self.ms,
            "estimated": self.is_estimated,
            "roofline": self.rate(self.least_ms),
        })
    }
}

/// All the layers that begin with one operator.
pub struct Operator {
    name: String,
    layers: usize,
    ms: f64,
}

impl Operator {
    pub fn cells(&self, measured: &Measured) -> Vec<String> {
        vec![
            self.name.clone(),
            self.layers.to_string(),
            measured.milliseconds(self.ms),
            measured.percent(self.ms),
        ]
    }

    pub fn as_json(&self) -> Value {
        json!({ "operator": self.name, "layers": self.layers, "ms": self.ms })
    }
}

impl Measured {
    /// Slowest first.
    pub(super) fn layers(&self) -> Vec<Layer<'_>> {
        let mut layers = BTreeMap::new();
        for (index, row) in self.rows.iter().enumerate() {
            let whole = row.step.links.is_empty().then_some((&row.step, 1.0));
            for (step, share) in
                row.step.links.iter().map(|(link, share)| (link, *share)).chain(whole)
            {
                let name =
                    step.origin.sources().first().map_or(kernel_kind(step), |source| &source.name);
                let layer = layers.entry(name).or_insert_with(|| Layer {
                    name,
                    row: index,
                    ..Layer::default()
                });
                layer.nodes = layer.nodes.merged(&step.origin);
                if !layer.steps.last().is_some_and(|&last| std::ptr::eq(last, &row.step)) {
                    layer.steps.push(&row.step);
                }
                layer.ms += row.ms * share;
                let is_own = |link: &(StepInfo, f64)| {
                    link.0.origin.sources().first() == step.origin.sources().first()
                };
                layer.is_estimated |= !row.step.links.iter().all(is_own);
                layer.is_uncounted |= !row.is_counted;
                layer.operations += step.operations as f64 * row.runs as f64;
                layer.bytes += step.bytes as f64 * row.runs as f64;
                layer.least_ms += self.roofline.least_seconds(step, row.runs).0 * 1e3;
            }
        }
        let mut layers: Vec<Layer> = layers.into_values().collect();
        layers.sort_by(|a, b| b.ms.total_cmp(&a.ms));
        layers
    }
}

/// Slowest first.
pub fn by_operator(layers: &[Layer]) -> Vec<Operator> {
    let mut totals = BTreeMap::<&str, (usize, f64)>::new();
    for layer in layers {
        let total = totals
            .entry(layer.nodes.sources().first().map_or(layer.name, |node| &node.operator))
            .or_default();
        *total = (total.0 + 1, total.1 + layer.ms);
    }
    let mut all = Vec::from_iter(totals.into_iter().map(|(name, (layers, ms))| Operator {
        name: name.into(),
        layers,
        ms,
    }));
    all.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    all
}
