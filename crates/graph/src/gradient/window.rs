//! The gradients of pooling.

use super::step::Flow;
use crate::tensor::advance;
use crate::{DType, Dim, Expr, Op, Reduction, Scalar, Tensor, Window};

/// A pool's gradient has nodes for each element that its window spans, and there may be this many.
const MAX_DIFFERENTIATED_SPAN: usize = 1 << 14;

/// Each position in a box, in row-major order.
fn positions(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    let mut at = vec![0; shape.len()];
    (0..shape.iter().product()).map(move |_| {
        let here = at.clone();
        advance(&mut at, shape);
        here
    })
}

/// A list for every axis, from one for the spatial axes.
fn between<T>(first: T, spatial: impl IntoIterator<Item = T>, last: T) -> Vec<T> {
    [first].into_iter().chain(spatial).chain([last]).collect()
}

/// The number of the first tap of each window of `x` that holds its maximum `y`, as an f32.
fn winning_taps<'b>(x: Expr<'b>, y: Expr<'b>, size: &[usize], window: &Window) -> Expr<'b> {
    let [before, after] =
        [&window.before, &window.after].map(|ends| between(Dim::ZERO, ends.clone(), Dim::ZERO));
    let padded = x.pad(&before, &after, f64::NEG_INFINITY);
    let step = between(1, window.strides.iter().map(|&stride| stride as i64), 1);
    let taps: Vec<Vec<usize>> = positions(size).collect();
    taps.iter().enumerate().rfold(x.builder().scalar(DType::F32, 0.0), |later, (number, tap)| {
        let start =
            tap.iter().zip(&window.dilations).map(|(tap, dilation)| Dim::from(tap * dilation));
        let op = Op::Slice {
            start: between(Dim::ZERO, start, Dim::ZERO),
            step: step.clone(),
            size: y.shape(),
        };
        padded.apply(op).equal(y).select(later.like(number as f64), later)
    })
}

/// Each pixel collects from the windows that cover it, so nothing is scattered. With each padded
/// axis split as `[block, position within a stride]`, those are the windows of the pixel's own
/// block and of a few before it.
pub(super) fn pool_gradient<'b>(
    [x, y, g]: [Expr<'b>; 3],
    kind: Reduction,
    size: &[usize],
    window: &Window,
) -> Flow<'b> {
    let (b, spatial, strides) = (x.builder(), 0..size.len(), &window.strides);
    let spans = spatial
        .clone()
        .map(|axis| (size[axis] - 1).saturating_mul(window.dilations[axis]).saturating_add(1));
    let reach: Vec<usize> =
        spans.zip(strides).map(|(span, &stride)| span.div_ceil(stride)).collect();
    if reach.iter().chain(strides).fold(1, |all: usize, &each| all.saturating_mul(each))
        > MAX_DIFFERENTIATED_SPAN
    {
        return Flow::Undefined;
    }
    let blocks =
        |axis: usize| (x.dim(axis + 1) + &window.before[axis]).ceil_div(&strides[axis].into());
    let surrounded = |each: Expr<'b>| {
        let before = spatial.clone().map(|axis| Dim::from(reach[axis] - 1));
        let after =
            spatial.clone().map(|axis| (blocks(axis) - y.dim(axis + 1)).maximum(&Dim::ZERO));
        each.pad(&between(Dim::ZERO, before, Dim::ZERO), &between(Dim::ZERO, after, Dim::ZERO), 0.0)
    };
    let within: Vec<usize> = spatial.clone().map(|axis| 2 * axis + 2).collect();
    let from_block = |all: Expr<'b>, back: &[usize]| {
        let shift = |all: Expr<'b>, axis: usize| {
            all.stride(axis + 1, (reach[axis] - 1 - back[axis]).into(), 1, blocks(axis))
        };
        spatial.clone().fold(all, shift).unsqueeze(&within)
    };
    let (shares, winners) = (
        surrounded(g),
        (kind == Reduction::Max).then(|| surrounded(winning_taps(x, y, size, window))),
    );
    let table_shape = between(1, strides.iter().flat_map(|&stride| [1, stride]), 1);
    let terms = positions(&reach).map(|back| {
        // Which tap of the window that begins `back` blocks earlier meets each position; -1 if none
        // does.
        let taps = b.constant(Tensor::from_fn(DType::F32, &table_shape, |at| {
            let tap = spatial.clone().try_fold(0, |number: usize, axis| {
                let (distance, dilation) =
                    (back[axis] * strides[axis] + at[within[axis]], window.dilations[axis]);
                let is_tap = distance.is_multiple_of(dilation) && distance / dilation < size[axis];
                is_tap.then_some(number * size[axis] + distance / dilation)
            });
            Scalar::from_f64(DType::F32, tap.map_or(-1.0, |tap| tap as f64))
        }));
        let receives = winners
            .map_or_else(|| taps.greater_equal(0.0), |all| from_block(all, &back).equal(taps));
        receives.select(from_block(shares, &back), 0.0)
    });
    let Some(sum) = terms.reduce(|sum, term| sum + term) else { return Flow::Flat };
    let whole = between(
        x.dim(0),
        spatial.clone().map(|axis| blocks(axis) * strides[axis]),
        x.dim(size.len() + 1),
    );
    let start = between(Dim::ZERO, window.before.clone(), Dim::ZERO);
    Flow::Adds(sum.reshape(&whole).apply(Op::Slice {
        start,
        step: vec![1; x.rank()],
        size: x.shape(),
    }))
}
