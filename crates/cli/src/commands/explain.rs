//! `netkiln explain`

use std::collections::BTreeMap;
use std::io;

use anstyle::Style;
use anyhow::{Result, ensure};
use clap::Args;
use netkiln_driver::{Decision, Device, Explanation, Frontend, StepInfo, Way};
use netkiln_graph::{Origin, Source};
use netkiln_optimize::{self as optimize, Remark};
use serde_json::{Value, json};

use super::clusters::FallbackArguments;
use crate::arguments::{CodeArguments, ModelArguments, TargetArguments};
use crate::steps::{layer_name, node_names};
use crate::table;

/// Show which kernel each node ended in, what rewrote it, what it was not fused with, and which
/// algorithm won
#[derive(Args)]
#[command(after_help = "Example:\n  netkiln explain model.onnx /layer1/conv --dim batch=1")]
pub struct Explain {
    #[command(flatten)]
    model: ModelArguments,
    /// Only this node, with the rewrites that declined it too
    node: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    fallback: FallbackArguments,
    #[command(flatten)]
    target: TargetArguments,
    #[command(flatten)]
    code: CodeArguments,
}

/// What is told of one layer, or of the whole model.
#[derive(Default)]
struct Account<'a> {
    steps: Vec<&'a StepInfo>,
    /// The nodes that are in none of the steps.
    without_kernel: Vec<&'a Source>,
    remarks: Vec<&'a Remark>,
    decisions: Vec<&'a Decision>,
}

/// The nodes that a decision is about, and those that would have been joined to them.
fn parties(decision: &Decision) -> (&Origin, Option<&Origin>) {
    match decision {
        Decision::Unfused { origin, reader, .. } | Decision::Unchained { origin, reader, .. } => {
            (origin, Some(reader))
        }
        Decision::Choice { origin, .. } => (origin, None),
    }
}

impl Explain {
    pub fn run(self) -> Result<()> {
        if self.fallback.is_given() {
            return self.fallback.explain(&self.model.model, &self.model.definitions, self.json);
        }
        let options = self.model.options()?;
        let imported = Frontend::new(&options).read(&self.model.model)?;
        let is_wanted =
            |source: &Source| self.node.as_ref().is_none_or(|node| *source.name == **node);
        let concerns =
            |origin: &Origin| self.node.is_none() || origin.sources().iter().any(is_wanted);
        let mut nodes = Vec::new();
        imported.graph.walk(&mut |node| {
            nodes.extend(node.origin.sources().iter().filter(|&source| is_wanted(source)).cloned())
        });
        if let Some(node) = &self.node {
            ensure!(
                !nodes.is_empty(),
                "nothing is computed by a node named `{node}`{}",
                imported.did_you_mean_node(node)
            );
        }

        let (graph, report) = Frontend::new(&options)
            .optimize(imported, &optimize::Options { remarks: true, ..Default::default() })?;
        let model = netkiln_driver::Model::from_graph(graph);
        let Explanation { steps, mut decisions } =
            model.explain(self.target.target()?, &self.code.options()?)?;
        decisions.dedup();
        let mut seen: std::collections::BTreeSet<&str> =
            steps.iter().flat_map(|step| node_names(&step.origin)).collect();
        let is_party = |decision: &&Decision| {
            concerns(parties(decision).0) || parties(decision).1.is_some_and(concerns)
        };
        let account = Account {
            steps: steps.iter().filter(|step| concerns(&step.origin)).collect(),
            without_kernel: nodes.iter().filter(|source| seen.insert(&source.name)).collect(),
            remarks: report.remarks.iter().filter(|remark| concerns(&remark.origin)).collect(),
            decisions: decisions.iter().filter(is_party).collect(),
        };
        let share = (self.code.on.device != Device::Cpu).then(|| gpu_share(&steps));
        match (self.json, &self.node) {
            (true, _) => {
                let mut report = account.as_json();
                share.iter().for_each(|&share| report["gpu_share"] = share.into());
                table::print_json(&report)?
            }
            (false, Some(_)) => account.print()?,
            (false, None) => account.by_layer().iter().try_for_each(Account::print)?,
        }
        if let Some(share) = share.filter(|_| !self.json && self.node.is_none()) {
            table::line("")?;
            table::line(&format!("{:.2}% of the arithmetic is on the GPU", 100.0 * share))?;
        }
        Ok(())
    }
}

/// Of the operations of all the steps, each counted once.
fn gpu_share(steps: &[StepInfo]) -> f64 {
    let total = |is_on_gpu| {
        let own = steps.iter().filter(|step| step.is_on_gpu == is_on_gpu);
        own.fold(0.0, |sum, step| sum + step.operations as f64)
    };
    total(true) / (total(true) + total(false)).max(1.0)
}

impl<'a> Account<'a> {
    /// An account of each run of steps for one layer and of each node with no kernel, with the
    /// rewrites that were made.
    fn by_layer(self) -> Vec<Account<'a>> {
        let runs = self.steps.chunk_by(|a, b| layer_name(a) == layer_name(b));
        let mut accounts: Vec<Account> =
            runs.map(|run| Account { steps: run.to_vec(), ..Account::default() }).collect();
        accounts.extend(
            self.without_kernel
                .iter()
                .map(|&node| Account { without_kernel: vec![node], ..Account::default() }),
        );
        let mut owners = BTreeMap::new();
        for (index, account) in accounts.iter().enumerate() {
            let computed = account.steps.iter().flat_map(|&step| node_names(&step.origin));
            owners.extend(
                computed
                    .chain(account.without_kernel.iter().map(|&node| &*node.name))
                    .map(|name| (name, index)),
            );
        }
        let owner = |origin: &Origin| {
            origin.sources().iter().find_map(|source| owners.get(&*source.name).copied())
        };
        for remark in self.remarks.into_iter().filter(|remark| remark.declined.is_none()) {
            owner(&remark.origin)
                .into_iter()
                .for_each(|index| accounts[index].remarks.push(remark));
        }
        for decision in self.decisions {
            owner(parties(decision).0)
                .into_iter()
                .for_each(|index| accounts[index].decisions.push(decision));
        }
        accounts
    }

    fn print(&self) -> io::Result<()> {
        let say = |text: &str| table::paragraph(4, Style::new(), text);
        let origin =
            self.steps.iter().fold(Origin::default(), |all, step| all.merged(&step.origin));
        let origin = self
            .without_kernel
            .iter()
            .fold(origin, |all, node| all.merged(&Origin::new(&node.name, &node.operator)));
        let heading =
            if origin.sources().is_empty() { "unnamed".to_owned() } else { origin.to_string() };
        table::paragraph(0, table::BOLD, &heading)?;
        self.steps.iter().try_for_each(|step| say(&format!("kernel: {}", step.description)))?;
        if self.steps.is_empty() {
            say("no kernel: it was folded away, or is only a way of addressing")?;
        }
        let mut rules: Vec<&str> = Vec::new();
        for remark in self.remarks.iter().filter(|remark| remark.declined.is_none()) {
            rules.extend((!rules.contains(&remark.rule)).then_some(remark.rule));
        }
        if !rules.is_empty() {
            say(&format!("rewritten by: {}", rules.join(", ")))?;
        }
        let declined = |remark: &&Remark| {
            Some(format!("not rewritten by {}: {}", remark.rule, remark.declined?))
        };
        let mut lines: Vec<String> = self.remarks.iter().filter_map(declined).collect();
        lines.sort();
        lines.extend(self.decisions.iter().map(|decision| sentence(decision)));
        lines.dedup();
        lines.iter().try_for_each(|line| say(line))
    }

    fn as_json(&self) -> Value {
        let kernel = |step: &&StepInfo| {
            json!({
                "nodes": node_names(&step.origin),
                "kernel": step.description,
                "device": if step.is_on_gpu { "gpu" } else { "cpu" },
                "operations": step.operations,
            })
        };
        let mut rewrites: Vec<String> = self.remarks.iter().map(ToString::to_string).collect();
        rewrites.dedup();
        let (mut declined, mut choices) = (Vec::new(), Vec::new());
        for decision in &self.decisions {
            let (nodes, readers) =
                (node_names(parties(decision).0), parties(decision).1.map(node_names));
            let refusal = |kind: &str, why: &str| {
                json!({
                    "kind": kind, "nodes": nodes, "readers": readers, "why": why,
                })
            };
            match decision {
                Decision::Unfused { why, .. } => declined.push(refusal("fusion", why)),
                Decision::Unchained { why, .. } => declined.push(refusal("chain", why)),
                Decision::Choice { subject, ways, chosen, why, .. } => {
                    let cycles: Value =
                        ways.iter().map(|way| (&way.name, way.cycles.round())).collect();
                    choices.push(json!({
                        "nodes": nodes,
                        "subject": subject,
                        "chosen": chosen,
                        "why": why,
                        "cycles": cycles,
                    }));
                }
            }
        }
        json!({
            "kernels": self.steps.iter().map(kernel).collect::<Value>(),
            "rewrites": rewrites,
            "without_kernel": self.without_kernel.iter().map(|node| &*node.name).collect::<Value>(),
            "declined": declined,
            "choices": choices,
        })
    }
}

fn sentence(decision: &Decision) -> String {
    let (origin, reader) = parties(decision);
    let (first, last) = (node_names(origin).first().copied(), node_names(origin).last().copied());
    let reader =
        reader.and_then(|reader| node_names(reader).first().copied()).unwrap_or("what follows");
    match decision {
        Decision::Unfused { why, .. } => {
            format!("{} is not fused with {reader}: {why}", last.unwrap_or("it"))
        }
        Decision::Unchained { why, .. } if first == Some(reader) => {
            format!("the parts of {reader} are not chained: {why}")
        }
        Decision::Unchained { why, .. } => {
            format!("{} is not chained with {reader}: {why}", last.unwrap_or("it"))
        }
        Decision::Choice { subject, ways, chosen, why, .. } => {
            let cost =
                |way: &Way| format!("{} {}", way.name, table::amount(way.cycles).replace(' ', ""));
            let costs = ways.iter().map(cost).collect::<Vec<_>>().join(", ");
            let costs = if ways.is_empty() { costs } else { format!(" (cycles: {costs})") };
            format!("{subject} of {}: {chosen}, since {why}{costs}", first.unwrap_or("it"))
        }
    }
}
