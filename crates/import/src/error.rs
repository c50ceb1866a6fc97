//! Why a model is refused.

use std::fmt;
use std::path::PathBuf;

/// The result of importing.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The most node names listed for one unsupported operator.
const LISTED_NODES: usize = 5;

/// Why a model is refused. Each message names the cause and, where there is one, the flag that
/// mends it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: std::io::Error },
    #[error("the file is not a model that Netkiln reads: {0}")]
    NotAModel(String),
    /// The file breaks its format's rules.
    #[error("{0}")]
    Malformed(String),
    /// The options do not fit the model, or leave something open.
    #[error("{0}")]
    Options(String),
    #[error("the model uses operators that are not supported:{}", indented_lines(.0))]
    UnsupportedOperators(Vec<UnsupportedOperator>),
    /// A valid use of an operator, or a type, that is not implemented.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// The data decides the dimension `name`, and nothing bounds it. A bound in `Options::dims`
    /// mends that.
    #[error(
        "the data decides the dimension `{name}`, and it has no bound; \
         give one with --dim {name}=0..MAX"
    )]
    Unbounded { name: String },
    /// Something must be known at compile time, but depends on these inputs' values.
    #[error("{what} must be known when compiling{}", freezing_advice(inputs))]
    NotConstant { what: String, inputs: Vec<String> },
    /// Operands or attributes do not fit together.
    #[error("{0}")]
    Invalid(String),
    /// Another error, and the node at which it arose. It never holds `Unbounded`.
    #[error("{node}: {cause}")]
    InNode { node: String, cause: Box<Error> },
}

impl Error {
    /// The error inside any `InNode`s.
    pub fn root(&self) -> &Error {
        match self {
            Error::InNode { cause, .. } => cause.root(),
            other => other,
        }
    }

    /// Whether operands do not fit. Exporters leave such branches in a model for inputs of other
    /// shapes, so one that fails in this way becomes a fault in the call that takes it.
    pub(crate) fn is_misfit(&self) -> bool {
        matches!(self.root(), Error::Invalid(_))
    }

    pub(crate) fn no_tensor(
        flag: &str,
        name: &str,
        known: impl Iterator<Item = impl AsRef<str>>,
    ) -> Error {
        let hint = netkiln_graph::did_you_mean(name, known);
        Error::Options(format!("{flag} names `{name}`, which is no tensor of the model{hint}"))
    }

    /// Refuses the operators that have no translation, each with the nodes that use it, if there
    /// are any.
    pub(crate) fn refuse_operators(
        missing: impl IntoIterator<Item = (impl Into<String>, Vec<String>)>,
    ) -> Result<()> {
        let entry =
            |(operator, nodes)| UnsupportedOperator { operator: Into::into(operator), nodes };
        let listed: Vec<_> = missing.into_iter().map(entry).collect();
        if listed.is_empty() { Ok(()) } else { Err(Error::UnsupportedOperators(listed)) }
    }

    pub(crate) fn in_node(self, node: String) -> Error {
        if matches!(self, Error::Unbounded { .. }) {
            self
        } else {
            Error::InNode { node, cause: Box::new(self) }
        }
    }
}

fn indented_lines(operators: &[UnsupportedOperator]) -> String {
    operators.iter().map(|operator| format!("\n  {operator}")).collect()
}

fn freezing_advice(inputs: &[String]) -> String {
    if inputs.is_empty() {
        return ", but the model computes it".to_owned();
    }
    let flags: Vec<String> =
        inputs.iter().map(|input| format!("--const {input}=FILE.npy")).collect();
    format!("; fix the inputs that decide it with {}", flags.join(" "))
}

impl From<netkiln_graph::Error> for Error {
    fn from(error: netkiln_graph::Error) -> Error {
        match error {
            netkiln_graph::Error::Unbounded { name } => Error::Unbounded { name },
            other => Error::Invalid(other.to_string()),
        }
    }
}

/// An operator that has no translation, and the nodes that use it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnsupportedOperator {
    pub operator: String,
    pub nodes: Vec<String>,
}

impl fmt::Display for UnsupportedOperator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let listed: Vec<String> =
            self.nodes.iter().take(LISTED_NODES).map(|node| format!("`{node}`")).collect();
        write!(f, "{}, at {}", self.operator, listed.join(", "))?;
        match self.nodes.len() - listed.len() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
