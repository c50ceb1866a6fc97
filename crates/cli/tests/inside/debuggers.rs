//! What `gdb`, `addr2line`, `perf` and LLVM's tools make of built files.

use object::{Object, ObjectSection, SectionKind};

use crate::support::{Folder, assert_mentions};
use crate::{NETKILN, json, stack, text_of};

const CALLER: &str = r#"
    #include "net.h"
    #include <stdlib.h>
    static float x[6 * 64], y[6 * 64];
    int main(void) {
        void *context = malloc(net_context_size(1));
        return net_init(context, 1) || net_run(context, x, y);
    }
"#;

fn with_stack(layers: usize) -> Folder {
    let folder = Folder::new();
    folder.write("net.kiln", stack(layers, 6));
    folder.write("caller.c", CALLER);
    folder
}

/// The backtrace at the first stop.
fn backtrace(folder: &Folder, place: &str, run: &str) -> String {
    let start =
        "gdb -q -nx -batch -iex 'set debuginfod enabled off' -ex 'set breakpoint pending on'";
    folder.shell(&format!("{start} -ex 'break {place}' -ex '{run}' -ex bt ./program 2>&1"))
}

/// The address of the function whose name begins so, and its size.
fn function(folder: &Folder, file: &str, name: &str) -> (u64, u64) {
    let line = folder.shell(&format!("nm -CS {file} | grep ' {name}'"));
    let mut numbers = line.split(' ').map(|word| u64::from_str_radix(word, 16).unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap())
}

#[test]
fn dwarf_is_valid_and_leaves_the_code_alone() {
    let folder = Folder::new();
    let code = |name: &str| {
        let bytes = folder.read(name);
        let file = object::File::parse(&bytes[..]).unwrap();
        file.sections()
            .find(|section| section.kind() == SectionKind::Text)
            .unwrap()
            .data()
            .unwrap()
            .to_vec()
    };
    let linux = ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"];
    let elf = linux
        .into_iter()
        .flat_map(|triple| ["libd.so", "d.o", "libd.a", "d"].map(|file| (triple, file)));
    let apple = [
        ("aarch64-apple-darwin", "d.o"),
        ("x86_64-apple-darwin", "d.o"),
        ("aarch64-apple-darwin", "libd.a"),
    ];
    let dylibs =
        ["aarch64-apple-darwin", "x86_64-apple-darwin"].map(|triple| (triple, "libd.dylib"));
    let windows = ["d.dll", "d.obj"].map(|file| ("x86_64-pc-windows-gnu", file));
    for (triple, file) in elf.chain(apple).chain(dylibs).chain(windows) {
        let build = format!("build digits.onnx --dim batch=1..4 --target {triple} -o {file}");
        folder.netkiln(&build);
        let plain = (!file.ends_with(".a")).then(|| code(file));
        folder.netkiln(&format!("{build} -g"));
        assert!(plain.is_none_or(|plain| plain == code(file)), "{build}");
        let verdict = folder.shell(&format!("llvm-dwarfdump-19 --verify {file} 2>&1"));
        assert!(
            verdict.contains("No errors") && !verdict.contains("warning"),
            "{build}: {verdict}"
        );
        let dump = folder.shell(&format!("llvm-dwarfdump-19 {file}"));
        assert_mentions(&dump, &["version = 0x0005", "DW_TAG_inlined_subroutine", "(\"relu\")"]);
        assert_mentions(&text_of(&folder, &format!("{file}.listing")), &["relu (Relu)"]);
    }
}

#[test]
fn llvm_and_symbolize_find_a_layer_in_a_dylib_and_in_a_dll() {
    let folder = with_stack(3);
    for (triple, file, base) in [
        ("aarch64-apple-darwin", "libnet.dylib", 0),
        ("x86_64-pc-windows-gnu", "net.dll", 0x1_8000_0000),
    ] {
        folder.netkiln(&format!("build net.kiln -g --target {triple} -o {file}"));
        let address =
            folder.shell(&format!("llvm-nm-19 -C {file} | grep -m1 block1::dense | cut -d' ' -f1"));
        let address = u64::from_str_radix(address.trim(), 16).unwrap() + 8;
        let theirs = folder.shell(&format!("llvm-symbolizer-19 --obj={file} {address:#x}"));
        assert_mentions(&theirs, &["block1::dense", &format!("{file}.listing:")]);
        let ours = folder.netkiln(&format!("symbolize {file} {:#x}", address - base));
        assert_mentions(&ours, &["/block1/dense (MatMul)", &format!("{file}.listing:")]);
    }
}

#[test]
fn dwarf_survives_the_linkers_of_windows() {
    let folder = with_stack(3);
    folder.netkiln("build net.kiln -g --no-threads --target x86_64-pc-windows-gnu -o net.obj");
    folder.shell("x86_64-w64-mingw32-gcc -g caller.c net.obj -o gnu.exe");
    folder.shell("lld-link-19 /dll /noentry /debug:dwarf /export:net_run /out:lld.dll net.obj");
    for file in ["gnu.exe", "lld.dll"] {
        let address =
            folder.shell(&format!("llvm-nm-19 -C {file} | grep -m1 block1::dense | cut -d' ' -f1"));
        let found = folder.shell(&format!("llvm-symbolizer-19 --obj={file} 0x{address}"));
        assert_mentions(&found, &["block1::dense", "net.obj.listing:"]);
    }
}

#[test]
fn the_lines_of_a_wasm_file_begin_at_its_instructions() {
    let folder = with_stack(3);
    folder.netkiln("build net.kiln -g --target wasm32-unknown-unknown -o net.wasm");
    let bytes = folder.read("net.wasm");
    wasmparser::validate(&bytes).unwrap();
    let (mut code, mut boundaries) = (0, std::collections::BTreeSet::new());
    for payload in wasmparser::Parser::new(0).parse_all(&bytes) {
        match payload.unwrap() {
            start @ wasmparser::Payload::CodeSectionStart { .. } => {
                code = start.as_section().unwrap().1.start
            }
            wasmparser::Payload::CodeSectionEntry(body) => {
                let instructions = body.get_operators_reader().unwrap().into_iter_with_offsets();
                let offsets = instructions
                    .map(|each| each.unwrap().1)
                    .chain([body.range().start, body.range().end]);
                boundaries.extend(offsets.map(|offset| format!("{:#018x}", offset - code)));
            }
            _ => {}
        }
    }
    let dump = folder.shell("llvm-dwarfdump-19 --verify net.wasm; llvm-dwarfdump-19 net.wasm");
    assert_mentions(&dump, &["No errors", "DW_TAG_inlined_subroutine", "(\"act\")"]);
    let table = folder.shell("llvm-dwarfdump-19 --debug-line net.wasm");
    let rows: Vec<&str> =
        table.lines().filter(|line| line.starts_with("0x")).map(|line| &line[..18]).collect();
    assert!(rows.len() > 20 && rows.iter().all(|&row| boundaries.contains(row)), "{table}");
    assert_mentions(&text_of(&folder, "net.wasm.listing"), &["/block0/act (Tanh)"]);
}

#[test]
fn gdb_breaks_on_any_layer_and_backtraces_into_the_caller() {
    let folder = with_stack(40);
    for file in ["libnet.so", "libnet.a", "net.o"] {
        folder.netkiln(&format!("build net.kiln -g -o {file}"));
        folder.shell(&format!("cc -g caller.c {file} -pthread -Wl,-rpath,. -o program"));
        // The first has the kernel itself, the second a copy, and the last an entry to a shared
        // one.
        for (block, node, operator) in [
            (0, "dense", "MatMul"),
            (1, "act", "Tanh"),
            (39, "act", "Tanh"),
            (39, "dense", "MatMul"),
        ] {
            let name = format!("net::block{block}::{node}");
            let trace = backtrace(&folder, &name, "run");
            let source = format!("/block{block}/{node} ({operator})");
            assert_mentions(
                &trace,
                &[&format!("{name} ()"), &source, ".listing:", "net_run ()", "main () at caller.c"],
            );
        }
    }
    folder.shell("head -c 1536 /dev/zero > zeros");
    folder.netkiln("build net.kiln -g -o program");
    assert_mentions(
        &backtrace(&folder, "model::block1::act", "run < zeros > out"),
        &["#0  model::block1::act", "model_call"],
    );
}

#[test]
fn without_dwarf_gdb_still_has_symbols_and_unwind_tables() {
    let folder = with_stack(3);
    folder.netkiln("build net.kiln --cpu x86-64-v3 -o libnet.so");
    folder.shell("cc -g caller.c libnet.so -Wl,-rpath,. -o program");
    let name = folder.shell("nm -C libnet.so | grep -o 'net::block2::dense.*'");
    assert_mentions(
        &backtrace(&folder, name.trim(), "run"),
        &[name.trim(), "net_run", "main () at caller.c"],
    );
    let (start, _) = function(&folder, "libnet.so", "net::block2::dense");
    let found = &json(&folder, &format!("symbolize libnet.so {:#x}", start + 9))["addresses"][0];
    assert_eq!((&found["layer"], &found["offset"]), (&"block2/dense".into(), &9.into()));
}

#[test]
fn symbolize_agrees_with_addr2line_and_the_listing() {
    let folder = with_stack(3);
    for file in ["libnet.so", "net.o", "net"] {
        folder.netkiln(&format!("build net.kiln -g -o {file}"));
        let (start, size) = function(&folder, file, ".*::block1::dense");
        folder.write(
            "addresses",
            (start..start + size).step_by(7).map(|at| format!("{at:#x}\n")).collect::<String>(),
        );
        let ours: serde_json::Value = folder
            .shell(&format!("{NETKILN} symbolize {file} --json < addresses"))
            .parse()
            .unwrap();
        let (ours, theirs) = (
            ours["addresses"].as_array().unwrap(),
            folder.shell(&format!("addr2line -Cfsp -e {file} < addresses")),
        );
        let listing = text_of(&folder, &format!("{file}.listing"));
        assert_eq!(ours.len(), theirs.lines().count());
        for (ours, theirs) in ours.iter().zip(theirs.lines()) {
            let path = ours["layer"].as_str().unwrap().replace('/', "::");
            assert!(
                theirs.contains(&path) && theirs.ends_with(&format!(".listing:{}", ours["line"])),
                "{ours} {theirs}"
            );
            let line = listing.lines().nth(ours["line"].as_u64().unwrap() as usize - 1).unwrap();
            assert!(line.replace('/', "::").contains(&path), "{ours} {line}");
        }
        for (layer, operator) in [("/block1/dense", "MatMul"), ("/block1/act", "Tanh")] {
            assert!(
                ours.iter().any(|found| found["layer"] == layer && found["operator"] == operator),
                "{layer}"
            );
        }
        let nested =
            folder.shell(&format!("addr2line -Cfisp -e {file} < addresses | grep -A1 block1::act"));
        assert_mentions(&nested, &["(inlined by)", "::block1::dense::product"]);
    }
}

#[test]
fn symbolize_reads_backtraces_and_names_all_who_share_a_kernel() {
    let folder = with_stack(40);
    folder.netkiln("build net.kiln -g -o libnet.so");
    let (start, _) = function(&folder, "libnet.so", "net::shared::");
    let plain = folder.netkiln(&format!("symbolize libnet.so {start:x}"));
    assert_mentions(
        &plain,
        &["/block38/dense (MatMul), /block39/dense (MatMul)", "libnet.so.listing:"],
    );
    assert_eq!(
        folder.netkiln(&format!("symbolize libnet.so ./libnet.so(+{start:#x})[0x7f00]")),
        plain
    );
    assert_eq!(
        folder.netkiln(&format!("symbolize libnet.so --base 7f0000000 {:#x}", start + 0x7f0000000)),
        plain
    );
    assert_mentions(
        &folder.netkiln("symbolize libnet.so 0xffffffffffffffff"),
        &["not in any function"],
    );
    assert_mentions(&folder.refusal("symbolize libnet.so xyz"), &["`xyz`"]);
    assert_mentions(&folder.refusal("symbolize digits.onnx 0"), &["digits.onnx is not"]);
}

#[test]
fn loaded_code_outlives_the_process_only_for_a_profiler() {
    let folder = with_stack(2);
    let left = |prefix: &str| {
        folder.shell(&format!(
            "rm -rf tmp; mkdir tmp; TMPDIR=tmp {prefix} {NETKILN} bench net.kiln --seconds 0 > out"
        ));
        folder.shell("find tmp -type f -exec nm -C {} +")
    };
    assert_eq!(left("env -u PERF_BUILDID_DIR"), "");
    assert_mentions(&left("NETKILN_KEEP_CODE=1"), &["model::block1::dense::"]);
    assert_mentions(&left("PERF_BUILDID_DIR=cache"), &["model::block1::dense::"]);
}

/// Many containers forbid `perf`, so only `scripts/test --all` asks for it.
#[test]
#[ignore = "it needs perf, and leave to use it"]
fn perf_names_the_layers_that_bench_loads() {
    let folder = Folder::new();
    folder.write("net.kiln", stack(3, 600));
    folder.shell(&format!(
        "TMPDIR=$PWD perf record -o samples -q -N -e cpu-clock:u {NETKILN} bench net.kiln \
         --seconds 0.5"
    ));
    let report = folder.shell("perf report -i samples --stdio --sort symbol");
    assert_mentions(
        &report,
        &["model::block0::dense", "model::block1::dense", "model::block2::dense"],
    );
}

#[test]
#[ignore = "it needs other targets' linkers, which `scripts/test --all` installs"]
fn dwarf_survives_the_linkers_of_other_targets() {
    let folder = Folder::new();
    let apple = "ld64.lld-19 -arch arm64 -platform_version macos 11 11 -dylib d.o -o d; \
        dsymutil-19 --flat d -o linked";
    let arm = "aarch64-linux-gnu-gcc -shared d.o -o linked";
    for (triple, link) in [("aarch64-apple-darwin", apple), ("aarch64-unknown-linux-gnu", arm)] {
        folder.netkiln(&format!(
            "build digits.onnx --dim batch=1 --no-threads -g --target {triple} -o d.o"
        ));
        let report = folder
            .shell(&format!("{link}; llvm-dwarfdump-19 --verify linked; llvm-dwarfdump-19 linked"));
        assert_mentions(&report, &["No errors", "DW_TAG_inlined_subroutine", "(\"relu\")"]);
    }
}
