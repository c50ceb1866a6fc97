//! How a GPU computes a plan.
//!
//! Each step becomes a [`job`], with the dispatches that [`kernels`] schedules for it and the
//! [`shader`]s of those. [`placement`] decides which jobs the GPU gets, [`coherence`] gathers them
//! into batches with their transfers, and [`submissions`] writes the batches down for the library's
//! support code. What is left is a plan for the CPU, in which each batch is one step.

#![forbid(unsafe_code)]

mod coherence;
mod job;
mod kernels;
mod options;
mod placement;
mod shader;
mod split;
mod submissions;
mod waves;

pub use options::{Interface, Options};
pub use split::split;
