//! The files that a command reads, writes and leaves behind.

use crate::support::{Folder, assert_mentions, write_npz};

#[test]
fn no_command_writes_over_one_of_its_inputs() {
    let folder = Folder::new();
    write_npz(&folder, "in.npz", "image", &folder.read("sample.npy"));
    folder.netkiln("build digits.onnx --dim batch=1 -o m.kiln");
    folder.shell("ln -s digits.onnx link.onnx; mkdir sub; for name in m.svg m.h m.weights; do cp m.kiln $name; done");
    for (arguments, input) in [
        ("profile digits.onnx --dim batch=1 --seconds 0 --html digits.onnx", "digits.onnx"),
        ("profile link.onnx --dim batch=1 --seconds 0 --trace sub/../digits.onnx", "digits.onnx"),
        ("run digits.onnx --inputs in.npz --outputs in.npz", "in.npz"),
        ("run digits.onnx --input image=sample.npy --outputs sample.npy", "sample.npy"),
        ("build m.kiln -o m.kiln", "m.kiln"),
        ("build m.kiln -o libm.so --depfile m.kiln", "m.kiln"),
        ("build m.h -o libm.so", "m.h"),
        ("build m.weights -o libm.so --weights-file", "m.weights"),
        ("inspect m.svg --draw m.svg", "m.svg"),
        ("quantize m.kiln --calibration in.npz -o m.kiln", "m.kiln"),
    ] {
        let before = folder.read(input);
        assert_mentions(&folder.refusal(arguments), &[input, "it is one of the inputs"]);
        assert!(folder.read(input) == before && !folder.path("libm.so").exists(), "{arguments}");
    }
}
