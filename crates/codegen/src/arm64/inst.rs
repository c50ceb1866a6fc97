//! Instructions before register allocation: words whose register fields are still to be filled.

use netkiln_kernel::Global;
use regalloc2::{Operand, PRegSet};
use smallvec::SmallVec;

use super::Selector;
use super::opcode::{RA, RD, RM, RN, Transfer};
use crate::native::assemble::Symbol;
use crate::native::blocks::{Action, Reg};

#[derive(Clone, Copy)]
pub struct Word {
    pub bits: u32,
    /// For each operand, the field that takes its register; 0 is none.
    pub fields: [u32; 4],
}

pub enum Instruction {
    Word(Word),
    /// Words that share their operands, with nothing allowed between them.
    Sequence(&'static [Word]),
    /// The operands are the registers of the address, and then the one that is loaded or stored.
    Transfer(Transfer, Address),
    /// The operands are the address's register, if any, and then the result.
    AddressOf(Address),
    Integer {
        value: i64,
        bytes: u8,
    },
    /// Loads these bytes from the function's table.
    Constant([u32; 4]),
    /// Its address.
    Symbol(Symbol),
    /// With no destination, it goes to the first operand.
    Call(Option<Global>),
}

#[derive(Clone, Copy)]
pub enum Base {
    Reg(Reg),
    /// The index is multiplied by the size of the transfer if it `is_scaled`. There can be no
    /// offset.
    Indexed {
        base: Reg,
        index: Reg,
        is_scaled: bool,
    },
    Locals,
    /// The stack arguments that this function passes.
    Outgoing,
    /// The stack arguments that this function was given.
    Incoming,
}

/// The offset can be of any size.
#[derive(Clone, Copy)]
pub struct Address {
    pub base: Base,
    pub offset: i64,
}

impl Address {
    pub fn at(base: Base) -> Address {
        Address { base, offset: 0 }
    }

    pub fn plus(self, bytes: impl Into<i64>) -> Address {
        Address { offset: self.offset.wrapping_add(bytes.into()), ..self }
    }

    fn operands(self, last: Option<Operand>) -> SmallVec<[Operand; 4]> {
        let regs = match self.base {
            Base::Reg(base) => [Some(base), None],
            Base::Indexed { base, index, .. } => [Some(base), Some(index)],
            Base::Locals | Base::Outgoing | Base::Incoming => [None; 2],
        };
        regs.into_iter().flatten().map(read).chain(last).collect()
    }
}

/// The values are those of the encoding, in which the lowest bit negates.
#[derive(Clone, Copy)]
pub enum Condition {
    Equal = 0,
    NotEqual = 1,
    Lower = 3,
    /// After a comparison of floats, "less", which fails for NaN.
    Minus = 4,
    Higher = 8,
    /// After a comparison of floats, "less or equal", which fails for NaN.
    LowerOrSame = 9,
    GreaterOrEqual = 10,
    Less = 11,
    Greater = 12,
    LessOrEqual = 13,
}

impl From<Condition> for u8 {
    fn from(condition: Condition) -> u8 {
        condition as u8
    }
}

impl Condition {
    /// Its field in a conditional selection.
    pub fn field(self) -> u32 {
        (self as u32) << 12
    }
}

pub fn read(reg: Reg) -> Operand {
    Operand::reg_use(reg.id)
}

impl Selector<'_> {
    pub(super) fn push(&mut self, instruction: Instruction, operands: &[Operand]) {
        self.blocks.push(Action::Inst(instruction), operands, PRegSet::empty());
    }

    /// An instruction with no result, and the field of each input.
    pub(super) fn emit(&mut self, bits: u32, inputs: &[(Reg, u32)]) {
        let fields =
            std::array::from_fn(|position| inputs.get(position).map_or(0, |input| input.1));
        let operands: SmallVec<[_; 4]> = inputs.iter().map(|input| read(input.0)).collect();
        self.push(Instruction::Word(Word { bits, fields }), &operands);
    }

    /// An instruction whose first operand is a new register of this width.
    pub(super) fn produce(&mut self, instruction: Instruction, bytes: u8, inputs: &[Reg]) -> Reg {
        let result = self.blocks.register(bytes);
        let mut operands = SmallVec::<[_; 4]>::from_slice(&[Operand::reg_def(result.id)]);
        operands.extend(inputs.iter().copied().map(read));
        self.push(instruction, &operands);
        result
    }

    /// An instruction with its inputs in the usual fields.
    pub(super) fn define(&mut self, bits: u32, bytes: u8, inputs: &[Reg]) -> Reg {
        self.produce(Instruction::Word(Word { bits, fields: [RD, RN, RM, RA] }), bytes, inputs)
    }

    /// An alias, such as `neg`, whose one input is its instruction's second.
    pub(super) fn define_from_second(&mut self, bits: u32, bytes: u8, input: Reg) -> Reg {
        self.produce(Instruction::Word(Word { bits, fields: [RD, RM, 0, 0] }), bytes, &[input])
    }

    /// An instruction that overwrites `first`. The allocator copies it beforehand if it lives on.
    pub(super) fn update(&mut self, bits: u32, first: Reg, inputs: &[Operand]) -> Reg {
        let result = self.blocks.register(first.bytes);
        let operands = [&[read(first), Operand::reg_reuse_def(result.id, 0)], inputs].concat();
        self.push(Instruction::Word(Word { bits, fields: [0, RD, RN, RM] }), &operands);
        result
    }

    pub(super) fn load(&mut self, transfer: Transfer, address: Address, bytes: u8) -> Reg {
        let result = self.blocks.register(bytes);
        self.push(
            Instruction::Transfer(transfer, address),
            &address.operands(Some(Operand::reg_def(result.id))),
        );
        result
    }

    /// A store, or a prefetch, which has no value.
    pub(super) fn transfer(&mut self, transfer: Transfer, address: Address, value: Option<Reg>) {
        self.push(Instruction::Transfer(transfer, address), &address.operands(value.map(read)));
    }

    /// An address with no index, in a register.
    pub(super) fn pointer(&mut self, address: Address) -> Reg {
        if let Address { base: Base::Reg(base), offset: 0 } = address {
            return base;
        }
        let result = self.blocks.register(8);
        self.push(
            Instruction::AddressOf(address),
            &address.operands(Some(Operand::reg_def(result.id))),
        );
        result
    }
}
