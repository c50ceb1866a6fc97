//! What a library asks of a GPU, as plain data.
//!
//! Whatever may depend on a context or a call is a [`Slot`]: one of a table of 64-bit values, which
//! the library's own code writes before it gives a command.

use std::ops::Range;

/// A position in the table of values.
pub type Slot = usize;

/// Allocates the heaps and uploads the constants. It does nothing the second time.
pub const LOAD: usize = 0;

/// The command of the first batch. The others follow it.
pub const FIRST_BATCH: usize = 1;

/// A dispatch's workgroups are laid out in rows of this many, since no axis need take more than
/// 65,535.
pub const GROUPS_IN_ROW: usize = 1 << 15;

/// The most 32-bit words that a dispatch passes to its shader. Every Vulkan device takes these as
/// push constants.
pub const MAX_WORDS: usize = 32;

/// The most invocations in a workgroup.
pub const MAX_INVOCATIONS: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Manifest {
    /// What the table holds at first.
    pub values: Vec<i64>,
    pub shaders: Vec<Shader>,
    /// The bytes of each block of the device's memory.
    pub heaps: Vec<Slot>,
    pub constants: Vec<Transfer>,
    pub batches: Vec<Batch>,
    /// Whether a software renderer will do where there is no GPU and the caller names none.
    pub takes_software: bool,
}

#[derive(Clone, Debug)]
pub struct Shader {
    /// The first whose needs the device meets is used. The last has none.
    pub variants: Vec<Variant>,
    /// For each storage buffer, whether it is declared as writable.
    pub bindings: Vec<bool>,
}

#[derive(Clone, Debug)]
pub struct Variant {
    pub need: Need,
    /// SPIR-V or WGSL.
    pub code: Vec<u8>,
}

/// What a shader needs that not every device has. Each is one bit of a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Need {
    Nothing = 0,
    /// Arithmetic across a subgroup.
    Subgroups = 1,
    /// Cooperative products of 8×8 halves, summed in single precision.
    Matrices8 = 2,
    /// The same of 16×16.
    Matrices16 = 4,
}

impl Need {
    pub fn is_of_matrices(self) -> bool {
        matches!(self, Need::Matrices8 | Need::Matrices16)
    }
}

/// The room that a tensor has on the device.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub heap: usize,
    pub offset: Slot,
    pub bytes: Slot,
}

/// A copy between the host and the start of a region.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub address: Slot,
    pub region: Region,
    pub bytes: Slot,
}

#[derive(Clone, Debug)]
pub struct Dispatch {
    pub shader: usize,
    pub regions: Vec<Region>,
    /// What the shader is passed, as positions of 32-bit words in the table.
    pub words: Vec<usize>,
    /// With none, it is skipped.
    pub groups: Slot,
    /// Whether it waits for those before it. Otherwise it may overlap them, back to one that does.
    pub begins_wave: bool,
}

/// One submission: its uploads, then its dispatches in order, then its downloads.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub uploads: Vec<Transfer>,
    pub dispatches: Vec<Dispatch>,
    pub downloads: Vec<Transfer>,
    /// It is recorded again whenever one of these has changed.
    pub sizes: Range<Slot>,
}
