//! Addressing modes, loads and stores. A partial access never touches the bytes of the other lanes.

use iced_x86::Mnemonic::*;
use netkiln_kernel::{Access, Binary, Element, Inst, Op, Value};
use regalloc2::{Operand, OperandConstraint, OperandKind, OperandPos};

use super::inst::{Address, Arg, Base, Condition};
use super::vector::pooled;
use super::{LANES, Selector, XMM, YMM};
use crate::native::blocks::Reg;
use crate::native::partial::{pieces, width};

/// An offset up to this size can be added to an access's own without leaving 32 bits.
const SMALL_OFFSET: u64 = 1 << 26;
pub const TO_NEAREST_EVEN: Arg = Arg::Immediate(0);

impl Selector<'_> {
    pub(super) fn address(&mut self, value: Value, offset: i32) -> Address {
        let address = match self.usage.deferred(value) {
            Some(Inst { op: Op::Binary(Binary::Add), args, .. }) => self.sum(args[0], args[1]),
            _ => self.base(value),
        };
        address.plus(offset.into())
    }

    fn base(&mut self, value: Value) -> Address {
        match self.usage.deferred(value) {
            Some(&Inst { op: Op::Stack(bytes), .. }) => Address::local(self.local(value, bytes)),
            _ => Address::at(Base::Reg(self.reg(value))),
        }
    }

    fn small_constant(&self, value: Value) -> Option<i64> {
        self.usage.constant(value).filter(|constant| constant.unsigned_abs() <= SMALL_OFFSET)
    }

    pub(super) fn sum(&mut self, x: Value, y: Value) -> Address {
        let scaled = |value| self.usage.deferred(value).and_then(|inst| self.usage.scaling(inst));
        let (base, (index, scale)) = match (scaled(x), scaled(y), self.small_constant(y)) {
            (Some((index, scale)), _, Some(offset)) => {
                return Address { base: Base::None, index: Some((self.reg(index), scale)), offset };
            }
            (_, _, Some(offset)) => return self.base(x).plus(offset),
            (_, Some(index), _) => (x, index),
            (Some(index), ..) => (y, index),
            _ => (x, (y, 1)),
        };
        Address { index: Some((self.reg(index), scale)), ..self.base(base) }
    }

    /// A deferred load that needs no widening.
    fn foldable_load(&self, value: Value) -> Option<(Value, Access)> {
        let inst = self.usage.deferred(value)?;
        match inst.op {
            Op::Load(access)
                if usize::from(width(access.element)) >= self.ty(inst.results[0]).lane_bytes() =>
            {
                Some((inst.args[0], access))
            }
            _ => None,
        }
    }

    pub(super) fn is_foldable_load(&self, value: Value) -> bool {
        self.foldable_load(value).is_some()
    }

    fn pooled_constant(&self, value: Value) -> Option<Arg> {
        let (ty, bits) = (self.ty(value), self.usage.constant(value)?);
        (self.bytes(ty) >= XMM && bits != 0).then(|| pooled(bits as u64, ty))
    }

    pub(super) fn is_in_memory(&self, value: Value) -> bool {
        self.is_foldable_load(value) || self.pooled_constant(value).is_some()
    }

    /// The value as an operand that may be a register or memory.
    pub(super) fn operand(&mut self, value: Value) -> Arg {
        if let Some(constant) = self.pooled_constant(value) {
            return constant;
        }
        if let Some((base, access)) = self.foldable_load(value) {
            let bytes =
                if self.ty(value).is_vector() { self.vector_bytes } else { width(access.element) };
            return self.address(base, access.offset).sized(bytes);
        }
        let reg = self.reg(value);
        // Where registers run out, a loop does best to read what it never changes from the frame.
        let may_stay_spilled = self.usage.is_invariant(value) && !self.usage.is_deferred(value);
        if may_stay_spilled { Arg::Reg(Operand::any_use(reg.id), reg.bytes) } else { reg.into() }
    }

    pub(super) fn load_scalar(&mut self, base: Value, Access { element, offset }: Access) -> Reg {
        let address = self.address(base, offset);
        let mnemonic = match element {
            Element::I8 | Element::I16 => Movsx,
            Element::U8 | Element::U16 => Movzx,
            Element::I32 | Element::I64 | Element::Index => Mov,
            Element::F32 => Vmovss,
            Element::F64 => Vmovsd,
            Element::F16 => {
                let half = self.load_bytes(address, 2);
                return self.define(Vcvtph2ps, XMM, &[half.into()]);
            }
        };
        self.define(mnemonic, self.bytes(element.loaded()), &[address.sized(width(element))])
    }

    /// From packed elements to lanes.
    pub(super) fn widen(&mut self, element: Element, packed: Arg) -> Reg {
        let mnemonic = match element {
            Element::I8 => Vpmovsxbd,
            Element::U8 => Vpmovzxbd,
            Element::I16 => Vpmovsxwd,
            Element::U16 => Vpmovzxwd,
            Element::F16 => Vcvtph2ps,
            _ => Vmovups,
        };
        self.define(mnemonic, self.vector_bytes, &[packed])
    }

    /// From the first `count` lanes to packed elements.
    fn narrow(&mut self, element: Element, lanes: Reg, count: u8) -> Reg {
        if width(element) == 4 {
            return lanes;
        }
        if element == Element::F16 {
            return self.define(Vcvtps2ph, XMM, &[lanes.into(), TO_NEAREST_EVEN]);
        }
        let low = lanes.view(XMM);
        let high = if count <= XMM / 4 {
            low
        } else {
            self.define(Vextracti128, XMM, &[lanes.into(), Arg::Immediate(1)])
        };
        let pack = if element == Element::U16 { Vpackusdw } else { Vpackssdw };
        let words = self.define(pack, XMM, &[low.into(), high.into()]);
        match element {
            Element::I8 => self.define(Vpacksswb, XMM, &[words.into(), words.into()]),
            Element::U8 => self.define(Vpackuswb, XMM, &[words.into(), words.into()]),
            _ => words,
        }
    }

    pub(super) fn load_vector(&mut self, inst: &Inst, Access { element, offset }: Access) -> Reg {
        let address = self.address(inst.args[0], offset);
        if let Some(count) = self.known_count(inst.args.get(1)) {
            return self.load_lanes(element, address, count);
        }
        let count = self.reg(inst.args[1]);
        if width(element) < 4 || !self.has_avx() {
            return self
                .for_each_count(count, &|s, count| vec![s.load_lanes(element, address, count)])[0];
        }
        let mask = self.first_lanes(count);
        self.define(Vmaskmovps, YMM, &[mask.into(), address.sized(YMM)])
    }

    fn first_lanes(&mut self, count: Reg) -> Reg {
        let count = self.splat_integer(count);
        self.define(
            Vpcmpgtd,
            YMM,
            &[count.into(), Arg::constant(std::array::from_fn(|lane| lane as u32))],
        )
    }

    pub(super) fn load_lanes(&mut self, element: Element, address: Address, count: u8) -> Reg {
        let bytes = count * width(element);
        if count == self.lanes() {
            return self.widen(element, address.sized(bytes));
        }
        if bytes > XMM {
            let mask =
                Arg::constant(std::array::from_fn(
                    |lane| if lane < count.into() { u32::MAX } else { 0 },
                ));
            let mask = self.define(Vmovups, YMM, &[mask]);
            return self.define(Vmaskmovps, YMM, &[mask.into(), address.sized(YMM)]);
        }
        let packed = self.load_bytes(address, bytes);
        let source = packed.view((self.lanes() * width(element)).max(XMM));
        if width(element) == 4 { source } else { self.widen(element, source.into()) }
    }

    /// Up to 16 bytes, with zeros in the rest of the register.
    fn load_bytes(&mut self, address: Address, bytes: u8) -> Reg {
        let (mut packed, loaded) = match bytes {
            XMM => return self.define(Vmovups, XMM, &[address.sized(XMM)]),
            8.. => (self.define(Vmovq, XMM, &[address.sized(8)]), 1),
            4.. => (self.define(Vmovd, XMM, &[address.sized(4)]), 1),
            _ => (self.zero(XMM), 0),
        };
        for (offset, size) in pieces(bytes).skip(loaded) {
            packed = self.insert(packed, address.plus(offset.into()), size, offset / size);
        }
        packed
    }

    fn insert(&mut self, packed: Reg, address: Address, size: u8, position: u8) -> Reg {
        let mnemonic = [Vpinsrb, Vpinsrw, Vpinsrd][size.ilog2() as usize];
        // The first 16 registers have a shorter form. Bochs also misreads the offset in the longer
        // one.
        let low = |reg: Reg, kind, at| {
            Arg::Reg(Operand::new(reg.id, OperandConstraint::Limit(16), kind, at), XMM)
        };
        let result = self.blocks.register(XMM);
        let (output, input) = (
            low(result, OperandKind::Def, OperandPos::Late),
            low(packed, OperandKind::Use, OperandPos::Early),
        );
        self.emit(mnemonic, &[output, input, address.sized(size), Arg::Immediate(position.into())]);
        result
    }

    pub(super) fn load_splat(&mut self, base: Value, Access { element, offset }: Access) -> Reg {
        if width(element) < 4 && !self.has_avx() {
            let lane = self.load_scalar(base, Access { element, offset });
            return if lane.bytes == XMM {
                self.define(Vbroadcastss, XMM, &[lane.into()])
            } else {
                self.splat_integer(lane)
            };
        }
        let source = self.address(base, offset).sized(width(element));
        let packed = match width(element) {
            1 => self.define(Vpbroadcastb, XMM, &[source]),
            2 => self.define(Vpbroadcastw, self.vector_bytes / 2, &[source]),
            8 => return self.define(Vpbroadcastq, self.vector_bytes, &[source]),
            _ => return self.define(Vbroadcastss, self.vector_bytes, &[source]),
        };
        self.widen(element, packed.into())
    }

    /// Inserts lane by lane, which beats the gather instruction on Zen and on recent Intel
    /// microcode.
    pub(super) fn load_strided(
        &mut self,
        base: Value,
        stride: Value,
        Access { element, offset }: Access,
    ) -> Reg {
        let (size, known) = (width(element), self.small_constant(stride));
        let mut pointer = self.reg(base);
        let at = |pointer| Address::at(Base::Reg(pointer)).plus(offset.into());
        if (size, known) == (4, Some(8)) {
            return self.load_every_other(at(pointer));
        }
        let stride = known.ok_or_else(|| self.reg(stride));
        let mut parts: Vec<Reg> = Vec::new();
        for lane in 0..self.lanes() {
            let address = match stride {
                Ok(stride) => at(pointer).plus(stride * i64::from(lane)),
                Err(stride) if lane % 2 == 1 => Address { index: Some((stride, 1)), ..at(pointer) },
                Err(stride) => {
                    if lane > 0 {
                        pointer = self.lea(Address::indexed(pointer, stride, 2), 8);
                    }
                    at(pointer)
                }
            };
            let position = lane % (XMM / size);
            let partial = if position == 0 { None } else { parts.pop() };
            parts.push(match partial {
                Some(partial) => self.insert(partial, address, size, position),
                None => self.load_bytes(address, size),
            });
        }
        let bytes = XMM * parts.len() as u8;
        let packed =
            (1..).zip(&parts[1..]).fold(parts[0].view(bytes), |packed, (position, &part)| {
                self.define(
                    Vinserti128,
                    bytes,
                    &[packed.into(), part.into(), Arg::Immediate(position)],
                )
            });
        if size == 4 { packed } else { self.widen(element, packed.into()) }
    }

    /// Elements 0, 2, 4 and so on. The second load starts one early, so that it ends with the last
    /// of them.
    fn load_every_other(&mut self, address: Address) -> Reg {
        let bytes = self.vector_bytes;
        let first = self.define(Vmovups, bytes, &[address.sized(bytes)]);
        let second = address.plus(i64::from(bytes) - 4).sized(bytes);
        if self.has_avx512() {
            return self.permute(first, second, |lane| 2 * lane + lane / 8);
        }
        let pairs =
            self.define(Vshufps, bytes, &[first.into(), second, Arg::Immediate(0b11_01_10_00)]);
        if bytes == XMM {
            return pairs;
        }
        self.define(Vpermpd, YMM, &[pairs.into(), Arg::Immediate(0b11_01_10_00)])
    }

    pub(super) fn store(&mut self, inst: &Inst, Access { element, offset }: Access) {
        let (value, size) = (self.reg(inst.args[1]), width(element));
        let address = self.address(inst.args[0], offset);
        if !self.ty(inst.args[1]).is_vector() {
            return self.store_scalar(element, address, value);
        }
        if self.ty(inst.args[1]).is_narrow() {
            return self.emit(Vmovups, &[address.sized(value.bytes), value.into()]);
        }
        if self.has_avx512() {
            return self.masked_store(element, address, value, inst.args.get(2));
        }
        let known = self.known_count(inst.args.get(2));
        let packed = self.narrow(element, value, known.unwrap_or(self.lanes()));
        if let Some(count) = known {
            return self.store_bytes(address, packed, count * size);
        }
        let count = self.reg(inst.args[2]);
        let store_lanes = |s: &mut Self, count: u8| {
            s.store_bytes(address, packed, count * size);
            Vec::new()
        };
        if size < 4 || !self.has_avx() {
            self.for_each_count(count, &store_lanes);
            return;
        }
        // A masked store takes some twenty cycles on Zen, so a whole vector goes around it.
        self.emit(Cmp, &[count.into(), Arg::Immediate(LANES as i64)]);
        let masked = |s: &mut Self| {
            let mask = s.first_lanes(count);
            s.emit(Vmaskmovps, &[address.sized(YMM), mask.into(), packed.into()]);
            Vec::new()
        };
        self.either(Condition::Less, masked, |s| store_lanes(s, LANES as u8));
    }

    fn store_scalar(&mut self, element: Element, address: Address, value: Reg) {
        let size = width(element);
        match element {
            Element::F16 => {
                let half = self.define(Vcvtps2ph, XMM, &[value.into(), TO_NEAREST_EVEN]);
                self.store_bytes(address, half, size);
            }
            Element::F32 => self.emit(Vmovss, &[address.sized(size), value.into()]),
            Element::F64 => self.emit(Vmovsd, &[address.sized(size), value.into()]),
            _ => self.emit(Mov, &[address.sized(size), value.view(size).into()]),
        }
    }

    pub(super) fn store_bytes(&mut self, address: Address, packed: Reg, bytes: u8) {
        if bytes == XMM || bytes == YMM {
            return self.emit(Vmovups, &[address.sized(bytes), packed.view(bytes).into()]);
        }
        if bytes > XMM {
            self.store_bytes(address, packed, XMM);
            let high = self.define(Vextractf128, XMM, &[packed.into(), Arg::Immediate(1)]);
            return self.store_bytes(address.plus(XMM.into()), high, bytes - XMM);
        }
        for (offset, size) in pieces(bytes) {
            let (target, source) =
                (address.plus(offset.into()).sized(size), packed.view(XMM).into());
            match (offset, size) {
                (0, 8) => self.emit(Vmovq, &[target, source]),
                (0, 4) => self.emit(Vmovd, &[target, source]),
                _ => {
                    let mnemonic = [Vpextrb, Vpextrw, Vpextrd][size.ilog2() as usize];
                    self.emit(mnemonic, &[target, source, Arg::Immediate((offset / size).into())]);
                }
            }
        }
    }
}
