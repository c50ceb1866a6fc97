//! Fourier transforms. The evaluator runs the same graph as the compiler, so the graph is also
//! checked against the transform's definition.

use std::f64::consts::TAU;

use netkiln_graph::compose::fourier_sums;
use netkiln_graph::{self as graph, DType, Tensor};

use crate::problem::{compare, judge, trials_judged_by};

/// The inputs are a signal's parts, and one whose length is that of the transform.
fn judge_spectrum(model: &graph::Model, inputs: &[Tensor]) -> Result<(), String> {
    let (length, parts) =
        (inputs[0].len(), Vec::from_iter(inputs[1..].iter().map(Tensor::to_f64s)));
    let (sign, terms) = (inputs[0].to_f64s()[0].signum(), inputs[1].shape()[1]);
    let outputs = graph::evaluate(model, inputs).map_err(|error| error.to_string())?;
    let roots =
        Vec::from_iter((0..length).map(|n| (sign * TAU * n as f64 / length as f64).sin_cos()));
    for (output, actual) in outputs.iter().enumerate() {
        let expected = Tensor::from_fn(actual.dtype(), actual.shape(), |at| {
            let term = |j: usize| {
                let (sin, cos) = roots[j * at[1] % length];
                let factors = [[cos, -sin], [sin, cos]][output];
                parts.iter().zip(factors).map(|(x, by)| x[at[0] * terms + j] * by).sum::<f64>()
            };
            graph::Scalar::from_f64(actual.dtype(), (0..terms.min(length)).map(term).sum())
        });
        compare(actual, &expected)
            .map_err(|why| format!("by definition, output {output} {why}"))?;
    }
    judge(model, inputs)
}

#[test]
fn fourier_transforms_of_any_length() {
    trials_judged_by(judge_spectrum, 30, |p| {
        // Powers of two, three stages, primes, a large prime factor, and lengths given in the call.
        let length = match p.number(0..=4) {
            0 => p.number(1..=1200).into(),
            1 => {
                let most = p.number(130..=400);
                let dim = graph::Symbol::new("points", 1, most as i64).into();
                crate::problem::Size { dim, value: p.number(1..=most) }
            }
            _ => p.pick(&[256, 400, 1024, 2400, 131, 521, 2 * 523]).into(),
        };
        let (sign, dtype) = (p.pick(&[-1.0, 1.0]), p.pick(&[DType::F32, DType::F32, DType::F64]));
        let signs = Tensor::from_slice(&[length.value], &vec![sign; length.value]);
        p.given(std::slice::from_ref(&length), signs);
        let terms = if p.one_in(3) { p.size(1..=length.value + 5) } else { length.clone() };
        let shape = [p.size(1..=3), terms];
        let (real, imaginary) =
            (p.input(dtype, &shape), p.one_in(2).then(|| p.input(dtype, &shape)));
        let half = length.dim.floor_div(&2.into()) + 1;
        let bins = p.pick(&[half, length.dim.clone()]);
        fourier_sums(real, imaginary, &length.dim, &bins, sign).unwrap().to_vec()
    });
}
