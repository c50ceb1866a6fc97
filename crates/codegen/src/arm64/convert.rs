//! Changes of type, and moves between lanes.

use netkiln_kernel::{Convert, Type, Value};

use super::Selector;
use super::integer::wide;
use super::opcode::integer::{MOV, SXTW};
use super::opcode::{lanes, scalar};
use super::vector::precision;
use crate::native::blocks::Reg;

impl Selector<'_> {
    pub(super) fn convert(&mut self, kind: Convert, value: Value, to: Type) -> Reg {
        let (from, bytes, x) = (self.ty(value), self.bytes(to), self.reg(value));
        let opcode = match (from.is_float(), to.is_float(), kind) {
            _ if from == to => return x,
            (false, false, _) if bytes <= x.bytes => return x.view(bytes),
            (false, false, Convert::Signed) => SXTW,
            (false, false, _) => return self.define_from_second(MOV, bytes, x),
            (true, true, _) if to == Type::F64 => scalar::FCVT_TO_DOUBLE,
            (true, true, _) => scalar::FCVT_FROM_DOUBLE,
            (false, true, Convert::Bits) => {
                scalar::FMOV_FROM_INTEGER | wide(x.bytes) | precision(to)
            }
            (false, true, _) => scalar::SCVTF | wide(x.bytes) | precision(to),
            (true, false, Convert::Bits) => scalar::FMOV_TO_INTEGER | wide(bytes) | precision(from),
            (true, false, Convert::Nearest) => scalar::FCVTNS,
            (true, false, _) => scalar::FCVTZS | wide(bytes) | precision(from),
        };
        self.define(opcode, bytes, &[x])
    }

    pub(super) fn convert_lanes(&mut self, kind: Convert, value: Value, to: Type) -> Reg {
        let (from, x) = (self.ty(value), self.reg(value));
        match kind {
            _ if from == to => x,
            _ if from == Type::Mask => {
                let one =
                    self.vector_constant(if to.is_float() { 1f32.to_bits().into() } else { 1 }, to);
                self.neon(lanes::AND, &[x, one])
            }
            Convert::Bits | Convert::Unsigned => x,
            Convert::Nearest => self.neon(lanes::FCVTNS, &[x]),
            Convert::Signed => {
                self.neon(if to.is_float() { lanes::SCVTF } else { lanes::FCVTZS }, &[x])
            }
        }
    }

    pub(super) fn splat(&mut self, value: Value) -> Reg {
        let (ty, x) = (self.ty(value), self.reg(value));
        let lane = if ty == Type::Bool { self.negate(x) } else { x };
        self.neon(if ty == Type::F32 { lanes::DUP_FIRST } else { lanes::DUP_INTEGER }, &[lane])
    }

    pub(super) fn first_integer(&mut self, value: Value) -> Reg {
        let x = self.reg(value);
        let bits = self.define(scalar::FMOV_TO_INTEGER, 4, &[x]);
        if self.ty(value) == Type::Mask { self.low_bits(bits, 1) } else { bits }
    }

    /// Interleaves elements of this size from the low or the high halves.
    pub(super) fn zip(&mut self, x: Reg, y: Reg, bytes: u8, high: bool) -> Reg {
        self.neon(lanes::sized(if high { lanes::ZIP2 } else { lanes::ZIP1 }, bytes.into()), &[x, y])
    }

    pub(super) fn swap_lanes(&mut self, value: Value, distance: u8) -> Reg {
        let x = self.reg(value);
        if distance == 1 { self.neon(lanes::REV64, &[x]) } else { self.neon(lanes::EXT_8, &[x, x]) }
    }
}
