//! Padding rules and pooling, for channels-last tensors.

use crate::{DType, Dim, Expr, Reduction, Window};

/// Where the odd element of a split padding goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OddPadding {
    Before,
    After,
}

impl Window {
    /// Shares a total padding between the two ends of a spatial axis.
    pub fn split_padding(&mut self, axis: usize, total: &Dim, odd: OddPadding) {
        let smaller = total.floor_div(&2.into());
        let larger = total - &smaller;
        (self.before[axis], self.after[axis]) =
            if odd == OddPadding::After { (smaller, larger) } else { (larger, smaller) };
    }

    /// Pads so that each output extent is `ceil(extent / stride)`.
    pub fn pad_same(&mut self, extents: &[Dim], kernel: &[Dim], odd: OddPadding) {
        for (axis, (extent, taps)) in extents.iter().zip(kernel).enumerate() {
            let stride = Dim::from(self.strides[axis]);
            let total = (extent.ceil_div(&stride) - 1) * &stride + self.span(axis, taps) - extent;
            self.split_padding(axis, &total.maximum(&Dim::ZERO), odd);
        }
    }

    /// This window with enough more padding for a last, partial position, provided that it starts
    /// inside the input.
    pub fn rounded_up(&self, extents: &[Dim], kernel: &[Dim]) -> Window {
        let mut window = self.clone();
        for (axis, (extent, taps)) in extents.iter().zip(kernel).enumerate() {
            let (stride, span) = (Dim::from(self.strides[axis]), self.span(axis, taps));
            let end = extent + &self.before[axis];
            let steps = (&end + &self.after[axis] - &span)
                .ceil_div(&stride)
                .minimum(&(&end - 1).floor_div(&stride));
            window.after[axis] = (steps * stride + span - end).maximum(&Dim::ZERO);
        }
        window
    }
}

/// The mean of each window. Of the padding, only as much as `counted` has adds to the divisor.
/// Integers are summed as they are, and give an f32.
pub fn average_pool<'b>(
    x: Expr<'b>,
    size: &[usize],
    window: &Window,
    counted: &Window,
) -> Expr<'b> {
    let (b, rank) = (x.builder(), x.rank());
    let real = if x.dtype().is_float() { x.dtype() } else { DType::F32 };
    let sums = x.widen().pool(Reduction::Sum, size, window.clone());
    let sums = if x.dtype().is_float() { sums } else { sums.cast(real) };
    let mut counts = sums.like(1.0);
    for (axis, &taps) in size.iter().enumerate() {
        let (before, after) = (&counted.before[axis], &counted.after[axis]);
        if window.before[axis].at_most(before) && window.after[axis].at_most(after) {
            counts = counts * taps as f64;
            continue;
        }
        let starts =
            b.iota(sums.dim(axis + 1)) * window.strides[axis] as i64 - &window.before[axis];
        let at = starts.unsqueeze(&[1]) + b.iota(taps) * window.dilations[axis] as i64;
        let inside = at.greater_equal(&-before) & at.less(&(x.dim(axis + 1) + after));
        counts = counts * inside.cast(sums.dtype()).sum(&[1]).along(axis + 1, rank);
    }
    (sums * counts.recip()).cast(real)
}
