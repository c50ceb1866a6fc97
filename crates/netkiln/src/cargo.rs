//! Builds a model from a Cargo build script.

use std::path::Path;

use crate::{BuildOptions, ModelOptions, Result};

/// From a `build.rs`, compiles a model for Cargo's target, and writes a safe wrapper that links it
/// statically.
///
/// The wrapper is `NAME.rs` in `OUT_DIR`, where `NAME` is the stem of the model's file, or
/// [`BuildOptions::name`]. It needs only `std`. Cargo runs the script again when any file of the
/// model changes.
///
/// ```
/// use netkiln::{BuildOptions, ModelOptions};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # // SAFETY: this process has one thread.
/// # unsafe { std::env::set_var("OUT_DIR", folder.path()) };
/// # unsafe { std::env::set_var("TARGET", "x86_64-unknown-linux-gnu") };
/// # std::env::set_current_dir("../../examples/digits").unwrap();
/// let options = ModelOptions::new().dim("batch", 1..=16);
/// netkiln::build_for_cargo("digits.onnx", &options, &BuildOptions::new())?;
/// # assert!(folder.path().join("digits.rs").exists());
/// # Ok::<(), netkiln::Error>(())
/// ```
///
/// The program then has `mod digits { include!(concat!(env!("OUT_DIR"), "/digits.rs")); }`, and
/// calls `digits::Model::new(threads)?.run(&image, batch)?`.
pub fn build_for_cargo(
    path: impl AsRef<Path>,
    model_options: &ModelOptions,
    options: &BuildOptions,
) -> Result<()> {
    netkiln_driver::build_for_cargo(path, model_options, options)
}
