//! x86-64 with SSE 4.2, AVX2 or AVX-512. Integer code keeps to the baseline, so that it can run
//! before the CPU is checked.

mod assembler;
mod avx512;
mod convert;
mod encode;
mod half;
mod inst;
mod integer;
mod jump;
mod listing;
mod memory;
mod narrow;
mod prologue;
mod shuffle;
mod sse;
mod system;
mod unfused;
mod vector;

use iced_x86::Mnemonic;
use netkiln_kernel::{Compare, Features, Inst, Machine, Op, System, Value};
use netkiln_module::Architecture;

use crate::native::assemble::Encoded;
use crate::native::blocks::{Blocks, Reg};
use crate::native::convention::Convention;
use crate::native::frame::Frame;
use crate::native::{Target, emit};
use inst::{Address, Arg, Base, Condition, Instruction};
pub use listing::disassemble;

const RAX: u8 = 0;
const RCX: u8 = 1;
const RDX: u8 = 2;
const RBX: u8 = 3;
const RSI: u8 = 6;
const RDI: u8 = 7;

const XMM: u8 = 16;
const YMM: u8 = 32;
const ZMM: u8 = 64;
/// The lanes of an AVX2 vector, and of a constant.
const LANES: usize = 8;

const SYSTEM_V: Convention = Convention {
    arguments: &[RDI, RSI, RDX, RCX, 8, 9],
    result: RAX,
    volatile: &[RAX, RCX, RDX, RSI, RDI, 8, 9, 10, 11],
    preserved: &[RBX, 12, 13, 14, 15],
    vector_registers: 16,
    preferred_vectors: 0..16,
    preserved_vectors: 0..0,
    masks: 0..0,
    shadow_bytes: 0,
    packs_arguments: false,
};

const WINDOWS: Convention = Convention {
    arguments: &[RCX, RDX, 8, 9],
    volatile: &[RAX, RCX, RDX, 8, 9, 10, 11],
    preserved: &[RBX, RSI, RDI, 12, 13, 14, 15],
    preserved_vectors: 6..16,
    preferred_vectors: 0..6,
    shadow_bytes: 32,
    ..SYSTEM_V
};

/// An instruction cannot obey `k0`.
const SYSTEM_V_AVX512: Convention =
    Convention { vector_registers: 32, preferred_vectors: 0..32, masks: 1..8, ..SYSTEM_V };
const WINDOWS_AVX512: Convention =
    Convention { vector_registers: 32, preferred_vectors: 16..32, masks: 1..8, ..WINDOWS };

pub struct X86;

type Selector<'f> = crate::native::select::Selector<'f, X86>;

impl Target for X86 {
    type Inst = Instruction;
    type Condition = Condition;

    const ARCHITECTURE: Architecture = Architecture::X86_64;
    const TRAP: u8 = 0xcc;
    const HAS_MEMORY_OPERANDS: bool = true;

    fn convention(machine: &Machine) -> &'static Convention {
        match (machine.system, machine.has(Features::AVX512)) {
            (System::Windows, true) => &WINDOWS_AVX512,
            (System::Windows, _) => &WINDOWS,
            (_, true) => &SYSTEM_V_AVX512,
            _ => &SYSTEM_V,
        }
    }

    fn load_argument(s: &mut Selector, offset: usize, bytes: u8) -> Reg {
        s.define(
            Mnemonic::Mov,
            bytes,
            &[Address::at(Base::Incoming).plus(offset as i64).sized(bytes)],
        )
    }

    fn store_argument(s: &mut Selector, offset: usize, value: Reg) {
        s.emit(
            Mnemonic::Mov,
            &[Address::at(Base::Outgoing).plus(offset as i64).sized(value.bytes), value.into()],
        );
    }

    fn select(s: &mut Selector, inst: &Inst) -> Option<Reg> {
        match inst.op {
            Op::Store(access) => s.store(inst, access),
            Op::Prefetch { offset } => {
                let address = s.address(inst.args[0], offset);
                s.emit(Mnemonic::Prefetcht0, &[address.sized(1)]);
            }
            Op::Pause => s.emit(Mnemonic::Pause, &[]),
            Op::RestoreFloatMode => s.restore_float_mode(inst.args[0]),
            Op::Call(_) | Op::CallIndirect => return s.call(inst),
            Op::Atomic(kind) => return s.atomic(kind, &inst.args),
            _ => return Some(s.value(inst)),
        }
        None
    }

    fn compare(s: &mut Selector, kind: Compare, x: Value, y: Value) -> Condition {
        s.compare(kind, x, y)
    }

    fn is_nonzero(s: &mut Selector, x: Reg) -> Condition {
        s.is_nonzero(x)
    }

    fn is_less(s: &mut Selector, counter: Reg, end: Value) -> Condition {
        let end = s.integer_operand(end);
        s.emit(Mnemonic::Cmp, &[counter.into(), end]);
        Condition::Less
    }

    fn exceeds(s: &mut Selector, count: Reg, limit: u8) -> Condition {
        s.emit(Mnemonic::Cmp, &[count.into(), Arg::Immediate(limit.into())]);
        Condition::Greater
    }

    fn add(s: &mut Selector, counter: Reg, step: Value) -> Reg {
        let step = s.integer_operand(step);
        s.update(Mnemonic::Add, counter, &[step])
    }

    fn subtract(s: &mut Selector, counter: Reg, step: Value) -> (Reg, Condition) {
        let step = s.integer_operand(step);
        (s.update(Mnemonic::Sub, counter, &[step]), Condition::Greater)
    }

    fn encode(
        blocks: &Blocks<X86>,
        allocation: &regalloc2::Output,
        frame: &Frame,
    ) -> Result<Encoded, String> {
        emit::function(encode::Emitter::new(frame), blocks, allocation)
    }
}

impl Selector<'_> {
    /// Selects an instruction that always has one result.
    fn value(&mut self, inst: &Inst) -> Reg {
        if self.has_avx512()
            && let Some(result) = self.avx512_value(inst)
        {
            return result;
        }
        let (args, ty) = (&inst.args[..], self.ty(inst.results[0]));
        let is_integer = !ty.is_vector() && !ty.is_float();
        match inst.op {
            Op::Const(bits) if is_integer => self.integer(bits as i64, self.bytes(ty)),
            Op::Const(bits) => self.vector_constant(bits, ty),
            Op::Unary(kind) if is_integer => self.integer_unary(kind, args[0]),
            Op::Unary(kind) => self.vector_unary(kind, args[0]),
            Op::Binary(kind) if is_integer => self.integer_binary(kind, inst),
            Op::Binary(kind) if ty.is_narrow() => self.narrow_binary(kind, args[0], args[1]),
            Op::Binary(kind) => self.vector_binary(kind, args[0], args[1]),
            Op::MulAdd if !self.has_avx() => self.multiply_then_add(inst),
            Op::FusedMulAdd if !self.has_avx() => self.multiply_exactly_then_add(inst),
            Op::MulAdd | Op::FusedMulAdd => self.mul_add(inst),
            Op::Dot(kind) => self.dot(kind, args[0], args[1], args[2]),
            Op::Lookup => {
                let (table, indices) = (self.reg(args[0]), self.reg(args[1]));
                self.define(Mnemonic::Vpshufb, table.bytes, &[table.into(), indices.into()])
            }
            Op::AddNeighbours => self.add_neighbours(args[0], args[1]),
            Op::Interleave { bytes, high } => self.interleave(args[0], args[1], bytes, high),
            Op::Compare(kind) if is_integer => {
                let condition = self.compare(kind, args[0], args[1]);
                self.boolean(condition)
            }
            Op::Compare(kind) => self.compare_lanes(kind, args[0], args[1]),
            Op::Select if is_integer => self.integer_select(args[0], args[1], args[2]),
            Op::Select => self.blend(args[0], args[1], args[2]),
            Op::Convert(kind) => self.convert(kind, args[0], ty),
            Op::Splat => self.splat(args[0]),
            Op::FirstLane => self.first_lane(args[0]),
            Op::MaskBits => {
                let mask = self.reg(args[0]).into();
                let mnemonic =
                    if self.has_avx512() { Mnemonic::Kmovw } else { Mnemonic::Vmovmskps };
                self.define(mnemonic, 4, &[mask])
            }
            // Without BMI1 this runs as `bsf`, which gives the same for all but zero.
            Op::LowestBit => {
                let bits = self.reg(args[0]).into();
                self.define(Mnemonic::Tzcnt, 8, &[bits])
            }
            Op::SwapLanes(distance) => self.swap_lanes(args[0], distance),
            Op::Load(access) if ty.is_narrow() => self.load_narrow(args[0], access, ty),
            Op::Load(access) if ty.is_vector() => self.load_vector(inst, access),
            Op::Load(access) => self.load_scalar(args[0], access),
            Op::LoadSplat(access) => self.load_splat(args[0], access),
            Op::LoadStrided(access) => self.load_strided(args[0], args[1], access),
            Op::LoadInterleaved { element, offsets } => {
                self.load_interleaved(element, args, offsets)
            }
            Op::Stack(bytes) => {
                let offset = self.local(inst.results[0], bytes);
                self.lea(Address::local(offset), 8)
            }
            Op::Address(global) => self.address_of(global),
            Op::CpuSupported => self.cpu_supported(),
            Op::Clock => self.clock(),
            Op::EnterFloatMode => self.enter_float_mode(),
            other => unreachable!("{other:?} does not give one value"),
        }
    }
}
