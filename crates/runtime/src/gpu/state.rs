//! What the code for each graphics interface has in common.

use netkiln_kernel::{Element, Global, Import, Program, Type, Val};

use super::manifest::Manifest;
use crate::context::Field;
use crate::status::NO_GPU;

/// A device's functions. Each takes the context first, and leaves a failure there.
#[derive(Clone, Copy)]
pub struct Device {
    /// `(context, choice)`, where a choice counts the devices from 1, and 0 asks for the best.
    pub open: Global,
    /// `(context, command, step)`, where `step` is what a trace calls the first dispatch.
    pub run: Global,
    /// `(context)`. It is safe after a failed `open`.
    pub close: Global,
    /// `(context) -> Index`: the device's name.
    pub name: Global,
    /// Of its state, which lies just below the pool.
    pub bytes: usize,
}

impl Device {
    pub(super) fn state<'b>(&self, context: Val<'b>) -> Val<'b> {
        state(context, self.bytes)
    }
}

pub fn state(context: Val, bytes: usize) -> Val {
    Field::Pool.read(context) - bytes
}

/// Gives the table its first values, and clears the rest of the state.
pub fn initialize(program: &mut Program, manifest: &Manifest, state: Val, bytes: usize) {
    let (b, table_bytes) = (state.builder, 8 * manifest.values.len());
    let values = manifest.values.iter().flat_map(|value| value.to_le_bytes()).collect();
    let values = b.address(program.add_data("gpu_values", values));
    b.each((0, table_bytes, 8), |at| {
        b.store(Element::I64, state + at, b.load(Element::I64, values + at))
    });
    b.each((table_bytes, bytes, 8), |at| b.store(Element::I64, state + at, b.int(Type::I64, 0)));
}

pub fn fail<'b>(context: Val<'b>, reason: Val<'b>) {
    Field::Status.write(context, context.builder.index(NO_GPU));
    Field::ErrorNode.write(context, reason);
}

/// A function that takes and gives `Index` values.
pub fn import(program: &mut Program, name: &str, params: usize) -> Global {
    let (name, params) = (name.to_owned(), vec![Type::Index; params]);
    program.imports.push(Import { name, params, result: Some(Type::Index) });
    Global::Import(program.imports.len() as u32 - 1)
}
