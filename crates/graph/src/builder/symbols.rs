//! Symbols that arise inside a model, and the checks on sizes that cannot be proved.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use crate::{Binary, Builder, DType, Dim, Error, Expr, Fault, Op, Result, Symbol, Value, invalid};

#[derive(Default)]
pub(super) struct Symbols {
    /// In order of definition, so that an abandoned region can give its names back.
    pub(super) names: IndexSet<String>,
    given_bounds: FxHashMap<String, (i64, i64)>,
    pub(super) needed_minimums: BTreeMap<String, i64>,
}

impl Symbols {
    fn unused(&self, mut name: String) -> String {
        while self.names.contains(&name) {
            name = format!("{name}_{}", self.names.len());
        }
        name
    }

    /// Claims a symbol's name, and says whether it was free.
    pub(super) fn reserve(&mut self, symbol: &Symbol) -> bool {
        self.names.insert(symbol.name().to_owned())
    }
}

impl Builder {
    /// Gives the user's bounds for a symbol that may arise later.
    pub fn set_bounds(&self, name: &str, min: i64, max: i64) {
        self.state.borrow_mut().symbols.given_bounds.insert(name.to_owned(), (min, max));
    }

    /// The dimensions without bounds that the model cannot run below some size, above their
    /// minimum, with that size. A model that is built again with these minimums has simpler sizes,
    /// since more can be proved of them.
    pub fn needed_minimums(&self) -> BTreeMap<String, i64> {
        self.state.borrow().symbols.needed_minimums.clone()
    }

    /// Notes that no call makes sense unless `extent` is at least 1.
    pub(crate) fn note_not_empty(&self, extent: &Dim) {
        let [symbol] = &extent.symbols()[..] else { return };
        let is_open = symbol.is_unbounded() && symbol.ceiling().is_none();
        if !is_open || extent.lower_bound() > 0 || self.state.borrow().scopes.len() > 1 {
            return;
        }
        // A ceiling never falls, so the extent is empty for every size below the first at which its
        // ceiling is not.
        let ceiling = self.ceiling(extent);
        let is_empty = |size: i64| ceiling.substitute(&|_| Some(size.into())).upper_bound() < 1;
        let (mut least, mut greatest) = (symbol.min(), Symbol::LIMIT);
        while least < greatest {
            let middle = least.midpoint(greatest);
            (least, greatest) =
                if is_empty(middle) { (middle + 1, greatest) } else { (least, middle) };
        }
        if least > symbol.min() && least < Symbol::LIMIT {
            let symbols = &mut self.state.borrow_mut().symbols;
            let needed = symbols.needed_minimums.entry(symbol.name().to_owned()).or_default();
            *needed = least.max(*needed);
        }
    }

    /// Whether a symbol has this name.
    pub fn has_symbol(&self, name: &str) -> bool {
        self.state.borrow().symbols.names.contains(name)
    }

    /// A symbol with the bounds of `symbol`, and with its name if that is free.
    pub fn symbol_like(&self, symbol: &Symbol) -> Symbol {
        let symbols = &mut self.state.borrow_mut().symbols;
        let symbol = symbol.renamed(symbols.unused(symbol.name().to_owned()));
        symbols.reserve(&symbol);
        symbol
    }

    /// The [ceiling](Dim::ceiling) of `size` in terms of the free dimensions.
    pub fn ceiling(&self, size: &Dim) -> Dim {
        let state = self.state.borrow();
        size.ceiling(&|symbol| state.model.dims.contains(symbol))
    }

    /// A new symbol, named after the current origin and its `role` there. It is at most `ceiling`,
    /// which depends only on the free dimensions. The user's bounds narrow the derived ones.
    pub fn fresh_symbol(&self, role: &str, min: i64, ceiling: impl Into<Dim>) -> Result<Symbol> {
        let ceiling: Dim = ceiling.into();
        let state = &mut *self.state.borrow_mut();
        let node = state.origin.sources().first().map_or("", |source| &source.name);
        let words =
            node.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let name = state.symbols.unused(words.chain([role]).collect::<Vec<_>>().join("_"));
        let symbol = match state.symbols.given_bounds.get(&name) {
            Some(&(least, greatest)) => {
                Symbol::new(&name, min.max(least), ceiling.upper_bound().min(greatest))
            }
            // A bound this large says no more than the element type does, and could not be planned
            // for.
            None if ceiling.typical() >= Symbol::LIMIT => return Err(Error::Unbounded { name }),
            None => Symbol::below(&name, min, ceiling),
        };
        let (min, max) = symbol.bounds();
        crate::ensure!(
            min <= max,
            "the bounds given for `{name}` exclude every value that it can take"
        );
        state.symbols.reserve(&symbol);
        Ok(symbol)
    }

    /// A one-element integer tensor as a size that is at least `min`. If the data decides it, it
    /// becomes a symbol.
    pub fn size(&self, x: Expr, role: &str, min: i64) -> Result<Dim> {
        let x = x.reshape(&[]).cast(DType::I64);
        self.check()?;
        if let Some(known) = x.as_dims() {
            return Ok(known[0].clone());
        }
        let named = |x: Value| {
            self.state.borrow().scopes.iter().find_map(|scope| scope.sizes.get(&x).cloned())
        };
        if let Some(size) = named(x.value()) {
            return Ok(size);
        }
        // With `i` named, `i + 1` needs no symbol, and the slice between the two is seen to have
        // one element.
        if let Some(node) = x.node().filter(|node| node.op == Op::Binary(Binary::Add))
            && let (Some(base), Some(offset)) =
                (named(node.inputs[0]), self.expr(node.inputs[1]).as_dims())
        {
            return Ok(base + &offset[0]);
        }
        let (least, greatest) = x.range();
        let ceiling = x.ceiling().filter(|ceiling| ceiling.typical() < greatest);
        let ceiling = ceiling.unwrap_or(greatest.into()).maximum(&least.max(min).into());
        let symbol = self.fresh_symbol(role, least.max(min), ceiling)?;
        // Passing a bound asks for more room, which would not help a size that is too small.
        if least < min {
            self.assert(x.greater_equal(min), Fault::Dimension, format!("{symbol} is below {min}"));
        }
        self.effect(Op::Size { symbol: symbol.clone() }, x);
        self.state.borrow_mut().scope().sizes.insert(x.value(), symbol.clone().into());
        Ok(symbol.into())
    }

    /// Stops the call unless a rank-0 boolean holds.
    pub fn assert(&self, condition: Expr, fault: Fault, message: impl Into<String>) {
        self.effect(Op::Assert { fault, message: message.into() }, condition);
    }

    /// Demands `a == b`: an error if that cannot hold, and a check at the call if it may not.
    pub fn require_equal(&self, a: &Dim, b: &Dim, message: impl FnOnce() -> String) {
        if a != b {
            self.require(self.dim(a).equal(self.dim(b)), message());
            self.state.borrow_mut().scope().equal.insert([a.min(b).clone(), a.max(b).clone()]);
        }
    }

    /// Whether two sizes are the same, or have been demanded to be.
    pub(crate) fn are_equal(&self, a: &Dim, b: &Dim) -> bool {
        let pair = [a.min(b).clone(), a.max(b).clone()];
        a == b || self.state.borrow().scopes.iter().any(|scope| scope.equal.contains(&pair))
    }

    /// Demands `a <= b`: an error if that cannot hold, and a check at the call if it may not.
    pub fn require_at_most(&self, a: &Dim, b: &Dim, message: impl FnOnce() -> String) {
        if !a.at_most(b) {
            self.require(self.dim(a).less_equal(self.dim(b)), message());
        }
    }

    /// Demands that no size is negative.
    pub(crate) fn require_extents<'d>(&self, extents: impl IntoIterator<Item = &'d Dim>) {
        for extent in extents {
            self.require_at_most(&Dim::ZERO, extent, || format!("the size {extent} is negative"));
            if extent.is_unbounded() && extent.lower_bound() < 0 {
                self.note_not_empty(&(extent + 1));
            }
        }
    }

    pub(crate) fn require(&self, condition: Expr, message: String) {
        if condition.as_splat().is_some_and(|holds| holds.bits() == 0) {
            self.fail(invalid!("{message}"));
        }
        self.assert(condition, Fault::Dimension, message);
    }
}
