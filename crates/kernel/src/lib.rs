//! Netkiln's loop IR: structured SSA over scalars and full-width vectors.

#![forbid(unsafe_code)]

mod builder;
mod interpret;
mod ir;
pub mod math;
mod target;
mod text;
mod tuning;
mod verify;

pub use builder::{Builder, Operand, Val};
pub use interpret::{Fault, Interpreter};
pub use ir::*;
pub use target::{Architecture, Features, Machine, System};
pub use text::{ParseError, parse, parse_into};
pub use tuning::Tuning;
pub use verify::{Invalid, verify};
