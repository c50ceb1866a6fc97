//! A plan as a program: a function for each kernel, drivers that call them in order, and the C interface.

mod dispatch;
mod driver;
mod entry;
mod executable;
mod externs;
mod functions;
mod lifetime;
mod status;
mod task;

use std::cell::{Cell, RefCell};

use netkiln_graph::{Model, Origin};
use netkiln_kernel::{Builder, Global, Machine, Program, Val};

use crate::emit::{Argument, Finiteness, Frame};
use crate::memory::Memory;
use crate::plan::Plan;
use crate::pool::{self, Pool};
use crate::{Options, StepInfo};

pub use dispatch::dispatcher;
pub use entry::ENTRY_POINTS;
pub use functions::{FunctionInfo, Part, layer_path, mangle};
pub use lifetime::MAX_THREADS;
pub use status::STATUS_TEXTS;

pub struct Emitted {
    pub program: Program,
    /// Those of a call, by the numbers that tracing gives them.
    pub steps: Vec<StepInfo>,
    /// For each function of the program that a step or a driver made.
    pub functions: Vec<Option<FunctionInfo>>,
}

struct Generator<'a> {
    plan: &'a Plan,
    memory: &'a Memory,
    machine: &'a Machine,
    options: &'a Options,
    program: RefCell<Program>,
    functions: RefCell<functions::Functions>,
    pool: Pool,
    finiteness: Finiteness<'a>,
    lane_numbers: Global,
    site_names: Global,
    site_offsets: Vec<usize>,
    /// The most that any task needs.
    scratch_bytes: Cell<usize>,
    steps: RefCell<Vec<StepInfo>>,
}

pub fn generate(model: &Model, plan: &Plan, memory: &Memory, machine: &Machine, options: &Options) -> Emitted {
    let mut program = Program::new(machine.lanes);
    let pool = match options.executable {
        true => pool::add_on(&mut program, &executable::system(machine.architecture), options.threads),
        false => pool::add(&mut program, machine, options.threads),
    };
    let lane_numbers = program.add_data("lane_numbers", (0..machine.lanes as u32).flat_map(u32::to_le_bytes).collect());
    let (names, site_offsets) = c_strings(plan.sites.iter().map(String::as_str));
    let site_names = program.add_data("node_names", names);
    let generator = Generator {
        plan,
        memory,
        machine,
        options,
        program: RefCell::new(program),
        functions: RefCell::default(),
        pool,
        finiteness: Finiteness::new(&plan.buffers),
        lane_numbers,
        site_names,
        site_offsets,
        scratch_bytes: Cell::new(0),
        steps: RefCell::default(),
    };
    generator.entry_points(model);
    if options.executable {
        generator.executable(model);
    }
    let (program, mut functions) = (generator.program.into_inner(), generator.functions.into_inner().infos);
    functions.resize(program.functions.len(), None);
    Emitted { program, steps: generator.steps.into_inner(), functions }
}

/// The texts, each ended by a zero, and where each begins.
fn c_strings<'a>(texts: impl IntoIterator<Item = &'a str>) -> (Vec<u8>, Vec<usize>) {
    let (mut bytes, mut offsets) = (Vec::new(), Vec::new());
    for text in texts {
        offsets.push(bytes.len());
        bytes.extend(text.bytes().filter(|&byte| byte != 0).chain([0]));
    }
    (bytes, offsets)
}

impl Generator<'_> {
    fn builder(&self) -> Builder {
        Builder::new(self.machine.lanes)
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
