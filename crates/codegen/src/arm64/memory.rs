//! Addressing modes, loads and stores. A partial access never touches the bytes of the other lanes.

use netkiln_kernel::{Access, Binary, Element, Inst, Op, Value};

use super::inst::{Address, Base, read};
use super::opcode::integer::{ADD, WIDE};
use super::opcode::lanes::{self, FCVTL, FCVTN, SXTL_BYTES, SXTL_HALVES, UXTL_BYTES, UXTL_HALVES};
use super::opcode::memory::{LD1R, LOAD, ST1_LANE};
use super::opcode::{RD, RN, Transfer, scalar};
use super::product::Form;
use super::{Selector, VECTOR};
use crate::native::blocks::Reg;
use crate::native::partial::{pieces, width};

/// The store of up to four bytes from this offset in a vector register.
fn store_lane(offset: u8, size: u8) -> u32 {
    ST1_LANE | size.ilog2() << 14 | u32::from(offset / 8) << 30 | u32::from(offset % 8) << 10
}

impl Selector<'_> {
    /// An address with no index, so that more can be added to it.
    pub(super) fn address(&mut self, value: Value, offset: i32) -> Address {
        let address = match self.usage.deferred(value) {
            Some(Inst { op: Op::Binary(Binary::Add), args, .. }) => {
                match self.usage.constant(args[1]) {
                    Some(constant) => self.address(args[0], 0).plus(constant),
                    None => Address::at(Base::Reg(self.reg(value))),
                }
            }
            Some(&Inst { op: Op::Stack(bytes), .. }) => {
                Address::at(Base::Locals).plus(self.local(value, bytes) as i64)
            }
            _ => Address::at(Base::Reg(self.reg(value))),
        };
        address.plus(offset)
    }

    /// The address of one transfer of this size, which may have an index.
    fn whole_address(&mut self, value: Value, offset: i32, bytes: u8) -> Address {
        if let Some(Inst { op: Op::Binary(Binary::Add), args, .. }) = self.usage.deferred(value)
            && offset == 0
            && self.usage.constant(args[1]).is_none()
            && let (index, count) = self.shifted(args[1])
            && (count == 0 || count == bytes.ilog2())
        {
            return Address::at(Base::Indexed {
                base: self.reg(args[0]),
                index: self.reg(index),
                is_scaled: count > 0,
            });
        }
        self.address(value, offset)
    }

    pub(super) fn load_scalar(&mut self, base: Value, Access { element, offset }: Access) -> Reg {
        let (size, ty) = (width(element), element.loaded());
        let address = self.whole_address(base, offset, size);
        let transfer = match element {
            Element::I8 | Element::I16 => Transfer::load_signed(size),
            _ if ty.is_float() => Transfer::load_vector(size),
            _ => Transfer::load_integer(size),
        };
        let loaded = self.load(transfer, address, self.bytes(ty));
        if element == Element::F16 { self.neon(scalar::FCVT_FROM_HALF, &[loaded]) } else { loaded }
    }

    fn apply(&mut self, opcodes: &[u32], input: Reg) -> Reg {
        opcodes.iter().fold(input, |reg, &opcode| self.neon(opcode, &[reg]))
    }

    /// From packed elements to lanes.
    fn widen(&mut self, element: Element, packed: Reg) -> Reg {
        let steps: &[u32] = match element {
            Element::I8 => &[SXTL_BYTES, SXTL_HALVES],
            Element::U8 => &[UXTL_BYTES, UXTL_HALVES],
            Element::I16 => &[SXTL_HALVES],
            Element::U16 => &[UXTL_HALVES],
            Element::F16 => &[FCVTL],
            _ => &[],
        };
        self.apply(steps, packed)
    }

    /// From lanes to packed elements.
    fn narrow(&mut self, element: Element, lanes: Reg) -> Reg {
        let steps: &[u32] = match element {
            Element::I8 | Element::U8 => &[lanes::XTN_TO_HALVES, lanes::XTN_TO_BYTES],
            Element::I16 | Element::U16 => &[lanes::XTN_TO_HALVES],
            Element::F16 => &[FCVTN],
            _ => &[],
        };
        self.apply(steps, lanes)
    }

    /// Runs `code` with the address and the size in bytes of a vector access, once for each size
    /// that it can have.
    fn for_each_size(
        &mut self,
        (base, count): (Value, Option<&Value>),
        Access { element, offset }: Access,
        code: &dyn Fn(&mut Self, Address, u8) -> Vec<Reg>,
    ) -> Vec<Reg> {
        let known = self.known_count(count).map(|count| count * width(element));
        let address = match known {
            Some(bytes) if bytes.is_power_of_two() => self.whole_address(base, offset, bytes),
            _ => self.address(base, offset),
        };
        if let Some(bytes) = known {
            return code(self, address, bytes);
        }
        let count = self.reg(*count.expect("the lack of a count is known"));
        self.for_each_count(count, &|s, count| code(s, address, count * width(element)))
    }

    pub(super) fn load_vector(&mut self, inst: &Inst, access: Access) -> Reg {
        if self.ty(inst.results[0]).is_narrow() {
            return self.load_narrow(inst, access);
        }
        let place = (inst.args[0], inst.args.get(1));
        let packed = self
            .for_each_size(place, access, &|s, address, bytes| vec![s.load_bytes(address, bytes)])
            [0];
        let lanes = self.widen(access.element, packed);
        self.formed(inst, lanes)
    }

    fn load_narrow(&mut self, inst: &Inst, Access { element, offset }: Access) -> Reg {
        let (bytes, steps): (u8, &[u32]) = match element {
            _ if usize::from(width(element)) == self.ty(inst.results[0]).lane_bytes() => {
                (VECTOR, &[])
            }
            Element::I8 => (VECTOR / 2, &[SXTL_BYTES]),
            _ => (VECTOR / 2, &[UXTL_BYTES]),
        };
        let packed = self.load_whole(inst.args[0], offset, bytes);
        let lanes = self.apply(steps, packed);
        self.formed(inst, lanes)
    }

    /// One transfer of a power of two bytes.
    fn load_whole(&mut self, base: Value, offset: i32, bytes: u8) -> Reg {
        let address = self.whole_address(base, offset, bytes);
        self.load_bytes(address, bytes)
    }

    pub(super) fn load_interleaved(
        &mut self,
        inst: &Inst,
        element: Element,
        offsets: [i32; 4],
    ) -> Reg {
        let bytes = self.lanes() * width(element);
        let rows: Vec<Reg> = inst
            .args
            .iter()
            .zip(offsets)
            .map(|(&base, offset)| self.load_whole(base, offset, bytes))
            .collect();
        if width(element) == 2 {
            // Separated halves are the rows as they are.
            let size = if self.form(inst.results[0]) == Form::Halves { bytes } else { 2 };
            return self.zip(rows[0], rows[1], size, false);
        }
        let front = self.zip(rows[0], rows[1], 1, false);
        let back =
            rows.get(2).map_or(front, |&third| self.zip(third, rows[rows.len() - 1], 1, false));
        let lanes = self.zip(front, back, 2, false);
        self.formed(inst, lanes)
    }

    /// Up to 16 bytes, with zeros in the rest of the register.
    fn load_bytes(&mut self, address: Address, bytes: u8) -> Reg {
        let first = 1 << bytes.ilog2();
        let packed = self.load(Transfer::load_vector(first), address, VECTOR);
        pieces(bytes).skip(1).fold(packed, |packed, (offset, size)| {
            self.insert(packed, address.plus(offset), offset, size)
        })
    }

    fn insert(&mut self, packed: Reg, address: Address, offset: u8, size: u8) -> Reg {
        let pointer = self.pointer(address);
        self.update(store_lane(offset, size) | LOAD, packed, &[read(pointer)])
    }

    pub(super) fn load_splat(&mut self, inst: &Inst, access: Access) -> Reg {
        let Access { element, offset } = access;
        if self.form(inst.results[0]) == Form::FirstLane {
            return self.load_whole(inst.args[0], offset, 4);
        }
        if element == Element::I64 && self.usage.is_only_low_half(inst.results[0]) {
            return self.load_whole(inst.args[0], offset, 8);
        }
        let address = self.address(inst.args[0], offset);
        let pointer = self.pointer(address);
        let packed = self.neon(LD1R | width(element).ilog2() << 10, &[pointer]);
        let lanes = self.widen(element, packed);
        self.formed(inst, lanes)
    }

    pub(super) fn load_strided(
        &mut self,
        base: Value,
        stride: Value,
        Access { element, offset }: Access,
    ) -> Reg {
        let (size, mut address) = (width(element), self.address(base, offset));
        let stride = self.usage.constant(stride).ok_or_else(|| self.reg(stride));
        if (size, stride) == (4, Ok(8)) {
            return self.load_every_other(address);
        }
        let mut packed = self.load_bytes(address, size);
        for lane in 1..self.lanes() {
            address = match stride {
                Ok(stride) => address.plus(stride),
                Err(stride) => {
                    let pointer = self.pointer(address);
                    Address::at(Base::Reg(self.define(ADD | WIDE, 8, &[pointer, stride])))
                }
            };
            packed = self.insert(packed, address, lane * size, size);
        }
        self.widen(element, packed)
    }

    /// Elements 0, 2, 4 and 6. The second load starts at 3, so that it ends with the last of them.
    fn load_every_other(&mut self, address: Address) -> Reg {
        let (first, second) =
            (self.load_bytes(address, VECTOR), self.load_bytes(address.plus(12), VECTOR));
        let second = self.neon(lanes::REV64, &[second]);
        self.neon(lanes::UZP1, &[first, second])
    }

    pub(super) fn store(&mut self, inst: &Inst, access: Access) {
        let (ty, mut value, size) =
            (self.ty(inst.args[1]), self.reg(inst.args[1]), width(access.element));
        if ty.is_narrow() {
            let address = self.whole_address(inst.args[0], access.offset, VECTOR);
            return self.store_bytes(address, value, VECTOR);
        }
        if ty.is_vector() {
            let packed = self.narrow(access.element, value);
            self.for_each_size((inst.args[0], inst.args.get(2)), access, &|s, address, bytes| {
                s.store_bytes(address, packed, bytes);
                Vec::new()
            });
            return;
        }
        if access.element == Element::F16 {
            value = self.neon(scalar::FCVT_TO_HALF, &[value]);
        }
        let address = self.whole_address(inst.args[0], access.offset, size);
        let transfer = if ty.is_float() {
            Transfer::store_vector(size)
        } else {
            Transfer::store_integer(size)
        };
        self.transfer(transfer, address, Some(value));
    }

    fn store_bytes(&mut self, address: Address, packed: Reg, bytes: u8) {
        self.transfer(Transfer::store_vector(1 << bytes.ilog2()), address, Some(packed));
        for (offset, size) in pieces(bytes).skip(1) {
            let pointer = self.pointer(address.plus(offset));
            self.emit(store_lane(offset, size), &[(packed, RD), (pointer, RN)]);
        }
    }
}
