//! Finds the runs of steps that could be a chain.

use netkiln_graph::Dim;
use netkiln_plan::affine::{dim, is};
use netkiln_plan::{Action, BufferId, Operand, Role, Task, View};
use rustc_hash::FxHashMap;

use crate::kernel::{Job, Kernel, Work};

pub type Step = netkiln_plan::Step<Job>;

const MAX_LINKS: usize = 8;

/// Where memory is short. Each window makes the sizes of the bands before it more intricate.
const MAX_FRUGAL_LINKS: usize = 12;

/// How many unrelated steps between two links may be moved before the chain.
const MAX_SKIPPED: usize = 4;

/// The axis of an image's rows, after its batch.
pub const ROWS: usize = 1;

/// Which rows of the link before one of a link's own rows reads: `span` from
/// `first + row * stride`.
#[derive(Clone, Copy, PartialEq)]
pub struct Reads {
    pub first: i64,
    pub stride: usize,
    pub span: usize,
    /// If it also reads padding that is stored above or below those rows: the rows of that above.
    pub margin: Option<usize>,
}

pub const SAME_ROW: Reads = Reads { first: 0, stride: 1, span: 1, margin: None };

#[derive(Clone, Copy)]
pub struct Link {
    /// Among the steps.
    pub index: usize,
    pub reads: Reads,
    /// How many leading axes a chain that ends here can be cut along.
    pub axes: usize,
}

impl Link {
    pub fn reads_along(&self, axis: usize) -> Reads {
        if axis == ROWS { self.reads } else { SAME_ROW }
    }
}

pub fn kernel(step: &Step) -> Option<&Kernel> {
    step.task()?.kernel()
}

fn touches(kernel: &Kernel, target: &View) -> bool {
    kernel.operands().iter().any(|operand| operand.view.buffer == target.buffer)
}

/// The steps from `start` that each read what the one before wrote, for the same leading
/// coordinates.
pub fn aligned(steps: &[Step], start: usize) -> Vec<Link> {
    let Some(first) = kernel(&steps[start]) else { return Vec::new() };
    let (mut links, mut kernels) =
        (vec![Link { index: start, reads: SAME_ROW, axes: 0 }], vec![first]);
    for (index, step) in steps.iter().enumerate().skip(start + 1).take(MAX_LINKS + MAX_SKIPPED) {
        let Some(next) = kernel(step) else { break };

        if touches(next, kernels[kernels.len() - 1].store.target()) && kernels.len() < MAX_LINKS {
            kernels.push(next);
            match shared_axes(&kernels) {
                0 => break,
                axes => links.push(Link { index, reads: SAME_ROW, axes }),
            }
        } else if kernels
            .iter()
            .any(|link| touches(next, link.store.target()) || touches(link, next.store.target()))
        {
            break;
        }
    }
    links
}

/// The layers from `start` that each take a band of rows of an image from the one before. Bands
/// overlap where a window is taller than its stride, and rows that no window reads are never
/// computed.
///
/// `has_only(buffer, count)` says whether that many views are all that ever see a buffer. A run
/// that `is_frugal` is for saving memory, and also takes in dense convolutions of several rows.
pub fn banded(
    steps: &[Step],
    start: usize,
    has_only: impl Fn(BufferId, usize) -> bool,
    is_frugal: bool,
) -> Vec<Link> {
    let Some(first) = kernel(&steps[start]).filter(|first| has_rows(first)) else {
        return Vec::new();
    };
    let (mut links, mut kernels, mut filled) =
        (vec![Link { index: start, reads: SAME_ROW, axes: 0 }], vec![first], 0);
    let (max_links, mut has_margin) = (if is_frugal { MAX_FRUGAL_LINKS } else { MAX_LINKS }, false);
    for (index, step) in steps.iter().enumerate().skip(start + 1).take(max_links) {
        let writer = kernels[kernels.len() - 1];
        let target = writer.store.target();
        let beside = |(shape, view): &(Vec<Dim>, View)| {
            view.buffer == target.buffer
                && shape.starts_with(&writer.shape[..=ROWS])
                && view.at.offset.less_than(&target.at.strides[ROWS])
        };
        let around = |(shape, view): &(Vec<Dim>, View)| {
            is_frugal && shape.first() == writer.shape.first() && is_rows_of(target, shape, view)
        };
        match &step.action {
            Action::Fill { boxes, .. }
                if filled == 0 && (boxes.iter().all(beside) || boxes.iter().all(around)) =>
            {
                (filled, has_margin) = (boxes.len(), !boxes.iter().all(beside));
                links.push(Link { index, reads: SAME_ROW, axes: 0 });
            }
            // A carried tensor's next value may overwrite its present one, whose rows another band
            // still needs.
            Action::Run(Job::Kernel(reader))
                if kernels.iter().any(|earlier| touches(earlier, reader.store.target())) =>
            {
                break;
            }
            Action::Run(Job::Kernel(reader))
                if has_rows(reader) && reader.shape[0] == writer.shape[0] =>
            {
                let mut operands = reader.operands();
                operands.retain(|operand| operand.view.buffer == target.buffer);
                let (&[operand], true) = (&operands[..], has_only(target.buffer, 2 + filled))
                else {
                    break;
                };
                let within = rows_read(reader, operand, writer).filter(|_| !has_margin);
                let padded = || padded_rows_read(reader, operand, writer).filter(|_| is_frugal);
                let Some(reads) = within.or_else(padded) else { break };
                links.push(Link { index, reads, axes: ROWS + 1 });
                kernels.push(reader);
                (filled, has_margin) = (0, false);
            }
            _ => break,
        }
    }
    links
}

fn has_rows(kernel: &Kernel) -> bool {
    kernel.shape.len() >= 4
        && !is(&kernel.shape[ROWS], 1)
        && matches!(kernel.work, Work::Map | Work::Contraction(_) | Work::Window(_))
}

/// How `reader` takes rows through `operand`, if whole rows of what `writer` stored are all that it
/// takes.
fn rows_read(reader: &Kernel, operand: Operand, writer: &Kernel) -> Option<Reads> {
    let (view, target) = (operand.view, writer.store.target());
    let pitch = &target.at.strides[ROWS];
    let within_row = |kernel: &Kernel, operand: Operand| {
        let offset = &operand.view.at.offset;
        offset.lower_bound() >= 0
            && kernel
                .reach(operand, ROWS + 1)
                .is_some_and(|reach| (reach + offset).less_than(pitch))
    };
    let within_image =
        is(&writer.shape[0], 1) || (pitch * &writer.shape[ROWS]).at_most(&target.at.strides[0]);
    if !within_row(writer, Operand { role: Role::Target, view: target })
        || !within_image
        || view.at.strides[0] != target.at.strides[0]
        || reader.reads_indirectly(|id| id == view.buffer)
    {
        return None;
    }
    match &reader.work {
        Work::Window(window) if operand.role == Role::Input => {
            let corner =
                window.taps.iter().fold(dim(0), |offset, taps| offset + &taps.start * &taps.pitch);
            let down = &window.taps[0];
            let same_image = down.pitch == *pitch
                && down.extent == writer.shape[ROWS]
                && &view.at.offset - corner == target.at.offset;
            let span = (down.size - 1) * down.dilation + 1;
            same_image.then_some(Reads {
                first: down.start.as_const()?,
                stride: down.stride,
                span,
                margin: None,
            })
        }
        _ => {
            let stride =
                view.at.strides[ROWS].exact_div(pitch)?.as_usize().filter(|&stride| stride > 0)?;
            within_row(reader, operand).then_some(Reads { stride, ..SAME_ROW })
        }
    }
}

/// The first row that `view` touches in a buffer whose rows are `pitch` apart, and how many it
/// touches if it goes `reach` further.
fn rows_touched(view: &View, reach: &Dim, pitch: &Dim) -> Option<(usize, usize)> {
    let (offset, pitch) =
        (view.at.offset.as_usize()?, pitch.as_usize().filter(|&pitch| pitch > 0)?);
    Some((offset / pitch, (offset % pitch + reach.as_usize()?) / pitch + 1))
}

/// Whether each row of a box lies within one row of the image that `target` is in.
fn is_rows_of(target: &View, shape: &[Dim], view: &View) -> bool {
    let (pitch, strides) = (&target.at.strides[ROWS], &view.at.strides);
    let inner = || shape.iter().zip(strides).skip(ROWS + 1);
    let reach = inner().fold(dim(0), |reach, (extent, stride)| reach + (extent - 1) * stride);
    view.buffer == target.buffer
        && shape.len() > ROWS
        && strides[0] == target.at.strides[0]
        && (is(&shape[ROWS], 1) || strides[ROWS] == *pitch)
        && inner().all(|(_, stride)| stride.lower_bound() >= 0)
        && matches!(rows_touched(view, &reach, pitch), Some((_, 1)))
}

/// As [`rows_read`], for a reader that takes several rows, some of which may be stored padding.
fn padded_rows_read(reader: &Kernel, operand: Operand, writer: &Kernel) -> Option<Reads> {
    let (view, target) = (operand.view, writer.store.target());
    let pitch = &target.at.strides[ROWS];
    let written = writer.reach(Operand { role: Role::Target, view: target }, ROWS + 1)?;
    let (margin, 1) = rows_touched(target, &written, pitch)? else { return None };
    let (first, span) = rows_touched(view, &reader.reach_with_taps(operand, ROWS + 1)?, pitch)?;
    let stride = view.at.strides[ROWS].exact_div(pitch)?.as_usize().filter(|&stride| stride > 0)?;
    let end = (&reader.shape[ROWS] - 1) * stride + (first + span);
    let within_image = is(&writer.shape[0], 1)
        || [end, &writer.shape[ROWS] + margin]
            .iter()
            .all(|rows| (pitch * rows).at_most(&target.at.strides[0]));
    let suits = within_image
        && view.at.strides[0] == target.at.strides[0]
        && !reader.reads_indirectly(|id| id == view.buffer);
    suits.then_some(Reads {
        first: first as i64 - margin as i64,
        stride,
        span,
        margin: Some(margin),
    })
}

/// How many leading axes the kernels can be cut along together.
fn shared_axes(kernels: &[&Kernel]) -> usize {
    let independent = |kernel: &&Kernel| match &kernel.work {
        Work::Scatter | Work::Forest(_) | Work::Whole(..) | Work::Attention(_) => 0,
        Work::Window(_) => 1,
        Work::AxisReduction(axis_reduction) => kernel.shape.len() - axis_reduction.axes,
        _ => kernel.shape.len().saturating_sub(1),
    };
    let alike =
        |axis: &usize| kernels.iter().all(|kernel| kernel.shape[*axis] == kernels[0].shape[*axis]);
    let limit = (0..kernels.iter().map(independent).min().unwrap_or(0)).take_while(alike).count();
    let written: FxHashMap<BufferId, &View> = kernels
        .iter()
        .map(|kernel| kernel.store.target())
        .map(|target| (target.buffer, target))
        .collect();
    if written.len() < kernels.len()
        || kernels.iter().any(|kernel| kernel.reads_indirectly(|id| written.contains_key(&id)))
    {
        return 0;
    }
    // Each slice of a buffer that is written here must be used by that slice of each kernel alone.
    let keeps_to_slice = |axis: &usize| {
        let keeps = |kernel: &&Kernel| {
            kernel.operands().into_iter().all(|operand @ Operand { view, .. }| {
                let Some(target) = written.get(&view.buffer) else { return true };
                let only_user = kernels
                    .iter()
                    .flat_map(|other| other.operands())
                    .filter(|other| other.view.buffer == view.buffer)
                    .count()
                    == 1;
                let stride = &target.at.strides[*axis];
                let inside = kernel
                    .reach(operand, axis + 1)
                    .is_some_and(|reach| (reach + &view.at.offset).less_than(stride));
                only_user
                    || (view.at.strides[*axis] == *stride
                        && view.at.offset.lower_bound() >= 0
                        && inside)
            })
        };
        is(&kernels[0].shape[*axis], 1) || kernels.iter().all(keeps)
    };
    (0..limit).take_while(keeps_to_slice).count()
}
