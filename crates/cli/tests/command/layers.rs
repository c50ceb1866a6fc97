//! Each crate uses only the crates that `docs/architecture.md` says it does, and its own modules go
//! in no circle.

mod modules;

use std::collections::{BTreeMap, BTreeSet};

use self::modules::Crate;
use crate::support::repository;

#[test]
fn crates_depend_as_the_architecture_says() {
    let page = std::fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let quoted =
        |cell: &str| cell.split('`').skip(1).step_by(2).map(str::to_owned).collect::<BTreeSet<_>>();
    let table = page
        .lines()
        .skip_while(|line| !line.starts_with("| Crate"))
        .skip(2)
        .take_while(|line| line.starts_with('|'));
    let cells = table.map(|row| row.split('|').collect::<Vec<_>>());
    let stated: BTreeMap<String, _> = cells
        .map(|cells| (cells[1].trim().trim_matches('`').to_owned(), quoted(cells[3])))
        .collect();

    let mut cargo = std::process::Command::new(env!("CARGO"));
    let metadata = cargo
        .args(["metadata", "--no-deps", "--format-version=1"])
        .current_dir(repository())
        .output()
        .unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(&metadata.stdout).unwrap();
    let short =
        |name: &serde_json::Value| name.as_str().unwrap().trim_start_matches("netkiln-").to_owned();
    let uses = |package: &serde_json::Value| {
        let own = package["dependencies"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|used| used["kind"].is_null() && !used["path"].is_null());
        (short(&package["name"]), own.map(|used| short(&used["name"])).collect())
    };
    assert_eq!(
        metadata["packages"].as_array().unwrap().iter().map(uses).collect::<BTreeMap<_, _>>(),
        stated
    );
}

#[test]
fn the_command_and_the_bindings_use_nothing_of_the_deprecated_module() {
    for name in ["cli", "python"] {
        let users = Crate::read(&repository().join("crates").join(name).join("src"))
            .modules_that_name("unstable");
        assert!(users.is_empty(), "in {name}: {users:?}");
    }
}

#[test]
fn no_crate_has_a_circle_among_its_modules() {
    let mut report = String::new();
    for folder in std::fs::read_dir(repository().join("crates")).unwrap().map(Result::unwrap) {
        for circle in Crate::read(&folder.path().join("src")).circles() {
            report += &format!("in {}:\n  {}\n", folder.file_name().display(), circle.join("\n  "));
        }
    }
    assert!(report.is_empty(), "modules go in a circle\n{report}");
}

/// The circles of a crate in which `low` holds `code`, and `high` names `low`.
fn circles_with(code: &str) -> Vec<Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("high")).unwrap();
    let high = "mod inner; pub use inner::Thing; pub struct Own(crate::low::Part); \
        #[macro_export] macro_rules! m {}";
    for (file, text) in [
        ("lib.rs", "mod high; mod low; pub use high::Thing as Renamed; pub struct Error;"),
        ("high/mod.rs", high),
        ("high/inner.rs", "pub struct Thing(super::Own);"),
        ("low.rs", &format!("pub struct Part; {code}")),
    ] {
        std::fs::write(folder.path().join(file), text).unwrap();
    }
    Crate::read(folder.path()).circles().into_iter().collect()
}

#[test]
fn a_circle_is_found_however_it_is_spelled() {
    let closing =
        ["high names crate::low::Part, of low", "low names crate::Renamed, of high::inner"];
    assert_eq!(circles_with("use crate::Renamed;"), [closing]);
    for code in [
        "use super::high::{self, Own};",
        "fn f() { crate::high::Thing::new(); }",
        "fn f() { println!(\"{}\", crate::Renamed::NAME); }",
        "fn f() { crate::m!(); }",
        "use crate::*; fn f(_: Renamed) {}",
        "mod deep { type T = super::super::Renamed; }",
        "mod a { use super::b::B; pub struct A; } mod b { use super::a::A; pub struct B; }",
    ] {
        assert_eq!(circles_with(code).len(), 1, "{code}");
    }
}

#[test]
fn parents_and_unit_tests_make_no_circle() {
    for code in [
        "use crate::Error;",
        "mod a { use super::Part; } use a::*;",
        "#[cfg(test)] mod t { use crate::high; }",
    ] {
        assert_eq!(circles_with(code), Vec::<Vec<String>>::new(), "{code}");
    }
}
