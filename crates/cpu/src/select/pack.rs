//! Lays an operand out for the loops that read it: at compile time if it is weights, and otherwise
//! by further kernels.

use netkiln_graph::Dim;
use netkiln_plan::affine::{count, dim, permuted, upper};
use netkiln_plan::{Affine, Constant, Formula, Piece, Result, View};

use super::Selector;
use crate::kernel::Kernel;

/// A box of a packed operand: each coordinate of the operand in terms of the box's own, and where
/// that element goes.
struct Part {
    shape: Vec<Dim>,
    coordinates: Vec<Affine>,
    to: Affine,
}

/// The layout `[batches.., strip, steps.., column, member]`, in terms of an operand's axes.
pub struct Strips<'a> {
    pub batches: &'a [usize],
    pub column: usize,
    /// The columns in a strip. The last one is filled up.
    pub width: usize,
    pub steps: &'a [usize],
    /// The one of `steps` whose neighbours lie side by side, and how many of them. The last group
    /// is filled up.
    pub grouped: usize,
    pub group: usize,
}

/// An extent as whole runs of `length` and a rest, each as `(first run, runs, length)`.
fn runs(extent: &Dim, length: usize) -> [(Dim, Dim, Dim); 2] {
    let whole = extent.floor_div(&length.into());
    [(dim(0), whole.clone(), length.into()), (whole.clone(), dim(1), extent - whole * length)]
}

impl Selector<'_> {
    /// Packs `operand`, which is over `space`. The view has the strides of the batches and of the
    /// strips' columns.
    pub(super) fn pack_strips(
        &mut self,
        operand: &View,
        space: &[Dim],
        layout: &Strips,
    ) -> Result<View> {
        let Strips { batches, column, width, steps, grouped, group } = *layout;
        let order: Vec<usize> = [batches, &[column], steps].concat();
        let position = |axis: usize| {
            order.iter().position(|&other| other == axis).expect("it is one of the axes")
        };
        let (strip_axis, group_axis) = (position(column), position(grouped));
        let mut packed_shape = [permuted(space, &order), vec![width.into(), group.into()]].concat();
        packed_shape[strip_axis] = space[column].ceil_div(&width.into());
        packed_shape[group_axis] = space[grouped].ceil_div(&group.into());
        let dense = Affine::dense(&packed_shape);

        let mut parts = Vec::new();
        for (first_strip, strips, columns) in runs(&space[column], width) {
            for (first_group, groups, members) in runs(&space[grouped], group) {
                let mut shape = [permuted(space, &order), vec![columns.clone(), members]].concat();
                (shape[strip_axis], shape[group_axis]) = (strips.clone(), groups);
                let mut axes = Affine::axes(&shape);
                axes[strip_axis].offset = first_strip.clone();
                axes[group_axis].offset = first_group;
                let mut coordinates = vec![Affine::constant(dim(0), shape.len()); space.len()];
                order.iter().zip(&axes).for_each(|(&axis, own)| coordinates[axis] = own.clone());
                coordinates[column] =
                    axes[strip_axis].times(&width.into()).plus(&axes[order.len()]);
                coordinates[grouped] =
                    axes[group_axis].times(&group.into()).plus(&axes[order.len() + 1]);
                parts.push(Part { to: dense.compose(&axes, shape.len()), shape, coordinates });
            }
        }
        let mut at = Affine::constant(dim(0), space.len());
        batches.iter().zip(dense.strides).for_each(|(&axis, stride)| at.strides[axis] = stride);
        at.strides[column] = count(&packed_shape[strip_axis + 1..order.len()]) * group;
        Ok(self.pack(operand, parts, &count(&packed_shape))?.with(at))
    }

    /// A copy of `operand` that is dense over the axes of `space` in `order`, and constant along
    /// the others.
    pub(super) fn pack_dense(
        &mut self,
        operand: &View,
        space: &[Dim],
        order: &[usize],
    ) -> Result<View> {
        let shape = permuted(space, order);
        let mut coordinates = vec![Affine::constant(dim(0), shape.len()); space.len()];
        let (mut at, to) = (Affine::constant(dim(0), space.len()), Affine::dense(&shape));
        for (position, &axis) in order.iter().enumerate() {
            (coordinates[axis], at.strides[axis]) =
                (Affine::axis(&shape, position), to.strides[position].clone());
        }
        let elements = count(&shape);
        Ok(self.pack(operand, vec![Part { shape, coordinates, to }], &elements)?.with(at))
    }

    /// A new buffer made of `parts` of `operand`. In a constant, what they leave out is zero.
    fn pack(&mut self, operand: &View, mut parts: Vec<Part>, elements: &Dim) -> Result<View> {
        parts.retain(|part| part.shape.iter().all(|extent| extent.upper_bound() > 0));
        let from = |part: &Part| operand.at.compose(&part.coordinates, part.shape.len());
        if let Some(source) = self.buffers.weights(operand).cloned() {
            let pieces = parts.into_iter().map(|part| Piece {
                from: from(&part),
                shape: part.shape,
                to: part.to,
            });
            let buffer = self.buffers.constant(Constant {
                source,
                pieces: Some(pieces.collect()),
                elements: upper(elements),
            });
            return Ok(View { buffer, ..operand.clone() });
        }
        let packed = self.allocate(operand.dtype, std::slice::from_ref(elements))?;
        for part in parts {
            let copy = Formula::load(operand.with(from(&part))).stored(packed.with(part.to));
            self.run(Kernel::map(part.shape, copy));
        }
        Ok(packed)
    }
}
