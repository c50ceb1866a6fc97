//! What flows along an edge.

use bytes::Bytes;
use netkiln_graph::{Builder, DType, Dim, Expr};

use crate::complex::{Operand, Parts};
use crate::{Error, Result};

#[derive(Clone, PartialEq)]
pub(super) enum Item<'b> {
    Tensor(Expr<'b>),
    /// The real and the imaginary parts.
    Complex([Expr<'b>; 2]),
    /// A TensorList, or the flow of a TensorArray.
    List(List<'b>),
    /// The handle of a resource variable or a hash table, by name.
    Handle(&'b str),
    /// A variable of TensorFlow 1, which is read wherever it is used as a tensor.
    Reference(&'b str),
    /// A constant, which only a checkpoint's names are read from.
    Strings(&'b [Bytes]),
    /// Something that can be passed on but not computed with, and what it is.
    Opaque(&'static str),
}

impl<'b> Operand<'b> for Item<'b> {
    fn complex(parts: Parts<'b>) -> Self {
        Item::Complex(parts)
    }

    fn as_real(&self) -> Option<Expr<'b>> {
        if let Item::Tensor(x) = self { Some(*x) } else { None }
    }
}

impl Item<'_> {
    pub fn description(&self) -> &'static str {
        match self {
            Item::Tensor(_) => "a tensor",
            Item::Complex(_) => "a complex tensor",
            Item::List(_) => "a tensor list",
            Item::Handle(_) | Item::Reference(_) => "a variable",
            Item::Strings(_) => "a string tensor",
            Item::Opaque(what) => what,
        }
    }
}

/// Tensors of one type and shape.
#[derive(Clone, PartialEq)]
pub(super) struct List<'b> {
    pub dtype: DType,
    pub rows: Rows<'b>,
    /// Whether a write past the end lengthens it.
    pub grows: bool,
}

#[derive(Clone, PartialEq)]
pub(super) enum Rows<'b> {
    /// The elements along a first axis.
    Stacked(Expr<'b>),
    /// Nothing is written yet, so the elements are zeros, of a shape that may not be known.
    Unwritten { length: Dim, shape: Option<Vec<Dim>> },
}

impl<'b> List<'b> {
    pub fn of(rows: Expr<'b>) -> Self {
        List { dtype: rows.dtype(), rows: Rows::Stacked(rows), grows: false }
    }

    pub fn with_rows(&self, rows: Expr<'b>) -> Self {
        List { grows: self.grows, ..List::of(rows) }
    }

    pub fn length(&self) -> Dim {
        match &self.rows {
            Rows::Stacked(rows) => rows.dim(0),
            Rows::Unwritten { length, .. } => length.clone(),
        }
    }

    /// The elements along a first axis. If none is written, they have the given shape, or else the
    /// declared one.
    pub fn stacked(&self, b: &'b Builder, element: Option<&[Dim]>) -> Result<Expr<'b>> {
        match &self.rows {
            Rows::Stacked(rows) => Ok(*rows),
            Rows::Unwritten { length, shape } => {
                let unknown = || {
                    Error::Unsupported(
                        "reading an unwritten list whose elements have no shape".into(),
                    )
                };
                let element = element.or(shape.as_deref()).ok_or_else(unknown)?;
                Ok(b.full(self.dtype, &[std::slice::from_ref(length), element].concat(), 0.0))
            }
        }
    }
}
