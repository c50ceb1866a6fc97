//! Operators that the user defines or links, and tfcompile's configuration.

use serde_json::{Value, json};

use crate::support::{Folder, assert_mentions};

const GRAPH: &str = r#"
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape { dim { size: 2 } dim { size: 1 } dim { size: 2 } } } } }
node { name: "minus" op: "Neg" input: "x" }
node { name: "own" op: "Scaled" input: "minus" attr { key: "factor" value { f: 2.5 } } }
node { name: "y" op: "Abs" input: "own" }
"#;

const ELEMENTWISE: &str = r#"kiln 1
input %x "x": f32[]
input %factor "factor": f32[]
%y = mul %x, %factor
output "y" = %y
"#;

/// It sums each row, so its output has another shape.
const BY_ROWS: &str = r#"kiln 1
metadata "operator" = "Scaled"
dim rows min=0 max=1000
dim columns min=1 max=1000
input %x "x": f32[rows,columns]
input %factor "factor": f32[]
%sum = reduce %x kind=sum axes=[1]
%matrix = reshape %factor shape=[1,1]
%y = mul %sum, %matrix
output "y" = %y
"#;

const CALLER: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include "m.h"

int32_t netkiln_extern_Scaled(const netkiln_extern_call *call) {
  const netkiln_tensor *x = call->inputs, *y = call->outputs;
  printf("%s %s %zu %zu %s %zu %d %d\n", call->node, call->attributes, call->input_count,
         call->output_count, x->dtype, y->rank, (int)y->shape[0], (int)y->shape[2]);
  for (int i = 0; i < y->shape[0] * y->shape[2]; i++)
      ((float *)y->data)[i] = ((const float *)x->data)[i] - 10;
  return (*(int *)call->user)++;
}

int main(void) {
  int calls = 0;
  netkiln_options options = {.size = sizeof options, .threads = 1, .user = &calls};
  float x[4] = {1, 2, 3, 4}, y[4] = {0};
  const void *inputs[] = {x};
  void *outputs[] = {y}, *context = malloc(m_context_size(1));
  int64_t dims[] = {2};
  if (m_init_with(context, &options) || m_call(context, inputs, outputs, dims)) return 1;
  printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
  int32_t status = m_call(context, inputs, outputs, dims);
  printf("%d %s\n", status, m_error_node(context));
  return 0;
}
"#;

fn folder() -> Folder {
    let folder = Folder::new();
    for (name, text) in [
        ("g.pbtxt", GRAPH),
        ("Scaled.kiln", ELEMENTWISE),
        ("rows.kiln", BY_ROWS),
        ("caller.c", CALLER),
    ] {
        folder.write(name, text);
    }
    folder
}

/// The signature of an executable, and its outputs for one record.
fn run(folder: &Folder, build: &str, record: &[f32]) -> (Value, Vec<f32>) {
    folder.netkiln(&format!("build {build} -o model"));
    folder.write("in", record.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>());
    let signature =
        serde_json::from_str(&folder.shell("./model <in >out; ./model --signature")).unwrap();
    (
        signature,
        folder.read("out").as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
    )
}

#[test]
fn a_defined_operator_has_shapes_fusion_and_gradients() {
    let (folder, x) = (folder(), [1.0, 2.0, -3.0, 4.0]);
    assert_mentions(&folder.refusal("build g.pbtxt -o m.so"), &["Scaled, at `own`"]);
    let got = run(&folder, "g.pbtxt --ops Scaled.kiln --grad-of y --wrt x", &x).1;
    assert_eq!(got, [2.5, 5.0, 7.5, 10.0, 2.5, 2.5, -2.5, 2.5]);
    let explained: Value =
        serde_json::from_str(&folder.netkiln("explain g.pbtxt --ops Scaled.kiln --json")).unwrap();
    assert_eq!(explained["kernels"][0]["nodes"], json!(["minus", "own", "y"]));

    let (signature, got) = run(&folder, "g.pbtxt --ops rows.kiln", &x);
    assert_eq!((&signature["outputs"][0]["shape"], got), (&json!([2, 1, 1]), vec![7.5, 2.5]));
}

#[test]
fn a_definition_that_does_not_fit_is_refused() {
    let folder = folder();
    let refusal = |text: String| {
        folder.write("Scaled.kiln", text);
        folder.refusal("build g.pbtxt --ops Scaled.kiln -o m.so")
    };
    assert_mentions(
        &refusal(ELEMENTWISE.replace("f32", "f64")),
        &["`own`", "takes `x` as f64[], not f32[2,1,2]"],
    );
    assert_mentions(
        &refusal(ELEMENTWISE.replace("\"factor\"", "\"gain\"")),
        &["no input for the attribute `factor`"],
    );
    assert_mentions(
        &refusal(BY_ROWS.replace("min=1", "min=3")),
        &["columns is outside its bounds"],
    );
    assert_mentions(
        &refusal(ELEMENTWISE.replace("mul", "times")),
        &["Scaled.kiln", "line 4", "`times`"],
    );
}

#[test]
fn an_external_operator_is_the_users_c_function() {
    let folder = folder();
    let said = |record: &str, values: &str| {
        format!("own {{\"factor\":2.5}} 1 1 float32 3 {record}\n{values}\n")
    };
    folder.netkiln("build g.pbtxt --extern Scaled --shape x=n,1,2 --dim n=1..5 -o stored.kiln");
    for (model, library, expected) in [
        ("g.pbtxt --extern Scaled", "libown.a", ["2 2", "11 12 13 14"]),
        ("stored.kiln", "libown.so", ["2 2", "11 12 13 14"]),
        ("g.pbtxt --extern Scaled --ops rows.kiln --no-threads", "libown.so", ["2 1", "11 12 0 0"]),
    ] {
        folder.netkiln(&format!("build {model} --name m -o {library}"));
        let script = format!(
            "cc -std=c99 -Wall -Wextra -pedantic -Werror caller.c ./{library} -pthread \
             -Wl,-rpath,. && ./a.out"
        );
        assert_eq!(
            folder.shell(&script),
            said(expected[0], expected[1]) + &said(expected[0], "9 own")
        );
    }
    assert_mentions(
        &folder.refusal("build stored.kiln -o program"),
        &["`Scaled`", "an executable"],
    );
    assert_mentions(&folder.refusal("bench stored.kiln"), &["`Scaled`", "this process"]);
    assert_mentions(
        &folder.refusal("build g.pbtxt --extern Scaled --extern Ab -o m.so"),
        &["--extern names `Ab`"],
    );
}

#[test]
fn a_tflite_operator_has_its_options_and_declared_shapes() {
    let folder = folder();
    let case =
        crate::support::repository().join("tests/formats/cases/tflite-detection/model.tflite");
    folder.write("model.tflite", std::fs::read(case).unwrap());
    let printed = folder.netkiln("opt model.tflite --extern TFLite_Detection_PostProcess");
    assert_mentions(
        &printed,
        &[
            r#"\"max_detections\":6,\"nms_iou_threshold\":0.4,"#,
            ": f32[1,6,4], f32[1,6], f32[1,6], f32[1]",
        ],
    );
}

const STATEFUL: &str = r#"
node { name: "a" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "file" op: "ReadFile" }
node { name: "pair" op: "Unpack" input: "file" attr { key: "T" value { type: DT_FLOAT } } }
node { name: "total" op: "VarHandleOp" attr { key: "shared_name" value { s: "shared" } } }
node { name: "gain" op: "VarHandleOp" }
node { name: "read_gain" op: "ReadVariableOp" input: "gain" }
node { name: "product" op: "Mul" input: ["a", "read_gain"] }
node { name: "update" op: "AssignAddVariableOp" input: ["total", "product"] }
node { name: "sum" op: "AddV2" input: ["product", "pair:1", "^update"] }
"#;

const CONFIG: &str = r#"# As tfcompile takes it.
feed { id { node_name: "pair" output_index: 1 } name: "offset" shape { } }
feed { id { node_name: "a" } shape { dim { size: 2 } } type: DT_FLOAT }
fetch { id { node_name: "sum" } name: "result" }
fetch { id { node_name: "product" } }
variable { node_name: "total" shape { dim { size: 2 } } type: DT_FLOAT }
variable { node_name: "gain" name: "g" type: DT_FLOAT readonly: true }
"#;

#[test]
fn tfcompiles_configuration_is_read_unchanged() {
    let folder = folder();
    folder.write("s.pbtxt", STATEFUL);
    for config in [CONFIG.to_owned(), format!("\u{feff}{}", CONFIG.replace('\n', "\r\n"))] {
        folder.write("c.pbtxt", config);
        let (signature, got) =
            run(&folder, "s.pbtxt --config c.pbtxt", &[100.0, 1.0, 2.0, 10.0, 20.0, 3.0]);
        let names = |side: &str| -> Value {
            signature[side].as_array().unwrap().iter().map(|p| p["name"].clone()).collect()
        };
        assert_eq!(names("inputs"), json!(["offset", "a", "total", "g"]));
        assert_eq!(names("outputs"), json!(["result", "product", "total/next"]));
        assert_eq!(got, [103.0, 106.0, 3.0, 6.0, 13.0, 26.0]);
    }
    let kept =
        run(&folder, "s.pbtxt --config c.pbtxt --state total/next=total", &[100.0, 1.0, 2.0, 3.0]);
    assert_eq!(kept.1, [103.0, 106.0, 3.0, 6.0]);

    let refusal = |config: String| {
        folder.write("c.pbtxt", config);
        folder.refusal("build s.pbtxt --config c.pbtxt -o m.so")
    };
    assert_mentions(
        &refusal(CONFIG.replace("\"product\"", "\"prodcut\"")),
        &["`prodcut`", "did you mean `product`"],
    );
    assert_mentions(
        &refusal(CONFIG.replace("\"total\"", "\"total\" readonly: true")),
        &["only read"],
    );
    assert_mentions(&refusal(CONFIG.replace("fetch", "fetches")), &["c.pbtxt", "fetches"]);
    assert_mentions(
        &folder.refusal("build digits.onnx --config s.pbtxt -o m.so"),
        &["no tfcompile configuration"],
    );
}
