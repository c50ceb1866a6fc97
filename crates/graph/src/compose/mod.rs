//! Operators that the formats have and the IR does not, built from core ops. All importers share
//! them.
//!
//! Like [`Expr`](crate::Expr)'s methods they defer errors to the builder, except those that return
//! a `Result`.

mod activation;
mod attention;
mod blocks;
mod boxes;
mod einsum;
mod indexing;
mod integer_product;
mod layout;
mod lstm;
mod quantize;
mod random;
mod recurrent;
mod resize;
mod sample;
mod search;
mod spectrum;
mod statistics;
mod table;
mod trigonometry;
mod window;

pub use activation::*;
pub use attention::*;
pub use blocks::*;
pub use boxes::*;
pub use einsum::*;
pub use indexing::*;
pub use integer_product::*;
pub use layout::*;
pub use lstm::*;
pub use quantize::*;
pub use random::*;
pub use recurrent::*;
pub use resize::*;
pub use sample::*;
pub use search::*;
pub use spectrum::*;
pub use statistics::*;
pub use table::*;
pub use trigonometry::*;
pub use window::*;
