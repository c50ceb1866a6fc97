//! Files that earlier releases wrote, which every later one must open. They are never written
//! again.

use crate::support::{Folder, assert_mentions, repository};

#[test]
fn kiln_files_of_the_first_release_still_run() {
    let folder = Folder::new();
    let stored =
        |name: &str| repository().join("tests/first-release").join(name).display().to_string();
    for name in ["digits.kiln", "digits-int4.kiln"] {
        folder.write("model.kiln", std::fs::read(stored(name)).unwrap());
        let report: serde_json::Value =
            folder.netkiln("run model.kiln --input image=sample.npy --json").parse().unwrap();
        assert!(report["outputs"][0]["values"][7].as_f64().unwrap() > 0.9, "{name}");
    }
    folder.write("model.kiln", std::fs::read(stored("lstm.kiln")).unwrap());
    assert_mentions(&folder.netkiln("verify model.kiln"), &["ok"]);
}

/// The state was saved after one call with the second row. The caller is compiled with the header
/// of that release.
#[test]
fn weights_saved_variables_and_a_header_of_the_first_release_still_serve() {
    let folder = Folder::new();
    let copy = |name: &str| {
        folder.write(
            name,
            std::fs::read(repository().join("tests/first-release").join(name)).unwrap(),
        )
    };
    copy("table.kiln");
    folder.netkiln("build table.kiln -o libtable.so --weights-file");
    ["table.weights", "table.state", "table.h"].into_iter().for_each(copy);
    folder.write("caller.c", include_str!("../c/stored.c"));
    assert_eq!(
        folder.shell("cc caller.c libtable.so -Wl,-rpath,. -o caller; ./caller"),
        "140 242 344"
    );
}

/// It has all that version 2 brought: a dimension with no bound, encoded weights and trees.
#[test]
fn a_kiln_file_of_version_2_still_runs() {
    let folder = Folder::new();
    for name in ["mixed.kiln", "x.npy"] {
        let stored = repository().join("tests/second-release").join(name);
        folder.write(name, std::fs::read(stored).unwrap());
    }
    let report: serde_json::Value =
        folder.netkiln("run mixed.kiln --input x=x.npy --json").parse().unwrap();
    // ONNX Runtime gives the same for the model that it was made from.
    assert_eq!(report["outputs"][0]["values"], serde_json::json!([910.0, 1129.0, 742.5, 2141.0]));
}
