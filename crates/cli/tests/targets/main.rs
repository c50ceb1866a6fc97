//! What `build` writes for each target. `scripts/test` installs the emulators and linkers that these need.

mod apple;
mod files;
mod linux;
mod pipelines;
#[path = "../command/support.rs"]
mod support;
mod tools;
mod wasm;
mod windows;
