//! Attention for one query, with vectors along a head's features.

use std::ops::Add;

use netkiln_kernel::{Element, Machine, Type, Val, math};

use super::task::{Features, LOWEST, Shape, Task};
use crate::cost::CACHE_LINE;

/// Keys and values take turns this often, so that memory serves both at once.
const KEYS: usize = 32;

/// Where each part of one head's scratch memory is: its scaled query, its sums of values, its
/// greatest score, its sums of shares, and a block's scores.
struct Layout {
    sums: usize,
    greatest: usize,
    total: usize,
    scores: usize,
    end: usize,
}

impl Layout {
    fn new(shape: Shape, machine: &Machine) -> Layout {
        let (row, vector) =
            (shape.size.next_multiple_of(machine.lanes) * 4, machine.vector_bytes());
        let scores = 2 * (row + vector);
        Layout {
            sums: row,
            greatest: 2 * row,
            total: 2 * row + vector,
            scores,
            end: scores + KEYS * 4,
        }
    }
}

pub fn scratch_bytes(shape: Shape, machine: &Machine) -> usize {
    shape.heads * Layout::new(shape, machine).end
}

pub fn attend<'b>(task: &Task<'_, 'b>, query: Val<'b>) {
    let (b, work, layout) = (task.frame.b, task.work, Layout::new(task.shape, task.frame.machine));
    let own = |head: Val<'b>| task.scratch + head * layout.end;
    let zeros = b.int(Type::VF32, 0);
    b.each((0, task.shape.heads, 1), |head| {
        for features in task.features() {
            let (at, given) = (own(head) + features.first * 4, task.query(query, head));
            task.keep(at, task.load(&work.queries, given, features) * f64::from(work.op.scale));
            task.keep(at + layout.sums, zeros);
        }
        task.keep(own(head) + layout.greatest, zeros.like(LOWEST));
        task.keep(own(head) + layout.total, zeros);
    });
    let end = task.past + query + 1;
    b.each((task.first_key(query), end, KEYS), |start| {
        let count = (end - start).min(KEYS);
        let block = Block { task, layout: &layout, start, count };
        block.score();
        let corrections: Vec<Val> = (0..task.shape.heads).map(|head| block.softmax(head)).collect();
        block.add_values(&corrections);
    });
    b.each((0, task.shape.heads, 1), |head| {
        let total = task.vector(own(head) + layout.total).across_lanes(Val::add);
        task.finish(query, head, |first| task.vector(own(head) + layout.sums + first * 4) / total);
    });
}

/// Some keys.
struct Block<'a, 'b> {
    task: &'a Task<'a, 'b>,
    layout: &'a Layout,
    start: Val<'b>,
    count: Val<'b>,
}

impl<'b> Block<'_, 'b> {
    fn own(&self, head: usize) -> Val<'b> {
        self.task.scratch + head * self.layout.end
    }

    fn score(&self) {
        let (task, b) = (self.task, self.task.frame.b);
        b.each((0, self.count, task.frame.lanes()), |first| {
            let left = (self.count - first).min(task.frame.lanes());
            for (head, scores) in task
                .frame
                .totals(&|lane| self.products(first + lane), &|x, y| x + y)
                .into_iter()
                .enumerate()
            {
                let seen =
                    task.frame.first_lanes(Some(left), scores, scores.like(f64::NEG_INFINITY));
                task.keep(self.own(head) + self.layout.scores + first * 4, seen);
            }
        });
    }

    /// For each head, a vector whose lanes add up to its product with one key.
    fn products(&self, key: Val<'b>) -> Vec<Val<'b>> {
        let (task, keys) = (self.task, &self.task.work.keys);
        let row = task.row(keys, self.start + key.min(self.count - 1));
        self.prefetch(keys, row);
        let mut sums: Vec<Option<Val>> = vec![None; task.shape.heads];
        for features in task.features() {
            let key = task.load(keys, row, features);
            for (head, sum) in sums.iter_mut().enumerate() {
                let query = task.vector(self.own(head) + features.first * 4);
                *sum = Some(sum.map_or_else(|| key * query, |sum| key.mul_add(query, sum)));
            }
        }
        sums.into_iter().flatten().collect()
    }

    /// Asks for the row that the next block has in this one's place.
    fn prefetch(&self, view: &netkiln_plan::View, row: Val<'b>) {
        let (frame, bytes) = (self.task.frame, self.task.shape.size * view.dtype.size());
        let next = row + frame.bytes(view, &view.at.strides[1]) * KEYS;
        (0..bytes).step_by(CACHE_LINE).for_each(|offset| frame.b.prefetch(next + offset));
    }

    /// Turns one head's scores into shares, and gives what its earlier sums are to be scaled by.
    fn softmax(&self, head: usize) -> Val<'b> {
        let (task, b, layout, own) = (self.task, self.task.frame.b, self.layout, self.own(head));
        let (before, range) =
            (task.vector(own + layout.greatest), (0, self.count, task.frame.lanes()));
        let scores = |first: Val<'b>| own + layout.scores + first * 4;
        let greatest =
            b.fold(range, &[before], |first, peak| vec![task.vector(scores(first)).max(peak[0])]);
        let greatest = greatest[0].across_lanes(Val::max);
        let correction = math::exp_nonpositive(before - greatest);
        let total =
            b.fold(range, &[task.vector(own + layout.total) * correction], |first, total| {
                let shares = math::exp_nonpositive(task.vector(scores(first)) - greatest);
                task.keep(scores(first), shares);
                vec![total[0] + shares]
            });
        task.keep(own + layout.greatest, greatest);
        task.keep(own + layout.total, total[0]);
        correction
    }

    fn add_values(&self, corrections: &[Val<'b>]) {
        let (task, b, values, heads) =
            (self.task, self.task.frame.b, &self.task.work.values, corrections.len());
        let (all, fit) =
            (task.features(), (task.frame.machine.vector_registers - heads - 1) / heads);
        for part in all.chunks(all.len().div_ceil(all.len().div_ceil(fit))) {
            let place =
                |features: &Features, head| self.own(head) + self.layout.sums + features.first * 4;
            let places: Vec<Val> = part
                .iter()
                .flat_map(|features| (0..heads).map(move |head| place(features, head)))
                .collect();
            let sums: Vec<Val> = places
                .iter()
                .zip(corrections.iter().cycle())
                .map(|(&at, &by)| task.vector(at) * by)
                .collect();
            let sums = b.fold((0, self.count, 1), &sums, |key, mut sums| {
                let row = task.row(values, self.start + key);
                if part[0].first == 0 {
                    self.prefetch(values, row);
                }
                let share = |head| {
                    b.load_splat(Element::F32, self.own(head) + self.layout.scores + key * 4)
                };
                let shares: Vec<Val> = (0..heads).map(share).collect();
                for (&features, sums) in part.iter().zip(sums.chunks_mut(heads)) {
                    let value = task.load(values, row, features);
                    sums.iter_mut()
                        .zip(&shares)
                        .for_each(|(sum, &share)| *sum = value.mul_add(share, *sum));
                }
                sums
            });
            places.into_iter().zip(sums).for_each(|(at, sum)| task.keep(at, sum));
        }
    }
}
