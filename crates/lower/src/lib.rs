//! Netkiln's lowering, from a graph to a program in the loop IR.
//!
//! [`planner`] fuses ops into kernels and gives them buffers, [`chain`] joins kernels that can share the cache,
//! [`memory`] places the buffers, and [`program`] emits each kernel by its [`schedule`].

#![forbid(unsafe_code)]

mod chain;
mod cost;
mod decision;
mod emit;
mod memory;
mod pin;
mod plan;
mod planner;
mod pool;
mod program;
mod report;
mod schedule;
mod weights;
mod weights_file;
mod winograd;

use netkiln_graph::Model;
use netkiln_kernel::Machine;

pub use decision::{Decision, Way};
pub use pin::Pin;
pub use program::{
    ENTRY_POINTS, Emitted, FunctionInfo, MAX_THREADS, Part, STATUS_TEXTS, dispatcher, layer_path, mangle,
};
pub use report::{StepInfo, Storage};
pub use weights::Weights;
pub use weights_file::Checksum;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot compile {what}{}", if node.is_empty() { String::new() } else { format!(", at {node}") })]
    Unsupported { node: String, what: String },
    #[error("in --pin, {0}")]
    Pin(String),
    #[error(transparent)]
    Limit(#[from] netkiln_graph::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// What the exported symbols begin with.
    pub name: String,
    /// The text that `NAME_signature` gives.
    pub signature: String,
    /// Whether the library can start threads of its own.
    pub threads: bool,
    /// Keeps weights at their original size, though that rules out faster algorithms.
    pub small_weights: bool,
    pub pins: Vec<Pin>,
    /// Exports `NAME_trace(context, hook, user)`, which has `hook(user, step)` called before each step.
    pub trace: bool,
    /// If the weights come in a file of their own, their [`Weights::checksum`].
    pub weights_file: Option<Checksum>,
    /// Holds no weights, and takes as `weights` a table with the address of each of [`Plan::weight_parts`].
    pub weights_in_parts: bool,
    /// Exports only a `main` for Linux, and needs no C library.
    pub executable: bool,
    /// The C function for each operator that is left to one.
    pub extern_symbols: std::collections::BTreeMap<String, String>,
    /// Keeps the [`Plan::decisions`].
    pub explain: bool,
}

/// Which kernels run, in which order, on which memory. It prints.
pub struct Plan {
    plan: plan::Plan,
    memory: memory::Memory,
}

impl Plan {
    /// A plan for each level of CPU. All have the same weights, which hold once what they pack alike.
    pub fn for_levels(levels: &[(&Model, &Machine)], options: &Options) -> Result<Vec<Plan>> {
        let (mut plans, mut weights) = (Vec::new(), Weights::default());
        for &(model, machine) in levels {
            pin::check(&options.pins, model)?;
            let mut plan = planner::plan(model, machine, options)?;
            chain::form(&mut plan, machine, options);
            let mut memory = memory::Memory::plan(&plan, &model.dims, options.weights_in_parts, weights);
            weights = std::mem::take(&mut memory.weights);
            model.allowance.check_weights(memory.parts.iter().chain([&weights]).map(Weights::size).sum())?;
            plans.push(Plan { memory, plan });
        }
        plans.iter_mut().for_each(|plan| plan.memory.weights = weights.clone());
        Ok(plans)
    }

    pub fn weights(&self) -> &Weights {
        &self.memory.weights
    }

    pub fn weight_parts(&self) -> &[Weights] {
        &self.memory.parts
    }

    pub fn decisions(&self) -> &[Decision] {
        &self.plan.decisions
    }

    pub fn emit(&self, model: &Model, machine: &Machine, options: &Options) -> Emitted {
        program::generate(model, &self.plan, &self.memory, machine, options)
    }
}

impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let memory::Memory { context_bytes, live_bytes, weights, .. } = &self.memory;
        writeln!(
            f,
            "context {context_bytes} bytes, weights {} bytes, at most {live_bytes} bytes live",
            weights.size()
        )?;
        self.plan.fmt(f)
    }
}
