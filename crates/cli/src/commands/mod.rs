//! A file for each command.

pub mod bench;
pub mod build;
mod clusters;
pub mod explain;
pub mod inspect;
pub mod ops;
pub mod opt;
pub mod profile;
pub mod quantize;
pub mod run;
pub mod symbolize;
pub mod targets;
pub mod verify;

use netkiln::unstable::StepInfo;
use netkiln::unstable::graph::Origin;

fn node_names(origin: &Origin) -> Vec<&str> {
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
