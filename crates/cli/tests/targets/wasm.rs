//! WebAssembly, in Node and in a browser.

use crate::support::{Folder, assert_mentions, repository};
use crate::tools::{build, folder, installed, probabilities};

/// Its second input has an extent of each kind that an expression can have.
const SIZED: &str = r#"kiln 1
dim n min=1 max=9
dim "row count" min=1 max=9
input %x "x": f32[n,"row count"]
input %y "y": f32[2*n*"row count" - 1,floordiv(n + 1, 2) + max(n, 3) - min(n, 2)]
%negated = neg %y
output "negated" = %negated
"#;

fn modules() -> Folder {
    let folder = folder();
    build(&folder, "wasm32-unknown-unknown", "*.wasm");
    folder.write("package.json", r#"{"type": "module"}"#);
    folder
}

#[test]
fn modules_run_in_node() {
    let folder = modules();
    folder.write("sized.kiln", SIZED);
    folder.netkiln("build sized.kiln --target wasm32-unknown-unknown -o sized.wasm");
    assert_eq!(folder.shell("node caller.mjs"), "ok");
}

/// What `script` prints, given the `model` whose statements these are.
fn printed(statements: &str, script: &str) -> String {
    let folder = Folder::new();
    folder.write("model.kiln", format!("kiln 1\n{statements}"));
    folder.netkiln("build model.kiln --target wasm32-unknown-unknown -o model.wasm");
    folder.write("package.json", r#"{"type": "module"}"#);
    folder.write(
        "main.js",
        format!("const model = await (await import('./model.js')).load();\n{script}"),
    );
    folder.shell("node main.js")
}

#[test]
fn arithmetic_on_sizes_passes_32_bits() {
    let statements = r#"dim n min=1 max=1000000
        input %x "x": u8[n]
        %product = dims values=[16000*n] shape=[1]
        %part = slice %x start=[0] step=[1] size=[floordiv(16001*n, 44100)]
        output "product" = %product
        output "part" = %part"#;
    let script = "const { product, part } = model.run({ x: new Uint8Array(1e6) }, { n: 1e6 });
        console.log(`${product.data} ${part.shape}`);";
    assert_eq!(printed(statements, script), "16000000000 362834\n");
}

/// The number of a block times the count of tiles passes 32 bits.
#[test]
fn every_pixel_of_a_long_line_is_computed() {
    let statements = r#"input %x "x": f32[1,1500399,4]
        %y = pool %x kind=max size=[400] strides=[1] dilations=[1] before=[0] after=[0]
        output "y" = %y"#;
    let script = "const x = new Float32Array(1500399 * 4).map((_, at) => at);
        console.log(`${model.run({ x }).y.data.filter((value, at) => value === at + 399 * 4).length}`);";
    assert_eq!(printed(statements, script), "6000000\n");
}

#[test]
fn a_model_may_have_more_ports_than_a_function_may_have_parameters() {
    for count in [998, 999] {
        let outputs: String = (0..count).map(|at| format!("output \"y{at}\" = %x\n")).collect();
        let script = "console.log(Object.values(model.run({ x: Int32Array.of(7) })).map((y) => y.data).join(''));";
        assert_eq!(
            printed(&format!("input %x \"x\": i32[1]\n{outputs}"), script),
            "7".repeat(count) + "\n"
        );
    }
}

#[test]
fn the_header_declares_what_the_module_exports() {
    let folder = modules();
    let list = "WebAssembly.Module.exports(new WebAssembly.Module(fs.readFileSync('tally.wasm')))";
    let exports = folder.shell(&format!("node -p \"{list}.map(each => each.name).join(' ')\""));
    let mut exported: Vec<&str> =
        exports.split_whitespace().filter(|name| name.starts_with("tally_")).collect();
    exported.sort();
    let declared = folder.shell("cc -E -P tally.h | grep -o 'tally_[a-z_]*' | LC_ALL=C sort -u");
    assert_eq!(exported, declared.lines().collect::<Vec<_>>());
}

#[test]
#[ignore = "it needs TypeScript; `scripts/test --all` runs it"]
fn the_declarations_type_a_caller() {
    let flags = "--noEmit --strict --target es2022 --module nodenext";
    assert_eq!(
        modules().shell(&format!("'{}' {flags} caller.ts", installed("node_modules/.bin/tsc"))),
        ""
    );
}

#[test]
#[ignore = "it needs Chromium; `scripts/test --all` runs it"]
fn the_example_page_reads_a_seven() {
    let folder = modules();
    for name in ["index.html", "main.js"] {
        folder.write(name, std::fs::read(repository().join("examples/web").join(name)).unwrap());
    }
    let answer =
        format!("<output>This is 7, with probability {:.3}</output>", probabilities(&folder)[7]);
    assert_mentions(&folder.shell("node browser.mjs"), &[&answer]);
}
