//! The backward pass: it visits a model's nodes last to first, and sums the cotangent of each
//! value.

use netkiln_graph::{
    Error, Expr, Flow, Graph, Model, Node, Op, Origin, Replay, Result, Step, Value, invalid,
};
use rustc_hash::FxHashMap;

/// The most nodes at each end of a path that a message lists.
const LISTED_AT_EACH_END: usize = 8;

pub(super) type Sums<'b> = FxHashMap<Value, Expr<'b>>;

pub(super) struct Backward<'r, 'm, 'b> {
    pub replay: &'r mut Replay<'m, 'b>,
    /// By value: whether it is computed from any of the tensors that gradients are wanted for.
    depends: Vec<bool>,
    /// The cotangents so far, within the region at hand.
    pub sums: Sums<'b>,
    /// For each value that has a cotangent, a node that gave it one, and that node's output.
    readers: FxHashMap<Value, (&'m Node, Value)>,
    /// The first node that passed nothing on, and its output.
    flat: Option<(&'m Node, Value)>,
    pub max_iterations: Option<i64>,
    /// How many loops are around the region at hand.
    pub loops: usize,
}

impl<'r, 'm, 'b> Backward<'r, 'm, 'b> {
    /// The gradient for each named source, from the cotangents of some outputs. It is `None` where
    /// they do not depend on the source. Depending on it only through steps, as a quantized model
    /// does, is refused: zeros would mislead.
    pub fn gradients(
        replay: &'r mut Replay<'m, 'b>,
        seeds: &[(usize, Expr<'b>)],
        sources: &[(&str, Value)],
        max_iterations: Option<i64>,
    ) -> Result<Vec<Option<Expr<'b>>>> {
        let model = replay.model;
        let mut depends = vec![false; model.value_count()];
        sources.iter().for_each(|(_, source)| depends[source.index()] = true);
        spread(&model.graph, &mut depends);
        let (sums, readers) = Default::default();
        let mut pass =
            Backward { replay, depends, sums, readers, flat: None, max_iterations, loops: 0 };
        seeds
            .iter()
            .for_each(|&(output, cotangent)| pass.add(model.graph.results[output], cotangent));
        pass.region(&model.graph)?;
        let gradients: Vec<_> =
            sources.iter().map(|(_, source)| pass.sums.get(source).copied()).collect();
        if let Some((node, output)) = pass.flat {
            for (source, _) in
                sources.iter().zip(&gradients).filter(|(_, gradient)| gradient.is_none())
            {
                if sources.len() == 1 {
                    return Err(pass.refusal(
                        node,
                        output,
                        &format!("passes no gradient on to `{}`", source.0),
                    ));
                }
                Backward::gradients(pass.replay, seeds, &[*source], max_iterations)?;
            }
        }
        Ok(gradients)
    }

    pub fn model(&self) -> &'m Model {
        self.replay.model
    }

    /// Whether a cotangent is wanted for the value.
    pub fn is_active(&self, value: Value) -> bool {
        self.depends[value.index()] && self.model().type_of(value).dtype.is_float()
    }

    pub fn add(&mut self, value: Value, term: Expr<'b>) {
        if self.is_active(value) {
            self.sums.entry(value).and_modify(|sum| *sum = *sum + term).or_insert(term);
        }
    }

    /// Records that `value` is on the way from `output` of `node` to the sources.
    pub fn note_reader(&mut self, value: Value, node: &'m Node, output: Value) {
        self.readers.entry(value).or_insert((node, output));
    }

    /// Passes the cotangents of a region that has just been replayed back through its nodes.
    pub fn region(&mut self, graph: &'m Graph) -> Result<()> {
        let builder = self.replay.builder;
        for node in graph.nodes.iter().rev() {
            let Some(&output) = node.outputs.iter().find(|output| self.sums.contains_key(output))
            else {
                continue;
            };
            builder.set_origin(origin_of_gradient(node));
            match &node.op {
                Op::If { then, otherwise } => self.branch(node, output, [then, otherwise])?,
                Op::While { body } => self.repeat(node, output, body)?,
                _ => self.node(node, output)?,
            }
            builder
                .check()
                .map_err(|error| invalid!("in the gradient of {}: {error}", node.origin))?;
        }
        Ok(())
    }

    fn node(&mut self, node: &'m Node, output: Value) -> Result<()> {
        let (op, inputs) =
            (node.op.map_dims(|size| self.replay.size(size)), self.replay.all(&node.inputs));
        let (result, cotangent) = (self.replay.get(output), self.sums[&output]);
        let starts = op.part_starts(&inputs);
        for (operand, &input) in node.inputs.iter().enumerate() {
            let step = Step {
                inputs: &inputs,
                operand,
                starts: &starts,
                output: result,
                cotangent,
                sum: self.sums.get(&input).copied(),
            };
            let flow = match op {
                _ if !self.depends[input.index()] => continue,
                Op::Bitcast(_) => Flow::Undefined,
                _ if self.is_active(input) => op.gradient(&step),
                _ => Flow::Flat,
            };
            match flow {
                Flow::Adds(term) => self.add(input, term),
                Flow::Sum(sum) => drop(self.sums.insert(input, sum)),
                Flow::Flat => drop(self.flat.get_or_insert((node, output))),
                Flow::Undefined => return Err(self.refusal(node, output, "has no gradient")),
            }
            self.note_reader(input, node, output);
        }
        Ok(())
    }

    /// Says what is wrong with `node`, and how the differentiated output leads to it.
    pub fn refusal(&self, node: &'m Node, output: Value, problem: &str) -> Error {
        let steps: Vec<_> =
            std::iter::successors(Some((node, output)), |step| self.readers.get(&step.1).copied())
                .take(self.readers.len() + 1)
                .collect();
        let model = self.model();
        let end = model.graph.results.iter().position(|&result| result == steps[steps.len() - 1].1);
        let end = end.and_then(|end| model.outputs.get(end)).map_or("", |port| &port.name);
        let mut path: Vec<String> = steps.iter().rev().map(|(node, _)| label(node)).collect();
        path.dedup();
        if path.len() > 3 * LISTED_AT_EACH_END {
            let hidden = LISTED_AT_EACH_END..path.len() - LISTED_AT_EACH_END;
            path.splice(hidden.clone(), [format!("{} more", hidden.len())]);
        }
        invalid!("{} {problem}; the path to it is `{end}` <- {}", label(node), path.join(" <- "))
    }
}

fn label(node: &Node) -> String {
    match node.origin.sources().last() {
        Some(source) => format!("`{}` ({})", source.name, source.operator),
        None => format!("a `{}`", node.op.name()),
    }
}

fn origin_of_gradient(node: &Node) -> Origin {
    let source = node.origin.sources().first();
    source.map_or_else(Origin::default, |source| {
        Origin::new(&format!("grad/{}", source.name), &source.operator)
    })
}

/// The values that a node reads: its operands, and all that its regions read.
pub(super) fn reads(node: &Node) -> Vec<Value> {
    let mut values = Vec::new();
    node.each_read(&mut |value| values.push(value));
    values
}

/// Marks all that is computed from the marked values. In a loop that reads any of them, every
/// carried value is.
fn spread(graph: &Graph, depends: &mut [bool]) {
    for node in graph.nodes.iter() {
        if reads(node).iter().any(|value| depends[value.index()]) {
            for region in node.op.regions() {
                region.params.iter().for_each(|param| depends[param.index()] = true);
                spread(region, depends);
            }
            node.outputs.iter().for_each(|output| depends[output.index()] = true);
        }
    }
}
