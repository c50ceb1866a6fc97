//! A function's stack frame. From the stack pointer up: outgoing arguments, spills, locals, saved
//! registers.

use netkiln_kernel::{Features, Machine, System};
use regalloc2::{Edit, Output, PRegSet, SpillSlot};

use super::convention::{Convention, WORD, integer, vector};
/// Vectors in a frame that is aligned to this never straddle cache lines.
const CACHE_LINE: usize = 64;
pub const STACK_ALIGNMENT: usize = 16;
/// The smallest guard below a stack.
pub const PAGE: usize = 4096;
/// The return address and the caller's frame pointer lie at the top of each frame.
pub const LINKAGE: usize = 16;
const LARGEST_FRAME: usize = 1 << 29;

/// What instruction selection asks of the frame.
#[derive(Default)]
pub struct Needs {
    pub outgoing_bytes: usize,
    local_bytes: usize,
    /// The width of the function's vectors, if it has any.
    pub vector_bytes: Option<u8>,
}

impl Needs {
    /// Reserves a local, and gives its offset among the locals.
    pub fn local(&mut self, bytes: usize) -> usize {
        let offset = self
            .local_bytes
            .next_multiple_of(bytes.next_power_of_two().clamp(STACK_ALIGNMENT, CACHE_LINE));
        self.local_bytes = offset + bytes;
        offset
    }
}

pub struct Frame {
    /// The preserved registers that the function changes.
    pub saved: Vec<u8>,
    pub saved_vectors: Vec<u8>,
    /// The size below the saved registers, a multiple of `alignment`.
    pub bytes: usize,
    pub alignment: usize,
    pub locals: usize,
    spills: usize,
    pub vector_bytes: Option<u8>,
    pub system: System,
    pub features: Features,
}

impl Frame {
    pub fn new(
        needs: &Needs,
        allocation: &Output,
        convention: &Convention,
        machine: &Machine,
    ) -> Result<Frame, String> {
        let moved = allocation.edits.iter().map(|(_, Edit::Move { to, .. })| to);
        let used: PRegSet =
            allocation.allocs.iter().chain(moved).filter_map(|place| place.as_reg()).collect();
        let saved = convention
            .preserved
            .iter()
            .copied()
            .filter(|&number| used.contains(integer(number)))
            .collect();
        let saved_vectors = convention
            .preserved_vectors
            .clone()
            .filter(|&number| used.contains(vector(number)))
            .collect();

        let may_hold_vectors =
            needs.vector_bytes.is_some() && allocation.num_spillslots + needs.local_bytes > 0;
        let alignment = if may_hold_vectors { CACHE_LINE } else { STACK_ALIGNMENT };
        let spills = needs.outgoing_bytes.next_multiple_of(alignment);
        let locals = (spills + allocation.num_spillslots * WORD).next_multiple_of(alignment);
        let bytes = (locals + needs.local_bytes).next_multiple_of(alignment);
        if bytes > LARGEST_FRAME {
            return Err(format!(
                "its stack frame takes {bytes} bytes, and the limit is {LARGEST_FRAME}"
            ));
        }
        Ok(Frame {
            saved,
            saved_vectors,
            bytes,
            alignment,
            locals,
            spills,
            vector_bytes: needs.vector_bytes,
            system: machine.system,
            features: machine.features,
        })
    }

    /// A slot's offset from the stack pointer.
    pub fn spill(&self, slot: SpillSlot) -> usize {
        self.spills + slot.index() * WORD
    }
}
