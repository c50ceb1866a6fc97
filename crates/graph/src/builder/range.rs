//! The least and greatest value of integer tensors. It bounds sizes that the data decides, and
//! spares index wrapping.

use super::State;
use crate::{Binary, DType, Dim, Node, Op, Reduction, Unary};

pub(super) type Range = (i128, i128);

/// Larger constants are not read; their range is their type's.
const MAX_SCANNED: usize = 1 << 14;

pub(super) fn of_dtype(dtype: DType) -> Range {
    if dtype.is_float() { (i128::MIN, i128::MAX) } else { dtype.integer_range() }
}

pub(super) fn of_node(state: &State, node: &Node) -> Range {
    let dtype = state.model.type_of(node.outputs[0]).dtype;
    let whole = of_dtype(dtype);
    let derived = if dtype.is_float() { limits_of_float(state, node) } else { derive(state, node) };
    // A result that might wrap could be anything.
    derived.filter(|range| whole.0 <= range.0 && range.1 <= whole.1).unwrap_or(whole)
}

/// Only a clamp is followed, so that a quantized value keeps its range. Zero is inside, since NaN
/// is cast to it.
fn limits_of_float(state: &State, node: &Node) -> Option<Range> {
    let range = match &node.op {
        Op::Constant(tensor) if tensor.len() == 1 => {
            let x = Some(tensor.as_splat()?.as_f64()).filter(|x| x.abs() < 1e9)?;
            Some((x.floor() as i128, x.ceil() as i128))
        }
        Op::Binary(Binary::Min | Binary::Max) => derive(state, node),
        _ => None,
    };
    hull([range?, (0, 0)])
}

fn hull(ranges: impl IntoIterator<Item = Range>) -> Option<Range> {
    ranges.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

fn corners(a: Range, b: Range, f: fn(i128, i128) -> i128) -> Option<Range> {
    hull([f(a.0, b.0), f(a.0, b.1), f(a.1, b.0), f(a.1, b.1)].map(|x| (x, x)))
}

fn derive(state: &State, node: &Node) -> Option<Range> {
    let input = |position: usize| state.facts[node.inputs[position].index()].range;
    let extent = |axis: usize| &state.model.type_of(node.inputs[0]).shape[axis];
    let positions = |extent: &Dim| Some((0, (extent.upper_bound() - 1).max(0).into()));
    let sum_of =
        |count: Dim| corners(input(0), (0, count.upper_bound().into()), i128::saturating_mul);
    match &node.op {
        Op::Constant(tensor) if tensor.len() <= MAX_SCANNED => {
            hull(tensor.without_broadcast().scalars().map(|x| (x.as_i128(), x.as_i128())))
        }
        Op::Dims { values, .. } => {
            hull(values.iter().map(|x| (x.lower_bound().into(), x.upper_bound().into())))
        }
        Op::Iota { shape, axis } => positions(&shape[*axis]),
        Op::ArgSort { .. } => positions(state.model.type_of(node.inputs[0]).shape.last()?),
        Op::Cast(_) | Op::Reshape { .. } | Op::Transpose { .. } | Op::Broadcast { .. } => {
            Some(input(0))
        }
        Op::Slice { .. } | Op::Gather { .. } => Some(input(0)),
        Op::Concat { .. } | Op::Pad { .. } => hull((0..node.inputs.len()).map(input)),
        Op::Select => hull([input(1), input(2)]),
        Op::Scatter { combine: None } => hull([input(0), input(2)]),
        Op::Unary(Unary::Neg) => Some((-input(0).1, -input(0).0)),
        Op::Binary(Binary::Add) => corners(input(0), input(1), i128::saturating_add),
        Op::Binary(Binary::Sub) => corners(input(0), input(1), i128::saturating_sub),
        Op::Binary(Binary::Mul) => corners(input(0), input(1), i128::saturating_mul),
        Op::Binary(Binary::Min) => corners(input(0), input(1), i128::min),
        Op::Binary(Binary::Max) => corners(input(0), input(1), i128::max),
        Op::Binary(Binary::Div) if input(1).0 > 0 => {
            corners(input(0), input(1), i128::saturating_div)
        }
        Op::Binary(Binary::Rem) if input(0).0 >= 0 && input(1).0 >= 0 => {
            Some((0, (input(1).1 - 1).max(0)))
        }
        Op::Reduce { kind: Reduction::Sum, axes } => {
            sum_of(Dim::product(axes.iter().map(|&axis| extent(axis))))
        }
        Op::Cumulative { kind: Reduction::Sum, axis } => sum_of(extent(*axis).clone()),
        Op::Reduce { kind: Reduction::Max | Reduction::Min, axes } => {
            axes.iter().all(|&axis| extent(axis).lower_bound() > 0).then(|| input(0))
        }
        _ => None,
    }
}
