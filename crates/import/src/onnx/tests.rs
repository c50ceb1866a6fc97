//! Small ONNX files, built field by field: options, refusals and control flow.

use netkiln_graph::{Element, Fault, Model, Tensor, evaluate, verify};
use prost::Message;

use super::proto::{self, Attribute, Graph, Node, ValueInfo};
use crate::{Error, Extent, Options, Result, load_bytes};

const FLOAT: i32 = 1;
const INT8: i32 = 3;
const INT64: i32 = 7;
const BOOL: i32 = 9;

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(|word| word.replace('_', "")).collect()
}

/// `_` marks an omitted input.
fn node(outputs: &str, operator: &str, inputs: &str, attributes: Vec<Attribute>) -> Node {
    Node {
        outputs: words(outputs),
        operator: operator.into(),
        inputs: words(inputs),
        attributes,
        ..Node::default()
    }
}

fn int(name: &str, int: i64) -> Attribute {
    Attribute { name: name.into(), int, ..Attribute::default() }
}

fn ints(name: &str, ints: &[i64]) -> Attribute {
    Attribute { name: name.into(), ints: ints.to_vec(), ..Attribute::default() }
}

fn input(name: &str, element: i32, shape: &str) -> ValueInfo {
    let dims = words(shape)
        .into_iter()
        .map(|name| proto::Dimension { value: name.parse().ok(), name })
        .collect();
    let tensor = proto::TensorType { element, shape: Some(proto::Shape { dims }) };
    ValueInfo {
        name: name.into(),
        ty: Some(proto::Type { tensor: Some(tensor), ..proto::Type::default() }),
    }
}

fn untyped(names: &str) -> Vec<ValueInfo> {
    words(names).into_iter().map(|name| ValueInfo { name, ty: None }).collect()
}

fn subgraph(name: &str, inputs: &str, nodes: Vec<Node>, outputs: &str) -> Attribute {
    let graph =
        Graph { inputs: untyped(inputs), nodes, outputs: untyped(outputs), ..Graph::default() };
    Attribute { name: name.into(), graph: Some(graph.into()), ..Attribute::default() }
}

/// A model whose output is `y`.
fn file(inputs: Vec<ValueInfo>, nodes: Vec<Node>) -> Vec<u8> {
    let graph = Some(Graph { inputs, nodes, outputs: untyped("y"), ..Graph::default() });
    let opsets = vec![proto::Opset { domain: String::new(), version: 18 }];
    proto::Model { ir_version: 9, graph, opsets, ..proto::Model::default() }.encode_to_vec()
}

fn load(file: &[u8], configure: impl FnOnce(&mut Options)) -> Result<Model> {
    let mut options = Options::default();
    configure(&mut options);
    load_bytes(file.to_vec(), &options).inspect(|model| verify(model).unwrap())
}

fn refusal(file: &[u8], configure: impl FnOnce(&mut Options)) -> String {
    load(file, configure).unwrap_err().to_string()
}

fn vector<T: Element>(elements: &[T]) -> Tensor {
    Tensor::from_slice(&[elements.len()], elements)
}

fn scalar(element: impl Element) -> Tensor {
    element.to_scalar().into()
}

fn run(model: &Model, inputs: &[Tensor]) -> Vec<f64> {
    evaluate(model, inputs).unwrap()[0].to_f64s()
}

/// `y = -(a + b)`, with its nodes out of order.
fn negated_sum() -> Vec<u8> {
    let nodes = vec![node("y", "Neg", "sum", vec![]), node("sum", "Add", "a b", vec![])];
    file(vec![input("a", FLOAT, "n"), input("b", FLOAT, "n")], nodes)
}

#[test]
fn dimensions_are_fixed_bounded_or_left_open() {
    let file = negated_sum();
    let open = load(&file, |_| ()).unwrap();
    assert!(open.dims[0].is_unbounded());
    assert_eq!(run(&open, &[vector(&[1f32]), vector(&[3f32])]), [-4.]);
    let free = load(&file, |o| o.dims.extend([("n".into(), 1..=4)])).unwrap();
    assert_eq!(
        (free.dims.len(), run(&free, &[vector(&[1f32, 2.]), vector(&[3f32, 4.])])),
        (1, vec![-4., -6.])
    );
    let fixed = load(&file, |o| o.shapes.extend([("a".into(), vec![Extent::Fixed(3)])])).unwrap();
    assert_eq!(fixed.type_of(fixed.graph.params[1]).to_string(), "f32[3]");
}

#[test]
fn options_that_fit_nothing_are_named() {
    let file = negated_sum();
    assert!(
        refusal(&file, |o| o.shapes.extend([("c".into(), vec![])]))
            .contains("the inputs are `a`, `b`")
    );
    assert!(
        refusal(&file, |o| o.dims.extend([("n".into(), 2..=2), ("m".into(), 2..=2)]))
            .contains("`m`")
    );
    assert!(refusal(&file, |o| o.fetches.push("z".into())).contains("--fetch names `z`"));
    let message = refusal(&file, |o| o.samples.extend([("a".into(), vector(&[1f64]))]));
    assert!(message.contains("must be float32 [n], but the data is float64 [1]"), "{message}");
}

#[test]
fn a_plain_number_takes_its_inputs_type_and_shape() {
    let file = |element| file(vec![input("x", element, "2")], vec![node("y", "Neg", "x", vec![])]);
    let fix = |number: Tensor| move |o: &mut Options| o.consts.extend([("x".into(), number)]);
    assert_eq!(run(&load(&file(FLOAT), fix(scalar(16000i64))).unwrap(), &[]), [-16000.; 2]);
    assert_eq!(run(&load(&file(INT8), fix(scalar(3f64))).unwrap(), &[]), [-3.; 2]);
    for unheld in [scalar(16000i64), scalar(0.5f64)] {
        assert!(refusal(&file(INT8), fix(unheld)).contains("must be int8 [2]"));
    }
}

#[test]
fn feeding_a_tensor_drops_what_came_before_it() {
    let configure = |o: &mut Options| {
        o.dims.insert("n".into(), 1..=4);
        o.feeds.push("sum".into());
    };
    let model = load(&negated_sum(), configure).unwrap();
    assert_eq!(
        (&model.inputs[..], run(&model, &[vector(&[5f32])])),
        (&["sum".into()][..], vec![-5.])
    );
}

#[test]
fn damaged_and_foreign_files_are_refused() {
    let file = negated_sum();
    for length in 1..file.len() {
        assert!(refusal(&file[..length], |_| ()).contains("truncated"), "cut at {length}");
    }
    assert!(
        refusal(b"version https://git-lfs.github.com/spec/v1", |_| ()).contains("git lfs pull")
    );
    assert!(refusal(b"", |_| ()).contains("empty"));
    assert!(
        refusal(&self::file(vec![], vec![node("y", "Neg", "y", vec![])]), |_| ())
            .contains("depends on itself")
    );
}

#[test]
fn unsupported_operators_are_listed_at_once_and_attributes_by_name() {
    let x = || vec![input("x", FLOAT, "1")];
    let nodes = vec![
        node("a", "Frob", "x", vec![]),
        node("b", "Twiddle", "a", vec![]),
        node("y", "Frob", "b", vec![]),
    ];
    assert!(refusal(&file(x(), nodes), |_| ()).ends_with("Frob, at `a`, `y`\n  Twiddle, at `b`"));
    let message = refusal(&file(x(), vec![node("y", "Relu", "x", vec![int("leak", 1)])]), |_| ());
    assert_eq!(message, "node `y`, Relu(f32[1]): its attribute `leak` is not supported");
}

#[test]
fn an_attribute_of_another_type_is_not_read_as_zero_or_empty() {
    for (operator, name, wanted) in [("LeakyRelu", "alpha", "FLOAT"), ("ReduceSum", "axes", "INTS")]
    {
        let attribute = Attribute { kind: proto::Kind::Int.into(), ..int(name, 1) };
        let file =
            file(vec![input("x", FLOAT, "2 2")], vec![node("y", operator, "x", vec![attribute])]);
        let message = refusal(&file, |_| ());
        assert!(
            message.ends_with(&format!("`{name}` has the type INT, where {wanted} is needed")),
            "{message}"
        );
    }
}

#[test]
fn a_flag_that_is_neither_on_nor_off_is_refused() {
    let file = file(
        vec![input("x", FLOAT, "2 2")],
        vec![node("y", "ReduceSum", "x", vec![int("keepdims", -1)])],
    );
    assert!(refusal(&file, |_| ()).ends_with("`keepdims` is -1, where 0 or 1 is needed"));
}

#[test]
fn a_sample_is_frozen_only_if_it_decides_a_shape() {
    let file = file(
        vec![input("x", FLOAT, "2"), input("axes", INT64, "1")],
        vec![node("y", "Unsqueeze", "x axes", vec![])],
    );
    assert!(refusal(&file, |_| ()).contains("--const axes=FILE.npy"));
    let samples = [("x".into(), vector(&[1f32, 2.])), ("axes".into(), vector(&[-1i64]))];
    let model = load(&file, |o| o.samples.extend(samples)).unwrap();
    assert_eq!(
        (model.inputs.len(), model.type_of(model.graph.results[0]).to_string()),
        (1, "f32[2,1]".into())
    );
}

#[test]
fn a_branch_that_cannot_fit_becomes_a_fault() {
    let then = subgraph("then_branch", "", vec![node("t", "Neg", "x", vec![])], "t");
    let otherwise = subgraph(
        "else_branch",
        "",
        vec![node("e", "Transpose", "x", vec![ints("perm", &[1, 0])])],
        "e",
    );
    let file = file(
        vec![input("x", FLOAT, "1"), input("c", BOOL, "")],
        vec![node("y", "If", "c", vec![then, otherwise])],
    );
    let model = load(&file, |_| ()).unwrap();
    assert_eq!(run(&model, &[vector(&[2f32]), scalar(true)]), [-2.]);
    let outcome = evaluate(&model, &[vector(&[2f32]), scalar(false)]);
    assert!(matches!(outcome, Err(netkiln_graph::Error::Fault { fault: Fault::Dimension, .. })));
}

/// The fault of a model of one node, whose float inputs have these shapes, when the free dimension
/// `n` has a size.
fn fault_at(node: &Node, shapes: &[&str], size: usize) -> Option<Fault> {
    let inputs = node.inputs.iter().filter(|name| !name.is_empty());
    let inputs = inputs.zip(shapes).map(|(name, shape)| input(name, FLOAT, shape)).collect();
    let model =
        load(&file(inputs, vec![node.clone()]), |o| o.dims.extend([("n".into(), 1..=9)])).unwrap();
    let twos = |shape: &&str| {
        let shape: Vec<usize> =
            words(shape).iter().map(|extent| extent.parse().unwrap_or(size)).collect();
        Tensor::from_slice(&shape, &vec![2f32; shape.iter().product()])
    };
    evaluate(&model, &shapes.iter().map(twos).collect::<Vec<_>>()).err().map(|error| match error {
        netkiln_graph::Error::Fault { fault, .. } => fault,
        other => panic!("{other}"),
    })
}

#[test]
fn free_sizes_that_do_not_fit_are_faults() {
    let window = vec![ints("kernel_shape", &[3]), ints("strides", &[2])];
    let cases: [(Node, &[&str], [usize; 2], Fault); 4] = [
        (node("y", "Conv", "x w", vec![]), &["1 1 n", "1 1 3"], [3, 2], Fault::Dimension),
        (node("y", "MaxPool", "x", window), &["1 1 n"], [2, 1], Fault::Dimension),
        (
            node("y", "GridSample", "x grid", vec![]),
            &["n 1 2 2", "1 2 2 2"],
            [1, 2],
            Fault::Dimension,
        ),
        (
            node("y", "RNN", "x w r _ lengths", vec![]),
            &["n 1 1", "1 1 1", "1 1 1", "1"],
            [2, 1],
            Fault::Index,
        ),
    ];
    for (node, shapes, sizes, fault) in cases {
        assert_eq!(
            sizes.map(|size| fault_at(&node, shapes, size)),
            [None, Some(fault)],
            "{}",
            node.operator
        );
    }
}

/// Checks that a model of one input `[1, 1, n]` gives with a free `n` what it gives with each size
/// fixed.
fn check_free_against_fixed(nodes: Vec<Node>) {
    let file = file(vec![input("x", FLOAT, "1 1 n")], nodes);
    let free = load(&file, |o| o.dims.extend([("n".into(), 1..=20)])).unwrap();
    for size in [1, 2, 3, 4, 7, 20] {
        let fixed = load(&file, |o| o.dims.extend([("n".into(), size..=size)])).unwrap();
        let values: Vec<f32> = (0..size).map(|at| (at * at % 7) as f32 - 9.0).collect();
        let inputs = [Tensor::from_slice(&[1, 1, values.len()], &values)];
        let (actual, expected) = (run(&free, &inputs), run(&fixed, &inputs));
        let agree = actual.len() == expected.len()
            && actual.iter().zip(&expected).all(|(a, e)| (a - e).abs() < 1e-4);
        assert!(agree, "at {size}: {actual:?}, not {expected:?}");
    }
}

#[test]
fn a_window_may_overhang_a_free_input() {
    for operator in ["MaxPool", "AveragePool", "LpPool"] {
        let window = vec![ints("kernel_shape", &[3]), ints("strides", &[3])];
        check_free_against_fixed(vec![node("y", operator, "x", window)]);
    }
}

#[test]
fn an_antialiased_resize_takes_a_free_input() {
    for mode in ["linear", "cubic"] {
        let mode = Attribute { name: "mode".into(), string: mode.into(), ..Attribute::default() };
        let sizes = node("sizes", "Constant", "", vec![ints("value_ints", &[1, 1, 4])]);
        check_free_against_fixed(vec![
            sizes,
            node("y", "Resize", "x _ _ sizes", vec![mode, int("antialias", 1)]),
        ]);
    }
}

#[test]
fn early_opsets_broadcast_from_an_axis() {
    let nodes = vec![
        node("a", "PRelu", "x v", vec![]),
        node(
            "b",
            "Add",
            "a v",
            vec![int("broadcast", 1), int("axis", 1), ints("consumed_inputs", &[0, 0])],
        ),
        node("y", "Reshape", "b", vec![ints("shape", &[-1])]),
    ];
    let inputs = vec![input("x", FLOAT, "1 2 2"), input("v", FLOAT, "2")];
    let mut model = proto::Model::decode(&file(inputs, nodes)[..]).unwrap();
    model.opsets[0].version = 1;
    let given = [Tensor::from_slice(&[1, 2, 2], &[1f32, -1., 2., -2.]), vector(&[10f32, 100.])];
    assert_eq!(run(&load(&model.encode_to_vec(), |_| ()).unwrap(), &given), [11., 0., 102., -100.]);
}

#[test]
fn indices_must_fit_their_batch_and_their_updates() {
    let cases = [
        ("GatherND", "x i", "1 1", vec![int("batch_dims", 1)]),
        ("ScatterND", "x i u", "2 1", vec![]),
        ("ScatterElements", "x i u", "2 3", vec![]),
    ];
    for (operator, operands, indices, attributes) in cases {
        let inputs =
            vec![input("x", FLOAT, "2 3"), input("i", INT64, indices), input("u", FLOAT, "3 2")];
        let refusal =
            refusal(&file(inputs, vec![node("y", operator, operands, attributes)]), |_| ());
        assert!(refusal.contains("is needed"), "{refusal}");
    }
}

#[test]
fn a_computed_pad_may_crop() {
    let inputs = vec![input("x", FLOAT, "3"), input("amounts", INT8, "2")];
    let nodes = vec![
        node("pads", "Cast", "amounts", vec![int("to", INT64.into())]),
        node("y", "Pad", "x pads", vec![]),
    ];
    let model = load(&file(inputs, nodes), |_| ()).unwrap();
    assert_eq!(run(&model, &[vector(&[1f32, 2., 3.]), vector(&[-1i8, 1])]), [2., 3., 0.]);
}

#[test]
fn a_loop_that_stops_by_itself_needs_a_bound_on_what_it_stacks() {
    let nodes =
        vec![node("next", "Add", "v v", vec![]), node("more", "Less", "next limit", vec![])];
    let body = subgraph("body", "i go v", nodes, "more next v");
    let inputs = vec![input("x", FLOAT, ""), input("limit", FLOAT, ""), input("start", BOOL, "")];
    let file = file(inputs, vec![node("last y", "Loop", "_ start x", vec![body])]);
    assert!(
        matches!(load(&file, |_| ()), Err(Error::Unbounded { name }) if name == "last_iterations")
    );
    let model = load(&file, |o| o.dims.extend([("last_iterations".into(), 0..=4)])).unwrap();
    assert_eq!(run(&model, &[scalar(1f32), scalar(7f32), scalar(true)]), [1., 2., 4.]);
    assert_eq!(run(&model, &[scalar(1f32), scalar(7f32), scalar(false)]), [0f64; 0]);
    let outcome = evaluate(&model, &[scalar(1f32), scalar(99f32), scalar(true)]);
    assert!(matches!(outcome, Err(netkiln_graph::Error::Fault { fault: Fault::Bound, .. })));
}

#[test]
fn a_scan_runs_backward_over_a_free_length() {
    let body =
        subgraph("body", "total row", vec![node("sum", "Add", "total row", vec![])], "sum sum");
    let attributes = vec![body, int("num_scan_inputs", 1), ints("scan_input_directions", &[1])];
    let file = file(
        vec![input("start", FLOAT, ""), input("x", FLOAT, "n")],
        vec![node("end y", "Scan", "start x", attributes)],
    );
    let model = load(&file, |o| o.dims.extend([("n".into(), 0..=9)])).unwrap();
    assert_eq!(run(&model, &[scalar(10f32), vector(&[1f32, 2., 3.])]), [13., 15., 16.]);
}

#[test]
fn a_slice_that_follows_the_iteration_has_a_fixed_size() {
    let constant = |name, value| node(name, "Constant", "", vec![int("value_int", value)]);
    let nodes = vec![
        constant("zero", 0),
        constant("one", 1),
        node("next", "Add", "i one", vec![]),
        node("start", "Unsqueeze", "i zero", vec![]),
        node("end", "Unsqueeze", "next zero", vec![]),
        node("row", "Slice", "x start end", vec![]),
    ];
    let repeat = node("y", "Loop", "count _", vec![subgraph("body", "i go", nodes, "go row")]);
    let model =
        load(&file(vec![input("x", FLOAT, "3")], vec![constant("count", 3), repeat]), |_| ())
            .unwrap();
    assert_eq!(model.type_of(model.graph.results[0]).to_string(), "f32[3,1]");
    assert_eq!(run(&model, &[vector(&[4f32, 5., 6.])]), [4., 5., 6.]);
}

#[test]
fn a_state_grows_from_call_to_call_until_its_bound() {
    let nodes = vec![
        node("all", "Concat", "past x", vec![int("axis", 0)]),
        node("y", "ReduceSum", "all", vec![]),
    ];
    let file = file(vec![input("past", FLOAT, "n"), input("x", FLOAT, "1")], nodes);
    let keep = |o: &mut Options, output: &str| {
        o.fetches = words("y all");
        o.dims.insert("n".into(), 0..=1);
        o.states.push((output.into(), "past".into()));
    };
    let model = load(&file, |o| keep(o, "all")).unwrap();
    assert_eq!((model.inputs.len(), model.outputs.len(), model.dims.len()), (1, 1, 0));
    let mut state = netkiln_graph::State::new(&model);
    let mut call = |x: f32| netkiln_graph::evaluate_with_state(&model, &[vector(&[x])], &mut state);
    assert_eq!(call(3.0).unwrap()[0].to_f64s(), [3.0]);
    assert_eq!(call(4.0).unwrap()[0].to_f64s(), [7.0]);
    assert!(matches!(call(5.0), Err(netkiln_graph::Error::Fault { fault: Fault::Bound, .. })));
    assert!(refusal(&file, |o| keep(o, "z")).contains("--state names `z`"));
}

#[test]
fn a_state_takes_its_batch_from_the_first_call() {
    let nodes = vec![node("next.0", "Add", "last.0 x", vec![]), node("y", "Neg", "next.0", vec![])];
    let file = file(vec![input("last.0", FLOAT, "batch"), input("x", FLOAT, "batch")], nodes);
    let keep = |o: &mut Options| {
        o.fetches = words("y next.0");
        o.states.push(("next.*".into(), "last.*".into()));
    };
    for bounds in [None, Some(1..=4)] {
        let model = load(&file, |o| {
            keep(o);
            o.dims.extend(bounds.clone().map(|bounds| ("batch".into(), bounds)));
        });
        let (model, misfit) = (model.unwrap(), vector(&[1f32, 2., 3.]));
        let mut state = netkiln_graph::State::new(&model);
        let mut call = |x| netkiln_graph::evaluate_with_state(&model, &[x], &mut state);
        assert_eq!(call(vector(&[1f32, 2.])).unwrap()[0].to_f64s(), [-1., -2.]);
        assert_eq!(call(vector(&[3f32, 4.])).unwrap()[0].to_f64s(), [-4., -6.]);
        assert!(matches!(
            call(misfit),
            Err(netkiln_graph::Error::Fault { fault: Fault::Dimension, .. })
        ));
    }
}

#[test]
fn a_state_that_would_stay_empty_is_refused() {
    let nodes = vec![node("next", "Add", "last x", vec![]), node("y", "Neg", "next", vec![])];
    let file = file(vec![input("last", FLOAT, "rows"), input("x", FLOAT, "batch")], nodes);
    let keep = |o: &mut Options| {
        o.fetches = words("y next");
        o.states.push(("next".into(), "last".into()));
    };
    assert!(refusal(&file, keep).contains("--dim rows=1"));
}

#[test]
fn random_numbers_have_their_distributions_moments() {
    for (operator, mean, square) in [("RandomUniform", 0.5, 1.0 / 3.0), ("RandomNormal", 0.0, 1.0)]
    {
        let file = file(vec![], vec![node("y", operator, "", vec![ints("shape", &[10_000])])]);
        let draws = run(&load(&file, |_| ()).unwrap(), &[]);
        let moment = |power| draws.iter().map(|x| x.powi(power)).sum::<f64>() / 1e4;
        assert!((moment(1) - mean).abs() < 0.05 && (moment(2) - square).abs() < 0.05, "{operator}");
    }
}

#[test]
fn a_fourier_transform_is_limited() {
    let file = |points| {
        file(vec![input("x", FLOAT, &format!("1 {points} 1"))], vec![node("y", "DFT", "x", vec![])])
    };
    assert!(load(&file(1 << 20), |_| ()).is_ok());
    assert!(load(&file(65537), |_| ()).is_ok());
    assert!(refusal(&file(1048577), |_| ()).contains("1048577 points is above 1048576"));
}

/// The elements differ in length, so the loop has to be written out.
#[test]
fn a_loop_that_carries_a_sequence_is_limited() {
    let file = |count| {
        let nodes = vec![
            node("count", "Constant", "", vec![int("value_int", count)]),
            node("first", "SequenceConstruct", "a b", vec![]),
            node(
                "last",
                "Loop",
                "count _ first",
                vec![subgraph("body", "i go parts", vec![], "go parts")],
            ),
            node("y", "ConcatFromSequence", "last", vec![int("axis", 0)]),
        ];
        file(vec![input("a", FLOAT, "1"), input("b", FLOAT, "2")], nodes)
    };
    assert_eq!(
        run(&load(&file(4096), |_| ()).unwrap(), &[vector(&[1f32]), vector(&[2f32, 3.])]),
        [1., 2., 3.]
    );
    let message = refusal(&file(4097), |_| ());
    assert!(message.contains("over 4096 iterations"), "{message}");
}
