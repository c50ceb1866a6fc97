//! Symbol tables.

use netkiln_module::{Function, Module};
use object::elf;
use object::write::elf::Sym;

use super::Abi;
use super::file::Section;
use super::strings::Strings;

/// A section's index and address.
#[derive(Clone, Copy)]
pub struct Placement {
    pub index: u32,
    pub address: u64,
}

/// Local symbols have to be added before global ones.
pub struct Symbols {
    abi: &'static Abi,
    pub names: Strings,
    pub bytes: Vec<u8>,
    pub count: u32,
    locals: u32,
}

impl Symbols {
    pub fn new(abi: &'static Abi) -> Symbols {
        let mut bytes = Vec::new();
        abi.encoder().null_symbol(&mut bytes);
        Symbols { abi, names: Strings::new(), bytes, count: 1, locals: 1 }
    }

    fn add(&mut self, name: &str, bind: elf::SymbolBind, kind: elf::SymbolType, rest: Sym) -> u32 {
        let symbol = Sym {
            st_name: self.names.add(name),
            st_info: elf::SymbolInfo::new(bind, kind),
            ..rest
        };
        self.abi.encoder().symbol(&mut self.bytes, &symbol);
        self.locals += u32::from(bind == elf::STB_LOCAL);
        self.count += 1;
        self.count - 1
    }

    pub fn section(&mut self, section: Placement) -> u32 {
        self.add("", elf::STB_LOCAL, elf::STT_SECTION, within(section, 0, 0))
    }

    pub fn function(&mut self, function: &Function, text: Placement) {
        let bind = if function.exported { elf::STB_GLOBAL } else { elf::STB_LOCAL };
        self.add(&function.name, bind, elf::STT_FUNC, within(text, function.offset, function.size));
    }

    pub fn import(&mut self, name: &str) -> u32 {
        self.add(name, elf::STB_GLOBAL, elf::STT_FUNC, undefined())
    }

    /// Adds all that the module defines.
    pub fn definitions(&mut self, module: &Module, text: Placement, constants: Placement) {
        for data in &module.data {
            self.add(
                &data.name,
                elf::STB_LOCAL,
                elf::STT_OBJECT,
                within(constants, data.offset, data.size),
            );
        }
        let (exported, local): (Vec<_>, Vec<_>) =
            module.functions.iter().partition(|function| function.exported);
        local.into_iter().chain(exported).for_each(|function| self.function(function, text));
    }

    /// `.symtab`, and `.strtab`, which will have the given index.
    pub fn into_sections(self, names_index: u32) -> [Section<'static>; 2] {
        let encoder = self.abi.encoder();
        [
            Section::new(
                ".symtab",
                encoder.symtab_section_header(names_index, self.locals),
                self.bytes,
            ),
            Section::new(".strtab", encoder.strtab_section_header(), self.names.bytes),
        ]
    }
}

fn within(section: Placement, offset: u32, size: u32) -> Sym {
    let st_value = section.address + u64::from(offset);
    Sym { section: Some(section.index), st_value, st_size: size.into(), ..undefined() }
}

fn undefined() -> Sym {
    let (st_info, st_other) = Default::default();
    Sym {
        section: None,
        st_name: 0,
        st_info,
        st_other,
        st_shndx: elf::SHN_UNDEF,
        st_value: 0,
        st_size: 0,
    }
}
