//! The native part of the Python package. What to compile, and when, is decided in Python.

mod cancellation;
mod device;
mod language;
mod library;
mod model;

use pyo3::prelude::*;

pyo3::create_exception!(
    netkiln,
    Error,
    pyo3::exceptions::PyValueError,
    "A model, an option or an input is refused."
);
pyo3::create_exception!(
    netkiln,
    Unbounded,
    Error,
    "The data decides a dimension; the second argument names it."
);
pyo3::create_exception!(
    netkiln,
    Status,
    Error,
    "Compiled code failed; the second argument is its status."
);

fn raise(error: netkiln_driver::Error) -> PyErr {
    let message = error.to_string();
    match error {
        netkiln_driver::Error::Unbounded(name) => Unbounded::new_err((message, name)),
        netkiln_driver::Error::Status { status, .. } => Status::new_err((message, status)),
        netkiln_driver::Error::File { cause, .. } => {
            std::io::Error::new(cause.kind(), message).into()
        }
        netkiln_driver::Error::Internal(_) => pyo3::exceptions::PyRuntimeError::new_err(message),
        _ => Error::new_err(message),
    }
}

/// Runs the `netkiln` command, and gives its exit status.
#[pyfunction]
fn command(py: Python, arguments: Vec<std::ffi::OsString>, compiler: std::path::PathBuf) -> u8 {
    py.detach(|| netkiln_cli::run(arguments, &compiler))
}

#[pyfunction]
fn did_you_mean(given: &str, known: Vec<String>) -> String {
    netkiln_graph::did_you_mean(given, known)
}

#[pyfunction]
fn size_from_text(text: &str, dims: Vec<(String, i64)>) -> Option<usize> {
    netkiln_graph::size_from_text(text, dims.iter().map(|(name, value)| (name.as_str(), *value)))
}

/// Several times as fast as `hashlib`, which matters for the bytes of a whole model.
#[pyfunction]
fn digest(py: Python, bytes: &[u8]) -> String {
    py.detach(|| blake3::hash(bytes).to_string())
}

/// All that the compiler takes from this machine: its system, its CPU's features and its tuning.
#[pyfunction]
fn host() -> PyResult<String> {
    netkiln_driver::Target::new(None, Some("native"))
        .map(|target| format!("{target:?}"))
        .map_err(raise)
}

/// The channels in a block of ONNX Runtime's NCHWc layout, on this CPU.
#[pyfunction]
fn channel_block() -> usize {
    #[cfg(target_arch = "x86_64")]
    if !is_x86_feature_detected!("avx512f") {
        return 8;
    }
    16
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        Error, Status, Unbounded, cancellation::Cancellation, channel_block, command, did_you_mean,
        digest, host, language::LanguageModel, library::Library, model::Model, model::declared,
        model::partition, size_from_text,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
