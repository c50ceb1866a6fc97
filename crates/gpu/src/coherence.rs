//! Gathers the jobs of the GPU into as few submissions as can be, and adds the transfers that keep
//! each side's copy of a buffer current.
//!
//! A job of the host's goes ahead of the batch that is being gathered, unless it depends on it. A
//! buffer that a branch, a loop or a call writes has a *location*, where it is whenever that ends.

use indexmap::IndexSet;
use netkiln_graph::{Compare, DType, Dim, Fault, Origin, Scalar, Symbol, Type};
use netkiln_plan::{Action, Buffer, BufferId, Buffers, Formula, Launch, SiteId, Step, Term, View};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::job::Job;
use crate::kernels::Dispatch;
use crate::submissions::{Copy, Submissions, Touch, start_of};

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Host,
    Device,
}

/// The side that alone has a buffer's contents, or `None` if both have.
type Holder = Option<Side>;

#[derive(Default)]
struct Batch<'j> {
    uploads: IndexSet<BufferId>,
    dispatches: Vec<(&'j Dispatch, Launch)>,
    downloads: IndexSet<BufferId>,
    /// What its dispatches read or write.
    used: FxHashSet<BufferId>,
    faults: Vec<(SiteId, Fault)>,
}

/// The steps of one list on each side.
#[derive(Default)]
pub struct Steps {
    pub host: Vec<Step>,
    pub device: Vec<Step<Touch>>,
}

/// What stays the same throughout a plan.
pub struct Setting<'a> {
    pub buffers: &'a Buffers,
    /// Of every buffer that can be transferred.
    pub types: &'a FxHashMap<BufferId, Type>,
    /// The symbols that a context knows the largest values of.
    pub given: &'a FxHashSet<Symbol>,
    /// The word in which shaders note a failure, and a constant that says that there is none.
    pub fault: BufferId,
    pub no_fault: View,
}

pub struct Gatherer<'a, 'j> {
    setting: &'a Setting<'a>,
    submissions: &'a mut Submissions,
    /// A buffer that has no contents yet has no entry.
    holders: FxHashMap<BufferId, Holder>,
    bound: FxHashSet<Symbol>,
    /// How many uses each buffer has in all the jobs.
    uses: FxHashMap<BufferId, usize>,
    batch: Batch<'j>,
    steps: Steps,
    /// How many branches and loops the jobs at hand are in.
    depth: usize,
}

fn side_of(job: &Job) -> Side {
    if job.is_on_gpu { Side::Device } else { Side::Host }
}

/// Each use of a buffer by `jobs` and those inside them, in order, with whether it writes.
fn all_uses<'j>(jobs: impl IntoIterator<Item = &'j Job>) -> Vec<(BufferId, Side, bool)> {
    let mut uses = Vec::new();
    for job in jobs {
        job.walk(&mut |job| {
            uses.extend(
                job.uses()
                    .into_iter()
                    .map(|(buffer, is_written)| (buffer, side_of(job), is_written)),
            )
        });
    }
    uses
}

/// The buffers that a dispatch among `jobs` writes.
pub fn written_on_device(jobs: &[Job]) -> IndexSet<BufferId> {
    all_uses(jobs)
        .into_iter()
        .filter(|used| used.1 == Side::Device && used.2)
        .map(|used| used.0)
        .collect()
}

impl<'a, 'j> Gatherer<'a, 'j> {
    pub fn new(
        setting: &'a Setting<'a>,
        submissions: &'a mut Submissions,
        held: impl Iterator<Item = (BufferId, Side)>,
        bound: FxHashSet<Symbol>,
    ) -> Self {
        let holders = held.map(|(buffer, side)| (buffer, Some(side))).collect();
        let (uses, batch, steps) = Default::default();
        Gatherer { setting, submissions, holders, bound, uses, batch, steps, depth: 0 }
    }

    /// The steps of a call, after which each of `locations` is on its side.
    pub fn call(mut self, jobs: &'j [Job], locations: &[(BufferId, Side)]) -> Steps {
        all_uses(jobs).into_iter().for_each(|used| *self.uses.entry(used.0).or_default() += 1);
        self.sequence(jobs, locations);
        self.steps
    }

    /// The steps of jobs that the host does between calls. Each variable of `on_device` passes by
    /// itself, so that the host needs room for only one.
    pub fn between_calls(mut self, jobs: &'j [Job], on_device: &IndexSet<BufferId>) -> Steps {
        for job in jobs {
            self.host_job(job, &[]);
            job.uses()
                .iter()
                .filter(|used| on_device.contains(&used.0))
                .for_each(|used| self.need(used.0, Side::Device));
            self.submit(&[]);
        }
        self.steps
    }

    fn sequence(&mut self, jobs: &'j [Job], locations: &[(BufferId, Side)]) {
        for (index, job) in jobs.iter().enumerate() {
            match job {
                Job { is_on_gpu: true, .. } => self.device_job(job),
                Job { inner, .. } if inner.is_empty() => self.host_job(job, &jobs[index..]),
                _ => self.control(job, &jobs[index..]),
            }
        }
        locations.iter().for_each(|&(buffer, side)| self.need(buffer, side));
        self.submit(&[]);
    }

    /// Has the batch at hand bring a buffer's contents to `side`, if they are not there.
    fn need(&mut self, buffer: BufferId, side: Side) {
        if self.holders.get(&buffer).copied().flatten().is_none_or(|holder| holder == side) {
            return;
        }
        // A batch's uploads come before all its dispatches.
        if side == Side::Device
            && (self.batch.used.contains(&buffer) || self.batch.downloads.contains(&buffer))
        {
            self.submit(&[]);
        }
        if side == Side::Device { &mut self.batch.uploads } else { &mut self.batch.downloads }
            .insert(buffer);
        self.holders.insert(buffer, None);
    }

    fn device_job(&mut self, job: &'j Job) {
        let mut uses = job.uses();
        uses.retain(|used| used.0 != self.setting.fault);
        uses.iter().for_each(|used| self.need(used.0, Side::Device));
        self.batch.used.extend(uses.iter().map(|used| used.0));
        self.holders
            .extend(uses.iter().filter(|used| used.1).map(|used| (used.0, Some(Side::Device))));
        self.batch.faults.extend(job.faults());
        let all = job.summary();
        for dispatch in job.dispatches() {
            let share = |amount: usize| (amount as f64 * dispatch.share) as usize;
            let bindings = dispatch
                .shader
                .bindings
                .iter()
                .filter(|binding| binding.buffer != self.setting.fault);
            let buffers = |is_written| {
                bindings
                    .clone()
                    .filter(|one| one.is_written == is_written)
                    .map(|one| one.buffer)
                    .collect()
            };
            let launch = Launch {
                description: format!("{} on the GPU: {}", all.description, dispatch.schedule),
                operations: share(all.operations),
                bytes: share(all.bytes),
                reads: buffers(false),
                writes: buffers(true),
                ..all.clone()
            };
            self.batch.dispatches.push((dispatch, launch));
        }
    }

    /// `rest` are this job and those after it in its list.
    fn host_job(&mut self, job: &Job, rest: &[Job]) {
        let uses = job.uses();
        uses.iter().for_each(|used| self.need(used.0, Side::Host));
        let Batch { uploads, downloads, .. } = &self.batch;
        let mut must_wait = uses.iter().any(|(buffer, is_written)| {
            downloads.contains(buffer) || (*is_written && uploads.contains(buffer))
        });
        let bound =
            if let Action::Bind { sizes, .. } = &job.host[0].action { &sizes[..] } else { &[] };
        if bound.iter().any(|(symbol, _)| self.bound.contains(symbol)) {
            // Sizes are about to change, and with them what an output seems to hold.
            self.download_ahead(rest);
            must_wait = true;
        }
        if must_wait {
            self.submit(rest);
        }
        self.bound.extend(bound.iter().map(|(symbol, _)| symbol.clone()));
        self.holders
            .extend(uses.iter().filter(|used| used.1).map(|used| (used.0, Some(Side::Host))));
        self.steps.host.extend(job.host.iter().cloned());
    }

    /// A branch or a loop.
    fn control(&mut self, job: &'j Job, rest: &[Job]) {
        let (mut step, buffers) = (job.host[0].clone(), self.setting.buffers);
        let carried = if let Action::While { carried, .. } = &step.action {
            carried.clone()
        } else {
            Vec::new()
        };
        let is_loop = matches!(step.action, Action::While { .. });
        let (mut inside, mut counts) =
            (all_uses(job.inner.iter().flatten()), FxHashMap::<_, usize>::default());
        inside.iter().for_each(|used| *counts.entry(used.0).or_default() += 1);
        inside.retain(|&(buffer, ..)| {
            let outlasts = !matches!(buffers[buffer], Buffer::Workspace(_))
                || carried.iter().any(|view| view.buffer == buffer);
            buffer != self.setting.fault && (outlasts || counts[&buffer] < self.uses[&buffer])
        });
        let mut locations: indexmap::IndexMap<BufferId, Side> = Default::default();
        for &(buffer, side, _) in inside.iter().filter(|used| used.2) {
            let location = locations.entry(buffer).or_insert(Side::Host);
            if side == Side::Device && !matches!(buffers[buffer], Buffer::Output(_)) {
                *location = side;
            }
        }
        let tested = Vec::from_iter(job.uses().into_iter().map(|used| (used.0, Side::Host)));
        let mut ending = Vec::from_iter(locations.iter().map(|(&buffer, &side)| (buffer, side)));
        if is_loop {
            // What no iteration changes is moved once, before them all.
            let read = inside
                .iter()
                .filter(|used| !locations.contains_key(&used.0))
                .map(|used| (used.0, used.1));
            read.chain(ending.iter().copied()).for_each(|(buffer, side)| self.need(buffer, side));
            ending.extend(&tested);
        }
        tested.iter().for_each(|&(buffer, side)| self.need(buffer, side));
        self.submit(rest);

        let located = locations.iter().map(|(&buffer, &side)| (buffer, Some(side)));
        if is_loop {
            self.holders.extend(located.clone());
        }
        let (holders, bound, outer) =
            (self.holders.clone(), self.bound.clone(), std::mem::take(&mut self.steps));
        let (mut all_bound, mut on_device) = (bound.clone(), Vec::new());
        self.depth += 1;
        for (jobs, steps) in job.inner.iter().zip(step.inner_mut()) {
            self.sequence(jobs, &ending);
            let Steps { host, device } = std::mem::take(&mut self.steps);
            *steps = host;
            on_device.extend(device);
            self.holders.clone_from(&holders);
            all_bound.extend(std::mem::replace(&mut self.bound, bound.clone()));
        }
        (self.steps, self.bound, self.depth) = (outer, all_bound, self.depth - 1);
        self.holders.extend(located);

        if let Action::While { carried: on_host, .. } = &mut step.action {
            let without = |side| {
                Vec::from_iter(
                    carried
                        .iter()
                        .filter(|view| self.holders.get(&view.buffer) != Some(&Some(side)))
                        .cloned(),
                )
            };
            *on_host = without(Side::Device);
            let go_on = Formula::constant(Scalar::from_i64(DType::Bool, 0));
            let action = Action::While { go_on, carried: without(Side::Host), body: on_device };
            on_device = vec![Step { action, origin: Origin::default() }];
        }
        self.steps.host.push(step);
        self.steps.device.extend(on_device);
    }

    /// Adds the downloads that `rest` would need another submission for.
    fn download_ahead(&mut self, rest: &[Job]) {
        let mut first_sides: FxHashMap<BufferId, Side> = FxHashMap::default();
        all_uses(rest).into_iter().for_each(|used| _ = first_sides.entry(used.0).or_insert(used.1));
        let is_final =
            |buffer| self.depth == 0 && matches!(self.setting.buffers[buffer], Buffer::Output(_));
        let is_wanted = |buffer: &BufferId| {
            first_sides.get(buffer).map_or(is_final(*buffer), |&side| side == Side::Host)
        };
        let mut wanted = Vec::from_iter(self.holders.keys().copied().filter(is_wanted));
        wanted.sort();
        wanted.into_iter().for_each(|buffer| self.need(buffer, Side::Host));
    }

    /// A buffer's contents are as large as its type says, unless a size of that is not known yet.
    fn copy(&self, buffer: BufferId) -> Copy {
        let Type { dtype, shape } = &self.setting.types[&buffer];
        let extent = |extent: &Dim| match extent
            .symbols()
            .iter()
            .all(|symbol| self.bound.contains(symbol))
        {
            true => extent.maximum(&Dim::ZERO),
            false => {
                extent.ceiling(&|symbol| self.setting.given.contains(symbol)).maximum(&Dim::ZERO)
            }
        };
        let bytes = shape.iter().fold(Dim::from(dtype.size()), |bytes, one| bytes * extent(one));
        Copy { host: start_of(buffer, *dtype), device: buffer, bytes }
    }

    /// Ends the batch at hand, if it has anything to do. `rest` are the jobs that follow.
    fn submit(&mut self, rest: &[Job]) {
        if self.batch.uploads.is_empty()
            && self.batch.dispatches.is_empty()
            && self.batch.downloads.is_empty()
        {
            return;
        }
        if !rest.is_empty() {
            self.download_ahead(rest);
        }
        let Batch { uploads, dispatches, downloads, mut faults, .. } =
            std::mem::take(&mut self.batch);
        let mut copies = [uploads, downloads]
            .map(|list| Vec::from_iter(list.into_iter().map(|buffer| self.copy(buffer))));
        let word = Copy {
            host: start_of(self.setting.fault, DType::U32),
            device: self.setting.fault,
            bytes: 4.into(),
        };
        if !faults.is_empty() {
            copies[0].push(Copy { host: self.setting.no_fault.clone(), ..word.clone() });
            copies[1].push(word.clone());
        }
        let (host, device) = self.submissions.add(copies, dispatches, self.setting.buffers);
        self.steps.host.extend(host);
        self.steps.device.extend(device);
        faults.sort_by_key(|fault| fault.0.0);
        faults.dedup();
        for (site, fault) in faults {
            let sides = [
                &Formula::load(word.host.clone()),
                &Formula::constant(Scalar::from_i64(DType::U32, site.0 as i64)),
            ];
            let holds =
                Formula::combine(&sides, DType::Bool, |x| Term::Compare(Compare::Ne, x[0], x[1]));
            self.steps.host.push(Step {
                action: Action::Check { holds, fault, site },
                origin: Origin::default(),
            });
        }
    }
}
