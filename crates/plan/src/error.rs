//! Why a graph has no plan.

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot compile {what}{}",
    if node.is_empty() { String::new() } else { format!(", at {node}") }
)]
pub struct Error {
    node: String,
    what: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(origin: &netkiln_graph::Origin, what: impl Into<String>) -> Error {
        Error { node: origin.to_string(), what: what.into() }
    }
}
