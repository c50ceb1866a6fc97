//! Walks a function's regions: turns its control flow into blocks, and hands all else to the
//! target.

use netkiln_kernel::{Binary, Function, Inst, Machine, Op, Region, Type, Value};
use regalloc2::{Operand, PRegSet};
use rustc_hash::FxHashMap;

use super::Target;
use super::blocks::{Action, Blocks, MASK, Reg};
use super::convention::{Convention, integer};
use super::frame::Needs;
use super::usage::Usage;

pub struct Selector<'f, T: Target> {
    pub blocks: Blocks<T>,
    pub usage: Usage<'f>,
    pub needs: Needs,
    pub convention: &'static Convention,
    pub machine: Machine,
    /// Whether the code may call the C library without breaking a promise to import nothing.
    pub has_libc: bool,
    function: &'f Function,
    pub vector_bytes: u8,
    registers: Vec<Option<Reg>>,
    locals: FxHashMap<Value, usize>,
}

impl<'f, T: Target> Selector<'f, T> {
    pub fn run(function: &'f Function, machine: &Machine, has_libc: bool) -> (Blocks<T>, Needs) {
        let convention = T::convention(machine);
        let mut s = Selector {
            blocks: Blocks::new(machine.vector_bytes()),
            usage: Usage::new(function, T::HAS_MEMORY_OPERANDS),
            needs: Needs::default(),
            convention,
            machine: machine.clone(),
            has_libc,
            function,
            vector_bytes: machine.vector_bytes() as u8,
            registers: vec![None; function.types.len()],
            locals: FxHashMap::default(),
        };
        s.needs.vector_bytes =
            function.types.iter().any(|ty| ty.is_vector()).then_some(s.vector_bytes);
        let params = s.receive(&function.body.params);
        s.bind(&function.body.params, &params);
        let result = s.region(&function.body);
        let result =
            result.first().map(|reg| Operand::reg_fixed_use(reg.id, integer(convention.result)));
        s.blocks.origin = 0;
        s.blocks.push(Action::Return, result.as_slice(), PRegSet::empty());
        (s.blocks, s.needs)
    }

    pub fn ty(&self, value: Value) -> Type {
        self.function.type_of(value)
    }

    pub fn lanes(&self) -> u8 {
        self.vector_bytes / 4
    }

    /// The width of the register that holds a type.
    pub fn bytes(&self, ty: Type) -> u8 {
        match ty {
            Type::Bool | Type::I32 => 4,
            Type::I64 | Type::Index => 8,
            Type::F32 | Type::F64 => 16,
            Type::Mask if !self.convention.masks.is_empty() => MASK,
            Type::Mask | Type::VI32 | Type::VF32 | Type::VI16 | Type::VI8 => self.vector_bytes,
        }
    }

    /// The value in a register. A deferred value is computed here, which may change the flags.
    pub fn reg(&mut self, value: Value) -> Reg {
        match self.usage.deferred(value) {
            Some(inst) => T::select(self, inst),
            None => self.registers[self.usage.source(value).index()],
        }
        .expect("a value is defined before its uses")
    }

    pub fn regs(&mut self, values: &[Value]) -> Vec<Reg> {
        values.iter().map(|&value| self.reg(value)).collect()
    }

    /// The offset among the locals of what a `Stack` instruction gives.
    pub fn local(&mut self, value: Value, bytes: u32) -> usize {
        *self.locals.entry(value).or_insert_with(|| self.needs.local(bytes as usize))
    }

    /// Whether a `Bool` is true, in the flags.
    pub fn test(&mut self, condition: Value) -> T::Condition {
        if let Some(Inst { op: Op::Compare(kind), args, .. }) = self.usage.deferred(condition) {
            return T::compare(self, *kind, args[0], args[1]);
        }
        let flag = self.reg(condition);
        T::is_nonzero(self, flag)
    }

    /// Runs one of two pieces of code, and gives its results.
    pub fn either(
        &mut self,
        condition: T::Condition,
        then: impl FnOnce(&mut Self) -> Vec<Reg>,
        otherwise: impl FnOnce(&mut Self) -> Vec<Reg>,
    ) -> Vec<Reg> {
        let (holds, fails) = self.blocks.branch(condition);
        self.blocks.start([holds], &[]);
        let results = then(self);
        let first = self.blocks.jump(&results);
        self.blocks.start([fails], &[]);
        let results = otherwise(self);
        let second = self.blocks.jump(&results);
        self.blocks.start([first, second], &results)
    }

    fn bind(&mut self, values: &[Value], regs: &[Reg]) {
        for (value, &reg) in values.iter().zip(regs) {
            self.registers[value.index()] = Some(reg);
        }
    }

    /// Selects a region's instructions, and gives what it yields.
    fn region(&mut self, region: &Region) -> Vec<Reg> {
        self.instructions(region);
        self.regs(&region.yields)
    }

    fn instructions(&mut self, region: &Region) {
        let outer_origin = self.blocks.origin;
        for inst in &region.insts {
            if self.usage.is_alias(inst)
                || inst.results.first().is_some_and(|&result| self.usage.is_deferred(result))
            {
                continue;
            }
            self.blocks.origin = inst.origin;
            let results = match inst.op {
                Op::For => self.for_loop(inst),
                Op::While => self.while_loop(inst),
                Op::If => {
                    let condition = self.test(inst.args[0]);
                    self.either(
                        condition,
                        |s| s.region(&inst.regions[0]),
                        |s| s.region(&inst.regions[1]),
                    )
                }
                _ => {
                    let result = T::select(self, inst);
                    self.bind(&inst.results, result.as_slice());
                    continue;
                }
            };
            self.bind(&inst.results, &results);
        }
        self.blocks.origin = outer_origin;
    }

    fn for_loop(&mut self, inst: &Inst) -> Vec<Reg> {
        let (start, end) = (inst.args[0], inst.args[1]);
        if self.known_span(start, end).is_some_and(|span| span > 0) {
            return self.entered_for_loop(inst);
        }
        let start = self.reg(start);
        let runs = T::is_less(self, start, end);
        self.either(runs, |s| s.entered_for_loop(inst), |s| s.regs(&inst.args[3..]))
    }

    fn known_span(&self, start: Value, end: Value) -> Option<i64> {
        let split = |value: Value| match (self.usage.constant(value), self.usage.definition(value))
        {
            (Some(constant), _) => (None, constant),
            (_, Some(Inst { op: Op::Binary(Binary::Add), args, .. })) => self
                .usage
                .constant(args[1])
                .map_or((Some(value), 0), |constant| (Some(args[0]), constant)),
            _ => (Some(value), 0),
        };
        let ((start_base, start), (end_base, end)) = (split(start), split(end));
        end.checked_sub(start).filter(|_| start_base == end_base)
    }

    fn entered_for_loop(&mut self, inst: &Inst) -> Vec<Reg> {
        let (start, end, step, body) = (inst.args[0], inst.args[1], inst.args[2], &inst.regions[0]);
        // Counting down to zero frees the register that would hold the end.
        let counts_down = !self.usage.is_used(body.params[0]);
        let mut first = self.reg(if counts_down { end } else { start });
        if counts_down && self.usage.constant(start) != Some(0) {
            first = T::subtract(self, first, start).0;
        }
        let initial = [vec![first], self.regs(&inst.args[3..])].concat();
        let mut results = self.repeat(body, &initial, |s, params| {
            let mut next = s.region(body);
            let (counter, again) = if counts_down {
                T::subtract(s, params[0], step)
            } else {
                let counter = T::add(s, params[0], step);
                (counter, T::is_less(s, counter, end))
            };
            next.insert(0, counter);
            (again, next)
        });
        results.split_off(1)
    }

    fn while_loop(&mut self, inst: &Inst) -> Vec<Reg> {
        let body = &inst.regions[0];
        let entered = |s: &mut Self| {
            let initial = s.regs(&inst.args[1..]);
            s.repeat(body, &initial, |s, _| {
                s.instructions(body);
                let next = s.regs(&body.yields[1..]);
                (s.test(body.yields[0]), next)
            })
        };
        if self.usage.constant(inst.args[0]) == Some(1) {
            return entered(self);
        }
        let runs = self.test(inst.args[0]);
        self.either(runs, entered, |s| s.regs(&inst.args[1..]))
    }

    /// A loop that tests at its bottom. `iteration` gives whether to go on, and the next values.
    fn repeat(
        &mut self,
        body: &Region,
        initial: &[Reg],
        iteration: impl FnOnce(&mut Self, &[Reg]) -> (T::Condition, Vec<Reg>),
    ) -> Vec<Reg> {
        let entry = self.blocks.jump(initial);
        let params = self.blocks.start([entry], initial);
        let head = self.blocks.current();
        self.blocks.blocks[head.index()].heads_innermost_loop = !has_loop(body);
        self.bind(&body.params, &params);
        let (again, next) = iteration(self, &params);
        let (latch, exit) = self.blocks.branch(again);
        self.blocks.start([latch], &[]);
        let back = self.blocks.jump(&next);
        self.blocks.connect(back, head);
        self.blocks.start([exit], &[]);
        next
    }
}

fn has_loop(region: &Region) -> bool {
    region
        .insts
        .iter()
        .any(|inst| matches!(inst.op, Op::For | Op::While) || inst.regions.iter().any(has_loop))
}
