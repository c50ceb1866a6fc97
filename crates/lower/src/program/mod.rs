//! A plan as a program: a function for each distinct kernel, drivers that call them in order, and the C interface.

mod driver;
mod entry;
mod executable;
mod size;
mod task;

use std::cell::{Cell, RefCell};

use netkiln_graph::{Model, Origin};
use netkiln_kernel::{Builder, Function, Global, Machine, Program, Val};
use rustc_hash::FxHashMap;

use crate::emit::{Argument, Frame};
use crate::memory::Memory;
use crate::plan::Plan;
use crate::pool::{self, Pool};
use crate::{Options, StepInfo};

pub use entry::{ENTRY_POINTS, MAX_THREADS, STATUS_TEXTS};

struct Generator<'a> {
    plan: &'a Plan,
    memory: &'a Memory,
    machine: &'a Machine,
    options: &'a Options,
    program: RefCell<Program>,
    /// Each function that has been added, without its name.
    functions: RefCell<FxHashMap<Function, Global>>,
    pool: Pool,
    lane_numbers: Global,
    site_names: Global,
    site_offsets: Vec<usize>,
    /// The most that any task needs.
    scratch_bytes: Cell<usize>,
    steps: RefCell<Vec<StepInfo>>,
}

pub fn generate(
    model: &Model,
    plan: &Plan,
    memory: &Memory,
    machine: &Machine,
    options: &Options,
) -> (Program, Vec<StepInfo>) {
    let mut program = Program::new(machine.lanes);
    let pool = match options.executable {
        true => pool::add_on(&mut program, &executable::system(machine.isa), options.threads),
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
    (generator.program.into_inner(), generator.steps.into_inner())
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

    fn frame<'b>(&'b self, b: &'b Builder, resolve: &'b dyn Fn(Argument) -> Val<'b>) -> Frame<'b> {
        Frame { b, machine: self.machine, lane_numbers: self.lane_numbers, resolve }
    }

    /// Adds what `b` has built, unless an equal function is there already.
    fn add(&self, b: &Builder, kind: &str, origin: &Origin) -> Global {
        *self.functions.borrow_mut().entry(b.finish("", None)).or_insert_with_key(|function| {
            let mut program = self.program.borrow_mut();
            let name = mangle(&self.options.name, origin, &format!("{kind}_{}", program.functions.len()));
            program.add_function(Function { name, ..function.clone() })
        })
    }
}

/// A symbol that the tools of C++ show as `model::path::to::layer::kind`.
fn mangle(model: &str, origin: &Origin, kind: &str) -> String {
    const LONGEST_PATH: usize = 120;
    let layer = origin.sources().first().map_or("", |source| &source.name);
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '/' { c } else { '_' };
    let path: String =
        format!("{model}/{layer}").chars().take(LONGEST_PATH).chain(['/']).chain(kind.chars()).map(plain).collect();
    // A part's length is followed by its text, which so must not begin with a digit.
    let part = |part: &str| match part.starts_with(|c: char| c.is_ascii_digit()) {
        true => format!("{}_{part}", part.len() + 1),
        false => format!("{}{part}", part.len()),
    };
    format!("_ZN{}E", path.split('/').filter(|part| !part.is_empty()).map(part).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layers_path_becomes_nested_names() {
        assert_eq!(mangle("m", &Origin::new("/block.1/7/é", "Conv"), "map_3"), "_ZN1m7block_12_71_5map_3E");
    }
}
