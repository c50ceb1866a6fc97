//! Builds a function's frame, and takes it down.
//!
//! `rbp` points at the caller's `rbp`, except on Windows, whose unwinder wants it below all the
//! saved registers.

use iced_x86::{Mnemonic, Register};
use netkiln_kernel::System;
use netkiln_module::{FrameChange, FrameRecord, PrologueStep};

use super::XMM;
use super::assembler::{Memory, Operand, register};
use super::encode::Emitter;
use super::inst::Condition;
use crate::native::convention::WORD;
use crate::native::frame::{LINKAGE, PAGE, STACK_ALIGNMENT};
use crate::native::layout::{Jump, Jumps};

const RETURN: u8 = 0xc3;
const STACK_POINTER: u8 = 4;
const FRAME_POINTER: u8 = 5;
const RSP: Operand = Operand::Register(Register::RSP);
const RBP: Operand = Operand::Register(Register::RBP);

fn dwarf_number(hardware: u8) -> u16 {
    [0, 2, 1, 3, 7, 6, 4, 5].get(usize::from(hardware)).copied().unwrap_or(hardware.into())
}

fn whole(number: u8) -> Operand {
    Operand::Register(register(number.into(), 8))
}

/// A preserved vector register, and where it is kept.
fn vector_save(position: u8, number: u8) -> [Operand; 2] {
    let slot = Memory::new(Register::RBP, (position * XMM).into(), XMM);
    [Operand::Register(register(number.into(), XMM)), Operand::Memory(slot)]
}

impl Emitter<'_> {
    fn record(&mut self, change: FrameChange) {
        self.records.push(FrameRecord { offset: self.assembler.bytes.len() as u32, change });
    }

    fn is_windows(&self) -> bool {
        self.frame.system == System::Windows
    }

    fn pushed_bytes(&self) -> usize {
        self.frame.saved.len() * WORD
    }

    /// The offset from `rbp` of the last register that was pushed.
    fn last_pushed(&self) -> i64 {
        let saves = self.frame.saved_vectors.len() * usize::from(XMM)
            + self.pushed_bytes() % STACK_ALIGNMENT;
        if self.is_windows() { saves as i64 } else { -(self.pushed_bytes() as i64) }
    }

    /// The offset from `rbp` of the stack arguments.
    pub(super) fn incoming(&self) -> usize {
        (self.last_pushed() + (self.pushed_bytes() + LINKAGE) as i64) as usize
    }

    pub(super) fn enter(&mut self) -> Result<(), String> {
        let mut bytes = self.frame.bytes;
        if self.is_windows() { self.save_for_windows() } else { self.save() }?;
        if self.frame.alignment > STACK_ALIGNMENT {
            self.assembler
                .emit(Mnemonic::And, &[RSP, Operand::Immediate(-(self.frame.alignment as i64))])?;
        } else if !self.is_windows() {
            bytes += self.pushed_bytes() % STACK_ALIGNMENT;
        }
        // Alignment and the next call's return address also move the stack pointer, so half a page
        // is left for them.
        if bytes > PAGE / 2 {
            self.probe(bytes / (PAGE / 2))?;
            bytes %= PAGE / 2;
        }
        if bytes > 0 {
            self.assembler.emit(Mnemonic::Sub, &[RSP, Operand::Immediate(bytes as i64)])?;
        }
        Ok(())
    }

    fn save(&mut self) -> Result<(), String> {
        let (linkage, frame_pointer) = (LINKAGE as i32, dwarf_number(FRAME_POINTER));
        self.assembler.emit(Mnemonic::Push, &[RBP])?;
        self.record(FrameChange::Base { register: dwarf_number(STACK_POINTER), above: linkage });
        self.record(FrameChange::Saved { register: frame_pointer, below: linkage });
        self.assembler.emit(Mnemonic::Mov, &[RBP, RSP])?;
        self.record(FrameChange::Base { register: frame_pointer, above: linkage });
        for (pushed, &number) in (1..).zip(&self.frame.saved) {
            self.assembler.emit(Mnemonic::Push, &[whole(number)])?;
            self.record(FrameChange::Saved {
                register: dwarf_number(number),
                below: linkage + pushed * WORD as i32,
            });
        }
        Ok(())
    }

    fn save_for_windows(&mut self) -> Result<(), String> {
        for &register in [FRAME_POINTER].iter().chain(&self.frame.saved) {
            self.assembler.emit(Mnemonic::Push, &[whole(register)])?;
            self.record(FrameChange::Prologue(PrologueStep::Push { register }));
        }
        let bytes = self.last_pushed();
        if bytes > 0 {
            self.assembler.emit(Mnemonic::Sub, &[RSP, Operand::Immediate(bytes)])?;
            self.record(FrameChange::Prologue(PrologueStep::Allocate { bytes: bytes as u8 }));
        }
        self.assembler.emit(Mnemonic::Mov, &[RBP, RSP])?;
        self.record(FrameChange::Prologue(PrologueStep::SetFramePointer));
        for (position, &register) in (0..).zip(&self.frame.saved_vectors) {
            let [vector, slot] = vector_save(position, register);
            self.assembler.emit(Mnemonic::Movaps, &[slot, vector])?;
            self.record(FrameChange::Prologue(PrologueStep::SaveVector {
                register,
                offset: position * XMM,
            }));
        }
        Ok(())
    }

    /// Grows the stack by half pages and touches each, so that the frame cannot step over the guard
    /// page.
    fn probe(&mut self, half_pages: usize) -> Result<(), String> {
        let counter = Operand::Register(Register::EAX);
        self.assembler.emit(Mnemonic::Mov, &[counter, Operand::Immediate(half_pages as i64)])?;
        let top = self.assembler.bytes.len();
        self.assembler.emit(Mnemonic::Sub, &[RSP, Operand::Immediate(PAGE as i64 / 2)])?;
        self.assembler
            .emit(Mnemonic::Mov, &[Operand::Memory(Memory::new(Register::RSP, 0, 4)), counter])?;
        self.assembler.emit(Mnemonic::Dec, &[counter])?;
        let again = Jump { condition: Some(Condition::NotEqual.into()), is_long: false };
        let distance = top as i64 - self.assembler.bytes.len() as i64;
        Self::jump(&mut self.assembler.bytes, again, distance);
        Ok(())
    }

    pub(super) fn leave(&mut self) -> Result<(), String> {
        for (position, &number) in (0..).zip(&self.frame.saved_vectors) {
            self.assembler.emit(Mnemonic::Movaps, &vector_save(position, number))?;
        }
        // Windows knows an epilogue by its form, which starts with this.
        if self.is_windows() || self.frame.bytes > 0 || self.frame.saved.len() % 2 == 1 {
            let last_pushed = Memory::new(Register::RBP, self.last_pushed(), 0);
            self.assembler.emit(Mnemonic::Lea, &[RSP, Operand::Memory(last_pushed)])?;
        }
        for &number in self.frame.saved.iter().rev().chain(&[FRAME_POINTER]) {
            self.assembler.emit(Mnemonic::Pop, &[whole(number)])?;
        }
        if !self.is_windows() {
            self.record(FrameChange::Base {
                register: dwarf_number(STACK_POINTER),
                above: WORD as i32,
            });
        }
        self.assembler.bytes.push(RETURN);
        Ok(())
    }
}
