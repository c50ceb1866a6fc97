//! The command under other build tools, and the examples that use them.

use std::path::Path;

use crate::support::{Folder, assert_mentions, npy, repository};

/// A folder with copies of these examples and of the model.
fn examples(names: &str) -> Folder {
    let folder = Folder::new();
    std::os::unix::fs::symlink(repository(), folder.path("repository")).unwrap();
    folder.shell(&format!(
        "for name in digits {names}; do cp -R repository/examples/$name $name; done"
    ));
    folder
}

/// Makes `file` newer than `built`, however coarse the file system's clock is.
fn touch_after(folder: &Folder, file: &str, built: &str) {
    folder.shell(&format!(
        "touch '{file}'; until [ '{file}' -nt '{built}' ]; do sleep 0.01; touch '{file}'; done"
    ));
}

/// Runs a script that finds the command on its path.
fn with_command(folder: &Folder, script: &str) -> String {
    let programs = Path::new(env!("CARGO_BIN_EXE_netkiln")).parent().unwrap();
    folder.shell(&format!("export PATH='{}':\"$PATH\"; {script}", programs.display()))
}

#[test]
fn make_and_ninja_build_again_when_any_file_of_a_model_changes() {
    let folder = examples("");
    let (odd, cases) = ("a b#c$d:e%f(é)", "repository/tests/formats/cases");
    folder.shell(&format!(
        "cp -R {cases}/onnx-external-data '{odd}'; cp -R {cases}/onnx-external-data rate=1"
    ));
    folder.write("blank image.npy", npy("<f4", false, "1, 1, 8, 8", &[0; 256]));
    folder.write("Makefile", "out.o:\n\tsh build.sh\n-include out.d\n");
    folder.write(
        "build.ninja",
        "rule model\n  command = sh build.sh\n  depfile = out.d\nbuild out.o: model\n",
    );
    for (arguments, files) in [
        (
            format!("'{odd}/model.onnx'"),
            [format!("{odd}/model.onnx"), format!("{odd}/weights.data")],
        ),
        (
            "digits.onnx --const 'image=blank image.npy'".into(),
            ["digits.onnx", "blank image.npy"].map(Into::into),
        ),
        ("rate=1/model.onnx".into(), ["rate=1/model.onnx", "rate=1/weights.data"].map(Into::into)),
    ] {
        folder.write(
            "build.sh",
            format!("netkiln build {arguments} -o out.o --depfile out.d; echo >> builds"),
        );
        for tool in ["make", "ninja"] {
            folder.shell("rm -f out.o out.d builds .ninja_log");
            let builds = || {
                with_command(&folder, &format!("{tool} >&2; wc -l < builds"))
                    .trim()
                    .parse::<usize>()
                    .unwrap()
            };
            assert_eq!([builds(), builds()], [1, 1], "{tool} {arguments}");
            for (index, file) in files.iter().enumerate() {
                touch_after(&folder, file, "out.o");
                assert_eq!([builds(), builds()], [index + 2; 2], "{tool} {file}");
            }
        }
    }
}

#[test]
fn a_depfile_has_a_saved_models_variables_or_refuses_a_name() {
    let folder = examples("");
    folder.shell(
        "cp -R repository/tests/formats/cases/tensorflow-saved-model/model saved; \
        cp digits.onnx 'a;b.onnx'",
    );
    folder.netkiln("build saved -o out.o --depfile out.d");
    let files = [
        "saved/saved_model.pb",
        "saved/variables/variables.index",
        "variables.data-00000-of-00001",
    ];
    assert_mentions(&folder.shell("cat out.d"), &files);
    assert_mentions(
        &folder.refusal("build a;b.onnx --dim batch=1 -o new.o --depfile new.d"),
        &["--depfile", "a;b"],
    );
    assert!(!folder.path("new.o").exists());
}

#[test]
fn a_depfile_has_the_files_that_options_name() {
    let folder = Folder::new();
    folder.write("Same.kiln", "kiln 1\ninput %x \"x\": f32[]\noutput \"y\" = %x\n");
    let node =
        r#"node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }"#;
    folder.write("graph.pbtxt", format!(r#"{node} node {{ name: "y" op: "Same" input: "x" }}"#));
    folder.write(
        "config.pbtxt",
        r#"feed { id { node_name: "x" } shape {} } fetch { id { node_name: "y" } }"#,
    );
    folder.netkiln(
        "build graph.pbtxt --config config.pbtxt --ops Same.kiln -o out.o --depfile out.d",
    );
    assert_mentions(&folder.shell("cat out.d"), &["graph.pbtxt", "config.pbtxt", "Same.kiln"]);
}

#[test]
fn cmake_builds_the_cpp_example_and_follows_its_model() {
    let folder = examples("cpp");
    let external = "netkiln_add_model(second \"with data/model.onnx\" --no-threads)";
    folder.shell("cp -R repository/tests/formats/cases/onnx-external-data 'cpp/with data'");
    folder.shell(&format!("echo '{external}' >> cpp/CMakeLists.txt"));
    for (generator, build) in [("Ninja", "by ninja"), ("Unix Makefiles", "by make")] {
        let flags = "-DCMAKE_CXX_FLAGS='-std=c++17 -Wall -Wextra -pedantic -Werror'";
        with_command(&folder, &format!("cmake -S cpp -B '{build}' -G '{generator}' {flags}"));
        let compiled = || {
            let log = folder.shell(&format!("cmake --build '{build}'"));
            ["digits", "second"].map(|name| log.contains(&format!("Compiling the model {name}")))
        };
        assert_eq!([compiled(), compiled()], [[true, true], [false, false]], "{generator}");
        assert_eq!(folder.shell(&format!("'./{build}/classify' < digits/sample.txt")), "7\n");
        touch_after(&folder, "cpp/with data/weights.data", &format!("{build}/libsecond.a"));
        assert_eq!(compiled(), [false, true], "{generator}");
        touch_after(&folder, "digits/digits.onnx", &format!("{build}/classify"));
        assert_eq!(compiled(), [true, false], "{generator}");
    }
}

#[test]
fn the_cpp_class_owns_its_context_and_throws() {
    let folder = Folder::new();
    folder.write("tally.kiln", include_str!("../c/tally.kiln"));
    folder.write("caller.cpp", include_str!("../cpp/caller.cpp"));
    folder.netkiln("build tally.kiln -o libtally.a");
    folder.netkiln("build digits.onnx --dim batch=1 -o libdigits.a");
    let flags = "-std=c++17 -Wall -Wextra -pedantic -Werror -fsanitize=address";
    assert_eq!(
        folder.shell(&format!("c++ {flags} caller.cpp lib*.a -pthread -o caller; ./caller")),
        "all hold\n"
    );
}

#[test]
fn the_go_example_reads_a_seven() {
    let script = "cd go; export GOCACHE=\"$PWD/cache\" GOPROXY=off; go generate; \
        go run . < ../digits/sample.txt";
    assert_eq!(with_command(&examples("go"), script), "7\n");
}
