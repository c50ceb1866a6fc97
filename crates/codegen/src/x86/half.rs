//! Half precision without F16C. No step has a denormal single, which a call would flush.

use iced_x86::Mnemonic::*;
use netkiln_kernel::Type;

use super::inst::Arg;
use super::vector::pooled;
use super::{Selector, XMM};
use crate::native::blocks::Reg;

/// How many more bits of mantissa a single has.
const EXTRA_BITS: Arg = Arg::Immediate(13);
/// The difference of the exponents' biases, in a single's exponent.
const REBIAS: u32 = 112 << 23;
const HALF_INFINITY: u32 = 0x7c00;
const HALF_SIGN: u32 = 0x8000;

fn each(bits: u32) -> Arg {
    pooled(bits.into(), Type::VI32)
}

impl Selector<'_> {
    /// From four packed halves.
    pub(super) fn widen_halves(&mut self, packed: Arg) -> Reg {
        let halves = self.define(Vpmovzxwd, XMM, &[packed]);
        let size = self.pair(Vpand, halves, each(HALF_SIGN - 1));
        let sign = self.pair(Vpxor, halves, size);
        let sign = self.pair(Vpslld, sign, Arg::Immediate(16));

        let is_special = self.pair(Vpcmpgtd, size, each(HALF_INFINITY - 1));
        let further = self.pair(Vpand, is_special, each(REBIAS));
        let normal = self.pair(Vpslld, size, EXTRA_BITS);
        let normal = self.pair(Vpaddd, normal, each(REBIAS));
        let normal = self.pair(Vpaddd, normal, further);
        // This makes a NaN quiet.
        let normal = self.pair(Vmulps, normal, each(1f32.to_bits()));

        let units = self.define(Vcvtdq2ps, XMM, &[size.into()]);
        let denormal = self.pair(Vmulps, units, each(0.5f32.powi(24).to_bits()));
        let is_normal = self.pair(Vpcmpgtd, size, each(0x3ff));
        let size = self.pick(is_normal, normal, denormal);
        self.pair(Vpor, size, sign)
    }

    /// To four packed halves, with ties to even.
    pub(super) fn narrow_to_halves(&mut self, singles: Arg) -> Reg {
        let size = self.pair(Vpand, singles, each(u32::MAX >> 1));
        let sign = self.pair(Vpsrld, singles, Arg::Immediate(16));
        let sign = self.pair(Vpand, sign, each(HALF_SIGN));

        let kept = self.pair(Vpsrld, size, EXTRA_BITS);
        let odd = self.pair(Vpand, kept, each(1));
        let normal = self.pair(Vpaddd, size, each(0xfffu32.wrapping_sub(REBIAS)));
        let normal = self.pair(Vpaddd, normal, odd);
        let normal = self.pair(Vpsrld, normal, EXTRA_BITS);
        let normal = self.pair(Vpminsd, normal, each(HALF_INFINITY));

        // Adding a half leaves a denormal's rounded bits at the end of the sum.
        let denormal = self.pair(Vaddps, size, each(0.5f32.to_bits()));
        let denormal = self.pair(Vpsubd, denormal, each(0.5f32.to_bits()));
        let is_normal = self.pair(Vpcmpgtd, size, each(0.5f32.powi(14).to_bits() - 1));
        let number = self.pick(is_normal, normal, denormal);

        let is_nan = self.pair(Vpcmpgtd, size, each(f32::INFINITY.to_bits()));
        let payload = self.pair(Vpand, kept, each(0x3ff));
        let payload = self.pair(Vpor, payload, each(0x200));
        let payload = self.pair(Vpand, payload, is_nan);
        let size = self.pair(Vpor, number, payload);
        let halves = self.pair(Vpor, size, sign);
        self.pair(Vpackusdw, halves, halves)
    }
}
