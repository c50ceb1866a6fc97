//! ARMv8-A with NEON.

mod convert;
mod encode;
mod features;
mod inst;
mod integer;
mod listing;
mod memory;
mod opcode;
mod product;
mod prologue;
mod system;
mod vector;

use netkiln_kernel::{Compare, Inst, Machine, Op, System, Value};
use netkiln_module::Architecture;

use crate::native::assemble::{Encoded, Symbol};
use crate::native::blocks::{Blocks, Reg};
use crate::native::convention::Convention;
use crate::native::frame::Frame;
use crate::native::{Target, emit};
use inst::{Address, Base, Condition, Instruction};
pub use listing::disassemble;
use opcode::integer::{ADD, SUBS};
use opcode::{RD, Transfer, control};

/// The bytes of a vector register.
const VECTOR: u8 = 16;

/// The encoder keeps x16 and x17, and x18 belongs to the platform.
const AAPCS64: Convention = Convention {
    arguments: &[0, 1, 2, 3, 4, 5, 6, 7],
    result: 0,
    volatile: &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
    preserved: &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28],
    vector_registers: 32,
    // The low ones are left for multiplications by a 16-bit element, which can name no others.
    preferred_vectors: 16..32,
    preserved_vectors: 8..16,
    masks: 0..0,
    shadow_bytes: 0,
    packs_arguments: false,
};

const APPLE: Convention = Convention { packs_arguments: true, ..AAPCS64 };

pub struct Arm64;

type Selector<'f> = crate::native::select::Selector<'f, Arm64>;

impl Target for Arm64 {
    type Inst = Instruction;
    type Condition = Condition;

    const ARCHITECTURE: Architecture = Architecture::Arm64;
    const TRAP: u8 = 0;
    const HAS_MEMORY_OPERANDS: bool = false;

    fn convention(machine: &Machine) -> &'static Convention {
        if machine.system == System::Apple { &APPLE } else { &AAPCS64 }
    }

    fn load_argument(s: &mut Selector, offset: usize, bytes: u8) -> Reg {
        s.load(
            Transfer::load_integer(bytes),
            Address::at(Base::Incoming).plus(offset as i64),
            bytes,
        )
    }

    fn store_argument(s: &mut Selector, offset: usize, value: Reg) {
        s.transfer(
            Transfer::store_integer(value.bytes),
            Address::at(Base::Outgoing).plus(offset as i64),
            Some(value),
        );
    }

    fn select(s: &mut Selector, inst: &Inst) -> Option<Reg> {
        match inst.op {
            Op::Store(access) => s.store(inst, access),
            Op::Prefetch { offset } => {
                let address = s.address(inst.args[0], offset);
                s.transfer(Transfer::PREFETCH, address, None);
            }
            // Most cores ignore `yield`, whereas this waits a little.
            Op::Pause => s.emit(control::ISB, &[]),
            Op::RestoreFloatMode => {
                let mode = s.reg(inst.args[0]);
                s.emit(control::MSR_FPCR, &[(mode, RD)]);
            }
            Op::Call(_) | Op::CallIndirect => return s.call(inst),
            Op::Atomic(kind) => return s.atomic(kind, &inst.args),
            _ if s.bytes(s.ty(inst.results[0])) < VECTOR => return Some(s.integer_value(inst)),
            _ => return Some(s.vector_value(inst)),
        }
        None
    }

    fn compare(s: &mut Selector, kind: Compare, x: Value, y: Value) -> Condition {
        s.compare(kind, x, y)
    }

    fn is_nonzero(s: &mut Selector, x: Reg) -> Condition {
        s.compare_with_small(x, 0);
        Condition::NotEqual
    }

    fn is_less(s: &mut Selector, counter: Reg, end: Value) -> Condition {
        s.compare_with(counter, end);
        Condition::Less
    }

    fn exceeds(s: &mut Selector, count: Reg, limit: u8) -> Condition {
        s.compare_with_small(count, limit);
        Condition::Greater
    }

    fn add(s: &mut Selector, counter: Reg, step: Value) -> Reg {
        s.add_or_subtract(ADD, counter, step)
    }

    fn subtract(s: &mut Selector, counter: Reg, step: Value) -> (Reg, Condition) {
        (s.add_or_subtract(SUBS, counter, step), Condition::Greater)
    }

    fn encode(
        blocks: &Blocks<Arm64>,
        allocation: &regalloc2::Output,
        frame: &Frame,
    ) -> Result<Encoded, String> {
        emit::function(encode::Emitter::new(blocks, frame), blocks, allocation)
    }
}

impl Selector<'_> {
    /// Selects an instruction whose result is in an integer register.
    fn integer_value(&mut self, inst: &Inst) -> Reg {
        let (args, ty) = (&inst.args[..], self.ty(inst.results[0]));
        match inst.op {
            Op::Const(bits) => self.integer(bits as i64, self.bytes(ty)),
            Op::Unary(kind) => self.integer_unary(kind, args[0]),
            Op::Binary(kind) => self.integer_binary(kind, args[0], args[1]),
            Op::Compare(kind) => {
                let condition = self.compare(kind, args[0], args[1]);
                self.boolean(condition)
            }
            Op::Select => self.scalar_select(args),
            Op::Convert(kind) => self.convert(kind, args[0], ty),
            Op::FirstLane => self.first_integer(args[0]),
            Op::Load(access) => self.load_scalar(args[0], access),
            Op::Stack(bytes) => {
                let offset = self.local(inst.results[0], bytes);
                self.pointer(Address::at(Base::Locals).plus(offset as i64))
            }
            Op::Address(global) => {
                self.produce(Instruction::Symbol(Symbol::Global(global)), 8, &[])
            }
            Op::CpuSupported => self.cpu_supported(),
            Op::Clock => self.clock(),
            Op::EnterFloatMode => self.enter_float_mode(),
            other => unreachable!("{other:?} does not give an integer"),
        }
    }

    /// Selects an instruction whose result is in a vector register.
    fn vector_value(&mut self, inst: &Inst) -> Reg {
        let (args, ty) = (&inst.args[..], self.ty(inst.results[0]));
        match inst.op {
            Op::Const(bits) => self.vector_constant(bits, ty),
            Op::Unary(kind) => self.vector_unary(kind, args[0]),
            Op::Binary(kind) => self.vector_binary(kind, args[0], args[1]),
            Op::MulAdd | Op::FusedMulAdd => self.mul_add(inst),
            Op::Dot(kind) => self.dot(kind, args[0], args[1], args[2]),
            Op::Lookup => {
                let inputs = self.regs(args);
                self.neon(opcode::lanes::TBL, &inputs)
            }
            Op::AddNeighbours => {
                let inputs = self.regs(args);
                self.neon(opcode::lanes::ADDP, &inputs)
            }
            Op::Interleave { bytes, high } => {
                let inputs = self.regs(args);
                self.zip(inputs[0], inputs[1], bytes, high)
            }
            Op::Compare(kind) => self.compare_lanes(kind, args[0], args[1]),
            Op::Select if ty.is_vector() => self.blend(inst),
            Op::Select => self.scalar_select(args),
            Op::Convert(kind) if ty.is_vector() => self.convert_lanes(kind, args[0], ty),
            Op::Convert(kind) => self.convert(kind, args[0], ty),
            Op::Splat => self.splat(args[0]),
            Op::FirstLane => self.reg(args[0]),
            Op::SwapLanes(distance) => self.swap_lanes(args[0], distance),
            Op::Load(access) if ty.is_vector() => self.load_vector(inst, access),
            Op::Load(access) => self.load_scalar(args[0], access),
            Op::LoadSplat(access) => self.load_splat(inst, access),
            Op::LoadStrided(access) => self.load_strided(args[0], args[1], access),
            Op::LoadInterleaved { element, offsets } => {
                self.load_interleaved(inst, element, offsets)
            }
            other => unreachable!("{other:?} does not give a float or a vector"),
        }
    }
}
