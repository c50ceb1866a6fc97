//! The systems and CPUs that can be built for.

use netkiln_graph::did_you_mean;
use netkiln_kernel::{Architecture, Features, Machine, System};
use netkiln_link::{Kind, Platform};

use crate::{Error, Result, host_cpu};

/// What a file's extension stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    Linked(Kind, Platform),
    Wasm,
    /// C, which every target has.
    Source,
}

type Files = &'static [(&'static str, FileKind)];

/// A triple as Rust spells it; its CPU levels; and its files.
struct Row {
    triple: &'static str,
    system: System,
    levels: Levels,
    files: Files,
}

/// The name of a level of CPU, and what it may use.
type Level = (&'static str, Features);

/// An architecture and its levels, from the baseline to the best.
type Levels = (Architecture, &'static [Level]);

const V4_VNNI: Features = Features::AVX512.union(Features::AVX512_VNNI);
const X86_LEVELS: &[Level] = &[
    ("x86-64-v2", Features::NO_AVX),
    ("x86-64-v3", Features::empty()),
    ("x86-64-v3+vnni", Features::AVX_VNNI),
    ("x86-64-v4", Features::AVX512),
    ("x86-64-v4+vnni", V4_VNNI),
    ("x86-64-v4+bf16", V4_VNNI.union(Features::BF16)),
    ("x86-64-v4+fp16", V4_VNNI.union(Features::BF16).union(Features::FP16)),
];
const ARM_FP16: Features = Features::DOTPROD.union(Features::FP16);
const ARM_LEVELS: &[Level] = &[
    ("armv8-a", Features::empty()),
    ("armv8.2-a+dotprod", Features::DOTPROD),
    ("armv8.2-a+fp16", ARM_FP16),
    ("armv8.2-a+i8mm", ARM_FP16.union(Features::I8MM)),
    ("armv8.2-a+bf16", ARM_FP16.union(Features::I8MM).union(Features::BF16)),
];

const X86: Levels = (Architecture::X86, X86_LEVELS);
const ARM: Levels = (Architecture::Arm64, ARM_LEVELS);
/// The check of an Apple CPU does not ask for bfloat16.
const MAC: Levels = (Architecture::Arm64, ARM_LEVELS.split_at(4).0);
/// Some iPhones lack the dot product, which the check of an Apple CPU takes for granted.
const IPHONE: Levels = (Architecture::Arm64, ARM_LEVELS.split_at(1).0);
const SIMD: Levels = (
    Architecture::Wasm,
    &[("simd128", Features::empty()), ("relaxed-simd", Features::RELAXED_SIMD)],
);

const ARMV8M_LEVELS: &[Level] = &[
    ("armv8-m.main", Features::DSP),
    ("armv8.1-m.main+mve", Features::DSP.union(Features::HELIUM)),
];

/// Its one kind of file is C, which every target has.
const fn microcontroller(triple: &'static str, levels: &'static [Level]) -> Row {
    Row { triple, system: System::Bare, levels: (Architecture::Micro, levels), files: &[] }
}

macro_rules! files {
    ($platform:ident: $($extension:literal $kind:ident),*) => {
        &[$(($extension, FileKind::Linked(Kind::$kind, Platform::$platform))),*]
    };
}

const LINUX: Files = files!(Linux: "so" Shared, "a" Archive, "o" Object, "" Executable);
const ANDROID: Files = files!(Android: "so" Shared, "a" Archive, "o" Object);
const MACOS: Files = files!(MacOs: "dylib" Shared, "a" Archive, "o" Object);
const IOS: Files = files!(Ios: "a" Archive, "o" Object);
const SIMULATOR: Files = files!(IosSimulator: "a" Archive, "o" Object);
const WINDOWS: Files =
    files!(Windows: "dll" Shared, "lib" Archive, "obj" Object, "a" Archive, "o" Object);

const ROWS: &[Row] = &[
    Row { triple: "x86_64-unknown-linux-gnu", system: System::Linux, levels: X86, files: LINUX },
    Row { triple: "x86_64-unknown-linux-musl", system: System::Linux, levels: X86, files: LINUX },
    Row { triple: "aarch64-unknown-linux-gnu", system: System::Linux, levels: ARM, files: LINUX },
    Row { triple: "aarch64-unknown-linux-musl", system: System::Linux, levels: ARM, files: LINUX },
    Row { triple: "aarch64-linux-android", system: System::Linux, levels: ARM, files: ANDROID },
    Row { triple: "x86_64-apple-darwin", system: System::Apple, levels: X86, files: MACOS },
    Row { triple: "aarch64-apple-darwin", system: System::Apple, levels: MAC, files: MACOS },
    Row { triple: "aarch64-apple-ios", system: System::Apple, levels: IPHONE, files: IOS },
    Row {
        triple: "aarch64-apple-ios-sim",
        system: System::Apple,
        levels: IPHONE,
        files: SIMULATOR,
    },
    Row { triple: "x86_64-apple-ios", system: System::Apple, levels: X86, files: SIMULATOR },
    Row { triple: "x86_64-pc-windows-msvc", system: System::Windows, levels: X86, files: WINDOWS },
    Row { triple: "x86_64-pc-windows-gnu", system: System::Windows, levels: X86, files: WINDOWS },
    Row {
        triple: "wasm32-unknown-unknown",
        system: System::Bare,
        levels: SIMD,
        files: &[("wasm", FileKind::Wasm)],
    },
    microcontroller("thumbv6m-none-eabi", &[("armv6-m", Features::DSP)]),
    microcontroller("thumbv7m-none-eabi", &[("armv7-m", Features::DSP)]),
    microcontroller("thumbv7em-none-eabi", &[("armv7e-m", Features::DSP)]),
    microcontroller("thumbv7em-none-eabihf", &[("armv7e-m", Features::DSP)]),
    microcontroller("thumbv8m.main-none-eabi", ARMV8M_LEVELS),
    microcontroller("thumbv8m.main-none-eabihf", ARMV8M_LEVELS),
    microcontroller("riscv32imc-unknown-none-elf", &[("rv32imc", Features::DSP)]),
    microcontroller("riscv32imac-unknown-none-elf", &[("rv32imac", Features::DSP)]),
];

impl Row {
    /// Each level by its name, with its default profile.
    fn machines(&self) -> impl DoubleEndedIterator<Item = (&'static str, Machine)> {
        let (architecture, levels) = self.levels;
        levels
            .iter()
            .map(move |&(name, features)| (name, Machine::new(architecture, features, self.system)))
    }

    /// The levels are in the row's order.
    fn target(&self, mut machines: Vec<(&'static str, Machine)>) -> Target {
        let cpu = machines.iter().map(|level| level.0).collect::<Vec<_>>().join(",");
        machines.reverse();
        Target { triple: self.triple, cpu, files: self.files, machines }
    }
}

/// A system, and one or more levels of CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    triple: &'static str,
    cpu: String,
    files: Files,
    /// Each level by its name, best first.
    pub(crate) machines: Vec<(&'static str, Machine)>,
}

impl Target {
    /// The target with this triple (by default the host's) and CPU levels (by default all but
    /// `x86-64-v2`, or for WebAssembly and microcontrollers the least).
    /// The level `native` is the best that this machine has, tuned for its CPU and caches. With
    /// several levels, such as `x86-64-v3,x86-64-v4`, a library holds code for each, and runs the
    /// best that its CPU has.
    pub fn new(triple: Option<&str>, cpu: Option<&str>) -> Result<Target> {
        let wanted = triple.unwrap_or(env!("NETKILN_HOST"));
        let Some(row) = ROWS.iter().find(|row| row.triple == wanted) else {
            let known: Vec<&str> = ROWS.iter().map(|row| row.triple).collect();
            let known = known.join(", ") + &did_you_mean(wanted, &known);
            return Err(Error::Refused(format!(
                "there is no target `{wanted}`; --target takes {known}"
            )));
        };
        let level = |cpu: &str| {
            let found = match cpu.trim() {
                "native" => row.machines().rfind(|(_, machine)| host_cpu::can_run(machine)).map(
                    |(name, machine)| {
                        (name, Machine { tuning: host_cpu::tuning(&machine), ..machine })
                    },
                ),
                cpu => row.machines().find(|(name, _)| *name == cpu),
            };
            found.ok_or_else(|| {
                let known: Vec<&str> = row.machines().map(|(name, _)| name).collect();
                let known = known.join(", ") + &did_you_mean(cpu, known.iter().chain(&["native"]));
                Error::Refused(format!(
                    "{wanted} has no CPU level for `{cpu}`; --cpu takes {known}"
                ))
            })
        };
        // An engine refuses a whole module for one instruction that it lacks, and C has one level.
        let is_single = matches!(row.levels.0, Architecture::Wasm | Architecture::Micro);
        let max_levels = if is_single { 1 } else { usize::MAX };
        let usual = row.machines().filter(|(_, machine)| !machine.has(Features::NO_AVX));
        let Some(cpu) = cpu else { return Ok(row.target(usual.take(max_levels).collect())) };
        let chosen: Vec<_> = cpu.split(',').map(level).collect::<Result<_>>()?;
        if chosen.len() > max_levels {
            return Err(Error::Refused(format!(
                "a file for {wanted} has one level; build one for each"
            )));
        }
        let in_order = row
            .machines()
            .filter_map(|(name, _)| chosen.iter().find(|level| level.0 == name).cloned());
        Ok(row.target(in_order.collect()))
    }

    /// This target, with every level tuned for one of its [profiles](Target::profiles), such as
    /// `zen4`. A profile changes how the work is cut up, and never which CPUs can run it.
    pub fn tuned(mut self, profile: &str) -> Result<Target> {
        let Some(tuning) = self.architecture().profile(profile) else {
            let known: Vec<&str> = self.profiles().collect();
            let known = known.join(", ") + &did_you_mean(profile, &known);
            return Err(Error::Refused(format!(
                "{} has no profile `{profile}`; --tune takes {known}",
                self.triple
            )));
        };
        self.machines.iter_mut().for_each(|(_, machine)| machine.tuning = tuning);
        Ok(self)
    }

    /// The families of CPU that it can be [tuned](Target::tuned) for.
    pub fn profiles(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.architecture().profiles().iter().map(|profile| profile.name)
    }

    pub(crate) fn level_name(&self, machine: &Machine) -> &'static str {
        self.machines
            .iter()
            .find(|level| level.1.features == machine.features)
            .expect("it is one of the levels")
            .0
    }

    /// What C source is scheduled for: the vectors and caches of the least level. The source
    /// starts no threads, keeps addresses in 64 bits, and multiplies bytes only on a small core.
    pub(crate) fn for_source(mut self) -> Target {
        let (name, least) = self.machines.pop().expect("there is a level");
        let kept = Features::AVX512 | Features::NO_AVX | Features::DSP | Features::HELIUM;
        let features = least.features & kept;
        let machine =
            Machine { features, system: System::Bare, is_source: true, address_bytes: 8, ..least };
        Target { cpu: name.to_owned(), machines: vec![(name, machine)], ..self }
    }

    pub(crate) fn is_micro(&self) -> bool {
        self.machines[0].1.is_micro()
    }

    fn architecture(&self) -> Architecture {
        self.machines[0].1.architecture
    }

    /// Every target.
    pub fn all() -> Vec<Target> {
        ROWS.iter().flat_map(|row| row.machines().map(|level| row.target(vec![level]))).collect()
    }

    /// Its triple, as Rust spells it.
    pub fn triple(&self) -> &str {
        self.triple
    }

    /// Its CPU levels, with commas between them.
    pub fn cpu(&self) -> &str {
        &self.cpu
    }

    /// The extensions of the files that it can be built as, without the dot. An executable's is
    /// empty.
    pub fn extensions(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.files.iter().map(|(extension, _)| *extension).chain(["c"])
    }

    pub(crate) fn file_kind(&self, extension: &str) -> std::result::Result<FileKind, String> {
        if extension == "c" {
            return Ok(FileKind::Source);
        }
        let find = |files: Files| files.iter().find(|file| file.0 == extension).map(|file| file.1);
        find(self.files).ok_or_else(|| {
            let named: Vec<_> = self.extensions().filter(|known| !known.is_empty()).collect();
            let executable = if named.len() <= self.files.len() {
                ", or have no extension for an executable"
            } else {
                ""
            };
            let others: Vec<_> =
                ROWS.iter().filter(|row| find(row.files).is_some()).map(|row| row.triple).collect();
            let hint = if others.is_empty() { "" } else { "; this kind of file is for --target " };
            let (triple, named, others) = (self.triple, named.join(", ."), others.join(", "));
            format!("for {triple} its name must end in .{named} or .kiln{executable}{hint}{others}")
        })
    }

    /// The platform of its shared libraries, if this process can load them.
    pub(crate) fn loadable(&self) -> Result<Platform> {
        let host = Target::new(None, None)?;
        let same_architecture = self.triple.split('-').next() == host.triple.split('-').next();
        match self.files.first() {
            Some(&(_, FileKind::Linked(Kind::Shared, platform)))
                if same_architecture && self.files == host.files =>
            {
                Ok(platform)
            }
            _ => Err(Error::Refused(format!(
                "code for {} cannot run on {}",
                self.triple, host.triple
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_changes_the_tuning_of_every_level_and_nothing_else() {
        let plain = Target::new(Some("x86_64-unknown-linux-gnu"), Some("x86-64-v4+vnni,x86-64-v3"))
            .unwrap();
        let profiles = |target: &Target| {
            Vec::from_iter(target.machines.iter().map(|level| level.1.tuning.name))
        };
        assert_eq!(profiles(&plain), ["skylake-server", "zen3"]);
        let tuned = plain.clone().tuned("zen5").unwrap();
        assert_eq!((tuned.cpu(), profiles(&tuned)), ("x86-64-v3,x86-64-v4+vnni", vec!["zen5"; 2]));
        assert!(
            plain.machines.iter().zip(&tuned.machines).all(|(a, b)| a.1.features == b.1.features)
        );
        assert!(plain.tuned("apple").unwrap_err().to_string().contains("--tune takes zen2, "));
    }
}
