//! Chooses how weights are laid out, once for all the levels of CPU in a library, so that they share one packing.
//!
//! Where builds for different shapes share their weights, no layout depends on how many rows a product has.

mod algorithm;

use netkiln_graph::DType;
use netkiln_kernel::Machine;
use netkiln_plan::{Constant, Decision, Plan, Source, Work};
use rustc_hash::FxHashMap;

pub use self::algorithm::Convolution3x3;
use self::algorithm::Winograd;
use crate::cost::Tiles;
use crate::micro_kernel::{Form, MicroKernel};
use crate::options::Options;

/// Strips are chosen for a product of this many rows and depths, which every tile covers evenly.
const LARGE: usize = 27_720;

/// The most vectors of the widest level in a strip.
const MAX_STRIP_VECTORS: usize = 6;

/// The same for a single row, whose one load serves a whole strip, in vectors of the narrowest level.
const MAX_ROW_VECTORS: usize = 8;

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
    /// For each convolution that takes Winograd's algorithm, by its filters.
    tiles: FxHashMap<Constant, Winograd>,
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
                tiles,
            },
            decisions,
        )
    }

    /// The columns in a strip of weights that have `columns` in all: the width that suits all the levels best, where the
    /// narrower ones take a part of it at a time.
    pub fn strip(&self, columns: usize, is_one_row: bool) -> usize {
        let narrowest = self.machines.iter().map(|machine| machine.lanes).min().unwrap_or(1);
        let (rows, widest) =
            if is_one_row { (1, MAX_ROW_VECTORS * narrowest / self.lanes) } else { (LARGE, MAX_STRIP_VECTORS) };
        let cycles = |machine, strip| {
            let micro_kernel = MicroKernel::matching(machine, DType::F32, DType::F32).next().expect("all have floats");
            let tiles = Tiles { machine, micro_kernel };
            let widths = tiles.widths(&columns.into(), Some(strip)).into_iter();
            widths.map(|vectors| tiles.cycles([rows, columns, LARGE], vectors)).fold(f64::INFINITY, f64::min)
        };
        let cost = |strip: usize| {
            let padding = columns.next_multiple_of(strip) as f64 / columns as f64;
            let slowdown: f64 = self.machines.iter().map(|machine| cycles(machine, strip).log2()).sum();
            (slowdown / self.machines.len() as f64 + PRICE_OF_PADDING * padding.log2(), strip)
        };
        let strips = (1..=widest.min(columns.div_ceil(self.lanes))).map(|vectors| vectors * self.lanes);
        strips.map(cost).min_by(|a, b| a.0.total_cmp(&b.0)).map_or(self.lanes, |(_, strip)| strip)
    }

    /// The depths that `weights` are packed in groups of, if the levels had to agree on that.
    pub fn group(&self, weights: &Source) -> Option<usize> {
        self.groups.get(weights).copied()
    }

    pub fn winograd_tile(&self, convolution: &Convolution3x3, machine: &Machine) -> Option<usize> {
        self.tiles.get(&convolution.filters)?.tile_for(&convolution.sizes, machine)
    }
}

/// For integer weights, the group that costs the levels least in all.
fn choose_groups(levels: &[Level]) -> FxHashMap<Source, usize> {
    const GROUPS: [usize; 2] = [2, 4];
    /// What a depth costs a level that has no micro-kernel for a group, and so packs the weights again.
    const MISFIT: f64 = 100.0;
    let mut costs: FxHashMap<&Source, [f64; GROUPS.len()]> = FxHashMap::default();
    for Level { plan, machine } in levels {
        for (kernel, _) in plan.tasks() {
            let Work::Product(product) = &kernel.work else { continue };
            let Some(weights) = plan.buffers.weights(&product.right).filter(|_| product.left.dtype.is_integer()) else {
                continue;
            };
            for (cost, group) in costs.entry(weights).or_default().iter_mut().zip(GROUPS) {
                let rows = MicroKernel::matching(machine, product.left.dtype, product.right.dtype);
                // The other forms have more to do before the first step or after the last, which breaks a tie.
                let each = |row: &MicroKernel| row.slots_per_depth() * if row.form == Form::Lanes { 1.0 } else { 1.1 };
                *cost += rows.filter(|row| row.group == group).map(each).fold(MISFIT, f64::min);
            }
        }
    }
    let cheapest = |costs: [f64; 2]| GROUPS[usize::from(costs[1] < costs[0])];
    costs.into_iter().map(|(weights, costs)| (weights.clone(), cheapest(costs))).collect()
}
