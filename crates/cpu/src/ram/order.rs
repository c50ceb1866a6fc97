//! Orders independent steps so that fewer tensors are needed at once, by a beam search.

use netkiln_plan::{Action, Plan, Role};
use rustc_hash::FxHashSet;

use super::users::Users;
use crate::kernel::Job;

/// How many beginnings of an order are kept at each length.
const BEAM: usize = 32;
/// The search takes quadratic time.
const MAX_STEPS: usize = 1024;

#[derive(Clone)]
struct Beginning {
    order: Vec<usize>,
    is_done: Vec<bool>,
    live: usize,
    peak: usize,
}

impl Beginning {
    fn then(mut self, step: usize, users: &Users) -> Beginning {
        let bytes_where = |is_done: &[bool], wanted: bool| -> usize {
            let all_are =
                |&&id: &&usize| users.steps[id].iter().all(|&user| is_done[user] == wanted);
            users.buffers[step].iter().filter(all_are).map(|&id| users.bytes[id]).sum()
        };
        self.live += bytes_where(&self.is_done, false);
        self.peak = self.peak.max(self.live);
        self.is_done[step] = true;
        self.live -= bytes_where(&self.is_done, true);
        self.order.push(step);
        self
    }
}

pub fn lower_peak(plan: &mut Plan<Job>) {
    let count = plan.steps.len();
    if count > MAX_STEPS {
        return;
    }
    let (users, needs) = (Users::of(plan), dependencies(plan));
    let empty = Beginning { order: Vec::new(), is_done: vec![false; count], live: 0, peak: 0 };
    let given = (0..count).fold(empty.clone(), |so_far, step| so_far.then(step, &users));
    let mut beam = vec![empty];
    for _ in 0..count {
        netkiln_graph::checkpoint();
        let mut longer = Vec::new();
        for so_far in &beam {
            let is_ready = |&step: &usize| {
                !so_far.is_done[step] && needs[step].iter().all(|&earlier| so_far.is_done[earlier])
            };
            let ready = (0..count).filter(is_ready).take(BEAM);
            longer.extend(ready.map(|step| so_far.clone().then(step, &users)));
        }
        longer.sort_by_key(|so_far| (so_far.peak, so_far.live));
        let mut seen = FxHashSet::default();
        beam = longer
            .into_iter()
            .filter(|so_far| seen.insert(so_far.is_done.clone()))
            .take(BEAM)
            .collect();
    }
    if beam[0].peak < given.peak {
        plan.steps = beam[0].order.iter().map(|&step| plan.steps[step].clone()).collect();
    }
}

/// For each step, earlier ones that must stay before it. Nothing passes a step that is not a kernel
/// or a fill, since that may check or set the sizes of others.
fn dependencies(plan: &Plan<Job>) -> Vec<Vec<usize>> {
    // For each buffer, the last step that wrote it, and those that have used it since.
    let mut history = vec![(None, Vec::new()); plan.buffers.all().len()];
    let (mut all, mut barrier) = (Vec::new(), None);
    for (index, step) in plan.steps.iter().enumerate() {
        let mut needs = Vec::from_iter(barrier);
        if !matches!(step.action, Action::Run(_) | Action::Fill { .. }) {
            needs.extend(barrier.replace(index).unwrap_or(0)..index);
        }
        for operand in step.operands() {
            let (writer, readers) = &mut history[operand.view.buffer.0];
            needs.extend(*writer);
            if operand.role == Role::Target {
                needs.append(readers);
                *writer = Some(index);
            } else {
                readers.push(index);
            }
        }
        needs.retain(|&earlier| earlier != index);
        all.push(needs);
    }
    all
}
