//! The text form, the verifier's refusals and the interpreter's faults.

use netkiln_kernel::*;

const PRINTED: &str = r#"lanes 8
import @sched_yield() -> i32
data @"a \22name\22\0a" = "\00\ffz // text"

export func @sum(%0: index, %1: index) {
  %2: vf32 = for 0, %1, 32, -0.0:vf32 (%3, %4) {
    %5: index = add %0, %3
    %6: vf32 = load.f32 %5[-64], 3 !7
    %7: vf32 = mul_add %6, 0x7fc00001:vf32, %4
    yield %7
  }
  %8: vf32 = swap_lanes 4, %2
  %9: i32 = call @sum#2
  %10: bool = lt_u %9, -1:i32
  if %10 {
    store.f16 %0, %8
  }
}

func @sum#2() {
  %0: index = address @"a \22name\22\0a"
  %1: i32 = load.i8 %0[1]
  yield %1
}

func @narrow(%0: index) {
  %1: vi8 = load_interleaved.u8 %0, %0[8], %0[-8]
  %2: vi8 = interleave.high 2, %1, -128:vi8
  %3: vi32 = dot.mixed_quads %1, %2, 0:vi32
  %4: vi32 = add_neighbours %3, %3
  %5: vi16 = convert.bits %4
  store.i16 %0, %5
}
"#;

#[test]
fn text_survives_a_round_trip() {
    let program = parse(PRINTED).unwrap();
    assert_eq!(program.to_string(), PRINTED);
    assert_eq!(
        Interpreter::new(&program, &[]).unwrap().call(Global::Function(1), &[]),
        Ok(Some(u64::MAX))
    );
}

#[test]
fn damaged_text_is_refused_or_prints_again() {
    for at in 0..PRINTED.len() {
        for damaged in [
            PRINTED[..at].to_owned(),
            format!("{}{}", &PRINTED[..at], &PRINTED[at + 1..]),
            format!("{}é{}", &PRINTED[..at], &PRINTED[at..]),
        ] {
            if let Some(program) = parse(&damaged).ok().filter(|program| verify(program).is_ok()) {
                assert_eq!(parse(&program.to_string()).unwrap().to_string(), program.to_string());
            }
        }
    }
}

fn function(body: &str) -> Result<Program, ParseError> {
    parse(&format!("func @f(%p: index) {{\n{body}\n}}"))
}

#[test]
fn syntax_errors_name_their_line() {
    let deep = "if 1:bool {\n".repeat(100_000);
    let cases = [
        ("%x: i32 = frobnicate %p", "line 2: `frobnicate` is not an operation"),
        ("if 1:bool {\n%x: index = neg %p\n}\nyield %x", "line 5: `%x` is not defined here"),
        ("%p: index = neg %p", "line 2: `%p` is defined twice"),
        ("call @g", "line 2: `@g` is not defined"),
        ("yield 4294967296:i32", "line 2: 4294967296 is out of range here"),
        ("yield 1\npause", "line 3: expected `}`, but found `pause`"),
        (&deep, "line 201: regions are nested more than 200 deep"),
    ];
    for (body, message) in cases {
        assert_eq!(function(body).unwrap_err().to_string(), message);
    }
}

#[test]
fn invalid_programs_are_refused() {
    let cases = [
        ("%x: index = add %p, 1:i32", "Binary(Add) cannot take [Index, I32]"),
        ("%x: vi32 = div 1:vi32, 2:vi32", "Binary(Div) cannot take"),
        ("%n: vi32 = load.i32 %p\n%x: vi32 = shl %n, %n", "must be a constant"),
        ("%x: vi8 = mul 1:vi8, 2:vi8", "Binary(Mul) cannot take"),
        ("%x: vi8 = shr_u 1:vi8, 8:vi8", "below the width of a lane"),
        ("%x: vi8 = add 1:vi8, 128:vi8", "must fit the type"),
        ("%x: vi8 = load.i16 %p", "cannot take"),
        ("%x: vi16 = load.i8 %p, 3", "cannot take"),
        ("%x: vi16 = load_interleaved.i16 %p, %p, %p", "cannot take"),
        ("%x: vi32 = dot.pairs 1:vi32, 1:vi32, 0:vi32", "Dot(Pairs) cannot take"),
        ("%x: vi8 = interleave.low 3, 1:vi8, 2:vi8", "1, 2, 4 or 8 bytes"),
        ("store.i8 %p, 0:vi16", "cannot take"),
        ("store.f32 %p, 0:vf32, 9", "from one lane to all"),
        ("for 0, 4, 0 (%i) {\n}", "the step must be positive"),
        ("%x: i32 = if 1:bool {\nyield 1:i32\n}", "If cannot take"),
        ("call @f", "Call(Function(0)) cannot take"),
        ("yield 1:f32", "scalar integers"),
    ];
    for (body, reason) in cases {
        let refusal = verify(&function(body).unwrap()).unwrap_err();
        assert!(refusal.reason.contains(reason), "{body}: {refusal}");
    }
}

#[test]
fn a_value_cannot_leave_its_region() {
    let b = Builder::new(8);
    let (address, mut escaped) = (b.param(Type::Index), None);
    b.each((0, address, 1), |counter| escaped = Some(counter));
    let program = Program { functions: vec![b.finish("f", escaped)], ..Program::new(8) };
    assert!(verify(&program).unwrap_err().reason.contains("not defined"));
}

#[test]
fn the_interpreter_reports_faults() {
    let cases = [
        ("%x: i32 = load.u8 %p", Fault::Memory { address: 0, bytes: 1 }),
        ("%x: index = div 1, %p", Fault::Operand(Op::Binary(Binary::Div))),
        ("call_indirect %p", Fault::Callee),
        ("call @f, %p", Fault::Depth),
    ];
    for (body, fault) in cases {
        assert_eq!(
            Interpreter::new(&function(body).unwrap(), &[])
                .unwrap()
                .call(Global::Function(0), &[0]),
            Err(fault)
        );
    }
}
