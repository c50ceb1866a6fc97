//! Moving and indexing elements.

use crate::{Binary, Builder, DType, Dim, Expr, Op, Operand, ensure};

impl<'b> Expr<'b> {
    /// Gives operands one rank, by adding leading axes, and makes their extents equal or 1.
    ///
    /// The last `kept` axes are left alone.
    pub(crate) fn aligned(operands: &[Self], kept: usize) -> Vec<Self> {
        let (b, rank) =
            (operands[0].builder(), operands.iter().map(|x| x.rank()).max().unwrap_or(0));
        let mut aligned: Vec<Self> = operands.iter().map(|x| x.with_rank(rank)).collect();
        for axis in 0..rank.saturating_sub(kept) {
            let extents = aligned.iter().map(|x| x.dim(axis));
            let common = extents
                .reduce(|common, next| b.broadcast_extent(&common, &next))
                .unwrap_or(Dim::ONE);
            aligned.iter_mut().for_each(|x| *x = x.stretched(axis, &common));
        }
        aligned
    }

    /// Gives an axis an extent that it must have already, unless it has 1. Only a literal 1 is left
    /// as it is.
    fn stretched(self, axis: usize, extent: &Dim) -> Self {
        let (b, own) = (self.builder(), self.dim(axis));
        if own.is_one() {
            return self;
        } else if own.differs_from(&Dim::ONE)
            || b.are_equal(&own, extent)
            || is_one_only_with(&own, extent)
        {
            return self.with_extent(axis, extent);
        }
        let message =
            format!("axis {axis} of {} has extent {own}, where {extent} or 1 is needed", self.ty());
        b.require(b.dim(&own).equal(extent) | b.dim(&own).equal(1), message);
        self.gather(axis, b.iota(extent.clone()).min(&(own - 1).maximum(&Dim::ZERO)))
    }

    /// Adds leading axes of extent 1 to reach a rank.
    pub fn with_rank(self, rank: usize) -> Self {
        self.unsqueeze(&(0..rank.saturating_sub(self.rank())).collect::<Vec<_>>())
    }

    /// Restates the extent of an axis as another size, which must turn out to be equal.
    pub fn with_extent(self, axis: usize, extent: &Dim) -> Self {
        let current = self.dim(axis);
        if current == *extent {
            return self;
        }
        let message = || {
            format!("axis {axis} of {} has extent {current}, where {extent} is needed", self.ty())
        };
        self.builder().require_equal(&current, extent, message);
        self.builder().attempt(|| {
            let mut shape = self.shape();
            shape[axis] = extent.clone();
            Ok(self.apply(Op::Reshape { shape }))
        })
    }

    /// Restates every extent, as [`Expr::with_extent`] does.
    pub fn with_extents(self, shape: &[Dim]) -> Self {
        self.builder().attempt(|| {
            ensure!(
                self.rank() == shape.len(),
                "expected the shape {shape:?}, but found {}",
                self.ty()
            );
            Ok(shape.iter().enumerate().fold(self, |x, (axis, extent)| x.with_extent(axis, extent)))
        })
    }

    pub fn reshape(self, shape: &[Dim]) -> Self {
        let message = || format!("{} cannot be reshaped to {shape:?}", self.ty());
        self.builder().require_extents(shape);
        self.builder().require_equal(&self.element_count(), &Dim::product(shape), message);
        self.apply(Op::Reshape { shape: shape.to_vec() })
    }

    /// All the elements along one axis.
    pub fn flatten(self) -> Self {
        self.reshape(&[self.element_count()])
    }

    /// Inserts axes of extent 1, which are numbered as in the result.
    pub fn unsqueeze(self, axes: &[usize]) -> Self {
        if axes.is_empty() {
            return self;
        }
        self.builder().attempt(|| {
            let (mut shape, mut sorted) = (self.shape(), axes.to_vec());
            sorted.sort_unstable();
            let fits = sorted.is_sorted_by(|a, b| a < b)
                && sorted.iter().all(|&axis| axis < shape.len() + axes.len());
            ensure!(fits, "the axes {axes:?} cannot be added to {}", self.ty());
            sorted.into_iter().for_each(|axis| shape.insert(axis, Dim::ONE));
            Ok(self.apply(Op::Reshape { shape }))
        })
    }

    /// Removes axes, whose extents must be 1.
    pub fn squeeze(self, axes: &[usize]) -> Self {
        let x = axes.iter().fold(self, |x, &axis| x.with_extent(axis, &Dim::ONE));
        let shape =
            (0..x.rank()).filter(|axis| !axes.contains(axis)).map(|axis| x.dim(axis)).collect();
        x.apply(Op::Reshape { shape })
    }

    /// Lays a vector, or a single element, along one axis of a tensor of some rank.
    pub fn along(self, axis: usize, rank: usize) -> Self {
        let count = self.element_count();
        self.reshape(
            &(0..rank)
                .map(|other| if other == axis { count.clone() } else { Dim::ONE })
                .collect::<Vec<_>>(),
        )
    }

    pub fn transpose(self, order: &[usize]) -> Self {
        self.apply(Op::Transpose { order: order.to_vec() })
    }

    /// Moves one axis, and keeps the others in order.
    pub fn move_axis(self, from: usize, to: usize) -> Self {
        let mut order: Vec<usize> = (0..self.rank()).filter(|&axis| axis != from).collect();
        order.insert(to.min(order.len()), from);
        self.transpose(&order)
    }

    /// Repeats axes of extent 1, and adds leading axes, to reach a shape.
    pub fn broadcast_to(self, shape: &[Dim]) -> Self {
        self.builder().require_extents(shape);
        let fit = |x: Self, (axis, extent)| x.stretched(axis, extent);
        shape
            .iter()
            .enumerate()
            .fold(self.with_rank(shape.len()), fit)
            .apply(Op::Broadcast { shape: shape.to_vec() })
    }

    /// Takes `size` elements from `start` along one axis, which must be in range.
    pub fn narrow(self, axis: usize, start: impl Into<Dim>, size: impl Into<Dim>) -> Self {
        let (start, size) = (start.into(), size.into());
        let message =
            || format!("{size} elements from {start} are outside axis {axis} of {}", self.ty());
        self.builder().require_extents(&[start.clone(), size.clone()]);
        self.builder().require_at_most(&(&start + &size), &self.dim(axis), message);
        self.stride(axis, start, 1, size)
    }

    /// Takes `size` elements, `step` apart, along one axis. The caller knows that they are in
    /// range.
    pub fn stride(self, axis: usize, start: Dim, step: i64, size: Dim) -> Self {
        self.builder().attempt(|| {
            self.ty().extent(axis)?;
            let (mut starts, mut steps, mut sizes) =
                (vec![Dim::ZERO; self.rank()], vec![1; self.rank()], self.shape());
            steps[axis] = if size.upper_bound() > 1 { step } else { 1 };
            (starts[axis], sizes[axis]) = (start, size);
            Ok(self.apply(Op::Slice { start: starts, step: steps, size: sizes }))
        })
    }

    pub fn reverse(self, axis: usize) -> Self {
        self.stride(axis, (self.dim(axis) - 1).maximum(&Dim::ZERO), -1, self.dim(axis))
    }

    /// The subtensor at one index, without that axis.
    pub fn at(self, axis: usize, index: impl Into<Dim>) -> Self {
        self.narrow(axis, index, 1).squeeze(&[axis])
    }

    /// Joins one or more tensors.
    pub fn concat(parts: &[Self], axis: usize) -> Self {
        let mut parts = parts.to_vec();
        for other in (0..parts[0].rank()).filter(|&other| other != axis) {
            let extents: Vec<Dim> = parts.iter().map(|part| part.dim(other)).collect();
            let common = simplest(extents.iter()).unwrap_or(&extents[0]);
            parts.iter_mut().for_each(|part| *part = part.with_extent(other, common));
        }
        parts[0].builder().emit(Op::Concat { axis }, &parts)
    }

    /// Joins one or more tensors along a new axis.
    pub fn stack(parts: &[Self], axis: usize) -> Self {
        Expr::concat(&parts.iter().map(|part| part.unsqueeze(&[axis])).collect::<Vec<_>>(), axis)
    }

    /// Surrounds the tensor with one value. The amounts must not be negative.
    pub fn pad(self, before: &[Dim], after: &[Dim], fill: impl Operand<'b>) -> Self {
        self.builder().require_extents(&[before, after].concat());
        let op = Op::Pad { before: before.to_vec(), after: after.to_vec() };
        self.builder().emit(op, &[self, fill.beside(self).reshape(&[])])
    }

    fn as_indices(self) -> Self {
        if self.dtype().is_integer() && self.dtype() != DType::I32 {
            self.cast(DType::I64)
        } else {
            self
        }
    }

    /// Looks up indices along an axis. A negative index is a fault.
    pub fn gather(self, axis: usize, indices: Self) -> Self {
        if let (0, Some([index])) = (indices.rank(), indices.as_dims().as_deref())
            && indices.dtype().is_integer()
            && index.lower_bound() >= 0
            && index.less_than(&self.dim(axis))
        {
            return self.at(axis, index);
        }
        self.builder().emit(Op::Gather { axis }, &[self, indices.as_indices()])
    }

    /// Writes `updates[i]` to row `indices[i]`, or combines it with that row.
    pub fn scatter(self, indices: Self, updates: Self, combine: Option<Binary>) -> Self {
        let shape: Vec<Dim> =
            [indices.dim(0)].into_iter().chain(self.shape().into_iter().skip(1)).collect();
        self.builder().emit(
            Op::Scatter { combine },
            &[self, indices.as_indices(), updates.with_extents(&shape)],
        )
    }
}

impl Builder {
    /// The extent that two others broadcast to, if they do: either may turn out to be 1.
    pub fn broadcast_extent(&self, a: &Dim, b: &Dim) -> Dim {
        let is_sure = |extent: &Dim| extent.differs_from(&Dim::ONE);
        // As a length is to the part of a table of positions that is cut to it.
        let covers = |a: &Dim, b: &Dim| b.at_most(a) && a.minimum(&Dim::ONE).at_most(b);
        match (is_sure(a), is_sure(b)) {
            _ if a.is_one() => b.clone(),
            _ if b.is_one() => a.clone(),
            (true, true) => simplest([a, b].into_iter()).unwrap_or(a).clone(),
            (true, false) => a.clone(),
            (false, true) => b.clone(),
            _ if self.are_equal(a, b) => a.min(b).clone(),
            _ if covers(a, b) => a.clone(),
            _ if covers(b, a) => b.clone(),
            // With 0 and 1 it is the lesser.
            _ => a.maximum(b) * a.minimum(b).minimum(&Dim::ONE),
        }
    }
}

/// Whether `own` is at least 2 wherever `extent` is, and equals it below that.
fn is_one_only_with(own: &Dim, extent: &Dim) -> bool {
    own.at_most(extent) && extent.minimum(&2.into()).at_most(own)
}

/// Among extents that must be equal, the one to go on with: a number if there is one, or else the
/// first.
fn simplest<'a>(extents: impl Iterator<Item = &'a Dim>) -> Option<&'a Dim> {
    extents.min_by_key(|extent| extent.as_const().is_none())
}
