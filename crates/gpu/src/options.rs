//! What a build says about the way that a GPU computes a plan.

use netkiln_graph::Origin;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interface {
    Vulkan,
    WebGpu,
}

impl Interface {
    /// The storage buffers that a shader may have. Vulkan promises fewer, so init checks.
    pub(crate) fn max_bindings(self) -> usize {
        if self == Interface::Vulkan { 16 } else { 8 }
    }
}

pub struct Options<'a> {
    pub interface: Interface,
    /// Whether products may round their operands to half precision.
    pub multiplies_halves: bool,
    /// Whether the work of some nodes is pinned to the GPU, or off it.
    pub pinned: &'a dyn Fn(&Origin) -> Option<bool>,
    /// Records each placement and its reason.
    pub explain: bool,
}
