//! What the fuzz targets share: files on disk, and the way from them to a library, whose code is
//! never run.

#![forbid(unsafe_code)]

mod mutate;

use std::fs;

use netkiln::{BuildOptions, Error, Model, ModelOptions, Target, Weights};

pub use mutate::mutate;

/// Stands between the files of an input that has several.
const SEPARATOR: &[u8] = b"\n--next file--\n";

const TRIPLES: [&str; 3] =
    ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu", "wasm32-unknown-unknown"];

/// The files of one input. Those that it lacks are empty.
pub fn split<const N: usize>(mut data: &[u8]) -> [&[u8]; N] {
    std::array::from_fn(|_| {
        let end = memchr::memmem::find(data, SEPARATOR).unwrap_or(data.len());
        let file = &data[..end];
        data = data.get(end + SEPARATOR.len()..).unwrap_or_default();
        file
    })
}

/// Writes `files` to a new folder, and builds the one called `model`, with the one called `config`
/// if there is one.
pub fn build(files: &[(&str, &[u8])]) {
    let folder = tempfile::tempdir().unwrap();
    let mut options = ModelOptions::new();
    for (name, bytes) in files.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        if *name == "config" {
            options = options.config(path);
        }
    }
    // The input's length makes the choices, so that a finding is a plain model file.
    let choice: usize = files.iter().map(|(_, bytes)| bytes.len()).sum();
    if let Some(&width) = [Weights::F16, Weights::Int8, Weights::Int4].get(choice % 16) {
        options = options.weights(width);
    }
    let triple = TRIPLES[choice % TRIPLES.len()];
    let output = folder.path().join(if triple.starts_with("wasm") { "out.wasm" } else { "out.so" });
    let build = BuildOptions::new().target(Target::new(Some(triple), None).unwrap());
    let built = Model::load(folder.path().join("model"), &options)
        .and_then(|model| model.build(output, &build));
    if let Err(Error::Internal(cause)) = built {
        panic!("{cause}");
    }
}

pub fn build_saved_model(graph: &[u8], index: &[u8], data: &[u8]) {
    build(&[
        ("model/saved_model.pb", graph),
        ("model/variables/variables.index", index),
        ("model/variables/variables.data-00000-of-00001", data),
    ]);
}
