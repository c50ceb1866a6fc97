//! C source: with this machine's compiler, and with cross compilers under QEMU.

use crate::linux::{ARM_GCC, QEMU};
use crate::support::{Folder, assert_mentions, write_npz};
use crate::tools::{expect, folder};

pub const STRICT: &str = "-std=c11 -Wall -Wextra -pedantic -Werror";
pub const SANITIZED: &str =
    "cc -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all";

/// Runs the float model, the model with a variable, and then an int8 model in place of the first.
fn check_models(options: &str, compiler: &str, runner: &str) {
    let folder = folder();
    write_npz(&folder, "samples.npz", "image", &folder.read("sample.npy"));
    folder.netkiln("quantize digits.onnx --dim batch=1 --calibration samples.npz -o int8.kiln");
    assert_mentions(&folder.netkiln("opt int8.kiln"), &["i8["]);
    folder.netkiln(&format!("build tally.kiln {options} -o tally.c"));
    folder.shell(&format!("{compiler} {STRICT} -c tally.c"));
    for (file, shape) in [("digits.onnx", "--dim batch=1"), ("int8.kiln", "")] {
        expect(&folder, file);
        folder.netkiln(&format!("build {file} {shape} {options} -o digits.c"));
        let script = format!(
            "{compiler} {STRICT} -c digits.c
             {compiler} caller.c digits.o tally.o -lm -o caller
             {runner} ./caller"
        );
        assert_eq!(folder.shell(&script), "ok", "{file} by {compiler}");
    }
}

#[test]
fn source_runs_with_the_compilers_own_vectors() {
    check_models("", "cc -O2 -march=native", "");
}

#[test]
fn source_runs_under_the_sanitizers() {
    // The caller does not free all that it allocates.
    check_models("", SANITIZED, "ASAN_OPTIONS=detect_leaks=0");
}

#[test]
fn source_runs_as_plain_c() {
    check_models("--target aarch64-unknown-linux-gnu", "cc -O1 -DNETKILN_PLAIN_C", "");
}

/// Machine code would shuffle the keys, and add the weights in lanes of 16 bits.
#[test]
fn source_takes_attention_and_large_products_of_integers() {
    let folder = Folder::new();
    let model = r#"kiln 1
        input %q "q": f32[1,40,16]
        input %k "k": f32[1,40,16]
        %turned = transpose %k order=[0, 2, 1]
        %scores = matmul %q, %turned
        %shares = softmax %scores axis=2
        %mixed = matmul %shares, %k
        input %x "x": i8[280,384]
        %wide = cast %x to=i16
        %w = constant i8[384,512] 3
        %sums = matmul %wide, %w
        output "mixed" = %mixed
        output "sums" = %sums
    "#;
    folder.write("net.kiln", model);
    for target in ["x86_64-unknown-linux-gnu", "aarch64-apple-darwin", "wasm32-unknown-unknown"] {
        folder.netkiln(&format!("build net.kiln --target {target} --pin *=strassen -o net.c"));
        assert_eq!(folder.shell(&format!("cc {STRICT} -fsyntax-only net.c && printf ok")), "ok");
    }
}

#[test]
#[ignore = "it needs more cross compilers; `scripts/test --all` runs it"]
fn source_runs_on_other_processors() {
    let options = "--target aarch64-unknown-linux-gnu";
    check_models(options, &format!("{ARM_GCC} -O2"), QEMU);
    for (compiler, emulator) in [
        // In Thumb code, the unwinder and the compiler disagree on an address's lowest bit.
        ("arm-linux-gnueabihf-gcc -marm", "qemu-arm"),
        ("powerpc64-linux-gnu-gcc", "qemu-ppc64"),
        ("powerpc64le-linux-gnu-gcc", "qemu-ppc64le"),
        ("riscv64-linux-gnu-gcc", "qemu-riscv64"),
    ] {
        // The caller unwinds the stack through the model.
        check_models(options, &format!("{compiler} -O2 -static -funwind-tables"), emulator);
    }
}

#[test]
fn source_calls_the_users_operator() {
    let folder = folder();
    folder.netkiln("build own.kiln -o own.c");
    let script = format!("cc {STRICT} -c own.c; cc own_caller.c own.o -lm -o own; ./own");
    assert_eq!(folder.shell(&script), "ok");
}

#[test]
fn source_checks_its_weights_file() {
    let folder = Folder::new();
    folder.write("weights.c", include_str!("../c/weights.c"));
    folder.netkiln("build digits.onnx --dim batch=1 -o digits.c --weights-file");
    let printed = folder.shell("cc weights.c digits.c -lm -o caller; ./caller < digits.weights");
    assert!(printed.starts_with("8 8 8 0 0 "), "{printed}");
}

#[test]
fn source_refuses_arithmetic_that_would_change_its_answers() {
    let folder = Folder::new();
    folder.netkiln("build digits.onnx -o digits.c");
    let complaints = folder.shell("! cc -ffast-math -E digits.c 2>&1 >/dev/null");
    assert_mentions(&complaints, &["needs IEEE arithmetic"]);
}

#[test]
fn names_stay_text_and_lines_point_into_the_listing() {
    let folder = Folder::new();
    let model = r#"kiln 1
        input %x "*/ #error ??/": f32[5]
        %y = add %x, %x from "block/*/\" #error ??/" "Add"
        output "NAN" = %y"#;
    folder.write("odd.kiln", model);
    folder.netkiln("build odd.kiln -g -o odd.c");
    assert_mentions(&folder.shell(&format!("cc {STRICT} -g -c odd.c; nm odd.o")), &[" odd_block_"]);
    let [source, listing] =
        ["odd.c", "odd.c.listing"].map(|name| String::from_utf8(folder.read(name)).unwrap());
    let lines: Vec<&str> = source.lines().collect();
    let sum = lines.iter().rposition(|line| line.contains("= nk_add_vf(")).unwrap();
    let number = lines[sum - 1].strip_prefix("#line ").unwrap().strip_suffix(" \"odd.c.listing\"");
    let line = listing.lines().nth(number.unwrap().parse::<usize>().unwrap() - 1).unwrap();
    assert_mentions(line, &["block/*/", "(Add)"]);
}
