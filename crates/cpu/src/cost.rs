//! The cost model: what tiles and algorithms take, in cycles, from shapes and the machine alone.

use netkiln_graph::{DType, Dim};
use netkiln_kernel::Machine;
use netkiln_plan::affine::{typical, upper};

use crate::bilinear::Scheme;
use crate::byte_pairs;
use crate::micro_kernel::{Form, MicroKernel};

pub const CACHE_LINE: usize = 64;

/// More rows than this in a tile gain nothing, and cost address registers.
const MAX_ROWS: usize = 12;

/// The most sets of accumulators that take turns along the depth.
const MAX_CHAINS: usize = 4;

/// A panel that is widened is worth about this many rows.
pub const WIDENED_ROWS: usize = 192;

/// Enough to cover a load's latency.
const MAX_ROWS_AHEAD: usize = 3;

/// The rows that a product is planned for. Where they have no bound, a call may bring many however
/// few are typical.
pub fn planned_rows(rows: &Dim) -> usize {
    typical(rows).max(if rows.is_unbounded() { 4 * MAX_ROWS } else { 1 })
}

/// `count` things cut into runs of at most `limit` that differ by at most one: `(size, runs)`,
/// longer first.
pub fn even_runs(count: usize, limit: usize) -> [(usize, usize); 2] {
    let runs = count.div_ceil(limit).max(1);
    let (short, longer) = (count / runs, count % runs);
    [(short + 1, longer), (short, runs - longer)]
}

/// The register tiles of a contraction.
#[derive(Clone, Copy)]
pub struct Tiles<'a> {
    pub machine: &'a Machine,
    pub micro_kernel: &'static MicroKernel,
}

impl Tiles<'_> {
    pub fn of_floats(machine: &Machine) -> Tiles<'_> {
        let mut rows = MicroKernel::matching(machine, DType::F32, DType::F32);
        Tiles { machine, micro_kernel: rows.next().expect("all have floats") }
    }

    /// Those of [listed](byte_pairs) steps, if `machine` has them.
    pub fn listed(machine: &Machine) -> Option<Tiles<'_>> {
        let mut rows = MicroKernel::matching(machine, DType::U8, DType::I8);
        rows.find(|row| row.form == Form::Listed)
            .map(|micro_kernel| Tiles { machine, micro_kernel })
    }

    /// With a right operand as wide as the left one, and a result in each lane.
    pub fn widened(self) -> Option<Self> {
        let left = self.micro_kernel.left;
        let rows =
            MicroKernel::matching(self.machine, left, left).filter(|row| row.form == Form::Lanes);
        let micro_kernel = rows.min_by(|a, b| a.slots.total_cmp(&b.slots))?;
        Some(Tiles { micro_kernel, ..self })
    }

    /// The rows that fit beside `vectors` of columns: the accumulators, the shorter side's
    /// operands, and one operand of the longer side.
    pub fn max_rows(self, vectors: usize) -> usize {
        let fits = |&rows: &usize| {
            let (left, right) = self.micro_kernel.operands(rows, vectors);
            // Listed steps hold a row's sums of 16 bits, and no operands.
            let held = if self.micro_kernel.form == Form::Listed { right } else { left.min(right) };
            left * right + held <= self.registers()
        };
        (1..=MAX_ROWS).rev().find(fits).unwrap_or(1)
    }

    /// For the sums, and the operands that are held.
    fn registers(self) -> usize {
        // A microcontroller's integers share a dozen registers with its addresses.
        if self.machine.is_micro() && !self.micro_kernel.left.is_float() {
            return 2;
        }
        let product = self.micro_kernel.left.is_float() && !self.machine.has_mul_add();
        self.machine.vector_registers - 1 - self.micro_kernel.temporaries() - usize::from(product)
    }

    /// How many of `left` operands early to load each one, beside `right` that are held. A core
    /// that runs in order would wait for it.
    pub fn loads_ahead(self, left: usize, right: usize) -> usize {
        let spare = self.registers().saturating_sub(left * right + right);
        if self.machine.tuning.loads_early { spare.min(left).min(MAX_ROWS_AHEAD) } else { 0 }
    }

    /// The fewest rows beside `vectors` that keep the units busy.
    pub fn busy_rows(self, vectors: usize) -> usize {
        let accumulators = |rows| {
            let (left, right) = self.micro_kernel.operands(rows, vectors);
            left * right
        };
        let maximum = self.max_rows(vectors);
        (1..maximum)
            .find(|&rows| accumulators(rows) >= self.machine.tuning.accumulators_in_flight)
            .unwrap_or(maximum)
    }

    /// How many sets of accumulators take turns along the depth, so that a small tile need not wait
    /// for its own sums.
    pub fn chains(self, rows: usize, vectors: usize) -> usize {
        let (left, right) = self.micro_kernel.operands(rows, vectors);
        let wanted =
            self.machine.tuning.accumulators_in_flight.min(self.registers() - left.min(right))
                / (left * right);
        // Narrow sums cannot be added to each other.
        if self.micro_kernel.is_fused && self.micro_kernel.form != Form::Narrow {
            1 << wanted.clamp(1, MAX_CHAINS).ilog2()
        } else {
            1
        }
    }

    /// One step of depth in one tile.
    fn step(self, rows: usize, vectors: usize) -> f64 {
        let (row, machine) = (self.micro_kernel, self.machine);
        let (left, right) = row.operands(rows, vectors);
        let shuffles = match row.form {
            Form::Matrices => (left + right) as f64,
            // Measured on Zen 3, where each row's operand holds the step up by this much.
            Form::Listed => 0.6 * left as f64,
            _ if row.right.size() < row.left.size() && row.form != Form::Widened => {
                (right / 2) as f64
            }
            _ => 0.0,
        };
        let latency = if row.is_fused {
            machine.tuning.accumulators_in_flight / self.chains(rows, vectors)
        } else {
            1
        };
        let loads = (rows + right) as f64 * machine.multiply_units() / machine.load_units();
        let updates = ((left * right) as f64 + shuffles).max(latency as f64).max(loads);
        // Loads are not free even when they hide, and the panel's come from further away than the
        // rows'.
        (updates + 0.03 * rows as f64 + 0.12 * right as f64) * row.slots / machine.multiply_units()
    }

    /// One step of depth over all the rows of one panel.
    pub fn panel(self, rows: usize, vectors: usize) -> f64 {
        let runs = even_runs(rows, self.max_rows(vectors));
        runs.iter().map(|&(size, count)| self.step(size, vectors) * count as f64).sum()
    }

    /// A whole product, with panels of `vectors`.
    pub fn cycles(self, [rows, columns, depth]: [usize; 3], vectors: usize) -> f64 {
        let needed = columns.div_ceil(self.machine.lanes);
        let whole = columns / (self.machine.lanes * vectors);
        let rest = needed - whole * vectors;
        let step = self.panel(rows, vectors) * whole as f64
            + if rest > 0 { self.panel(rows, rest) } else { 0.0 };
        let finish = match self.micro_kernel.form {
            Form::Lanes | Form::Listed | Form::Widened => 0.0,
            Form::Matrices => 2.0,
            Form::Halves | Form::Across => 4.0,
            Form::Narrow => 8.0,
        };
        let rearranging = finish * rows as f64 * needed as f64 / self.machine.multiply_units();
        step * depth.div_ceil(self.micro_kernel.depth()) as f64 + rearranging
    }

    /// The same, with the best of the widths.
    pub fn fewest_cycles(self, sizes @ [_, columns, _]: [usize; 3]) -> f64 {
        let widths = self.widths(&columns.into(), None).into_iter();
        widths.map(|vectors| self.cycles(sizes, vectors)).fold(f64::INFINITY, f64::min)
    }

    /// How much slower a panel is for being a part of a strip that ends inside a cache line. It
    /// then drags its neighbour through the cache, which cost a fifth on Zen 3.
    pub fn slowdown(self, vectors: usize, columns: usize, strip: usize) -> f64 {
        let width = vectors * self.machine.lanes;
        let is_whole_lines = (width * self.micro_kernel.group_bytes()).is_multiple_of(CACHE_LINE);
        if width >= strip.min(columns) || is_whole_lines { 1.0 } else { 1.2 }
    }

    /// What it takes to ready the right operand for `rows` in all.
    pub fn widening_cycles(self, [rows, columns, depth]: [usize; 3]) -> f64 {
        const CYCLES_PER_VECTOR: f64 = 3.0;
        let vectors = columns.div_ceil(self.machine.lanes) as f64
            * depth.div_ceil(self.micro_kernel.group) as f64;
        let times =
            if self.micro_kernel.form == Form::Widened { rows.div_ceil(WIDENED_ROWS) } else { 0 };
        CYCLES_PER_VECTOR * vectors * times as f64
    }

    /// The widths, in vectors, that a panel may have. Where the right operand comes in strips, a
    /// panel keeps within one: reading several at a time streams a quarter slower on Zen 3.
    pub fn widths(self, columns: &Dim, strip: Option<usize>) -> Vec<usize> {
        let (lanes, per_vector) = (self.machine.lanes, self.micro_kernel.operands(1, 1).1);
        // Columns left over at run time go one vector at a time, so narrow panels waste least.
        let widest = if self.machine.is_micro() {
            1
        } else if columns.as_const().is_some() {
            self.machine.vector_registers * 5 / 8 / per_vector
        } else {
            2
        };
        let is_listed = self.micro_kernel.form == Form::Listed;
        let widest = if is_listed { widest.min(byte_pairs::MAX_VECTORS) } else { widest };
        let suits = |width: usize, strip: usize| {
            strip.is_multiple_of(width) || (upper(columns)..strip).contains(&width)
        };
        let widths = 1..=widest.min(typical(columns).div_ceil(lanes));
        widths.filter(|vectors| strip.is_none_or(|strip| suits(vectors * lanes, strip))).collect()
    }
}

/// With fewer channels on either side, a convolution's transforms cost more than its products.
pub const MIN_CHANNELS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    /// 3×3, with stride one.
    Square,
    Line(Line),
}

/// A filter that is transformed along the width alone, where it has a stride or a dilation, and not
/// both.
#[derive(Clone, Copy, PartialEq)]
pub struct Line {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub rows: Rows,
}

/// The rows of a filter, which are further depth for each point.
#[derive(Clone, Copy, PartialEq)]
pub struct Rows {
    pub taps: usize,
    pub stride: usize,
}

impl Line {
    /// And its number of groups. With a stride, it is for the taps that are a stride apart.
    pub fn scheme(self, tile: usize) -> Option<(Scheme, usize)> {
        Scheme::for_filter(tile, self.taps.div_ceil(self.stride))
    }
}

/// A dense convolution that Winograd's algorithm can take. The sizes are of its result.
pub struct Convolution {
    pub filter: Filter,
    pub images: usize,
    pub height: usize,
    pub width: usize,
    pub inputs: usize,
    pub outputs: usize,
    /// The types of its input and of its filters.
    pub left: DType,
    pub right: DType,
    /// The share of its time that the direct algorithm takes, if it skips its input's zeros.
    pub sparse_share: Option<f64>,
}

/// For each point, `lines` products of `rows` by `depth` by `columns`.
struct Products {
    rows: usize,
    lines: usize,
    points: usize,
    depth: usize,
    columns: usize,
    /// What is transformed for each row and point.
    inputs: usize,
}

impl Convolution {
    /// Of the weights, taken directly (`None`) or transformed for a Winograd tile.
    pub fn weight_bytes(&self, tile: Option<usize>) -> usize {
        let (direct, transformed) = if self.right.is_float() { (4, 4) } else { (1, 2) };
        let Products { points, depth, columns, .. } = self.products(tile);
        points * depth * columns * if tile.is_some() { transformed } else { direct }
    }

    fn products(&self, tile: Option<usize>) -> Products {
        let Convolution { images, height, width, inputs, outputs, .. } = *self;
        let ((rows, lines), points, depth, phases) = match (self.filter, tile) {
            (Filter::Square, None) => ((width, height), 1, 9, 1),
            (Filter::Line(line), None) => ((width, height), 1, line.taps * line.rows.taps, 1),
            (Filter::Square, Some(tile)) => {
                ((width.div_ceil(tile), height.div_ceil(tile)), (tile + 2).pow(2), 1, 1)
            }
            (Filter::Line(line), Some(tile)) => {
                let (scheme, groups) = line.scheme(tile).expect("only such tiles are tried");
                let rows = width.div_ceil(tile * line.dilation) * line.dilation;
                (
                    (rows, height),
                    scheme.points(),
                    groups * line.stride * line.rows.taps,
                    line.stride * line.rows.stride,
                )
            }
        };
        let lines = lines.saturating_mul(images);
        // Transformed tiles lie evenly, so all of them are one run of rows.
        let (rows, lines) =
            if tile.is_some() { (rows.saturating_mul(lines), 1) } else { (rows, lines) };
        Products {
            rows,
            lines,
            points,
            depth: depth * inputs,
            columns: outputs,
            inputs: inputs * phases,
        }
    }

    pub fn cycles(&self, tile: Option<usize>, machine: &Machine) -> f64 {
        let (left, right) = match tile {
            Some(_) if self.right.is_integer() => (DType::I16, DType::I16),
            _ => (self.left, self.right),
        };
        let Products { rows, lines, points, depth, columns, inputs } = self.products(tile);
        let ways = MicroKernel::matching(machine, left, right).map(|micro_kernel| {
            Tiles { machine, micro_kernel }.fewest_cycles([rows, columns, depth])
        });
        // With no micro-kernel, a reduction takes about a cycle for each product.
        let each = ways.fold(rows as f64 * (columns * depth) as f64, f64::min);
        let arithmetic = each
            * lines as f64
            * points as f64
            * self.sparse_share.filter(|_| tile.is_none()).unwrap_or(1.0);
        let memory = self.weight_bytes(tile) as f64 / machine.tuning.memory_bytes;
        // Each point of each vector is transformed along each axis, stored, and loaded again.
        let vector_cycles = match self.filter {
            _ if tile.is_none() => 0.0,
            Filter::Square => 4.5,
            // Rows that several results read cannot be transformed block by block, in the cache.
            Filter::Line(line) if line.rows.taps > 1 => 8.0,
            Filter::Line(_) => 3.0,
        };
        let vectors = inputs.div_ceil(machine.lanes) + columns.div_ceil(machine.lanes);
        let transforms = rows as f64 * (points * vectors) as f64 * vector_cycles;
        // Prefetching hides most of the lesser behind the greater.
        arithmetic.max(memory) + 0.3 * arithmetic.min(memory) + transforms
    }
}

#[cfg(test)]
mod tests {
    use netkiln_kernel::{Architecture, Features, System};

    use super::*;

    #[test]
    fn runs_cover_the_count_evenly() {
        assert_eq!(even_runs(56, 6), [(6, 6), (5, 4)]);
        assert_eq!(even_runs(12, 6), [(7, 0), (6, 2)]);
    }

    #[test]
    fn tiles_fit_the_registers_and_the_shape() {
        let machine = Machine::new(Architecture::X86, Features::empty(), System::Linux);
        let micro_kernel = MicroKernel::matching(&machine, DType::F32, DType::F32).next().unwrap();
        let tiles = Tiles { machine: &machine, micro_kernel };
        assert_eq!([2, 3, 4].map(|vectors| tiles.max_rows(vectors)), [6, 4, 3]);
        let best = |rows, columns: usize| {
            let cycles = |&vectors: &usize| tiles.cycles([rows, columns, 64], vectors) as usize;
            tiles.widths(&columns.into(), None).into_iter().min_by_key(cycles).unwrap()
        };
        assert_eq!([best(600, 256), best(600, 24), best(1, 256)], [2, 3, 8]);
        assert_eq!([tiles.chains(1, 2), tiles.chains(2, 2), tiles.chains(6, 2)], [4, 2, 1]);
        assert_eq!(tiles.widths(&256.into(), Some(64)), [1, 2, 4, 8]);
        assert_eq!(tiles.widths(&24.into(), Some(32)), [1, 2, 3]);
    }
}
