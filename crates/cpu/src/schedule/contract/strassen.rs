//! Strassen's algorithm in Winograd's form, which takes seven products of halves for eight.
//!
//! The halves of the rows are neighbouring rows, and those of the columns are neighbouring panels.
//! The sums of a block's rows are formed once. Those of the weights are formed by the first tile
//! that needs them, while its adders are idle, so the library holds no more weights than ever.
//!
//! Integers go in pairs of 16 bits, so that a *step* of depth has four bytes as for floats. Their
//! sums wrap, and the results are exact.

use netkiln_kernel::{Element, Type, Val};
use netkiln_plan::affine::upper;

use super::block::Block;
use super::widen;
use crate::cost::{CACHE_LINE, Tiles};
use crate::emit::{Body, Frame, Lanes, Point, strands};
use crate::micro_kernel::MicroKernel;
use crate::schedule::in_strips;
use crate::schedule::loops::{Span, Walk};
use crate::schedule::tile::{Ahead, Cursor, UNROLL, accumulate, keep, splats, update, vectors_of};
use crate::shortcut::Recursion;

const PRODUCTS: usize = 7;

/// Rows that are added together take on each other's rounding errors, and NaNs. So a block goes the
/// plain way unless each row is finite, and has at least this share of its group's magnitude.
const MIN_SHARE: f64 = 1.0 / 128.0;
const MAX_MAGNITUDE: f64 = 1e30;

/// The left operand of each product, from the quarters in the order of rows.
fn left_operands([a, b, c, d]: [Val; 4]) -> [Val; PRODUCTS] {
    let lower = c + d;
    let mixed = lower - a;
    [a, b, b - mixed, a - c, lower, mixed, d]
}

/// The right operand of each product, as one of these less another. `last` is that of the product
/// before.
fn right_operands<T: Copy>([a, b, c, d]: [T; 4], last: T, zero: T) -> [[T; 2]; PRODUCTS] {
    [[a, zero], [c, zero], [d, zero], [d, b], [b, a], [d, last], [last, c]]
}

/// The quarters that the first of those are.
const UNSUMMED: [usize; 3] = [0, 2, 3];

/// The quarters of the result.
fn quarters(m: [Val; PRODUCTS]) -> [Val; 4] {
    let shared = m[0] + m[5];
    let lower = shared + m[3];
    [m[0] + m[1], shared + m[4] + m[2], lower - m[6], lower + m[4]]
}

/// With sizes and places in scratch memory in bytes.
pub struct Strassen {
    pub recursion: Recursion,
    /// What each side is cut into. That many neighbouring rows are a *group*.
    parts: usize,
    /// It takes operands that are as wide on both sides.
    micro_kernel: &'static MicroKernel,
    /// In steps.
    depth: usize,
    strip: usize,
    /// Of a tile.
    height: usize,
    vectors: usize,
    panel: usize,
    /// The left operands come first, as `[product, group, depth]`, with these pitches.
    plane: usize,
    line: usize,
    /// For two levels, the outer level's left operands for one group, as `[product, row, depth]`.
    outer_left: usize,
    half_line: usize,
    /// Two rows, if their depth is not one run.
    gathered: usize,
    /// The panels of a width, if the weights are bytes.
    widened: usize,
    outer_right: usize,
    inner_right: usize,
    zeros: usize,
    /// The results of each level's products, as `[product, group, ..]`.
    inner_products: usize,
    outer_products: usize,
    slot: usize,
    /// Of one group.
    results: usize,
    pub scratch_bytes: usize,
}

/// An odd number of cache lines, so that rows this far apart fall in different sets of a cache.
fn spread_out(bytes: usize) -> usize {
    (bytes.div_ceil(CACHE_LINE) | 1) * CACHE_LINE
}

/// The tiles of a block.
#[derive(Clone, Copy)]
struct Tiling<'b> {
    count: Val<'b>,
    /// The groups in tiles of the full height, which come first. The others are one shorter.
    tall: Val<'b>,
    /// In all. They may pass the block's own, and then repeat its last row.
    groups: Val<'b>,
}

impl Strassen {
    /// For blocks of at most `rows`, and weights in strips of `strip` columns.
    pub fn new(
        recursion: Recursion,
        (tiles, vectors): (Tiles, usize),
        [rows, strip, depth]: [usize; 3],
    ) -> Strassen {
        let tiles = tiles.widened().expect("there is a recursion");
        let (micro_kernel, depth) = (tiles.micro_kernel, depth / tiles.micro_kernel.depth());
        let (parts, height) = (1 << recursion.levels, tiles.max_rows(vectors));
        let (panel, groups) =
            (vectors * tiles.machine.vector_bytes(), rows.div_ceil(parts).next_multiple_of(height));
        let line = (depth / parts * 4).next_multiple_of(CACHE_LINE);
        let line = if line.is_multiple_of(1024) { spread_out(line) } else { line };
        let (plane, half_line, slot) =
            (spread_out(groups * line), spread_out(depth * 2), spread_out(groups * panel));
        let (mut end, outer) = (0, recursion.levels as usize - 1);
        let mut place = |bytes: usize| {
            let start = end;
            end += bytes.next_multiple_of(CACHE_LINE);
            start
        };
        place(PRODUCTS.pow(recursion.levels) * plane);
        Strassen {
            outer_left: place(outer * PRODUCTS * 2 * half_line),
            gathered: place(4 * half_line + 2 * CACHE_LINE),
            widened: place(if micro_kernel.left.is_float() { 0 } else { parts * depth * panel }),
            outer_right: place(outer * depth * panel),
            inner_right: place(depth / parts * panel),
            zeros: place(panel),
            inner_products: place(PRODUCTS * slot),
            outer_products: place(outer * PRODUCTS * (4 * slot + CACHE_LINE)),
            results: place(parts * parts * panel),
            scratch_bytes: end,
            recursion,
            micro_kernel,
            parts,
            depth,
            strip,
            height,
            vectors,
            panel,
            plane,
            line,
            half_line,
            slot,
        }
    }

    /// The columns that are computed together.
    pub fn width(&self) -> usize {
        self.parts * self.panel / 4
    }

    fn tiling<'b>(&self, block: &Block<'_, 'b>) -> Tiling<'b> {
        let groups = block.count().div_ceil(self.parts);
        let count = groups.div_ceil(self.height);
        let short = (count * self.height - groups).min(count - 1);
        Tiling { count, tall: (count - short) * self.height, groups: count * self.height - short }
    }

    /// Forms the left operands, and gives whether the block may use them.
    pub fn prepare<'b>(&self, block: &Block<'_, 'b>) -> Val<'b> {
        let (b, count) = (block.frame.b, block.count());
        let all = || {
            b.fold((0, self.tiling(block).groups, 1), &[b.int(Type::Bool, 1)], |group, holds| {
                vec![holds[0] & self.prepare_group(block, group)]
            })
        };
        b.branch(count.ge(self.recursion.fewest_rows), all, || vec![b.int(Type::Bool, 0)])[0]
    }

    fn prepare_group<'b>(&self, block: &Block<'_, 'b>, group: Val<'b>) -> Val<'b> {
        let (frame, b, scratch) = (block.frame, block.frame.b, block.scratch);
        let (pairs, operands) = (self.parts / 2, scratch + group * self.line);
        let start = [0.0, f64::INFINITY].map(|magnitude| b.float(Type::VF32, magnitude));
        let measures = self.micro_kernel.left.is_float();
        let end = b.fold((0, pairs, 1), if measures { &start } else { &[] }, |pair, magnitudes| {
            let rows = [0, 1].map(|half| {
                let number = (group * self.parts + half * pairs + pair).min(block.count() - 1);
                self.dense_row(block, number, half)
            });
            let to = match pairs {
                1 => (operands, self.plane),
                _ => (scratch + self.outer_left + pair * self.half_line, 2 * self.half_line),
            };
            let own = self.spread(frame, rows, self.depth / 2, to, measures);
            if !measures {
                return magnitudes;
            }
            let [upper, lower] = [0, 1].map(|row| own[row].across_lanes(|x, y| x + y));
            vec![magnitudes[0] + upper + lower, magnitudes[1].min(upper).min(lower)]
        });
        b.each((0, PRODUCTS * (pairs - 1), 1), |product| {
            let upper = scratch + self.outer_left + product * (2 * self.half_line);
            let to = (operands + product * (PRODUCTS * self.plane), self.plane);
            self.spread(frame, [upper, upper + self.half_line], self.depth / 4, to, false);
        });
        let [total, least] = end[..] else { return b.int(Type::Bool, 1) };
        let (total, least) = (total.first_lane(), least.first_lane());
        total.lt(MAX_MAGNITUDE) & (total * MIN_SHARE).le(least)
    }

    /// Forms the left operands of two rows of `2 * half` steps, from `to` on and `pitch` apart. If
    /// it `measures`, it gives each row's sums of magnitudes.
    fn spread<'b>(
        &self,
        frame: &Frame<'b>,
        rows: [Val<'b>; 2],
        half: usize,
        (to, pitch): (Val<'b>, usize),
        measures: bool,
    ) -> Vec<Val<'b>> {
        let start = vec![frame.b.int(Type::VF32, 0); if measures { 2 } else { 0 }];
        along(frame, half, &start, &|at, count, magnitudes| {
            let quarters: [Val; 4] = std::array::from_fn(|index| {
                self.load_left(rows[index / 2] + at + index % 2 * half * 4, count)
            });
            for (product, operand) in left_operands(quarters).into_iter().enumerate() {
                keep(to + at + product * pitch, &[operand]);
            }
            let grown = |(&sum, row): (&Val<'b>, &[Val<'b>])| sum + (row[0].abs() + row[1].abs());
            magnitudes.iter().zip(quarters.chunks(2)).map(grown).collect()
        })
    }

    /// A vector of steps, or its first `count`.
    fn load_left<'b>(&self, address: Val<'b>, count: Option<Val<'b>>) -> Val<'b> {
        let (b, ty) = (address.builder, self.micro_kernel.operand_type());
        b.load_vector(if ty.is_float() { Element::F32 } else { Element::I32 }, address, count)
            .reinterpret(ty)
    }

    fn load_sums<'b>(&self, address: Val<'b>) -> Val<'b> {
        vectors_of(self.micro_kernel.sums(), address, 1).next().expect("there is one")
    }

    /// The address of a row whose whole depth lies side by side. It is the first or the second
    /// `half` that is in use.
    fn dense_row<'b>(&self, block: &Block<'_, 'b>, number: Val<'b>, half: usize) -> Val<'b> {
        let (frame, product, row) = (block.frame, &block.schedule.product, block.row(number));
        let [_, .., (run, _)] = &product.depth[..] else {
            return frame.address(&product.left, &row.at);
        };
        let copy = block.scratch + self.gathered + half * (2 * self.half_line + CACHE_LINE);
        block.fold_runs(&row, &[], &|number, from, none| {
            let steps = upper(run) / self.micro_kernel.depth();
            along(frame, steps, &[], &|at, count, none| {
                keep(copy + number * (steps * 4) + at, &[self.load_left(from + at, count)]);
                none
            });
            none
        });
        copy
    }

    /// Takes the whole widths among `columns`.
    pub fn emit<'b>(&self, block: &Block<'_, 'b>, columns: Span<'b>) {
        let (frame, b, scratch) = (block.frame, block.frame.b, block.scratch);
        let (product, axis) = (&block.schedule.product, block.schedule.shape.len() - 1);
        let (right, group_bytes) = (&product.right, product.micro_kernel.group_bytes());
        let (corner, tiling) = (block.row(b.index(0)), self.tiling(block));
        keep(scratch + self.zeros, &vec![b.int(Type::VF32, 0); self.vectors]);
        // The next width's weights are prefetched evenly over all the tiles but each first.
        let passes = PRODUCTS.pow(self.recursion.levels);
        let step_bytes = self.width() * self.micro_kernel.depth() * right.dtype.size();
        let bytes = (UNROLL * self.parts * step_bytes).div_ceil(passes);
        let step = b.index(bytes).div_ceil((tiling.count - 1).max(1)).min(self.panel);
        b.each((columns.start, columns.end, self.width()), |column| {
            let panel = |number: usize| {
                let point = corner.with(axis, column + number * self.panel / 4);
                let at = in_strips(frame, right, &point, (self.strip, self.panel / 4), group_bytes);
                let packed = Cursor { at, step: b.index(self.strip * group_bytes) };
                let to = scratch + self.widened + number * self.depth * self.panel;
                if right.dtype.is_float() {
                    packed
                } else {
                    widen(frame, product, (packed, self.vectors), to)
                }
            };
            let panels = Vec::from_iter((0..self.parts).map(panel));
            let at = frame.address(right, &corner.with(axis, column + self.width()).at);
            let ahead = Cursor { at, step };
            match panels[..] {
                [first, second] => {
                    let quarters = halves([first, second], self.depth / 2);
                    let right = right_operands(quarters, self.own(block), self.zero(block));
                    self.inner(
                        block,
                        tiling,
                        scratch,
                        right.map(|[x, y]| [x, y, self.own(block)]),
                        ahead,
                    );
                }
                _ => self.outer(block, tiling, &panels, ahead),
            }
            self.finish(block, column);
        });
    }

    /// The seven products of the outer of two levels.
    fn outer<'b>(
        &self,
        block: &Block<'_, 'b>,
        tiling: Tiling<'b>,
        panels: &[Cursor<'b>],
        ahead: Cursor<'b>,
    ) {
        let (b, scratch, half) = (block.frame.b, block.scratch, self.depth / 2);
        let own = [0, 1].map(|panel| Cursor {
            at: scratch + self.outer_right + panel * half * self.panel,
            step: b.index(self.panel),
        });
        let tables = [0, 1].map(|panel| {
            let quarters = halves([panels[panel], panels[2 + panel]], half);
            Table::new(right_operands(quarters, own[panel], self.zero(block)))
        });
        b.fold((0, PRODUCTS, 1), &[ahead.at], |product, carried| {
            let [[x, y], [next_x, next_y]] = [0, 1].map(|panel| tables[panel].read(product));
            let [x, y, sum] =
                [[x, next_x], [y, next_y], own].map(|panels| halves(panels, half / 2));
            // The inner products that take a quarter as it is form it, which leaves only one.
            b.fold((0, half / 2, 1), &[x[1].at, y[1].at, sum[1].at], |_, at| {
                self.subtract(&at);
                vec![at[0] + x[1].step, at[1] + y[1].step, at[2] + self.panel]
            });
            let inner = right_operands(sum, self.own(block), self.zero(block));
            let mut right = inner.map(|[x, y]| [x, y, self.own(block)]);
            for (right, quarter) in right.iter_mut().zip(UNSUMMED) {
                *right = [x[quarter], y[quarter], sum[quarter]];
            }
            let left = scratch + product * (PRODUCTS * self.plane);
            let next = self.inner(block, tiling, left, right, Cursor { at: carried[0], ..ahead });
            let to = scratch + self.outer_products + product * (4 * self.slot + CACHE_LINE);
            b.each((0, tiling.groups, 1), |group| {
                let from = scratch + self.inner_products + group * self.panel;
                self.collect(
                    (from, self.slot),
                    to + group * (4 * self.panel),
                    [2 * self.panel, self.panel],
                );
            });
            vec![next]
        });
    }

    /// One step of a panel: what is at the first address less what is at the second, which is also
    /// stored at the third.
    fn subtract<'b>(&self, at: &[Val<'b>]) -> Vec<Val<'b>> {
        let [x, y] =
            [0, 1].map(|side| vectors_of(self.micro_kernel.operand_type(), at[side], self.vectors));
        let pairs = x.zip(y);
        let differences = Vec::from_iter(pairs.map(|(x, y)| x - y));
        keep(at[2], &differences);
        differences
    }

    /// Where the inner level forms a right operand.
    fn own<'b>(&self, block: &Block<'_, 'b>) -> Cursor<'b> {
        Cursor { at: block.scratch + self.inner_right, step: block.frame.b.index(self.panel) }
    }

    fn zero<'b>(&self, block: &Block<'_, 'b>) -> Cursor<'b> {
        Cursor { at: block.scratch + self.zeros, step: block.frame.b.index(0) }
    }

    /// Seven products. The right operand of each is one panel less another, and is kept in a third.
    /// Gives where prefetching has got to.
    fn inner<'b>(
        &self,
        block: &Block<'_, 'b>,
        tiling: Tiling<'b>,
        left: Val<'b>,
        right: [[Cursor<'b>; 3]; PRODUCTS],
        ahead: Cursor<'b>,
    ) -> Val<'b> {
        let (frame, b, scratch) = (block.frame, block.frame.b, block.scratch);
        let (tiles, depth) = (
            Tiles { machine: frame.machine, micro_kernel: self.micro_kernel },
            self.depth / self.parts,
        );
        let table = Table::new(right);
        let rows = Vec::from_iter((0..self.height).map(|row| b.index(row * self.line)));
        let zeros = vec![b.int(self.micro_kernel.sums(), 0); self.height * self.vectors];
        let outgrows_cache = self.outer_left > frame.machine.tuning.l2_bytes / 2;
        let end = b.fold((0, PRODUCTS, 1), &[ahead.at], |product, carried| {
            let (left, to) =
                (left + product * self.plane, scratch + self.inner_products + product * self.slot);
            let [x, y, kept] = table.read(product);
            let own = Cursor { step: b.index(self.panel), ..kept };
            let start = [&[x.at, y.at, own.at, left][..], &zeros].concat();
            let first = b.fold((0, depth, 1), &start, |_, mut carried| {
                let (at, sums) = carried.split_at_mut(4);
                update(tiles, splats(tiles, at[3], &rows), self.subtract(at).into_iter(), sums);
                let steps = [x.step, y.step, own.step, b.index(4)];
                at.iter_mut().zip(steps).for_each(|(at, step)| *at = *at + step);
                carried
            });
            keep(to, &first[4..]);
            let tile = |group: Val<'b>, height: usize, carried: Vec<Val<'b>>| {
                let left = Cursor { at: left + group * self.line, step: b.index(4) };
                let bytes = height * 4 * UNROLL;
                let next = Cursor { at: left.at + height * self.line, step: b.index(bytes) };
                let mut ahead =
                    vec![Ahead { cursor: Cursor { at: carried[0], ..ahead }, bytes: self.panel }];
                ahead.extend(outgrows_cache.then_some(Ahead { cursor: next, bytes }));
                let (left, zeros) = ((left, &rows[..height]), &zeros[..height * self.vectors]);
                let sums = accumulate(tiles, left, (own, b.index(depth)), zeros, &mut ahead);
                keep(to + group * self.panel, &sums);
                vec![ahead[0].cursor.at]
            };
            let (tall, short) = (self.height, self.height - 1);
            let carried =
                b.fold((tall, tiling.tall, tall), &carried, |at, carried| tile(at, tall, carried));
            b.fold((tiling.tall, tiling.groups, short), &carried, |at, carried| {
                tile(at, short, carried)
            })
        });
        end[0]
    }

    /// Adds up a panel's width of seven products that are `slot` apart. The quarters go from `to`
    /// on, with these pitches for the rows and for the columns.
    fn collect<'b>(&self, (from, slot): (Val<'b>, usize), to: Val<'b>, pitches: [usize; 2]) {
        for at in (0..self.panel).step_by(self.panel / self.vectors) {
            let load = |product: usize| self.load_sums(from + product * slot + at);
            for (index, sum) in quarters(std::array::from_fn(load)).into_iter().enumerate() {
                keep(to + index / 2 * pitches[0] + index % 2 * pitches[1] + at, &[sum]);
            }
        }
    }

    /// Takes the results of the width at `column` through the kernel's formula.
    fn finish<'b>(&self, block: &Block<'_, 'b>, column: Val<'b>) {
        let (frame, b, scratch) = (block.frame, block.frame.b, block.scratch);
        let (results, pitch) = (scratch + self.results, self.parts * self.panel);
        let (body, axis) =
            (Body::new(frame, &block.schedule.formula), block.schedule.shape.len() - 1);
        let count = self.parts * self.vectors;
        let together = (1..=strands(frame.machine)).rfind(|size| count.is_multiple_of(*size));
        let together = together.unwrap_or(1);
        b.each((0, block.count().div_ceil(self.parts), 1), |group| {
            if self.parts == 2 {
                let from = scratch + self.inner_products + group * self.panel;
                self.collect((from, self.slot), results, [pitch, self.panel]);
            } else {
                for cell in 0..4 {
                    let from = scratch + self.outer_products + (group * 4 + cell) * self.panel;
                    let to = results + cell / 2 * pitch + cell % 2 * self.panel;
                    self.collect(
                        (from, 4 * self.slot + CACHE_LINE),
                        to,
                        [2 * pitch, 2 * self.panel],
                    );
                }
            }
            let first = group * self.parts;
            b.each((0, (block.count() - first).min(self.parts), 1), |row| {
                let point =
                    Point { lanes: Some(Lanes { axis, count: None }), ..block.row(first + row) };
                b.each((0, self.width(), together * frame.lanes()), |start| {
                    frame.in_strands(&Vec::from_iter(0..together), |&vector| {
                        let at = start + vector * frame.lanes();
                        let result = self.load_sums(results + row * pitch + at * 4);
                        body.store(&point.with(axis, column + at), Some(result));
                    });
                });
            });
        });
    }
}

/// The quarters of two panels of `2 * half` depths.
fn halves([first, second]: [Cursor; 2], half: usize) -> [Cursor; 4] {
    let lower = [first, second].map(|panel| Cursor { at: panel.at + panel.step * half, ..panel });
    [first, second, lower[0], lower[1]]
}

/// Some cursors for each product, on the stack, so that one loop can take all the products.
struct Table<'b, const N: usize>(Val<'b>);

impl<'b, const N: usize> Table<'b, N> {
    fn new(rows: [[Cursor<'b>; N]; PRODUCTS]) -> Self {
        let b = rows[0][0].at.builder;
        let table = b.stack(PRODUCTS * N * 16);
        let words = rows.into_iter().flatten().flat_map(|cursor| [cursor.at, cursor.step]);
        words
            .enumerate()
            .for_each(|(index, word)| b.store(Element::Index, table + index * 8, word));
        Table(table)
    }

    fn read(&self, product: Val<'b>) -> [Cursor<'b>; N] {
        let row = self.0 + product * (N * 16);
        let word = |index: usize| row.builder.load(Element::Index, row + index * 8);
        std::array::from_fn(|index| Cursor { at: word(2 * index), step: word(2 * index + 1) })
    }
}

/// Visits `length` steps a vector at a time, by its offset in bytes and its count of lanes.
fn along<'b>(
    frame: &Frame<'b>,
    length: usize,
    carried: &[Val<'b>],
    body: &dyn Fn(Val<'b>, Option<Val<'b>>, Vec<Val<'b>>) -> Vec<Val<'b>>,
) -> Vec<Val<'b>> {
    let length = &length.into();
    let walk = Walk { axis: 0, extent: length, vectors: true, unroll: 1 };
    let all = (&Point::scalar(vec![frame.b.index(0)]), Span::whole(frame, length));
    walk.fold(frame, all, carried, &|points, carried| {
        body(points[0].at[0] * 4, points[0].count(), carried)
    })
}
