//! The text form, the file around it, and the verifier.

use netkiln_graph::{
    Builder, Error, Fault, Model, State, Tensor, evaluate, evaluate_with_state, read_kiln,
    with_guards, write_kiln,
};

const STATEFUL: &str = r#"kiln 1
metadata "note" = "a \"quote\",\nand \u{1b}"
dim "n / 2" min=1 max=8
symbol kept min=0 max=99
symbol taken min=1 max=16
input %0 "x" scale=[0.5] zero_point=[-3] axis=0: i8["n / 2"]
input %1 "twice": bool[]
variable %2 "history": i8[kept] = i8[0] []
%3 = if %1 : i8[taken] from "choose" "If" {
  %4 = concat %0, %0 axis=0 : i8[2*"n / 2"]
  yield %4
} else {
  yield %0
}
%5 = concat %2, %3 axis=0 : i8[kept + taken]
%6 = constant f32[2,3] stored=[1, 3] [0x7fc00001, -inf, 1e-40]
%7 = dims values=[-taken + floordiv(kept + 1, 2), min(5, kept)] shape=[2] : i64[2]
output "all" = %5
output "odd" = %6
output "sizes" = %7
next "history" = %5
"#;

#[test]
fn text_reads_back_as_it_was_written() {
    assert_eq!(read_kiln(STATEFUL).unwrap().to_string(), STATEFUL);
}

#[test]
fn a_variable_grows_from_call_to_call() {
    let model = read_kiln(STATEFUL).unwrap();
    let mut state = State::new(&model);
    let mut call = |x: i8, twice: bool| {
        let inputs = [Tensor::from_slice(&[1], &[x]), Tensor::from_slice(&[], &[twice])];
        evaluate_with_state(&model, &inputs, &mut state).unwrap()[0].to_vec::<i8>()
    };
    assert_eq!((call(1, true), call(2, false)), (vec![1, 1], vec![1, 1, 2]));
}

fn file_of(model: &Model) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_kiln(model, &mut bytes).unwrap();
    bytes
}

#[test]
fn large_constants_follow_the_text_and_any_truncation_is_noticed() {
    let b = Builder::new();
    let weights = b.constant(Tensor::from_slice(&[9, 11], &(0..99u8).collect::<Vec<_>>()));
    let model = b
        .finish(vec![("a".into(), weights), ("b".into(), weights.transpose(&[1, 0]))], &[])
        .unwrap();
    let bytes = file_of(&model);
    let read = read_kiln(bytes.clone()).unwrap();
    assert!(
        read.graph.nodes.iter().map(|node| &node.op).eq(model
            .graph
            .nodes
            .iter()
            .map(|node| &node.op))
    );
    assert_eq!((bytes.len() - 99) % 64, 0);
    assert_eq!(file_of(&read), bytes);
    assert!((0..bytes.len()).all(|length| read_kiln(bytes[..length].to_vec()).is_err()));
}

#[test]
fn broken_text_is_refused_with_its_cause() {
    let cases = [
        ("kiln 1", "kiln 99", "version 99"),
        ("concat %2, %3", "concat %2, %9", "line 15: %9 is not defined"),
        ("concat %2, %3 axis=0 : i8[kept + taken]", "concat %2, %4 axis=0", "outside its scope"),
        ("i8[kept + taken]", "i8[kept]", "not [i8[kept]]"),
        ("yield %0", "yield %1", "cannot become the outputs"),
        ("if %1", "if %0", "a condition must be a rank-0 bool"),
        ("symbol taken", "dim taken", "taken is defined twice"),
        ("i8[0] []", "u8[0] []", "`history` does not stay i8[kept]"),
        ("next \"history\" = %5", "", "the results are not the outputs and variables"),
    ];
    for (old, new, cause) in cases {
        let message = read_kiln(STATEFUL.replace(old, new)).unwrap_err().to_string();
        assert!(message.contains(cause), "`{new}` gave: {message}");
    }
}

#[test]
fn guards_stop_what_would_reach_outside_a_tensor() {
    let cases = [
        ("slice %x start=[2] step=[1] size=[2]", 4, 3),
        ("slice %x start=[0] step=[3] size=[n - 1]", 2, 3),
        ("slice %x start=[1] step=[-1] size=[n]", 2, 3),
        ("slice %x start=[5] step=[1] size=[n - 1]", 1, 2),
        ("reshape %x shape=[2,2]", 4, 3),
        ("pad %x, %zero before=[n - 2] after=[0]", 2, 1),
        ("iota shape=[n - 2] axis=0", 2, 1),
    ];
    for (node, fitting, other) in cases {
        let head = "kiln 1\ndim n min=1 max=8\ninput %x \"x\": f32[n]\n%zero = constant f32[] 0.0";
        let model = read_kiln(format!("{head}\n%y = {node}\noutput \"y\" = %y")).unwrap();
        let guarded = with_guards(model.clone()).unwrap();
        let run = |model, n| evaluate(model, &[Tensor::from_slice(&[n], &vec![1f32; n])]);
        assert_eq!(run(&guarded, fitting).unwrap(), run(&model, fitting).unwrap(), "{node}");
        assert!(
            matches!(run(&guarded, other), Err(Error::Fault { fault: Fault::Dimension, .. })),
            "{node}"
        );
        assert_eq!(with_guards(guarded.clone()).unwrap().to_string(), guarded.to_string());
    }
}
