//! What each step of a library does, for `explain` and `profile`.

use netkiln_graph::Origin;

use crate::plan::affine::{most, most_count};
use crate::plan::{Action, Buffer, Kernel, Step, Work};

#[derive(Clone, Debug)]
pub struct StepInfo {
    pub origin: Origin,
    /// The kernel and its schedule.
    pub description: String,
    /// Arithmetic operations, at the largest sizes; a multiply-add is two.
    pub operations: usize,
    /// Of the tensors and constants that it touches.
    pub bytes: usize,
}

impl StepInfo {
    pub(crate) fn new(step: &Step, buffers: &[Buffer], description: String) -> StepInfo {
        let (operations, bytes) = work(step, buffers);
        StepInfo { origin: step.origin.clone(), description, operations, bytes }
    }
}

fn work(step: &Step, buffers: &[Buffer]) -> (usize, usize) {
    match &step.action {
        Action::Run(kernel) => (operations(kernel), bytes(kernel, buffers)),
        Action::Chain(chain) => {
            let blocks = chain.blocks.iter().fold(1, |blocks: usize, (_, count)| blocks.saturating_mul(most(count)));
            let links = chain.links.iter().map(|link| work(link, buffers));
            let (operations, bytes) = links.fold((0, 0), |sum, link| (sum.0 + link.0, sum.1 + link.1));
            (operations.saturating_mul(blocks), bytes.saturating_mul(blocks))
        }
        Action::Fill { boxes, .. } => {
            (0, boxes.iter().map(|(shape, view)| most_count(shape) * view.dtype.size()).sum())
        }
        _ => (0, 0),
    }
}

fn operations(kernel: &Kernel) -> usize {
    let each = match &kernel.work {
        Work::Contraction(product) => {
            product.depth.iter().fold(2, |all: usize, (extent, _)| all.saturating_mul(most(extent)))
        }
        Work::Window(window) => window.taps.iter().fold(2, |all: usize, taps| all.saturating_mul(taps.size)),
        Work::Sweep(sweep) => sweep.input.terms.len(),
        _ => 0,
    };
    most_count(&kernel.shape).saturating_mul(each + kernel.store.terms.len() - kernel.store.views().count())
}

fn bytes(kernel: &Kernel, buffers: &[Buffer]) -> usize {
    let touched = |view: &crate::plan::View| {
        let walked = kernel.shape.iter().zip(&view.at.strides).filter(|(_, stride)| !stride.is_zero());
        let mut elements = walked.fold(1, |all: usize, (extent, _)| all.saturating_mul(most(extent)));
        match (&buffers[view.buffer.0], &kernel.work) {
            (Buffer::Scratch { .. }, _) => elements = 0,
            (_, Work::Contraction(product)) if std::ptr::eq(view, &product.right) => {
                elements = product.depth.iter().fold(elements, |all, (extent, _)| all.saturating_mul(most(extent)));
            }
            (_, Work::Contraction(product)) if std::ptr::eq(view, &product.left) => {
                elements = elements.saturating_mul(product.depth.last().map_or(1, |(extent, _)| most(extent)));
            }
            _ => {}
        }
        elements.saturating_mul(view.dtype.size())
    };
    kernel.views().into_iter().map(touched).fold(0, usize::saturating_add)
}
