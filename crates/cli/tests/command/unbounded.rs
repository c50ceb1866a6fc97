//! Dimensions without bounds, from each language that the command writes for.

use crate::support::{Folder, assert_mentions, repository};

/// `tally.kiln` with no bound.
fn folder() -> Folder {
    let folder = Folder::new();
    folder.write(
        "tally.kiln",
        include_str!("../c/tally.kiln").replace("kiln 1", "kiln 2").replace("max=300", "typical=4"),
    );
    folder
}

#[test]
fn a_c_caller_names_the_largest_sizes() {
    let folder = folder();
    folder.write("caller.c", include_str!("../c/unbounded.c"));
    folder.netkiln("build tally.kiln -o libtally.so");
    folder.netkiln("build digits.onnx --dim batch=2..9 -o libdigits.so");
    let printed = folder.shell(
        "cc -Wall -Werror caller.c libtally.so libdigits.so -Wl,-rpath,. -o caller; ./caller",
    );
    assert_eq!(printed, "all hold\n");
}

const CPP_CALLER: &str = r#"
#include <cstdio>
#include "old.h"
#include "tally.hpp"
int main() {
  netkiln::tally_model model(2);
  float total[3];
  for (int64_t n : {1, 700, 2}) {
    std::vector<int64_t> ids(n, 1);
    std::vector<float> wide(n * model.output_bound({n}, 0)[1]);
    model.run(ids.data(), wide.data(), total, n);
    std::printf("%g %g, ", total[0], wide.back());
  }
}"#;

#[test]
fn the_cpp_class_grows_and_keeps_its_variables_even_after_a_header_of_the_first_release() {
    let folder = folder();
    folder.write("old.h", std::fs::read(repository().join("tests/first-release/table.h")).unwrap());
    folder.write("caller.cpp", CPP_CALLER);
    folder.netkiln("build tally.kiln -o libtally.a");
    let printed = folder.shell(
        "c++ -std=c++17 -O2 -Wall -Werror caller.cpp libtally.a -pthread -o caller; ./caller",
    );
    assert_eq!(printed, "110 33, 7110 33, 7130 33, ");
}

const SCRIPT: &str = r#"
import { load } from "./tally.js";
const model = await load();
for (const n of [1, 700, 2]) {
  const { total, wide } = model.run({ ids: new BigInt64Array(n).fill(1n) }, { n });
  console.log(total.data[0], wide.shape[0], wide.data.at(-1));
}"#;

#[test]
fn the_script_grows_and_keeps_its_variables() {
    let folder = folder();
    folder.write("package.json", r#"{"type": "module"}"#);
    folder.write("caller.js", SCRIPT);
    folder.netkiln("build tally.kiln --target wasm32-unknown-unknown -o tally.wasm");
    assert_eq!(folder.shell("node caller.js"), "110 1 33\n7110 700 33\n7130 2 33\n");
}

#[test]
fn a_file_with_a_free_batch_builds_and_is_reported_as_it_is() {
    let folder = Folder::new();
    folder.netkiln("build digits.onnx -o libdigits.so");
    assert_mentions(&String::from_utf8(folder.read("digits.h")).unwrap(), &["with no bound"]);
    let report: serde_json::Value = folder.netkiln("inspect digits.onnx --json").parse().unwrap();
    assert_eq!(report["open_dims"][0], "batch");
}

/// What `--state` makes of a cache with a free batch and length, neither with a bound.
fn with_growing_cache() -> Folder {
    let folder = Folder::new();
    folder.write("log.kiln", include_str!("../c/growing.kiln"));
    folder
}

#[test]
fn a_c_caller_names_the_room_of_a_cache() {
    let folder = with_growing_cache();
    folder.write("caller.c", include_str!("../c/growing.c"));
    for (file, flags) in [("liblog.a", "-pthread"), ("log.c", "-lm")] {
        folder.netkiln(&format!("build log.kiln -o {file}"));
        assert_eq!(
            folder.shell(&format!("cc caller.c {file} {flags} -o caller; ./caller")),
            "all hold\n"
        );
    }
}

const GROWING_CPP: &str = r#"
#include <cstdio>
#include "log.hpp"
int main() {
  netkiln::log_model model;
  float x[] = {1, 2}, total[2];
  for (int64_t past = 0; past < 300; past++) model.run(x, total, 2, past);
  std::printf("%g %g", total[0], total[1]);
}"#;

const GROWING_SCRIPT: &str = r#"
import { load } from "./log.js";
const model = await load();
const x = Float32Array.of(1, 2);
for (let past = 0; past < 299; past++) model.run({ x }, { batch: 2, "past.max": past });
console.log(...model.run({ x }, { batch: 2, "past.max": 100000 }).total.data);"#;

#[test]
fn the_wrappers_carry_a_cache_into_a_larger_context() {
    let folder = with_growing_cache();
    folder.write("package.json", r#"{"type": "module"}"#);
    folder.write("caller.cpp", GROWING_CPP);
    folder.write("caller.js", GROWING_SCRIPT);
    folder.netkiln("build log.kiln -o liblog.a");
    folder.netkiln("build log.kiln --target wasm32-unknown-unknown -o log.wasm");
    assert_eq!(folder.shell("c++ caller.cpp liblog.a -pthread -o caller; ./caller"), "300 600");
    assert_eq!(folder.shell("node caller.js"), "300 600\n");
}
