//! Builds a model node by node, inferring types, folding constants and sharing equal nodes.
//!
//! Errors are deferred: after the first, every new [`Expr`] is a placeholder, until
//! [`Builder::check`] reports it.

mod ceiling;
mod column;
mod control;
mod encode;
mod expr;
mod fold;
mod range;
mod ratio;
mod simplify;
mod symbolic;
mod symbols;

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet, FxHasher};
use smallvec::SmallVec;

pub use expr::{Expr, Operand, resolve_axis};

use crate::{
    DType, Dim, Encoded, Error, Graph, Model, Node, Op, Origin, Port, Result, Scalar, Symbol,
    Tensor, Type, Value, Values, Variable, check_node_count, ensure,
};

/// Stands for every value made after an error.
const PLACEHOLDER: Value = Value(0);

/// How many operands, or factors of sizes, cost as much as a node.
const PARTS_PER_STEP: usize = 32;

/// Makes a [`Model`]. It is shared by reference among the [`Expr`]s that it hands out.
pub struct Builder {
    state: RefCell<State>,
}

struct State {
    /// The types and ports so far. Its graph is filled in last.
    model: Model,
    facts: Vec<Facts>,
    /// The open regions, outermost first.
    scopes: Vec<Scope>,
    input_params: Vec<Value>,
    variable_params: Vec<Value>,
    symbols: symbols::Symbols,
    /// The values of the encoded constants that something has needed them of.
    decoded: FxHashMap<Value, Tensor>,
    origin: Origin,
    error: Option<Error>,
}

/// What is known of a value besides its type.
struct Facts {
    /// Absent for parameters and for the outputs of branches and loops.
    node: Option<Rc<Node>>,
    range: range::Range,
}

#[derive(Default)]
struct Scope {
    nodes: Vec<Rc<Node>>,
    by_fingerprint: FxHashMap<u64, SmallVec<[Rc<Node>; 1]>>,
    /// The rank-0 values that a `Size` here has given a symbol.
    sizes: FxHashMap<Value, Dim>,
    /// Pairs of sizes that a check here has found equal.
    equal: FxHashSet<[Dim; 2]>,
}

impl Scope {
    /// Copies only the nodes that something else still holds.
    fn into_nodes(self) -> Vec<Node> {
        drop(self.by_fingerprint);
        self.nodes.into_iter().map(Rc::unwrap_or_clone).collect()
    }
}

impl State {
    fn new_value(&mut self, ty: Type) -> Value {
        self.facts.push(Facts { node: None, range: range::of_dtype(ty.dtype) });
        self.model.types.push(ty);
        Value(u32::try_from(self.facts.len() - 1).expect("memory runs out before value ids do"))
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the outermost region is always open")
    }

    /// Appends a node as it is, unless an equal one is in scope.
    fn share_or_push(&mut self, op: Op, inputs: Values, ty: Option<Type>) -> Option<Value> {
        let mut hasher = FxHasher::default();
        op.fingerprint(&mut hasher);
        inputs.hash(&mut hasher);
        let fingerprint = hasher.finish();
        let mut candidates =
            self.scopes.iter().filter_map(|scope| scope.by_fingerprint.get(&fingerprint)).flatten();
        if let Some(equal) = candidates.find(|node| node.inputs == inputs && op.repeats(&node.op)) {
            return equal.outputs.first().copied();
        }
        let output = ty.map(|ty| self.new_value(ty));
        let node = Rc::new(Node {
            op,
            inputs,
            outputs: output.into_iter().collect(),
            origin: self.origin.clone(),
        });
        if let Some(output) = output {
            self.facts[output.index()] =
                Facts { range: range::of_node(self, &node), node: Some(node.clone()) };
        }
        if node.op != Op::Seed {
            self.scope().by_fingerprint.entry(fingerprint).or_default().push(node.clone());
        }
        self.scope().nodes.push(node);
        output
    }
}

impl Default for Builder {
    fn default() -> Self {
        Builder::new()
    }
}

impl Builder {
    pub fn new() -> Builder {
        let mut state = State {
            model: Model::default(),
            facts: Vec::new(),
            scopes: vec![Scope::default()],
            input_params: Vec::new(),
            variable_params: Vec::new(),
            symbols: symbols::Symbols::default(),
            decoded: FxHashMap::default(),
            origin: Origin::default(),
            error: None,
        };
        state.new_value(Type::scalar(DType::F32));
        Builder { state: RefCell::new(state) }
    }

    /// A builder for another form of `model`, with what is left of its allowance.
    pub fn after(model: &Model) -> Builder {
        let builder = Builder::new();
        builder.state.borrow_mut().model.allowance = model.allowance;
        builder
    }

    /// Limits the model's cost by the size of the files that it is read from.
    pub fn allow_for(&self, file_bytes: usize) {
        self.state.borrow_mut().model.allowance.grant(file_bytes);
    }

    /// Counts work that is about as much as adding so many nodes.
    pub fn spend_steps(&self, count: usize) -> Result<()> {
        let model = &mut self.state.borrow_mut().model;
        check_node_count(model.value_count())?;
        model.allowance.spend_steps(count)
    }

    /// Counts a constant that is about to be computed.
    pub fn spend_bytes(&self, bytes: usize) -> Result<()> {
        self.state.borrow_mut().model.allowance.spend_bytes(bytes)
    }

    /// Sets the origin of the nodes that follow, and returns the one that it replaces.
    pub fn set_origin(&self, origin: Origin) -> Origin {
        std::mem::replace(&mut self.state.borrow_mut().origin, origin)
    }

    /// Records an error, unless one is waiting, and returns a placeholder.
    pub fn fail(&self, error: Error) -> Expr<'_> {
        self.state.borrow_mut().error.get_or_insert(error);
        self.expr(PLACEHOLDER)
    }

    /// Reports, and forgets, the first error since the last check.
    pub fn check(&self) -> Result<()> {
        self.state.borrow_mut().error.take().map_or(Ok(()), Err)
    }

    /// Runs a composition that may refuse its arguments, and defers its error.
    pub fn attempt<'b>(&'b self, compose: impl FnOnce() -> Result<Expr<'b>>) -> Expr<'b> {
        if self.state.borrow().error.is_some() {
            return self.expr(PLACEHOLDER);
        }
        compose().unwrap_or_else(|error| self.fail(error))
    }

    /// The handle of a value that this builder made.
    pub fn expr(&self, value: Value) -> Expr<'_> {
        Expr::new(self, value)
    }

    pub(crate) fn with_type<T>(&self, value: Value, read: impl FnOnce(&Type) -> T) -> T {
        read(self.state.borrow().model.type_of(value))
    }

    pub(crate) fn node_of(&self, value: Value) -> Option<Rc<Node>> {
        self.state.borrow().facts[value.index()].node.clone()
    }

    /// The values of `weights`, which `value` stands for, unless they are too large to hold.
    pub(crate) fn decoded(&self, value: Value, weights: &Encoded) -> Option<Tensor> {
        if !self.state.borrow().decoded.contains_key(&value) {
            let bytes = Some(weights.decoded_bytes())
                .filter(|&bytes| bytes <= Encoded::MAX_DECODED_BYTES)?;
            self.spend_bytes(bytes).ok()?;
        }
        Some(
            self.state
                .borrow_mut()
                .decoded
                .entry(value)
                .or_insert_with(|| weights.decode())
                .clone(),
        )
    }

    pub(crate) fn range_of(&self, value: Value) -> (i128, i128) {
        self.state.borrow().facts[value.index()].range
    }

    /// Adds an input. The symbols in its shape join the free dimensions.
    pub fn input(&self, port: impl Into<Port>, ty: Type) -> Expr<'_> {
        self.attempt(|| {
            ty.check_limits()?;
            ty.shape.iter().flat_map(Dim::symbols).for_each(|symbol| self.free_dimension(symbol));
            let state = &mut *self.state.borrow_mut();
            let value = state.new_value(ty);
            state.input_params.push(value);
            state.model.inputs.push(port.into());
            Ok(self.expr(value))
        })
    }

    /// Adds a free dimension to the signature, unless it is there.
    pub fn free_dimension(&self, symbol: Symbol) {
        let state = &mut *self.state.borrow_mut();
        if state.symbols.reserve(&symbol) {
            state.model.dims.push(symbol);
        }
    }

    /// Adds a variable, and returns its value at the start of a call.
    pub fn variable(&self, variable: Variable, ty: Type) -> Expr<'_> {
        if let Err(error) = ty.check_limits() {
            self.fail(error);
        }
        let state = &mut *self.state.borrow_mut();
        for symbol in ty.shape.iter().flat_map(Dim::symbols) {
            state.symbols.reserve(&symbol);
        }
        let value = state.new_value(ty);
        state.variable_params.push(value);
        state.model.variables.push(variable);
        self.expr(value)
    }

    /// Adds the free dimensions and variables of `model`, and the inputs for which `value_of` has
    /// no other value. It gives what stands for each of that model's parameters.
    pub fn params_like<'b>(
        &'b self,
        model: &Model,
        value_of: impl Fn(&Port, &Type) -> Option<Expr<'b>>,
    ) -> Vec<Expr<'b>> {
        model.dims.iter().for_each(|symbol| self.free_dimension(symbol.clone()));
        let mut types = model.graph.params.iter().map(|&param| model.type_of(param).clone());
        let input = |(port, ty): (&Port, Type)| {
            value_of(port, &ty).unwrap_or_else(|| self.input(port.clone(), ty))
        };
        let mut params: Vec<Expr> = model.inputs.iter().zip(&mut types).map(input).collect();
        params.extend(
            model
                .variables
                .iter()
                .zip(types)
                .map(|(variable, ty)| self.variable(variable.clone(), ty)),
        );
        params
    }

    pub fn variable_count(&self) -> usize {
        self.state.borrow().variable_params.len()
    }

    /// Adds a node that has one output and no regions. Its operands must fit exactly; [`Expr`]'s
    /// methods adapt them.
    pub fn emit<'b>(&'b self, op: Op, inputs: &[Expr<'b>]) -> Expr<'b> {
        crate::checkpoint();
        self.attempt(|| {
            let ty = self
                .infer(&op, inputs)?
                .ok_or_else(|| crate::invalid!("{} has no output", op.name()))?;
            let shorter = simplify::simplify(self, &op, inputs, &ty)
                .or_else(|| {
                    Some(self.push(
                        Op::Encoded(encode::encode(self, &op, inputs, &ty)?.into()),
                        &[],
                        ty.clone(),
                    ))
                })
                .or_else(|| {
                    Some(self.push(
                        Op::Constant(fold::fold(self, &op, inputs, &ty)?),
                        &[],
                        ty.clone(),
                    ))
                })
                .or_else(|| symbolic::fold(self, &op, inputs, &ty));
            Ok(shorter.unwrap_or_else(|| self.push(op, inputs, ty)))
        })
    }

    /// Adds a `Size` or an `Assert`.
    pub fn effect(&self, op: Op, input: Expr) {
        self.attempt(|| {
            ensure!(self.infer(&op, &[input])?.is_none(), "{} has an output", op.name());
            let is_proved =
                matches!(op, Op::Assert { .. }) && input.as_splat().is_some_and(|x| x.bits() != 0);
            let state = &mut *self.state.borrow_mut();
            if let Op::Size { symbol } = &op {
                state.symbols.reserve(symbol);
            }
            if !is_proved {
                state.share_or_push(op, values(&[input]), None);
            }
            Ok(input)
        });
    }

    fn infer(&self, op: &Op, inputs: &[Expr]) -> Result<Option<Type>> {
        let state = self.state.borrow();
        let types: Vec<&Type> = inputs.iter().map(|x| state.model.type_of(x.value())).collect();
        let factors: usize =
            types.iter().flat_map(|ty| &ty.shape).chain(op.dims()).map(Dim::factor_count).sum();
        let inferred = op.infer(&types)?;
        drop(state);
        self.spend_steps(op.steps().saturating_add((inputs.len() + factors) / PARTS_PER_STEP))?;
        Ok(inferred)
    }

    fn push(&self, op: Op, inputs: &[Expr], ty: Type) -> Expr<'_> {
        let output = self.state.borrow_mut().share_or_push(op, values(inputs), Some(ty));
        self.expr(output.unwrap_or(PLACEHOLDER))
    }

    pub fn constant(&self, tensor: impl Into<Tensor>) -> Expr<'_> {
        self.emit(Op::Constant(tensor.into()), &[])
    }

    pub fn encoded(&self, weights: Encoded) -> Expr<'_> {
        self.emit(Op::Encoded(weights.into()), &[])
    }

    /// A rank-0 constant.
    pub fn scalar(&self, dtype: DType, value: f64) -> Expr<'_> {
        self.constant(Scalar::from_f64(dtype, value))
    }

    /// A tensor whose elements are all `value`.
    pub fn full(&self, dtype: DType, shape: &[Dim], value: f64) -> Expr<'_> {
        self.scalar(dtype, value).broadcast_to(shape)
    }

    /// A rank-0 i64.
    pub fn dim(&self, value: impl Into<Dim>) -> Expr<'_> {
        self.emit(Op::Dims { values: vec![value.into()], shape: Vec::new() }, &[])
    }

    /// A rank-1 i64.
    pub fn dims(&self, values: &[Dim]) -> Expr<'_> {
        self.emit(Op::Dims { values: values.to_vec(), shape: vec![values.len()] }, &[])
    }

    /// The i64 vector `0..length`.
    pub fn iota(&self, length: impl Into<Dim>) -> Expr<'_> {
        self.emit(Op::Iota { shape: vec![length.into()], axis: 0 }, &[])
    }

    /// Ends the model, without its dead code. `next_values` has an entry for each variable.
    pub fn finish(&self, outputs: Vec<(Port, Expr)>, next_values: &[Expr]) -> Result<Model> {
        self.check()?;
        let mut state = self.state.replace(Builder::new().state.into_inner());
        // They are asked for after the model is finished, or has failed to be.
        self.state.borrow_mut().symbols.needed_minimums = state.symbols.needed_minimums;
        ensure!(
            next_values.len() == state.variable_params.len(),
            "each variable needs a next value"
        );
        let (ports, results): (Vec<Port>, Vec<Expr>) = outputs.into_iter().unzip();
        drop(state.facts);
        let graph = Graph {
            params: [state.input_params, state.variable_params].concat(),
            nodes: state.scopes.swap_remove(0).into_nodes(),
            results: values(&[&results, next_values].concat()),
        };
        let mut model = Model {
            graph,
            outputs: ports,
            allowance: state.model.allowance.translated(),
            ..state.model
        };
        model.remove_dead_code();
        Ok(model)
    }
}

fn values<T: FromIterator<Value>>(exprs: &[Expr]) -> T {
    exprs.iter().map(|expr| expr.value()).collect()
}
