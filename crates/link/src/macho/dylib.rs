//! A dynamic library for macOS. Each address is also an offset in the file.

use std::io::Write;

use netkiln_module::{Module, SECTION_ALIGNMENT};
use object::macho;
use sha2::{Digest, Sha256};

use super::signature::Signature;
use super::{
    DEBUG_NAMES, Section, Segment, Symbols, build_version, command, exports, header, symbol,
};
use crate::dwarf::{self, Pieces};
use crate::layout::{Contents, Cursor, Layout};
use crate::record::{c_string, padded, record};
use crate::relocate::{Addresses, SLOT_BYTES};
use crate::unwind::Frames;
use crate::{Error, Platform};

const PAGE: u64 = 16 << 10;
/// The header and the commands take about 1 KB. The rest lets `install_name_tool` lengthen them.
const HEADER_ROOM: u64 = 4096;
const SYSTEM_LIBRARY: &str = "/usr/lib/libSystem.B.dylib";
/// Libraries are numbered from one, and segments from zero.
const SYSTEM_ORDINAL: u8 = 1;

/// Has the loader look in every image of the process.
const ANYWHERE_ORDINAL: u8 = 0xfe;
const SLOTS_SEGMENT: u8 = 1;

pub fn write_dylib(module: &Module, name: &str, out: &mut dyn Write) -> Result<(), Error> {
    let (frames, weights, alignment) =
        (Frames::wide(module)?, Contents::weights(module), SECTION_ALIGNMENT as u64);
    let mut cursor = Cursor(HEADER_ROOM + name.len() as u64);
    let text = cursor.take(alignment, module.text.len() as u64);
    let constants = cursor.take(alignment, module.constants.len() as u64);
    let frames_address = cursor.take(8, frames.bytes().len() as u64);
    let slots = cursor.take(PAGE, module.imports.len() as u64 * SLOT_BYTES);
    let addresses =
        Addresses { text, constants, slots, weights: cursor.take(PAGE, weights.size()) };
    let (code, frames) =
        (addresses.link(module)?, frames.linked_wide(module, text, frames_address));

    // Debuggers read DWARF from the library itself if it has any, so there is no bundle to keep
    // beside it.
    cursor.take(PAGE, 0);
    let debug: Vec<Vec<u8>> =
        dwarf::sections(module, Pieces::Listed)?.iter().map(|each| each.linked(text)).collect();
    let place = |(name, bytes): (_, &Vec<u8>)| {
        Section::of_dwarf(name, cursor.take(1, bytes.len() as u64), bytes.len() as u64)
    };
    let debug_sections: Vec<Section> = DEBUG_NAMES.into_iter().zip(&debug).map(place).collect();

    let tables_address = cursor.take(PAGE, 0);
    let (tables, table_commands) = loader_tables(module, addresses, tables_address);
    let end = tables_address + tables.len() as u64;
    let signed_bytes = u32::try_from(end).map_err(|_| Error::TooLarge("a Mach-O library"))?;
    let signature = Signature { identifier: name, signed_bytes, text_bytes: slots };

    let sections = Section::of_text_segment(module, addresses, frames_address, &frames);
    let mut commands = segments(
        module,
        addresses,
        [&sections, &debug_sections],
        tables_address,
        end + u64::from(signature.size()),
    );
    commands.push(library(macho::LC_ID_DYLIB.0, &format!("@rpath/{name}")));
    commands.extend(table_commands);
    commands.extend([
        command(macho::LC_UUID.0, identity(name, &code, &module.constants)),
        build_version(module, Platform::MacOs),
        library(macho::LC_LOAD_DYLIB.0, SYSTEM_LIBRARY),
        command(macho::LC_CODE_SIGNATURE.0, record![signed_bytes, signature.size()]),
    ]);
    let flags = macho::MH_NOUNDEFS.0
        | macho::MH_DYLDLINK.0
        | macho::MH_TWOLEVEL.0
        | macho::MH_NO_REEXPORTED_DYLIBS.0;
    let mut file = Layout::of(header(module, macho::MH_DYLIB.0, flags, &commands));
    file.put(text, code);
    file.put(constants, module.constants.clone());
    file.put(frames_address, frames);
    file.put(addresses.weights, weights);
    debug_sections.iter().zip(debug).for_each(|(section, bytes)| file.put(section.address, bytes));
    file.put(tables_address, tables);
    signature.write_after(&file, out)
}

fn segments(
    module: &Module,
    addresses: Addresses,
    [text, debug]: [&[Section]; 2],
    tables: u64,
    end: u64,
) -> Vec<Vec<u8>> {
    let (read, write, execute) =
        (macho::VM_PROT_READ.0, macho::VM_PROT_WRITE.0, macho::VM_PROT_EXECUTE.0);
    let segment = |name, address: u64, end: u64, protection| {
        let file_size = end - address;
        Segment {
            name,
            address,
            memory_size: file_size.next_multiple_of(PAGE),
            file_size,
            protection,
            flags: 0,
        }
    };
    let mut commands = vec![segment("__TEXT", 0, addresses.slots, read | execute).encode(0, text)];
    if !module.imports.is_empty() {
        let slots = Section::new(
            "__DATA_CONST",
            "__got",
            addresses.slots,
            module.imports.len() as u64 * SLOT_BYTES,
        );
        let slots = Section { flags: macho::S_NON_LAZY_SYMBOL_POINTERS.0.into(), ..slots };
        let filled = segment(slots.segment, addresses.slots, addresses.weights, read | write);
        commands.push(Segment { flags: macho::SG_READ_ONLY.0, ..filled }.encode(0, &[slots]));
    }
    let weights_end = debug.first().map_or(tables, |section| section.address);
    if weights_end > addresses.weights {
        let weights = Section::new(
            "__WEIGHTS",
            "__weights",
            addresses.weights,
            Contents::weights(module).size(),
        );
        commands.push(
            segment(weights.segment, addresses.weights, weights_end, read).encode(0, &[weights]),
        );
    }
    if let Some(first) = debug.first() {
        commands.push(segment(first.segment, first.address, tables, read).encode(0, debug));
    }
    commands.push(segment("__LINKEDIT", tables, end, read).encode(0, &[]));
    commands
}

/// The tables at `address`, in the order that Apple's tools require, and the commands that list
/// them.
fn loader_tables(module: &Module, addresses: Addresses, address: u64) -> (Vec<u8>, Vec<Vec<u8>>) {
    let symbols = Symbols::new(module, addresses, &[], |import| u16::from(ordinal(import)) << 8);
    let exported = crate::exports(module).into_iter();
    let exported: Vec<_> = exported
        .map(|function| (symbol(&function.name), addresses.text + u64::from(function.offset)))
        .collect();
    let slot_symbols: Vec<u32> = (symbols.first_import..symbols.count).collect();
    let tables = [
        bindings(module),
        exports::tree(&exported),
        symbols.entries.clone(),
        record![slot_symbols],
        symbols.names.clone(),
    ];
    let tables = tables.map(|table| padded(table, 8));
    let mut cursor = Cursor(address);
    let [bindings, exports, entries, slots, names] =
        tables.each_ref().map(|table| match table.len() {
            0 => [0, 0],
            size => [cursor.take(8, size as u64) as u32, size as u32],
        });
    let unused = [0u32; 2];
    let mut commands = vec![command(
        macho::LC_DYLD_INFO_ONLY.0,
        record![unused, bindings, unused, unused, exports],
    )];
    commands.extend(symbols.commands(
        entries[0].into(),
        names[0].into(),
        [slots[0], slot_symbols.len() as u32],
    ));
    (padded(tables.concat(), 16), commands)
}

fn ordinal(import: &str) -> u8 {
    if import.starts_with(netkiln_module::USER_IMPORT_PREFIX) {
        ANYWHERE_ORDINAL
    } else {
        SYSTEM_ORDINAL
    }
}

/// The program by which the loader fills the import slots. Each binding moves on to the next slot.
fn bindings(module: &Module) -> Vec<u8> {
    if module.imports.is_empty() {
        return Vec::new();
    }
    let mut program = vec![
        macho::BIND_OPCODE_SET_TYPE_IMM.0 | macho::BIND_TYPE_POINTER.0,
        macho::BIND_OPCODE_SET_SEGMENT_AND_OFFSET_ULEB.0 | SLOTS_SEGMENT,
        0,
    ];
    for import in &module.imports {
        let (choose, bind) =
            (macho::BIND_OPCODE_SET_SYMBOL_TRAILING_FLAGS_IMM.0, macho::BIND_OPCODE_DO_BIND.0);
        program.push(match ordinal(import) {
            SYSTEM_ORDINAL => macho::BIND_OPCODE_SET_DYLIB_ORDINAL_IMM.0 | SYSTEM_ORDINAL,
            special => macho::BIND_OPCODE_SET_DYLIB_SPECIAL_IMM.0 | (special & 0xf),
        });
        program.extend(record![choose, c_string(&symbol(import)), bind]);
    }
    program.push(macho::BIND_OPCODE_DONE.0);
    program
}

fn library(kind: u32, path: &str) -> Vec<u8> {
    let (path_offset, time, version) = (24u32, 0u32, 1u32 << 16);
    command(kind, record![path_offset, time, version, version, c_string(path)])
}

/// A UUID from a hash, by which debuggers match code with symbols.
fn identity(name: &str, code: &[u8], constants: &[u8]) -> Vec<u8> {
    let mut uuid =
        Sha256::new().chain_update(name).chain_update(code).chain_update(constants).finalize()
            [..16]
            .to_vec();
    // Its version and variant.
    uuid[6] = uuid[6] & 0x0f | 0x30;
    uuid[8] = uuid[8] & 0x3f | 0x80;
    uuid
}
