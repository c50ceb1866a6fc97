//! A list of sections, laid out and written in order.

use object::elf;
use object::write::elf::{FileHeader, FileHeaderLayout, ProgramHeader, SectionHeader};

use super::Abi;
use super::strings::Strings;
use crate::Error;
use crate::layout::{Contents, Layout};

pub struct Section<'m> {
    pub name: &'static str,
    /// [`File::new`] fills in the name, the size and the position.
    pub header: SectionHeader,
    pub contents: Contents<'m>,
}

impl Section<'_> {
    pub fn new(name: &'static str, header: SectionHeader, bytes: Vec<u8>) -> Self {
        Section { name, header, contents: Contents::Bytes(bytes) }
    }
}

pub struct File<'m> {
    abi: &'static Abi,
    kind: elf::FileType,
    /// Without the null section, so that the first has the index 1.
    pub sections: Vec<Section<'m>>,
    pub segments: Vec<ProgramHeader>,
    pub entry: u64,
    section_headers: u64,
}

impl<'m> File<'m> {
    /// Leaves room for `segments` program headers. If there are any, each loaded section's address
    /// is its offset, and a change of permissions starts a new page.
    pub fn new(
        abi: &'static Abi,
        kind: elf::FileType,
        mut sections: Vec<Section<'m>>,
        segments: usize,
    ) -> Self {
        let encoder = abi.encoder();
        let mut names = Strings::new();
        for section in &mut sections {
            section.header.sh_name = names.add(section.name);
        }
        let header =
            SectionHeader { sh_name: names.add(".shstrtab"), ..encoder.strtab_section_header() };
        sections.push(Section::new(".shstrtab", header, names.bytes));

        let mut end = encoder.file_header_size() + segments as u64 * encoder.program_header_size();
        let mut permissions = elf::SHF_ALLOC;
        for section in &mut sections {
            section.header.sh_size = section.contents.size();
            let header = &mut section.header;
            let is_mapped = segments > 0 && header.sh_flags & elf::SHF_ALLOC == elf::SHF_ALLOC;
            let starts_page = is_mapped
                && std::mem::replace(&mut permissions, header.sh_flags) != header.sh_flags;
            header.sh_offset = end.next_multiple_of(if starts_page {
                abi.page
            } else {
                header.sh_addralign.max(1)
            });
            header.sh_addr = if is_mapped { header.sh_offset } else { 0 };
            end = header.sh_offset + header.sh_size;
        }
        File {
            abi,
            kind,
            sections,
            segments: Vec::new(),
            entry: 0,
            section_headers: end.next_multiple_of(8),
        }
    }

    pub fn into_layout(self) -> Result<Layout<'m>, Error> {
        let encoder = self.abi.encoder();
        let header = FileHeader {
            e_type: self.kind,
            e_machine: self.abi.machine,
            e_entry: self.entry,
            ..Default::default()
        };
        let layout = FileHeaderLayout {
            e_phoff: if self.segments.is_empty() { 0 } else { encoder.file_header_size() },
            segment_num: self.segments.len() as u32,
            e_shoff: self.section_headers,
            section_num: self.sections.len() as u32 + 1,
            shstrtab_index: self.sections.len() as u32,
        };
        let (mut front, mut back) = (Vec::new(), Vec::new());
        encoder
            .file_header(&mut front, &header, &layout)
            .map_err(|error| Error::Encoding(error.to_string()))?;
        self.segments.iter().for_each(|segment| encoder.program_header(&mut front, segment));
        encoder.null_section_header(&mut back, &layout);

        let mut file = Layout::of(front);
        for section in self.sections {
            encoder.section_header(&mut back, &section.header);
            file.put(section.header.sh_offset, section.contents);
        }
        file.put(self.section_headers, back);
        Ok(file)
    }
}
