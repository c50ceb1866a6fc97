//! Why something could not be done.

use std::io;
use std::path::PathBuf;

/// The result of anything that Netkiln does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something could not be done. Each message names the cause and, where there is one, what
/// mends it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model, an option or an input is refused.
    #[error("{0}")]
    Refused(String),
    /// The data decides a dimension that has no bound.
    /// [`ModelOptions::dim`](crate::ModelOptions::dim) gives one.
    #[error(
        "the data decides the dimension `{0}`, and it has no bound; give one with --dim {0}=0..MAX"
    )]
    Unbounded(String),
    /// Compiled code gave a status other than success.
    #[error("{message}{}", node.as_ref().map(|node| format!(", at `{node}`")).unwrap_or_default())]
    #[non_exhaustive]
    Status {
        /// As the C interface numbers it.
        status: i32,
        /// What `NAME_error` says of it.
        message: String,
        /// The node at which it arose.
        node: Option<String>,
    },
    /// A file could not be written or loaded.
    #[error("cannot use {}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A fault in Netkiln itself.
    #[error("a fault in Netkiln: {0}")]
    Internal(String),
}

impl Error {
    pub(crate) fn file(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Error {
        |cause| Error::File { path: path.into(), cause }
    }

    pub(crate) fn refused(cause: impl ToString) -> Error {
        Error::Refused(cause.to_string())
    }

    pub(crate) fn internal(cause: impl ToString) -> Error {
        Error::Internal(cause.to_string())
    }

    pub(crate) fn import(error: netkiln_import::Error) -> Error {
        match error {
            netkiln_import::Error::Unbounded { name } => Error::Unbounded(name),
            other => Error::refused(other),
        }
    }
}
