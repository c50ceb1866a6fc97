//! WebAssembly in Chromium.

use crate::support::{Folder, assert_mentions, repository};
use crate::tools::{folder, installed};
use crate::wasm::{ON_THREADS, THREADED};

const SHOW: &str = "import { report } from './threaded.mjs';
    report().catch(String).then((text) => (document.querySelector('output').textContent = text));";

fn page(script: &str) -> String {
    format!("<output></output><script type=module src={script}></script>")
}

fn threaded() -> Folder {
    let folder = folder();
    folder.netkiln(&format!("build tally.kiln {THREADED} --cpu relaxed-simd -o tally.wasm"));
    folder.write("show.js", SHOW);
    folder.write("index.html", page("./show.js"));
    folder
}

#[test]
#[ignore = "it needs Chromium; `scripts/test --all` runs it"]
fn the_example_page_reads_digits_and_says_why_it_cannot_start() {
    let (folder, example) = (folder(), repository().join("examples/web"));
    folder.shell(&format!(
        "mkdir whole && cd '{}' && cp index.html main.js ink.js $OLDPWD/whole",
        example.display()
    ));
    folder.netkiln(
        "build digits.onnx --dim batch=1 --target wasm32-unknown-unknown -o whole/digits.wasm",
    );
    folder.shell(
        "for copy in no-module short-module no-script short-script; do cp -r whole $copy; done
        rm no-module/digits.wasm no-script/digits.js
        truncate -s 999 short-module/digits.wasm short-script/digits.js",
    );
    folder.write("index.html", page("drawing.mjs"));
    let said = [
        "width 328\nat first: There is no digit yet\nmisread: []\ncleared: There is no digit yet",
        "no-module: The page cannot start: cannot fetch",
        "digits.wasm is damaged or cut short",
        "no-script: The page cannot start",
        "short-script: The page cannot start",
    ];
    assert_mentions(&folder.shell("node browser.mjs"), &said);
}

#[test]
#[ignore = "it needs Chromium; `scripts/test --all` runs it"]
fn a_page_has_threads_if_it_is_isolated_and_says_so_if_not() {
    let folder = threaded();
    assert_mentions(&folder.shell("node browser.mjs --isolated"), &[ON_THREADS]);
    assert_mentions(
        &folder.shell("node browser.mjs"),
        &["threads 1, right true, total 280,386,492", "the page is not cross-origin isolated"],
    );
}

#[test]
#[ignore = "it needs Chromium; `scripts/test --all` runs it"]
fn a_worker_loads_a_module() {
    let folder = threaded();
    folder.write(
        "worker.js",
        "import { report } from './threaded.mjs'; postMessage(await report());",
    );
    folder.write(
        "show.js",
        "new Worker('worker.js', { type: 'module' }).onmessage =
            ({ data }) => (document.querySelector('output').textContent = data);",
    );
    assert_mentions(&folder.shell("node browser.mjs --isolated"), &[ON_THREADS]);
}

#[test]
#[ignore = "it needs Chromium and the bundlers; `scripts/test --all` runs it"]
fn bundlers_take_the_loader_as_it_is() {
    let tool = |name: &str| format!("'{}'", installed(&format!("node_modules/.bin/{name}")));
    let commands = [
        format!("{} build --logLevel warn", tool("vite")),
        format!(
            "{} ./show.js --mode production --output-filename show.js --no-performance \
             --stats none --fail-on-warnings && cp index.html dist",
            tool("webpack")
        ),
        // It leaves a URL as it is, so the files must lie beside the bundle.
        format!(
            "{} show.js --bundle --minify --format=esm --outdir=dist --log-level=warning \
             && cp index.html tally.wasm tally.weights dist",
            tool("esbuild")
        ),
    ];
    for command in commands {
        let folder = threaded();
        assert_eq!(folder.shell(&format!("({command}) 2>&1")), "", "{command}");
        assert_mentions(&folder.shell("cd dist && node ../browser.mjs --isolated"), &[ON_THREADS]);
    }
}
