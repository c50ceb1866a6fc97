//! What each tensor of a subgraph stands for.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use netkiln_graph::Expr;
use netkiln_graph::compose::LookupTable;

use super::constant;
use super::quantized::Coding;
use super::schema::{File, Operator, Subgraph};
use crate::complex::{Operand, Parts};
use crate::interface::Interface;
use crate::{Error, Result};

#[derive(Clone)]
pub(super) enum Item<'b> {
    /// In steps, if it is quantized.
    Tensor(Expr<'b>),
    /// The real and the imaginary parts.
    Complex([Expr<'b>; 2]),
    /// The name of a variable or a table.
    Resource(String),
}

impl<'b> Operand<'b> for Item<'b> {
    fn complex(parts: Parts<'b>) -> Self {
        Item::Complex(parts)
    }

    fn as_real(&self) -> Option<Expr<'b>> {
        if let Item::Tensor(x) = self { Some(*x) } else { None }
    }
}

/// What lasts from one operator to another, in any subgraph.
pub(super) struct Importer<'b> {
    pub interface: &'b Interface<'b>,
    pub file: &'b File<'b>,
    /// The present value of each variable.
    pub variables: RefCell<BTreeMap<String, Expr<'b>>>,
    pub tables: RefCell<BTreeMap<String, LookupTable>>,
    /// How deep the calls are.
    pub depth: Cell<usize>,
}

pub(super) struct Scope<'s, 'b> {
    pub importer: &'s Importer<'b>,
    pub number: usize,
    pub graph: &'b Subgraph<'b>,
    /// Whether its tensors' names are the user's to give.
    pub is_outermost: bool,
    pub items: Vec<Option<Item<'b>>>,
}

/// The name of the variable that a `VAR_HANDLE` gives.
pub(super) fn resource_name(handle: &Operator) -> Result<String> {
    Ok(format!("{}/{}", handle.options.get::<&str>(0)?, handle.options.get::<&str>(1)?))
}

/// The name of the variable in which a recurrent operator keeps its state.
pub(super) fn state_name(subgraph: usize, tensor: usize) -> String {
    format!("state/{subgraph}/{tensor}")
}

impl<'b> Importer<'b> {
    pub fn new(interface: &'b Interface<'b>, file: &'b File<'b>) -> Importer<'b> {
        Importer {
            interface,
            file,
            variables: RefCell::default(),
            tables: RefCell::default(),
            depth: Cell::new(0),
        }
    }

    pub fn scope(&self, number: usize) -> Result<Scope<'_, 'b>> {
        let graph = self
            .file
            .subgraphs
            .get(number)
            .ok_or_else(|| Error::Malformed(format!("there is no subgraph {number}")))?;
        Ok(Scope {
            importer: self,
            number,
            graph,
            is_outermost: false,
            items: vec![None; graph.tensors.len()],
        })
    }
}

impl<'b> Scope<'_, 'b> {
    pub fn set(&mut self, tensor: usize, item: Item<'b>) {
        self.items[tensor] = Some(item);
    }

    pub fn get(&self, tensor: usize) -> Result<Item<'b>> {
        let info = &self.graph.tensors[tensor];
        if let Some(item) = &self.items[tensor] {
            return Ok(item.clone());
        } else if let Some(&state) =
            self.importer.variables.borrow().get(&state_name(self.number, tensor))
        {
            return Ok(Item::Tensor(state));
        }
        let stored = self.constant(tensor)?.ok_or_else(|| {
            Error::Malformed(format!("`{}` is read before it is computed", info.name))
        })?;
        Ok(Item::Tensor(Coding::of(info)?.map_or(stored, |coding| coding.hold(stored))))
    }

    /// A tensor as the file stores it, if it does and nothing is fed in its place.
    pub fn constant(&self, tensor: usize) -> Result<Option<Expr<'b>>> {
        let info = &self.graph.tensors[tensor];
        if self.items[tensor].is_some()
            || (info.data.is_none() && !info.shape.contains(&0) && info.sparsity.is_none())
        {
            return Ok(None);
        }
        let builder = &self.importer.interface.builder;
        let value = constant::read(info, builder)
            .map_err(|error| error.in_node(format!("tensor `{}`", info.name)))?;
        let value = match info.blocks {
            Some(blocks) => {
                constant::dequantize_blocks(builder.constant(value), blocks, &self.graph.tensors)?
            }
            None => builder.constant(value),
        };
        Ok(Some(self.named(tensor, value)))
    }

    pub fn named(&self, tensor: usize, x: Expr<'b>) -> Expr<'b> {
        if self.is_outermost {
            self.importer.interface.named(self.graph.tensors[tensor].name, x)
        } else {
            x
        }
    }
}

impl<'a> Subgraph<'a> {
    /// Operators have no names, so each goes by its first output's.
    pub fn name_of(&self, operator: &Operator) -> &'a str {
        let named = operator.outputs.first().or(operator.inputs.iter().flatten().next());
        named.map_or("", |&tensor| self.tensors[tensor].name)
    }
}
