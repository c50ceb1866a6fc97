//! The files that a command reads, writes and leaves behind.

use crate::encoding::{kiln, onnx};
use crate::support::{Folder, assert_mentions, repository, write_npz};

#[test]
fn no_command_writes_over_one_of_its_inputs() {
    let folder = Folder::new();
    write_npz(&folder, "in.npz", "image", &folder.read("sample.npy"));
    folder.netkiln("build digits.onnx --dim batch=1 -o m.kiln");
    folder.shell(
        "ln -s digits.onnx link.onnx; mkdir sub; for name in m.svg m.h m.weights; \
        do cp m.kiln $name; done",
    );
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
    let stored =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    archive.start_file("image.npy", stored).unwrap();
    std::io::Write::write_all(&mut archive, &array).unwrap();
    let mut bytes = archive.finish().unwrap().into_inner();
    let start = bytes.windows(array.len()).position(|window| window == array).unwrap();
    bytes[start + array.len() - 4] ^= 1;
    folder.write("in.npz", bytes);
    assert_mentions(
        &folder.refusal("run digits.onnx --inputs in.npz"),
        &["in.npz", "`image`", "checksum"],
    );
}

#[test]
fn a_git_lfs_pointer_is_recognized_in_place_of_any_file() {
    let folder = Folder::new();
    folder
        .write("pointer", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1000\n");
    let weight = onnx::weight("w", &[4], onnx::external("pointer"));
    folder.write("split.onnx", onnx::model(&[onnx::node("y", "Add", "x w")], weight));
    let refused = |arguments: &str, file: &str| {
        assert_mentions(&folder.refusal(arguments), &[file, "git lfs pull"])
    };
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
    let checkpoint =
        folder.shell(&format!("find '{}' -name variables.index | sort | head -1", cases.display()));
    for file in
        ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]
    {
        let model = std::path::Path::new(checkpoint.trim()).ancestors().nth(2).unwrap().display();
        folder.shell(&format!("rm -rf saved; cp -r '{model}' saved; cp pointer saved/{file}"));
        refused("build saved -o libm.so", file);
    }
}

/// What is left in the folder `scratch` after a signal, which is sent once the command has made
/// something there.
fn left_after(signal: i32, arguments: &str, folder: &Folder) -> Vec<std::fs::DirEntry> {
    use std::os::unix::process::ExitStatusExt;
    folder.shell("rm -rf scratch; mkdir scratch");
    let entries =
        || Vec::from_iter(std::fs::read_dir(folder.path("scratch")).unwrap().map(Result::unwrap));
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_netkiln"));
    command
        .args(arguments.split(' '))
        .env("TMPDIR", folder.path("scratch"))
        .current_dir(folder.path(""));
    let mut child = command.spawn().unwrap();
    while entries().is_empty() {
        assert_eq!(child.try_wait().unwrap(), None, "{arguments}");
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    folder.shell(&format!("kill -{signal} {}", child.id()));
    assert_eq!(child.wait().unwrap().signal(), Some(signal), "{arguments}");
    entries()
}

/// A product by so many rows and columns of weights, which are a hole in the file but for the
/// first.
fn write_large_model(folder: &Folder, size: u64) {
    let lines = format!(
        "input %x \"x\": f32[1,{size}]\n%w = constant f32[{size},{size}] @0\n%y = matmul %x, %w"
    );
    folder.write("large.kiln", format!("{:\0<128}abcd", kiln(&lines)));
    let file = std::fs::File::options().write(true).open(folder.path("large.kiln")).unwrap();
    file.set_len(4096 + 4 * size * size).unwrap();
}

#[test]
fn an_interrupted_command_leaves_no_temporary_file() {
    let folder = Folder::new();
    write_large_model(&folder, 12000);
    for arguments in
        ["build large.kiln -o scratch/liblarge.so", "bench digits.onnx --dim batch=1 --seconds 60"]
    {
        let left = left_after(libc::SIGTERM, arguments, &folder);
        assert!(left.is_empty(), "{arguments}: {left:?}");
    }
}

#[test]
fn a_lack_of_memory_has_a_message_of_our_own() {
    let folder = Folder::new();
    // Reading an array takes as much memory as its file is long.
    std::fs::File::create(folder.path("large.npy")).unwrap().set_len(4 << 30).unwrap();
    let (status, message) = folder.capped("run digits.onnx --input image=large.npy");
    assert_eq!(status, Some(1), "{message}");
    assert_mentions(&message, &["error: there is not enough memory"]);
}

#[test]
fn an_output_does_not_replace_a_pipe() {
    let folder = Folder::new();
    folder.shell("mkfifo pipe");
    let refusal = folder.refusal("build digits.onnx -o libdigits.so --weights-file=pipe");
    assert_mentions(&refusal, &["pipe", "not an ordinary file"]);
    folder.shell("test -p pipe");
}
