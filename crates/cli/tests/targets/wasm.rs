//! WebAssembly, in Node.

use crate::tools::{build, folder, have};

#[test]
fn modules_run_in_node() {
    if !have(&["node"]) {
        return;
    }
    let folder = folder();
    build(&folder, "wasm32-unknown-unknown", "*.wasm");
    folder.write("package.json", r#"{"type": "module"}"#);
    assert_eq!(folder.shell("node caller.mjs"), "ok");
}
