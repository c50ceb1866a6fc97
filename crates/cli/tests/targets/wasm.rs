//! WebAssembly in Node.

use crate::support::{Folder, assert_mentions};
use crate::tools::{build, folder, installed};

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

pub const THREADED: &str = "--target wasm32-unknown-unknown --shared-memory --weights-file";
/// What `threaded.mjs` reports where it has its threads.
pub const ON_THREADS: &str = "threads 3, right true, total 280,386,492, whole true, warnings []";

#[test]
fn workers_share_a_call_and_do_not_keep_node_from_ending() {
    let folder = modules();
    folder.write("main.js", "console.log(await (await import('./threaded.mjs')).report());");
    assert_mentions(&folder.shell("node main.js"), &["threads 1, right true", "--shared-memory"]);
    folder.netkiln(&format!("build tally.kiln {THREADED} -o tally.wasm"));
    assert_eq!(folder.shell("timeout 100 node main.js").trim(), ON_THREADS);
}

/// The product is large enough that the workers do a part of it.
#[test]
fn threads_and_levels_do_not_change_an_answer() {
    let folder = modules();
    folder.write(
        "square.kiln",
        "kiln 1\ninput %x \"x\": f32[400,400]\n%y = matmul %x, %x\noutput \"y\" = %y\n",
    );
    let script = "import { load } from './square.js';
        const x = new Float32Array(160000).map((_, at) => at % 7);
        const element = (at) => x.subarray(at - at % 400).slice(0, 400)
            .reduce((sum, left, depth) => sum + left * x[400 * depth + at % 400], 0);
        const expected = x.map((_, at) => element(at));
        for (const threads of [1, 2, 5]) {
            const model = await load('square.wasm', { threads });
            const isRight = () => model.run({ x }).y.data.every((y, at) => y === expected[at]);
            console.log(`${model.threads} ${Array.from({ length: 10 }, isRight).every(Boolean)}`);
            model.close();
            try { isRight(); } catch (error) { console.log(`${error.status > 0}`); }
        }";
    folder.write("main.js", script);
    // Node 20 has relaxed SIMD only behind this flag, which later ones do not know.
    let node = "node $(node --v8-options | grep -om1 -e --experimental-wasm-relaxed-simd) main.js";
    for level in ["simd128", "relaxed-simd"] {
        let target = format!("--target wasm32-unknown-unknown --cpu {level} --shared-memory");
        folder.netkiln(&format!("build square.kiln {target} -o square.wasm"));
        assert_eq!(folder.shell(node), "1 true\ntrue\n2 true\ntrue\n5 true\ntrue\n");
    }
}

#[test]
fn files_that_are_not_the_models_are_named() {
    let folder = modules();
    let command = "build digits.onnx --target wasm32-unknown-unknown --weights-file --name digits";
    folder.netkiln(&format!("{command} -o 100%#1?.wasm"));
    let script = "import { readFileSync } from 'node:fs';
        import { load } from './digits.js';
        const [code, weights] =
            ['100%#1?.wasm', 'digits.weights'].map((name) => readFileSync(name));
        const attempt = (...given) => load(...given).then(() => 'loaded', (error) => error.message);
        console.log(await attempt());
        console.log(await attempt(new Response(code), { weights: new Response(weights) }));
        console.log(await attempt(code.subarray(0, 999)));
        console.log(await attempt(code, { weights: weights.subarray(0, 99) }));
        console.log(await attempt(code,
            { weights: weights.map((byte, at) => byte + (at === 99)) }));
        console.log(await attempt(code, { threads: 0 }));
        console.log(await attempt('tally.wasm'));
        const dropped =
            new ReadableStream({ pull: (stream) => stream.error(new Error('dropped')) });
        console.log(await attempt(code, { weights: new Response(dropped) }));";
    folder.write("main.js", script);
    let printed = folder.shell("node main.js");
    let expected = [
        "loaded",
        "loaded",
        "cut short",
        "has 99 bytes",
        "the weights file of \"digits\": the weights",
        "threads must be",
        "tally.wasm is not the module",
        "cannot fetch the weights file",
    ];
    assert_eq!(printed.lines().count(), expected.len());
    printed.lines().zip(expected).for_each(|(line, words)| assert_mentions(line, &[words]));
}

#[test]
fn options_that_do_not_suit_a_module_are_refused() {
    let folder = folder();
    let module = "--target wasm32-unknown-unknown -o digits.wasm";
    for (options, words) in [
        ("--shared-memory -o digits.so".to_owned(), "--shared-memory is for a .wasm"),
        (format!("--shared-memory --device gpu {module}"), "--shared-memory is for a .wasm"),
        (format!("--cpu simd128,relaxed-simd {module}"), "one level"),
    ] {
        assert_mentions(&folder.refusal(&format!("build digits.onnx {options}")), &[words]);
    }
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
fn a_call_that_fits_by_itself_is_not_refused_for_earlier_ones() {
    let statements = r#"dim m min=1 max=100000
        dim n min=1 max=100000
        input %x "x": f32[m,1]
        input %y "y": f32[1,n]
        %outer = matmul %x, %y
        %turned = transpose %outer order=[1,0]
        %z = matmul %turned, %x
        output "z" = %z"#;
    let script = "const ones = (length) => new Float32Array(length).fill(1);
        const run = (m, n) => model.run({ x: ones(m), y: ones(n) }, { m, n }).z.data[0];
        console.log(`${run(100000, 1)} ${run(1, 100000)}`);";
    assert_eq!(printed(statements, script), "100000 1\n");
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
        console.log(`${model.run({ x }).y.data
            .filter((value, at) => value === at + 399 * 4).length}`);";
    assert_eq!(printed(statements, script), "6000000\n");
}

#[test]
fn a_model_may_have_more_ports_than_a_function_may_have_parameters() {
    for count in [998, 999] {
        let outputs: String = (0..count).map(|at| format!("output \"y{at}\" = %x\n")).collect();
        let script = "const outputs = model.run({ x: Int32Array.of(7) });
            console.log(Object.values(outputs).map((y) => y.data).join(''));";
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
