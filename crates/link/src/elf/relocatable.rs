//! A relocatable object.

use gimli::write::RelocationTarget;
use netkiln_module::{Module, Place, RelocationKind};
use object::elf;
use object::write::elf::{Rel, SectionHeader};

use super::file::{File, Section};
use super::symbols::{Placement, Symbols};
use super::{
    Abi, constants_section, debug_sections, frames_section, loaded, text_section, weights_section,
};
use crate::unwind::Frames;
use crate::{Error, dwarf};

// Section indices.
const TEXT: u32 = 1;
const CONSTANTS: u32 = 2;
const FRAMES: u32 = 3;
const WEIGHTS: u32 = 4;
const SYMBOLS: u32 = 5;
const NAMES: u32 = 6;
const FIRST_DEBUG: u32 = 10;

/// For each of [`dwarf::SECTIONS`].
const DEBUG_RELOCATIONS: [&str; 4] =
    [".rela.debug_abbrev", ".rela.debug_info", ".rela.debug_line", ".rela.debug_rnglists"];

pub fn relocatable(module: &Module) -> Result<File<'_>, Error> {
    let (abi, frames) = (Abi::of(module), Frames::new(module)?);
    let placement = |index| Placement { index, address: 0 };
    let mut symbols = Symbols::new(abi);
    let [text, constants, weights] =
        [TEXT, CONSTANTS, WEIGHTS].map(|index| symbols.section(placement(index)));
    let debug = dwarf::sections(module, dwarf::Pieces::Listed)?;
    let debug_starts: Vec<u32> =
        (FIRST_DEBUG..).take(debug.len()).map(|index| symbols.section(placement(index))).collect();
    symbols.definitions(module, placement(TEXT), placement(CONSTANTS));
    let imports: Vec<u32> = module.imports.iter().map(|name| symbols.import(name)).collect();

    let in_text = module.relocations.iter().map(|relocation| {
        let (r_sym, start) = match relocation.place {
            Place::Function(index) => (text, module.functions[index as usize].offset),
            Place::ImportSlot(index) => (imports[index as usize], 0),
            Place::Constants => (constants, 0),
            Place::Weights => (weights, 0),
        };
        let is_import = matches!(relocation.place, Place::ImportSlot(_));
        let r_type = match relocation.kind {
            RelocationKind::Relative32 if is_import => elf::R_X86_64_GOTPCREL,
            RelocationKind::Relative32 => abi.relative,
            RelocationKind::Page21 if is_import => elf::R_AARCH64_ADR_GOT_PAGE,
            RelocationKind::Page21 => elf::R_AARCH64_ADR_PREL_PG_HI21,
            RelocationKind::PageOffset12 => elf::R_AARCH64_ADD_ABS_LO12_NC,
            RelocationKind::PageOffset12Load64 => elf::R_AARCH64_LD64_GOT_LO12_NC,
            RelocationKind::Branch26 => elf::R_AARCH64_CALL26,
        };
        Rel {
            r_offset: relocation.offset.into(),
            r_sym,
            r_type,
            r_addend: relocation.addend + i64::from(start),
        }
    });
    let in_frames = frames.fields.iter().zip(&module.functions).map(|(&field, function)| Rel {
        r_offset: field as u64,
        r_sym: text,
        r_type: abi.relative,
        r_addend: function.offset.into(),
    });

    let mut sections = vec![
        text_section(module.text.clone()),
        constants_section(module),
        frames_section(frames.bytes().to_vec()),
        weights_section(".rodata.weights", module),
    ];
    sections.extend(symbols.into_sections(NAMES));
    sections.extend([
        relocations(abi, ".rela.text", TEXT, in_text),
        relocations(abi, ".rela.eh_frame", FRAMES, in_frames),
        // Without this, linkers make the program's stack executable.
        Section::new(".note.GNU-stack", loaded(elf::SectionFlags::default(), 1), Vec::new()),
    ]);
    sections.extend(debug_sections(&debug, 0));
    for ((index, name), section) in (FIRST_DEBUG..).zip(DEBUG_RELOCATIONS).zip(&debug) {
        let entries = section.relocations.iter().map(|relocation| {
            let within = dwarf::SECTIONS
                .iter()
                .position(|&id| relocation.target == RelocationTarget::Section(id));
            Rel {
                r_offset: relocation.offset as u64,
                r_sym: within.map_or(text, |position| debug_starts[position]),
                r_type: abi.absolute[usize::from(relocation.size == 8)],
                r_addend: relocation.addend,
            }
        });
        sections.extend(
            (!section.relocations.is_empty()).then(|| relocations(abi, name, index, entries)),
        );
    }
    Ok(File::new(abi, elf::ET_REL, sections, 0))
}

fn relocations(
    abi: &Abi,
    name: &'static str,
    section: u32,
    entries: impl Iterator<Item = Rel>,
) -> Section<'static> {
    let (encoder, mut bytes) = (abi.encoder(), Vec::new());
    entries.for_each(|entry| encoder.relocation(&mut bytes, true, &entry));
    let header = encoder.relocation_section_header(true);
    Section::new(
        name,
        SectionHeader {
            sh_link: SYMBOLS,
            sh_info: section,
            sh_flags: elf::SHF_INFO_LINK,
            ..header
        },
        bytes,
    )
}
