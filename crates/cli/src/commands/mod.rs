//! A file for each command.

pub mod bench;
pub mod build;
pub mod explain;
pub mod inspect;
pub mod ops;
pub mod opt;
pub mod profile;
pub mod quantize;
pub mod run;
pub mod targets;
pub mod verify;

/// The source nodes that a step computes.
fn node_names(step: &netkiln::unstable::StepInfo) -> Vec<&str> {
    step.origin.sources().iter().map(|source| &*source.name).collect()
}
