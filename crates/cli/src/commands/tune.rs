//! `netkiln tune`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use netkiln_driver::{
    BuildOptions, BuildOptionsExt, CHEAPEST, Decision, Device, Explanation, Library, Model, PINNED,
    Tensor, Way, replace_file,
};
use netkiln_graph::Origin;
use serde_json::{Value, json};

use super::bench::{Timing, seconds};
use crate::inputs::{Missing, RunArguments};
use crate::pins::{self, Pin};
use crate::steps::node_names;
use crate::table;

/// A choice is tried if the cost model expects it to take at most this many times as long.
const NEAR: f64 = 1.3;

/// These make tiles of about the same size.
const PANELS: [&str; 3] = ["panel2", "panel3", "panel4"];

/// The share of a call's time that a change must save, in every round, to be kept.
const MIN_GAIN: f64 = 0.004;
const ROUNDS: usize = 3;

/// How long a build is called in each round.
const TURN: Duration = Duration::from_millis(60);

/// Time the cost model's nearest choices on this machine, and write the better ones as pins
#[derive(Args)]
#[command(after_help = "Example:
  netkiln tune model.onnx --dim batch=1 -o model.pins
  netkiln build model.onnx --dim batch=1 --cpu native --pins model.pins -o libmodel.so")]
pub struct Tune {
    /// The file of pins to write, for --pins
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// How long to keep trying. The layers that take longest come first
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    seconds: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    run: RunArguments,
}

/// Another choice for some layers that are alike.
struct Trial {
    /// What they have in common.
    kind: String,
    choice: String,
    nodes: Vec<String>,
    /// Of all of them, as the cost model expects.
    cycles: f64,
}

impl Trial {
    fn pins(&self) -> impl Iterator<Item = Pin> {
        self.nodes.iter().map(|node| (pins::pattern_for(node), self.choice.clone()))
    }
}

/// Those that concern the most time come first.
fn trials(Explanation { steps, decisions }: &Explanation) -> Vec<Trial> {
    /// The operations in a cycle, roughly, to rank chains among the choices.
    const RATE: f64 = 32.0;
    let mut trials: Vec<Trial> = Vec::new();
    let mut add = |kind: String, choice: &str, origin: &Origin, cycles: f64| {
        let node = node_names(origin).first().copied().unwrap_or_default().to_owned();
        match trials.iter_mut().find(|known| known.kind == kind && known.choice == choice) {
            Some(known) => {
                known.cycles += cycles;
                known.nodes.extend((!known.nodes.contains(&node)).then_some(node));
            }
            None => {
                trials.push(Trial { kind, choice: choice.to_owned(), nodes: vec![node], cycles })
            }
        }
    };
    for decision in decisions {
        let Decision::Choice { origin, subject, ways, chosen, why } = decision else { continue };
        let taken = ways.iter().find(|way| way.name == *chosen).filter(|_| *why != PINNED);
        let Some(taken) = taken else { continue };
        // One that was passed over for the size of its weights is not a matter of timing.
        let is_near = |way: &&Way| {
            way.cycles <= NEAR * taken.cycles && (*why == CHEAPEST || way.cycles > taken.cycles)
        };
        let near = ways.iter().filter(is_near).map(|way| &*way.name);
        // A panel that needs another packing has no estimate.
        let unlisted = PANELS
            .into_iter()
            .filter(|panel| PANELS.contains(&&**chosen) && ways.iter().all(|x| x.name != *panel));
        for choice in near.chain(unlisted).filter(|x| x != chosen && BuildOptions::can_pin(x)) {
            add(format!("{subject} {ways:?}"), choice, origin, taken.cycles);
        }
    }
    for step in steps.iter().filter(|step| !step.links.is_empty()) {
        add(step.description.clone(), "unchained", &step.origin, step.operations as f64 / RATE);
    }
    trials.sort_by(|a, b| b.cycles.total_cmp(&a.cycles));
    trials
}

struct Search<'a> {
    tune: &'a Tune,
    model: &'a Model,
    inputs: &'a [Tensor],
}

/// What a search came to.
struct Outcome {
    /// Each with the share of the time that it saved.
    kept: Vec<(Trial, f64)>,
    tried: usize,
    untried: usize,
    /// Of a call, before and after.
    ms: [f64; 2],
}

impl Search<'_> {
    fn compile<'t>(
        &self,
        trials: impl Iterator<Item = &'t Trial>,
    ) -> netkiln_driver::Result<Library> {
        let pin = |options: BuildOptions, (pattern, choice): Pin| options.pin(&pattern, &choice);
        let options = trials.flat_map(Trial::pins).fold(self.tune.run.build_options()?, pin);
        self.model.compile(&options)
    }

    /// The quickest call of each, in turns, if the second wins every round. Otherwise only the
    /// first's.
    fn race(&self, libraries: [&Library; 2]) -> netkiln_driver::Result<(f64, Option<f64>)> {
        let mut best = [f64::INFINITY; 2];
        for _ in 0..ROUNDS {
            for (library, best) in libraries.iter().zip(&mut best) {
                let mut session = library.session(self.tune.run.threads.into())?;
                *best = best.min(Timing::lasting(TURN).calls(&mut session, self.inputs)?[0]);
            }
            if best[1] > best[0] * (1.0 - MIN_GAIN) {
                return Ok((best[0], None));
            }
        }
        Ok((best[0], Some(best[1])))
    }

    fn run(&self) -> netkiln_driver::Result<Outcome> {
        let (start, run) = (Instant::now(), &self.tune.run);
        let all = trials(&self.model.explain(run.target()?, &run.code.options()?)?);
        let (count, mut tried, mut kept) = (all.len(), 0, Vec::<(Trial, f64)>::new());
        let mut best = self.compile([].iter())?;
        for trial in all.into_iter().take_while(|_| start.elapsed() < self.tune.seconds) {
            let other = self.compile(kept.iter().map(|kept| &kept.0).chain([&trial]))?;
            tried += 1;
            if let (before, Some(after)) = self.race([&best, &other])? {
                best = other;
                kept.push((trial, 1.0 - after / before));
            }
        }
        // Where a build lies in memory changes its time a little, so new builds must agree.
        best = self.compile(kept.iter().map(|kept| &kept.0))?;
        let (before, after) = self.race([&self.compile([].iter())?, &best])?;
        let after = after.filter(|_| !kept.is_empty());
        kept.retain(|_| after.is_some());
        Ok(Outcome { kept, tried, untried: count - tried, ms: [before, after.unwrap_or(before)] })
    }
}

impl Tune {
    pub fn run(self) -> Result<()> {
        ensure!(self.run.code.on.device == Device::Cpu, "only code for the CPU can be tuned");
        let Outcome { kept, tried, untried, ms: [before, after] } =
            self.run.with_model(Missing::Invent, |_, model, inputs| {
                Search { tune: &self, model, inputs }.run()
            })?;
        let found = Vec::from_iter(kept.iter().flat_map(|(trial, _)| trial.pins()));
        let threads = self.run.threads;
        let summary = format!("{before:.4} ms became {after:.4} ms with --threads {threads}");
        replace_file(
            &self.output,
            pins::text(&format!("netkiln tune: {summary}"), &found).as_bytes(),
        )?;
        if self.json {
            let change = |(Trial { nodes, choice, .. }, gain): &(Trial, f64)| {
                json!({
                    "nodes": nodes, "choice": choice, "gain": gain,
                })
            };
            let changes: Value = kept.iter().map(change).collect();
            return Ok(table::print_json(&json!({
                "threads": threads, "before_ms": before, "after_ms": after, "tried": tried,
                "untried": untried, "changes": changes,
            }))?);
        }
        let row = |(trial, gain): &(Trial, f64)| {
            let (count, gain) = (trial.nodes.len().to_string(), format!("{:.1}%", 100.0 * gain));
            vec![trial.nodes[0].clone(), count, trial.choice.clone(), gain]
        };
        if !kept.is_empty() {
            let rows = Vec::from_iter(kept.iter().map(row));
            table::print(&["~first layer", ">layers", "choice", ">saved"], &rows)?;
        }
        let all = tried + untried;
        Ok(table::line(&format!(
            "tried {tried} of {all} changes and kept {}: {summary}",
            kept.len()
        ))?)
    }
}
