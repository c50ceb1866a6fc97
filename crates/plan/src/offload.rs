//! Work that the host hands to another device, whose own crate gives the numbers their meaning.

use netkiln_graph::{Dim, Origin, Symbol};

use crate::buffer::{BufferId, View};
use crate::task::{Operand, Role};

#[derive(Clone, Debug)]
pub struct Offload {
    /// Each is first written to the device's table, at its position.
    pub values: Vec<(usize, Passed)>,
    /// What the device is then told to do. The host waits for it.
    pub command: Option<usize>,
    /// The kernels that the command runs, for reports.
    pub launches: Vec<Launch>,
}

#[derive(Clone, Debug)]
pub enum Passed {
    Size(Dim),
    /// The address of what the device reads.
    Source(View),
    /// The address of what the device writes.
    Target(View),
}

#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub origin: Origin,
    /// The kernel and its schedule.
    pub description: String,
    /// At the typical sizes; a multiply-add is two.
    pub operations: usize,
    pub bytes: usize,
    pub multiplies_integers: bool,
    /// The sizes that its counts depend on.
    pub symbols: Vec<Symbol>,
    pub reads: Vec<BufferId>,
    pub writes: Vec<BufferId>,
}

impl Offload {
    pub fn operands(&self) -> impl Iterator<Item = Operand<'_>> {
        self.values.iter().filter_map(|(_, value)| match value {
            Passed::Size(_) => None,
            Passed::Source(view) => Some(Operand { role: Role::Load, view }),
            Passed::Target(view) => Some(Operand { role: Role::Target, view }),
        })
    }

    pub fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        self.values.iter_mut().filter_map(|(_, value)| match value {
            Passed::Size(_) => None,
            Passed::Source(view) | Passed::Target(view) => Some(view),
        })
    }

    /// How many tensors go to the device, and how many come back.
    pub fn summary(&self) -> String {
        let count = |role| self.operands().filter(|operand| operand.role == role).count();
        let (up, kernels, down) = (count(Role::Load), self.launches.len(), count(Role::Target));
        format!("submission (uploads {up}, kernels {kernels}, downloads {down})")
    }
}
