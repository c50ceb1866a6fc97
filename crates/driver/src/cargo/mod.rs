//! Builds a model from a Cargo build script.

mod wrapper;

use std::env;
use std::path::{Path, PathBuf};

use netkiln_import::track_reads;

use crate::c_name::library_name;
use crate::output::Staged;
use crate::{BuildOptions, Error, Model, ModelOptions, Result, Target};

/// From a `build.rs`, compiles a model for Cargo's target, and writes a safe wrapper that links it
/// statically.
///
/// The wrapper is `NAME.rs` in `OUT_DIR`, where `NAME` is the stem of the model's file, or
/// [`BuildOptions::name`]. It needs only `std`. Cargo runs the script again when any file of the
/// model changes.
pub fn build_for_cargo(
    path: impl AsRef<Path>,
    model_options: &ModelOptions,
    options: &BuildOptions,
) -> Result<()> {
    let path = path.as_ref();
    let (Some(folder), Ok(triple)) =
        (env::var_os("OUT_DIR").map(PathBuf::from), env::var("TARGET"))
    else {
        return Err(Error::refused(
            "OUT_DIR and TARGET are not set; build_for_cargo is for Cargo's build scripts",
        ));
    };
    let target = options.target.clone().map_or_else(|| Target::new(Some(&triple), None), Ok)?;
    if target.triple() != triple {
        return Err(Error::Refused(format!(
            "Cargo is building for {triple}, not for {}",
            target.triple()
        )));
    }
    if target.file_kind("a").is_err() {
        return Err(Error::Refused(format!(
            "{triple} has no static libraries, so Cargo cannot link a model for it"
        )));
    }
    if options.weights_file.is_some() {
        return Err(Error::refused(
            "a model that Cargo links holds its weights, and takes no weights file",
        ));
    }
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let name = library_name(options.name.as_deref().unwrap_or(&stem))?;

    let (model, files) = track_reads(|| Model::load(path, model_options));
    let model = model?;
    files.iter().try_for_each(|file| tell_cargo("rerun-if-changed=", &file.path))?;
    model
        .warnings()
        .iter()
        .for_each(|warning| println!("cargo::warning={}", warning.escape_debug()));
    // With a prefix, a model named `m` or `z` does not hide the system's library.
    let library = format!("netkiln_{name}");
    let source = wrapper::source(&name, &library, &model.signature())?;
    let archive = if triple.ends_with("-msvc") {
        format!("{library}.lib")
    } else {
        format!("lib{library}.a")
    };
    model.build(folder.join(archive), &options.clone().target(target).name(&name))?;
    Staged::bytes(&folder.join(format!("{name}.rs")), source.as_bytes())?.commit()?;
    tell_cargo("rustc-link-search=native=", &folder)
}

fn tell_cargo(instruction: &str, path: &Path) -> Result<()> {
    let line = path.to_str().filter(|text| !text.contains(['\n', '\r']));
    let line = line.ok_or_else(|| {
        Error::Refused(format!("Cargo takes a path as one line of UTF-8, not {path:?}"))
    })?;
    println!("cargo::{instruction}{line}");
    Ok(())
}
