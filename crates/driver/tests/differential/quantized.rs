//! Requantization, and the rewrites that turn quantize and dequantize pairs into integer
//! arithmetic.

use netkiln_graph::{DType, Dim, Expr, Scalar, Tensor, Unary, Window, compose};

use crate::problem::{Problem, fixed, trials};

#[test]
fn requantizing_rounds_and_saturates_as_the_evaluator_does() {
    trials(12, |p| {
        // Every sum near zero, where halves fall, and then sums from the whole range.
        let near: Vec<i32> = (-4096..4096).collect();
        let sums = Expr::concat(
            &[
                p.given(&fixed(&[near.len()]), Tensor::from_slice(&[near.len()], &near)),
                p.input(DType::I32, &fixed(&[999])),
            ],
            0,
        );
        let scale = p.pick(&[0.5, 0.25, 0.0625, 0.031_25, 1e-7, 0.037_109_375, 0.0123]);
        let rounded = (sums.cast(DType::F32) * scale).round();
        let zero = p.number(0..=255) as f64;
        vec![
            rounded.clamp(-zero, 255.0 - zero).cast(DType::I16),
            (rounded + zero).cast(DType::U8),
            rounded.cast(DType::I8),
        ]
    });
}

/// `x` through a quantize and a dequantize. The scale is a power of two, so that no rounding is in
/// doubt.
fn pair<'p>(p: &'p Problem, x: Expr<'p>, scale: f64) -> Expr<'p> {
    let (dtype, zero) = p.pick(&[
        (DType::U8, 0.0),
        (DType::U8, 117.0),
        (DType::I8, 0.0),
        (DType::I8, -128.0),
        (DType::I8, 9.0),
    ]);
    let (scale, zero) = (x.like(scale), p.b.scalar(dtype, zero));
    compose::dequantize(compose::quantize(x, scale, zero, dtype), scale, zero)
}

#[test]
fn pairs_around_layers_keep_their_meaning() {
    trials(30, |p| {
        let x = pair(p, p.input(DType::F32, &[p.size(1..=9), 12.into()]), 1.0 / 128.0);
        let moved = pair(p, Expr::concat(&[x, x.reverse(1)], 0).transpose(&[1, 0]), 1.0 / 128.0)
            .transpose(&[1, 0]);
        let weights =
            p.constant(p.pick(&[DType::I8, DType::U8]), &[12, 10]).cast(DType::F32) * (1.0 / 256.0);
        vec![
            moved.matmul(weights),
            moved.matmul(x.transpose(&[1, 0])),
            moved,
            moved * moved.reverse(1),
            x - x.reverse(1),
        ]
    });
}

#[test]
fn products_of_steps_that_fit_a_byte_are_exact() {
    trials(60, |p| {
        let (groups, inputs, outputs) =
            (p.pick(&[1, 1, 2]), p.pick(&[1, 3, 4, 6, 16]), p.pick(&[1, 4, 7, 20]));
        let shape = [p.size(1..=2), p.size(3..=6), p.size(3..=9), (groups * inputs).into()];
        let stored = p.input(p.pick(&[DType::U8, DType::I8]), &shape);
        let zero = if p.one_in(3) {
            p.input(stored.dtype(), &[])
        } else {
            p.constant(stored.dtype(), &[])
        };
        let steps = stored.cast(DType::I16) - zero.cast(DType::I16);
        let (taps, ends) = (p.pick(&[1, 3]), || vec![Dim::from(p.number(0..=1)); 2]);
        let window = Window {
            strides: vec![p.number(1..=2); 2],
            before: ends(),
            after: ends(),
            ..Window::unit(2)
        };
        let filters = p.constant(DType::I8, &[taps, taps, inputs, groups * outputs]);
        vec![
            steps.conv(filters, window, groups),
            steps.matmul(p.constant(DType::I8, &[groups * inputs, outputs])),
        ]
    });
}

#[test]
fn a_scale_that_is_not_a_number_rounds_to_zero() {
    trials(4, |p| {
        let scales = Tensor::from_slice(
            &[8],
            &[0.5, f32::NAN, f32::INFINITY, -1.0, 2.0, f32::NAN, 1.0, 0.25],
        );
        let scales = if p.one_in(2) { p.b.constant(scales) } else { p.given(&[8.into()], scales) };
        vec![
            (p.input(DType::I8, &[8.into()]).cast(DType::F32) * scales)
                .unary(Unary::Round)
                .cast(DType::I8),
        ]
    });
}

/// Neighbouring weights add up to about what 16 bits hold beside the greatest byte, and a few to
/// more. Bytes are mostly the greatest, so a sum that could saturate does.
#[test]
fn products_of_bytes_by_small_weights_never_saturate() {
    trials(40, |p| {
        let (inputs, outputs) = (p.number(64..=150), p.number(24..=p.pick(&[40, 130])));
        let weights = |shape: &[usize]| {
            let (usual, rare) = (p.pick(&[20, 32, 33, 64]), p.pick(&[65, 127, 128]));
            let sign = p.pick(&[1, -1]);
            let odds = p.pick(&[3000, 10_000]);
            p.b.constant(Tensor::from_fn(DType::I8, shape, |_| {
                let size =
                    if p.one_in(odds) { rare } else { usual - p.number(0..=9).pow(2) as i64 / 20 };
                Scalar::from_i64(DType::I8, if p.one_in(8) { -sign } else { sign } * size)
            }))
        };
        let shape = [p.size(1..=2), p.size(2..=4), p.size(2..=p.pick(&[2, 20])), inputs.into()];
        let bytes = Tensor::from_fn(DType::U8, &shape.clone().map(|size| size.value), |_| {
            Scalar::from_i64(DType::U8, if p.one_in(8) { p.number(0..=255) as i64 } else { 255 })
        });
        let zero = if p.one_in(2) { p.input(DType::U8, &[]) } else { p.constant(DType::U8, &[]) };
        let steps = p.given(&shape, bytes).cast(DType::I16) - zero.cast(DType::I16);
        if p.one_in(4) {
            p.pin(p.pick(&["panel1", "panel2", "panel3", "panel4"]));
        }
        vec![match p.number(0..=3) {
            0 => {
                let before = vec![Dim::from(p.number(0..=1)); 2];
                let window = Window { before, ..Window::unit(2) };
                steps.conv(weights(&[2, p.number(1..=2), inputs, outputs]), window, 1)
            }
            1 => steps.transpose(&[0, 2, 1, 3]).matmul(weights(&[1, 1, inputs, outputs])),
            _ => steps.matmul(weights(&[1, 1, inputs, outputs])),
        }]
    });
}
