//! Linux: on this machine, and on AArch64 under QEMU.

use crate::support::{Folder, assert_mentions, npy};
use crate::tools::{build, every_level, floats, folder, image, installed, probabilities};

pub const ARM_GCC: &str = "aarch64-linux-gnu-gcc";
pub const QEMU: &str = "qemu-aarch64 -L /usr/aarch64-linux-gnu";

const LIBRARIES: [&str; 3] = ["lib*.so", "lib*.a", "*.o"];

/// Links each kind of library by each command, which must not warn, and runs the programs.
fn check_libraries(triple: &str, compilers: &[String], runner: &str) {
    let folder = folder();
    folder.shell("ln -s \"$(command -v ld.lld-19)\" ld.lld");
    for pattern in LIBRARIES {
        let files = build(&folder, triple, pattern);
        for compiler in compilers {
            let link = format!(
                "{compiler} caller.c -x none {files} -pthread -Wl,-rpath,.,--fatal-warnings \
                 -o caller"
            );
            assert_eq!(folder.shell(&format!("{link}; {runner} ./caller")), "ok", "{link}");
        }
    }
}

/// Each linker with each language, and both ways of placing the program.
fn ways_to_link(prefix: &str) -> Vec<String> {
    let ways = [
        "gcc -fuse-ld=bfd -fpie -pie",
        "gcc -fuse-ld=lld -fpie -pie",
        "g++ -fuse-ld=bfd -fpie -pie",
        "g++ -fuse-ld=lld -fpie -pie",
        "gcc -fuse-ld=bfd -fno-pie -no-pie",
        "gcc -fuse-ld=lld -fno-pie -no-pie",
    ];
    ways.map(|way| format!("{prefix}{way} -B.")).into()
}

#[test]
fn x86_libraries_run() {
    check_libraries("x86_64-unknown-linux-gnu", &ways_to_link(""), "");
}

#[test]
fn arm_libraries_run() {
    check_libraries("aarch64-unknown-linux-gnu", &ways_to_link("aarch64-linux-gnu-"), QEMU);
}

#[test]
fn x86_libraries_run_with_musl() {
    check_libraries("x86_64-unknown-linux-musl", &["musl-gcc".to_owned()], "");
    let folder = folder();
    let files = build(&folder, "x86_64-unknown-linux-musl", "lib*.a");
    assert_eq!(
        folder.shell(&format!("musl-gcc -static caller.c {files} -o caller; ./caller")),
        "ok"
    );
}

/// Builds against the headers and libraries of glibc 2.17, and runs with its loader.
fn check_oldest_glibc(architecture: &str, compiler: &str, emulator: &str) {
    let root = installed(&format!("glibc-{architecture}/{architecture}-conda-linux-gnu/sysroot"));
    let (libraries, headers) = (format!("{root}/usr/lib64"), format!("{root}/usr/include"));
    let own_headers = format!("$({compiler} -print-file-name=include)");
    let paths = format!("--sysroot='{root}' -B'{libraries}' -L'{root}/lib64' -L'{libraries}'");
    let compiler = format!(
        "{compiler} {paths} -nostdinc -isystem {own_headers} -isystem '{headers}' -DGLIBC=2.17"
    );
    // The unwinder that this glibc loads must be as old.
    let unwinder = installed(&format!("glibc-{architecture}/lib"));
    let runner = format!(
        "{emulator} '{root}/lib64/ld-2.17.so' --inhibit-cache --library-path \
         '{root}/lib64:{unwinder}'"
    );
    check_libraries(&format!("{architecture}-unknown-linux-gnu"), &[compiler], &runner);
}

#[test]
#[ignore = "it needs conda-forge's sysroot; `scripts/test --all` runs it"]
fn x86_libraries_run_with_the_oldest_glibc() {
    check_oldest_glibc("x86_64", "cc", "");
}

#[test]
#[ignore = "it needs conda-forge's sysroot; `scripts/test --all` runs it"]
fn arm_libraries_run_with_the_oldest_glibc() {
    check_oldest_glibc("aarch64", ARM_GCC, "qemu-aarch64");
}

#[test]
fn arm_files_run_with_large_pages() {
    for bytes in [16384, 65536] {
        let compiler = format!("{ARM_GCC} -DPAGE_BYTES={bytes}");
        check_libraries("aarch64-unknown-linux-gnu", &[compiler], &format!("{QEMU} -p {bytes}"));
        check_executables("aarch64-unknown-linux-gnu", &format!("qemu-aarch64 -p {bytes}"));
    }
}

#[test]
fn a_library_for_several_levels_calls_the_users_operator() {
    let folder = folder();
    for (triple, compiler, runner) in
        [("x86_64-unknown-linux-gnu", "cc", ""), ("aarch64-unknown-linux-gnu", ARM_GCC, QEMU)]
    {
        for file in LIBRARIES.map(|pattern| pattern.replace('*', "own")) {
            folder.netkiln(&format!("build own.kiln --target {} -o {file}", every_level(triple)));
            let script = format!(
                "{compiler} own_caller.c {file} -pthread -Wl,-rpath,. -o own; {runner} ./own"
            );
            assert_eq!(folder.shell(&script), "ok", "{file} for {triple}");
        }
    }
}

/// Android's C library is not at hand, so glibc takes its name.
#[test]
fn android_libraries_need_only_libc_and_run() {
    let folder = folder();
    let files = build(&folder, "aarch64-linux-android", "lib*.so");
    let dynamic = folder.shell("readelf -d libtally.so");
    assert!(
        dynamic.contains("[libc.so]")
            && !dynamic.contains("pthread")
            && !dynamic.contains("VERNEED"),
        "{dynamic}"
    );
    folder.shell(&format!(
        "ln -s /usr/aarch64-linux-gnu/lib/libc.so.6 libc.so; {ARM_GCC} caller.c {files} -o caller"
    ));
    assert_eq!(folder.shell(&format!("{QEMU} -E LD_LIBRARY_PATH=. ./caller")), "ok");
}

fn check_executables(triple: &str, runner: &str) {
    let folder = folder();
    build(&folder, triple, "*");
    folder.write("images", image(&folder).repeat(2));
    folder.shell(&format!("{runner} ./digits < images > answers"));
    let (answers, expected) = (floats(&folder.read("answers")), probabilities(&folder).repeat(2));
    assert!(
        answers.len() == 20 && answers.iter().zip(&expected).all(|(a, e)| (a - e).abs() < 1e-5),
        "{answers:?}"
    );

    // The pause lets the workers fall asleep.
    folder.write("ids", 2i64.to_le_bytes().repeat(300));
    folder.shell(&format!(
        "(cat ids; sleep 0.3; cat ids) | {runner} ./tally --threads 3 --dim n=300 > answers"
    ));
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
        assert_mentions(
            &folder.shell(&format!("set +e; {runner} ./tally 2>&1 {arguments}; echo status $?")),
            &words,
        );
    }
}

#[test]
fn x86_executables_run() {
    check_executables("x86_64-unknown-linux-musl", "");
}

#[test]
fn arm_executables_run() {
    check_executables("aarch64-unknown-linux-musl", "qemu-aarch64");
}

/// Builds both models for the levels, and gives what their caller says under each runner.
fn run_levels<const N: usize>(flags: &str, compiler: &str, runners: [&str; N]) -> [String; N] {
    let folder = folder();
    let files = build(&folder, flags, "lib*.so");
    let exports = folder.shell("readelf -W --dyn-syms libtally.so | grep -c ' tally_'");
    assert_eq!(exports, "19\n");
    folder.shell(&format!("{compiler} caller.c {files} -pthread -Wl,-rpath,. -o caller"));
    runners.map(|runner| folder.shell(&format!("{runner} ./caller 2>&1 || true")))
}

#[test]
fn a_library_for_two_x86_levels_runs_on_either() {
    assert_eq!(
        run_levels("x86_64-unknown-linux-gnu --cpu x86-64-v3,x86-64-v4", "cc", [""]),
        ["ok"]
    );
}

#[test]
fn each_arm_level_is_used_only_where_the_cpu_has_it() {
    let cpus = ["cortex-a53", "cortex-a76", "max"].map(|cpu| format!("{QEMU} -cpu {cpu}"));
    let runs = |target: &str| {
        let said = run_levels(target, ARM_GCC, cpus.each_ref().map(|cpu| &**cpu));
        assert!(said.iter().all(|text| text == "ok" || text.contains("digits_init(")), "{said:?}");
        said.map(|text| text == "ok")
    };
    assert_eq!(runs(&every_level("aarch64-unknown-linux-gnu")), [true; 3]);
    assert_eq!(runs("aarch64-unknown-linux-gnu --cpu armv8.2-a+dotprod"), [false, true, true]);
    for threads in ["", "--no-threads"] {
        let target = format!("aarch64-unknown-linux-gnu --cpu armv8.2-a+fp16 {threads}");
        assert_eq!(runs(&target), [false, true, true]);
    }
    assert_eq!(runs("aarch64-unknown-linux-gnu --cpu armv8.2-a+i8mm"), [false, false, true]);
}

#[test]
fn an_arm_executable_finds_the_features_on_its_stack() {
    let folder = folder();
    folder.write("image", image(&folder));
    for (level, expected) in [("dotprod", [false, true, true]), ("i8mm", [false, false, true])] {
        let target = format!("--target aarch64-unknown-linux-gnu --cpu armv8.2-a+{level}");
        folder.netkiln(&format!("build digits.onnx --dim batch=1 {target} -o digits"));
        // An old kernel's number changes nothing, and neither does what comes before the features
        // on the stack.
        for (before, after) in
            [("qemu-aarch64 -r 4.4", ""), ("env -i \"$(command -v qemu-aarch64)\"", "--threads 2")]
        {
            let run = |cpu| {
                format!(
                    "{before} -cpu {cpu} ./digits {after} < image > output 2>&1 \
                     && echo 0 || echo $?"
                )
            };
            let statuses = ["cortex-a53", "cortex-a76", "max"].map(|cpu| folder.shell(&run(cpu)));
            assert_eq!(
                statuses,
                expected.map(|runs| if runs { "0\n" } else { "1\n" }),
                "{level}: {before}"
            );
        }
    }
}

/// Reading them would end the process on a kernel before 4.11.
#[test]
fn only_a_library_with_no_imports_reads_the_registers_of_features_and_only_on_a_recent_kernel() {
    let folder = folder();
    let main = "int main(void) { return printf(\"%d\", \
        digits_init(malloc(digits_context_size(1)), 1)) < 0; }";
    folder.write(
        "init.c",
        format!("#include <stdio.h>\n#include <stdlib.h>\n#include \"digits.h\"\n{main}\n"),
    );
    let registers_read = |arguments: &str| {
        folder
            .netkiln(&format!("build {arguments} --target aarch64-unknown-linux-gnu -o digits.o"));
        folder.shell("aarch64-linux-gnu-objdump -d digits.o").matches("id_aa64isar").count()
    };
    assert_eq!(registers_read("digits.onnx --dim batch=1 --cpu armv8.2-a+i8mm"), 0);
    assert!(registers_read("digits.onnx --dim batch=1 --cpu armv8.2-a+i8mm --no-threads") > 0);
    folder.shell(&format!("{ARM_GCC} init.c digits.o -o init"));
    let status =
        |cpu: &str, release: &str| folder.shell(&format!("{QEMU} -cpu {cpu} -r {release} ./init"));
    for release in ["3.18.140", "4.1.15", "4.9.337", "4.9-rc1", "4.10.17"] {
        assert_eq!(status("max", release), "2", "{release}");
    }
    for release in ["4.11.0", "4.20.1", "5.0.0", "6.12.3", "10.0.0"] {
        assert_eq!(
            [status("cortex-a76", release), status("max", release)],
            ["2", "0"],
            "{release}"
        );
    }
    // A default build has several levels only for a model of bytes. It falls back to the least.
    let model = "kiln 1\ninput %x \"x\": i8[16,64]\n%w = constant i8[64,64] 2\n\
        %y = matmul %x, %w\noutput \"y\" = %y\n";
    folder.write("bytes.kiln", model);
    assert!(registers_read("bytes.kiln --no-threads") > 0);
    folder.shell(&format!("{ARM_GCC} init.c digits.o -o init"));
    assert_eq!(status("max", "4.9.337"), "0");
}

/// The levels pack a quantized model's weights differently, and each must find its own in the one
/// file.
#[test]
fn several_levels_share_a_weights_file() {
    let folder = folder();
    folder.write("weights.c", include_str!("../c/weights.c"));
    folder.write("image.npy", npy("<f4", false, "1, 1, 8, 8", &image(&folder)));
    folder.shell("python3 -m zipfile -c samples.npz image.npy");
    folder.netkiln("quantize digits.onnx --dim batch=1 --calibration samples.npz -o small.kiln");
    let run = |target: &str, compiler: &str, runner: &str| {
        folder.netkiln(&format!("build small.kiln --target {target} --weights-file -o digits.o"));
        folder.shell(&format!(
            "{compiler} weights.c digits.o -pthread -o caller; {runner} ./caller < digits.weights"
        ))
    };
    let expected = run("x86_64-unknown-linux-gnu", "cc", "");
    assert!(expected.starts_with("8 8 8 0 0 "), "{expected}");
    assert_eq!(run(&every_level("x86_64-unknown-linux-gnu"), "cc", ""), expected);
    for cpu in ["cortex-a53", "cortex-a76"] {
        assert_eq!(
            run(&every_level("aarch64-unknown-linux-gnu"), ARM_GCC, &format!("{QEMU} -cpu {cpu}")),
            expected
        );
    }
}
