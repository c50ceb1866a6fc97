//! Operators that the formats have and the IR does not, built from core ops. All importers share them.
//!
//! Like [`Expr`](crate::Expr)'s methods they defer errors to the builder, except those that return a `Result`.

mod activation;

pub use activation::*;
