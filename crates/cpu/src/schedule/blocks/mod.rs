//! The kernels that read a matrix of blocks, and the one that rounds their other operand.

pub mod product;
pub mod round;
pub mod rows;
mod weights;
