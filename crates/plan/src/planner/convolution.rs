//! Convolutions and pooling, as products, windows or reductions over a [padded](super::padding)
//! input.

use netkiln_graph::{self as graph, DType, Dim, Node, Op, Reduction, Scalar};

use super::{Lazy, Planner};
use crate::affine::{Affine, typical_count, upper};
use crate::buffer::View;
use crate::error::Result;
use crate::formula::Formula;
use crate::kernel::{AxisReductionKind, Combine, Pending, Product, Taps, Window, Work};

/// With fewer channels than this, there is more to do side by side along the pixels.
const MIN_CHANNELS: usize = 3;

/// A convolution with this many taps and channels reads its input so often that a copy with dense
/// channels pays.
const MANY_TAPS: usize = 9;
const MANY_CHANNELS: usize = 8;

impl Planner<'_> {
    /// Whether `node` becomes a [`Window`], which works on neighbouring channels together.
    pub(super) fn is_windowed(&self, node: &Node) -> bool {
        let input = self.model.type_of(node.inputs[0]);
        let channels = &input.shape[input.rank() - 1];
        upper(channels) >= MIN_CHANNELS
            && match node.op {
                Op::Conv { groups, .. } => {
                    let filters = self.model.type_of(node.inputs[1]).fixed_shape();
                    let depthwise = filters.is_some_and(|shape| shape.ends_with(&[1, groups]));
                    depthwise
                        && matches!(input.dtype, DType::F32 | DType::I16 | DType::I8 | DType::U8)
                }
                // A window over a whole image has no neighbours to keep the units busy.
                Op::Pool { ref window, .. } if input.dtype == DType::F32 && !window.is_padded() => {
                    let shape = &self.model.type_of(node.outputs[0]).shape;
                    shape[1..shape.len() - 1].iter().any(|extent| !extent.is_one())
                }
                Op::Pool { .. } => input.dtype.size() <= 4 && input.dtype != DType::Bool,
                _ => false,
            }
    }

    pub(super) fn convolution(
        &mut self,
        node: &Node,
        window: &graph::Window,
        groups: usize,
    ) -> Result<Lazy> {
        let (output, dtype) = (node.outputs[0], self.dtype(node.inputs[0]));
        let (windowed, filter_shape) = (self.is_windowed(node), self.shape(node.inputs[1]));
        let spatial = filter_shape.len() - 2;
        let sizes: Vec<usize> = filter_shape[..spatial].iter().map(upper).collect();
        let is_read_often = typical_count(&filter_shape[..spatial]) >= MANY_TAPS
            && upper(&filter_shape[spatial]) >= MANY_CHANNELS;
        let filters = self.right_operand(node.inputs[1], 0)?;
        // Narrow integers are multiplied in groups of neighbours.
        let dense_channels = windowed || is_read_often || dtype.size() < 4;
        let input = self.padded_input(node, Scalar::from_i64(dtype, 0), dense_channels)?;
        if windowed {
            let weights = filters
                .with(filters.at.permute(&Vec::from_iter((0..spatial).chain([spatial + 1]))));
            return Ok(self.windows(node, (window, &sizes), input, Combine::Weighted(weights)));
        }
        let (shape, depth) =
            (grouped(&self.shape(output), groups), filter_shape[..=spatial].to_vec());
        let input = (&input, self.ranges.magnitude(node.inputs[0]));
        let product = convolution_product(&shape, depth, input, &filters, |axis, output, tap| {
            (window_coordinate(window, axis, output, tap), tap.clone())
        });
        Ok(self.anchored(output, shape.clone(), vec![Pending::over(shape, Work::Product(product))]))
    }

    fn windows(
        &mut self,
        node: &Node,
        (window, sizes): (&graph::Window, &[usize]),
        input: View,
        combine: Combine,
    ) -> Lazy {
        let (shape, extents) = (self.shape(node.outputs[0]), self.shape(node.inputs[0]));
        let mut coordinates = Affine::axes(&shape);
        let mut taps = Vec::new();
        for (axis, &size) in sizes.iter().enumerate() {
            let (stride, dilation, start) =
                (window.strides[axis], window.dilations[axis], -&window.before[axis]);
            coordinates[axis + 1] = coordinates[axis + 1].times(&stride.into()).shifted(&start);
            let (extent, pitch) = (extents[axis + 1].clone(), input.at.strides[axis + 1].clone());
            taps.push(Taps { size, stride, dilation, start, extent, pitch });
        }
        let window = Window {
            input: input.with(input.at.compose(&coordinates, shape.len())),
            taps,
            combine,
        };
        self.anchored(
            node.outputs[0],
            shape.clone(),
            vec![Pending::over(shape, Work::Window(window))],
        )
    }

    pub(super) fn pool(
        &mut self,
        node: &Node,
        kind: Reduction,
        size: &[usize],
        window: &graph::Window,
    ) -> Result<Lazy> {
        let windowed = self.is_windowed(node);
        let input = self.padded_input(node, kind.identity(self.dtype(node.inputs[0])), windowed)?;
        if windowed {
            return Ok(self.windows(node, (window, size), input, Combine::Pool(kind)));
        }
        let shape = self.shape(node.outputs[0]);
        let rank = shape.len();
        let space: Vec<Dim> =
            shape.iter().cloned().chain(size.iter().map(|&size| size.into())).collect();
        let axes = Affine::axes(&space);
        let mut coordinates = axes[..rank].to_vec();
        for axis in 0..size.len() {
            coordinates[axis + 1] =
                window_coordinate(window, axis, &axes[axis + 1], &axes[rank + axis]);
        }
        let input = Formula::load(input.with(input.at.compose(&coordinates, space.len())));
        let part = Pending::axis_reduction(
            &space,
            &Vec::from_iter(rank..space.len()),
            rank,
            AxisReductionKind::Reduce(kind),
            &input,
        );
        Ok(self.anchored(node.outputs[0], shape, vec![part]))
    }
}

/// `[image, spatial.., channel]` as `[image, spatial.., group, channel within it]`.
pub(super) fn grouped(shape: &[Dim], groups: usize) -> Vec<Dim> {
    let (channels, outer) = shape.split_last().expect("a convolution has channels");
    [outer, &[groups.into(), channels.floor_div(&groups.into())]].concat()
}

fn window_coordinate(window: &graph::Window, axis: usize, output: &Affine, tap: &Affine) -> Affine {
    let spread =
        output.times(&window.strides[axis].into()).plus(&tap.times(&window.dilations[axis].into()));
    spread.shifted(&-&window.before[axis])
}

/// A convolution with a [`grouped`] result of `shape`, summed over `depth`: its taps and a group's
/// input channels. For each spatial axis, `meet` gives the input's and the filter's coordinate from
/// the output's and the tap's.
pub(super) fn convolution_product(
    shape: &[Dim],
    depth: Vec<Dim>,
    (input, left_magnitude): (&View, u64),
    filters: &View,
    meet: impl Fn(usize, &Affine, &Affine) -> (Affine, Affine),
) -> Product {
    let (space, rank, spatial) = ([shape, &depth].concat(), shape.len(), depth.len() - 1);
    let axes = Affine::axes(&space);
    let (group, column, channel) = (&axes[rank - 2], &axes[rank - 1], &axes[rank + spatial]);
    let (reads, taps): (Vec<_>, Vec<_>) =
        (0..spatial).map(|axis| meet(axis, &axes[axis + 1], &axes[rank + axis])).unzip();
    let of_input = [&axes[..1], &reads, &[group.times(&depth[spatial]).plus(channel)]].concat();
    let of_filters =
        [&taps[..], &[channel.clone(), group.times(&shape[rank - 1]).plus(column)]].concat();
    let left = input.with(input.at.compose(&of_input, space.len()));
    Product {
        depth,
        left,
        right: filters.with(filters.at.compose(&of_filters, space.len())),
        left_magnitude,
    }
}
