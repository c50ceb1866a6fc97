//! Replaces each kernel of a plan by those that a CPU runs: picks its algorithm and its
//! micro-kernel, and packs its operands.

mod line;
mod pack;
mod product;
mod window;
mod winograd;

use netkiln_graph::{DType, Dim, Origin};
use netkiln_kernel::Machine;
use netkiln_plan::{
    self as plan, BlockStrips, Buffer, Buffers, Constant, Decision, Plan, Result, Source, View,
    Whole,
};

use crate::cost::Filter;
use crate::kernel::{Job, Kernel, Work};
use crate::layout::{DenseConvolution, Layouts, Level};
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
    jobs: Vec<Job>,
}

pub fn select(
    Level { plan, machine }: Level,
    layouts: &Layouts,
    options: &Options,
) -> Result<Plan<Job>> {
    plan.replace_tasks(|kernel, origin, buffers, decisions| {
        let mut selector = Selector {
            machine: &machine,
            options,
            layouts,
            origin,
            buffers,
            decisions,
            jobs: Vec::new(),
        };
        selector.kernel(kernel)?;
        Ok(selector.jobs)
    })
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
