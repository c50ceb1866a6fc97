//! A relocatable object. It does not let a linker cut its sections at their symbols, so calls need
//! no relocations.

use gimli::write::RelocationTarget;
use netkiln_module::{Module, Place, Relocation, RelocationKind, SECTION_ALIGNMENT};
use object::macho;

use super::{CONSTANTS, DEBUG_NAMES, Section, Segment, Symbols, TEXT, build_version, header};
use crate::dwarf::{self, DebugSection};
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
    let (frames, weights, alignment) =
        (Frames::wide(module)?, Contents::weights(module), SECTION_ALIGNMENT as u64);
    let mut cursor = Cursor(module.text.len() as u64);
    let constants = cursor.take(alignment, module.constants.len() as u64);
    let frames_address = cursor.take(8, frames.bytes().len() as u64);
    let addresses = Addresses {
        constants,
        weights: cursor.take(alignment, weights.size()),
        ..Addresses::default()
    };
    let placed = |section: &DebugSection| {
        let bytes = section.linked(addresses.text);
        (cursor.take(1, bytes.len() as u64), bytes, debug_relocations(section))
    };
    let debug: Vec<_> = dwarf::sections(module, dwarf::Pieces::Apart)?.iter().map(placed).collect();
    let (frames, size) = (frames.linked_wide(module, addresses.text, frames_address), cursor.0);

    // A linker keeps no symbol that begins with `l`.
    let labels = [
        ("ltmp0", TEXT, 0),
        ("lconstants", CONSTANTS, constants),
        ("lweights", WEIGHTS, addresses.weights),
    ];
    let has_weights = module.weights.is_some();
    let symbols = Symbols::new(module, addresses, &labels[..2 + usize::from(has_weights)], |_| 0);
    let (mut text, remaining) = link_within_text(module)?;
    let mut relocations = Vec::new();
    for relocation in remaining.iter().rev() {
        relocations.extend(encode(module, relocation, &symbols, &mut text)?);
    }
    let in_text = relocations.len();
    debug.iter().for_each(|(.., entries)| relocations.extend(entries));
    let mut cursor = Cursor(ORIGIN + size);
    let [relocations_at, entries_at, names_at] = [&relocations, &symbols.entries, &symbols.names]
        .map(|table| cursor.take(8, table.len() as u64));
    u32::try_from(cursor.0).map_err(|_| Error::TooLarge("a Mach-O object"))?;

    let mut sections =
        Section::of_text_segment(module, addresses, frames_address, &frames).to_vec();
    sections[0].relocations = [relocations_at as u32, (in_text / ENTRY_BYTES) as u32];
    sections.extend(
        has_weights.then(|| Section::new("__TEXT", "__weights", addresses.weights, weights.size())),
    );
    let mut entries_of = Cursor(relocations_at + in_text as u64);
    for (name, (address, bytes, entries)) in DEBUG_NAMES.into_iter().zip(&debug) {
        let relocations =
            [entries_of.take(1, entries.len() as u64) as u32, (entries.len() / ENTRY_BYTES) as u32];
        sections
            .push(Section { relocations, ..Section::of_dwarf(name, *address, bytes.len() as u64) });
    }
    let protection = macho::VM_PROT_READ.0 | macho::VM_PROT_WRITE.0 | macho::VM_PROT_EXECUTE.0;
    let segment =
        Segment { name: "", address: 0, memory_size: size, file_size: size, protection, flags: 0 };
    let mut commands = vec![segment.encode(ORIGIN, &sections), build_version(module, platform)];
    commands.extend(symbols.commands(entries_at, names_at, [0, 0]));

    let mut file = Layout::of(header(module, macho::MH_OBJECT.0, 0, &commands));
    file.put(ORIGIN, text);
    file.put(ORIGIN + constants, module.constants.clone());
    file.put(ORIGIN + frames_address, frames);
    file.put(ORIGIN + addresses.weights, weights);
    debug.into_iter().for_each(|(address, bytes, _)| file.put(ORIGIN + address, bytes));
    file.put(relocations_at, relocations);
    file.put(entries_at, symbols.entries);
    file.put(names_at, symbols.names);
    Ok(file)
}

/// Only addresses are relocated; offsets into other sections stay as they are, since no linker
/// merges those.
fn debug_relocations(section: &DebugSection) -> Vec<u8> {
    let eight_bytes_unsigned = 3 << 25;
    let addresses = section
        .relocations
        .iter()
        .filter(|field| matches!(field.target, RelocationTarget::Symbol(_)));
    addresses
        .rev()
        .flat_map(|field| record![field.offset as u32, eight_bytes_unsigned | u32::from(TEXT)])
        .collect()
}

/// The one or two entries for a relocation. The first three symbols label the text, the constants
/// and the weights.
fn encode(
    module: &Module,
    relocation: &Relocation,
    symbols: &Symbols,
    text: &mut [u8],
) -> Result<Vec<u8>, Error> {
    let symbol = match relocation.place {
        // An addend to the label of the text would reach only its first 8 MB.
        Place::Function(index) => symbols.functions[&module.functions[index as usize].offset],
        Place::Constants => 1,
        Place::Weights => 2,
        Place::ImportSlot(index) => symbols.first_import + index,
    };
    let (addend, is_import) = (relocation.addend, symbol >= symbols.first_import);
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
    let entry =
        |kind: u8, rest: u32| record![relocation.offset, u32::from(kind) << 28 | four_bytes | rest];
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
        _ => Err(Error::TooLarge("a Mach-O object's offsets into constants")),
    }
}

#[cfg(test)]
mod tests {
    use netkiln_module::{Architecture, Function};

    use super::*;

    #[test]
    fn code_takes_the_address_of_a_function_past_the_reach_of_an_addend() {
        let far = ADDENDS.end as u32;
        let function = |name: &str, offset| Function {
            name: name.to_owned(),
            exported: false,
            offset,
            size: 4,
            frame: Vec::new(),
            lines: Vec::new(),
        };
        let relocation = Relocation {
            offset: 0,
            kind: RelocationKind::Page21,
            place: Place::Function(1),
            addend: 0,
        };
        let module = Module {
            architecture: Architecture::Arm64,
            text: vec![0; far as usize + 4],
            constants: Vec::new(),
            functions: vec![function("near", 0), function("far", far)],
            data: Vec::new(),
            imports: Vec::new(),
            relocations: vec![relocation],
            weights: None,
            debug: None,
        };
        let symbols = Symbols::new(&module, Addresses::default(), &[], |_| 0);
        let entry = encode(&module, &relocation, &symbols, &mut []).unwrap();
        assert_eq!(
            (entry.len(), &entry[4..7]),
            (ENTRY_BYTES, &[1, 0, 0][..]),
            "one entry, for the second symbol"
        );
    }
}
