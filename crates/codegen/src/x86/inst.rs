//! Instructions before register allocation: a mnemonic and operands, from which the assembler finds
//! the encoding.

use iced_x86::Mnemonic;
use netkiln_kernel::Global;
use regalloc2::{Operand, PRegSet};
use smallvec::SmallVec;

use super::Selector;
use crate::native::assemble::{Constant, Symbol};
use crate::native::blocks::{Action, Reg};
use crate::native::convention::integer;

pub struct Instruction {
    pub mnemonic: Mnemonic,
    pub args: Vec<Arg>,
}

#[derive(Clone, Copy, Debug)]
pub enum Arg {
    /// A register of this many bytes, or its spill slot if the operand allows that.
    Reg(Operand, u8),
    /// A register that the instruction uses or defines without naming it.
    Implicit(Operand),
    /// The first operand of a two-address instruction.
    Tied {
        result: Reg,
        input: Reg,
    },
    /// The lanes that the instruction works on. It comes last, and `zeroes` clears the others.
    Mask {
        mask: Reg,
        zeroes: bool,
    },
    /// The first operand once more.
    Again,
    /// This many bytes of memory; 0 leaves the size to the instruction.
    Memory(Address, u8),
    Immediate(i64),
    Callee(Global),
}

impl From<Reg> for Arg {
    fn from(reg: Reg) -> Arg {
        Arg::Reg(Operand::reg_use(reg.id), reg.bytes)
    }
}

impl Arg {
    pub fn reads(reg: Reg, number: u8) -> Arg {
        Arg::Implicit(Operand::reg_fixed_use(reg.id, integer(number)))
    }

    pub fn writes(reg: Reg, number: u8) -> Arg {
        Arg::Implicit(Operand::reg_fixed_def(reg.id, integer(number)))
    }

    pub fn constant(lanes: Constant) -> Arg {
        Address::at(Base::Symbol(Symbol::Constant(lanes))).sized(0)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Base {
    None,
    Reg(Reg),
    Locals,
    /// The stack arguments that this function passes.
    Outgoing,
    /// The stack arguments that this function was given.
    Incoming,
    /// Relative to the instruction pointer, which allows no index.
    Symbol(Symbol),
}

#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub base: Base,
    /// With its scale.
    pub index: Option<(Reg, u8)>,
    pub offset: i64,
}

impl Address {
    pub fn at(base: Base) -> Address {
        Address { base, index: None, offset: 0 }
    }

    pub fn local(offset: usize) -> Address {
        Address::at(Base::Locals).plus(offset as i64)
    }

    pub fn indexed(base: Reg, index: Reg, scale: u8) -> Address {
        Address { base: Base::Reg(base), index: Some((index, scale)), offset: 0 }
    }

    pub fn plus(self, bytes: i64) -> Address {
        Address { offset: self.offset + bytes, ..self }
    }

    pub fn sized(self, bytes: u8) -> Arg {
        Arg::Memory(self, bytes)
    }
}

/// The values are those of the encoding, in which the lowest bit negates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Below = 2,
    AboveOrEqual = 3,
    Equal = 4,
    NotEqual = 5,
    BelowOrEqual = 6,
    Above = 7,
    Less = 12,
    GreaterOrEqual = 13,
    LessOrEqual = 14,
    Greater = 15,
}

impl From<Condition> for u8 {
    fn from(condition: Condition) -> u8 {
        condition as u8
    }
}

impl Condition {
    /// The conditional set and the conditional move.
    pub fn mnemonics(self) -> (Mnemonic, Mnemonic) {
        match self {
            Condition::Below => (Mnemonic::Setb, Mnemonic::Cmovb),
            Condition::AboveOrEqual => (Mnemonic::Setae, Mnemonic::Cmovae),
            Condition::Equal => (Mnemonic::Sete, Mnemonic::Cmove),
            Condition::NotEqual => (Mnemonic::Setne, Mnemonic::Cmovne),
            Condition::BelowOrEqual => (Mnemonic::Setbe, Mnemonic::Cmovbe),
            Condition::Above => (Mnemonic::Seta, Mnemonic::Cmova),
            Condition::Less => (Mnemonic::Setl, Mnemonic::Cmovl),
            Condition::GreaterOrEqual => (Mnemonic::Setge, Mnemonic::Cmovge),
            Condition::LessOrEqual => (Mnemonic::Setle, Mnemonic::Cmovle),
            Condition::Greater => (Mnemonic::Setg, Mnemonic::Cmovg),
        }
    }
}

impl Selector<'_> {
    pub(super) fn emit(&mut self, mnemonic: Mnemonic, args: &[Arg]) {
        self.emit_clobbering(mnemonic, args.to_vec(), PRegSet::empty());
    }

    /// The encoder takes the allocations in the order in which this lists the operands.
    pub(super) fn emit_clobbering(
        &mut self,
        mnemonic: Mnemonic,
        args: Vec<Arg>,
        clobbers: PRegSet,
    ) {
        let (mnemonic, args) =
            if self.has_avx() { (mnemonic, args) } else { self.in_sse(mnemonic, args) };
        let mut operands = SmallVec::<[Operand; 8]>::new();
        for &arg in &args {
            match arg {
                Arg::Reg(operand, _) | Arg::Implicit(operand) => operands.push(operand),
                Arg::Tied { result, input } => {
                    operands.extend([
                        Operand::reg_use(input.id),
                        Operand::reg_reuse_def(result.id, operands.len()),
                    ]);
                }
                Arg::Memory(address, _) => {
                    if let Base::Reg(base) = address.base {
                        operands.push(Operand::reg_use(base.id));
                    }
                    operands.extend(address.index.map(|(index, _)| Operand::reg_use(index.id)));
                }
                Arg::Mask { mask, .. } => operands.push(Operand::reg_use(mask.id)),
                Arg::Again | Arg::Immediate(_) | Arg::Callee(_) => {}
            }
        }
        self.blocks.push(Action::Inst(Instruction { mnemonic, args }), &operands, clobbers);
    }

    /// An instruction whose first operand is a new register of this width.
    pub(super) fn define(&mut self, mnemonic: Mnemonic, bytes: u8, args: &[Arg]) -> Reg {
        if !self.has_avx()
            && let Some(result) = self.stand_in(mnemonic, args)
        {
            return result;
        }
        let result = self.blocks.register(bytes);
        let args = [&[Arg::Reg(Operand::reg_def(result.id), bytes)], args].concat();
        self.emit_clobbering(mnemonic, args, PRegSet::empty());
        result
    }

    /// An instruction that overwrites its first operand. The allocator copies `input` first if it
    /// lives on.
    pub(super) fn update(&mut self, mnemonic: Mnemonic, input: Reg, args: &[Arg]) -> Reg {
        let result = self.blocks.register(input.bytes);
        self.emit_clobbering(
            mnemonic,
            [&[Arg::Tied { result, input }], args].concat(),
            PRegSet::empty(),
        );
        result
    }

    pub(super) fn lea(&mut self, address: Address, bytes: u8) -> Reg {
        self.define(Mnemonic::Lea, bytes, &[address.sized(0)])
    }
}
