//! Multiply-adds. A load that only feeds them leaves its register in the [`Form`] that they take
//! most cheaply.

use netkiln_kernel::{Dot, Element, Inst, Op, Value};
use regalloc2::{Operand, OperandConstraint, OperandKind, OperandPos};

use super::Selector;
use super::inst::read;
use super::opcode::lanes::*;
use super::opcode::scalar::{FMADD, FMSUB, FNMADD, FNMSUB};
use super::vector::precision;
use crate::native::blocks::Reg;

/// An instruction can take a 16-bit element from only this many registers.
const ELEMENT_REGISTERS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Lanes,
    /// Only the first lane of a splat is there.
    FirstLane,
    /// The four low halves of the lanes, and then the four high halves.
    Halves,
}

impl Selector<'_> {
    pub(super) fn form(&self, value: Value) -> Form {
        match self.usage.definition(value).map(|inst| inst.op) {
            _ if !self.usage.is_only_multiplied(value) => Form::Lanes,
            Some(Op::LoadSplat(access))
                if matches!(access.element, Element::F32 | Element::I32) =>
            {
                Form::FirstLane
            }
            Some(Op::Load(_) | Op::LoadSplat(_) | Op::LoadInterleaved { .. })
                if self.usage.is_only_paired(value) =>
            {
                Form::Halves
            }
            _ => Form::Lanes,
        }
    }

    /// Two factors, of which only the second has to have more than a first lane.
    fn element_last(&self, a: Value, b: Value) -> (Value, Value) {
        if self.form(a) == Form::FirstLane { (b, a) } else { (a, b) }
    }

    fn all_lanes(&mut self, value: Value) -> Reg {
        let reg = self.reg(value);
        if self.form(value) == Form::FirstLane { self.neon(DUP_FIRST, &[reg]) } else { reg }
    }

    pub(super) fn mul_add(&mut self, inst: &Inst) -> Reg {
        let [(a, a_negated), (b, b_negated), (c, c_negated)] = self.usage.signed_operands(inst);
        let (ty, subtracts) = (self.ty(a), a_negated != b_negated);
        if !ty.is_vector() {
            let inputs = self.regs(&[a, b, c]);
            let opcode =
                [[FMADD, FNMSUB], [FMSUB, FNMADD]][usize::from(subtracts)][usize::from(c_negated)];
            return self.neon(opcode | precision(ty), &inputs);
        }
        let (a, b) = self.element_last(a, b);
        let opcodes = if self.form(b) == Form::FirstLane {
            [FMLA_BY_FIRST, FMLS_BY_FIRST]
        } else {
            [FMLA, FMLS]
        };
        let (a, b, sum) = (self.all_lanes(a), self.reg(b), self.reg(inst.args[2]));
        self.update(opcodes[usize::from(subtracts)], sum, &[read(a), read(b)])
    }

    /// What a load has read, in the form that its result has.
    pub(super) fn formed(&mut self, load: &Inst, lanes: Reg) -> Reg {
        if self.form(load.results[0]) == Form::Halves { self.separate_halves(lanes) } else { lanes }
    }

    fn separate_halves(&mut self, lanes: Reg) -> Reg {
        let exchanged = self.neon(REV32_HALVES, &[lanes]);
        self.neon(UZP1_HALVES, &[lanes, exchanged])
    }

    fn halves(&mut self, value: Value) -> Reg {
        let reg = self.all_lanes(value);
        if self.form(value) == Form::Halves { reg } else { self.separate_halves(reg) }
    }

    pub(super) fn dot(&mut self, kind: Dot, a: Value, b: Value, sums: Value) -> Reg {
        match kind {
            Dot::Pairs => self.dot_pairs(a, b, sums),
            Dot::SignedQuads => self.dot_words([SDOT, SDOT_BY_FIRST], a, b, sums),
            Dot::Bfloats => self.dot_words([BFDOT, BFDOT_BY_FIRST], a, b, sums),
            Dot::Matrices | Dot::Halves => {
                let (a, b, sums) = (self.reg(a), self.reg(b), self.reg(sums));
                self.update(
                    if kind == Dot::Halves { FMLA_HALVES } else { SMMLA },
                    sums,
                    &[read(a), read(b)],
                )
            }
            Dot::MixedQuads | Dot::BytePairs | Dot::Across => {
                unreachable!("no level of ARM has {kind:?}")
            }
        }
    }

    /// By one instruction, which has a form for whole vectors and one for a first lane.
    fn dot_words(&mut self, opcodes: [u32; 2], a: Value, b: Value, sum: Value) -> Reg {
        let (a, b) = self.element_last(a, b);
        let opcode = opcodes[usize::from(self.form(b) == Form::FirstLane)];
        let (a, b, sum) = (self.all_lanes(a), self.reg(b), self.reg(sum));
        self.update(opcode, sum, &[read(a), read(b)])
    }

    fn dot_pairs(&mut self, a: Value, b: Value, sum: Value) -> Reg {
        let (a, b) = self.element_last(a, b);
        let a = read(self.halves(a));
        let (opcodes, b) = if self.form(b) == Form::FirstLane {
            let low = OperandConstraint::Limit(ELEMENT_REGISTERS);
            (
                [SMLAL_BY_FIRST, SMLAL2_BY_SECOND],
                Operand::new(self.reg(b).id, low, OperandKind::Use, OperandPos::Early),
            )
        } else {
            ([SMLAL, SMLAL2], read(self.halves(b)))
        };
        let sum = self.reg(sum);
        opcodes.into_iter().fold(sum, |sum, opcode| self.update(opcode, sum, &[a, b]))
    }
}
