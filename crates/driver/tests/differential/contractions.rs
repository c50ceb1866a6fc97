//! Products, convolutions and pooling.

use netkiln_graph::{DType, Dim, Expr, Reduction, Unary, Window};

use crate::problem::{Problem, Size, fixed, trials};

/// The types of the left and the right operand.
fn operand_types(p: &Problem) -> (DType, DType) {
    use DType::*;
    p.pick(&[
        (F32, F32),
        (F32, F32),
        (F32, F32),
        (F32, F32),
        (I16, I8),
        (I16, I8),
        (I16, I16),
        (F64, F64),
        (I64, I64),
    ])
}

/// A bias, an activation, and perhaps another layout.
pub fn epilogue<'p>(p: &'p Problem, mut y: Expr<'p>) -> Expr<'p> {
    if let Some(columns) = y.dim(y.rank() - 1).as_usize().filter(|_| p.one_in(2)) {
        y = y + p.constant(y.dtype(), &[columns]);
    }
    y = match p.number(0..=3) {
        0 => y.max(0.0),
        1 if y.dtype().is_float() => y.unary(Unary::Silu),
        _ => y,
    };
    if p.one_in(4) { y.transpose(&p.order(y.rank())) } else { y }
}

/// An input of `shape` that sometimes lies in memory in another order, and sometimes is computed.
pub fn source<'p>(p: &'p Problem, dtype: DType, shape: &[Size]) -> Expr<'p> {
    match p.number(0..=3) {
        0 => {
            let order = p.order(shape.len());
            let stored: Vec<Size> = order.iter().map(|&axis| shape[axis].clone()).collect();
            p.input(dtype, &stored).transpose(&netkiln_graph::inverse_order(&order))
        }
        1 => -p.input(dtype, shape),
        _ => p.input(dtype, shape),
    }
}

pub fn window(p: &Problem, spatial: usize) -> Window {
    let steps = |limit: usize| {
        (0..spatial).map(|_| if p.one_in(2) { 1 } else { p.number(1..=limit) }).collect()
    };
    let padding = || (0..spatial).map(|_| Dim::from(p.number(0..=2))).collect();
    Window { strides: steps(3), dilations: steps(2), before: padding(), after: padding() }
}

/// `[images, spatial.., channels]`, large enough for `kernel`.
fn image_shape(p: &Problem, window: &Window, kernel: &[usize], channels: usize) -> Vec<Size> {
    let spare = [60, 16, 4][kernel.len() - 1];
    let extent = |(size, dilation): (&usize, &usize)| {
        p.size((size - 1) * dilation + 1..=(size - 1) * dilation + spare)
    };
    [p.size(1..=2)]
        .into_iter()
        .chain(kernel.iter().zip(&window.dilations).map(extent))
        .chain([channels.into()])
        .collect()
}

fn kernel(p: &Problem) -> Vec<usize> {
    let spatial = p.pick(&[1, 2, 2, 2, 3]);
    (0..spatial).map(|_| p.number(1..=[10, 4, 2][spatial - 1])).collect()
}

#[test]
fn products() {
    trials(150, |p| {
        let (left, right) = operand_types(p);
        let (batch, [m, k, n]) = (
            p.size(1..=3),
            [p.pick(&[2, 40]), 50, p.pick(&[6, 80])].map(|limit| p.size(1..=limit)),
        );
        let x = source(p, left, &[batch.clone(), m, k.clone()]);
        let shape = [if p.one_in(2) { batch } else { 1.into() }, k, n];
        let w = if p.one_in(3) { source(p, right, &shape) } else { p.operand(right, &shape) };
        vec![epilogue(p, x.matmul(w))]
    });
}

/// Once the first sum has become the accumulators' start, the second looks just as the first did.
#[test]
fn a_bias_that_is_added_twice_counts_twice() {
    trials(4, |p| {
        let (x, bias) =
            (p.input(DType::F32, &fixed(&[2, 7, 5])), p.input(DType::F32, &fixed(&[5])));
        let product = x.matmul(p.constant(DType::F32, &[5, 5]));
        let depthwise = x.conv(p.constant(DType::F32, &[3, 1, 5]), Window::unit(1), 5);
        vec![product + bias + bias, depthwise + bias + bias]
    });
}

#[test]
fn a_product_with_every_extent_given_at_run_time() {
    trials(12, |p| {
        let [m, k, n] = [0, 0, 0].map(|least| p.free(least..=70));
        vec![p.input(DType::F32, &[m, k.clone()]).matmul(p.input(DType::F32, &[k, n]))]
    });
}

#[test]
fn products_that_take_many_tasks() {
    trials(4, |p| {
        let (k, n) = (p.number(200..=400), p.number(200..=400));
        vec![epilogue(
            p,
            p.input(DType::F32, &[p.size(100..=200), k.into()])
                .matmul(p.constant(DType::F32, &[k, n])),
        )]
    });
}

#[test]
fn convolutions() {
    trials(200, |p| {
        let ((left, right), kernel) = (operand_types(p), kernel(p));
        let window = window(p, kernel.len());
        let (groups, inputs, outputs) = match p.number(0..=3) {
            0 => (p.number(1..=20), 1, p.pick(&[1, 1, 1, 2])),
            1 => (p.number(2..=3), p.number(1..=5), p.number(1..=10)),
            _ => (1, p.number(1..=10), p.number(1..=35)),
        };
        let x = source(p, left, &image_shape(p, &window, &kernel, groups * inputs));
        let w = p.operand(right, &fixed(&[&kernel[..], &[inputs, groups * outputs]].concat()));
        vec![epilogue(p, x.conv(w, window, groups))]
    });
}

#[test]
fn a_convolution_with_its_image_size_given_at_run_time() {
    trials(12, |p| {
        let x = p.input(DType::F32, &[p.free(1..=2), p.free(5..=20), p.free(5..=30), 5.into()]);
        vec![x.conv(p.constant(DType::F32, &[3, 3, 5, 20]), window(p, 2), 1)]
    });
}

#[test]
fn winograd_convolutions() {
    trials(16, |p| {
        let (inputs, outputs, side) = (p.number(24..=40), p.number(24..=40), p.pick(&[9, 20, 70]));
        let x = source(
            p,
            DType::F32,
            &[p.size(1..=2), p.size(3..=side), p.size(3..=side), inputs.into()],
        );
        let window = Window { strides: vec![1; 2], dilations: vec![1; 2], ..window(p, 2) };
        // Transformed weights come out of a budget that follows the model's size.
        let ballast = p.constant(DType::F32, &[p.pick(&[15_000, 60_000])]);
        vec![
            epilogue(p, x.conv(p.constant(DType::F32, &[3, 3, inputs, outputs]), window, 1)),
            ballast,
        ]
    });
}

/// Some are images of one row or one column, as converters spell a convolution over time.
#[test]
fn winograd_along_one_axis() {
    trials(120, |p| {
        p.pin(p.pick(&["winograd2", "winograd4", "winograd4", "winograd6"]));
        let (taps, inputs, outputs) =
            (p.number(2..=p.pick(&[3, 5, 14])), p.number(8..=20), p.number(8..=20));
        let (mut window, mut kernel) = (window(p, 1), vec![taps]);
        window.dilations[0] = p.pick(&[1, 1, 2, 5]);
        let reach = (taps - 1) * window.dilations[0];
        let mut shape =
            vec![p.size(1..=2), p.size(reach + 1..=reach + p.pick(&[8, 60, 600])), inputs.into()];
        if p.one_in(4) {
            let axis = p.number(0..=1);
            for steps in [&mut window.strides, &mut window.dilations, &mut kernel] {
                steps.insert(axis, 1);
            }
            window.before.insert(axis, Dim::ZERO);
            window.after.insert(axis, Dim::ZERO);
            shape.insert(1 + axis, p.size(1..=3));
        }
        let x = source(p, DType::F32, &shape);
        let w = p.constant(DType::F32, &[&kernel[..], &[inputs, outputs]].concat());
        let is_transposed = reach > 4 && p.one_in(4);
        let y = if is_transposed { x.conv_transpose(w, window, 1) } else { x.conv(w, window, 1) };
        vec![epilogue(p, y)]
    });
}

/// Each row of a window takes the algorithm along the width.
#[test]
fn winograd_along_the_rows_of_a_window() {
    trials(40, |p| {
        p.pin(p.pick(&["winograd2", "winograd4", "winograd6"]));
        let (kernel, window) = ([p.number(2..=5), p.number(2..=7)], window(p, 2));
        let (inputs, outputs) = (p.number(8..=12), p.number(8..=20));
        let x = source(p, DType::F32, &image_shape(p, &window, &kernel, inputs));
        let w = p.constant(DType::F32, &[kernel[0], kernel[1], inputs, outputs]);
        vec![epilogue(
            p,
            if p.one_in(6) {
                x.conv_transpose(w, Window { strides: vec![2; 2], ..Window::unit(2) }, 1)
            } else {
                x.conv(w, window, 1)
            },
        )]
    });
}

/// A tile goes down the lines for a few channels at a time.
#[test]
fn windows_over_many_channels() {
    trials(10, |p| {
        let (channels, size) = (p.number(150..=300), p.pick(&[3, 5]));
        let (window, (left, right)) =
            (window(p, 2), p.pick(&[(DType::F32, DType::F32), (DType::I16, DType::I8)]));
        let x = p.input(left, &[p.size(1..=2), p.size(9..=19), p.size(9..=14), channels.into()]);
        vec![epilogue(p, x.conv(p.constant(right, &[size, size, 1, channels]), window, channels))]
    });
}

/// Here the cost model chooses, and each layer reads the padded result of the one before.
#[test]
fn the_residual_blocks_of_a_vocoder() {
    trials(6, |p| {
        let channels = p.pick(&[16, 24, 32]);
        let mut x = p.input(DType::F32, &[1.into(), p.size(300..=900), channels.into()]);
        for dilation in [1, 3] {
            let taps = p.pick(&[3, 7, 11]);
            let ends = vec![Dim::from(taps / 2 * dilation)];
            let (before, after) = (ends.clone(), ends);
            let window = Window { dilations: vec![dilation], before, after, ..Window::unit(1) };
            let w = p.constant(DType::F32, &[taps, channels, channels]) * 0.1;
            x = x + x.max(x * 0.1).conv(w, window, 1);
        }
        vec![x, p.constant(DType::F32, &[50_000])]
    });
}

/// Such operands are computed in the order that their inputs lie in.
#[test]
fn a_product_by_rotated_keys() {
    trials(12, |p| {
        let shape = [p.size(1..=3), p.size(1..=30), p.size(1..=20)];
        let input = || p.input(DType::F32, &shape);
        let order = p.order(3);
        let rotated = || (input() * input() + input()).transpose(&order);
        let left = if p.one_in(2) { rotated() } else { input().transpose(&order) };
        vec![left.matmul(rotated().transpose(&[0, 2, 1]))]
    });
}

#[test]
fn transposed_convolutions() {
    trials(60, |p| {
        let kernel = kernel(p);
        let mut window = window(p, kernel.len());
        window.after = window.after.iter().map(|after| after - 1).collect();
        let (groups, inputs, outputs) = (p.pick(&[1, 1, 2, 9]), p.number(1..=4), p.number(1..=12));
        let mut shape: Vec<Size> =
            (0..=kernel.len()).map(|axis| p.size(if axis == 0 { 1..=2 } else { 4..=7 })).collect();
        shape.push((groups * inputs).into());
        let w = p.operand(DType::F32, &fixed(&[&kernel[..], &[inputs, groups * outputs]].concat()));
        vec![epilogue(p, source(p, DType::F32, &shape).conv_transpose(w, window, groups))]
    });
}

#[test]
fn pooling() {
    trials(80, |p| {
        let kernel = kernel(p);
        let window = window(p, kernel.len());
        let dtype = p.pick(&[DType::F32, DType::F32, DType::I8, DType::U8, DType::I32, DType::F64]);
        let x = source(p, dtype, &image_shape(p, &window, &kernel, p.number(1..=20)));
        vec![epilogue(p, x.pool(p.pick(&[Reduction::Max, Reduction::Sum]), &kernel, window))]
    });
}

#[test]
fn attention_by_blocks() {
    trials(4, |p| {
        let (heads, length) = (p.number(3..=5), p.size(200..=330));
        let split = || {
            p.input(DType::F32, &[length.clone(), heads.into(), 16.into()]).transpose(&[1, 0, 2])
        };
        let scores = split().matmul(split().transpose(&[0, 2, 1]))
            + p.input(DType::F32, std::slice::from_ref(&length));
        let weights = scores.softmax(2);
        let mixed = weights.matmul(split()).transpose(&[1, 0, 2]);
        if p.one_in(2) { vec![mixed, weights] } else { vec![mixed] }
    });
}

/// Some rows are wholly masked, and their softmax is NaN unless the graph clears it.
#[test]
fn attention_of_any_size() {
    trials(20, |p| {
        let (heads, queries) = (p.size(1..=3), p.size(0..=p.pick(&[3, 70])));
        let keys = p.size(0..=p.pick(&[5, 300]));
        let [depth, width] = [(); 2].map(|()| p.pick(&[1, 6, 32, 40, 132]));
        let input = |rows: &Size, features: usize| {
            p.input(DType::F32, &[heads.clone(), rows.clone(), features.into()])
        };
        let scores = input(&queries, depth).matmul(input(&keys, depth).transpose(&[0, 2, 1]));
        let hidden = |shape: &[Size]| {
            p.input(DType::F32, shape).greater(0.6).select(scores.like(f64::NEG_INFINITY), 0.0)
        };
        let masks = hidden(std::slice::from_ref(&keys)) + hidden(&[queries.clone(), 1.into()]);
        let weights = (scores + masks).softmax(2);
        let cleared = weights.not_equal(weights).select(weights.like(0.0), weights);
        vec![if p.one_in(2) { cleared } else { weights }.matmul(input(&keys, width))]
    });
}

/// A GPU shares out the depth of these, or the length of a row, among its workgroups.
#[test]
fn few_results_of_long_sums() {
    trials(4, |p| {
        let (rows, depth) = (p.size(1..=40), p.number(600..=1100));
        let x = p.input(DType::F32, &[rows, depth.into()]);
        let product = x.matmul(p.constant(DType::F32, &[depth, p.number(1..=40)])).abs();
        let long = p.input(p.pick(&[DType::F32, DType::I8]), &[2.into(), p.size(20_000..=30_000)]);
        vec![product, long.reduce(p.pick(&[Reduction::Sum, Reduction::Max]), &[1])]
    });
}

#[test]
fn mobile_layers_by_bands_of_rows() {
    trials(10, |p| {
        let mut x =
            p.input(DType::F32, &[p.size(1..=2), p.size(60..=75), p.size(50..=64), 4.into()]);
        let pointwise = |x, inputs, outputs| {
            Expr::conv(x, p.constant(DType::F32, &[1, 1, inputs, outputs]), Window::unit(2), 1)
        };
        for _ in 0..p.number(1..=2) {
            let (wide, size) = (p.number(44..=56), p.pick(&[3, 3, 5]));
            let filters = p.constant(DType::F32, &[size, size, 1, wide]) * 0.2;
            x = pointwise(
                pointwise(x, 4, wide).max(0.0).conv(filters, window(p, 2), wide).max(0.0),
                wide,
                4,
            ) * 0.2;
        }
        vec![x]
    });
}

#[test]
fn winograd_is_exact_in_integers() {
    trials(16, |p| {
        let (inputs, outputs, side) = (p.number(40..=70), p.number(40..=70), p.pick(&[9, 20, 50]));
        let x = p
            .input(DType::U8, &[1.into(), p.size(6..=side), p.size(6..=side), inputs.into()])
            .cast(DType::I16);
        // The extremes are where a transform would overflow.
        let x = if p.one_in(2) {
            x
        } else {
            x.less(128.0).select(x.like(-255.0), 255.0).clamp(-255.0, 255.0)
        };
        let w = p.constant(DType::I8, &[3, 3, inputs, outputs]);
        let w = if p.one_in(2) { w } else { w.less(0.0).select(w.like(-128.0), 127.0) };
        let window = Window { strides: vec![1; 2], dilations: vec![1; 2], ..window(p, 2) };
        vec![x.conv(w, window, 1), p.constant(DType::F32, &[p.pick(&[25_000, 100_000])])]
    });
}
