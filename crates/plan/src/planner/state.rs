//! A call as a whole: its inputs and outputs, and the variables that last from one to the next.

use netkiln_graph::{Compare, DType, Dim, Fault, Node, Op, Origin, Symbol, Value};
use rustc_hash::FxHashMap;

use super::Planner;
use super::control::{corner, sizes_from};
use super::elementwise::{size_formula, tensor_shape};
use super::in_place::Carried;
use crate::affine::{Affine, dim, own_symbol};
use crate::buffer::{Buffer, View};
use crate::error::Result;
use crate::formula::{Formula, SiteId, Term};
use crate::kernel::Kernel;
use crate::step::{Action, State, Step};

impl Planner<'_> {
    pub(super) fn call(&mut self) -> Result<()> {
        let (model, graph) = (self.model, &self.model.graph);
        let (inputs, params) = graph.params.split_at(model.inputs.len());
        let (outputs, nexts) = graph.results.split_at(model.outputs.len());
        if graph.params.iter().chain(&graph.results).any(|&value| self.dtype(value).is_packed()) {
            return self.refuse("an input, output or variable of 4-bit elements");
        }
        let mut port = |value, buffer| {
            let ty = model.type_of(value);
            View {
                buffer: self.plan.buffers.add(buffer),
                dtype: ty.dtype,
                at: Affine::dense(&ty.shape),
            }
        };
        let sources: Vec<View> =
            inputs.iter().enumerate().map(|(i, &value)| port(value, Buffer::Input(i))).collect();
        let targets: Vec<View> =
            outputs.iter().enumerate().map(|(i, &value)| port(value, Buffer::Output(i))).collect();
        inputs.iter().zip(sources).for_each(|(&input, view)| self.define(input, view));

        self.find_limits();
        let mut variables = Vec::new();
        for ((&param, &next), variable) in params.iter().zip(nexts).zip(&model.variables) {
            let symbols = model
                .type_of(param)
                .shape
                .iter()
                .map(|extent| extent.as_symbol().cloned())
                .enumerate();
            let growing = symbols.filter_map(|(axis, symbol)| Some((axis, symbol?))).collect();
            let is_limited = |symbol: &Symbol| {
                let is_free = |symbol: &Symbol| model.dims.contains(symbol);
                let ceiling = symbol.ceiling().filter(|it| it.symbols().iter().all(is_free));
                !symbol.is_unbounded() || ceiling.is_some()
            };
            let mut value = self.carry(param, next, growing, &tensor_shape(&variable.initial))?;
            if !model.type_of(param).shape.iter().flat_map(Dim::symbols).all(|it| is_limited(&it)) {
                return self
                    .refuse(&format!("the variable `{}`, whose size has no bound", variable.name));
            }
            // There is room for whatever a call leaves, and the next call checks the bound.
            value.growing.iter_mut().for_each(|(_, symbol)| {
                *symbol = Symbol::new(symbol.name(), Symbol::min(symbol), i64::MAX)
            });
            let buffer = &mut self.plan.buffers[value.now.buffer];
            if let Buffer::Workspace(ty) = buffer {
                *buffer = Buffer::Variable(ty.clone());
            }
            variables.push(value);
        }
        self.bound.extend(
            variables.iter().flat_map(|value| &value.growing).map(|(_, symbol)| symbol.clone()),
        );
        self.plan.steps = self.apart(|planner| {
            for symbol in model.state_dims() {
                let limit = symbol.ceiling().cloned().unwrap_or(dim(symbol.bounds().1));
                // A limit that is an input's extent is no room that the caller could raise.
                let is_extent = inputs.iter().any(|&x| model.type_of(x).shape.contains(&limit));
                let is_extent = is_extent && symbol.is_unbounded();
                let fault = if is_extent { Fault::Dimension } else { Fault::Bound };
                planner.plan.sites.push(match symbol.ceiling() {
                    Some(ceiling) => format!("the dimension {symbol}, above {ceiling}"),
                    None => format!("the dimension {symbol:?}"),
                });
                let sizes = [symbol.clone().into(), limit].map(|size| size_formula(&size));
                let holds = Formula::combine(&[&sizes[0], &sizes[1]], DType::Bool, |x| {
                    Term::Compare(Compare::Le, x[0], x[1])
                });
                let action =
                    Action::Check { holds, fault, site: SiteId(planner.plan.sites.len() - 1) };
                planner.early_checks.push(Step { action, origin: Origin::default() });
            }
            planner.iteration(graph, targets, &variables, Self::record_output_shapes)
        })?;
        self.plan.state = self.state(&variables)?;
        Ok(())
    }

    /// Finds the assertions that a size is at most some number. A cache whose next length has such
    /// a limit needs no room to pass it.
    fn find_limits(&mut self) {
        let nodes = &self.model.graph.nodes;
        let producers: FxHashMap<Value, &Node> =
            nodes.iter().filter_map(|node| Some((*node.outputs.first()?, node))).collect();
        let limit = |assertion: &Node| {
            let compared = producers.get(&assertion.inputs[0])?;
            let operand = |index: usize| Some(&producers.get(compared.inputs.get(index)?)?.op);
            match (&compared.op, operand(0)?, operand(1)?) {
                (Op::Compare(Compare::Le), Op::Dims { values, .. }, Op::Constant(limit)) => {
                    Some((values[0].clone(), limit.as_splat()?.as_i64()))
                }
                _ => None,
            }
        };
        let assertions = nodes.iter().filter(|node| matches!(node.op, Op::Assert { .. }));
        self.limits =
            assertions.filter_map(limit).filter(|(size, _)| self.is_known_at_start(size)).collect();
    }

    fn record_output_shapes(&mut self) {
        let mut sizes = Vec::new();
        for (index, &output) in
            self.model.graph.results[..self.model.outputs.len()].iter().enumerate()
        {
            let mut shape = self.shape(output);
            for (axis, extent) in
                shape.iter_mut().enumerate().filter(|(_, extent)| extent.as_const().is_none())
            {
                let symbol = own_symbol(&format!("output {index} axis {axis}"), (0, i64::MAX));
                sizes.push((
                    symbol.clone(),
                    size_formula(&std::mem::replace(extent, symbol.into())),
                ));
            }
            self.plan.output_shapes.push(shape);
        }
        self.bind(sizes);
    }

    fn state(&mut self, variables: &[Carried]) -> Result<State> {
        let saved = self.saved_form(variables)?;
        let reset = self.apart(|planner| {
            for (value, variable) in variables.iter().zip(&planner.model.variables) {
                let shape = tensor_shape(&variable.initial);
                let initial =
                    planner.tensor_formula(&variable.initial).stored(corner(&value.now, &shape));
                planner.bind(sizes_from(&value.growing, &shape));
                planner.run(Kernel::map(shape, initial));
            }
            let unknown = planner.plan.output_shapes.iter().flatten().filter_map(Dim::as_symbol);
            planner.bind(unknown.map(|symbol| (symbol.clone(), size_formula(&dim(0)))).collect());
            Ok(())
        })?;
        let save = self.apart(|planner| {
            planner.save(variables, &saved);
            Ok(())
        })?;
        let restore = self.apart(|planner| {
            planner.restore(variables, &saved);
            Ok(())
        })?;
        Ok(State { reset, save, restore, saved_bytes: saved.bytes, dims: self.model.state_dims() })
    }
}
