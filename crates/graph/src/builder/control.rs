//! Branches and loops.

use super::{Scope, values};
use crate::{
    Builder, DType, Dim, Error, Expr, Fault, Graph, MAX_NESTING, Node, Op, Result, Type, ensure,
    invalid,
};

const FAILING_BRANCH: &str =
    "a branch cannot be compiled for these sizes, so a call that takes it gives status 3: ";

impl crate::Model {
    /// What is wrong with each branch that [only stops the call](Builder::failing_branch).
    pub fn failing_branches(&self) -> Vec<String> {
        let mut messages = Vec::new();
        self.graph.walk(&mut |node| match &node.op {
            Op::Assert { message, .. } if message.starts_with(FAILING_BRANCH) => {
                messages.push(message.clone())
            }
            _ => {}
        });
        messages
    }
}

impl Builder {
    /// Builds a region from its parameters. It may read any value of the regions around it.
    pub fn region<'b, E: From<Error>>(
        &'b self,
        param_types: &[Type],
        build: impl FnOnce(&[Expr<'b>]) -> Result<Vec<Expr<'b>>, E>,
    ) -> Result<Graph, E> {
        self.check()?;
        self.spend_steps(1 + param_types.len())?;
        param_types.iter().try_for_each(Type::check_limits)?;
        let params: Vec<Expr> = {
            let state = &mut *self.state.borrow_mut();
            ensure!(
                state.scopes.len() <= MAX_NESTING,
                "branches and loops nest more than {MAX_NESTING} deep"
            );
            state.scopes.push(Scope::default());
            param_types.iter().map(|ty| self.expr(state.new_value(ty.clone()))).collect()
        };
        let results = build(&params);
        let nodes = self.state.borrow_mut().scopes.pop().map_or_else(Vec::new, Scope::into_nodes);
        self.check()?;
        Ok(Graph { params: values(&params), nodes, results: values(&results?) })
    }

    /// Builds in the region around the one at hand, ahead of the node that will hold that one.
    /// `build` may read only values from outside it.
    pub fn before_region<T>(&self, build: impl FnOnce() -> T) -> T {
        let inner = self.state.borrow_mut().scopes.pop();
        let built = build();
        self.state.borrow_mut().scopes.extend(inner);
        built
    }

    /// Builds a region only to learn about its results, which must not be used in any node.
    pub fn probe<'b, E: From<Error>>(
        &'b self,
        param_types: &[Type],
        build: impl FnOnce(&[Expr<'b>]) -> Result<Vec<Expr<'b>>, E>,
    ) -> Result<Vec<Expr<'b>>, E> {
        let names_before = self.state.borrow().symbols.names.len();
        let results = self.region(param_types, build)?.results;
        let results: Vec<Expr> = results.into_iter().map(|value| self.expr(value)).collect();
        self.state.borrow_mut().symbols.names.truncate(names_before);
        Ok(results)
    }

    /// Adds an `If`, a `While` or an `Extern` whose output types are already settled.
    pub fn emit_with_regions(
        &self,
        op: Op,
        inputs: &[Expr],
        output_types: Vec<Type>,
    ) -> Vec<Expr<'_>> {
        if let Err(error) = output_types.iter().try_for_each(Type::check_limits) {
            self.fail(error);
        }
        let state = &mut *self.state.borrow_mut();
        for symbol in output_types.iter().flat_map(|ty| &ty.shape).filter_map(Dim::as_symbol) {
            state.symbols.reserve(symbol);
        }
        let outputs: Vec<Expr> =
            output_types.into_iter().map(|ty| self.expr(state.new_value(ty))).collect();
        let node = Node {
            op,
            inputs: values(inputs),
            outputs: values(&outputs),
            origin: state.origin.clone(),
        };
        state.scope().nodes.push(node.into());
        outputs
    }

    /// Runs one of two regions that have no parameters. Where their results' extents differ, a
    /// symbol arises.
    pub fn if_else(&self, condition: Expr, then: Graph, otherwise: Graph) -> Result<Vec<Expr<'_>>> {
        let condition = self.condition(condition)?;
        ensure!(
            then.results.len() == otherwise.results.len(),
            "the branches have different numbers of results"
        );
        let mut types = Vec::new();
        for (&first, &second) in then.results.iter().zip(&otherwise.results) {
            let (mut ty, other) = (self.expr(first).ty(), self.expr(second).ty());
            ensure!(
                (ty.dtype, ty.rank()) == (other.dtype, other.rank()),
                "one branch gives {ty}, the other {other}"
            );
            for (a, b) in ty.shape.iter_mut().zip(&other.shape).filter(|(a, b)| a != b) {
                let (min, max) = (
                    a.lower_bound().min(b.lower_bound()),
                    self.ceiling(a).maximum(&self.ceiling(b)),
                );
                *a = self.fresh_symbol("extent", min.max(0), max)?.into();
            }
            types.push(ty);
        }
        Ok(self.emit_with_regions(Op::If { then, otherwise }, &[condition], types))
    }

    /// A branch that stops the call, with results that can stand beside those of `other`.
    pub fn failing_branch(&self, other: &Graph, message: &str) -> Result<Graph> {
        self.region(&[], |_| {
            self.assert(
                self.scalar(DType::Bool, 0.0),
                Fault::Dimension,
                format!("{FAILING_BRANCH}{message}"),
            );
            let mut defined_inside = Vec::new();
            other.walk(&mut |node| match &node.op {
                Op::Size { symbol } => defined_inside.push(symbol.clone()),
                _ => defined_inside.extend(
                    self.state.borrow().model.defined_extents(node).into_iter().map(|d| d.symbol),
                ),
            });
            let outside = |extent: &Dim| {
                extent.substitute(&|s| defined_inside.contains(s).then(|| s.min().into()))
            };
            let zeros = |&result| {
                let ty = self.expr(result).ty();
                self.full(ty.dtype, &ty.shape.iter().map(outside).collect::<Vec<_>>(), 0.0)
            };
            Ok(other.results.iter().map(zeros).collect())
        })
    }

    /// Repeats `body`, which maps the carried values to the next "go on" followed by the next
    /// values.
    ///
    /// If an extent turns out to change, the body is built again with a symbol there, which the
    /// user must bound.
    pub fn while_loop<'b, E: From<Error>>(
        &'b self,
        go_on: Expr<'b>,
        initial: &[Expr<'b>],
        body: impl FnMut(&[Expr<'b>]) -> Result<Vec<Expr<'b>>, E>,
    ) -> Result<Vec<Expr<'b>>, E> {
        self.limited_loop(None, go_on, initial, body)
    }

    /// A [loop](Builder::while_loop) that repeats at most `trips` times, a ceiling. That bounds an
    /// extent which grows by no more in any turn than in the first.
    pub fn limited_loop<'b, E: From<Error>>(
        &'b self,
        mut trips: Option<Dim>,
        go_on: Expr<'b>,
        initial: &[Expr<'b>],
        mut body: impl FnMut(&[Expr<'b>]) -> Result<Vec<Expr<'b>>, E>,
    ) -> Result<Vec<Expr<'b>>, E> {
        let go_on = self.condition(go_on)?;
        let first_types = || initial.iter().map(|x| x.ty()).collect::<Vec<Type>>();
        let (mut types, names_at_first) = (first_types(), self.state.borrow().symbols.names.len());
        let mut varying: Vec<Growth> = Vec::new();
        loop {
            let names_before = self.state.borrow().symbols.names.len();
            let mut changed = Vec::new();
            let graph = self.region(&types, |carried| {
                let mut next = body(carried)?;
                ensure!(
                    next.len() == carried.len() + 1,
                    "a loop's body must give a condition and each carried value"
                );
                next[0] = self.condition(next[0])?;
                changed = self.changed_extents(&types, &next[1..])?;
                self.check_carried_bounds(&types, &varying, &next[1..]);
                Ok::<_, E>(next)
            })?;
            let first_step = |growth: &Growth| {
                varying.iter().find(|known| known.place == growth.place).map(|known| &known.step)
            };
            let speeds_up =
                |growth: &Growth| first_step(growth).is_some_and(|step| !growth.step.at_most(step));
            if trips.is_some() && changed.iter().any(speeds_up) {
                self.state.borrow_mut().symbols.names.truncate(names_at_first);
                (trips, types, varying) = (None, first_types(), Vec::new());
                continue;
            }
            changed.retain(|growth| first_step(growth).is_none());
            if changed.is_empty() {
                self.check_carried_bounds(&types, &varying, initial);
                return Ok(self.emit_with_regions(
                    Op::While { body: graph },
                    &[&[go_on], initial].concat(),
                    types,
                ));
            }
            self.state.borrow_mut().symbols.names.truncate(names_before);
            for Growth { place: (value, axis), step } in &changed {
                let extent = &mut types[*value].shape[*axis];
                let limit = trips
                    .as_ref()
                    .map_or(i64::MAX.into(), |trips| self.ceiling(extent) + trips * step);
                *extent = self.fresh_symbol("extent", 0, limit)?.into();
            }
            varying.append(&mut changed);
        }
    }

    /// The extents of the carried values that are not the same in the next turn.
    fn changed_extents(&self, types: &[Type], next: &[Expr]) -> Result<Vec<Growth>> {
        let mut changed = Vec::new();
        for (value, (ty, next)) in types.iter().zip(next).enumerate() {
            let next = next.ty();
            if (ty.dtype, ty.rank()) != (next.dtype, next.rank()) {
                return Err(invalid!("a loop carries {ty} into an iteration and {next} out of it"));
            }
            for axis in (0..ty.rank()).filter(|&axis| ty.shape[axis] != next.shape[axis]) {
                let step = self.ceiling(&(&next.shape[axis] - &ty.shape[axis])).maximum(&Dim::ZERO);
                changed.push(Growth { place: (value, axis), step });
            }
        }
        Ok(changed)
    }

    fn check_carried_bounds(&self, types: &[Type], varying: &[Growth], carried: &[Expr]) {
        for &Growth { place: (value, axis), .. } in varying {
            let (symbol, extent) = (&types[value].shape[axis], self.dim(carried[value].dim(axis)));
            let within = extent.less_equal(symbol.upper_bound())
                & extent.greater_equal(symbol.lower_bound());
            self.assert(within, Fault::Bound, format!("{symbol} is outside its bounds"));
        }
    }

    fn condition<'b>(&'b self, x: Expr<'b>) -> Result<Expr<'b>> {
        let condition = x.reshape(&[]);
        self.check()?;
        ensure!(condition.dtype() == DType::Bool, "a condition must be a boolean, not {}", x.ty());
        Ok(condition)
    }
}

/// An extent that a loop changes.
struct Growth {
    /// The carried value, and its axis.
    place: (usize, usize),
    /// A ceiling of what one turn adds.
    step: Dim,
}
