//! Chooses the blocks that a run of kernels is cut into, and weighs what that gains.

use netkiln_graph::{Dim, MAX_TENSOR_BYTES};
use netkiln_kernel::Machine;
use netkiln_plan::BufferId;
use netkiln_plan::affine::{typical, typical_count, upper};

use super::links::Link;
use crate::kernel::{Kernel, Work};
use crate::schedule;
use crate::shortcut::Shortcut;

/// Fewer blocks than this would leave threads idle.
const MIN_BLOCKS: usize = 4;

/// The bytes of a tensor that cost one cycle to write to the outer cache and read back.
const PASSED_BYTES: f64 = 8.0;

/// The bytes of weights that cost one cycle to read again. They are prefetched, so most of that
/// hides.
const REREAD_BYTES: f64 = 48.0;

/// A product of fewer rows waits for its weights.
const FEW_ROWS: i64 = 16;

/// The cycles that it takes to start a link on a block.
const START_CYCLES: f64 = 100.0;

/// How links are cut: one coordinate at a time of the axes before `axis`, and `block` of that one
/// in the last link.
pub struct Cut {
    pub links: Vec<Link>,
    pub axis: usize,
    pub block: usize,
    /// The buffers that only the chain uses, each with the bytes of one block.
    pub private: Vec<(BufferId, Dim)>,
    /// In cycles.
    pub gain: f64,
}

impl Cut {
    /// From its first link to its last.
    pub fn steps(&self) -> std::ops::Range<usize> {
        self.links[0].index..self.links[self.links.len() - 1].index + 1
    }
}

/// Why links are not chained.
pub enum Declined {
    Pinned,
    NoAxis,
    FitsCache,
    FewBlocks,
    LargeBlocks,
    SmallBlocks,
    /// In cycles.
    Costs {
        saved: f64,
        added: f64,
    },
}

impl std::fmt::Display for Declined {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Declined::Pinned => f.write_str("one of them is pinned as unchained"),
            Declined::NoAxis => f.write_str(
                "they share no leading axis along which each block needs only its own part",
            ),
            Declined::FitsCache => {
                f.write_str("what passes only between them fits the cache as it is")
            }
            Declined::FewBlocks => {
                f.write_str("there would be too few blocks to keep threads busy")
            }
            Declined::LargeBlocks => f.write_str("one block would be larger than a tensor may be"),
            Declined::SmallBlocks => {
                f.write_str("in a small call, each block would read all the weights for few rows")
            }
            Declined::Costs { saved, added } => {
                write!(
                    f,
                    "the cache would save {saved:.0} cycles, \
                     but repeated rows and weights would cost {added:.0}"
                )
            }
        }
    }
}

/// One of the kernels of a run.
pub struct Member<'a> {
    pub kernel: &'a Kernel,
    /// The links that follow its own.
    pub later: &'a [Link],
    /// Whether only the run uses its result.
    pub is_private: bool,
}

impl Member<'_> {
    /// How many coordinates of `axis` it computes for `block` of the last link's.
    fn share(&self, axis: usize, block: usize) -> usize {
        let reads = self.later.iter().map(|link| link.reads_along(axis));
        reads.rfold(block, |rows, reads| {
            (rows - 1).saturating_mul(reads.stride).saturating_add(reads.span)
        })
    }

    /// Of its result, for one coordinate of `axis`.
    fn slice_bytes(&self, axis: usize) -> usize {
        let target = self.kernel.store.target();
        typical(&target.at.strides[axis]).saturating_mul(target.dtype.size())
    }

    fn block_bytes(&self, axis: usize, block: usize) -> usize {
        self.slice_bytes(axis).saturating_mul(self.share(axis, block))
    }

    /// The room for one block in a call.
    fn scratch_bytes(&self, axis: usize, block: usize) -> Dim {
        let target = self.kernel.store.target();
        let slice = &target.at.strides[axis];
        let slice =
            if slice.is_unbounded() { slice.maximum(&Dim::ONE) } else { typical(slice).into() };
        slice * target.dtype.size() * self.share(axis, block)
    }

    /// The cycles that a shortcut saves on the whole kernel, and not on its `blocks`.
    fn forgone_cycles(&self, axis: usize, block: usize, blocks: usize, machine: &Machine) -> f64 {
        let Work::Contraction(product) = &self.kernel.work else { return 0.0 };
        if !matches!(product.shortcut, Some(Shortcut::Strassen { .. })) {
            return 0.0;
        }
        let mut part = self.kernel.clone();
        part.shape[..axis].fill(Dim::ONE);
        part.shape[axis] = self.share(axis, block).into();
        let [whole, each] = [self.kernel, &part]
            .map(|kernel| schedule::choose(kernel, machine).saved.unwrap_or(0.0));
        (whole - each * blocks as f64).max(0.0)
    }

    /// The cycles for the rows that two of the `blocks` along `axis` both compute.
    fn repeated_cycles(&self, axis: usize, block: usize, blocks: usize, machine: &Machine) -> f64 {
        if self.share(axis, 1) == 1 {
            return 0.0;
        }
        let times = self.share(axis, block) as f64 * blocks as f64
            / typical(&self.kernel.shape[axis]) as f64;
        (times - 1.0).max(0.0) * schedule::choose(self.kernel, machine).cycles as f64
    }
}

impl Cut {
    /// `members` are the kernels among `links`.
    pub fn choose(links: &[Link], members: &[Member], machine: &Machine) -> Result<Cut, Declined> {
        let (axis, block) =
            choose_block(members, links[links.len() - 1].axes, machine).ok_or(Declined::NoAxis)?;
        let shape = &members[members.len() - 1].kernel.shape;
        let (outer, blocks) =
            (typical_count(&shape[..axis]), typical(&shape[axis]).div_ceil(block));
        let (all_blocks, held_bytes) =
            (outer.saturating_mul(blocks), private_bytes(members, axis, block));

        let private = || members.iter().filter(|member| member.is_private);
        let whole_bytes = |member: &Member| {
            member.slice_bytes(axis) as f64 * typical(&member.kernel.shape[axis]) as f64
        };
        let passed_bytes = private().map(whole_bytes).sum::<f64>() * outer as f64;
        if passed_bytes <= machine.tuning.l2_bytes as f64 {
            return Err(Declined::FitsCache);
        } else if all_blocks < MIN_BLOCKS {
            return Err(Declined::FewBlocks);
        } else if held_bytes > MAX_TENSOR_BYTES {
            return Err(Declined::LargeBlocks);
        }
        // Items of a batch go one at a time, though a call may bring only a few rows for each.
        let weights = members.iter().map(|member| weight_bytes(member.kernel, axis));
        let may_be_few = |(at, extent): (usize, &Dim)| {
            let rows = Dim::product(&shape[at + 1..shape.len() - 1]);
            upper(extent) > 1 && rows.as_const().is_none() && rows.lower_bound() < FEW_ROWS
        };
        if weights.fold(0, usize::saturating_add) > machine.tuning.l2_bytes
            && shape[..=axis].iter().enumerate().any(may_be_few)
        {
            return Err(Declined::SmallBlocks);
        }

        let added_by = |member: &Member| {
            let reread =
                (all_blocks - 1) as f64 * weight_bytes(member.kernel, axis) as f64 / REREAD_BYTES;
            member.repeated_cycles(axis, block, blocks, machine)
                + reread
                + member.forgone_cycles(axis, block, all_blocks, machine)
        };
        let in_cache = if held_bytes > machine.tuning.l2_bytes { 0.5 } else { 1.0 };
        let (saved, added) =
            (in_cache * passed_bytes / PASSED_BYTES, members.iter().map(added_by).sum::<f64>());
        let gain = saved - added;
        if gain <= 0.0 {
            return Err(Declined::Costs { saved, added });
        }
        Ok(Cut::new(links, members, (axis, block), gain))
    }

    /// A cut that is made to save memory, and so only loses time.
    pub fn forced(
        links: &[Link],
        members: &[Member],
        (axis, block): (usize, usize),
        machine: &Machine,
    ) -> Cut {
        let blocks = typical(&members[members.len() - 1].kernel.shape[axis]).div_ceil(block);
        let added = |member: &Member| {
            member.repeated_cycles(axis, block, blocks, machine) + START_CYCLES * blocks as f64
        };
        Cut::new(links, members, (axis, block), -members.iter().map(added).sum::<f64>())
    }

    fn new(links: &[Link], members: &[Member], (axis, block): (usize, usize), gain: f64) -> Cut {
        let private = members
            .iter()
            .filter(|member| member.is_private)
            .map(|member| (member.kernel.store.target().buffer, member.scratch_bytes(axis, block)));
        Cut { links: links.to_vec(), axis, block, private: private.collect(), gain }
    }
}

/// What passes between the members in one block.
fn private_bytes(members: &[Member], axis: usize, block: usize) -> usize {
    let private = members.iter().filter(|member| member.is_private);
    private.map(|member| member.block_bytes(axis, block)).fold(0, usize::saturating_add)
}

/// One of the first `axes`, and how many of its coordinates the last member computes in a block.
fn choose_block(members: &[Member], axes: usize, machine: &Machine) -> Option<(usize, usize)> {
    // The rest of the cache is for the weights, and for what enters and leaves the chain.
    let budget = machine.tuning.l2_bytes * 5 / 8;
    let shape = &members[members.len() - 1].kernel.shape;
    // The outermost axis of which one slice fits, or failing that the innermost.
    let axes: Vec<usize> = (0..axes).filter(|&axis| typical(&shape[axis]) > 1).collect();
    let axis =
        *axes.iter().find(|&&axis| private_bytes(members, axis, 1) <= budget).or(axes.last())?;

    let [one, two] = [1, 2].map(|block| private_bytes(members, axis, block));
    let (extent, fewest_blocks) =
        (typical(&shape[axis]), MIN_BLOCKS.div_ceil(typical_count(&shape[..axis])));
    let fitting =
        (1 + budget.saturating_sub(one) / (two - one).max(1)).min(extent.div_ceil(fewest_blocks));
    // A divisor gives the kernels fixed extents. Bands that overlap have none anyway, and are best
    // as tall as can be.
    let divisor = (fitting.div_ceil(2)..=fitting).rev().find(|&block| extent.is_multiple_of(block));
    let overlaps = members[0].share(axis, 1) > 1;
    Some((axis, divisor.filter(|_| !overlaps).unwrap_or(extent.div_ceil(extent.div_ceil(fitting)))))
}

/// The bytes of the right operand that each block along `axis` reads again.
fn weight_bytes(kernel: &Kernel, axis: usize) -> usize {
    match &kernel.work {
        Work::Contraction(product) if !product.right.at.varies(axis) => {
            let batches =
                (axis + 1..kernel.shape.len()).filter(|&axis| product.right.at.varies(axis));
            let extents = batches
                .map(|axis| &kernel.shape[axis])
                .chain(product.depth.iter().map(|depth| &depth.0));
            extents.fold(product.right.dtype.size(), |bytes, extent| {
                bytes.saturating_mul(typical(extent))
            })
        }
        _ => 0,
    }
}
