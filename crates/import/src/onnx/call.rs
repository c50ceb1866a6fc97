//! One node, as its translation sees it.

use std::cell::Cell;

use bytes::Bytes;
use netkiln_graph::{Builder, DType, Dim, Element, Expr, Tensor, invalid, resolve_axis};

use super::proto::{Attribute, Graph, Kind, Node};
use super::scope::{Item, Scope};
use crate::interface::{Interface, MAX_LIST};
use crate::{Error, Result};

/// A node's inputs and attributes. An attribute that the translation never reads is refused, so
/// none is ignored.
pub(super) struct Call<'s, 'b> {
    pub scope: &'s Scope<'s, 'b>,
    pub interface: &'b Interface<'b>,
    pub builder: &'b Builder,
    /// The version of the node's domain.
    pub opset: i64,
    pub inputs: Vec<Item<'b>>,
    pub output_count: usize,
    attributes: Vec<(&'b str, &'b Attribute, Cell<bool>)>,
    /// An attribute that was read as a kind that it is not, which gave zero or nothing.
    misread: Cell<Option<(&'b str, Kind, Kind)>>,
    /// A flag that is neither 0 nor 1. Some operators take such a value for on, and others for off.
    unclear: Cell<Option<(&'static str, i64)>>,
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
        let attributes =
            attributes.into_iter().map(|(name, value)| (name, value, Cell::new(false))).collect();
        Call {
            scope,
            interface,
            builder: &interface.builder,
            opset,
            inputs,
            output_count: node.outputs.len(),
            attributes,
            misread: Cell::new(None),
            unclear: Cell::new(None),
        }
    }

    pub fn refuse_misread_attributes(&self) -> Result<()> {
        if let Some((name, value)) = self.unclear.get() {
            return Err(Error::Malformed(format!(
                "its attribute `{name}` is {value}, where 0 or 1 is needed"
            )));
        }
        let Some((name, given, wanted)) = self.misread.get() else { return Ok(()) };
        let [given, wanted] = [given, wanted].map(|kind| format!("{kind:?}").to_uppercase());
        Err(Error::Malformed(format!(
            "its attribute `{name}` has the type {given}, where {wanted} is needed"
        )))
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
            Some(Item::Strings(..) | Item::Maps(..)) => {
                Err(Error::Unsupported("computing with strings or maps".into()))
            }
            Some(Item::Absent) | None => Ok(None),
        }
    }

    pub fn input(&self, index: usize) -> Result<Expr<'b>> {
        self.optional(index)?
            .ok_or_else(|| Error::Malformed(format!("its input {index} is missing")))
    }

    /// `x` plus an input, if that is given.
    pub fn plus_optional(&self, x: Expr<'b>, index: usize) -> Result<Expr<'b>> {
        Ok(self.optional(index)?.map_or(x, |addend| x + addend.cast(x.dtype())))
    }

    /// Refuses any input from position `first` on.
    pub fn refuse_inputs_from(&self, first: usize) -> Result<()> {
        match (first..self.inputs.len()).find(|&index| !matches!(self.inputs[index], Item::Absent))
        {
            Some(index) => Err(Error::Unsupported(format!("its input {index}"))),
            None => Ok(()),
        }
    }

    /// All the inputs, of which there is at least one.
    pub fn all_inputs(&self) -> Result<Vec<Expr<'b>>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    fn attribute(&self, name: &str, kind: Kind) -> Option<&'b Attribute> {
        let (name, attribute, read) = self.attributes.iter().find(|(other, ..)| *other == name)?;
        read.set(true);
        if ![kind, Kind::Unstated].contains(&attribute.kind()) {
            self.misread.set(Some((name, attribute.kind(), kind)));
        }
        Some(attribute)
    }

    pub fn has(&self, name: &str) -> bool {
        self.attributes.iter().any(|(other, ..)| *other == name)
    }

    pub fn is_float(&self, name: &str) -> bool {
        let is_it = |it: &Attribute| it.kind() == Kind::Float || it.float != 0.0;
        self.attributes.iter().any(|(other, attribute, _)| *other == name && is_it(attribute))
    }

    /// An attribute that must be there, as one of the other methods reads it.
    pub fn required<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Self, &str) -> Option<T>,
    ) -> Result<T> {
        read(self, name)
            .ok_or_else(|| Error::Malformed(format!("its attribute `{name}` is missing")))
    }

    /// Accepts attributes that cannot change the result here.
    pub fn ignore(&self, names: &[&str]) {
        self.attributes
            .iter()
            .filter(|(name, ..)| names.contains(name))
            .for_each(|(.., read)| read.set(true));
    }

    /// Refuses an integer attribute that is given and is not `value`.
    pub fn only(&self, name: &str, value: i64) -> Result<()> {
        match self.int(name, value) {
            given if given == value => Ok(()),
            given => Err(Error::Unsupported(format!("{name} = {given}"))),
        }
    }

    pub fn given_int(&self, name: &str) -> Option<i64> {
        self.attribute(name, Kind::Int).map(|attribute| attribute.int)
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.given_int(name).unwrap_or(default)
    }

    pub fn required_int(&self, name: &str) -> Result<i64> {
        self.required(name, Self::given_int)
    }

    pub fn flag(&self, name: &'static str, default: bool) -> bool {
        let value = self.int(name, default.into());
        if !matches!(value, 0 | 1) {
            self.unclear.set(Some((name, value)));
        }
        value != 0
    }

    /// An integer attribute that must not be negative.
    pub fn count(&self, name: &str, default: i64) -> Result<usize> {
        Ok(self
            .int(name, default)
            .try_into()
            .map_err(|_| invalid!("its attribute `{name}` is negative"))?)
    }

    pub fn given_float(&self, name: &str) -> Option<f64> {
        self.attribute(name, Kind::Float).map(|attribute| attribute.float.into())
    }

    pub fn float(&self, name: &str, default: f32) -> f64 {
        self.given_float(name).unwrap_or(default.into())
    }

    pub fn ints(&self, name: &str) -> Option<&'b [i64]> {
        self.attribute(name, Kind::Ints).map(|attribute| &attribute.ints[..])
    }

    pub fn floats(&self, name: &str) -> Option<&'b [f32]> {
        self.attribute(name, Kind::Floats).map(|attribute| &attribute.floats[..])
    }

    pub fn text(&self, name: &str) -> Option<&'b [u8]> {
        self.attribute(name, Kind::String).map(|attribute| &attribute.string[..])
    }

    pub fn texts(&self, name: &str) -> Option<&'b [Bytes]> {
        self.attribute(name, Kind::Strings).map(|attribute| &attribute.strings[..])
    }

    pub fn strings(&self, name: &str) -> Option<Vec<String>> {
        self.texts(name).map(super::tensor::strings)
    }

    /// A list of numbers as a constant.
    pub fn vector<T: Element>(&self, values: &[T]) -> Expr<'b> {
        self.builder.constant(Tensor::from_slice(&[values.len()], values))
    }

    /// The meaning of a string attribute. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(given) = self.text(name) else { return Ok(choices[0].1) };
        let found = choices.iter().find(|(spelling, _)| spelling.as_bytes() == given);
        found
            .map(|choice| choice.1)
            .ok_or_else(|| Error::Unsupported(format!("{name} = {}", given.escape_ascii())))
    }

    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        Some(self.int(name, 0)).filter(|&code| code != 0).map(super::tensor::dtype).transpose()
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let tensor =
            self.attribute(name, Kind::Tensor).and_then(|attribute| attribute.tensor.as_ref());
        tensor.map(|tensor| self.scope.importer.tensors.read(tensor)).transpose()
    }

    /// A tensor attribute that holds strings.
    pub fn string_tensor(&self, name: &str) -> Option<&'b super::proto::Tensor> {
        let tensor = self.attribute(name, Kind::Tensor)?.tensor.as_deref()?;
        (i64::from(tensor.data_type) == super::tensor::STRING).then_some(tensor)
    }

    pub fn sparse_tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let sparse =
            self.attribute(name, Kind::Sparse).and_then(|attribute| attribute.sparse.as_ref());
        sparse
            .map(|sparse| self.scope.importer.tensors.read_sparse(sparse, self.builder))
            .transpose()
    }

    pub fn graph(&self, name: &str) -> Result<&'b Graph> {
        self.required(name, |n, name| n.attribute(name, Kind::Graph)?.graph.as_deref())
    }

    /// The `axis` attribute, as an axis of the first input.
    pub fn axis(&self, default: i64) -> Result<usize> {
        Ok(self.input(0)?.axis(self.int("axis", default))?)
    }

    /// A list that was an attribute in early opsets and is an input in later ones.
    pub fn list(&self, name: &str, index: usize) -> Result<Option<Expr<'b>>> {
        match self.ints(name) {
            Some(values) => Ok(Some(self.vector(values))),
            None => self.optional(index),
        }
    }

    /// A short list whose values must be known.
    pub fn known(&self, list: Expr, name: &str) -> Result<Tensor> {
        let tensor = self.interface.constant(list, &format!("its `{name}`"))?;
        netkiln_graph::ensure!(
            tensor.len() <= MAX_LIST,
            "its `{name}` has {} elements",
            tensor.len()
        );
        Ok(tensor)
    }

    /// An optional input that is one integer, whose value must be known.
    pub fn known_int(&self, index: usize, name: &str) -> Result<Option<i64>> {
        self.optional(index)?
            .map(|x| Ok(self.known(x.reshape(&[]), name)?.get(&[]).as_i64()))
            .transpose()
    }

    /// The `axes` attribute or input, for a tensor of some rank.
    pub fn axes(&self, index: usize, rank: usize) -> Result<Option<Vec<usize>>> {
        let Some(list) = self.list("axes", index)? else { return Ok(None) };
        let axes = self.known(list, "axes")?.to_vec::<i64>();
        Ok(Some(axes.into_iter().map(|axis| resolve_axis(axis, rank)).collect::<Result<_, _>>()?))
    }

    /// The `axes` attribute of an operator that never took them as an input.
    pub fn axes_attribute(&self, rank: usize) -> Result<Option<Vec<usize>>> {
        self.axes(self.inputs.len(), rank)
    }

    /// An input that lists extents.
    pub fn shape(&self, index: usize) -> Result<Vec<Dim>> {
        self.interface.sizes(self.input(index)?, "shape", 0)
    }
}
