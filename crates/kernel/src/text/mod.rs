//! The text form of a program. It has one item or instruction on each line.
//!
//! ```text
//! lanes 8
//! const STEP = 32                               // Names an integer in the lines below.
//! import @sched_yield() -> i32
//! data @greeting = "hello\0a"
//!
//! export func @sum(%from: index, %bytes: index, %to: index) {
//!   %total: vf32 = for 0, %bytes, STEP, 0:vf32 (%i, %partial) {
//!     %at: index = add %from, %i
//!     %x: vf32 = load.f32 %at[64] !3            // An offset in bytes, and an origin.
//!     %next: vf32 = add %partial, %x
//!     yield %next
//!   }
//!   store.f32 %to, %total
//! }
//! ```
//!
//! Constants are written where they are used, with their type unless it is `index`; a float's bits
//! may be given in hexadecimal. An `if` may go on with `} else {`. Names that repeat are told apart
//! as `@name#2`.

mod names;
mod parser;
mod printer;
mod tokens;

pub use parser::{ParseError, parse, parse_into};
