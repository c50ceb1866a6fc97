//! Named sizes.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Dim;

/// A size that is known only during a call, between inclusive bounds. Its name is its identity
/// within a model.
#[derive(Clone)]
pub struct Symbol(Arc<Definition>);

#[derive(PartialEq)]
struct Definition {
    name: String,
    min: i64,
    max: Max,
}

#[derive(Clone, PartialEq)]
enum Max {
    Number(i64),
    /// The caller names it for each context.
    Open {
        typical: i64,
    },
    /// It is the value of this size, which depends on open dimensions and never falls as they grow.
    Ceiling(Dim),
}

impl Symbol {
    /// The greatest value of a symbol that has no bound of its own. Exporters write this or more
    /// for "to the end".
    pub const LIMIT: i64 = i32::MAX as i64;

    pub fn new(name: impl Into<String>, min: i64, max: i64) -> Symbol {
        Symbol(Arc::new(Definition { name: name.into(), min, max: Max::Number(max) }))
    }

    /// A free dimension with no bound. Schedules are chosen for its `typical` value.
    pub fn open(name: impl Into<String>, min: i64, typical: i64) -> Symbol {
        let typical = typical.max(min).min(Symbol::LIMIT);
        Symbol(Arc::new(Definition { name: name.into(), min, max: Max::Open { typical } }))
    }

    /// A size that the data decides, and that is at most the [ceiling](Dim::ceiling) of some other.
    pub fn below(name: impl Into<String>, min: i64, ceiling: Dim) -> Symbol {
        let max = if ceiling.is_unbounded() {
            Max::Ceiling(ceiling)
        } else {
            Max::Number(ceiling.upper_bound())
        };
        Symbol(Arc::new(Definition { name: name.into(), min, max }))
    }

    /// With the same bounds.
    pub fn renamed(&self, name: impl Into<String>) -> Symbol {
        Symbol(Arc::new(Definition { name: name.into(), min: self.0.min, max: self.0.max.clone() }))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The least and greatest value. On an owned symbol, `min` and `max` would name the methods of
    /// [`Ord`].
    pub fn bounds(&self) -> (i64, i64) {
        (self.0.min, self.max())
    }

    pub fn min(&self) -> i64 {
        self.0.min
    }

    pub fn max(&self) -> i64 {
        match &self.0.max {
            Max::Number(max) => *max,
            Max::Open { .. } => Symbol::LIMIT,
            Max::Ceiling(ceiling) => ceiling.upper_bound().min(Symbol::LIMIT),
        }
    }

    /// Its bound if it has one, and otherwise a value to plan for.
    pub fn typical(&self) -> i64 {
        match &self.0.max {
            Max::Number(typical) | Max::Open { typical } => *typical,
            Max::Ceiling(ceiling) => ceiling.typical().max(self.0.min).min(Symbol::LIMIT),
        }
    }

    /// Whether only the sizes that the caller names for a context bound it.
    pub fn is_unbounded(&self) -> bool {
        !matches!(self.0.max, Max::Number(_))
    }

    pub fn ceiling(&self) -> Option<&Dim> {
        if let Max::Ceiling(ceiling) = &self.0.max { Some(ceiling) } else { None }
    }

    pub(crate) fn has_bounds_of(&self, other: &Symbol) -> bool {
        self.0 == other.0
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
        let max = if self.is_unbounded() { String::new() } else { self.max().to_string() };
        write!(f, "{self} in {}..{max}", self.min())
    }
}
