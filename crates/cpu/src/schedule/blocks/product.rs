//! Products by blocks of weights. Each block of rows takes one of two ways, over the same packing.
//!
//! A few rows are bound by reading the weights, which they do where those lie, in several streams
//! that are far apart. Many rows are bound by arithmetic, so each panel of weights is first
//! unpacked into scratch memory, and then tiles of rows pass over it.

use netkiln_graph::Dim;
use netkiln_kernel::{Dot, Element, Machine, Type, Val};
use netkiln_plan::affine::{typical, upper};
use netkiln_plan::{BlockStrips, Formula, View};

use super::round::{RECORD_BYTES, Rounded, STEP, sums_of};
use super::weights::{Column, Weights};
use crate::emit::{Body, Frame, Lanes, Point};
use crate::multiplier::Multiplier;
use crate::schedule::loops::Span;
use crate::schedule::{Schedule, Scheduled};

/// A Zen 3 core reads 22 GB/s from memory in one stream, and 32 GB/s in four.
const STREAMS: usize = 4;
/// Up to this many rows do not repay the unpacking of a panel.
const FEW_ROWS: usize = 2;
/// How far ahead each stream is prefetched.
const AHEAD_BYTES: usize = 256;
/// Each row of a tile takes a register for its address.
const MAX_HEIGHT: usize = 6;
/// The most tiles in a block of rows. Unpacking a panel costs as much as one or two rows do.
const MAX_TILES: usize = 32;

struct Product {
    rows: Dim,
    left: View,
    right: View,
    weights: Weights,
    store: Formula,
    /// The rows and vectors of a tile that passes over a panel.
    tile: (usize, usize),
    /// The rows in a block.
    block: usize,
    /// How many tasks share the columns of one block of rows.
    parts: usize,
}

pub fn choose(
    (shape, store): (Vec<Dim>, Formula),
    [left, right]: [View; 2],
    (strips, rounds): (BlockStrips, bool),
    machine: &Machine,
) -> Scheduled {
    let multiplier =
        Multiplier::choose(strips.blocks.format().coding().filter(|_| rounds), machine);
    let (rows, depth, bytes) = (shape[0].clone(), strips.blocks.depth(), strips.bytes());
    let vectors = machine.vector_registers / 8;
    let height = ((machine.vector_registers - vectors - 1 - multiplier.temporaries()) / vectors)
        .min(MAX_HEIGHT);
    let row_bytes = depth * multiplier.parts().max(2);
    let tiles =
        (machine.tuning.l2_bytes / 2 / (row_bytes * height)).clamp(MAX_TILES / 4, MAX_TILES);
    // A part is small enough that threads share even one row evenly.
    let part_bytes = machine.tuning.task_cycles * machine.tuning.streamed_bytes / 8;
    let parts = (bytes / part_bytes.max(1)).clamp(1, strips.count().div_ceil(STREAMS));
    let steps = typical(&rows).saturating_mul(strips.blocks.rows() * depth / machine.lanes) / 8;
    let cycles =
        steps.saturating_mul(multiplier.parts()).max(bytes / machine.tuning.streamed_bytes * 2);

    let weights = Weights { strips, multiplier };
    let product = Product {
        rows,
        left,
        right,
        weights,
        store,
        tile: (height, vectors),
        block: tiles * height,
        parts,
    };
    let panel = product.weights.turns() * product.slots() * vectors * machine.vector_bytes();
    let scratch_bytes = if upper(&product.rows) > FEW_ROWS { panel.into() } else { Dim::ZERO };
    let tasks = product.rows.ceil_div(&product.block.into()) * parts;
    Scheduled { scratch_bytes, ..Scheduled::new(tasks, cycles, product) }
}

/// A span's scale for one vector of columns, and its [offset](Weights::offset).
type Scaling<'b> = (Val<'b>, Option<Val<'b>>);

/// Where a tile finds its weights.
enum Source<'b> {
    Strips(Vec<Column<'b>>),
    /// For each turn, its [slots](Product::slots), each of which has the tile's vectors.
    Panel(Val<'b>),
}

impl Schedule for Product {
    fn describe(&self) -> String {
        let (blocks, (rows, vectors)) = (&self.weights.strips.blocks, self.tile);
        format!(
            "by [{}] of {} with {} in {STREAMS} streams, \
             or in tiles of {rows} rows by {vectors} vectors",
            blocks.depth(),
            blocks.format(),
            self.weights.multiplier.name(),
        )
    }

    fn emit<'b>(&self, frame: &Frame<'b>, task: Val<'b>, scratch: Val<'b>) {
        let (b, (block, part)) = (frame.b, task.div_rem(self.parts));
        let start = block * self.block;
        let rows = Span { start, end: (start + self.block).min(frame.size(&self.rows)) };
        let share = |count: usize| {
            let bound =
                |part: Val<'b>| (part.to(Type::I64) * count).div_rem(self.parts).0.to(Type::Index);
            (bound(part), bound(part + 1), 1)
        };
        let few = || {
            b.each(share(self.weights.strips.count().div_ceil(STREAMS)), |place| {
                self.streams(frame, rows, place)
            })
        };
        let panels = self.weights.strips.blocks.rows().div_ceil(self.tile.1 * frame.lanes());
        let many = || b.each(share(panels), |panel| self.panel(frame, rows, panel, scratch));
        let is_few = if upper(&self.rows) <= FEW_ROWS {
            b.int(Type::Bool, 1)
        } else {
            (rows.end - start).le(FEW_ROWS)
        };
        b.either(is_few, few, many);
    }
}

impl Product {
    /// The operands of a turn, in the order of their use, and then each span's scale and offset.
    fn slots(&self) -> usize {
        let scalings =
            if self.weights.multiplier == Multiplier::Floats { 0 } else { self.weights.spans() };
        self.operand_slots() + scalings * (1 + usize::from(self.weights.has_offset()))
    }

    fn operand_slots(&self) -> usize {
        self.weights.steps(0).len() * self.weights.spans() * self.weights.parts()
    }

    fn slot<'b>(
        &self,
        frame: &Frame<'b>,
        (panel, turn): (Val<'b>, Val<'b>),
        slot: usize,
        vector: usize,
    ) -> Val<'b> {
        let (vectors, bytes) = (self.tile.1, frame.machine.vector_bytes());
        panel + turn * (self.slots() * vectors * bytes) + (slot * vectors + vector) * bytes
    }

    fn element(&self) -> Element {
        if self.weights.multiplier == Multiplier::Floats { Element::F32 } else { Element::I32 }
    }

    /// The strip at `place` in each stream, for one row after another.
    fn streams<'b>(&self, frame: &Frame<'b>, rows: Span<'b>, place: Val<'b>) {
        let (strips, start) = (&self.weights.strips, frame.address(&self.right, &[]));
        let (mut firsts, mut columns) = (Vec::new(), Vec::new());
        for strip in (0..STREAMS).map(|stream| place + stream * strips.count().div_ceil(STREAMS)) {
            for within in (0..strips.width).step_by(frame.lanes()) {
                firsts.push(strip * strips.width + within);
                columns.push(self.weights.column(start, strip, frame.b.index(within)));
            }
        }
        let source = Source::Strips(columns);
        frame.b.each((rows.start, rows.end, 1), |row| {
            self.tile(frame, (row, row + 1, 1), &firsts, &source)
        });
    }

    fn panel<'b>(&self, frame: &Frame<'b>, rows: Span<'b>, panel: Val<'b>, scratch: Val<'b>) {
        let (b, weights, (height, vectors)) = (frame.b, &self.weights, self.tile);
        let firsts: Vec<Val> =
            (0..vectors).map(|vector| (panel * vectors + vector) * frame.lanes()).collect();
        let column = |first: &Val<'b>| {
            let (strip, within) = first.div_rem(weights.strips.width);
            weights.column(frame.address(&self.right, &[]), strip, within)
        };
        let columns: Vec<Column> = firsts.iter().map(column).collect();
        b.each((0, weights.turns(), 1), |turn| {
            for (vector, &column) in columns.iter().enumerate() {
                let keep = |element, slot, value| {
                    b.store(element, self.slot(frame, (scratch, turn), slot, vector), value)
                };
                for span in 0..weights.spans() {
                    let factors = weights.factors(column, turn, span);
                    for step in weights.steps(span) {
                        for (part, operand) in
                            weights.operands(column, turn, step, factors).into_iter().enumerate()
                        {
                            keep(self.element(), step * weights.parts() + part, operand);
                        }
                    }
                    let Some(factors) = factors.filter(|_| self.element() == Element::I32) else {
                        continue;
                    };
                    let slots = (self.operand_slots() + span..).step_by(weights.spans());
                    let values = [factors.scale].into_iter().chain(weights.offset(factors));
                    slots.zip(values).for_each(|(slot, value)| keep(Element::F32, slot, value));
                }
            }
        });
        b.each((rows.start, rows.end, height), |row| {
            self.tile(frame, (row, rows.end, height), &firsts, &Source::Panel(scratch))
        });
    }

    /// Computes and stores `height` rows from `start`, or as many as there are before `end`.
    fn tile<'b>(
        &self,
        frame: &Frame<'b>,
        (start, end, height): (Val<'b>, Val<'b>, usize),
        firsts: &[Val<'b>],
        source: &Source<'b>,
    ) {
        let (b, bytes, vectors) = (frame.b, frame.machine.vector_bytes(), firsts.len());
        let rows = (0..height)
            .map(|row| if row == 0 { start } else { (start + row).min(end - 1) })
            .collect();
        let results = b.stack(height * vectors * bytes);
        let tile = Tile { product: self, frame, source, rows, vectors, results };
        match self.weights.multiplier {
            Multiplier::Floats => tile.multiply_floats(),
            Multiplier::Integers(dot) => tile.multiply_integers(dot),
        }

        let (body, columns) = (Body::new(frame, &self.store), self.weights.strips.blocks.rows());
        b.each((0, if height == 1 { b.index(1) } else { (end - start).min(height) }, 1), |row| {
            for (vector, &first) in firsts.iter().enumerate() {
                b.when(first.lt(columns), || {
                    let count = (columns % frame.lanes() != 0)
                        .then(|| (b.index(columns) - first).min(frame.lanes()));
                    let point = Point {
                        at: vec![start + row, first],
                        lanes: Some(Lanes { axis: 1, count }),
                    };
                    let at = results + row * (vectors * bytes) + vector * bytes;
                    body.store(&point, Some(b.load_vector(Element::F32, at, None)));
                });
            }
        });
    }
}

/// Rows by vectors of sums, which are left at `results`.
struct Tile<'a, 'b> {
    product: &'a Product,
    frame: &'a Frame<'b>,
    source: &'a Source<'b>,
    rows: Vec<Val<'b>>,
    vectors: usize,
    results: Val<'b>,
}

impl<'b> Tile<'_, 'b> {
    fn result(&self, index: usize) -> Val<'b> {
        self.results + index * self.frame.machine.vector_bytes()
    }

    /// Takes `sums` through one span, given how to load a row's operand by its step and part, and
    /// how to update a sum. Gives the way to each vector's scaling.
    fn span(
        &self,
        (turn, span): (Val<'b>, usize),
        sums: &mut [Val<'b>],
        load: &dyn Fn(usize, usize, usize) -> Val<'b>,
        update: &dyn Fn(Val<'b>, Val<'b>, Val<'b>) -> Val<'b>,
    ) {
        let (b, product, weights) = (self.frame.b, self.product, &self.product.weights);
        match self.source {
            Source::Strips(columns) => {
                let factors: Vec<_> =
                    columns.iter().map(|&column| weights.factors(column, turn, span)).collect();
                for step in weights.steps(span) {
                    let held: Vec<Val> =
                        (0..weights.parts()).map(|part| load(0, step, part)).collect();
                    for ((sum, &column), &factors) in sums.iter_mut().zip(columns).zip(&factors) {
                        let operands = weights.operands(column, turn, step, factors);
                        *sum = operands
                            .into_iter()
                            .zip(&held)
                            .fold(*sum, |sum, (w, &x)| update(w, x, sum));
                    }
                }
            }
            &Source::Panel(panel) => {
                for slot in weights.steps(span).start * weights.parts()
                    ..weights.steps(span).end * weights.parts()
                {
                    let at = |vector| product.slot(self.frame, (panel, turn), slot, vector);
                    let held: Vec<Val> = (0..self.vectors)
                        .map(|vector| b.load_vector(product.element(), at(vector), None))
                        .collect();
                    for (row, sums) in sums.chunks_mut(self.vectors).enumerate() {
                        let x = load(row, slot / weights.parts(), slot % weights.parts());
                        sums.iter_mut().zip(&held).for_each(|(sum, &w)| *sum = update(w, x, *sum));
                    }
                }
            }
        }
    }

    fn scaling(&self, (turn, span): (Val<'b>, usize), vector: usize) -> Scaling<'b> {
        let (product, weights) = (self.product, &self.product.weights);
        match self.source {
            Source::Strips(columns) => {
                let factors =
                    weights.factors(columns[vector], turn, span).expect("integers have a scale");
                (factors.scale, weights.offset(factors))
            }
            &Source::Panel(panel) => {
                let load = |slot| {
                    let at = product.slot(
                        self.frame,
                        (panel, turn),
                        product.operand_slots() + slot,
                        vector,
                    );
                    self.frame.b.load_vector(Element::F32, at, None)
                };
                (load(span), weights.has_offset().then(|| load(weights.spans() + span)))
            }
        }
    }

    fn prefetch(&self, turn: Val<'b>) {
        if let Source::Strips(columns) = self.source {
            let strips = columns.iter().step_by(columns.len() / STREAMS);
            strips.for_each(|&column| self.product.weights.prefetch(column, turn, AHEAD_BYTES));
        }
    }

    fn multiply_floats(&self) {
        let (b, weights) = (self.frame.b, &self.product.weights);
        let rows: Vec<Val> =
            self.rows.iter().map(|&row| self.frame.address(&self.product.left, &[row])).collect();
        let zeros = vec![b.int(Type::VF32, 0); rows.len() * self.vectors];
        let sums = b.fold((0, weights.turns(), 1), &zeros, |turn, mut sums| {
            self.prefetch(turn);
            let load = |row: usize, step: usize, part: usize| {
                let depth = turn * (weights.turn_depth() * 4);
                b.load_splat(Element::F32, rows[row] + depth + (step * weights.parts() + part) * 4)
            };
            for span in 0..weights.spans() {
                self.span((turn, span), &mut sums, &load, &|w, x, sum| x.mul_add(w, sum));
            }
            sums
        });
        sums.into_iter()
            .enumerate()
            .for_each(|(index, sum)| b.store(Element::F32, self.result(index), sum));
    }

    /// The integer sums of a span fill the registers, so their scaled totals stay in memory.
    fn multiply_integers(&self, dot: Dot) {
        let (b, product, weights) = (self.frame.b, self.product, &self.product.weights);
        let rounded =
            Rounded::new(self.frame, &product.left, &product.rows, weights.strips.blocks.depth());
        let starts =
            |all: Val<'b>| Vec::from_iter(self.rows.iter().map(|&row| all + row * rounded.pitch));
        let count = self.rows.len() * self.vectors;
        (0..count)
            .for_each(|index| b.store(Element::F32, self.result(index), b.int(Type::VF32, 0)));
        let (records, words) = (starts(rounded.records), starts(rounded.words));
        b.each((0, weights.turns(), 1), |turn| {
            self.prefetch(turn);
            let record = |row: usize| records[row] + turn * RECORD_BYTES;
            let load = |row: usize, step: usize, part: usize| {
                let first =
                    if dot == Dot::Pairs { words[row] + turn * RECORD_BYTES } else { record(row) };
                b.load_repeated(dot.factors(), 4, first + (step * weights.parts() + part) * 4)
            };
            let widened = |pairs: Val<'b>, factor: i32| {
                b.dot(Dot::Pairs, pairs, b.int(Type::VI16, factor.into()), b.int(Type::VI32, 0))
            };
            for span in 0..weights.spans() {
                let totals = |row: usize| record(row) + sums_of(span, weights.spans());
                // Each sum starts from minus the centre times the sum of the row's levels. One of
                // 16 bits may wrap on the way, and ends in range.
                let start = |row: usize| {
                    let pairs = b.load_repeated(Type::VI16, 4, totals(row));
                    match dot {
                        _ if weights.is_centred() => b.int(Type::VI32, 0),
                        Dot::BytePairs => pairs << weights.centre().ilog2() as i32,
                        _ => widened(pairs, weights.centre()),
                    }
                };
                let mut sums: Vec<Val> =
                    (0..self.rows.len()).flat_map(|row| vec![start(row); self.vectors]).collect();
                self.span((turn, span), &mut sums, &load, &|w, x, sum| {
                    b.dot(dot, w.reinterpret(dot.factors()), x, sum)
                });

                for (row, sums) in sums.chunks(self.vectors).enumerate() {
                    let step = b.load_splat(Element::F32, record(row) + STEP);
                    for (vector, &sum) in sums.iter().enumerate() {
                        let (at, (scale, offset)) = (
                            self.result(row * self.vectors + vector),
                            self.scaling((turn, span), vector),
                        );
                        let sum =
                            if dot == Dot::BytePairs { widened(sum, 1) } else { sum }.to(Type::F32);
                        let total =
                            sum.mul_add(scale * step, b.load_vector(Element::F32, at, None));
                        let less = |offset: Val<'b>| {
                            (-b.load_splat(Element::F32, totals(row) + 4)).mul_add(offset, total)
                        };
                        b.store(Element::F32, at, offset.map_or(total, less));
                    }
                }
            }
        });
    }
}
