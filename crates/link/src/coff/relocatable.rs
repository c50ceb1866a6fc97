//! A module as an object.

use netkiln_module::{Module, Place, SECTION_ALIGNMENT};
use object::pe;

use super::file::{ELSEWHERE, GLOBAL, LOCAL, Object, Reference};
use super::unwind::Unwinding;
use super::{CODE, READ_ONLY, slot_symbol};
use crate::Error;
use crate::layout::{Contents, Layout};
use crate::relocate::{link_within_text, store_addend};

// Section numbers.
const TEXT: u16 = 1;
const CONSTANTS: u16 = 2;
const UNWIND_CODES: u16 = 3;
const WEIGHTS: u16 = 5;

pub fn relocatable(module: &Module) -> Result<Layout<'_>, Error> {
    let mut object = Object::default();
    let labels = [("$text", TEXT), ("$constants", CONSTANTS), ("$unwind", UNWIND_CODES), ("$weights", WEIGHTS)];
    let [text, constants, codes, weights] = labels.map(|(name, section)| object.symbol(name, LOCAL, section, 0));
    for function in &module.functions {
        object.function(&function.name, if function.exported { GLOBAL } else { LOCAL }, TEXT, function.offset);
    }
    let slots: Vec<u32> =
        module.imports.iter().map(|name| object.symbol(&slot_symbol(name), GLOBAL, ELSEWHERE, 0)).collect();

    let (mut code, remaining) = link_within_text(module)?;
    let mut in_code = Vec::new();
    for relocation in remaining {
        let (symbol, start) = match relocation.place {
            Place::Function(index) => (text, module.functions[index as usize].offset),
            Place::ImportSlot(index) => (slots[index as usize], 0),
            Place::Constants => (constants, 0),
            Place::Weights => (weights, 0),
        };
        store_addend(&mut code, relocation.offset, relocation.addend + i64::from(start));
        in_code.push(Reference { offset: relocation.offset, symbol, kind: pe::IMAGE_REL_AMD64_REL32.0 });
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
    object.into_layout()
}
