//! Pooling and depthwise convolution: vectors of channels, for a run of neighbouring pixels that share their loads.

use std::collections::BTreeMap;

use netkiln_graph::{DType, Dim};
use netkiln_kernel::{Dot, Element, Machine, Type, Val};

use super::loops::{Grid, Rows, Span, Tile, Walk, fold_nest, nest};
use super::{Schedule, Scheduled, finish_tile, outgrows_cache};
use crate::emit::arithmetic::{constant, decode, element, identity, reduce};
use crate::emit::{Body, Frame, Point};
use crate::plan::affine::{most, most_count};
use crate::plan::{Combine, Formula, Kernel, Taps, Window, Work};

/// The widest window whose weights are all held in registers. A wider one takes its taps in a loop.
const HELD_TAPS: usize = 7;
/// In a tile, however many registers there are.
const MOST_PIXELS: usize = 10;

/// The axes are `[image.., outer spatial.., pixel, channel]`.
struct Windows {
    shape: Vec<Dim>,
    window: Window,
    /// What weighted sums start from.
    bias: Option<Formula>,
    store: Formula,
    pixels: Rows,
    /// The most pixels in a tile.
    run: usize,
    /// Over the axes, with the pixel axis counted in blocks of `pixels`.
    grid: Grid,
}

fn held_taps(width: usize) -> usize {
    if width <= HELD_TAPS { width } else { 1 }
}

pub fn choose(kernel: Kernel, machine: &Machine) -> Scheduled {
    let Kernel { shape, work: Work::Window(window), mut store } = kernel else { unreachable!("chosen by its work") };
    let (pixel_axis, channel_axis) = (shape.len() - 2, shape.len() - 1);
    let bias = matches!(window.combine, Combine::Weighted(_)).then(|| store.take_bias(pixel_axis)).flatten();
    let across = window.taps[window.taps.len() - 1].size;
    // Beside the sums and the weights, one register holds an input and one a product.
    let run = (machine.vector_registers - 2 - held_taps(across)).min(MOST_PIXELS);
    let taps = window.taps.iter().fold(1, |taps: usize, axis| taps.saturating_mul(axis.size));
    let vector_cycles = (taps + store.cost()).div_ceil(2);
    let pixel_cycles = most(&shape[channel_axis]).div_ceil(machine.lanes).saturating_mul(vector_cycles);
    let wanted = (machine.tuning.task_cycles / pixel_cycles).max(4 * run);
    let pixels = Rows { extent: shape[pixel_axis].clone(), block: wanted.next_multiple_of(run) };
    let mut extents = shape.clone();
    extents[pixel_axis] = pixels.blocks();
    let lines = machine.tuning.task_cycles / pixel_cycles.saturating_mul(most(&shape[pixel_axis]));
    let blocks = [Grid::filled(&shape[..pixel_axis], lines, 1).blocks, vec![1, most(&shape[channel_axis])]].concat();
    let grid = Grid { extents, blocks };
    let cycles = most_count(&shape[..channel_axis]).saturating_mul(pixel_cycles);
    Scheduled::new(grid.tasks(), cycles, Windows { shape, window, bias, store, pixels, run, grid })
}

impl Schedule for Windows {
    fn describe(&self) -> String {
        let sizes: Vec<usize> = self.window.taps.iter().map(|taps| taps.size).collect();
        format!("windows of {sizes:?} for {} pixels at a time, in blocks of {:?}", self.run, self.grid.blocks)
    }

    fn emit<'b>(&self, frame: &Frame<'b>, task: Val<'b>, _scratch: Val<'b>) {
        let (pixel_axis, axis) = (self.shape.len() - 2, self.shape.len() - 1);
        let block = self.grid.block(frame, task);
        let channels = Walk { axis, extent: &self.shape[axis], vectors: true, unroll: 1 };
        let outer_taps = &self.window.taps[..self.window.taps.len() - 1];
        nest(&block[..pixel_axis], &|line| {
            let spatial = &line[pixel_axis - outer_taps.len()..];
            let spans: Vec<Span> = outer_taps.iter().zip(spatial).map(|(taps, &at)| inside(frame, taps, at)).collect();
            self.pixels.fold(frame, (block[pixel_axis].start, self.run, 1), &[], &|tile, carried| {
                let from = Point::scalar([line, &[tile.start, tile.start]].concat());
                channels.each(frame, (&from, block[axis]), &|points| self.tile(frame, &points[0], tile, &spans));
                carried
            });
        });
    }
}

/// The taps that fall inside the input, for the output at `position`.
fn inside<'b>(frame: &Frame<'b>, taps: &Taps, position: Val<'b>) -> Span<'b> {
    let first = frame.size(&taps.start) + position * taps.stride;
    let taps_within = |distance: Val<'b>| distance.max(0).div_ceil(taps.dilation);
    Span {
        start: taps_within(frame.b.index(0) - first),
        end: taps_within(frame.size(&taps.extent) - first).min(taps.size),
    }
}

impl Windows {
    fn tile<'b>(&self, frame: &Frame<'b>, point: &Point<'b>, tile: Tile<'b>, outer: &[Span<'b>]) {
        let (b, Window { input, taps, combine }) = (frame.b, &self.window);
        let across = &taps[taps.len() - 1];
        let (start, weights) = match combine {
            Combine::Pool(kind) => (constant(b, identity(*kind, input.dtype)).splat(), None),
            Combine::Weighted(weights) => {
                let zero = b.int(if input.dtype.is_float() { Type::VF32 } else { Type::VI32 }, 0);
                (
                    self.bias.as_ref().map_or(zero, |bias| Body::new(frame, bias).value(point)),
                    Some((weights, frame.address(weights, &point.at))),
                )
            }
        };
        let held = held_taps(across.size);
        let spans = [outer, &[Span { start: b.index(0), end: b.index(across.size / held) }]].concat();
        let corner = frame.address(input, &point.at);
        if let ([down, _], true) = (&taps[..], outgrows_cache(frame, &self.shape, input)) {
            // The hardware does not foresee this walk, so ask for the pixels that the next line of outputs adds.
            let below = corner + frame.bytes(input, &down.pitch) * ((down.size - 1) * down.dilation + 1);
            for (row, column) in (0..down.stride.min(2))
                .flat_map(|row| (0..tile.height * across.stride.min(2)).map(move |column| (row, column)))
            {
                b.prefetch(below + frame.bytes(input, &down.pitch) * row + frame.bytes(input, &across.pitch) * column);
            }
        }
        let results = fold_nest(&spans, &vec![start; tile.height], &|tap, mut sums| {
            let offsets =
                tap.iter().zip(taps).map(|(&tap, axis)| tap * axis.dilation * frame.bytes(input, &axis.pitch));
            let first = offsets.fold(corner, |sum, offset| sum + offset);
            let number = tap.iter().zip(taps).fold(b.index(0), |number, (&tap, axis)| number * axis.size + tap);
            let factors: Vec<Val> = weights.map_or_else(Vec::new, |(view, first)| {
                let address = |tap: usize| first + (number + tap) * (frame.lanes() * view.dtype.size());
                (0..held)
                    .map(|tap| b.load_vector(element(view.dtype), address(tap), None).to(start.ty().lane()))
                    .collect()
            });
            // Each input column is loaded once, for all the pixels and taps that meet there.
            let mut uses: BTreeMap<usize, Vec<(usize, usize)>> = BTreeMap::new();
            for (pixel, tap) in (0..tile.height).flat_map(|pixel| (0..held).map(move |tap| (pixel, tap))) {
                uses.entry(pixel * across.stride + tap * across.dilation).or_default().push((pixel, tap));
            }
            for (column, uses) in uses {
                let x = self.load(frame, first + frame.bytes(input, &across.pitch) * column, point);
                for (pixel, tap) in uses {
                    sums[pixel] = match combine {
                        Combine::Pool(kind) => reduce(*kind, input.dtype, x, sums[pixel]),
                        Combine::Weighted(_) if input.dtype.is_float() => x.mul_add(factors[tap], sums[pixel]),
                        Combine::Weighted(_) => b.dot(
                            Dot::Pairs,
                            x.reinterpret(Type::VI16),
                            factors[tap].reinterpret(Type::VI16),
                            sums[pixel],
                        ),
                    };
                }
            }
            sums
        });
        let body = Body::new(frame, &self.store);
        finish_tile(frame, self.store.cost(), &results, 1, &|pixel, result| {
            body.store(&point.with(point.at.len() - 2, tile.row(pixel)), Some(result[0]));
        });
    }

    fn load<'b>(&self, frame: &Frame<'b>, address: Val<'b>, point: &Point<'b>) -> Val<'b> {
        let dtype = self.window.input.dtype;
        // With its upper half zero, a lane's pair of products is the one product that is wanted.
        let paired = dtype == DType::I16 && matches!(self.window.combine, Combine::Weighted(_));
        decode(dtype, frame.b.load_vector(if paired { Element::U16 } else { element(dtype) }, address, point.count()))
    }
}
