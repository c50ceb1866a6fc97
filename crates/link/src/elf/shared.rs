//! A shared library. Its only relocations fill the import slots, which the loader then makes
//! read-only.

use std::collections::BTreeMap;

use netkiln_module::{Module, Place, USER_IMPORT_PREFIX};
use object::elf;
use object::write::elf::{ProgramHeader, Rel, SectionHeader, Vernaux, Verneed};

use super::file::{File, Section};
use super::strings::Strings;
use super::symbols::{Placement, Symbols};
use super::{
    Abi, constants_section, debug_sections, frames_section, loaded, segment, text_section,
    weights_section,
};
use crate::dwarf::{self, DebugSection};
use crate::relocate::{Addresses, SLOT_BYTES};
use crate::unwind::Frames;
use crate::{Error, Output, Platform};

const LIBC: &str = "libc.so.6";
const LIBPTHREAD: &str = "libpthread.so.0";
const ANDROID_LIBC: &str = "libc.so";

struct Library<'m> {
    abi: &'static Abi,
    module: &'m Module,
    output: &'m Output,
    frames: Frames,
    debug: Vec<DebugSection>,
    /// The sections of the draft, in which only the sizes were right. Empty while drafting.
    placed: Vec<(&'static str, SectionHeader)>,
}

pub fn shared<'m>(module: &'m Module, output: &'m Output) -> Result<File<'m>, Error> {
    let abi = Abi::of(module);
    let (frames, debug) = (Frames::new(module)?, dwarf::sections(module, dwarf::Pieces::Listed)?);
    let mut library = Library { abi, module, output, frames, debug, placed: Vec::new() };
    let segments = library.segments().len();
    let draft = File::new(abi, elf::ET_DYN, library.sections()?, segments);
    library.placed =
        draft.sections.into_iter().map(|section| (section.name, section.header)).collect();
    let mut file = File::new(abi, elf::ET_DYN, library.sections()?, segments);
    file.segments = library.segments();
    Ok(file)
}

impl<'m> Library<'m> {
    fn placement(&self, name: &str) -> Placement {
        let found = (1..).zip(&self.placed).find(|(_, section)| section.0 == name);
        found.map_or(Placement { index: 0, address: 0 }, |(index, section)| Placement {
            index,
            address: section.1.sh_addr,
        })
    }

    fn address(&self, name: &str) -> u64 {
        self.placement(name).address
    }

    fn size(&self, name: &str) -> u64 {
        self.placed.iter().find(|section| section.0 == name).map_or(0, |section| section.1.sh_size)
    }

    fn sections(&self) -> Result<Vec<Section<'m>>, Error> {
        let (module, encoder) = (self.module, self.abi.encoder());
        let (mut sections, dynamic) = self.loader_sections()?;

        let functions =
            || (0..module.functions.len() as u32).map(|index| self.locate(Place::Function(index)));
        let mut frames =
            self.frames.linked(module, self.address(".text"), self.address(".eh_frame"))?;
        // An entry of length zero ends the list.
        frames.extend([0; 4]);
        let table = self.frames.search_table(
            self.address(".eh_frame_hdr"),
            self.address(".eh_frame"),
            functions(),
        );

        let slots = vec![0; module.imports.len() * SLOT_BYTES as usize];
        sections.extend([
            constants_section(module),
            Section::new(".eh_frame_hdr", loaded(elf::SHF_ALLOC, 4), table),
            frames_section(frames),
            text_section(self.addresses().link(module)?),
            Section::new(".got", loaded(elf::SHF_ALLOC | elf::SHF_WRITE, SLOT_BYTES), slots),
            Section::new(
                ".dynamic",
                encoder.dynamic_section_header(self.placement(".dynstr").index),
                dynamic,
            ),
            weights_section(".weights", module),
        ]);
        let mut symbols = Symbols::new(self.abi);
        symbols.definitions(module, self.placement(".text"), self.placement(".rodata"));
        sections.extend(symbols.into_sections(self.placement(".strtab").index));
        sections.extend(debug_sections(&self.debug, self.address(".text")));
        Ok(sections)
    }

    fn addresses(&self) -> Addresses {
        let [text, constants, slots, weights] =
            [".text", ".rodata", ".got", ".weights"].map(|name| self.address(name));
        Addresses { text, constants, slots, weights }
    }

    fn locate(&self, place: Place) -> u64 {
        self.addresses().of(self.module, place)
    }

    /// The tables that the loader reads, and the contents of `.dynamic`, which lists them.
    fn loader_sections(&self) -> Result<(Vec<Section<'m>>, Vec<u8>), Error> {
        let (module, encoder) = (self.module, self.abi.encoder());
        let (symbols_index, names_index) =
            (self.placement(".dynsym").index, self.placement(".dynstr").index);
        let mut symbols = Symbols::new(self.abi);
        let mut relocations = Vec::new();
        for (index, name) in (0..).zip(&module.imports) {
            let (r_offset, r_sym) = (self.locate(Place::ImportSlot(index)), symbols.import(name));
            encoder.relocation(
                &mut relocations,
                true,
                &Rel { r_offset, r_sym, r_type: self.abi.fill_slot, r_addend: 0 },
            );
        }
        let first_export = symbols.count;
        let exports: Vec<_> =
            module.functions.iter().filter(|function| function.exported).collect();
        exports.iter().for_each(|function| symbols.function(function, self.placement(".text")));
        let mut hash = Vec::new();
        encoder.hash_table(&mut hash, symbols.count, symbols.count, |symbol| {
            Some(elf::hash(exports[symbol.checked_sub(first_export)? as usize].name.as_bytes()))
        });

        let mut entries = Vec::new();
        entries.extend(
            self.output
                .soname
                .as_ref()
                .map(|soname| (elf::DT_SONAME, symbols.names.add(soname).into())),
        );
        let mut sections =
            vec![Section::new(".hash", encoder.hash_section_header(symbols_index), hash)];
        if !module.imports.is_empty() {
            match self.output.platform {
                Platform::Android => {
                    entries.push((elf::DT_NEEDED, symbols.names.add(ANDROID_LIBC).into()))
                }
                _ if module.imports.iter().all(|import| is_unversioned(import)) => {}
                _ => {
                    sections.extend(self.versions(symbols.count, &mut symbols.names, &mut entries))
                }
            }
            let header = encoder.relocation_section_header(true);
            let header =
                SectionHeader { sh_link: symbols_index, sh_flags: elf::SHF_ALLOC, ..header };
            entries.extend([
                (elf::DT_RELA, self.address(".rela.dyn")),
                (elf::DT_RELASZ, relocations.len() as u64),
                (elf::DT_RELAENT, encoder.rel_size(true)),
            ]);
            sections.push(Section::new(".rela.dyn", header, relocations));
        }
        entries.extend([
            (elf::DT_HASH, self.address(".hash")),
            (elf::DT_SYMTAB, self.address(".dynsym")),
            (elf::DT_SYMENT, encoder.sym_size()),
            (elf::DT_STRTAB, self.address(".dynstr")),
            (elf::DT_STRSZ, symbols.names.bytes.len() as u64),
            (elf::DT_FLAGS, elf::DF_BIND_NOW.0),
            (elf::DT_NULL, 0),
        ]);
        sections.push(Section::new(
            ".dynsym",
            encoder.dynsym_section_header(names_index, 1),
            symbols.bytes,
        ));
        sections.push(Section::new(
            ".dynstr",
            encoder.dynstr_section_header(),
            symbols.names.bytes,
        ));
        let mut dynamic = Vec::new();
        for (tag, value) in entries {
            encoder
                .dynamic(&mut dynamic, tag, value)
                .map_err(|error| Error::Encoding(error.to_string()))?;
        }
        Ok((sections, dynamic))
    }

    /// Where glibc 2.17 has an import. Later releases honour that, and musl ignores it. With no
    /// version, a condition variable would bind to its obsolete implementation.
    fn source(&self, import: &str) -> (&'static str, &'static str) {
        let library = if import.starts_with("pthread_") { LIBPTHREAD } else { LIBC };
        (
            library,
            if import.starts_with("pthread_cond_") {
                self.abi.condition_version
            } else {
                self.abi.base_version
            },
        )
    }

    /// The version of each symbol, and the libraries that are needed for them.
    fn versions(
        &self,
        symbols: u32,
        names: &mut Strings,
        entries: &mut Vec<(elf::DynamicTag, u64)>,
    ) -> [Section<'m>; 2] {
        let encoder = self.abi.encoder();
        let mut libraries = BTreeMap::<&str, BTreeMap<&str, elf::VersionIndex>>::new();
        let mut of_symbols = vec![elf::VER_NDX_LOCAL];
        for import in &self.module.imports {
            if is_unversioned(import) {
                of_symbols.push(elf::VER_NDX_GLOBAL);
                continue;
            }
            let (library, version) = self.source(import);
            let unused =
                elf::VersionIndex(2 + libraries.values().map(BTreeMap::len).sum::<usize>() as u16);
            of_symbols
                .push(*libraries.entry(library).or_default().entry(version).or_insert(unused));
        }
        of_symbols.resize(symbols as usize, elf::VER_NDX_GLOBAL);

        let (mut indices, mut needs) = (Vec::new(), Vec::new());
        of_symbols.into_iter().for_each(|index| encoder.gnu_versym(&mut indices, index.into()));
        for (position, (library, versions)) in (1..).zip(&libraries) {
            let need = Verneed {
                version: elf::VER_NEED_CURRENT,
                aux_count: versions.len() as u16,
                file: names.add(library),
            };
            entries.push((elf::DT_NEEDED, need.file.into()));
            encoder.gnu_verneed(&mut needs, position < libraries.len(), &need);
            for (position, (version, &index)) in (1..).zip(versions) {
                let (name, hash) = (names.add(version), elf::hash(version.as_bytes()));
                let version = Vernaux { flags: elf::VersionFlags::default(), index, name, hash };
                encoder.gnu_vernaux(&mut needs, position < versions.len(), &version);
            }
        }
        entries.extend([
            (elf::DT_VERSYM, self.address(".gnu.version")),
            (elf::DT_VERNEED, self.address(".gnu.version_r")),
            (elf::DT_VERNEEDNUM, libraries.len() as u64),
        ]);
        let needs_header = encoder
            .gnu_verneed_section_header(self.placement(".dynstr").index, libraries.len() as u16);
        [
            Section::new(
                ".gnu.version",
                encoder.gnu_versym_section_header(self.placement(".dynsym").index),
                indices,
            ),
            Section::new(".gnu.version_r", needs_header, needs),
        ]
    }

    fn segments(&self) -> Vec<ProgramHeader> {
        let end = |name| self.address(name) + self.size(name);
        let segment =
            |p_type, p_flags, start, end, p_align| segment(p_type, p_flags, start..end, 0, p_align);
        let whole = |p_type, p_flags, name, p_align| {
            segment(p_type, p_flags, self.address(name), end(name), p_align)
        };
        let (page, writable) = (self.abi.page, elf::PF_R | elf::PF_W);
        // The loader protects whole pages only.
        let (slots, slots_end) = (self.address(".got"), end(".dynamic").next_multiple_of(page));
        let mut segments = vec![
            segment(elf::PT_LOAD, elf::PF_R, 0, end(".eh_frame"), page),
            whole(elf::PT_LOAD, elf::PF_R | elf::PF_X, ".text", page),
            segment(elf::PT_LOAD, writable, slots, slots_end, page),
        ];
        if self.module.weights.as_ref().is_some_and(|weights| weights.size() > 0) {
            segments.push(whole(elf::PT_LOAD, elf::PF_R, ".weights", page));
        }
        segments.extend([
            whole(elf::PT_DYNAMIC, writable, ".dynamic", 8),
            whole(elf::PT_GNU_EH_FRAME, elf::PF_R, ".eh_frame_hdr", 4),
            segment(elf::PT_GNU_STACK, writable, 0, 0, 16),
            segment(elf::PT_GNU_RELRO, elf::PF_R, slots, slots_end, 1),
        ]);
        segments
    }
}

/// Whether an import is left to whatever the process has. `dlopen` and `dlsym` moved from `libdl`
/// to `libc` in glibc 2.34, so to name either would add a dependency or rule out older systems.
fn is_unversioned(import: &str) -> bool {
    import.starts_with(USER_IMPORT_PREFIX) || ["dlopen", "dlsym"].contains(&import)
}
