//! Decides which jobs run on the GPU, so that work and transfers together cost least.
//!
//! The user has asked for a GPU. So the inputs, the outputs and one submission cost nothing, and a
//! kernel of a kind that suits a GPU never leaves it only for being small: it leaves to save a
//! transfer, or a submission in a branch or a loop.

mod cost;
mod cut;

use netkiln_plan::{Action, BufferId, Buffers, CHEAPEST, Decision, PINNED, Way};
use rustc_hash::FxHashMap;

use crate::job::Job;
use crate::options::Options;
use cut::{Network, SINK, SOURCE, UNCUT};

/// What a kernel that suits a GPU is taken to cost there at most, beside its cost on the CPU.
const PREFERENCE: f64 = 0.9;

/// The nodes that use a buffer, each with how often it runs.
#[derive(Default)]
struct Users {
    writers: Vec<(usize, f64)>,
    all: Vec<(usize, f64)>,
}

/// The source's side is the GPU.
struct Problem<'a> {
    options: &'a Options<'a>,
    network: Network,
    /// For each job that could run on either side, in order.
    nodes: Vec<usize>,
    users: FxHashMap<BufferId, Users>,
    /// The one node of all the jobs that share some rounded rows, which cannot change sides.
    tied: FxHashMap<BufferId, usize>,
}

fn suits_gpu(job: &Job) -> bool {
    job.is_parallel() && !job.is_wide()
}

pub fn place(jobs: &mut [Job], buffers: &Buffers, options: &Options) -> Vec<Decision> {
    let mut problem = Problem {
        options,
        network: Network::new(),
        nodes: Vec::new(),
        users: FxHashMap::default(),
        tied: FxHashMap::default(),
    };
    jobs.iter().for_each(|job| job.walk(&mut |job| problem.tie(job)));
    problem.add(jobs, None, 1.0);
    let Problem { mut network, nodes, users, .. } = problem;
    for (buffer, Users { writers, all }) in
        users.iter().filter(|(_, users)| !users.writers.is_empty())
    {
        let bytes = buffers[*buffer].context_bytes().unwrap_or(0);
        let max_runs = |users: &[(usize, f64)]| users.iter().map(|user| user.1).fold(1.0, f64::max);
        let runs = max_runs(writers).min(max_runs(all));
        // Each is paid once, if any of the first is on the GPU and any of the second is not.
        for (on_gpu, on_cpu, cost) in
            [(writers, all, cost::download(bytes)), (all, writers, cost::upload(bytes))]
        {
            let (from, to) = (network.node(), network.node());
            on_gpu
                .iter()
                .filter(|user| user.0 != SINK)
                .for_each(|user| network.edge(user.0, from, UNCUT));
            network.edge(from, to, weight(cost * runs));
            on_cpu
                .iter()
                .filter(|user| user.0 != SOURCE)
                .for_each(|user| network.edge(to, user.0, UNCUT));
        }
    }
    let (sides, mut decisions) = (network.cut(), Vec::new());
    settle(jobs, &mut nodes.iter().map(|&node| sides[node]), options, &mut decisions);
    decisions
}

fn weight(cycles: f64) -> u128 {
    (cycles as u64).into()
}

impl Problem<'_> {
    /// The side that a job is bound to, if any.
    fn bound_side(&self, job: &Job) -> Option<usize> {
        let Some(Ok(_)) = job.device else { return Some(SINK) };
        (self.options.pinned)(&job.origin()).map(|is_on_gpu| if is_on_gpu { SOURCE } else { SINK })
    }

    /// Where tied jobs disagree, the CPU gets them.
    fn tie(&mut self, job: &Job) {
        let Some(rows) = job.rounded_rows() else { return };
        let bound = self.bound_side(job);
        let node = self.tied.entry(rows).or_insert_with(|| self.network.node());
        *node = bound.filter(|_| *node != SINK).unwrap_or(*node);
    }

    /// `region` is the node of the branch or the loop that they are in, and they run `runs` times.
    fn add(&mut self, jobs: &[Job], region: Option<usize>, runs: f64) {
        for job in jobs {
            let node = if let Some(Ok(_)) = job.device { self.add_job(job, runs) } else { SINK };
            region
                .iter()
                .filter(|_| node != SINK)
                .for_each(|&region| self.network.edge(node, region, UNCUT));
            let is_loop = matches!(job.host[0].action, Action::While { .. });
            let inside = if is_loop { runs * cost::ITERATIONS } else { runs };
            for (buffer, is_written) in job.uses() {
                let users = self.users.entry(buffer).or_default();
                users.all.push((node, inside));
                users.writers.extend(is_written.then_some((node, inside)));
            }
            for inner in &job.inner {
                let region = self.network.node();
                self.network.edge(region, SINK, weight(cost::SUBMISSION * inside));
                self.add(inner, Some(region), inside);
            }
        }
    }

    fn add_job(&mut self, job: &Job, runs: f64) -> usize {
        let tied = job.rounded_rows().map(|rows| self.tied[&rows]);
        let node = tied.or_else(|| self.bound_side(job)).unwrap_or_else(|| self.network.node());
        if ![SOURCE, SINK].contains(&node) {
            let [cpu, gpu] = cost::of(job);
            let gain = cpu - if suits_gpu(job) { gpu.min(PREFERENCE * cpu) } else { gpu };
            let (from, to) = if gain >= 0.0 { (SOURCE, node) } else { (node, SINK) };
            self.network.edge(from, to, weight(gain.abs() * runs));
        }
        self.nodes.push(node);
        node
    }
}

fn settle(
    jobs: &mut [Job],
    sides: &mut dyn Iterator<Item = bool>,
    options: &Options,
    decisions: &mut Vec<Decision>,
) {
    for job in jobs {
        job.is_on_gpu = matches!(job.device, Some(Ok(_))) && sides.next() == Some(true);
        decisions.extend(options.explain.then(|| decision(job, options)).flatten());
        job.inner.iter_mut().for_each(|inner| settle(inner, sides, options, decisions));
    }
}

fn decision(job: &Job, options: &Options) -> Option<Decision> {
    let ([cpu, gpu], origin) = (cost::of(job), job.origin());
    let (why, is_possible) = match (&job.device, job.is_on_gpu) {
        (None, _) if job.inner.is_empty() && !matches!(job.host[0].action, Action::Extern(_)) => {
            return None;
        }
        (None, _) if job.inner.is_empty() => ("it calls a function of the user's", false),
        (None, _) => ("the data decides what runs next", false),
        (Some(Err(refusal)), _) => (*refusal, false),
        _ if (options.pinned)(&origin) == Some(job.is_on_gpu) => (PINNED, true),
        (_, false) if job.rounded_rows().is_some() => {
            ("it goes with the kernels that share its rounded operand", true)
        }
        (_, true) if gpu <= cpu => (CHEAPEST, true),
        (_, true) if suits_gpu(job) => {
            ("its kind suits a GPU, and moving it would save no transfer", true)
        }
        (_, false) if gpu > cpu && job.is_wide() => ("it computes with 64-bit integers", true),
        (_, false) if gpu > cpu && !suits_gpu(job) => ("it has to be done in order", true),
        _ => ("that saves transfers or submissions", true),
    };
    let ways =
        [("cpu", cpu), ("gpu", gpu)].map(|(name, cycles)| Way { name: name.to_owned(), cycles });
    let chosen = ways[usize::from(job.is_on_gpu)].name.clone();
    let ways = if is_possible { ways.into() } else { Vec::new() };
    Some(Decision::Choice { origin, subject: "device", ways, chosen, why })
}
