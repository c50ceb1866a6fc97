//! Chooses how weights are laid out, once for all the levels of CPU in a library, so that they
//! share one packing.
//!
//! Where builds for different shapes share their weights, no layout depends on how many rows a
//! product has.

mod algorithm;
mod convolution;
mod line;
mod survey;
mod zeros;

use std::cell::RefCell;

use netkiln_graph::DType;
use netkiln_kernel::Machine;
use netkiln_plan::{Constant, Decision, Plan, Source, Work};
use rustc_hash::{FxHashMap, FxHashSet};

use self::algorithm::Winograd;
pub use self::convolution::DenseConvolution;
pub use self::line::Sliding;
pub use self::survey::Matrix;
use self::survey::Survey;
pub use self::zeros::rectified;
use crate::cost::Tiles;
use crate::micro_kernel::{Form, MicroKernel, has_byte_pairs};
use crate::options::Options;
use crate::shortcut::{RECTIFIED_DENSITY, sparse_cycles, widest_sparse_strip};

/// Where the rows are not to be known, strips are chosen for this many, which every tile covers
/// evenly.
const LARGE: usize = 27_720;

/// The most vectors of the widest level in a strip.
const MAX_STRIP_VECTORS: usize = 6;

/// With at most this many rows, a product is bound by reading its weights.
const FEW_ROWS: usize = 4;

/// The share of a product's time that would be given to halve its weights.
const PRICE_OF_PADDING: f64 = 0.1;

/// A plan, and the CPU that is to compute it.
pub struct Level {
    pub plan: Plan,
    pub machine: Machine,
}

pub struct Layouts {
    /// The lanes of the widest level.
    pub lanes: usize,
    machines: Vec<Machine>,
    groups: FxHashMap<Source, usize>,
    /// The weights that some level takes in [listed](crate::byte_pairs) steps.
    listed: FxHashSet<Source>,
    /// For each convolution that takes Winograd's algorithm, by its filters.
    tiles: FxHashMap<Constant, Winograd>,
    surveys: RefCell<FxHashMap<Matrix, Survey>>,
}

impl Layouts {
    /// Also gives, if they are wanted, the reasons as each level sees them.
    pub fn choose(levels: &[Level], options: &Options) -> (Layouts, Vec<Vec<Decision>>) {
        let lanes = levels.iter().map(|level| level.machine.lanes).max().unwrap_or(1);
        let (tiles, decisions) = algorithm::choose(levels, options);
        (
            Layouts {
                lanes,
                machines: levels.iter().map(|level| level.machine.clone()).collect(),
                groups: choose_groups(levels),
                listed: listed_weights(levels),
                tiles,
                surveys: RefCell::default(),
            },
            decisions,
        )
    }

    /// The columns in a strip of weights that have `columns` in all: the width that suits all the
    /// levels best, where the narrower ones take a part of it at a time.
    ///
    /// `rows` pass over them at a time, if that may be taken into account. Their depths come in
    /// groups of `group`.
    pub fn strip(
        &self,
        weights: &Source,
        columns: usize,
        rows: Option<usize>,
        group: usize,
    ) -> usize {
        let rows = rows.unwrap_or(LARGE).max(1);
        let is_listed = self.listed.contains(weights);
        let tiles = |machine| {
            let listed = Tiles::listed(machine).filter(|_| is_listed);
            listed.unwrap_or_else(|| Tiles::of_floats(machine))
        };
        let cost = |strip: usize| {
            let padding = columns.next_multiple_of(strip) as f64 / columns as f64;
            let slowdown: f64 = self
                .machines
                .iter()
                .map(|machine| plain_cycles(tiles(machine), [rows, columns, strip]).log2())
                .sum();
            // With few rows, the time is that of reading the weights.
            let price = PRICE_OF_PADDING + 1.0 / (rows * rows) as f64;
            (slowdown / self.machines.len() as f64 + price * padding.log2(), strip)
        };
        // A few rows are fastest if every level reads the weights once, from start to end.
        let in_one_pass = |machine: &Machine| {
            let tiles = Tiles::of_floats(machine);
            let widths = tiles
                .widths(&LARGE.into(), None)
                .into_iter()
                .filter(|&vectors| tiles.max_rows(vectors) >= rows);
            // Without a dot product of four, a vector of such columns takes two registers.
            widths.max().unwrap_or(1) * machine.lanes / if group == 4 { 2 } else { 1 }
        };
        let few = self.machines.iter().map(in_one_pass).min().filter(|_| rows <= FEW_ROWS);
        let widest = few.map_or(MAX_STRIP_VECTORS, |columns| columns / self.lanes);
        let strips =
            (1..=widest.min(columns.div_ceil(self.lanes))).map(|vectors| vectors * self.lanes);
        strips.map(cost).min_by(|a, b| a.0.total_cmp(&b.0)).map_or(self.lanes, |(_, strip)| strip)
    }

    /// The same for a product that skips zeros, whose depths lie side by side in runs of `run`.
    /// Also gives the least of the levels that can do so, if any can.
    pub fn sparse_strip(&self, [rows, columns, run]: [usize; 3]) -> Option<(usize, &Machine)> {
        /// How much the plain way counts, which a block without enough zeros takes.
        const PLAIN_WEIGHT: f64 = 0.3;
        let scanning = || self.machines.iter().filter(|machine| machine.scans_masks());
        let widest = scanning().map(widest_sparse_strip).min()?;
        let cost = |strip: usize| {
            let level = |machine| {
                sparse_cycles(machine, [columns, strip, run], RECTIFIED_DENSITY).log2()
                    + PLAIN_WEIGHT
                        * plain_cycles(Tiles::of_floats(machine), [rows, columns, strip]).log2()
            };
            let padding = columns.next_multiple_of(strip) as f64 / columns as f64;
            scanning().map(level).sum::<f64>() + PRICE_OF_PADDING * padding.log2()
        };
        let strips = (self.lanes..=widest.min(columns + self.lanes - 1)).step_by(self.lanes);
        strips.min_by(|&a, &b| cost(a).total_cmp(&cost(b))).zip(scanning().next_back())
    }

    /// The levels share one reading of the weights.
    pub fn survey(&self, matrix: &Matrix) -> Survey {
        *self.surveys.borrow_mut().entry(matrix.clone()).or_insert_with(|| matrix.survey())
    }

    /// The depths that `weights` are packed in groups of, if the levels had to agree on that.
    pub fn group(&self, weights: &Source) -> Option<usize> {
        self.groups.get(weights).copied()
    }

    pub fn winograd_tile(
        &self,
        convolution: &DenseConvolution,
        machine: &Machine,
    ) -> Option<usize> {
        self.tiles.get(&convolution.filters)?.tile_for(&convolution.sizes, machine)
    }
}

/// Of a deep product, with the best tile that keeps within a strip.
fn plain_cycles(tiles: Tiles, [rows, columns, strip]: [usize; 3]) -> f64 {
    let with = |vectors| {
        tiles.cycles([rows, columns, LARGE], vectors) * tiles.slowdown(vectors, columns, strip)
    };
    tiles.widths(&columns.into(), Some(strip)).into_iter().map(with).fold(f64::INFINITY, f64::min)
}

fn listed_weights(levels: &[Level]) -> FxHashSet<Source> {
    let mut listed = FxHashSet::default();
    for Level { plan, .. } in levels.iter().filter(|level| has_byte_pairs(&level.machine)) {
        for (kernel, _) in plan.tasks() {
            if let Work::Product(product) = &kernel.work
                && product.left.dtype == DType::U8
            {
                listed.extend(plan.buffers.weights(&product.right).cloned());
            }
        }
    }
    listed
}

/// For integer weights, the group that costs the levels least in all.
fn choose_groups(levels: &[Level]) -> FxHashMap<Source, usize> {
    const GROUPS: [usize; 2] = [2, 4];
    /// What a depth costs a level that has no micro-kernel for a group, and so packs the weights
    /// again.
    const MISFIT: f64 = 100.0;
    let mut costs: FxHashMap<&Source, [f64; GROUPS.len()]> = FxHashMap::default();
    for Level { plan, machine } in levels {
        for (kernel, _) in plan.tasks() {
            let Work::Product(product) = &kernel.work else { continue };
            let Some(weights) =
                plan.buffers.weights(&product.right).filter(|_| product.left.dtype.is_integer())
            else {
                continue;
            };
            for (cost, group) in costs.entry(weights).or_default().iter_mut().zip(GROUPS) {
                let rows = MicroKernel::matching(machine, product.left.dtype, product.right.dtype);
                // The other forms have more to do before the first step or after the last, which
                // breaks a tie.
                let each = |row: &MicroKernel| {
                    row.slots_per_depth() * if row.form == Form::Lanes { 1.0 } else { 1.1 }
                };
                *cost += rows.filter(|row| row.group == group).map(each).fold(MISFIT, f64::min);
            }
        }
    }
    let cheapest = |costs: [f64; 2]| GROUPS[usize::from(costs[1] < costs[0])];
    costs.into_iter().map(|(weights, costs)| (weights.clone(), cheapest(costs))).collect()
}
