//! What each name of a graph or a function stands for.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use netkiln_graph::{Expr, MAX_NESTING, Value};
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::tensor::TensorReader;
use super::{block_size, proto, vocabulary};
use crate::interface::Interface;
use crate::{Error, Result};

/// What an ONNX value is while it is imported.
#[derive(Clone, Debug)]
pub(super) enum Item<'b> {
    Tensor(Expr<'b>),
    /// A sequence whose length is known.
    Sequence(Vec<Expr<'b>>),
    /// A sequence whose length is known only in the call, as its elements stacked along a first
    /// axis.
    Rows(Expr<'b>),
    /// A tensor of strings, as their i64 positions in a list.
    Strings(Expr<'b>, Rc<[String]>),
    /// A sequence of maps, as a row of values for each, and the JSON list of the keys that they all
    /// have.
    Maps(Expr<'b>, Rc<str>),
    /// An omitted input, or an optional that is empty. One that is not empty is just its content.
    Absent,
}

impl<'b> Item<'b> {
    /// The one tensor that stands for this in a branch's or a loop's results.
    pub fn as_tensor(&self) -> Result<Expr<'b>> {
        match self {
            Item::Tensor(x) | Item::Rows(x) => Ok(*x),
            Item::Sequence(elements) if !elements.is_empty() => Ok(Expr::stack(elements, 0)),
            Item::Strings(..) | Item::Maps(..) => {
                Err(Error::Unsupported("passing on strings or maps here".to_owned()))
            }
            _ => Err(Error::Unsupported(
                "an empty sequence or optional that a branch or a loop decides".to_owned(),
            )),
        }
    }

    /// The inverse of [`Item::as_tensor`], for an item of this kind.
    pub fn with_tensor(&self, x: Expr<'b>) -> Item<'b> {
        if matches!(self, Item::Tensor(_)) { Item::Tensor(x) } else { Item::Rows(x) }
    }
}

/// What all scopes of one translation share.
pub(super) struct Importer<'b> {
    pub interface: &'b Interface<'b>,
    pub tensors: &'b TensorReader<'b>,
    pub model: &'b proto::Model,
    /// For each tensor that is stored in blocks of channels, the same one in plain order.
    pub unblocked: RefCell<FxHashMap<Value, Expr<'b>>>,
    block_size: OnceCell<usize>,
    vocabulary: OnceCell<Rc<[String]>>,
}

impl<'b> Importer<'b> {
    pub fn new(
        interface: &'b Interface<'b>,
        model: &'b proto::Model,
        tensors: &'b TensorReader<'b>,
    ) -> Self {
        let (unblocked, block_size, vocabulary) = Default::default();
        Importer { interface, tensors, model, unblocked, block_size, vocabulary }
    }

    pub fn block_size(&self) -> Result<usize> {
        if let Some(&size) = self.block_size.get() {
            return Ok(size);
        }
        let size = block_size::choose(self.model, self.interface.options)?;
        self.interface.note_dimension_name(block_size::DIMENSION);
        Ok(*self.block_size.get_or_init(|| size))
    }

    /// The list that an input's strings are positions in.
    pub fn vocabulary(&self) -> Rc<[String]> {
        self.vocabulary.get_or_init(|| vocabulary::of_model(self.model).into()).clone()
    }

    /// Whether strings with this list come from an input, and so may be unknown ones.
    pub fn is_vocabulary(&self, list: &Rc<[String]>) -> bool {
        self.vocabulary.get().is_some_and(|known| Rc::ptr_eq(known, list))
    }

    pub fn constant(&self, tensor: &proto::Tensor) -> Result<Item<'b>> {
        let builder = &self.interface.builder;
        if i64::from(tensor.data_type) != super::tensor::STRING {
            return Ok(Item::Tensor(builder.constant(self.tensors.read(tensor)?)));
        }
        self.interface.count_node(tensor.encoded_len())?;
        let shape: Vec<_> = tensor.dims.iter().map(|&extent| extent.into()).collect();
        Ok(Item::Strings(
            builder.iota(tensor.strings.len()).reshape(&shape),
            super::tensor::strings(&tensor.strings).into(),
        ))
    }
}

/// The names of one graph or function.
pub(super) struct Scope<'s, 'b> {
    pub importer: &'s Importer<'b>,
    pub parent: Option<&'s Scope<'s, 'b>>,
    pub items: FxHashMap<&'b str, Item<'b>>,
    /// Names that keep their value even if a node computes them too.
    pub pinned: FxHashSet<&'b str>,
    pub initializers: FxHashMap<&'b str, &'b proto::Tensor>,
    pub opsets: &'b [proto::Opset],
    /// In a function, the attributes of its call.
    pub arguments: Vec<(&'b str, &'b proto::Attribute)>,
    pub depth: usize,
}

impl<'s, 'b> Scope<'s, 'b> {
    pub fn outermost(importer: &'s Importer<'b>) -> Self {
        Scope {
            importer,
            parent: None,
            items: FxHashMap::default(),
            pinned: FxHashSet::default(),
            initializers: FxHashMap::default(),
            opsets: &importer.model.opsets,
            arguments: Vec::new(),
            depth: 0,
        }
    }

    pub fn inner(&self) -> Result<Scope<'_, 'b>> {
        if self.depth >= MAX_NESTING {
            return Err(Error::Unsupported(format!(
                "nesting graphs and functions more than {MAX_NESTING} deep"
            )));
        }
        let (opsets, arguments) = (self.opsets, self.arguments.clone());
        Ok(Scope {
            parent: Some(self),
            opsets,
            arguments,
            depth: self.depth + 1,
            ..Scope::outermost(self.importer)
        })
    }

    pub fn add_initializers(&mut self, graph: &'b proto::Graph) -> Result<()> {
        for sparse in &graph.sparse_initializers {
            let builder = &self.importer.interface.builder;
            let dense = builder.constant(self.importer.tensors.read_sparse(sparse, builder)?);
            self.items
                .insert(&sparse.values.name, self.named(&sparse.values.name, Item::Tensor(dense)));
        }
        self.initializers
            .extend(graph.initializers.iter().map(|tensor| (tensor.name.as_str(), tensor)));
        Ok(())
    }

    pub fn pin(&mut self, name: &'b str, item: Item<'b>) {
        self.pinned.insert(name);
        self.items.insert(name, item);
    }

    pub fn get(&self, name: &str) -> Result<Item<'b>> {
        if name.is_empty() {
            return Ok(Item::Absent);
        }
        for scope in std::iter::successors(Some(self), |scope| scope.parent) {
            if let Some(item) = scope.items.get(name) {
                return Ok(item.clone());
            }
            if let Some(tensor) = scope.initializers.get(name) {
                return Ok(scope.named(name, self.importer.constant(tensor)?));
            }
        }
        Err(Error::Malformed(format!("nothing computes `{name}`")))
    }

    /// Only the outermost graph's names are the user's to give, since others may repeat.
    pub fn named(&self, name: &str, item: Item<'b>) -> Item<'b> {
        match item {
            Item::Tensor(x) if self.depth == 0 => {
                Item::Tensor(self.importer.interface.named(name, x))
            }
            other => other,
        }
    }
}
