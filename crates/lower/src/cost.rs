//! The cost model: what tiles and algorithms take, in cycles, from shapes and the machine alone.

use netkiln_graph::Dim;
use netkiln_kernel::Machine;

use crate::plan::affine::most;

pub const CACHE_LINE: usize = 64;

/// How many times as fast as floats 16-bit pairs multiply.
const INTEGER_SPEED: f64 = 1.55;

/// More rows than this in a tile gain nothing, and cost address registers.
const MOST_ROWS: usize = 12;

/// Enough to cover a load's latency.
const MOST_ROWS_AHEAD: usize = 3;

/// `count` things cut into runs of at most `limit` that differ by at most one: `(size, runs)`, longer first.
pub fn even_runs(count: usize, limit: usize) -> [(usize, usize); 2] {
    let runs = count.div_ceil(limit).max(1);
    let (short, longer) = (count / runs, count % runs);
    [(short + 1, longer), (short, runs - longer)]
}

/// The register tiles of a contraction.
#[derive(Clone, Copy)]
pub struct Tiles<'a> {
    pub machine: &'a Machine,
    pub integer: bool,
}

impl Tiles<'_> {
    /// The rows that fit beside `vectors` columns of vectors: the accumulators, the shorter side's operands, one
    /// operand of the longer side, and for integers one product.
    pub fn most_rows(self, vectors: usize) -> usize {
        (1..=MOST_ROWS).rev().find(|&rows| rows * vectors + rows.min(vectors) <= self.registers()).unwrap_or(1)
    }

    /// For the sums, and the operands that are held.
    fn registers(&self) -> usize {
        self.machine.vector_registers - 1 - usize::from(self.integer)
    }

    /// How many rows early to load each one. ARM's small cores run in order, and would wait for it.
    pub fn rows_ahead(&self, rows: usize, vectors: usize) -> usize {
        let spare = self.registers().saturating_sub(rows * vectors + vectors);
        if self.machine.tuning.loads_early { spare.min(rows).min(MOST_ROWS_AHEAD) } else { 0 }
    }

    /// One step of depth in one tile.
    fn step(self, rows: usize, vectors: usize) -> f64 {
        let latency = if self.integer { 1 } else { self.machine.tuning.accumulators_in_flight };
        let slots = (rows * vectors).max(rows + vectors).max(latency) as f64;
        // Loads are not free even when they hide, and the panel's come from further away than the rows'.
        (slots + 0.03 * rows as f64 + 0.12 * vectors as f64) / self.machine.multiply_units()
    }

    /// One step of depth over all the rows of one panel.
    pub fn panel(self, rows: usize, vectors: usize) -> f64 {
        let runs = even_runs(rows, self.most_rows(vectors));
        runs.iter().map(|&(size, count)| self.step(size, vectors) * count as f64).sum()
    }

    /// One step of depth over everything, with panels of `vectors`.
    pub fn all(self, rows: usize, columns: usize, vectors: usize) -> f64 {
        let needed = columns.div_ceil(self.machine.lanes);
        let whole = columns / (self.machine.lanes * vectors);
        let rest = needed - whole * vectors;
        self.panel(rows, vectors) * whole as f64 + if rest > 0 { self.panel(rows, rest) } else { 0.0 }
    }

    /// The widths, in vectors, that a panel may have.
    pub fn widths(self, columns: &Dim) -> std::ops::RangeInclusive<usize> {
        // Columns left over at run time go one vector at a time, so narrow panels waste least.
        let widest = if columns.as_const().is_some() { self.machine.vector_registers / 2 } else { 2 };
        1..=widest.min(most(columns).div_ceil(self.machine.lanes))
    }

    /// How many times as fast as floats its elements multiply.
    pub fn speed(self) -> f64 {
        if self.integer { INTEGER_SPEED } else { 1.0 }
    }

    /// The best width of a panel, in vectors.
    pub fn choose_vectors(self, rows: &Dim, columns: &Dim) -> usize {
        let cost = |vectors: &usize| self.all(most(rows), most(columns), *vectors);
        self.widths(columns).min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(1)
    }
}

/// A dense 3×3 convolution with stride one.
pub struct Convolution {
    pub images: usize,
    pub height: usize,
    pub width: usize,
    pub inputs: usize,
    pub outputs: usize,
    /// Whether its weights are bytes.
    pub integer: bool,
}

impl Convolution {
    /// Of the weights, taken directly (`None`) or transformed for a Winograd tile.
    pub fn weight_bytes(&self, tile: Option<usize>) -> usize {
        let (direct, transformed) = if self.integer { (1, 2) } else { (4, 4) };
        tile.map_or(9 * direct, |tile| (tile + 2).pow(2) * transformed) * self.inputs * self.outputs
    }

    pub fn cycles(&self, tile: Option<usize>, machine: &Machine) -> f64 {
        let tiles = Tiles { machine, integer: self.integer };
        let product = |rows: usize, times: usize| {
            let vectors = tiles.choose_vectors(&rows.into(), &self.outputs.into());
            let arithmetic = tiles.all(rows, self.outputs, vectors) * times as f64 / tiles.speed();
            let memory = self.weight_bytes(tile) as f64 / machine.tuning.memory_bytes;
            // Prefetching hides most of the lesser behind the greater.
            arithmetic.max(memory) + 0.3 * arithmetic.min(memory)
        };
        let Some(tile) = tile else {
            return product(self.width, self.images.saturating_mul(self.height * 9 * self.inputs));
        };
        let count = self.images.saturating_mul(self.height.div_ceil(tile) * self.width.div_ceil(tile));
        let points = (tile + 2).pow(2);
        let vectors = self.inputs.div_ceil(machine.lanes) + self.outputs.div_ceil(machine.lanes);
        // Each point of each vector is transformed along two axes, stored, and loaded again.
        product(count, points * self.inputs) + count as f64 * (points * vectors) as f64 * 4.5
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
        let tiles = Tiles { machine: &machine, integer: false };
        assert_eq!([2, 3, 4].map(|vectors| tiles.most_rows(vectors)), [6, 4, 3]);
        assert_eq!(tiles.choose_vectors(&600.into(), &256.into()), 2);
        assert_eq!(tiles.choose_vectors(&600.into(), &24.into()), 3);
        assert_eq!(tiles.choose_vectors(&1.into(), &256.into()), 8);
    }
}
