//! Disassembles a module.

use std::collections::BTreeSet;

use netkiln_module::{Function, Module, RelocationKind};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction, Operand};

use super::opcode::lanes::{BFDOT, BFDOT_BY_FIRST, SMMLA};
use super::opcode::{RD, RM, RN};
use crate::native::assemble::place_name;

pub fn disassemble(module: &Module) -> String {
    module.functions.iter().map(|function| listing(module, function)).collect::<Vec<_>>().join("\n")
}

/// The decoder knows neither `smmla` nor `bfdot`.
fn undecoded(code: &[u8]) -> String {
    let word = code.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes));
    let (name, [left, right]) = match word & !(31 * (RD | RN | RM)) {
        SMMLA => ("smmla", ["16b", "16b"]),
        BFDOT => ("bfdot", ["8h", "8h"]),
        BFDOT_BY_FIRST => ("bfdot", ["8h", "2h[0]"]),
        _ => return "(unknown)".to_owned(),
    };
    let [sums, rows, columns] = [RD, RN, RM].map(|field| word / field % 32);
    format!("{name} v{sums}.4s, v{rows}.{left}, v{columns}.{right}")
}

fn listing(module: &Module, function: &Function) -> String {
    let code = &module.text[function.offset as usize..][..function.size as usize];
    let decode = |word| InstDecoder::default().decode(&mut U8Reader::new(word)).ok();
    let instructions: Vec<_> =
        (function.offset..).step_by(4).zip(code.chunks(4).map(decode)).collect();
    let relocation = |at: u32| {
        let position =
            module.relocations.binary_search_by_key(&at, |relocation| relocation.offset).ok()?;
        Some(module.relocations[position])
    };
    let destination = |at: u32, inst: &Instruction| {
        inst.operands.iter().find_map(|operand| match operand {
            Operand::PCOffset(distance) if relocation(at).is_none() => {
                Some(i64::from(at) + distance)
            }
            _ => None,
        })
    };
    let destinations =
        instructions.iter().filter_map(|(at, inst)| destination(*at, inst.as_ref()?));
    let labels = Vec::from_iter(destinations.collect::<BTreeSet<_>>());

    let mut text = format!("{}:\n", function.name.escape_debug());
    for (at, inst) in instructions {
        if let Ok(label) = labels.binary_search(&at.into()) {
            text += &format!(".L{label}:\n");
        }
        let mut line =
            inst.map_or_else(|| undecoded(&module.text[at as usize..]), |inst| inst.to_string());
        // The decoder writes a distance, which is always last, as `$+N`.
        line.truncate(line.find('$').unwrap_or(line.len()));
        if let Some(relocation) = relocation(at) {
            let is_distance =
                matches!(relocation.kind, RelocationKind::Page21 | RelocationKind::Branch26);
            line += if is_distance { "" } else { " // " };
            line += &place_name(module, relocation.place, relocation.addend);
        } else if let Some(to) = inst.and_then(|inst| destination(at, &inst)) {
            line += &format!(".L{}", labels.partition_point(|&label| label < to));
        }
        text += &format!("    {line}\n");
    }
    text
}
