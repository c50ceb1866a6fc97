//! The fields at the start of a context. Sizes, variables, the workspace, the pool and scratch
//! memory follow them.

use indexmap::IndexSet;
use netkiln_graph::{Dim, Fault, Symbol};
use netkiln_kernel::{Element, Machine, Type, Val};

use crate::size;

/// Of a context, and of each of its parts.
pub const ALIGNMENT: usize = 64;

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
    /// Called with `TraceUser` and a step's number before each step, in a library that is built for
    /// tracing.
    Trace,
    TraceUser,
    /// From the options, for the user's own functions.
    User,
}

/// The bytes that the fields take.
const FIELD_BYTES: usize = 88;

pub const READY: i64 = 0x6b69_6c6e;
/// In its place after an init that found no usable GPU, whose reason is the error's node.
pub const REFUSED: i64 = 0x6770_7521;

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

/// The sizes that a context holds after its fields: those of the call at hand, the largest free
/// dimensions that it takes, and the sizes that are derived from those.
#[derive(Clone)]
pub struct Symbols {
    of_call: IndexSet<Symbol>,
    free: usize,
    derived: IndexSet<Symbol>,
}

impl Symbols {
    /// The first of the call's own are the `free` dimensions.
    pub fn new(of_call: &IndexSet<Symbol>, free: usize, derived: &[(Symbol, Vec<Dim>)]) -> Symbols {
        Symbols {
            of_call: of_call.clone(),
            free,
            derived: derived.iter().map(|(symbol, _)| symbol.clone()).collect(),
        }
    }

    pub(crate) fn is_free(&self, symbol: &Symbol) -> bool {
        self.of_call.get_index_of(symbol).is_some_and(|position| position < self.free)
    }

    fn address<'b>(&self, context: Val<'b>, symbol: &Symbol) -> Val<'b> {
        let derived = || Some(self.of_call.len() + self.free + self.derived.get_index_of(symbol)?);
        let position = self
            .of_call
            .get_index_of(symbol)
            .or_else(derived)
            .expect("every symbol is given, bound or derived");
        context + (FIELD_BYTES + 8 * position)
    }

    /// Where the limits of the free dimensions begin, with the derived sizes after them.
    pub(crate) fn limits<'b>(&self, context: Val<'b>) -> Val<'b> {
        context + (FIELD_BYTES + 8 * self.of_call.len())
    }

    /// Where the tensors begin in a context.
    pub fn end(&self) -> usize {
        (FIELD_BYTES + 8 * (self.of_call.len() + self.free + self.derived.len()))
            .next_multiple_of(ALIGNMENT)
    }

    pub fn write<'b>(&self, context: Val<'b>, symbol: &Symbol, value: Val<'b>) {
        context.builder.store(Element::Index, self.address(context, symbol), value.to(Type::Index));
    }

    /// The value of `size` for the symbols in `context`.
    pub fn evaluate<'b>(&self, context: Val<'b>, size: &Dim, machine: &Machine) -> Val<'b> {
        let b = context.builder;
        size::evaluate(b, machine, size, &|symbol| {
            b.load(Element::Index, self.address(context, symbol))
        })
    }
}

/// Fails the call. Threads that fail together are in one step, so whichever writes last is right.
pub fn fail<'b>(context: Val<'b>, fault: Fault, node: Val<'b>) {
    Field::Status.write(context, context.builder.index(fault.status()));
    Field::ErrorNode.write(context, node);
}
