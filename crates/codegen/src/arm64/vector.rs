//! Arithmetic in the vector registers: on vectors, and on scalar floats, which sit in the lowest
//! lane.

use netkiln_kernel::{Binary, Compare, Inst, Type, Unary, Value};

use super::inst::{Instruction, read};
use super::opcode::lanes::*;
use super::opcode::scalar;
use super::{Selector, VECTOR};
use crate::native::blocks::Reg;

pub fn precision(ty: Type) -> u32 {
    if ty == Type::F64 { scalar::DOUBLE } else { 0 }
}

fn by_type(ty: Type, on_lanes: u32, on_scalar: u32) -> u32 {
    if ty.is_vector() { on_lanes } else { on_scalar | precision(ty) }
}

impl Selector<'_> {
    pub(super) fn neon(&mut self, opcode: u32, inputs: &[Reg]) -> Reg {
        self.define(opcode, VECTOR, inputs)
    }

    pub(super) fn vector_constant(&mut self, bits: u64, ty: Type) -> Reg {
        let lanes = match ty {
            _ if bits == 0 => return self.neon(MOVI_ZEROS, &[]),
            Type::F64 => [bits as u32, (bits >> 32) as u32, 0, 0],
            _ => [ty.repeated(bits); 4],
        };
        self.produce(Instruction::Constant(lanes), VECTOR, &[])
    }

    pub(super) fn vector_unary(&mut self, kind: Unary, value: Value) -> Reg {
        let (ty, x) = (self.ty(value), self.reg(value));
        let opcode = match kind {
            Unary::Not => NOT,
            Unary::Neg if ty == Type::VI32 => NEG,
            Unary::Abs if ty == Type::VI32 => ABS,
            Unary::Neg => by_type(ty, FNEG, scalar::FNEG),
            Unary::Abs => by_type(ty, FABS, scalar::FABS),
            Unary::Sqrt => by_type(ty, FSQRT, scalar::FSQRT),
            Unary::Floor => by_type(ty, FRINTM, scalar::FRINTM),
            Unary::Ceil => by_type(ty, FRINTP, scalar::FRINTP),
            Unary::Round => by_type(ty, FRINTN, scalar::FRINTN),
            Unary::Trunc => by_type(ty, FRINTZ, scalar::FRINTZ),
        };
        self.neon(opcode, &[x])
    }

    pub(super) fn vector_binary(&mut self, kind: Binary, x: Value, y: Value) -> Reg {
        let ty = self.ty(x);
        let of_integers = |opcode| sized(opcode, ty.lane_bytes());
        let pick = |lanes, scalar, integers| {
            if ty.is_float() { by_type(ty, lanes, scalar) } else { of_integers(integers) }
        };
        let opcode = match kind {
            Binary::Add => pick(FADD, scalar::FADD, ADD),
            Binary::Sub => pick(FSUB, scalar::FSUB, SUB),
            Binary::Mul => pick(FMUL, scalar::FMUL, MUL),
            Binary::Div => by_type(ty, FDIV, scalar::FDIV),
            Binary::Min => pick(FMIN, scalar::FMIN, SMIN),
            Binary::Max => pick(FMAX, scalar::FMAX, SMAX),
            Binary::MinU => of_integers(UMIN),
            Binary::MaxU => of_integers(UMAX),
            Binary::And => AND,
            Binary::Or => ORR,
            Binary::Xor => EOR,
            Binary::Shl | Binary::Shr | Binary::ShrU => return self.shift_lanes(kind, x, y),
            Binary::DivU | Binary::Rem | Binary::RemU => {
                unreachable!("{kind:?} is for scalar integers")
            }
        };
        let inputs = self.regs(&[x, y]);
        self.neon(opcode, &inputs)
    }

    fn shift_lanes(&mut self, kind: Binary, x: Value, count: Value) -> Reg {
        let count =
            self.usage.constant(count).expect("a vector's shift count is a constant") as u32;
        let (bits, x) = (8 * self.ty(x).lane_bytes() as u32, self.reg(x));
        match kind {
            _ if count == 0 => x,
            Binary::Shl => self.neon(SHL | (bits + count) << 16, &[x]),
            Binary::Shr => self.neon(SSHR | (2 * bits - count) << 16, &[x]),
            _ => self.neon(USHR | (2 * bits - count) << 16, &[x]),
        }
    }

    /// All ones in each lane where the comparison holds.
    pub(super) fn compare_lanes(&mut self, kind: Compare, x: Value, y: Value) -> Reg {
        let opcode = match (kind, self.ty(x).is_float()) {
            (Compare::Eq | Compare::Ne, true) => FCMEQ,
            (Compare::Eq | Compare::Ne, false) => CMEQ,
            (Compare::Lt, true) => FCMGT,
            (Compare::Lt, false) => CMGT,
            (Compare::Le, true) => FCMGE,
            (Compare::Le, false) => CMGE,
            (Compare::LtU, _) => CMHI,
            (Compare::LeU, _) => CMHS,
        };
        let exchanged = self.regs(&[y, x]);
        let mask = self.neon(opcode, &exchanged);
        if kind == Compare::Ne { self.neon(NOT, &[mask]) } else { mask }
    }

    pub(super) fn blend(&mut self, inst: &Inst) -> Reg {
        let (condition, yes, no) = (inst.args[0], inst.args[1], inst.args[2]);
        let mask = if self.ty(condition) == Type::Mask {
            self.reg(condition)
        } else {
            self.splat(condition)
        };
        for (zero, kept, opcode) in [(no, yes, AND), (yes, no, BIC)] {
            if self.usage.constant(zero) == Some(0) {
                let kept = self.reg(kept);
                return self.neon(opcode, &[kept, mask]);
            }
        }
        // The three forms differ in the operand that they overwrite.
        let is_spare = |position| {
            self.usage.dies(inst, position) || self.usage.is_deferred(inst.args[position])
        };
        let (no_is_spare, yes_is_spare) = (is_spare(2), is_spare(1));
        let (yes, no) = (self.reg(yes), self.reg(no));
        match (no_is_spare, yes_is_spare) {
            (true, _) => self.update(BIT, no, &[read(yes), read(mask)]),
            (_, true) => self.update(BIF, yes, &[read(no), read(mask)]),
            _ => self.update(BSL, mask, &[read(yes), read(no)]),
        }
    }
}
