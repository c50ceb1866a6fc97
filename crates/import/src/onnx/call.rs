//! One node, as its translation sees it.

use std::cell::Cell;

use netkiln_graph::{Builder, DType, Dim, Expr, Tensor, invalid, resolve_axis};

use super::proto::{Attribute, Graph, Node};
use super::scope::{Item, Scope};
use crate::interface::{Interface, MAX_LIST};
use crate::{Error, Result};

/// A node's inputs and attributes. An attribute that the translation never reads is refused, so none is ignored.
pub(super) struct Call<'s, 'b> {
    pub scope: &'s Scope<'s, 'b>,
    pub interface: &'b Interface<'b>,
    pub builder: &'b Builder,
    /// The version of the node's domain.
    pub opset: i64,
    pub inputs: Vec<Item<'b>>,
    pub output_count: usize,
    attributes: Vec<(&'b str, &'b Attribute, Cell<bool>)>,
}

impl<'s, 'b> Call<'s, 'b> {
    pub fn new(
        scope: &'s Scope<'s, 'b>,
        node: &Node,
        opset: i64,
        inputs: Vec<Item<'b>>,
        attributes: Vec<(&'b str, &'b Attribute)>,
    ) -> Self {
        let interface = scope.importer.interface;
        let attributes = attributes.into_iter().map(|(name, value)| (name, value, Cell::new(false))).collect();
        Call {
            scope,
            interface,
            builder: &interface.builder,
            opset,
            inputs,
            output_count: node.outputs.len(),
            attributes,
        }
    }

    pub fn refuse_unread_attributes(&self) -> Result<()> {
        match self.attributes.iter().find(|(name, _, read)| !read.get() && !name.starts_with('_')) {
            Some((name, ..)) => Err(Error::Unsupported(format!("its attribute `{name}`"))),
            None => Ok(()),
        }
    }

    pub fn item(&self, index: usize) -> Item<'b> {
        self.inputs.get(index).cloned().unwrap_or(Item::Absent)
    }

    pub fn optional(&self, index: usize) -> Result<Option<Expr<'b>>> {
        match self.inputs.get(index) {
            Some(Item::Tensor(x)) => Ok(Some(*x)),
            Some(Item::Sequence(_) | Item::Rows(_)) => {
                Err(Error::Unsupported(format!("a sequence as its input {index}")))
            }
            Some(Item::Absent) | None => Ok(None),
        }
    }

    pub fn input(&self, index: usize) -> Result<Expr<'b>> {
        self.optional(index)?.ok_or_else(|| Error::Malformed(format!("its input {index} is missing")))
    }

    /// `x` plus an input, if that is given.
    pub fn plus_optional(&self, x: Expr<'b>, index: usize) -> Result<Expr<'b>> {
        Ok(self.optional(index)?.map_or(x, |addend| x + addend.cast(x.dtype())))
    }

    /// Refuses any input from position `first` on.
    pub fn refuse_inputs_from(&self, first: usize) -> Result<()> {
        match (first..self.inputs.len()).find(|&index| !matches!(self.inputs[index], Item::Absent)) {
            Some(index) => Err(Error::Unsupported(format!("its input {index}"))),
            None => Ok(()),
        }
    }

    /// All the inputs, of which there is at least one.
    pub fn all_inputs(&self) -> Result<Vec<Expr<'b>>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    pub fn attribute(&self, name: &str) -> Option<&'b Attribute> {
        let (_, attribute, read) = self.attributes.iter().find(|(other, ..)| *other == name)?;
        read.set(true);
        Some(attribute)
    }

    pub fn required(&self, name: &str) -> Result<&'b Attribute> {
        self.attribute(name).ok_or_else(|| Error::Malformed(format!("its attribute `{name}` is missing")))
    }

    /// Accepts attributes that cannot change the result here.
    pub fn ignore(&self, names: &[&str]) {
        for name in names {
            self.attribute(name);
        }
    }

    /// Refuses an integer attribute that is given and is not `value`.
    pub fn only(&self, name: &str, value: i64) -> Result<()> {
        match self.int(name, value) {
            given if given == value => Ok(()),
            given => Err(Error::Unsupported(format!("{name} = {given}"))),
        }
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.int)
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.int(name, default.into()) != 0
    }

    /// An integer attribute that must not be negative.
    pub fn count(&self, name: &str, default: i64) -> Result<usize> {
        Ok(self.int(name, default).try_into().map_err(|_| invalid!("its attribute `{name}` is negative"))?)
    }

    pub fn float(&self, name: &str, default: f32) -> f64 {
        self.attribute(name).map_or(default, |attribute| attribute.float).into()
    }

    pub fn ints(&self, name: &str) -> Option<&'b [i64]> {
        self.attribute(name).map(|attribute| &attribute.ints[..])
    }

    /// The meaning of a string attribute. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(given) = self.attribute(name) else { return Ok(choices[0].1) };
        let found = choices.iter().find(|(spelling, _)| spelling.as_bytes() == given.string);
        found
            .map(|choice| choice.1)
            .ok_or_else(|| Error::Unsupported(format!("{name} = {}", given.string.escape_ascii())))
    }

    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        Some(self.int(name, 0)).filter(|&code| code != 0).map(super::tensor::dtype).transpose()
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let tensor = self.attribute(name).and_then(|attribute| attribute.tensor.as_ref());
        tensor.map(|tensor| self.scope.importer.tensors.read(tensor)).transpose()
    }

    pub fn graph(&self, name: &str) -> Result<&'b Graph> {
        self.required(name)?.graph.as_deref().ok_or_else(|| Error::Malformed(format!("`{name}` is not a graph")))
    }

    /// The `axis` attribute, as an axis of the first input.
    pub fn axis(&self, default: i64) -> Result<usize> {
        Ok(self.input(0)?.axis(self.int("axis", default))?)
    }

    /// A list that was an attribute in early opsets and is an input in later ones.
    pub fn list(&self, name: &str, index: usize) -> Result<Option<Expr<'b>>> {
        match self.ints(name) {
            Some(values) => Ok(Some(self.builder.constant(Tensor::from_slice(&[values.len()], values)))),
            None => self.optional(index),
        }
    }

    /// A short list whose values must be known.
    pub fn known(&self, list: Expr, name: &str) -> Result<Tensor> {
        let tensor = self.interface.constant(list, &format!("its `{name}`"))?;
        netkiln_graph::ensure!(tensor.len() <= MAX_LIST, "its `{name}` has {} elements", tensor.len());
        Ok(tensor)
    }

    /// An optional input that is one integer, whose value must be known.
    pub fn known_int(&self, index: usize, name: &str) -> Result<Option<i64>> {
        self.optional(index)?.map(|x| Ok(self.known(x.reshape(&[]), name)?.get(&[]).as_i64())).transpose()
    }

    /// The `axes` attribute or input, for a tensor of some rank.
    pub fn axes(&self, index: usize, rank: usize) -> Result<Option<Vec<usize>>> {
        let Some(list) = self.list("axes", index)? else { return Ok(None) };
        let axes = self.known(list, "axes")?.to_vec::<i64>();
        Ok(Some(axes.into_iter().map(|axis| resolve_axis(axis, rank)).collect::<Result<_, _>>()?))
    }

    /// An input that lists extents.
    pub fn shape(&self, index: usize) -> Result<Vec<Dim>> {
        self.interface.sizes(self.input(index)?, "shape", 0)
    }
}
