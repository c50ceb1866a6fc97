//! Windows, under Wine.

use crate::support::{assert_mentions, lavapipe};
use crate::tools::{build, every_level, folder};

const GCC: &str = "x86_64-w64-mingw32-gcc";

/// The command that gives Wine a folder of this name.
fn settings(name: &str) -> String {
    let prefix = format!("{}/{name}", env!("CARGO_TARGET_TMPDIR"));
    format!("export WINEPREFIX='{prefix}' WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml=")
}

#[test]
#[ignore = "Wine passes Vulkan on only under an X server; `scripts/test --all` runs it"]
fn a_library_finds_the_systems_vulkan() {
    let folder = folder().with(lavapipe().expect("`scripts/test --all` installs lavapipe"));
    build(&folder, "x86_64-pc-windows-msvc --device gpu --pin *=gpu", "*.dll");
    folder.shell(&format!("{GCC} gpu_caller.c digits.dll.lib tally.dll.lib -o caller.exe"));
    let run = "xvfb-run -a sh -c 'wine caller.exe > printed; wineserver -w' > /dev/null 2>&1";
    let printed = folder.shell(&format!("{}; {run}; cat printed", settings("wine-gpu")));
    assert_mentions(&printed, &["software: llvmpipe"]);
}

#[test]
fn each_kind_of_file_links_and_runs() {
    let (folder, triple) = (folder(), "x86_64-pc-windows-msvc");
    let wine = settings("wine");
    let run = || {
        folder.shell(&format!("{wine}; wine caller.exe > printed 2> /dev/null || :; cat printed"))
    };
    let levels = every_level(triple);
    for file in ["own.lib", "own.obj"] {
        folder.netkiln(&format!("build own.kiln --target {levels} -o {file}"));
        folder.shell(&format!("{GCC} own_caller.c {file} -o caller.exe"));
        assert_eq!(run(), "ok", "{file}");
    }
    for target in [triple, &levels] {
        build(&folder, target, "*.dll");
        let [archives, objects] = ["*.lib", "*.obj"].map(|pattern| build(&folder, target, pattern));
        for files in [&archives, &objects, "digits.dll.lib tally.dll.lib"] {
            folder.shell(&format!("{GCC} caller.c {files} -o caller.exe"));
            assert_eq!(run(), "ok", "{files} for {target}");
        }
    }

    build(&folder, &format!("{triple} -g"), "*.dll");
    assert_eq!(run(), "ok", "with DWARF");

    // A linker that follows Microsoft's takes the import libraries, and makes DLLs of the static
    // ones.
    let link = format!(
        "lld-link-19 /dll /noentry /machine:x64 /WX $({GCC} -print-file-name=libkernel32.a)"
    );
    folder.shell(&format!(
        "{link} /out:user.dll /export:digits_run /export:tally_run digits.dll.lib tally.dll.lib"
    ));
    for name in ["digits", "tally"] {
        let used = ["context_size", "init", "init_with", "run", "error_node", "close"];
        let exports = used.map(|suffix| format!("/export:{name}_{suffix}")).join(" ");
        folder.shell(&format!("{link} /out:{name}.dll /implib:unused.lib {exports} {name}.lib"));
    }
    assert_eq!(run(), "ok");
    folder.write("triple.c", "int netkiln_extern_Triple(void *call) { return 0; }");
    folder
        .shell(&format!("{GCC} -c triple.c; {link} /out:own.dll /export:own_run own.lib triple.o"));
    folder.shell(&format!("{wine}; wineserver -w"));
}

/// What a C runtime defines, so that the linker has a place to list the targets.
const LOAD_CONFIGURATION: &str = r#"
    .section .rdata, "dr"
    .globl _load_config_used
    .p2align 3
_load_config_used:
    .long 256
    .fill 124, 1, 0
    .quad __guard_fids_table, __guard_fids_count
    .long __guard_flags
    .fill 128, 1, 0
"#;

#[test]
fn control_flow_guard_lists_the_functions_that_the_system_or_a_host_calls() {
    let folder = folder();
    folder.write("configuration.s", LOAD_CONFIGURATION);
    folder.shell(&format!("{GCC} -c configuration.s"));
    for file in ["tally.obj", "tally.lib"] {
        folder.netkiln(&format!("build tally.kiln --target x86_64-pc-windows-msvc -o {file}"));
        let flags = "/dll /noentry /machine:x64 /guard:cf /debug:symtab /export:tally_init_with \
            /out:guarded.dll";
        folder.shell(&format!(
            "lld-link-19 {flags} {file} configuration.o $({GCC} -print-file-name=libkernel32.a)"
        ));
        let targets = folder.shell("llvm-readobj-19 --coff-load-config guarded.dll").to_lowercase();
        for (name, is_target) in
            [("pool_worker", true), ("pool_host_task", true), ("pool_run", false)]
        {
            for line in folder.shell(&format!("llvm-nm-19 guarded.dll | grep '{name}$'")).lines() {
                let address = line.split(' ').next().unwrap().trim_start_matches('0');
                assert_eq!(
                    targets.contains(&format!("0x{address}\n")),
                    is_target,
                    "{line} in {file}: {targets}"
                );
            }
        }
    }
}
