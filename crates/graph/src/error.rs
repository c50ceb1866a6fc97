//! What can go wrong in building, reading or evaluating a graph.

use crate::Fault;

/// The result of a graph operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a graph could not be built, read or evaluated.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// Operands, attributes or structure break a rule of the IR.
    #[error("{0}")]
    Invalid(String),
    /// The data decides a size, and nothing limits it.
    #[error(
        "the data decides the dimension `{name}`, and it has no bound; \
         give one with --dim {name}=0..MAX"
    )]
    Unbounded { name: String },
    /// Evaluation stopped where compiled code would return a status.
    #[error("{message}")]
    Fault { fault: Fault, message: String },
}

/// Makes an [`Error::Invalid`] from a format string.
#[macro_export]
macro_rules! invalid {
    ($($message:tt)+) => { $crate::Error::Invalid(format!($($message)+)) };
}

/// Returns an [`Error::Invalid`] from the enclosing function unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::invalid!($($message)+).into());
        }
    };
}
