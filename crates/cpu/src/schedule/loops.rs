//! The loops that all schedules share: tasks over blocks, and strips of vectors along an axis.

use netkiln_graph::Dim;
use netkiln_kernel::{Machine, Val};
use netkiln_plan::affine::{dim, typical, typical_count, upper};

use crate::cost::even_runs;
use crate::emit::{Frame, Lanes, Point};

/// From where a loop has got to and the values that it carries, to the next values.
pub type LoopBody<'a, 'b, T> = &'a dyn Fn(&[T], Vec<Val<'b>>) -> Vec<Val<'b>>;

/// The coordinates `start..end` of one axis.
#[derive(Clone, Copy)]
pub struct Span<'b> {
    pub start: Val<'b>,
    pub end: Val<'b>,
}

impl<'b> Span<'b> {
    pub fn whole(frame: &Frame<'b>, extent: &Dim) -> Span<'b> {
        Span { start: frame.b.index(0), end: frame.size(extent) }
    }
}

/// A box cut into blocks, one for each task. The last axis changes fastest from task to task.
#[derive(Clone, Debug)]
pub struct Grid {
    pub extents: Vec<Dim>,
    pub blocks: Vec<usize>,
}

impl Grid {
    /// Blocks of about `elements`, filled from the last axis, whose blocks are multiples of
    /// `granule`.
    pub fn filled(extents: &[Dim], elements: usize, granule: usize) -> Grid {
        let mut room = elements.max(1);
        let mut blocks = vec![1; extents.len()];
        for (axis, extent) in extents.iter().enumerate().rev() {
            let even = upper(extent).div_ceil(upper(extent).div_ceil(room));
            blocks[axis] =
                even.next_multiple_of(if axis + 1 == extents.len() { granule } else { 1 });
            room = (room / typical(extent)).max(1);
        }
        Grid { extents: extents.to_vec(), blocks }
    }

    /// Tasks that do not cut the last axis, each of whose vectors takes `vector_cycles`. Also gives
    /// the cycles of them all.
    pub fn of_whole_rows(shape: &[Dim], vector_cycles: usize, machine: &Machine) -> (Grid, usize) {
        let wanted = machine.tuning.task_cycles / vector_cycles * machine.lanes;
        let grid = Grid::filled(shape, wanted.max(typical(&shape[shape.len() - 1])), machine.lanes);
        (grid, typical_count(shape).div_ceil(machine.lanes).saturating_mul(vector_cycles))
    }

    pub fn counts(&self) -> impl DoubleEndedIterator<Item = Dim> {
        let count = |(extent, &block): (&Dim, &usize)| match block >= upper(extent) {
            true => extent.minimum(&dim(1)),
            false => extent.ceil_div(&dim(block as i64)),
        };
        self.extents.iter().zip(&self.blocks).map(count)
    }

    pub fn tasks(&self) -> Dim {
        self.counts().fold(dim(1), |tasks, count| tasks * count)
    }

    /// The block of a task.
    pub fn block<'b>(&self, frame: &Frame<'b>, task: Val<'b>) -> Vec<Span<'b>> {
        let counts: Vec<Dim> = self.counts().collect();
        let numbers = unravel(frame, task, &counts);
        let span = |axis: usize| {
            let (extent, block) = (&self.extents[axis], self.blocks[axis]);
            if block >= upper(extent) {
                return Span::whole(frame, extent);
            }
            let start = numbers[axis] * block;
            let even = block == 1
                || extent.as_const().is_some_and(|extent| (extent as usize).is_multiple_of(block));
            Span {
                start,
                end: if even { start + block } else { (start + block).min(frame.size(extent)) },
            }
        };
        (0..self.extents.len()).map(span).collect()
    }
}

/// The coordinates of the element at a row-major `position`.
pub fn unravel<'b>(frame: &Frame<'b>, position: Val<'b>, shape: &[Dim]) -> Vec<Val<'b>> {
    let outermost = shape.iter().position(|extent| upper(extent) > 1);
    let mut coordinates = vec![frame.b.index(0); shape.len()];
    let mut rest = position;
    for axis in (0..shape.len()).rev().filter(|&axis| upper(&shape[axis]) > 1) {
        (rest, coordinates[axis]) = if Some(axis) == outermost {
            (rest, rest)
        } else {
            rest.div_rem(frame.size(&shape[axis]))
        };
    }
    coordinates
}

/// Nested loops over `spans` that carry values.
pub fn fold_nest<'b>(
    spans: &[Span<'b>],
    carried: &[Val<'b>],
    body: LoopBody<'_, 'b, Val<'b>>,
) -> Vec<Val<'b>> {
    let Some((outer, inner)) = spans.split_first() else { return body(&[], carried.to_vec()) };
    outer.start.builder.fold((outer.start, outer.end, 1), carried, |coordinate, carried| {
        fold_nest(inner, &carried, &|rest, carried| body(&[&[coordinate], rest].concat(), carried))
    })
}

pub fn nest<'b>(spans: &[Span<'b>], body: &dyn Fn(&[Val<'b>])) {
    fold_nest(spans, &[], &|at, carried| {
        body(at);
        carried
    });
}

/// A way along one axis, some points at a time.
#[derive(Clone, Copy)]
pub struct Walk<'a> {
    pub axis: usize,
    pub extent: &'a Dim,
    /// Whether each point is a vector along this axis.
    pub vectors: bool,
    /// The most points at a time. A span that stops short of the extent is a multiple of them.
    pub unroll: usize,
}

impl Walk<'_> {
    pub fn fold<'b>(
        &self,
        frame: &Frame<'b>,
        (from, span): (&Point<'b>, Span<'b>),
        carried: &[Val<'b>],
        body: LoopBody<'_, 'b, Point<'b>>,
    ) -> Vec<Val<'b>> {
        let b = frame.b;
        let width = if self.vectors { frame.lanes() } else { 1 };
        let point = |coordinate: Val<'b>, count: Option<Val<'b>>| {
            let lanes =
                if self.vectors { Some(Lanes { axis: self.axis, count }) } else { from.lanes };
            Point { lanes, ..from.with(self.axis, coordinate) }
        };
        let strip = |start: Val<'b>, length: usize| -> Vec<Point<'b>> {
            let count = |offset: usize| (length - offset < width).then(|| b.index(length - offset));
            (0..length).step_by(width).map(|offset| point(start + offset, count(offset))).collect()
        };
        let strips = |start: Val<'b>, length: usize, carried: &[Val<'b>]| {
            b.fold((start, span.end - (length - 1), length), carried, |at, carried| {
                body(&strip(at, length), carried)
            })
        };
        let stride = width * self.unroll;
        let fits = self.extent.upper_bound() >= stride as i64;
        let mut carried = if fits { strips(span.start, stride, carried) } else { carried.to_vec() };
        if let Some(extent) = self.extent.as_const() {
            let rest = extent as usize % stride;
            if rest == 0 {
                return carried;
            }
            let last = || body(&strip(b.index(extent as usize - rest), rest), carried.clone());
            return b.branch(span.end.eq(extent), last, || carried.clone());
        }
        let rest = |length: usize| (span.end - span.start).div_rem(length).1;
        if self.unroll > 1 {
            carried = strips(span.end - rest(stride), width, &carried);
        }
        if width == 1 || self.extent.exact_div(&dim(width as i64)).is_some() {
            return carried;
        }
        let count = rest(width);
        b.branch(
            count.ne(0),
            || body(&[point(span.end - count, Some(count))], carried.clone()),
            || carried.clone(),
        )
    }

    pub fn each<'b>(
        &self,
        frame: &Frame<'b>,
        along: (&Point<'b>, Span<'b>),
        body: &dyn Fn(&[Point<'b>]),
    ) {
        self.fold(frame, along, &[], &|points, carried| {
            body(points);
            carried
        });
    }
}

/// An axis cut into register tiles, and the tiles dealt into blocks.
#[derive(Clone, Debug)]
pub struct Rows {
    pub extent: Dim,
    /// About how many rows a block has. It is a multiple of every tile height that is used with it.
    pub block: usize,
}

/// Rows that are computed together.
#[derive(Clone, Copy)]
pub struct Tile<'b> {
    pub start: Val<'b>,
    pub height: usize,
    /// The last row that exists, where the tile may pass it. Rows past it repeat it.
    pub last: Option<Val<'b>>,
}

impl<'b> Tile<'b> {
    pub fn row(&self, row: Val<'b>) -> Val<'b> {
        self.last.map_or(self.start + row, |last| (self.start + row).min(last))
    }
}

impl Rows {
    pub fn blocks(&self) -> Dim {
        self.extent.ceil_div(&self.block.into())
    }

    /// Visits the tiles of one block. A fixed extent is covered exactly, by tiles of nearly one
    /// height up to `height`. Otherwise the rows that are left over go in tiles of `small`, or one
    /// by one.
    pub fn fold<'b>(
        &self,
        frame: &Frame<'b>,
        (block, height, small): (Val<'b>, usize, usize),
        carried: &[Val<'b>],
        body: &dyn Fn(Tile<'b>, Vec<Val<'b>>) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let b = frame.b;
        let tiles = |start: Val<'b>,
                     end: Val<'b>,
                     height: usize,
                     last: Option<Val<'b>>,
                     carried: &[Val<'b>]| {
            b.fold((start, end, height), carried, |start, carried| {
                body(Tile { start, height, last }, carried)
            })
        };
        let Span { start, end } = self.span(frame, block, height);
        let Some(extent) = self.extent.as_usize() else {
            let whole = end - (end - start).div_rem(height).1;
            let carried = tiles(start, whole, height, None, carried);
            // A call with one or two rows in all, such as a decoder's, would spend most of a small
            // tile on repeats.
            let is_ever_few = small > 2 && self.extent.lower_bound() <= 2;
            let alone = if is_ever_few { (end - whole).le(2).select(whole, end) } else { end };
            let carried = tiles(whole, alone, small, (small > 1).then(|| end - 1), &carried);
            return tiles(alone, end, 1, None, &carried);
        };
        let [(tall, tall_count), (short, _)] = even_runs(extent, height);
        if tall_count == 0 {
            return tiles(start, end, short, None, carried);
        }
        let carried = tiles(start, end.min(tall_count * tall), tall, None, carried);
        tiles(start.max(tall_count * tall), end, short, None, &carried)
    }

    /// The rows of one block, whose tiles have at most `height`.
    pub fn span<'b>(&self, frame: &Frame<'b>, block: Val<'b>, height: usize) -> Span<'b> {
        let (Some(extent), Some(blocks)) = (self.extent.as_usize(), self.blocks().as_usize())
        else {
            let start = block * self.block;
            return Span { start, end: (start + self.block).min(frame.size(&self.extent)) };
        };
        let [(_, tall_count), (short, short_count)] = even_runs(extent, height);
        let tile_count = tall_count + short_count;
        // Blocks are as even as can be, unless the product that finds their first tile would
        // overflow.
        let first_row = |block: Val<'b>| {
            let tile = match blocks.saturating_mul(tile_count)
                <= frame.machine.greatest_index() as usize
            {
                true => (block * tile_count).div_rem(blocks.max(1)).0,
                false => (block * tile_count.div_ceil(blocks)).min(tile_count),
            };
            if tall_count == 0 { tile * short } else { tile * short + tile.min(tall_count) }
        };
        Span { start: first_row(block), end: first_row(block + 1) }
    }
}
