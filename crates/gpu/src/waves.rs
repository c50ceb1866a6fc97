//! Finds the dispatches that need no barrier between them. A barrier drains the whole GPU, which
//! takes longer than a small kernel does.

use netkiln_graph::Dim;
use netkiln_plan::{Action, Buffer, Buffers, Step};
use rustc_hash::FxHashMap;

use crate::kernels::Dispatch;

/// For each dispatch, whether it begins a wave. Within one, no dispatch uses what another writes.
pub fn beginnings<'a>(dispatches: impl Iterator<Item = &'a Dispatch>) -> Vec<bool> {
    let mut written = FxHashMap::default();
    let mut begins_wave = |dispatch: &Dispatch| {
        let bindings = &dispatch.shader.bindings;
        let begins = written.is_empty()
            || bindings.iter().any(|binding| {
                written.get(&binding.buffer).is_some_and(|&was| was || binding.is_written)
            });
        if begins {
            written.clear();
        }
        written.extend(bindings.iter().map(|binding| (binding.buffer, binding.is_written)));
        begins
    };
    dispatches.map(&mut begins_wave).collect()
}

/// A border is filled after the inside is written, where it would be a wave of its own. Before, it
/// can join the wave of an earlier layer.
pub fn fill_borders_first(steps: &mut [Step], buffers: &Buffers) {
    for index in 1..steps.len() {
        let (Some(inside), Action::Fill { boxes, .. }) =
            (steps[index - 1].task(), &steps[index].action)
        else {
            continue;
        };
        let buffer = inside.store.target().buffer;
        let Buffer::Workspace(ty) = &buffers[buffer] else { continue };
        // Two steps that write a whole tensor between them, each element once, can swap.
        let count = |all, (shape, _): &(Vec<Dim>, _)| all + Dim::product(shape);
        if boxes.iter().all(|(_, view)| view.buffer == buffer)
            && steps[index - 1].buffers().iter().filter(|&&used| used == buffer).count() == 1
            && boxes.iter().fold(Dim::product(&inside.shape), count) == Dim::product(&ty.shape)
        {
            steps.swap(index - 1, index);
        }
    }
}
