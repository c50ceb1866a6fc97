//! Lets a layer write its result over an input that nothing needs afterwards.
//!
//! A layer that goes down an image row by row has no more use for the rows above its window. So its
//! result can begin a few rows below the input in memory, or, if it goes upwards, a few above.

use netkiln_graph::Dim;
use netkiln_plan::affine::typical_count;
use netkiln_plan::{
    ALIGNMENT, BufferId, Memory, Operand, Overlap, Plan, Result, Role, Task, WeightStore,
};

use super::users::Users;
use crate::chain;
use crate::kernel::{Job, Kernel, Work};

/// A block has at least this many results, beside which it costs little to start.
const MIN_RESULTS: usize = 256;

/// A step that can work in place, if it takes `block` coordinates of `axis` at a time.
pub struct InPlace {
    pub step: usize,
    pub overlap: Overlap,
    axis: usize,
    block: usize,
}

impl InPlace {
    /// The most bytes that its two buffers can share.
    pub fn saving(&self, users: &Users) -> usize {
        let Overlap { written, read, below, above } = self.overlap;
        let (written, read) = (users.bytes[written.0], users.bytes[read.0]);
        written.saturating_sub(below).min(read).max(read.saturating_sub(above).min(written))
    }
}

/// Places the buffers, and has each kernel whose buffers then overlap go the way that is safe.
pub fn lay_out(plan: &mut Plan<Job>, weights: &mut WeightStore) -> Result<Memory> {
    let users = Users::of(plan);
    let found = find(plan, &users);
    let overlaps = Vec::from_iter(found.iter().map(|one| one.overlap));
    let memory = Memory::overlapping(plan, weights, &overlaps)?;
    for InPlace { step, overlap, axis, block } in found {
        let place =
            |BufferId(id)| memory.typical_offsets[id]..memory.typical_offsets[id] + users.bytes[id];
        let (written, read) = (place(overlap.written), place(overlap.read));
        if written.start < read.end && read.start < written.end {
            chain::block_by_block(&mut plan.steps[step], axis, block, written.start > read.start);
        }
    }
    Ok(memory)
}

/// For each step, the one of its inputs that it saves most by overwriting.
pub fn find(plan: &Plan<Job>, users: &Users) -> Vec<InPlace> {
    let best = |step: usize| {
        let kernel = plan.steps[step].task()?.kernel()?;
        let (written, axis) = (kernel.store.target().buffer, leading_axis(kernel)?);
        users.steps[written.0].first().filter(|&&first| first == step)?;
        let block = MIN_RESULTS.div_ceil(typical_count(&kernel.shape[axis + 1..]));
        let dying = users.buffers[step]
            .iter()
            .filter(|&&id| id != written.0 && users.steps[id].last() == Some(&step));
        let overlaps = dying.filter_map(|&id| overlap(kernel, BufferId(id), axis, block));
        overlaps
            .map(|overlap| InPlace { step, overlap, axis, block })
            .max_by_key(|one| one.saving(users))
    };
    (0..plan.steps.len()).filter_map(best).collect()
}

/// The first axis with several coordinates, if the kernel can be cut along it.
fn leading_axis(kernel: &Kernel) -> Option<usize> {
    let extents: Vec<usize> = kernel.shape.iter().map(Dim::as_usize).collect::<Option<_>>()?;
    let free = match kernel.work {
        Work::Map => extents.len(),
        Work::Contraction(_) => extents.len() - 1,
        // The image, and the rows if there are columns too.
        Work::Window(_) => (extents.len() - 2).min(2),
        _ => 0,
    };
    extents[..free].iter().position(|&extent| extent > 1)
}

fn overlap(kernel: &Kernel, read: BufferId, axis: usize, block: usize) -> Option<Overlap> {
    let target = Operand { role: Role::Target, view: kernel.store.target() };
    if kernel.reads_indirectly(|id| id == read)
        || kernel.reads_indirectly(|id| id == target.view.buffer)
    {
        return None;
    }
    let (mut below, mut above) = (1, 1);
    // Both distances are linear in the block's start, and so are greatest at one end.
    for start in [0, kernel.shape[axis].as_const()? - 1] {
        let stored = touched(kernel, target, axis, (start, block as i64))?;
        for operand in kernel.operands().into_iter().filter(|operand| operand.view.buffer == read) {
            let loaded = touched(kernel, operand, axis, (start, block as i64))?;
            (below, above) =
                (below.max(stored.end - loaded.start), above.max(loaded.end - stored.start));
        }
    }
    let [below, above] = [below, above].map(|bytes| (bytes as usize).next_multiple_of(ALIGNMENT));
    Some(Overlap { written: target.view.buffer, read, below, above })
}

/// The bytes of an operand that one block may touch, unless later blocks could touch earlier ones.
fn touched(
    kernel: &Kernel,
    operand: Operand,
    axis: usize,
    (start, block): (i64, i64),
) -> Option<std::ops::Range<i64>> {
    let (view, reach) = (operand.view, kernel.reach_with_taps(operand, axis + 1)?.as_const()?);
    let (stride, size) = (view.at.strides[axis].as_usize()? as i64, view.dtype.size() as i64);
    let first = view.at.offset.as_const()? + start * stride;
    Some(first * size..(first + (block - 1) * stride + reach + 1) * size)
}
