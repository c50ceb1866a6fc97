//! The cost model of the two ways in which a product by weights does less than all its
//! multiplications. Both read the same packing as the plain way, and fall back to it in a call.

use netkiln_kernel::Machine;

use crate::cost::Tiles;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortcut {
    /// Zeros of the left operand are skipped.
    Sparse,
    /// Strassen's algorithm, if it is pinned or the shape makes it pay.
    Strassen { is_pinned: bool },
}

/// The depths whose zeros one mask tells of.
pub const WORD: usize = 64;

/// The share of a ReLU's results that is expected not to be zero. In trained image networks it is
/// about a half in the first layers, and a tenth to a third in the last.
pub const RECTIFIED_DENSITY: f64 = 0.4;

/// What it takes to start and leave the loop over one mask, whose end is never foreseen.
const WORD_CYCLES: f64 = 45.0;

/// The columns that one row takes at a time, when zeros are skipped. A word's weights must stay in
/// the first cache.
pub fn widest_sparse_strip(machine: &Machine) -> usize {
    let by_cache = machine.tuning.l1_bytes * 7 / 8 / (WORD * size_of::<f32>());
    (by_cache / machine.lanes).clamp(1, machine.vector_registers - 2) * machine.lanes
}

/// For one depth of one row, where `density` of the elements are not zero and `run` of them lie
/// side by side. Each multiplication loads its own weights.
pub fn sparse_cycles(machine: &Machine, [columns, strip, run]: [usize; 3], density: f64) -> f64 {
    let units = machine.multiply_units();
    let panel = |columns: usize| {
        let vectors = columns.div_ceil(machine.lanes);
        let updates = vectors.max(machine.tuning.accumulators_in_flight) as f64 / units;
        let each = 1.09 * updates.max((vectors + 1) as f64 / machine.load_units());
        each * density + WORD_CYCLES * run.div_ceil(WORD) as f64 / run as f64
    };
    let rest = if columns.is_multiple_of(strip) { 0.0 } else { panel(columns % strip) };
    (columns / strip) as f64 * panel(strip) + rest + 1.5 / machine.lanes as f64
}

/// The greatest density at which skipping zeros beats `plain` cycles for each depth of a row.
pub fn break_even_density(machine: &Machine, sizes: [usize; 3], plain: f64) -> f64 {
    let [none, all] = [0.0, 1.0].map(|density| sparse_cycles(machine, sizes, density));
    (plain - none) / (all - none)
}

/// How a product takes Strassen's algorithm.
#[derive(Clone, Copy, Debug)]
pub struct Recursion {
    /// Each halves the rows, the columns and the depth, and takes seven products for eight.
    pub levels: u32,
    /// The most in a block.
    pub rows: usize,
    /// A block with fewer is faster the plain way.
    pub fewest_rows: usize,
    /// In cycles, over the whole product.
    pub saved: f64,
}

/// A third level spends on its sums all that it saves.
const MAX_LEVELS: u32 = 2;

/// More rows in a block gain nothing.
pub const MAX_BLOCK_ROWS: usize = 264;

/// Of the sums of a block's rows, which each thread keeps. It is about a core's share of the last
/// cache.
const MAX_OPERAND_BYTES: usize = 3 << 20;

/// Each thread that works on a block forms its sums anew. Results may not depend on the number of
/// threads, so the choice is made for this many.
const PLANNED_THREADS: usize = 3;

/// The share of the time that must be saved, for the estimates are rough.
const MIN_GAIN: f64 = 0.03;

/// For one block of rows, whose sums are formed `repeats` times. The depth is counted in steps.
fn strassen_cycles(
    (tiles, vectors): (Tiles, usize),
    [rows, columns, depth]: [usize; 3],
    (levels, repeats): (u32, f64),
) -> f64 {
    let (machine, parts) = (tiles.machine, 1 << levels);
    let (width, groups) = (parts * vectors * machine.lanes, rows.div_ceil(parts));
    let height = tiles.max_rows(vectors);
    // Moving a vector takes about a cycle, or two if it has 512 bits.
    let moved = (machine.lanes as f64 / 8.0).max(1.0);
    // The first tile also forms the sum of weights, which makes each of its steps longer.
    let steps = (tiles.panel(groups.max(height), vectors) + moved) * (depth / parts) as f64;
    let pass = steps + (groups * vectors) as f64 * moved + 6.0 * groups.div_ceil(height) as f64;
    // Measured on Zen 3, for a vector of the left operand, of the result and of the weights.
    let [of_operand, of_result, mut of_weight] =
        [[3.5, 3.0, 0.0], [10.0, 6.0, 1.5]][levels as usize - 1];
    of_weight += if tiles.micro_kernel.left.is_float() { 0.0 } else { 1.5 };
    let sums = (rows as f64 * of_result + depth as f64 * of_weight) * (parts * vectors) as f64;
    (7_f64.powi(levels as i32) * pass + sums * moved) * (columns / width) as f64
        + (rows * depth.div_ceil(machine.lanes)) as f64 * of_operand * moved * repeats
}

/// The number of levels that saves most, if any does.
pub fn recursion(
    (plain, vectors): (Tiles, usize),
    [rows, columns, depth]: [usize; 3],
    is_pinned: bool,
) -> Option<Recursion> {
    let tiles = plain.widened()?;
    let steps = depth / tiles.micro_kernel.depth();
    let with = |levels: u32| {
        let (parts, height) = (1 << levels, tiles.max_rows(vectors));
        let width = parts * vectors * tiles.machine.lanes;
        let row_bytes = steps * 4 * 7_usize.pow(levels) / 4_usize.pow(levels);
        let limit = (MAX_OPERAND_BYTES / row_bytes.max(1)).min(MAX_BLOCK_ROWS);
        let fits = steps.is_multiple_of(parts)
            && columns >= width
            && height >= vectors.max(2)
            && limit >= parts * height;
        if !fits {
            return None;
        }
        let blocks = rows.div_ceil(limit);
        let repeats = 1.0 + (PLANNED_THREADS - 1) as f64 / blocks as f64;
        let saved = |rows: usize, min_gain: f64| {
            let cycles = |columns: usize| {
                let sizes = [rows, columns, depth];
                plain.cycles(sizes, vectors) + plain.widening_cycles(sizes)
            };
            cycles(columns) * (1.0 - min_gain)
                - cycles(columns % width)
                - strassen_cycles((tiles, vectors), [rows, columns, steps], (levels, repeats))
        };
        let block = rows.div_ceil(blocks);
        let pays = |rows: &usize| is_pinned || saved(*rows, MIN_GAIN) > 0.0;
        let fewest_rows = (parts..=block).step_by(parts).find(pays).filter(|_| pays(&block))?;
        Some(Recursion {
            levels,
            rows: limit,
            fewest_rows,
            saved: saved(block, 0.0) * blocks as f64,
        })
    };
    (1..=MAX_LEVELS).filter_map(with).max_by(|a, b| a.saved.total_cmp(&b.saved))
}
