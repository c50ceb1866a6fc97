//! macOS and iOS, with LLVM's tools and a stand-in for the loader.

use object::read::macho::{LoadCommandVariant, MachOFile64};
use object::{Endianness, macho};
use sha2::{Digest, Sha256};

use crate::linux::{ARM_GCC, QEMU};
use crate::support::{Folder, assert_mentions};
use crate::tools::{MODELS, build, every_level, folder};

/// What a linker is told of the system's library.
const SYSTEM_STUB: &str = "--- !tapi-tbd
tbd-version: 4
targets: [x86_64-macos, arm64-macos, arm64-ios, arm64-ios-simulator, x86_64-ios-simulator]
install-name: /usr/lib/libSystem.B.dylib
exports:
  - targets: [x86_64-macos, arm64-macos, arm64-ios, arm64-ios-simulator, x86_64-ios-simulator]
    symbols: [_pthread_create, _pthread_join, _pthread_mutex_init, _pthread_mutex_destroy,
              _pthread_mutex_lock,
              _pthread_mutex_unlock, _pthread_cond_init, _pthread_cond_destroy, _pthread_cond_wait,
              _pthread_cond_broadcast, _sched_yield, _sysctlbyname, dyld_stub_binder]
...
";

/// Whether an ad-hoc signature ends the file and has the hash of every page before it.
pub fn is_signed(file: &[u8]) -> bool {
    let parsed = MachOFile64::<Endianness>::parse(file).unwrap();
    let mut commands = parsed.macho_load_commands().unwrap().map(Result::unwrap);
    let command = commands.find(|command| command.cmd() == macho::LC_CODE_SIGNATURE).unwrap();
    let LoadCommandVariant::LinkeditData(place) = command.variant().unwrap() else { return false };
    let (code, blob) = file.split_at(place.dataoff.get(parsed.endian()) as usize);
    let word = |bytes: &[u8], at: usize| {
        u32::from_be_bytes(bytes[at..at + 4].try_into().unwrap()) as usize
    };
    let directory = &blob[word(blob, 16)..];
    let (hashes, pages, page_bytes) =
        (word(directory, 16), word(directory, 28), 1 << directory[39]);
    let expected: Vec<u8> = code.chunks(page_bytes).flat_map(Sha256::digest).collect();
    let is_ad_hoc = word(directory, 12) & 2 != 0;
    [word(blob, 0), word(blob, 12), word(directory, 0), word(directory, 32)]
        == [0xfade_0cc0, 0, 0xfade_0c02, code.len()]
        && blob.len() == place.datasize.get(parsed.endian()) as usize
        && is_ad_hoc
        && directory[36..38] == [32, 2]
        && directory[hashes..hashes + 32 * pages] == expected
}

fn link(folder: &Folder, platform: &str, arguments: &str) {
    folder.write("libSystem.tbd", SYSTEM_STUB);
    let flags = "-dylib -no_fixup_chains -adhoc_codesign -fatal_warnings -L. -lSystem";
    folder.shell(&format!("ld64.lld-19 {platform} {flags} {arguments}"));
}

/// Links both models from static libraries and from objects, and calls `check` on each pair of
/// results.
fn relink(folder: &Folder, triple: &str, platform: &str, check: impl Fn()) {
    for extension in ["a", "o"] {
        build(folder, triple, &format!("*.{extension}"));
        for (name, _) in MODELS {
            link(
                folder,
                platform,
                &format!("-u _{name}_run {name}.{extension} -o lib{name}.dylib"),
            );
        }
        assert!(
            is_signed(&folder.read("libtally.dylib")),
            "the checker refuses another linker's signature"
        );
        check();
    }
}

fn check_macos(triple: &str, architecture: &str, compiler: &str, runner: &str) {
    let (folder, platform) =
        (folder(), format!("-arch {architecture} -platform_version macos 11.0 11.0"));
    let files = build(&folder, triple, "lib*.dylib");
    let listing = folder.shell(
        "llvm-objdump-19 --macho --private-headers --bind --exports-trie libtally.dylib 2>&1",
    );
    assert_mentions(
        &listing,
        &["@rpath/libtally.dylib", "libSystem", "_pthread_create", "_tally_init_with"],
    );
    assert!(!listing.contains("warning") && !listing.contains("ncorrect"), "{listing}");
    link(&folder, &platform, &format!("-u _digits_run -u _tally_init_with {files} -o user.dylib"));

    folder.shell(&format!("{compiler} -DMACHO caller.c -pthread -ldl -o caller"));
    assert_eq!(folder.shell(&format!("{runner} ./caller")), "ok");
    let check = || assert_eq!(folder.shell(&format!("{runner} ./caller")), "ok");
    build(&folder, &format!("{triple} -g"), "lib*.dylib");
    assert!(is_signed(&folder.read("libtally.dylib")));
    check();
    relink(&folder, triple, &platform, check);

    let levels = every_level(triple);
    build(&folder, &levels, "lib*.dylib");
    assert!(is_signed(&folder.read("libtally.dylib")));
    check();
    relink(&folder, &levels, &platform, check);

    for file in ["libown.dylib", "own.a", "own.o"] {
        folder.netkiln(&format!("build own.kiln --target {levels} -o {file}"));
        if file != "libown.dylib" {
            link(
                &folder,
                &platform,
                &format!("-u _own_run -U _netkiln_extern_Triple {file} -o libown.dylib"),
            );
        }
        let script = format!(
            "{compiler} -DMACHO own_caller.c -rdynamic -pthread -ldl -o own; {runner} ./own"
        );
        assert_eq!(folder.shell(&script), "ok", "{file}");
    }
}

#[test]
fn x86_files_link_and_run() {
    check_macos("x86_64-apple-darwin", "x86_64", "cc", "");
}

#[test]
fn arm_files_link_and_run() {
    check_macos("aarch64-apple-darwin", "arm64", ARM_GCC, QEMU);
}

#[test]
fn i8mm_is_used_only_where_the_system_says_so() {
    let folder = folder();
    build(&folder, "aarch64-apple-darwin --cpu armv8.2-a+i8mm", "lib*.dylib");
    folder.shell(&format!("{ARM_GCC} -DMACHO caller.c -pthread -ldl -o caller"));
    let [without, with] = ["cortex-a76", "max"]
        .map(|cpu| folder.shell(&format!("{QEMU} -cpu {cpu} ./caller 2>&1 || true")));
    assert!(without.contains("digits_init(") && with == "ok", "{without} {with}");
}

/// macOS leaves AVX-512's bits of XCR0 clear until a thread first uses those registers. No emulator
/// here does that, so this reads the mask that init tests.
#[test]
fn avx512_does_not_wait_for_its_bits_of_xcr0() {
    let folder = folder();
    for (triple, mask) in [("x86_64-apple-darwin", "$0x6,"), ("x86_64-unknown-linux-gnu", "$0xe6,")]
    {
        folder.netkiln(&format!("build digits.onnx --target {triple} --cpu x86-64-v4 -o d.o"));
        let check = folder.shell("llvm-objdump-19 -d d.o | grep -A2 xgetbv | grep -E 'and|cmp'");
        assert!(check.lines().all(|line| line.contains(mask)), "{triple}: {check}");
    }
}

#[test]
fn ios_files_link_and_run() {
    let folder = folder();
    // For the headers.
    build(&folder, "aarch64-apple-ios", "*.o");
    folder.shell(&format!("{ARM_GCC} -DMACHO caller.c -pthread -ldl -o caller"));
    relink(&folder, "aarch64-apple-ios", "-arch arm64 -platform_version ios 12.0 12.0", || {
        assert_mentions(
            &folder.shell("llvm-objdump-19 --macho --exports-trie libtally.dylib"),
            &["_tally_run"],
        );
        assert_eq!(folder.shell(&format!("{QEMU} ./caller")), "ok");
    });
}

#[test]
fn the_last_unwind_state_of_each_function_is_that_of_its_body() {
    let folder = folder();
    for (triple, base) in
        [("x86_64-apple-darwin", "CFA=reg6+16"), ("aarch64-apple-darwin", "CFA=reg29+16")]
    {
        folder.netkiln(&format!("build tally.kiln --target {triple} -o tally.o"));
        let dump = folder
            .shell("llvm-dwarfdump-19 --eh-frame tally.o")
            .replace("RBP", "reg6")
            .replace("W29", "reg29");
        let functions: Vec<&str> = dump.split(" FDE ").skip(1).collect();
        assert!(functions.len() > 10, "{dump}");
        for function in functions {
            assert_mentions(function.lines().rfind(|line| line.contains("CFA=")).unwrap(), &[base]);
        }
    }
}

#[test]
fn files_for_the_simulator_say_so_and_link_and_run() {
    let folder = folder();
    let platform = |architecture: &str| {
        format!("-arch {architecture} -platform_version ios-simulator 14.0 14.0")
    };
    for (triple, architecture, compiler, runner) in [
        ("aarch64-apple-ios-sim", "arm64", ARM_GCC, QEMU),
        ("x86_64-apple-ios", "x86_64", "cc", ""),
    ] {
        build(&folder, triple, "*.o");
        // Apple's linker refuses any other platform here, though LLVM's does not.
        assert_mentions(
            &folder.shell("llvm-objdump-19 --macho --private-headers tally.o"),
            &["platform iossimulator"],
        );
        folder.shell(&format!("{compiler} -DMACHO caller.c -pthread -ldl -o caller"));
        let check = || assert_eq!(folder.shell(&format!("{runner} ./caller")), "ok");
        relink(&folder, triple, &platform(architecture), check);
        folder.shell(&format!("cp tally.a {architecture}.a"));
    }
    // An XCFramework has one library for both of the simulator's architectures.
    folder.shell("llvm-lipo-19 -create arm64.a x86_64.a -output both.a");
    for architecture in ["arm64", "x86_64"] {
        link(&folder, &platform(architecture), "-u _tally_run both.a -o both.dylib");
    }
}
