//! What `build` writes for each target. `scripts/test` installs the emulators and linkers that
//! these need.

mod apple;
mod browser;
mod files;
mod gpu;
mod linux;
mod micro;
mod pipelines;
mod source;
mod sse;
#[path = "../command/support.rs"]
#[allow(dead_code, reason = "the tests of the command use more of it")]
mod support;
mod tools;
mod wasm;
mod windows;
