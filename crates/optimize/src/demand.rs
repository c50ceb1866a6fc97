//! What will become of each value. Rules see only a node's past, so this is worked out backward
//! before each pass.

use netkiln_graph::{Binary, Model, Node, Op, Unary};

/// How a value is used downstream.
#[derive(Clone, Default)]
pub(crate) struct Demand<'m> {
    /// The order of a transpose that it reaches through ops that work in any layout.
    pub transposed: Option<&'m [usize]>,
    /// Whether it is about to be rounded or compared, where its last bit can change a result by a
    /// whole step.
    pub is_rounded: bool,
}

/// The demand on each value, by its index.
pub(crate) fn demands(model: &Model) -> Vec<Demand<'_>> {
    let mut nodes = Vec::new();
    model.graph.walk(&mut |node| nodes.push(node));
    let mut demands = vec![Demand::default(); model.value_count()];
    for node in nodes.into_iter().rev() {
        let Some(output) = node.outputs.first() else { continue };
        let passed = passed_up(model, node, &demands[output.index()]);
        for input in &node.inputs {
            let demand = &mut demands[input.index()];
            demand.transposed = demand.transposed.or(passed.transposed);
            demand.is_rounded |= passed.is_rounded;
        }
    }
    demands
}

fn passed_up<'m>(model: &Model, node: &'m Node, own: &Demand<'m>) -> Demand<'m> {
    let transposed = match &node.op {
        Op::Transpose { order } => Some(&order[..]),
        Op::Concat { .. } | Op::Slice { .. } | Op::Pad { .. } | Op::Reduce { .. } => own.transposed,
        Op::Cumulative { .. } | Op::Softmax { .. } | Op::Normalize { .. } => own.transposed,
        Op::Gather { .. } if model.type_of(node.inputs[1]).rank() == 1 => own.transposed,
        Op::Reshape { shape } if model.type_of(node.inputs[0]).restated_axis(shape).is_some() => {
            own.transposed
        }
        op if op.is_elementwise() => own.transposed,
        _ => None,
    };
    let is_rounded = match &node.op {
        Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc) | Op::Compare(_) => {
            true
        }
        Op::Cast(dtype) => !dtype.is_float() || own.is_rounded,
        Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Min | Binary::Max) => {
            own.is_rounded
        }
        Op::Reshape { .. } | Op::Transpose { .. } | Op::Select => own.is_rounded,
        _ => false,
    };
    Demand { transposed, is_rounded }
}
