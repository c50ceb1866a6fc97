//! Builds the nodes of one model again in another builder, as often as is wanted and with other
//! sizes.

use rustc_hash::FxHashMap;

use crate::{Builder, Dim, Expr, Graph, Model, Node, Op, Port, Result, Symbol, Type, Value};

/// What each value and symbol of `model` stands for in `builder`. Running a region again replaces
/// its entries.
pub struct Replay<'m, 'b> {
    pub builder: &'b Builder,
    pub model: &'m Model,
    copies: Vec<Option<Expr<'b>>>,
    sizes: FxHashMap<Symbol, Dim>,
    /// Whether nodes keep their origins. Otherwise they take the builder's.
    keeps_origins: bool,
    before_each: Hook<'b>,
}

/// Sees an op that has one output, and its operands, just before they are added.
type Hook<'b> = fn(&'b Builder, &Op, &[Expr<'b>]);

impl<'m, 'b> Replay<'m, 'b> {
    /// For a model that stands for one node of another.
    pub fn inlined(builder: &'b Builder, model: &'m Model) -> Self {
        let copies = vec![None; model.value_count()];
        Replay {
            builder,
            model,
            copies,
            sizes: FxHashMap::default(),
            keeps_origins: false,
            before_each: |_, _, _| {},
        }
    }

    pub(crate) fn copying(builder: &'b Builder, model: &'m Model, before_each: Hook<'b>) -> Self {
        Replay { keeps_origins: true, before_each, ..Replay::inlined(builder, model) }
    }

    /// Copies a whole model into an empty builder, with its variables, and with the inputs for
    /// which `value_of` has no other value. It also gives the results.
    pub fn whole(
        builder: &'b Builder,
        model: &'m Model,
        value_of: impl Fn(&Port, &Type) -> Option<Expr<'b>>,
    ) -> Result<(Self, Vec<Expr<'b>>)> {
        let mut replay = Replay::copying(builder, model, |_, _, _| {});
        let results = replay.run(&model.graph, &builder.params_like(model, value_of))?;
        Ok((replay, results))
    }

    /// Says what a symbol of the model stands for.
    pub fn bind(&mut self, symbol: Symbol, size: Dim) {
        self.sizes.insert(symbol, size);
    }

    pub fn is_bound(&self, symbol: &Symbol) -> bool {
        self.sizes.contains_key(symbol)
    }

    pub fn size(&self, size: &Dim) -> Dim {
        if self.sizes.is_empty() {
            size.clone()
        } else {
            size.substitute(&|symbol| self.sizes.get(symbol).cloned())
        }
    }

    /// The copy of a value that has been run.
    pub fn get(&self, value: Value) -> Expr<'b> {
        self.copies[value.index()].expect("a value is defined before it is used")
    }

    pub fn all(&self, values: &[Value]) -> Vec<Expr<'b>> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        let types = values.iter().map(|&value| self.model.type_of(value));
        types
            .map(|ty| ty.with_shape(ty.shape.iter().map(|extent| self.size(extent)).collect()))
            .collect()
    }

    /// Adds the nodes of `graph` to the builder's current region, and gives its results.
    pub fn run(&mut self, graph: &Graph, params: &[Expr<'b>]) -> Result<Vec<Expr<'b>>> {
        self.set(&graph.params, params);
        for node in &graph.nodes {
            let outer = self.keeps_origins.then(|| self.builder.set_origin(node.origin.clone()));
            let outputs = self.node(node)?;
            if let Some(outer) = outer {
                self.builder.set_origin(outer);
            }
            self.builder.check()?;
            self.set(&node.outputs, &outputs);
        }
        Ok(self.all(&graph.results))
    }

    fn set(&mut self, values: &[Value], copies: &[Expr<'b>]) {
        values
            .iter()
            .zip(copies)
            .for_each(|(value, copy)| self.copies[value.index()] = Some(*copy));
    }

    /// Each symbol is defined once in a model, so a second copy of its node defines another.
    fn define(&mut self, symbol: &Symbol) -> Symbol {
        let copy = self.builder.symbol_like(symbol);
        self.bind(symbol.clone(), copy.clone().into());
        copy
    }

    fn region(&mut self, graph: &Graph) -> Result<Graph> {
        self.builder.region(&self.types(&graph.params), |params| self.run(graph, params))
    }

    fn node(&mut self, node: &Node) -> Result<Vec<Expr<'b>>> {
        let (b, inputs) = (self.builder, self.all(&node.inputs));
        for defined in self.model.defined_extents(node) {
            self.define(&defined.symbol);
        }
        let op = match &node.op {
            Op::If { then, otherwise } => {
                Op::If { then: self.region(then)?, otherwise: self.region(otherwise)? }
            }
            Op::While { body } => Op::While { body: self.region(body)? },
            Op::Size { symbol } => Op::Size { symbol: self.define(symbol) },
            op => op.map_dims(|size| self.size(size)),
        };
        Ok(match op {
            Op::If { .. } | Op::While { .. } | Op::Extern { .. } => {
                let types = self.types(&node.outputs);
                if let Op::Extern { .. } = op {
                    types.iter().for_each(|ty| b.require_extents(&ty.shape));
                }
                b.emit_with_regions(op, &inputs, types)
            }
            Op::Size { .. } | Op::Assert { .. } => {
                b.effect(op, inputs[0]);
                Vec::new()
            }
            // Operands are aligned, so that a definition on scalars serves tensors of any shape.
            _ if op.is_elementwise() => vec![Expr::elementwise(op, &inputs)],
            _ => {
                (self.before_each)(b, &op, &inputs);
                vec![b.emit(op, &inputs)]
            }
        })
    }
}
