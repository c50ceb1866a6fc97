//! Arithmetic in the integer registers, and the flags. The upper half of a 32-bit value's register
//! can hold anything.

use netkiln_kernel::{Binary, Compare, Type, Unary, Value};

use super::inst::{Condition, Instruction};
use super::opcode::integer::*;
use super::opcode::scalar::{FCMP, FCSEL};
use super::opcode::{RM, RN};
use super::vector::precision;
use super::{Selector, VECTOR};
use crate::native::blocks::Reg;

pub fn wide(bytes: u8) -> u32 {
    if bytes == 8 { WIDE } else { 0 }
}

impl Selector<'_> {
    pub(super) fn integer(&mut self, value: i64, bytes: u8) -> Reg {
        self.produce(Instruction::Integer { value, bytes }, bytes, &[])
    }

    /// An instruction at the width of its first input.
    fn sized(&mut self, opcode: u32, inputs: &[Reg]) -> Reg {
        self.define(opcode | wide(inputs[0].bytes), inputs[0].bytes, inputs)
    }

    pub(super) fn negate(&mut self, x: Reg) -> Reg {
        self.define_from_second(NEG | wide(x.bytes), x.bytes, x)
    }

    pub(super) fn integer_unary(&mut self, kind: Unary, value: Value) -> Reg {
        let x = self.reg(value);
        match kind {
            Unary::Neg => self.negate(x),
            Unary::Not if self.ty(value) == Type::Bool => self.sized(EOR_ONE, &[x]),
            Unary::Not => self.define_from_second(MVN | wide(x.bytes), x.bytes, x),
            Unary::Abs => {
                self.compare_with_small(x, 0);
                self.sized(CSNEG | Condition::GreaterOrEqual.field(), &[x, x])
            }
            _ => unreachable!("{kind:?} is for floats"),
        }
    }

    /// A value as another, shifted left by a count that its user can apply.
    pub(super) fn shifted(&self, value: Value) -> (Value, u32) {
        let scaling = self.usage.deferred(value).and_then(|inst| self.usage.scaling(inst));
        scaling.map_or((value, 0), |(index, scale)| (index, scale.ilog2()))
    }

    pub(super) fn add_or_subtract(&mut self, opcode: u32, x: Reg, y: Value) -> Reg {
        if let Some(bits) =
            self.usage.constant(y).and_then(|constant| with_immediate(opcode, constant))
        {
            return self.sized(bits, &[x]);
        }
        let (y, count) = self.shifted(y);
        let y = self.reg(y);
        self.sized(opcode | count << 10, &[x, y])
    }

    /// Rotates right, and keeps the bits up to `top` of the input.
    pub(super) fn bitfield(&mut self, opcode: u32, x: Reg, rotation: u32, top: u32) -> Reg {
        self.sized(opcode | u32::from(x.bytes == 8) << 22 | rotation << 16 | top << 10, &[x])
    }

    pub(super) fn low_bits(&mut self, x: Reg, count: u32) -> Reg {
        self.bitfield(UBFM, x, 0, count - 1)
    }

    /// A shift, or what amounts to one or to a mask.
    fn by_constant(&mut self, kind: Binary, x: Reg, constant: i64) -> Option<Reg> {
        let last = u32::from(x.bytes) * 8 - 1;
        let (count, bits) = (constant as u32 & last, constant as u64);
        Some(match kind {
            Binary::Shl => self.bitfield(UBFM, x, count.wrapping_neg() & last, last - count),
            Binary::Shr => self.bitfield(SBFM, x, count, last),
            Binary::ShrU => self.bitfield(UBFM, x, count, last),
            Binary::Mul if bits.is_power_of_two() => {
                self.by_constant(Binary::Shl, x, bits.ilog2().into())?
            }
            Binary::And if constant > 0 && (bits + 1).is_power_of_two() => {
                self.low_bits(x, bits.count_ones())
            }
            _ => return None,
        })
    }

    pub(super) fn integer_binary(&mut self, kind: Binary, x: Value, y: Value) -> Reg {
        if matches!(kind, Binary::Add | Binary::Sub) {
            let (x, y) = if kind == Binary::Add && self.shifted(x).1 > 0 { (y, x) } else { (x, y) };
            let x = self.reg(x);
            return self.add_or_subtract(if kind == Binary::Add { ADD } else { SUB }, x, y);
        }
        let x = self.reg(x);
        if let Some(result) =
            self.usage.constant(y).and_then(|constant| self.by_constant(kind, x, constant))
        {
            return result;
        }
        let y = self.reg(y);
        let mut keep_first_if = |condition: Condition| {
            self.emit(CMP | wide(x.bytes), &[(x, RN), (y, RM)]);
            CSEL | condition.field()
        };
        let opcode = match kind {
            Binary::Min => keep_first_if(Condition::Less),
            Binary::Max => keep_first_if(Condition::Greater),
            Binary::MinU => keep_first_if(Condition::Lower),
            Binary::MaxU => keep_first_if(Condition::Higher),
            Binary::Add => ADD,
            Binary::Sub => SUB,
            Binary::Mul => MUL,
            Binary::Div | Binary::Rem => SDIV,
            Binary::DivU | Binary::RemU => UDIV,
            Binary::And => AND,
            Binary::Or => ORR,
            Binary::Xor => EOR,
            Binary::Shl => LSL,
            Binary::Shr => ASR,
            Binary::ShrU => LSR,
        };
        let result = self.sized(opcode, &[x, y]);
        if matches!(kind, Binary::Rem | Binary::RemU) {
            self.sized(MSUB, &[result, y, x])
        } else {
            result
        }
    }

    pub(super) fn compare_with_small(&mut self, x: Reg, constant: u8) {
        self.emit(
            with_immediate(CMP | wide(x.bytes), constant.into()).expect("a byte fits"),
            &[(x, RN)],
        );
    }

    pub(super) fn compare_with(&mut self, x: Reg, y: Value) {
        let opcode = CMP | wide(x.bytes);
        if let Some(bits) =
            self.usage.constant(y).and_then(|constant| with_immediate(opcode, constant))
        {
            return self.emit(bits, &[(x, RN)]);
        }
        let y = self.reg(y);
        self.emit(opcode, &[(x, RN), (y, RM)]);
    }

    pub(super) fn compare(&mut self, kind: Compare, x: Value, y: Value) -> Condition {
        let (ty, x) = (self.ty(x), self.reg(x));
        if ty.is_float() {
            let y = self.reg(y);
            self.emit(FCMP | precision(ty), &[(x, RN), (y, RM)]);
        } else {
            self.compare_with(x, y);
        }
        match kind {
            Compare::Eq => Condition::Equal,
            Compare::Ne => Condition::NotEqual,
            Compare::Lt if ty.is_float() => Condition::Minus,
            Compare::Le if ty.is_float() => Condition::LowerOrSame,
            Compare::Lt => Condition::Less,
            Compare::Le => Condition::LessOrEqual,
            Compare::LtU => Condition::Lower,
            Compare::LeU => Condition::LowerOrSame,
        }
    }

    pub(super) fn boolean(&mut self, condition: Condition) -> Reg {
        self.define(CSINC_ZEROS | (condition.field() ^ 1 << 12), 4, &[])
    }

    pub(super) fn scalar_select(&mut self, args: &[Value]) -> Reg {
        let choices = self.regs(&args[1..]);
        let (condition, bytes) = (self.test(args[0]), choices[0].bytes);
        let opcode =
            if bytes == VECTOR { FCSEL | precision(self.ty(args[1])) } else { CSEL | wide(bytes) };
        self.define(opcode | condition.field(), bytes, &choices)
    }
}
