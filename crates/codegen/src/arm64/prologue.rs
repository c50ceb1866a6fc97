//! Builds a function's frame, and takes it down. The preserved registers lie just below the frame
//! pointer.

use netkiln_module::{FrameChange, FrameRecord};

use super::encode::{Emitter, pair_offset};
use super::inst::Condition;
use super::opcode::control::{B_IF, RET, ahead};
use super::opcode::integer::{SUBS, with_immediate};
use super::opcode::memory::{LOAD, POP_LINKAGE, PUSH_LINKAGE, STP_DOUBLES, STP_INTEGERS};
use super::opcode::{FP, LR, RA, RD, RN, SCRATCH, SP, Transfer, ZR};
use crate::native::convention::WORD;
use crate::native::frame::{Frame, LINKAGE, PAGE, STACK_ALIGNMENT};

/// DWARF's number for `v0`.
const FIRST_VECTOR: u16 = 64;

/// One or two registers in 16 bytes, the first at the higher address.
struct Save<'a> {
    numbers: &'a [u8],
    is_vector: bool,
    /// From the frame pointer down to the 16 bytes.
    depth: usize,
}

fn saves(frame: &Frame) -> Vec<Save<'_>> {
    let integers = frame.saved.chunks(2).map(|numbers| (numbers, false));
    let all = integers.chain(frame.saved_vectors.chunks(2).map(|numbers| (numbers, true)));
    all.zip(1..)
        .map(|((numbers, is_vector), count)| Save {
            numbers,
            is_vector,
            depth: count * STACK_ALIGNMENT,
        })
        .collect()
}

impl Emitter<'_> {
    fn record(&mut self, change: FrameChange) {
        self.code.frame.push(FrameRecord { offset: self.code.bytes.len() as u32, change });
    }

    /// `direction` is `LOAD`, or 0 to store.
    fn move_saved(&mut self, save: &Save, direction: u32) {
        let (pair, single) = if save.is_vector {
            (STP_DOUBLES, Transfer::store_vector(8))
        } else {
            (STP_INTEGERS, Transfer::store_integer(8))
        };
        let (high, offset) = (u32::from(save.numbers[0]), -(save.depth as i64));
        match save.numbers.get(1) {
            Some(&low) => {
                let field =
                    pair_offset(offset, WORD as i64).expect("there are few preserved registers");
                self.word(
                    pair | direction | field | (u32::from(low) * RD) | (high * RA) | (FP * RN),
                );
            }
            None => self.transfer(
                Transfer { bits: single.bits | direction, ..single },
                high,
                FP,
                offset + WORD as i64,
            ),
        }
    }

    pub(super) fn enter(&mut self) {
        self.word(PUSH_LINKAGE);
        self.record(FrameChange::Base { register: SP as u16, above: LINKAGE as i32 });
        self.record(FrameChange::Saved { register: FP as u16, below: LINKAGE as i32 });
        self.record(FrameChange::Saved { register: LR as u16, below: WORD as i32 });
        self.add(FP, SP, 0);
        self.record(FrameChange::Base { register: FP as u16, above: LINKAGE as i32 });

        let saves = saves(self.frame);
        let bytes = saves.len() * STACK_ALIGNMENT + self.frame.bytes;
        if bytes >= PAGE {
            self.probe(bytes / PAGE);
        }
        if !bytes.is_multiple_of(PAGE) {
            self.add(SP, SP, -((bytes % PAGE) as i64));
        }
        for save in &saves {
            self.move_saved(save, 0);
            for (position, &number) in save.numbers.iter().enumerate() {
                let register = u16::from(number) + if save.is_vector { FIRST_VECTOR } else { 0 };
                self.record(FrameChange::Saved {
                    register,
                    below: (LINKAGE + save.depth - WORD + position * WORD) as i32,
                });
            }
        }
    }

    /// Grows the stack by pages and touches each, so that the frame cannot step over the guard
    /// page.
    fn probe(&mut self, pages: usize) {
        self.integer(SCRATCH, pages as i64, 4);
        self.add(SP, SP, -(PAGE as i64));
        self.transfer(Transfer::store_integer(8), ZR, SP, 0);
        self.word(with_immediate(SUBS, 1).expect("1 fits") | (SCRATCH * (RD | RN)));
        self.word(B_IF | Condition::NotEqual as u32 | ahead(-3));
    }

    pub(super) fn leave(&mut self) {
        let saves = saves(self.frame);
        saves.iter().for_each(|save| self.move_saved(save, LOAD));
        if saves.len() + self.frame.bytes > 0 {
            self.add(SP, FP, 0);
        }
        self.word(POP_LINKAGE);
        self.record(FrameChange::Base { register: SP as u16, above: 0 });
        self.word(RET);
    }
}
