//! Calling conventions, as tables of hardware register numbers.

use regalloc2::{MachineEnv, PReg, PRegSet, RegClass};

/// The stack and frame pointers are in none of the lists, and so are never allocated.
pub struct Convention {
    /// Further arguments go on the stack, a word each.
    pub arguments: &'static [u8],
    pub result: u8,
    /// The integer registers that a call may change.
    pub volatile: &'static [u8],
    /// The integer registers that a callee restores.
    pub preserved: &'static [u8],
    /// A call may change all of them.
    pub vector_registers: u8,
}

pub const fn integer(number: u8) -> PReg {
    PReg::new(number as usize, RegClass::Int)
}

fn integers(numbers: &[u8]) -> PRegSet {
    numbers.iter().map(|&number| integer(number)).collect()
}

impl Convention {
    fn vectors(&self) -> PRegSet {
        (0..self.vector_registers).map(|number| PReg::new(number.into(), RegClass::Float)).collect()
    }

    pub fn changed_by_calls(&self) -> PRegSet {
        integers(self.volatile) | self.vectors()
    }

    pub fn environment(&self) -> MachineEnv {
        MachineEnv {
            preferred_regs_by_class: [integers(self.volatile), self.vectors(), PRegSet::empty()],
            non_preferred_regs_by_class: [integers(self.preserved), PRegSet::empty(), PRegSet::empty()],
            scratch_by_class: [None; 3],
            fixed_stack_slots: Vec::new(),
        }
    }
}
