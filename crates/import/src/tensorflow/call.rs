//! One node, as its translation sees it.

use std::cell::RefCell;

use netkiln_graph::{Builder, DType, Dim, Expr, ensure, invalid, resolve_axis};

use super::importer::Importer;
use super::item::Item;
use super::program::Function;
use super::proto::{List, Node, Value};
use super::tensor;
use crate::interface::{Interface, MAX_LIST};
use crate::{Error, Result};

/// Attributes that change no result: counts of inputs, hints for TensorFlow's own runtime, and
/// restated shapes.
const HINTS: &[&str] = &[
    "N",
    "allowed_devices",
    "config",
    "config_proto",
    "container",
    "debug_name",
    "executor_type",
    "grad_a",
    "grad_b",
    "grad_x",
    "grad_y",
    "output_shapes",
    "parallel_iterations",
    "use_cudnn_on_gpu",
    "use_locking",
    "validate_indices",
    "validate_shape",
];

/// A node's inputs and attributes. An option that the translation never reads is refused, so none
/// is ignored.
pub(super) struct Call<'s, 'b> {
    pub importer: &'s Importer<'b>,
    pub interface: &'b Interface<'b>,
    pub builder: &'b Builder,
    pub node: &'b Node,
    pub items: Vec<Item<'b>>,
    read: RefCell<Vec<&'static str>>,
}

impl<'s, 'b> Call<'s, 'b> {
    pub fn new(importer: &'s Importer<'b>, node: &'b Node, items: Vec<Item<'b>>) -> Self {
        let interface = importer.interface;
        Call {
            importer,
            interface,
            builder: &interface.builder,
            node,
            items,
            read: RefCell::default(),
        }
    }

    pub fn refuse_unread_attributes(&self) -> Result<()> {
        for attribute in &self.node.attributes {
            let name = attribute.name.as_str();
            // Most types only restate those of the inputs.
            let is_inert = match attribute.value() {
                None | Some(Value::Type(_) | Value::Parameter(_)) => true,
                Some(Value::List(list)) => !list.types.is_empty() || *list == List::default(),
                _ => false,
            };
            if !is_inert
                && !name.starts_with('_')
                && !HINTS.contains(&name)
                && !self.read.borrow().contains(&name)
            {
                return Err(Error::Unsupported(format!("its attribute `{name}`")));
            }
        }
        Ok(())
    }

    /// Accepts attributes that make no difference to this operator's result.
    pub fn ignore(&self, names: &[&'static str]) {
        self.read.borrow_mut().extend(names);
    }

    /// An attribute, if it is there. One of another kind than `read` takes stays unread, and so is
    /// refused.
    pub fn attribute<T>(
        &self,
        name: &'static str,
        read: impl FnOnce(&'b Value) -> Option<T>,
    ) -> Option<T> {
        let value = self.node.attribute(name)?;
        if let Value::Parameter(parameter) = value {
            self.builder.fail(invalid!(
                "its attribute `{name}` is the function's parameter `{parameter}`, not a value"
            ));
        }
        read(value).inspect(|_| self.ignore(&[name]))
    }

    pub fn int(&self, name: &'static str, default: i64) -> i64 {
        self.attribute(name, |value| if let Value::Int(x) = value { Some(*x) } else { None })
            .unwrap_or(default)
    }

    /// A required attribute that counts outputs or the like.
    pub fn count(&self, name: &'static str) -> Result<usize> {
        let count = usize::try_from(self.int(name, -1)).ok().filter(|&count| count <= MAX_LIST);
        Ok(count
            .ok_or_else(|| invalid!("its attribute `{name}` must be between 0 and {MAX_LIST}"))?)
    }

    pub fn float(&self, name: &'static str, default: f32) -> f64 {
        let given =
            self.attribute(name, |value| if let Value::Float(x) = value { Some(*x) } else { None });
        given.unwrap_or(default).into()
    }

    pub fn flag(&self, name: &'static str, default: bool) -> bool {
        self.attribute(name, |value| if let Value::Flag(x) = value { Some(*x) } else { None })
            .unwrap_or(default)
    }

    pub fn text(&self, name: &'static str, default: &'static str) -> &'b str {
        let read = |value: &'b Value| {
            if let Value::Text(text) = value { str::from_utf8(text).ok() } else { None }
        };
        self.attribute(name, read).unwrap_or(default)
    }

    pub fn list(&self, name: &'static str) -> Option<&'b List> {
        self.attribute(name, |value| if let Value::List(list) = value { Some(list) } else { None })
    }

    pub fn ints(&self, name: &'static str) -> &'b [i64] {
        self.list(name).map_or(&[], |list| &list.ints)
    }

    pub fn dtype(&self, name: &'static str, default: DType) -> Result<DType> {
        let code =
            self.attribute(
                name,
                |value| if let Value::Type(code) = value { Some(*code) } else { None },
            );
        code.map_or(Ok(default), tensor::dtype)
    }

    pub fn function(&self, name: &'static str) -> Result<&'b Function<'b>> {
        let named = self.attribute(name, |value| {
            if let Value::Function(named) = value { Some(named) } else { None }
        });
        self.importer
            .function(&named.ok_or_else(|| invalid!("it lacks the attribute `{name}`"))?.name)
    }

    pub fn item(&self, index: usize) -> Result<&Item<'b>> {
        Ok(self
            .items
            .get(index)
            .ok_or_else(|| invalid!("it has only {} inputs", self.items.len()))?)
    }

    pub fn input(&self, index: usize) -> Result<Expr<'b>> {
        self.importer.tensor(self.item(index)?)
    }

    /// An input that only some versions of the operator have.
    pub fn optional(&self, index: usize) -> Result<Option<Expr<'b>>> {
        self.items.get(index).map(|item| self.importer.tensor(item)).transpose()
    }

    /// The first few inputs.
    pub fn inputs<const N: usize>(&self) -> Result<[Expr<'b>; N]> {
        let inputs: Vec<Expr> = (0..N).map(|index| self.input(index)).collect::<Result<_>>()?;
        Ok(std::array::from_fn(|index| inputs[index]))
    }

    /// Every input, of which there is at least one.
    pub fn all_inputs(&self) -> Result<Vec<Expr<'b>>> {
        (0..self.items.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// An input that must have a certain rank.
    pub fn ranked(&self, index: usize, rank: usize) -> Result<Expr<'b>> {
        let x = self.input(index)?;
        ensure!(x.rank() == rank, "its input {index} must have {rank} axes, but is {}", x.ty());
        Ok(x)
    }

    /// The elements of an input that must be a constant.
    pub fn known_ints(&self, index: usize, what: &str) -> Result<Vec<i64>> {
        let tensor = self.interface.constant(self.input(index)?, &format!("its {what}"))?;
        ensure!(tensor.len() <= MAX_LIST, "its {what} has {} elements", tensor.len());
        Ok(tensor.to_vec())
    }

    pub fn known_int(&self, index: usize, what: &str) -> Result<i64> {
        match self.known_ints(index, what)?[..] {
            [value] => Ok(value),
            _ => Err(invalid!("its {what} must be one number").into()),
        }
    }

    /// The axis that an input names, in a tensor of some rank.
    pub fn axis(&self, index: usize, rank: usize) -> Result<usize> {
        Ok(resolve_axis(self.known_int(index, "axis")?, rank)?)
    }

    /// The axes that an input names, in a tensor of some rank.
    pub fn axes(&self, index: usize, rank: usize) -> Result<Vec<usize>> {
        self.known_ints(index, "axes")?
            .into_iter()
            .map(|axis| Ok(resolve_axis(axis, rank)?))
            .collect()
    }

    /// An input's elements as sizes, each at least `min`.
    pub fn sizes(&self, index: usize, role: &str, min: i64) -> Result<Vec<Dim>> {
        self.interface.sizes(self.input(index)?, role, min)
    }

    pub fn size(&self, index: usize, role: &str) -> Result<Dim> {
        self.interface.size(self.input(index)?, role)
    }
}

/// The refusal of an attribute's value.
pub(super) fn unsupported(attribute: &str, value: impl std::fmt::Display) -> Error {
    Error::Unsupported(format!("`{attribute}` = {value}"))
}
