//! DWARF as the custom sections of a WebAssembly module.

use netkiln_module::{DebugInfo, Function};

use crate::Error;
use crate::dwarf::{self, Pieces};
use crate::record::record;

const CUSTOM_SECTION: u8 = 0;

/// What to append to the module. The functions' offsets count from the start of the code section's
/// contents.
pub fn wasm_debug_sections(functions: &[Function], debug: &DebugInfo) -> Result<Vec<u8>, Error> {
    let sections = dwarf::describe(functions, debug, 4, Pieces::Listed)?;
    let custom = |(id, section): (&gimli::SectionId, dwarf::DebugSection)| {
        record![
            CUSTOM_SECTION,
            with_length(&record![with_length(id.name().as_bytes()), section.linked(0)])
        ]
    };
    Ok(dwarf::SECTIONS.iter().zip(sections).flat_map(custom).collect())
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [gimli::leb128::write::Leb128::unsigned(bytes.len() as u64).bytes(), bytes].concat()
}
