//! From allocated instructions to bytes.

use iced_x86::{Mnemonic, Register};
use netkiln_kernel::Features;
use netkiln_module::FrameRecord;
use regalloc2::{Allocation, RegClass};
use smallvec::SmallVec;

use super::assembler::{Assembler, Masking, Memory, Operand, register};
use super::inst::{Address, Arg, Base, Instruction};
use super::{X86, XMM};
use crate::native::assemble::{Encoded, Symbol};
use crate::native::blocks::MASK;
use crate::native::convention::MASK_CLASS;
use crate::native::emit::Emit;
use crate::native::frame::Frame;

pub struct Emitter<'a> {
    pub assembler: Assembler,
    pub frame: &'a Frame,
    pub records: Vec<FrameRecord>,
}

impl Emit<X86> for Emitter<'_> {
    fn boundary(&mut self) -> usize {
        self.assembler.bytes.len()
    }

    fn prologue(&mut self) -> Result<(), String> {
        self.enter()
    }

    fn copy(&mut self, class: RegClass, from: Allocation, to: Allocation) -> Result<(), String> {
        let (mnemonic, bytes) = match class {
            RegClass::Int => (Mnemonic::Mov, 8),
            MASK_CLASS => (Mnemonic::Kmovw, MASK),
            RegClass::Float if !self.has_avx() => (Mnemonic::Movaps, XMM),
            RegClass::Float => (Mnemonic::Vmovaps, self.frame.vector_bytes.unwrap_or(XMM)),
        };
        self.assembler.emit(mnemonic, &[self.place(to, bytes), self.place(from, bytes)])
    }

    fn instruction(
        &mut self,
        instruction: &Instruction,
        allocations: &[Allocation],
    ) -> Result<(), String> {
        let mut allocations = allocations.iter().copied();
        let mut next = || allocations.next().expect("each operand has an allocation");
        let mut operands = SmallVec::<[Operand; 4]>::new();
        let mut masking = None;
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
                Arg::Mask { zeroes, .. } => {
                    masking = Some(Masking { mask: hardware(next(), MASK), zeroes });
                    continue;
                }
                Arg::Again => operands[0],
                Arg::Memory(address, bytes) => {
                    Operand::Memory(self.memory(address, bytes, &mut next))
                }
                Arg::Immediate(value) => Operand::Immediate(value),
                Arg::Callee(function) => Operand::Callee(Symbol::Global(function)),
            };
            operands.push(operand);
        }
        if instruction.mnemonic == Mnemonic::Call {
            self.clear_upper_halves()?;
        }
        self.assembler.emit_masked(instruction.mnemonic, &operands, masking)
    }

    fn epilogue(&mut self) -> Result<(), String> {
        self.clear_upper_halves()?;
        self.leave()
    }

    fn finish(self) -> Encoded {
        let Assembler { bytes, references, .. } = self.assembler;
        Encoded { bytes, references, frame: self.records, ..Encoded::default() }
    }
}

impl Emitter<'_> {
    pub fn new(frame: &Frame) -> Emitter<'_> {
        Emitter { assembler: Assembler::new(), frame, records: Vec::new() }
    }

    fn has_avx(&self) -> bool {
        !self.frame.features.contains(Features::NO_AVX)
    }

    /// SSE code runs slowly while upper halves are in use. Each function cleans up after itself, at
    /// its calls and at its end, so that callbacks are covered and integer-only functions need no
    /// AVX.
    fn clear_upper_halves(&mut self) -> Result<(), String> {
        if self.frame.vector_bytes.is_some() && self.has_avx() {
            self.assembler.emit(Mnemonic::Vzeroupper, &[])
        } else {
            Ok(())
        }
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

    fn memory(&self, address: Address, bytes: u8, mut next: impl FnMut() -> Allocation) -> Memory {
        let from = |base, start: usize| Memory::new(base, start as i64 + address.offset, bytes);
        let mut memory = match address.base {
            Base::None => from(Register::None, 0),
            Base::Reg(_) => from(hardware(next(), 8), 0),
            Base::Locals => from(Register::RSP, self.frame.locals),
            Base::Outgoing => from(Register::RSP, 0),
            Base::Incoming => from(Register::RBP, self.incoming()),
            Base::Symbol(symbol) => Memory { symbol: Some(symbol), ..from(Register::RIP, 0) },
        };
        if let Some((_, scale)) = address.index {
            (memory.index, memory.scale) = (hardware(next(), 8), scale);
        }
        memory
    }
}

fn hardware(allocation: Allocation, bytes: u8) -> Register {
    let place = allocation.as_reg().expect("the operand asked for a register");
    if place.class() == MASK_CLASS {
        Register::K0 + place.hw_enc() as u32
    } else {
        register(place.hw_enc(), bytes)
    }
}
