//! From allocated blocks to bytes: the prologue and epilogue, the allocator's moves, and each instruction.

use iced_x86::{Mnemonic, Register};
use netkiln_module::{FrameChange, FrameRecord, Line};
use regalloc2::{Allocation, Block, Edit, InstOrEdit, Output, RegClass};
use smallvec::SmallVec;

use super::assembler::{Assembler, Memory, Operand, register};
use super::inst::{Address, Arg, Base, Instruction};
use super::layout::{self, Exit, Piece};
use super::{X86, XMM, YMM};
use crate::native::assemble::{Encoded, Symbol};
use crate::native::blocks::{Action, Blocks};
use crate::native::frame::{Frame, STACK_ALIGNMENT, WORD};

const PAGE: usize = 4096;
const RSP: Operand = Operand::Register(Register::RSP);
const RBP: Operand = Operand::Register(Register::RBP);
/// The return address and the caller's frame pointer lie between ours and the frame's base.
const LINKAGE: i32 = 16;

fn dwarf_number(hardware: u8) -> u16 {
    [0, 2, 1, 3, 7, 6, 4, 5].get(usize::from(hardware)).copied().unwrap_or(hardware.into())
}

struct Emitter<'a> {
    assembler: Assembler,
    frame: &'a Frame,
    records: Vec<FrameRecord>,
    lines: Vec<Line>,
}

pub fn function(blocks: &Blocks<X86>, allocation: &Output, frame: &Frame) -> Result<Encoded, String> {
    let mut emitter = Emitter { assembler: Assembler::new(), frame, records: Vec::new(), lines: Vec::new() };
    let mut pieces = Vec::new();
    for (index, block) in blocks.blocks.iter().enumerate() {
        let start = emitter.assembler.bytes.len();
        if index == 0 {
            emitter.prologue()?;
        }
        let successor = |position: usize| block.successors[position].index();
        let mut exit = Exit::None;
        for item in allocation.block_insts_and_edits(blocks, Block::new(index)) {
            let inst = match item {
                InstOrEdit::Inst(inst) => inst,
                InstOrEdit::Edit(&Edit::Move { from, to }) => {
                    emitter.copy(from, to)?;
                    continue;
                }
            };
            let step = &blocks.steps[inst.index()];
            match &step.action {
                Action::Inst(instruction) => {
                    emitter.mark(step.origin);
                    emitter.instruction(instruction, allocation.inst_allocs(inst))?;
                }
                Action::Enter => {}
                Action::Jump => exit = Exit::Jump(successor(0)),
                Action::Branch(condition) => exit = Exit::Branch(*condition, successor(0), successor(1)),
                Action::Return => emitter.epilogue()?,
            }
        }
        pieces.push(Piece { code: start..emitter.assembler.bytes.len(), exit, aligned: block.heads_innermost_loop });
    }
    let Emitter { assembler: Assembler { bytes, references, .. }, records, lines, .. } = emitter;
    Ok(layout::join(Encoded { bytes, references, frame: records, lines }, &pieces))
}

impl Emitter<'_> {
    fn offset(&self) -> u32 {
        self.assembler.bytes.len() as u32
    }

    fn mark(&mut self, origin: u32) {
        if self.lines.last().is_none_or(|line| line.origin != origin) {
            self.lines.push(Line { offset: self.offset(), origin });
        }
    }

    fn record(&mut self, change: FrameChange) {
        self.records.push(FrameRecord { offset: self.offset(), change });
    }

    fn prologue(&mut self) -> Result<(), String> {
        let (stack_pointer, frame_pointer) = (dwarf_number(4), dwarf_number(5));
        self.mark(0);
        self.assembler.emit(Mnemonic::Push, &[RBP])?;
        self.record(FrameChange::Base { register: stack_pointer, above: LINKAGE });
        self.record(FrameChange::Saved { register: frame_pointer, below: LINKAGE });
        self.assembler.emit(Mnemonic::Mov, &[RBP, RSP])?;
        self.record(FrameChange::Base { register: frame_pointer, above: LINKAGE });
        for (pushed, &number) in (1..).zip(&self.frame.saved) {
            self.assembler.emit(Mnemonic::Push, &[Operand::Register(register(number.into(), 8))])?;
            self.record(FrameChange::Saved { register: dwarf_number(number), below: LINKAGE + pushed * WORD as i32 });
        }

        let mut bytes = self.frame.bytes;
        if self.frame.alignment > STACK_ALIGNMENT {
            self.assembler.emit(Mnemonic::And, &[RSP, Operand::Immediate(-(self.frame.alignment as i64))])?;
        } else {
            bytes += self.frame.saved.len() * WORD % STACK_ALIGNMENT;
        }
        // Alignment and the next call's return address also move the stack pointer, so half a page is left for them.
        if bytes > PAGE / 2 {
            self.probe(bytes / (PAGE / 2))?;
            bytes %= PAGE / 2;
        }
        if bytes > 0 {
            self.assembler.emit(Mnemonic::Sub, &[RSP, Operand::Immediate(bytes as i64)])?;
        }
        Ok(())
    }

    /// Grows the stack by half pages and touches each, so that the frame cannot step over the guard page.
    fn probe(&mut self, half_pages: usize) -> Result<(), String> {
        let counter = Operand::Register(Register::EAX);
        self.assembler.emit(Mnemonic::Mov, &[counter, Operand::Immediate(half_pages as i64)])?;
        let top = self.assembler.bytes.len();
        self.assembler.emit(Mnemonic::Sub, &[RSP, Operand::Immediate(PAGE as i64 / 2)])?;
        self.assembler.emit(Mnemonic::Mov, &[Operand::Memory(Memory::new(Register::RSP, 0, 4)), counter])?;
        self.assembler.emit(Mnemonic::Dec, &[counter])?;
        layout::jump_back_unless_zero(&mut self.assembler.bytes, top);
        Ok(())
    }

    fn epilogue(&mut self) -> Result<(), String> {
        self.mark(0);
        self.clear_upper_halves()?;
        let saved = Memory::new(Register::RBP, -((self.frame.saved.len() * WORD) as i64), 0);
        if self.frame.bytes > 0 || self.frame.saved.len() % 2 == 1 {
            self.assembler.emit(Mnemonic::Lea, &[RSP, Operand::Memory(saved)])?;
        }
        for &number in self.frame.saved.iter().rev() {
            self.assembler.emit(Mnemonic::Pop, &[Operand::Register(register(number.into(), 8))])?;
        }
        self.assembler.emit(Mnemonic::Pop, &[RBP])?;
        self.record(FrameChange::Base { register: dwarf_number(4), above: WORD as i32 });
        self.assembler.bytes.push(layout::RETURN);
        Ok(())
    }

    /// SSE code runs slowly while upper halves are in use. Each function cleans up after itself, at its calls
    /// and at its end, so that callbacks are covered and integer-only functions need no AVX.
    fn clear_upper_halves(&mut self) -> Result<(), String> {
        if self.frame.uses_vectors { self.assembler.emit(Mnemonic::Vzeroupper, &[]) } else { Ok(()) }
    }

    fn copy(&mut self, from: Allocation, to: Allocation) -> Result<(), String> {
        let class = from.as_reg().or(to.as_reg()).expect("a move has a register on one side").class();
        let (mnemonic, bytes) = match class {
            RegClass::Int => (Mnemonic::Mov, 8),
            _ => (Mnemonic::Vmovaps, if self.frame.uses_vectors { YMM } else { XMM }),
        };
        self.assembler.emit(mnemonic, &[self.place(to, bytes), self.place(from, bytes)])
    }

    fn place(&self, allocation: Allocation, bytes: u8) -> Operand {
        match allocation.as_stack() {
            // The slot of a scalar float is read at the width of the instruction.
            Some(slot) => {
                let bytes = if bytes == XMM { 0 } else { bytes };
                Operand::Memory(Memory::new(Register::RSP, self.frame.spill(slot) as i64, bytes))
            }
            None => Operand::Register(hardware(allocation, bytes)),
        }
    }

    fn instruction(&mut self, instruction: &Instruction, allocations: &[Allocation]) -> Result<(), String> {
        let mut allocations = allocations.iter().copied();
        let mut next = || allocations.next().expect("each operand has an allocation");
        let mut operands = SmallVec::<[Operand; 4]>::new();
        for arg in &instruction.args {
            let operand = match *arg {
                Arg::Reg(_, bytes) => self.place(next(), bytes),
                Arg::Implicit(_) => {
                    next();
                    continue;
                }
                Arg::Tied { result, .. } => {
                    let (_input, output) = (next(), next());
                    self.place(output, result.bytes)
                }
                Arg::Again => operands[0],
                Arg::Memory(address, bytes) => Operand::Memory(self.memory(address, bytes, &mut next)),
                Arg::Immediate(value) => Operand::Immediate(value),
                Arg::Callee(function) => Operand::Callee(Symbol::Global(function)),
            };
            operands.push(operand);
        }
        if instruction.mnemonic == Mnemonic::Call {
            self.clear_upper_halves()?;
        }
        self.assembler.emit(instruction.mnemonic, &operands)
    }

    fn memory(&self, address: Address, bytes: u8, mut next: impl FnMut() -> Allocation) -> Memory {
        let from = |base, start: usize| Memory::new(base, start as i64 + address.offset, bytes);
        let mut memory = match address.base {
            Base::None => from(Register::None, 0),
            Base::Reg(_) => from(hardware(next(), 8), 0),
            Base::Locals => from(Register::RSP, self.frame.locals),
            Base::Outgoing => from(Register::RSP, 0),
            Base::Incoming => from(Register::RBP, LINKAGE as usize),
            Base::Symbol(symbol) => Memory { symbol: Some(symbol), ..from(Register::RIP, 0) },
        };
        if let Some((_, scale)) = address.index {
            (memory.index, memory.scale) = (hardware(next(), 8), scale);
        }
        memory
    }
}

fn hardware(allocation: Allocation, bytes: u8) -> Register {
    register(allocation.as_reg().expect("the operand asked for a register").hw_enc(), bytes)
}
