//! Loads and stores. A vector's elements travel packed in its low bytes, and are widened or
//! narrowed apart from that.

use netkiln_kernel::{Access, Atomic, Element, Inst, Op, Value};
use wasm_encoder::Instruction::{self, *};
use wasm_encoder::{BlockType, MemArg, ValType};

use super::arithmetic::interleaving;
use super::body::{Body, splat};
use super::{FIRST_ADDRESS, WORD, at};

pub const LANES: u8 = 4;
const ADDRESS_BYTES: usize = 4;

fn width(access: Access) -> i32 {
    access.element.bytes(ADDRESS_BYTES) as i32
}

/// The choice for elements of one, two or four bytes.
fn by_width(access: Access, [one, two, four]: [Instruction<'static>; 3]) -> Instruction<'static> {
    match width(access) {
        1 => one,
        2 => two,
        _ => four,
    }
}

impl Body<'_> {
    /// Pushes a base. An instruction's own offset does not wrap, so it takes only those that cannot
    /// hide a negative base.
    fn address(&mut self, base: Value, offset: i32) -> MemArg {
        self.emit([self.get(base)]);
        if (0..FIRST_ADDRESS as i32).contains(&offset) {
            return at(offset);
        }
        self.emit([I32Const(offset), I32Add]);
        at(0)
    }

    /// Emits `visit` for each of the first `count` lanes, or for all.
    fn each_lane(&mut self, count: Option<Value>, mut visit: impl FnMut(&mut Self, u8)) {
        let known = count.map_or(Some(LANES.into()), |count| self.constant(count));
        match (known, count) {
            (None, Some(count)) => {
                self.emit([Block(BlockType::Empty)]);
                visit(self, 0);
                for lane in 1..LANES {
                    self.emit([self.get(count), I32Const(lane.into()), I32Eq, BrIf(0)]);
                    visit(self, lane);
                }
                self.emit([End]);
            }
            _ => (0..known.unwrap_or_default() as u8).for_each(|lane| visit(self, lane)),
        }
    }

    pub fn load(&mut self, inst: &Inst, access: Access) {
        let ty = self.type_of(inst.results[0]);
        if !ty.is_vector() {
            return self.load_scalar(inst.args[0], access);
        }
        match (inst.op, &inst.args[..]) {
            (_, &[base]) if ty.is_narrow() => {
                let place = self.address(base, access.offset);
                return self.emit([match access.element {
                    _ if width(access) as usize == ty.lane_bytes() => V128Load(place),
                    Element::I8 => V128Load8x8S(place),
                    _ => V128Load8x8U(place),
                }]);
            }
            (Op::LoadSplat(_), &[base]) if access.element == Element::I64 => {
                let place = self.address(base, access.offset);
                self.emit([V128Load64Splat(place)]);
            }
            (Op::LoadSplat(_), &[base]) => {
                let place = self.address(base, access.offset);
                self.emit([by_width(
                    access,
                    [V128Load8Splat(place), V128Load16Splat(place), V128Load32Splat(place)],
                )]);
            }
            (_, &[base]) => {
                let place = self.address(base, access.offset);
                self.emit([by_width(
                    access,
                    [V128Load32Zero(place), V128Load64Zero(place), V128Load(place)],
                )]);
            }
            (Op::LoadStrided(_), args) => self.load_lanes(access, None, |body, lane| {
                body.emit([body.get(args[0]), I32Const(access.offset), I32Add]);
                body.emit([body.get(args[1]), I32Const(lane), I32Mul, I32Add]);
                at(0)
            }),
            (_, args) => self.load_lanes(access, Some(args[1]), |body, lane| {
                body.address(args[0], access.offset + lane * width(access))
            }),
        }
        self.widen(access.element);
    }

    /// Engines know these shuffles as single instructions, which a shuffle of four rows at once is
    /// not.
    pub fn load_interleaved(&mut self, element: Element, bases: &[Value], offsets: [i32; 4]) {
        let size = element.bytes(ADDRESS_BYTES) as u8;
        let row = |body: &mut Self, row: usize| {
            let Some(&base) = bases.get(row) else { return body.emit([splat(0)]) };
            let place = body.address(base, offsets[row]);
            body.emit([if size == 1 { V128Load32Zero(place) } else { V128Load64Zero(place) }]);
        };
        let pair = |body: &mut Self, first: usize| {
            row(body, first);
            row(body, first + 1);
            body.emit([interleaving(size, false)]);
        };
        pair(self, 0);
        match (size, bases.len()) {
            (1, 2) => self.emit([I32x4ExtendLowI16x8U]),
            (1, _) => {
                pair(self, 2);
                self.emit([interleaving(2, false)]);
            }
            _ => {}
        }
    }

    fn load_lanes(
        &mut self,
        access: Access,
        count: Option<Value>,
        address: impl Fn(&mut Self, i32) -> MemArg,
    ) {
        let vector = self.locals.take(ValType::V128);
        self.emit([splat(0), LocalSet(vector)]);
        self.each_lane(count, |body, lane| {
            let memarg = address(body, lane.into());
            let loads = [
                V128Load8Lane { memarg, lane },
                V128Load16Lane { memarg, lane },
                V128Load32Lane { memarg, lane },
            ];
            body.emit([LocalGet(vector), by_width(access, loads), LocalSet(vector)]);
        });
        self.emit([LocalGet(vector)]);
        self.locals.release(vector);
    }

    fn widen(&mut self, element: Element) {
        match element {
            Element::I8 => self.emit([I16x8ExtendLowI8x16S, I32x4ExtendLowI16x8S]),
            Element::U8 => self.emit([I16x8ExtendLowI8x16U, I32x4ExtendLowI16x8U]),
            Element::I16 => self.emit([I32x4ExtendLowI16x8S]),
            Element::U16 | Element::F16 => self.emit([I32x4ExtendLowI16x8U]),
            _ => {}
        }
        if element == Element::F16 {
            self.widen_halves();
        }
    }

    fn load_scalar(&mut self, base: Value, access: Access) {
        let place = self.address(base, access.offset);
        self.emit([match access.element {
            Element::I8 => I32Load8S(place),
            Element::U8 => I32Load8U(place),
            Element::I16 => I32Load16S(place),
            Element::U16 | Element::F16 => I32Load16U(place),
            Element::I64 => I64Load(place),
            Element::F32 => F32Load(place),
            Element::F64 => F64Load(place),
            _ => I32Load(place),
        }]);
        if access.element == Element::F16 {
            self.emit([I32x4Splat]);
            self.widen_halves();
            self.emit([F32x4ExtractLane(0)]);
        }
    }

    pub fn store(&mut self, inst: &Inst, access: Access) {
        let (base, value) = (inst.args[0], inst.args[1]);
        if !self.type_of(value).is_vector() {
            return self.store_scalar(base, value, access);
        }
        if self.type_of(value).is_narrow() {
            let place = self.address(base, access.offset);
            return self.emit([self.get(value), V128Store(place)]);
        }
        let Some(&count) = inst.args.get(2) else {
            let (memarg, lane) = (self.address(base, access.offset), 0);
            self.narrow(value, access);
            let stores = [
                V128Store32Lane { memarg, lane },
                V128Store64Lane { memarg, lane },
                V128Store(memarg),
            ];
            return self.emit([by_width(access, stores)]);
        };
        let vector = self.locals.take(ValType::V128);
        self.narrow(value, access);
        self.emit([LocalSet(vector)]);
        self.each_lane(Some(count), |body, lane| {
            let memarg = body.address(base, access.offset + i32::from(lane) * width(access));
            let stores = [
                V128Store8Lane { memarg, lane },
                V128Store16Lane { memarg, lane },
                V128Store32Lane { memarg, lane },
            ];
            body.emit([LocalGet(vector), by_width(access, stores)]);
        });
        self.locals.release(vector);
    }

    fn narrow(&mut self, vector: Value, access: Access) {
        self.emit([self.get(vector)]);
        if access.element == Element::F16 {
            self.narrow_to_halves();
        }
        // The element can hold the value, so saturating changes nothing.
        match access.element {
            Element::I8 => self.emit([splat(0), I16x8NarrowI32x4S, splat(0), I8x16NarrowI16x8S]),
            Element::U8 => self.emit([splat(0), I16x8NarrowI32x4S, splat(0), I8x16NarrowI16x8U]),
            Element::I16 => self.emit([splat(0), I16x8NarrowI32x4S]),
            Element::U16 | Element::F16 => self.emit([splat(0), I16x8NarrowI32x4U]),
            _ => {}
        }
    }

    fn store_scalar(&mut self, base: Value, value: Value, access: Access) {
        let place = self.address(base, access.offset);
        self.emit([self.get(value)]);
        if access.element == Element::F16 {
            self.emit([F32x4Splat]);
            self.narrow_to_halves();
            self.emit([I32x4ExtractLane(0)]);
        }
        self.emit([match access.element {
            Element::I64 => I64Store(place),
            Element::F32 => F32Store(place),
            Element::F64 => F64Store(place),
            _ => by_width(access, [I32Store8(place), I32Store16(place), I32Store(place)]),
        }]);
    }

    pub fn atomic(&mut self, kind: Atomic, args: &[Value]) {
        let args: Vec<_> = args.iter().map(|&arg| self.get(arg)).collect();
        if self.unit.options.shared_memory {
            self.emit(args);
            return self.emit([match kind {
                Atomic::Load => I32AtomicLoad(WORD),
                Atomic::Store | Atomic::Publish => I32AtomicStore(WORD),
                Atomic::Add => I32AtomicRmwAdd(WORD),
                Atomic::CompareSwap => I32AtomicRmwCmpxchg(WORD),
            }]);
        }
        // There is one thread, so plain loads and stores will do.
        let arg = |position: usize| args[position].clone();
        let before = || vec![arg(0), I32Load(at(0))];
        let stored = |value: Vec<Instruction<'static>>| {
            [vec![arg(0)], value, vec![I32Store(at(0))]].concat()
        };
        self.emit(match kind {
            Atomic::Load => before(),
            Atomic::Store | Atomic::Publish => stored(vec![arg(1)]),
            Atomic::Add => [before(), stored([before(), vec![arg(1), I32Add]].concat())].concat(),
            Atomic::CompareSwap => {
                let after =
                    [vec![arg(2)], before(), before(), vec![arg(1), I32Eq, Select]].concat();
                [before(), stored(after)].concat()
            }
        });
    }
}
