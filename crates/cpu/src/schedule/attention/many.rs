//! Attention for a block of queries, one in each lane. Both products broadcast the elements of keys
//! and values, and the softmax needs nothing across lanes.

use netkiln_kernel::{Element, Type, Val, math};
use netkiln_plan::View;

use super::task::{LOWEST, Shape, Task};
use crate::cost::even_runs;
use crate::schedule::loops::Span;

/// The rows of a tile: keys in the first product, and features in the second.
const HEIGHT: usize = 6;
/// The keys in a block.
const KEYS: usize = 16 * HEIGHT;
/// The most lanes in a vector. A head's features are filled up to a multiple of this.
const MAX_LANES: usize = 16;

/// Scratch memory, in bytes. A *line* has an f32 for each query.
struct Layout {
    line: usize,
    /// From a key or a value to the next, once they are f32.
    pitch: usize,
    values: usize,
    /// A line for each key.
    scores: usize,
    /// Each head has a line for each feature of its queries, then of its sums, and then the lines
    /// of its greatest scores, its sums of shares and its latest corrections.
    heads: usize,
    features: usize,
}

impl Layout {
    fn new(shape: Shape) -> Layout {
        let (line, features) = (shape.queries * 4, shape.size.next_multiple_of(MAX_LANES));
        // An odd number of cache lines spreads the rows over the cache's sets.
        let pitch = (features | MAX_LANES) * 4;
        let (values, scores) = (KEYS * pitch, 2 * KEYS * pitch);
        Layout { line, pitch, values, scores, heads: scores + KEYS * line, features }
    }

    fn head_bytes(&self) -> usize {
        (2 * self.features + 3) * self.line
    }
}

pub fn scratch_bytes(shape: Shape) -> usize {
    Layout::new(shape).heads + shape.heads * Layout::new(shape).head_bytes()
}

/// The lines of one head.
struct Head<'a, 'b> {
    task: &'a Task<'a, 'b>,
    layout: &'a Layout,
    queries: Val<'b>,
    sums: Val<'b>,
    greatest: Val<'b>,
    total: Val<'b>,
    correction: Val<'b>,
}

pub fn attend<'b>(task: &Task<'_, 'b>, block: Span<'b>) {
    let (b, work, layout) = (task.frame.b, task.work, &Layout::new(task.shape));
    let each_head = |body: &dyn Fn(Val<'b>, Head<'_, 'b>)| {
        b.each((0, task.shape.heads, 1), |head| {
            let queries = task.scratch + layout.heads + head * layout.head_bytes();
            let [sums, greatest] =
                [1, 2].map(|parts| queries + parts * layout.features * layout.line);
            let (total, correction) = (greatest + layout.line, greatest + 2 * layout.line);
            body(head, Head { task, layout, queries, sums, greatest, total, correction })
        })
    };
    each_head(&|number, head| head.begin(number, block));
    let end = task.past + block.end;
    b.each((task.first_key(block.start), end, KEYS), |start| {
        let keys = Span { start, end: (start + KEYS).min(end) };
        widen(task, layout, &work.keys, keys, task.scratch);
        widen(task, layout, &work.values, keys, task.scratch + layout.values);
        each_head(&|_, head| {
            head.score(keys.end - start);
            head.hide(block, keys);
            head.softmax(keys.end - start);
            head.add_values(keys.end - start);
        });
    });
    each_head(&|number, head| {
        b.each((block.start, block.end, 1), |query| {
            let lane = (query - block.start) * 4;
            let total = b.load_splat(Element::F32, head.total + lane);
            task.finish(query, number, |first| {
                b.load_strided(
                    Element::F32,
                    head.sums + lane + first * layout.line,
                    b.index(layout.line),
                ) / total
            });
        })
    });
}

/// Copies rows as f32, repeating the last up to a whole tile.
fn widen<'b>(task: &Task<'_, 'b>, layout: &Layout, view: &View, keys: Span<'b>, to: Val<'b>) {
    task.frame.b.each((0, (keys.end - keys.start).div_ceil(HEIGHT) * HEIGHT, 1), |key| {
        let row = task.row(view, (keys.start + key).min(keys.end - 1));
        for features in task.features() {
            task.keep(to + key * layout.pitch + features.first * 4, task.load(view, row, features));
        }
    });
}

impl<'b> Head<'_, 'b> {
    /// The offsets of a line's vectors.
    fn vectors(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        (0..self.layout.line).step_by(self.task.frame.machine.vector_bytes())
    }

    fn scores(&self, key: Val<'b>) -> Val<'b> {
        self.task.scratch + self.layout.scores + key * self.layout.line
    }

    /// Lanes past the block's end repeat its last query.
    fn begin(&self, number: Val<'b>, block: Span<'b>) {
        let (task, b, line) = (self.task, self.task.frame.b, self.layout.line);
        b.each((0, task.shape.queries, 1), |lane| {
            let given = task.query((block.start + lane).min(block.end - 1), number);
            b.each((0, task.shape.size, 1), |feature| {
                let scaled =
                    b.load(Element::F32, given + feature * 4) * f64::from(task.work.op.scale);
                b.store(Element::F32, self.queries + lane * 4 + feature * line, scaled);
            });
        });
        let fill = |line: Val<'b>, value| {
            self.vectors().for_each(|at| task.keep(line + at, b.float(Type::VF32, value)))
        };
        b.each((0, self.layout.features, 1), |feature| fill(self.sums + feature * line, 0.0));
        fill(self.greatest, LOWEST);
        fill(self.total, 0.0);
    }

    /// Adds to the lines of a tile, for each of `steps`, one of `lines` times an element for each.
    /// Those begin at `elements`, and are `strides` apart by the tile's line and by the step.
    fn multiply(
        &self,
        sums: &[Val<'b>],
        (lines, steps): (Val<'b>, Val<'b>),
        (elements, strides): (Val<'b>, [usize; 2]),
    ) -> Vec<Val<'b>> {
        let (task, b) = (self.task, self.task.frame.b);
        let mut carried =
            b.fold((0, steps, 1), &[&[lines, elements], sums].concat(), |_, mut carried| {
                let (line, elements) = (carried[0], carried[1]);
                let held: Vec<Val> = self.vectors().map(|at| task.vector(line + at)).collect();
                for (row, sums) in carried[2..].chunks_mut(held.len()).enumerate() {
                    let element = b.load_splat(Element::F32, elements + row * strides[0]);
                    sums.iter_mut()
                        .zip(&held)
                        .for_each(|(sum, &x)| *sum = element.mul_add(x, *sum));
                }
                (carried[0], carried[1]) = (line + self.layout.line, elements + strides[1]);
                carried
            });
        carried.split_off(2)
    }

    /// The vectors of `height` lines from `first`.
    fn tile(&self, first: Val<'b>, height: usize) -> Vec<Val<'b>> {
        let line = |row: usize| self.vectors().map(move |at| first + (row * self.layout.line + at));
        (0..height).flat_map(line).collect()
    }

    fn score(&self, count: Val<'b>) {
        let (task, b, pitch) = (self.task, self.task.frame.b, self.layout.pitch);
        b.each((0, count, HEIGHT), |key| {
            let places = self.tile(self.scores(key), HEIGHT);
            let (zeros, size) =
                (vec![b.int(Type::VF32, 0); places.len()], b.index(task.shape.size));
            let scores = self.multiply(
                &zeros,
                (self.queries, size),
                (task.scratch + key * pitch, [pitch, 4]),
            );
            places.into_iter().zip(scores).for_each(|(at, score)| task.keep(at, score));
        });
    }

    /// Hides from each query the keys that come after it, and those before its window.
    fn hide(&self, block: Span<'b>, keys: Span<'b>) {
        let (task, b) = (self.task, self.task.frame.b);
        let position = task.past + block.start;
        let among = |start: Val<'b>,
                     end: Val<'b>,
                     ahead: i64,
                     is_hidden: fn(Val<'b>, Val<'b>) -> Val<'b>| {
            b.each((start, end, 1), |key| {
                let edge = (key - position + ahead).to(Type::I32).splat();
                for at in self.vectors() {
                    let (lanes, at) =
                        (task.frame.lane_numbers() + at / 4, self.scores(key - keys.start) + at);
                    task.keep(
                        at,
                        is_hidden(lanes, edge)
                            .select(b.float(Type::VF32, f64::NEG_INFINITY), task.vector(at)),
                    );
                }
            })
        };
        among(keys.start.max(position + 1), keys.end, 0, Val::lt);
        if let Some(window) = task.work.op.window {
            among(keys.start, keys.end.min(task.first_key(block.end - 1)), window.into(), Val::ge);
        }
    }

    fn softmax(&self, count: Val<'b>) {
        let (task, b) = (self.task, self.task.frame.b);
        let line =
            |at: Val<'b>| Vec::from_iter(self.vectors().map(|offset| task.vector(at + offset)));
        let before = line(self.greatest);
        let greatest = b.fold((0, count, 1), &before, |key, greatest| {
            line(self.scores(key))
                .into_iter()
                .zip(greatest)
                .map(|(score, greatest)| score.max(greatest))
                .collect()
        });
        let totals =
            b.fold((0, count, 1), &vec![b.int(Type::VF32, 0); before.len()], |key, mut totals| {
                for ((at, total), &greatest) in self.vectors().zip(&mut totals).zip(&greatest) {
                    let share =
                        math::exp_nonpositive(task.vector(self.scores(key) + at) - greatest);
                    task.keep(self.scores(key) + at, share);
                    *total = *total + share;
                }
                totals
            });
        for (index, at) in self.vectors().enumerate() {
            let correction = math::exp_nonpositive(before[index] - greatest[index]);
            task.keep(
                self.total + at,
                task.vector(self.total + at).mul_add(correction, totals[index]),
            );
            task.keep(self.greatest + at, greatest[index]);
            task.keep(self.correction + at, correction);
        }
    }

    fn add_values(&self, count: Val<'b>) {
        let (task, b, layout) = (self.task, self.task.frame.b, self.layout);
        let mut first = 0;
        for (height, tiles) in even_runs(task.shape.size, HEIGHT) {
            b.each((first, first + height * tiles, height), |feature| {
                let places = self.tile(self.sums + feature * layout.line, height);
                let corrected = |(&at, offset): (&Val<'b>, usize)| {
                    task.vector(at) * task.vector(self.correction + offset)
                };
                let sums: Vec<Val> =
                    places.iter().zip(self.vectors().cycle()).map(corrected).collect();
                let values = (task.scratch + layout.values + feature * 4, [4, layout.pitch]);
                let sums = self.multiply(&sums, (self.scores(b.index(0)), count), values);
                places.into_iter().zip(sums).for_each(|(at, sum)| task.keep(at, sum));
            });
            first += height * tiles;
        }
    }
}
