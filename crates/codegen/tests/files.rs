//! Compiles each file in `files/`, and matches the listing against the file's `check:` comments.

use std::fs;

use filecheck::{CheckerBuilder, NO_VARIABLES};
use netkiln_kernel::{Isa, Machine, System};

#[test]
fn listings_match() {
    let mut failures = Vec::new();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/files")).unwrap() {
        let path = entry.unwrap().path();
        let text = fs::read_to_string(&path).unwrap();
        let program = netkiln_kernel::parse(&text).unwrap();
        let module = netkiln_codegen::compile(&program, &Machine::new(Isa::X86V3, System::Linux)).unwrap();
        let checker = CheckerBuilder::new().text(&text).unwrap().finish();
        assert!(!checker.is_empty(), "{} checks nothing", path.display());
        let (matches, explanation) = checker.explain(&netkiln_codegen::disassemble(&module), NO_VARIABLES).unwrap();
        if !matches {
            failures.push(format!("{}:\n{explanation}", path.display()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
