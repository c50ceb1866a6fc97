//! Libraries under load, builds that are cut short, and graphs that are deep.

use std::fmt::Write;

use crate::support::{Folder, assert_mentions};

const NETKILN: &str = env!("CARGO_BIN_EXE_netkiln");

#[test]
fn a_library_holds_up_under_load() {
    let folder = Folder::new();
    folder.write("tally.kiln", include_str!("../c/tally.kiln"));
    folder.write("load.c", include_str!("load.c"));
    folder.netkiln("build tally.kiln -o libtally.a");
    assert_eq!(
        folder.shell("cc -Wall -Werror load.c libtally.a -pthread -ldl -lm -o load; ./load"),
        "all hold\n"
    );
}

/// A limit on the size of files stops the build in the middle of writing: with an error as a full
/// disk would, or with a signal that kills it.
#[test]
fn a_full_disk_or_a_kill_leaves_the_old_files_whole() {
    let folder = Folder::new();
    folder.netkiln("build digits.onnx --dim batch=1 -o libdigits.so");
    let contents = || ["libdigits.so", "digits.h", "digits.hpp"].map(|name| folder.read(name));
    let (before, listed) = (contents(), folder.shell("ls -A"));
    let build = |prelude: &str| {
        let command = format!("{NETKILN} build digits.onnx --dim batch=1..9 -o libdigits.so");
        folder.shell(&format!(
            "({prelude}; ulimit -c 0; ulimit -f 24; {command}) 2>&1 || echo status $?"
        ))
    };
    assert_mentions(&build("trap '' XFSZ"), &["libdigits.so", "too large", "status 1\n"]);
    assert!(contents() == before && folder.shell("ls -A") == listed);
    assert_mentions(&build(":"), &["status 153"]);
    assert!(contents() == before);
}

/// No thread can have the stack that it is to ask for.
#[test]
fn a_build_needs_no_second_thread() {
    let folder = Folder::new();
    let build = |prelude: &str| {
        folder
            .shell(&format!("{prelude} {NETKILN} build digits.onnx --dim batch=1 -o libdigits.so"));
        folder.read("libdigits.so")
    };
    assert!(build("ulimit -v 1000000; RUST_MIN_STACK=2000000000") == build(""));
}

#[test]
fn nothing_recurses_on_a_graphs_depth() {
    let (folder, depth) = (Folder::new(), 2000);
    let mut model = "kiln 1\ninput %v0 \"x\": f32[4,4]\n%w = constant f32[4,4] 0.1\n".to_owned();
    for layer in 0..depth {
        let next = layer + 1;
        let step = if layer < depth / 2 {
            format!("matmul %v{layer}, %w")
        } else {
            format!("tanh %v{layer}")
        };
        write!(model, "%s{layer} = {step}\n%t{layer} = transpose %s{layer} order=[1,0]\n").unwrap();
        writeln!(model, "%v{next} = sub %v0, %t{layer}").unwrap();
    }
    folder.write("deep.kiln", model + &format!("output \"y\" = %v{depth}"));
    for command in [
        "build -g -o libdeep.so --grad-of y --wrt x",
        "verify",
        "explain",
        "inspect --draw deep.svg",
    ] {
        folder.shell(&format!(
            "ulimit -s 256; RUST_MIN_STACK=262144 {NETKILN} {command} deep.kiln >/dev/null"
        ));
    }
}

#[test]
fn many_outputs_of_free_size_fit_a_small_stack() {
    let folder = Folder::new();
    let outputs: String = (0..5000).map(|at| format!("output \"y{at}\" = %x\n")).collect();
    folder
        .write("many.kiln", format!("kiln 1\ndim n min=1 max=9\ninput %x \"x\": u8[n]\n{outputs}"));
    folder.netkiln("build many.kiln -o many");
    let answer = folder.shell("printf ab | (ulimit -s 32; exec env -i ./many --dim n=2)");
    assert_eq!(answer, "ab".repeat(5000));
}
