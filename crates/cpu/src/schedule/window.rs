//! Pooling and depthwise convolution: vectors of channels, for a run of neighbouring pixels that
//! share their loads.

use std::collections::BTreeMap;

use netkiln_graph::Dim;
use netkiln_kernel::{Binary, Convert, Dot, Element, Machine, Type, Val};
use netkiln_plan::affine::{typical, typical_count, upper};
use netkiln_plan::{Formula, Taps, Term};

use super::loops::{Grid, Rows, Span, Tile, Walk, fold_nest, nest};
use super::{Schedule, Scheduled, finish_tile, in_strips, outgrows_cache};
use crate::cost::CACHE_LINE;
use crate::emit::arithmetic::{constant, decode, element, reduce};
use crate::emit::{Body, Frame, Point};
use crate::kernel::{Combine, Filters, Kernel, Window, Work};
use crate::micro_kernel::{Form, MicroKernel};

/// The widest window whose weights are all held in registers. A wider one takes its taps in a loop.
const HELD_TAPS: usize = 7;
/// In a tile, however many registers there are.
const MAX_PIXELS: usize = 10;

/// The lines that share their inputs in the first cache, where a tile goes down them.
const SHARING_LINES: usize = 8;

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
    /// Whether a tile goes down all of a task's lines for a few channels, before the next ones.
    goes_down: bool,
}

fn held_taps(width: usize) -> usize {
    if width <= HELD_TAPS { width } else { 1 }
}

pub fn choose(kernel: Kernel, machine: &Machine) -> Scheduled {
    let Kernel { shape, work: Work::Window(window), mut store } = kernel else {
        unreachable!("chosen by its work")
    };
    let (pixel_axis, channel_axis) = (shape.len() - 2, shape.len() - 1);
    let bias = matches!(window.combine, Combine::Weighted(_))
        .then(|| store.take_bias(pixel_axis))
        .flatten();
    let across = window.taps[window.taps.len() - 1].size;
    // Beside the sums and the weights, one register holds an input and one a product.
    let spare = machine.vector_registers.saturating_sub(2 + held_taps(across));
    let run = if machine.is_micro() { 1 } else { spare.min(MAX_PIXELS) };
    let taps = window.taps.iter().fold(1, |taps: usize, axis| taps.saturating_mul(axis.size));
    let vector_cycles = (taps + store.cost()).div_ceil(2);
    let pixel_cycles =
        typical(&shape[channel_axis]).div_ceil(machine.lanes).saturating_mul(vector_cycles);
    let wanted = (machine.tuning.task_cycles / pixel_cycles).max(4 * run);
    let pixels = Rows { extent: shape[pixel_axis].clone(), block: wanted.next_multiple_of(run) };
    let mut extents = shape.clone();
    extents[pixel_axis] = pixels.blocks();
    let lines =
        machine.tuning.task_cycles / pixel_cycles.saturating_mul(typical(&shape[pixel_axis]));
    // Neighbouring lines read the same rows, but with many channels those have left the cache.
    let (down, channel_bytes) =
        (&window.taps[0], typical(&shape[channel_axis]) * window.input.dtype.size());
    let touched = (taps / across).saturating_mul(run.min(typical(&shape[pixel_axis])) + 2 * across);
    let goes_down = window.taps.len() == 2
        && down.size > down.stride * down.dilation
        && shape[channel_axis].as_const().is_some()
        && touched.saturating_mul(channel_bytes) > machine.tuning.l1_bytes / 2;
    let (lines, channels) = match goes_down {
        true => {
            let pixels = typical(&shape[pixel_axis]).min(pixels.block)
                * typical(&shape[pixel_axis - 1]).min(SHARING_LINES);
            // Tasks are long, since each reads only a part of every pixel.
            let vectors =
                (8 * machine.tuning.task_cycles).div_ceil(pixels.saturating_mul(vector_cycles));
            (lines.max(SHARING_LINES), (vectors * machine.lanes).next_multiple_of(CACHE_LINE))
        }
        false => (lines, upper(&shape[channel_axis])),
    };
    let blocks = [Grid::filled(&shape[..pixel_axis], lines, 1).blocks, vec![1, channels]].concat();
    let grid = Grid { extents, blocks };
    let cycles = typical_count(&shape[..channel_axis]).saturating_mul(pixel_cycles);
    Scheduled::new(
        grid.tasks(),
        cycles,
        Windows { shape, window, bias, store, pixels, run, grid, goes_down },
    )
}

impl Schedule for Windows {
    fn describe(&self) -> String {
        let sizes: Vec<usize> = self.window.taps.iter().map(|taps| taps.size).collect();
        format!(
            "windows of {sizes:?} for {} pixels at a time, in blocks of {:?}",
            self.run, self.grid.blocks
        )
    }

    fn emit<'b>(&self, frame: &Frame<'b>, task: Val<'b>, _scratch: Val<'b>) {
        let (pixel_axis, axis) = (self.shape.len() - 2, self.shape.len() - 1);
        let block = self.grid.block(frame, task);
        let channels = Walk { axis, extent: &self.shape[axis], vectors: true, unroll: 1 };
        let outer_taps = &self.window.taps[..self.window.taps.len() - 1];
        let spans = |line: &[Val<'b>]| -> Vec<Span> {
            let spatial = &line[pixel_axis - outer_taps.len()..];
            outer_taps.iter().zip(spatial).map(|(taps, &at)| inside(frame, taps, at)).collect()
        };
        let each_tile = |body: &dyn Fn(Tile<'b>)| {
            self.pixels.fold(frame, (block[pixel_axis].start, self.run, 1), &[], &|tile, none| {
                body(tile);
                none
            });
        };
        let along = |line: &[Val<'b>], spans: &[Span<'b>], tile: Tile<'b>, some: Span<'b>| {
            let from = Point::scalar([line, &[tile.start, tile.start]].concat());
            channels
                .each(frame, (&from, some), &|points| self.tile(frame, &points[0], tile, spans));
        };
        if !self.goes_down {
            return nest(&block[..pixel_axis], &|line| {
                let spans = spans(line);
                each_tile(&|tile| along(line, &spans, tile, block[axis]));
            });
        }
        let together = (CACHE_LINE / self.window.input.dtype.size()).max(frame.lanes());
        each_tile(&|tile| {
            frame.b.each((block[axis].start, block[axis].end, together), |start| {
                let some = Span { start, end: (start + together).min(block[axis].end) };
                nest(&block[..pixel_axis], &|line| along(line, &spans(line), tile, some));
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

/// The weights of a row of the window, by tap, and the way to load what they multiply from a
/// column's address.
struct Line<'a, 'b> {
    weights: Vec<Val<'b>>,
    load: &'a dyn Fn(Val<'b>) -> Val<'b>,
    /// `(input, weight, sum)` to the next sum.
    update: &'a dyn Fn(Val<'b>, Val<'b>, Val<'b>) -> Val<'b>,
}

impl Windows {
    fn tile<'b>(&self, frame: &Frame<'b>, point: &Point<'b>, tile: Tile<'b>, outer: &[Span<'b>]) {
        let (b, Window { input, taps, combine }) = (frame.b, &self.window);
        let across = &taps[taps.len() - 1];
        let start = match (combine, &self.bias) {
            (Combine::Pool(kind), _) => constant(b, kind.identity(input.dtype)).splat(),
            (_, Some(bias)) => Body::new(frame, bias).value(point),
            _ => b.int(if input.dtype.is_float() { Type::VF32 } else { Type::VI32 }, 0),
        };
        let corner = frame.address(input, &point.at);
        if let ([down, _], true) =
            (&taps[..], outgrows_cache(frame, &self.shape, input) && !self.goes_down)
        {
            // The hardware does not foresee this walk, so ask for the pixels that the next line of
            // outputs adds.
            let below =
                corner + frame.bytes(input, &down.pitch) * ((down.size - 1) * down.dilation + 1);
            for (row, column) in (0..down.stride.min(2)).flat_map(|row| {
                (0..tile.height * across.stride.min(2)).map(move |column| (row, column))
            }) {
                b.prefetch(
                    below
                        + frame.bytes(input, &down.pitch) * row
                        + frame.bytes(input, &across.pitch) * column,
                );
            }
        }
        let columns =
            Span { start: b.index(0), end: b.index(across.size / held_taps(across.size)) };
        let (spans, sums) = ([outer, &[columns]].concat(), vec![start; tile.height]);
        let results = match combine {
            Combine::Weighted(filters @ Filters { by_rows: Some(micro_kernel), .. }) => {
                self.by_groups(frame, (point, corner), (filters, micro_kernel), &spans, sums)
            }
            _ => fold_nest(&spans, &sums, &|tap, sums| {
                self.one_row(frame, (point, corner), tap, sums)
            }),
        };
        let body = Body::new(frame, &self.store);
        finish_tile(frame, self.store.cost(), &results, 1, &|pixel, _, result| {
            body.store(&point.with(point.at.len() - 2, tile.row(pixel)), Some(result));
        });
    }

    /// The bytes from a window's corner to one of its taps.
    fn tap_offset<'b>(&self, frame: &Frame<'b>, tap: &[Val<'b>]) -> Val<'b> {
        let Window { input, taps, .. } = &self.window;
        let offsets = tap
            .iter()
            .zip(taps)
            .map(|(&tap, axis)| tap * axis.dilation * frame.bytes(input, &axis.pitch));
        offsets.fold(frame.b.index(0), |sum, offset| sum + offset)
    }

    /// The addresses of the weights that are held from `tap` on, where rows come in groups of
    /// `group`.
    fn weights<'b>(
        &self,
        frame: &Frame<'b>,
        (filters, group): (&Filters, usize),
        point: &Point<'b>,
        tap: &[Val<'b>],
    ) -> impl Iterator<Item = Val<'b>> + use<'b> {
        let (taps, group_bytes) = (&self.window.taps, group * filters.view.dtype.size());
        let first =
            in_strips(frame, &filters.view, point, (filters.strip, frame.lanes()), group_bytes);
        let size =
            |axis: usize| taps[axis].size.div_ceil(if axis + 2 == taps.len() { group } else { 1 });
        let number =
            (0..taps.len()).fold(frame.b.index(0), |number, axis| number * size(axis) + tap[axis]);
        let pitch = filters.strip * group_bytes;
        (0..held_taps(taps[taps.len() - 1].size)).map(move |held| first + (number + held) * pitch)
    }

    /// Takes in the row of the window at `tap`.
    fn one_row<'b>(
        &self,
        frame: &Frame<'b>,
        (point, corner): (&Point<'b>, Val<'b>),
        tap: &[Val<'b>],
        sums: Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let (b, dtype) = (frame.b, self.window.input.dtype);
        let by_pairs = !dtype.is_float() && !frame.machine.is_micro();
        // Bytes may be summed in a wider type.
        let result = self.store.terms.iter().find(|(term, _)| *term == Term::Result);
        let pooled = result.map_or(dtype, |result| result.1);
        let weights = match &self.window.combine {
            Combine::Pool(_) => Vec::new(),
            Combine::Weighted(filters) => {
                let loaded = |address| {
                    b.load_vector(element(filters.view.dtype), address, None)
                        .to(sums[0].ty().lane())
                };
                // With the upper half of one factor zero, a lane's pair of products is the one
                // product that is wanted.
                let weight = |address| {
                    if by_pairs { loaded(address) & 0xffff } else { loaded(address) }
                };
                self.weights(frame, (filters, 1), point, tap).map(weight).collect()
            }
        };
        let load = |address| decode(dtype, b.load_vector(element(dtype), address, point.count()));
        let update = |x: Val<'b>, w: Val<'b>, sum| match self.window.combine {
            Combine::Pool(kind) => reduce(kind, pooled, x, sum),
            _ if dtype.is_float() => x.mul_add(w, sum),
            _ if !by_pairs => x * w + sum,
            _ => b.dot(Dot::Pairs, x.reinterpret(Type::VI16), w.reinterpret(Type::VI16), sum),
        };
        self.slide(
            frame,
            corner + self.tap_offset(frame, tap),
            &Line { weights, load: &load, update: &update },
            sums,
        )
    }

    /// Takes in the whole window, with the rows of each group side by side in a lane.
    fn by_groups<'b>(
        &self,
        frame: &Frame<'b>,
        (point, corner): (&Point<'b>, Val<'b>),
        (filters, micro_kernel): (&Filters, &MicroKernel),
        spans: &[Span<'b>],
        sums: Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let (b, Window { input, taps, .. }) = (frame.b, &self.window);
        let (axis, group, ty) = (taps.len() - 2, micro_kernel.group, micro_kernel.operand_type());
        let (down, present) = (&taps[axis], spans[axis]);
        let last_row = &down.start
            + (&self.shape[self.shape.len() - 3] - 1) * down.stride
            + (down.size - 1) * down.dilation;
        let skips = down.start.lower_bound() < 0 || !last_row.less_than(&down.extent);
        // A row that is skipped reads one that is not, and its weights are cleared.
        let row_offset = |row: usize| {
            let row = if skips {
                b.index(row).max(present.start).min(present.end - 1)
            } else {
                b.index(row)
            };
            row * down.dilation * frame.bytes(input, &down.pitch)
        };
        let mask = |first: usize| {
            let bits_below = |row: Val<'b>| {
                (b.int(Type::I64, 1) << ((row - first).max(0).min(group) * 8).to(Type::I64)) - 1
            };
            (bits_below(present.end) ^ bits_below(present.start))
                .convert(Convert::Signed, Type::I32)
                .splat()
        };
        let mut others = spans.to_vec();
        others[axis] = Span {
            start: b.index(0),
            end: if skips { (present.end - present.start).min(1) } else { b.index(1) },
        };
        fold_nest(&others, &sums, &|tap, mut sums| {
            let mut tap = tap.to_vec();
            tap[axis] = b.index(0);
            let start = corner + self.tap_offset(frame, &tap);
            // Sixteen-bit lanes take a group's even rows, and then its odd ones.
            let passes = if micro_kernel.form == Form::Halves { 2 } else { 1 };
            for (first, pass) in (0..down.size)
                .step_by(group)
                .flat_map(|first| (0..passes).map(move |pass| (first, pass)))
            {
                let rows: Vec<Val> = (first + pass..down.size.min(first + group))
                    .step_by(passes)
                    .map(row_offset)
                    .collect();
                if rows.is_empty() {
                    continue;
                }
                let weight = |address| {
                    let all = b.load_vector(Element::I32, address, None);
                    let all = if skips { all & mask(first) } else { all }.reinterpret(ty);
                    if passes == 1 { all } else { all.binary(Binary::Shl, 8 * (1 - pass)) >> 8 }
                };
                let load = |address: Val<'b>| match rows[..] {
                    [row] => {
                        b.load_vector(element(input.dtype), address + row, None).reinterpret(ty)
                    }
                    _ => b.load_interleaved(
                        element(input.dtype),
                        &Vec::from_iter(rows.iter().map(|&row| address + row)),
                    ),
                };
                tap[axis] = b.index(first / group);
                let weights =
                    self.weights(frame, (filters, group), point, &tap).map(weight).collect();
                sums = self.slide(
                    frame,
                    start,
                    &Line { weights, load: &load, update: &micro_kernel.update },
                    sums,
                );
            }
            sums
        })
    }

    /// Passes along a line that begins at `first`. Each column is loaded once, for all the pixels
    /// and taps that meet there.
    fn slide<'b>(
        &self,
        frame: &Frame<'b>,
        first: Val<'b>,
        line: &Line<'_, 'b>,
        mut sums: Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let (input, across) = (&self.window.input, &self.window.taps[self.window.taps.len() - 1]);
        let mut uses: BTreeMap<usize, Vec<(usize, usize)>> = BTreeMap::new();
        for (pixel, tap) in (0..sums.len())
            .flat_map(|pixel| (0..held_taps(across.size)).map(move |tap| (pixel, tap)))
        {
            uses.entry(pixel * across.stride + tap * across.dilation)
                .or_default()
                .push((pixel, tap));
        }
        for (column, uses) in uses {
            let x = (line.load)(first + frame.bytes(input, &across.pitch) * column);
            for (pixel, tap) in uses {
                sums[pixel] =
                    (line.update)(x, line.weights.get(tap).copied().unwrap_or(x), sums[pixel]);
            }
        }
        sums
    }
}
