//! From allocated instructions to words. Offsets and constants of any size are made to fit here.

use indexmap::IndexSet;
use netkiln_kernel::Global;
use netkiln_module::RelocationKind;
use regalloc2::{Allocation, RegClass};

use super::inst::{Address, Base, Instruction, Word};
use super::integer::wide;
use super::opcode::control::{B, B_IF, BL, BLR, NOP, ahead};
use super::opcode::integer::{
    ADD, ADD_EXTENDED, ADD_IMMEDIATE, ADRP, MOV, MOVK, MOVN, MOVZ, WIDE, with_immediate,
};
use super::opcode::memory::{INDEXED, LOAD, SCALED_INDEX, SCALED_OFFSET, STP_VECTORS};
use super::opcode::{FP, RA, RD, RM, RN, SCRATCH, SP, TABLE, Transfer, lanes};
use super::{Arm64, VECTOR};
use crate::native::assemble::{Encoded, Reference, Symbol};
use crate::native::blocks::{Action, Blocks};
use crate::native::emit::Emit;
use crate::native::frame::{Frame, LINKAGE};
use crate::native::layout::{Jump, Jumps};

/// What the 12-bit immediate of an addition cannot reach.
const IMMEDIATE_LIMIT: i64 = 1 << 12;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    transfer: Transfer,
    base: u32,
    offset: i64,
}

pub struct Emitter<'a> {
    pub code: Encoded,
    pub frame: &'a Frame,
    constants: IndexSet<[u32; 4]>,
    /// The last word's place and register, if it moved a whole vector and so could become half of a
    /// pair.
    unpaired: Option<(Place, u32)>,
}

fn number(allocation: Allocation) -> u32 {
    allocation.as_reg().expect("the operand asked for a register").hw_enc() as u32
}

/// The 7-bit offset of a pair of registers of this size, if it fits.
pub fn pair_offset(offset: i64, bytes: i64) -> Option<u32> {
    (offset % bytes == 0 && (-64..64).contains(&(offset / bytes)))
        .then_some(((offset / bytes) as u32 & 0x7f) << 15)
}

/// The offset's field in a transfer, if it fits.
fn offset_field(offset: i64, bytes: u8) -> Option<u32> {
    let units = offset / i64::from(bytes);
    match offset {
        0.. if offset % i64::from(bytes) == 0 && units < IMMEDIATE_LIMIT => {
            Some(SCALED_OFFSET | (units as u32) << 10)
        }
        -256..256 => Some((offset as u32 & 0x1ff) << 12),
        _ => None,
    }
}

impl Emit<Arm64> for Emitter<'_> {
    fn boundary(&mut self) -> usize {
        self.unpaired = None;
        self.code.bytes.len()
    }

    fn prologue(&mut self) -> Result<(), String> {
        self.enter();
        self.find_table();
        Ok(())
    }

    fn copy(&mut self, class: RegClass, from: Allocation, to: Allocation) -> Result<(), String> {
        let (load, store) = match class {
            RegClass::Int => (Transfer::load_integer(8), Transfer::store_integer(8)),
            _ => (Transfer::load_vector(VECTOR), Transfer::store_vector(VECTOR)),
        };
        match (from.as_stack(), to.as_stack()) {
            (Some(slot), _) => self.transfer(load, number(to), SP, self.frame.spill(slot) as i64),
            (_, Some(slot)) => {
                self.transfer(store, number(from), SP, self.frame.spill(slot) as i64)
            }
            _ if class == RegClass::Int => {
                self.word(MOV | WIDE | (number(to) * RD) | (number(from) * RM))
            }
            _ => self.word(lanes::ORR | (number(to) * RD) | (number(from) * (RN | RM))),
        }
        Ok(())
    }

    fn instruction(
        &mut self,
        instruction: &Instruction,
        allocations: &[Allocation],
    ) -> Result<(), String> {
        let mut registers = allocations.iter().copied().map(number);
        let mut next = || registers.next().expect("each operand has an allocation");
        match *instruction {
            Instruction::Word(word) => self.fill(word, allocations),
            Instruction::Sequence(words) => {
                words.iter().for_each(|&word| self.fill(word, allocations))
            }
            Instruction::Transfer(
                transfer,
                Address { base: Base::Indexed { is_scaled, .. }, .. },
            ) => {
                let scale = if is_scaled { SCALED_INDEX } else { 0 };
                self.fill(
                    Word { bits: transfer.bits | INDEXED | scale, fields: [RN, RM, RD, 0] },
                    allocations,
                );
            }
            Instruction::Transfer(transfer, address) => {
                let (base, offset) = self.resolve(address, next);
                // A prefetch has no register, and 0 there asks for the first level of the cache.
                self.transfer(transfer, registers.next().unwrap_or(0), base, offset);
            }
            Instruction::AddressOf(address) => {
                let (base, offset) = self.resolve(address, &mut next);
                self.add(next(), base, offset);
            }
            Instruction::Integer { value, bytes } => self.integer(next(), value, bytes),
            Instruction::Constant(lanes) => {
                let position =
                    self.constants.get_index_of(&lanes).expect("`new` found every constant");
                self.transfer(
                    Transfer::load_vector(VECTOR),
                    next(),
                    TABLE,
                    position as i64 * i64::from(VECTOR),
                );
            }
            Instruction::Symbol(symbol) => self.symbol(next(), symbol),
            Instruction::Call(callee) => {
                match callee {
                    Some(function) => {
                        self.relocated(BL, RelocationKind::Branch26, Symbol::Global(function))
                    }
                    None => self.word(BLR | (next() * RN)),
                }
                self.find_table();
            }
        }
        Ok(())
    }

    fn epilogue(&mut self) -> Result<(), String> {
        self.leave();
        Ok(())
    }

    fn finish(self) -> Encoded {
        Encoded {
            table: self.constants.iter().flatten().flat_map(|lane| lane.to_le_bytes()).collect(),
            ..self.code
        }
    }
}

impl<'a> Emitter<'a> {
    pub fn new(blocks: &Blocks<Arm64>, frame: &'a Frame) -> Self {
        let constants = blocks.steps.iter().filter_map(|step| match step.action {
            Action::Inst(Instruction::Constant(lanes)) => Some(lanes),
            _ => None,
        });
        Emitter { code: Encoded::default(), frame, constants: constants.collect(), unpaired: None }
    }

    pub fn word(&mut self, bits: u32) {
        self.unpaired = None;
        self.code.bytes.extend(bits.to_le_bytes());
    }

    fn fill(&mut self, Word { bits, fields }: Word, allocations: &[Allocation]) {
        self.word(
            allocations
                .iter()
                .zip(fields)
                .fold(bits, |bits, (&place, field)| bits | (number(place) * field)),
        );
    }

    fn relocated(&mut self, bits: u32, kind: RelocationKind, symbol: Symbol) {
        self.code.references.push(Reference {
            offset: self.code.bytes.len(),
            kind,
            symbol,
            addend: 0,
        });
        self.word(bits);
    }

    fn symbol(&mut self, to: u32, symbol: Symbol) {
        self.relocated(ADRP | (to * RD), RelocationKind::Page21, symbol);
        let (bits, kind) = match symbol {
            Symbol::Global(Global::Import(_)) | Symbol::Libc(_) => {
                (Transfer::load_integer(8).bits | SCALED_OFFSET, RelocationKind::PageOffset12Load64)
            }
            _ => (ADD_IMMEDIATE | WIDE, RelocationKind::PageOffset12),
        };
        self.relocated(bits | (to * (RD | RN)), kind, symbol);
    }

    fn find_table(&mut self) {
        if !self.constants.is_empty() {
            self.symbol(TABLE, Symbol::Table);
        }
    }

    /// Starts from all zeros or all ones, whichever leaves fewer 16-bit parts to set.
    pub fn integer(&mut self, to: u32, value: i64, bytes: u8) {
        let parts =
            (0..u32::from(bytes) / 2).map(|position| (position, (value >> (16 * position)) as u16));
        let differing = |filler: u16| parts.clone().filter(move |part| part.1 != filler);
        let (opcode, filler) =
            if differing(!0).count() < differing(0).count() { (MOVN, !0) } else { (MOVZ, 0) };
        let encode = |opcode: u32, position: u32, part: u16| {
            opcode | wide(bytes) | position << 21 | u32::from(part) << 5 | to
        };
        let mut parts = differing(filler);
        let (position, part) = parts.next().unwrap_or((0, filler));
        self.word(encode(opcode, position, part ^ filler));
        parts.for_each(|(position, part)| self.word(encode(MOVK, position, part)));
    }

    /// Either register can be the stack pointer.
    pub fn add(&mut self, to: u32, base: u32, offset: i64) {
        if let Some(bits) = with_immediate(ADD | WIDE, offset) {
            return self.word(bits | (to * RD) | (base * RN));
        }
        self.integer(SCRATCH, offset, 8);
        self.word(ADD_EXTENDED | (to * RD) | (base * RN) | (SCRATCH * RM));
    }

    fn resolve(&self, address: Address, register: impl FnOnce() -> u32) -> (u32, i64) {
        let (base, start) = match address.base {
            Base::Reg(_) => (register(), 0),
            Base::Locals => (SP, self.frame.locals),
            Base::Outgoing => (SP, 0),
            Base::Incoming => (FP, LINKAGE),
            Base::Indexed { .. } => unreachable!("only a transfer has an index"),
        };
        (base, address.offset.wrapping_add(start as i64))
    }

    pub fn transfer(&mut self, transfer: Transfer, register: u32, base: u32, offset: i64) {
        let place = Place { transfer, base, offset };
        if let Some(pair) = self.pair(place, register) {
            self.code.bytes.truncate(self.code.bytes.len() - 4);
            return self.word(pair);
        }
        let bits = transfer.bits | (register * RD);
        if let Some(field) = offset_field(offset, transfer.bytes) {
            self.word(bits | field | (base * RN));
            self.unpaired = (transfer.bytes == VECTOR).then_some((place, register));
            return;
        }
        let low = offset.rem_euclid(IMMEDIATE_LIMIT);
        if let (Some(add), Some(field)) =
            (with_immediate(ADD | WIDE, offset - low), offset_field(low, transfer.bytes))
        {
            self.word(add | (SCRATCH * RD) | (base * RN));
            self.word(bits | field | (SCRATCH * RN));
        } else {
            self.integer(SCRATCH, offset, 8);
            self.word(bits | INDEXED | (base * RN) | (SCRATCH * RM));
        }
    }

    /// One word that does both the last transfer and this one.
    fn pair(&self, place: Place, register: u32) -> Option<u32> {
        let (last, first) = self.unpaired?;
        let follows =
            place == Place { offset: last.offset + i64::from(VECTOR), ..last } && register != first;
        let field = pair_offset(last.offset, VECTOR.into()).filter(|_| follows)?;
        Some(
            STP_VECTORS
                | place.transfer.bits & LOAD
                | field
                | (first * RD)
                | (register * RA)
                | (place.base * RN),
        )
    }
}

/// A long conditional jump is a short one around an unconditional one, which reaches 128 MB.
impl Jumps for Emitter<'_> {
    fn size(jump: Jump) -> usize {
        if jump.is_long && jump.condition.is_some() { 8 } else { 4 }
    }

    fn short_jump_reaches(distance: i64) -> bool {
        distance.abs() < 1 << 20
    }

    fn jump(bytes: &mut Vec<u8>, jump: Jump, distance: i64) {
        let always = |instructions: i64| B | instructions as u32 & 0x3ff_ffff;
        let words: &[u32] = match jump.condition.map(u32::from) {
            None => &[always(distance / 4)],
            Some(condition) if jump.is_long => {
                &[B_IF | (condition ^ 1) | ahead(2), always(distance / 4 - 1)]
            }
            Some(condition) => &[B_IF | condition | ahead(distance / 4)],
        };
        bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    }

    fn pad(bytes: &mut Vec<u8>, length: usize) {
        while bytes.len() < length {
            bytes.extend(NOP.to_le_bytes());
        }
    }
}
