//! Linux: on this machine, and on AArch64 under QEMU.

use crate::support::{Folder, assert_mentions};
use crate::tools::{build, floats, folder, have, image, probabilities};

pub const ARM_GCC: &str = "aarch64-linux-gnu-gcc";
pub const QEMU: &str = "qemu-aarch64 -L /usr/aarch64-linux-gnu";

fn check_libraries(triple: &str, compiler: &str, runner: &str) {
    let folder = folder();
    for pattern in ["lib*.so", "lib*.a", "*.o"] {
        let files = build(&folder, triple, pattern);
        let script = format!("{compiler} caller.c {files} -pthread -Wl,-rpath,. -o caller; {runner} ./caller");
        assert_eq!(folder.shell(&script), "ok", "{files}");
    }
}

#[test]
fn x86_libraries_run() {
    check_libraries("x86_64-unknown-linux-gnu", "cc", "");
}

#[test]
fn arm_libraries_run() {
    if have(&[ARM_GCC, "qemu-aarch64"]) {
        check_libraries("aarch64-unknown-linux-gnu", ARM_GCC, QEMU);
    }
}

/// Android's C library is not at hand, so glibc takes its name.
#[test]
fn android_libraries_need_only_libc_and_run() {
    if !have(&[ARM_GCC, "qemu-aarch64"]) {
        return;
    }
    let folder = folder();
    let files = build(&folder, "aarch64-linux-android", "lib*.so");
    let dynamic = folder.shell("readelf -d libtally.so");
    assert!(dynamic.contains("[libc.so]") && !dynamic.contains("pthread") && !dynamic.contains("VERNEED"), "{dynamic}");
    folder.shell(&format!("ln -s /usr/aarch64-linux-gnu/lib/libc.so.6 libc.so; {ARM_GCC} caller.c {files} -o caller"));
    assert_eq!(folder.shell(&format!("{QEMU} -E LD_LIBRARY_PATH=. ./caller")), "ok");
}

fn check_executables(triple: &str, runner: &str) {
    let folder = folder();
    build(&folder, triple, "*");
    folder.write("images", image(&folder).repeat(2));
    folder.shell(&format!("{runner} ./digits < images > answers"));
    let (answers, expected) = (floats(&folder.read("answers")), probabilities(&folder).repeat(2));
    assert!(answers.len() == 20 && answers.iter().zip(&expected).all(|(a, e)| (a - e).abs() < 1e-5), "{answers:?}");

    // The pause lets the workers fall asleep.
    folder.write("ids", 2i64.to_le_bytes().repeat(300));
    folder.shell(&format!("(cat ids; sleep 0.3; cat ids) | {runner} ./tally --threads 3 --dim n=300 > answers"));
    let record = |total: [f32; 3]| [vec![63.0; 300 * 999], total.to_vec()].concat();
    let expected = [record([6100.0, 6500.0, 6900.0]), record([12100.0, 12800.0, 13500.0])].concat();
    assert!(floats(&folder.read("answers")) == expected);

    let signature: serde_json::Value =
        serde_json::from_str(&folder.shell(&format!("{runner} ./tally --signature"))).unwrap();
    assert_eq!(signature["dims"][0]["max"], 300);
    check_refusals(&folder, runner);
}

fn check_refusals(folder: &Folder, runner: &str) {
    folder.write("outside", 4i64.to_le_bytes());
    let wrong_usage = ["status 2", "--dim n=<0..300>"];
    for (arguments, words) in [
        ("--dim n=1 < /dev/null", ["status 0", ""]),
        ("--dim n=2 < outside", ["status 1", "middle of a record"]),
        ("--dim n=1 < outside", ["status 1", "out of range, at "]),
        ("--dim n=300 < ids > /dev/full", ["status 1", "cannot write"]),
        ("< ids", wrong_usage),
        ("--dim n=301 < ids", wrong_usage),
        ("--dim n=1x < ids", wrong_usage),
        ("--dim n=18446744073709551617 < ids", wrong_usage),
        ("--dim n=1 --dim m=1 < ids", wrong_usage),
        ("--dim n=1 --threads 0 < ids", wrong_usage),
        ("--dim n=1 --threads < ids", wrong_usage),
        ("--dim n=1 --thread 1 < ids", wrong_usage),
    ] {
        assert_mentions(&folder.shell(&format!("set +e; {runner} ./tally 2>&1 {arguments}; echo status $?")), &words);
    }
}

#[test]
fn x86_executables_run() {
    check_executables("x86_64-unknown-linux-musl", "");
}

#[test]
fn arm_executables_run() {
    if have(&["qemu-aarch64"]) {
        check_executables("aarch64-unknown-linux-musl", "qemu-aarch64");
    }
}

/// Builds both models for the levels, and gives what their caller says under each runner.
fn run_levels<const N: usize>(flags: &str, compiler: &str, runners: [&str; N]) -> [String; N] {
    let folder = folder();
    let files = build(&folder, flags, "lib*.so");
    let exports = folder.shell("readelf -W --dyn-syms libtally.so | grep -c ' tally_'");
    assert_eq!(exports, "14\n");
    folder.shell(&format!("{compiler} caller.c {files} -pthread -Wl,-rpath,. -o caller"));
    runners.map(|runner| folder.shell(&format!("{runner} ./caller 2>&1 || true")))
}

#[test]
fn a_library_for_two_x86_levels_runs_on_either() {
    assert_eq!(run_levels("x86_64-unknown-linux-gnu --cpu x86-64-v3,x86-64-v4", "cc", [""]), ["ok"]);
}

#[test]
fn the_dot_product_is_used_only_where_the_cpu_has_it() {
    if have(&[ARM_GCC, "qemu-aarch64"]) {
        let cpus = ["cortex-a53", "cortex-a76"].map(|cpu| format!("{QEMU} -cpu {cpu}"));
        let run = |levels: &str| {
            run_levels(&format!("aarch64-unknown-linux-gnu --cpu {levels}"), ARM_GCC, cpus.each_ref().map(|cpu| &**cpu))
        };
        assert_eq!(run("armv8-a,armv8.2-a+dotprod"), ["ok", "ok"]);
        let [without, with] = run("armv8.2-a+dotprod");
        assert!(without.contains("digits_init(") && with == "ok", "{without}");
    }
}
