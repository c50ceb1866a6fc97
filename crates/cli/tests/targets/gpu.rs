//! Libraries for a GPU: on lavapipe, without any driver, on one that fails, and through WebGPU.

use serde_json::Value;

use crate::support::{Folder, assert_mentions, lavapipe};
use crate::tools::{build, folder, installed};

const LINUX: &str = "x86_64-unknown-linux-gnu";

/// Every kernel of the two small models, which the cost model might leave on the CPU.
const PINNED: &str = "--pin *=gpu";

const NO_DRIVER: &str = "VK_ICD_FILENAMES=missing.json VK_DRIVER_FILES=missing.json";

const SOFTWARE: &str = "software: llvmpipe";

/// Builds both models for `device`, and `caller` with them.
fn link(folder: &Folder, device: &str, pattern: &str) {
    let files = build(folder, &format!("{LINUX} --device {device} {PINNED}"), pattern);
    folder.shell(&format!("cc -Wall -Werror gpu_caller.c {files} -Wl,-rpath,. -o caller"));
}

fn on_lavapipe() -> Option<Folder> {
    Some(folder().with(lavapipe()?))
}

#[test]
fn each_kind_of_library_runs() {
    let Some(folder) = on_lavapipe() else { return };
    for pattern in ["lib*.so", "lib*.a", "*.o"] {
        link(&folder, "gpu", pattern);
        assert_mentions(&folder.shell("./caller"), &[SOFTWARE]);
    }
}

#[test]
fn a_library_needs_no_other_and_is_built_the_same_each_time() {
    let folder = folder();
    let build = |options: &str| {
        folder.netkiln(&format!("build tally.kiln -o libtally.so {options}"));
        (folder.shell("readelf -d libtally.so | grep NEEDED"), folder.read("libtally.so"))
    };
    assert_eq!(build("--device gpu").0, build("").0);
    assert!(build("--device gpu,cpu") == build("--device gpu,cpu"));
}

#[test]
fn without_a_driver_init_says_so_or_falls_back() {
    let folder = folder();
    link(&folder, "gpu", "lib*.so");
    assert_mentions(&folder.shell(&format!("{NO_DRIVER} ./caller")), &["no usable GPU", "Vulkan"]);
    link(&folder, "gpu,cpu", "lib*.so");
    assert_eq!(folder.shell(&format!("{NO_DRIVER} ./caller")), "cpu");
}

#[test]
fn the_caller_chooses_among_devices() {
    let Some(folder) = on_lavapipe() else { return };
    // One driver that is listed twice has two devices.
    let twice =
        "cp $VK_ICD_FILENAMES again.json; export VK_ICD_FILENAMES=$VK_ICD_FILENAMES:again.json";
    link(&folder, "gpu", "lib*.so");
    assert_mentions(&folder.shell(&format!("{twice}; ./caller 2")), &[SOFTWARE]);
    assert_mentions(&folder.shell("./caller 2"), &["no device of that number"]);
    // With the CPU's code at hand, a software renderer has to be asked for.
    link(&folder, "gpu,cpu", "lib*.so");
    assert_eq!(folder.shell("./caller"), "cpu");
    assert_mentions(&folder.shell("./caller 1"), &[SOFTWARE]);
    assert_mentions(&folder.netkiln("devices"), &["1", SOFTWARE]);
    let refusal = folder.refusal("run digits.onnx --input image=sample.npy --device gpu --gpu 2");
    assert_mentions(&refusal, &["no usable GPU", "no device of that number"]);
}

/// A folder with `caller`, and a loader that it takes under `failing`.
fn with_failing_loader() -> Option<Folder> {
    let folder = on_lavapipe()?;
    link(&folder, "gpu", "lib*.so");
    let real = r#"-DREAL="\"$(cc -print-file-name=libvulkan.so.1)\"""#;
    folder.shell(&format!(
        "mkdir mock; cc -shared -fPIC {real} failing_vulkan.c -o mock/libvulkan.so.1"
    ));
    Some(folder)
}

fn failing(function: &str, after: usize, result: i32) -> String {
    format!("LD_LIBRARY_PATH=mock FUNCTION={function} AFTER={after} RESULT={result}")
}

/// The validation layers also find any object that is left behind.
#[test]
fn exhausted_memory_and_a_lost_device_are_statuses() {
    let Some(folder) = with_failing_loader() else { return };
    let (exhausted, lost) = ((-2, "its memory is exhausted"), (-4, "it was lost"));
    for (function, after, (result, reason)) in [
        ("vkCreateDevice", 0, lost),
        ("vkCreateShaderModule", 1, exhausted),
        ("vkCreateComputePipelines", 2, exhausted),
        ("vkAllocateCommandBuffers", 0, exhausted),
        ("vkCreateBuffer", 1, exhausted),
        ("vkAllocateMemory", 0, exhausted),
        ("vkAllocateMemory", 2, exhausted),
        ("vkMapMemory", 0, exhausted),
        ("vkAllocateDescriptorSets", 1, exhausted),
        ("vkBeginCommandBuffer", 1, exhausted),
        ("vkQueueSubmit", 0, lost),
        ("vkQueueSubmit", 2, lost),
        ("vkQueueSubmit", 8, lost),
        ("vkWaitForFences", 2, lost),
    ] {
        let printed = folder.shell(&format!("{} ./caller", failing(function, after, result)));
        assert_eq!(
            printed,
            format!("there is no usable GPU: {reason}"),
            "{function} after {after}"
        );
    }
    link(&folder, "gpu,cpu", "lib*.so");
    assert_eq!(folder.shell(&format!("{} ./caller 1", failing("vkAllocateMemory", 0, -2))), "cpu");
}

#[test]
fn a_call_is_one_submission_and_is_recorded_once() {
    let Some(folder) = with_failing_loader() else { return };
    let count = |function| {
        let bench = format!(
            "{} '{}' bench libtally.so --seconds 0 --json",
            failing(function, 99, 0),
            env!("CARGO_BIN_EXE_netkiln")
        );
        let report: Value = serde_json::from_str(&folder.shell(&bench)).unwrap();
        // One more warms up.
        assert_eq!(report["calls"], 3);
        folder.shell("cat calls").parse::<usize>().unwrap()
    };
    // Each of two contexts submits its constants, and each list of steps that follows is recorded
    // once. Only the four calls submit one again.
    assert_eq!(count("vkQueueSubmit"), count("vkBeginCommandBuffer") + 3);
}

#[test]
fn only_a_kernel_that_needs_anothers_result_waits_at_a_barrier() {
    let Some(folder) = with_failing_loader() else { return };
    let barriers = |statements: &str| {
        let inputs = "input %x \"x\": f32[8,8]\ninput %w \"w\": f32[8,8]";
        let outputs = "output \"a\" = %a\noutput \"b\" = %b";
        let text = format!("kiln 1\n{inputs}\n%a = matmul %x, %w\n{statements}\n{outputs}\n");
        folder.write("two.kiln", text);
        let (mock, netkiln) =
            (failing("vkCmdPipelineBarrier", 99, 0), env!("CARGO_BIN_EXE_netkiln"));
        folder
            .shell(&format!("{mock} '{netkiln}' bench two.kiln --device gpu {PINNED} --seconds 0"));
        folder.shell("cat calls").parse::<usize>().unwrap()
    };
    let apart = barriers("%b = softmax %x axis=1");
    assert_eq!(barriers("%b = softmax %a axis=1"), apart + 1);
    // The border of `%d` is filled beside the first product.
    let padded = "%c = matmul %a, %w\n%zero = constant f32[] 0\n\
                  %d = pad %c, %zero before=[1, 1] after=[1, 1]\n\
                  %b = softmax %d axis=1";
    assert_eq!(barriers(padded), apart + 2);
}

#[test]
fn the_tools_name_the_device_and_time_its_kernels() {
    let Some(folder) = on_lavapipe() else { return };
    let model = "digits.onnx --dim batch=5 --device gpu";
    assert_mentions(&folder.netkiln(&format!("verify {model}")), &["ok"]);
    assert_mentions(
        &folder.netkiln(&format!("verify {model} --precision f16 --tolerance 0.01")),
        &["ok"],
    );
    assert_mentions(&folder.netkiln(&format!("bench {model} --seconds 0")), &["not a GPU's times"]);
    let profile = folder.netkiln(&format!("profile {model} --seconds 0 --json --html page.html"));
    let profile: Value = serde_json::from_str(&profile).unwrap();
    assert_mentions(profile["device"].as_str().unwrap(), &[SOFTWARE]);
    let layers = profile["layers"].as_array().unwrap();
    let dense = layers.iter().find(|layer| layer["nodes"][0] == "dense").unwrap();
    assert_mentions(dense["kernel"].as_str().unwrap(), &["product", "on the GPU"]);
    assert!(dense["ms"].as_f64().unwrap() > 0.0);
}

/// A large product, with a small step of doubles after it and a count before it.
const MIXED: &str = r#"kiln 1
input %x "x": f32[256,256]
input %count "count": i64[4]
%next = add %count, %count from "twice" "Add"
%product = matmul %x, %x from "square" "MatMul"
%sums = reduce %product kind=sum axes=[1] from "rows" "ReduceSum"
%wide = cast %sums to=f64 from "widen" "Cast"
%order = argsort %wide descending=false from "sort" "TopK"
%narrow = cast %order to=f32 from "narrow" "Cast"
%small = exp %narrow from "small" "Exp"
output "next" = %next
output "small" = %small
"#;

#[test]
fn explain_gives_each_placement_with_its_reason_and_a_pin_changes_it() {
    let folder = Folder::new();
    folder.write("mixed.kiln", MIXED);
    assert_mentions(
        &folder.netkiln("explain mixed.kiln --device gpu"),
        &[
            "device of square: gpu, since it costs least",
            "device of twice: cpu, since it computes with 64-bit integers",
            "cpu, since it computes with 64-bit floats",
            "% of the arithmetic is on the GPU",
        ],
    );
    let report =
        folder.netkiln("explain mixed.kiln --device gpu --json --pin square=cpu --pin twice=gpu");
    let report: Value = serde_json::from_str(&report).unwrap();
    let device = |node| {
        let choices = report["choices"].as_array().unwrap().iter();
        let mut own =
            choices.filter(|choice| choice["subject"] == "device" && choice["nodes"][0] == node);
        own.next()
            .map(|choice| format!("{} {}", choice["chosen"], choice["why"]).replace('"', ""))
            .unwrap()
    };
    assert_eq!([device("square"), device("twice")], ["cpu it is pinned", "gpu it is pinned"]);
    assert!(report["gpu_share"].as_f64().unwrap() < 0.05);
}

/// Each side keeps rounded rows in a form of its own.
#[test]
fn products_that_share_a_rounded_operand_stay_on_one_side() {
    let Some(folder) = on_lavapipe() else { return };
    let model = r#"kiln 3
        input %x "x": f32[6,32]
        %a = block_product %x format=q8_0 bytes=u8[64,34] 33 rounds=true from "first" "MatMul"
        %b = block_product %x format=q8_0 bytes=u8[32,34] 34 rounds=true from "second" "MatMul"
        output "a" = %a
        output "b" = %b
    "#;
    folder.write("both.kiln", model);
    for pins in ["--pin first=gpu --pin second=cpu", "--pin first=cpu --pin second=gpu"] {
        let model = format!("both.kiln --device gpu {pins}");
        assert_mentions(&folder.netkiln(&format!("explain {model}")), &["its rounded operand"]);
        assert_mentions(&folder.netkiln(&format!("verify {model}")), &["ok"]);
    }
}

#[test]
fn what_can_have_no_gpu_is_refused() {
    let folder = Folder::new();
    for (options, words) in [
        ("-o model.c --device gpu", "C source"),
        ("-o model --device gpu", "executable"),
        ("-o libm.a --device gpu --target aarch64-apple-darwin", "no Vulkan"),
        ("-o libm.so --precision bf16 --device gpu", "--precision f16"),
        ("-o libm.so --pin conv=gpu", "--device gpu"),
    ] {
        assert_mentions(&folder.refusal(&format!("build digits.onnx {options}")), &[words]);
    }
}

#[test]
fn an_arm_library_looks_for_its_loader() {
    let (folder, qemu) = (folder(), crate::linux::QEMU);
    let files = build(&folder, "aarch64-unknown-linux-gnu --device gpu", "lib*.so");
    folder.shell(&format!("{} gpu_caller.c {files} -Wl,-rpath,. -o caller", crate::linux::ARM_GCC));
    assert_mentions(&folder.shell(&format!("{NO_DRIVER} {qemu} ./caller")), &["no usable GPU"]);
    build(&folder, "aarch64-linux-android --device gpu", "lib*.so");
    assert_mentions(&folder.shell("readelf --dyn-syms libtally.so"), &["UND dlopen", "UND dlsym"]);
}

fn modules(device: &str) -> Folder {
    let folder = folder();
    build(&folder, &format!("wasm32-unknown-unknown --device {device} {PINNED}"), "*.wasm");
    folder.write("package.json", r#"{"type": "module"}"#);
    folder
}

#[test]
fn without_webgpu_a_module_says_so_or_falls_back() {
    let script = "import('./gpu_caller.mjs').then(({ call }) => call(require('./expected.json')))\
        .catch((error) => error.status).then(console.log)";
    let printed = ["gpu", "gpu,cpu"].map(|device| {
        modules(device).shell(&format!("node --input-type=commonjs -e \"{script}\""))
    });
    assert_eq!(printed, ["10\n", "cpu\n"]);
}

#[test]
#[ignore = "it needs Chromium; `scripts/test --all` runs it"]
fn modules_run_through_webgpu() {
    let folder = modules("gpu");
    let expected = String::from_utf8(folder.read("expected.json")).unwrap();
    let script = format!(
        "import {{ call }} from './gpu_caller.mjs';
        document.querySelector('output').textContent = await call({expected}).catch(String);"
    );
    folder.write("index.html", format!("<output></output><script type=module>{script}</script>"));
    assert_mentions(
        &folder.shell("node browser.mjs --webgpu"),
        &["<output>software: google swiftshader</output>"],
    );
    let typed = "import { load } from './digits.js';
        const model = await load(undefined, { powerPreference: 'low-power' });
        const outputs = await model.run({ image: new Float32Array(64) });
        export const first: number = outputs.probabilities.data[0];
        model.close();";
    folder.write("typed.ts", typed);
    let flags = "--noEmit --strict --target es2022 --module nodenext";
    assert_eq!(
        folder.shell(&format!("'{}' {flags} typed.ts", installed("node_modules/.bin/tsc"))),
        ""
    );
}

fn write_product(folder: &Folder, [rows, depth, columns]: [usize; 3]) {
    let statements = format!(
        "kiln 1\ninput %x \"x\": f32[{rows},{depth}]\ninput %w \"w\": f32[{depth},{columns}]\n\
         %product = matmul %x, %w\n%y = abs %product\noutput \"y\" = %y\n"
    );
    folder.write("product.kiln", statements);
}

/// Random problems are too small for most tiles.
#[test]
fn every_tile_multiplies_with_ragged_edges() {
    let Some(folder) = on_lavapipe() else { return };
    for (sizes, schedule) in [
        ([15, 150, 13], "tiles of 16×16"),
        ([33, 70, 2200], "tiles of 16×32"),
        ([7999, 70, 13], "tiles of 32×16"),
        ([3999, 70, 30], "tiles of 32×32"),
        ([7999, 37, 30], "tiles of 64×32"),
        ([7999, 37, 45], "tiles of 64×64"),
        ([15999, 22, 45], "tiles of 128×64"),
        ([33, 5000, 20], "parts"),
    ] {
        write_product(&folder, sizes);
        let model = format!("product.kiln --device gpu {PINNED}");
        assert_mentions(&folder.netkiln(&format!("explain {model}")), &[schedule]);
        assert_mentions(&folder.netkiln(&format!("verify {model}")), &["ok"]);
    }
}

#[test]
#[ignore = "it needs a newer Mesa; `scripts/test --all` installs it"]
fn cooperative_matrices_multiply_halves() {
    let shared = std::path::PathBuf::from(installed("mesa/share/vulkan"));
    let mut environment = lavapipe().expect("`scripts/test --all` installs lavapipe");
    environment.push(("VK_ICD_FILENAMES", shared.join("icd.d/lvp_icd.x86_64.json")));
    environment.push(("VK_LAYER_PATH", shared.join("explicit_layer.d")));
    environment.push(("LD_LIBRARY_PATH", installed("mesa/lib").into()));
    let folder = Folder::new().with(environment);
    for sizes in [[70, 300, 45], [33, 70, 2200], [70, 37, 2200], [33, 5000, 64]] {
        write_product(&folder, sizes);
        let report = folder.netkiln("verify product.kiln --device gpu --precision f16 --json");
        let report: Value = serde_json::from_str(&report).unwrap();
        // Neither operand is a constant, so only cooperative matrices round anything.
        let error = report["outputs"][0]["error"].as_f64().unwrap();
        assert!((2e-5..1e-3).contains(&error), "{error}");
    }
}

/// A browser's compiler is stricter than naga, above all about barriers.
#[test]
#[ignore = "it needs Chromium; `scripts/test --all` runs it"]
fn each_kind_of_kernel_runs_through_webgpu() {
    let folder = folder();
    let build = "build encoder.kiln --target wasm32-unknown-unknown";
    folder.netkiln(&format!("{build} -o cpu.wasm"));
    folder.netkiln(&format!("{build} -o gpu.wasm --device gpu {PINNED}"));
    let page = "<output></output><script type=module>
        async function differences() {
          const load = async (name) => (await import(`./${name}.js`)).load();
          const [cpu, gpu, found] = [await load('cpu'), await load('gpu'), []];
          for (const n of [1, 70, 3]) {
            const x = new Float32Array(n * 64).map((_, at) => Math.sin(at * at));
            const [expected, actual] = [cpu.run({ x }, { n }), await gpu.run({ x }, { n })];
            for (const [name, { data }] of Object.entries(expected)) {
              const isClose = (value, at) => Math.abs(value - actual[name].data[at]) < 5e-3;
              if (!data.every(isClose)) found.push(`${name} at ${n}`);
            }
          }
          return `differences: [${found}]`;
        }
        document.querySelector('output').textContent = await differences().catch(String);
        </script>";
    folder.write("index.html", page);
    let printed = folder.shell("node browser.mjs --webgpu");
    assert_mentions(&printed, &["<output>differences: []</output>"]);
}
