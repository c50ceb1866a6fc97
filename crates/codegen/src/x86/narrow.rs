//! Arithmetic on lanes of 8 and 16 bits, and the dot products that add them up.

use iced_x86::Mnemonic::*;
use netkiln_kernel::{Access, Binary, Dot, Element, Type, Value};

use super::Selector;
use super::inst::Arg;
use super::vector::pooled;
use crate::native::blocks::Reg;
use crate::native::partial::width;

impl Selector<'_> {
    /// An operand of an instruction on 8- or 16-bit lanes, which in AVX-512 cannot broadcast a
    /// constant.
    pub(super) fn narrow_operand(&mut self, value: Value) -> Arg {
        if self.has_avx512() && self.usage.constant(value).is_some() {
            return self.reg(value).into();
        }
        self.operand(value)
    }

    pub(super) fn load_narrow(
        &mut self,
        base: Value,
        Access { element, offset }: Access,
        ty: Type,
    ) -> Reg {
        let (address, bytes) = (self.address(base, offset), self.vector_bytes);
        match element {
            _ if usize::from(width(element)) == ty.lane_bytes() => {
                self.define(Vmovups, bytes, &[address.sized(bytes)])
            }
            Element::I8 => self.define(Vpmovsxbw, bytes, &[address.sized(bytes / 2)]),
            _ => self.define(Vpmovzxbw, bytes, &[address.sized(bytes / 2)]),
        }
    }

    pub(super) fn narrow_binary(&mut self, kind: Binary, x: Value, y: Value) -> Reg {
        let pick = |of_bytes, of_words| if self.ty(x) == Type::VI8 { of_bytes } else { of_words };
        let mnemonic = match kind {
            Binary::Add => pick(Vpaddb, Vpaddw),
            Binary::Sub => pick(Vpsubb, Vpsubw),
            Binary::Mul => Vpmullw,
            Binary::Min => pick(Vpminsb, Vpminsw),
            Binary::Max => pick(Vpmaxsb, Vpmaxsw),
            Binary::MinU => pick(Vpminub, Vpminuw),
            Binary::MaxU => pick(Vpmaxub, Vpmaxuw),
            Binary::Shl => return self.shift_lanes(Vpsllw, x, y),
            Binary::Shr => return self.shift_lanes(Vpsraw, x, y),
            Binary::ShrU if self.ty(x) == Type::VI8 => return self.shift_bytes_right(x, y),
            Binary::ShrU => return self.shift_lanes(Vpsrlw, x, y),
            _ => return self.vector_binary(kind, x, y),
        };
        let (x, y) = if kind == Binary::Sub { (x, y) } else { self.memory_last(x, y) };
        let (x, y) = (self.reg(x), self.narrow_operand(y));
        self.define(mnemonic, x.bytes, &[x.into(), y])
    }

    /// No instruction shifts bytes, so this shifts words and clears what came from the neighbour.
    fn shift_bytes_right(&mut self, x: Value, count: Value) -> Reg {
        let kept =
            0xff >> self.usage.constant(count).expect("a vector's shift count is a constant");
        let words = self.shift_lanes(Vpsrlw, x, count);
        self.define(Vpand, words.bytes, &[words.into(), pooled(kept, Type::VI8)])
    }

    pub(super) fn dot(&mut self, kind: Dot, a: Value, b: Value, sums: Value) -> Reg {
        if kind == Dot::BytePairs {
            let (a, b) = (self.reg(a), self.narrow_operand(b));
            let products = self.define(Vpmaddubsw, a.bytes, &[a.into(), b]);
            if self.usage.constant(sums) == Some(0) {
                return products;
            }
            let sums = self.narrow_operand(sums);
            return self.define(Vpaddw, a.bytes, &[products.into(), sums]);
        }
        if matches!(kind, Dot::Bfloats | Dot::Halves) {
            let (sums, a, b) = (self.reg(sums), self.reg(a), self.narrow_operand(b));
            let mnemonic = if kind == Dot::Halves { Vfmadd231ph } else { Vdpbf16ps };
            return self.update(mnemonic, sums, &[a.into(), b]);
        }
        // Only the signed factor of `vpdpbusd` can be in memory.
        let (a, b) = if kind == Dot::Pairs { self.memory_last(a, b) } else { (a, b) };
        // VNNI brings both instructions.
        if self.machine.has_dot(Dot::MixedQuads) {
            let (sums, a, b) = (self.reg(sums), self.reg(a), self.operand(b));
            return self.update(
                if kind == Dot::Pairs { Vpdpwssd } else { Vpdpbusd },
                sums,
                &[a.into(), b],
            );
        }
        let (a, b) = (self.reg(a), self.narrow_operand(b));
        let products = self.define(Vpmaddwd, a.bytes, &[a.into(), b]);
        if self.usage.constant(sums) == Some(0) {
            return products;
        }
        if self.is_in_memory(sums) {
            let sums = self.operand(sums);
            return self.define(Vpaddd, a.bytes, &[products.into(), sums]);
        }
        // Tied, although the instruction is not, so that an accumulator keeps to one register.
        let sums = self.reg(sums);
        self.update(Vpaddd, sums, &[Arg::Again, products.into()])
    }
}
