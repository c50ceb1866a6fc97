//! From a graph to a plan.
//!
//! A value is not computed where it is defined. It is a [`Lazy`] formula, which grows through
//! elementwise ops and is re-indexed by data movement, until something needs it in memory; only
//! then does a kernel run. A product, a window or a reduction waits in the same way, so that all
//! that follows it becomes its epilogue.

mod axis_reduction;
mod control;
mod convolution;
mod elementwise;
mod forest;
mod in_place;
mod movement;
mod padding;
mod placement;
mod product;
mod ranges;
mod saved;
mod state;
mod transposed;
mod unfused;
mod whole;

use std::rc::Rc;

use netkiln_graph::{
    DType, Dim, Encoded, Fault, Graph, Model, Node, Op, Origin, Symbol, Tensor, Unary, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::affine::{Affine, is};
use crate::buffer::View;
use crate::decision::Decision;
use crate::error::{Error, Result};
use crate::formula::{Formula, SiteId, Term};
use crate::kernel::{Kernel, Pending};
use crate::step::{Action, Plan, Step};

/// A value that has not been computed yet.
#[derive(Clone)]
struct Lazy {
    shape: Vec<Dim>,
    formula: Formula,
    /// The work behind the formula's [`Term::Result`].
    anchor: Option<Rc<Anchor>>,
    origin: Origin,
}

struct Anchor {
    /// The results' own axes, which hold the same elements in the same order as the lazy value's.
    shape: Vec<Dim>,
    dtype: DType,
    /// Together they give each result once.
    parts: Vec<Pending>,
}

impl Lazy {
    /// Whether reading it is all that there is to computing it.
    fn is_free(&self) -> bool {
        self.formula.terms.len() == 1 && self.anchor.is_none()
    }
}

struct Planner<'a> {
    model: &'a Model,
    /// Whether to keep the plan's decisions.
    explain: bool,
    plan: Plan,
    /// Of the region at hand: the checks that can come before any work, and the rest.
    early_checks: Vec<Step>,
    steps: Vec<Step>,
    /// Of the steps that are being added.
    origin: Origin,
    lazies: Vec<Option<Lazy>>,
    tensors: FxHashMap<Value, Tensor>,
    /// Each with the places of its elements once it is decoded.
    encoded: FxHashMap<Value, (Encoded, Affine)>,
    /// Values that are a constant of bytes or halves, perhaps as single precision.
    narrow: FxHashMap<Value, Tensor>,
    /// The rounded rows of values, in the region at hand.
    rounded: FxHashMap<Value, View>,
    /// Conditions on the caller's sizes, as they were before any was stored for another reader.
    size_conditions: FxHashMap<Value, Formula>,
    /// The symbols that the caller gives.
    given: FxHashSet<Symbol>,
    /// The extents of variables that change from call to call.
    kept: FxHashSet<Symbol>,
    /// What a call checks that some sizes are at most, before it does any work.
    limits: FxHashMap<Dim, i64>,
    /// The symbols that have a value by now.
    bound: FxHashSet<Symbol>,
    placement: placement::Placement,
    ranges: ranges::Ranges<'a>,
}

/// With `explain`, the plan has the reasons why values are not fused.
pub fn plan(model: &Model, explain: bool) -> Result<Plan> {
    let mut planner = Planner {
        model,
        explain,
        plan: Plan::new(model.dims.clone()),
        early_checks: Vec::new(),
        steps: Vec::new(),
        origin: Origin::default(),
        lazies: vec![None; model.value_count()],
        tensors: FxHashMap::default(),
        encoded: FxHashMap::default(),
        narrow: FxHashMap::default(),
        rounded: FxHashMap::default(),
        size_conditions: FxHashMap::default(),
        given: model.dims.iter().cloned().collect(),
        kept: model.state_dims().into_iter().collect(),
        limits: FxHashMap::default(),
        bound: model.dims.iter().cloned().collect(),
        placement: placement::Placement::new(model),
        ranges: ranges::Ranges::new(model),
    };
    planner.call()?;
    Ok(planner.plan)
}

impl Planner<'_> {
    /// Plans the nodes of `graph`, and leaves its results in `targets`.
    fn region(&mut self, graph: &Graph, targets: &[View]) -> Result<()> {
        self.place(graph, targets)?;
        for node in &graph.nodes {
            self.origin = node.origin.clone();
            self.ranges.learn(node);
            self.node(node)?;
            node.outputs.iter().try_for_each(|&output| self.settle(output))?;
        }
        graph.results.iter().zip(targets).try_for_each(|(&result, target)| self.put(result, target))
    }

    /// The steps that `add` adds, kept apart from those so far.
    fn apart(&mut self, add: impl FnOnce(&mut Self) -> Result<()>) -> Result<Vec<Step>> {
        let outer = (
            std::mem::take(&mut self.early_checks),
            std::mem::take(&mut self.steps),
            self.origin.clone(),
            std::mem::take(&mut self.rounded),
        );
        add(self)?;
        let mut steps = std::mem::replace(&mut self.early_checks, outer.0);
        steps.append(&mut self.steps);
        (self.steps, self.origin, self.rounded) = (outer.1, outer.2, outer.3);
        Ok(steps)
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        netkiln_graph::checkpoint();
        let mut lazy = match &node.op {
            Op::If { then, otherwise } => return self.branch(node, [then, otherwise]),
            Op::While { body } => return self.repeat(node, body),
            Op::Extern { operator, attributes } => {
                return self.call_extern(node, operator, attributes);
            }
            Op::Size { symbol } => return self.size(node, symbol),
            Op::Assert { fault, .. } => return self.assert(node, *fault),
            _ if self.shape(node.outputs[0]).iter().any(|extent| is(extent, 0)) => self.empty(node),
            Op::Seed => self.seed()?,
            Op::Unary(Unary::Keep) => self.keep(node),
            Op::Constant(tensor) => self.constant(node, tensor),
            Op::Encoded(weights) => self.encoded(node, weights),
            Op::Dims { values, .. } => self.dims(node, values)?,
            Op::Iota { shape, axis } => self
                .lazy(shape, Formula::leaf(Term::Position(Affine::axis(shape, *axis)), DType::I64)),
            Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Select
            | Op::Cast(_)
            | Op::Bitcast(_) => self.elementwise(node)?,
            Op::Reshape { shape } => self.reshape(node.inputs[0], shape)?,
            Op::Transpose { order } => self.reindex(node, |at| at.permute(order))?,
            Op::Slice { start, step, size } => {
                self.reindex(node, |at| at.slice(start, step, size))?
            }
            Op::Broadcast { .. } => self.broadcast(node)?,
            Op::Concat { axis } => self.concat(node, *axis)?,
            Op::Pad { before, .. } => self.pad(node, before)?,
            Op::Gather { axis } => self.gather(node, *axis)?,
            Op::Scatter { combine } => self.scatter(node, *combine)?,
            Op::Reduce { .. }
            | Op::Cumulative { .. }
            | Op::ArgSort { .. }
            | Op::Softmax { .. }
            | Op::Normalize { .. } => self.axis_reduction(node)?,
            Op::MatMul => self.matmul(node)?,
            Op::Conv { window, groups } => self.convolution(node, window, *groups)?,
            Op::ConvTranspose { window, groups } => {
                self.transposed_convolution(node, window, *groups)?
            }
            Op::Pool { kind, size, window } => self.pool(node, *kind, size, window)?,
            Op::Forest(forest) => self.forest(node, forest)?,
            Op::BlockProduct(product) => self.block_product(node, product)?,
            Op::BlockRows(table) => self.block_rows(node, table)?,
            Op::Attention(op) => self.attention(node, *op)?,
        };
        lazy.formula.claim(&node.origin);
        if matches!(node.op, Op::Compare(_))
            && lazy.shape.is_empty()
            && lazy.anchor.is_none()
            && self.is_of_given_sizes(&lazy.formula)
        {
            self.size_conditions.insert(node.outputs[0], lazy.formula.clone());
        }
        self.lazies[node.outputs[0].index()] = Some(lazy);
        Ok(())
    }

    fn shape(&self, value: Value) -> Vec<Dim> {
        self.model.type_of(value).shape.clone()
    }

    fn dtype(&self, value: Value) -> DType {
        self.model.type_of(value).dtype
    }

    fn get(&self, value: Value) -> Lazy {
        self.lazies[value.index()].clone().expect("a value is defined before it is used")
    }

    fn lazy(&self, shape: &[Dim], formula: Formula) -> Lazy {
        Lazy { shape: shape.to_vec(), formula, anchor: None, origin: Origin::default() }
    }

    /// The result of the node at hand, by work whose own axes are `shape`.
    fn anchored(&self, value: Value, shape: Vec<Dim>, parts: Vec<Pending>) -> Lazy {
        let dtype = self.dtype(value);
        let anchor = Some(Rc::new(Anchor { shape, dtype, parts }));
        Lazy {
            shape: self.shape(value),
            formula: Formula::leaf(Term::Result, dtype),
            anchor,
            origin: self.origin.clone(),
        }
    }

    /// Records that `value` is in memory.
    fn define(&mut self, value: Value, view: View) {
        self.lazies[value.index()] = Some(self.lazy(&self.shape(value), Formula::load(view)));
    }

    fn push(&mut self, action: Action) {
        self.steps.push(Step { action, origin: self.origin.clone() });
    }

    fn run(&mut self, kernel: Kernel) {
        if !kernel.is_empty() {
            self.push(Action::Run(kernel));
        }
    }

    fn site(&mut self) -> SiteId {
        self.plan.sites.push(
            self.origin
                .sources()
                .first()
                .map_or_else(String::new, |source| source.name.to_string()),
        );
        SiteId(self.plan.sites.len() - 1)
    }

    /// Whether the caller's dimensions alone decide a size.
    fn is_given(&self, size: &Dim) -> bool {
        size.symbols().iter().all(|symbol| self.given.contains(symbol))
    }

    /// Whether the caller's dimensions and those of the variables decide a size.
    fn is_known_at_start(&self, size: &Dim) -> bool {
        size.symbols()
            .iter()
            .all(|symbol| self.given.contains(symbol) || self.kept.contains(symbol))
    }

    fn is_of_given_sizes(&self, formula: &Formula) -> bool {
        formula.views().next().is_none()
            && formula.affines().all(|at| self.is_known_at_start(&at.offset))
    }

    /// A check of sizes that the caller gave comes before any work, and so before any store that
    /// they misplace.
    fn check(&mut self, holds: Formula, fault: Fault) {
        let early = self.is_of_given_sizes(&holds);
        let step = Step {
            action: Action::Check { holds, fault, site: self.site() },
            origin: self.origin.clone(),
        };
        if early { &mut self.early_checks } else { &mut self.steps }.push(step);
    }

    fn refuse<T>(&self, what: &str) -> Result<T> {
        Err(Error::new(&self.origin, what))
    }

    fn allocate(&mut self, dtype: DType, shape: &[Dim]) -> Result<View> {
        self.plan.buffers.allocate(dtype, shape, &self.origin)
    }

    /// Runs the work of `anchor`, given the formula that stores its results.
    fn finish(&mut self, anchor: &Anchor, store: &Formula) {
        anchor.parts.iter().for_each(|part| self.run(part.kernel(store)));
    }

    /// Records why `lazy` is not computed by the kernel that reads it.
    fn decline(&mut self, lazy: &Lazy, why: &'static str) {
        if self.explain && !lazy.is_free() {
            let is_own =
                self.origin.sources().iter().all(|source| lazy.origin.sources().contains(source));
            let reader = if is_own { Origin::default() } else { self.origin.clone() };
            self.plan.decisions.push(Decision::Unfused {
                origin: lazy.origin.clone(),
                reader,
                why,
            });
        }
    }

    /// Computes `lazy` into `target`.
    fn store(&mut self, lazy: &Lazy, target: &View) -> Result<()> {
        let outer = self.origin.clone();
        if !lazy.origin.sources().is_empty() {
            self.origin = lazy.origin.clone();
        }
        let store = lazy.formula.stored(target.clone());
        match &lazy.anchor {
            None => self.run(Kernel::map(lazy.shape.clone(), store)),
            Some(anchor) => match store.reshape(&lazy.shape, &anchor.shape) {
                Some(store) => self.finish(anchor, &store),
                None => {
                    self.decline(lazy, unfused::LAYOUT);
                    let bare = self.allocate(anchor.dtype, &anchor.shape)?;
                    self.finish(
                        anchor,
                        &Formula::leaf(Term::Result, anchor.dtype).stored(bare.clone()),
                    );
                    let result = Term::Load(bare.with(Affine::dense(&lazy.shape)).into());
                    let mut rest = Formula::default();
                    rest.include_with(&store, |_, term| {
                        if term == Term::Result { result.clone() } else { term }
                    });
                    self.run(Kernel::map(lazy.shape.clone(), rest));
                }
            },
        }
        self.origin = outer;
        Ok(())
    }

    /// Makes sure that `value` is at `target`.
    fn put(&mut self, value: Value, target: &View) -> Result<()> {
        let lazy = self.get(value);
        if lazy.formula.as_view() == Some(target) { Ok(()) } else { self.store(&lazy, target) }
    }

    /// A dense copy of `value`. Later users read the copy, unless they can do as well without.
    fn copy(&mut self, value: Value, why: &'static str) -> Result<View> {
        let lazy = self.get(value);
        self.decline(&lazy, why);
        let view = self.allocate(lazy.formula.dtype(), &lazy.shape)?;
        self.store(&lazy, &view)?;
        // Only free values come from outside a branch, whose copy the other branch would not have.
        if !lazy.is_free() {
            self.define(value, view.clone());
        }
        Ok(view)
    }

    /// `value` in memory, in whatever layout it has.
    fn view(&mut self, value: Value) -> Result<View> {
        match self.get(value).formula.as_view() {
            Some(view) => Ok(view.clone()),
            None => self.copy(value, unfused::OPERAND),
        }
    }

    /// `value`, computed into memory first if it is not free and `must` says so.
    fn stored_if(
        &mut self,
        value: Value,
        why: &'static str,
        must: impl FnOnce(&Lazy) -> bool,
    ) -> Result<Lazy> {
        let lazy = self.get(value);
        if !lazy.is_free() && must(&lazy) {
            self.copy(value, why)?;
        }
        Ok(self.get(value))
    }

    /// `value` as a formula that can be read at any coordinates.
    fn plain(&mut self, value: Value) -> Result<Lazy> {
        self.stored_if(value, unfused::ORDER, |lazy| lazy.anchor.is_some())
    }

    /// Computes a new value now, if it has a place of its own or several users.
    fn settle(&mut self, value: Value) -> Result<()> {
        match self.placement.destination(value) {
            Some(destination) if !self.get(value).is_free() => {
                self.decline(&self.get(value), unfused::DESTINATION);
                self.put(value, &destination)?;
                self.define(value, destination);
            }
            _ => {
                if self.placement.suits_any_order(value) {
                    self.store_as_loaded(value, 1)?;
                }
                let shared = self.placement.is_shared(value);
                self.stored_if(value, unfused::SHARED, |_| shared)?;
            }
        }
        Ok(())
    }

    /// Where a value that is built in memory goes.
    fn destination_or_new(&mut self, value: Value) -> Result<View> {
        if let Some(destination) = self.placement.destination(value) {
            return Ok(destination);
        }
        let view = self.allocate(self.dtype(value), &self.shape(value))?;
        self.placement.set_destination(value, view.clone());
        Ok(view)
    }
}
