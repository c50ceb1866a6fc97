//! A COFF symbol table, with the names that are too long for their fields.

use object::pe;

use crate::record::{c_string, fixed, record};

// The classes of symbols.
pub const GLOBAL: u8 = pe::IMAGE_SYM_CLASS_EXTERNAL.0;
pub const LOCAL: u8 = pe::IMAGE_SYM_CLASS_STATIC.0;
pub const SECTION: u8 = pe::IMAGE_SYM_CLASS_SECTION.0;
/// The section of a symbol that another object defines.
pub const ELSEWHERE: u16 = 0;
const FUNCTION_TYPE: u16 = 0x20;

#[derive(Default)]
pub struct Symbols {
    entries: Vec<Vec<u8>>,
    long_names: Vec<u8>,
}

impl Symbols {
    pub fn add(&mut self, name: &str, class: u8, section: u16, offset: u32) -> u32 {
        self.typed_symbol(name, class, section, offset, 0)
    }

    pub fn function(&mut self, name: &str, class: u8, section: u16, offset: u32) -> u32 {
        self.typed_symbol(name, class, section, offset, FUNCTION_TYPE)
    }

    fn typed_symbol(&mut self, name: &str, class: u8, section: u16, offset: u32, ty: u16) -> u32 {
        let mut label = fixed::<8>(name).to_vec();
        if name.len() > label.len() {
            label = record![0u32, self.long_name(name)];
        }
        self.entries.push(record![label, offset, section, ty, class, 0u8]);
        self.entries.len() as u32 - 1
    }

    /// What a section's header holds for its name.
    pub fn section_name(&mut self, name: &str) -> [u8; 8] {
        if name.len() > 8 { fixed(&format!("/{}", self.long_name(name))) } else { fixed(name) }
    }

    /// Its offset in a table that begins with its own size.
    fn long_name(&mut self, name: &str) -> u32 {
        let offset = 4 + self.long_names.len() as u32;
        self.long_names.extend(c_string(name));
        offset
    }

    pub fn count(&self) -> u32 {
        self.entries.len() as u32
    }

    pub fn encode(&self) -> Vec<u8> {
        record![self.entries.concat(), 4 + self.long_names.len() as u32, self.long_names]
    }
}
