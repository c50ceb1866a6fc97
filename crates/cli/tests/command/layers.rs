//! Each crate uses only the crates that `docs/architecture.md` says it does.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::repository;

#[test]
fn crates_depend_as_the_architecture_says() {
    let page = std::fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let quoted = |cell: &str| cell.split('`').skip(1).step_by(2).map(str::to_owned).collect::<BTreeSet<_>>();
    let table =
        page.lines().skip_while(|line| !line.starts_with("| Crate")).skip(2).take_while(|line| line.starts_with('|'));
    let cells = table.map(|row| row.split('|').collect::<Vec<_>>());
    let stated: BTreeMap<String, _> =
        cells.map(|cells| (cells[1].trim().trim_matches('`').to_owned(), quoted(cells[3]))).collect();

    let mut cargo = std::process::Command::new(env!("CARGO"));
    let metadata =
        cargo.args(["metadata", "--no-deps", "--format-version=1"]).current_dir(repository()).output().unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(&metadata.stdout).unwrap();
    let short = |name: &serde_json::Value| name.as_str().unwrap().trim_start_matches("netkiln-").to_owned();
    let uses = |package: &serde_json::Value| {
        let own = package["dependencies"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|used| used["kind"].is_null() && !used["path"].is_null());
        (short(&package["name"]), own.map(|used| short(&used["name"])).collect())
    };
    assert_eq!(metadata["packages"].as_array().unwrap().iter().map(uses).collect::<BTreeMap<_, _>>(), stated);
}
