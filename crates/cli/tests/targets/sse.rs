//! The level `x86-64-v2`, on an emulated CPU that has no AVX.

use crate::support::assert_mentions;
use crate::tools::{floats, folder, image, probabilities};

const NEHALEM: &str = "qemu-x86_64 -cpu Nehalem";

#[test]
fn an_executable_needs_only_the_least_of_its_levels() {
    let folder = folder();
    folder.write("image", image(&folder));
    for levels in ["x86-64-v2", "x86-64-v2,x86-64-v3"] {
        folder.netkiln(&format!("build digits.onnx --dim batch=1 --cpu {levels} -o digits"));
        folder.shell(&format!("{NEHALEM} ./digits --threads 2 < image > answer"));
        let (answer, wanted) = (floats(&folder.read("answer")), probabilities(&folder));
        assert!(answer.len() == 10 && answer.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-5));
    }
    let refusal =
        |cpu: &str| folder.shell(&format!("! qemu-x86_64 -cpu {cpu} ./digits < image 2>&1"));
    assert_mentions(&refusal("core2duo"), &["CPU"]);
    folder.netkiln("build digits.onnx --dim batch=1 -o digits");
    assert_mentions(&refusal("Nehalem"), &["CPU"]);
}

#[test]
fn the_command_runs_a_model_without_avx() {
    let (folder, command) = (folder(), env!("CARGO_BIN_EXE_netkiln"));
    // It compares the compiled code with the evaluator.
    folder.shell(&format!("{NEHALEM} {command} verify digits.onnx --dim batch=1"));
    folder.shell(&format!(
        "{NEHALEM} {command} run digits.onnx --input image=sample.npy --outputs out.npz"
    ));
    assert!(folder.path("out.npz").exists());
}
