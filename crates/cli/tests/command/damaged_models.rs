//! Models that break their format's rules are refused by name.

use crate::encoding::{graphdef, kiln, onnx, tflite};
use crate::support::{Folder, assert_mentions, repository};

fn onnx_with(shape: &[i64], data: Vec<u8>) -> Vec<u8> {
    onnx::model(&[onnx::node("y", "Add", "x w")], onnx::weight("w", shape, data))
}

fn graphdef_with(shape: &[i64]) -> String {
    graphdef::constant("w", "DT_FLOAT", shape, "tensor_content: 'four'")
}

#[test]
fn cycles_are_refused() {
    let folder = Folder::new();
    let nodes = [onnx::node("y", "Neg", "z"), onnx::node("z", "Neg", "y")];
    folder.assert_refuses(onnx::model(&nodes, Vec::new()), &["`y`", "depends on itself"]);
    folder.assert_refuses(
        tflite::model(&[0, 1], &[1], b"four", false),
        &["`y` is read before it is computed"],
    );
    let nodes = [("a", "b"), ("b", "a"), ("y", "b")]
        .map(|(name, input)| graphdef::node(name, "Neg", input, ""));
    folder.assert_refuses(nodes.concat(), &["depends on itself"]);
    folder.assert_refuses(kiln("%y = neg %y"), &["line 2", "%y is not defined"]);
}

#[test]
fn negative_sizes_are_refused() {
    let folder = Folder::new();
    folder.assert_refuses(onnx_with(&[-1, -1], onnx::field(9, "four")), &["`w`", "[-1, -1]"]);
    folder.assert_refuses(tflite::model(&[1, 1], &[-1, -1], b"four", false), &["`w`", "negative"]);
    folder.assert_refuses(graphdef_with(&[-1, -1]), &["`w`", "negative"]);
    folder.assert_refuses(kiln("%y = constant f32[-1,-1] 0"), &["line 2", "negative"]);
    folder
        .assert_refuses(kiln("dim n min=-1 max=4\ninput %y \"x\": f32[n]"), &["n may be negative"]);
}

/// Each product is zero, once it has wrapped.
#[test]
fn overflowing_sizes_are_refused() {
    let folder = Folder::new();
    folder.assert_refuses(onnx_with(&[1 << 32; 2], Vec::new()), &["`w`", "2^44 bytes"]);
    folder.assert_refuses(
        tflite::model(&[1, 1], &[1 << 16; 4], b"four", false),
        &["`w`", "2^44 bytes"],
    );
    folder.assert_refuses(graphdef_with(&[1 << 32; 2]), &["`w`", "2^44 bytes"]);
    folder.assert_refuses(
        kiln("%y = constant f32[4294967296,4294967296] []"),
        &["line 2", "2^44 bytes"],
    );
}

#[test]
fn short_weights_are_refused() {
    let folder = Folder::new();
    let words = ["`w`", "takes 8 bytes, but has 4"];
    folder.assert_refuses(onnx_with(&[2], onnx::field(9, "four")), &words);
    folder.assert_refuses(tflite::model(&[1, 1], &[2], b"four", false), &words);
    folder.assert_refuses(graphdef_with(&[2]), &words);
    folder.write("data", "four");
    folder.assert_refuses(onnx_with(&[2], onnx::external("data")), &["`w`", "`data`", "too short"]);
    folder.assert_refuses(kiln("%y = constant f32[2] @0"), &["line 2", "truncated"]);
}

#[test]
fn external_data_stays_inside_the_folder() {
    let (folder, elsewhere) = (Folder::new(), Folder::new());
    elsewhere.write("secret", "four");
    let (secret, directory) = (elsewhere.path("secret"), elsewhere.path(""));
    folder.shell(&format!("ln -s {} link; ln -s {} up", secret.display(), directory.display()));
    let climbing = format!("../{}/secret", directory.file_name().unwrap().display());
    for location in [&climbing, secret.to_str().unwrap(), "link", "up/secret"] {
        let model = onnx_with(&[1], onnx::external(location));
        folder.assert_refuses(model, &["`w`", location, "outside the model's folder"]);
    }
}

#[test]
fn a_model_and_its_data_may_both_be_links_into_a_cache() {
    let folder = Folder::new();
    folder.shell(
        "mkdir blobs snapshot; ln -s ../blobs/1 snapshot/model.onnx; \
        ln -s ../blobs/2 snapshot/data",
    );
    folder.write("blobs/1", onnx_with(&[1], onnx::external("data")));
    folder.write("blobs/2", 2.5f32.to_le_bytes());
    assert_mentions(&folder.netkiln("opt snapshot/model.onnx"), &["2.5"]);
}

#[test]
fn data_in_another_folder_needs_that_folder_allowed() {
    let folder = Folder::new();
    folder.shell("mkdir blobs snapshot; ln -s ../blobs/2 snapshot/data");
    folder.write("snapshot/model.onnx", onnx_with(&[1], onnx::external("data")));
    folder.write("blobs/2", 2.5f32.to_le_bytes());
    assert_mentions(&folder.refusal("opt snapshot/model.onnx"), &["blobs/2", "--allow-folder"]);
    assert_mentions(&folder.netkiln("opt snapshot/model.onnx --allow-folder blobs"), &["2.5"]);
}

#[test]
fn a_checkpoint_is_whole_and_inside_the_folder() {
    let (folder, data) = (Folder::new(), "saved/variables/variables.data-00000-of-00001");
    let saved = repository().join("tests/formats/cases/tensorflow-saved-model/model");
    folder.shell(&format!(
        "cp -R '{}' saved; mv {data} secret; ln -s ../../secret {data}",
        saved.display()
    ));
    assert_mentions(
        &folder.refusal("inspect saved"),
        &["variables.data", "outside the model's folder"],
    );
    folder.shell(&format!("rm {data}; head -c 10 secret > {data}"));
    assert_mentions(&folder.refusal("inspect saved"), &["checkpoint", "lies outside the data"]);
}

#[test]
fn a_fault_in_a_text_graph_has_its_line() {
    Folder::new()
        .assert_refuses(graphdef_with(&[1]) + "\nnode { nom: 'y' }\n\n", &["line 3", "nom"]);
    Folder::new().assert_refuses("node {\n\u{a0}name: 'y' }", &["line 2", r"'\u{a0}'"]);
}

/// After an error, an operator's translation goes on with scalars in place of its matrices.
#[test]
fn weights_that_do_not_fit_an_lstm_are_refused() {
    let mut model =
        std::fs::read(repository().join("tests/formats/cases/tflite-lstm/model.tflite")).unwrap();
    let shape = [2, 3, 4].map(i32::to_le_bytes).concat();
    let place = model.windows(shape.len()).position(|bytes| bytes == shape).unwrap();
    model[place + 8] = 9;
    Folder::new().assert_refuses(model, &["LSTM"]);
}

#[test]
fn a_placeholder_with_no_type_is_refused() {
    let folder = Folder::new();
    folder.write(
        "model.pbtxt",
        r#"node { name: "x" op: "Placeholder" } node { name: "y" op: "Neg" input: "x" }"#,
    );
    for flags in ["", "--feed x"] {
        assert_mentions(
            &folder.refusal(&format!("build model.pbtxt -o m.so {flags}")),
            &["`x`", "--shape"],
        );
    }
}

#[test]
fn text_is_read_with_any_line_ends_and_refused_in_other_encodings() {
    let folder = Folder::new();
    let graph = format!("# café\n{}", graphdef::constant("y", "DT_FLOAT", &[], "float_val: 2.5"));
    for text in [graph, format!("// café\n{}", kiln("%y = constant f32[] 2.5"))] {
        for end in ["\r", "\r\n"] {
            folder.write("model", format!("\u{feff}{}", text.replace('\n', end)));
            assert_mentions(&folder.netkiln("opt model"), &["2.5"]);
        }
        let utf16: Vec<u8> =
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        folder.assert_refuses(utf16, &["UTF-16", "save it as UTF-8"]);
        let latin1: Vec<u8> = format!("\n{text}").chars().map(|letter| letter as u8).collect();
        folder.assert_refuses(latin1, &["line 2 is not UTF-8"]);
    }
}

#[test]
fn a_tflite_variable_keeps_its_shape() {
    Folder::new().assert_refuses(
        tflite::growing_variable(),
        &["changing the variable", "from f32[] to f32[2]"],
    );
}

#[test]
fn an_activation_in_mediapipes_pooling_is_not_ignored() {
    let mut model =
        std::fs::read(repository().join("tests/formats/cases/tflite-unpooling/model.tflite"))
            .unwrap();
    let options = [2, 2, 3, 2, 3].map(i32::to_le_bytes).concat();
    let place = model.windows(options.len()).position(|bytes| bytes == options).unwrap();
    model[place + options.len()] = 1;
    Folder::new().assert_refuses(model, &["its fused activation is not supported"]);
}

#[test]
fn a_state_may_be_named_with_its_port() {
    let nodes = [graphdef::node("next", "Cos", "x", ""), graphdef::node("y", "Neg", "x", "")];
    Folder::new().assert_builds(graphdef::placeholder("x") + &nodes.concat(), "--state next:0=x:0");
}

#[test]
fn a_function_does_not_guess_which_output_of_a_users_operator_it_names() {
    let folder = Folder::new();
    folder.write("Pair.kiln", kiln("input %x \"x\": f32[]\n%y = neg %x\noutput \"same\" = %x"));
    let function =
        graphdef::function("f", &graphdef::node("pair", "Pair", "x", ""), "pair:negated:0");
    let call = graphdef::node("y", "f", "x", "");
    folder
        .write("model", format!("{} {call} library {{ {function} }}", graphdef::placeholder("x")));
    assert_mentions(
        &folder.refusal("opt model --ops Pair.kiln"),
        &["several outputs inside a function"],
    );
}
