//! A COFF object, from its sections and symbols.

use object::pe;

use super::{FILE_HEADER_BYTES, MACHINE, SECTION_HEADER_BYTES, SectionHeader};
use crate::Error;
use crate::layout::{Contents, Layout};
use crate::record::{c_string, fixed, record};

// The classes of symbols.
pub const GLOBAL: u8 = pe::IMAGE_SYM_CLASS_EXTERNAL.0;
pub const LOCAL: u8 = pe::IMAGE_SYM_CLASS_STATIC.0;
pub const SECTION: u8 = pe::IMAGE_SYM_CLASS_SECTION.0;
/// The section of a symbol that another object defines.
pub const ELSEWHERE: u16 = 0;
const FUNCTION_TYPE: u16 = 0x20;

pub struct Reference {
    pub offset: u32,
    pub symbol: u32,
    pub kind: u16,
}

impl Reference {
    /// The 32-bit offset of a symbol in the program, added to what the field holds.
    pub fn in_image(offset: u32, symbol: u32) -> Reference {
        Reference { offset, symbol, kind: pe::IMAGE_REL_AMD64_ADDR32NB.0 }
    }
}

struct Section<'m> {
    name: &'static str,
    flags: u32,
    contents: Contents<'m>,
    references: Vec<Reference>,
}

#[derive(Default)]
pub struct Object<'m> {
    sections: Vec<Section<'m>>,
    symbols: Vec<Vec<u8>>,
    long_names: Vec<u8>,
}

impl<'m> Object<'m> {
    /// Sections are numbered from one.
    pub fn section(
        &mut self,
        name: &'static str,
        flags: u32,
        alignment: usize,
        contents: impl Into<Contents<'m>>,
        references: Vec<Reference>,
    ) {
        let flags = flags | (alignment.ilog2() + 1) << 20;
        self.sections.push(Section { name, flags, contents: contents.into(), references });
    }

    pub fn symbol(&mut self, name: &str, class: u8, section: u16, offset: u32) -> u32 {
        self.typed_symbol(name, class, section, offset, 0)
    }

    pub fn function(&mut self, name: &str, class: u8, section: u16, offset: u32) -> u32 {
        self.typed_symbol(name, class, section, offset, FUNCTION_TYPE)
    }

    fn typed_symbol(&mut self, name: &str, class: u8, section: u16, offset: u32, ty: u16) -> u32 {
        let mut label = fixed::<8>(name).to_vec();
        if name.len() > label.len() {
            // The table of long names begins with its size.
            label = record![0u32, 4 + self.long_names.len() as u32];
            self.long_names.extend(c_string(name));
        }
        self.symbols.push(record![label, offset, section, ty, class, 0u8]);
        self.symbols.len() as u32 - 1
    }

    pub fn into_layout(self) -> Result<Layout<'m>, Error> {
        let count = self.sections.len();
        let start = FILE_HEADER_BYTES + count as u64 * SECTION_HEADER_BYTES;
        let (mut headers, mut body) = (Vec::new(), Layout::default());
        for Section { name, mut flags, contents, mut references } in self.sections {
            let (offset, file_size) = ((start + body.size()) as u32, contents.size() as u32);
            body.push(contents);
            let relocations = u16::try_from(references.len()).unwrap_or(u16::MAX);
            if relocations == u16::MAX {
                // The true number goes in an extra entry.
                flags |= pe::IMAGE_SCN_LNK_NRELOC_OVFL.0;
                references.insert(0, Reference { offset: references.len() as u32 + 1, symbol: 0, kind: 0 });
            }
            let relocations_offset = if relocations == 0 { 0 } else { (start + body.size()) as u32 };
            let entries = references.iter().flat_map(|entry| record![entry.offset, entry.symbol, entry.kind]);
            body.push(entries.collect::<Vec<u8>>());
            let header = SectionHeader { name, file_size, offset, flags, ..Default::default() };
            headers.extend(SectionHeader { relocations_offset, relocations, ..header }.encode());
        }
        let symbols_offset = u32::try_from(start + body.size()).map_err(|_| Error::TooLarge("a COFF object"))?;
        let (time, symbols) = (0u32, [symbols_offset, self.symbols.len() as u32]);
        let mut file = Layout::of(record![MACHINE, count as u16, time, symbols, [0u16; 2], headers]);
        file.append(body);
        file.push(record![self.symbols.concat(), 4 + self.long_names.len() as u32, self.long_names]);
        Ok(file)
    }
}
