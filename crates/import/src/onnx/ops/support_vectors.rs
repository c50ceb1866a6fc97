//! Support vector machines, as libsvm defines them.

use netkiln_graph::{DType, Dim, Expr, Reduction, Tensor, compose, ensure, invalid};

use super::classical::{Labels, Transform, floats, most_likely};
use super::{Call, Item, Operator, items, one};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] =
    &[items("SVMClassifier", 1, classify), one("SVMRegressor", 1, regress)];

/// Each pair of classes has a score, and each class a step in each round of coupling.
const MAX_CLASSES: usize = 256;
const COUPLING_ROUNDS: i64 = 100;
const LEAST_PROBABILITY: f64 = 1e-7;

/// The most that expanding a squared distance into products may change the exponent of a radial
/// kernel.
const EXPANSION_ERROR: f64 = 1e-4;

#[derive(Clone, Copy)]
enum Kernel {
    Linear,
    Polynomial,
    Radial,
    Sigmoid,
}

/// The kernel of each row of the input with each of `count` vectors in an attribute.
fn kernels<'b>(n: &Call<'_, 'b>, attribute: &str, count: usize) -> Result<Expr<'b>> {
    let x = n.input(0)?.cast(DType::F32).with_rank(2);
    let vectors =
        compose::reshape_inferring(floats(n, attribute)?, vec![count.into(), (-1i64).into()]);
    let parameters = n.floats("kernel_params").unwrap_or_default();
    let [gamma, offset, degree] =
        [0, 1, 2].map(|at| parameters.get(at).map_or(0.0, |&x| f64::from(x)));
    let names = [
        ("LINEAR", Kernel::Linear),
        ("POLY", Kernel::Polynomial),
        ("RBF", Kernel::Radial),
        ("SIGMOID", Kernel::Sigmoid),
    ];
    let kernel = n.choice("kernel_type", &names)?;
    let products = || x.matmul(vectors.transpose(&[1, 0]));
    Ok(match if attribute == "coefficients" { Kernel::Linear } else { kernel } {
        Kernel::Linear => products(),
        Kernel::Polynomial => compose::pow(products() * gamma + offset, x.like(degree)),
        Kernel::Sigmoid => (products() * gamma + offset).tanh(),
        Kernel::Radial => radial_exponents(x, vectors, gamma).exp(),
    })
}

/// `-gamma * |x - vector|^2`. A matrix product is far quicker, but loses digits unless the vectors
/// lie close together.
fn radial_exponents<'b>(x: Expr<'b>, vectors: Expr<'b>, gamma: f64) -> Expr<'b> {
    let centre = vectors.mean(&[0]);
    let (near, centred) = (x - centre, vectors - centre);
    let squares = (centred * centred).sum(&[1]);
    let spread = squares
        .reduce(Reduction::Max, &[0])
        .as_splat()
        .map_or(f64::INFINITY, |spread| spread.as_f64());
    if gamma.abs() * spread * f64::from(f32::EPSILON) <= EXPANSION_ERROR {
        let products = near.matmul((centred * (2.0 * gamma)).transpose(&[1, 0]));
        return products + (squares * -gamma).transpose(&[1, 0]) + (near * near).sum(&[1]) * -gamma;
    }
    let differences = x.unsqueeze(&[1]) - vectors;
    (differences * differences).sum(&[2]).squeeze(&[2]) * -gamma
}

fn regress<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let sums = match n.count("n_supports", 0)? {
        0 => kernels(n, "coefficients", 1)?,
        count => {
            kernels(n, "support_vectors", count)?.matmul(floats(n, "coefficients")?.unsqueeze(&[1]))
        }
    };
    n.choice("post_transform", &[("NONE", ())])?;
    let y = sums + floats(n, "rho")?.at(0, 0);
    Ok(if n.flag("one_class", false) { y.greater(0.0).select(y.like(1.0), -1.0) } else { y })
}

fn classify<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (labels, transform) = (Labels::of(n, "classlabels_ints")?, Transform::named(n)?);
    let (classes, counts) = (labels.count(), n.required("vectors_per_class", Call::ints)?);
    ensure!((2..=MAX_CLASSES).contains(&classes), "it must have from 2 to {MAX_CLASSES} classes");
    ensure!(counts.len() == classes, "it needs a number of vectors for each class");
    let sizes = super::window::dims(counts);
    let total =
        counts.iter().try_fold(0usize, |total, &count| total.checked_add(count.try_into().ok()?));
    let total = total.ok_or_else(|| invalid!("its vectors_per_class is out of range"))?;
    let coefficients = floats(n, "coefficients")?
        .reshape(&[(classes - 1).into(), total.into()])
        .transpose(&[1, 0]);
    let kernels = compose::split(kernels(n, "support_vectors", total)?, 1, &sizes);
    let shares = kernels
        .into_iter()
        .zip(compose::split(coefficients, 0, &sizes))
        .map(|(x, weights)| x.matmul(weights));
    // Each class's vectors have a share in its contest with each other class.
    let shares = Expr::concat(&shares.collect::<Vec<_>>(), 1);
    let pairs: Vec<[usize; 2]> =
        (0..classes).flat_map(|i| (i + 1..classes).map(move |j| [i, j])).collect();
    let each = |pick: &dyn Fn(usize, usize) -> usize| {
        n.vector(&Vec::from_iter(pairs.iter().map(|&[i, j]| pick(i, j) as i64)))
    };
    let [first, second] =
        [each(&|i, j| i * (classes - 1) + j - 1), each(&|i, j| j * (classes - 1) + i)];
    let scores = shares.gather(1, first) + shares.gather(1, second) + floats(n, "rho")?;

    let winners = scores.greater(0.0).select(each(&|i, _| i), each(&|_, j| j));
    let votes =
        compose::one_hot(winners, &classes.into(), 2).cast(DType::F32).sum(&[1]).squeeze(&[1]);
    n.ignore(&["prob_a", "prob_b"]);
    let shown = if n.floats("prob_a").is_some_and(|slopes| !slopes.is_empty()) {
        let wins = (-(scores * floats(n, "prob_a")? + floats(n, "prob_b")?)).sigmoid();
        coupled(wins.clamp(LEAST_PROBABILITY, 1.0 - LEAST_PROBABILITY), &pairs, classes)?
    } else if classes == 2 {
        n.choice("post_transform", &[("NONE", ())])?;
        Expr::concat(&[-scores, scores], 1)
    } else {
        scores
    };
    Ok(vec![labels.at(n, most_likely(votes)), Item::Tensor(transform.apply(shown))])
}

/// Each class's probability, from each pair's probability that its first class wins, by Wu, Lin and
/// Weng's iteration.
///
/// It stops at a coarse tolerance, so each row must stop in the very round in which libsvm does.
fn coupled<'b>(wins: Expr<'b>, pairs: &[[usize; 2]], classes: usize) -> Result<Expr<'b>> {
    // Rows come last, so that vectors lie along them.
    let (b, wins) = (wins.builder(), wins.transpose(&[1, 0]));
    let mut places = vec![2 * pairs.len() as i64; classes * classes];
    for (at, &[i, j]) in pairs.iter().enumerate() {
        (places[i * classes + j], places[j * classes + i]) = (at as i64, (pairs.len() + at) as i64);
    }
    let all =
        Expr::concat(&[wins, -wins + 1.0, b.full(DType::F32, &[Dim::ONE, wins.dim(1)], 0.0)], 0);
    let beats = all.gather(0, b.constant(Tensor::from_slice(&[classes, classes], &places)));
    let is_diagonal = compose::positions_along(beats, 0).equal(compose::positions_along(beats, 1));
    let q = is_diagonal.select((beats * beats).sum(&[0]), -beats * beats.transpose(&[1, 0, 2]));

    let products = |p: Expr<'b>| (q * p).sum(&[1]).squeeze(&[1]);
    let is_unsettled = |p: Expr<'b>| {
        let error = (products(p) - (p * products(p)).sum(&[0])).abs().reduce(Reduction::Max, &[0]);
        error.greater_equal(0.005 / classes as f64)
    };
    let any = |p: Expr<'b>| is_unsettled(p).reduce(Reduction::Max, &[1]).reshape(&[]);
    let even = b.full(DType::F32, &[classes.into(), wins.dim(1)], 1.0 / classes as f64);
    let results = b.while_loop(any(even), &[b.dim(0), even], |carried| {
        let improve = |p: Expr<'b>, class: usize| {
            let step = ((p * products(p)).sum(&[0]) - products(p).at(0, class))
                / q.at(0, class).at(0, class);
            compose::positions_along(p, 0).equal(class as i64).select(p + step, p) / (step + 1.0)
        };
        let next =
            is_unsettled(carried[1]).select((0..classes).fold(carried[1], improve), carried[1]);
        Ok::<_, Error>(vec![
            any(next) & (carried[0] + 1).less(COUPLING_ROUNDS),
            carried[0] + 1,
            next,
        ])
    })?;
    Ok(results[1].transpose(&[1, 0]))
}
