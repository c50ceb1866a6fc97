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

fn copy_third_release(folder: &Folder, names: &[&str]) {
    for name in names {
        let stored = repository().join("tests/third-release").join(name);
        folder.write(name, std::fs::read(stored).unwrap());
    }
}

/// It picks a row of blocks in each of GGUF's formats. The `gguf` package gave the answers.
#[test]
fn blocks_in_a_kiln_file_of_version_3_still_decode() {
    let folder = Folder::new();
    copy_third_release(&folder, &["blocks.kiln", "row.npy", "rows.npz"]);
    let report = folder
        .netkiln("verify blocks.kiln --input row=row.npy --expected rows.npz --tolerance 1e-6");
    assert_eq!(report.matches(" ok").count(), 15, "{report}");
}

/// The decoder has products of blocks and attention in a window, and its state was saved after the
/// tokens 3, 14, 1 and 5. The log's cache has no bound, and holds 1, 2, 3 and 10, 20, 30.
#[test]
fn a_decoder_of_version_3_and_saved_caches_still_serve() {
    let folder = Folder::new();
    copy_third_release(&folder, &["decoder.kiln", "log.kiln"]);
    folder.netkiln("build decoder.kiln -o libdecoder.a");
    folder.netkiln("build log.kiln -o liblog.a");
    copy_third_release(&folder, &["decoder.h", "decoder.state", "log.h", "log.state"]);
    folder.write("caller.c", include_str!("../c/stored_caches.c"));
    assert_eq!(
        folder.shell("cc caller.c libdecoder.a liblog.a -pthread -lm -o caller; ./caller"),
        "106 260"
    );
}
