//! `inspect`, `explain`, `verify` and `profile`.

use serde_json::{Value, json};

use crate::encoding::{graphdef, onnx};
use crate::support::{Folder, assert_mentions, npy, repository};
use crate::{NETKILN, json, stack, text_of};

#[test]
fn inspect_needs_no_sizes() {
    let folder = Folder::new();
    let text = folder.netkiln("inspect digits.onnx");
    assert_mentions(&text, &["float32[batch, 10]", "open", "MaxPool", "11776*batch multiply-adds"]);
    let (open, fixed) =
        (json(&folder, "inspect digits.onnx"), json(&folder, "inspect digits.onnx --dim batch=2"));
    assert_eq!((&open["open_dims"], &open["multiply_adds"]), (&json!(["batch"]), &Value::Null));
    assert_eq!((&fixed["open_dims"], &fixed["multiply_adds"]), (&json!([]), &json!(2 * 11776)));
    assert_eq!(open["parameters"], fixed["parameters"]);
    assert_mentions(&folder.refusal("inspect digits.onnx --dim seq=1"), &["`seq`"]);
    assert_mentions(&folder.refusal("inspect main.c"), &["not a model"]);
}

#[test]
fn inspect_lists_all_that_is_unsupported() {
    let folder = Folder::new();
    folder.shell("LC_ALL=C sed 's/Relu/Rxlu/; s/Softmax/Saftmix/' digits.onnx > odd.onnx");
    let report = json(&folder, "inspect odd.onnx");
    let unsupported = report["unsupported"].as_array().unwrap();
    assert_eq!(
        unsupported.iter().map(|entry| entry["nodes"].clone()).collect::<Value>(),
        json!([["relu"], ["softmax"]])
    );
    assert_eq!(
        (&report["operators"]["Rxlu"], &report["open_dims"]),
        (&json!(1), &json!(["batch"]))
    );
    assert_mentions(
        &folder.netkiln("inspect odd.onnx"),
        &["float32[batch, 1, 8, 8]", "unsupported", "Saftmix", "parameters"],
    );
}

#[test]
fn inspect_reads_the_signature_of_any_built_file() {
    let folder = Folder::new();
    let signature = json(&folder, "inspect digits.onnx --dim batch=1..4")["signature"].clone();
    for (triple, files) in [
        ("x86_64-unknown-linux-gnu", &["libd.so", "libd.a", "d"][..]),
        ("aarch64-apple-darwin", &["libd.dylib", "d.o"]),
        ("x86_64-pc-windows-msvc", &["d.dll", "d.obj"]),
        ("wasm32-unknown-unknown", &["d.wasm"]),
    ] {
        for file in files {
            folder.netkiln(&format!(
                "build digits.onnx --dim batch=1..4 --target {triple} -o {file}"
            ));
            assert_eq!(json(&folder, &format!("inspect {file}"))["signature"], signature, "{file}");
        }
    }
    folder.shell("echo 'int other;' > other.c; cc -c other.c");
    assert_mentions(&folder.refusal("inspect other.o"), &["holds no model"]);
}

#[test]
fn the_graph_is_drawn_before_and_after_fusion() {
    let folder = Folder::new();
    folder.write("net.kiln", stack(2, 6));
    let drawn = |file: &str, flag: &str| {
        folder.netkiln(&format!("inspect net.kiln --draw {file} {flag}"));
        text_of(&folder, file)
    };
    for (file, arrow) in [("g.svg", "marker-end"), ("g.dot", " -> "), ("g.puml", " --> ")] {
        let (before, after) = (drawn(file, ""), drawn(file, "--fused"));
        assert_eq!([&before, &after].map(|text| text.matches(arrow).count()), [5, 3], "{file}");
        assert_mentions(&before, &["block1/act", "Tanh f32[6"]);
        assert_mentions(&after, &["block1/dense", "product: MatMul"]);
    }
    assert_mentions(&folder.refusal("inspect net.kiln --draw g.png"), &[".svg"]);
}

#[test]
fn explain_gives_reasons_and_the_costs_of_losers() {
    let model = r#"kiln 1
        input %x "x": f32[1,16,16,32]
        %w = constant f32[3,3,32,32] 0.1
        %c = conv %x, %w WINDOW groups=1 from "conv" "Conv"
        %s = softmax %c axis=3 from "soft" "Softmax"
        output "y" = %s
    "#
    .replace("WINDOW", "strides=[1, 1] dilations=[1, 1] before=[1, 1] after=[1, 1]");
    let folder = Folder::new();
    folder.write("net.kiln", &model);
    let explain = "explain net.kiln conv --target x86_64-unknown-linux-gnu";
    let words = [
        "conv is not fused with soft: a softmax",
        "not chained with soft",
        "fits the cache",
        "cycles: direct",
    ];
    assert_mentions(&folder.netkiln(explain), &words);
    assert_mentions(&folder.netkiln("explain net.kiln --target x86_64-unknown-linux-gnu"), &words);
    let choice = |flags: &str| json(&folder, &format!("{explain} {flags}"))["choices"][0].clone();
    let (small, pinned) = (choice("--optimize size"), choice("--pin conv=winograd2"));
    assert!(
        small["cycles"]["winograd4"].as_f64().unwrap()
            < small["cycles"]["direct"].as_f64().unwrap()
    );
    assert_eq!(
        (&small["chosen"], &pinned["chosen"], &pinned["why"]),
        (&json!("direct"), &json!("winograd2"), &json!("it is pinned"))
    );
    assert_mentions(small["why"].as_str().unwrap(), &["--optimize size"]);
    assert_mentions(
        &folder.netkiln("explain digits.onnx --dim batch=1"),
        &["rewritten by: divide-as-multiply"],
    );
    let turned = r#"
        %t = slice %x start=[0, 0, 0, 0] step=[1, 1, 1, 1] size=[1, 2, 2, 32] from "cut" "Slice"
        %s = softmax %t"#;
    folder.write("net.kiln", model.replace("%s = softmax %c", turned));
    assert_mentions(&folder.netkiln("explain net.kiln"), &["cut (Slice)\n    no kernel"]);
}

#[test]
fn verify_finds_a_fault_that_only_shows_when_fused() {
    // A fused multiply-add keeps the bits that the evaluator rounds away, and here those are all
    // that is left.
    let model = r#"kiln 1
        input %x "x": f32[64]
        %large = constant f32[1] 1e6
        %a = tanh %x from "sound" "Tanh"
        %third = constant f32[1] 0.3333333
        %b = div %x, %large from "shrink" "Div"
        %one = constant f32[1] 1
        %c = add %b, %one from "near one" "Add"
        %d = mul %c, %third from "scale" "Mul"
        %less = constant f32[1] -0.3333333
        %e = add %d, %less from "faulty" "Add"
        %f = mul %e, %large from "later" "Mul"
        %y = mul %f, %a from "last" "Mul"
        output "y" = %y
    "#;
    let folder = Folder::new();
    folder.write("net.kiln", model);
    let output = folder.attempt("verify net.kiln --fuel 0 --json".split(' '));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (output.status.code(), &report["first_difference"]),
        (Some(1), &json!("faulty (Add)"))
    );
}

#[test]
fn verify_tells_a_wrong_layer_from_wrong_expectations() {
    let folder = Folder::new();
    let model = |small: &str| {
        format!(
            "kiln 1\ninput %x \"x\": f32[1,1,8,8]\n%small = constant f32[1,1,1,1] {small}\n\
             %a = tanh %x from \"sound\" \"Tanh\"\n%b = mul %a, %small from \"faulty\" \"Mul\"\n\
             %y = div %b, %small from \"later\" \"Div\"\noutput \"y\" = %y\n"
        )
    };
    folder.write("good.kiln", model("2"));
    // Compiled code flushes denormals.
    folder.write("bad.kiln", model("1e-40"));
    folder.netkiln("run good.kiln --input x=sample.npy --outputs out.npz");
    folder.netkiln("verify good.kiln --input x=sample.npy --expected out.npz");
    let message =
        |arguments: &str| String::from_utf8(folder.attempt(arguments.split(' ')).stderr).unwrap();
    assert_mentions(
        &message("verify bad.kiln --fuel 0 --input x=sample.npy --expected out.npz"),
        &["first at faulty (Mul)"],
    );
    assert_mentions(
        &message("verify good.kiln --expected out.npz"),
        &["each layer agrees with the evaluator"],
    );
}

#[test]
fn reports_take_narrow_weights_into_account() {
    let (folder, model) = (Folder::new(), "digits.onnx --input image=sample.npy");
    folder.netkiln(&format!("run {model} --weights int4 --outputs out.npz"));
    folder.netkiln(&format!("verify {model} --weights int4"));
    let error = |flags: &str| {
        let arguments = format!("verify {model} --expected out.npz --tolerance 1 {flags}");
        json(&folder, &arguments)["outputs"][0]["error"].as_f64().unwrap()
    };
    assert!(error("--weights int4") < error("") / 10.0);
}

#[test]
fn a_profile_is_a_table_a_trace_and_a_page() {
    let folder = Folder::new();
    folder.write("net.kiln", stack(500, 6));
    let report = json(&folder, "profile net.kiln --seconds 0 --trace trace.json --html page.html");
    let layers = report["layers"].as_array().unwrap();
    assert_eq!(layers[499]["nodes"], json!(["/block499/dense", "/block499/act"]));
    assert_eq!(
        (&layers[0]["operations"], &layers[0]["bytes"]),
        (&json!(6 * 64 * (2 * 64 + 2)), &json!(4 * 64 * (64 + 2 * 6)))
    );
    assert!(
        (layers.iter().map(|layer| layer["share"].as_f64().unwrap()).sum::<f64>() - 1.0).abs()
            < 1e-9
    );
    assert!(layers.iter().all(|layer| layer["roofline"].as_f64().unwrap() > 0.0));

    let trace: Value = text_of(&folder, "trace.json").parse().unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert_eq!(
        (events.len(), &events[7]["name"], &events[7]["ph"]),
        (500, &json!("/block7/dense"), &json!("X"))
    );
    assert!(events.is_sorted_by_key(|event| event["ts"].as_f64()));

    let page = text_of(&folder, "page.html");
    assert_mentions(&page, &["Roofline", "Memory plan", "id='n500'"]);
    assert_eq!((page.matches("<circle").count(), page.matches(" bytes at ").count()), (500, 499));
    assert!(["<script", "src=", "NaN", "inf"].iter().all(|word| !page.contains(word)));
    assert_eq!(page.matches("href=").count(), page.matches("href='#n").count());
}

#[test]
fn integer_products_have_a_roof_of_their_own() {
    let folder = Folder::new();
    folder.write(
        "net.kiln",
        "kiln 1\ninput %x \"x\": i16[8,32]\n%w = constant i8[32,32] 2\n%y = matmul %x, %w\n\
         output \"y\" = %y\n",
    );
    assert_mentions(
        &folder.netkiln("profile net.kiln --seconds 0 --threads 2"),
        &["OP/s in integers"],
    );
}

#[test]
fn tables_fit_and_colour_is_for_terminals_that_want_it() {
    let folder = Folder::new();
    folder.write(
        "net.kiln",
        stack(2, 6)
            .replace("/block", &"/a rather long name".repeat(9))
            .replace("\"y\"", &format!("\"{}\"", "y".repeat(99))),
    );
    for command in [
        "profile net.kiln --seconds 0 --schedules",
        "explain net.kiln",
        "inspect net.kiln",
        "verify net.kiln",
    ] {
        let on_terminal = |setting: &str| {
            let inner = format!(
                "stty cols 72 rows 24; env -u COLUMNS -u CLICOLOR_FORCE TERM=xterm {setting} \
                 {NETKILN} {command} 2>log"
            );
            folder.shell(&format!("script -qec '{inner}' /dev/null"))
        };
        let plain = on_terminal("NO_COLOR=1");
        assert!(
            !plain.contains('\x1b') && plain.lines().all(|line| line.chars().count() <= 72),
            "{plain}"
        );
        assert!(on_terminal("NO_COLOR=").contains("\x1b[1m"), "{command}");
        assert!(!folder.netkiln(command).contains('\x1b'), "{command}");
    }
}

/// The arrows of a DOT file, by the names in their boxes.
fn arrows(dot: &str) -> std::collections::BTreeSet<(&str, &str)> {
    let label = |id: &str| {
        dot.split(&format!(" {id} [label=\"")).nth(1).unwrap().split("\\n").next().unwrap()
    };
    let pairs = dot.lines().filter_map(|line| line.trim().trim_end_matches(';').split_once(" -> "));
    pairs.map(|(from, to)| (label(from), label(to))).collect()
}

#[test]
fn the_arrows_are_the_files_own_edges() {
    // The convolutions share a transpose once they are imported, `twin` is the same node as `left`,
    // and `same` is none.
    let nodes = [
        ("top", "Add", "x image"),
        ("left", "Conv", "top w"),
        ("right", "Conv", "top v"),
        ("twin", "Conv", "top w"),
        ("same", "Identity", "right"),
        ("y", "Sum", "left twin same"),
    ];
    let weights = [("w", 1u8), ("v", 2)]
        .map(|(name, byte)| onnx::weight(name, &[2, 1, 1, 1], onnx::field(9, [byte; 8])));
    let image = onnx::weight("image", &[1, 1, 2, 3], onnx::field(9, Vec::from_iter(1..=24)));
    let encoded = nodes.map(|(name, operator, inputs)| onnx::node(name, operator, inputs));
    let folder = Folder::new();
    folder.write("net.onnx", onnx::model(&encoded, [weights.concat(), image].concat()));
    folder.netkiln("inspect net.onnx --draw g.dot");
    let edges = nodes
        .iter()
        .flat_map(|&(name, _, inputs)| inputs.split(' ').map(move |input| (input, name)));
    let edges = edges.filter(|edge| !["w", "v", "image"].contains(&edge.0)).chain([("y", "y")]);
    assert_eq!(arrows(&text_of(&folder, "g.dot")), edges.collect());

    folder.netkiln("inspect digits.onnx --dim batch=1 --draw g.dot");
    assert_mentions(&text_of(&folder, "g.dot"), &["MaxPool f32[1,16,4,4]"]);
}

/// The same, from text such as `a>b b>c`.
fn arrows_in(text: &str) -> std::collections::BTreeSet<(&str, &str)> {
    text.split_whitespace().map(|arrow| arrow.split_once('>').unwrap()).collect()
}

#[test]
fn a_graphdef_is_drawn_from_its_own_nodes() {
    use graphdef::{attribute, constant, function, node, placeholder};
    // Once they are imported, `twin` is the same node as `left`, and `same` is none. The file need
    // not be in order.
    let nodes = [
        node("y", "AddN", "left twin:0 call ^idle", ""),
        placeholder("x"),
        constant("w", "DT_FLOAT", &[], "float_val: 3"),
        node("read", "Identity", "w", ""),
        node("idle", "NoOp", "^left", ""),
        node("top", "Mul", "x read", ""),
        node("left", "Sin", "top", ""),
        node("twin", "Sin", "top", ""),
        node("same", "Identity", "top", ""),
        node("call", "PartitionedCall", "same", &attribute("f", "func { name: 'f' }")),
    ];
    let body = node("first", "Cos", "x", "") + &node("second", "Add", "first:y:0 x", "");
    let folder = Folder::new();
    let library = format!("library {{ {} }}", function("f", &body, "second:z:0"));
    folder.write("net.pbtxt", nodes.concat() + &library);
    let drawn = |flags: &str| {
        folder.netkiln(&format!("inspect net.pbtxt --draw g.dot {flags}"));
        text_of(&folder, "g.dot")
    };
    let edges = "x>top top>left top>twin top>same same>first same>second first>second \
        left>y twin>y second>y y>y";
    let whole = drawn("");
    assert_eq!(arrows(&whole), arrows_in(edges));
    assert_eq!(whole.matches("label=").count(), 9, "{whole}");
    assert_mentions(&whole, &["twin\\nSin f32[]"]);
    let cut = drawn("--feed top --fetch call");
    assert_eq!(arrows(&cut), arrows_in("top>same same>first same>second first>second second>call"));

    // A search of the profile's page finds even the nodes that importing drops.
    folder.netkiln("profile net.pbtxt --seconds 0 --html page.html");
    let page = text_of(&folder, "page.html");
    assert_mentions(page.split_once("Layers, slowest first").unwrap().1, &["twin", "same"]);
}

#[test]
fn a_saved_model_is_drawn_with_its_keys_and_variables() {
    let (folder, case) = (Folder::new(), "tests/formats/cases/tensorflow-saved-model/model");
    folder.shell(&format!("cp -R '{}' saved", repository().join(case).display()));
    folder.netkiln("inspect saved --draw g.dot");
    // The signature's function and the one that it calls each end in an `Identity`.
    let edges = "x>matmul matmul>Sum Sum>AssignAddVariableOp Variable>AssignAddVariableOp \
        Variable>ReadVariableOp ReadVariableOp>mul mul>Identity Identity>Identity Identity>total";
    assert_eq!(arrows(&text_of(&folder, "g.dot")), arrows_in(edges));
}

#[test]
fn a_loop_of_tensorflow_1_has_its_arrow_back_in_each_format() {
    let (folder, case) = (Folder::new(), "tests/formats/cases/tensorflow-references/model");
    folder.shell(&format!("cp -R '{}' saved", repository().join(case).display()));
    // The loop carries a count, and a variable that is constant.
    for (file, dashed) in [("g.svg", "dasharray"), ("g.dot", "dashed"), ("g.puml", " ..> ")] {
        folder.netkiln(&format!("inspect saved --draw {file}"));
        assert_eq!(text_of(&folder, file).matches(dashed).count(), 1, "{file}");
    }
}

#[test]
fn the_manuals_pictures_of_graphs_are_current() {
    let folder = Folder::new();
    let fused = "--fused --target x86_64-unknown-linux-gnu --cpu x86-64-v3";
    for (file, flags) in [("nodes.svg", ""), ("kernels.svg", fused)] {
        folder.netkiln(&format!("inspect digits.onnx --dim batch=1 --draw {file} {flags}"));
        let shown = std::fs::read_to_string(repository().join("docs/pictures").join(file)).unwrap();
        assert_eq!(shown, text_of(&folder, file), "draw docs/pictures/{file} again");
    }
}

#[test]
fn a_long_name_keeps_its_numbers_in_a_picture() {
    let folder = Folder::new();
    folder.write(
        "net.kiln",
        stack(12, 6).replace("/dense", "/attention/self/query/projection/MatMul"),
    );
    folder.netkiln("inspect net.kiln --draw g.svg");
    assert_mentions(&text_of(&folder, "g.svg"), &["bold'>/blo11/att/sel/que/pro/MatMul<"]);
}

#[test]
fn a_built_library_is_run_timed_and_verified() {
    let (folder, input) = (Folder::new(), "--input image=grey.npy");
    // The model is unsure of this image, so its answer shows any change in the weights.
    folder.write("grey.npy", npy("<f4", false, "1, 1, 8, 8", &4f32.to_le_bytes().repeat(64)));
    folder.netkiln("build digits.onnx --dim batch=1..4 --name other -o libshipped.so");
    folder.netkiln("build digits.onnx --dim batch=1..4 --weights int4 -o librough.so");
    folder.netkiln(&format!("run digits.onnx {input} --outputs out.npz"));
    assert!(
        json(&folder, "run libshipped.so --input image=sample.npy")["outputs"][0]["values"][7]
            .as_f64()
            .unwrap()
            > 0.9
    );
    assert!(json(&folder, "bench libshipped.so --seconds 0")["median_ms"].as_f64().unwrap() > 0.0);
    for check in ["verify LIBRARY --expected out.npz", "verify digits.onnx --library LIBRARY"] {
        let arguments = |library: &str| {
            format!("{} {input} --tolerance 1e-5", check.replace("LIBRARY", library))
        };
        assert_mentions(&folder.netkiln(&arguments("libshipped.so")), &["probabilities", "ok"]);
        let wrong = folder.attempt(arguments("librough.so").split(' '));
        assert_eq!(wrong.stderr, b"error: the outputs differ\n", "{check}");
    }
    folder.netkiln("build digits.onnx --dim batch=1 -o libd.a");
    assert_mentions(&folder.refusal("bench libd.a"), &["not a shared library"]);
    assert_mentions(&folder.refusal("bench libshipped.so --dim batch=2"), &["when it was built"]);
    assert_mentions(&folder.refusal("verify libshipped.so"), &["--expected", "--library"]);
    assert_mentions(&folder.refusal("profile libshipped.so"), &["the model itself"]);
}

#[test]
fn a_library_with_a_weights_file_is_run_timed_and_verified() {
    let (folder, input) = (Folder::new(), "--input image=sample.npy");
    folder.shell("mkdir out");
    folder.netkiln("build digits.onnx --name net -o out/libshipped.so --weights-file");
    folder.netkiln("build digits.onnx --weights int4 -o librough.so --weights-file");
    folder.netkiln("build digits.onnx -o libwhole.so");
    folder.netkiln(&format!("run libwhole.so {input} --outputs out.npz"));
    let check = |flag: &str| {
        let run = |library: &str| json(&folder, &format!("run {library} {input}"));
        assert_eq!(run(&format!("out/libshipped.so {flag}")), run("libwhole.so"));
        let timed = json(&folder, &format!("bench out/libshipped.so --seconds 0 {flag}"));
        assert!(timed["median_ms"].as_f64().unwrap() > 0.0);
        for files in ["--expected out.npz", "digits.onnx --library"] {
            let report =
                folder.netkiln(&format!("verify {input} {flag} {files} out/libshipped.so"));
            assert_mentions(&report, &["probabilities", "ok"]);
        }
    };
    check("");
    let run = format!("run out/libshipped.so {input}");
    assert_mentions(
        &folder.refusal(&format!("{run} --outputs out/net.weights")),
        &["it is one of the inputs"],
    );
    folder.shell("mv out/net.weights moved");
    check("--weights-file moved");

    assert_mentions(&folder.refusal(&run), &["out/net.weights", "--weights-file"]);
    let mut damaged = folder.read("moved");
    folder.write("short", &damaged[..100]);
    folder.write("empty", "");
    damaged[100] ^= 1;
    folder.write("damaged", damaged);
    for file in ["rough.weights", "short", "empty", "damaged"] {
        let refusal = folder.refusal(&format!("{run} --weights-file {file}"));
        assert_mentions(&refusal, &[file, "built with this library"]);
    }
    assert_mentions(&folder.refusal(&format!("{run} --weights-file absent")), &["absent"]);
    assert_mentions(
        &folder.refusal("bench libwhole.so --weights-file moved"),
        &["its own weights"],
    );
    assert_mentions(&folder.refusal("bench digits.onnx --weights-file moved"), &["for a library"]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_profile_is_of_the_level_that_is_asked_for() {
    let (folder, model) = (Folder::new(), "digits.onnx --dim batch=1 --cpu x86-64-v3");
    let kernels = |list: &Value| {
        Vec::from_iter(list.as_array().unwrap().iter().map(|each| each["kernel"].clone()))
    };
    let profiled = kernels(&json(&folder, &format!("profile {model} --seconds 0"))["layers"]);
    assert_eq!(profiled, kernels(&json(&folder, &format!("explain {model}"))["kernels"]));
    assert_mentions(
        &folder.refusal("profile digits.onnx --dim batch=1 --cpu armv8-a"),
        &["--cpu takes"],
    );
}

/// Two products around a softmax, which run as a chain, and a reshape, which is no kernel.
const MIXED: &str = r#"kiln 1
    input %q "q": f32[8,1000,64]
    input %k "k": f32[8,64,1000]
    input %v "v": f32[8,1000,64]
    %s = matmul %q, %k from "scores" "MatMul"
    %e = softmax %s axis=2 from "weights" "Softmax"
    %p = mul %e, %e from "weights" "Softmax"
    %m = matmul %p, %v from "mixed" "MatMul"
    %t = tanh %m from "fused" "Tanh"
    %y = reshape %t shape=[8000, 64] from "flat" "Reshape"
    output "y" = %y
"#;

#[test]
fn each_layer_of_a_chain_has_its_share_and_can_be_found() {
    let folder = Folder::new();
    folder.write("net.kiln", MIXED);
    let report = json(&folder, "profile net.kiln --seconds 0 --cpu x86-64-v3 --html page.html");
    let kernels = report["layers"].to_string();
    assert!(kernels.contains("chain over") && !kernels.contains("\\0"), "{kernels}");
    for (key, name, count) in [("by_layer", "name", 3), ("by_operator", "operator", 2)] {
        let times = Vec::from_iter(
            report[key].as_array().unwrap().iter().map(|each| each["ms"].as_f64().unwrap()),
        );
        assert!(
            times.len() == count && times.is_sorted_by(|a, b| a >= b),
            "by {name}: {}",
            report[key]
        );
        assert!(
            (times.iter().sum::<f64>() / report["total_ms"].as_f64().unwrap() - 1.0).abs() < 1e-9
        );
    }
    let page = text_of(&folder, "page.html");
    let tables = page.split_once("Layers, slowest first").unwrap().1;
    assert_mentions(
        tables,
        &["scores", "weights", "mixed", "fused", "flat", "MatMul + Tanh", "<td>~"],
    );
    assert_mentions(&page, &["max-width: 100%", "Each dot is a kernel"]);
}

#[test]
fn a_long_profile_lists_the_slowest_layers() {
    let folder = Folder::new();
    folder.write("net.kiln", stack(40, 6));
    let [short, long] =
        ["", "--all"].map(|flag| folder.netkiln(&format!("profile net.kiln --seconds 0 {flag}")));
    assert_eq!([&short, &long].map(|text| text.matches("MatMul + Tanh").count()), [25, 40]);
    assert_mentions(&short, &["15 more (--all)"]);
}

#[test]
fn work_that_is_only_bounded_is_not_held_against_the_roofline() {
    let folder = Folder::new();
    let reach = |flags: &str| {
        let arguments = format!("profile digits.onnx --seconds 0 --dim batch=1..64 {flags}");
        json(&folder, &arguments)["by_layer"][0]["roofline"].clone()
    };
    assert_eq!((reach("").is_f64(), reach("--input image=sample.npy")), (true, Value::Null));
}
