//! The systems and CPUs that can be built for.

use netkiln_kernel::{Isa, Machine, System};

use crate::{Error, Result};

/// A triple as Rust spells it, and its CPU levels, of which the first is safe to ship.
struct Platform {
    triple: &'static str,
    system: System,
    levels: &'static [(&'static str, Isa)],
}

const X86: &[(&str, Isa)] = &[("x86-64-v3", Isa::X86V3)];

const PLATFORMS: &[Platform] = &[
    Platform { triple: "x86_64-unknown-linux-gnu", system: System::Linux, levels: X86 },
    Platform { triple: "x86_64-unknown-linux-musl", system: System::Linux, levels: X86 },
];

/// A system and a level of CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    triple: &'static str,
    cpu: &'static str,
    pub(crate) machine: Machine,
}

impl Target {
    /// The target with this triple (by default the host's) and CPU level (by default one that is safe to ship).
    /// The level `native` is the best that this machine has.
    pub fn new(triple: Option<&str>, cpu: Option<&str>) -> Result<Target> {
        let wanted = triple.unwrap_or(env!("NETKILN_HOST"));
        let Some(platform) = PLATFORMS.iter().find(|platform| platform.triple == wanted) else {
            let known: Vec<&str> = PLATFORMS.iter().map(|platform| platform.triple).collect();
            return Err(Error::Refused(format!("there is no target `{wanted}`; --target takes {}", known.join(", "))));
        };
        let level = match cpu {
            None => platform.levels.first(),
            Some("native") => platform.levels.iter().rfind(|(_, isa)| crate::host::can_run(*isa)),
            Some(cpu) => platform.levels.iter().find(|(name, _)| *name == cpu),
        };
        let Some(&(name, isa)) = level else {
            let known: Vec<&str> = platform.levels.iter().map(|(name, _)| *name).collect();
            let cpu = cpu.unwrap_or_default();
            return Err(Error::Refused(format!(
                "{wanted} has no CPU level for `{cpu}`; --cpu takes {}",
                known.join(", ")
            )));
        };
        Ok(Target { triple: platform.triple, cpu: name, machine: Machine::new(isa, platform.system) })
    }

    /// Every target.
    pub fn all() -> Vec<Target> {
        let levels = |platform: &'static Platform| {
            let target =
                |&(cpu, isa)| Target { triple: platform.triple, cpu, machine: Machine::new(isa, platform.system) };
            platform.levels.iter().map(target)
        };
        PLATFORMS.iter().flat_map(levels).collect()
    }

    /// Its triple, as Rust spells it.
    pub fn triple(&self) -> &str {
        self.triple
    }

    /// Its CPU level.
    pub fn cpu(&self) -> &str {
        self.cpu
    }
}
