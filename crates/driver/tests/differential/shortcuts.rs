//! Products that skip zeros, take Strassen's algorithm, or multiply narrower floats.

use netkiln_driver::Precision;
use netkiln_graph::{DType, Dim, Expr, Scalar, Tensor, Window};

use crate::contractions::{epilogue, source, window};
use crate::problem::{Problem, Size, trials};

/// The result of a ReLU, with anything from no zeros to nothing else.
fn rectified<'p>(p: &'p Problem, shape: &[Size]) -> Expr<'p> {
    (source(p, DType::F32, shape) + p.pick(&[-1.0, -0.8, -0.3, 0.0, 0.0, 1.0])).max(0.0)
}

/// `x`, which is `[image, row, column, channel]`, by weights in one of several ways.
fn product<'p>(p: &'p Problem, x: Expr<'p>, weights: impl Fn(&[usize]) -> Expr<'p>) -> Expr<'p> {
    let (inputs, outputs) = (x.dim(3).as_usize().unwrap(), p.number(4..=p.pick(&[40, 150])));
    let padded = || Window { before: vec![Dim::ONE; 2], after: vec![Dim::ONE; 2], ..window(p, 2) };
    match p.number(0..=3) {
        0 => x.conv(weights(&[1, 1, inputs, outputs]), window(p, 2), 1),
        1 if inputs <= 48 => x.conv(weights(&[2, 2, inputs, outputs]), padded(), 1),
        2 if inputs % 2 == 0 => x.conv(weights(&[1, 1, inputs / 2, 2 * outputs]), padded(), 2),
        _ => x.matmul(weights(&[1, 1, inputs, outputs])),
    }
}

fn image(p: &Problem, channels: usize) -> [Size; 4] {
    [p.size(1..=2), p.size(1..=p.pick(&[1, 5])), p.size(1..=p.pick(&[4, 40])), channels.into()]
}

/// Whole numbers whose products and sums every float holds exactly.
fn small_numbers(p: &Problem, shape: &[usize]) -> Tensor {
    Tensor::from_fn(DType::F32, shape, |_| {
        Scalar::from_f64(DType::F32, p.number(0..=8) as f64 - 4.0)
    })
}

/// `given`, with `value` in place of one element.
fn with_one(p: &Problem, given: &Tensor, value: f32) -> Tensor {
    let mut values = given.to_vec::<f32>();
    values[p.number(0..=given.len() - 1)] = value;
    Tensor::from_slice(given.shape(), &values)
}

#[test]
fn zeros_are_skipped() {
    trials(40, |p| {
        if p.one_in(2) {
            p.pin("sparse");
        }
        let x = rectified(p, &image(p, p.number(1..=p.pick(&[20, 200]))));
        vec![epilogue(p, product(p, x, |shape| p.constant(DType::F32, shape)))]
    });
}

#[test]
fn strassen_products() {
    trials(40, |p| {
        p.pin("strassen");
        let x = source(p, DType::F32, &image(p, 2 * p.number(1..=40)));
        vec![epilogue(p, product(p, x, |shape| p.constant(DType::F32, shape)))]
    });
}

#[test]
fn strassen_products_of_integers_are_exact() {
    trials(24, |p| {
        p.pin("strassen");
        let bytes = p.input(DType::U8, &image(p, 4 * p.number(1..=24)));
        let steps = bytes.cast(DType::I16) - p.pick(&[0.0, 255.0, 100.0]);
        vec![epilogue(p, product(p, steps, |shape| p.constant(DType::I8, shape)))]
    });
}

/// These are large enough for the cost model to choose two levels, in more than one block.
#[test]
fn large_products_take_strassen_by_themselves() {
    trials(3, |p| {
        let shape = [p.size(270..=290), (8 * p.number(48..=50)).into()];
        let weights = [shape[1].value, p.number(512..=530)];
        vec![match p.one_in(3) {
            true => {
                p.input(DType::I8, &shape).cast(DType::I16).matmul(p.constant(DType::I8, &weights))
            }
            false => {
                epilogue(p, p.input(DType::F32, &shape).matmul(p.constant(DType::F32, &weights)))
            }
        }]
    });
}

/// Each row is judged by its own scale, and the others must not become NaN.
#[test]
fn a_row_that_is_huge_or_not_a_number_leaves_the_others_alone() {
    trials(12, |p| {
        p.pin(p.pick(&["strassen", "strassen", "sparse"]));
        let shape = [p.size(8..=40), 32.into()];
        let odd = p.pick(&[f32::NAN, f32::INFINITY, 1e9]);
        let x = p.given(&shape, with_one(p, &small_numbers(p, &[shape[0].value, 32]), odd));
        let scaled = x.max(0.0) * 0.37;
        vec![scaled.matmul(p.constant(DType::F32, &[32, 130])).tanh()]
    });
}

#[test]
fn a_weight_that_is_not_finite_spoils_its_own_column_alone() {
    trials(8, |p| {
        p.pin(p.pick(&["strassen", "sparse"]));
        let weights =
            with_one(p, &p.values(DType::F32, &[32, 130]), p.pick(&[f32::NAN, f32::INFINITY]));
        vec![rectified(p, &[p.size(8..=20), 32.into()]).matmul(p.b.constant(weights))]
    });
}

#[test]
fn a_column_of_tiny_weights_keeps_its_accuracy() {
    trials(1, |p| {
        let scales =
            Vec::from_iter((0..256).map(|column| if column == 7 { 1e-9_f32 } else { 1.0 }));
        let scales = p.b.constant(Tensor::from_slice(&[1, 256], &scales));
        let weights = p.constant(DType::F32, &[384, 256]) * scales;
        vec![p.input(DType::F32, &[200.into(), 384.into()]).matmul(weights) / scales]
    });
}

/// Some are halves, some bfloat16, and some neither because of one weight.
#[test]
fn weights_that_are_exact_in_16_bits_give_the_same_results() {
    trials(9, |p| {
        let shape = [p.number(130..=150), p.number(130..=150)];
        let narrow = p.constant(p.pick(&[DType::F16, DType::BF16]), &shape).cast(DType::F32);
        let mut weights = narrow.as_constant().unwrap();
        if p.one_in(2) {
            weights = with_one(p, &weights, p.pick(&[1000.3, 70144.0, 2_f32.powi(-24) * 1.5]));
        }
        vec![
            p.input(DType::F32, &[p.number(1..=4).into(), shape[0].into()])
                .matmul(p.b.constant(weights)),
        ]
    });
}

#[test]
fn narrower_products_of_small_numbers_are_exact() {
    trials(30, |p| {
        p.allow(p.pick(&[Precision::BF16, Precision::F16]));
        let shape = image(p, p.number(1..=p.pick(&[20, 140])));
        let x = p.given(&shape, small_numbers(p, &shape.clone().map(|size| size.value)));
        vec![epilogue(p, product(p, x, |shape| p.b.constant(small_numbers(p, shape))))]
    });
}

/// Half precision cannot count past 2048.
#[test]
fn long_sums_of_narrower_products_keep_growing() {
    trials(4, |p| {
        p.allow(Precision::F16);
        let (rows, depth) = (p.number(5..=9), 2 * p.number(2100..=2600));
        let ones = |shape: &[usize]| {
            Tensor::from_fn(DType::F32, shape, |_| Scalar::from_f64(DType::F32, 1.0))
        };
        let x = p.given(&[rows.into(), depth.into()], ones(&[rows, depth]));
        vec![x.matmul(p.b.constant(ones(&[depth, 8])))]
    });
}

#[test]
fn a_gate_moves_to_the_weights() {
    trials(10, |p| {
        let (inputs, outputs) = (p.number(1..=20), p.number(1..=10));
        let x = p.input(
            DType::F32,
            &[p.pick(&[1, 1, 2]).into(), p.size(9..=14), p.size(9..=14), inputs.into()],
        );
        let gated = x.tanh() * x.tanh().mean(&[1, 2]).sigmoid();
        let window = if p.one_in(3) { window(p, 2) } else { Window::unit(2) };
        let taps = p.pick(&[1, 1, 1, 2]);
        vec![epilogue(
            p,
            gated.conv(p.constant(DType::F32, &[taps, 1, inputs, outputs]), window, 1),
        )]
    });
}
