//! A graph and its function library, with the names in them resolved.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::plan::Plan;
use super::{ops, proto};
use crate::{Error, Result, UserOperators};

/// The functions of a graph, by name.
pub(super) type Library<'p> = FxHashMap<&'p str, &'p proto::Function>;

/// One output of one node. A function's arguments are numbered after its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Edge {
    pub node: usize,
    pub port: usize,
}

/// The nodes of the main graph or of a function.
pub(super) struct Body<'p> {
    pub nodes: &'p [proto::Node],
    library: &'p Library<'p>,
    by_name: FxHashMap<&'p str, usize>,
    arguments: FxHashMap<&'p str, usize>,
}

impl<'p> Body<'p> {
    pub fn new(nodes: &'p [proto::Node], arguments: &'p [proto::Named], library: &'p Library) -> Result<Self> {
        let mut by_name = FxHashMap::default();
        for (index, node) in nodes.iter().enumerate() {
            if by_name.insert(node.name.as_str(), index).is_some() {
                return Err(Error::Malformed(format!("two nodes are named `{}`", node.name)));
            }
        }
        let arguments = arguments.iter().map(|argument| argument.name.as_str()).zip(nodes.len()..).collect();
        Ok(Body { nodes, library, by_name, arguments })
    }

    /// Finds `node` or `node:port`, or in a function `argument` or `node:output:index`.
    pub fn find(&self, name: &str) -> Option<Edge> {
        if let Some(&node) = self.arguments.get(name) {
            return Some(Edge { node, port: 0 });
        }
        let mut parts = name.splitn(3, ':');
        let node = *self.by_name.get(parts.next()?)?;
        let port = match (parts.next(), parts.next()) {
            (None, _) => 0,
            (Some(port), None) => port.parse().ok()?,
            (Some(output), Some(index)) => self.first_port(node, output)?.checked_add(index.parse().ok()?)?,
        };
        Some(Edge { node, port })
    }

    /// The nodes that fill any of these hash tables, themselves or by the function that they call.
    pub fn fillers_of(&self, tables: &FxHashSet<&str>) -> Vec<Edge> {
        let is_filler = |node: &proto::Node| ops::TABLE_FILLERS.split(' ').any(|op| op == node.op);
        let fills = |node: &proto::Node| {
            let mut called = node.functions().filter_map(|name| self.library.get(name)).flat_map(|it| &it.nodes);
            node.inputs.iter().any(|input| tables.contains(input.trim_end_matches(":0")))
                && (is_filler(node) || called.any(is_filler))
        };
        (0..self.nodes.len()).filter(|&node| fills(&self.nodes[node])).map(|node| Edge { node, port: 0 }).collect()
    }

    fn first_port(&self, node: usize, output: &str) -> Option<usize> {
        let op = self.nodes[node].op.as_str();
        match self.library.get(op) {
            Some(function) => function.signature.outputs.iter().position(|named| named.name == output),
            None => ops::find(op).map_or(Some(0), |operator| operator.first_port(output)),
        }
    }
}

/// A function that is ready to be called.
pub(super) struct Function<'p> {
    pub plan: Plan<'p>,
    pub parameters: Vec<Edge>,
    pub results: Vec<Edge>,
}

impl<'p> Function<'p> {
    fn new(function: &'p proto::Function, library: &'p Library) -> Result<Self> {
        let proto::FunctionSignature { inputs, outputs, .. } = &function.signature;
        let body = Body::new(&function.nodes, inputs, library)?;
        let missing = |name: &str| Error::Malformed(format!("it returns `{name}`, which it does not define"));
        let find = |name: &str| body.find(name).ok_or_else(|| missing(name));
        let returns: FxHashMap<&str, &str> = function.returns.iter().map(|pair| (&*pair.key, &*pair.value)).collect();
        let result = |output: &proto::Named| find(returns.get(&*output.name).ok_or_else(|| missing(&output.name))?);
        let results: Vec<Edge> = outputs.iter().map(result).collect::<Result<_>>()?;
        let mut targets: Vec<Edge> =
            function.control_returns.iter().map(|pair| find(&pair.value)).collect::<Result<_>>()?;
        targets.extend(&results);
        let parameters: Vec<Edge> = (0..inputs.len()).map(|i| Edge { node: body.nodes.len() + i, port: 0 }).collect();
        Ok(Function { plan: Plan::new(&body, &parameters, &targets)?, parameters, results })
    }

    /// Whether a result is the parameter of the same position, unchanged.
    pub fn passes_through(&self, position: usize) -> bool {
        let Some(mut edge) = self.results.get(position).copied() else { return false };
        while self.plan.nodes.get(edge.node).is_some_and(|node| node.op == "Identity")
            && let [source] = self.plan.steps[edge.node].inputs[..]
        {
            edge = source;
        }
        self.parameters.get(position) == Some(&edge)
    }
}

/// All that computing some tensors takes.
#[derive(Default)]
pub(super) struct Program<'p> {
    pub main: Plan<'p>,
    pub functions: IndexMap<&'p str, Function<'p>>,
}

impl<'p> Program<'p> {
    /// Plans the main graph and each function that it reaches, and lists all their unsupported operators at once.
    pub fn new(body: &Body<'p>, fed: &[Edge], targets: &[Edge], users: &UserOperators) -> Result<Self> {
        let (main, library) = (Plan::new(body, fed, targets)?, body.library);
        let mut functions = IndexMap::new();
        let mut unsupported: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        let mut pending = vec![main.needed_nodes()];
        while let Some(nodes) = pending.pop() {
            for node in nodes {
                let direct = Some(node.op.as_str()).filter(|op| library.contains_key(op));
                if direct.is_none() && ops::find(&node.op).is_none() && users.find("", &node.op).is_none() {
                    unsupported.entry(&node.op).or_default().push(node.name.clone());
                    continue;
                }
                for name in node.functions().chain(direct) {
                    if let Some(function) = library.get(name).filter(|_| !functions.contains_key(name)) {
                        let in_function = |error: Error| error.in_node(format!("function `{name}`"));
                        let function = Function::new(function, library).map_err(in_function)?;
                        pending.push(function.plan.needed_nodes());
                        functions.insert(name, function);
                    }
                }
            }
        }
        Error::refuse_operators(unsupported)?;
        Ok(Program { main, functions })
    }
}
