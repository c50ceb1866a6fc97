//! Which steps of a call use each buffer of the workspace.

use netkiln_plan::{ALIGNMENT, Buffer, BufferId, Plan};

use crate::kernel::Job;

pub struct Users {
    /// For each buffer, the steps in order, each once. Only those of the workspace have any.
    pub steps: Vec<Vec<usize>>,
    /// The room that each buffer takes in the workspace.
    pub bytes: Vec<usize>,
    /// For each step, its buffers of the workspace, each once.
    pub buffers: Vec<Vec<usize>>,
}

impl Users {
    pub fn of(plan: &Plan<Job>) -> Users {
        let room = |buffer: &Buffer| {
            let bytes = buffer.context_bytes().filter(|_| matches!(buffer, Buffer::Workspace(_)));
            bytes.unwrap_or(0).next_multiple_of(ALIGNMENT)
        };
        let bytes = Vec::from_iter(plan.buffers.all().iter().map(room));
        let (mut steps, mut buffers) =
            (vec![Vec::new(); bytes.len()], vec![Vec::new(); plan.steps.len()]);
        for (index, step) in plan.steps.iter().enumerate() {
            for BufferId(id) in step.buffers() {
                if bytes[id] > 0 && steps[id].last() != Some(&index) {
                    steps[id].push(index);
                    buffers[index].push(id);
                }
            }
        }
        Users { steps, bytes, buffers }
    }

    /// Of the buffers that are needed at some time during these steps.
    pub fn live_bytes(&self, during: std::ops::Range<usize>) -> usize {
        let is_live = |steps: &[usize]| {
            steps
                .first()
                .is_some_and(|&first| first < during.end && steps[steps.len() - 1] >= during.start)
        };
        self.steps
            .iter()
            .zip(&self.bytes)
            .filter(|(steps, _)| is_live(steps))
            .map(|(_, bytes)| bytes)
            .sum()
    }
}
