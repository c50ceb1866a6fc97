//! A COFF object, from its sections and symbols.

use object::pe;

use super::symbols::Symbols;
use super::{FILE_HEADER_BYTES, MACHINE, SECTION_HEADER_BYTES, SectionHeader};
use crate::Error;
use crate::layout::{Contents, Layout};
use crate::record::record;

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
    pub symbols: Symbols,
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

    pub fn into_layout(mut self) -> Result<Layout<'m>, Error> {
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
                references.insert(
                    0,
                    Reference { offset: references.len() as u32 + 1, symbol: 0, kind: 0 },
                );
            }
            let relocations_offset =
                if relocations == 0 { 0 } else { (start + body.size()) as u32 };
            let entries =
                references.iter().flat_map(|entry| record![entry.offset, entry.symbol, entry.kind]);
            body.push(entries.collect::<Vec<u8>>());
            let header = SectionHeader {
                name: self.symbols.section_name(name),
                file_size,
                offset,
                flags,
                ..Default::default()
            };
            headers.extend(SectionHeader { relocations_offset, relocations, ..header }.encode());
        }
        let symbols_offset =
            u32::try_from(start + body.size()).map_err(|_| Error::TooLarge("a COFF object"))?;
        let (time, symbols) = (0u32, [symbols_offset, self.symbols.count()]);
        let mut file =
            Layout::of(record![MACHINE, count as u16, time, symbols, [0u16; 2], headers]);
        file.append(body);
        file.push(self.symbols.encode());
        Ok(file)
    }
}
