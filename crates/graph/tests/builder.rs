//! Folding, symbolic sizes, regions and compositions, through the builder.

use netkiln_graph::{
    Builder, DType, Dim, Error, Expr, Fault, Model, Op, Symbol, Tensor, Type, Unary, compose,
    evaluate, verify,
};

fn free(name: &str, max: i64) -> Dim {
    Symbol::new(name, 1, max).into()
}

fn vector<'b>(b: &'b Builder, name: &str, extent: impl Into<Dim>) -> Expr<'b> {
    b.input(name, Type::new(DType::F32, [extent]))
}

fn finish(y: Expr) -> Model {
    let model = y.builder().finish(vec![("y".into(), y)], &[]).unwrap();
    verify(&model).unwrap();
    model
}

fn run(model: &Model, inputs: &[&[f32]]) -> Result<Vec<f64>, Error> {
    let inputs: Vec<Tensor> = inputs.iter().map(|x| Tensor::from_slice(&[x.len()], x)).collect();
    Ok(evaluate(model, &inputs)?[0].to_f64s())
}

fn fault_of(outcome: Result<Vec<f64>, Error>) -> Fault {
    match outcome {
        Err(Error::Fault { fault, .. }) => fault,
        other => panic!("expected a fault, not {other:?}"),
    }
}

#[test]
fn shape_arithmetic_becomes_algebra() {
    let (b, n) = (Builder::new(), free("n", 64));
    let shape = b.dims(&[n.clone(), 12.into()]).cast(DType::I32);
    let computed = Expr::stack(&[shape.at(0, 1) / 4, shape.at(0, 0) * 4], 0);
    assert_eq!(
        computed.equal(-1).select(computed.like(1), computed).as_dims(),
        Some(vec![3.into(), n * 4])
    );
}

#[test]
fn views_of_a_constant_share_its_bytes_and_scale_in_place_order() {
    let b = Builder::new();
    let weights = Tensor::from_slice(&[2, 3], &[1f32, 2., 3., 4., 5., 6.]);
    let view = b.constant(weights.clone()).transpose(&[1, 0]).unsqueeze(&[0]);
    assert_eq!(view.as_constant().unwrap().raw().as_ptr(), weights.raw().as_ptr());
    let scaled = (view * b.constant(Tensor::from_slice(&[2], &[1f32, 10.]))).as_constant().unwrap();
    assert_eq!(
        (scaled.to_f64s(), &scaled.strides()[1..]),
        (vec![1., 40., 2., 50., 3., 60.], &[1, 3][..])
    );
    assert_eq!(view.flatten().as_constant().unwrap().to_f64s(), [1., 4., 2., 5., 3., 6.]);
}

#[test]
fn a_huge_broadcast_is_never_expanded() {
    let b = Builder::new();
    let ones = b.full(DType::F32, &[100_000.into(), 100_000.into()], 1.0);
    assert_eq!((ones + ones).as_constant().unwrap().raw().len(), 4);
    assert!(Expr::concat(&[ones, ones], 0).as_constant().is_none());
    b.full(DType::F32, &[i64::MAX.into(), 2.into()], 1.0);
    assert!(b.check().unwrap_err().to_string().contains("limit"));
}

#[test]
fn the_first_error_is_the_one_reported() {
    let b = Builder::new();
    (vector(&b, "x", 2) + vector(&b, "y", 3)).transpose(&[4]).squeeze(&[7]);
    assert!(b.check().unwrap_err().to_string().contains("extent 3, where 2 is needed"));
}

#[test]
fn extents_that_may_differ_are_checked_at_the_call() {
    let b = Builder::new();
    let model = finish(vector(&b, "x", free("m", 4)) + vector(&b, "y", free("n", 4)));
    assert_eq!(run(&model, &[&[1., 2.], &[3., 4.]]).unwrap(), [4., 6.]);
    assert_eq!(fault_of(run(&model, &[&[1., 2.], &[3., 4., 5.]])), Fault::Dimension);
}

#[test]
fn slices_of_a_free_extent_follow_python() {
    let cases: [(i64, i64, i64, &[f64]); 5] = [
        (-2, i64::MAX, 1, &[3., 4.]),
        (-7, 2, 1, &[0., 1.]),
        (i64::MAX, i64::MIN, -2, &[4., 2., 0.]),
        (3, 1, 1, &[]),
        (1, 6, i64::MAX, &[1.]),
    ];
    for (start, end, step, expected) in cases {
        let b = Builder::new();
        let model = finish(compose::slice(
            vector(&b, "x", free("n", 8)),
            0,
            &start.into(),
            &end.into(),
            step,
        ));
        assert_eq!(
            run(&model, &[&[0., 1., 2., 3., 4.]]).unwrap(),
            expected,
            "{start}:{end}:{step}"
        );
    }
}

#[test]
fn a_count_in_the_data_takes_its_bound_from_the_input() {
    let b = Builder::new();
    let positions = compose::non_zero(vector(&b, "x", 4));
    assert_eq!(positions.dim(1).upper_bound(), 4);
    assert_eq!(run(&finish(positions), &[&[0., 5., 0., 7.]]).unwrap(), [1., 3.]);
}

#[test]
fn only_a_size_that_is_too_large_passes_its_bound() {
    let b = Builder::new();
    b.set_bounds("count", 0, 3);
    let model = finish(b.iota(b.size(vector(&b, "x", 1), "count", 0).unwrap()));
    assert_eq!(run(&model, &[&[2.]]).unwrap(), [0., 1.]);
    assert_eq!(
        [-1., 4.].map(|count| fault_of(run(&model, &[&[count]]))),
        [Fault::Dimension, Fault::Bound]
    );
}

/// Doubles a vector while its length is below the value of its first element.
fn growing_loop(b: &Builder) -> Result<Expr<'_>, Error> {
    let x = vector(b, "x", 1);
    let is_short = |v: Expr| x.greater(&v.dim(0));
    let results = b.while_loop(is_short(x), &[x], |carried| {
        let doubled = Expr::concat(&[carried[0], carried[0]], 0);
        Ok::<_, Error>(vec![is_short(doubled), doubled])
    })?;
    Ok(results[0])
}

#[test]
fn a_growing_extent_needs_a_bound_and_keeps_to_it() {
    assert_eq!(
        growing_loop(&Builder::new()).unwrap_err(),
        Error::Unbounded { name: "extent".to_owned() }
    );
    let b = Builder::new();
    b.set_bounds("extent", 0, 4);
    let model = finish(growing_loop(&b).unwrap());
    assert_eq!(run(&model, &[&[3.]]).unwrap(), [3.; 4]);
    assert_eq!(fault_of(run(&model, &[&[5.]])), Fault::Bound);
}

#[test]
fn composites_agree_with_their_expansions() {
    let activations = [Unary::Gelu, Unary::GeluTanh, Unary::Silu, Unary::HardSwish].map(Op::Unary);
    let rows = [
        Op::Softmax { axis: 0 },
        Op::Normalize { axes: vec![0], epsilon: 0.1, subtract_mean: true },
    ];
    for op in activations.into_iter().chain(rows) {
        let b = Builder::new();
        let x = vector(&b, "x", 5);
        let difference = finish(x.apply(op.clone()) - compose::expand(&op, x).unwrap());
        assert!(
            run(&difference, &[&[-4., -1., 0., 0.5, 3.5]]).unwrap().iter().all(|d| d.abs() < 1e-6),
            "{op:?}"
        );
    }
}

#[test]
fn a_model_past_the_limit_on_nodes_is_refused() {
    let b = Builder::new();
    let params = vec![Type::scalar(DType::F32); netkiln_graph::MAX_NODES];
    let error = b.region::<Error>(&params, |params| Ok(vec![-params[0]])).unwrap_err();
    assert_eq!(error.to_string(), "the model passes the limit of 4194304 nodes");
}

#[test]
fn sizes_that_are_computed_in_floats_are_bounded_by_the_free_dimensions() {
    let b = Builder::new();
    let [height, width] = ["height", "width"].map(|name| Dim::from(Symbol::open(name, 0, 512)));
    b.input("image", Type::new(DType::F32, [height.clone(), width.clone()]));
    let float = |size: &Dim| b.dim(size).cast(DType::F32);
    let scale = (float(&height.minimum(&width)).recip() * 800.0)
        .min(float(&height.maximum(&width)).recip() * 1333.0);
    let [rows, columns] =
        [&height, &width].map(|size| b.size(float(size) * scale, "resized", 0).unwrap());
    assert_eq!((rows.upper_bound(), columns.upper_bound()), (1334, 1334));

    let padded = (float(&rows) / 32.0).unary(Unary::Ceil) * 32.0;
    assert_eq!(b.size(padded, "padded", 0).unwrap(), rows.ceil_div(&32.into()) * 32);

    // Points that are clipped to the resized image, and scaled back column by column.
    let points = b.input("points", Type::new(DType::F32, [7, 1]));
    let clipped = Expr::concat(&[&rows, &columns].map(|size| points.max(0.0).min(float(size))), 1);
    let x = clipped.narrow(1, 1, 1) * (float(&width) / float(&columns));
    let ceiling = x.cast(DType::I64).ceiling().unwrap();
    assert_eq!(ceiling.symbols(), width.symbols());
    assert_eq!(ceiling.substitute(&|_| Some(1000.into())), 1001.into());
}

#[test]
fn a_loop_that_appends_is_bounded_by_its_trips_unless_it_speeds_up() {
    let build = |doubles: bool| {
        let b = Builder::new();
        let x = b.input("x", Type::new(DType::F32, [2]));
        let results =
            b.limited_loop(Some(5.into()), b.scalar(DType::Bool, 1.0), &[b.dim(0), x], |carried| {
                let longer = Expr::concat(&[carried[1], if doubles { carried[1] } else { x }], 0);
                Ok::<_, Error>(vec![carried[0].less(4), carried[0] + 1, longer])
            });
        results.map(|results| results[1].dim(0).upper_bound())
    };
    assert_eq!(build(false).unwrap(), 12);
    assert!(matches!(build(true), Err(Error::Unbounded { .. })));
}

#[test]
fn an_extent_that_would_be_negative_gives_its_dimension_a_minimum() {
    let b = Builder::new();
    let length = Dim::from(Symbol::open("length", 0, 256));
    let x = b.input("x", Type::new(DType::F32, [length.clone()]));
    let padded = x.pad(&[Dim::ZERO], &[length * 2 - 5], 0.0);
    b.finish(vec![("y".into(), padded)], &[]).unwrap();
    assert_eq!(b.needed_minimums(), [("length".to_owned(), 3)].into());
}
