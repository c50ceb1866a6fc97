//! Models: a graph with its inputs, outputs and variables.

use crate::{Allowance, Dim, Graph, Node, Op, Result, Symbol, Tensor, Type, Value, ensure};

/// The deepest that branches and loops may nest. Passes recurse on regions, and on nothing else.
pub const MAX_NESTING: usize = 32;

/// The most nodes that a model may have, with its inputs and constants. A node counts once for each
/// output.
pub const MAX_NODES: usize = 1 << 22;

pub fn check_node_count(count: usize) -> Result<()> {
    ensure!(count <= MAX_NODES, "the model passes the limit of {MAX_NODES} nodes");
    Ok(())
}

/// How integers stand for real numbers: `(q - zero_point) * scale`.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantization {
    pub scale: Vec<f32>,
    pub zero_point: Vec<i64>,
    /// The axis that the scales run along, if there are several.
    pub axis: Option<usize>,
    /// How many neighbours along that axis share a scale, if it is by blocks.
    pub block: Option<usize>,
}

/// An input or output, as the user knows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: String,
    pub quantization: Option<Quantization>,
}

/// What a probe's name begins with. No name that users can type does.
const PROBE: &str = "\0probe ";

impl Port {
    /// An input that is added to the named tensor, and so has the same gradient. It exists until
    /// that is derived.
    pub fn probe(tensor: &str) -> Port {
        format!("{PROBE}{tensor}").as_str().into()
    }

    /// The tensor that this is the probe of.
    pub fn probed(&self) -> Option<&str> {
        self.name.strip_prefix(PROBE)
    }
}

impl From<&str> for Port {
    fn from(name: &str) -> Port {
        Port { name: name.to_owned(), quantization: None }
    }
}

/// A tensor that persists from call to call.
///
/// An extent of its parameter may be a symbol of its own, which then differs in `initial` and in
/// the next value.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    pub initial: Tensor,
}

/// A whole program.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    /// Its parameters are the inputs, then the variables. Its results are the outputs, then the
    /// variables' next values.
    pub graph: Graph,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub variables: Vec<Variable>,
    /// The free dimensions, in the signature's order.
    pub dims: Vec<Symbol>,
    /// The keys and values that the model's file carried.
    pub metadata: Vec<(String, String)>,
    pub allowance: Allowance,
    pub(crate) types: Vec<Type>,
}

/// An extent of a branch's or loop's output that is a symbol which that node defines.
#[derive(Clone, Debug, PartialEq)]
pub struct DefinedExtent {
    pub symbol: Symbol,
    pub output: usize,
    pub axis: usize,
}

impl Model {
    pub fn type_of(&self, value: Value) -> &Type {
        &self.types[value.index()]
    }

    /// One more than the greatest [`Value::index`]. Not every index below it is in use.
    /// The extents of variables that change from call to call, such as the length of a cache.
    pub fn state_dims(&self) -> Vec<Symbol> {
        let extents = self.graph.params[self.inputs.len()..]
            .iter()
            .flat_map(|&param| &self.type_of(param).shape);
        extents
            .filter_map(Dim::as_symbol)
            .cloned()
            .collect::<indexmap::IndexSet<_>>()
            .into_iter()
            .collect()
    }

    pub fn value_count(&self) -> usize {
        self.types.len()
    }

    /// The symbols that an `If` or a `While` defines.
    ///
    /// Each takes the extent of the value that flows into that output: the branch's result, or the
    /// loop's initial and then its next value.
    pub fn defined_extents(&self, node: &Node) -> Vec<DefinedExtent> {
        let sources = match &node.op {
            Op::If { then, .. } => &then.results[..],
            Op::While { .. } => &node.inputs[1..],
            _ => &[],
        };
        let mut defined = Vec::new();
        for (output, (&value, &source)) in node.outputs.iter().zip(sources).enumerate() {
            for (axis, (extent, given)) in
                self.type_of(value).shape.iter().zip(&self.type_of(source).shape).enumerate()
            {
                let symbol = extent.as_symbol().filter(|_| extent != given);
                defined.extend(symbol.map(|symbol| DefinedExtent {
                    symbol: symbol.clone(),
                    output,
                    axis,
                }));
            }
        }
        defined
    }

    /// How often each value is read, by [`Value::index`]. Results count, and so do reads from inner
    /// regions.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.value_count()];
        self.graph.each_read(&mut |value| counts[value.index()] += 1);
        counts
    }

    /// Removes the nodes that no result and no effect depends on.
    pub fn remove_dead_code(&mut self) {
        let mut graph = std::mem::take(&mut self.graph);
        self.prune(&mut graph, &mut vec![false; self.value_count()]);
        self.graph = graph;
    }

    fn prune(&self, graph: &mut Graph, live: &mut [bool]) {
        graph.results.iter().for_each(|value| live[value.index()] = true);
        graph.nodes.reverse();
        graph.nodes.retain_mut(|node| {
            let is_read = node.outputs.iter().any(|value| live[value.index()]);
            let is_kept =
                is_read || node.op.has_effects() || !self.defined_extents(node).is_empty();
            if is_kept {
                node.op.regions_mut().for_each(|region| self.prune(region, live));
                node.inputs.iter().for_each(|value| live[value.index()] = true);
            }
            is_kept
        });
        graph.nodes.reverse();
    }
}
