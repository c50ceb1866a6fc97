//! Attention whose scores go through any formula, such as a mask's, with an online softmax.
//!
//! A thread packs the keys and values of a head once. A task then takes a block of queries through
//! them, a block of keys at a time, so no whole row of scores is ever held. Keys that the formula
//! hides from a tile of queries, whatever their products, are skipped.

mod mask;
mod pack;
mod softmax;

use netkiln_graph::Dim;
use netkiln_kernel::{Machine, Type, Val};
use netkiln_plan::Formula;
use netkiln_plan::affine::{count, typical, typical_count, upper};

use super::loops::{Rows, Span, Walk, unravel};
use super::tile::{keep, vector};
use super::{PREPARED_BYTES, Schedule, Scheduled, prepared};
use crate::cost::Tiles;
use crate::emit::{Body, Frame, Point};
use crate::kernel::{Attention, Kernel, Work};

/// Of a tile of queries. Each of its rows takes two registers in the softmax.
const MAX_HEIGHT: usize = 6;
const TILES_IN_BLOCK: usize = 8;
/// In a block, so that a tile's scores stay in the first cache.
const MAX_KEYS: usize = 512;

/// With fewer keys, looking for hidden ones costs about what it saves.
const FEWEST_SKIPPED: usize = 96;

/// The running maximum starts here. It is finite, so keys of minus infinity have shares of zero.
const LOWEST: f64 = f32::MIN as f64;

struct Attend {
    /// `[heads.., query, feature]`
    shape: Vec<Dim>,
    work: Attention,
    store: Formula,
    queries: Rows,
    /// Of a tile.
    height: usize,
    vectors: usize,
    /// The keys or features across a tile.
    panel: usize,
    /// In a block.
    keys: usize,
    skips: bool,
    /// From one query's state to the next, in bytes.
    state_pitch: usize,
}

pub fn choose(kernel: Kernel, machine: &Machine) -> Scheduled {
    let Kernel { shape, work: Work::Attention(work), store } = kernel else {
        unreachable!("chosen by its work")
    };
    let (query, width) = (shape.len() - 2, upper(&shape[shape.len() - 1]));
    let vectors = (machine.vector_registers / 8).max(2);
    let (height, panel) =
        (Tiles::of_floats(machine).max_rows(vectors).min(MAX_HEIGHT), vectors * machine.lanes);
    let features = work.depth + width;
    // A block of keys and values stays in the second cache for all of a task's tiles.
    let keys =
        (machine.tuning.l2_bytes / 4 / (features * 4)).clamp(1, MAX_KEYS).next_multiple_of(panel);
    let skips = upper(&work.key_count) >= FEWEST_SKIPPED && mask::may_hide(&work.score, query + 1);
    let queries = Rows { extent: shape[query].clone(), block: TILES_IN_BLOCK * height };
    let tasks = count(&shape[..query]) * queries.blocks();
    let scores = typical_count(&shape[..=query]).saturating_mul(typical(&work.key_count));
    let cycles = (scores / machine.lanes).saturating_mul(features / 2 + 8);
    let state_pitch = (3 * machine.lanes + width.next_multiple_of(panel)) * 4;
    let attend =
        Attend { shape, work, store, queries, height, vectors, panel, keys, skips, state_pitch };
    let scratch_bytes =
        attend.padded_keys() * (attend.work.depth + width.next_multiple_of(panel)) * 4
            + attend.keys_offset();
    Scheduled { scratch_bytes, ..Scheduled::new(tasks, cycles, attend) }
}

impl Attend {
    fn padded_keys(&self) -> Dim {
        self.work.key_count.ceil_div(&self.panel.into()) * self.panel
    }

    /// From one query's scores to the next, in bytes.
    fn score_pitch(&self) -> usize {
        (self.keys + 16) * 4
    }

    /// Scratch memory has a tile's scores, each query's state, and then the keys and the values.
    fn states_offset(&self) -> usize {
        PREPARED_BYTES + self.height * self.score_pitch()
    }

    fn keys_offset(&self) -> usize {
        (self.states_offset() + (self.queries.block + self.height) * self.state_pitch)
            .next_multiple_of(64)
    }
}

/// One block of queries.
struct Task<'a, 'b> {
    plan: &'a Attend,
    frame: &'a Frame<'b>,
    head: Vec<Val<'b>>,
    queries: Span<'b>,
    scratch: Val<'b>,
}

/// The addresses of what a query has gathered from the keys so far.
struct State<'b> {
    /// Its greatest score, in every lane.
    greatest: Val<'b>,
    /// A vector whose lanes add up to the sum of its shares.
    total: Val<'b>,
    /// What the latest block of keys has scaled the earlier shares by.
    correction: Val<'b>,
    sums: Val<'b>,
}

impl<'b> Task<'_, 'b> {
    /// Of the row or key `second` to last, and the key or feature `last`.
    fn point(&self, second: Val<'b>, last: Val<'b>) -> Point<'b> {
        Point::scalar([&self.head[..], &[second, last]].concat())
    }

    /// Where the last axis has `extent`.
    fn walk<'e>(&self, extent: &'e Dim, unroll: usize) -> Walk<'e> {
        Walk { axis: self.head.len() + 1, extent, vectors: true, unroll }
    }

    fn width(&self) -> &Dim {
        &self.plan.shape[self.head.len() + 1]
    }

    fn state(&self, query: Val<'b>) -> State<'b> {
        let (first, bytes) =
            (self.scratch + self.plan.states_offset(), self.frame.machine.vector_bytes());
        let greatest = first + (query - self.queries.start) * self.plan.state_pitch;
        let [total, correction, sums] = [1, 2, 3].map(|index| greatest + index * bytes);
        State { greatest, total, correction, sums }
    }

    /// Of the packed keys, which are `[panel, depth, key]`, at the panel that begins with `key`.
    fn keys(&self, key: Val<'b>) -> Val<'b> {
        self.scratch + self.plan.keys_offset() + key * (self.plan.work.depth * 4)
    }

    /// Of the packed values, which are `[panel, key, feature]`, at the panel of `feature`.
    fn values(&self, feature: Val<'b>, key: Val<'b>) -> Val<'b> {
        let all = self.frame.size(&self.plan.padded_keys());
        self.keys(all) + (feature * all + key * self.plan.panel) * 4
    }

    /// Takes all the keys in. If it `skips`, it leaves out those that are hidden.
    fn gather(&self, block: Val<'b>, skips: Val<'b>) {
        let (plan, frame, b) = (self.plan, self.frame, self.frame.b);
        let count = plan.state_pitch / frame.machine.vector_bytes();
        b.each((self.queries.start, self.queries.end + plan.height, 1), |query| {
            let mut start = vec![b.int(Type::VF32, 0); count];
            start[0] = b.float(Type::VF32, LOWEST);
            keep(self.state(query).greatest, &start);
        });
        let all = frame.size(&plan.work.key_count);
        b.each((0, all, plan.keys), |start| {
            let keys = Span { start, end: (start + plan.keys).min(all) };
            let small = plan.height.div_ceil(2);
            plan.queries.fold(frame, (block, plan.height, small), &[], &|tile, none| {
                let seen = if plan.skips { mask::seen(self, tile, keys, skips) } else { keys };
                b.when(seen.start.lt(seen.end), || softmax::take_in(self, tile, seen));
                none
            });
        });
    }

    fn finish(&self, query: Val<'b>) {
        let (frame, state) = (self.frame, self.state(query));
        let total = vector(state.total).across_lanes(|x, y| x + y);
        let (scale, body) = (total.like(1.0) / total, Body::new(frame, &self.plan.store));
        let all = (&self.point(query, frame.b.index(0)), Span::whole(frame, self.width()));
        self.walk(self.width(), self.plan.vectors).each(frame, all, &|points| {
            for point in points {
                let mean = vector(state.sums + point.at[point.at.len() - 1] * 4) * scale;
                let clears = self.plan.work.clears_nan;
                body.store(
                    point,
                    Some(if clears { total.gt(0.0).select(mean, 0.0) } else { mean }),
                );
            }
        });
    }
}

impl Schedule for Attend {
    fn describe(&self) -> String {
        let skipping = if self.skips { ", skipping hidden keys" } else { "" };
        format!("blocks of {} queries and {} keys{skipping}", self.queries.block, self.keys)
    }

    fn emit<'b>(&self, frame: &Frame<'b>, number: Val<'b>, scratch: Val<'b>) {
        let (b, (slice, block)) = (frame.b, number.div_rem(frame.size(&self.queries.blocks())));
        let head = unravel(frame, slice, &self.shape[..self.shape.len() - 2]);
        let queries = self.queries.span(frame, block, self.height);
        let task = Task { plan: self, frame, head, queries, scratch };
        let is_finite = prepared((number, slice), scratch, || pack::keys_and_values(&task));
        if self.skips {
            let skips = is_finite & frame.size(&self.work.key_count).ge(FEWEST_SKIPPED);
            // A query from which every key is hidden weighs those after all.
            b.repeat_while(b.int(Type::Bool, 1), &[skips], |skips| {
                task.gather(block, skips[0]);
                (skips[0] & mask::has_blind_query(&task), vec![b.int(Type::Bool, 0)])
            });
        } else {
            task.gather(block, b.int(Type::Bool, 0));
        }
        b.each((queries.start, queries.end, 1), |query| task.finish(query));
    }
}
