//! Runs libraries for other CPUs: under `qemu-user` from a host in C, under Bochs with no system at
//! all, and in Node.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::bochs::{self, Bochs};
use crate::harness::Call;

pub const ARM64_COMPILER: &str = "aarch64-linux-gnu-gcc";
pub const ARM64_EMULATOR: &str = "qemu-aarch64 -L /usr/aarch64-linux-gnu";

/// Runs a command that has to succeed without a warning.
pub fn shell(folder: &Path, command: &str) -> Vec<u8> {
    let output = Command::new("sh").args(["-c", command]).current_dir(folder).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && errors.is_empty(), "{command}: {}\n{errors}", output.status);
    output.stdout
}

pub fn run_arm64(library: &[u8], calls: &mut [Call]) {
    let files = [("host.c", &include_bytes!("host.c")[..]), ("library.so", library)];
    run_hosted(
        files,
        &format!("{ARM64_COMPILER} host.c -o host && {ARM64_EMULATOR} ./host"),
        calls,
    );
}

pub fn run_wasm(module: &[u8], calls: &mut [Call]) {
    run_hosted(
        [("host.mjs", include_bytes!("host.mjs")), ("library.wasm", module)],
        // Node 20 has relaxed SIMD only behind this flag, which later ones do not know.
        "node $(node --v8-options | grep -om1 -e --experimental-wasm-relaxed-simd) host.mjs",
        calls,
    );
}

/// Writes the files, and runs a command that serves calls as `host.c` does.
fn run_hosted(files: [(&str, &[u8]); 2], command: &str, calls: &mut [Call]) {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let mut input = Vec::new();
    for Call { name, memory } in calls.iter() {
        input.extend(format!("{name}\n{}\n", memory.len()).bytes());
        input.extend(memory);
    }
    for (name, bytes) in files.into_iter().chain([("input", &input[..])]) {
        fs::write(folder.join(name), bytes).unwrap();
    }
    let output = shell(folder, &format!("{command} < input"));
    let mut rest = &output[..];
    for call in calls {
        call.memory = rest.split_off(..call.memory.len()).unwrap().to_vec();
    }
}

/// Runs x86-64 code that imports nothing under Bochs, which has AVX-512.
pub fn run_avx512(library: &[u8], calls: &mut [Call]) {
    let mut bochs = Bochs::boot(bochs::WITH_AVX512);
    let functions = bochs.load(library);
    let calls = calls.iter_mut().map(|call| (functions[&call.name], &mut call.memory[..]));
    bochs.run(calls.collect()).unwrap_or_else(|log| panic!("{log}"));
}
