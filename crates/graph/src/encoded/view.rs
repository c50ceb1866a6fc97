//! What can be done to encoded weights without decoding them. Callers pass arguments that fit the
//! weights' shape.
//!
//! `None` means that the result has no encoding with fewer blocks than elements.

use super::Encoded;
use crate::{DType, Scalar, Tensor, permute};

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Encoded {
    fn with(
        &self,
        codes: Tensor,
        block: Vec<usize>,
        arrange: impl Fn(&Tensor) -> Tensor,
    ) -> Encoded {
        let [scales, zero_points] =
            [&self.scales, &self.zero_points].map(|given| given.as_ref().map(&arrange));
        Encoded { codes, block, scales, zero_points }
    }

    /// Result axis `i` is axis `order[i]`.
    pub fn transposed(&self, order: &[usize]) -> Encoded {
        self.with(self.codes.transposed(order), permute(&self.block, order), |given| {
            given.transposed(order)
        })
    }

    /// The same values in smaller blocks, each of which lies within one of the present ones.
    fn refined(&self, block: Vec<usize>) -> Option<Encoded> {
        if block == self.block {
            return Some(self.clone());
        }
        let grid: Vec<usize> = self
            .shape()
            .iter()
            .zip(&block)
            .map(|(extent, &block)| extent.div_ceil(block))
            .collect();
        let spread = |given: &Tensor| {
            let stored = given.without_broadcast();
            let axes = || 0..grid.len();
            let varied: Vec<usize> =
                axes().map(|axis| if stored.shape()[axis] == 1 { 1 } else { grid[axis] }).collect();
            if varied == stored.shape() {
                return stored.broadcast(&grid);
            }
            let owner = |at: &[usize]| {
                axes().map(|axis| at[axis] * block[axis] / self.block[axis]).collect::<Vec<_>>()
            };
            Tensor::from_fn(given.dtype(), &varied, |at| given.get(&owner(at))).broadcast(&grid)
        };
        block
            .iter()
            .any(|&extent| extent > 1)
            .then(|| self.with(self.codes.clone(), block.clone(), spread))
    }

    /// Takes `size` elements along each axis, where none is zero.
    pub(crate) fn sliced(&self, start: &[usize], step: &[i64], size: &[usize]) -> Option<Encoded> {
        let (mut block, mut first, mut stride) = (size.to_vec(), start.to_vec(), step.to_vec());
        for (axis, &own) in self.block.iter().enumerate() {
            first[axis] /= own;
            if own == self.shape()[axis] || size[axis] == 1 {
                stride[axis] = 1;
            } else if own == 1 || (step[axis] == 1 && start[axis].is_multiple_of(own)) {
                block[axis] = own.min(size[axis]);
            } else {
                return None;
            }
        }
        let grid: Vec<usize> =
            size.iter().zip(&block).map(|(extent, &block)| extent.div_ceil(block)).collect();
        Some(self.with(self.codes.sliced(start, step, size), block, |given| {
            given.sliced(&first, &stride, &grid)
        }))
    }

    /// The same elements in another shape.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Option<Encoded> {
        let (old, mut before, mut after) = (self.shape(), self.block.clone(), shape.to_vec());
        for (from, to) in matching_axes(old, shape) {
            if let ([from], [to]) = (&from[..], &to[..]) {
                after[*to] = before[*from];
                continue;
            }
            // Within these axes, taken as one, the parameters change only at multiples of `run`.
            let mut run = 1;
            for &axis in from.iter().rev() {
                run *= gcd(old[axis], before[axis]);
                if before[axis] != old[axis] {
                    break;
                }
            }
            let run = deal(run, &to, shape, &mut after);
            deal(run, &from, old, &mut before);
        }
        let grid: Vec<usize> =
            shape.iter().zip(&after).map(|(extent, &block)| extent.div_ceil(block)).collect();
        Some(
            self.refined(before)?
                .with(self.codes.reshaped(shape), after, |given| given.reshaped(&grid)),
        )
    }

    /// The same codes, with blocks that a tensor which broadcasts against them is constant over,
    /// and that tensor.
    fn refined_for(&self, operand: &Tensor) -> Option<(Encoded, Tensor)> {
        let stored = operand.without_broadcast();
        let block = self
            .block
            .iter()
            .zip(stored.shape())
            .map(|(&block, &extent)| if extent == 1 { block } else { 1 });
        let refined = self.refined(block.collect()).filter(|_| stored.len() < self.codes.len())?;
        Some((refined, stored))
    }

    /// These values less `zero_points`, which broadcast against them. Only plain integers can take
    /// any.
    pub(crate) fn less(&self, zero_points: &Tensor) -> Option<Encoded> {
        let dtype = self.codes.dtype();
        if dtype.is_float() || self.scales.is_some() || self.zero_points.is_some() {
            return None;
        }
        let (refined, stored) = self.refined_for(zero_points)?;
        let fits = stored.scalars().all(|zero| zero.cast(dtype).cast(zero.dtype()) == zero);
        let narrow = || {
            Tensor::from_scalars(
                dtype,
                stored.shape(),
                stored.scalars().map(|zero| zero.cast(dtype)),
            )
        };
        let zero_points = if fits {
            narrow()
        } else {
            Some(stored.clone()).filter(|x| x.dtype() == DType::F32)?
        };
        Some(Encoded { zero_points: Some(zero_points.broadcast(&refined.grid())), ..refined })
    }

    /// These values times f32 `factors`, which broadcast against them.
    pub(crate) fn times(&self, factors: &Tensor) -> Option<Encoded> {
        let (refined, mut scales) = self.refined_for(factors)?;
        let grid = refined.grid();
        if let Some(own) = &refined.scales {
            let shape = Tensor::stored_shape(&[own, &scales], &grid);
            let [ours, theirs] =
                [own, &scales].map(|x| x.without_broadcast().broadcast(&shape).to_vec::<f32>());
            // A product of scales that left the normal range would lose what the two steps keep.
            let product = |(a, b): (f32, f32)| {
                let is_sound = (a * b).is_normal() || (a * b == 0.0 && (a == 0.0 || b == 0.0));
                is_sound.then(|| Scalar::from_f64(DType::F32, (a * b).into()))
            };
            let products: Vec<Scalar> =
                ours.into_iter().zip(theirs).map(product).collect::<Option<_>>()?;
            scales = Tensor::from_scalars(DType::F32, &shape, products);
        }
        Some(Encoded { scales: Some(scales.broadcast(&grid)), ..refined })
    }

    /// Joins parts that are encoded alike along an axis, where `join` does that for tensors.
    pub(crate) fn joined(
        parts: &[Encoded],
        axis: usize,
        join: impl Fn(&[&Tensor]) -> Option<Tensor>,
    ) -> Option<Encoded> {
        let kind = |part: &Encoded| {
            (
                part.codes.dtype(),
                [&part.scales, &part.zero_points].map(|given| given.as_ref().map(Tensor::dtype)),
            )
        };
        let first =
            parts.first().filter(|first| parts.iter().all(|part| kind(part) == kind(first)))?;
        let codes = || join(&parts.iter().map(Encoded::codes).collect::<Vec<_>>());
        if first.parts().count() == 1 {
            return Encoded::widened(codes()?).ok();
        }
        let mut block = first.block.clone();
        block[axis] = parts
            .iter()
            .fold(0, |common, part| gcd(common, gcd(part.shape()[axis], part.block[axis])));
        if !parts.iter().all(|part| {
            (0..block.len()).all(|other| other == axis || part.block[other] == block[other])
        }) {
            return None;
        }
        let refined: Vec<Encoded> =
            parts.iter().map(|part| part.refined(block.clone())).collect::<Option<_>>()?;
        let all = |of: fn(&Encoded) -> Option<&Tensor>| match refined
            .iter()
            .map(of)
            .collect::<Option<Vec<_>>>()
        {
            Some(given) => join(&given).map(Some),
            None => Some(None),
        };
        Encoded::new(codes()?, &block, all(Encoded::scales)?, all(Encoded::zero_points)?).ok()
    }
}

/// The shortest runs of axes that hold the same elements in both shapes. Axes of extent one are
/// left out.
fn matching_axes(old: &[usize], new: &[usize]) -> Vec<(Vec<usize>, Vec<usize>)> {
    let [mut olds, mut news] =
        [old, new].map(|shape| (0..shape.len()).filter(move |&axis| shape[axis] != 1));
    let mut groups = Vec::new();
    while let Some(first) = olds.next() {
        let (mut from, mut to, mut had, mut has) = (vec![first], Vec::new(), old[first], 1);
        while had != has {
            let (axes, taken, count, shape) = if has < had {
                (&mut news, &mut to, &mut has, new)
            } else {
                (&mut olds, &mut from, &mut had, old)
            };
            let axis = axes.next().expect("the shapes have as many elements");
            taken.push(axis);
            *count *= shape[axis];
        }
        groups.push((from, to));
    }
    groups
}

/// Sets `block` along `axes` to the longest run of neighbours that divides `run` and is a box, and
/// gives its length.
fn deal(run: usize, axes: &[usize], shape: &[usize], block: &mut [usize]) -> usize {
    let mut left = run;
    for &axis in axes.iter().rev() {
        block[axis] = gcd(left, shape[axis]);
        left = if block[axis] == shape[axis] { left / shape[axis] } else { 1 };
    }
    axes.iter().map(|&axis| block[axis]).product()
}
