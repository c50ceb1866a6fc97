//! Small files that describe much. Each is built or refused under a cap on memory, time and output.

use std::io::Write;

use crate::encoding::{graphdef, kiln, onnx, tflite};
use crate::support::{Folder, assert_mentions, npy};

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|index| line(index) + "\n").collect()
}

#[test]
fn rank_is_limited() {
    let (folder, words) = (Folder::new(), ["33 axes", "limit is 32"]);
    let weight = onnx::weight("w", &[1; 33], onnx::field(9, "four"));
    folder.assert_refuses(onnx::model(&[onnx::node("y", "Add", "x w")], weight), &words);
    folder.assert_refuses(tflite::model(&[1, 1], &[1; 33], b"four", false), &words);
    folder.assert_refuses(graphdef::constant("w", "DT_FLOAT", &[1; 33], ""), &words);
    folder.assert_refuses(kiln(&format!("%y = constant f32{:?} 0", [1; 33])), &words);
}

#[test]
fn nodes_are_counted_before_they_are_read() {
    let (folder, words, count) = (Folder::new(), ["limit of 4194304 nodes"], (1 << 22) + 1);
    let nodes = onnx::field(1, "").repeat(count);
    folder.assert_refuses(onnx::model(&[], nodes.clone()), &words);
    folder.assert_refuses(
        [b"\x08\x01", &onnx::field(2, onnx::field(2, &nodes))[..]].concat(),
        &words,
    );
    folder.assert_refuses(nodes, &words);
    folder.assert_refuses(kiln(&"%\n".repeat(count)), &words);
}

/// Functions from `F0` on, each of which calls the next `calls` times.
fn nested_functions(depth: usize, calls: usize) -> Vec<u8> {
    let function = |level: usize| {
        let next = if level + 1 == depth { "Sin".to_owned() } else { format!("F{}", level + 1) };
        let call = |at: usize| {
            onnx::field(7, onnx::node(&format!("v{}", at + 1), &next, &format!("v{at}")))
        };
        let ends = [
            onnx::field(1, format!("F{level}")),
            onnx::field(4, "v0"),
            onnx::field(5, format!("v{calls}")),
        ];
        onnx::field(
            25,
            [ends.concat(), (0..calls).flat_map(call).collect(), onnx::field(9, onnx::opset())]
                .concat(),
        )
    };
    [
        onnx::model(&[onnx::node("y", "F0", "x")], Vec::new()),
        (0..depth).flat_map(function).collect(),
    ]
    .concat()
}

#[test]
fn nesting_is_limited() {
    let folder = Folder::new();
    folder.assert_builds(nested_functions(32, 1), "");
    folder.assert_refuses(nested_functions(33, 1), &["more than 32 deep"]);
    folder.assert_refuses(
        kiln(&format!("input %c \"c\": bool[]\n{}", "if %c {\n".repeat(9999))),
        &["32 deep"],
    );
    folder
        .assert_refuses(format!("node {{ {}", "attr { value { func { ".repeat(9999)), &["64 deep"]);
}

#[test]
fn functions_cannot_multiply_without_end() {
    Folder::new().assert_refuses(nested_functions(30, 2), &["operations for a file of its size"]);
}

#[test]
fn splits_cannot_multiply_without_end() {
    let whole = graphdef::constant("x", "DT_FLOAT", &[1 << 16], "");
    let unpack = |at, count| {
        graphdef::node(&format!("u{at}"), "Unpack", "x", &graphdef::attribute("num", count))
    };
    let folder = Folder::new();
    folder.assert_refuses(whole.clone() + &unpack(0, "i: 2000000000"), &["`num`", "65536"]);
    folder.assert_refuses(
        whole + &lines(200, |at| unpack(at, "i: 65536")),
        &["operations for a file of its size"],
    );
}

#[test]
fn constants_that_are_written_short_are_limited() {
    let (folder, words) = (Folder::new(), ["`w`", "constants pass the limit"]);
    folder.assert_refuses(
        graphdef::constant("w", "DT_FLOAT", &[1 << 28], "float_val: [1, 2]"),
        &words,
    );
    folder.assert_refuses(tflite::model(&[1, 1], &[1 << 14; 2], b"", true), &words);
}

#[test]
fn folding_stops_when_the_allowance_is_spent() {
    let start = "%v0 = iota shape=[131072] axis=0\n%one = constant i64[1] 1\n";
    let sums = lines(1500, |at| format!("%v{} = add %v{at}, %one", at + 1));
    Folder::new().assert_builds(kiln(&format!("{start}{sums}%y = neg %v1500")), "");
}

#[test]
fn repeated_weights_are_not_written_out() {
    let folder = Folder::new();
    let product = "input %x \"x\": f32[1,65536]\n%y = matmul %x, %w";
    folder.assert_builds(kiln(&format!("%w = constant f32[65536,65536] 1\n{product}")), "");
    let rows =
        format!("%w = constant f32[65536,1024] stored=[1, 1024] {:?}", Vec::from_iter(0..1024));
    for options in ["", "--weights int8", "--weights f16"] {
        folder.assert_builds(kiln(&format!("{rows}\n{product}")), options);
    }
    let convolution =
        "%y = conv %x, %w strides=[1, 1] dilations=[1, 1] before=[1, 1] after=[1, 1] groups=1";
    for (input, weights) in [("f32", "f32"), ("i16", "i8")] {
        let operands = format!(
            "input %x \"x\": {input}[1,64,64,16384]\n%w = constant {weights}[3,3,16384,16384] 1"
        );
        folder.assert_builds(kiln(&format!("{operands}\n{convolution}")), "");
    }
}

#[test]
fn views_of_one_constant_cannot_fill_the_disk() {
    let view = |at| {
        format!("%v{at} = slice %y start=[{at}] step=[1] size=[130000]\noutput \"v{at}\" = %v{at}")
    };
    let (folder, views) = (Folder::new(), lines(1000, view));
    folder.assert_refuses(
        kiln(&format!("%y = iota shape=[131072] axis=0\n{views}")),
        &["weights would take"],
    );
    assert_mentions(&folder.capped("build model -o out.kiln").1, &["weights would take"]);
}

#[test]
fn sizes_cannot_multiply_out_without_end() {
    let (folder, dims) = (Folder::new(), lines(64, |at| format!("dim d{at} min=0 max=1")));
    let sums: Vec<String> = (0..32).map(|at| format!("d{} + d{}", 2 * at, 2 * at + 1)).collect();
    folder.assert_refuses(
        kiln(&format!("{dims}input %y \"x\": f32[{}]", sums.join(","))),
        &["4096 factors"],
    );
    let product: Vec<String> = sums.iter().map(|sum| format!("floordiv({sum}, 1)")).collect();
    folder.assert_refuses(
        kiln(&format!("{dims}input %y \"x\": f32[{}]", product.join("*"))),
        &["1024 factors"],
    );
}

#[test]
fn windows_are_limited() {
    let (folder, x) = (Folder::new(), "input %x \"x\": f32[1,8,1]\n%w = constant f32[1,1,1] 2");
    let window = |stride: i64, before: i64| {
        format!("strides=[{stride}] dilations=[1] before=[{before}] after=[0]")
    };
    let pool = |size: i64| {
        kiln(&format!("{x}\n%y = pool %x kind=sum size=[{size}] {}", window(1, i64::MAX)))
    };
    folder.assert_refuses(pool(i64::MAX), &["window spans more than"]);
    folder.assert_refuses(pool(1), &["padding is more than"]);
    let phases = lines(100, |at| {
        format!("%v{at} = conv_transpose %x, %w {} groups=1", window(4096, at as i64))
    });
    folder.assert_refuses(kiln(&format!("{x}\n{phases}")), &["operations for a file of its size"]);
}

#[test]
fn strides_may_multiply_from_layer_to_layer() {
    let window = "strides=[16777216, 1] dilations=[1, 1] before=[16777216, 0] after=[0, 0]";
    let pools = lines(5, |at| format!("%v{} = pool %v{at} kind=sum size=[1, 1] {window}", at + 1));
    for width in [2, 100_000] {
        Folder::new().assert_builds(
            kiln(&format!("input %v0 \"x\": f32[4,2,{width},8]\n{pools}%y = neg %v5")),
            "",
        );
    }
}

#[test]
fn the_sum_of_all_tensors_is_limited() {
    let totals = lines(4100, |at| format!("%v{} = cumulative %v{at} kind=sum axis=0", at + 1));
    let model = format!("input %v0 \"x\": f32[{}]\n{totals}%y = neg %v4100", 1u64 << 42);
    Folder::new().assert_refuses(kiln(&model), &["more than 2^56 bytes in all"]);
}

#[test]
fn arrays_cannot_unpack_to_much_more_than_their_file() {
    let folder = Folder::new();
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    archive.start_file("image.npy", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(&folder.read("sample.npy")).unwrap();
    let mut bomb = archive.finish().unwrap().into_inner();
    // The unpacked size, in the archive's directory.
    let entry = bomb.windows(4).rposition(|mark| mark == b"PK\x01\x02").unwrap();
    bomb[entry + 24..entry + 28].copy_from_slice(&4_000_000_000u32.to_le_bytes());
    folder.write("bomb.npz", bomb);
    folder.write("long.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff");
    folder.write("deep.npy", npy("<f4", false, &"(".repeat(3000), &[]));
    folder.write("wide.npy", npy("<f4", false, "4294967296, 4294967296", &[]));
    for (given, word) in [
        ("--inputs bomb.npz", "unpacks to"),
        ("--input image=long.npy", "header passes the limit"),
        ("--input image=deep.npy", "not numbers"),
        ("--input image=wide.npy", "shape overflows"),
    ] {
        let (status, message) = folder.capped(&format!("run digits.onnx {given}"));
        assert!(status == Some(1) && message.contains(word), "{given}: {status:?}, {message}");
    }
}

#[test]
fn huge_tensors_are_inspected_but_not_made() {
    let folder = Folder::new();
    folder.write("in.kiln", kiln("input %x \"x\": f32[100000000000]\n%y = neg %x"));
    folder.write("out.kiln", kiln("%y = iota shape=[100000000000] axis=0"));
    for model in ["in.kiln", "out.kiln"] {
        for (command, status) in
            [("inspect", 0), ("explain", 0), ("run", 1), ("verify", 1), ("bench", 1)]
        {
            let (actual, message) = folder.capped(&format!("{command} {model}"));
            assert_eq!(actual, Some(status), "{command} {model}: {message}");
        }
    }
}

#[test]
fn an_input_that_is_made_up_is_limited() {
    let folder = Folder::new();
    folder.write(
        "model",
        kiln("input %x \"x\": u8[1073741825]\n%y = slice %x start=[0] step=[1] size=[1]"),
    );
    assert_mentions(&folder.refusal("bench model"), &["`x`", "--input"]);
}

#[test]
fn tflite_subgraphs_nest_but_do_not_recurse() {
    let folder = Folder::new();
    folder.assert_builds(tflite::calls(1..=32), "");
    folder.assert_refuses(tflite::calls(1..=33), &["more than 32 deep"]);
    folder.assert_refuses(tflite::calls([1, 0]), &["more than 32 deep"]);
}

#[test]
fn tflite_tables_cannot_be_listed_without_end() {
    Folder::new().assert_refuses(tflite::repeated(4096), &["entries for a file of its size"]);
}

/// A graph that gives its input to the function `f0`.
fn graph_calling(functions: &str) -> String {
    format!(
        "{} {} library {{ {functions} }}",
        graphdef::placeholder("x"),
        graphdef::node("y", "f0", "x", "")
    )
}

fn function_calling(name: &str, callee: &str) -> String {
    graphdef::function(name, &graphdef::node("call", callee, "x", ""), "call:y:0")
}

#[test]
fn tensorflow_functions_nest_but_do_not_recurse() {
    let (folder, words) = (Folder::new(), ["recursion", "more than 64 deep"]);
    let chain = |depth: usize| {
        let callee =
            |at: usize| if at + 1 == depth { "Sin".to_owned() } else { format!("f{}", at + 1) };
        graph_calling(&lines(depth, |at| function_calling(&format!("f{at}"), &callee(at))))
    };
    folder.assert_builds(chain(64), "");
    folder.assert_refuses(chain(65), &words);
    folder.assert_refuses(graph_calling(&function_calling("f0", "f0")), &words);

    let arm = |key, function| graphdef::attribute(key, &format!("func {{ name: '{function}' }}"));
    let choice = graphdef::node(
        "choice",
        "If",
        "x x",
        &(arm("then_branch", "f0") + &arm("else_branch", "end")),
    );
    let functions =
        graphdef::function("f0", &choice, "choice:output:0") + &function_calling("end", "Sin");
    folder.assert_refuses(graph_calling(&functions), &words);
}

#[test]
fn the_unused_nodes_of_a_function_count_in_each_call() {
    let unused = lines(2000, |at| graphdef::node(&format!("n{at}"), "Sin", "x", ""));
    let call = |at: usize| graphdef::node(&format!("c{}", at + 1), "f1", &format!("c{at}:y:0"), "");
    let calls = graphdef::node("c0", "f1", "x", "") + &lines(2000, call);
    let functions =
        graphdef::function("f0", &calls, "c2000:y:0") + &graphdef::function("f1", &unused, "x");
    Folder::new().assert_refuses(graph_calling(&functions), &["operations for a file of its size"]);
}

/// Listing each Enter for each Exit would take more than a gigabyte.
#[test]
fn a_loop_may_have_many_ends() {
    let frame = graphdef::attribute("frame_name", "s: 'loop'");
    let ends = |at| {
        let enter = graphdef::node(&format!("in{at}"), "Enter", "x", &frame);
        enter + &graphdef::node(&format!("out{at}"), "Exit", &format!("in{at}"), "")
    };
    Folder::new().assert_refuses(
        graphdef::placeholder("x") + &lines(12_000, ends),
        &["exactly one LoopCond"],
    );
}

#[test]
fn einsum_operands_are_limited() {
    let product = |count: usize| {
        let equation =
            graphdef::attribute("equation", &format!("s: '{}->i'", vec!["i"; count].join(",")));
        let vector = graphdef::constant("v", "DT_FLOAT", &[2], "float_val: [1, -1]");
        vector + &graphdef::node("y", "Einsum", &"v ".repeat(count), &equation)
    };
    let folder = Folder::new();
    folder.assert_builds(product(256), "");
    folder.assert_refuses(product(257), &["257 operands", "limit is 256"]);
}

#[test]
fn lists_of_axes_and_sizes_are_limited() {
    let folder = Folder::new();
    let operands = graphdef::constant("x", "DT_FLOAT", &[1], "")
        + &graphdef::constant("list", "DT_INT32", &[65537], "");
    for operator in ["Sum", "Reshape"] {
        folder.assert_refuses(
            operands.clone() + &graphdef::node("y", operator, "x list", ""),
            &["65537"],
        );
    }
}

#[test]
fn strides_and_dilations_are_limited() {
    let (folder, x) = (Folder::new(), "input %x \"x\": f32[1,8,1]\n%w = constant f32[1,1,1] 2");
    let model = |op: &str, stride: i64, dilation: i64| {
        kiln(&format!(
            "{x}\n%y = {op} %x, %w strides=[{stride}] dilations=[{dilation}] before=[0] after=[0] \
             groups=1"
        ))
    };
    folder.assert_builds(model("conv", 1 << 24, 1 << 24), "");
    folder.assert_refuses(model("conv", (1 << 24) + 1, 1), &["between 1 and 16777216"]);
    folder.assert_refuses(model("conv", 1, (1 << 24) + 1), &["between 1 and 16777216"]);
    folder.assert_refuses(model("conv_transpose", 4097, 1), &["strides", "4096"]);
}
