//! Chooses which convolutions use Winograd's algorithm, whose larger weights come out of one budget
//! for the model.

use indexmap::IndexMap;
use netkiln_graph::{DType, Dim, Origin};
use netkiln_kernel::Machine;
use netkiln_plan::affine::{is, typical, typical_count};
use netkiln_plan::{
    Affine, Buffer, Buffers, CHEAPEST, Constant, Decision, Kernel, PINNED, Piece, Way, Work,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Level;
use crate::cost::Convolution;
use crate::options::Options;
use crate::pin::{self, Choice};
use crate::winograd::{MAX_INTEGER_INPUT, TILES, integer_limit};

/// Transformed weights may add this share of the model's size, so that a library stays under twice
/// that.
const GROWTH: f64 = 0.95;

/// How much more the time of the baseline level counts than that of another.
const BASELINE_WEIGHT: f64 = 1.5;

/// With fewer channels on either side, the transforms cost more than the products.
const MIN_CHANNELS: usize = 8;

/// A product that is a dense 3×3 convolution of stride one, over
/// `[image, row, column, 1, channel]`.
pub struct Convolution3x3 {
    /// As a dense `[3, 3, inputs, outputs]`.
    pub filters: Constant,
    pub sizes: Convolution,
    input_magnitude: u64,
}

impl Convolution3x3 {
    pub fn of(kernel: &Kernel, buffers: &Buffers) -> Option<Convolution3x3> {
        let (Work::Product(product), [images, height, width, groups, outputs]) =
            (&kernel.work, &kernel.shape[..])
        else {
            return None;
        };
        let (left, right) = (&product.left, &product.right);
        let filter_shape = [&product.depth[..], std::slice::from_ref(outputs)].concat();
        let &[3, 3, inputs @ (MIN_CHANNELS..), outputs @ (MIN_CHANNELS..)] =
            &filter_shape.iter().map(Dim::as_usize).collect::<Option<Vec<_>>>()?[..]
        else {
            return None;
        };
        let slides = |axis: usize| {
            is(&kernel.shape[axis], 1) || left.at.strides[axis] == left.at.strides[axis + 4]
        };
        let types_suit = matches!(
            (left.dtype, right.dtype),
            (DType::F32, DType::F32) | (DType::I16 | DType::I8 | DType::U8, DType::I8)
        );
        let is_dense = is(groups, 1)
            && is(&left.at.strides[7], 1)
            && (0..4).all(|axis| !right.at.varies(axis));
        let source = buffers
            .weights(right)
            .filter(|_| types_suit && is_dense && slides(1) && slides(2))?
            .clone();
        let piece = Piece {
            from: right.at.permute(&[5, 6, 7, 4]),
            to: Affine::dense(&filter_shape),
            shape: filter_shape,
        };
        let [images, height, width] = [images, height, width].map(typical);
        Some(Convolution3x3 {
            filters: Constant {
                source,
                elements: typical_count(&piece.shape),
                pieces: Some(vec![piece]),
            },
            sizes: Convolution {
                images,
                height,
                width,
                inputs,
                outputs,
                left: left.dtype,
                right: right.dtype,
            },
            input_magnitude: product.left_magnitude,
        })
    }
}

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
    convolution: Convolution3x3,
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
        let as_algorithm =
            |choice| if let Choice::Algorithm(tile) = choice { Some(tile) } else { None };
        let pinned = uses
            .iter()
            .find_map(|one| pin::choices(&options.pins, one.origin).find_map(as_algorithm));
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

    fn decision(&self, one: &Use, totals: &[f64], options: &Options) -> Decision {
        let name = |tile: Option<usize>| {
            tile.map_or("direct".to_owned(), |tile| format!("winograd{tile}"))
        };
        let way = |tile| Way {
            name: name(tile),
            cycles: one.convolution.sizes.cycles(tile, one.machine),
        };
        let all = || [None].into_iter().chain(self.tiles.iter().copied().map(Some));
        let (ways, chosen): (Vec<Way>, _) =
            (all().map(way).collect(), way(self.taken(one, self.chosen)));
        let why = match all().any(|tile| self.share(tile, totals) < self.share(self.chosen, totals))
        {
            _ if self.pinned.is_some() => PINNED,
            _ if ways.iter().all(|other| other.cycles >= chosen.cycles) => CHEAPEST,
            false => "it costs least over all the levels of CPU, which share the weights",
            true if options.small_weights => {
                "the faster ones have larger weights, which --optimize size rules out"
            }
            true => {
                "the faster ones have larger weights, and the model's budget for those gains more elsewhere"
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

fn exact_tiles(uses: &[Use]) -> Vec<usize> {
    let Convolution3x3 { filters, sizes, .. } = &uses[0].convolution;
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
        for (kernel, origin) in plan.tasks() {
            let Some(convolution) = Convolution3x3::of(kernel, &plan.buffers) else { continue };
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
            if saved > 0.0 {
                let added = candidate
                    .weight_bytes(Some(tile))
                    .saturating_sub(candidate.weight_bytes(from))
                    .max(1);
                steps.push((saved / added as f64, index, tile));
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
