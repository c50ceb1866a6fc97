//! A call as a whole: its inputs and outputs, and the variables that last from one to the next.
//!
//! Saved variables are, in little-endian order: 8 bytes of [`MAGIC`], which ends in the format's
//! version; a 64-bit fingerprint of the variables' names, types and ranks; and for each variable
//! its extents as 64-bit integers, then its elements in row-major order, with zeros up to its
//! greatest size rounded up to 8 bytes.

use netkiln_graph::{Compare, DType, Dim, Fault, Origin, Scalar, Symbol};

use super::Planner;
use super::control::{corner, sizes_from};
use super::elementwise::{size_formula, tensor_shape};
use super::in_place::Carried;
use crate::affine::{Affine, dim, own_symbol};
use crate::buffer::{Buffer, BufferId, View, checked_bytes};
use crate::error::Result;
use crate::formula::{Formula, SiteId, Term};
use crate::kernel::Kernel;
use crate::step::{Action, State, Step};

const MAGIC: [u8; 8] = *b"kilnvar1";

/// The parts of the saved form.
struct Saved {
    /// Each 64-bit field, by its byte offset.
    numbers: Vec<(usize, Dim)>,
    /// The byte offset of each variable's elements.
    elements: Vec<usize>,
    bytes: usize,
}

fn saved_view(buffer: BufferId, dtype: DType, byte: usize, shape: &[Dim]) -> View {
    View { buffer, dtype, at: Affine::dense(shape).shifted(&(byte / dtype.size()).into()) }
}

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

        let mut variables = Vec::new();
        for ((&param, &next), variable) in params.iter().zip(nexts).zip(&model.variables) {
            let symbols = model
                .type_of(param)
                .shape
                .iter()
                .map(|extent| extent.as_symbol().cloned())
                .enumerate();
            let growing = symbols.filter_map(|(axis, symbol)| Some((axis, symbol?))).collect();
            let mut value = self.carry(param, next, growing, &tensor_shape(&variable.initial))?;
            if model.type_of(param).is_unbounded() {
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
                let sizes =
                    [symbol.clone().into(), dim(symbol.bounds().1)].map(|size| size_formula(&size));
                let holds = Formula::combine(&[&sizes[0], &sizes[1]], DType::Bool, |x| {
                    Term::Compare(Compare::Le, x[0], x[1])
                });
                planner.plan.sites.push(format!("the dimension {symbol:?}"));
                let action = Action::Check {
                    holds,
                    fault: Fault::Bound,
                    site: SiteId(planner.plan.sites.len() - 1),
                };
                planner.early_checks.push(Step { action, origin: Origin::default() });
            }
            planner.iteration(graph, targets, &variables, Self::record_output_shapes)
        })?;
        self.plan.state = self.state(&variables)?;
        Ok(())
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
            let out = planner.plan.buffers.add(Buffer::Output(0));
            let all = [Dim::from(saved.bytes)];
            let zeros = Formula::constant(Scalar::from_i64(DType::U8, 0)).stored(saved_view(
                out,
                DType::U8,
                0,
                &all,
            ));
            planner.run(Kernel::map(all.to_vec(), zeros));
            for (byte, number) in &saved.numbers {
                planner.run(Kernel::map(
                    Vec::new(),
                    size_formula(number).stored(saved_view(out, DType::I64, *byte, &[])),
                ));
            }
            planner.copy_saved(variables, &saved, out, |kept, saved| {
                Formula::load(kept).stored(saved)
            });
            Ok(())
        })?;
        let restore = self.apart(|planner| {
            let from = planner.plan.buffers.add(Buffer::Input(0));
            let mut sizes: Vec<(Symbol, Formula)> = Vec::new();
            for (byte, number) in &saved.numbers {
                let found = Formula::load(saved_view(from, DType::I64, *byte, &[]));
                if let Some(symbol) = number.as_symbol() {
                    sizes.push((symbol.clone(), found));
                } else {
                    let same = |x: &[usize]| Term::Compare(Compare::Eq, x[0], x[1]);
                    planner.check(
                        Formula::combine(&[&found, &size_formula(number)], DType::Bool, same),
                        Fault::Assertion,
                    );
                }
            }
            planner.bind(sizes);
            planner.copy_saved(variables, &saved, from, |kept, saved| {
                Formula::load(saved).stored(kept)
            });
            Ok(())
        })?;
        Ok(State { reset, save, restore, saved_bytes: saved.bytes, dims: self.model.state_dims() })
    }

    fn copy_saved(
        &mut self,
        variables: &[Carried],
        saved: &Saved,
        buffer: BufferId,
        copy: fn(View, View) -> Formula,
    ) {
        for (value, &byte) in variables.iter().zip(&saved.elements) {
            let shape = self.shape(value.param);
            let formula =
                copy(corner(&value.now, &shape), saved_view(buffer, value.now.dtype, byte, &shape));
            self.run(Kernel::map(shape, formula));
        }
    }

    fn saved_form(&self, variables: &[Carried]) -> Result<Saved> {
        let mut described = crc32fast::Hasher::new();
        let mut saved = Saved {
            numbers: vec![(0, dim(i64::from_le_bytes(MAGIC)))],
            elements: Vec::new(),
            bytes: 16,
        };
        for (value, variable) in variables.iter().zip(&self.model.variables) {
            let ty = self.model.type_of(value.param);
            described.update(
                format!("{}\0{}\0{}\0", variable.name, ty.dtype.numpy_name(), ty.rank()).as_bytes(),
            );
            for extent in &ty.shape {
                saved.numbers.push((saved.bytes, extent.clone()));
                saved.bytes += 8;
            }
            saved.elements.push(saved.bytes);
            saved.bytes += checked_bytes(ty.dtype, &ty.shape, &self.origin)?.next_multiple_of(8);
        }
        saved.numbers.push((8, dim(described.finalize().into())));
        Ok(saved)
    }
}
