//! A pass backwards over a region, which finds the values that must be in memory, and where.
//!
//! A value whose user would only copy it (into a concatenation, a padded input or an output) gets
//! that place as its destination, so that its own kernel writes it there.

use netkiln_graph::{Binary, DType, Dim, Graph, Model, Node, Op, Value};
use rustc_hash::FxHashMap;

use super::Planner;
use super::movement::concat_parts;
use crate::affine::{Affine, inverse, is, upper};
use crate::buffer::View;
use crate::error::Result;

/// With this much depth, a strided row takes few enough cache lines.
const SHORT_DEPTH: usize = 64;

/// The kernels that read a value.
#[derive(Clone, Copy, PartialEq)]
enum Readers {
    None,
    /// Only the one that computes this value.
    One(Value),
    Several,
    /// It must be in memory, whatever reads it.
    Memory,
}

pub struct Placement {
    destinations: FxHashMap<Value, View>,
    readers: Vec<Readers>,
    use_counts: Vec<u32>,
    /// How many of those uses take the value with any strides at full speed.
    easy_uses: Vec<u32>,
    /// The padded input of each window, by the window's result.
    pub padded: FxHashMap<Value, View>,
}

impl Placement {
    pub fn new(model: &Model) -> Placement {
        let readers = vec![Readers::None; model.value_count()];
        Placement {
            destinations: FxHashMap::default(),
            readers,
            use_counts: model.use_counts(),
            easy_uses: vec![0; model.value_count()],
            padded: FxHashMap::default(),
        }
    }

    pub fn destination(&self, value: Value) -> Option<View> {
        self.destinations.get(&value).cloned()
    }

    pub fn set_destination(&mut self, value: Value, view: View) {
        self.destinations.insert(value, view);
    }

    pub fn is_shared(&self, value: Value) -> bool {
        matches!(self.readers[value.index()], Readers::Several | Readers::Memory)
    }

    pub fn suits_any_order(&self, value: Value) -> bool {
        let easy = self.easy_uses[value.index()];
        easy > 0 && easy == self.use_counts[value.index()]
    }

    pub fn is_read_once(&self, value: Value) -> bool {
        self.use_counts[value.index()] == 1
    }

    fn read(&mut self, value: Value, reader: Readers) {
        let known = &mut self.readers[value.index()];
        *known = match (*known, reader) {
            (Readers::Memory, _) | (_, Readers::Memory) => Readers::Memory,
            (known, _) if known == Readers::None || known == reader => reader,
            _ => Readers::Several,
        };
    }

    /// Notes which kernels read the inputs of `node`, all of whose users have been seen.
    fn read_inputs(&mut self, node: &Node, model: &Model, producers: &FxHashMap<Value, &Node>) {
        // A product reads floats of its left operand one by one, from wherever they are.
        if node.op == Op::MatMul {
            let left = model.type_of(node.inputs[0]);
            let is_easy =
                left.dtype.is_float() && upper(&left.shape[left.rank() - 1]) <= SHORT_DEPTH;
            self.easy_uses[node.inputs[0].index()] += u32::from(is_easy);
        }
        // Each reader widens bytes for itself, which costs less than storing them wide.
        if let [output] = node.outputs[..]
            && self.readers[output.index()] == Readers::Several
            && !self.destinations.contains_key(&output)
            && widens_bytes(node, model, producers)
        {
            self.readers[output.index()] = Readers::One(output);
            return node.inputs.iter().for_each(|&input| self.read(input, Readers::Several));
        }
        let fuses = node.op.is_elementwise() || matches!(node.op, Op::Reshape { .. });
        let reader = match node.outputs[..] {
            [output]
                if fuses && !self.destinations.contains_key(&output) && !self.is_shared(output) =>
            {
                self.readers[output.index()]
            }
            [output] => Readers::One(output),
            _ => Readers::Several,
        };
        for &input in &node.inputs {
            let repeated = node.op.is_elementwise()
                && model.type_of(input).shape != model.type_of(node.outputs[0]).shape;
            let twice = !fuses && node.inputs.len() == 2 && node.inputs[0] == node.inputs[1];
            self.read(input, if repeated || twice { Readers::Several } else { reader });
        }
    }

    /// What a branch or loop reads from outside is computed before it.
    fn read_from_outside(&mut self, region: &Graph, producers: &FxHashMap<Value, &Node>) {
        region.each_read(&mut |value| {
            if producers.contains_key(&value) {
                self.read(value, Readers::Memory);
            }
        });
    }
}

/// Whether `node` casts bytes to 16 bits, or adds a number to such a cast.
fn widens_bytes(node: &Node, model: &Model, producers: &FxHashMap<Value, &Node>) -> bool {
    let is_cast = |node: &Node| {
        node.op == Op::Cast(DType::I16) && model.type_of(node.inputs[0]).dtype.size() == 1
    };
    let is_number = |node: &Node| matches!(&node.op, Op::Constant(tensor) if tensor.len() == 1);
    let is_from = |input: usize, is: &dyn Fn(&Node) -> bool| {
        producers.get(&node.inputs[input]).is_some_and(|node| is(node))
    };
    is_cast(node)
        || (node.op == Op::Binary(Binary::Add) && is_from(0, &is_cast) && is_from(1, &is_number))
}

impl Planner<'_> {
    pub(super) fn place(&mut self, graph: &Graph, targets: &[View]) -> Result<()> {
        let producers: FxHashMap<Value, &Node> = graph
            .nodes
            .iter()
            .flat_map(|node| node.outputs.iter().map(move |&output| (output, node)))
            .collect();
        for (&result, target) in
            graph.results.iter().zip(targets).filter(|(result, _)| producers.contains_key(result))
        {
            self.offer(result, target.clone());
            self.placement.read(result, Readers::Memory);
        }
        for node in graph.nodes.iter().rev() {
            self.origin = node.origin.clone();
            for (input, view) in self.wishes(node, &producers)? {
                if producers.contains_key(&input) {
                    self.offer(input, view);
                }
            }
            self.placement.read_inputs(node, self.model, &producers);
            node.op
                .regions()
                .for_each(|region| self.placement.read_from_outside(region, &producers));
        }
        Ok(())
    }

    /// Whether the inputs of `node` lie inside its result whenever they are computed. Sizes that
    /// the caller gave are checked before any work, but others only just before the node, when its
    /// inputs would already be stored.
    fn is_sure_to_fit(&self, node: &Node) -> bool {
        let (from, to) = (self.model.type_of(node.inputs[0]), self.model.type_of(node.outputs[0]));
        let is_extent =
            |size: &Dim| size.lower_bound() >= 0 || self.is_given(size) || Dim::ZERO.at_most(size);
        let holds_inputs = match node.op {
            Op::Reshape { .. } => {
                from.shape.iter().chain(&to.shape).all(|extent| self.is_given(extent))
                    || from.element_count() == to.element_count()
            }
            Op::Concat { axis } => {
                node.inputs.iter().all(|&part| is_extent(&self.model.type_of(part).shape[axis]))
            }
            _ => true,
        };
        holds_inputs && node.op.dims().chain(&to.shape).all(is_extent)
    }

    /// Where `node` would have its inputs be.
    fn wishes(
        &mut self,
        node: &Node,
        producers: &FxHashMap<Value, &Node>,
    ) -> Result<Vec<(Value, View)>> {
        let (Some(&input), &[output]) = (node.inputs.first(), &node.outputs[..]) else {
            return Ok(Vec::new());
        };
        if !self.is_sure_to_fit(node) {
            return Ok(Vec::new());
        }
        let (from, destination) = (self.shape(input), self.placement.destination(output));
        let producer = producers.get(&input).map(|producer| &producer.op);
        let wish = match &node.op {
            Op::Concat { axis } => {
                return Ok(concat_parts(
                    self.model,
                    node,
                    *axis,
                    &self.destination_or_new(output)?,
                ));
            }
            Op::Pad { before, .. } => Some(self.destination_or_new(output)?)
                .map(|all| all.with(all.at.window(before, &from))),
            // A scatter overwrites its input, so only another's result, which is part of nothing
            // else, can be there.
            Op::Scatter { .. }
                if matches!(producer, Some(Op::Scatter { .. }))
                    && self.placement.is_read_once(input) =>
            {
                Some(self.destination_or_new(output)?)
            }
            Op::Transpose { order } => destination
                .map(|destination| destination.with(destination.at.permute(&inverse(order)))),
            Op::Reshape { shape } => match (destination, producer) {
                (Some(destination), _) => {
                    destination.at.reshape(shape, &from).map(|at| destination.with(at))
                }
                // Merging transposed axes takes a copy, unless they were written in their new
                // order.
                (None, Some(Op::Transpose { order })) => {
                    let transposed =
                        Affine::dense(&self.shape(producers[&input].inputs[0])).permute(order);
                    transposed
                        .reshape(&from, shape)
                        .is_none()
                        .then(|| self.allocate(self.dtype(input), &from))
                        .transpose()?
                }
                _ => None,
            },
            Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. }
                if !matches!(producer, None | Some(Op::Transpose { .. })) =>
            {
                self.reserve_padded(node)?
            }
            _ => None,
        };
        Ok(wish.map(|view| (input, view)).into_iter().collect())
    }

    /// Makes `view` the destination of `value`, if it has none and its kernel can write there at
    /// full speed.
    fn offer(&mut self, value: Value, view: View) {
        let shape = self.shape(value);
        let innermost = shape.iter().rposition(|extent| !is(extent, 1));
        // A size that the data decides may not be known yet when the value is computed.
        let known = |symbol: &netkiln_graph::Symbol| {
            self.bound.contains(symbol)
                || shape.iter().any(|extent| extent.symbols().contains(symbol))
        };
        let in_time = view
            .at
            .strides
            .iter()
            .chain([&view.at.offset])
            .all(|dim| dim.symbols().iter().all(known));
        if in_time && innermost.is_none_or(|axis| is(&view.at.strides[axis], 1)) {
            self.placement.destinations.entry(value).or_insert(view);
        }
    }
}
