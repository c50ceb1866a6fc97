//! A loaded model does not depend on the files that it came from.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use netkiln::{BuildOptions, Model, ModelOptions};

/// Copies a folder, and lists the files of the copy.
fn copy_all(from: &Path, to: &Path) -> Vec<PathBuf> {
    fs::create_dir_all(to).unwrap();
    let copy = |entry: std::io::Result<fs::DirEntry>| {
        let source = entry.unwrap().path();
        let target = to.join(source.file_name().unwrap());
        if source.is_dir() {
            return copy_all(&source, &target);
        }
        fs::write(&target, fs::read(source).unwrap()).unwrap();
        vec![target]
    };
    fs::read_dir(from).unwrap().flat_map(copy).collect()
}

/// All of a model, its weights included.
fn content(model: &Model) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.kiln");
    model.build(&path, &BuildOptions::new()).unwrap();
    fs::read(path).unwrap()
}

fn outlives_its_files(folder: &str, name: &str) {
    let (source, copy) = (
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(folder),
        tempfile::tempdir().unwrap(),
    );
    let files = copy_all(&source, copy.path());
    let options = ModelOptions::new();
    let expected = content(&Model::load(source.join(name), &options).unwrap());
    let model = Model::load(copy.path().join(name), &options).unwrap();
    // In place, as a mapping would see it.
    let open = |path: &PathBuf| File::options().write(true).open(path).unwrap();
    for path in &files {
        open(path).write_all(&vec![0x55; fs::read(path).unwrap().len()]).unwrap();
    }
    assert!(content(&model) == expected, "rewriting {name} changed the model");
    files.iter().for_each(|path| open(path).set_len(0).unwrap());
    assert!(content(&model) == expected, "truncating {name} changed the model");
    assert!(Model::load(copy.path().join(name), &options).is_err());
}

#[test]
fn onnx_with_external_data() {
    outlives_its_files("tests/formats/cases/onnx-external-data", "model.onnx");
}

#[test]
fn onnx() {
    outlives_its_files("tests/formats/cases/onnx-narrow-weights", "model.onnx");
}

#[test]
fn tflite() {
    outlives_its_files("tests/formats/cases/tflite-network-half", "model.tflite");
}

#[test]
fn graphdef() {
    outlives_its_files("tests/formats/cases/tensorflow-convolutions", "model.pb");
}

#[test]
fn saved_model() {
    outlives_its_files("tests/formats/cases/tensorflow-saved-model", "model");
}

#[test]
fn kiln() {
    outlives_its_files("tests/first-release", "digits.kiln");
}

#[test]
fn the_holes_of_a_sparse_file_are_zeros() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sparse.kiln");
    let mut file = File::create(&path).unwrap();
    file.write_all(b"kiln 1\n%y = constant u8[4000000] @0\noutput \"y\" = %y\n").unwrap();
    for place in [100, 1 << 20, 3 << 20] {
        file.seek(SeekFrom::Start(place)).and_then(|_| file.write_all(b"data")).unwrap();
    }
    file.set_len(5 << 20).unwrap();
    let options = ModelOptions::new();
    let whole = Model::from_bytes(fs::read(&path).unwrap(), &options).unwrap();
    assert!(content(&Model::load(&path, &options).unwrap()) == content(&whole));
}

/// Other file systems would write the terabyte out.
#[cfg(target_os = "linux")]
#[test]
fn a_file_that_is_no_model_is_refused_before_room_is_made_for_it() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(b"\x89HDF").and_then(|()| file.as_file().set_len(1 << 40)).unwrap();
    let refusal = Model::load(file.path(), &ModelOptions::new()).err().unwrap().to_string();
    assert!(refusal.contains("HDF5"), "{refusal}");
}
