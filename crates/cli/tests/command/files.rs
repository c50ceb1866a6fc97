//! The files that a command reads, writes and leaves behind.

use crate::encoding::onnx;
use crate::support::{Folder, assert_mentions, repository, write_npz};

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

#[test]
fn an_archive_with_a_bad_checksum_is_refused() {
    let (folder, array) = (Folder::new(), Folder::new().read("sample.npy"));
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    archive.start_file("image.npy", stored).unwrap();
    std::io::Write::write_all(&mut archive, &array).unwrap();
    let mut bytes = archive.finish().unwrap().into_inner();
    let start = bytes.windows(array.len()).position(|window| window == array).unwrap();
    bytes[start + array.len() - 4] ^= 1;
    folder.write("in.npz", bytes);
    assert_mentions(&folder.refusal("run digits.onnx --inputs in.npz"), &["in.npz", "`image`", "checksum"]);
}

#[test]
fn a_git_lfs_pointer_is_recognized_in_place_of_any_file() {
    let folder = Folder::new();
    folder.write("pointer", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1000\n");
    let weight = onnx::weight("w", &[4], onnx::external("pointer"));
    folder.write("split.onnx", onnx::model(&[onnx::node("y", "Add", "x w")], weight));
    let refused = |arguments: &str, file: &str| assert_mentions(&folder.refusal(arguments), &[file, "git lfs pull"]);
    for arguments in [
        "build split.onnx -o libm.so",
        "run digits.onnx --inputs pointer",
        "run digits.onnx --input image=pointer",
        "build digits.onnx --ops pointer -o libm.so",
        "symbolize pointer 0",
    ] {
        refused(arguments, "pointer");
    }
    let cases = repository().join("tests/formats/cases");
    let checkpoint = folder.shell(&format!("find '{}' -name variables.index | sort | head -1", cases.display()));
    for file in ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"] {
        let model = std::path::Path::new(checkpoint.trim()).ancestors().nth(2).unwrap().display();
        folder.shell(&format!("rm -rf saved; cp -r '{model}' saved; cp pointer saved/{file}"));
        refused("build saved -o libm.so", file);
    }
}
