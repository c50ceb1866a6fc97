//! The outside tools, and the two models that every target runs.

use std::io::Write;
use std::process::Command;

use crate::support::{Folder, repository};

/// Each model's name, and how to read it. The second has a variable, a free dimension and work for several threads.
pub const MODELS: [(&str, &str); 2] = [("digits", "digits.onnx --dim batch=1"), ("tally", "tally.kiln")];

/// Whether to go on with a test that needs these programs. Under `NETKILN_ALL_TARGETS=1` they must be there.
pub fn have(programs: &[&str]) -> bool {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    if std::env::var("NETKILN_ALL_TARGETS").as_deref() != Ok("1") {
        // The harness captures `eprintln!`, but not this.
        let notice = format!("SKIPPED {test}: it needs {}; `scripts/test --all` runs it\n", programs.join(", "));
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
        return false;
    }
    for program in programs {
        let found = Command::new("sh").args(["-c", "command -v \"$0\"", program]).output().unwrap();
        assert!(found.status.success(), "{test} needs {program}, which `scripts/test --all` installs");
    }
    true
}

pub fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks::<4>().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect()
}

/// The raw bytes of the example's image.
pub fn image(folder: &Folder) -> Vec<u8> {
    folder.read("sample.npy").last_chunk::<256>().unwrap().to_vec()
}

/// What the graph's evaluator, which generates no code, gives for that image.
pub fn probabilities(folder: &Folder) -> Vec<f32> {
    let options = netkiln::ModelOptions::new().dim("batch", 1..=1);
    let model = netkiln::unstable::import(&folder.path("digits.onnx"), &options).unwrap();
    let input = netkiln::Tensor::from_slice(&[1, 1, 8, 8], &floats(&image(folder))).unwrap();
    let outputs = netkiln::unstable::graph::evaluate(&model, &[netkiln::unstable::view_of(&input).clone()]).unwrap();
    outputs[0].to_f64s().into_iter().map(|probability| probability as f32).collect()
}

/// A folder with the models, their callers, and `expected.h` and `expected.json` for those.
pub fn folder() -> Folder {
    let folder = Folder::new();
    for path in ["c/tally.kiln", "targets/caller.c", "targets/macho_loader.h", "targets/caller.mjs"] {
        let contents = std::fs::read(repository().join("crates/cli/tests").join(path)).unwrap();
        folder.write(path.rsplit('/').next().unwrap(), contents);
    }
    let lists = [floats(&image(&folder)), probabilities(&folder)];
    let [image, probabilities] = lists.each_ref().map(|list| format!("{list:?}").replace('[', "{").replace(']', "}"));
    folder.write("expected.h", format!("const float IMAGE[] = {image}, PROBABILITIES[] = {probabilities};\n"));
    folder.write("expected.json", serde_json::to_string(&lists).unwrap());
    folder
}

/// Builds both models as files like `pattern`, in which `*` stands for the name. Gives the files, for a command.
pub fn build(folder: &Folder, triple: &str, pattern: &str) -> String {
    let files = MODELS.map(|(name, model)| {
        let file = pattern.replace('*', name);
        folder.netkiln(&format!("build {model} --target {triple} -o {file}"));
        file
    });
    files.join(" ")
}
