//! Chooses which convolutions use Winograd's algorithm, whose larger weights come out of one budget
//! for the model.

use indexmap::IndexMap;
use netkiln_graph::Origin;
use netkiln_kernel::Machine;
use netkiln_plan::{Buffer, Buffers, CHEAPEST, Constant, Decision, PINNED, Way, Work};
use rustc_hash::{FxHashMap, FxHashSet};

use super::convolution::DenseConvolution;
use super::{Level, zeros};
use crate::cost::{Convolution, Filter, Tiles};
use crate::options::Options;
use crate::pin::{self, Choice};
use crate::shortcut::{RECTIFIED_DENSITY, sparse_cycles, widest_sparse_strip};
use crate::winograd::{MAX_INTEGER_INPUT, TILES, integer_limit};

/// Transformed weights may add this share of the model's size, so that a library stays under twice
/// that.
const GROWTH: f64 = 0.95;

/// How much more the time of the baseline level counts than that of another.
const BASELINE_WEIGHT: f64 = 1.5;

/// The cycles that a call must save for each byte that a layer adds. A first touch of the file
/// costs about this much, 0.1 ms for each MB, so even a single call pays for it.
const PRICE_OF_BYTE: f64 = 0.3;

/// For a filter along one axis.
const LINE_TILES: [usize; 3] = [2, 4, 6];

/// So few added bytes need save only something.
const FREE_BYTES: usize = 256 << 10;

/// Filters that are transformed for a tile.
#[derive(Clone, Copy)]
pub struct Winograd {
    tile: usize,
    is_pinned: bool,
}

impl Winograd {
    /// Bytes are at most a quarter of their transform, so a level that multiplies them faster as
    /// they are keeps them too.
    pub fn tile_for(self, sizes: &Convolution, machine: &Machine) -> Option<usize> {
        let is_faster = || sizes.cycles(Some(self.tile), machine) < sizes.cycles(None, machine);
        (self.is_pinned || sizes.right.is_float() || is_faster()).then_some(self.tile)
    }
}

/// One use of some filters, on one level.
struct Use<'a> {
    level: usize,
    machine: &'a Machine,
    origin: &'a Origin,
    convolution: DenseConvolution,
}

/// All the uses of some filters, which take one algorithm.
struct Candidate<'a> {
    uses: Vec<Use<'a>>,
    /// Those that are exact for every use.
    tiles: Vec<usize>,
    pinned: Option<Option<usize>>,
    chosen: Option<usize>,
}

impl<'a> Candidate<'a> {
    fn new(uses: Vec<Use<'a>>, options: &Options) -> Candidate<'a> {
        let tiles = exact_tiles(&uses);
        let pinned = uses.iter().find_map(|one| pinned_tile(one.origin, options));
        Candidate {
            chosen: pinned.flatten().filter(|tile| tiles.contains(tile)),
            uses,
            tiles,
            pinned,
        }
    }

    fn winograd(&self, tile: Option<usize>) -> Option<Winograd> {
        tile.map(|tile| Winograd { tile, is_pinned: self.pinned.is_some() })
    }

    /// What one use takes, if the filters are transformed for `tile`.
    fn taken(&self, one: &Use, tile: Option<usize>) -> Option<usize> {
        self.winograd(tile)?.tile_for(&one.convolution.sizes, one.machine)
    }

    fn weight_bytes(&self, tile: Option<usize>) -> usize {
        let sizes = &self.uses[0].convolution.sizes;
        let keeps_direct = self.uses.iter().any(|one| self.taken(one, tile).is_none());
        tile.map_or(0, |_| sizes.weight_bytes(tile))
            + if keeps_direct { sizes.weight_bytes(None) } else { 0 }
    }

    /// The sum over the levels of its share of their time, given each level's cycles in all.
    fn share(&self, tile: Option<usize>, totals: &[f64]) -> f64 {
        let cycles = |one: &Use| one.convolution.sizes.cycles(self.taken(one, tile), one.machine);
        self.uses.iter().map(|one| cycles(one) / totals[one.level]).sum()
    }

    /// The bytes that a step up to a larger tile adds, if the time that it saves is worth them.
    fn worthy_bytes(&self, from: Option<usize>, to: Option<usize>, levels: usize) -> Option<usize> {
        let added = self.weight_bytes(to).saturating_sub(self.weight_bytes(from));
        let saved_by = |one: &Use| {
            let cycles = |tile| one.convolution.sizes.cycles(self.taken(one, tile), one.machine);
            cycles(from) - cycles(to)
        };
        let saved = self.uses.iter().map(saved_by).sum::<f64>() / levels as f64;
        (added <= FREE_BYTES || saved >= PRICE_OF_BYTE * added as f64).then_some(added)
    }

    fn decision(&self, one: &Use, totals: &[f64], options: &Options) -> Decision {
        let name = |tile: Option<usize>| match tile {
            None => "direct".to_owned(),
            Some(tile) => format!("winograd{tile}"),
        };
        let way = |tile| Way {
            name: name(tile),
            cycles: one.convolution.sizes.cycles(tile, one.machine),
        };
        let all = || [None].into_iter().chain(self.tiles.iter().copied().map(Some));
        let (ways, chosen): (Vec<Way>, _) =
            (all().map(way).collect(), way(self.taken(one, self.chosen)));
        let faster =
            || all().filter(|&tile| self.share(tile, totals) < self.share(self.chosen, totals));
        let is_worthy = |tile| self.worthy_bytes(self.chosen, tile, totals.len()).is_some();
        let why = match faster().next().is_some() {
            _ if self.pinned.is_some() => PINNED,
            _ if ways.iter().all(|other| other.cycles >= chosen.cycles) => CHEAPEST,
            false => "it costs least over all the levels of CPU, which share the weights",
            true if options.small_weights => {
                "the faster ones have larger weights, which --optimize size rules out"
            }
            true if !faster().any(is_worthy) => {
                "the faster ones have larger weights, and save too little time for those bytes"
            }
            true => {
                "the faster ones have larger weights, \
                 and the model's budget for those gains more elsewhere"
            }
        };
        Decision::Choice {
            origin: one.origin.clone(),
            subject: "algorithm",
            ways,
            chosen: chosen.name,
            why,
        }
    }
}

/// The tile, or the lack of one, that the last pin which applies asks for.
fn pinned_tile(origin: &Origin, options: &Options) -> Option<Option<usize>> {
    pin::choices(&options.pins, origin)
        .find_map(|choice| if let Choice::Algorithm(tile) = choice { Some(tile) } else { None })
}

/// The share of its time that a convolution of floats is expected to take after a ReLU, if skipping
/// the zeros saves any.
fn sparse_share(sizes: &Convolution, machine: &Machine) -> Option<f64> {
    let (columns, rows) = (sizes.outputs, sizes.width * sizes.height);
    let strip = widest_sparse_strip(machine).min(columns.next_multiple_of(machine.lanes));
    let sparse = sparse_cycles(machine, [columns, strip, sizes.inputs], RECTIFIED_DENSITY);
    let share = sparse * rows as f64 / Tiles::of_floats(machine).fewest_cycles([rows, columns, 1]);
    Some(share).filter(|&share| share < 1.0 && machine.scans_masks() && sizes.left.is_float())
}

fn exact_tiles(uses: &[Use]) -> Vec<usize> {
    let DenseConvolution { filters, sizes, .. } = &uses[0].convolution;
    if let Filter::Line(_) = sizes.filter {
        let suits = |&tile: &usize| {
            let has_scheme =
                |filter| matches!(filter, Filter::Line(line) if line.scheme(tile).is_some());
            uses.iter().all(|one| has_scheme(one.convolution.sizes.filter))
        };
        return LINE_TILES.into_iter().filter(suits).collect();
    }
    let magnitude = uses.iter().map(|one| one.convolution.input_magnitude).max().unwrap_or(0);
    if filters.dtype().is_float() {
        return TILES.to_vec();
    } else if magnitude > MAX_INTEGER_INPUT {
        return Vec::new();
    }
    let mut sums = vec![0; sizes.outputs];
    for row in filters.pack().chunks(sizes.outputs) {
        sums.iter_mut()
            .zip(row)
            .for_each(|(sum, weight)| *sum += u64::from(weight.cast_signed().unsigned_abs()));
    }
    TILES
        .into_iter()
        .filter(|&tile| sums.iter().all(|sum| sum * magnitude < integer_limit(tile)))
        .collect()
}

/// How much larger than its constants a library may be, and stay twice the size that the model
/// stored them in.
fn spare_bytes(buffers: &Buffers) -> usize {
    let sources = buffers.all().iter().filter_map(|buffer| match buffer {
        Buffer::Constant(Constant { source, .. }) | Buffer::Weights(source) => Some(source),
        _ => None,
    });
    let distinct: FxHashSet<_> = sources.collect();
    distinct
        .into_iter()
        .map(|source| (2 * source.stored_bytes()).saturating_sub(source.decoded_bytes()))
        .sum()
}

/// The tile for each convolution that has one, by its filters, and each level's reasons if they are
/// wanted.
pub fn choose(
    levels: &[Level],
    options: &Options,
) -> (FxHashMap<Constant, Winograd>, Vec<Vec<Decision>>) {
    let (mut uses, mut totals) = (IndexMap::<Constant, Vec<Use>>::new(), vec![1.0; levels.len()]);
    for (level, Level { plan, machine }) in levels.iter().enumerate() {
        let rectified = zeros::rectified(plan);
        for (kernel, origin) in plan.tasks() {
            let Some(mut convolution) = DenseConvolution::of(kernel, &plan.buffers) else {
                continue;
            };
            if matches!(&kernel.work, Work::Product(x) if rectified.contains(&x.left.buffer)) {
                convolution.sizes.sparse_share = sparse_share(&convolution.sizes, machine);
            }
            totals[level] += convolution.sizes.cycles(None, machine);
            uses.entry(convolution.filters.clone()).or_default().push(Use {
                level,
                machine,
                origin,
                convolution,
            });
        }
    }
    // Near ties go to the baseline, which is last: its estimates are the ones that have been
    // checked by timing.
    totals.last_mut().into_iter().for_each(|total| *total /= BASELINE_WEIGHT);
    let mut candidates: Vec<Candidate> =
        uses.into_values().map(|uses| Candidate::new(uses, options)).collect();

    // Every step up to a larger tile, by the time that it saves for each byte that it adds.
    let mut steps: Vec<(f64, usize, usize)> = Vec::new();
    for (index, candidate) in
        candidates.iter().enumerate().filter(|(_, candidate)| candidate.pinned.is_none())
    {
        let mut from = None;
        for &tile in &candidate.tiles {
            let saved = candidate.share(from, &totals) - candidate.share(Some(tile), &totals);
            let added = candidate.worthy_bytes(from, Some(tile), levels.len());
            if let Some(added) = added.filter(|_| saved > 0.0) {
                steps.push((saved / added.max(1) as f64, index, tile));
                from = Some(tile);
            }
        }
    }
    steps.sort_by(|a, b| b.0.total_cmp(&a.0));
    let spare = levels
        .last()
        .filter(|_| !options.small_weights)
        .map_or(0, |level| spare_bytes(&level.plan.buffers));
    let mut budget = (spare as f64 * GROWTH) as usize;
    for (_, index, tile) in steps {
        let candidate = &mut candidates[index];
        let added = candidate
            .weight_bytes(Some(tile))
            .checked_sub(candidate.weight_bytes(candidate.chosen));
        if let Some(left) = added.and_then(|added| budget.checked_sub(added)) {
            (budget, candidate.chosen) = (left, Some(tile));
        }
    }

    let mut decisions = vec![Vec::new(); levels.len()];
    for candidate in
        candidates.iter().filter(|candidate| options.explain && !candidate.tiles.is_empty())
    {
        candidate
            .uses
            .iter()
            .for_each(|one| decisions[one.level].push(candidate.decision(one, &totals, options)));
    }
    let tile = |candidate: &Candidate| {
        Some((candidate.uses[0].convolution.filters.clone(), candidate.winograd(candidate.chosen)?))
    };
    (candidates.iter().filter_map(tile).collect(), decisions)
}
