//! Compiles each file under `files/`, and matches the listing against the file's `check:` comments.

use std::fs;

use filecheck::{CheckerBuilder, NO_VARIABLES};
use netkiln_kernel::{Architecture, Features, Machine, Program, System};

/// Each folder, and the machine that its files are compiled for.
const FOLDERS: [(&str, Architecture, Features, System); 7] = [
    ("x86", Architecture::X86, Features::empty(), System::Linux),
    ("x86-vnni", Architecture::X86, Features::AVX_VNNI, System::Linux),
    ("x86-avx512", Architecture::X86, Features::AVX512, System::Linux),
    ("x86-apple", Architecture::X86, Features::AVX512, System::Apple),
    ("x86-windows", Architecture::X86, Features::empty(), System::Windows),
    ("arm64", Architecture::Arm64, Features::DOTPROD.union(Features::I8MM), System::Linux),
    ("arm64-apple", Architecture::Arm64, Features::empty(), System::Apple),
];

#[test]
fn listings_match() {
    let mut failures = Vec::new();
    for (folder, architecture, features, system) in FOLDERS {
        let machine = Machine::new(architecture, features, system);
        for entry in
            fs::read_dir(format!("{}/tests/files/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap()
        {
            let path = entry.unwrap().path();
            let text = fs::read_to_string(&path).unwrap();
            let program = Program { lanes: machine.lanes, ..netkiln_kernel::parse(&text).unwrap() };
            let listing = netkiln_codegen::disassemble(
                &netkiln_codegen::compile(&program, &machine).unwrap(),
            );
            let checker = CheckerBuilder::new().text(&text).unwrap().finish();
            assert!(!checker.is_empty(), "{} checks nothing", path.display());
            let (matches, explanation) = checker.explain(&listing, NO_VARIABLES).unwrap();
            if !matches {
                failures.push(format!("{}:\n{explanation}", path.display()));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
