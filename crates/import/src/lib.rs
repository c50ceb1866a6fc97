//! Netkiln's importers: model files to the tensor IR.
//!
//! Each format has a folder that only translates. What they share is in `interface` (the user's options, applied
//! to inputs and sizes) and in [`netkiln_graph::compose`] (operators built from core ops).

mod error;
mod file;
mod format;
mod interface;
mod kiln;
mod onnx;
mod options;

use std::path::Path;

use bytes::Bytes;
use netkiln_graph::Model;

pub use error::{Error, Result, UnsupportedOperator};
pub use onnx::operators as onnx_operators;
pub use options::{Extent, Options};

use format::Format;

/// Reads a model file, whose format is told from its content. Constants stay views of the mapped file.
pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Model> {
    let path = path.as_ref();
    import(file::map(path)?, path.parent(), options)
}

/// Reads a model from memory. It cannot refer to other files.
pub fn load_bytes(bytes: impl Into<Bytes>, options: &Options) -> Result<Model> {
    import(bytes.into(), None, options)
}

fn import(bytes: Bytes, folder: Option<&Path>, options: &Options) -> Result<Model> {
    match format::detect(&bytes)? {
        Format::Kiln => kiln::import(bytes, options),
        Format::Onnx => onnx::import(bytes, folder, options),
    }
}
