//! Sizes as users and files give them.

/// One axis of an input's shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    Fixed(usize),
    /// A dimension, which [`Options::dims`](crate::Options::dims) fixes or bounds.
    Named(String),
}
