//! Convolutions and pooling. Their input is padded in memory, mostly by its own kernel, so schedules have no edges.

use std::cmp::Reverse;

use netkiln_graph::{self as graph, DType, Dim, Node, Op, Reduction, Scalar};

use super::product::{Part, Product};
use super::sweep::sweep_kernel;
use super::{Lazy, Planner};
use crate::Result;
use crate::emit::arithmetic::{fits_lane, identity};
use crate::plan::affine::{count, dim, inverse, is, most, permuted};
use crate::plan::{
    Affine, Buffer, Combine, Contraction, Formula, Kernel, SweepKind, Taps, Term, TileTransform, View, Window, Work,
};
use crate::weights::Source;
use crate::winograd::transformed_dtype;

/// With fewer channels than this, vectors across them are mostly empty.
const FEWEST_CHANNELS: usize = 3;

/// A transposed convolution takes a kernel for each position within a stride.
const MOST_PHASES: usize = 1 << 12;

/// The shape of a padded input, and where the input begins in it.
struct Padding {
    shape: Vec<Dim>,
    before: Vec<Dim>,
}

/// The outputs of a transposed convolution along one axis that are `first` past a multiple of the stride.
#[derive(Clone)]
struct Phase {
    first: usize,
    outputs: Dim,
    /// The taps that reach them are `first_tap + i * tap_step`, and tap `i` of output `j` reads the input at
    /// `j + reach - i * input_step`.
    taps: usize,
    first_tap: usize,
    tap_step: usize,
    reach: i64,
    input_step: usize,
}

impl Planner<'_> {
    /// Whether `node` goes to the schedule for windows, with a vector of channels at a time.
    fn is_windowed(&self, node: &Node) -> bool {
        let input = self.model.type_of(node.inputs[0]);
        let channels = &input.shape[input.rank() - 1];
        most(channels) >= FEWEST_CHANNELS
            && match node.op {
                Op::Conv { groups, .. } => {
                    let filters = self.model.type_of(node.inputs[1]).fixed_shape();
                    let depthwise = filters.is_some_and(|shape| shape.ends_with(&[1, groups]));
                    depthwise && matches!(input.dtype, DType::F32 | DType::I16)
                }
                Op::Pool { .. } => fits_lane(input.dtype) && input.dtype != DType::Bool,
                _ => false,
            }
    }

    fn padding(&self, node: &Node) -> Result<Padding> {
        let (mut shape, result) = (self.shape(node.inputs[0]), self.shape(node.outputs[0]));
        let mut before = vec![dim(0); shape.len()];
        let last = shape.len() - 2;
        for axis in if self.is_windowed(node) { last..=last } else { 1..=last } {
            let after = match &node.op {
                Op::Conv { window, .. } | Op::Pool { window, .. } => {
                    before[axis] = window.before[axis - 1].clone();
                    // Winograd's last tile reads past the last output's window.
                    let tile = Dim::from(self.winograd_tiles.get(&node.outputs[0]).copied().unwrap_or(1));
                    &window.after[axis - 1] + result[axis].ceil_div(&tile) * &tile - &result[axis]
                }
                _ => {
                    let (mut least, mut end) = (0, shape[axis].clone());
                    for phase in self.phases(node, axis - 1)?.into_iter().filter(|phase| phase.taps > 0) {
                        least = least.min(phase.reach - ((phase.taps - 1) * phase.input_step) as i64);
                        end = end.maximum(&(&phase.outputs + phase.reach));
                    }
                    before[axis] = dim(-least);
                    end - &shape[axis]
                }
            };
            shape[axis] = &before[axis] + &shape[axis] + after;
        }
        Ok(Padding { shape, before })
    }

    /// Allocates the padded input of `node`, if it needs one, and gives the input's place in it.
    pub(super) fn reserve_padded(&mut self, node: &Node) -> Result<Option<View>> {
        let (Padding { shape, before }, inner) = (self.padding(node)?, self.shape(node.inputs[0]));
        if shape == inner {
            return Ok(None);
        }
        let whole = self.allocate(self.dtype(node.inputs[0]), &shape)?;
        self.placement.padded.insert(node.outputs[0], whole.clone());
        Ok(Some(whole.with(whole.at.window(&before, &inner))))
    }

    /// The input of `node`, with `fill` around it, indexed by the input's own coordinates.
    fn padded_input(&mut self, node: &Node, fill: Scalar, dense_channels: bool) -> Result<View> {
        let (input, Padding { shape, before }) = (node.inputs[0], self.padding(node)?);
        let channel = shape.len() - 1;
        let suits = |view: &View| !dense_channels || is(&view.at.strides[channel], 1) || is(&shape[channel], 1);
        if shape == self.shape(input) {
            let view = self.view(input)?;
            return if suits(&view) { Ok(view) } else { self.copy(input, super::unfused::OPERAND) };
        }
        let whole = match self.placement.padded.get(&node.outputs[0]) {
            Some(whole) => whole.clone(),
            // Keeping the order that the axes have in memory makes this a plain copy.
            None => {
                let mut order: Vec<usize> = (0..shape.len()).collect();
                if let Some(view) = self.get(input).formula.views().next().filter(|_| !dense_channels) {
                    order.sort_by_key(|&axis| Reverse((!view.at.varies(axis), view.at.strides[axis].upper_bound())));
                }
                let whole = self.allocate(fill.dtype(), &permuted(&shape, &order))?;
                whole.with(whole.at.permute(&inverse(&order)))
            }
        };
        self.decline(&self.get(input), super::unfused::OPERAND);
        self.surround(input, (&whole, &shape), &before, &Formula::constant(fill))?;
        let offset = whole.at.window(&before, &shape).offset;
        Ok(whole.with(Affine { offset, ..whole.at.clone() }))
    }

    pub(super) fn convolution(&mut self, node: &Node, window: &graph::Window, groups: usize) -> Result<Lazy> {
        let (output, dtype) = (node.outputs[0], self.dtype(node.inputs[0]));
        let (windowed, tile) = (self.is_windowed(node), self.winograd_tiles.get(&output).copied());
        let filters = self.right_operand(node.inputs[1], 0)?;
        let input = self.padded_input(
            node,
            Scalar::from_i64(dtype, 0),
            windowed || tile.is_some() || Contraction::group_of(dtype) > 1,
        )?;
        let filter_shape = self.shape(node.inputs[1]);
        let spatial = filter_shape.len() - 2;
        if let Some(tile) = tile {
            return Ok(self.winograd(node, window, input, tile));
        } else if windowed {
            let weights = self.pack_depthwise(&filters, &filter_shape)?;
            let sizes: Vec<usize> = filter_shape[..spatial].iter().map(most).collect();
            return Ok(self.windows(node, (window, &sizes), input, Combine::Weighted(weights)));
        }
        let shape = grouped(&self.shape(output), groups);
        let product =
            convolution_product(&shape, &filter_shape[..=spatial], (&input, &filters), |axis, output, tap| {
                (window_coordinate(window, axis, output, tap), tap.clone())
            });
        Ok(self.anchored(output, shape, Box::new(move |planner, store| planner.multiply(product.clone(), store))))
    }

    fn pack_depthwise(&mut self, filters: &Formula, shape: &[Dim]) -> Result<View> {
        let (spatial, lanes) = (shape.len() - 2, Dim::from(self.machine.lanes));
        let (channels, taps) = (&shape[spatial + 1], count(&shape[..spatial]));
        let whole = channels.floor_div(&lanes);
        let layout = [&[channels.ceil_div(&lanes)], &shape[..spatial], std::slice::from_ref(&lanes)].concat();
        let part = |first: Dim, vectors: Dim, used: Dim| {
            let own = [&[vectors], &shape[..spatial], &[used]].concat();
            let mut axes = Affine::axes(&own);
            axes[0] = axes[0].clone().shifted(&first);
            let channel = axes[0].times(&lanes).plus(&axes[spatial + 1]);
            let coordinates = [&axes[1..=spatial], &[Affine::constant(dim(0), own.len()), channel]].concat();
            Part { to: Affine::dense(&layout).compose(&axes, own.len()), shape: own, coordinates }
        };
        let parts =
            vec![part(dim(0), whole.clone(), lanes.clone()), part(whole.clone(), dim(1), channels - &whole * &lanes)];
        let mut at = Affine::constant(dim(0), shape.len());
        at.strides[spatial + 1] = taps;
        Ok(self.pack(filters, parts, &count(&layout))?.with(at))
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
            let (stride, dilation, start) = (window.strides[axis], window.dilations[axis], -&window.before[axis]);
            coordinates[axis + 1] = coordinates[axis + 1].times(&stride.into()).shifted(&start);
            let (extent, pitch) = (extents[axis + 1].clone(), input.at.strides[axis + 1].clone());
            taps.push(Taps { size, stride, dilation, start, extent, pitch });
        }
        let window = Window { input: input.with(input.at.compose(&coordinates, shape.len())), taps, combine };
        let own = shape.clone();
        let finish = move |planner: &mut Planner, store| {
            planner.run(Kernel { shape: own.clone(), work: Work::Window(window.clone()), store });
            Ok(())
        };
        self.anchored(node.outputs[0], shape, Box::new(finish))
    }

    pub(super) fn pool(
        &mut self,
        node: &Node,
        kind: Reduction,
        size: &[usize],
        window: &graph::Window,
    ) -> Result<Lazy> {
        let windowed = self.is_windowed(node);
        let input = self.padded_input(node, identity(kind, self.dtype(node.inputs[0])), windowed)?;
        if windowed {
            return Ok(self.windows(node, (window, size), input, Combine::Pool(kind)));
        }
        let shape = self.shape(node.outputs[0]);
        let rank = shape.len();
        let space: Vec<Dim> = shape.iter().cloned().chain(size.iter().map(|&size| size.into())).collect();
        let axes = Affine::axes(&space);
        let mut coordinates = axes[..rank].to_vec();
        for axis in 0..size.len() {
            coordinates[axis + 1] = window_coordinate(window, axis, &axes[axis + 1], &axes[rank + axis]);
        }
        let input = Formula::load(input.with(input.at.compose(&coordinates, space.len())));
        let finish = move |planner: &mut Planner, store: Formula| {
            let store = store.moved(|at| at.compose(&axes[..rank], space.len()));
            let swept: Vec<usize> = (rank..space.len()).collect();
            planner.run(sweep_kernel(&space, &swept, SweepKind::Reduce(kind), input.clone(), store));
            Ok(())
        };
        Ok(self.anchored(node.outputs[0], shape, Box::new(finish)))
    }

    /// Three kernels: the inputs' transform, a product for each point of a tile, and the results' transform.
    fn winograd(&mut self, node: &Node, window: &graph::Window, input: View, tile: usize) -> Lazy {
        let (result, filters) = (self.shape(node.outputs[0]), self.tensors[&node.inputs[1]].clone());
        let [inputs, outputs, points] = [filters.shape()[2], filters.shape()[3], (tile + 2).pow(2)].map(Dim::from);
        let tiles = [result[0].clone(), result[1].ceil_div(&tile.into()), result[2].ceil_div(&tile.into())];
        let size = [result[1].clone(), result[2].clone()];
        let layout = [points.clone(), inputs.clone(), outputs.clone()];
        let (dtype, sums) = (transformed_dtype(filters.dtype()), self.dtype(node.outputs[0]));
        let buffer = self.plan.add_buffer(Buffer::Unpacked(Source::Winograd { filters, tile }));
        let weights = View { buffer, dtype, at: Affine::dense(&layout) };
        let before = window.before.clone();
        let finish = move |planner: &mut Planner, store: Formula| {
            let over = |last: &[&Dim]| -> Vec<Dim> { tiles.iter().chain(last.iter().copied()).cloned().collect() };
            let (transformed, in_pitch) = planner.allocate_points(dtype, &tiles, &points, &inputs)?;
            let (products, out_pitch) = planner.allocate_points(sums, &tiles, &points, &outputs)?;
            let without_points = |view: &View| view.with(view.at.permute(&[0, 1, 2, 4]));
            let pixel_pitch = [input.at.strides[1].clone(), input.at.strides[2].clone()];

            let shape = over(&[&inputs]);
            let start = [dim(0), -&before[0], -&before[1], dim(0)];
            let corners = input.with(input.at.slice(&start, &[1, tile as i64, tile as i64, 1], &shape));
            let transform = TileTransform { tile, point_pitch: in_pitch, pixel_pitch };
            let result = |dtype| Formula::leaf(Term::Result, dtype);
            let work = Work::WinogradInput { input: corners, transform: transform.clone() };
            planner.run(Kernel { shape, work, store: result(dtype).stored(without_points(&transformed)) });

            let space = over(&[&points, &outputs, &inputs]);
            let axes = Affine::axes(&space);
            let read = |view: &View, order: &[usize]| view.with(view.at.compose(&permuted(&axes, order), space.len()));
            let (left, right) = (read(&transformed, &[0, 1, 2, 3, 5]), Formula::load(read(&weights, &[3, 5, 4])));
            planner.multiply(Product { space, rank: 5, left, right }, result(sums).stored(products.clone()))?;

            let axes = Affine::axes(&over(&[&outputs, &tile.into(), &tile.into()]));
            let pixel = |axis: usize| axes[axis].times(&tile.into()).plus(&axes[axis + 3]);
            let store = store.moved(|at| at.compose(&[axes[0].clone(), pixel(1), pixel(2), axes[3].clone()], 6));
            let transform = TileTransform { point_pitch: out_pitch, ..transform };
            let work = Work::WinogradOutput { input: without_points(&products), transform, size: size.clone() };
            planner.run(Kernel { shape: over(&[&outputs]), work, store });
            Ok(())
        };
        self.anchored(node.outputs[0], result, Box::new(finish))
    }

    /// Room for `[tiles.., point, channel]`, and the distance between points. Each has whole vectors, and an odd
    /// number of cache lines, so that a tile's points fall in different sets of the cache.
    fn allocate_points(&mut self, dtype: DType, tiles: &[Dim], points: &Dim, channels: &Dim) -> Result<(View, Dim)> {
        let line = 64 / dtype.size();
        let lines = most(channels).next_multiple_of(self.machine.lanes).div_ceil(line);
        let pitch = Dim::from(if lines >= 8 { lines | 1 } else { lines } * line);
        Ok((self.allocate(dtype, &[tiles, &[points.clone(), pitch.clone()]].concat())?, pitch))
    }

    fn phases(&self, node: &Node, axis: usize) -> Result<Vec<Phase>> {
        let Op::ConvTranspose { window, .. } = &node.op else { unreachable!("only it has phases") };
        let (Some(before), Some(size)) = (window.before[axis].as_const(), self.shape(node.inputs[1])[axis].as_usize())
        else {
            return self.refuse("a transposed convolution whose padding or kernel size is not fixed");
        };
        if window.strides.iter().fold(1, |all: usize, &stride| all.saturating_mul(stride)) > MOST_PHASES {
            return self.refuse(&format!("a transposed convolution whose strides multiply to more than {MOST_PHASES}"));
        }
        let (stride, dilation) = (window.strides[axis], window.dilations[axis]);
        let tap_step = (1..=stride).find(|step| (step * dilation).is_multiple_of(stride)).unwrap_or(stride);
        let phase = |first: usize| {
            let distance = |tap: usize| first as i64 + before - (tap * dilation) as i64;
            let first_tap = (0..size.min(tap_step)).find(|&tap| distance(tap) % stride as i64 == 0);
            Phase {
                first,
                outputs: (&self.shape(node.outputs[0])[axis + 1] - first as i64).ceil_div(&stride.into()),
                taps: first_tap.map_or(0, |tap| (size - tap).div_ceil(tap_step)),
                first_tap: first_tap.unwrap_or(0),
                tap_step,
                reach: first_tap.map_or(0, |tap| distance(tap) / stride as i64),
                input_step: tap_step * dilation / stride,
            }
        };
        Ok((0..stride).map(phase).collect())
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
        let input = self.padded_input(node, Scalar::from_i64(dtype, 0), Contraction::group_of(dtype) > 1)?;
        let (shape, spatial) = (grouped(&self.shape(output), groups), window.strides.len());
        let mut combinations: Vec<Vec<Phase>> = vec![Vec::new()];
        for axis in 0..spatial {
            let phases = self.phases(node, axis)?;
            let extend = |known: &Vec<Phase>| {
                phases.iter().map(|phase| [known, std::slice::from_ref(phase)].concat()).collect::<Vec<_>>()
            };
            combinations = combinations.iter().flat_map(extend).collect();
        }
        let (own, inputs, strides) =
            (shape.clone(), self.shape(node.inputs[1])[spatial].clone(), window.strides.clone());
        let finish = move |planner: &mut Planner, store: Formula| {
            for phases in &combinations {
                let (mut start, mut step, mut size) = (vec![dim(0); own.len()], vec![1; own.len()], own.clone());
                for (axis, phase) in phases.iter().enumerate() {
                    (start[axis + 1], step[axis + 1]) = (phase.first.into(), strides[axis] as i64);
                    size[axis + 1] = phase.outputs.clone();
                }
                let depth: Vec<Dim> = phases.iter().map(|phase| phase.taps.into()).chain([inputs.clone()]).collect();
                let product = convolution_product(&size, &depth, (&input, &filters), |axis, output, tap| {
                    let Phase { first_tap, tap_step, reach, input_step, .. } = phases[axis];
                    let read = output.plus(&tap.times(&dim(-(input_step as i64)))).shifted(&dim(reach));
                    (read, tap.times(&tap_step.into()).shifted(&first_tap.into()))
                });
                planner.multiply(product, store.moved(|at| at.slice(&start, &step, &size)))?;
            }
            Ok(())
        };
        Ok(self.anchored(output, shape, Box::new(finish)))
    }
}

/// `[image, spatial.., channel]` as `[image, spatial.., group, channel within it]`.
fn grouped(shape: &[Dim], groups: usize) -> Vec<Dim> {
    let (channels, outer) = shape.split_last().expect("a convolution has channels");
    [outer, &[groups.into(), channels.floor_div(&groups.into())]].concat()
}

fn window_coordinate(window: &graph::Window, axis: usize, output: &Affine, tap: &Affine) -> Affine {
    let spread = output.times(&window.strides[axis].into()).plus(&tap.times(&window.dilations[axis].into()));
    spread.shifted(&-&window.before[axis])
}

/// A convolution with a [`grouped`] result of `shape`, summed over `depth`: its taps and a group's input channels.
/// For each spatial axis, `meet` gives the input's and the filter's coordinate from the output's and the tap's.
fn convolution_product(
    shape: &[Dim],
    depth: &[Dim],
    (input, filters): (&View, &Formula),
    meet: impl Fn(usize, &Affine, &Affine) -> (Affine, Affine),
) -> Product {
    let (space, rank, spatial) = ([shape, depth].concat(), shape.len(), depth.len() - 1);
    let axes = Affine::axes(&space);
    let (group, column, channel) = (&axes[rank - 2], &axes[rank - 1], &axes[rank + spatial]);
    let (reads, taps): (Vec<_>, Vec<_>) =
        (0..spatial).map(|axis| meet(axis, &axes[axis + 1], &axes[rank + axis])).unzip();
    let of_input = [&axes[..1], &reads, &[group.times(&depth[spatial]).plus(channel)]].concat();
    let of_filters = [&taps[..], &[channel.clone(), group.times(&shape[rank - 1]).plus(column)]].concat();
    let left = input.with(input.at.compose(&of_input, space.len()));
    Product { right: filters.moved(|at| at.compose(&of_filters, space.len())), space, rank, left }
}
