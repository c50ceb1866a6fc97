//! Netkiln's machine code as plain data: sections, symbols and relocations.

#![forbid(unsafe_code)]

mod debug;

mod join;

use std::io;
use std::sync::Arc;

pub use debug::{DebugInfo, Name, Part, Routine};

/// The alignment that [`Module::text`] and [`Module::constants`] need.
pub const SECTION_ALIGNMENT: usize = 64;

/// What an import begins with if the user's program has it, and not the system.
pub const USER_IMPORT_PREFIX: &str = "netkiln_extern_";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Arm64,
}

/// Bytes that are produced as they are written, because there may be too many to hold.
pub trait Blob: Send + Sync {
    fn size(&self) -> u64;

    /// Writes exactly [`size`](Blob::size) bytes.
    fn write_to(&self, out: &mut dyn io::Write) -> io::Result<()>;
}

impl Blob for Vec<u8> {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn write_to(&self, out: &mut dyn io::Write) -> io::Result<()> {
        out.write_all(self)
    }
}

/// Position-independent code, and all that it refers to. None of it is writable.
#[derive(Clone)]
pub struct Module {
    pub architecture: Architecture,
    pub text: Vec<u8>,
    pub constants: Vec<u8>,
    /// In the order of their offsets, which is also that of the program's functions.
    pub functions: Vec<Function>,
    /// The named parts of `constants`.
    pub data: Vec<Data>,
    /// The names of C functions.
    pub imports: Vec<String>,
    /// In the order of their offsets.
    pub relocations: Vec<Relocation>,
    /// Placed on a page boundary after all else, so that code reaches their start whatever their
    /// size.
    pub weights: Option<Arc<dyn Blob>>,
    /// Written as DWARF.
    pub debug: Option<DebugInfo>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub name: String,
    pub exported: bool,
    /// In [`Module::text`].
    pub offset: u32,
    pub size: u32,
    pub frame: Vec<FrameRecord>,
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data {
    pub name: String,
    /// In [`Module::constants`].
    pub offset: u32,
    pub size: u32,
}

/// The code from `offset` in a function up to its next record came from the source node `origin`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    pub offset: u32,
    pub origin: u32,
}

/// What an unwinder must know from `offset` in a function onwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameRecord {
    pub offset: u32,
    pub change: FrameChange,
}

/// Registers have their DWARF numbers. The frame's base is the caller's stack pointer before the
/// call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameChange {
    /// The base is this far above the address in `register`.
    Base { register: u16, above: i32 },
    /// The caller's `register` is kept this far below the base.
    Saved { register: u16, below: i32 },
    /// An instruction of a Windows prologue has just ended. Code for Windows has these records and
    /// no others.
    Prologue(PrologueStep),
}

/// The x86-64 prologue on Windows, a step for each unwind code. Registers have their hardware
/// numbers.
///
/// It is `push rbp`, a `push` for each other preserved register, `sub rsp, bytes` (unless that is
/// 0), `mov rbp, rsp`, and `movaps [rbp+offset], xmm` for each preserved vector register. It ends
/// at the last record, within 255 bytes. The body then probes and allocates the rest of the frame
/// as `alloca` would, which needs no code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrologueStep {
    /// `UWOP_PUSH_NONVOL`.
    Push { register: u8 },
    /// `UWOP_ALLOC_SMALL` up to 128 bytes, and `UWOP_ALLOC_LARGE` for the most there can be, 168.
    Allocate { bytes: u8 },
    /// `UWOP_SET_FPREG`: the frame register is `rbp`, and the frame offset 0.
    SetFramePointer,
    /// `UWOP_SAVE_XMM128`, at a multiple of 16 bytes above `rbp`.
    SaveVector { register: u8, offset: u8 },
}

/// A field at `offset` in [`Module::text`] that refers to `addend` bytes past `place`. The field
/// holds zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relocation {
    pub offset: u32,
    pub kind: RelocationKind,
    pub place: Place,
    pub addend: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelocationKind {
    /// The signed 32-bit distance from the field itself.
    Relative32,
    /// In an `adrp`: the distance from the instruction's 4 KB page to the target's.
    Page21,
    /// In an `add`: the target's low 12 bits. Never to an import's slot.
    PageOffset12,
    /// In a 64-bit `ldr`: the target's low 12 bits, over 8. Only to an import's slot.
    PageOffset12Load64,
    /// In a `bl`: the distance from the instruction, over 4. Only to a function.
    Branch26,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Function(u32),
    /// The word in which the loader puts an import's address.
    ImportSlot(u32),
    Constants,
    Weights,
}
