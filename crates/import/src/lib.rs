//! Netkiln's importers: model files to the tensor IR.
//!
//! Each format has a folder that only translates. What they share is in `interface` (the user's
//! options, applied to inputs and sizes) and in [`netkiln_graph::compose`] (operators built from
//! core ops).

mod complex;
mod declared;
mod error;
mod extent;
mod file;
mod format;
mod interface;
mod kiln;
pub mod language;
mod onnx;
mod options;
mod outline;
mod pattern;
mod tensorflow;
mod tensorflow_proto;
mod tflite;
mod tracking;
mod user_operators;
mod wiring;

use std::path::Path;

use bytes::Bytes;
use netkiln_graph::Model;

pub use declared::{Declared, DeclaredPort};
pub use error::{Error, Result, UnsupportedOperator};
pub use extent::Extent;
pub use file::{read as read_file, refuse_lfs_pointer};
pub use onnx::{Cuts, Part, PartNode, operators as onnx_operators, partition};
pub use options::{Options, Trained};
pub use tensorflow::operators as tensorflow_operators;
pub use tensorflow_proto::Config;
pub use tflite::operators as tflite_operators;
pub use tracking::{FileRead, has_been_read, note_read, track_reads};
pub use user_operators::{Definition, UserOperators};
pub use wiring::{FileNode, Wiring};

use format::Format;

/// Reads a model file, whose format is told from its content. Constants are views of one copy of
/// the file.
pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Model> {
    let path = path.as_ref();
    let (file, format) = match path.is_dir() {
        true if language::is_folder(path) => {
            (&*path.join(language::CONFIG_FILE), Some(Format::Language))
        }
        true => (&*path.join(tensorflow::SAVED_MODEL_FILE), Some(Format::SavedModel)),
        false => (path, None),
    };
    let bytes =
        if path.is_dir() { file::read(file) } else { file::read_if(file, format::check_head) }?;
    let format = format.map_or_else(|| format::detect(&bytes), Ok)?;
    import(format, bytes, Some(file), options)
}

/// The nodes that [`load`] translates, as the file joins them. A `.kiln` file and a language model
/// give none.
pub fn file_nodes(path: &Path, options: &Options) -> Result<Vec<FileNode>> {
    let wiring = Wiring::default();
    load(path, &Options { wiring: Some(wiring.clone()), ..options.clone() })?;
    Ok(wiring.replace(Vec::new()))
}

/// Reads a model from memory. It cannot refer to other files.
pub fn load_bytes(bytes: impl Into<Bytes>, options: &Options) -> Result<Model> {
    let bytes = bytes.into();
    import(format::detect(&bytes)?, bytes, None, options)
}

/// The interface of an ONNX file. The other formats' is known only once they are read.
pub fn declared(path: &Path) -> Result<Option<Declared>> {
    if path.is_dir() {
        Ok(None)
    } else {
        declared_in_bytes(file::read_if(path, format::check_head)?)
    }
}

pub fn declared_in_bytes(bytes: impl Into<Bytes>) -> Result<Option<Declared>> {
    let bytes = bytes.into();
    matches!(format::detect(&bytes)?, Format::Onnx).then(|| onnx::interface_of(bytes)).transpose()
}

fn import(format: Format, bytes: Bytes, path: Option<&Path>, options: &Options) -> Result<Model> {
    if options.config.is_some() && !matches!(format, Format::GraphDef | Format::TextGraphDef) {
        return Err(Error::Options("--config is for a GraphDef, as in tfcompile".to_owned()));
    }
    let files = &file::Files::new(path, &bytes, &options.allowed_folders);
    let model = match format {
        Format::Kiln => kiln::import(bytes, options),
        Format::Language => language::import(bytes, files, options),
        Format::Tflite => tflite::import(bytes, files, options),
        Format::GraphDef => tensorflow::import_graph(bytes, files, options),
        Format::TextGraphDef => tensorflow::import_text_graph(&bytes, files, options),
        Format::SavedModel => tensorflow::import_saved_model(bytes, files, options),
        Format::Onnx => onnx::import(bytes, files, options),
    }?;
    options.operators.check_externs(&model)?;
    Ok(model)
}
