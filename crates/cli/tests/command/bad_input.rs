//! Each refusal names its cause, and leaves existing files alone.

use crate::support::{Folder, assert_mentions, npy};

#[test]
fn refusals_name_the_cause_and_the_flag() {
    let folder = Folder::new();
    folder.write("half.onnx", &folder.read("digits.onnx")[..5000]);
    folder.write("empty.onnx", "");
    folder.write("pointer.onnx", "version https://git-lfs.github.com/spec/v1\n");
    folder.write("doubles.npy", npy("<f8", false, "1, 1, 8, 8", &[0; 512]));
    folder.write("flat.npy", npy("<f4", false, "64,", &[0; 256]));
    folder.write("short.npy", npy("<f4", false, "1, 1, 8, 8", &[0; 100]));
    folder.write("text.npy", npy("<U1", false, "1,", &[0; 4]));
    let cases: &[(&str, &[&str])] = &[
        ("build absent.onnx -o libm.so", &["absent.onnx", "No such file"]),
        ("build half.onnx -o libm.so", &["truncated"]),
        ("build empty.onnx -o libm.so", &["empty"]),
        ("build pointer.onnx -o libm.so", &["Git LFS"]),
        ("build sample.npy -o libm.so", &["NumPy"]),
        ("build main.c -o libm.so", &["not a model"]),
        ("build digits.onnx --shape img=1,1,8,8 -o libm.so", &["`img`", "`image`"]),
        ("build digits.onnx --shape image=1,1,9,11 -o libm.so", &["dense"]),
        ("build digits.onnx --dim batch=1 --dim seq=4 -o libm.so", &["`seq`", "`batch`"]),
        ("build digits.onnx --dim batch=1 --fetch nothing -o libm.so", &["--fetch", "`nothing`"]),
        (
            "build digits.onnx --dim batch=1 --target pdp11 -o libm.so",
            &["pdp11", "x86_64-unknown-linux-gnu"],
        ),
        ("build digits.onnx --dim batch=1 --cpu z80 -o libm.so", &["z80", "x86-64-v3"]),
        ("build digits.onnx --dim batch=1 --name sem -o libm.so", &["sem_", "--name"]),
        ("build digits.onnx --dim batch=1 -o m.txt", &[".so", ".kiln"]),
        ("build digits.onnx --dim batch=1 -o absent/libm.so", &["absent/libm.so"]),
        ("run digits.onnx --dim batch=1", &["`image`", "--input"]),
        ("run digits.onnx --input image=doubles.npy", &["float32", "float64"]),
        ("run digits.onnx --input image=flat.npy", &["[64]", "1,8,8"]),
        ("run digits.onnx --input image=short.npy", &["short.npy", "256", "100"]),
        ("run digits.onnx --input image=text.npy", &["text.npy", "U1"]),
        ("run digits.onnx --inputs sample.npy", &["sample.npy", ".npz"]),
    ];
    folder.write("libm.so", "the old library");
    folder.write("m.h", "the old header");
    let files = folder.shell("ls -A");
    for (arguments, words) in cases {
        assert_mentions(&folder.refusal(arguments), words);
    }
    assert_eq!(
        (folder.read("libm.so"), folder.read("m.h")),
        (b"the old library".into(), b"the old header".into())
    );
    assert_eq!(folder.shell("ls -A"), files);
}

#[test]
fn unsupported_operators_are_listed_together() {
    let folder = Folder::new();
    let mut model = folder.read("digits.onnx");
    for (operator, unknown) in [(&b"Relu"[..], &b"Rxlu"[..]), (b"Softmax", b"Saftmix")] {
        let at = model.windows(operator.len()).position(|bytes| bytes == operator).unwrap();
        model[at..at + operator.len()].copy_from_slice(unknown);
    }
    folder.write("odd.onnx", model);
    assert_mentions(
        &folder.refusal("build odd.onnx --dim batch=1 -o libm.so"),
        &["Rxlu", "`relu`", "Saftmix", "`softmax`"],
    );
}

#[test]
fn a_full_disk_leaves_the_old_library() {
    let folder = Folder::new();
    folder.write("libm.so", "the old library");
    let netkiln = env!("CARGO_BIN_EXE_netkiln");
    let script = format!(
        "trap '' XFSZ; ulimit -f 8; {netkiln} build digits.onnx --dim batch=1 -o libm.so 2>&1 || \
         echo status $?"
    );
    assert_mentions(&folder.shell(&script), &["libm.so", "status 1"]);
    assert_eq!(folder.read("libm.so"), b"the old library");
}

#[test]
fn wrong_usage_has_its_own_status() {
    let folder = Folder::new();
    for arguments in [
        "biuld",
        "build digits.onnx",
        "build digits.onnx -o m.so --shape image=1x1",
        "run digits.onnx --dim batch=4..2",
    ] {
        assert_eq!(folder.attempt(arguments.split(' ')).status.code(), Some(2), "{arguments}");
    }
}
