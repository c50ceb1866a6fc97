//! Replaces each kernel of a plan by those that a CPU runs: picks its algorithm and its
//! micro-kernel, and packs its operands.

mod attention;
mod gate;
mod line;
mod listed;
mod narrow;
mod pack;
mod product;
mod shortcut;
mod window;
mod winograd;

use netkiln_graph::{DType, Dim, Origin};
use netkiln_kernel::Machine;
use netkiln_plan::{
    self as plan, BlockStrips, Buffer, BufferId, Buffers, Constant, Decision, Plan, Result,
    ScoredAttention, Source, View, Whole,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::cost::Filter;
use crate::kernel::{Attention, Job, Kernel, Work};
use crate::layout::{DenseConvolution, Layouts, Level, Matrix, rectified};
use crate::options::Options;
use product::Product;

/// Selects for one kernel of the plan.
struct Selector<'a> {
    machine: &'a Machine,
    options: &'a Options,
    layouts: &'a Layouts,
    origin: &'a Origin,
    buffers: &'a mut Buffers,
    decisions: &'a mut Vec<Decision>,
    rectified: &'a FxHashSet<BufferId>,
    /// The kernel's weights as the model has them, if it multiplies by floats.
    matrix: Option<Matrix>,
    /// If it is a product, no element of its left operand is further from zero.
    left_magnitude: u64,
    jobs: Vec<Job>,
}

pub fn select(
    Level { mut plan, machine }: Level,
    layouts: &Layouts,
    options: &Options,
) -> Result<Plan<Job>> {
    let mut attentions = FxHashMap::default();
    // A microcontroller has no memory to spare for packing what a call computes.
    if !machine.is_micro() {
        attentions = attention::take_from(&mut plan, &options.pins);
    }
    if !machine.is_micro() && !options.shares_weights {
        gate::move_to_weights(&mut plan)?;
    }
    let rectified = &rectified(&plan);
    plan.replace_tasks(|kernel, origin, buffers, decisions| {
        let (mut matrix, mut left_magnitude) = (None, u64::MAX);
        if let plan::Work::Product(product) = &kernel.work {
            if let Some(attention) = attentions.remove(&product.left.buffer) {
                return Ok(vec![attending(attention).into()]);
            }
            let space = [&kernel.shape[..], &product.depth].concat();
            matrix = Matrix::of(&product.right, &space, kernel.shape.len(), buffers);
            left_magnitude = product.left_magnitude;
        }
        let mut selector = Selector {
            machine: &machine,
            options,
            layouts,
            origin,
            buffers,
            decisions,
            rectified,
            matrix,
            left_magnitude,
            jobs: Vec::new(),
        };
        selector.kernel(kernel)?;
        Ok(selector.jobs)
    })
}

fn attending(attention: ScoredAttention) -> Kernel {
    let ScoredAttention { key_count, depth, queries, keys, values, score, clears_nan, .. } =
        attention;
    let work = Attention { key_count, depth, queries, keys, values, score, clears_nan };
    let shape = [attention.shape, vec![attention.width.into()]].concat();
    Kernel { shape, work: Work::Attention(work), store: attention.store }
}

impl Selector<'_> {
    fn kernel(&mut self, kernel: plan::Kernel) -> Result<()> {
        let convolution = DenseConvolution::of(&kernel, self.buffers);
        let winograd = convolution.and_then(|convolution| {
            Some((self.layouts.winograd_tile(&convolution, self.machine)?, convolution))
        });
        let plan::Kernel { shape, work, store } = kernel;
        let work = match work {
            plan::Work::Map => Work::Map,
            plan::Work::Scatter => Work::Scatter,
            plan::Work::AxisReduction(axis_reduction) => Work::AxisReduction(axis_reduction),
            plan::Work::Forest(forest) => Work::Forest(forest),
            plan::Work::Whole(whole) => self.whole(whole),
            plan::Work::Window(window) => Work::Window(self.window(&shape, window)?),
            plan::Work::Product(plan::Product { depth, left, right, .. }) => {
                return match winograd {
                    Some((
                        tile,
                        DenseConvolution { filters, sizes, sliding: Some(sliding), .. },
                    )) => {
                        let Filter::Line(line) = sizes.filter else { unreachable!("it slides") };
                        self.line((sliding, line), (filters, &sizes), tile, (&shape, &store))
                    }
                    Some((tile, convolution)) => {
                        self.winograd(convolution, tile, (&shape, &left), &store)
                    }
                    None => self.multiply(
                        Product { rank: shape.len(), space: [shape, depth].concat(), left, right },
                        store,
                    ),
                };
            }
        };
        self.run(Kernel { shape, work, store });
        Ok(())
    }

    /// Blocks are packed alike whatever reads them, and for the widest level.
    fn whole(&mut self, mut whole: Whole) -> Work {
        let width = self.layouts.lanes;
        if let Whole::Product { weights, blocks, .. } | Whole::Rows { weights, blocks, .. } =
            &mut whole
        {
            let strips = BlockStrips { blocks: blocks.clone(), width };
            let (elements, source) = (strips.bytes(), Source::Strips(strips.into()));
            weights.buffer = self.buffers.constant(Constant { source, pieces: None, elements });
        }
        Work::Whole(whole, width)
    }

    fn run(&mut self, kernel: Kernel) {
        self.jobs.push(kernel.into());
    }

    fn allocate(&mut self, dtype: DType, shape: &[Dim]) -> Result<View> {
        self.buffers.allocate(dtype, shape, self.origin)
    }

    /// Whether a vector may be read from the last element of `view`, as it may be in the context.
    fn has_slack(&self, view: &View) -> bool {
        matches!(self.buffers[view.buffer], Buffer::Workspace(_) | Buffer::Variable(_))
    }
}
