//! Calls, atomics, the clock and the floating-point mode.

use netkiln_kernel::{Atomic, Global, Inst, Op, Value};
use regalloc2::Operand;

use super::Selector;
use super::inst::{Condition, Instruction, Word, read};
use super::opcode::control::{B_IF, CBNZ, MRS_CNTFRQ, MRS_CNTVCT, MRS_FPCR, MSR_FPCR, ahead};
use super::opcode::integer::{ADD, CMP, MUL, UDIV, WIDE};
use super::opcode::memory::{LDAR, LDAXR, STLR, STLXR};
use super::opcode::{LR, RD, RM, RN, SCRATCH};
use crate::native::assemble::Symbol;
use crate::native::blocks::{Action, Reg};
use crate::native::call::Call;

/// FPCR: round to nearest, trap nothing, and flush denormals to zero.
const FLOAT_MODE: i64 = 1 << 24;

/// On the result, the address and the addend. A spill inside the loop could make the store fail for
/// ever.
const FETCH_ADD: [Word; 4] = [
    Word { bits: LDAXR, fields: [RD, RN, 0, 0] },
    Word { bits: ADD | (SCRATCH * RD), fields: [RN, 0, RM, 0] },
    Word { bits: STLXR | (LR * RM) | (SCRATCH * RD), fields: [0, RN, 0, 0] },
    Word { bits: CBNZ | (LR * RD) | ahead(-3), fields: [0; 4] },
];

/// On the result, the address, the expected value and the new one.
const COMPARE_SWAP: [Word; 5] = [
    Word { bits: LDAXR, fields: [RD, RN, 0, 0] },
    Word { bits: CMP, fields: [RN, 0, RM, 0] },
    Word { bits: B_IF | Condition::NotEqual as u32 | ahead(3), fields: [0; 4] },
    Word { bits: STLXR | (LR * RM), fields: [0, RN, 0, RD] },
    Word { bits: CBNZ | (LR * RD) | ahead(-4), fields: [0; 4] },
];

impl Selector<'_> {
    pub(super) fn call(&mut self, inst: &Inst) -> Option<Reg> {
        let call = self.prepare_call(inst);
        let (callee, pointer) = match inst.op {
            Op::Call(import @ Global::Import(_)) => {
                (None, Some(self.produce(Instruction::Symbol(Symbol::Global(import)), 8, &[])))
            }
            Op::Call(function) => (Some(function), None),
            _ => (None, Some(self.reg(inst.args[0]))),
        };
        self.emit_call(callee, pointer, call)
    }

    /// Calls a function of the program, or else through the pointer.
    pub(super) fn emit_call(
        &mut self,
        callee: Option<Global>,
        pointer: Option<Reg>,
        call: Call,
    ) -> Option<Reg> {
        let operands: Vec<_> = pointer.map(read).into_iter().chain(call.operands).collect();
        self.blocks.push(Action::Inst(Instruction::Call(callee)), &operands, call.clobbers);
        call.result
    }

    pub(super) fn atomic(&mut self, kind: Atomic, args: &[Value]) -> Option<Reg> {
        let inputs = self.regs(args);
        let sequence: &[Word] = match kind {
            Atomic::Load => return Some(self.define(LDAR, 4, &inputs)),
            Atomic::Store | Atomic::Publish => {
                self.emit(STLR, &[(inputs[0], RN), (inputs[1], RD)]);
                return None;
            }
            Atomic::Add => &FETCH_ADD,
            Atomic::CompareSwap => &COMPARE_SWAP,
        };
        // The result is written while the inputs are still needed.
        let result = self.blocks.register(4);
        let mut operands = vec![Operand::reg_def_at_start(result.id)];
        operands.extend(inputs.into_iter().map(read));
        self.push(Instruction::Sequence(sequence), &operands);
        Some(result)
    }

    /// The counter's rate is the system's own, from a few MHz up, so it is scaled. A division by
    /// zero, where firmware has not set that rate, gives zero.
    pub(super) fn clock(&mut self) -> Reg {
        let (rate, wanted) = (self.define(MRS_CNTFRQ, 8, &[]), self.integer(1 << 31, 8));
        let (factor, count) =
            (self.define(UDIV | WIDE, 8, &[wanted, rate]), self.define(MRS_CNTVCT, 8, &[]));
        self.define(MUL | WIDE, 8, &[count, factor])
    }

    pub(super) fn enter_float_mode(&mut self) -> Reg {
        let (before, mode) = (self.define(MRS_FPCR, 8, &[]), self.integer(FLOAT_MODE, 8));
        self.emit(MSR_FPCR, &[(mode, RD)]);
        before
    }
}
