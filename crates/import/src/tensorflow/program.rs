//! A graph and its function library, with the names in them resolved.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::body::{Body, Edge, Library};
use super::plan::Plan;
use super::proto;
use crate::{Error, Result, UserOperators};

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
        let missing =
            |name: &str| Error::Malformed(format!("it returns `{name}`, which it does not define"));
        let find = |name: &str| body.find(name).ok_or_else(|| missing(name));
        let returns: FxHashMap<&str, &str> =
            function.returns.iter().map(|pair| (&*pair.key, &*pair.value)).collect();
        let result = |output: &proto::Named| {
            find(returns.get(&*output.name).ok_or_else(|| missing(&output.name))?)
        };
        let results: Vec<Edge> = outputs.iter().map(result).collect::<Result<_>>()?;
        let mut targets: Vec<Edge> =
            function.control_returns.iter().map(|pair| find(&pair.value)).collect::<Result<_>>()?;
        targets.extend(&results);
        let parameters: Vec<Edge> =
            (0..inputs.len()).map(|i| Edge { node: body.nodes.len() + i, port: 0 }).collect();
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
    /// Plans the main graph and each function that it reaches, and lists all their unsupported
    /// operators at once.
    pub fn new(
        body: &Body<'p>,
        fed: &[Edge],
        targets: &[Edge],
        users: &UserOperators,
    ) -> Result<Self> {
        let (main, library) = (Plan::new(body, fed, targets)?, body.library);
        let mut functions = IndexMap::new();
        let mut unsupported: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        let mut pending = vec![main.needed_nodes()];
        while let Some(nodes) = pending.pop() {
            for node in nodes {
                let direct = Some(node.op.as_str()).filter(|op| library.functions.contains_key(op));
                if direct.is_none()
                    && !(library.is_operator)(&node.op)
                    && users.find("", &node.op).is_none()
                {
                    unsupported.entry(&node.op).or_default().push(node.name.clone());
                    continue;
                }
                for name in node.functions().chain(direct) {
                    if let Some(function) =
                        library.functions.get(name).filter(|_| !functions.contains_key(name))
                    {
                        let in_function =
                            |error: Error| error.in_node(format!("function `{name}`"));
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
