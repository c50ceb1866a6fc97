//! Runs neighbouring kernels block by block, so that what passes between them never leaves the
//! cache.
//!
//! Kernels chain where each needs only a slice of what the one before wrote: attention's two
//! products and its softmax, the three parts of a Winograd convolution, or the pointwise and
//! depthwise layers of a mobile network.

mod cut;
mod frugal;
mod links;

use netkiln_graph::{Dim, Origin, Symbol};
use netkiln_kernel::Machine;
use netkiln_plan::affine::{dim, is};
use netkiln_plan::{ALIGNMENT, Action, Buffer, BufferId, Buffers, Decision, Plan, own_symbol};

use crate::kernel::{Chain, Job, Kernel, Work};
use crate::options::Options;
use crate::pin::{self, Choice};
pub use cut::Cut;
use cut::{Declined, Member};
pub use frugal::{apply, block_by_block, frugal_cuts};
use links::{Link, ROWS, Reads, SAME_ROW, Step, kernel};

pub fn form(plan: &mut Plan<Job>, machine: &Machine, options: &Options) {
    let (mut former, steps) = Former::new(plan, machine, options);
    let formed = former.region(std::mem::take(steps));
    *steps = formed;
}

struct Former<'a> {
    buffers: &'a mut Buffers,
    uses: Vec<usize>,
    machine: &'a Machine,
    options: &'a Options,
    decisions: &'a mut Vec<Decision>,
}

impl<'a> Former<'a> {
    /// Also gives the plan's steps.
    fn new(
        plan: &'a mut Plan<Job>,
        machine: &'a Machine,
        options: &'a Options,
    ) -> (Former<'a>, &'a mut Vec<Step>) {
        let uses = plan.use_counts();
        let Plan { buffers, decisions, steps, .. } = plan;
        (Former { buffers, decisions, uses, machine, options }, steps)
    }

    fn region(&mut self, mut steps: Vec<Step>) -> Vec<Step> {
        for step in &mut steps {
            step.inner_mut()
                .into_iter()
                .for_each(|inner| *inner = self.region(std::mem::take(inner)));
        }
        let (mut formed, mut start) = (Vec::new(), 0);
        while start < steps.len() {
            let runs = self.runs(&steps, start);
            let cuts = runs.iter().flat_map(|run| {
                (2..=run.len()).filter_map(|count| self.cut(&steps, &run[..count]).ok())
            });
            let Some(cut) = cuts.max_by(|a, b| a.gain.total_cmp(&b.gain)) else {
                self.explain(&steps, start);
                formed.push(steps[start].clone());
                start += 1;
                continue;
            };
            let end = cut.steps().end;
            formed.extend(self.chained(&steps, &cut));
            self.explain(&steps, end - 1);
            start = end;
        }
        formed
    }

    /// What takes the place of the cut's steps: those among them that are not links, and the chain.
    fn chained(&mut self, steps: &[Step], cut: &Cut) -> Vec<Step> {
        let skipped = cut.steps().filter(|&index| cut.links.iter().all(|link| link.index != index));
        let chain =
            self.chain(cut.links.iter().map(|link| steps[link.index].clone()).collect(), cut);
        skipped.map(|index| steps[index].clone()).chain([chain]).collect()
    }

    /// Whether `count` views are all that ever see `buffer`. The caller sees an output, and the
    /// next call a variable.
    fn has_only(&self, buffer: BufferId, count: usize) -> bool {
        matches!(self.buffers[buffer], Buffer::Workspace(_)) && self.uses[buffer.0] == count
    }

    /// The longest run of each kind from `start`.
    fn runs(&self, steps: &[Step], start: usize) -> [Vec<Link>; 2] {
        [
            links::aligned(steps, start),
            links::banded(
                steps,
                start,
                |buffer, count| self.has_only(buffer, count),
                self.machine.is_micro(),
            ),
        ]
    }

    /// Records why the kernel at `index` is not chained with the next one, if that reads its
    /// result.
    fn explain(&mut self, steps: &[Step], index: usize) {
        let Some(writer) = kernel(&steps[index]).filter(|_| self.options.explain) else { return };
        let next = steps[index + 1..].iter().find(|step| kernel(step).is_some());
        let Some(next) = next.filter(|next| next.buffers().contains(&writer.store.target().buffer))
        else {
            return;
        };
        let runs = self.runs(steps, index);
        let pair =
            runs.iter().find_map(|run| Some(&run[..=run.iter().position(|link| link.axes > 0)?]));
        let why = match pair.map_or(Err(Declined::NoAxis), |pair| self.cut(steps, pair)) {
            Ok(_) => "the chain that ends here gains more without it".to_owned(),
            Err(declined) => declined.to_string(),
        };
        self.decisions.push(Decision::Unchained {
            origin: steps[index].origin.clone(),
            reader: next.origin.clone(),
            why,
        });
    }

    fn cut(&self, steps: &[Step], links: &[Link]) -> Result<Cut, Declined> {
        Cut::choose(links, &self.members(steps, links)?, self.machine)
    }

    fn members<'s>(
        &self,
        steps: &'s [Step],
        links: &'s [Link],
    ) -> Result<Vec<Member<'s>>, Declined> {
        if links.iter().any(|link| {
            pin::choices(&self.options.pins, &steps[link.index].origin)
                .any(|choice| choice == Choice::Unchained)
        }) {
            return Err(Declined::Pinned);
        }
        let touched: Vec<BufferId> =
            links.iter().flat_map(|link| steps[link.index].buffers()).collect();
        let member = |(at, link): (usize, &Link)| {
            let kernel = kernel(&steps[link.index])?;
            let target = kernel.store.target().buffer;
            let is_private =
                self.has_only(target, touched.iter().filter(|&&buffer| buffer == target).count());
            Some(Member { kernel, later: &links[at + 1..], is_private })
        };
        Ok(links.iter().enumerate().filter_map(member).collect())
    }

    fn chain(&mut self, mut links: Vec<Step>, cut: &Cut) -> Step {
        let mut scratch_bytes = dim(0);
        for (buffer, bytes) in &cut.private {
            // With one thread, a block can share the workspace with other steps' tensors.
            if let (Buffer::Workspace(ty), true) =
                (&mut self.buffers[*buffer], self.machine.is_micro())
            {
                ty.shape = vec![bytes.ceil_div(&ty.dtype.size().into())];
                continue;
            }
            self.buffers[*buffer] = Buffer::Scratch { offset: scratch_bytes.clone() };
            scratch_bytes = scratch_bytes + (bytes.ceil_div(&ALIGNMENT.into()) + 1) * ALIGNMENT;
        }
        let shape =
            kernel(&links[links.len() - 1]).expect("a chain ends in a kernel").shape.clone();
        let mut blocks = Vec::new();
        for (axis, extent) in
            shape[..=cut.axis].iter().enumerate().filter(|(_, extent)| !is(extent, 1))
        {
            let block = if axis == cut.axis { cut.block } else { 1 };
            let (counter, part) = in_blocks(axis, extent, block, false);
            narrow_all(&mut links, cut, axis, part);
            blocks.push(counter);
        }
        let origin = links.iter().fold(Origin::default(), |all, link| all.merged(&link.origin));
        Step { action: Action::Run(Job::Chain(Chain { blocks, links, scratch_bytes })), origin }
    }
}

/// The number of the current block of an axis and how many there are, and that block's start and
/// size.
fn in_blocks(
    axis: usize,
    extent: &Dim,
    block: usize,
    backwards: bool,
) -> ((Symbol, Dim), (Dim, Dim)) {
    let block = Dim::from(block);
    let count = extent.ceil_div(&block);
    let number = own_symbol(&format!("block {axis}"), (0, count.upper_bound() - 1));
    let turn = Dim::from(number.clone());
    let start = if backwards { &count - 1 - turn } else { turn } * &block;
    let size =
        if extent.exact_div(&block).is_some() { block } else { (extent - &start).minimum(&block) };
    ((number, count), (start, size))
}

/// Leaves the last link with `size` coordinates of `axis` from `start`, and each other with those
/// that the next reads.
fn narrow_all(links: &mut [Step], cut: &Cut, axis: usize, (mut start, mut size): (Dim, Dim)) {
    let mut shifts: Vec<(BufferId, Dim)> = Vec::new();
    // The rows of a padded buffer that its reader needs, padding included, and their pitch.
    let mut band: Option<(Dim, Dim, Dim)> = None;
    for at in (0..links.len()).rev() {
        let extent = kernel(&links[at]).map(|reader| reader.shape[axis].clone());
        match &mut links[at].action {
            Action::Run(Job::Kernel(kernel)) => {
                let target = kernel.store.target();
                let first = band.take().map_or(start.clone(), |band| band.0);
                shifts.push((target.buffer, first * &target.at.strides[axis]));
                narrow(kernel, axis, &start, &size);
            }
            Action::Fill { boxes, .. } => boxes.iter_mut().for_each(|(shape, view)| {
                let (start, size) = match &band {
                    Some((first, end, pitch)) => {
                        let above = view.at.offset.floor_div(pitch);
                        clipped(first - &above, end - &above, &shape[axis])
                    }
                    None => (start.clone(), size.clone()),
                };
                view.at.narrow(axis, &start, &size);
                shape[axis] = size;
            }),
            _ => unreachable!("links are kernels and fills"),
        }
        let reads @ Reads { first, stride, span, margin } = cut.links[at].reads_along(axis);
        // Even a window of one row may go on into padding, past the last row of what it reads.
        let differs = |writer: &&Kernel| {
            reads != SAME_ROW || extent.is_some_and(|extent| extent != writer.shape[axis])
        };
        if let Some(writer) = links[..at].iter().rev().find_map(kernel).filter(differs) {
            let end = (&start + &size - 1) * stride as i64 + (first + span as i64);
            let first = start * stride as i64 + first;
            let pitch = &writer.store.target().at.strides[axis];
            band = margin.map(|above| (&first + above, &end + above, pitch.clone()));
            (start, size) = clipped(first, end, &writer.shape[axis]);
        }
    }
    // A private buffer holds only the block.
    shifts.retain(|shift| cut.private.iter().any(|private| private.0 == shift.0));
    for view in links.iter_mut().flat_map(Step::views_mut) {
        for (_, shift) in shifts.iter().filter(|shift| shift.0 == view.buffer) {
            view.at.offset = &view.at.offset - shift;
        }
    }
}

/// The start and size of the part of `first..end` that is within `0..extent`.
fn clipped(first: Dim, end: Dim, extent: &Dim) -> (Dim, Dim) {
    let start = first.maximum(&dim(0));
    let size = (end.minimum(extent) - &start).maximum(&dim(0));
    (start, size)
}

fn narrow(kernel: &mut Kernel, axis: usize, start: &Dim, size: &Dim) {
    kernel.affines_mut().into_iter().for_each(|at| at.narrow(axis, start, size));
    kernel.shape[axis] = size.clone();
    match (&mut kernel.work, axis) {
        (Work::WinogradInput(transform) | Work::WinogradOutput(transform), 1 | 2) => {
            let (pixels, tile) = (&mut transform.size[axis - 1], Dim::from(transform.tile));
            *pixels = if pixels.exact_div(&tile).is_some() {
                size * tile
            } else {
                &*pixels - start * tile
            };
        }
        (Work::Window(window), ROWS) => {
            window.taps[0].start = &window.taps[0].start + start * window.taps[0].stride as i64
        }
        _ => {}
    }
}
