//! What a build script makes, in programs that `rustc` compiles with no other crate.

use std::path::Path;
use std::process::Command;

use netkiln::{BuildOptions, ModelOptions, Target, build_for_cargo};

fn compile_and_run(out: &Path, source: &str) -> String {
    let mut rustc = Command::new("rustc");
    rustc
        .args([source, "--edition=2024", "-Dwarnings", "-L"])
        .arg(out)
        .arg("-o")
        .arg(out.join("program"));
    assert!(rustc.status().unwrap().success(), "{source}");
    let sample = std::fs::File::open("../../examples/digits/sample.txt").unwrap();
    let output = Command::new(out.join("program")).stdin(sample).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn models_become_safe_modules_for_cargos_target() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path();
    let build = |triple: &str, model: &str, options: ModelOptions| {
        // SAFETY: this is the only test in its process.
        unsafe {
            std::env::set_var("OUT_DIR", out);
            std::env::set_var("TARGET", triple);
        }
        build_for_cargo(model, &options, &BuildOptions::new())
    };
    let digits = |triple| {
        build(triple, "../../examples/digits/digits.onnx", ModelOptions::new().dim("batch", 1..=16))
    };
    let host = Target::new(None, None).unwrap();

    digits(host.triple()).unwrap();
    assert_eq!(compile_and_run(out, "../../examples/rust/main.rs"), "7\n");

    build(host.triple(), "../cli/tests/c/tally.kiln", ModelOptions::new()).unwrap();
    build(host.triple(), "tests/wrapped/awkward.kiln", ModelOptions::new()).unwrap();
    assert_eq!(compile_and_run(out, "tests/wrapped/caller.rs"), "all hold\n");

    digits("x86_64-pc-windows-msvc").unwrap();
    assert!(out.join("netkiln_digits.lib").exists());
    assert!(
        digits("wasm32-unknown-unknown").unwrap_err().to_string().contains("no static libraries")
    );
}
