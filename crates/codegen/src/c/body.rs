//! One function: its variables, its calls and its control flow.

use netkiln_kernel::{Atomic, Convert, Dot, Function, Global, Inst, Op, Region, Type, Value};

use super::expression::{self, Operands};
use super::{PARALLEL_FOR, Unit, c_type, memory, parameter_list, result_type, types_of};

/// What is known of a value before any of the function is printed.
#[derive(Clone, Copy, Default)]
struct Facts {
    constant: Option<u64>,
    is_used: bool,
    /// Whether it is read as lanes of 16 bits.
    is_pairs: bool,
    /// Whether it is a factor of a [`Dot::Across`], which has a type of its own and must be loaded.
    is_sixteen: bool,
}

struct Body<'a> {
    unit: &'a Unit<'a>,
    function: &'a Function,
    facts: Vec<Facts>,
    lines: &'a [u32],
    out: &'a mut String,
    depth: usize,
    origin: u32,
}

fn walk(region: &Region, visit: &mut dyn FnMut(&Inst)) {
    for inst in &region.insts {
        visit(inst);
        inst.regions.iter().for_each(|inner| walk(inner, visit));
    }
}

fn facts(function: &Function) -> Vec<Facts> {
    let mut facts = vec![Facts::default(); function.types.len()];
    function.body.yields.iter().for_each(|value| facts[value.index()].is_used = true);
    walk(&function.body, &mut |inst| {
        let yields = inst.regions.iter().flat_map(|region| &region.yields);
        inst.args.iter().chain(yields).for_each(|value| facts[value.index()].is_used = true);
        match inst.op {
            Op::Const(bits) => facts[inst.results[0].index()].constant = Some(bits),
            Op::Convert(Convert::Bits) if function.type_of(inst.results[0]) == Type::VI16 => {
                facts[inst.args[0].index()].is_pairs = true
            }
            Op::Dot(Dot::Across) => {
                inst.args[..2].iter().for_each(|factor| facts[factor.index()].is_sixteen = true)
            }
            _ => {}
        }
    });
    facts
}

pub fn print(unit: &Unit, index: usize, out: &mut String) -> Result<(), String> {
    let (function, lines) = (&unit.program.functions[index], &unit.names[index].lines);
    let mut body = Body { unit, function, facts: facts(function), lines, out, depth: 0, origin: 0 };
    body.open(&unit.heading(index));
    body.excuse_unused(&function.body.params);
    // A slot's address may outlive the region that takes it.
    walk(&function.body, &mut |inst| {
        if let Op::Stack(bytes) = inst.op {
            let (number, bytes) = (inst.results[0].0, bytes.max(1));
            body.line(&format!("_Alignas(16) unsigned char slot{number}[{bytes}];"));
        }
    });
    body.region(&function.body)?;
    body.origin = 0;
    if let [result] = function.body.yields[..] {
        body.line(&format!("return {};", body.text(result)));
    }
    body.close();
    Ok(())
}

impl Body<'_> {
    fn line(&mut self, text: &str) {
        if let Some(line) = self.lines.get(self.origin as usize).or(self.lines.first()) {
            *self.out += &format!("#line {line} {}\n", self.unit.listing);
        }
        self.out.extend(std::iter::repeat_n("  ", self.depth).chain([text, "\n"]));
    }

    fn open(&mut self, heading: &str) {
        self.line(&format!("{heading} {{"));
        self.depth += 1;
    }

    fn close(&mut self) {
        self.depth -= 1;
        self.line("}");
    }

    fn text(&self, value: Value) -> String {
        match self.facts[value.index()].constant {
            Some(bits) => expression::constant(self.function.type_of(value), bits),
            None => format!("v{}", value.0),
        }
    }

    fn texts(&self, values: &[Value]) -> Vec<String> {
        values.iter().map(|&value| self.text(value)).collect()
    }

    fn excuse_unused(&mut self, values: &[Value]) {
        for value in values {
            if !self.facts[value.index()].is_used {
                self.line(&format!("(void)v{};", value.0));
            }
        }
    }

    fn define(&mut self, values: &[Value], texts: &[String]) {
        for (&value, text) in values.iter().zip(texts) {
            self.line(&format!("{} v{} = {text};", c_type(self.function.type_of(value)), value.0));
        }
        self.excuse_unused(values);
    }

    fn region(&mut self, region: &Region) -> Result<(), String> {
        let outer = self.origin;
        for inst in &region.insts {
            self.origin = inst.origin;
            self.instruction(inst)?;
        }
        self.origin = outer;
        Ok(())
    }

    /// A loop's results carry its values. The body reads copies, so that the next values can be
    /// assigned one at a time.
    fn pass(&mut self, inst: &Inst, region: &Region) -> Result<(), String> {
        let carried = self.texts(&inst.results);
        self.define(&region.params[region.params.len().saturating_sub(carried.len())..], &carried);
        self.region(region)?;
        let next = self.texts(&region.yields[region.yields.len() - carried.len()..]);
        carried.iter().zip(next).for_each(|(name, next)| self.line(&format!("{name} = {next};")));
        Ok(())
    }

    fn instruction(&mut self, inst: &Inst) -> Result<(), String> {
        let args = self.texts(&inst.args);
        match (inst.op, &inst.regions[..]) {
            (Op::Const(_), _) => return Ok(()),
            (Op::Load(access), _) if self.facts[inst.results[0].index()].is_sixteen => {
                let at = memory::address(&args[0], access.offset.into());
                self.line(&format!("nk_sixteen v{} = nk_load_sixteen({at});", inst.results[0].0));
                return Ok(());
            }
            (Op::For, [body]) => {
                self.define(&inst.results, &args[3..]);
                let (i, start, end, step) =
                    (self.text(body.params[0]), &args[0], &args[1], &args[2]);
                self.open(&format!(
                    "for (nk_index {i} = {start}; (nk_signed){i} < (nk_signed){end}; {i} += {step})"
                ));
                self.pass(inst, body)?;
            }
            (Op::While, [body]) => {
                self.define(&inst.results, &args[1..]);
                let flag = format!("go_on{}", self.depth);
                self.open(&format!("for (uint32_t {flag} = {}; {flag};)", args[0]));
                self.pass(inst, body)?;
                self.line(&format!("{flag} = {};", self.text(body.yields[0])));
            }
            (Op::If, [then, otherwise]) => {
                for &result in &inst.results {
                    self.line(&format!("{} v{};", c_type(self.function.type_of(result)), result.0));
                }
                self.open(&format!("if ({})", args[0]));
                self.pass(inst, then)?;
                if !otherwise.insts.is_empty() || !inst.results.is_empty() {
                    self.depth -= 1;
                    self.open("} else");
                    self.pass(inst, otherwise)?;
                }
                self.close();
                self.excuse_unused(&inst.results);
                return Ok(());
            }
            _ => {
                let text = self.evaluate(inst, args).ok_or_else(|| {
                    let types = types_of(self.function, &inst.args);
                    format!("C has no form of {:?} on {types:?}", inst.op)
                })?;
                match inst.results[..] {
                    [] => self.line(&format!("{text};")),
                    _ => self.define(&inst.results, &[text]),
                }
                return Ok(());
            }
        }
        self.close();
        Ok(())
    }

    fn evaluate(&self, inst: &Inst, args: Vec<String>) -> Option<String> {
        let (types, results) =
            (types_of(self.function, &inst.args), types_of(self.function, &inst.results));
        let (list, facts) = (args.join(", "), |value: &Value| self.facts[value.index()]);
        Some(match inst.op {
            Op::Stack(_) => format!("nk_address(slot{})", inst.results[0].0),
            Op::Address(global) => self.unit.address(global),
            Op::Call(Global::Function(index)) => {
                format!("{}({list})", self.unit.names[index as usize].identifier)
            }
            Op::Call(Global::Import(index)) => {
                let pass = |(arg, &ty): (&String, &Type)| match ty {
                    Type::Index => format!("nk_pointer({arg})"),
                    _ => arg.clone(),
                };
                let list = Vec::from_iter(args.iter().zip(&types).map(pass)).join(", ");
                let name = &self.unit.program.imports[index as usize].name;
                format!("({}){name}({list})", result_type(&results))
            }
            Op::CallIndirect if types[1..] == *PARALLEL_FOR && results.is_empty() => format!(
                "((nk_parallel_for *)(uintptr_t){})(nk_pointer({}), (nk_task *)(uintptr_t){}, \
                 nk_pointer({}), (int32_t){})",
                args[0], args[1], args[2], args[3], args[4]
            ),
            Op::CallIndirect => format!(
                "(({} (*)({}))(uintptr_t){})({})",
                result_type(&results),
                parameter_list(types[1..].iter().map(|&ty| c_type(ty).to_owned())),
                args[0],
                args[1..].join(", ")
            ),
            op if op.is_load() => {
                memory::load(op, &args, results[0], facts(&inst.results[0]).is_pairs)?
            }
            Op::Store(access) => memory::store(access, &args, types[1])?,
            Op::Prefetch { offset } => {
                format!("nk_prefetch({})", memory::address(&args[0], offset.into()))
            }
            Op::Atomic(Atomic::Load) => format!("nk_atomic_load({list})"),
            Op::Atomic(Atomic::Store | Atomic::Publish) => format!("nk_atomic_store({list})"),
            Op::Atomic(Atomic::Add) => format!("nk_atomic_add({list})"),
            Op::Atomic(Atomic::CompareSwap) => format!("nk_atomic_swap({list})"),
            Op::Pause => "(void)0".to_owned(),
            // The C compiler's options decide what the code needs.
            Op::CpuSupported => "1u".to_owned(),
            Op::EnterFloatMode => "nk_enter_float_mode()".to_owned(),
            Op::RestoreFloatMode => format!("nk_leave_float_mode({list})"),
            op => {
                let second = inst.args.get(1).and_then(|value| facts(value).constant);
                let operands = Operands { texts: args, ty: *types.first()?, second };
                expression::arithmetic(op, &operands, *results.first()?)?
            }
        })
    }
}
