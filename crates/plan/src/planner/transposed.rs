//! Transposed convolutions.

use netkiln_graph::{self as graph, Dim, Node, Op, Scalar};

use super::convolution::{convolution_product, grouped};
use super::{Lazy, Planner};
use crate::affine::{Affine, dim};
use crate::error::Result;
use crate::kernel::{Pending, Work};

/// A transposed convolution takes a kernel for each position within a stride.
const MAX_PHASES: usize = 1 << 12;

/// The outputs of a transposed convolution along one axis that are `first` past a multiple of the
/// stride.
#[derive(Clone)]
struct Phase {
    first: usize,
    outputs: Dim,
    /// The taps that reach them are `first_tap + i * tap_step`, and tap `i` of output `j` reads the
    /// input at `j + reach - i * input_step`.
    taps: usize,
    first_tap: usize,
    tap_step: usize,
    reach: i64,
    input_step: usize,
}

impl Planner<'_> {
    fn phases(&self, node: &Node, axis: usize) -> Result<Vec<Phase>> {
        let Op::ConvTranspose { window, .. } = &node.op else { unreachable!("only it has phases") };
        let (Some(before), Some(size)) =
            (window.before[axis].as_const(), self.shape(node.inputs[1])[axis].as_usize())
        else {
            return self
                .refuse("a transposed convolution whose padding or kernel size is not fixed");
        };
        if window.strides.iter().fold(1, |all: usize, &stride| all.saturating_mul(stride))
            > MAX_PHASES
        {
            return self.refuse(&format!(
                "a transposed convolution whose strides multiply to more than {MAX_PHASES}"
            ));
        }
        let (stride, dilation) = (window.strides[axis], window.dilations[axis]);
        let tap_step =
            (1..=stride).find(|step| (step * dilation).is_multiple_of(stride)).unwrap_or(stride);
        let phase = |first: usize| {
            let distance = |tap: usize| first as i64 + before - (tap * dilation) as i64;
            let first_tap = (0..size.min(tap_step)).find(|&tap| distance(tap) % stride as i64 == 0);
            Phase {
                first,
                outputs: (&self.shape(node.outputs[0])[axis + 1] - first as i64)
                    .ceil_div(&stride.into()),
                taps: first_tap.map_or(0, |tap| (size - tap).div_ceil(tap_step)),
                first_tap: first_tap.unwrap_or(0),
                tap_step,
                reach: first_tap.map_or(0, |tap| distance(tap) / stride as i64),
                input_step: tap_step * dilation / stride,
            }
        };
        Ok((0..stride).map(phase).collect())
    }

    /// The least coordinate of the input's `axis` that is read, and the end of those. They take in
    /// the whole input.
    pub(super) fn transposed_reach(&self, node: &Node, axis: usize) -> Result<(i64, Dim)> {
        let (mut least, mut end) = (0, self.shape(node.inputs[0]).swap_remove(axis));
        for phase in self.phases(node, axis - 1)?.into_iter().filter(|phase| phase.taps > 0) {
            least = least.min(phase.reach - ((phase.taps - 1) * phase.input_step) as i64);
            end = end.maximum(&(&phase.outputs + phase.reach));
        }
        Ok((least, end))
    }

    /// An ordinary convolution for each phase, so that no zero is ever multiplied.
    pub(super) fn transposed_convolution(
        &mut self,
        node: &Node,
        window: &graph::Window,
        groups: usize,
    ) -> Result<Lazy> {
        let (output, dtype) = (node.outputs[0], self.dtype(node.inputs[0]));
        let filters = self.right_operand(node.inputs[1], 0)?;
        let input = self.padded_input(node, Scalar::from_i64(dtype, 0), dtype.size() < 4)?;
        let (shape, spatial) = (grouped(&self.shape(output), groups), window.strides.len());
        let mut combinations: Vec<Vec<Phase>> = vec![Vec::new()];
        for axis in 0..spatial {
            let phases = self.phases(node, axis)?;
            let extend = |known: &Vec<Phase>| {
                phases
                    .iter()
                    .map(|phase| [known, std::slice::from_ref(phase)].concat())
                    .collect::<Vec<_>>()
            };
            combinations = combinations.iter().flat_map(extend).collect();
        }
        let (inputs, magnitude) =
            (&self.shape(node.inputs[1])[spatial], self.ranges.magnitude(node.inputs[0]));
        let part = |phases: &Vec<Phase>| {
            let (mut start, mut step, mut size) =
                (vec![dim(0); shape.len()], vec![1; shape.len()], shape.clone());
            for (axis, phase) in phases.iter().enumerate() {
                (start[axis + 1], step[axis + 1]) =
                    (phase.first.into(), window.strides[axis] as i64);
                size[axis + 1] = phase.outputs.clone();
            }
            let depth: Vec<Dim> =
                phases.iter().map(|phase| phase.taps.into()).chain([inputs.clone()]).collect();
            let product = convolution_product(
                &size,
                depth,
                (&input, magnitude),
                &filters,
                |axis, output, tap| {
                    let Phase { first_tap, tap_step, reach, input_step, .. } = phases[axis];
                    let read =
                        output.plus(&tap.times(&dim(-(input_step as i64)))).shifted(&dim(reach));
                    (read, tap.times(&tap_step.into()).shifted(&first_tap.into()))
                },
            );
            Pending {
                coordinates: Affine::strided(&start, &step, &size),
                shape: size,
                work: Work::Product(product),
            }
        };
        let parts = combinations.iter().map(part).collect();
        Ok(self.anchored(output, shape, parts))
    }
}
