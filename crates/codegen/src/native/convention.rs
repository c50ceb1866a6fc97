//! Calling conventions, as tables of hardware register numbers.

use std::ops::Range;

use regalloc2::{MachineEnv, PReg, PRegSet, RegClass};

/// The size of a stack argument, and the unit of spill slots.
pub const WORD: usize = 8;
/// Vectors share the class of floats, which leaves this one free.
pub const MASK_CLASS: RegClass = RegClass::Vector;

/// The stack and frame pointers are in none of the lists, and so are never allocated.
pub struct Convention {
    /// Further arguments go on the stack.
    pub arguments: &'static [u8],
    pub result: u8,
    /// The integer registers that a call may change.
    pub volatile: &'static [u8],
    /// The integer registers that a callee restores.
    pub preserved: &'static [u8],
    pub vector_registers: u8,
    /// The vector registers to use before any other.
    pub preferred_vectors: Range<u8>,
    /// A callee restores only their low parts, so no value stays in them across a call.
    pub preserved_vectors: Range<u8>,
    /// The mask registers, if there are any. A call may change them.
    pub masks: Range<u8>,
    /// What a caller leaves free for the callee, below the stack arguments.
    pub shadow_bytes: usize,
    /// Whether a stack argument takes its own size, and not a word.
    pub packs_arguments: bool,
}

pub const fn integer(number: u8) -> PReg {
    PReg::new(number as usize, RegClass::Int)
}

pub const fn vector(number: u8) -> PReg {
    PReg::new(number as usize, RegClass::Float)
}

fn integers(numbers: &[u8]) -> PRegSet {
    numbers.iter().map(|&number| integer(number)).collect()
}

impl Convention {
    fn mask_set(&self) -> PRegSet {
        self.masks.clone().map(|number| PReg::new(number.into(), MASK_CLASS)).collect()
    }

    pub fn changed_by_calls(&self) -> PRegSet {
        integers(self.volatile) | (0..self.vector_registers).map(vector).collect() | self.mask_set()
    }

    /// The offset of the next stack argument, given where the last one ended.
    pub fn stack_argument(&self, end: usize, bytes: u8) -> usize {
        end.next_multiple_of(if self.packs_arguments { bytes.into() } else { WORD })
    }

    pub fn environment(&self) -> MachineEnv {
        let vectors = |preferred: bool| {
            let numbers = (0..self.vector_registers)
                .filter(|number| self.preferred_vectors.contains(number) == preferred);
            numbers.map(vector).collect()
        };
        MachineEnv {
            preferred_regs_by_class: [integers(self.volatile), vectors(true), self.mask_set()],
            non_preferred_regs_by_class: [
                integers(self.preserved),
                vectors(false),
                PRegSet::empty(),
            ],
            scratch_by_class: [None; 3],
            fixed_stack_slots: Vec::new(),
        }
    }
}
