//! What planning chose and declined, for `explain`.

use netkiln_graph::Origin;

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// The result of `origin` goes through memory on its way to `reader`, which is empty if there
    /// is no single one.
    Unfused { origin: Origin, reader: Origin, why: &'static str },
    /// The kernel of `origin` does not run block by block with the next, that of `reader`.
    Unchained { origin: Origin, reader: Origin, why: String },
    /// One of several ways to compute `origin` was taken.
    Choice {
        origin: Origin,
        subject: &'static str,
        ways: Vec<Way>,
        chosen: String,
        why: &'static str,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Way {
    pub name: String,
    /// The cost model's estimate, for one thread and the largest sizes.
    pub cycles: f64,
}

pub const CHEAPEST: &str = "it costs least";
pub const PINNED: &str = "it is pinned";
