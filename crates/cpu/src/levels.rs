//! Takes the plans for a library's levels of CPU to the point where each can be emitted.

use std::fmt;

use netkiln_graph::DType;
use netkiln_kernel::{Features, Machine};
use netkiln_plan::{Decision, Memory, Plan, Result, Role, Task, WeightStore, Whole, Work};

use crate::kernel::Job;
use crate::layout::{Layouts, Level};
use crate::micro_kernel::MicroKernel;
use crate::multiplier::Multiplier;
use crate::options::Options;
use crate::program::{self, Emitted, Linkage};
use crate::{chain, ram, select};

/// Which kernels one level of CPU runs, in which order, on which memory. It prints.
pub struct Scheduled {
    pub machine: Machine,
    plan: Plan<Job>,
    memory: Memory,
}

/// Schedules those of `levels` that are worth having, and adds their constants to `weights`.
pub fn schedule(
    levels: Vec<Level>,
    options: &Options,
    weights: &mut WeightStore,
) -> Result<Vec<Scheduled>> {
    let machines: Vec<Machine> = levels.iter().map(|level| level.machine.clone()).collect();
    let levels: Vec<Level> =
        levels.into_iter().filter(|level| is_worth_having(level, &machines, options)).collect();
    let (layouts, decisions) = Layouts::choose(&levels, options);
    let schedule = |(mut level, decisions): (Level, Vec<Decision>)| {
        let machine = level.machine.clone();
        level.plan.decisions.splice(..0, decisions);
        let mut plan = select::select(level, &layouts, options)?;
        let memory = if machine.is_micro() {
            ram::save(&mut plan, &machine, options, weights)?
        } else {
            chain::form(&mut plan, &machine, options);
            Memory::new(&plan, weights, netkiln_runtime::MAX_DERIVED)?
        };
        debug_assert_eq!(netkiln_plan::verify(&plan), Ok(()));
        Ok(Scheduled { machine, memory, plan })
    };
    levels.into_iter().zip(decisions).map(schedule).collect()
}

/// A level is not worth having where a lesser one has vectors as wide, and every micro-kernel that
/// its plan could use.
fn is_worth_having(Level { plan, machine }: &Level, all: &[Machine], options: &Options) -> bool {
    let mut wanted = Features::empty();
    for (kernel, _) in plan.tasks() {
        if matches!(kernel.work, Work::Whole(Whole::Round { .. })) {
            wanted |= Multiplier::features() & machine.features;
        }
        match (&kernel.work, options.narrowest) {
            (Work::Product(_), Some(DType::BF16)) => wanted |= Features::BF16 & machine.features,
            (Work::Product(_), Some(DType::F16)) => wanted |= Features::FP16 & machine.features,
            _ => {}
        }
        let operands = kernel.operands();
        let of = |roles: &[Role]| {
            operands.iter().find(|one| roles.contains(&one.role)).map(|one| one.view.dtype)
        };
        if let (Some(left), Some(right)) = (of(&[Role::Left, Role::Input]), of(&[Role::Right])) {
            wanted.extend(
                MicroKernel::matching(machine, left, right)
                    .map(|row| row.features & machine.features),
            );
        }
    }
    let is_lesser =
        |other: &Machine| other.features != machine.features && machine.has(other.features);
    !all.iter().any(|other| is_lesser(other) && other.lanes == machine.lanes && other.has(wanted))
}

impl Scheduled {
    pub fn decisions(&self) -> &[Decision] {
        &self.plan.decisions
    }

    /// At the typical sizes.
    pub fn tensor_bytes(&self) -> usize {
        self.memory.typical_bytes
    }

    pub fn emit(&self, linkage: &Linkage) -> Emitted {
        program::generate(&self.plan, &self.memory, &self.machine, linkage)
    }
}

impl fmt::Display for Scheduled {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "tensors {} bytes, at most {} bytes live",
            self.memory.typical_bytes, self.memory.live_bytes
        )?;
        self.plan.fmt(f)
    }
}
