//! ELF files. `object` encodes the records; the layout is ours, so that the weights can be streamed.

mod file;
mod relocatable;
mod shared;
mod symbols;

use netkiln_module::{Architecture, Module, SECTION_ALIGNMENT};
use object::write::elf::{Encoder, SectionHeader};
use object::{LittleEndian, elf};

use file::{Contents, Section};
pub use relocatable::relocatable;
pub use shared::shared;

/// What differs between the instruction sets.
pub struct Abi {
    machine: elf::Machine,
    /// The largest page that a kernel may use.
    page: u64,
    relative: elf::RelocationType,
    relative_to_slot: elf::RelocationType,
    fill_slot: elf::RelocationType,
    /// The versions of glibc that first had threads, and today's condition variables.
    base_version: &'static str,
    condition_version: &'static str,
}

impl Abi {
    fn of(module: &Module) -> &'static Abi {
        match module.architecture {
            Architecture::X86_64 => &Abi {
                machine: elf::EM_X86_64,
                page: 4096,
                relative: elf::R_X86_64_PC32,
                relative_to_slot: elf::R_X86_64_GOTPCREL,
                fill_slot: elf::R_X86_64_GLOB_DAT,
                base_version: "GLIBC_2.2.5",
                condition_version: "GLIBC_2.3.2",
            },
            Architecture::Arm64 => unreachable!("no target has this architecture"),
        }
    }

    fn encoder(&self) -> Encoder<LittleEndian> {
        Encoder::new(LittleEndian, true, self.machine)
    }
}

fn loaded(flags: elf::SectionFlags, alignment: u64) -> SectionHeader {
    SectionHeader { sh_type: elf::SHT_PROGBITS, sh_flags: flags, sh_addralign: alignment, ..Default::default() }
}

fn text_section(code: Vec<u8>) -> Section<'static> {
    Section::new(".text", loaded(elf::SHF_ALLOC | elf::SHF_EXECINSTR, SECTION_ALIGNMENT as u64), code)
}

fn constants_section(module: &Module) -> Section<'static> {
    Section::new(".rodata", loaded(elf::SHF_ALLOC, SECTION_ALIGNMENT as u64), module.constants.clone())
}

fn frames_section(bytes: Vec<u8>) -> Section<'static> {
    Section::new(".eh_frame", loaded(elf::SHF_ALLOC, 8), bytes)
}

fn weights_section<'m>(name: &'static str, module: &'m Module) -> Section<'m> {
    let contents = module.weights.as_deref().map_or(Contents::Bytes(Vec::new()), Contents::Stream);
    Section { name, header: loaded(elf::SHF_ALLOC, Abi::of(module).page), contents }
}
