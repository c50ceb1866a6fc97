//! The host's side of a GPU: code that opens a device and carries out a [`Manifest`], through
//! Vulkan or through the functions that a WebGPU loader supplies.
//!
//! Its state lies in the context, and begins with the manifest's table of values.

mod manifest;
mod state;
mod vulkan;
mod web;

use netkiln_kernel::{Architecture, Element, Machine, Program, Val};

pub use manifest::*;
pub use state::Device;

/// With `trace`, the context's hook is told how long each dispatch took.
pub fn add(program: &mut Program, machine: &Machine, manifest: &Manifest, trace: bool) -> Device {
    match machine.architecture {
        Architecture::Wasm => web::add(program, manifest),
        _ => vulkan::add(program, machine, manifest, trace),
    }
}

impl Device {
    /// `value` is an `I64`.
    pub fn write<'b>(&self, context: Val<'b>, slot: Slot, value: Val<'b>) {
        context.builder.store(Element::I64, self.state(context) + 8 * slot, value);
    }
}
