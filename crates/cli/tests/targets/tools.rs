//! The outside tools, and the two models that every target runs.

use netkiln_driver::{Frontend, TensorExt};

use crate::support::{Folder, repository};

/// Each model's name, and how to read it. The second has a variable, a free dimension and work for
/// several threads.
pub const MODELS: [(&str, &str); 2] =
    [("digits", "digits.onnx --dim batch=1"), ("tally", "tally.kiln")];

/// Where `scripts/test --all` has put something that no package of Debian's has.
pub fn installed(name: &str) -> String {
    let path = repository().join("target/tools").join(name);
    assert!(path.exists(), "there is no {}, which `scripts/test --all` installs", path.display());
    path.display().to_string()
}

/// Every level of CPU that a triple has, as the flags that put them in one library.
pub fn every_level(triple: &str) -> String {
    let targets = netkiln_driver::Target::all();
    let levels: Vec<&str> = targets
        .iter()
        .filter(|target| target.triple() == triple)
        .map(|target| target.cpu())
        .collect();
    format!("{triple} --cpu {}", levels.join(","))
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
    evaluate(folder, "digits.onnx")
}

fn evaluate(folder: &Folder, file: &str) -> Vec<f32> {
    let options = netkiln_driver::ModelOptions::new();
    let model = Frontend::new(&options).read(&folder.path(file)).unwrap();
    let input = netkiln_driver::Tensor::from_slice(&[1, 1, 8, 8], &floats(&image(folder))).unwrap();
    let outputs = netkiln_graph::evaluate(&model, &[input.view().clone()]).unwrap();
    outputs[0].to_f64s().into_iter().map(|probability| probability as f32).collect()
}

/// A folder with the models, their callers, and `expected.h` and `expected.json` for those.
pub fn folder() -> Folder {
    let folder = Folder::new();
    let tests = repository().join("crates/cli/tests");
    let beside =
        std::fs::read_dir(tests.join("targets")).unwrap().map(|entry| entry.unwrap().path());
    for path in beside.chain([tests.join("c/tally.kiln")]) {
        std::fs::copy(&path, folder.path(path.file_name().unwrap().to_str().unwrap())).unwrap();
    }
    expect(&folder, "digits.onnx");
    folder
}

/// Makes the callers expect the answers of this form of the first model.
pub fn expect(folder: &Folder, file: &str) {
    let lists = [floats(&image(folder)), evaluate(folder, file)];
    let [image, probabilities] =
        lists.each_ref().map(|list| format!("{list:?}").replace('[', "{").replace(']', "}"));
    folder.write(
        "expected.h",
        format!("const float IMAGE[] = {image}, PROBABILITIES[] = {probabilities};\n"),
    );
    folder.write("expected.json", serde_json::to_string(&lists).unwrap());
}

/// Builds both models as files like `pattern`, in which `*` stands for the name. Gives the files,
/// for a command.
pub fn build(folder: &Folder, triple: &str, pattern: &str) -> String {
    let files = MODELS.map(|(name, model)| {
        let file = pattern.replace('*', name);
        folder.netkiln(&format!("build {model} --target {triple} -o {file}"));
        file
    });
    files.join(" ")
}
