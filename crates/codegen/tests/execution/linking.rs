//! Our files among the system's tools: its C compiler, linker, loader, unwinder and `strip`.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use netkiln_kernel::{Architecture, Features, Machine, Program};
use netkiln_link::{Error, Kind, Output};
use netkiln_module::{Blob, Module};

use crate::emulator::{ARM64_COMPILER, ARM64_EMULATOR, shell};
use crate::harness::{compile, instruction_sets, link, machine};

const MODEL: &str = r#"
    import @pthread_self() -> index
    import @pthread_cond_signal(index) -> i32
    import @sched_yield() -> i32
    data @table = "\05"
    func @inner(%callback: index) {
      %frame: index = stack 10000
      store.f32 %frame, 1.5:vf32
      %depth: i32 = call_indirect %callback
      yield %depth
    }
    export func @NAME_run(%callback: index) {
      %thread: index = call @pthread_self
      %status: i32 = call @sched_yield
      %weights: index = address weights
      %table: index = address @table
      %weight: i32 = load.u8 %weights[9000]
      %entry: i32 = load.u8 %table
      %found: i32 = call @inner, %callback
      %product: i32 = mul %weight, %entry
      %sum: i32 = add %product, %found
      yield %sum
    }"#;

/// `unwinds` gives 1 if the unwinder gets through a model's frames to the function that called it.
const HOST: &str = r#"
    #include <execinfo.h>
    #include <stdio.h>
    int first_run(int (*)(void)), second_run(int (*)(void));
    static void *above_main;
    static int unwinds(void) {
        void *frames[16];
        return backtrace(frames, 16) > 4 && frames[4] == above_main;
    }
    int main(void) {
        above_main = __builtin_return_address(0);
        int first = first_run(unwinds), second = second_run(unwinds);
        printf("%d %d", first, second);
    }"#;

fn model(machine: &Machine, name: &str, weight: u8) -> Module {
    let program = Program {
        lanes: machine.lanes,
        ..netkiln_kernel::parse(&MODEL.replace("NAME", name)).unwrap()
    };
    Module { weights: Some(Arc::new(vec![weight; 9001])), ..compile(&program, machine) }
}

fn run(folder: &Path, command: &str) -> String {
    String::from_utf8(shell(folder, command)).unwrap()
}

#[test]
fn two_models_link_into_one_program() {
    for machine in instruction_sets().iter().filter(|machine| !machine.has(Features::AVX512)) {
        let (cc, emulator) = if machine.architecture == Architecture::Arm64 {
            (ARM64_COMPILER, ARM64_EMULATOR)
        } else {
            ("cc", "")
        };
        let host = format!("LD_LIBRARY_PATH=. {emulator} ./host");
        for (kind, extension) in [(Kind::Shared, "so"), (Kind::Object, "o"), (Kind::Archive, "a")] {
            let folder = tempfile::tempdir().unwrap();
            let folder = folder.path();
            for (name, weight) in [("first", 2), ("second", 4)] {
                let file = format!("{name}.{extension}");
                fs::write(
                    folder.join(&file),
                    link(
                        &model(machine, name, weight),
                        &Output { kind, soname: Some(file), ..Output::default() },
                    ),
                )
                .unwrap();
            }
            fs::write(folder.join("host.c"), HOST).unwrap();
            run(
                folder,
                &format!(
                    "{cc} -pthread -pie -fPIE host.c first.{extension} second.{extension} -o host"
                ),
            );
            assert_eq!(run(folder, &host), "11 21", "{kind:?}");
            if kind == Kind::Shared {
                assert_eq!(
                    run(
                        folder,
                        &format!("$({cc} -print-prog-name=strip) first.so second.so && {host}")
                    ),
                    "11 21"
                );
            }
        }
    }
}

#[test]
fn a_shared_library_is_hardened_and_needs_only_old_glibc() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("model.so"),
        link(&model(&machine(), "model", 1), &Output::default()),
    )
    .unwrap();
    let report = run(folder.path(), "readelf --wide --all --debug-dump=frames model.so");
    let lines = |word: &str| {
        report.lines().filter(|line| line.contains(word)).collect::<Vec<_>>().join("\n")
    };
    assert_eq!(
        lines("(NEEDED)").split(['[', ']']).skip(1).step_by(2).collect::<Vec<_>>(),
        ["libc.so.6", "libpthread.so.0"]
    );
    assert!(
        lines("GNU_STACK").contains(" RW ")
            && lines("RWE").is_empty()
            && lines("TEXTREL").is_empty()
    );
    assert!(
        report.contains("pthread_self@GLIBC_2.2.5")
            && report.contains("pthread_cond_signal@GLIBC_2.3.2")
    );
    assert!(lines(" inner").contains("LOCAL") && !lines("GNU_RELRO").is_empty());
}

#[test]
fn faulty_modules_are_refused() {
    struct Short;
    impl Blob for Short {
        fn size(&self) -> u64 {
            2
        }

        fn write_to(&self, out: &mut dyn io::Write) -> io::Result<()> {
            out.write_all(&[0])
        }
    }
    let write = |module: &Module| netkiln_link::write(module, &Output::default(), &mut io::sink());
    let mut module = Module { weights: Some(Arc::new(Short)), ..model(&machine(), "model", 1) };
    assert!(matches!(write(&module), Err(Error::WeightsSize { promised: 2, written: 1 })));
    module.functions[0] = module.functions[1].clone();
    assert!(matches!(write(&module), Err(Error::DuplicateExport(_))));
    module.functions[0].name.push('\0');
    assert!(matches!(write(&module), Err(Error::Name(_))));
}
