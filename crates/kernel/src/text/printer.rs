//! Prints a program. Values are numbered in the order of their definitions, so equal programs print
//! alike.

use std::fmt::{self, Display, Formatter};

use rustc_hash::FxHashMap;

use super::names::{offsets_of, op_name, spell};
use super::tokens::{is_plain, quote};
use crate::ir::*;

impl Display for Program {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let globals = global_names(self);
        writeln!(out, "lanes {}", self.lanes)?;
        for (index, import) in (0..).zip(&self.imports) {
            let params = joined(import.params.iter().map(spell));
            let result = import.result.map(|ty| format!(" -> {}", spell(ty))).unwrap_or_default();
            writeln!(out, "import {}({params}){result}", globals[&Global::Import(index)])?;
        }
        for (index, data) in (0..).zip(&self.data) {
            writeln!(out, "data {} = {}", globals[&Global::Data(index)], quote(&data.bytes))?;
        }
        for (index, function) in (0..).zip(&self.functions) {
            let mut printer =
                Printer { function, globals: &globals, values: FxHashMap::default(), named: 0 };
            let (export, params) = (
                if function.exported { "export " } else { "" },
                printer.declare(&function.body.params),
            );
            writeln!(out, "\n{export}func {}({params}) {{", globals[&Global::Function(index)])?;
            printer.region(out, &function.body, 1)?;
            writeln!(out, "}}")?;
        }
        Ok(())
    }
}

fn joined(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn global_names(program: &Program) -> FxHashMap<Global, String> {
    let imports = (0..).map(Global::Import).zip(program.imports.iter().map(|import| &import.name));
    let data = (0..).map(Global::Data).zip(program.data.iter().map(|data| &data.name));
    let functions =
        (0..).map(Global::Function).zip(program.functions.iter().map(|function| &function.name));
    let mut seen = FxHashMap::default();
    let named = imports.chain(data).chain(functions).map(|(global, name)| {
        let spelling = if is_plain(name) { name.clone() } else { quote(name.as_bytes()) };
        match *seen.entry(name).and_modify(|count| *count += 1).or_insert(1) {
            1 => (global, format!("@{spelling}")),
            count => (global, format!("@{spelling}#{count}")),
        }
    });
    named.chain([(Global::Weights, "weights".to_owned())]).collect()
}

fn constant(bits: u64, ty: Type) -> String {
    let number = match ty.lane() {
        Type::Index => return (bits as i64).to_string(),
        Type::F32 if !f32::from_bits(bits as u32).is_nan() => {
            format!("{:?}", f32::from_bits(bits as u32))
        }
        Type::F64 if !f64::from_bits(bits).is_nan() => format!("{:?}", f64::from_bits(bits)),
        Type::F32 | Type::F64 => format!("{bits:#x}"),
        _ => (bits as i64).to_string(),
    };
    format!("{number}:{}", spell(ty))
}

struct Printer<'a> {
    function: &'a Function,
    globals: &'a FxHashMap<Global, String>,
    values: FxHashMap<Value, String>,
    named: usize,
}

impl Printer<'_> {
    fn name(&mut self, value: Value) -> String {
        let name = format!("%{}", self.named);
        self.named += 1;
        self.values.insert(value, name.clone());
        name
    }

    fn declare(&mut self, values: &[Value]) -> String {
        joined(
            values.iter().map(|&value| {
                format!("{}: {}", self.name(value), spell(self.function.type_of(value)))
            }),
        )
    }

    /// An invalid program prints too, since that is when it is most wanted.
    fn operands(&self, values: &[Value]) -> Vec<String> {
        values
            .iter()
            .map(|value| self.values.get(value).map_or("%undefined", String::as_str).to_owned())
            .collect()
    }

    fn region(&mut self, out: &mut Formatter, region: &Region, depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for inst in &region.insts {
            if let (Op::Const(bits), &[result]) = (inst.op, &inst.results[..]) {
                self.values.insert(result, constant(bits, self.function.type_of(result)));
                continue;
            }
            write!(out, "{indent}{}", self.heading(inst))?;
            for (position, inner) in inst.regions.iter().enumerate() {
                match position {
                    0 if inst.op == Op::If => writeln!(out, " {{")?,
                    0 => writeln!(
                        out,
                        " ({}) {{",
                        joined(inner.params.iter().map(|&param| self.name(param)))
                    )?,
                    _ if inner.yields.is_empty()
                        && inner.insts.iter().all(|inst| matches!(inst.op, Op::Const(_))) =>
                    {
                        break;
                    }
                    _ => writeln!(out, " else {{")?,
                }
                self.region(out, inner, depth + 1)?;
                write!(out, "{indent}}}")?;
            }
            writeln!(out)?;
        }
        if !region.yields.is_empty() {
            writeln!(out, "{indent}yield {}", self.operands(&region.yields).join(", "))?;
        }
        Ok(())
    }

    /// An instruction, up to its regions.
    fn heading(&mut self, inst: &Inst) -> String {
        let (mut op, mut operands) = (inst.op, self.operands(&inst.args));
        for (offset, address) in
            offsets_of(&mut op).iter().zip(&mut operands).filter(|(offset, _)| **offset != 0)
        {
            *address += &format!("[{offset}]");
        }
        match op {
            Op::SwapLanes(distance) => operands.insert(0, distance.to_string()),
            Op::Interleave { bytes, .. } => operands.insert(0, bytes.to_string()),
            Op::Stack(bytes) => operands.insert(0, bytes.to_string()),
            Op::Address(global) | Op::Call(global) => {
                operands.insert(
                    0,
                    self.globals.get(&global).map_or("@undefined", String::as_str).to_owned(),
                );
            }
            _ => {}
        }
        let results = if inst.results.is_empty() {
            String::new()
        } else {
            self.declare(&inst.results) + " ="
        };
        let origin = if inst.origin == 0 { String::new() } else { format!("!{}", inst.origin) };
        let parts = [results, op_name(op), operands.join(", "), origin];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
    }
}
