//! Netkiln's loop IR: structured SSA over scalars and full-width vectors.

#![forbid(unsafe_code)]

mod builder;
mod fold;
mod ir;
mod target;
mod val;

pub use builder::Builder;
pub use ir::*;
pub use target::{Isa, Machine, System};
pub use val::{Operand, Val};
