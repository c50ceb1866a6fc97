//! What one attempt at translating shares among all graphs: functions and variables.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use netkiln_graph::compose::LookupTable;
use netkiln_graph::{Expr, Tensor, Variable, ensure};

use super::checkpoint::Checkpoint;
use super::item::Item;
use super::plan::Plan;
use super::program::{Function, Program};
use super::wiring::Callee;
use crate::interface::Interface;
use crate::{Error, Result};

/// The deepest that calls, branches and loops may nest together.
const MAX_DEPTH: usize = 64;

/// A graph's variables and hash tables, by name.
#[derive(Default)]
pub(super) struct Variables {
    /// The values from the checkpoint.
    pub stored: RefCell<BTreeMap<String, Tensor>>,
    /// Those that an attempt has seen assigned. The next attempt makes them state, and freezes only
    /// the others.
    pub assigned: RefCell<BTreeSet<String>>,
    pub tables: RefCell<BTreeMap<String, LookupTable>>,
}

pub(super) struct Importer<'b> {
    pub interface: &'b Interface<'b>,
    /// Present while the graph that restores the variables runs.
    pub checkpoint: Option<&'b Checkpoint>,
    program: &'b Program<'b>,
    pub variables: &'b Variables,
    /// The present values of the variables that are state.
    state: RefCell<BTreeMap<String, Expr<'b>>>,
    depth: Cell<usize>,
    /// The call that ended last, until the node that made it takes it.
    pub last_call: Cell<Option<Callee<'b>>>,
}

impl<'b> Importer<'b> {
    pub fn new(interface: &'b Interface, program: &'b Program, variables: &'b Variables) -> Self {
        let mut state = BTreeMap::new();
        for name in variables.assigned.borrow().iter() {
            if let Some(initial) = variables.stored.borrow().get(name) {
                let variable = Variable { name: name.clone(), initial: initial.clone() };
                state.insert(name.clone(), interface.builder.variable(variable, initial.ty()));
            }
        }
        Importer {
            interface,
            checkpoint: None,
            program,
            variables,
            state: state.into(),
            depth: Cell::new(0),
            last_call: Cell::new(None),
        }
    }

    /// Translates something one level further in.
    pub fn nested<T>(&self, translate: impl FnOnce() -> Result<T>) -> Result<T> {
        let depth = self.depth.get();
        if depth >= MAX_DEPTH {
            let nesting = format!(
                "recursion, or nesting calls, branches and loops more than {MAX_DEPTH} deep,"
            );
            return Err(Error::Unsupported(nesting));
        }
        self.depth.set(depth + 1);
        let result = translate();
        self.depth.set(depth);
        result
    }

    pub fn function(&self, name: &str) -> Result<&'b Function<'b>> {
        let missing =
            || Error::Malformed(format!("the function `{name}` is not in the graph's library"));
        self.program.functions.get(name).ok_or_else(missing)
    }

    pub fn is_main(&self, plan: &Plan) -> bool {
        std::ptr::addr_eq(plan, &self.program.main)
    }

    /// Only the main graph's names are the user's to give, since others may repeat.
    pub fn named(&self, name: &str, x: Expr<'b>) -> Expr<'b> {
        if self.depth.get() == 0 { self.interface.named(name, x) } else { x }
    }

    /// Makes `value` a variable's, though the model does not keep it.
    pub fn lend(&self, name: &str, value: Expr<'b>) {
        self.state.borrow_mut().insert(name.to_owned(), value);
    }

    /// An item as a tensor.
    pub fn tensor(&self, item: &Item<'b>) -> Result<Expr<'b>> {
        match item {
            Item::Tensor(x) => Ok(*x),
            Item::Reference(name) => self.read(name),
            other => Err(Error::Unsupported(format!("computing with {}", other.description()))),
        }
    }

    /// Whether an item is known when compiling.
    pub fn is_constant(&self, item: &Item<'b>) -> bool {
        match item {
            Item::Tensor(x) => x.is_constant(),
            Item::Complex(parts) => parts.iter().all(|part| part.is_constant()),
            Item::List(_) => false,
            Item::Handle(name) | Item::Reference(name) => !self.state.borrow().contains_key(*name),
            Item::Strings(_) | Item::Opaque(_) => true,
        }
    }

    pub fn read(&self, name: &str) -> Result<Expr<'b>> {
        if let Some(&value) = self.state.borrow().get(name) {
            return Ok(value);
        }
        match self.variables.stored.borrow().get(name) {
            Some(value) => {
                Ok(self.interface.named(name, self.interface.builder.constant(value.clone())))
            }
            None => Err(Error::Malformed(format!(
                "the file holds no value for the variable `{name}`; freeze the graph, \
                 export it as a SavedModel, or list the variable in --config"
            ))),
        }
    }

    pub fn assign(&self, name: &str, value: Expr<'b>) -> Result<()> {
        if self.checkpoint.is_some() {
            let value = self.interface.constant(value, "a restored value")?;
            self.variables.stored.borrow_mut().insert(name.to_owned(), value);
            return Ok(());
        }
        let current = self.read(name)?;
        ensure!(
            current.dtype() == value.dtype(),
            "it assigns {} to `{name}`, which is {}",
            value.ty(),
            current.ty()
        );
        self.variables.assigned.borrow_mut().insert(name.to_owned());
        if let Some(slot) = self.state.borrow_mut().get_mut(name) {
            *slot = value.with_extents(&current.shape());
        }
        Ok(())
    }

    /// The present values of the model's variables, in order.
    pub fn state(&self) -> Vec<Expr<'b>> {
        self.state.borrow().values().copied().collect()
    }

    pub fn set_state(&self, values: &[Expr<'b>]) {
        self.state.borrow_mut().values_mut().zip(values).for_each(|(slot, &value)| *slot = value);
    }
}
