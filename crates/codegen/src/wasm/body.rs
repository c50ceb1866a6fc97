//! One function: its values, its frame, its calls and its control flow.

use netkiln_kernel::{Function, Global, Inst, Op, Region, Type, Value};
use netkiln_module::Line;
use wasm_encoder::Instruction::{self, *};
use wasm_encoder::{BlockType, Encode, Ieee32, Ieee64, ValType};

use super::locals::{Locals, last_uses};
use super::{STACK_POINTER, Unit, at, value_type};

const STACK_ALIGNMENT: usize = 16;

#[derive(Clone, Copy)]
enum Owner {
    Local(u32),
    Constant(u64),
}

pub struct Body<'a> {
    function: &'a Function,
    pub unit: &'a mut Unit,
    code: Vec<u8>,
    lines: Vec<Line>,
    pub locals: Locals,
    owners: Vec<Owner>,
    last_uses: Vec<usize>,
    /// The part of the frame that has been given out.
    frame_used: usize,
}

pub fn frame_bytes(region: &Region) -> usize {
    let of = |inst: &Inst| match inst.op {
        Op::Stack(bytes) => (bytes as usize).next_multiple_of(STACK_ALIGNMENT),
        _ => inst.regions.iter().map(frame_bytes).sum(),
    };
    region.insts.iter().map(of).sum()
}

/// The function, and where in it the code of each origin begins.
pub fn compile(
    function: &Function,
    unit: &mut Unit,
) -> Result<(wasm_encoder::Function, Vec<Line>), String> {
    let region = &function.body;
    let mut body = Body {
        function,
        unit,
        code: Vec::new(),
        lines: vec![Line { offset: 0, origin: 0 }],
        locals: Locals::new(region.params.len()),
        owners: vec![Owner::Constant(0); function.types.len()],
        last_uses: last_uses(function),
        frame_used: 0,
    };
    (0..)
        .zip(&region.params)
        .for_each(|(local, param)| body.owners[param.index()] = Owner::Local(local));
    let frame = frame_bytes(region) as i32;
    body.move_stack(-frame);
    body.region(region)?;
    body.mark(0);
    body.move_stack(frame);
    body.emit([End]);
    let mut encoded = wasm_encoder::Function::new_with_locals_types(body.locals.into_declared());
    let declarations = encoded.byte_len() as u32;
    body.lines[1..].iter_mut().for_each(|line| line.offset += declarations);
    encoded.raw(body.code);
    Ok((encoded, body.lines))
}

/// A vector with these bits in each lane.
pub fn splat(bits: u32) -> Instruction<'static> {
    V128Const((u128::from(bits) * 0x1_0000_0001_0000_0001_0000_0001) as i128)
}

impl Body<'_> {
    pub fn emit<'i>(&mut self, instructions: impl IntoIterator<Item = Instruction<'i>>) {
        for instruction in instructions {
            match instruction {
                // An engine builds any other vector in several steps, inside the loop that uses it.
                V128Const(bits) if bits != 0 && bits != -1 => {
                    let place = at(self.unit.constant_address(bits) as i32);
                    self.emit([I32Const(0), V128Load(place)]);
                }
                _ => instruction.encode(&mut self.code),
            }
        }
    }

    pub fn type_of(&self, value: Value) -> Type {
        self.function.type_of(value)
    }

    pub fn constant(&self, value: Value) -> Option<u64> {
        if let Owner::Constant(bits) = self.owners[value.index()] { Some(bits) } else { None }
    }

    /// The instruction that pushes a value.
    pub fn get(&self, value: Value) -> Instruction<'static> {
        match (self.owners[value.index()], self.type_of(value)) {
            (Owner::Local(local), _) => LocalGet(local),
            (Owner::Constant(bits), Type::Bool | Type::I32 | Type::Index) => I32Const(bits as i32),
            (Owner::Constant(bits), Type::I64) => I64Const(bits as i64),
            (Owner::Constant(bits), Type::F32) => F32Const(Ieee32::new(bits as u32)),
            (Owner::Constant(bits), Type::F64) => F64Const(Ieee64::new(bits)),
            (Owner::Constant(bits), vector) => splat(vector.repeated(bits)),
        }
    }

    fn push(&mut self, values: &[Value]) {
        values.iter().for_each(|&value| self.emit([self.get(value)]));
    }

    /// Gives each value a local.
    fn define(&mut self, values: &[Value]) -> Vec<u32> {
        let mut define = |&value: &Value| {
            let local = self.locals.take(value_type(self.type_of(value)));
            self.owners[value.index()] = Owner::Local(local);
            local
        };
        values.iter().map(&mut define).collect()
    }

    fn pop(&mut self, locals: &[u32]) {
        self.emit(locals.iter().rev().map(|&local| LocalSet(local)));
    }

    fn mark(&mut self, origin: u32) {
        if self.lines.last().is_some_and(|line| line.origin != origin) {
            self.lines.push(Line { offset: self.code.len() as u32, origin });
        }
    }

    fn move_stack(&mut self, bytes: i32) {
        if bytes != 0 {
            self.emit([
                GlobalGet(STACK_POINTER),
                I32Const(bytes),
                I32Add,
                GlobalSet(STACK_POINTER),
            ]);
        }
    }

    /// Leaves what the region yields on the operand stack.
    fn region(&mut self, region: &Region) -> Result<(), String> {
        let mut dying = vec![Vec::new(); region.insts.len() + 1];
        for (position, inst) in region.insts.iter().enumerate() {
            self.mark(inst.origin);
            self.instruction(inst)?;
            for result in &inst.results {
                if let Owner::Local(local) = self.owners[result.index()] {
                    dying[self.last_uses[result.index()]].push(local);
                }
            }
            dying[position].iter().for_each(|&local| self.locals.release(local));
        }
        self.push(&region.yields);
        dying[region.insts.len()].iter().for_each(|&local| self.locals.release(local));
        Ok(())
    }

    fn instruction(&mut self, inst: &Inst) -> Result<(), String> {
        match inst.op {
            Op::For => self.counted_loop(inst),
            Op::While => self.conditional_loop(inst),
            Op::If => self.branch(inst),
            Op::Const(bits) => {
                let result = inst.results[0];
                if self.type_of(result) == Type::Index && i32::try_from(bits as i64).is_err() {
                    return Err(format!("the size {} does not fit in 32 bits", bits as i64));
                }
                self.owners[result.index()] = Owner::Constant(bits);
                Ok(())
            }
            _ => {
                self.evaluate(inst)?;
                let results = self.define(&inst.results);
                self.pop(&results);
                Ok(())
            }
        }
    }

    /// Leaves the result, if there is one, on the operand stack.
    fn evaluate(&mut self, inst: &Inst) -> Result<(), String> {
        match inst.op {
            Op::Stack(bytes) => {
                self.emit([GlobalGet(STACK_POINTER), I32Const(self.frame_used as i32), I32Add]);
                self.frame_used += (bytes as usize).next_multiple_of(STACK_ALIGNMENT);
            }
            Op::Address(global) => self.emit([I32Const(self.unit.address(global)? as i32)]),
            Op::Call(Global::Function(index)) => {
                self.push(&inst.args);
                self.emit([Call(self.unit.first_function + index)]);
            }
            Op::Call(Global::Import(index)) => {
                self.push(&inst.args);
                self.emit(self.unit.import_calls[index as usize].clone());
            }
            Op::Call(_) => return Err("only a function can be called".to_owned()),
            Op::CallIndirect => {
                let type_index = self.unit.signature(self.function, &inst.args[1..], &inst.results);
                self.push(&inst.args[1..]);
                self.emit([self.get(inst.args[0]), CallIndirect { type_index, table_index: 0 }]);
            }
            Op::Load(access) | Op::LoadSplat(access) | Op::LoadStrided(access) => {
                self.load(inst, access)
            }
            Op::LoadInterleaved { element, offsets } => {
                self.load_interleaved(element, &inst.args, offsets)
            }
            Op::Store(access) => self.store(inst, access),
            Op::Atomic(kind) => self.atomic(kind, &inst.args),
            // An engine without SIMD refuses the whole module.
            Op::CpuSupported => self.emit([I32Const(1)]),
            Op::EnterFloatMode => self.emit([I64Const(0)]),
            Op::Prefetch { .. } | Op::Pause | Op::RestoreFloatMode => {}
            Op::FusedMulAdd => self.fused_multiply_add(inst),
            _ => self.arithmetic(inst)?,
        }
        Ok(())
    }

    /// A loop's carried values and its results share locals.
    fn carry(&mut self, first: &[Value], params: &[Value], results: &[Value]) -> Vec<u32> {
        let locals = self.define(results);
        params
            .iter()
            .zip(&locals)
            .for_each(|(param, &local)| self.owners[param.index()] = Owner::Local(local));
        self.push(first);
        self.pop(&locals);
        locals
    }

    fn counted_loop(&mut self, inst: &Inst) -> Result<(), String> {
        let ([start, end, step], region) =
            ([0, 1, 2].map(|position| self.get(inst.args[position])), &inst.regions[0]);
        let carried = self.carry(&inst.args[3..], &region.params[1..], &inst.results);
        let counter = self.locals.take(ValType::I32);
        self.owners[region.params[0].index()] = Owner::Local(counter);
        self.emit([
            start,
            LocalTee(counter),
            end.clone(),
            I32LtS,
            If(BlockType::Empty),
            Loop(BlockType::Empty),
        ]);
        self.region(region)?;
        self.pop(&carried);
        self.emit([
            LocalGet(counter),
            step,
            I32Add,
            LocalTee(counter),
            end,
            I32LtS,
            BrIf(0),
            End,
            End,
        ]);
        self.locals.release(counter);
        Ok(())
    }

    fn conditional_loop(&mut self, inst: &Inst) -> Result<(), String> {
        let region = &inst.regions[0];
        let carried = self.carry(&inst.args[1..], &region.params, &inst.results);
        self.emit([self.get(inst.args[0]), If(BlockType::Empty), Loop(BlockType::Empty)]);
        self.region(region)?;
        self.pop(&carried);
        self.emit([BrIf(0), End, End]);
        Ok(())
    }

    fn branch(&mut self, inst: &Inst) -> Result<(), String> {
        let results = self.define(&inst.results);
        self.emit([self.get(inst.args[0]), If(BlockType::Empty)]);
        for (region, close) in inst.regions.iter().zip([Else, End]) {
            self.region(region)?;
            self.pop(&results);
            self.emit([close]);
        }
        Ok(())
    }
}
