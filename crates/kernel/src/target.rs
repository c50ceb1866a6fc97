//! What schedules and back ends know of the machine that will run the code.

use crate::ir::Dot;
use crate::tuning::{self, Tuning};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Architecture {
    /// x86-64 with AVX2, FMA, F16C and BMI2, unless it has [`Features::NO_AVX`].
    X86,
    /// ARMv8-A with NEON.
    Arm64,
    /// 32-bit WebAssembly with 128-bit SIMD.
    Wasm,
    /// A 32-bit microcontroller, which only C source reaches. It has one core, little RAM and
    /// perhaps no floats, and each lane of a vector takes a register.
    Micro,
}

impl Architecture {
    pub fn profiles(self) -> &'static [Tuning] {
        match self {
            Architecture::X86 => tuning::X86,
            Architecture::Arm64 => tuning::ARM64,
            Architecture::Wasm => tuning::WASM,
            Architecture::Micro => tuning::MICRO,
        }
    }

    pub fn profile(self, name: &str) -> Option<Tuning> {
        self.profiles().iter().find(|profile| profile.name == name).copied()
    }
}

bitflags::bitflags! {
    /// The instructions that code may use beyond its architecture's baseline. A level of CPU is one
    /// such set.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Features: u32 {
        /// `vpdpbusd` and `vpdpwssd` on 256 bits, in their VEX forms.
        const AVX_VNNI = 1;
        /// AVX-512 F, BW, DQ and VL.
        const AVX512 = 1 << 1;
        /// `vpdpbusd` and `vpdpwssd` in their EVEX forms. It comes with `AVX512`.
        const AVX512_VNNI = 1 << 2;
        /// ARM's `sdot`.
        const DOTPROD = 1 << 3;
        /// ARM's `smmla`.
        const I8MM = 1 << 4;
        /// WebAssembly's instructions whose results may depend on the engine's CPU.
        const RELAXED_SIMD = 1 << 5;
        /// The one that takes away: x86 code keeps to SSE 4.2, and so runs on every x86 level.
        const NO_AVX = 1 << 6;
        /// Products of four bytes in a word, which C source makes with Arm's DSP instructions where
        /// the compiler has them. Every microcontroller has this.
        const DSP = 1 << 7;
        /// Products of sixteen bytes, likewise with Helium's `vmladava`.
        const HELIUM = 1 << 8;
        /// Products of pairs of bfloat16: `vdpbf16ps`, which comes with `AVX512`, or ARM's `bfdot`.
        const BF16 = 1 << 9;
        /// Multiply-adds in half precision: `vfmadd231ph`, which comes with `AVX512`, or ARM's `fmla`.
        const FP16 = 1 << 10;
    }
}

/// Decides the calling convention, and how threads start and sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum System {
    Linux,
    Apple,
    Windows,
    /// No operating system, and so no threads.
    Bare,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub architecture: Architecture,
    pub features: Features,
    pub system: System,
    /// Whether the code is C source, which lacks shuffles and most operations on narrow lanes.
    pub is_source: bool,
    pub address_bytes: usize,
    /// 32-bit lanes in a vector.
    pub lanes: usize,
    pub vector_registers: usize,
    pub tuning: Tuning,
}

impl Machine {
    /// With the profile that the level has by default.
    pub fn new(architecture: Architecture, features: Features, system: System) -> Machine {
        let (address_bytes, lanes, vector_registers, profile) = match architecture {
            Architecture::X86 if features.contains(Features::AVX512) => {
                (8, 16, 32, "skylake-server")
            }
            Architecture::X86 if features.contains(Features::AVX_VNNI) => (8, 8, 16, "alder-lake"),
            Architecture::X86 if features.contains(Features::NO_AVX) => (8, 4, 16, "nehalem"),
            Architecture::X86 => (8, 8, 16, "zen3"),
            // Memory holds an address in eight bytes, so that the same file runs on a desktop.
            Architecture::Micro => (8, 4, 8, "generic"),
            Architecture::Arm64 => (8, 4, 32, "generic"),
            // On x86, V8 keeps one of the sixteen registers for itself.
            Architecture::Wasm => (4, 4, 15, "generic"),
        };
        let tuning = architecture.profile(profile).expect("the table has each default");
        Machine {
            architecture,
            features,
            system,
            is_source: false,
            address_bytes,
            lanes,
            vector_registers,
            tuning,
        }
    }

    pub fn has(&self, features: Features) -> bool {
        self.features.contains(features)
    }

    pub fn is_micro(&self) -> bool {
        self.architecture == Architecture::Micro
    }

    pub fn has_dot(&self, kind: Dot) -> bool {
        match kind {
            Dot::Pairs => true,
            Dot::SignedQuads => self.has(Features::DOTPROD),
            Dot::MixedQuads if self.has(Features::AVX512) => self.has(Features::AVX512_VNNI),
            Dot::MixedQuads => self.has(Features::AVX_VNNI),
            Dot::BytePairs if self.has(Features::RELAXED_SIMD) => true,
            Dot::BytePairs => self.architecture == Architecture::X86 && !self.is_source,
            Dot::Matrices => self.has(Features::I8MM),
            Dot::Across => self.has(Features::HELIUM),
            Dot::Bfloats => self.has(Features::BF16),
            Dot::Halves => self.has(Features::FP16),
        }
    }

    /// Whether it can visit the lanes that a mask has set, one by one, at almost no cost.
    pub fn scans_masks(&self) -> bool {
        self.architecture == Architecture::X86 && self.always_fuses()
    }

    /// Whether a multiply-add is one instruction, which needs no register for the product.
    pub fn has_mul_add(&self) -> bool {
        match self.architecture {
            Architecture::Wasm => self.has(Features::RELAXED_SIMD),
            _ => !self.has(Features::NO_AVX),
        }
    }

    /// Whether that instruction is sure to round once. WebAssembly and C leave it to the engine and
    /// to the compiler.
    pub fn always_fuses(&self) -> bool {
        self.system != System::Bare && self.has_mul_add()
    }

    /// The greatest value of an [`Index`](crate::Type::Index).
    pub fn greatest_index(&self) -> i64 {
        if self.is_micro() { i32::MAX.into() } else { i64::MAX >> (64 - 8 * self.address_bytes) }
    }

    pub fn vector_bytes(&self) -> usize {
        self.lanes * 4
    }

    /// Multiply-adds of this machine's vectors that start in a cycle.
    pub fn multiply_units(&self) -> f64 {
        if self.has(Features::AVX512) {
            self.tuning.wide_multiply_units
        } else {
            self.tuning.multiply_units
        }
    }

    /// Loads of this machine's vectors in a cycle. No core loads 512 bits faster than it multiplies
    /// them.
    pub fn load_units(&self) -> f64 {
        let Tuning { load_units, wide_multiply_units, .. } = self.tuning;
        if self.has(Features::AVX512) { load_units.min(wide_multiply_units) } else { load_units }
    }
}
