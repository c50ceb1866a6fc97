//! A plan's steps, each with what it would be on the host and what on the device.

use netkiln_graph::{Dim, Fault, Origin, Symbol};
use netkiln_plan::affine::{typical, typical_count};
use netkiln_plan::{
    Action, AxisReductionKind, BufferId, Formula, Kernel, Launch, Role, SiteId, Step, Task, Term,
    Whole, Work, attention_ending_at,
};

use crate::kernels::{Dispatch, Refusal, Scheduler, admit};
use crate::waves::fill_borders_first;

pub struct Job {
    /// One step, or the three of attention. That of a branch or a loop has no steps inside.
    pub host: Vec<Step>,
    /// The arms of a branch, or the body of a loop.
    pub inner: Vec<Vec<Job>>,
    /// `None` for what only steers a call.
    pub device: Option<Result<Vec<Dispatch>, Refusal>>,
    pub is_on_gpu: bool,
}

/// A buffer that a job uses, and whether it writes it.
pub type Use = (BufferId, bool);

impl Job {
    pub fn origin(&self) -> Origin {
        self.host.iter().fold(Origin::default(), |all, step| all.merged(&step.origin))
    }

    pub fn dispatches(&self) -> &[Dispatch] {
        if let Some(Ok(dispatches)) = &self.device { dispatches } else { &[] }
    }

    /// What it uses where it is placed, leaving out the jobs inside it.
    pub fn uses(&self) -> Vec<Use> {
        if self.is_on_gpu {
            let bindings = self.dispatches().iter().flat_map(|dispatch| &dispatch.shader.bindings);
            return bindings.map(|binding| (binding.buffer, binding.is_written)).collect();
        }
        // A loop's own step does nothing to what it carries.
        let is_loop = |step: &Step| matches!(step.action, Action::While { .. });
        let of_step = |step: &Step| {
            let operands = step
                .operands()
                .into_iter()
                .map(|operand| (operand.view.buffer, operand.role == Role::Target));
            Vec::from_iter(operands.filter(|&(_, is_written)| !(is_written && is_loop(step))))
        };
        self.host.iter().flat_map(of_step).collect()
    }

    /// It, and every job inside it.
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Job)) {
        visit(self);
        self.inner.iter().flatten().for_each(|job| job.walk(visit));
    }

    fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.host.iter().filter_map(Step::task)
    }

    fn formulas(&self) -> impl Iterator<Item = &Formula> {
        self.host.iter().flat_map(|step| match &step.action {
            Action::Run(Kernel { store, work: Work::AxisReduction(work), .. }) => {
                vec![store, &work.input]
            }
            Action::Run(Kernel { store: formula, .. }) | Action::Check { holds: formula, .. } => {
                vec![formula]
            }
            _ => Vec::new(),
        })
    }

    /// The ways in which its dispatches can fail.
    pub fn faults(&self) -> Vec<(SiteId, Fault)> {
        let index = |(term, _): &(Term, _)| {
            if let Term::InRange { site, .. } = term { Some((*site, Fault::Index)) } else { None }
        };
        let own = |step: &Step| {
            if let Action::Check { site, fault, .. } = step.action {
                Some((site, fault))
            } else {
                None
            }
        };
        let indices = self.formulas().flat_map(|formula| &formula.terms).filter_map(index);
        indices.chain(self.host.iter().filter_map(own)).collect()
    }

    /// The rounded rows that it writes or reads. Each side keeps those in a form of its own.
    pub fn rounded_rows(&self) -> Option<BufferId> {
        self.kernels().find_map(|kernel| match &kernel.work {
            Work::Whole(Whole::Round { .. }) => Some(kernel.store.target().buffer),
            Work::Whole(Whole::Product { left, rounds: true, .. }) => Some(left.buffer),
            _ => None,
        })
    }

    /// Whether its results have 64 bits, which a shader computes in two words.
    pub fn is_wide(&self) -> bool {
        self.kernels().any(|kernel| kernel.store.dtype().size() == 8)
    }

    /// Whether it is of a kind that a GPU is made for.
    pub fn is_parallel(&self) -> bool {
        self.host.iter().all(|step| match &step.action {
            Action::Run(Kernel { work: Work::AxisReduction(work), .. }) => !matches!(
                work.kind,
                AxisReductionKind::Cumulative(_) | AxisReductionKind::ArgSort { .. }
            ),
            Action::Run(kernel) => !matches!(kernel.work, Work::Scatter),
            action => matches!(action, Action::Fill { .. }),
        })
    }

    /// What all its dispatches do together, at the typical sizes.
    pub fn summary(&self) -> Launch {
        let mut all = Launch { origin: self.origin(), ..Launch::default() };
        for kernel in self.kernels() {
            let (kind, depth, each) = nature(kernel);
            let own = kernel.store.terms.len() - kernel.store.views().count();
            let operations = typical_count(&depth).saturating_mul(each).saturating_add(own);
            all.operations = all
                .operations
                .saturating_add(typical_count(&kernel.shape).saturating_mul(operations));
            let space = [&kernel.shape[..], &depth].concat();
            for operand in kernel.operands() {
                // A convolution reads each input once for each tap, but from the cache.
                let is_tap = |axis: usize| {
                    operand.role == Role::Left
                        && (kernel.shape.len()..space.len() - 1).contains(&axis)
                };
                let strides = operand.view.at.strides.iter().zip(&space).enumerate();
                let walked =
                    strides.filter(|(axis, (stride, _))| !stride.is_zero() && !is_tap(*axis));
                let bytes = walked.fold(operand.view.dtype.size(), |all, (_, (_, extent))| {
                    all.saturating_mul(typical(extent))
                });
                let is_passed_on = self
                    .kernels()
                    .filter(|other| {
                        other.operands().iter().any(|one| one.view.buffer == operand.view.buffer)
                    })
                    .count()
                    > 1;
                all.bytes = all.bytes.saturating_add(if is_passed_on { 0 } else { bytes });
            }
            if let Work::Whole(Whole::Product { blocks, .. }) = &kernel.work {
                all.bytes = all.bytes.saturating_add(blocks.bytes().len());
            }
            all.multiplies_integers |=
                matches!(&kernel.work, Work::Product(product) if product.left.dtype.is_integer());
            all.symbols.extend(space.iter().flat_map(Dim::symbols));
            let kind = if self.host.len() > 1 { "attention" } else { &kind };
            all.description = format!("{kind} {:?}", kernel.shape);
        }
        match &self.host[0].action {
            Action::Fill { boxes, .. } => {
                all.description = "fill".to_owned();
                all.bytes = boxes
                    .iter()
                    .map(|(shape, view)| typical_count(shape) * view.dtype.size())
                    .sum();
                all.symbols = boxes
                    .iter()
                    .flat_map(|(shape, _)| shape)
                    .flat_map(Dim::symbols)
                    .collect::<Vec<Symbol>>();
            }
            Action::Check { .. } => all.description = "check".to_owned(),
            _ => {}
        }
        all
    }
}

/// A kernel's kind, the axes that each result is made from, and the operations for each point of
/// those.
fn nature(kernel: &Kernel) -> (String, Vec<Dim>, usize) {
    match &kernel.work {
        Work::Map => ("map".to_owned(), Vec::new(), 0),
        Work::Scatter => ("scatter".to_owned(), Vec::new(), 0),
        Work::AxisReduction(work) => (work.name(), Vec::new(), work.input.terms.len()),
        Work::Product(product) => ("product".to_owned(), product.depth.clone(), 2),
        Work::Window(window) => {
            ("window".to_owned(), window.taps.iter().map(|taps| taps.size.into()).collect(), 2)
        }
        Work::Forest(forest) => ("forest".to_owned(), vec![forest.trees.into()], forest.depth + 1),
        Work::Whole(whole) => (whole.name().to_owned(), vec![whole.depth()], 2),
    }
}

/// Schedules each of `steps` for a GPU, where it can be. `uses` counts the views of each buffer.
pub fn jobs(mut steps: Vec<Step>, scheduler: &mut Scheduler, uses: &[usize]) -> Vec<Job> {
    fill_borders_first(&mut steps, scheduler.buffers);
    let mut fused = Vec::new();
    for last in 0..steps.len() {
        let found = attention_ending_at(&steps, last, scheduler.buffers, uses)
            .filter(|(attention, _)| admit(&attention.score).and(admit(&attention.store)).is_ok())
            .filter(|(_, [first, _])| fused.get(*first).is_some_and(Option::is_none));
        fused.push(found.and_then(|(attention, earlier)| {
            Some((scheduler.attention(&attention).ok()?, earlier))
        }));
    }
    let mut steps: Vec<Option<Step>> = steps.into_iter().map(Some).collect();
    let mut take = |found: &Option<(_, [usize; 2])>| {
        Vec::from_iter(
            found.iter().flat_map(|found| found.1).filter_map(|index| steps[index].take()),
        )
    };
    let earlier: Vec<Vec<Step>> = fused.iter().map(&mut take).collect();
    let mut jobs = Vec::new();
    for ((step, fused), mut host) in steps.into_iter().zip(fused).zip(earlier) {
        let Some(mut step) = step else { continue };
        let inner = step
            .inner_mut()
            .into_iter()
            .map(|inner| self::jobs(std::mem::take(inner), scheduler, uses))
            .collect();
        let device = fused.map(|fused| Ok(fused.0)).or_else(|| schedule(&step, scheduler));
        host.push(step);
        jobs.push(Job { host, inner, device, is_on_gpu: false });
    }
    jobs
}

fn schedule(step: &Step, scheduler: &mut Scheduler) -> Option<Result<Vec<Dispatch>, Refusal>> {
    scheduler.origin = step.origin.clone();
    Some(match &step.action {
        Action::Run(kernel) => scheduler.kernel(kernel),
        Action::Fill { value, boxes } => {
            let fill = Formula::constant(*value);
            let maps = Vec::from_iter(
                boxes
                    .iter()
                    .map(|(shape, view)| Kernel::map(shape.clone(), fill.stored(view.clone()))),
            );
            let apart = |_| maps.chunks(1).map(|map| scheduler.maps(map)).collect();
            admit(&fill).and_then(|()| scheduler.maps(&maps).map(|all| vec![all]).or_else(apart))
        }
        // No later step's safety rests on an assertion, so its failure can wait.
        Action::Check { holds, fault: Fault::Assertion, site }
            if holds.views().next().is_some() =>
        {
            admit(holds).and_then(|()| Ok(vec![scheduler.check(holds, *site)?]))
        }
        _ => return None,
    })
}
