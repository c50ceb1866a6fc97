//! Products by weights of 16 bits, where those are exact or the user allows them.

use netkiln_graph::{DType, Dim};
use netkiln_kernel::{Architecture, Dot};
use netkiln_plan::affine::{dim, is, permuted};
use netkiln_plan::{Affine, Buffer, Formula, Result, Source, View};

use super::Selector;
use crate::kernel::Kernel;
use crate::layout::Matrix;

/// With at most this many rows, a product takes as long as it takes to read its weights.
const FEW_ROWS: usize = 4;

impl Selector<'_> {
    /// Narrows the operands of a product of `rows`, as far as that makes it faster. They are over
    /// `space`, whose last axis is the innermost of the depth.
    pub(super) fn narrow(
        &mut self,
        [left, right]: [&mut View; 2],
        space: &[Dim],
        rows: usize,
    ) -> Result<()> {
        // Transformed weights would magnify their rounding errors.
        let is_own = |matrix: &&Matrix| {
            self.buffers.weights(right) == Some(&matrix.source) && left.dtype == DType::F32
        };
        let Some(matrix) = self.matrix.as_ref().filter(is_own) else { return Ok(()) };
        let (machine, allowed) = (self.machine, self.options.narrowest);
        let has_few_rows = rows <= FEW_ROWS && !self.options.shares_weights;
        let is_streamed =
            has_few_rows && matrix.source.decoded_bytes() > 2 * machine.tuning.l1_bytes;
        let has_pairs = space[space.len() - 1].exact_div(&dim(2)).is_some();
        let multiplies = has_pairs
            && match allowed {
                Some(DType::BF16) => machine.has_dot(Dot::Bfloats),
                Some(DType::F16) => machine.has_dot(Dot::Halves) && !has_few_rows,
                _ => false,
            };
        // Elsewhere it takes several instructions to widen a half.
        let widens_halves = machine.always_fuses()
            && matches!(machine.architecture, Architecture::X86 | Architecture::Arm64);
        let suits = |&dtype: &DType| {
            dtype == DType::BF16 || (widens_halves && self.layouts.survey(matrix).fits_halves)
        };
        let dtype = match is_streamed {
            _ if multiplies => allowed.filter(suits),
            true => matrix.exact_type().or(allowed).filter(suits),
            false => None,
        };
        let Some(dtype) = dtype else { return Ok(()) };
        let source = Source::Narrowed(matrix.source.clone().into(), dtype);
        (right.buffer, right.dtype) = (self.buffers.add(Buffer::Weights(source)), dtype);
        if multiplies {
            *left = self.rounded(left, space, dtype)?;
        }
        Ok(())
    }

    /// A copy of `operand` as `dtype`, with dense runs of depth. Axes whose steps overlap, as a
    /// convolution's pixels and taps do, still overlap in the copy.
    fn rounded(&mut self, operand: &View, space: &[Dim], dtype: DType) -> Result<View> {
        let (last, strides) = (space.len() - 1, &operand.at.strides);
        let walked = Vec::from_iter((0..=last).filter(|&axis| operand.at.varies(axis)));
        let reach = |&axis: &usize| (&space[axis] - 1) * &strides[axis];
        let span = walked.iter().map(reach).fold(dim(1), |span, reach| span + reach);
        let is_span = is(&strides[last], 1)
            && strides.iter().all(|stride| stride.lower_bound() >= 0)
            && space.iter().all(|extent| extent.lower_bound() > 0)
            && span.typical() < Dim::product(&permuted(space, &walked)).typical();
        let mut at = Affine { offset: dim(0), ..operand.at.clone() };
        let (shape, from) = if is_span {
            (vec![span], Affine { offset: operand.at.offset.clone(), strides: vec![dim(1)] })
        } else {
            let order =
                Vec::from_iter((0..=last).filter(|axis| *axis == last || walked.contains(axis)));
            let shape = permuted(space, &order);
            order
                .iter()
                .zip(Affine::dense(&shape).strides)
                .for_each(|(&axis, own)| at.strides[axis] = own);
            (shape, operand.at.permute(&order))
        };
        let copy = self.allocate(dtype, &shape)?;
        let store = Formula::load(operand.with(from)).cast(dtype).stored(copy.clone());
        self.run(Kernel::map(shape, store));
        Ok(copy.with(at))
    }
}
