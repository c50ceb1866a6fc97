//! What surrounds a model's kernels in a built library: the C interface, the context, the thread
//! pool, the choice among levels of CPU, and an executable's `main`. All of it is written in the
//! loop IR, so it reaches every target.
//!
//! A device adds a [`pool`] and its own functions to a program, and describes them in a [`Body`].
//! [`add_entry_points`] then makes that program a library.

#![forbid(unsafe_code)]

pub mod context;
mod dispatch;
mod entry;
mod executable;
mod exports;
pub mod externs;
pub mod gpu;
mod interface;
mod lifetime;
pub mod pool;
pub mod size;
mod sizing;
mod status;
mod text;
mod variables;
mod weights_file;

pub use dispatch::dispatcher;
pub use entry::add_entry_points;
pub use executable::main_program;
pub use exports::{DEVICE_ENTRY_POINT, ENTRY_POINTS};
pub use interface::{Body, Interface, WeightsPlace};
pub use lifetime::MAX_THREADS;
pub use sizing::MAX_DERIVED;
pub use status::{NO_GPU, STATUS_TEXTS, WRONG_STATE};
pub use text::c_strings;
pub use weights_file::Checksum;
