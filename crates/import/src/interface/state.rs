//! Pairs of an output and an input that `--state` turns into variables.

use std::collections::BTreeSet;

use netkiln_graph::{
    Dim, Expr, Fault, Origin, Port, Scalar, Symbol, Tensor, Type, Variable, did_you_mean,
};

use super::{Interface, listed};
use crate::{Error, Extent, Result};

/// An input that has become a variable.
pub(super) struct StateInput {
    name: String,
    /// The variable's.
    ty: Type,
    /// Its place among all the model's variables.
    position: usize,
}

impl Interface<'_> {
    pub(super) fn is_state(&self, input: &str) -> bool {
        !self.options.sources_of(input).is_empty()
    }

    /// Adds a variable that is zeros at first, with each free dimension at its lower bound.
    ///
    /// A dimension that an ordinary input has too is the caller's to give. In its place the
    /// variable has one of its own, which is zero until the first call and must then stay what the
    /// calls give.
    pub(super) fn declare_state(&self, name: &str, ty: Type) -> Result<Expr<'_>, String> {
        let b = &self.builder;
        ty.check_limits().map_err(|error| error.to_string())?;
        let own = |extent: &Dim| match extent.as_symbol() {
            Some(symbol) if self.is_given(symbol) => {
                let limit =
                    if symbol.is_unbounded() { extent.clone() } else { symbol.max().into() };
                Symbol::below(format!("{}.kept", symbol.name()), 0, limit).into()
            }
            Some(symbol) if symbol.is_unbounded() => self.limited_by_caller(symbol).into(),
            _ => extent.clone(),
        };
        let kept = Type { dtype: ty.dtype, shape: ty.shape.iter().map(own).collect() };
        let shape: Vec<usize> =
            kept.shape.iter().map(|extent| extent.lower_bound() as usize).collect();
        let initial = Tensor::splat(Scalar::from_i64(ty.dtype, 0), &shape);
        let position = b.variable_count();
        self.states.borrow_mut().push(StateInput {
            name: name.to_owned(),
            ty: kept.clone(),
            position,
        });
        let variable = b.variable(Variable { name: name.to_owned(), initial }, kept.clone());
        // Symbols are equal by their names, and the variable's own have the bounds that hold.
        let wanted = |(given, kept): (&Dim, &Dim)| if given == kept { kept } else { given }.clone();
        let ty =
            Type { dtype: ty.dtype, shape: ty.shape.iter().zip(&kept.shape).map(wanted).collect() };
        if kept == ty {
            return Ok(variable);
        }
        for (given, kept) in ty.shape.iter().zip(&kept.shape).filter(|(given, kept)| given != kept)
        {
            let message =
                format!("{given} is not what the state has; reset the model to change it");
            let site = format!("the dimension {given}, which differs from the state's");
            let outer = b.set_origin(Origin::new(&site, "state"));
            b.assert(b.dim(kept).equal(given) | b.dim(kept).equal(0), Fault::Dimension, message);
            b.set_origin(outer);
        }
        let missing = ty
            .shape
            .iter()
            .zip(&kept.shape)
            .map(|(given, kept)| (given - kept).maximum(&Dim::ZERO));
        let filled = variable.pad(&vec![Dim::ZERO; ty.rank()], &missing.collect::<Vec<_>>(), 0.0);
        Ok(filled.with_extents(&ty.shape))
    }

    fn is_given(&self, symbol: &Symbol) -> bool {
        let has_symbol =
            |ty: Type| ty.shape.iter().any(|extent| extent.as_symbol() == Some(symbol));
        self.input_names.borrow().keys().any(|&input| has_symbol(self.builder.expr(input).ty()))
    }

    /// A length that has no bound gets a free dimension as its ceiling, so that the caller can name
    /// its room in `max_dims`.
    fn limited_by_caller(&self, length: &Symbol) -> Symbol {
        let name = Extent::Named(format!("{}.max", length.name()));
        let limit = self.left_open("", 0, Some(&name), length.typical());
        if let Some(free) = limit.as_symbol().filter(|symbol| symbol.is_unbounded()) {
            self.builder.free_dimension(free.clone());
        }
        Symbol::below(length.name(), length.min(), limit)
    }

    /// Moves each state's output from `outputs` to its place among the variables' next values.
    pub(super) fn close_states<'b>(
        &self,
        outputs: &mut Vec<(Port, Expr<'b>)>,
        next: &mut Vec<Expr<'b>>,
    ) -> Result<()> {
        let (states, mut kept) = (self.states.borrow(), BTreeSet::new());
        // Each free dimension's next size, which all the states that have it must agree on.
        let mut grown: Vec<(Symbol, Dim)> = Vec::new();
        for state in states.iter() {
            let name = &state.name;
            let sources = self.options.sources_of(name);
            let [source] = &sources[..] else {
                return Err(Error::Options(format!("--state names `{name}` twice")));
            };
            let Some(&(_, mut value)) = outputs.iter().find(|(port, _)| port.name == *source)
            else {
                let names = outputs.iter().map(|(port, _)| &port.name);
                let names = listed(names.clone()) + &did_you_mean(source, names);
                return Err(Error::Options(format!(
                    "--state names `{source}`, but the outputs are {names}"
                )));
            };
            let (given, ty) = (value.ty(), &state.ty);
            let misfit = || {
                Error::Options(format!(
                    "--state cannot keep `{source}`, {given}, in `{name}`, {ty}"
                ))
            };
            if (given.dtype, given.rank()) != (ty.dtype, ty.rank()) {
                return Err(misfit());
            }
            self.builder.check()?;
            for (axis, extent) in ty.shape.iter().enumerate() {
                let wanted = match extent.as_symbol() {
                    Some(symbol) => self.next_size(symbol, value.dim(axis), &mut grown)?,
                    None => extent.clone(),
                };
                value = value.with_extent(axis, &wanted);
            }
            self.builder.check().map_err(|_| misfit())?;
            kept.insert(source.clone());
            next.insert(state.position.min(next.len()), value);
        }
        outputs.retain(|(port, _)| !kept.contains(&port.name));
        Ok(())
    }

    fn next_size(&self, symbol: &Symbol, size: Dim, grown: &mut Vec<(Symbol, Dim)>) -> Result<Dim> {
        if let Some((_, agreed)) = grown.iter().find(|(other, _)| other == symbol) {
            return Ok(agreed.clone());
        }
        let from_empty = size.substitute(&|other| (other == symbol).then_some(Dim::ZERO));
        if size.as_symbol() == Some(symbol) || (symbol.min() == 0 && from_empty.upper_bound() == 0)
        {
            return Err(Error::Options(format!(
                "nothing decides the state's dimension `{0}`, since no other input has it and its \
                 output does not make it grow; fix it, as with --dim {0}=1, or use --shape to name \
                 it as an input's dimension",
                symbol.name()
            )));
        }
        // The upper bound is on what a call reads, as it is on an input. So the call after this one
        // checks it.
        let is_enough = self.builder.dim(&size).greater_equal(symbol.min());
        self.builder.assert(is_enough, Fault::Bound, format!("{symbol} is outside its bounds"));
        grown.push((symbol.clone(), size.clone()));
        Ok(size)
    }
}
