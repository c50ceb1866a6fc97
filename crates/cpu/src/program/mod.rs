//! A plan as functions of the loop IR: one for each kernel, and drivers that call them in order.

mod driver;
mod functions;
mod offload;
mod task;

use std::cell::RefCell;
use std::collections::BTreeMap;

use indexmap::IndexSet;
use netkiln_graph::{Dim, Origin, Symbol};
use netkiln_kernel::{Builder, Global, Machine, Program, Val};
use netkiln_plan::{Memory, Plan, WeightStore};
use netkiln_runtime::context::Symbols;
use netkiln_runtime::gpu::{self, Device, Manifest};
use netkiln_runtime::pool::{self, Pool, Services};
use netkiln_runtime::{Body, c_strings};

use crate::emit::{Argument, Finiteness, Frame};
use crate::kernel::Job;
use crate::report::StepInfo;
use driver::Purpose;

pub use functions::{FunctionInfo, Part, layer_path, mangle};

/// How the code meets the rest of its library.
pub struct Linkage<'a> {
    /// What its symbols begin with.
    pub name: &'a str,
    /// What they end with, where the library has several levels of CPU.
    pub level: Option<&'a str>,
    pub services: Services,
    pub weights: &'a WeightStore,
    /// The C function for each operator that is left to one.
    pub extern_symbols: &'a BTreeMap<String, String>,
    /// Calls the context's hook before each step.
    pub trace: bool,
    /// Whether the program is printed for a C compiler.
    pub is_source: bool,
    /// What the plan asks of a GPU, if it offloads.
    pub gpu: Option<&'a Manifest>,
}

pub struct Emitted {
    pub program: Program,
    pub body: Body,
    /// Those of a call, by the numbers that tracing gives them.
    pub steps: Vec<StepInfo>,
    /// By position in the program, for the functions that a step or a driver made.
    pub functions: Vec<Option<FunctionInfo>>,
}

struct Generator<'a> {
    plan: &'a Plan<Job>,
    memory: &'a Memory,
    symbols: Symbols,
    machine: &'a Machine,
    linkage: &'a Linkage<'a>,
    program: RefCell<Program>,
    functions: RefCell<functions::Functions>,
    pool: Pool,
    device: Option<Device>,
    finiteness: Finiteness<'a>,
    lane_numbers: Global,
    site_names: Global,
    site_offsets: Vec<usize>,
    /// What tasks need.
    scratch_bytes: RefCell<IndexSet<Dim>>,
    steps: RefCell<Vec<StepInfo>>,
}

pub fn generate(
    plan: &Plan<Job>,
    memory: &Memory,
    machine: &Machine,
    linkage: &Linkage,
) -> Emitted {
    let mut program = Program::new(machine.lanes);
    let pool = pool::add(&mut program, machine, linkage.services);
    let device = linkage.gpu.map(|work| gpu::add(&mut program, machine, work, linkage.trace));
    let lane_numbers = program
        .add_data("lane_numbers", (0..machine.lanes as u32).flat_map(u32::to_le_bytes).collect());
    let (names, site_offsets) = c_strings(plan.sites.iter().map(String::as_str));
    let site_names = program.add_data("node_names", names);
    let generator = Generator {
        plan,
        memory,
        symbols: Symbols::new(&memory.symbols, plan.dims.len(), &memory.derived),
        machine,
        linkage,
        program: RefCell::new(program),
        functions: RefCell::default(),
        pool,
        device,
        finiteness: Finiteness::new(plan.buffers.all()),
        lane_numbers,
        site_names,
        site_offsets,
        scratch_bytes: RefCell::default(),
        steps: RefCell::default(),
    };
    let [call, variables @ ..] = plan.sequences();
    let call = generator.driver(call, Purpose::Call);
    let [reset, save, restore] = variables.map(|steps| generator.driver(steps, Purpose::Variables));
    let Generator { program, functions, symbols, scratch_bytes, steps, .. } = generator;
    let is_given = |symbol: &Symbol| {
        plan.dims.contains(symbol) || plan.rooms.iter().any(|room| room.0 == *symbol)
    };
    let body = Body {
        call,
        reset,
        save,
        restore,
        saved_bytes: plan.state.saved_bytes.clone(),
        pool,
        device,
        symbols,
        derived: memory.derived.clone(),
        state_dims: plan.state.dims.clone(),
        tensor_bytes: memory.bytes.clone(),
        scratch_bytes: scratch_bytes
            .into_inner()
            .iter()
            .map(|bytes| bytes.ceiling(&is_given))
            .collect(),
        output_shapes: plan.output_shapes.clone(),
    };
    Emitted {
        program: program.into_inner(),
        body,
        steps: steps.into_inner(),
        functions: functions.into_inner().infos,
    }
}

impl Generator<'_> {
    fn builder(&self) -> Builder {
        Builder::for_machine(self.machine)
    }

    fn frame<'b>(
        &'b self,
        b: &'b Builder,
        resolve: &'b dyn Fn(Argument) -> Val<'b>,
        origins: &'b RefCell<Vec<Origin>>,
    ) -> Frame<'b> {
        Frame {
            b,
            machine: self.machine,
            lane_numbers: self.lane_numbers,
            finiteness: &self.finiteness,
            resolve,
            origins,
        }
    }
}
