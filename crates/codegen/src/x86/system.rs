//! Calls, atomics, the clock, the floating-point mode and the CPU check.

use iced_x86::Mnemonic::*;
use netkiln_kernel::{Atomic, Features, Global, Inst, Op, System, Value};

use super::inst::{Address, Arg, Base, Condition};
use super::{LANES, RAX, RBX, RCX, RDX, Selector};
use crate::native::assemble::Symbol;
use crate::native::blocks::Reg;

/// MXCSR: round to nearest, mask every exception, and take denormal inputs and results as zero.
const FLOAT_MODE: u32 = 0x9fc0;

/// Positions among the results of CPUID.
const EAX: usize = 0;
const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;

/// CPUID leaf 1, ECX: SSE3, SSSE3, SSE 4.1, SSE 4.2 and POPCNT.
const SSE_FEATURES: i64 = 1 | 1 << 9 | 1 << 19 | 1 << 20 | 1 << 23;
/// CPUID leaf 1, ECX: FMA, OSXSAVE, AVX and F16C.
const BASIC_FEATURES: i64 = 1 << 12 | 1 << 27 | 1 << 28 | 1 << 29;
/// CPUID leaf 7, EBX: AVX2 and BMI2.
const EXTENDED_FEATURES: i64 = 1 << 5 | 1 << 8;
/// XCR0: the system saves both halves of the vector registers.
const SAVED_STATE: i64 = 0b110;
/// For AVX-512, leaf 7 has F, DQ, BW and VL in EBX, VNNI in ECX and FP16 in EDX, and XCR0 has the
/// masks and the wide registers.
const AVX512_FEATURES: i64 = 1 << 16 | 1 << 17 | 1 << 30 | -1 << 31;
const AVX512_VNNI: i64 = 1 << 11;
const AVX512_FP16: i64 = 1 << 23;
const AVX512_STATE: i64 = 0b1110_0000;
/// CPUID leaf 7, subleaf 1, EAX. A subleaf of 7 that the CPU lacks reads as zeros.
const AVX_VNNI: i64 = 1 << 4;
const AVX512_BF16: i64 = 1 << 5;

fn global_address(global: Global) -> Address {
    Address::at(Base::Symbol(Symbol::Global(global)))
}

impl Selector<'_> {
    pub(super) fn call(&mut self, inst: &Inst) -> Option<Reg> {
        let call = self.prepare_call(inst);
        let mut args = vec![match inst.op {
            Op::Call(import @ Global::Import(_)) => global_address(import).sized(8),
            Op::Call(function) => Arg::Callee(function),
            _ => self.reg(inst.args[0]).into(),
        }];
        args.extend(call.operands.into_iter().map(Arg::Implicit));
        self.emit_clobbering(Call, args, call.clobbers);
        call.result
    }

    pub(super) fn address_of(&mut self, global: Global) -> Reg {
        match global {
            Global::Import(_) => self.define(Mov, 8, &[global_address(global).sized(8)]),
            _ => self.lea(global_address(global), 8),
        }
    }

    pub(super) fn atomic(&mut self, kind: Atomic, args: &[Value]) -> Option<Reg> {
        let cell = self.address(args[0], 0).sized(4);
        let inputs = self.regs(&args[1..]);
        if kind == Atomic::Load {
            return Some(self.define(Mov, 4, &[cell]));
        }
        if kind == Atomic::Publish {
            self.emit(Mov, &[cell, inputs[0].into()]);
            return None;
        }
        let result = self.blocks.register(4);
        let exchanged = Arg::Tied { result, input: inputs[0] };
        match kind {
            // Unlike a plain store, an exchange also orders later loads.
            Atomic::Store => self.emit(Xchg, &[cell, exchanged]),
            Atomic::Add => self.emit(Xadd, &[cell, exchanged]),
            _ => self.emit(
                Cmpxchg,
                &[cell, inputs[1].into(), Arg::reads(inputs[0], RAX), Arg::writes(result, RAX)],
            ),
        }
        (kind != Atomic::Store).then_some(result)
    }

    pub(super) fn clock(&mut self) -> Reg {
        let (low, high) = (self.blocks.register(8), self.blocks.register(8));
        self.emit(Rdtsc, &[Arg::writes(low, RAX), Arg::writes(high, RDX)]);
        let high = self.update(Shl, high, &[Arg::Immediate(32)]);
        self.update(Or, high, &[low.into()])
    }

    pub(super) fn enter_float_mode(&mut self) -> Reg {
        let slot = Address::local(self.needs.local(4)).sized(4);
        self.emit(Stmxcsr, &[slot]);
        self.emit(Ldmxcsr, &[Arg::constant([FLOAT_MODE; LANES])]);
        self.define(Mov, 4, &[slot]).view(8)
    }

    pub(super) fn restore_float_mode(&mut self, mode: Value) {
        let (slot, mode) = (Address::local(self.needs.local(4)).sized(4), self.reg(mode));
        self.emit(Mov, &[slot, mode.view(4).into()]);
        self.emit(Ldmxcsr, &[slot]);
    }

    pub(super) fn cpu_supported(&mut self) -> Reg {
        if !self.has_avx() {
            let features = self.cpuid(1, 0)[ECX];
            let has_all = self.has_all(features, SSE_FEATURES);
            return self.boolean(has_all);
        }
        let wanted =
            |feature: Features, bits: i64| if self.machine.has(feature) { bits } else { 0 };
        // macOS puts AVX-512's registers in XCR0 only once a thread has used them, and always does
        // so then.
        let wide_state = if self.machine.system == System::Apple { 0 } else { AVX512_STATE };
        let state = SAVED_STATE | wanted(Features::AVX512, wide_state);
        let extended = [
            (0, EBX, EXTENDED_FEATURES | wanted(Features::AVX512, AVX512_FEATURES)),
            (0, ECX, wanted(Features::AVX512_VNNI, AVX512_VNNI)),
            (0, EDX, wanted(Features::FP16, AVX512_FP16)),
            (1, EAX, wanted(Features::AVX_VNNI, AVX_VNNI) | wanted(Features::BF16, AVX512_BF16)),
        ];
        let extended: Vec<_> = extended.into_iter().filter(|&(.., bits)| bits != 0).collect();
        let highest_leaf = self.cpuid(0, 0)[EAX];
        self.emit(Cmp, &[highest_leaf.into(), Arg::Immediate(7)]);
        self.and_then(Condition::AboveOrEqual, |s| {
            let features = s.cpuid(1, 0)[ECX];
            let has_basics = s.has_all(features, BASIC_FEATURES);
            // Without OSXSAVE, `xgetbv` would fault.
            s.and_then(has_basics, |s| {
                let (which, low, high) =
                    (s.integer(0, 4), s.blocks.register(4), s.blocks.register(4));
                s.emit(
                    Xgetbv,
                    &[Arg::reads(which, RCX), Arg::writes(low, RAX), Arg::writes(high, RDX)],
                );
                let is_saved = s.has_all(low, state);
                s.and_then(is_saved, |s| s.has_extended(&extended))
            })
        })
    }

    /// Whether leaf 7 has each of these `(subleaf, register, bits)`.
    fn has_extended(&mut self, wanted: &[(i64, usize, i64)]) -> Reg {
        let Some((&(subleaf, register, bits), rest)) = wanted.split_first() else {
            return self.integer(1, 4);
        };
        let features = self.cpuid(7, subleaf)[register];
        let has_bits = self.has_all(features, bits);
        self.and_then(has_bits, |s| s.has_extended(rest))
    }

    /// The `Bool` that `rest` gives if the condition holds, and else false.
    fn and_then(&mut self, condition: Condition, rest: impl FnOnce(&mut Self) -> Reg) -> Reg {
        self.either(condition, |s| vec![rest(s)], |s| vec![s.integer(0, 4)])[0]
    }

    fn has_all(&mut self, bits: Reg, wanted: i64) -> Condition {
        let present = self.update(And, bits, &[Arg::Immediate(wanted)]);
        self.emit(Cmp, &[present.into(), Arg::Immediate(wanted)]);
        Condition::Equal
    }

    /// EAX, EBX, ECX and EDX.
    fn cpuid(&mut self, leaf: i64, subleaf: i64) -> [Reg; 4] {
        let mut args =
            vec![Arg::reads(self.integer(leaf, 4), RAX), Arg::reads(self.integer(subleaf, 4), RCX)];
        let results = [RAX, RBX, RCX, RDX].map(|number| {
            let result = self.blocks.register(4);
            args.push(Arg::writes(result, number));
            result
        });
        self.emit(Cpuid, &args);
        results
    }
}
