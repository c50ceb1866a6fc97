//! File tests for the rewrites.
//!
//! Each file under `rules/` holds cases in the text form, each starting with `// case: NAME`. A
//! file named after a rule runs that rule alone; any other runs them all. A case's `filecheck`
//! directives are matched against the rewritten model followed by the remarks. Each case must also
//! verify, and compute what it did before.

use std::fs;
use std::path::Path;

use filecheck::{CheckerBuilder, NO_VARIABLES};
use netkiln_graph::{
    Builder, DType, Encoded, Model, Op, Scalar, Tensor, Type, evaluate, read_kiln, verify,
};
use netkiln_optimize::{Options, optimize, rules};

type Failure = Box<dyn std::error::Error>;

fn folder() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rules"))
}

/// Values in -4..4 that follow no pattern, with each free dimension at its greatest.
fn sample(ty: &Type, seed: usize) -> Tensor {
    let shape: Vec<usize> = ty.shape.iter().map(|extent| extent.upper_bound() as usize).collect();
    let mut count = seed as f64;
    Tensor::from_fn(ty.dtype, &shape, |_| {
        count += 1.0;
        Scalar::from_f64(ty.dtype, (count * count).sin() * 4.0)
    })
}

fn compare(before: &Model, after: &Model) -> Result<(), Failure> {
    let inputs = before
        .graph
        .params
        .iter()
        .map(|&param| sample(before.type_of(param), param.index() * 1000));
    let inputs: Vec<Tensor> = inputs.collect();
    for (old, new) in evaluate(before, &inputs)?.iter().zip(evaluate(after, &inputs)?) {
        let agree = |(a, b): (f64, f64)| a == b || (a - b).abs() <= 1e-5 * (1.0 + a.abs());
        if old.ty() != new.ty() || !old.to_f64s().into_iter().zip(new.to_f64s()).all(agree) {
            return Err(format!("{old:?} became {new:?} in\n{after}").into());
        }
    }
    Ok(())
}

fn run_case(text: &str, only: Vec<String>) -> Result<(), Failure> {
    let before = read_kiln(format!("kiln 2\n{text}"))?;
    let (after, report) = optimize(before.clone(), &Options { only, remarks: true, fuel: None })?;
    verify(&after)?;
    compare(&before, &after)?;
    let remarks: Vec<String> = report.remarks.iter().map(ToString::to_string).collect();
    let checker = CheckerBuilder::new().text(text)?.finish();
    let (passed, explanation) =
        checker.explain(&format!("{after}{}", remarks.join("\n")), NO_VARIABLES)?;
    if checker.is_empty() || !passed {
        return Err(explanation.into());
    }
    // Bisection relies on every amount of fuel giving a correct model.
    for fuel in 0..report.applied.values().sum() {
        let (partial, report) =
            optimize(before.clone(), &Options { fuel: Some(fuel), ..Options::default() })?;
        assert!(report.applied.values().sum::<usize>() <= fuel);
        compare(&before, &partial)?;
    }
    Ok(())
}

#[test]
fn every_case_passes() -> Result<(), Failure> {
    let mut failures = Vec::new();
    for entry in fs::read_dir(folder())? {
        let path = entry?.path();
        let names = rules().into_iter().map(|(name, _)| name.to_owned());
        let only: Vec<String> =
            names.filter(|name| path.file_stem() == Some(name.as_ref())).collect();
        for case in fs::read_to_string(&path)?.split("// case: ").skip(1) {
            let (name, text) = case.split_once('\n').ok_or("a case is empty")?;
            if let Err(failure) = run_case(text, only.clone()) {
                failures.push(format!("{}, {name}:\n{failure}", path.display()));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

/// A file test cannot hold a weight of this size.
#[test]
fn weights_too_large_for_floats_stay_narrow() -> Result<(), Failure> {
    let (b, rows) = (Builder::new(), Encoded::MAX_DECODED_BYTES / 4 / 1024 + 1);
    let codes = Tensor::from_bytes(
        DType::I8,
        &[rows, 1024],
        Vec::from_iter(0..=255).repeat(rows * 4).into(),
    )?;
    let scales = Tensor::from_slice(&[1, 2], &[0.5f32, 2.0]);
    let weights = b.encoded(Encoded::new(codes, &[rows, 512], Some(scales), None)?);
    let y = b.input("x", Type::new(DType::F32, [1, rows])).matmul(weights);
    let (after, report) = optimize(b.finish(vec![("y".into(), y)], &[])?, &Options::default())?;
    assert_eq!(report.applied.get("decode-in-call"), Some(&1));
    let bytes = |op: &Op| if let Op::Constant(tensor) = op { tensor.ty().max_bytes() } else { 0 };
    assert_eq!(
        after.graph.nodes.iter().map(|node| bytes(&node.op)).sum::<usize>(),
        rows * 1024 + 4 * 1024
    );
    Ok(())
}

#[test]
fn every_rule_has_a_file() {
    for (name, _) in rules() {
        assert!(folder().join(format!("{name}.kiln")).exists(), "{name} has no file test");
    }
}

#[test]
fn an_unknown_rule_is_refused_by_name() {
    let options = Options { only: vec!["sink".to_owned()], ..Options::default() };
    let message = optimize(Model::default(), &options).unwrap_err().to_string();
    assert!(message.contains("`sink`") && message.contains("sink-transpose"), "{message}");
}
