//! Checks a model's invariants:
//!
//! - Each value is defined once, before its uses, and is read only in its own region or one inside
//!   that.
//! - Each output has the type that its op infers, and regions agree with their node's inputs and
//!   outputs.
//! - Each symbol is defined once, before any size mentions it, and has the same bounds everywhere.
//! - Ports and variables match the parameters and results.

use indexmap::IndexSet;

use crate::{
    DType, Dim, Graph, MAX_NESTING, Model, Node, Op, Result, Symbol, Type, Value, ensure, invalid,
};

/// Reports the first broken invariant.
pub fn verify(model: &Model) -> Result<()> {
    let Model { graph, inputs, outputs, variables, .. } = model;
    ensure!(
        graph.params.len() == inputs.len() + variables.len(),
        "the parameters are not the inputs and variables"
    );
    ensure!(
        graph.results.len() == outputs.len() + variables.len(),
        "the results are not the outputs and variables"
    );
    let mut verifier = Verifier {
        model,
        status: vec![Status::Undefined; model.value_count()],
        symbols: IndexSet::new(),
    };
    model.dims.iter().try_for_each(|symbol| {
        ensure!(symbol.min() >= 0, "the dimension {symbol} may be negative");
        verifier.define_symbol(symbol)
    })?;
    let free = verifier.symbols.clone();
    let own_symbol =
        |extent: &Dim| extent.as_symbol().filter(|&symbol| !free.contains(symbol)).cloned();
    for ty in verifier.types(&graph.params[inputs.len()..])? {
        verifier.symbols.extend(ty.shape.iter().filter_map(own_symbol));
    }
    verifier.region(graph, 0)?;
    for ((variable, &param), &next) in
        variables.iter().zip(&graph.params[inputs.len()..]).zip(&graph.results[outputs.len()..])
    {
        let ty = model.type_of(param);
        let fits = |given: &Type| flows_into(given, ty, |extent| own_symbol(extent).is_some());
        ensure!(
            fits(&variable.initial.ty()) && fits(model.type_of(next)),
            "`{}` does not stay {ty}",
            variable.name
        );
    }
    Ok(())
}

/// Whether a value of one type can become one of another, whose extents may differ only where they
/// are `open`.
fn flows_into(given: &Type, ty: &Type, open: impl Fn(&Dim) -> bool) -> bool {
    (given.dtype, given.rank()) == (ty.dtype, ty.rank())
        && given.shape.iter().zip(&ty.shape).all(|(a, b)| a == b || open(b))
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Undefined,
    Visible,
    OutOfScope,
}

struct Verifier<'a> {
    model: &'a Model,
    status: Vec<Status>,
    /// The symbols in scope, in order of definition.
    symbols: IndexSet<Symbol>,
}

impl<'a> Verifier<'a> {
    fn types(&self, values: &[Value]) -> Result<Vec<&'a Type>> {
        let types = &self.model.types;
        values
            .iter()
            .map(|value| types.get(value.index()).ok_or_else(|| invalid!("{value:?} is foreign")))
            .collect()
    }

    fn read(&self, values: &[Value]) -> Result<Vec<&'a Type>> {
        for value in values {
            ensure!(
                self.status.get(value.index()) == Some(&Status::Visible),
                "a value is read outside its scope"
            );
        }
        self.types(values)
    }

    fn define(&mut self, values: &[Value]) -> Result<()> {
        for (value, ty) in values.iter().zip(self.types(values)?) {
            ensure!(self.status[value.index()] == Status::Undefined, "a value is defined twice");
            ty.check_limits()?;
            self.check_symbols(&ty.shape)?;
            self.status[value.index()] = Status::Visible;
        }
        Ok(())
    }

    fn define_symbol(&mut self, symbol: &Symbol) -> Result<()> {
        ensure!(symbol.min() <= symbol.max(), "the bounds of {symbol} cross");
        let is_free = |symbol: &Symbol| self.model.dims.contains(symbol);
        match symbol.ceiling() {
            Some(ceiling) => {
                let is_of_free = !is_free(symbol) && ceiling.symbols().iter().all(is_free);
                ensure!(
                    is_of_free,
                    "the ceiling of {symbol} must be that of a symbol, in terms of free dimensions"
                );
                self.check_symbols([ceiling])?;
            }
            None => {
                ensure!(!symbol.is_unbounded() || is_free(symbol), "{symbol} needs a bound");
            }
        }
        ensure!(self.symbols.insert(symbol.clone()), "{symbol} is defined twice");
        Ok(())
    }

    fn check_symbols<'d>(&self, dims: impl IntoIterator<Item = &'d Dim>) -> Result<()> {
        for symbol in dims.into_iter().flat_map(Dim::symbols) {
            let defined = self
                .symbols
                .get(&symbol)
                .ok_or_else(|| invalid!("{symbol} is used before it is defined"))?;
            ensure!(defined.has_bounds_of(&symbol), "{symbol} has two sets of bounds");
        }
        Ok(())
    }

    /// Returns the types of the results.
    fn region(&mut self, graph: &Graph, depth: usize) -> Result<Vec<&'a Type>> {
        ensure!(depth <= MAX_NESTING, "branches and loops nest more than {MAX_NESTING} deep");
        let outer_symbols = self.symbols.len();
        self.define(&graph.params)?;
        for (position, node) in graph.nodes.iter().enumerate() {
            self.node(node, depth)
                .map_err(|error| invalid!("node {position} ({}): {error}", node.op.name()))?;
        }
        let results = self.read(&graph.results)?;
        for value in graph.params.iter().chain(graph.nodes.iter().flat_map(|node| &node.outputs)) {
            self.status[value.index()] = Status::OutOfScope;
        }
        self.symbols.truncate(outer_symbols);
        Ok(results)
    }

    fn node(&mut self, node: &Node, depth: usize) -> Result<()> {
        let (inputs, outputs) = (self.read(&node.inputs)?, self.types(&node.outputs)?);
        self.check_symbols(node.op.dims())?;
        match &node.op {
            Op::If { then, otherwise } => {
                ensure!(after_condition(&inputs)?.is_empty(), "it takes only a condition");
                ensure!(
                    then.params.is_empty() && otherwise.params.is_empty(),
                    "a branch has parameters"
                );
                let results = [self.region(then, depth + 1)?, self.region(otherwise, depth + 1)?];
                let defined = self.define_extents(node)?;
                results.iter().try_for_each(|results| check_flow(results, &outputs, &defined))?;
            }
            Op::While { body } => {
                let initial = after_condition(&inputs)?;
                let defined = self.define_extents(node)?;
                ensure!(
                    self.types(&body.params)? == outputs,
                    "the body's parameters do not have the outputs' types"
                );
                check_flow(initial, &outputs, &defined)?;
                check_flow(after_condition(&self.region(body, depth + 1)?)?, &outputs, &defined)?;
            }
            Op::Extern { .. } => {
                ensure!(
                    !inputs.iter().chain(&outputs).any(|ty| ty.dtype.is_packed()),
                    "it has a 4-bit tensor"
                );
                ensure!(!outputs.is_empty(), "it has no output");
            }
            op => {
                let inferred = op.infer(&inputs)?;
                ensure!(
                    inferred.iter().eq(outputs.iter().copied()),
                    "it gives {inferred:?}, not {outputs:?}"
                );
                if let Op::Size { symbol } = op {
                    self.define_symbol(symbol)?;
                }
            }
        }
        self.define(&node.outputs)
    }

    fn define_extents(&mut self, node: &Node) -> Result<Vec<Symbol>> {
        let defined = self.model.defined_extents(node).into_iter();
        defined
            .map(|defined| self.define_symbol(&defined.symbol).map(|()| defined.symbol))
            .collect()
    }
}

fn after_condition<'t, 'a>(types: &'t [&'a Type]) -> Result<&'t [&'a Type]> {
    ensure!(
        types.first() == Some(&&Type::scalar(DType::Bool)),
        "a condition must be a rank-0 bool"
    );
    Ok(&types[1..])
}

fn check_flow(given: &[&Type], outputs: &[&Type], defined: &[Symbol]) -> Result<()> {
    let is_open = |extent: &Dim| extent.as_symbol().is_some_and(|symbol| defined.contains(symbol));
    let fits = given.len() == outputs.len()
        && given.iter().zip(outputs).all(|(a, b)| flows_into(a, b, is_open));
    ensure!(fits, "{given:?} cannot become the outputs {outputs:?}");
    Ok(())
}
