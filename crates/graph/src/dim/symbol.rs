//! Named sizes.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// A size that is known only during a call, between inclusive bounds. Its name is its identity within a model.
#[derive(Clone)]
pub struct Symbol(Arc<(String, i64, i64)>);

impl Symbol {
    pub fn new(name: impl Into<String>, min: i64, max: i64) -> Symbol {
        Symbol(Arc::new((name.into(), min, max)))
    }

    pub fn name(&self) -> &str {
        &self.0.0
    }

    /// The least and greatest value. On an owned symbol, `min` and `max` would name the methods of [`Ord`].
    pub fn bounds(&self) -> (i64, i64) {
        (self.0.1, self.0.2)
    }

    pub fn min(&self) -> i64 {
        self.0.1
    }

    pub fn max(&self) -> i64 {
        self.0.2
    }
}

impl PartialEq for Symbol {
    fn eq(&self, other: &Symbol) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Symbol {}

impl PartialOrd for Symbol {
    fn partial_cmp(&self, other: &Symbol) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Symbol {
    fn cmp(&self, other: &Symbol) -> Ordering {
        self.name().cmp(other.name())
    }
}

impl Hash for Symbol {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

/// Quotes a name that is not an identifier, so that an expression reads only one way.
impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = self.name();
        let plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if plain { f.write_str(name) } else { write!(f, "{name:?}") }
    }
}

impl fmt::Debug for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self} in {}..{}", self.0.1, self.0.2)
    }
}
