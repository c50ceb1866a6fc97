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
fn the_manual_lists_the_importers_own_operators() {
    let page = std::fs::read_to_string(repository().join("docs/operators.md")).unwrap();
    assert!(
        page == Folder::new().netkiln("ops --markdown"),
        "run `netkiln ops --markdown > docs/operators.md`"
    );
}
