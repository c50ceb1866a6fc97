//! The systems and CPUs that can be built for.

use netkiln_graph::did_you_mean;
use netkiln_kernel::{Isa, Machine, System};
use netkiln_link::{Kind, Platform};

use crate::{Error, Result};

/// What a file's extension stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    Linked(Kind, Platform),
    Wasm,
}

type Files = &'static [(&'static str, FileKind)];

/// A triple as Rust spells it; its CPU levels, of which the first is safe to ship; and its files.
struct Row {
    triple: &'static str,
    system: System,
    levels: &'static [(&'static str, Isa)],
    files: Files,
}

const X86: &[(&str, Isa)] = &[("x86-64-v3", Isa::X86V3), ("x86-64-v4", Isa::X86V4)];
const ARM: &[(&str, Isa)] = &[("armv8-a", Isa::Arm64), ("armv8.2-a+dotprod", Isa::Arm64Dot)];
/// Some iPhones lack the dot product, and only a call of the system could tell which.
const IPHONE: &[(&str, Isa)] = &[("armv8-a", Isa::Arm64)];
const SIMD: &[(&str, Isa)] = &[("simd128", Isa::Wasm)];

macro_rules! files {
    ($platform:ident: $($extension:literal $kind:ident),*) => {
        &[$(($extension, FileKind::Linked(Kind::$kind, Platform::$platform))),*]
    };
}

const LINUX: Files = files!(Linux: "so" Shared, "a" Archive, "o" Object, "" Executable);
const ANDROID: Files = files!(Android: "so" Shared, "a" Archive, "o" Object);
const MACOS: Files = files!(MacOs: "dylib" Shared, "a" Archive, "o" Object);
const IOS: Files = files!(Ios: "a" Archive, "o" Object);
const WINDOWS: Files = files!(Windows: "dll" Shared, "lib" Archive, "obj" Object, "a" Archive, "o" Object);

const ROWS: &[Row] = &[
    Row { triple: "x86_64-unknown-linux-gnu", system: System::Linux, levels: X86, files: LINUX },
    Row { triple: "x86_64-unknown-linux-musl", system: System::Linux, levels: X86, files: LINUX },
    Row { triple: "aarch64-unknown-linux-gnu", system: System::Linux, levels: ARM, files: LINUX },
    Row { triple: "aarch64-unknown-linux-musl", system: System::Linux, levels: ARM, files: LINUX },
    Row { triple: "aarch64-linux-android", system: System::Linux, levels: ARM, files: ANDROID },
    Row { triple: "x86_64-apple-darwin", system: System::Apple, levels: X86, files: MACOS },
    Row { triple: "aarch64-apple-darwin", system: System::Apple, levels: ARM, files: MACOS },
    Row { triple: "aarch64-apple-ios", system: System::Apple, levels: IPHONE, files: IOS },
    Row { triple: "x86_64-pc-windows-msvc", system: System::Windows, levels: X86, files: WINDOWS },
    Row { triple: "x86_64-pc-windows-gnu", system: System::Windows, levels: X86, files: WINDOWS },
    Row { triple: "wasm32-unknown-unknown", system: System::Bare, levels: SIMD, files: &[("wasm", FileKind::Wasm)] },
];

impl Row {
    /// The levels are in the row's order.
    fn target(&self, levels: &[(&'static str, Isa)]) -> Target {
        let cpu = levels.iter().map(|level| level.0).collect::<Vec<_>>().join(",");
        let machines = levels.iter().rev().map(|&(name, isa)| (name, Machine::new(isa, self.system))).collect();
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
    /// The target with this triple (by default the host's) and CPU level (by default one that is safe to ship).
    /// The level `native` is the best that this machine has. With several levels, such as
    /// `x86-64-v3,x86-64-v4`, a library holds code for each, and runs the best that its CPU has.
    pub fn new(triple: Option<&str>, cpu: Option<&str>) -> Result<Target> {
        let wanted = triple.unwrap_or(env!("NETKILN_HOST"));
        let Some(row) = ROWS.iter().find(|row| row.triple == wanted) else {
            let known: Vec<&str> = ROWS.iter().map(|row| row.triple).collect();
            let known = known.join(", ") + &did_you_mean(wanted, &known);
            return Err(Error::Refused(format!("there is no target `{wanted}`; --target takes {known}")));
        };
        let level = |cpu: &str| {
            let found = match cpu.trim() {
                "native" => row.levels.iter().rfind(|(_, isa)| crate::host::can_run(*isa)),
                cpu => row.levels.iter().find(|(name, _)| *name == cpu),
            };
            found.ok_or_else(|| {
                let known: Vec<&str> = row.levels.iter().map(|(name, _)| *name).collect();
                let known = known.join(", ") + &did_you_mean(cpu, known.iter().chain(&["native"]));
                Error::Refused(format!("{wanted} has no CPU level for `{cpu}`; --cpu takes {known}"))
            })
        };
        let chosen: Vec<_> = cpu.unwrap_or(row.levels[0].0).split(',').map(level).collect::<Result<_>>()?;
        Ok(row.target(&row.levels.iter().filter(|level| chosen.contains(level)).copied().collect::<Vec<_>>()))
    }

    /// Every target.
    pub fn all() -> Vec<Target> {
        ROWS.iter().flat_map(|row| row.levels.iter().map(|level| row.target(&[*level]))).collect()
    }

    /// Its triple, as Rust spells it.
    pub fn triple(&self) -> &str {
        self.triple
    }

    /// Its CPU levels, with commas between them.
    pub fn cpu(&self) -> &str {
        &self.cpu
    }

    /// The extensions of the files that it can be built as, without the dot. An executable's is empty.
    pub fn extensions(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.files.iter().map(|(extension, _)| *extension)
    }

    pub(crate) fn file_kind(&self, extension: &str) -> std::result::Result<FileKind, String> {
        let find = |files: Files| files.iter().find(|file| file.0 == extension).map(|file| file.1);
        find(self.files).ok_or_else(|| {
            let named: Vec<_> = self.extensions().filter(|known| !known.is_empty()).collect();
            let executable =
                if named.len() < self.files.len() { ", or have no extension for an executable" } else { "" };
            let others: Vec<_> = ROWS.iter().filter(|row| find(row.files).is_some()).map(|row| row.triple).collect();
            let hint = if others.is_empty() { "" } else { "; this kind of file is for --target " };
            let (triple, named, others) = (self.triple, named.join(", ."), others.join(", "));
            format!("for {triple} its name must end in .{named} or .kiln{executable}{hint}{others}")
        })
    }

    /// The platform of its shared libraries, if this process can load them.
    pub(crate) fn loadable(&self) -> Result<Platform> {
        let host = Target::new(None, None)?;
        let same_architecture = self.triple.split('-').next() == host.triple.split('-').next();
        match self.files[0].1 {
            FileKind::Linked(Kind::Shared, platform) if same_architecture && self.files == host.files => Ok(platform),
            _ => Err(Error::Refused(format!("code for {} cannot run on {}", self.triple, host.triple))),
        }
    }
}
