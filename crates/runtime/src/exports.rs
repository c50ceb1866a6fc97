//! What all exported functions share: their names, and the way from the caller's block to a
//! context.

use std::cell::RefCell;

use netkiln_graph::Dim;
use netkiln_kernel::{Builder, Function, Global, Machine, Program, Type, Val};

use crate::context::{ALIGNMENT, Field, READY};
use crate::interface::{Body, Interface};
use crate::status::{BAD_ARGUMENT, require};
use crate::text::c_strings;

/// What follows `NAME_` in each exported symbol.
pub const ENTRY_POINTS: [&str; 19] = [
    "signature",
    "context_size",
    "context_size_with",
    "init",
    "init_with",
    "call",
    "run",
    "output_shape",
    "output_bound",
    "close",
    "error",
    "error_node",
    "reset",
    "state_size",
    "saved_size",
    "save",
    "restore",
    "state_dims",
    "rewind",
];

/// One more, which only a library that is built for a GPU has.
pub const DEVICE_ENTRY_POINT: &str = "device";

/// Adds the exported functions to a program.
pub struct Exports<'a> {
    pub program: RefCell<&'a mut Program>,
    pub machine: &'a Machine,
    pub interface: &'a Interface,
    pub body: &'a Body,
}

impl Exports<'_> {
    pub fn export(
        &self,
        suffix: &str,
        body: impl for<'b> FnOnce(&'b Builder) -> Option<Val<'b>>,
    ) -> Global {
        let b = Builder::new(self.machine.lanes);
        let function = b.finish(&format!("{}_{suffix}", self.interface.name), body(&b));
        self.program.borrow_mut().add_function(Function { exported: true, ..function })
    }

    /// Adds what `b` has built as a private function.
    pub fn define(&self, kind: &str, b: &Builder, result: Option<Val>) -> Global {
        let mut program = self.program.borrow_mut();
        let name = format!("{}_{kind}_{}", self.interface.name, program.functions.len());
        program.add_function(b.finish(&name, result))
    }

    pub fn add_texts<'t>(
        &self,
        name: &str,
        texts: impl IntoIterator<Item = &'t str>,
    ) -> (Global, Vec<usize>) {
        let (bytes, offsets) = c_strings(texts);
        (self.program.borrow_mut().add_data(name, bytes), offsets)
    }

    /// Runs one of the body's functions, and gives its status.
    pub fn drive<'b>(&self, function: Global, [context, inputs, outputs]: [Val<'b>; 3]) -> Val<'b> {
        let b = context.builder;
        Field::Status.write(context, b.index(0));
        b.call(function, &[context, inputs, outputs], None);
        Field::Status.read(context).to(Type::I32)
    }

    /// The value of `size` for the symbols in `context`.
    pub fn size<'b>(&self, context: Val<'b>, size: &Dim) -> Val<'b> {
        self.body.symbols.evaluate(context, size, self.machine)
    }
}

/// The context in a block that the caller gave.
pub fn aligned(block: Val) -> Val {
    (block + (ALIGNMENT - 1)) & -(ALIGNMENT as i64)
}

/// What `rest` gives for the context in `block`, if it has been initialized.
pub fn with_context<'b>(block: Val<'b>, rest: impl FnOnce(Val<'b>) -> Val<'b>) -> Val<'b> {
    require(block.ne(0), BAD_ARGUMENT, || {
        let context = aligned(block);
        require(Field::Ready.read(context).eq(READY), BAD_ARGUMENT, || rest(context))
    })
}
