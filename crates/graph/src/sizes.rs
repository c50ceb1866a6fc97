//! Symbols with values, as they have in one call.

use rustc_hash::FxHashMap;

use crate::{Dim, Error, Fault, Result, Symbol, invalid};

/// The values of symbols.
#[derive(Clone, Debug, Default)]
pub struct Sizes(FxHashMap<Symbol, i64>);

impl Sizes {
    /// Gives a symbol its value; one outside its bounds is the given fault.
    pub fn bind(&mut self, symbol: &Symbol, value: i64, fault: Fault) -> Result<()> {
        let (min, max) = symbol.bounds();
        let max = symbol
            .ceiling()
            .and_then(|ceiling| self.value(ceiling).ok())
            .map_or(max, |ceiling| ceiling.min(max));
        if !(min..=max).contains(&value) {
            return Err(Error::Fault {
                fault,
                message: format!("{symbol} is {value}, outside {min}..{max}"),
            });
        }
        self.0.insert(symbol.clone(), value);
        Ok(())
    }

    pub fn value(&self, dim: &Dim) -> Result<i64> {
        let value = dim
            .as_const()
            .or_else(|| dim.substitute(&|symbol| Some((*self.0.get(symbol)?).into())).as_const());
        value.ok_or_else(|| invalid!("the size {dim} has no value here"))
    }

    pub fn values(&self, dims: &[Dim]) -> Result<Vec<i64>> {
        dims.iter().map(|dim| self.value(dim)).collect()
    }

    /// The values of sizes that must not be negative.
    pub fn extents(&self, dims: &[Dim]) -> Result<Vec<usize>> {
        dims.iter()
            .map(|dim| usize::try_from(self.value(dim)?).map_err(|_| invalid!("{dim} is negative")))
            .collect()
    }
}
