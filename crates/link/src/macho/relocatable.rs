//! A relocatable object. It does not let a linker cut its sections at their symbols, so calls need no relocations.

use netkiln_module::{Module, Place, Relocation, RelocationKind, SECTION_ALIGNMENT};
use object::macho;

use super::{CONSTANTS, Section, Segment, Symbols, TEXT, build_version, header};
use crate::layout::{Contents, Cursor, Layout};
use crate::record::record;
use crate::relocate::{Addresses, link_within_text, store_addend};
use crate::unwind::Frames;
use crate::{Error, Platform};

const WEIGHTS: u8 = 4;
/// Where the sections begin in the file, which leaves room for the commands.
const ORIGIN: u64 = 1024;
const ENTRY_BYTES: usize = 8;
/// An AArch64 addend takes the place of a symbol's number, and is signed.
const ADDENDS: std::ops::Range<i64> = -(1 << 23)..1 << 23;

pub fn relocatable(module: &Module, platform: Platform) -> Result<Layout<'_>, Error> {
    let (frames, weights, alignment) = (Frames::wide(module)?, Contents::weights(module), SECTION_ALIGNMENT as u64);
    let mut cursor = Cursor(module.text.len() as u64);
    let constants = cursor.take(alignment, module.constants.len() as u64);
    let frames_address = cursor.take(8, frames.bytes().len() as u64);
    let addresses = Addresses { constants, weights: cursor.take(alignment, weights.size()), ..Addresses::default() };
    let (frames, size) = (frames.linked_wide(module, addresses.text, frames_address), cursor.0);

    // A linker keeps no symbol that begins with `l`.
    let labels = [("ltmp0", TEXT, 0), ("lconstants", CONSTANTS, constants), ("lweights", WEIGHTS, addresses.weights)];
    let has_weights = module.weights.is_some();
    let symbols = Symbols::new(module, addresses, &labels[..2 + usize::from(has_weights)], |_| 0);
    let (mut text, remaining) = link_within_text(module)?;
    let mut relocations = Vec::new();
    for relocation in remaining.iter().rev() {
        relocations.extend(encode(module, relocation, symbols.first_import, &mut text)?);
    }
    let mut cursor = Cursor(ORIGIN + size);
    let [relocations_at, entries_at, names_at] =
        [&relocations, &symbols.entries, &symbols.names].map(|table| cursor.take(8, table.len() as u64));
    u32::try_from(cursor.0).map_err(|_| Error::TooLarge("a Mach-O object"))?;

    let mut sections = Section::of_text_segment(module, addresses, frames_address, &frames).to_vec();
    sections[0].relocations = [relocations_at as u32, (relocations.len() / ENTRY_BYTES) as u32];
    sections.extend(has_weights.then(|| Section::new("__TEXT", "__weights", addresses.weights, weights.size())));
    let protection = macho::VM_PROT_READ.0 | macho::VM_PROT_WRITE.0 | macho::VM_PROT_EXECUTE.0;
    let segment = Segment { name: "", address: 0, memory_size: size, file_size: size, protection, flags: 0 };
    let mut commands = vec![segment.encode(ORIGIN, &sections), build_version(module, platform)];
    commands.extend(symbols.commands(entries_at, names_at, [0, 0]));

    let mut file = Layout::of(header(module, macho::MH_OBJECT.0, 0, &commands));
    file.put(ORIGIN, text);
    file.put(ORIGIN + constants, module.constants.clone());
    file.put(ORIGIN + frames_address, frames);
    file.put(ORIGIN + addresses.weights, weights);
    file.put(relocations_at, relocations);
    file.put(entries_at, symbols.entries);
    file.put(names_at, symbols.names);
    Ok(file)
}

/// The one or two entries for a relocation. The first three symbols label the text, the constants and the weights.
fn encode(module: &Module, relocation: &Relocation, first_import: u32, text: &mut [u8]) -> Result<Vec<u8>, Error> {
    let (symbol, start) = match relocation.place {
        Place::Function(index) => (0, module.functions[index as usize].offset),
        Place::Constants => (1, 0),
        Place::Weights => (2, 0),
        Place::ImportSlot(index) => (first_import + index, 0),
    };
    let (addend, is_import) = (relocation.addend + i64::from(start), symbol >= first_import);
    let (kind, is_relative) = match relocation.kind {
        RelocationKind::Relative32 if is_import => (macho::X86_64_RELOC_GOT, true),
        RelocationKind::Relative32 => (macho::X86_64_RELOC_SIGNED, true),
        RelocationKind::Page21 if is_import => (macho::ARM64_RELOC_GOT_LOAD_PAGE21, true),
        RelocationKind::Page21 => (macho::ARM64_RELOC_PAGE21, true),
        RelocationKind::PageOffset12 => (macho::ARM64_RELOC_PAGEOFF12, false),
        RelocationKind::PageOffset12Load64 => (macho::ARM64_RELOC_GOT_LOAD_PAGEOFF12, false),
        RelocationKind::Branch26 => (macho::ARM64_RELOC_BRANCH26, true),
    };
    let (four_bytes, by_symbol) = (2 << 25, 1 << 27);
    let entry = |kind: u8, rest: u32| record![relocation.offset, u32::from(kind) << 28 | four_bytes | rest];
    let main = entry(kind.0, by_symbol | u32::from(is_relative) << 24 | symbol);
    if relocation.kind == RelocationKind::Relative32 {
        store_addend(text, relocation.offset, addend);
        return Ok(main);
    }
    match addend {
        0 => Ok(main),
        _ if ADDENDS.contains(&addend) => {
            Ok([entry(macho::ARM64_RELOC_ADDEND.0, addend as u32 & 0xff_ffff), main].concat())
        }
        _ => Err(Error::TooLarge("a Mach-O object's offsets into code and constants")),
    }
}
