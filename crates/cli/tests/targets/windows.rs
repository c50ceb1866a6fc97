//! Windows, under Wine.

use crate::tools::{build, every_level, folder};

const GCC: &str = "x86_64-w64-mingw32-gcc";

#[test]
fn each_kind_of_file_links_and_runs() {
    let (folder, triple) = (folder(), "x86_64-pc-windows-msvc");
    let prefix = concat!(env!("CARGO_TARGET_TMPDIR"), "/wine");
    let wine = format!("export WINEPREFIX='{prefix}' WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml=");
    let run = || folder.shell(&format!("{wine}; wine caller.exe > printed 2> /dev/null || :; cat printed"));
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

    // A linker that follows Microsoft's takes the import libraries, and makes DLLs of the static ones.
    let link = format!("lld-link-19 /dll /noentry /machine:x64 /WX $({GCC} -print-file-name=libkernel32.a)");
    folder.shell(&format!("{link} /out:user.dll /export:digits_run /export:tally_run digits.dll.lib tally.dll.lib"));
    for name in ["digits", "tally"] {
        let used = ["context_size", "init", "init_with", "run", "error_node", "close"];
        let exports = used.map(|suffix| format!("/export:{name}_{suffix}")).join(" ");
        folder.shell(&format!("{link} /out:{name}.dll /implib:unused.lib {exports} {name}.lib"));
    }
    assert_eq!(run(), "ok");
    folder.write("triple.c", "int netkiln_extern_Triple(void *call) { return 0; }");
    folder.shell(&format!("{GCC} -c triple.c; {link} /out:own.dll /export:own_run own.lib triple.o"));
    folder.shell(&format!("{wine}; wineserver -w"));
}
