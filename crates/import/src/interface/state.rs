//! Pairs of an output and an input that `--state` turns into variables.

use netkiln_graph::{Dim, Expr, Fault, Port, Scalar, Symbol, Tensor, Type, Variable, did_you_mean};

use super::{Interface, listed};
use crate::{Error, Result};

/// An input that has become a variable.
pub(super) struct StateInput {
    name: String,
    ty: Type,
    /// Its place among all the model's variables.
    position: usize,
}

impl Interface<'_> {
    pub(super) fn is_state(&self, input: &str) -> bool {
        self.options.states.iter().any(|(_, name)| name == input)
    }

    /// Adds a variable that is zeros at first, with each free dimension at its lower bound.
    pub(super) fn declare_state(&self, name: &str, ty: Type) -> Result<Expr<'_>, String> {
        ty.check_limits().map_err(|error| error.to_string())?;
        let shape: Vec<usize> = ty.shape.iter().map(|extent| extent.lower_bound() as usize).collect();
        let initial = Tensor::splat(Scalar::from_i64(ty.dtype, 0), &shape);
        let position = self.builder.variable_count();
        self.states.borrow_mut().push(StateInput { name: name.to_owned(), ty: ty.clone(), position });
        Ok(self.builder.variable(Variable { name: name.to_owned(), initial }, ty))
    }

    /// Moves each state's output from `outputs` to its place among the variables' next values.
    pub(super) fn close_states<'b>(&self, outputs: &mut Vec<(Port, Expr<'b>)>, next: &mut Vec<Expr<'b>>) -> Result<()> {
        let (states, pairs) = (self.states.borrow(), &self.options.states);
        // Each free dimension's next size, which all the states that have it must agree on.
        let mut grown: Vec<(Symbol, Dim)> = Vec::new();
        for state in states.iter() {
            let name = &state.name;
            let sources: Vec<&String> = pairs.iter().filter(|pair| pair.1 == *name).map(|pair| &pair.0).collect();
            let [source] = sources[..] else { return Err(Error::Options(format!("--state names `{name}` twice"))) };
            let Some(&(_, mut value)) = outputs.iter().find(|(port, _)| port.name == *source) else {
                let names = outputs.iter().map(|(port, _)| &port.name);
                let names = listed(names.clone()) + &did_you_mean(source, names);
                return Err(Error::Options(format!("--state names `{source}`, but the outputs are {names}")));
            };
            let (given, ty) = (value.ty(), &state.ty);
            let misfit = || Error::Options(format!("--state cannot keep `{source}`, {given}, in `{name}`, {ty}"));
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
            next.insert(state.position.min(next.len()), value);
        }
        outputs.retain(|(port, _)| !pairs.iter().any(|(output, _)| *output == port.name));
        Ok(())
    }

    fn next_size(&self, symbol: &Symbol, size: Dim, grown: &mut Vec<(Symbol, Dim)>) -> Result<Dim> {
        if let Some((_, agreed)) = grown.iter().find(|(other, _)| other == symbol) {
            return Ok(agreed.clone());
        }
        let has_symbol = |ty: Type| ty.shape.iter().any(|extent| extent.as_symbol() == Some(symbol));
        let is_shared = self.input_names.borrow().keys().any(|&input| has_symbol(self.builder.expr(input).ty()));
        if is_shared || size.as_symbol() == Some(symbol) {
            return Err(Error::Options(format!(
                "a state's free dimension must be one that its output changes and no other input has; \
                 fix `{0}` with --dim {0}=N",
                symbol.name()
            )));
        }
        let value = self.builder.dim(&size);
        let is_within = value.greater_equal(symbol.min()) & value.less_equal(symbol.max());
        self.builder.assert(is_within, Fault::Bound, format!("{symbol} is outside its bounds"));
        grown.push((symbol.clone(), size.clone()));
        Ok(size)
    }
}
