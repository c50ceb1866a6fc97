//! Gradients, losses and training, by their flags.

use serde_json::{Value, json};

use crate::support::{Folder, assert_mentions, npy};

/// `y = relu(x * w + b)`, where `w` and `b` hold equal numbers, which a compiler would like to
/// share.
const LAYER: &str = r#"
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape { dim { size: 2 } } } } }
node { name: "w" op: "Const" attr { key: "value" value { tensor {
       dtype: DT_FLOAT tensor_shape { dim { size: 2 } } float_val: [2, 3] } } } }
node { name: "b" op: "Const" attr { key: "value" value { tensor {
       dtype: DT_FLOAT tensor_shape { dim { size: 2 } } float_val: [2, 3] } } } }
node { name: "product" op: "Mul" input: ["x", "w"] }
node { name: "sum" op: "AddV2" input: ["product", "b"] }
node { name: "y" op: "Relu" input: "sum" }
node { name: "steps" op: "Floor" input: "y" }
node { name: "z" op: "Square" input: "steps" }
"#;

fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn layer() -> Folder {
    let folder = Folder::new();
    folder.write("layer.pbtxt", LAYER);
    folder.write("x.npy", npy("<f4", false, "2,", &floats(&[5.0, -4.0])));
    folder.write("other.npy", npy("<f4", false, "2,", &floats(&[10.0, 1.0])));
    folder
}

/// The outputs of an executable for some records.
fn outputs(folder: &Folder, build: &str, records: &[f32]) -> Vec<f32> {
    folder.netkiln(&format!("build {build} -o model"));
    folder.write("in", floats(records));
    folder.shell("./model <in >out");
    folder.read("out").as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

fn names(signature: &Value, side: &str) -> Value {
    signature[side].as_array().unwrap().iter().map(|port| port["name"].clone()).collect()
}

#[test]
fn inputs_weights_and_inner_tensors_each_have_their_own_gradient() {
    let (folder, model) =
        (layer(), "layer.pbtxt --fetch y --grad-of y --wrt x:0 --wrt w --wrt b --wrt product");
    assert_eq!(
        outputs(&folder, model, &[5.0, -4.0]),
        [12.0, 0.0, 2.0, 0.0, 5.0, 0.0, 1.0, 0.0, 1.0, 0.0]
    );
    let signature: Value = serde_json::from_str(&folder.shell("./model --signature")).unwrap();
    assert_eq!(names(&signature, "inputs"), json!(["x"]));
    assert_eq!(
        names(&signature, "outputs"),
        json!(["y", "grad/x", "grad/w", "grad/b", "grad/product"])
    );
}

#[test]
fn a_tflite_weight_has_a_gradient() {
    let folder = Folder::new();
    let case = crate::support::repository().join("tests/formats/cases/tflite-transpose-bias");
    folder.shell(&format!("cp {}/* .", case.display()));
    // The bias is added to each of 6 by 8 pixels.
    let printed = folder.netkiln("run model.tflite --inputs inputs.npz --grad-of t3 --wrt t2");
    let gradient = printed.lines().find(|line| line.starts_with("grad/t2")).unwrap();
    assert_eq!(gradient.matches(" 48").count(), 5, "{printed}");
}

#[test]
fn a_cotangent_is_a_further_input() {
    let (folder, model) = (layer(), "layer.pbtxt --fetch y --grad-of y --wrt x --cotangent");
    assert_eq!(outputs(&folder, model, &[5.0, 4.0, 10.0, 1.0]), [12.0, 15.0, 20.0, 3.0]);
    assert_mentions(
        &folder.netkiln(&format!("run {model} --input x=x.npy --input cotangent/y=other.npy")),
        &["grad/x"],
    );
}

#[test]
fn each_tensor_can_have_its_own_output() {
    let model =
        "layer.pbtxt --fetch y --fetch product --grad-of y --wrt x --grad-of product --wrt b";
    assert_eq!(outputs(&layer(), model, &[5.0, 4.0])[4..], [2.0, 3.0, 0.0, 0.0]);
}

#[test]
fn sgd_steps_at_each_call_unless_the_rate_is_zero() {
    // The error is (2, 0) at first, so the loss is 2 and its gradient for `b` is (2, 0).
    let record = |rate: f32| [5.0, 4.0, 10.0, 15.0, rate];
    let records = [record(0.25), record(0.0), record(0.0)].concat();
    let got = outputs(&layer(), "layer.pbtxt --fetch y --loss mse --train b", &records);
    assert_eq!(got, [12.0, 15.0, 2.0, 11.5, 15.0, 1.125, 11.5, 15.0, 1.125]);
}

#[test]
fn adam_follows_its_published_update() {
    let model = "layer.pbtxt --fetch y --loss mse --train b --optimizer adam --learning-rate 0.5";
    let got = outputs(&layer(), model, &[5.0, 4.0, 10.0, 15.0].repeat(6));
    let (mut y, mut mean, mut square) = (12.0f64, 0.0, 0.0);
    for (step, record) in (1..).zip(got.chunks(3)) {
        assert!(
            (f64::from(record[0]) - y).abs() < 1e-5 && record[1] == 15.0,
            "step {step}: {record:?}, not {y}"
        );
        (mean, square) =
            (0.9 * mean + 0.1 * (y - 10.0), 0.999 * square + 0.001 * (y - 10.0).powi(2));
        y -= 0.5 * mean
            / (1.0 - 0.9f64.powi(step))
            / ((square / (1.0 - 0.999f64.powi(step))).sqrt() + 1e-8);
    }
}

#[test]
fn cross_entropy_takes_no_second_softmax() {
    let folder = Folder::new();
    let logits = "kiln 1\ninput %x \"x\": f32[1,2]\n";
    folder.write("logits.kiln", format!("{logits}output \"y\" = %x"));
    folder.write("softmax.kiln", format!("{logits}%y = softmax %x axis=1\noutput \"y\" = %y"));
    for model in ["logits.kiln", "softmax.kiln"] {
        // The last two floats are the label: an int64 zero.
        let got = outputs(
            &folder,
            &format!("{model} --loss softmax-cross-entropy --wrt x"),
            &[0.0, 3f32.ln(), 0.0, 0.0],
        );
        let is_close = |(got, expected): (&f32, f32)| (got - expected).abs() < 1e-6;
        assert!(got[2..].iter().zip([4f32.ln(), -0.75, 0.75]).all(is_close), "{model}: {got:?}");
    }
}

#[test]
fn what_has_no_gradient_is_refused_with_the_path_to_it() {
    let folder = layer();
    let refusal = |flags: &str| folder.refusal(&format!("build layer.pbtxt -o m.so {flags}"));
    assert_mentions(
        &refusal("--grad-of z --wrt x"),
        &["`steps` (Floor) passes no gradient on to `x`", "`z` <- `z`"],
    );
    let path = "`y` <- `y` (Relu) <- `sum` (AddV2) <- `product` (Mul)";
    assert_mentions(
        &refusal("--fetch y --extern Mul --grad-of y --wrt x"),
        &["has no gradient", path],
    );
    assert_mentions(&refusal("--grad-of y --wrt x"), &["--grad-of names `y`", "--fetch"]);
    assert_mentions(&refusal("--fetch y --grad-of y --wrt steps"), &["--wrt names `steps`"]);
    assert_mentions(&refusal("--fetch y --loss mse --train bias*"), &["`bias*`", "no weight"]);
    assert_mentions(&refusal("--fetch y --fetch z --loss mse"), &["one output"]);
    assert_eq!(
        folder.attempt("build layer.pbtxt -o m.so --wrt x".split(' ')).status.code(),
        Some(2)
    );
}

#[test]
fn a_loop_that_no_counter_limits_needs_a_bound() {
    let folder = Folder::new();
    let model = "kiln 1\ninput %x \"x\": f32[]\n%limit = constant f32[] 100\n\
        %first = lt %x, %limit\n\
        %y = while %first, %x : f32[] with %now {\n%next = mul %now, %x\n\
        %more = lt %next, %limit\nyield %more, %next\n}\n\
        output \"y\" = %y";
    folder.write("power.kiln", model);
    let flags = "power.kiln --grad-of y --wrt x";
    assert_mentions(
        &folder.refusal(&format!("build {flags} -o m.so")),
        &["--dim loop_iterations=0..MAX"],
    );
    assert_eq!(
        outputs(&folder, &format!("{flags} --dim loop_iterations=0..4"), &[3.0, 200.0]),
        [243.0, 405.0, 200.0, 1.0]
    );
    folder.write("in", floats(&[2.0]));
    assert_mentions(&folder.shell("! ./model <in 2>&1"), &["bound"]);
}

#[test]
fn the_example_learns_to_read_mirrored_digits() {
    let folder = Folder::new();
    let example = crate::support::repository().join("examples/finetune");
    let bin = std::path::Path::new(env!("CARGO_BIN_EXE_netkiln")).parent().unwrap().display();
    let said = folder.shell(&format!(
        "mkdir digits finetune; mv digits.onnx digits; cd finetune; cp {}/* .; \
         PATH={bin}:$PATH make -s run",
        example.display()
    ));
    let accuracy = |label: &str| -> f32 {
        let line = said
            .lines()
            .find_map(|line| line.strip_prefix(label))
            .unwrap_or_else(|| panic!("{said}"));
        line.trim_matches([' ', '%']).parse().unwrap()
    };
    assert!(accuracy("before:") < 60.0 && accuracy("after:") > 85.0, "{said}");
    assert_eq!(accuracy("restored:"), accuracy("after:"));
}
