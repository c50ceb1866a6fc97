//! The tables by which Windows gets past our functions, for exceptions, debuggers and profilers.

use netkiln_module::{FrameChange, Function, Module, PrologueStep};

use crate::record::{padded, record};

const VERSION: u8 = 1;
const RBP: u8 = 5;
const LARGEST_SMALL_ALLOCATION: u8 = 128;

// Operations.
const PUSH: u8 = 0;
const ALLOCATE_LARGE: u8 = 1;
const ALLOCATE_SMALL: u8 = 2;
const SET_FRAME_POINTER: u8 = 3;
const SAVE_VECTOR: u8 = 8;

pub struct Unwinding {
    /// The contents of `.xdata`.
    pub codes: Vec<u8>,
    /// Each function's start and end in the text, and the offset of its codes.
    rows: Vec<[u32; 3]>,
}

impl Unwinding {
    pub fn new(module: &Module) -> Unwinding {
        let (mut codes, mut rows) = (Vec::new(), Vec::new());
        for function in &module.functions {
            rows.push([function.offset, function.offset + function.size, codes.len() as u32]);
            codes.extend(describe(function));
        }
        Unwinding { codes, rows }
    }

    /// The contents of `.pdata`, given the addresses of the text and the codes.
    pub fn table(&self, text: u32, codes: u32) -> Vec<u8> {
        self.rows
            .iter()
            .flat_map(|[start, end, offset]| record![text + start, text + end, codes + offset])
            .collect()
    }
}

/// The steps of the prologue, last first.
fn describe(function: &Function) -> Vec<u8> {
    let (mut codes, mut prologue_bytes, mut frame_register) = (Vec::new(), 0, 0);
    for record in function.frame.iter().rev() {
        let FrameChange::Prologue(step) = record.change else { continue };
        let end = record.offset as u8;
        let code = |operation: u8, detail: u8| [end, detail << 4 | operation];
        prologue_bytes = end.max(prologue_bytes);
        codes.extend(match step {
            PrologueStep::Push { register } => record![code(PUSH, register)],
            PrologueStep::Allocate { bytes: bytes @ ..=LARGEST_SMALL_ALLOCATION } => {
                record![code(ALLOCATE_SMALL, bytes / 8 - 1)]
            }
            PrologueStep::Allocate { bytes } => {
                record![code(ALLOCATE_LARGE, 0), u16::from(bytes / 8)]
            }
            PrologueStep::SetFramePointer => {
                frame_register = RBP;
                record![code(SET_FRAME_POINTER, 0)]
            }
            PrologueStep::SaveVector { register, offset } => {
                record![code(SAVE_VECTOR, register), u16::from(offset / 16)]
            }
        });
    }
    padded(record![VERSION, prologue_bytes, (codes.len() / 2) as u8, frame_register, codes], 4)
}
