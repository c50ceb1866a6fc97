//! Lets a carried tensor's next value overwrite its present one, where nothing reads the present
//! one afterwards.
//!
//! The copy that begins an append or a scatter is then from a place to itself, and goes, so that a
//! step of a loop or of a decoder costs what it adds and not what it has.

use netkiln_graph::{Symbol, Value};
use rustc_hash::FxHashMap;

use crate::buffer::{BufferId, View};
use crate::step::{Action, Step};

/// A tensor that a loop, or the model from call to call, carries.
pub(super) struct Carried {
    /// Each growing axis has its greatest extent here, so that an element stays where it is as the
    /// tensor grows.
    pub now: View,
    pub next: View,
    pub param: Value,
    pub result: Value,
    /// The axes whose extent changes, each with its symbol.
    pub growing: Vec<(usize, Symbol)>,
}

/// The source and destination buffers, if `step` copies elements to the same positions.
fn as_aligned_copy(step: &Step) -> Option<(BufferId, BufferId)> {
    let Action::Run(kernel) = &step.action else { return None };
    kernel
        .as_copy()
        .filter(|(from, to)| from.at == to.at)
        .map(|(from, to)| (from.buffer, to.buffer))
}

/// Rewrites one iteration's steps, and gives the buffer that each replaced one became.
pub(super) fn update(steps: &mut Vec<Step>, carried: &[Carried]) -> FxHashMap<BufferId, BufferId> {
    let mut users: FxHashMap<BufferId, Vec<usize>> = carried
        .iter()
        .flat_map(|value| [value.now.buffer, value.next.buffer])
        .map(|id| (id, Vec::new()))
        .collect();
    for (index, step) in steps.iter().enumerate() {
        step.buffers().iter().for_each(|buffer| {
            users.get_mut(buffer).into_iter().for_each(|users| users.push(index))
        });
    }
    let can_overwrite = |&(next, now): &(BufferId, BufferId)| {
        let first_write = users[&next].first().copied().unwrap_or(steps.len());
        users[&now].iter().all(|&index| {
            index < first_write || as_aligned_copy(&steps[index]) == Some((now, next))
        })
    };
    let replaced: FxHashMap<BufferId, BufferId> = carried
        .iter()
        .map(|value| (value.next.buffer, value.now.buffer))
        .filter(can_overwrite)
        .collect();
    for view in steps.iter_mut().flat_map(Step::views_mut) {
        view.buffer = replaced.get(&view.buffer).copied().unwrap_or(view.buffer);
    }
    steps.retain(|step| as_aligned_copy(step).is_none_or(|(from, to)| from != to));
    replaced
}
