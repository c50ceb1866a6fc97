//! The commands that report on a model.

use crate::support::{Folder, assert_mentions, repository};

#[test]
fn each_report_names_the_models_own_layers() {
    let folder = Folder::new();
    let cases: [(&str, &[&str]); 7] = [
        (
            "inspect digits.onnx --dim batch=1..4",
            &["float32[batch, 1, 8, 8]", "1..4", "MaxPool", "47104 multiply-adds"],
        ),
        (
            "explain digits.onnx relu --dim batch=1",
            &["conv (Conv), relu (Relu)", "product", "sink-transpose"],
        ),
        ("verify digits.onnx --input image=sample.npy", &["probabilities", "ok"]),
        (
            "profile digits.onnx --dim batch=1 --seconds 0",
            &["conv", "pool", "dense", "softmax", "total"],
        ),
        ("bench digits.onnx --dim batch=1 --seconds 0 --threads 2", &["median ms"]),
        ("targets", &["x86_64-unknown-linux-gnu", "x86-64-v3", "neoverse-v2"]),
        ("ops", &["ONNX", "Conv", "TFLite", "CONV_2D", "TensorFlow", "Conv2D"]),
    ];
    for (arguments, words) in cases {
        assert_mentions(&folder.netkiln(arguments), words);
        assert!(
            folder.netkiln(&format!("{arguments} --json")).parse::<serde_json::Value>().is_ok(),
            "{arguments}"
        );
    }
}

#[test]
fn verify_names_the_first_layer_that_differs() {
    // Compiled code flushes denormals and the evaluator does not, so scaling one back up is a fault
    // that can be seen.
    let model = r#"kiln 1
        input %x "x": f32[8]
        %tiny = constant f32[1] 1e-40
        %a = tanh %x from "sound" "Tanh"
        %b = mul %a, %tiny from "faulty" "Mul"
        %y = div %b, %tiny from "later" "Div"
        output "y" = %y
    "#;
    let folder = Folder::new();
    folder.write("model.kiln", model);
    let output = folder.attempt("verify model.kiln --fuel 0".split(' '));
    assert_eq!(output.status.code(), Some(1));
    assert_mentions(&String::from_utf8(output.stderr).unwrap(), &["first at faulty (Mul)"]);
}

#[test]
fn a_pin_overrides_the_cost_model() {
    let folder = Folder::new();
    let explained =
        |pin: &str| folder.netkiln(&format!("explain digits.onnx conv --dim batch=1 {pin}"));
    assert_mentions(&explained(""), &["panels of 2 vectors"]);
    assert_mentions(&explained("--pin co*=panel1"), &["panels of 1 vectors"]);
    assert_mentions(
        &folder.refusal("explain digits.onnx --dim batch=1 --pin x*=direct"),
        &["`x*` matches no node"],
    );
    assert_mentions(
        &folder.refusal("explain digits.onnx --dim batch=1 --pin conv=fast"),
        &["`fast`", "winograd4"],
    );
}

#[test]
fn a_shortcut_is_taken_where_it_pays_or_is_pinned() {
    let folder = Folder::new();
    let explained = |size: usize, activation: &str, options: &str| {
        let model = format!(
            r#"kiln 1
            input %x "x": f32[{size},{size}]
            %zero = constant f32[1,1] 0
            %active = {activation} %x, %zero
            %w = constant f32[{size},{size}] 0.1
            %y = matmul %active, %w from "dense" "MatMul"
            output "y" = %y"#
        );
        folder.write("net.kiln", model);
        let target = "--target x86_64-unknown-linux-gnu --cpu x86-64-v3";
        folder.netkiln(&format!("explain net.kiln {target} {options}"))
    };
    let [strassen, sparse] = ["strassen", "sparse"].map(|way| format!("shortcut of dense: {way}"));
    assert_mentions(&explained(512, "min", ""), &[&strassen]);
    assert_mentions(&explained(32, "min", "--pin *=strassen"), &[&strassen]);
    assert_mentions(&explained(128, "max", ""), &[&sparse, "skipping zeros"]);
    assert_mentions(&explained(128, "min", "--pin *=sparse"), &[&sparse]);
    let plain = [(32, "min", ""), (512, "min", "--pin *=direct"), (128, "max", "--pin *=plain")];
    for (size, activation, options) in plain {
        assert!(!explained(size, activation, options).contains("shortcut of"));
    }
}

#[test]
fn a_larger_packing_must_be_worth_its_bytes() {
    let folder = Folder::new();
    let explained = |side: usize| {
        let model = format!(
            r#"kiln 1
            input %x "x": f32[1,{side},{side},256]
            %w = constant f32[3,3,256,256] 0.1
            %y = conv %x, %w strides=[1, 1] dilations=[1, 1] before=[1, 1] after=[1, 1] groups=1
            output "y" = %y"#
        );
        folder.write("net.kiln", model);
        folder.netkiln("explain net.kiln --json --target x86_64-unknown-linux-gnu --cpu x86-64-v3")
    };
    let reason = "save too little time for those bytes";
    assert_mentions(&explained(6), &[reason]);
    assert!(!explained(28).contains(reason));
}

#[test]
fn tune_writes_pins_that_other_commands_read() {
    let folder = Folder::new();
    let report = folder.netkiln("tune digits.onnx --dim batch=8 -o digits.pins --seconds 1 --json");
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert!(report["tried"].as_u64().unwrap() + report["untried"].as_u64().unwrap() > 0);
    assert!(folder.read("digits.pins").starts_with(b"# netkiln tune"));
    folder.netkiln("build digits.onnx --dim batch=8 --pins digits.pins -o d.so --depfile d.d");
    assert_mentions(&String::from_utf8(folder.read("d.d")).unwrap(), &["digits.pins"]);

    let explain = "explain digits.onnx conv --dim batch=1 --pins own.pins";
    assert_mentions(&folder.refusal(explain), &["--pins own.pins"]);
    folder.write("own.pins", "# by hand\n\nco*=panel1\n");
    assert_mentions(&folder.netkiln(explain), &["panels of 1 vectors"]);
    let overridden = folder.netkiln(&format!("{explain} --pin conv=panel2"));
    assert_mentions(&overridden, &["panels of 2 vectors"]);
    folder.write("own.pins", "conv=panel1\npanel2\n");
    assert_mentions(&folder.refusal(explain), &["line 2"]);
}

#[test]
fn the_manual_lists_the_importers_own_operators() {
    let page = std::fs::read_to_string(repository().join("docs/operators.md")).unwrap();
    assert!(
        page == Folder::new().netkiln("ops --markdown"),
        "run `netkiln ops --markdown > docs/operators.md`"
    );
}
