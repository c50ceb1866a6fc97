//! Copies a model into a new builder, offering each node to the rules.

use std::cell::RefCell;

use netkiln_graph::{Builder, Expr, Graph, Model, Node, Op, Result, Type, Value, invalid};

use crate::Options;
use crate::demand::{Demand, demands};
use crate::site::{Ledger, Pass, Rule, Site};

/// The one rule that replaces a node with a whole region, and so is the rewriter's own.
pub(crate) const INLINE_BRANCH: (&str, &str) =
    ("inline-branch", "an `if` on a constant becomes the branch taken");

/// Builds something from a node of the old model and its new inputs.
type Hook<'h> = &'h dyn for<'b> Fn(&Node, &[Expr<'b>]) -> Option<Expr<'b>>;

pub(crate) fn rebuild(model: &Model, rules: &[Rule], ledger: &Ledger) -> Result<Model> {
    copy(model, rules, ledger, &|_, _| None, None)
}

/// The model with what `replacement` gives in place of each node. With a `probe`, the one output is
/// a stack of what that gives for each node.
pub(crate) fn replace(model: &Model, replacement: Hook, probe: Option<Hook>) -> Result<Model> {
    copy(model, &[], &Ledger::new(&Options::default()), replacement, probe)
}

fn copy(
    model: &Model,
    rules: &[Rule],
    ledger: &Ledger,
    replacement: Hook,
    probe: Option<Hook>,
) -> Result<Model> {
    let builder = Builder::after(model);
    let params = builder.params_like(model, |_, _| None);
    let mut rewriter = Rewriter {
        pass: Pass { builder: &builder, rules, ledger, readers: RefCell::default() },
        model,
        use_counts: model.use_counts(),
        demands: demands(model),
        copies: vec![None; model.value_count()],
        replacement,
        probe,
        probed: Vec::new(),
    };
    let mut results = rewriter.copy_graph(&model.graph, &params)?;
    let next_values = results.split_off(model.outputs.len());
    let outputs = match probe {
        Some(_) => vec![("probed".into(), Expr::stack(&rewriter.probed, 0))],
        None => model.outputs.iter().cloned().zip(results).collect(),
    };
    let mut rebuilt = builder.finish(outputs, &next_values)?;
    rebuilt.metadata = model.metadata.clone();
    Ok(rebuilt)
}

struct Rewriter<'b> {
    pass: Pass<'b>,
    model: &'b Model,
    /// These three are by the index of an old value.
    use_counts: Vec<u32>,
    demands: Vec<Demand<'b>>,
    copies: Vec<Option<Expr<'b>>>,
    replacement: Hook<'b>,
    probe: Option<Hook<'b>>,
    probed: Vec<Expr<'b>>,
}

impl<'b> Rewriter<'b> {
    fn copy_graph(&mut self, graph: &Graph, params: &[Expr<'b>]) -> Result<Vec<Expr<'b>>> {
        self.define(&graph.params, params, &[]);
        for node in &graph.nodes {
            let inputs = self.copies_of(&node.inputs)?;
            self.pass.builder.set_origin(node.origin.clone());
            self.probed.extend(self.probe.and_then(|probe| probe(node, &inputs)));
            let outputs = (self.replacement)(node, &inputs)
                .map_or_else(|| self.copy_node(node, &inputs), |y| Ok(vec![y]))?;
            self.pass.builder.check().map_err(|error| invalid!("{}: {error}", node.origin))?;
            self.define(&node.outputs, &outputs, &inputs);
        }
        self.copies_of(&graph.results)
    }

    fn define(&mut self, old: &[Value], new: &[Expr<'b>], inputs: &[Expr<'b>]) {
        for (old, new) in old.iter().zip(new) {
            self.copies[old.index()] = Some(*new);
            // A node that turned out to be one of its operands stops being a reader of it.
            let mut readers = self.pass.readers.borrow_mut();
            let count = readers.entry(new.value()).or_default();
            *count =
                (*count + self.use_counts[old.index()]).saturating_sub(inputs.contains(new).into());
        }
    }

    fn copies_of(&self, values: &[Value]) -> Result<Vec<Expr<'b>>> {
        values
            .iter()
            .map(|value| {
                self.copies[value.index()].ok_or_else(|| invalid!("{value:?} is undefined"))
            })
            .collect()
    }

    fn types_of(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.model.type_of(value).clone()).collect()
    }

    fn copy_region(&mut self, graph: &Graph) -> Result<Graph> {
        self.pass
            .builder
            .region(&self.types_of(&graph.params), |params| self.copy_graph(graph, params))
    }

    fn copy_node(&mut self, node: &Node, inputs: &[Expr<'b>]) -> Result<Vec<Expr<'b>>> {
        let builder = self.pass.builder;
        let op = match (&node.op, &node.outputs[..]) {
            (Op::If { then, otherwise }, _) => match inputs[0].as_splat() {
                Some(holds) if self.pass.ledger.allows(INLINE_BRANCH.0) => {
                    return self.inline(node, if holds.bits() != 0 { then } else { otherwise });
                }
                _ => Op::If {
                    then: self.copy_region(then)?,
                    otherwise: self.copy_region(otherwise)?,
                },
            },
            (Op::While { body }, _) => Op::While { body: self.copy_region(body)? },
            (op @ Op::Extern { .. }, _) => op.clone(),
            (op, &[output]) => {
                let (ty, demand) = (self.model.type_of(output), &self.demands[output.index()]);
                return Ok(vec![
                    Site {
                        pass: &self.pass,
                        op,
                        inputs,
                        ty,
                        origin: &node.origin,
                        demand,
                        depth: 0,
                    }
                    .build(),
                ]);
            }
            (op, _) => {
                builder.set_origin(node.origin.clone());
                builder.effect(op.clone(), inputs[0]);
                return Ok(Vec::new());
            }
        };
        builder.set_origin(node.origin.clone());
        Ok(builder.emit_with_regions(op, inputs, self.types_of(&node.outputs)))
    }

    fn inline(&mut self, node: &Node, branch: &Graph) -> Result<Vec<Expr<'b>>> {
        let builder = self.pass.builder;
        self.pass.ledger.record(INLINE_BRANCH.0, &node.op, &node.origin, None);
        let results = self.copy_graph(branch, &[])?;
        builder.set_origin(node.origin.clone());
        // Later nodes are written in terms of the symbols that the `if` defined.
        for defined in self.model.defined_extents(node) {
            builder.effect(
                Op::Size { symbol: defined.symbol },
                builder.dim(results[defined.output].dim(defined.axis)),
            );
        }
        let restate = |(result, ty): (Expr<'b>, Type)| {
            if result.ty() == ty { result } else { result.apply(Op::Reshape { shape: ty.shape }) }
        };
        Ok(results.into_iter().zip(self.types_of(&node.outputs)).map(restate).collect())
    }
}
