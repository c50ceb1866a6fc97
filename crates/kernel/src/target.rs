//! What schedules and back ends know of the machine that will run the code.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// x86-64 with AVX2, FMA, F16C and BMI2.
    X86V3,
}

/// Decides the calling convention, and how threads start and sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum System {
    Linux,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub isa: Isa,
    pub system: System,
    pub address_bytes: usize,
    /// 32-bit lanes in a vector.
    pub lanes: usize,
    pub vector_registers: usize,
    /// Independent multiply-adds that keep the units busy: their latency times their number.
    pub accumulators_in_flight: usize,
    pub l1_bytes: usize,
    pub l2_bytes: usize,
}

impl Machine {
    pub fn new(isa: Isa, system: System) -> Machine {
        match isa {
            Isa::X86V3 => Machine {
                isa,
                system,
                address_bytes: 8,
                lanes: 8,
                vector_registers: 16,
                accumulators_in_flight: 8,
                l1_bytes: 32 << 10,
                l2_bytes: 512 << 10,
            },
        }
    }

    pub fn vector_bytes(&self) -> usize {
        self.lanes * 4
    }
}
