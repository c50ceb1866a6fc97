//! Takes the input's share of a recurrent layer out of its loop.
//!
//! Each turn multiplies one step of a sequence by weights, often with the state beside it. One
//! product of all the steps before the loop reads those weights once, and not in every turn.

use netkiln_graph::{Binary, DType, Dim, Expr, Graph, Model, Node, Op, Result, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::rewriter::replace;
use crate::site::producer;

/// The products of all the steps are kept, and may be this many times the size of the sequence.
const MAX_GROWTH: usize = 8;

/// And they may have this many elements, where the sizes have bounds.
const MAX_ELEMENTS: i64 = 16 << 20;

/// The model with such products before their loops. `None` if it has none.
pub fn multiply_before_loops(model: &Model) -> Result<Option<Model>> {
    let mut products = FxHashSet::default();
    model.graph.walk(&mut |node| {
        if let Op::While { body } = &node.op {
            products.extend(Body::new(model, body).products_of_steps());
        }
    });
    if products.is_empty() {
        return Ok(None);
    }
    let is_found = |node: &Node| node.outputs.first().is_some_and(|y| products.contains(y));
    replace(model, &|node, inputs| is_found(node).then(|| hoisted(inputs))?, None).map(Some)
}

struct Body<'m> {
    model: &'m Model,
    graph: &'m Graph,
    producers: FxHashMap<Value, &'m Node>,
    /// The carried values that move by a constant in each turn, and what is computed from one of
    /// them by casts and offsets. An index that is no counter may pick few rows of a large table.
    counters: FxHashSet<Value>,
}

impl<'m> Body<'m> {
    fn new(model: &'m Model, graph: &'m Graph) -> Body<'m> {
        let outputs = |node: &'m Node| node.outputs.iter().map(move |&output| (output, node));
        let producers = graph.nodes.iter().flat_map(outputs).collect();
        let mut body = Body { model, graph, producers, counters: FxHashSet::default() };
        for (&carried, next) in graph.params.iter().zip(&graph.results[1..]) {
            if body.producers.get(next).and_then(|node| body.offset_operand(node)) == Some(carried)
            {
                body.counters.insert(carried);
            }
        }
        for node in &graph.nodes {
            if body.offset_operand(node).is_some_and(|x| body.counters.contains(&x)) {
                body.counters.insert(node.outputs[0]);
            }
        }
        body
    }

    fn is_outer(&self, value: Value) -> bool {
        !self.producers.contains_key(&value) && !self.graph.params.contains(&value)
    }

    /// The operand that varies, if `node` only casts it or offsets it by the same in every turn.
    fn offset_operand(&self, node: &Node) -> Option<Value> {
        let is_fixed = |value: Value| {
            self.is_outer(value) || self.producers.get(&value).is_some_and(|x| x.inputs.is_empty())
        };
        match (&node.op, &node.inputs[..]) {
            (Op::Cast(_), &[x]) => Some(x),
            (Op::Binary(Binary::Add | Binary::Sub), &[x, y]) if is_fixed(y) => Some(x),
            (Op::Binary(Binary::Add | Binary::Sub), &[x, y]) if is_fixed(x) => Some(y),
            _ => None,
        }
    }

    /// The products whose left operand is a step of an outer sequence, or begins with one.
    fn products_of_steps(&self) -> impl Iterator<Item = Value> {
        let is_step = |node: &Node| {
            matches!(node.op, Op::Gather { axis: 0 | 1 })
                && self.is_outer(node.inputs[0])
                && self.counters.contains(&node.inputs[1])
                && self.model.type_of(node.inputs[0]).rank() == 3
                && self.model.type_of(node.inputs[1]).rank() == 0
        };
        let begins_with_step = move |left: &&Node| match left.op {
            Op::Concat { axis: 1 } => {
                self.producers.get(&left.inputs[0]).is_some_and(|x| is_step(x))
            }
            _ => is_step(left),
        };
        let is_found = move |node: &&Node| {
            node.op == Op::MatMul
                && self.producers.get(&node.inputs[0]).is_some_and(begins_with_step)
        };
        self.graph.nodes.iter().filter(is_found).map(|node| node.outputs[0])
    }
}

fn hoisted<'b>(operands: &[Expr<'b>]) -> Option<Expr<'b>> {
    let (left, right, builder) = (operands[0], operands[1], operands[0].builder());
    let Op::Constant(weights) = producer(right)?.0 else { return None };
    let parts = match producer(left)? {
        (Op::Concat { axis: 1 }, parts) => parts,
        _ => vec![left],
    };
    let (Op::Gather { axis }, picked) = producer(parts[0])? else { return None };
    let (sequence, turn) = (picked[0], picked[1]);
    let (depth, &[whole_depth, columns]) = (sequence.dim(2).as_usize()?, weights.shape()) else {
        return None;
    };
    let elements = Dim::product(&[sequence.dim(0), sequence.dim(1), columns.into()]);
    let pays = left.dtype() == DType::F32
        && !sequence.is_constant()
        && columns <= MAX_GROWTH * depth
        && (elements.is_unbounded() || elements.upper_bound() <= MAX_ELEMENTS);
    if !pays {
        return None;
    }
    let rows =
        |start, count| builder.constant(weights.sliced(&[start, 0], &[1, 1], &[count, columns]));
    let of_step = builder.before_region(|| sequence.matmul(rows(0, depth))).gather(axis, turn);
    Some(match &parts[1..] {
        [] => of_step,
        state => Expr::concat(state, 1).matmul(rows(depth, whole_depth - depth)) + of_step,
    })
}
