//! Where a node came from.

use std::fmt;
use std::sync::Arc;

/// The most source nodes that one origin keeps, so that long chains of rewrites stay linear.
const MAX_SOURCES: usize = 16;

/// A node of the user's model.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub name: Arc<str>,
    /// The operator, as its format spells it.
    pub operator: Arc<str>,
}

/// The source nodes that a node computes, earliest first. Cloning is cheap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin(Arc<[Source]>);

impl Origin {
    pub fn new(name: &str, operator: &str) -> Origin {
        Origin(Arc::new([Source { name: name.into(), operator: operator.into() }]))
    }

    pub fn sources(&self) -> &[Source] {
        &self.0
    }

    /// The sources of both, up to a fixed number.
    pub fn merged(&self, other: &Origin) -> Origin {
        let added = other.0.iter().filter(|source| !self.0.contains(source));
        Origin(self.0.iter().chain(added).take(MAX_SOURCES).cloned().collect())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sources: Vec<String> =
            self.0.iter().map(|source| format!("{} ({})", source.name, source.operator)).collect();
        f.write_str(&sources.join(", "))
    }
}
