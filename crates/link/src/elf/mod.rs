//! ELF files. `object` encodes the records; the layout is ours, so that the weights can be
//! streamed.

mod executable;
mod file;
mod relocatable;
mod shared;
mod strings;
mod symbols;

use std::ops::Range;

use netkiln_module::{Architecture, Module, SECTION_ALIGNMENT};
use object::write::elf::{Encoder, ProgramHeader, SectionHeader};
use object::{LittleEndian, elf};

use crate::dwarf::{self, DebugSection};
use crate::layout::Contents;
pub use executable::executable;
use file::Section;
pub use relocatable::relocatable;
pub use shared::shared;

/// What differs between the instruction sets.
pub struct Abi {
    machine: elf::Machine,
    /// The largest page that a kernel may use.
    page: u64,
    relative: elf::RelocationType,
    fill_slot: elf::RelocationType,
    /// For fields of 32 and of 64 bits.
    absolute: [elf::RelocationType; 2],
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
                fill_slot: elf::R_X86_64_GLOB_DAT,
                absolute: [elf::R_X86_64_32, elf::R_X86_64_64],
                base_version: "GLIBC_2.2.5",
                condition_version: "GLIBC_2.3.2",
            },
            Architecture::Arm64 => &Abi {
                machine: elf::EM_AARCH64,
                page: 64 << 10,
                relative: elf::R_AARCH64_PREL32,
                fill_slot: elf::R_AARCH64_GLOB_DAT,
                absolute: [elf::R_AARCH64_ABS32, elf::R_AARCH64_ABS64],
                base_version: "GLIBC_2.17",
                condition_version: "GLIBC_2.17",
            },
        }
    }

    fn encoder(&self) -> Encoder<LittleEndian> {
        Encoder::new(LittleEndian, true, self.machine)
    }
}

fn loaded(flags: elf::SectionFlags, alignment: u64) -> SectionHeader {
    SectionHeader {
        sh_type: elf::SHT_PROGBITS,
        sh_flags: flags,
        sh_addralign: alignment,
        ..Default::default()
    }
}

/// `base` is the address of the file's first byte.
fn segment(
    p_type: elf::ProgramType,
    p_flags: elf::ProgramFlags,
    addresses: Range<u64>,
    base: u64,
    p_align: u64,
) -> ProgramHeader {
    let (p_vaddr, p_memsz, p_offset) =
        (addresses.start, addresses.end - addresses.start, addresses.start - base);
    ProgramHeader {
        p_type,
        p_flags,
        p_offset,
        p_vaddr,
        p_paddr: p_vaddr,
        p_filesz: p_memsz,
        p_memsz,
        p_align,
    }
}

fn text_section(code: Vec<u8>) -> Section<'static> {
    Section::new(
        ".text",
        loaded(elf::SHF_ALLOC | elf::SHF_EXECINSTR, SECTION_ALIGNMENT as u64),
        code,
    )
}

fn constants_section(module: &Module) -> Section<'static> {
    Section::new(
        ".rodata",
        loaded(elf::SHF_ALLOC, SECTION_ALIGNMENT as u64),
        module.constants.clone(),
    )
}

fn frames_section(bytes: Vec<u8>) -> Section<'static> {
    Section::new(".eh_frame", loaded(elf::SHF_ALLOC, 8), bytes)
}

fn weights_section<'m>(name: &'static str, module: &'m Module) -> Section<'m> {
    Section {
        name,
        header: loaded(elf::SHF_ALLOC, Abi::of(module).page),
        contents: Contents::weights(module),
    }
}

/// For code at the address `text`.
fn debug_sections<'m>(debug: &[DebugSection], text: u64) -> impl Iterator<Item = Section<'m>> {
    let header = || loaded(elf::SectionFlags::default(), 1);
    dwarf::SECTIONS
        .iter()
        .zip(debug)
        .map(move |(id, section)| Section::new(id.name(), header(), section.linked(text)))
}
