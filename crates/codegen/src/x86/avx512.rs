//! What AVX-512 does otherwise than AVX2: a `Mask` has a register of its own, which any instruction
//! can obey.

use iced_x86::Mnemonic::{self, *};
use netkiln_kernel::{Access, Binary, Compare, Element, Inst, Op, Type, Value};

use super::convert::{SWAP_NEIGHBOURS, SWAP_PAIRS};
use super::inst::{Address, Arg};
use super::memory::TO_NEAREST_EVEN;
use super::vector::pooled;
use super::{Selector, XMM, YMM, ZMM};
use crate::native::blocks::{MASK, Reg};
use crate::native::partial::width;

const LANES: u8 = ZMM / 4;

/// The move that obeys a mask bit for each element of this size.
fn masked_move(element: Element) -> Mnemonic {
    [Vmovdqu8, Vmovdqu16, Vmovups][width(element).ilog2() as usize]
}

impl Selector<'_> {
    pub(super) fn has_avx512(&self) -> bool {
        self.vector_bytes == ZMM
    }

    /// Selects an instruction with a result, unless it is selected as for AVX2.
    pub(super) fn avx512_value(&mut self, inst: &Inst) -> Option<Reg> {
        let (args, ty) = (&inst.args[..], self.ty(inst.results[0]));
        let takes_mask = args.first().is_some_and(|&first| self.ty(first) == Type::Mask);
        Some(match inst.op {
            Op::Const(bits) if ty == Type::Mask => {
                self.define(if bits == 0 { Kxorw } else { Kxnorw }, MASK, &[Arg::Again, Arg::Again])
            }
            Op::Const(bits @ 1..) if ty.is_vector() => {
                self.define(Vbroadcastss, ZMM, &[pooled(bits, ty)])
            }
            Op::Unary(_) if takes_mask => self.on_masks(Knotw, args),
            Op::Binary(Binary::And) if takes_mask => self.on_masks(Kandw, args),
            Op::Binary(Binary::Or) if takes_mask => self.on_masks(Korw, args),
            Op::Binary(Binary::Xor) | Op::Compare(Compare::Ne) if takes_mask => {
                self.on_masks(Kxorw, args)
            }
            Op::Compare(_) if takes_mask => self.on_masks(Kxnorw, args),
            Op::Compare(kind) if ty == Type::Mask && !self.ty(args[0]).is_float() => {
                self.compare_integers(kind, args)
            }
            Op::Select if ty.is_vector() || ty.is_float() => {
                self.masked_blend(args[0], args[1], args[2])
            }
            Op::Convert(_) if takes_mask && ty != Type::Mask => {
                let (mask, one) =
                    (self.reg(args[0]), if ty.is_float() { 1f32.to_bits() } else { 1 });
                self.define(
                    Vbroadcastss,
                    ZMM,
                    &[pooled(one.into(), ty), Arg::Mask { mask, zeroes: true }],
                )
            }
            Op::Splat if ty == Type::Mask => self.mask_of(args[0]),
            Op::FirstLane if takes_mask => {
                let mask = self.reg(args[0]);
                let bits = self.define(Kmovw, 4, &[mask.into()]);
                self.update(And, bits, &[Arg::Immediate(1)])
            }
            Op::SwapLanes(distance) => self.swap_wide_lanes(args[0], distance),
            Op::Load(access) if args.len() == 2 && self.known_count(args.get(1)) != Some(LANES) => {
                self.masked_load(args[0], args[1], access)
            }
            _ => return None,
        })
    }

    fn on_masks(&mut self, mnemonic: Mnemonic, args: &[Value]) -> Reg {
        let masks: Vec<Arg> = self.regs(args).into_iter().map(Arg::from).collect();
        self.define(mnemonic, MASK, &masks)
    }

    fn compare_integers(&mut self, kind: Compare, args: &[Value]) -> Reg {
        let (mnemonic, predicate) = match kind {
            Compare::Eq => (Vpcmpd, 0),
            Compare::Ne => (Vpcmpd, 4),
            Compare::Lt => (Vpcmpd, 1),
            Compare::Le => (Vpcmpd, 2),
            Compare::LtU => (Vpcmpud, 1),
            Compare::LeU => (Vpcmpud, 2),
        };
        let (x, y) = (self.reg(args[0]), self.operand(args[1]));
        self.define(mnemonic, MASK, &[x.into(), y, Arg::Immediate(predicate)])
    }

    /// A `Mask`, or a `Bool` in every lane.
    fn mask_of(&mut self, condition: Value) -> Reg {
        let x = self.reg(condition);
        if self.ty(condition) == Type::Mask {
            return x;
        }
        let ones = self.update(Neg, x, &[]);
        self.define(Kmovw, MASK, &[ones.into()])
    }

    fn masked_blend(&mut self, condition: Value, yes: Value, no: Value) -> Reg {
        let ty = self.ty(yes);
        let mask = match self.usage.deferred(condition) {
            Some(Inst { op: Op::Compare(kind), args, .. }) if self.ty(args[0]) == ty => {
                self.compare_lanes(*kind, args[0], args[1])
            }
            _ => self.mask_of(condition),
        };
        if ty == Type::Mask {
            let (yes, no) = (self.reg(yes), self.reg(no));
            let yes = self.define(Kandw, MASK, &[mask.into(), yes.into()]);
            let no = self.define(Kandnw, MASK, &[mask.into(), no.into()]);
            return self.define(Korw, MASK, &[yes.into(), no.into()]);
        }
        let (no, yes) = (self.reg(no), self.whole_operand(yes));
        let mnemonic = if ty == Type::F64 { Vblendmpd } else { Vblendmps };
        self.define(mnemonic, no.bytes, &[no.into(), yes, Arg::Mask { mask, zeroes: false }])
    }

    /// A mask is turned into a vector meanwhile.
    fn swap_wide_lanes(&mut self, value: Value, distance: u8) -> Reg {
        let (is_mask, x) = (self.ty(value) == Type::Mask, self.reg(value));
        let x = if is_mask { self.define(Vpmovm2d, ZMM, &[x.into()]) } else { x }.into();
        let swapped = match distance {
            1 => self.define(Vpermilps, ZMM, &[x, SWAP_NEIGHBOURS]),
            2 => self.define(Vpermilps, ZMM, &[x, SWAP_PAIRS]),
            4 => self.define(Vshuff32x4, ZMM, &[x, x, SWAP_NEIGHBOURS]),
            _ => self.define(Vshuff32x4, ZMM, &[x, x, SWAP_PAIRS]),
        };
        if is_mask { self.define(Vpmovd2m, MASK, &[swapped.into()]) } else { swapped }
    }

    /// Each lane comes from the lane that `source` names, counting through `first` and on into
    /// `second`.
    pub(super) fn permute(&mut self, first: Reg, second: Arg, source: impl Fn(u8) -> u8) -> Reg {
        let word = |word: usize| {
            u32::from_le_bytes(std::array::from_fn(|byte| source((word % 4 * 4 + byte) as u8)))
        };
        let sources = self.define(Vpmovzxbd, ZMM, &[Arg::constant(std::array::from_fn(word))]);
        self.update(Vpermi2ps, sources, &[first.into(), second])
    }

    fn mask_of_count(&mut self, count: Value) -> Reg {
        let bits = match self.known_count(Some(&count)) {
            Some(count) => self.integer((1 << count) - 1, 4),
            None => {
                let (count, ones) = (self.reg(count), self.integer(-1, 4));
                self.define(Bzhi, 4, &[ones.into(), count.view(4).into()])
            }
        };
        self.define(Kmovw, MASK, &[bits.into()])
    }

    /// The count, if it is known and one plain move reaches that many elements. That saves making a
    /// mask.
    fn unmasked_count(&self, count: Option<&Value>, element: Element) -> Option<u8> {
        self.known_count(count).filter(|count| matches!(count * width(element), 4 | 8 | XMM))
    }

    fn masked_load(
        &mut self,
        base: Value,
        count: Value,
        Access { element, offset }: Access,
    ) -> Reg {
        if let Some(count) = self.unmasked_count(Some(&count), element) {
            let address = self.address(base, offset);
            return self.load_lanes(element, address, count);
        }
        let (mask, bytes) = (self.mask_of_count(count), LANES * width(element));
        let source = self.address(base, offset).sized(bytes);
        // The widening could obey the mask itself, but Bochs then faults on the other lanes, so no
        // test could run it.
        let packed =
            self.define(masked_move(element), bytes, &[source, Arg::Mask { mask, zeroes: true }]);
        if bytes == ZMM { packed } else { self.widen(element, packed.into()) }
    }

    pub(super) fn masked_store(
        &mut self,
        element: Element,
        address: Address,
        lanes: Reg,
        count: Option<&Value>,
    ) {
        let (bytes, is_whole) = (LANES * width(element), self.known_count(count) == Some(LANES));
        let narrowing = if bytes == XMM { Vpmovdb } else { Vpmovdw };
        let packed = match (element, bytes) {
            (Element::F16, _) => self.define(Vcvtps2ph, YMM, &[lanes.into(), TO_NEAREST_EVEN]),
            (_, XMM | YMM) if is_whole => {
                return self.emit(narrowing, &[address.sized(bytes), lanes.into()]);
            }
            (_, XMM | YMM) => self.define(narrowing, bytes, &[lanes.into()]),
            _ => lanes,
        };
        if let Some(count) = self.unmasked_count(count, element) {
            return self.store_bytes(address, packed, count * width(element));
        }
        let mut args = vec![address.sized(packed.bytes), packed.into()];
        if let Some(&count) = count.filter(|_| !is_whole) {
            args.push(Arg::Mask { mask: self.mask_of_count(count), zeroes: false });
        }
        self.emit(masked_move(element), &args);
    }
}
