//! What a debugger is told of a module: names for its code, and lines in one listing.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DebugInfo {
    pub producer: String,
    /// Where the listing is.
    pub directory: String,
    pub file: String,
    /// For the module's functions, in their order.
    pub routines: Vec<Routine>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Routine {
    pub name: Name,
    /// For each [`Line::origin`](crate::Line::origin) from 1 on. Other code is on the line of the
    /// name.
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// Parts of a function that have the same line are equal.
    pub line: u32,
    /// What appears as inlined there, outermost first.
    pub frames: Vec<Name>,
}

/// A function, real or inlined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    /// Its namespaces, and then its own name.
    pub path: Vec<String>,
    pub symbol: String,
    pub description: String,
    pub line: u32,
}
