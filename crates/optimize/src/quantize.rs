//! Post-training quantization: 8-bit weights by channel, and 8-bit inputs to each contraction.
//!
//! Calibration runs the probes that this builds. Each has the model's inputs, and one output with a
//! row for each layer.

use std::collections::BTreeMap;

use netkiln_graph::compose::{Quantized, greatest_activation};
use netkiln_graph::{DType, Expr, Model, Node, Op, Origin, Reduction, Result, Tensor, Value};
use rustc_hash::FxHashSet;

use crate::narrow::bytes_by_column;
use crate::rewriter::replace;

/// The least and the greatest input of each layer that is to be quantized, by the layer's result.
pub type Ranges = BTreeMap<Value, (f32, f32)>;

/// The contractions that can be quantized, in order: those with constant float weights, outside
/// branches and loops.
pub fn layers(model: &Model) -> Vec<(Value, &Origin)> {
    let is_usable = |w: &Tensor| {
        !w.is_inflated(0) && w.without_broadcast().to_vec::<f32>().iter().all(|x| x.is_finite())
    };
    let finite = |node: &&Node| match &node.op {
        Op::Constant(w) => w.dtype() == DType::F32 && !w.is_empty() && is_usable(w),
        Op::Encoded(w) => is_usable(&w.decode()),
        _ => false,
    };
    let constants: FxHashSet<Value> =
        model.graph.nodes.iter().filter(finite).map(|node| node.outputs[0]).collect();
    let suits = |node: &&Node| {
        matches!(node.op, Op::MatMul | Op::Conv { .. } | Op::ConvTranspose { .. })
            && constants.contains(&node.inputs[1])
            && {
                let shape = &model.type_of(node.inputs[1]).shape;
                greatest_activation(
                    netkiln_graph::Dim::product(&shape[..shape.len() - 1]).upper_bound(),
                    127,
                ) >= 255
            }
    };
    model.graph.nodes.iter().filter(suits).map(|node| (node.outputs[0], &node.origin)).collect()
}

pub fn quantize(model: &Model, ranges: &Ranges) -> Result<Model> {
    replace(
        model,
        &|node, inputs| in_integers(node, inputs, *ranges.get(node.outputs.first()?)?),
        None,
    )
}

/// Gives the least and the greatest input of each of `layers`.
pub fn range_probe(model: &Model, layers: &[Value]) -> Result<Model> {
    let probe = for_all(|node, inputs| {
        layers.binary_search(node.outputs.first()?).ok()?;
        let all = inputs[0].flatten();
        Some(Expr::concat(&[all.reduce(Reduction::Min, &[0]), all.reduce(Reduction::Max, &[0])], 0))
    });
    replace(model, &|_, _| None, Some(&probe))
}

/// Gives for each layer, from exact inputs, the sum of the squares of its error and that of its
/// result.
pub fn error_probe(model: &Model, ranges: &Ranges) -> Result<Model> {
    let probe = for_all(|node, inputs| {
        let rounded = in_integers(node, inputs, *ranges.get(node.outputs.first()?)?)?;
        let exact = rounded.builder().emit(node.op.clone(), inputs);
        Some(Expr::concat(&[rounded - exact, exact].map(|x| (x * x).flatten().sum(&[0])), 0))
    });
    replace(model, &|_, _| None, Some(&probe))
}

/// Tells the compiler that a closure serves any builder.
fn for_all<F: for<'b> Fn(&Node, &[Expr<'b>]) -> Option<Expr<'b>>>(closure: F) -> F {
    closure
}

fn in_integers<'b>(
    node: &Node,
    inputs: &[Expr<'b>],
    (least, greatest): (f32, f32),
) -> Option<Expr<'b>> {
    let (b, (bytes, scales)) = (inputs[0].builder(), bytes_by_column(&inputs[1].as_constant()?)?);
    // Zero is one of the 256 levels, since padding is made of it.
    let (least, greatest) = (f64::from(least.min(0.0)), f64::from(greatest.max(0.0)));
    let scale = ((greatest - least) / 255.0).max(1e-30);
    let low = (least / scale).round();
    let steps = (inputs[0] * scale.recip()).round().clamp(low, low + 255.0).cast(DType::I16);
    let x = Quantized { steps, scale: inputs[0].like(scale) };
    let weights = Quantized { steps: b.constant(bytes), scale: b.constant(scales) };
    Some(x.contract(weights, |x, weights| b.emit(node.op.clone(), &[x, weights])).real())
}
