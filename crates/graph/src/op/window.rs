//! Sliding windows over channels-last tensors, and pooling.

use crate::tensor::advance;
use crate::{Dim, Reduction, Result, Sizes, Tensor, Type, ensure};

/// The most that a stride or dilation may be, which keeps positions far from overflow.
const MAX_STEP: usize = 1 << 24;

/// The most elements that a window may span in all, and the most padding at one end, for the same
/// reason.
const MAX_REACH: i64 = 1 << 44;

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
        let lengths = [
            self.strides.len(),
            self.dilations.len(),
            self.before.len(),
            self.after.len(),
            kernel.len(),
        ];
        let fits = lengths.iter().all(|length| length + 2 == x.rank());
        ensure!(
            fits,
            "a window over {x} needs a size, stride, dilation and padding for each spatial axis"
        );
        let in_range =
            self.strides.iter().chain(&self.dilations).all(|step| (1..=MAX_STEP).contains(step));
        ensure!(in_range, "strides and dilations must be between 1 and {MAX_STEP}");
        ensure!(
            kernel.iter().all(|extent| extent.upper_bound() > 0),
            "the kernel {kernel:?} is empty"
        );
        // A filter's gradient slides a whole image, whose sides may each have no bound.
        let spans = || kernel.iter().enumerate().map(|(axis, taps)| self.span(axis, taps));
        ensure!(
            spans().all(|span| span.upper_bound() <= MAX_REACH)
                && spans().map(|span| span.typical()).fold(1, i64::saturating_mul) <= MAX_REACH,
            "the window spans more than 2^44 elements"
        );
        let is_near =
            |amount: &Dim| -MAX_REACH <= amount.lower_bound() && amount.upper_bound() <= MAX_REACH;
        ensure!(
            self.before.iter().chain(&self.after).all(is_near),
            "the padding is more than 2^44 elements"
        );
        Ok(())
    }

    /// The result's shape, with `channels` last.
    pub(super) fn output_shape(
        &self,
        x: &Type,
        kernel: &[Dim],
        channels: &Dim,
        transposed: bool,
    ) -> Result<Vec<Dim>> {
        self.check(x, kernel)?;
        let mut shape = vec![x.shape[0].clone()];
        for (axis, taps) in kernel.iter().enumerate() {
            let (extent, stride) = (&x.shape[axis + 1], self.strides[axis]);
            let (before, after, span) =
                (&self.before[axis], &self.after[axis], self.span(axis, taps));
            ensure!(
                before.upper_bound() >= 0 && (transposed || after.upper_bound() >= 0),
                "padding is negative"
            );
            let result = if transposed {
                (extent - 1) * stride + span - before - after
            } else {
                (extent + before + after - span).floor_div(&stride.into()) + 1
            };
            ensure!(
                result.upper_bound() >= 0,
                "the kernel {kernel:?} is larger than the padded input {x}"
            );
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
    pub(super) fn new(
        window: &'a Window,
        sizes: &Sizes,
        input: &'a [usize],
        transposed: bool,
    ) -> Result<Self> {
        Ok(Taps { window, before: sizes.values(&window.before)?, input, transposed })
    }

    /// For the output position `[n, spatial..]`, the row-major numbers of each tap and of the pixel
    /// under it.
    pub(super) fn at(&self, position: &[usize], kernel: &[usize]) -> Vec<(usize, usize)> {
        let mut tap = vec![0; kernel.len()];
        let mut found = Vec::new();
        for number in 0..kernel.iter().product() {
            let pixel = (0..kernel.len()).try_fold(position[0], |pixel, axis| {
                Some(
                    pixel * self.input[axis + 1]
                        + self.source(axis, position[axis + 1], tap[axis])?,
                )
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

pub(super) fn infer_pool(
    x: &Type,
    kind: Reduction,
    size: &[usize],
    window: &Window,
) -> Result<Type> {
    let defined = matches!(kind, Reduction::Max | Reduction::Sum) && kind.binary().accepts(x.dtype);
    ensure!(defined, "{x} cannot be pooled by {}", kind.name());
    let kernel: Vec<Dim> = size.iter().map(|&extent| extent.into()).collect();
    Ok(x.with_shape(window.output_shape(x, &kernel, x.extent(size.len() + 1)?, false)?))
}

pub(super) fn pool(
    x: &Tensor,
    kind: Reduction,
    size: &[usize],
    taps: &Taps,
    shape: &[usize],
) -> Tensor {
    let elements: Vec<_> = x.scalars().collect();
    let last = shape.len() - 1;
    let mut pixels = Vec::new();
    Tensor::from_fn(x.dtype(), shape, |at| {
        if at[last] == 0 {
            pixels = taps.at(at, size);
        }
        kind.fold(
            x.dtype(),
            pixels.iter().map(|(_, pixel)| elements[pixel * shape[last] + at[last]]),
        )
    })
}
