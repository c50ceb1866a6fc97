//! The files that `build` writes.

use crate::support::{Folder, assert_mentions};

fn sample_as_text(folder: &Folder) -> String {
    let bytes = folder.read("sample.npy");
    bytes[bytes.len() - 256..]
        .as_chunks::<4>()
        .0
        .iter()
        .map(|pixel| format!("{} ", f32::from_le_bytes(*pixel)))
        .collect()
}

#[test]
fn the_example_links_against_each_kind_of_file_and_reads_a_seven() {
    let folder = Folder::new();
    folder.write("pixels", sample_as_text(&folder));
    for (file, after) in
        [("libdigits.so", "strip libdigits.so"), ("libdigits.a", ":"), ("digits.o", ":")]
    {
        folder.netkiln(&format!("build digits.onnx --dim batch=1 -o {file}"));
        let script =
            format!("{after}; cc main.c {file} -pthread -Wl,-rpath,. -o digits; ./digits < pixels");
        assert_eq!(folder.shell(&script), "7\n", "{file}");
    }
}

#[test]
fn a_library_needs_only_libc_and_has_no_writable_code() {
    let folder = Folder::new();
    folder.netkiln("build digits.onnx --dim batch=1..8 -o libdigits.so.1");
    let needed = folder
        .shell("readelf -d libdigits.so.1 | sed -n 's/.*NEEDED.*\\[\\(.*\\)\\]/\\1/p' | sort");
    assert_eq!(needed, "libc.so.6\nlibpthread.so.0\n");
    let all = folder.shell("readelf -Wld libdigits.so.1");
    assert!(!all.contains("TEXTREL") && !all.contains("RWE") && all.contains("GNU_STACK"), "{all}");
    assert_mentions(
        &folder.shell("nm -C libdigits.so.1"),
        &["digits::conv::", "digits::softmax::"],
    );

    folder.netkiln("build digits.onnx --dim batch=1 --no-threads -o digits.o");
    assert_eq!(folder.shell("nm -u digits.o"), "");
}

#[test]
fn builds_are_reproducible_also_through_a_kiln_file() {
    let folder = Folder::new();
    folder.shell("mkdir a b c");
    folder.netkiln("build digits.onnx --dim batch=1..8 -o a/libdigits.so");
    folder.netkiln("build digits.onnx --dim batch=1..8 -o b/libdigits.so");
    assert!(folder.read("a/libdigits.so") == folder.read("b/libdigits.so"));
    folder.netkiln("build digits.onnx --dim batch=1..8 -o digits.kiln");
    let run = |model: &str| folder.netkiln(&format!("run {model} --input image=sample.npy --json"));
    assert_eq!(run("digits.kiln"), run("digits.onnx --dim batch=1..8"));
}

#[test]
fn awkward_names_give_a_header_that_c_and_cpp_accept() {
    let folder = Folder::new();
    let model = r#"kiln 1
        dim "my dim" min=1 max=4
        input %a "class": f32["my dim"]
        input %b "a*/b\n#error ??/": f32["my dim"]
        input %c "context": bool[]
        %y = add %a, %b
        output "class" = %y
        output "@NAME@" = %c
    "#;
    folder.write("model.kiln", model);
    folder.netkiln("build model.kiln -o libmobile-net.v2.so");
    folder.write(
        "use.c",
        "#include \"mobile_net_v2.h\"\n".repeat(2) + "int main(void) { return 0; }\n",
    );
    let flags = "-Wall -Wextra -pedantic -Werror -fsyntax-only";
    folder.shell(&format!("cc -std=c99 {flags} use.c; c++ -std=c++17 {flags} -x c++ use.c"));
    folder
        .shell(&format!("echo '#include \"mobile_net_v2.hpp\"' | c++ -std=c++17 {flags} -x c++ -"));
    assert_mentions(
        &String::from_utf8(folder.read("mobile_net_v2.h")).unwrap(),
        &["const float *class_arg", "int64_t my_dim", "not this model's"],
    );
}
