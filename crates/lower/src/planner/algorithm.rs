//! Chooses which convolutions use Winograd's algorithm, whose larger weights come out of one budget for the model.

use netkiln_graph::{Binary, DType, Model, Node, Op, Origin, Reduction, Tensor, Value};
use netkiln_kernel::Machine;
use rustc_hash::FxHashMap;

use crate::Options;
use crate::cost::Convolution;
use crate::decision::{CHEAPEST, Decision, PINNED, Way};
use crate::pin::{self, Choice};
use crate::plan::affine::most;
use crate::winograd::{GREATEST_INTEGER_INPUT, TILES, integer_limit};

/// Transformed weights may add this share of the model's size, so that a library stays under twice that.
const GROWTH: f64 = 0.95;

/// A convolution that Winograd's algorithm suits, and the tiles that are exact for it.
struct Candidate {
    result: Value,
    origin: Origin,
    convolution: Convolution,
    tiles: Vec<usize>,
}

impl Candidate {
    fn decision(&self, tile: Option<usize>, is_pinned: bool, machine: &Machine, options: &Options) -> Decision {
        let name = |tile: Option<usize>| tile.map_or("direct".to_owned(), |tile| format!("winograd{tile}"));
        let way = |tile| Way { name: name(tile), cycles: self.convolution.cycles(tile, machine) };
        let ways: Vec<Way> = [None].into_iter().chain(self.tiles.iter().copied().map(Some)).map(way).collect();
        let chosen = way(tile);
        let why = match ways.iter().any(|other| other.cycles < chosen.cycles) {
            _ if is_pinned => PINNED,
            false => CHEAPEST,
            true if options.small_weights => "the faster ones have larger weights, which --optimize size rules out",
            true => "the faster ones have larger weights, and the model's budget for those gains more elsewhere",
        };
        Decision::Choice { origin: self.origin.clone(), subject: "algorithm", ways, chosen: chosen.name, why }
    }
}

/// What is known of the values so far.
#[derive(Default)]
struct Facts<'a> {
    /// Of an encoded constant, the codes.
    constants: FxHashMap<Value, &'a Tensor>,
    /// The least and greatest element, where a type or a clamp says.
    ranges: FxHashMap<Value, (f64, f64)>,
}

impl<'a> Facts<'a> {
    fn range(&self, model: &Model, value: Value) -> (f64, f64) {
        let dtype = model.type_of(value).dtype;
        let (least, greatest) = if dtype.is_integer() { dtype.integer_range() } else { (i128::MIN, i128::MAX) };
        let known = self.ranges.get(&value).filter(|known| least as f64 <= known.0 && known.1 <= greatest as f64);
        known.copied().unwrap_or((least as f64, greatest as f64))
    }

    fn learn(&mut self, model: &Model, node: &'a Node) {
        let of = |input: usize| self.range(model, node.inputs[input]);
        let hull = |a: (f64, f64), b: (f64, f64)| (a.0.min(b.0), a.1.max(b.1));
        let range = match &node.op {
            Op::Constant(tensor) => {
                self.constants.insert(node.outputs[0], tensor);
                let Some(value) = tensor.as_splat().filter(|_| tensor.len() == 1) else { return };
                (value.as_f64(), value.as_f64())
            }
            Op::Encoded(weights) => {
                self.constants.insert(node.outputs[0], weights.codes());
                return;
            }
            Op::Binary(Binary::Min) => (of(0).0.min(of(1).0), of(0).1.min(of(1).1)),
            Op::Binary(Binary::Max) => (of(0).0.max(of(1).0), of(0).1.max(of(1).1)),
            Op::Binary(Binary::Sub) => (of(0).0 - of(1).1, of(0).1 - of(1).0),
            Op::Binary(Binary::Add) => (of(0).0 + of(1).0, of(0).1 + of(1).1),
            // NaN is cast to zero.
            Op::Cast(_) => hull(of(0), (0.0, 0.0)),
            Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } => of(0),
            Op::Pool { kind: Reduction::Max, window, .. } if !window.is_padded() => of(0),
            Op::Concat { .. } | Op::Pad { .. } => (0..node.inputs.len()).map(of).fold(of(0), hull),
            _ => return,
        };
        self.ranges.insert(node.outputs[0], range);
    }

    fn candidate(&self, model: &Model, node: &Node) -> Option<Candidate> {
        let Op::Conv { window, groups: 1 } = &node.op else { return None };
        let (filters, result) = (self.constants.get(&node.inputs[1]).filter(|x| !x.is_inflated(0))?, node.outputs[0]);
        let &[3, 3, inputs @ (8..), outputs @ (8..)] = filters.shape() else { return None };
        let (least, greatest) = self.range(model, node.inputs[0]);
        let reach = greatest.max(-least) as i64;
        let dtype = model.type_of(node.inputs[1]).dtype;
        let tiles = match dtype {
            _ if window.strides.iter().chain(&window.dilations).any(|&step| step != 1) => return None,
            // Bytes multiply faster directly than their transforms would as pairs.
            _ if model.type_of(node.inputs[0]).dtype == DType::I8 => return None,
            DType::F32 => TILES.to_vec(),
            DType::I8 if reach <= GREATEST_INTEGER_INPUT => {
                let mut sums = vec![0; outputs];
                for row in filters.to_vec::<i8>().chunks(outputs) {
                    sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum += i64::from(weight.unsigned_abs()));
                }
                TILES.into_iter().filter(|&tile| sums.iter().all(|sum| sum * reach < integer_limit(tile))).collect()
            }
            _ => return None,
        };
        let [images, height, width] = [0, 1, 2].map(|axis| most(&model.type_of(result).shape[axis]));
        let integer = dtype == DType::I8;
        let convolution = Convolution { images, height, width, inputs, outputs, integer };
        Some(Candidate { result, origin: node.origin.clone(), convolution, tiles })
    }
}

/// How much more than a constant of `dtype` a library can hold for it, and be twice the size of the model's file.
fn spare_bytes(stored: &Tensor, dtype: DType) -> usize {
    // Weights that the file held in half precision have doubled already.
    if stored.dtype().is_float() && stored.dtype() != dtype {
        0
    } else {
        dtype.bytes_for(stored.without_broadcast().len())
    }
}

/// The tile for each convolution that has one, by its result, and the reasons if they are wanted.
pub fn choose_winograd(
    model: &Model,
    machine: &Machine,
    options: &Options,
) -> (FxHashMap<Value, usize>, Vec<Decision>) {
    let mut pinned = Vec::new();
    let (mut facts, mut candidates, mut chosen) = (Facts::default(), Vec::new(), FxHashMap::default());
    model.graph.walk(&mut |node| {
        facts.learn(model, node);
        let Some(candidate) = facts.candidate(model, node) else { return };
        let as_algorithm = |choice| if let Choice::Algorithm(tile) = choice { Some(tile) } else { None };
        match pin::choices(&options.pins, &node.origin).find_map(as_algorithm) {
            Some(tile) => {
                chosen.extend(tile.filter(|tile| candidate.tiles.contains(tile)).map(|tile| (candidate.result, tile)));
                pinned.push(candidate);
            }
            None => candidates.push(candidate),
        }
    });

    // Every step up to a larger tile, by the cycles that it saves for each byte that it adds.
    let mut steps: Vec<(f64, &Candidate, usize)> = Vec::new();
    for candidate @ Candidate { convolution, tiles, .. } in &candidates {
        let mut from = None;
        for &tile in tiles {
            let saved = convolution.cycles(from, machine) - convolution.cycles(Some(tile), machine);
            if saved > 0.0 {
                let added = convolution.weight_bytes(Some(tile)) - convolution.weight_bytes(from);
                steps.push((saved / added as f64, candidate, tile));
                from = Some(tile);
            }
        }
    }
    steps.sort_by(|a, b| b.0.total_cmp(&a.0));
    let spare: usize =
        facts.constants.iter().map(|(&value, stored)| spare_bytes(stored, model.type_of(value).dtype)).sum();
    let mut budget = if options.small_weights { 0 } else { (spare as f64 * GROWTH) as usize };
    for (_, Candidate { result, convolution, .. }, tile) in steps {
        let added =
            convolution.weight_bytes(Some(tile)).checked_sub(convolution.weight_bytes(chosen.get(result).copied()));
        if let Some(left) = added.and_then(|added| budget.checked_sub(added)) {
            budget = left;
            chosen.insert(*result, tile);
        }
    }
    let all =
        pinned.iter().map(|candidate| (candidate, true)).chain(candidates.iter().map(|candidate| (candidate, false)));
    let decisions = all.filter(|_| options.explain).map(|(candidate, is_pinned)| {
        candidate.decision(chosen.get(&candidate.result).copied(), is_pinned, machine, options)
    });
    let decisions = decisions.collect();
    (chosen, decisions)
}
