//! Computes only the part of each value that is read.
//!
//! A classifier reads one token of its last layer, so most of that layer need only be computed for
//! that token. A rule cannot see this, since a value may have several readers. So one pass
//! backwards finds the box of each value that is read, and the model is rebuilt with those.

use netkiln_graph::{Dim, Expr, Model, Node, Op, Result, Unary, Value, inverse_order, permute};
use rustc_hash::FxHashMap;

use crate::rewriter;
use crate::site::Ledger;

pub(crate) const CROP_TO_USE: (&str, &str) =
    ("crop-to-use", "a value of which only a slice is read is computed for that slice alone");

#[derive(Clone, PartialEq)]
struct Span {
    start: Dim,
    size: Dim,
}

/// For each axis, its part if that is not all of it.
type Part = Vec<Option<Span>>;

/// A node that gives a part of its result, from parts of its inputs.
struct Cropped {
    result: Part,
    inputs: Vec<Part>,
}

fn is_whole(part: &Part) -> bool {
    part.iter().all(Option::is_none)
}

/// A part of an axis that holds both.
fn hull(a: &Option<Span>, b: &Option<Span>, extent: &Dim) -> Option<Span> {
    let (a, b) = (a.as_ref()?, b.as_ref()?);
    if a == b {
        return Some(a.clone());
    }
    let end = |span: &Span| (&span.start + &span.size).as_const();
    let start = a.start.as_const()?.min(b.start.as_const()?);
    let size = Dim::from(end(a)?.max(end(b)?) - start);
    (size != *extent).then(|| Span { start: start.into(), size })
}

/// The span, if it is a fixed number of elements that are sure to exist. It then needs no check,
/// and can be taken before the slice's own.
fn sure_span(model: &Model, start: &Dim, size: &Dim, extent: &Dim) -> Option<Span> {
    let is_sure = size != extent
        && size.as_const().is_some_and(|size| size > 0)
        && start.symbols().iter().all(|symbol| model.dims.contains(symbol))
        && Dim::ZERO.at_most(start)
        && (start + size).at_most(extent);
    is_sure.then(|| Span { start: start.clone(), size: size.clone() })
}

/// The axis of `from` that a reshape to `to` keeps as `axis`.
fn kept_axis(from: &[Dim], to: &[Dim], axis: usize) -> Option<usize> {
    let around = |shape: &[Dim], axis: usize| {
        (Dim::product(&shape[..axis]), shape[axis].clone(), Dim::product(&shape[axis + 1..]))
    };
    (0..from.len()).find(|&other| around(from, other) == around(to, axis))
}

/// How `node` can give at least the part `read` of its result, if it gains from that.
fn cropped(model: &Model, node: &Node, read: &Part) -> Option<Cropped> {
    let shape = |value: Value| &model.type_of(value).shape;
    let (from, to) = (shape(*node.inputs.first()?), shape(node.outputs[0]));
    let mut result = read.clone();
    // An operand that is broadcast along an axis keeps its one element.
    let operand = |&input: &Value| -> Part {
        let axes = read.iter().zip(shape(input));
        axes.map(|(span, extent)| span.clone().filter(|_| !extent.is_one())).collect()
    };
    let inputs = match &node.op {
        Op::Slice { start, step, size } if step.iter().all(|&step| step == 1) => {
            let axis = |axis: usize| match &read[axis] {
                Some(span) => {
                    let start = &start[axis] + &span.start;
                    sure_span(model, &start, &span.size, &from[axis]).map(Some)
                }
                None if start[axis].is_zero() && size[axis] == from[axis] => Some(None),
                None => sure_span(model, &start[axis], &size[axis], &from[axis]).map(Some),
            };
            vec![(0..from.len()).map(axis).collect::<Option<Part>>()?]
        }
        _ if is_whole(read) => return None,
        Op::Unary(Unary::Keep) => return None,
        op if op.is_elementwise() => node.inputs.iter().map(operand).collect(),
        Op::Transpose { order } => vec![permute(read, &inverse_order(order))],
        Op::Reshape { .. } => {
            let mut input = vec![None; from.len()];
            for (axis, span) in result.iter_mut().enumerate().filter(|(_, span)| span.is_some()) {
                match kept_axis(from, to, axis) {
                    Some(kept) => input[kept].clone_from(span),
                    None => *span = None,
                }
            }
            vec![input]
        }
        Op::MatMul => {
            let mut inputs = Vec::from_iter(node.inputs.iter().map(operand));
            (inputs[0][to.len() - 1], inputs[1][to.len() - 2]) = (None, None);
            inputs
        }
        Op::Softmax { axis } | Op::Cumulative { axis, .. } => {
            result[*axis] = None;
            vec![result.clone()]
        }
        Op::Normalize { axes, .. } | Op::Reduce { axes, .. } => {
            axes.iter().for_each(|&axis| result[axis] = None);
            vec![result.clone()]
        }
        _ => return None,
    };
    (!inputs.iter().all(is_whole)).then_some(Cropped { result, inputs })
}

/// The nodes that are to be cropped, by their results.
fn choose(model: &Model, ledger: &Ledger) -> FxHashMap<Value, Cropped> {
    let mut reads: FxHashMap<Value, Part> = FxHashMap::default();
    let whole = |value: Value| vec![None; model.type_of(value).rank()];
    let read = |reads: &mut FxHashMap<Value, Part>, value: Value, part: Part| {
        let known = reads.entry(value).or_insert_with(|| part.clone());
        let axes = known.iter().zip(&part).zip(&model.type_of(value).shape);
        *known = axes.map(|((a, b), extent)| hull(a, b, extent)).collect();
    };
    model.graph.results.iter().for_each(|&result| read(&mut reads, result, whole(result)));
    let mut chosen = FxHashMap::default();
    for node in model.graph.nodes.iter().rev() {
        let is_slice = matches!(node.op, Op::Slice { .. });
        let way = match node.outputs[..] {
            [output] if ledger.allows(CROP_TO_USE.0) => {
                reads.get(&output).and_then(|part| cropped(model, node, part))
            }
            _ => None,
        };
        for (index, &input) in node.inputs.iter().enumerate() {
            let part = way.as_ref().map_or_else(|| whole(input), |way| way.inputs[index].clone());
            read(&mut reads, input, part);
        }
        for region in node.op.regions() {
            region.each_read(&mut |value| read(&mut reads, value, whole(value)));
        }
        if let Some(way) = way {
            if !is_slice {
                ledger.record(CROP_TO_USE.0, &node.op, &node.origin, None);
            }
            chosen.insert(node.outputs[0], way);
        }
    }
    chosen
}

/// The part `wanted` of a value, from `x`, which is its part `held`.
fn take<'b>(x: Expr<'b>, held: Option<&Part>, wanted: &Part) -> Expr<'b> {
    let (mut start, mut size) = (vec![Dim::ZERO; x.rank()], x.shape());
    for (axis, span) in wanted.iter().enumerate() {
        if let Some(span) = span {
            let first = held.and_then(|held| held[axis].as_ref());
            start[axis] = first.map_or(span.start.clone(), |first| &span.start - &first.start);
            size[axis] = span.size.clone();
        }
    }
    x.apply(Op::Slice { step: vec![1; start.len()], start, size })
}

pub(crate) fn crop(model: Model, ledger: &Ledger) -> Result<Model> {
    let chosen = choose(&model, ledger);
    if chosen.values().all(|way| is_whole(&way.result)) {
        return Ok(model);
    }
    // Whatever reads a cropped value is cropped too, since any other node reads all of its inputs.
    rewriter::replace(
        &model,
        &|node, inputs| {
            let way = chosen.get(node.outputs.first()?)?;
            let held = |index: usize| chosen.get(&node.inputs[index]).map(|way| &way.result);
            let parts = (0..inputs.len()).map(|at| take(inputs[at], held(at), &way.inputs[at]));
            let parts = Vec::from_iter(parts);
            Some(match &node.op {
                Op::Slice { .. } => parts[0],
                Op::Reshape { shape } => {
                    let extent = |(span, all): (&Option<Span>, &Dim)| {
                        span.as_ref().map_or(all, |span| &span.size).clone()
                    };
                    let shape = way.result.iter().zip(shape).map(extent).collect();
                    parts[0].apply(Op::Reshape { shape })
                }
                op => parts[0].builder().emit(op.clone(), &parts),
            })
        },
        None,
    )
}
