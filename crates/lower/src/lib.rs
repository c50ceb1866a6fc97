//! Netkiln's lowering, from a graph to a program in the loop IR.
//!
//! [`planner`] fuses ops into kernels and gives them buffers, [`chain`] joins kernels that can share the cache,
//! [`memory`] places the buffers, and [`program`] emits each kernel by its [`schedule`].

#![forbid(unsafe_code)]

mod chain;
mod cost;
mod emit;
mod memory;
mod plan;
mod planner;
mod pool;
mod program;
mod report;
mod schedule;
mod weights;
mod winograd;

use netkiln_graph::Model;
use netkiln_kernel::{Machine, Program};

pub use program::{ENTRY_POINTS, MAX_THREADS, STATUS_TEXTS};
pub use report::StepInfo;
pub use weights::Weights;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot compile {what}{}", if node.is_empty() { String::new() } else { format!(", at {node}") })]
    Unsupported { node: String, what: String },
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
    /// Exports `NAME_trace(context, hook, user)`, which has `hook(user, step)` called before each step.
    pub trace: bool,
    /// If the weights come in a file of their own, the bytes that it begins with: a multiple of 64.
    pub weights_header: Option<Vec<u8>>,
}

/// Which kernels run, in which order, on which memory. It prints.
pub struct Plan {
    plan: plan::Plan,
    memory: memory::Memory,
}

impl Plan {
    pub fn new(model: &Model, machine: &Machine, options: &Options) -> Result<Plan> {
        let mut plan = planner::plan(model, machine, options)?;
        chain::form(&mut plan, machine);
        Ok(Plan { memory: memory::Memory::plan(&plan, &model.dims), plan })
    }

    pub fn weights(&self) -> &Weights {
        &self.memory.weights
    }

    /// The program, and its steps by the numbers that tracing gives them.
    pub fn emit(&self, model: &Model, machine: &Machine, options: &Options) -> (Program, Vec<StepInfo>) {
        program::generate(model, &self.plan, &self.memory, machine, options)
    }
}

impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        writeln!(f, "context {} bytes, weights {} bytes", self.memory.context_bytes, self.memory.weights.size())?;
        self.plan.fmt(f)
    }
}
