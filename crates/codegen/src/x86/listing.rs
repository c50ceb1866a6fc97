//! Disassembles a module, in Intel's syntax.

use std::collections::BTreeSet;

use iced_x86::{Decoder, DecoderOptions, Formatter, Instruction, IntelFormatter, Mnemonic, OpKind};
use netkiln_module::{Function, Module};

use crate::native::assemble::place_name;

pub fn disassemble(module: &Module) -> String {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_space_after_operand_separator(true);
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    let listings: Vec<_> =
        module.functions.iter().map(|function| listing(module, function, &mut formatter)).collect();
    listings.join("\n")
}

fn listing(module: &Module, function: &Function, formatter: &mut IntelFormatter) -> String {
    let code = &module.text[function.offset as usize..][..function.size as usize];
    let instructions: Vec<_> =
        Decoder::with_ip(64, code, function.offset.into(), DecoderOptions::NONE)
            .into_iter()
            .collect();
    let is_jump = |inst: &Instruction| {
        inst.op0_kind() == OpKind::NearBranch64 && inst.mnemonic() != Mnemonic::Call
    };
    let targets = instructions.iter().filter(|inst| is_jump(inst)).map(Instruction::near_branch64);
    let labels = Vec::from_iter(targets.collect::<BTreeSet<_>>());

    let mut text = format!("{}:\n", function.name.escape_debug());
    for inst in &instructions {
        if let Ok(label) = labels.binary_search(&inst.ip()) {
            text += &format!(".L{label}:\n");
        }
        if inst.mnemonic() == Mnemonic::Nop {
            text += "    nop\n";
            continue;
        }
        let mut mnemonic = String::new();
        formatter.format_mnemonic(inst, &mut mnemonic);
        let operands = (0..formatter.operand_count(inst)).map(|position| {
            let source = formatter.get_instruction_operand(inst, position).ok().flatten();
            match (source.map(|source| inst.op_kind(source)), referent(module, inst)) {
                (Some(OpKind::Memory), Some(name)) => format!("[{name}]"),
                (Some(OpKind::NearBranch64), Some(name)) => name,
                (Some(OpKind::NearBranch64), None) => {
                    format!(".L{}", labels.partition_point(|&label| label < inst.near_branch64()))
                }
                _ => {
                    let mut operand = String::new();
                    formatter
                        .format_operand(inst, &mut operand, position)
                        .expect("the operand exists");
                    operand
                }
            }
        });
        let operands = operands.collect::<Vec<_>>().join(", ");
        text += format!("    {} {operands}", mnemonic.trim_end_matches(" short")).trim_end();
        text.push('\n');
    }
    text
}

/// The name of what an instruction's relocation refers to.
fn referent(module: &Module, inst: &Instruction) -> Option<String> {
    let next =
        module.relocations.partition_point(|relocation| u64::from(relocation.offset) < inst.ip());
    let relocation = module
        .relocations
        .get(next)
        .filter(|relocation| u64::from(relocation.offset) < inst.next_ip())?;
    let offset = relocation.addend + (inst.next_ip() - u64::from(relocation.offset)) as i64;
    Some(place_name(module, relocation.place, offset))
}
