//! Language models: GGUF files and Hugging Face folders.
//!
//! Both are read into a [`Checkpoint`], which has GGUF's names and conventions. The decoder's graph
//! is built from that alone.

mod architecture;
mod checkpoint;
mod config;
mod decoder;
mod gguf;
mod hugging_face;
mod metadata;
mod rotary;

use std::io::{BufReader, Seek};
use std::path::Path;

use bytes::Bytes;
pub use checkpoint::Checkpoint;
pub use config::read_json;
pub(crate) use gguf::GGUF_MARK;
pub use gguf::write_gguf;
pub use metadata::{Metadata, Setting};
use netkiln_graph::Model;

use crate::file::{self, Files};
use crate::{Error, Options, Result};

/// What tells a Hugging Face folder.
pub(crate) const CONFIG_FILE: &str = "config.json";

pub(crate) fn is_folder(path: &Path) -> bool {
    path.join(CONFIG_FILE).exists() && !path.join(crate::tensorflow::SAVED_MODEL_FILE).exists()
}

/// Whether `path` is a GGUF file or a Hugging Face folder.
pub fn is_language_model(path: &Path) -> bool {
    is_folder(path) || file::open(path).is_ok_and(|(_, head)| head.starts_with(GGUF_MARK))
}

/// `bytes` are a GGUF file's, or else those of a folder's configuration.
fn read(bytes: Bytes, files: &Files) -> Result<Checkpoint> {
    if bytes.starts_with(GGUF_MARK) {
        gguf::read(bytes, files)
    } else {
        hugging_face::read(&bytes, files)
    }
}

/// Reads a GGUF file or a Hugging Face folder, without its tokenizer's files.
pub fn read_checkpoint(path: &Path, options: &Options) -> Result<Checkpoint> {
    let file = if path.is_dir() { &path.join(CONFIG_FILE) } else { path };
    let bytes = file::read(file)?;
    read(bytes.clone(), &Files::new(Some(file), &bytes, &options.allowed_folders))
}

/// Reads no more of a GGUF file than its metadata.
pub fn read_gguf_metadata(path: &Path) -> Result<Metadata> {
    let unreadable = |cause| Error::Read { path: path.to_owned(), cause };
    let (mut file, _) = file::open(path).map_err(unreadable)?;
    file.rewind().map_err(unreadable)?;
    gguf::read_metadata(file.metadata().map_err(unreadable)?.len(), BufReader::new(file))
}

pub(crate) fn import(bytes: Bytes, files: &Files, options: &Options) -> Result<Model> {
    let mut checkpoint = read(bytes, files)?;
    if let Some(format) = options.block_format {
        checkpoint.quantize(format)?;
    }
    decoder::build(&checkpoint, files, options)
}
