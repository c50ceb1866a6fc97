//! The plain way: tiles of a few rows by a few vectors run down one panel of the right operand.

use std::cell::Cell;

use netkiln_graph::Dim;
use netkiln_kernel::{Type, Val};
use netkiln_plan::affine::{typical, upper};

use super::listed::{ListedRun, list_bytes};
use super::{Contract, widen};
use crate::cost::{CACHE_LINE, Tiles};
use crate::emit::{Body, Frame, Point};
use crate::kernel::{Contraction, RightLayout};
use crate::micro_kernel::Form;
use crate::schedule::loops::{Span, Tile, fold_nest};
use crate::schedule::tile::{Cursor, UNROLL, keep, update, vector, vectors};
use crate::schedule::{finish_tile, in_strips};

/// A run of depth up to this long is written out, with no loop.
const SHORT_RUN: usize = 9;
/// In bytes. The hardware's own prefetching stops at each page, and this gains 5% on Zen 3.
const STREAM_AHEAD: usize = 1024;
/// A tile's share of the prefetching is counted in these fractions of a byte.
const BYTE_FRACTIONS: usize = 16;
/// The most depths that are summed in half precision. Longer sums lose their small terms.
const NARROW_DEPTH: usize = 256;

pub struct Panel<'a, 'b> {
    schedule: &'a Contract,
    frame: &'a Frame<'b>,
    /// A point for each vector across the panel.
    columns: &'a [Point<'b>],
    tiles: Tiles<'b>,
    /// The first vector's operand for the first step. The other vectors' follow it.
    first: Val<'b>,
    /// From one group of a column to its next, or from one pair to the next where the panel is
    /// widened.
    pitch: Val<'b>,
    /// What each tile prefetches of the next panel for each step, in [`BYTE_FRACTIONS`].
    share: Cell<Option<Val<'b>>>,
}

impl<'a, 'b> Panel<'a, 'b> {
    pub fn new(
        schedule: &'a Contract,
        frame: &'a Frame<'b>,
        columns: &'a [Point<'b>],
        scratch: Val<'b>,
    ) -> Panel<'a, 'b> {
        let Contraction { right, vectors, layout, micro_kernel, .. } = &schedule.product;
        let (b, group_bytes) = (frame.b, micro_kernel.group_bytes());
        let (mut first, mut pitch) = match *layout {
            RightLayout::Rows(ref stride) => {
                (frame.address(right, &columns[0].at), frame.bytes(right, stride))
            }
            RightLayout::Strips(strip) => {
                // Columns that are left over at run time go a vector at a time.
                let is_fixed = schedule.shape[schedule.shape.len() - 1].as_const().is_some();
                let width = frame.lanes() * if is_fixed { *vectors } else { 1 };
                (
                    in_strips(frame, right, &columns[0], (strip, width), group_bytes),
                    b.index(strip * group_bytes),
                )
            }
        };
        if micro_kernel.form == Form::Widened {
            let from = Cursor { at: first, step: pitch };
            let widened = widen(frame, &schedule.product, (from, columns.len()), scratch);
            (first, pitch) = (widened.at, widened.step);
        }
        let tiles = Tiles { machine: frame.machine, micro_kernel };
        Panel { schedule, frame, columns, tiles, first, pitch, share: Cell::new(None) }
    }

    /// Of the right operand, for one step across the panel.
    fn step_bytes(&self) -> usize {
        let micro_kernel = self.tiles.micro_kernel;
        self.columns.len() * self.frame.lanes() * micro_kernel.depth() * micro_kernel.right.size()
    }

    /// Where prefetching begins. A panel that is a part of a strip asks for a like part of the next
    /// strip.
    fn next_panel(&self) -> Val<'b> {
        let (product, point) = (&self.schedule.product, &self.columns[0]);
        let strip = if let RightLayout::Strips(strip) = product.layout { strip } else { 0 };
        let axis = point.at.len() - 1;
        self.frame.address(&product.right, &point.with(axis, point.at[axis] + strip).at)
    }

    pub fn emit(&self, lines: &[Span<'b>], row_block: Val<'b>) {
        let Contract { product, rows, batches, shape, .. } = self.schedule;
        let height = self.schedule.height(self.frame, self.columns.len());
        let small = self.tiles.busy_rows(product.vectors);
        let in_line = (self.frame.size(&rows.extent) - row_block * rows.block)
            .min(rows.block)
            .div_ceil(height);
        let passes = lines.iter().fold(in_line, |passes, span| passes * (span.end - span.start));
        let fixed =
            shape[*batches..shape.len() - 1].iter().all(|extent| extent.as_const().is_some());
        let passes =
            |fewest: usize| if fixed { self.frame.b.index(fewest) } else { passes.max(fewest) };
        let step_fractions = self.frame.b.index(self.step_bytes() * BYTE_FRACTIONS);
        self.share.set(
            self.schedule.prefetch_tiles.map(|fewest| step_fractions.div_ceil(passes(fewest))),
        );
        let ahead: Vec<Val> =
            self.schedule.prefetch_tiles.map(|_| self.next_panel()).into_iter().collect();
        fold_nest(lines, &ahead, &|line, ahead| {
            let mut at = self.columns[0].at.clone();
            at[*batches..shape.len() - 2].copy_from_slice(line);
            rows.fold(self.frame, (row_block, height, small), &ahead, &|tile, ahead| {
                self.tile(&at, tile, ahead)
            })
        });
    }

    /// Computes and stores one tile. `ahead` holds where prefetching has got to, and is given back
    /// moved on.
    fn tile(&self, at: &[Val<'b>], tile: Tile<'b>, ahead: Vec<Val<'b>>) -> Vec<Val<'b>> {
        let (frame, b) = (self.frame, self.frame.b);
        let Contract { product: Contraction { left, depth, .. }, bias, store, .. } = self.schedule;
        let (row_axis, axis) = (at.len() - 2, at.len() - 1);
        let mut at = at.to_vec();
        at[row_axis] = tile.start;
        let corner = frame.address(left, &at);
        let row_stride = frame.bytes(left, &left.at.strides[row_axis]);
        let rows: Vec<Val> = (0..tile.height)
            .map(|row| (tile.row(b.index(row)) - tile.start) * row_stride)
            .collect();

        let micro_kernel = self.tiles.micro_kernel;
        let (lefts, rights) = micro_kernel.operands(tile.height, self.columns.len());
        let point = |column: &Point<'b>| Point {
            at: [&at[..axis], &column.at[axis..]].concat(),
            ..*column
        };
        let first = match bias {
            Some(bias) => self
                .columns
                .iter()
                .map(|column| Body::new(frame, bias).value(&point(column)))
                .collect(),
            None => vec![b.int(micro_kernel.sums(), 0); rights],
        };
        let is_deep = typical(&depth[depth.len() - 1].0) > SHORT_RUN * micro_kernel.depth();
        let chains = if is_deep { self.tiles.chains(tile.height, self.columns.len()) } else { 1 };
        let further = vec![b.int(micro_kernel.sums(), 0); (chains - 1) * lefts * rights];
        let (count, start) = (
            chains * lefts * rights,
            [first.repeat(lefts), further, vec![self.first], ahead].concat(),
        );
        let totals = (micro_kernel.form == Form::Narrow).then(|| {
            let totals = b.stack(count * frame.machine.vector_bytes());
            keep(totals, &vec![b.int(Type::VF32, 0); count]);
            totals
        });
        let (run, outer) = depth.split_last().expect("there is at least one axis of depth");
        let spans: Vec<Span> = outer.iter().map(|(extent, _)| Span::whole(frame, extent)).collect();
        let mut end = fold_nest(&spans, &start, &|taps, carried| {
            let offsets =
                taps.iter().zip(outer).map(|(&tap, (_, stride))| tap * frame.bytes(left, stride));
            let left = offsets.fold(corner, |sum, offset| sum + offset);
            match self.list(taps) {
                Some(list) => self.listed_run((left, &rows), list, (carried, count)),
                None => match totals {
                    Some(totals) => self.narrow_run((left, &rows), run, totals, (carried, count)),
                    None => self.run(left, &rows, run, (carried, count)),
                },
            }
        });

        let body = Body::new(frame, store);
        let total = |sum: usize| {
            end[sum..count]
                .iter()
                .step_by(lefts * rights)
                .copied()
                .reduce(|total, chain| total + chain)
        };
        let results = match totals {
            Some(totals) => vectors(totals, count).collect(),
            None => micro_kernel
                .results(&Vec::from_iter((0..lefts * rights).filter_map(total)), tile.height),
        };
        finish_tile(frame, store.cost(), &results, self.columns.len(), &|row, column, result| {
            body.store(&point(&self.columns[column]).with(row_axis, tile.row(row)), Some(result));
        });
        end.split_off(count + 1)
    }

    /// The innermost axis of depth. `carried` is `count` accumulators, the place in the panel, and
    /// `ahead`.
    fn run(
        &self,
        left: Val<'b>,
        rows: &[Val<'b>],
        (extent, stride): &(Dim, Dim),
        (carried, count): (Vec<Val<'b>>, usize),
    ) -> Vec<Val<'b>> {
        let (frame, b) = (self.frame, self.frame.b);
        let micro_kernel = self.tiles.micro_kernel;
        let steps = extent.ceil_div(&micro_kernel.depth().into());
        let left_step = frame.bytes(&self.schedule.product.left, stride) * micro_kernel.depth();
        let right_step = self.pitch * micro_kernel.depth().div_ceil(micro_kernel.group);
        let (lefts, rights) = micro_kernel.operands(rows.len(), self.columns.len());
        // The last of the carried values is the place in the left operand.
        let advance = |length: usize, mut carried: Vec<Val<'b>>| {
            let last = carried.len() - 1;
            let (right, left) = (carried[count], carried[last]);
            for step in 0..length {
                let chain = &mut carried[step * lefts * rights % count..][..lefts * rights];
                self.multiply(left + left_step * step, rows, right + right_step * step, chain);
                self.prefetch_stream(right + right_step * step, right_step);
            }
            (carried[count], carried[last]) =
                (right + right_step * length, left + left_step * length);
            self.prefetch_next(length, &mut carried[count + 1..last]);
            carried
        };
        let repeat = |times: Val<'b>, length: usize, carried: Vec<Val<'b>>| {
            b.fold((0, times, 1), &carried, |_, carried| advance(length, carried))
        };
        let carried = [carried, vec![left]].concat();
        let mut carried = match steps.as_usize() {
            Some(steps) if steps <= SHORT_RUN => advance(steps, carried),
            Some(steps) => {
                advance(steps % UNROLL, repeat(b.index(steps / UNROLL), UNROLL, carried))
            }
            None => {
                let (turns, rest) = frame.size(&steps).div_rem(UNROLL);
                repeat(rest, 1, repeat(turns, UNROLL, carried))
            }
        };
        carried.pop();
        // A run's last group may end in a pair of zeros, which no step takes.
        if micro_kernel.form == Form::Widened {
            carried[count] =
                carried[count] + frame.size(&(steps.ceil_div(&2.into()) * 2 - steps)) * right_step;
        }
        carried
    }

    /// As [`Panel::run`], in parts, after each of which the narrow sums move to the floats at
    /// `totals`.
    fn narrow_run(
        &self,
        (left, rows): (Val<'b>, &[Val<'b>]),
        (extent, stride): &(Dim, Dim),
        totals: Val<'b>,
        (carried, count): (Vec<Val<'b>>, usize),
    ) -> Vec<Val<'b>> {
        let (frame, b) = (self.frame, self.frame.b);
        let part = |start: Val<'b>, length: Dim, places: Vec<Val<'b>>| {
            let left = left + start * frame.bytes(&self.schedule.product.left, stride);
            let carried = [vec![b.int(Type::VI16, 0); count], places].concat();
            let mut sums = self.run(left, rows, &(length, stride.clone()), (carried, count));
            let places = sums.split_off(count);
            for (index, &sum) in sums.iter().enumerate() {
                let total = totals + index * frame.machine.vector_bytes();
                keep(total, &[vector(total) + self.tiles.micro_kernel.results(&[sum], 1)[0]]);
            }
            places
        };
        let whole = extent.floor_div(&NARROW_DEPTH.into()) * NARROW_DEPTH;
        let (end, rest) = (frame.size(&whole), extent - &whole);
        let places = b.fold((0, end, NARROW_DEPTH), &carried[count..], |start, places| {
            part(start, NARROW_DEPTH.into(), places)
        });
        let places = if rest.is_zero() { places } else { part(end, rest, places) };
        [&carried[..count], &places].concat()
    }

    /// The list for the run at `taps`, if the steps are listed.
    fn list(&self, taps: &[Val<'b>]) -> Option<Val<'b>> {
        let (frame, Contraction { lists, depth, .. }) = (self.frame, &self.schedule.product);
        let first = frame.address(lists.as_ref()?, &self.columns[0].at);
        let count = |before: Val<'b>, (&tap, (extent, _)): (_, &(Dim, Dim))| {
            before * frame.size(extent) + tap
        };
        Some(
            first
                + taps.iter().zip(depth).fold(frame.b.index(0), count)
                    * list_bytes(self.listed_steps()),
        )
    }

    fn listed_steps(&self) -> usize {
        let depth = &self.schedule.product.depth;
        upper(&depth[depth.len() - 1].0).div_ceil(self.tiles.micro_kernel.group)
    }

    /// As [`Panel::run`], in the order of `list`.
    fn listed_run(
        &self,
        (left, rows): (Val<'b>, &[Val<'b>]),
        list: Val<'b>,
        (mut carried, count): (Vec<Val<'b>>, usize),
    ) -> Vec<Val<'b>> {
        let (micro_kernel, right, steps) =
            (self.tiles.micro_kernel, carried.remove(count), self.listed_steps());
        let run = ListedRun {
            micro_kernel,
            rows: rows.iter().map(|&row| left + row).collect(),
            right,
            pitch: self.pitch.div_rem(micro_kernel.group).0,
            vectors: self.columns.len(),
            list,
            steps,
            prefetch: &|length, weights, ahead| {
                (0..length)
                    .for_each(|step| self.prefetch_stream(weights + self.pitch * step, self.pitch));
                self.prefetch_next(length, ahead);
            },
        };
        let mut carried = run.emit(&carried);
        carried.insert(count, right + self.pitch * steps);
        carried
    }

    /// If the panel streams, asks for the weights of a later step than that at `right`.
    fn prefetch_stream(&self, right: Val<'b>, right_step: Val<'b>) {
        let later = right + right_step * STREAM_AHEAD.div_ceil(self.step_bytes());
        for offset in (0..self.step_bytes()).step_by(CACHE_LINE).filter(|_| self.schedule.streams) {
            self.frame.b.prefetch(later + offset);
        }
    }

    /// Asks for the share of the next panel that `length` steps have, and moves `ahead` on.
    fn prefetch_next(&self, length: usize, ahead: &mut [Val<'b>]) {
        if let (Some(fewest), Some(share)) = (self.schedule.prefetch_tiles, self.share.get()) {
            let max_bytes = (self.step_bytes() * length).div_ceil(fewest);
            (0..max_bytes)
                .step_by(CACHE_LINE)
                .for_each(|offset| self.frame.b.prefetch(ahead[0] + offset));
            ahead[0] = ahead[0] + (share * length).div_ceil(BYTE_FRACTIONS);
        }
    }

    /// One step of depth.
    fn multiply(&self, left: Val<'b>, rows: &[Val<'b>], right: Val<'b>, sums: &mut [Val<'b>]) {
        let (micro_kernel, layout) = (self.tiles.micro_kernel, &self.schedule.product.layout);
        let lefts = micro_kernel.operands(rows.len(), self.columns.len()).0;
        let rows: Vec<Val> = rows.iter().map(|&row| left + row).collect();
        let left_operands = (0..lefts).map(|index| micro_kernel.load_left(&rows, index));
        let right_operands = self.columns.iter().enumerate().flat_map(|(vector, column)| {
            let count = column.count().filter(|_| matches!(layout, RightLayout::Rows(_)));
            micro_kernel.load_right(
                right + vector * self.frame.lanes() * micro_kernel.group_bytes(),
                self.pitch,
                count,
            )
        });
        update(self.tiles, left_operands, right_operands, sums);
    }
}
