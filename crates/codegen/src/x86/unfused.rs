//! Multiply-adds without FMA.

use iced_x86::Mnemonic::*;
use netkiln_kernel::{Inst, Type};

use super::inst::Arg;
use super::vector::{by_type, pooled};
use super::{Selector, XMM};
use crate::native::blocks::Reg;

/// The bits of a double's mantissa that go to its low part.
const LOW_BITS: u32 = 27;
const LESS_THAN: Arg = Arg::Immediate(1);

fn double(value: f64) -> Arg {
    pooled(value.to_bits(), Type::F64)
}

impl Selector<'_> {
    pub(super) fn multiply_then_add(&mut self, inst: &Inst) -> Reg {
        let ty = self.ty(inst.results[0]);
        let [mut a, mut b, c] = [0, 1, 2].map(|position| inst.args[position]);
        // The product overwrites its first factor, which is copied if it lives on.
        if self.usage.is_deferred(b) || self.usage.dies(inst, 1) {
            (a, b) = (b, a);
        }
        let (a, b) = (self.reg(a), self.operand(b));
        let product = self.pair(by_type(ty, [Vmulps, Vmulss, Vmulsd]), a, b);
        let sum = self.reg(c);
        self.pair(by_type(ty, [Vaddps, Vaddss, Vaddsd]), sum, product)
    }

    /// A multiply-add that keeps the whole product. A double holds that of two singles exactly.
    pub(super) fn multiply_exactly_then_add(&mut self, inst: &Inst) -> Reg {
        let (ty, operands) =
            (self.ty(inst.results[0]), [0, 1, 2].map(|at| self.reg(inst.args[at])));
        if ty == Type::F64 {
            return self.add_product_of_doubles(operands);
        }
        let two_lanes = |s: &mut Self, singles: [Reg; 3]| {
            let [a, b, c] = singles.map(|x| s.define(Vcvtps2pd, XMM, &[x.into()]));
            let product = s.pair(Vmulpd, a, b);
            let sum = s.pair(Vaddpd, product, c);
            s.define(Vcvtpd2ps, XMM, &[sum.into()])
        };
        let low = two_lanes(self, operands);
        if ty == Type::F32 {
            return low;
        }
        let upper = operands.map(|x| self.pair(Vmovhlps, x, x));
        let high = two_lanes(self, upper);
        self.pair(Vmovlhps, low, high)
    }

    /// Adds back the product's rounding error, which Dekker's method finds from the halves of each
    /// factor.
    fn add_product_of_doubles(&mut self, [a, b, c]: [Reg; 3]) -> Reg {
        let is_below = |s: &mut Self, x: Reg, limit: f64| {
            let size = s.pair(Vandps, x, pooled(u64::MAX >> 1, Type::F64));
            s.define(Vcmpsd, XMM, &[size.into(), double(limit), LESS_THAN])
        };
        // Near the greatest double, the partial products could overflow though the result does not.
        let is_safe = is_below(self, c, f64::MAX / 8.0);
        let scale = self.pick(is_safe, double(1.0), double(0.25));
        let [b, c] = [b, c].map(|x| self.pair(Vmulsd, x, scale));
        let [a_parts, b_parts] = [a, b].map(|x| {
            let rounded = self.pair(Vpaddq, x, pooled(1 << (LOW_BITS - 1), Type::F64));
            let high = self.pair(Vandps, rounded, pooled(u64::MAX << LOW_BITS, Type::F64));
            [high, self.pair(Vsubsd, x, high)]
        });
        let product = self.pair(Vmulsd, a, b);
        // Subtracting an excess of zero keeps the sign of a zero sum.
        let mut excess = product;
        for (x, y) in a_parts.into_iter().flat_map(|x| b_parts.map(|y| (x, y))) {
            let partial = self.pair(Vmulsd, x, y);
            excess = self.pair(Vsubsd, excess, partial);
        }
        // An infinite product has no error.
        let is_finite = is_below(self, excess, f64::INFINITY);
        let excess = self.pair(Vandps, is_finite, excess);
        let sum = self.pair(Vaddsd, product, c);
        let sum = self.pair(Vsubsd, sum, excess);
        self.pair(Vdivsd, sum, scale)
    }
}
