//! Arithmetic in the vector registers: on vectors, and on scalar floats, which sit in the lowest
//! lane.

use iced_x86::Mnemonic::{self, *};
use netkiln_kernel::{Binary, Compare, Inst, Op, Type, Unary, Value};

use super::inst::Arg;
use super::{LANES, Selector, XMM};
use crate::native::blocks::{MASK, Reg};

/// The forms 132, 213 and 231 of `a * b + c`, `a * b - c`, `-(a * b) + c` and `-(a * b) - c`.
const FUSED: [[[Mnemonic; 3]; 3]; 4] = [
    [
        [Vfmadd132ps, Vfmadd132ss, Vfmadd132sd],
        [Vfmadd213ps, Vfmadd213ss, Vfmadd213sd],
        [Vfmadd231ps, Vfmadd231ss, Vfmadd231sd],
    ],
    [
        [Vfmsub132ps, Vfmsub132ss, Vfmsub132sd],
        [Vfmsub213ps, Vfmsub213ss, Vfmsub213sd],
        [Vfmsub231ps, Vfmsub231ss, Vfmsub231sd],
    ],
    [
        [Vfnmadd132ps, Vfnmadd132ss, Vfnmadd132sd],
        [Vfnmadd213ps, Vfnmadd213ss, Vfnmadd213sd],
        [Vfnmadd231ps, Vfnmadd231ss, Vfnmadd231sd],
    ],
    [
        [Vfnmsub132ps, Vfnmsub132ss, Vfnmsub132sd],
        [Vfnmsub213ps, Vfnmsub213ss, Vfnmsub213sd],
        [Vfnmsub231ps, Vfnmsub231ss, Vfnmsub231sd],
    ],
];

/// Keeps a rounding instruction from raising the inexact flag.
const QUIETLY: i64 = 8;

pub fn by_type(ty: Type, [packed, single, double]: [Mnemonic; 3]) -> Mnemonic {
    match ty {
        Type::F32 => single,
        Type::F64 => double,
        _ => packed,
    }
}

/// A constant in the pool, with the meaning that `Op::Const` gives to `bits`.
pub fn pooled(bits: u64, ty: Type) -> Arg {
    Arg::constant(match ty {
        Type::F64 => std::array::from_fn(|lane| (bits >> (lane % 2 * 32)) as u32),
        _ => [ty.repeated(bits); LANES],
    })
}

impl Selector<'_> {
    pub(super) fn zero(&mut self, bytes: u8) -> Reg {
        self.define(Vxorps, XMM, &[Arg::Again, Arg::Again]).view(bytes)
    }

    pub(super) fn vector_constant(&mut self, bits: u64, ty: Type) -> Reg {
        let bytes = self.bytes(ty);
        if bits == 0 { self.zero(bytes) } else { self.define(Vmovups, bytes, &[pooled(bits, ty)]) }
    }

    /// An operand of an instruction that reads the whole register, which is more than a scalar has
    /// in memory.
    pub(super) fn whole_operand(&mut self, value: Value) -> Arg {
        if !self.ty(value).is_vector() && self.is_foldable_load(value) {
            return self.reg(value).into();
        }
        self.operand(value)
    }

    fn not(&mut self, x: Reg) -> Reg {
        self.define(Vpxor, x.bytes, &[x.into(), pooled(1, Type::Mask)])
    }

    pub(super) fn vector_unary(&mut self, kind: Unary, value: Value) -> Reg {
        let (ty, x) = (self.ty(value), self.reg(value));
        let sign: u64 = if ty == Type::F64 { 1 << 63 } else { 1 << 31 };
        // A scalar instruction takes its upper lanes from one more operand.
        let sources = &[x.into(), x.into()][..if ty.is_vector() { 1 } else { 2 }];
        let mut round = |mode: i64| {
            let args = [sources, &[Arg::Immediate(mode | QUIETLY)]].concat();
            self.define(by_type(ty, [Vroundps, Vroundss, Vroundsd]), x.bytes, &args)
        };
        match kind {
            Unary::Round => round(0),
            Unary::Floor => round(1),
            Unary::Ceil => round(2),
            Unary::Trunc => round(3),
            Unary::Sqrt => self.define(by_type(ty, [Vsqrtps, Vsqrtss, Vsqrtsd]), x.bytes, sources),
            Unary::Not => self.not(x),
            Unary::Neg if ty.is_float() => {
                self.define(Vxorps, x.bytes, &[x.into(), pooled(sign, ty)])
            }
            Unary::Abs if ty.is_float() => {
                self.define(Vandps, x.bytes, &[x.into(), pooled(sign - 1, ty)])
            }
            Unary::Neg => {
                let zero = self.zero(x.bytes);
                self.define(Vpsubd, x.bytes, &[zero.into(), x.into()])
            }
            Unary::Abs => self.define(Vpabsd, x.bytes, &[x.into()]),
        }
    }

    pub(super) fn vector_binary(&mut self, kind: Binary, x: Value, y: Value) -> Reg {
        let ty = self.ty(x);
        let pick = |floats, integers| if ty.is_float() { by_type(ty, floats) } else { integers };
        let (mnemonic, commutes) = match kind {
            Binary::Add => (pick([Vaddps, Vaddss, Vaddsd], Vpaddd), true),
            Binary::Sub => (pick([Vsubps, Vsubss, Vsubsd], Vpsubd), false),
            Binary::Mul => (pick([Vmulps, Vmulss, Vmulsd], Vpmulld), true),
            Binary::Div => (by_type(ty, [Vdivps, Vdivss, Vdivsd]), false),
            Binary::Min => (pick([Vminps, Vminss, Vminsd], Vpminsd), !ty.is_float()),
            Binary::Max => (pick([Vmaxps, Vmaxss, Vmaxsd], Vpmaxsd), !ty.is_float()),
            Binary::MinU => (Vpminud, true),
            Binary::MaxU => (Vpmaxud, true),
            Binary::And => return self.bitwise(pick([Vandps; 3], Vpand), x, y),
            Binary::Or => return self.bitwise(pick([Vorps; 3], Vpor), x, y),
            Binary::Xor => return self.bitwise(pick([Vxorps; 3], Vpxor), x, y),
            Binary::Shl => return self.shift_lanes(Vpslld, x, y),
            Binary::Shr => return self.shift_lanes(Vpsrad, x, y),
            Binary::ShrU => return self.shift_lanes(Vpsrld, x, y),
            Binary::DivU | Binary::Rem | Binary::RemU => {
                unreachable!("{kind:?} is for scalar integers")
            }
        };
        let (x, y) = if commutes { self.memory_last(x, y) } else { (x, y) };
        self.three_address(mnemonic, x, y)
    }

    /// How much is gained by making this value the operand that may be in memory.
    fn memory_rank(&self, value: Value) -> u8 {
        if self.is_in_memory(value) { 2 } else { self.usage.is_invariant(value).into() }
    }

    pub(super) fn memory_last(&self, x: Value, y: Value) -> (Value, Value) {
        if self.memory_rank(x) > self.memory_rank(y) { (y, x) } else { (x, y) }
    }

    fn three_address(&mut self, mnemonic: Mnemonic, x: Value, y: Value) -> Reg {
        let (x, y) = (self.reg(x), self.operand(y));
        self.define(mnemonic, x.bytes, &[x.into(), y])
    }

    fn bitwise(&mut self, mnemonic: Mnemonic, x: Value, y: Value) -> Reg {
        let (x, y) = self.memory_last(x, y);
        let (x, y) = (self.reg(x), self.whole_operand(y));
        self.define(mnemonic, x.bytes, &[x.into(), y])
    }

    pub(super) fn shift_lanes(&mut self, mnemonic: Mnemonic, x: Value, count: Value) -> Reg {
        let count = self.usage.constant(count).expect("a vector's shift count is a constant");
        let x = self.reg(x);
        self.define(mnemonic, x.bytes, &[x.into(), Arg::Immediate(count & 31)])
    }

    pub(super) fn mul_add(&mut self, inst: &Inst) -> Reg {
        let [(a, a_negated), (b, b_negated), (c, c_negated)] = self.usage.signed_operands(inst);
        let values = [a, b, c];
        // The result overwrites one operand. The best is a carried value that it replaces, then one
        // that dies in a register, then one that has to be loaded anyway. The addend, being last,
        // wins ties.
        let merit = |&position: &usize| match self.usage.dies(inst, position) {
            _ if self.usage.is_deferred(values[position]) => 1,
            true if self.usage.updates(inst, position) => 3,
            true => 2,
            false => 0,
        };
        let overwritten = (0..3).max_by_key(merit).expect("there are three operands");
        let (form, second, third) = match overwritten {
            2 => {
                let (a, b) = self.memory_last(a, b);
                (2, a, b)
            }
            factor if self.memory_rank(values[1 - factor]) > self.memory_rank(c) => {
                (0, c, values[1 - factor])
            }
            factor => (1, values[1 - factor], c),
        };
        let signs = usize::from(a_negated != b_negated) * 2 + usize::from(c_negated);
        let (first, second, third) =
            (self.reg(values[overwritten]), self.reg(second), self.operand(third));
        self.update(by_type(self.ty(a), FUSED[signs][form]), first, &[second.into(), third])
    }

    /// All ones in each lane where the comparison holds.
    pub(super) fn compare_lanes(&mut self, kind: Compare, x: Value, y: Value) -> Reg {
        let ty = self.ty(x);
        if ty.is_float() {
            // Predicates for the operands in order, and for the operands exchanged.
            let (forwards, backwards) = match kind {
                Compare::Eq => (0x00, 0x00),
                Compare::Ne => (0x04, 0x04),
                Compare::Lt => (0x11, 0x1e),
                Compare::Le => (0x12, 0x1d),
                Compare::LtU | Compare::LeU => unreachable!("{kind:?} is for integers"),
            };
            // SSE has only the first eight, which differ from these in whether a NaN signals.
            let (first, second) = if self.has_avx() { self.memory_last(x, y) } else { (x, y) };
            let predicate = if first == x { forwards } else { backwards };
            let predicate = Arg::Immediate(if self.has_avx() { predicate } else { predicate & 7 });
            let (first, second) = (self.reg(first), self.operand(second));
            let bytes = if self.has_avx512() { MASK } else { first.bytes };
            return self.define(
                by_type(ty, [Vcmpps, Vcmpss, Vcmpsd]),
                bytes,
                &[first.into(), second, predicate],
            );
        }
        let opposite = match kind {
            Compare::Eq => return self.three_address(Vpcmpeqd, x, y),
            Compare::Lt => return self.three_address(Vpcmpgtd, y, x),
            Compare::LeU => {
                let (x, y) = (self.reg(x), self.operand(y));
                let least = self.define(Vpminud, x.bytes, &[x.into(), y]);
                return self.define(Vpcmpeqd, x.bytes, &[least.into(), x.into()]);
            }
            Compare::Ne => self.compare_lanes(Compare::Eq, x, y),
            Compare::Le => self.compare_lanes(Compare::Lt, y, x),
            Compare::LtU => self.compare_lanes(Compare::LeU, y, x),
        };
        self.not(opposite)
    }

    pub(super) fn blend(&mut self, condition: Value, yes: Value, no: Value) -> Reg {
        let ty = self.ty(yes);
        let mask = match self.usage.deferred(condition) {
            _ if self.ty(condition) == Type::Mask => self.reg(condition),
            Some(Inst { op: Op::Compare(kind), args, .. }) if self.ty(args[0]) == ty => {
                self.compare_lanes(*kind, args[0], args[1])
            }
            _ if ty.is_vector() => self.splat(condition),
            _ => {
                let flag = self.reg(condition);
                let ones = self.update(Neg, flag, &[]);
                let lane = self.define(Vmovd, XMM, &[ones.into()]);
                self.define(Vpbroadcastd, XMM, &[lane.into()])
            }
        };
        let (mnemonic, kept) = match (self.usage.constant(yes), self.usage.constant(no)) {
            (_, Some(0)) => (Vandps, yes),
            (Some(0), _) => (Vandnps, no),
            _ => {
                let (no, yes) = (self.reg(no), self.whole_operand(yes));
                return self.define(Vblendvps, no.bytes, &[no.into(), yes, mask.into()]);
            }
        };
        let kept = self.whole_operand(kept);
        self.define(mnemonic, mask.bytes, &[mask.into(), kept])
    }
}
