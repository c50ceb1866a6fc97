//! What reports call a step of a library.

use netkiln_driver::StepInfo;
use netkiln_graph::Origin;

pub fn node_names(origin: &Origin) -> Vec<&str> {
    origin.sources().iter().map(|source| &*source.name).collect()
}

/// The first node that a step computes.
pub fn layer_name(step: &StepInfo) -> &str {
    step.origin.sources().first().map_or("", |source| &source.name)
}

/// Such as `product` or `softmax`.
pub fn kernel_kind(step: &StepInfo) -> &str {
    step.description.split(' ').next().unwrap_or_default()
}
