//! Compiled code against the graph's evaluator, on seeded random problems.
//!
//! `NETKILN_TRIALS=100` runs a hundred times as many, and `NETKILN_SEED=N` runs only the one that
//! failed, or with `A..B` those from A up to B. `NETKILN_DEVICE=gpu` runs them through Vulkan.

mod attention;
mod axis_reductions;
mod chains;
mod contractions;
mod control;
mod crops;
mod elementwise;
mod foreign;
mod forests;
mod gpu;
mod gradients;
mod graphs;
mod guarded;
mod language;
mod problem;
mod quantized;
mod shortcuts;
mod spectra;
mod typed_graphs;
