//! Runs neighbouring kernels block by block, so that what passes between them never leaves the
//! cache.
//!
//! Kernels chain where each needs only a slice of what the one before wrote: attention's two
//! products and its softmax, the three parts of a Winograd convolution, or the pointwise and
//! depthwise layers of a mobile network.

mod cut;
mod links;

use netkiln_graph::{Dim, Origin};
use netkiln_kernel::Machine;
use netkiln_plan::affine::{dim, is};
use netkiln_plan::{ALIGNMENT, Action, Buffer, BufferId, Buffers, Decision, Plan, own_symbol};

use crate::kernel::{Chain, Job, Kernel, Work};
use crate::options::Options;
use crate::pin::{self, Choice};
use cut::{Cut, Declined, Member};
use links::{Link, ROWS, Reads, SAME_ROW, Step, kernel};

pub fn form(plan: &mut Plan<Job>, machine: &Machine, options: &Options) {
    let mut uses = vec![0; plan.buffers.all().len()];
    plan.steps.iter().flat_map(Step::buffers).for_each(|buffer| uses[buffer.0] += 1);
    let steps = std::mem::take(&mut plan.steps);
    plan.steps = Former {
        buffers: &mut plan.buffers,
        decisions: &mut plan.decisions,
        uses,
        machine,
        options,
    }
    .region(steps);
}

struct Former<'a> {
    buffers: &'a mut Buffers,
    uses: Vec<usize>,
    machine: &'a Machine,
    options: &'a Options,
    decisions: &'a mut Vec<Decision>,
}

impl Former<'_> {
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
            let end = cut.links[cut.links.len() - 1].index + 1;
            let skipped =
                (start..end).filter(|&index| cut.links.iter().all(|link| link.index != index));
            formed.extend(skipped.map(|index| steps[index].clone()));
            formed.push(
                self.chain(cut.links.iter().map(|link| steps[link.index].clone()).collect(), &cut),
            );
            self.explain(&steps, end - 1);
            start = end;
        }
        formed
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
            links::banded(steps, start, |buffer, count| self.has_only(buffer, count)),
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
        let members: Vec<Member> = links.iter().enumerate().filter_map(member).collect();
        Cut::choose(links, &members, self.machine)
    }

    fn chain(&mut self, mut links: Vec<Step>, cut: &Cut) -> Step {
        let mut scratch_bytes = dim(0);
        for (buffer, bytes) in &cut.private {
            self.buffers[*buffer] = Buffer::Scratch { offset: scratch_bytes.clone() };
            scratch_bytes = scratch_bytes + (bytes.ceil_div(&ALIGNMENT.into()) + 1) * ALIGNMENT;
        }
        let shape =
            kernel(&links[links.len() - 1]).expect("a chain ends in a kernel").shape.clone();
        let mut blocks = Vec::new();
        for (axis, extent) in
            shape[..=cut.axis].iter().enumerate().filter(|(_, extent)| !is(extent, 1))
        {
            let block = Dim::from(if axis == cut.axis { cut.block } else { 1 });
            let count = extent.ceil_div(&block);
            let number = own_symbol(&format!("block {axis}"), (0, count.upper_bound() - 1));
            let start = Dim::from(number.clone()) * &block;
            let size = if extent.exact_div(&block).is_some() {
                block
            } else {
                (extent - &start).minimum(&block)
            };
            narrow_all(&mut links, cut, axis, (start, size));
            blocks.push((number, count));
        }
        let origin = links.iter().fold(Origin::default(), |all, link| all.merged(&link.origin));
        Step { action: Action::Run(Job::Chain(Chain { blocks, links, scratch_bytes })), origin }
    }
}

/// Leaves the last link with `size` coordinates of `axis` from `start`, and each other with those
/// that the next reads.
fn narrow_all(links: &mut [Step], cut: &Cut, axis: usize, (mut start, mut size): (Dim, Dim)) {
    let mut shifts: Vec<(BufferId, Dim)> = Vec::new();
    for at in (0..links.len()).rev() {
        let extent = kernel(&links[at]).map(|reader| reader.shape[axis].clone());
        match &mut links[at].action {
            Action::Run(Job::Kernel(kernel)) => {
                let target = kernel.store.target();
                shifts.push((target.buffer, &start * &target.at.strides[axis]));
                narrow(kernel, axis, &start, &size);
            }
            Action::Fill { boxes, .. } => boxes.iter_mut().for_each(|(shape, view)| {
                view.at.narrow(axis, &start, &size);
                shape[axis] = size.clone();
            }),
            _ => unreachable!("links are kernels and fills"),
        }
        let reads @ Reads { first, stride, span } = cut.links[at].reads_along(axis);
        // Even a window of one row may go on into padding, past the last row of what it reads.
        let differs = |writer: &&Kernel| {
            reads != SAME_ROW || extent.is_some_and(|extent| extent != writer.shape[axis])
        };
        if let Some(writer) = links[..at].iter().rev().find_map(kernel).filter(differs) {
            let end = (&start + &size - 1) * stride as i64 + (first + span as i64);
            start = (start * stride as i64 + first).maximum(&dim(0));
            size = (end.minimum(&writer.shape[axis]) - &start).maximum(&dim(0));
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
