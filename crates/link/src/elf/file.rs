//! A list of sections, laid out and written in order.

use std::io::{self, Read, Write};

use netkiln_module::Blob;
use object::elf;
use object::write::elf::{FileHeader, FileHeaderLayout, ProgramHeader, SectionHeader};

use super::Abi;
use super::symbols::Strings;
use crate::Error;

pub enum Contents<'m> {
    Bytes(Vec<u8>),
    Stream(&'m dyn Blob),
}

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

    fn blob(&self) -> &dyn Blob {
        match &self.contents {
            Contents::Bytes(bytes) => bytes,
            Contents::Stream(blob) => *blob,
        }
    }
}

pub struct File<'m> {
    abi: &'static Abi,
    kind: elf::FileType,
    /// Without the null section, so that the first has the index 1.
    pub sections: Vec<Section<'m>>,
    pub segments: Vec<ProgramHeader>,
    section_headers: u64,
}

impl<'m> File<'m> {
    /// Leaves room for `segments` program headers. If there are any, each loaded section's address is its offset,
    /// and a change of permissions starts a new page.
    pub fn new(abi: &'static Abi, kind: elf::FileType, mut sections: Vec<Section<'m>>, segments: usize) -> Self {
        let encoder = abi.encoder();
        let mut names = Strings::new();
        for section in &mut sections {
            section.header.sh_name = names.add(section.name);
        }
        let header = SectionHeader { sh_name: names.add(".shstrtab"), ..encoder.strtab_section_header() };
        sections.push(Section::new(".shstrtab", header, names.bytes));

        let mut end = encoder.file_header_size() + segments as u64 * encoder.program_header_size();
        let mut permissions = elf::SHF_ALLOC;
        for section in &mut sections {
            section.header.sh_size = section.blob().size();
            let header = &mut section.header;
            let is_mapped = segments > 0 && header.sh_flags & elf::SHF_ALLOC == elf::SHF_ALLOC;
            let starts_page = is_mapped && std::mem::replace(&mut permissions, header.sh_flags) != header.sh_flags;
            header.sh_offset = end.next_multiple_of(if starts_page { abi.page } else { header.sh_addralign.max(1) });
            header.sh_addr = if is_mapped { header.sh_offset } else { 0 };
            end = header.sh_offset + header.sh_size;
        }
        File { abi, kind, sections, segments: Vec::new(), section_headers: end.next_multiple_of(8) }
    }

    pub fn size(&self) -> u64 {
        self.section_headers + (self.sections.len() as u64 + 1) * self.abi.encoder().section_header_size()
    }

    pub fn write(&self, out: &mut dyn Write) -> Result<(), Error> {
        let encoder = self.abi.encoder();
        let header = FileHeader { e_type: self.kind, e_machine: self.abi.machine, ..Default::default() };
        let layout = FileHeaderLayout {
            e_phoff: if self.segments.is_empty() { 0 } else { encoder.file_header_size() },
            segment_num: self.segments.len() as u32,
            e_shoff: self.section_headers,
            section_num: self.sections.len() as u32 + 1,
            shstrtab_index: self.sections.len() as u32,
        };
        let (mut front, mut back) = (Vec::new(), Vec::new());
        encoder.file_header(&mut front, &header, &layout).map_err(|error| Error::Encoding(error.to_string()))?;
        self.segments.iter().for_each(|segment| encoder.program_header(&mut front, segment));
        encoder.null_section_header(&mut back, &layout);

        let mut out = Counted { out, written: 0 };
        out.write_all(&front)?;
        for section in &self.sections {
            out.pad_to(section.header.sh_offset)?;
            section.blob().write_to(&mut out)?;
            let (promised, written) = (section.header.sh_size, out.written - section.header.sh_offset);
            if promised != written {
                return Err(Error::WeightsSize { promised, written });
            }
            encoder.section_header(&mut back, &section.header);
        }
        out.pad_to(self.section_headers)?;
        Ok(out.write_all(&back)?)
    }
}

struct Counted<'a> {
    out: &'a mut dyn Write,
    written: u64,
}

impl Counted<'_> {
    fn pad_to(&mut self, offset: u64) -> io::Result<u64> {
        io::copy(&mut io::repeat(0).take(offset - self.written), self)
    }
}

impl Write for Counted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).inspect(|&count| self.written += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
