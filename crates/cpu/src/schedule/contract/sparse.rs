//! A product that skips the zeros of its left operand.
//!
//! Rows have their zeros in different places, so a tile is one row, and a whole strip wide. It
//! takes a word of depths at a time, whose weights stay in the first cache for all the rows. The
//! sums are added in the same order as ever.

use netkiln_graph::Dim;
use netkiln_kernel::{Element, Op, Type, Val};

use super::block::Block;
use crate::cost::CACHE_LINE;
use crate::emit::{Body, Point};
use crate::schedule::loops::{Span, Walk};
use crate::schedule::tile::{keep, vectors};
use crate::shortcut::WORD;

/// For a word of a row: its mask, and the address of its first element.
const ENTRY_BYTES: usize = 16;

/// With fewer rows, most weights are never needed, and none are prefetched.
const PREFETCHING_ROWS: usize = 8;

pub struct Sparse {
    pub strip: usize,
    /// The most rows in a block.
    pub rows: usize,
    /// The depths that lie side by side, and how many such runs there are.
    pub run: usize,
    pub runs: usize,
    /// A block with more than this share of its elements not zero is faster the plain way.
    pub max_density: f64,
}

impl Sparse {
    fn words(&self) -> usize {
        self.runs * self.run.div_ceil(WORD)
    }

    /// The entries come first in scratch memory, as `[word, row]`, and then each row's sums.
    fn sums_offset(&self) -> usize {
        (self.words() * self.rows * ENTRY_BYTES).next_multiple_of(CACHE_LINE)
    }

    pub fn scratch_bytes(&self) -> usize {
        self.sums_offset() + self.rows * self.strip * 4
    }

    fn entry<'b>(&self, block: &Block<'_, 'b>, word: Val<'b>, row: Val<'b>) -> Val<'b> {
        block.scratch + word * (self.rows * ENTRY_BYTES) + row * ENTRY_BYTES
    }

    /// Writes the entries, and gives whether there are enough zeros.
    pub fn prepare<'b>(&self, block: &Block<'_, 'b>) -> Val<'b> {
        let (b, lanes) = (block.frame.b, block.frame.lanes());
        let piece = if lanes == 8 { Element::U8 } else { Element::U16 };
        let scan = |entry: Val<'b>, first: Val<'b>, length: usize, mut count: Val<'b>| {
            if length < WORD {
                b.store(Element::Index, entry, b.index(0));
            }
            b.store(Element::Index, entry + 8, first);
            for at in (0..length).step_by(lanes) {
                let present = Some(b.index((length - at).min(lanes)));
                let mask = b.load_vector(Element::F32, first + at * 4, present).ne(0.0);
                b.store(piece, entry + at / 8, b.pure(Op::MaskBits, Type::I32, &[mask]));
                count = count + mask.to(Type::I32);
            }
            count
        };
        let (whole, rest) = (self.run / WORD, self.run % WORD);
        let counts = block.fold(&[b.int(Type::VI32, 0)], &|row, point, counts| {
            block.fold_runs(&point, &counts, &|run, first, counts| {
                let word = |word: Val<'b>, length: usize, counts: Vec<Val<'b>>| {
                    let entry = self.entry(block, run * self.run.div_ceil(WORD) + word, row);
                    vec![scan(entry, first + word * (WORD * 4), length, counts[0])]
                };
                let counts = b.fold((0, whole, 1), &counts, |at, counts| word(at, WORD, counts));
                if rest > 0 { word(b.index(whole), rest, counts) } else { counts }
            })
        });
        let count = counts[0].across_lanes(|x, y| x + y).first_lane().to(Type::Index);
        count.le(block.count() * ((self.run * self.runs) as f64 * self.max_density) as usize)
    }

    pub fn emit<'b>(&self, block: &Block<'_, 'b>, columns: Span<'b>) {
        let (frame, shape) = (block.frame, &block.schedule.shape);
        let (axis, unroll) = (shape.len() - 1, self.strip / frame.lanes());
        let extent: &Dim = &shape[axis];
        let from = block.row(frame.b.index(0));
        let walk = Walk { axis, extent, vectors: true, unroll };
        walk.each(frame, (&from, columns), &|points| self.strip(block, points));
    }

    fn strip<'b>(&self, block: &Block<'_, 'b>, columns: &[Point<'b>]) {
        let (frame, b, schedule) = (block.frame, block.frame.b, block.schedule);
        let (width, pitch) = (columns.len(), self.strip * 4);
        let (first, kept) = (
            frame.address(&schedule.product.right, &columns[0].at),
            block.scratch + self.sums_offset(),
        );
        let weights = |word: Val<'b>| {
            let (run, within) = word.div_rem(self.run.div_ceil(WORD));
            first + (run * self.run + within * WORD) * pitch
        };
        let prefetches = schedule.prefetch_tiles.is_some() && self.rows >= PREFETCHING_ROWS;
        let share = (self.run.min(WORD) * pitch).div_ceil(self.rows * CACHE_LINE) * CACHE_LINE;
        let add = |word: Val<'b>,
                   (own, next): (Val<'b>, Val<'b>),
                   row: Val<'b>,
                   sums: Vec<Val<'b>>| {
            let entry = self.entry(block, word, row);
            let (mask, left) = (b.load(Element::Index, entry), b.load(Element::Index, entry + 8));
            for offset in (0..share).step_by(CACHE_LINE).filter(|_| prefetches) {
                b.prefetch(next + row * share + offset);
            }
            let mut end = b.repeat_while(mask.ne(0), &[sums, vec![mask]].concat(), |mut sums| {
                let mask = sums[width];
                let depth = b.pure(Op::LowestBit, Type::Index, &[mask]);
                let x = b.load_splat(Element::F32, left + depth * 4);
                for (sum, w) in sums.iter_mut().zip(vectors(own + depth * pitch, width)) {
                    *sum = x.mul_add(w, *sum);
                }
                sums[width] = mask & (mask - 1);
                (sums[width].ne(0), sums)
            });
            end.truncate(width);
            end
        };

        // The first word's sums all start from one line.
        let start = b.stack(width * frame.machine.vector_bytes());
        let bias = schedule.bias.as_ref().map(|bias| Body::new(frame, bias));
        let of_column =
            |point| bias.as_ref().map_or(b.int(Type::VF32, 0), |bias| bias.value(point));
        keep(start, &Vec::from_iter(columns.iter().map(of_column)));
        let so_far = |word: Val<'b>| {
            let (from, step) = (word.eq(0).select(start, kept), word.min(1) * pitch);
            move |row: Val<'b>| Vec::from_iter(vectors(from + row * step, width))
        };
        let (count, last) = (block.count(), b.index(self.words() - 1));
        b.each((0, last, 1), |word| {
            let (sums, weights) = (so_far(word), (weights(word), weights(word + 1)));
            b.each((0, count, 1), |row| {
                keep(kept + row * pitch, &add(word, weights, row, sums(row)))
            });
        });
        let (sums, weights) = (so_far(last), (weights(last), weights(last + 1)));
        let (body, axis) = (Body::new(frame, &schedule.store), schedule.shape.len() - 1);
        block.fold(&[], &|row, point, none| {
            let results = Vec::from_iter(columns.iter().zip(add(last, weights, row, sums(row))));
            frame.in_strands(&results, |&(column, result)| {
                let point = Point { lanes: column.lanes, ..point.with(axis, column.at[axis]) };
                body.store(&point, Some(result));
            });
            none
        });
    }
}
