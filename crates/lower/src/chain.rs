//! Runs neighbouring kernels block by block, so that what passes between them never leaves the cache.
//!
//! Kernels chain where they share leading axes along which each reads only what the one before wrote for the same
//! coordinates: attention's two products and its softmax, say, or the three parts of a Winograd convolution.

use netkiln_graph::{Dim, Origin};
use netkiln_kernel::Machine;
use rustc_hash::FxHashMap;

use crate::memory::ALIGNMENT;
use crate::plan::affine::{dim, is, most, most_count};
use crate::plan::{Action, Buffer, BufferId, Chain, Kernel, Plan, Step, View, Work, own_symbol};

const MOST_LINKS: usize = 8;

/// How many unrelated steps between two links may be moved before the chain.
const MOST_SKIPPED: usize = 4;

/// Reading weights again costs this much less for each byte than passing a tensor through the outer cache, since
/// they are prefetched.
const REREAD_DISCOUNT: usize = 3;

pub fn form(plan: &mut Plan, machine: &Machine) {
    let mut uses = vec![0; plan.buffers.len()];
    plan.steps.iter().flat_map(Step::buffers).for_each(|buffer| uses[buffer.0] += 1);
    let steps = std::mem::take(&mut plan.steps);
    plan.steps = Former { buffers: &mut plan.buffers, uses, machine }.region(steps);
}

struct Former<'a> {
    buffers: &'a mut [Buffer],
    uses: Vec<usize>,
    machine: &'a Machine,
}

/// How a run of kernels is cut: one coordinate at a time of the axes before `axis`, and `block` of that one.
struct Cut {
    axis: usize,
    block: usize,
    /// The buffers that only the chain uses, each with the bytes of one block.
    private: Vec<(BufferId, usize)>,
    /// Bytes that need not go through the outer cache, less the cost of that.
    gain: usize,
}

fn kernel(step: &Step) -> Option<&Kernel> {
    if let Action::Run(kernel) = &step.action { Some(kernel) } else { None }
}

impl Former<'_> {
    fn region(&mut self, mut steps: Vec<Step>) -> Vec<Step> {
        for step in &mut steps {
            step.inner_mut().into_iter().for_each(|inner| *inner = self.region(std::mem::take(inner)));
        }
        let (mut formed, mut start) = (Vec::new(), 0);
        while start < steps.len() {
            let links = links_from(&steps, start);
            let cut_of = |count: usize| {
                let kernels: Vec<&Kernel> = links[..count].iter().filter_map(|&index| kernel(&steps[index])).collect();
                Some((count, self.cut(&kernels)?))
            };
            let best = (2..=links.len()).rev().filter_map(cut_of).max_by_key(|(_, cut)| cut.gain);
            let Some((count, cut)) = best else {
                formed.push(steps[start].clone());
                start += 1;
                continue;
            };
            let (links, end) = (&links[..count], links[count - 1] + 1);
            formed.extend((start..end).filter(|index| !links.contains(index)).map(|index| steps[index].clone()));
            formed.push(self.chain(links.iter().map(|&index| steps[index].clone()).collect(), &cut));
            start = end;
        }
        formed
    }

    fn cut(&self, kernels: &[&Kernel]) -> Option<Cut> {
        let views: Vec<&View> = kernels.iter().flat_map(|kernel| kernel.views()).collect();
        let is_private = |target: &&View| {
            let inside = views.iter().filter(|view| view.buffer == target.buffer).count();
            matches!(self.buffers[target.buffer.0], Buffer::Workspace { .. }) && inside == self.uses[target.buffer.0]
        };
        let private: Vec<&View> = kernels.iter().map(|kernel| kernel.store.target()).filter(is_private).collect();
        let shape = &kernels[0].shape;
        let row_bytes = |view: &View, axis: usize| most(&view.at.strides[axis]).saturating_mul(view.dtype.size());
        let slice_bytes = |axis: usize| private.iter().map(|view| row_bytes(view, axis)).sum::<usize>().max(1);

        // The outermost axis of which one slice fits, or failing that the innermost.
        let budget = self.machine.l2_bytes * 5 / 8;
        let axes: Vec<usize> = (0..shared_axes(kernels)).filter(|&axis| !is(&shape[axis], 1)).collect();
        let axis = *axes.iter().find(|&&axis| slice_bytes(axis) <= budget).or(axes.last())?;
        let (extent, total) = (most(&shape[axis]), slice_bytes(axis).saturating_mul(most_count(&shape[..=axis])));
        let fitting = (budget / slice_bytes(axis)).clamp(1, extent);
        let block =
            (fitting.div_ceil(2)..=fitting).rev().find(|&block| extent.is_multiple_of(block)).unwrap_or(fitting);

        let reread = |kernel: &&Kernel| match &kernel.work {
            Work::Contraction(product) if !product.right.at.varies(axis) => {
                let batches = (axis + 1..kernel.shape.len()).filter(|&axis| product.right.at.varies(axis));
                let extents = batches.map(|axis| &kernel.shape[axis]).chain(product.depth.iter().map(|depth| &depth.0));
                extents.fold(product.right.dtype.size(), |bytes, extent| bytes.saturating_mul(most(extent)))
            }
            _ => 0,
        };
        let blocks = most_count(&shape[..axis]).saturating_mul(extent.div_ceil(block));
        let cost = kernels.iter().map(reread).sum::<usize>().saturating_mul(blocks - 1) / REREAD_DISCOUNT;
        let gain =
            total.saturating_mul(2).checked_sub(cost).filter(|_| total > self.machine.l2_bytes && blocks >= 4)?;
        let private = private.iter().map(|view| (view.buffer, row_bytes(view, axis) * block)).collect();
        Some(Cut { axis, block, private, gain })
    }

    fn chain(&mut self, mut links: Vec<Step>, cut: &Cut) -> Step {
        let mut scratch_bytes = 0;
        for &(buffer, bytes) in &cut.private {
            self.buffers[buffer.0] = Buffer::Scratch { offset: scratch_bytes };
            scratch_bytes += bytes.next_multiple_of(ALIGNMENT) + ALIGNMENT;
        }
        let shape = kernel(&links[0]).expect("links are kernels").shape.clone();
        let mut blocks = Vec::new();
        for (axis, extent) in shape[..=cut.axis].iter().enumerate().filter(|(_, extent)| !is(extent, 1)) {
            let block = Dim::from(if axis == cut.axis { cut.block } else { 1 });
            let count = extent.ceil_div(&block);
            let number = own_symbol(&format!("block {axis}"), count.upper_bound() - 1);
            let start = Dim::from(number.clone()) * &block;
            let size = if extent.exact_div(&block).is_some() { block } else { (extent - &start).minimum(&block) };
            for link in &mut links {
                if let Action::Run(kernel) = &mut link.action {
                    narrow(kernel, axis, (&start, &size), cut);
                }
            }
            blocks.push((number, count));
        }
        let origin = links.iter().fold(Origin::default(), |all, link| all.merged(&link.origin));
        Step { action: Action::Chain(Chain { blocks, links, scratch_bytes }), origin }
    }
}

/// Leaves `kernel` with `size` coordinates of `axis` from `start`. A private buffer holds only those.
fn narrow(kernel: &mut Kernel, axis: usize, (start, size): (&Dim, &Dim), cut: &Cut) {
    for view in kernel.views_mut() {
        if cut.private.iter().any(|&(buffer, _)| buffer == view.buffer) {
            view.at.offset = &view.at.offset - start * &view.at.strides[axis];
        }
    }
    for at in kernel.affines_mut() {
        at.offset = &at.offset + start * &at.strides[axis];
        if is(size, 1) {
            at.strides[axis] = dim(0);
        }
    }
    kernel.shape[axis] = size.clone();
    if let (Work::WinogradOutput { transform, size: pixels, .. }, 1 | 2) = (&mut kernel.work, axis) {
        let (whole, tile) = (&pixels[axis - 1], Dim::from(transform.tile));
        pixels[axis - 1] = if whole.exact_div(&tile).is_some() { size * tile } else { whole - start * tile };
    }
}

/// The steps from `start` that each read what the one before wrote, and that share at least one leading axis.
fn links_from(steps: &[Step], start: usize) -> Vec<usize> {
    let Some(first) = kernel(&steps[start]) else { return Vec::new() };
    let (mut links, mut kernels) = (vec![start], vec![first]);
    for (index, step) in steps.iter().enumerate().skip(start + 1).take(MOST_LINKS + MOST_SKIPPED) {
        let Some(next) = kernel(step) else { break };
        let touches = |kernel: &Kernel, target: &View| kernel.views().iter().any(|view| view.buffer == target.buffer);
        if touches(next, kernels[kernels.len() - 1].store.target()) && kernels.len() < MOST_LINKS {
            kernels.push(next);
            if shared_axes(&kernels) == 0 {
                break;
            }
            links.push(index);
        } else if kernels.iter().any(|link| touches(next, link.store.target()) || touches(link, next.store.target())) {
            break;
        }
    }
    links
}

/// How many leading axes the kernels can be cut along together.
fn shared_axes(kernels: &[&Kernel]) -> usize {
    let independent = |kernel: &&Kernel| match &kernel.work {
        Work::Scatter => 0,
        Work::Window(_) => 1,
        Work::Sweep(sweep) => kernel.shape.len() - sweep.axes,
        _ => kernel.shape.len().saturating_sub(1),
    };
    let alike = |axis: &usize| kernels.iter().all(|kernel| kernel.shape[*axis] == kernels[0].shape[*axis]);
    let most = (0..kernels.iter().map(independent).min().unwrap_or(0)).take_while(alike).count();
    let written: FxHashMap<BufferId, &View> =
        kernels.iter().map(|kernel| kernel.store.target()).map(|target| (target.buffer, target)).collect();
    if written.len() < kernels.len()
        || kernels.iter().any(|kernel| kernel.reads_indirectly(|id| written.contains_key(&id)))
    {
        return 0;
    }
    // Each slice of a buffer that is written here must be used by that slice of each kernel alone.
    let keeps_to_slice = |axis: &usize| {
        let keeps = |kernel: &&Kernel| {
            kernel.views().into_iter().all(|view| {
                let Some(target) = written.get(&view.buffer) else { return true };
                let only_user =
                    kernels.iter().flat_map(|other| other.views()).filter(|other| other.buffer == view.buffer).count()
                        == 1;
                let stride = &target.at.strides[*axis];
                let inside =
                    kernel.reach(view, axis + 1).is_some_and(|reach| (reach + &view.at.offset).less_than(stride));
                only_user || (view.at.strides[*axis] == *stride && view.at.offset.lower_bound() >= 0 && inside)
            })
        };
        is(&kernels[0].shape[*axis], 1) || kernels.iter().all(keeps)
    };
    (0..most).take_while(keeps_to_slice).count()
}
