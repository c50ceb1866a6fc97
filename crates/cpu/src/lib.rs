//! How a CPU computes a plan.
//!
//! [`layout`] decides how weights are packed for all of a library's levels of CPU. For each level,
//! [`select`] then picks algorithms and [micro-kernels](micro_kernel), [`chain`] joins kernels that
//! can share the cache, and [`program`] emits each kernel by its [`schedule`]. For a
//! microcontroller, [`ram`] takes the place of chaining for the cache.

#![forbid(unsafe_code)]

mod bilinear;
mod byte_pairs;
mod chain;
mod cost;
mod emit;
mod kernel;
mod layout;
mod levels;
mod micro_kernel;
mod multiplier;
mod options;
mod pin;
mod program;
mod ram;
mod report;
mod schedule;
mod select;
mod shortcut;
mod winograd;

pub use byte_pairs::suits as suits_byte_pairs;
pub use layout::Level;
pub use levels::{Scheduled, schedule};
pub use micro_kernel::{byte_operand, has_byte_pairs};
pub use options::Options;
pub use pin::{Pin, PinError};
pub use program::{Emitted, FunctionInfo, Linkage, Part, layer_path, mangle};
pub use report::{StepInfo, Storage};
