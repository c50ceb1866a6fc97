//! What each step of a call does, for `explain` and `profile`.

use netkiln_graph::{Dim, Origin, Symbol};
use netkiln_kernel::Machine;
use netkiln_plan::affine::{typical, typical_count};
use netkiln_plan::{
    Action, Buffer, BufferId, Buffers, Describe, Launch, Memory, Offload, Operand, Plan, Role,
    Step, Task, Whole,
};

use crate::kernel::{Chain, Contraction, Job, Kernel, Work};
use crate::schedule;

#[derive(Clone, Debug, Default)]
pub struct StepInfo {
    pub origin: Origin,
    /// The kernel and its schedule.
    pub description: String,
    /// Arithmetic operations, at the typical sizes; a multiply-add is two.
    pub operations: usize,
    /// Of the tensors and constants that it touches.
    pub bytes: usize,
    /// The constants that it multiplies by, each as its number in the plan and its bytes.
    pub weights: Vec<(usize, usize)>,
    /// Whether it multiplies integers, which have a greater peak rate than floats.
    pub multiplies_integers: bool,
    pub reads: Vec<Storage>,
    pub writes: Vec<Storage>,
    /// The sizes that it depends on and that only a call settles. With any, its counts are not
    /// those of every call.
    pub symbols: Vec<Symbol>,
    /// A chain's kernels, over all of its blocks, each with the share of its time that the cost
    /// model expects.
    pub links: Vec<(StepInfo, f64)>,
    pub is_on_gpu: bool,
}

/// Memory that passes between steps, or between them and the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Storage {
    Input(usize),
    Output(usize),
    /// A buffer, by its number in the plan and its place in the context.
    Context {
        buffer: usize,
        offset: usize,
        bytes: usize,
        is_variable: bool,
    },
    /// A buffer that only a GPU holds, by its number in the plan.
    Gpu(usize),
}

impl Storage {
    /// `memory` begins `start` bytes into a context.
    fn of(id: BufferId, plan: &Plan<Job>, (memory, start): (&Memory, usize)) -> Option<Storage> {
        match &plan.buffers[id] {
            &Buffer::Input(index) => Some(Storage::Input(index)),
            &Buffer::Output(index) => Some(Storage::Output(index)),
            kind => {
                let (buffer, bytes) = (id.0, kind.context_bytes()?);
                if memory.rooms[buffer].is_zero() {
                    return Some(Storage::Gpu(buffer));
                }
                let (offset, is_variable) =
                    (start + memory.typical_offsets[buffer], matches!(kind, Buffer::Variable(_)));
                Some(Storage::Context { buffer, offset, bytes, is_variable })
            }
        }
    }
}

impl StepInfo {
    /// `memory` begins `start` bytes into a context.
    pub(crate) fn new(
        step: &Step<Job>,
        plan: &Plan<Job>,
        (memory, start): (&Memory, usize),
        description: String,
        machine: &Machine,
    ) -> StepInfo {
        let (operations, bytes) = work(step, &plan.buffers);
        let storage = |id| Storage::of(id, plan, (memory, start));
        let (mut reads, mut writes, mut multiplies_integers) = (Vec::new(), Vec::new(), false);
        for Operand { role, view } in step.operands() {
            if role == Role::Target { &mut writes } else { &mut reads }
                .extend(storage(view.buffer));
        }
        let mut weights = Vec::new();
        for link in step.task().map_or(&[][..], Job::parts).iter().chain([step]) {
            let work = link.task().and_then(Job::kernel).map(|kernel| &kernel.work);
            let (right, is_integer) = match work {
                Some(Work::Contraction(Contraction { left, right, .. })) => {
                    (right, !left.dtype.is_float())
                }
                Some(Work::Whole(Whole::Product { weights, rounds, .. }, _)) => (weights, *rounds),
                _ => continue,
            };
            multiplies_integers |= is_integer;
            if let Buffer::Constant(constant) = &plan.buffers[right.buffer] {
                weights.push((right.buffer.0, constant.bytes()));
            }
        }
        let (origin, symbols, links) = (step.origin.clone(), symbols(step), Vec::new());
        let mut info = StepInfo {
            origin,
            description,
            operations,
            bytes,
            weights,
            multiplies_integers,
            reads,
            writes,
            symbols,
            links,
            is_on_gpu: false,
        };
        if let Action::Run(Job::Chain(chain)) = &step.action {
            let links = middle_block(chain);
            let kernels = || links.iter().filter_map(|link| Some((link, link.task()?.kernel()?)));
            let cycles: Vec<f64> = kernels()
                .map(|(_, kernel)| schedule::choose(kernel, machine).cycles.max(1) as f64)
                .collect();
            let blocks = chain
                .blocks
                .iter()
                .fold(1, |blocks: usize, (_, count)| blocks.saturating_mul(typical(count)));
            for ((link, kernel), own) in kernels().zip(&cycles) {
                let mut part = StepInfo::new(link, plan, (memory, start), kernel.kind(), machine);
                (part.operations, part.bytes) =
                    (part.operations.saturating_mul(blocks), part.bytes.saturating_mul(blocks));
                part.symbols.clone_from(&info.symbols);
                info.links.push((part, own / cycles.iter().sum::<f64>()));
            }
        }
        info
    }

    /// One for a submission, and one for each of its kernels.
    pub(crate) fn of_offload(
        offload: &Offload,
        plan: &Plan<Job>,
        memory: (&Memory, usize),
    ) -> Vec<StepInfo> {
        let storage =
            |ids: &[BufferId]| ids.iter().filter_map(|&id| Storage::of(id, plan, memory)).collect();
        let kernel = |launch: &Launch| StepInfo {
            origin: launch.origin.clone(),
            description: launch.description.clone(),
            operations: launch.operations,
            bytes: launch.bytes,
            multiplies_integers: launch.multiplies_integers,
            reads: storage(&launch.reads),
            writes: storage(&launch.writes),
            symbols: launch.symbols.clone(),
            is_on_gpu: true,
            ..StepInfo::default()
        };
        let submission = StepInfo { description: offload.summary(), ..StepInfo::default() };
        [submission].into_iter().chain(offload.launches.iter().map(kernel)).collect()
    }
}

fn symbols(step: &Step<Job>) -> Vec<Symbol> {
    match &step.action {
        Action::Run(Job::Kernel(kernel)) => {
            let depth = match &kernel.work {
                Work::Contraction(product) => {
                    product.depth.iter().map(|(extent, _)| extent.clone()).collect()
                }
                Work::Whole(whole, _) => vec![whole.depth()],
                Work::Attention(attention) => vec![attention.key_count.clone()],
                _ => Vec::new(),
            };
            kernel.shape.iter().chain(&depth).flat_map(Dim::symbols).collect()
        }
        Action::Run(Job::Chain(chain)) => {
            let all = chain.blocks.iter().flat_map(|(_, count)| count.symbols());
            let all = all.chain(chain.links.iter().flat_map(symbols));
            all.filter(|symbol| chain.blocks.iter().all(|(number, _)| number != symbol)).collect()
        }
        Action::Fill { boxes, .. } => {
            boxes.iter().flat_map(|(shape, _)| shape).flat_map(Dim::symbols).collect()
        }
        _ => Vec::new(),
    }
}

/// The links with the extents that they have in a block in the middle. The bounds of extents that
/// depend on the block may be as large as the whole.
fn middle_block(chain: &Chain) -> Vec<Step<Job>> {
    let middle = |symbol: &Symbol| {
        let (_, count) = chain.blocks.iter().find(|(number, _)| number == symbol)?;
        Some(((typical(count) - 1) / 2).into())
    };
    let settle = |shape: &mut Vec<Dim>| shape.iter_mut().for_each(|x| *x = x.substitute(&middle));
    let mut links = chain.links.clone();
    for link in &mut links {
        match &mut link.action {
            Action::Run(Job::Kernel(kernel)) => settle(&mut kernel.shape),
            Action::Fill { boxes, .. } => boxes.iter_mut().for_each(|(shape, _)| settle(shape)),
            _ => {}
        }
    }
    links
}

fn work(step: &Step<Job>, buffers: &Buffers) -> (usize, usize) {
    match &step.action {
        Action::Run(Job::Kernel(kernel)) => (operations(kernel), bytes(kernel, buffers)),
        Action::Run(Job::Chain(chain)) => {
            let blocks = chain
                .blocks
                .iter()
                .fold(1, |blocks: usize, (_, count)| blocks.saturating_mul(typical(count)));
            let links = middle_block(chain).into_iter().map(|link| work(&link, buffers));
            let (operations, bytes) = links.fold((0, 0), |sum, link| {
                (link.0.saturating_add(sum.0), link.1.saturating_add(sum.1))
            });
            (operations.saturating_mul(blocks), bytes.saturating_mul(blocks))
        }
        Action::Fill { boxes, .. } => {
            (0, boxes.iter().map(|(shape, view)| typical_count(shape) * view.dtype.size()).sum())
        }
        _ => (0, 0),
    }
}

fn operations(kernel: &Kernel) -> usize {
    let each = match &kernel.work {
        Work::Attention(attention) => {
            let width = typical(&kernel.shape[kernel.shape.len() - 1]);
            typical(&attention.key_count).saturating_mul(2 * (attention.depth + width)) / width
        }
        Work::Contraction(product) => product
            .depth
            .iter()
            .fold(2, |all: usize, (extent, _)| all.saturating_mul(typical(extent))),
        Work::Window(window) => {
            window.taps.iter().fold(2, |all: usize, taps| all.saturating_mul(taps.size))
        }
        Work::AxisReduction(axis_reduction) => axis_reduction.input.terms.len(),
        Work::Forest(forest) => forest.trees.saturating_mul(forest.depth + 1),
        Work::Whole(whole, _) => typical(&whole.depth()).saturating_mul(2),
        _ => 0,
    };
    typical_count(&kernel.shape)
        .saturating_mul(each + kernel.store.terms.len() - kernel.store.views().count())
}

fn bytes(kernel: &Kernel, buffers: &Buffers) -> usize {
    let touched = |Operand { role, view }| {
        let walked =
            kernel.shape.iter().zip(&view.at.strides).filter(|(_, stride)| !stride.is_zero());
        let mut elements =
            walked.fold(1, |all: usize, (extent, _)| all.saturating_mul(typical(extent)));
        match (&buffers[view.buffer], &kernel.work) {
            (Buffer::Scratch { .. }, _) => elements = 0,
            (Buffer::Constant(weights), Work::Whole(Whole::Product { .. }, _))
                if role == Role::Right =>
            {
                elements = weights.bytes()
            }
            (_, Work::Contraction(product)) if role == Role::Right => {
                elements = product
                    .depth
                    .iter()
                    .fold(elements, |all, (extent, _)| all.saturating_mul(typical(extent)));
            }
            (_, Work::Contraction(product)) if role == Role::Left => {
                elements = elements
                    .saturating_mul(product.depth.last().map_or(1, |(extent, _)| typical(extent)));
            }
            _ => {}
        }
        elements.saturating_mul(view.dtype.size())
    };
    kernel.operands().into_iter().map(touched).fold(0, usize::saturating_add)
}
