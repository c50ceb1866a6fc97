//! Kernels as functions of `(arguments, first task, end task, scratch)`, which any thread may call.

use std::cell::RefCell;

use netkiln_graph::{Dim, Origin, Scalar, Source, Symbol};
use netkiln_kernel::{Element, Global, Type, Val};
use netkiln_plan::affine::{count, dim};
use netkiln_plan::{Action, Buffer, Formula, Step, View};
use netkiln_runtime::size;

use super::Generator;
use super::functions::Part;
use crate::emit::{Argument, ArgumentBlock, Frame};
use crate::kernel::{Chain, Job, Kernel};
use crate::schedule::{self, unravel};

pub struct Tasks {
    pub function: Global,
    pub arguments: Vec<Argument>,
    pub count: Dim,
    /// One thread should do them all if they are fewer than this.
    pub shared_from: usize,
    /// It needs the greatest of these.
    pub scratch_bytes: Vec<Dim>,
    pub description: String,
}

impl Tasks {
    /// Lays out the arguments in `block`.
    pub fn write_arguments<'b>(&self, frame: &Frame<'b>, block: Val<'b>) {
        for (slot, argument) in self.arguments.iter().enumerate() {
            frame.b.store(
                Element::Index,
                block + slot * frame.machine.address_bytes,
                (frame.resolve)(argument.clone()),
            );
        }
    }

    pub fn block_bytes(&self) -> usize {
        self.arguments.len() * 8
    }

    pub fn run_here<'b>(&self, frame: &Frame<'b>, block: Val<'b>, scratch: Val<'b>) {
        self.write_arguments(frame, block);
        frame.b.call(
            self.function,
            &[block, frame.b.index(0), frame.size(&self.count), scratch],
            None,
        );
    }
}

/// The parts of a kernel, given the origins of its terms. The first is its own work and its loops,
/// which stand for its first node and for those that left no term.
fn computed(step: &Origin, terms: Vec<Origin>) -> Vec<Part> {
    let has_term = |source: &Source| terms.iter().any(|term| term.sources().contains(source));
    let (first, rest) = step.sources().split_at(step.sources().len().min(1));
    let own = first.iter().chain(rest.iter().filter(|source| !has_term(source))).cloned().collect();
    [own]
        .into_iter()
        .chain(terms[1..].iter().map(|term| term.sources().to_vec()))
        .map(Part::Computes)
        .collect()
}

/// A size that depends on a symbol of the plan's own, such as the number of a block, is given by
/// its bound.
fn shape_text(shape: &[Dim]) -> String {
    let extent =
        |extent: &Dim| match extent.symbols().iter().any(netkiln_plan::affine::is_own_symbol) {
            true => format!("up to {}", extent.upper_bound()),
            false => format!("{extent:?}"),
        };
    format!("[{}]", Vec::from_iter(shape.iter().map(extent)).join(", "))
}

impl Generator<'_> {
    /// The function whose every task is `task(frame, number, scratch)`, and the arguments that it
    /// wants.
    fn task_function(
        &self,
        (kind, description): (&str, &str),
        origin: &Origin,
        parts: impl FnOnce(Vec<Origin>) -> Vec<Part>,
        task: &dyn for<'b> Fn(&Frame<'b>, Val<'b>, Val<'b>),
    ) -> (Global, Vec<Argument>) {
        let (b, wanted) = (self.builder(), ArgumentBlock::default());
        let [block, first, end, scratch] = [Type::Index; 4].map(|ty| b.param(ty));
        let resolve = |argument| wanted.read(block, argument, self.machine);
        let origins = RefCell::default();
        let frame = self.frame(&b, &resolve, &origins);
        frame.enter(&Origin::default());
        b.each((first, end, 1), |number| task(&frame, number, scratch));
        (self.add_function(&b, kind, origin, description, parts(origins.take())), wanted.take())
    }

    /// The tasks of a step, unless it is one that a driver does itself.
    pub(super) fn tasks(&self, step: &Step<Job>) -> Option<Tasks> {
        match &step.action {
            Action::Run(Job::Kernel(kernel)) => Some(self.kernel_tasks(kernel, &step.origin)),
            Action::Run(Job::Chain(chain)) => Some(self.chain_tasks(chain, &step.origin)),
            Action::Fill { value, boxes } => Some(self.fill_tasks(*value, boxes, &step.origin)),
            _ => None,
        }
    }

    fn kernel_tasks(&self, kernel: &Kernel, origin: &Origin) -> Tasks {
        let scheduled = schedule::choose(kernel, self.machine);
        let description = format!(
            "{} {}: {}",
            kernel.kind(),
            shape_text(&kernel.shape),
            scheduled.schedule.describe()
        );
        let parts = |terms| computed(origin, terms);
        let (function, arguments) = self.task_function(
            (&kernel.kind(), &description),
            origin,
            parts,
            &|frame, number, scratch| scheduled.schedule.emit(frame, number, scratch),
        );
        let (shared_from, scratch_bytes) =
            (scheduled.shared_from(self.machine), vec![scheduled.scratch_bytes]);
        Tasks {
            function,
            arguments,
            count: scheduled.tasks,
            shared_from,
            scratch_bytes,
            description,
        }
    }

    /// One task that fills all the boxes.
    fn fill_tasks(&self, value: Scalar, boxes: &[(Vec<Dim>, View)], origin: &Origin) -> Tasks {
        let parts = |_| vec![Part::Computes(Vec::from_iter(origin.sources().first().cloned()))];
        let (function, arguments) =
            self.task_function(("fill", "fill"), origin, parts, &|frame, _, scratch| {
                for (shape, view) in boxes {
                    let fill =
                        Kernel::map(shape.clone(), Formula::constant(value).stored(view.clone()));
                    let scheduled = schedule::choose(&fill, self.machine);
                    frame.b.each((0, frame.size(&scheduled.tasks), 1), |task| {
                        scheduled.schedule.emit(frame, task, scratch)
                    });
                }
            });
        Tasks {
            function,
            arguments,
            count: dim(1),
            shared_from: 2,
            scratch_bytes: Vec::new(),
            description: "fill".to_owned(),
        }
    }

    /// A task for each block, which runs all the links on it.
    fn chain_tasks(&self, chain: &Chain, origin: &Origin) -> Tasks {
        let links: Vec<Tasks> = chain.links.iter().filter_map(|link| self.tasks(link)).collect();
        let counts: Vec<Dim> = chain.blocks.iter().map(|(_, count)| count.clone()).collect();
        let head = format!("chain over {counts:?}");
        let parts = |started: Vec<Origin>| started.into_iter().map(Part::Starts).collect();
        let (function, arguments) =
            self.task_function(("chain", &head), origin, parts, &|outer, number, scratch| {
                let numbers = unravel(outer, number, &counts);
                let symbol = |symbol: &Symbol| match chain
                    .blocks
                    .iter()
                    .position(|(own, _)| own == symbol)
                {
                    Some(axis) => numbers[axis],
                    None => outer.size(&symbol.clone().into()),
                };
                let resolve = |argument| match argument {
                    Argument::Size(size) => size::evaluate(outer.b, self.machine, &size, &symbol),
                    Argument::Address(buffer, offset) => {
                        let base = match &self.plan.buffers[buffer] {
                            Buffer::Scratch { offset } => scratch + outer.size(offset),
                            _ => (outer.resolve)(Argument::Address(buffer, dim(0))),
                        };
                        base + size::evaluate(outer.b, self.machine, &offset, &symbol)
                    }
                    other => (outer.resolve)(other),
                };
                let block = outer.b.stack(links.iter().map(Tasks::block_bytes).max().unwrap_or(0));
                let frame = Frame { resolve: &resolve, ..*outer };
                for (link, step) in links.iter().zip(&chain.links) {
                    frame.enter(&step.origin);
                    link.run_here(&frame, block, scratch + outer.size(&chain.scratch_bytes));
                }
            });
        let scratch_bytes = links
            .iter()
            .flat_map(|link| &link.scratch_bytes)
            .map(|own| own + &chain.scratch_bytes)
            .collect();
        let described: Vec<&str> = links.iter().map(|link| link.description.as_str()).collect();
        let description = format!("{head} of {}", described.join("; "));
        Tasks {
            function,
            arguments,
            count: count(&counts),
            shared_from: 2,
            scratch_bytes,
            description,
        }
    }
}
