//! Each gradient rule against finite differences in f64, and its compiled code against the
//! evaluator in f32.

use netkiln_graph::{
    self as graph, Binary, DType, Dim, Error, Expr, Model, Reduction, Scalar, Tensor, Unary,
    Window, compose,
};
use netkiln_optimize::gradient::{Derivation, derive};

use crate::graphs::{indices, random_graph};
use crate::problem::{Problem, Size, fixed, judge, trials_judged_by};

const STEP: f64 = 1e-6;

fn check(count: u64, build: impl Fn(&Problem, DType) -> Vec<Expr>) {
    trials_judged_by(against_differences, count, |p| build(p, DType::F64));
    trials_judged_by(compiled, count, |p| build(p, DType::F32));
}

fn random_like(like: &Tensor, random: &mut fastrand::Rng) -> Tensor {
    Tensor::from_fn(like.dtype(), like.shape(), |_| {
        Scalar::from_f64(like.dtype(), random.f64() * 2.0 - 1.0)
    })
}

/// The model with a gradient of all outputs for each input of floats, and its inputs, of which
/// cotangents come last.
fn derived(model: &Model, inputs: &[Tensor]) -> Result<(Model, Vec<Tensor>), String> {
    let floats = model.inputs.iter().zip(inputs).filter(|(_, input)| input.dtype().is_float());
    let pairs =
        floats.flat_map(|(x, _)| model.outputs.iter().map(|y| (y.name.clone(), x.name.clone())));
    let derivation =
        Derivation { gradients: pairs.collect(), takes_cotangents: true, ..Derivation::default() };
    let derived =
        derive(model, &derivation).and_then(|derived| graph::verify(&derived).map(|()| derived));
    let (outputs, mut random) =
        (graph::evaluate(model, inputs).unwrap(), fastrand::Rng::with_seed(1));
    let cotangents = outputs.iter().map(|output| random_like(output, &mut random));
    Ok((
        derived.map_err(|error| error.to_string())?,
        inputs.iter().cloned().chain(cotangents).collect(),
    ))
}

/// A random graph may claim a size that its inputs do not have.
fn stops(model: &Model, inputs: &[Tensor]) -> bool {
    matches!(
        graph::evaluate(model, inputs),
        Err(Error::Fault { fault: graph::Fault::Dimension, .. })
    )
}

fn compiled(model: &Model, inputs: &[Tensor]) -> Result<(), String> {
    if stops(model, inputs) {
        return judge(model, inputs);
    }
    derived(model, inputs).and_then(|(model, inputs)| judge(&model, &inputs))
}

fn against_differences(model: &Model, inputs: &[Tensor]) -> Result<(), String> {
    if stops(model, inputs) {
        return Ok(());
    }
    let dot = |a: &Tensor, b: &Tensor| {
        a.to_f64s().into_iter().zip(b.to_f64s()).map(|(a, b)| a * b).sum::<f64>()
    };
    let (derived, all) = derived(model, inputs)?;
    let gradients = graph::evaluate(&derived, &all).map_err(|error| error.to_string())?;
    let floats = inputs.iter().enumerate().filter(|(_, input)| input.dtype().is_float());
    for ((at, input), gradient) in floats.zip(&gradients[model.outputs.len()..]) {
        let direction = random_like(input, &mut fastrand::Rng::with_seed(2));
        let value = |step: f64| {
            let moved: Vec<f64> = input
                .to_f64s()
                .iter()
                .zip(direction.to_f64s())
                .map(|(x, d)| x + step * d)
                .collect();
            let mut inputs = inputs.to_vec();
            inputs[at] = Tensor::from_slice(input.shape(), &moved);
            let outputs = graph::evaluate(model, &inputs).unwrap();
            outputs
                .iter()
                .zip(&all[inputs.len()..])
                .map(|(y, cotangent)| dot(y, cotangent))
                .sum::<f64>()
        };
        let (slope, expected) =
            (dot(gradient, &direction), (value(STEP) - value(-STEP)) / (2.0 * STEP));
        let is_close = (slope - expected).abs() <= 1e-6 * expected.abs().max(1.0);
        if gradient.ty() != input.ty() || !is_close {
            return Err(format!(
                "input {at} has the slope {slope} from {}, not {expected}",
                gradient.ty()
            ));
        }
    }
    Ok(())
}

fn shape(p: &Problem) -> Vec<Size> {
    (0..p.number(1..=3)).map(|_| p.size(1..=5)).collect()
}

#[test]
fn every_function_of_one_element() {
    for &op in Unary::ALL.iter().filter(|op| op.accepts(DType::F64)) {
        check(2, |p, dtype| {
            let x = p.input(dtype, &fixed(&[40]));
            let is_partial = matches!(op, Unary::Sqrt | Unary::Log | Unary::Log1p);
            vec![if is_partial { x + 1.5 } else { x * 4.0 }.unary(op) + x]
        });
    }
}

#[test]
fn every_function_of_two_elements_with_broadcasting() {
    for &op in Binary::ALL.iter().filter(|op| op.accepts(DType::F64)) {
        check(6, |p, dtype| {
            let all = shape(p);
            let some = || {
                all.iter()
                    .map(|size| if p.one_in(3) { 1.into() } else { size.clone() })
                    .collect::<Vec<_>>()
            };
            let (a, b) = (p.input(dtype, &some()) + 2.0, p.operand(dtype, &some()) + 2.0);
            vec![a.binary(op, b), b.binary(op, a), a.less(b).select(a * b, b)]
        });
    }
}

#[test]
fn composed_activations_are_smooth_at_zero_and_finite_far_from_it() {
    check(1, |p, dtype| {
        let values = [0.0, 0.0, -100.0, 1000.0].map(|x| Scalar::from_f64(dtype, x));
        let x = p.given(&fixed(&[4]), Tensor::from_scalars(dtype, &[4], values));
        vec![compose::softplus(x), compose::elu(x, 1.0), compose::log_softmax(x.narrow(0, 0, 3), 0)]
    });
}

#[test]
fn axis_reductions_with_and_without_zeros() {
    check(60, |p, dtype| {
        let x = p.input(dtype, &shape(p));
        let (axis, kind) = (p.number(0..=x.rank() - 1), p.pick(Reduction::ALL));
        let axes: Vec<usize> =
            (0..x.rank()).filter(|&other| other == axis || p.one_in(2)).collect();
        vec![
            x.reduce(kind, &axes),
            x.cumulative(kind, axis),
            x.softmax(axis),
            x.normalize(&axes, 0.1, p.one_in(2)),
        ]
    });
    check(20, |p, dtype| {
        let values = (0..12).map(|_| Scalar::from_f64(dtype, p.pick(&[0.0, 0.5, -1.5, 2.0])));
        let x = p.given(&fixed(&[3, 4]), Tensor::from_scalars(dtype, &[3, 4], values));
        let scattered = x.scatter(indices(p, 3, 3), x.reverse(1), Some(Binary::Mul));
        vec![x.reduce(Reduction::Product, &[1]), x.cumulative(Reduction::Product, 1), scattered]
    });
}

#[test]
fn gathers_scatters_and_fills() {
    use Binary::{Add, Max, Min, Mul, Sub};
    check(40, |p, dtype| {
        let (count, columns) = (p.number(1..=6), p.size(1..=5));
        let (x, updates) = (
            p.input(dtype, &[4.into(), columns.clone()]),
            p.input(dtype, &[count.into(), columns]),
        );
        let combine = p.pick(&[None, Some(Add), Some(Sub), Some(Mul), Some(Min), Some(Max)]);
        let padded = x.pad(&[Dim::ONE, Dim::ZERO], &[Dim::ZERO, 2.into()], p.input(dtype, &[]));
        let gathered = x.move_axis(0, 1).gather(1, indices(p, 4, 6).reshape(&[2.into(), 3.into()]));
        let stepped = compose::slice(x, 1, &(-1).into(), &(-99).into(), -p.pick(&[1, 2, 3]));
        vec![x.scatter(indices(p, 4, count), updates, combine), padded, gathered, stepped]
    });
}

#[test]
fn products_with_broadcast_batches() {
    check(30, |p, dtype| {
        let ([m, k, n], batch) = ([(); 3].map(|()| p.size(1..=9)), p.size(1..=3));
        let some = || if p.one_in(2) { batch.clone() } else { 1.into() };
        vec![p.input(dtype, &[some(), m, k.clone()]).matmul(p.input(dtype, &[some(), k, n]))]
    });
}

#[test]
fn windows_of_every_geometry() {
    check(150, |p, dtype| {
        let spatial = p.number(1..=2);
        let each = |least: usize, limit: usize| {
            (0..spatial).map(|_| p.number(least..=limit)).collect::<Vec<_>>()
        };
        let ends = || each(0, 2).into_iter().map(Dim::from).collect();
        let (taps, groups) = (each(1, 3), p.pick(&[1, 1, 2, 4]));
        let mut window =
            Window { strides: each(1, 3), dilations: each(1, 2), before: ends(), after: ends() };
        let (inputs, outputs) = (p.pick(&[1, 3, 8]), p.pick(&[1, 2, 9]));
        let extents = (0..spatial).map(|_| p.size(5..=9));
        let x = p.input(
            dtype,
            &[vec![p.size(1..=2)], extents.collect(), vec![(inputs * groups).into()]].concat(),
        );
        let filters =
            || p.operand(dtype, &fixed(&[&taps[..], &[inputs, outputs * groups]].concat()));
        vec![match p.number(0..=5) {
            0..=2 => x.conv(filters(), window, groups),
            3 => {
                window.after[0] = &window.after[0] - p.pick(&[0, 2]);
                x.conv_transpose(filters(), window, groups)
            }
            4 => x.pool(Reduction::Sum, &taps, window),
            _ => x.pool(Reduction::Max, &taps, window).max(-2.0),
        }]
    });
}

#[test]
fn filters_over_an_image_with_no_bound_on_either_side() {
    check(2, |p, dtype| {
        let side = |name: &str| {
            let mut side = p.free(5..=9);
            // Only this machine's runner names the sizes of a context.
            if std::env::var_os("NETKILN_TARGET").is_none() {
                side.dim = graph::Symbol::open(name, 5, 8).into();
            }
            side
        };
        let x = p.input(dtype, &[1.into(), side("height"), side("width"), 3.into()]);
        let window = Window { strides: vec![1, 3], ..Window::unit(2) };
        vec![x.conv(p.input(dtype, &fixed(&[2, 2, 3, 4])), window, 1)]
    });
}

#[test]
fn branches_and_loops() {
    check(12, |p, dtype| {
        // The gradient of a loop needs a bound on its turns.
        let mut turns = p.size(1..=6);
        if turns.dim.is_unbounded() {
            turns.dim = netkiln_graph::Symbol::new("turns", 1, 9).into();
        }
        let (x, w) =
            (p.input(dtype, &[turns, 2.into(), 5.into()]), p.input(dtype, &fixed(&[5, 5])));
        let flag = p.input(DType::Bool, &[]);
        let cell = |step, state: &[_]| {
            let (step, state): (Expr, Expr) = (step, state[0]);
            let then = p.b.region::<Error>(&[], |_| Ok(vec![state.matmul(w) + step])).unwrap();
            let twice = || {
                compose::scan::<Error>(&p.b, &2.into(), &[step], |_, inner| {
                    Ok(vec![inner[0] * state])
                })
            };
            let otherwise = p.b.region::<Error>(&[], |_| twice()).unwrap();
            vec![p.b.if_else(flag, then, otherwise).unwrap()[0].tanh()]
        };
        compose::recur(x, None, p.one_in(2), &[x.at(0, 0)], cell).unwrap()
    });
}

#[test]
fn sizes_that_the_data_decides() {
    check(10, |p, dtype| {
        let x = p.input(dtype, &[p.size(3..=9)]);
        let chosen = x.gather(0, compose::true_positions(x.greater(0.0)));
        let then = p.b.region::<Error>(&[], |_| Ok(vec![Expr::concat(&[x, chosen], 0)])).unwrap();
        let otherwise =
            p.b.region::<Error>(&[], |_| Ok(vec![compose::top_k(x, 0, &2.into(), true).0]))
                .unwrap();
        vec![p.b.if_else(p.input(DType::Bool, &[]), then, otherwise).unwrap()[0].sin().sum(&[0])]
    });
}

#[test]
fn random_graphs() {
    // A cotangent is an input, so the data cannot decide its size.
    let is_kept = |y: Expr| {
        y.shape().iter().flat_map(Dim::symbols).any(|symbol| symbol.name().starts_with("kept"))
    };
    check(100, |p, dtype| {
        random_graph(p, dtype)
            .into_iter()
            .map(|y| if is_kept(y) { y.sin().flatten().sum(&[0]) } else { y })
            .collect()
    });
}

#[test]
fn a_cotangent_of_a_size_that_the_data_decides_is_refused() {
    let b = graph::Builder::new();
    let x = b.input("x", graph::Type::new(DType::F32, [4]));
    let model = b
        .finish(vec![("y".into(), x.gather(0, compose::true_positions(x.greater(0.0))))], &[])
        .unwrap();
    let gradients = vec![("y".to_owned(), "x".to_owned())];
    let error =
        derive(&model, &Derivation { gradients, takes_cotangents: true, ..Derivation::default() })
            .unwrap_err();
    assert!(error.to_string().ends_with("the inputs' shapes decide, unlike `y`"), "{error}");
}
