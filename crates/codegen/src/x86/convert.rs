//! Changes of type, and moves between lanes.

use iced_x86::Mnemonic::*;
use netkiln_kernel::{Convert, Type, Value};

use super::inst::Arg;
use super::vector::pooled;
use super::{Selector, XMM, YMM};
use crate::native::blocks::Reg;

// Shuffles of four parts, each of which names its source in two bits.
pub const SWAP_NEIGHBOURS: Arg = Arg::Immediate(0b10_11_00_01);
pub const SWAP_PAIRS: Arg = Arg::Immediate(0b01_00_11_10);

impl Selector<'_> {
    pub(super) fn convert(&mut self, kind: Convert, value: Value, to: Type) -> Reg {
        let (from, bytes) = (self.ty(value), self.bytes(to));
        if to.is_vector() && from != to {
            return self.convert_lanes(kind, value, to);
        }
        let x = self.reg(value);
        match (from.is_float(), to.is_float()) {
            _ if from == to => x,
            (false, false) if bytes <= x.bytes => x.view(bytes),
            (false, false) if kind == Convert::Signed => self.define(Movsxd, 8, &[x.into()]),
            (false, false) => self.define(Mov, 4, &[x.into()]).view(8),
            _ if kind == Convert::Bits => {
                self.define(if bytes.min(x.bytes) == 8 { Vmovq } else { Vmovd }, bytes, &[x.into()])
            }
            (true, true) => self.define(
                if to == Type::F64 { Vcvtss2sd } else { Vcvtsd2ss },
                XMM,
                &[x.into(), x.into()],
            ),
            (false, true) => {
                // The upper lanes come from a fresh register, so that nothing earlier is waited
                // for.
                let upper = self.zero(XMM);
                self.define(
                    if to == Type::F64 { Vcvtsi2sd } else { Vcvtsi2ss },
                    XMM,
                    &[upper.into(), x.into()],
                )
            }
            (true, false) if kind == Convert::Nearest => self.define(Vcvtss2si, bytes, &[x.into()]),
            (true, false) => self.define(
                if from == Type::F64 { Vcvttsd2si } else { Vcvttss2si },
                bytes,
                &[x.into()],
            ),
        }
    }

    fn convert_lanes(&mut self, kind: Convert, value: Value, to: Type) -> Reg {
        let mnemonic = match kind {
            _ if self.ty(value) == Type::Mask => {
                let (mask, one) = (self.reg(value), if to.is_float() { 1f32.to_bits() } else { 1 });
                return self.define(Vpand, mask.bytes, &[mask.into(), pooled(one.into(), to)]);
            }
            Convert::Bits | Convert::Unsigned => return self.reg(value),
            Convert::Nearest => Vcvtps2dq,
            _ if to.is_float() => Vcvtdq2ps,
            _ => Vcvttps2dq,
        };
        let x = self.operand(value);
        self.define(mnemonic, self.vector_bytes, &[x])
    }

    pub(super) fn splat(&mut self, value: Value) -> Reg {
        if self.ty(value) == Type::F32 || self.is_foldable_load(value) {
            let lane = self.operand(value);
            return self.define(Vbroadcastss, self.vector_bytes, &[lane]);
        }
        let mut x = self.reg(value);
        if self.ty(value) == Type::Bool {
            x = self.update(Neg, x, &[]);
        }
        self.splat_integer(x)
    }

    pub(super) fn splat_integer(&mut self, x: Reg) -> Reg {
        let lane = self.define(Vmovd, XMM, &[x.view(4).into()]);
        self.define(Vpbroadcastd, self.vector_bytes, &[lane.into()])
    }

    pub(super) fn first_lane(&mut self, value: Value) -> Reg {
        let low = self.reg(value).view(XMM);
        if self.ty(value) == Type::VF32 {
            return low;
        }
        let bits = self.define(Vmovd, 4, &[low.into()]);
        if self.ty(value) == Type::Mask {
            self.update(And, bits, &[Arg::Immediate(1)])
        } else {
            bits
        }
    }

    pub(super) fn swap_lanes(&mut self, value: Value, distance: u8) -> Reg {
        let x = self.reg(value).into();
        match distance {
            1 => self.define(Vshufps, self.vector_bytes, &[x, x, SWAP_NEIGHBOURS]),
            2 => self.define(Vshufps, self.vector_bytes, &[x, x, SWAP_PAIRS]),
            _ => self.define(Vperm2f128, YMM, &[x, x, Arg::Immediate(1)]),
        }
    }
}
