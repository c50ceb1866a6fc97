//! A module as an object.

use std::collections::HashMap;

use gimli::write::RelocationTarget;
use netkiln_module::{Function, Module, Place, Relocation, SECTION_ALIGNMENT, USER_IMPORT_PREFIX};
use object::pe;

use super::file::{Object, Reference};
use super::symbols::{ELSEWHERE, GLOBAL, LOCAL};
use super::unwind::Unwinding;
use super::{CODE, DEBUG, READ_ONLY, slot_symbol};
use crate::Error;
use crate::dwarf::{self, Pieces};
use crate::layout::{Contents, Layout};
use crate::relocate::{SLOT_BYTES, link_within_text, store_addend};

// Section numbers.
const TEXT: u16 = 1;
const CONSTANTS: u16 = 2;
const UNWIND_CODES: u16 = 3;
const WEIGHTS: u16 = 5;
const USER_SLOTS: u16 = 6;

pub fn relocatable(module: &Module) -> Result<Layout<'_>, Error> {
    let mut object = Object::default();
    let labels = [
        ("$text", TEXT),
        ("$constants", CONSTANTS),
        ("$unwind", UNWIND_CODES),
        ("$weights", WEIGHTS),
    ];
    let [text, constants, codes, weights] =
        labels.map(|(name, section)| object.symbols.add(name, LOCAL, section, 0));
    let class = |function: &Function| if function.exported { GLOBAL } else { LOCAL };
    let define = |function: &Function| {
        object.symbols.function(&function.name, class(function), TEXT, function.offset)
    };
    let functions: Vec<u32> = module.functions.iter().map(define).collect();
    let mut user_slots = Vec::new();
    let slots: Vec<u32> =
        module.imports.iter().map(|name| slot(&mut object, name, &mut user_slots)).collect();

    let (mut code, mut remaining) = link_within_text(module)?;
    // A linker lists a function as a target for Control Flow Guard only if a relocation names the
    // function's symbol.
    remaining.extend(
        module.relocations.iter().filter(|relocation| takes_function_address(module, relocation)),
    );
    remaining.sort_by_key(|relocation| relocation.offset);
    let mut in_code = Vec::new();
    for relocation in remaining {
        let symbol = match relocation.place {
            Place::Function(index) => functions[index as usize],
            Place::ImportSlot(index) => slots[index as usize],
            Place::Constants => constants,
            Place::Weights => weights,
        };
        store_addend(&mut code, relocation.offset, relocation.addend);
        in_code.push(Reference {
            offset: relocation.offset,
            symbol,
            kind: pe::IMAGE_REL_AMD64_REL32.0,
        });
    }
    let unwinding = Unwinding::new(module);
    let table = unwinding.table(0, 0);
    let fields = (0..table.len() as u32).step_by(4).zip([text, text, codes].into_iter().cycle());
    let in_table = fields.map(|(offset, symbol)| Reference::in_image(offset, symbol)).collect();

    object.section(".text", CODE, SECTION_ALIGNMENT, code, in_code);
    object.section(".rdata", READ_ONLY, SECTION_ALIGNMENT, module.constants.clone(), Vec::new());
    object.section(".xdata", READ_ONLY, 4, unwinding.codes, Vec::new());
    object.section(".pdata", READ_ONLY, 4, table, in_table);
    // A linker sorts the parts of `.rdata` by what follows the dollar sign.
    object.section(".rdata$w", READ_ONLY, SECTION_ALIGNMENT, Contents::weights(module), Vec::new());
    let first_debug_section = USER_SLOTS + u16::from(!user_slots.is_empty());
    if !user_slots.is_empty() {
        let bytes = SLOT_BYTES as usize;
        object.section(".rdata$s", READ_ONLY, bytes, vec![0; user_slots.len() * bytes], user_slots);
    }
    add_dwarf(&mut object, module, text, first_debug_section)?;
    object.into_layout()
}

/// Adds sections from the number `first` on, as MinGW's compilers write them. `text` is the symbol
/// of the code.
fn add_dwarf(object: &mut Object, module: &Module, text: u32, first: u16) -> Result<(), Error> {
    let sections = dwarf::sections(module, Pieces::Listed)?;
    let ids = &dwarf::SECTIONS[..sections.len()];
    let label = |(&id, number): (&gimli::SectionId, u16)| {
        (id, object.symbols.add(&format!("${}", id.name()), LOCAL, number, 0))
    };
    let starts: HashMap<gimli::SectionId, u32> = ids.iter().zip(first..).map(label).collect();
    for (id, section) in ids.iter().zip(sections) {
        let reference = |field: &gimli::write::Relocation| {
            let (symbol, kind) = match field.target {
                RelocationTarget::Symbol(_) => (text, pe::IMAGE_REL_AMD64_ADDR64),
                RelocationTarget::Section(other) => (starts[&other], pe::IMAGE_REL_AMD64_SECREL),
            };
            Reference { offset: field.offset as u32, symbol, kind: kind.0 }
        };
        object.section(
            id.name(),
            DEBUG,
            1,
            section.linked(0),
            section.relocations.iter().map(reference).collect(),
        );
    }
    Ok(())
}

/// Whether the field is the operand of a `lea`, and not that of a direct call.
fn takes_function_address(module: &Module, relocation: &Relocation) -> bool {
    const CALL: u8 = 0xe8;
    matches!(relocation.place, Place::Function(_))
        && module.text[relocation.offset as usize - 1] != CALL
}

/// The symbol of an import's slot. Only a DLL's import library defines one, so the user's functions
/// get theirs here.
fn slot(object: &mut Object, import: &str, user_slots: &mut Vec<Reference>) -> u32 {
    if !import.starts_with(USER_IMPORT_PREFIX) {
        return object.symbols.add(&slot_symbol(import), GLOBAL, ELSEWHERE, 0);
    }
    let (offset, symbol) = (
        user_slots.len() as u32 * SLOT_BYTES as u32,
        object.symbols.function(import, GLOBAL, ELSEWHERE, 0),
    );
    user_slots.push(Reference { offset, symbol, kind: pe::IMAGE_REL_AMD64_ADDR64.0 });
    object.symbols.add(&format!("$slot_{import}"), LOCAL, USER_SLOTS, offset)
}
