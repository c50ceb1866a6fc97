//! Takes some keys into the state of a tile of queries: their scores, their shares, and their
//! values.

use netkiln_kernel::{Type, Val, math};

use super::Task;
use crate::cost::Tiles;
use crate::emit::Body;
use crate::schedule::PREPARED_BYTES;
use crate::schedule::loops::{Span, Tile};
use crate::schedule::tile::{Cursor, accumulate, keep, vector, vectors};

/// The rows whose exponentials are interleaved.
const STRANDS: usize = 3;

struct Scores<'a, 'b> {
    task: &'a Task<'a, 'b>,
    tile: Tile<'b>,
    /// They begin with a panel.
    keys: Span<'b>,
}

pub fn take_in<'b>(task: &Task<'_, 'b>, tile: Tile<'b>, keys: Span<'b>) {
    let scores = Scores { task, tile, keys };
    scores.multiply();
    scores.raise_greatest();
    Vec::from_iter(0..tile.height).chunks(STRANDS).for_each(|rows| scores.weigh(rows));
    scores.add_values();
}

impl<'b> Scores<'_, 'b> {
    fn address(&self, row: usize, key: Val<'b>) -> Val<'b> {
        let first = self.task.scratch - self.keys.start * 4;
        first + key * 4 + (PREPARED_BYTES + row * self.task.plan.score_pitch())
    }

    fn state(&self, row: usize) -> super::State<'b> {
        let first = self.task.state(self.tile.start);
        let of_row = |address: Val<'b>| address + row * self.task.plan.state_pitch;
        super::State {
            greatest: of_row(first.greatest),
            total: of_row(first.total),
            correction: of_row(first.correction),
            sums: of_row(first.sums),
        }
    }

    fn multiply(&self) {
        let (task, tile, Span { start, end }) = (self.task, self.tile, self.keys);
        let (plan, frame, b) = (task.plan, task.frame, task.frame.b);
        let (queries, axis) = (&plan.work.queries, task.head.len());
        let left = Cursor {
            at: frame.address(queries, &task.point(tile.start, b.index(0)).at),
            step: frame.bytes(queries, &queries.at.strides[axis + 1]),
        };
        let pitch = frame.bytes(queries, &queries.at.strides[axis]);
        let rows = Vec::from_iter(
            (0..tile.height).map(|row| (tile.row(b.index(row)) - tile.start) * pitch),
        );
        let panel = |key: Val<'b>, width: usize| {
            let right = Cursor { at: task.keys(key), step: b.index(plan.panel * 4) };
            let (tiles, zeros) =
                (Tiles::of_floats(frame.machine), vec![b.int(Type::VF32, 0); tile.height * width]);
            let sums = accumulate(
                tiles,
                (left, &rows),
                (right, b.index(plan.work.depth)),
                &zeros,
                &mut [],
            );
            sums.chunks(width)
                .enumerate()
                .for_each(|(row, sums)| keep(self.address(row, key), sums));
        };
        // Where the keys' count is fixed, a last panel that has few of them is narrower.
        let count = plan.work.key_count.as_usize();
        let rest = count.map_or(0, |count| count.div_ceil(frame.lanes()) % plan.vectors);
        let whole = count.filter(|_| rest > 0).map(|count| count - count % plan.panel);
        b.each((start, whole.map_or(end, |whole| end.min(whole)), plan.panel), |key| {
            panel(key, plan.vectors)
        });
        if let Some(whole) = whole {
            b.when(end.gt(whole), || panel(b.index(whole), rest));
        }
    }

    /// Takes the products through the formula, and corrects the state for the greatest score.
    fn raise_greatest(&self) {
        let (task, tile, frame) = (self.task, self.tile, self.task.frame);
        let (b, axis, body) = (frame.b, task.head.len(), Body::new(frame, &task.plan.work.score));
        let before = Vec::from_iter((0..tile.height).map(|row| vector(self.state(row).greatest)));
        let along = (&task.point(tile.start, self.keys.start), self.keys);
        let walk = task.walk(&task.plan.work.key_count, 1);
        // A NaN may be missed here, but its exponential spoils the sum all the same.
        let greatest = walk.fold(frame, along, &before, &|points, greatest| {
            let raise = |(row, greatest): (usize, Val<'b>)| {
                let point = points[0].with(axis, tile.row(b.index(row)));
                let address = self.address(row, point.at[axis + 1]);
                let product = vector(address);
                let score = body.result(&point, product);
                let score = frame.first_lanes(point.count(), score, score.like(f64::NEG_INFINITY));
                if score.id != product.id {
                    keep(address, &[score]);
                }
                greatest.max(score)
            };
            greatest.into_iter().enumerate().map(raise).collect()
        });
        frame.in_strands(&Vec::from_iter(greatest.into_iter().enumerate()), |&(row, greatest)| {
            let (state, greatest) = (self.state(row), greatest.across_lanes(Val::max));
            keep(state.correction, &[math::exp_nonpositive(vector(state.greatest) - greatest)]);
            keep(state.greatest, &[greatest]);
        });
    }

    /// Replaces the scores of `rows` by their shares.
    fn weigh(&self, rows: &[usize]) {
        let (frame, b) = (self.task.frame, self.task.frame.b);
        let states = Vec::from_iter(rows.iter().map(|&row| self.state(row)));
        let totals = Vec::from_iter(states.iter().map(|x| vector(x.total) * vector(x.correction)));
        let totals =
            b.fold((self.keys.start, self.keys.end, frame.lanes()), &totals, |key, totals| {
                frame.in_strands(&Vec::from_iter(0..rows.len()), |&index| {
                    let address = self.address(rows[index], key);
                    let share =
                        math::exp_nonpositive(vector(address) - vector(states[index].greatest));
                    keep(address, &[share]);
                    totals[index] + share
                })
            });
        states.iter().zip(totals).for_each(|(state, total)| keep(state.total, &[total]));
    }

    fn add_values(&self) {
        let (task, tile, Span { start, end }) = (self.task, self.tile, self.keys);
        let (plan, frame, b) = (task.plan, task.frame, task.frame.b);
        let left = Cursor { at: self.address(0, start), step: b.index(4) };
        let rows = Vec::from_iter((0..tile.height).map(|row| b.index(row * plan.score_pitch())));
        let along = (&task.point(tile.start, b.index(0)), Span::whole(frame, task.width()));
        task.walk(task.width(), plan.vectors).each(frame, along, &|points| {
            let (feature, width) = (points[0].at[task.head.len() + 1], points.len());
            let place = |row: usize| self.state(row).sums + feature * 4;
            let corrected = |row: usize| {
                let correction = vector(self.state(row).correction);
                vectors(place(row), width).map(move |sum| sum * correction)
            };
            let sums = Vec::from_iter((0..tile.height).flat_map(corrected));
            let right = Cursor { at: task.values(feature, start), step: b.index(plan.panel * 4) };
            let tiles = Tiles::of_floats(frame.machine);
            let sums = accumulate(tiles, (left, &rows), (right, end - start), &sums, &mut []);
            sums.chunks(width).enumerate().for_each(|(row, sums)| keep(place(row), sums));
        });
    }
}
