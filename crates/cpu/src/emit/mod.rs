//! What all schedules emit with: a frame of addresses and sizes, and formulas as code.

pub mod arithmetic;
mod body;
mod finite;
mod frame;
mod idioms;
mod range;

pub use arithmetic::fits_lane;
pub use body::{Body, Lanes, Point, varying};
pub use finite::Finiteness;
pub use frame::{Argument, ArgumentBlock, Frame, strands};
