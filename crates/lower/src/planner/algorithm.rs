//! Chooses which convolutions use Winograd's algorithm, whose larger weights come out of one budget for the model.

use netkiln_graph::{DType, Model, Node, Op, Value};
use netkiln_kernel::Machine;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Options;
use crate::cost::Convolution;
use crate::plan::affine::most;
use crate::winograd::TILES;

/// Transformed weights may add this share of the model's size, so that a library stays under twice that.
const GROWTH: f64 = 0.95;

/// The tile for each convolution that has one, by its result.
pub fn choose_winograd(model: &Model, machine: &Machine, options: &Options) -> FxHashMap<Value, usize> {
    let (mut constants, mut model_bytes) = (FxHashSet::default(), 0);
    let mut candidates: Vec<(Value, Convolution)> = Vec::new();
    model.graph.walk(&mut |node| match &node.op {
        Op::Constant(tensor) => {
            constants.insert(node.outputs[0]);
            model_bytes += tensor.dtype().bytes_for(tensor.without_broadcast().len());
        }
        Op::Conv { .. } if constants.contains(&node.inputs[1]) => {
            candidates.extend(as_candidate(model, node).map(|convolution| (node.outputs[0], convolution)));
        }
        _ => {}
    });

    // Every step up to a larger tile, by the cycles that it saves for each byte that it adds.
    let mut steps: Vec<(f64, usize, usize)> = Vec::new();
    for (index, (_, convolution)) in candidates.iter().enumerate() {
        let mut from = None;
        for tile in TILES {
            let saved = convolution.cycles(from, machine) - convolution.cycles(Some(tile), machine);
            if saved > 0.0 {
                let added = convolution.weight_bytes(Some(tile)) - convolution.weight_bytes(from);
                steps.push((saved / added as f64, index, tile));
                from = Some(tile);
            }
        }
    }
    steps.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut budget = if options.small_weights { 0 } else { (model_bytes as f64 * GROWTH) as usize };
    let mut tiles: FxHashMap<Value, usize> = FxHashMap::default();
    for (_, index, tile) in steps {
        let (result, convolution) = &candidates[index];
        let added =
            convolution.weight_bytes(Some(tile)).checked_sub(convolution.weight_bytes(tiles.get(result).copied()));
        if let Some(left) = added.and_then(|added| budget.checked_sub(added)) {
            budget = left;
            tiles.insert(*result, tile);
        }
    }
    tiles
}

fn as_candidate(model: &Model, node: &Node) -> Option<Convolution> {
    let Op::Conv { window, groups: 1 } = &node.op else { return None };
    let (filters, result) = (model.type_of(node.inputs[1]), model.type_of(node.outputs[0]));
    let &[3, 3, inputs, outputs] = &filters.fixed_shape()?[..] else { return None };
    let unit = window.strides.iter().chain(&window.dilations).all(|&step| step == 1);
    let [images, height, width] = [0, 1, 2].map(|axis| most(&result.shape[axis]));
    let suits = unit && filters.dtype == DType::F32 && inputs >= 8 && outputs >= 8;
    suits.then_some(Convolution { images, height, width, inputs, outputs })
}
