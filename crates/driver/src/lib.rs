//! Netkiln's driver: it takes a model's file through every stage, to a library on disk or in this
//! process.
//!
//! The `netkiln` command and the Python package are built on this crate, and `netkiln` is its
//! stable face.
//!
//! | Type | What a tool does with it |
//! | --- | --- |
//! | [`Frontend`] | Reads and optimizes one stage at a time, to look at the graph between them |
//! | [`Model`] | Builds or compiles it, prints a [`Stage`] of it, or explains its steps |
//! | [`Library`], [`Session`] | Loads a built file; calls without copying; times each step |
//! | [`SharedWeights`] | Makes several builds of one model hold their weights once |
//!
//! Those types may change in any release. The options, [`Target`], [`Signature`], [`Tensor`] and
//! [`Error`] are re-exported by `netkiln`, so a public method of theirs is promised for ever. What
//! only tools need of them goes in a trait such as [`TensorExt`].

mod build;
mod build_options;
mod c_name;
mod cargo;
mod compile;
mod device;
mod error;
mod ext;
mod externs;
mod footprint;
mod frontend;
mod gpu;
mod header;
mod host_cpu;
mod library;
mod listing;
mod model;
mod model_options;
mod output;
mod printable;
mod script;
mod shared_weights;
mod signature;
mod source;
mod stages;
mod target;
mod temporary;
mod tensor;

pub use build_options::BuildOptions;
pub use cargo::build_for_cargo;
pub use device::{Device, Precision};
pub use error::{Error, Result};
pub use ext::{BuildOptionsExt, ModelOptionsExt, SignatureExt, TargetExt, TensorExt};
pub use footprint::Footprint;
pub use frontend::Frontend;
pub use library::{Library, Session};
pub use model::Model;
pub use model_options::{Extent, Loss, ModelOptions, Optimizer, Weights};
pub use netkiln_cpu::{StepInfo, Storage};
pub use netkiln_graph::{DType, Element};
pub use netkiln_plan::{CHEAPEST, Decision, PINNED, Way};
pub use output::{replace_file, write_file};
pub use printable::{is_disruptive, printable};
pub use shared_weights::SharedWeights;
pub use signature::{FreeDim, Port, Signature};
pub use stages::{Explanation, Stage};
pub use target::Target;
pub use temporary::abandon_temporary_files;
pub use tensor::Tensor;
