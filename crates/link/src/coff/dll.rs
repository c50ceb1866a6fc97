//! A DLL. Each address is also an offset in the file. It has no entry point, and nothing to
//! relocate.

use netkiln_module::Module;
use object::pe;

use super::symbols::{LOCAL, Symbols};
use super::unwind::Unwinding;
use super::{CODE, DEBUG, MACHINE, READ_ONLY, SectionHeader, WRITABLE};
use crate::Error;
use crate::dwarf::{self, DebugSection, Pieces};
use crate::layout::{Contents, Cursor, Layout};
use crate::record::{c_string, fixed, padded, record};
use crate::relocate::{Addresses, SLOT_BYTES};

const PAGE: u32 = 4096;
const PREFERRED_BASE: u64 = 0x1_8000_0000;
/// All that a module imports is here.
const SYSTEM_LIBRARY: &str = "KERNEL32.dll";
/// The first with condition variables.
const WINDOWS_VERSION: [u16; 2] = [6, 0];
const DOS_HEADER_BYTES: u32 = 64;
const EXPORT_DIRECTORY_BYTES: u32 = 40;
/// One library's entry, and the empty one that ends the list.
const IMPORT_DIRECTORY_BYTES: u32 = 40;

type Directories = [[u32; 2]; pe::IMAGE_NUMBEROF_DIRECTORY_ENTRIES];

pub fn dll<'m>(module: &'m Module, name: &str) -> Result<Layout<'m>, Error> {
    let (unwinding, weights) = (Unwinding::new(module), Contents::weights(module));
    let mut cursor = Cursor(PAGE.into());
    // No table's size depends on its address.
    let sizes = [
        module.text.len(),
        module.constants.len(),
        unwinding.codes.len(),
        unwinding.table(0, 0).len(),
        export_tables(module, name, 0, 0).len(),
        import_tables(module, 0).len(),
    ];
    let [text, constants, codes, table, exports, imports] =
        sizes.map(|size| cursor.take(PAGE.into(), size as u64));
    let addresses = Addresses {
        text,
        constants,
        slots: imports,
        weights: cursor.take(PAGE.into(), weights.size()),
    };
    let place = |(id, section): (&gimli::SectionId, DebugSection)| {
        let contents = Contents::from(section.linked(PREFERRED_BASE + text));
        (id.name(), DEBUG, cursor.take(PAGE.into(), contents.size()), contents)
    };
    let debug: Vec<_> =
        dwarf::SECTIONS.iter().zip(dwarf::sections(module, Pieces::Listed)?).map(place).collect();
    let end =
        i32::try_from(cursor.take(PAGE.into(), 0)).map_err(|_| Error::TooLarge("a DLL"))? as u32;

    let sections = [
        (".text", CODE, text, addresses.link(module)?.into()),
        (".rdata", READ_ONLY, constants, module.constants.clone().into()),
        (".xdata", READ_ONLY, codes, unwinding.codes.clone().into()),
        (".pdata", READ_ONLY, table, unwinding.table(text as u32, codes as u32).into()),
        (
            ".edata",
            READ_ONLY,
            exports,
            export_tables(module, name, text as u32, exports as u32).into(),
        ),
        (".idata", WRITABLE, imports, import_tables(module, imports as u32).into()),
        (".weights", READ_ONLY, addresses.weights, weights),
    ];
    let sections: Vec<_> =
        sections.into_iter().chain(debug).filter(|(.., contents)| contents.size() > 0).collect();
    // Only a symbol table can hold the long names of DWARF's sections, and debuggers that read
    // those read it too.
    let mut symbols = Symbols::default();
    for function in module.functions.iter().filter(|_| module.debug.is_some()) {
        symbols.function(&function.name, LOCAL, 1, function.offset);
    }
    let section_headers = sections.iter().map(|&(name, flags, address, ref contents)| {
        let (address, memory_size) = (address as u32, contents.size() as u32);
        let (name, file_size) = (symbols.section_name(name), memory_size.next_multiple_of(PAGE));
        SectionHeader {
            name,
            memory_size,
            address,
            file_size,
            offset: address,
            flags,
            ..Default::default()
        }
    });
    let section_headers: Vec<_> = section_headers.collect();

    let mut directories = Directories::default();
    directories[pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION] = [table as u32, sizes[3] as u32];
    directories[pe::IMAGE_DIRECTORY_ENTRY_EXPORT] = [exports as u32, sizes[4] as u32];
    if !module.imports.is_empty() {
        let slots = slots_bytes(module);
        directories[pe::IMAGE_DIRECTORY_ENTRY_IAT] = [imports as u32, slots];
        directories[pe::IMAGE_DIRECTORY_ENTRY_IMPORT] =
            [imports as u32 + 2 * slots, IMPORT_DIRECTORY_BYTES];
    }
    let mut file = Layout::of(headers(&section_headers, &directories, end, symbols.count()));
    sections.into_iter().for_each(|(_, _, address, contents)| file.put(address, contents));
    file.put(end.into(), if module.debug.is_some() { symbols.encode() } else { Vec::new() });
    Ok(file)
}

/// The first section is the code. Any symbols follow the last, at `end`.
fn headers(
    sections: &[SectionHeader],
    directories: &Directories,
    end: u32,
    symbols: u32,
) -> Vec<u8> {
    let (linker_version, code_bytes) = ([14u8, 0], sections[0].file_size);
    let (data_bytes, zeroed_bytes, entry, checksum) = (end - PAGE - code_bytes, 0, 0, 0);
    let hardening = pe::IMAGE_DLLCHARACTERISTICS_HIGH_ENTROPY_VA.0
        | pe::IMAGE_DLLCHARACTERISTICS_DYNAMIC_BASE.0
        | pe::IMAGE_DLLCHARACTERISTICS_NX_COMPAT.0;
    let reserved_and_committed = [1 << 20, u64::from(PAGE)];
    let (stack, heap) = (reserved_and_committed, reserved_and_committed);
    let optional = record![
        pe::IMAGE_NT_OPTIONAL_HDR64_MAGIC,
        linker_version,
        [code_bytes, data_bytes, zeroed_bytes, entry, sections[0].address],
        PREFERRED_BASE,
        [PAGE; 2],
        [WINDOWS_VERSION, [0, 0], WINDOWS_VERSION, [0, 0]].concat(),
        [end, PAGE, checksum],
        [pe::IMAGE_SUBSYSTEM_WINDOWS_GUI.0, hardening],
        [stack, heap].concat(),
        [0, directories.len() as u32],
        directories.concat(),
    ];
    let flags = pe::IMAGE_FILE_EXECUTABLE_IMAGE.0
        | pe::IMAGE_FILE_LARGE_ADDRESS_AWARE.0
        | pe::IMAGE_FILE_DLL.0;
    let (time, symbols) = (0u32, if symbols == 0 { [0, 0] } else { [end, symbols] });
    let file = record![MACHINE, sections.len() as u16, time, symbols, optional.len() as u16, flags];
    let sections: Vec<u8> = sections.iter().flat_map(SectionHeader::encode).collect();
    record![fixed::<60>("MZ"), DOS_HEADER_BYTES, fixed::<4>("PE"), file, optional, sections]
}

/// The directory; each export's address, name and number; and the names. The loader searches them
/// by halves.
fn export_tables(module: &Module, library: &str, text: u32, address: u32) -> Vec<u8> {
    let exports = crate::exports(module);
    let (count, first_ordinal) = (exports.len() as u32, 1);
    let [functions_at, names_at, numbers_at, texts_at] =
        [0, 4, 8, 10].map(|bytes_each| address + EXPORT_DIRECTORY_BYTES + bytes_each * count);
    let (mut texts, mut names) = (c_string(library), Vec::new());
    for function in &exports {
        names.push(texts_at + texts.len() as u32);
        texts.extend(c_string(&function.name));
    }
    let functions: Vec<u32> = exports.iter().map(|function| text + function.offset).collect();
    let numbers: Vec<u16> = (0..count as u16).collect();
    let directory =
        [0, 0, 0, texts_at, first_ordinal, count, count, functions_at, names_at, numbers_at];
    record![directory, functions, names, numbers, texts]
}

/// An empty slot ends the list.
fn slots_bytes(module: &Module) -> u32 {
    (module.imports.len() as u32 + 1) * SLOT_BYTES as u32
}

/// The slots, which at first point to the names; a copy of them that stays so; the directory; and
/// the names.
fn import_tables(module: &Module, address: u32) -> Vec<u8> {
    if module.imports.is_empty() {
        return Vec::new();
    }
    let copy_at = address + slots_bytes(module);
    let texts_at = copy_at + slots_bytes(module) + IMPORT_DIRECTORY_BYTES;
    let (mut texts, mut slots, hint) = (padded(c_string(SYSTEM_LIBRARY), 2), Vec::new(), 0u16);
    for name in &module.imports {
        slots.push(u64::from(texts_at) + texts.len() as u64);
        texts.extend(padded(record![hint, c_string(name)], 2));
    }
    slots.push(0);
    record![slots, slots, [copy_at, 0, 0, texts_at, address], [0u32; 5], texts]
}
