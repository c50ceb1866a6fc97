//! Passes and receives arguments by a [`Convention`](super::convention::Convention).

use netkiln_kernel::{Inst, Op, Value};
use regalloc2::{Operand, PRegSet};

use super::Target;
use super::blocks::{Action, Reg};
use super::convention::integer;
use super::select::Selector;

/// What the allocator must know of a call instruction, apart from its destination.
pub struct Call {
    pub operands: Vec<Operand>,
    pub clobbers: PRegSet,
    pub result: Option<Reg>,
}

impl<T: Target> Selector<'_, T> {
    pub(super) fn receive(&mut self, params: &[Value]) -> Vec<Reg> {
        let (mut regs, mut operands) = (Vec::new(), Vec::new());
        for (&param, &number) in params.iter().zip(self.convention.arguments) {
            let reg = self.blocks.register(self.bytes(self.ty(param)));
            operands.push(Operand::reg_fixed_def(reg.id, integer(number)));
            regs.push(reg);
        }
        self.blocks.push(Action::Enter, &operands, PRegSet::empty());
        let mut end = self.convention.shadow_bytes;
        for &param in &params[regs.len()..] {
            let bytes = self.bytes(self.ty(param));
            let offset = self.convention.stack_argument(end, bytes);
            regs.push(T::load_argument(self, offset, bytes));
            end = offset + usize::from(bytes);
        }
        regs
    }

    /// Puts the arguments of a `Call` or `CallIndirect` in place.
    pub fn prepare_call(&mut self, inst: &Inst) -> Call {
        let passed = &inst.args[usize::from(inst.op == Op::CallIndirect)..];
        let (in_registers, on_stack) =
            passed.split_at(passed.len().min(self.convention.arguments.len()));
        let mut end = self.convention.shadow_bytes;
        for &value in on_stack {
            let reg = self.reg(value);
            let offset = self.convention.stack_argument(end, reg.bytes);
            T::store_argument(self, offset, reg);
            end = offset + usize::from(reg.bytes);
        }
        self.needs.outgoing_bytes = self.needs.outgoing_bytes.max(end);

        let arguments = self.regs(in_registers);
        self.place_arguments(
            &arguments,
            inst.results.first().map(|&result| self.bytes(self.ty(result))),
        )
    }

    /// A call whose arguments all go in registers.
    pub fn place_arguments(&mut self, arguments: &[Reg], result_bytes: Option<u8>) -> Call {
        let placed = arguments.iter().zip(self.convention.arguments);
        let mut operands: Vec<_> =
            placed.map(|(reg, &number)| Operand::reg_fixed_use(reg.id, integer(number))).collect();
        let mut clobbers = self.convention.changed_by_calls();
        let result = result_bytes.map(|bytes| self.blocks.register(bytes));
        if let Some(result) = result {
            operands.push(Operand::reg_fixed_def(result.id, integer(self.convention.result)));
            clobbers.remove(integer(self.convention.result));
        }
        Call { operands, clobbers, result }
    }
}
