//! Mach-O files, and the records that libraries and objects share.

mod dylib;
mod exports;
mod relocatable;
mod signature;

use std::collections::BTreeMap;

use netkiln_module::{Architecture, Function, Module, SECTION_ALIGNMENT};
use object::macho;

use crate::Platform;
use crate::record::{c_string, fixed, padded, record};
use crate::relocate::Addresses;
pub use dylib::write_dylib;
pub use relocatable::relocatable;

// The numbers of the sections that every file begins with.
const TEXT: u8 = 1;
const CONSTANTS: u8 = 2;

/// For each of [`SECTIONS`](crate::dwarf::SECTIONS).
const DEBUG_NAMES: [&str; 4] =
    ["__debug_abbrev", "__debug_info", "__debug_line", "__debug_rnglists"];

/// The symbol for a name in C.
pub fn symbol(name: &str) -> String {
    format!("_{name}")
}

fn header(module: &Module, kind: u32, flags: u32, commands: &[Vec<u8>]) -> Vec<u8> {
    let cpu = match module.architecture {
        Architecture::X86_64 => [macho::CPU_TYPE_X86_64.0, macho::CPU_SUBTYPE_X86_64_ALL.0],
        Architecture::Arm64 => [macho::CPU_TYPE_ARM64.0, macho::CPU_SUBTYPE_ARM64_ALL.0],
    };
    let bytes = commands.concat();
    record![
        macho::MH_MAGIC_64,
        cpu,
        kind,
        commands.len() as u32,
        bytes.len() as u32,
        flags,
        0u32,
        bytes
    ]
}

fn command(kind: u32, fields: Vec<u8>) -> Vec<u8> {
    let fields = padded(fields, 8);
    record![kind, 8 + fields.len() as u32, fields]
}

/// The oldest release that each architecture's code is for, which also stands as the version of the
/// SDK.
fn build_version(module: &Module, platform: Platform) -> Vec<u8> {
    let (platform, major, minor): (_, u32, u32) = match (platform, module.architecture) {
        (Platform::Ios, _) => (macho::PLATFORM_IOS, 12, 0),
        (Platform::IosSimulator, Architecture::X86_64) => (macho::PLATFORM_IOSSIMULATOR, 12, 0),
        (Platform::IosSimulator, Architecture::Arm64) => (macho::PLATFORM_IOSSIMULATOR, 14, 0),
        (_, Architecture::X86_64) => (macho::PLATFORM_MACOS, 10, 14),
        (_, Architecture::Arm64) => (macho::PLATFORM_MACOS, 11, 0),
    };
    let (version, tools) = (major << 16 | minor << 8, 0u32);
    command(macho::LC_BUILD_VERSION.0, record![platform.0, version, version, tools])
}

#[derive(Clone, Copy, Default)]
struct Section {
    segment: &'static str,
    name: &'static str,
    address: u64,
    size: u64,
    alignment: usize,
    flags: u32,
    /// Their offset in the file, and their number.
    relocations: [u32; 2],
}

impl Section {
    fn new(segment: &'static str, name: &'static str, address: u64, size: u64) -> Section {
        Section { segment, name, address, size, alignment: SECTION_ALIGNMENT, ..Section::default() }
    }

    fn of_dwarf(name: &'static str, address: u64, size: u64) -> Section {
        Section {
            alignment: 1,
            flags: macho::S_ATTR_DEBUG.0,
            ..Section::new("__DWARF", name, address, size)
        }
    }

    /// The code, the constants and the call frame information.
    fn of_text_segment(
        module: &Module,
        addresses: Addresses,
        frames_address: u64,
        frames: &[u8],
    ) -> [Section; 3] {
        let code = macho::S_ATTR_PURE_INSTRUCTIONS.0 | macho::S_ATTR_SOME_INSTRUCTIONS.0;
        let kept = macho::S_ATTR_NO_TOC.0
            | macho::S_ATTR_STRIP_STATIC_SYMS.0
            | macho::S_ATTR_LIVE_SUPPORT.0;
        let frames = Section::new("__TEXT", "__eh_frame", frames_address, frames.len() as u64);
        [
            Section {
                flags: code,
                ..Section::new("__TEXT", "__text", addresses.text, module.text.len() as u64)
            },
            Section::new("__TEXT", "__const", addresses.constants, module.constants.len() as u64),
            Section { alignment: 8, flags: kept | u32::from(macho::S_COALESCED.0), ..frames },
        ]
    }

    /// `origin` is the offset in the file of the address zero.
    fn encode(&self, origin: u64) -> Vec<u8> {
        let (names, offset) =
            ([self.name, self.segment].map(fixed::<16>).concat(), (origin + self.address) as u32);
        record![
            names,
            self.address,
            self.size,
            offset,
            self.alignment.ilog2(),
            self.relocations,
            self.flags,
            [0u32; 3]
        ]
    }
}

struct Segment {
    name: &'static str,
    address: u64,
    memory_size: u64,
    file_size: u64,
    protection: u32,
    flags: u32,
}

impl Segment {
    fn encode(&self, origin: u64, sections: &[Section]) -> Vec<u8> {
        let place = [self.address, self.memory_size, origin + self.address, self.file_size];
        let rest = [self.protection, self.protection, sections.len() as u32, self.flags];
        let sections: Vec<u8> =
            sections.iter().flat_map(|section| section.encode(origin)).collect();
        command(macho::LC_SEGMENT_64.0, record![fixed::<16>(self.name), place, rest, sections])
    }
}

/// A symbol table: local symbols, then exports, then imports.
#[derive(Default)]
struct Symbols {
    entries: Vec<u8>,
    names: Vec<u8>,
    /// The number of the symbol at each offset in the text where a function starts.
    functions: BTreeMap<u32, u32>,
    first_export: u32,
    first_import: u32,
    count: u32,
}

impl Symbols {
    /// It begins with `labels`: names, with their sections and addresses.
    fn new(
        module: &Module,
        addresses: Addresses,
        labels: &[(&str, u8, u64)],
        import_flags: fn(&str) -> u16,
    ) -> Symbols {
        let mut table = Symbols { names: vec![0], ..Symbols::default() };
        let (local, external) = (macho::N_SECT.0, macho::N_EXT.0);
        labels
            .iter()
            .for_each(|&(name, section, address)| table.add(name, local, section, 0, address));
        for data in &module.data {
            table.add(
                &symbol(&data.name),
                local,
                CONSTANTS,
                0,
                addresses.constants + u64::from(data.offset),
            );
        }
        for function in module.functions.iter().filter(|function| !function.exported) {
            table.add_function(function, local, addresses.text);
        }
        table.first_export = table.count;
        for function in crate::exports(module) {
            table.add_function(function, local | external, addresses.text);
        }
        table.first_import = table.count;
        module
            .imports
            .iter()
            .for_each(|name| table.add(&symbol(name), external, 0, import_flags(name), 0));
        Symbols { names: padded(table.names, 8), ..table }
    }

    fn add_function(&mut self, function: &Function, kind: u8, text: u64) {
        self.functions.insert(function.offset, self.count);
        self.add(&symbol(&function.name), kind, TEXT, 0, text + u64::from(function.offset));
    }

    fn add(&mut self, name: &str, kind: u8, section: u8, flags: u16, address: u64) {
        self.entries.extend(record![self.names.len() as u32, kind, section, flags, address]);
        self.names.extend(c_string(name));
        self.count += 1;
    }

    /// `slots` is the offset and the length of the table that gives each import slot its symbol.
    fn commands(&self, entries_offset: u64, names_offset: u64, slots: [u32; 2]) -> [Vec<u8>; 2] {
        let table =
            [entries_offset as u32, self.count, names_offset as u32, self.names.len() as u32];
        let (exports, imports) =
            (self.first_import - self.first_export, self.count - self.first_import);
        let groups = [0, self.first_export, self.first_export, exports, self.first_import, imports];
        [
            command(macho::LC_SYMTAB.0, record![table]),
            command(macho::LC_DYSYMTAB.0, record![groups, [0u32; 6], slots, [0u32; 4]]),
        ]
    }
}
