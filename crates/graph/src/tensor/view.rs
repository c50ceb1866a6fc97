//! Views that rearrange a tensor without copying it. Callers pass arguments that fit the tensor.

use std::cmp::Reverse;

use super::{Extents, Tensor};
use crate::{DType, inverse_order};

/// The most elements that writing out a broadcast constant may add to those that are stored.
const MAX_REPEATED: usize = 1 << 20;

/// The strides of a row-major tensor.
pub(crate) fn dense_strides(shape: &[usize]) -> Extents {
    let mut strides = Extents::from_elem(1, shape.len());
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// Steps an index to the next in row-major order, wrapping to zero after the last.
pub(crate) fn advance(at: &mut [usize], shape: &[usize]) {
    for (index, &extent) in at.iter_mut().zip(shape).rev() {
        *index += 1;
        if *index < extent {
            return;
        }
        *index = 0;
    }
}

/// The element offsets of a strided view, in row-major order.
pub(crate) struct Offsets<'a> {
    shape: &'a [usize],
    strides: &'a [usize],
    at: Vec<usize>,
    offset: usize,
    remaining: usize,
}

impl<'a> Offsets<'a> {
    pub(crate) fn new(shape: &'a [usize], strides: &'a [usize]) -> Self {
        Offsets {
            shape,
            strides,
            at: vec![0; shape.len()],
            offset: 0,
            remaining: shape.iter().product(),
        }
    }
}

impl Iterator for Offsets<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        self.remaining = self.remaining.checked_sub(1)?;
        let current = self.offset;
        for axis in (0..self.shape.len()).rev() {
            if self.at[axis] + 1 < self.shape[axis] {
                self.at[axis] += 1;
                self.offset += self.strides[axis];
                break;
            }
            self.offset -= self.at[axis] * self.strides[axis];
            self.at[axis] = 0;
        }
        Some(current)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl Tensor {
    fn view(&self, shape: Extents, strides: Extents) -> Tensor {
        Tensor { dtype: self.dtype, shape, strides, bytes: self.bytes.clone() }
    }

    /// Result axis `i` is axis `order[i]`.
    pub fn transposed(&self, order: &[usize]) -> Tensor {
        let pick = |values: &Extents| order.iter().map(|&axis| values[axis]).collect();
        self.view(pick(&self.shape), pick(&self.strides))
    }

    /// Repeats axes of extent one to reach a shape of the same rank.
    pub fn broadcast(&self, shape: &[usize]) -> Tensor {
        let strides = self
            .shape
            .iter()
            .zip(&self.strides)
            .map(|(&extent, &stride)| if extent == 1 { 0 } else { stride });
        self.view(shape.into(), strides.collect())
    }

    /// Cuts each broadcast axis to extent one, which leaves the elements that are stored.
    pub fn without_broadcast(&self) -> Tensor {
        let shape = self
            .shape
            .iter()
            .zip(&self.strides)
            .map(|(&n, &stride)| if stride == 0 { n.min(1) } else { n });
        self.view(shape.collect(), self.strides.clone())
    }

    /// Whether it repeats so much along the axes from `first_axis` on that it must not be written
    /// out when compiling.
    pub fn is_inflated(&self, first_axis: usize) -> bool {
        let stored = self.without_broadcast();
        let written: usize =
            stored.shape[..first_axis].iter().chain(&self.shape[first_axis..]).product();
        written - stored.len() > MAX_REPEATED
    }

    /// The same bits as another type of the same width.
    pub(crate) fn bitcast(&self, dtype: DType) -> Tensor {
        Tensor { dtype, ..self.clone() }
    }

    /// Takes `size` elements along each axis. It copies if a step is negative or the elements are
    /// packed.
    pub fn sliced(&self, start: &[usize], step: &[i64], size: &[usize]) -> Tensor {
        if size.contains(&0) || self.dtype.is_packed() || step.iter().any(|&step| step < 0) {
            return Tensor::from_fn(self.dtype, size, |at| {
                let source =
                    |axis: usize| (start[axis] as i64 + at[axis] as i64 * step[axis]) as usize;
                self.get(&(0..at.len()).map(source).collect::<Extents>())
            });
        }
        let first: usize =
            start.iter().zip(&self.strides).map(|(index, stride)| index * stride).sum();
        let stride = |axis: usize| {
            if size[axis] == 1 { 0 } else { self.strides[axis] * step[axis] as usize }
        };
        let bytes = self.bytes.slice(first * self.dtype.size()..);
        Tensor {
            dtype: self.dtype,
            shape: size.into(),
            strides: (0..size.len()).map(stride).collect(),
            bytes,
        }
    }

    /// The same elements in another shape, copied only if strides cannot express that.
    pub fn reshaped(&self, shape: &[usize]) -> Tensor {
        self.reshaped_view(shape)
            .unwrap_or_else(|| Tensor::dense(self.dtype, shape, self.to_dense_bytes()))
    }

    pub(crate) fn reshaped_view(&self, shape: &[usize]) -> Option<Tensor> {
        let mut strides = dense_strides(shape);
        if self.is_dense() {
            return Some(self.view(shape.into(), strides));
        }
        // From the innermost axis out, deal runs of evenly spaced elements to the new axes.
        let mut axes =
            self.shape.iter().zip(&self.strides).rev().filter(|(extent, _)| **extent != 1);
        let (mut run, mut step) = (1, 0);
        for (stride, &extent) in strides.iter_mut().zip(shape).rev() {
            while run % extent != 0 {
                let (&next_extent, &next_stride) = axes.next()?;
                if run == 1 {
                    step = next_stride;
                } else if next_stride != run * step {
                    return None;
                }
                run *= next_extent;
            }
            *stride = step;
            (run, step) = (run / extent, step * extent);
        }
        Some(self.view(shape.into(), strides))
    }

    /// Applies an elementwise `compute` to operands of one rank, each broadcast to `shape`.
    ///
    /// It sees them in the memory order of the largest, and without the axes along which all of
    /// them repeat, so that a transposed weight streams through and a broadcast is not expanded.
    pub(crate) fn map_in_memory_order(
        operands: &[&Tensor],
        shape: &[usize],
        compute: impl FnOnce(&[Tensor]) -> Tensor,
    ) -> Tensor {
        let stored: Vec<Tensor> =
            operands.iter().map(|operand| operand.without_broadcast()).collect();
        let common = Tensor::stored_shape(operands, shape);
        let mut order: Vec<usize> = (0..shape.len()).collect();
        if let Some(largest) = stored.iter().find(|operand| operand.shape() == common) {
            order.sort_by_key(|&axis| (common[axis] != 1, Reverse(largest.strides[axis])));
        }
        let arranged: Vec<Tensor> =
            stored.iter().map(|x| x.broadcast(&common).transposed(&order)).collect();
        compute(&arranged).transposed(&inverse_order(&order)).broadcast(shape)
    }

    /// `shape`, with extent one wherever all the operands repeat.
    pub(crate) fn stored_shape(operands: &[&Tensor], shape: &[usize]) -> Vec<usize> {
        let varies =
            |axis: usize| operands.iter().any(|x| x.shape[axis] != 1 && x.strides[axis] != 0);
        (0..shape.len())
            .map(|axis| if varies(axis) { shape[axis] } else { shape[axis].min(1) })
            .collect()
    }
}
