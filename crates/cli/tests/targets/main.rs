//! What `build` writes for each target. Tests that run it need outside tools: see [`tools::have`].

mod apple;
mod files;
mod linux;
#[path = "../command/support.rs"]
#[allow(dead_code, reason = "the tests of the command use more of it")]
mod support;
mod tools;
mod wasm;
mod windows;
