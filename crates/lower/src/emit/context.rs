//! The fields at the start of a context. Sizes, variables, the workspace, the pool and scratch memory follow them.

use netkiln_graph::Fault;
use netkiln_kernel::{Element, Val};

#[derive(Clone, Copy)]
pub enum Field {
    /// [`READY`] between a successful init and close.
    Ready,
    /// Of the call at hand, or of the last.
    Status,
    ErrorNode,
    Pool,
    /// The calling thread's.
    Scratch,
    Weights,
    Seed,
    Generator,
    /// Called with `TraceUser` and a step's number before each step, in a library that is built for tracing.
    Trace,
    TraceUser,
    /// From the options, for the user's own functions.
    User,
}

/// The bytes that the fields take.
pub const FIELD_BYTES: usize = 88;

pub const READY: i64 = 0x6b69_6c6e;

impl Field {
    fn element(self) -> Element {
        if matches!(self, Field::Seed | Field::Generator) { Element::I64 } else { Element::Index }
    }

    pub fn read(self, context: Val) -> Val {
        context.builder.load(self.element(), context + self as usize * 8)
    }

    pub fn write<'b>(self, context: Val<'b>, value: Val<'b>) {
        context.builder.store(self.element(), context + self as usize * 8, value);
    }
}

/// Fails the call. Threads that fail together are in one step, so whichever writes last is right.
pub fn fail<'b>(context: Val<'b>, fault: Fault, node: Val<'b>) {
    Field::Status.write(context, context.builder.index(fault.status()));
    Field::ErrorNode.write(context, node);
}
