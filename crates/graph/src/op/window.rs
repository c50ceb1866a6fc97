//! Sliding windows over channels-last tensors, and pooling.

use super::gradient::Flow;
use crate::tensor::advance;
use crate::{DType, Dim, Expr, Op, Reduction, Result, Scalar, Sizes, Tensor, Type, ensure};

/// The most that a stride or dilation may be, which keeps positions far from overflow.
const MAX_STEP: usize = 1 << 24;

/// The most elements that a window may span in all, and the most padding at one end, for the same reason.
const MAX_REACH: i64 = 1 << 44;

/// A pool's gradient has nodes for each element that its window spans, and there may be this many.
const MAX_DIFFERENTIATED_SPAN: usize = 1 << 14;

/// How a window moves, with an entry for each spatial axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub before: Vec<Dim>,
    pub after: Vec<Dim>,
}

impl Window {
    /// Unit strides and dilations, and no padding.
    pub fn unit(spatial_rank: usize) -> Window {
        let (ones, zeros) = (vec![1; spatial_rank], vec![Dim::ZERO; spatial_rank]);
        Window { strides: ones.clone(), dilations: ones, before: zeros.clone(), after: zeros }
    }

    pub fn is_padded(&self) -> bool {
        !self.before.iter().chain(&self.after).all(Dim::is_zero)
    }

    /// The distance from a kernel's first tap to just past its last, along one spatial axis.
    pub fn span(&self, axis: usize, kernel: &Dim) -> Dim {
        (kernel - 1) * self.dilations[axis] + 1
    }

    /// Refuses a window that does not fit a channels-last tensor.
    pub fn check(&self, x: &Type, kernel: &[Dim]) -> Result<()> {
        let lengths = [self.strides.len(), self.dilations.len(), self.before.len(), self.after.len(), kernel.len()];
        let fits = lengths.iter().all(|length| length + 2 == x.rank());
        ensure!(fits, "a window over {x} needs a size, stride, dilation and padding for each spatial axis");
        let in_range = self.strides.iter().chain(&self.dilations).all(|step| (1..=MAX_STEP).contains(step));
        ensure!(in_range, "strides and dilations must be between 1 and {MAX_STEP}");
        ensure!(kernel.iter().all(|extent| extent.upper_bound() > 0), "the kernel {kernel:?} is empty");
        let spans = kernel.iter().enumerate().map(|(axis, taps)| self.span(axis, taps).upper_bound());
        ensure!(spans.fold(1, i64::saturating_mul) <= MAX_REACH, "the window spans more than 2^44 elements");
        let is_near = |amount: &Dim| -MAX_REACH <= amount.lower_bound() && amount.upper_bound() <= MAX_REACH;
        ensure!(self.before.iter().chain(&self.after).all(is_near), "the padding is more than 2^44 elements");
        Ok(())
    }

    /// The result's shape, with `channels` last.
    pub(super) fn output_shape(&self, x: &Type, kernel: &[Dim], channels: &Dim, transposed: bool) -> Result<Vec<Dim>> {
        self.check(x, kernel)?;
        let mut shape = vec![x.shape[0].clone()];
        for (axis, taps) in kernel.iter().enumerate() {
            let (extent, stride) = (&x.shape[axis + 1], self.strides[axis]);
            let (before, after, span) = (&self.before[axis], &self.after[axis], self.span(axis, taps));
            ensure!(before.upper_bound() >= 0 && (transposed || after.upper_bound() >= 0), "padding is negative");
            let result = if transposed {
                (extent - 1) * stride + span - before - after
            } else {
                (extent + before + after - span).floor_div(&stride.into()) + 1
            };
            ensure!(result.upper_bound() >= 0, "the kernel {kernel:?} is larger than the padded input {x}");
            shape.push(result);
        }
        shape.push(channels.clone());
        Ok(shape)
    }
}

/// A window with its sizes known, which finds the input positions that an output position reads.
pub(super) struct Taps<'a> {
    window: &'a Window,
    before: Vec<i64>,
    input: &'a [usize],
    transposed: bool,
}

impl<'a> Taps<'a> {
    pub(super) fn new(window: &'a Window, sizes: &Sizes, input: &'a [usize], transposed: bool) -> Result<Self> {
        Ok(Taps { window, before: sizes.values(&window.before)?, input, transposed })
    }

    /// For the output position `[n, spatial..]`, the row-major numbers of each tap and of the pixel under it.
    pub(super) fn at(&self, position: &[usize], kernel: &[usize]) -> Vec<(usize, usize)> {
        let mut tap = vec![0; kernel.len()];
        let mut found = Vec::new();
        for number in 0..kernel.iter().product() {
            let pixel = (0..kernel.len()).try_fold(position[0], |pixel, axis| {
                Some(pixel * self.input[axis + 1] + self.source(axis, position[axis + 1], tap[axis])?)
            });
            found.extend(pixel.map(|pixel| (number, pixel)));
            advance(&mut tap, kernel);
        }
        found
    }

    fn source(&self, axis: usize, output: usize, tap: usize) -> Option<usize> {
        let stride = self.window.strides[axis] as i64;
        let shift = (tap * self.window.dilations[axis]) as i64 - self.before[axis];
        let index = if self.transposed {
            Some(output as i64 - shift).filter(|spread| spread % stride == 0)? / stride
        } else {
            output as i64 * stride + shift
        };
        usize::try_from(index).ok().filter(|&index| index < self.input[axis + 1])
    }
}

pub(super) fn infer_pool(x: &Type, kind: Reduction, size: &[usize], window: &Window) -> Result<Type> {
    let defined = matches!(kind, Reduction::Max | Reduction::Sum) && kind.binary().accepts(x.dtype);
    ensure!(defined, "{x} cannot be pooled by {}", kind.name());
    let kernel: Vec<Dim> = size.iter().map(|&extent| extent.into()).collect();
    Ok(x.with_shape(window.output_shape(x, &kernel, x.extent(size.len() + 1)?, false)?))
}

pub(super) fn pool(x: &Tensor, kind: Reduction, size: &[usize], taps: &Taps, shape: &[usize]) -> Tensor {
    let elements: Vec<_> = x.scalars().collect();
    let last = shape.len() - 1;
    let mut pixels = Vec::new();
    Tensor::from_fn(x.dtype(), shape, |at| {
        if at[last] == 0 {
            pixels = taps.at(at, size);
        }
        kind.fold(x.dtype(), pixels.iter().map(|(_, pixel)| elements[pixel * shape[last] + at[last]]))
    })
}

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
    let [before, after] = [&window.before, &window.after].map(|ends| between(Dim::ZERO, ends.clone(), Dim::ZERO));
    let padded = x.pad(&before, &after, f64::NEG_INFINITY);
    let step = between(1, window.strides.iter().map(|&stride| stride as i64), 1);
    let taps: Vec<Vec<usize>> = positions(size).collect();
    taps.iter().enumerate().rfold(x.builder().scalar(DType::F32, 0.0), |later, (number, tap)| {
        let start = tap.iter().zip(&window.dilations).map(|(tap, dilation)| Dim::from(tap * dilation));
        let op = Op::Slice { start: between(Dim::ZERO, start, Dim::ZERO), step: step.clone(), size: y.shape() };
        padded.apply(op).equal(y).select(later.like(number as f64), later)
    })
}

/// Each pixel collects from the windows that cover it, so nothing is scattered. With each padded axis split as
/// `[block, position within a stride]`, those are the windows of the pixel's own block and of a few before it.
pub(super) fn pool_gradient<'b>(
    [x, y, g]: [Expr<'b>; 3],
    kind: Reduction,
    size: &[usize],
    window: &Window,
) -> Flow<'b> {
    let (b, spatial, strides) = (x.builder(), 0..size.len(), &window.strides);
    let spans = spatial.clone().map(|axis| (size[axis] - 1).saturating_mul(window.dilations[axis]).saturating_add(1));
    let reach: Vec<usize> = spans.zip(strides).map(|(span, &stride)| span.div_ceil(stride)).collect();
    if reach.iter().chain(strides).fold(1, |all: usize, &each| all.saturating_mul(each)) > MAX_DIFFERENTIATED_SPAN {
        return Flow::Undefined;
    }
    let blocks = |axis: usize| (x.dim(axis + 1) + &window.before[axis]).ceil_div(&strides[axis].into());
    let surrounded = |each: Expr<'b>| {
        let before = spatial.clone().map(|axis| Dim::from(reach[axis] - 1));
        let after = spatial.clone().map(|axis| (blocks(axis) - y.dim(axis + 1)).maximum(&Dim::ZERO));
        each.pad(&between(Dim::ZERO, before, Dim::ZERO), &between(Dim::ZERO, after, Dim::ZERO), 0.0)
    };
    let within: Vec<usize> = spatial.clone().map(|axis| 2 * axis + 2).collect();
    let from_block = |all: Expr<'b>, back: &[usize]| {
        let shift =
            |all: Expr<'b>, axis: usize| all.stride(axis + 1, (reach[axis] - 1 - back[axis]).into(), 1, blocks(axis));
        spatial.clone().fold(all, shift).unsqueeze(&within)
    };
    let (shares, winners) =
        (surrounded(g), (kind == Reduction::Max).then(|| surrounded(winning_taps(x, y, size, window))));
    let table_shape = between(1, strides.iter().flat_map(|&stride| [1, stride]), 1);
    let terms = positions(&reach).map(|back| {
        // Which tap of the window that begins `back` blocks earlier meets each position; -1 if none does.
        let taps = b.constant(Tensor::from_fn(DType::F32, &table_shape, |at| {
            let tap = spatial.clone().try_fold(0, |number: usize, axis| {
                let (distance, dilation) = (back[axis] * strides[axis] + at[within[axis]], window.dilations[axis]);
                let is_tap = distance.is_multiple_of(dilation) && distance / dilation < size[axis];
                is_tap.then_some(number * size[axis] + distance / dilation)
            });
            Scalar::from_f64(DType::F32, tap.map_or(-1.0, |tap| tap as f64))
        }));
        let receives = winners.map_or_else(|| taps.greater_equal(0.0), |all| from_block(all, &back).equal(taps));
        receives.select(from_block(shares, &back), 0.0)
    });
    let Some(sum) = terms.reduce(|sum, term| sum + term) else { return Flow::Flat };
    let whole = between(x.dim(0), spatial.clone().map(|axis| blocks(axis) * strides[axis]), x.dim(size.len() + 1));
    let start = between(Dim::ZERO, window.before.clone(), Dim::ZERO);
    Flow::Adds(sum.reshape(&whole).apply(Op::Slice { start, step: vec![1; x.rank()], size: x.shape() }))
}
