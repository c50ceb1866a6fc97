//! The stated arithmetic of each op, as the evaluator computes it.

use netkiln_graph::{Error, Fault, Tensor, evaluate, read_kiln};

/// Applies an op to constants, which are named `%a`, `%b` and `%c`.
fn apply(operands: &[&str], op: &str) -> Result<Tensor, Error> {
    let constants: String =
        operands.iter().zip('a'..).map(|(x, name)| format!("%{name} = constant {x}\n")).collect();
    Ok(evaluate(&read_kiln(format!("kiln 1\n{constants}%y = {op}\noutput \"y\" = %y"))?, &[])?
        .remove(0))
}

const CASES: &[(&[&str], &str, &str)] = &[
    (&["i8[4] [-128, 7, -7, 5]", "i8[4] [-1, -2, 2, 0]"], "div %a, %b", "i8[4] [-128, -3, -3, 0]"),
    (&["i32[3] [7, -7, 5]", "i32[3] [-2, 2, 0]"], "rem %a, %b", "i32[3] [1, -1, 0]"),
    (&["i8[3] [-8, -8, 8]", "i8[3] [1, 8, 100]"], "shr %a, %b", "i8[3] [-4, -1, 0]"),
    (&["u8[2] 129", "u8[2] [1, 8]"], "shl %a, %b", "u8[2] [2, 0]"),
    (&["f32[3] [NaN, 1, 3]", "f32[3] [1, NaN, 2]"], "max %a, %b", "f32[3] [NaN, NaN, 3.0]"),
    (&["f32[3] [0.5, 1.5, -2.5]"], "round %a", "f32[3] [0.0, 2.0, -2.0]"),
    (&["f32[4] [NaN, -1e9, 1e9, -1.9]"], "cast %a to=i8", "i8[4] [0, -128, 127, -1]"),
    (&["i32[2] [257, -1]"], "cast %a to=u8", "u8[2] [1, 255]"),
    (&["i4[3] [-8, 7, -1]"], "cast %a to=f32", "f32[3] [-8.0, 7.0, -1.0]"),
    (&["u64[1] 18446744073709551615", "u64[1] 1"], "lt %a, %b", "bool[1] [0]"),
    (&["i32[4] [0, 1, 2, 3]"], "slice %a start=[3] step=[-2] size=[2]", "i32[2] [3, 1]"),
    (&["f32[2,0] []"], "reduce %a kind=max axes=[1]", "f32[2,1] [-inf, -inf]"),
    (&["i32[2,2] [1, 2, 3, 4]"], "cumulative %a kind=product axis=0", "i32[2,2] [1, 2, 3, 8]"),
    (&["f32[4] [1, NaN, 2, 1]"], "argsort %a descending=true", "i64[4] [1, 2, 0, 3]"),
    (&["f32[3] [1000, 1000, -inf]"], "softmax %a axis=0", "f32[3] [0.5, 0.5, 0.0]"),
    (
        &["f32[2] [1, 5]"],
        "normalize %a axes=[0] epsilon=12 subtract_mean=true",
        "f32[2] [-0.5, 0.5]",
    ),
    (
        &["i32[2] 1", "i64[3] [1, 1, 0]", "i32[3] [2, 3, 4]"],
        "scatter %a, %b, %c combine=add",
        "i32[2] [5, 6]",
    ),
    (&["i16[1,2] [255, -255]", "i8[2,1] [127, -128]"], "matmul %a, %b", "i32[1,1] [65025]"),
    (
        &["i32[1,3,2] [1, 10, 2, 20, 3, 30]", "i32[2,1,2] [1, 2, 3, 4]"],
        "conv %a, %b strides=[1] dilations=[2] before=[1] after=[0] groups=2",
        "i32[1,2,2] [6, 80, 10, 140]",
    ),
    (
        &["i32[1,2,1] [1, 10]", "i32[3,1,1] [1, 2, 3]"],
        "conv_transpose %a, %b strides=[2] dilations=[1] before=[1] after=[-1] groups=1",
        "i32[1,5,1] [2, 13, 20, 30, 0]",
    ),
    (
        &["f32[1,3,1] [-1, -2, -3]"],
        "pool %a kind=max size=[2] strides=[2] dilations=[1] before=[0] after=[1]",
        "f32[1,2,1] [-1.0, -3.0]",
    ),
];

#[test]
fn ops_compute_what_they_state() {
    let outcomes = CASES
        .iter()
        .map(|(operands, op, expected)| (op, format!("{:?}", apply(operands, op)), expected));
    let failures: Vec<_> =
        outcomes.filter(|(_, found, expected)| *found != format!("Ok({expected})")).collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn an_index_out_of_range_is_a_fault() {
    for index in ["i64[] -1", "i64[] 2"] {
        let outcome = apply(&["f32[2] 0", index], "gather %a, %b axis=0");
        assert!(matches!(outcome, Err(Error::Fault { fault: Fault::Index, .. })), "{outcome:?}");
    }
}
