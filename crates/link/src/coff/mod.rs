//! The files of Windows on x86-64: COFF objects, DLLs and import libraries.

mod dll;
mod file;
mod import_library;
mod relocatable;
mod symbols;
mod unwind;

use object::pe;

use crate::record::record;
pub use dll::dll;
pub use import_library::import_library;
pub use relocatable::relocatable;

const MACHINE: u16 = pe::IMAGE_FILE_MACHINE_AMD64.0;
const FILE_HEADER_BYTES: u64 = 20;
const SECTION_HEADER_BYTES: u64 = 40;

// The flags of sections.
const CODE: u32 = pe::IMAGE_SCN_CNT_CODE.0 | pe::IMAGE_SCN_MEM_READ.0 | pe::IMAGE_SCN_MEM_EXECUTE.0;
const READ_ONLY: u32 = pe::IMAGE_SCN_CNT_INITIALIZED_DATA.0 | pe::IMAGE_SCN_MEM_READ.0;
const DEBUG: u32 = READ_ONLY | pe::IMAGE_SCN_MEM_DISCARDABLE.0;
const WRITABLE: u32 = READ_ONLY | pe::IMAGE_SCN_MEM_WRITE.0;

/// The symbol for the slot that holds an imported function's address.
fn slot_symbol(name: &str) -> String {
    format!("__imp_{name}")
}

#[derive(Default)]
struct SectionHeader {
    name: [u8; 8],
    memory_size: u32,
    address: u32,
    file_size: u32,
    offset: u32,
    relocations_offset: u32,
    relocations: u16,
    flags: u32,
}

impl SectionHeader {
    fn encode(&self) -> Vec<u8> {
        let places = [
            self.memory_size,
            self.address,
            self.file_size,
            self.offset,
            self.relocations_offset,
            0,
        ];
        record![self.name, places, self.relocations, 0u16, self.flags]
    }
}
