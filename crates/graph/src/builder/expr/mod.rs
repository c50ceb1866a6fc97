//! A handle on a value under construction, with which compositions read like their formulas.
//!
//! Methods adapt their operands as NumPy would, and guard with an assertion what they cannot prove
//! about sizes.

mod math;
mod network;
mod shape;

use std::fmt;
use std::rc::Rc;

pub use math::Operand;

use crate::{Builder, DType, Dim, Encoded, Node, Op, Result, Scalar, Tensor, Type, Value, invalid};

/// A value and the builder that made it.
#[derive(Clone, Copy)]
pub struct Expr<'b> {
    builder: &'b Builder,
    value: Value,
}

impl<'b> Expr<'b> {
    pub(crate) fn new(builder: &'b Builder, value: Value) -> Self {
        Expr { builder, value }
    }

    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    pub fn value(self) -> Value {
        self.value
    }

    pub fn ty(self) -> Type {
        self.builder.with_type(self.value, Type::clone)
    }

    pub fn dtype(self) -> DType {
        self.builder.with_type(self.value, |ty| ty.dtype)
    }

    pub fn rank(self) -> usize {
        self.builder.with_type(self.value, Type::rank)
    }

    pub fn shape(self) -> Vec<Dim> {
        self.ty().shape
    }

    pub fn element_count(self) -> Dim {
        self.builder.with_type(self.value, Type::element_count)
    }

    /// The extent of an axis. If there is no such axis, the builder fails.
    pub fn dim(self, axis: usize) -> Dim {
        self.builder.with_type(self.value, |ty| ty.extent(axis).cloned()).unwrap_or_else(|error| {
            self.builder.fail(error);
            Dim::ONE
        })
    }

    /// The axis that a number names, where a negative one counts from the end.
    pub fn axis(self, axis: i64) -> Result<usize> {
        resolve_axis(axis, self.rank())
    }

    /// The last axis for 1, the one before it for 2, and so on. If there is none, the builder
    /// fails.
    ///
    /// Subtracting from the rank is no substitute: after any error, what should be a matrix is a
    /// scalar placeholder.
    pub fn axis_from_end(self, place: u8) -> usize {
        self.axis(-i64::from(place)).unwrap_or_else(|error| {
            self.builder.fail(error);
            0
        })
    }

    /// The node that computes this, unless it is a parameter or comes from a branch or loop.
    pub fn node(self) -> Option<Rc<Node>> {
        self.builder.node_of(self.value)
    }

    /// Whether it is a constant, plain or encoded.
    pub fn is_constant(self) -> bool {
        self.node().is_some_and(|node| matches!(node.op, Op::Constant(_) | Op::Encoded(_)))
    }

    pub fn as_encoded(self) -> Option<Encoded> {
        match &self.node()?.op {
            Op::Encoded(weights) => Some(Encoded::clone(weights)),
            _ => None,
        }
    }

    /// The elements of a constant. An encoded one is decoded, if it is not too large for that.
    pub fn as_constant(self) -> Option<Tensor> {
        match &self.node()?.op {
            Op::Constant(tensor) => Some(tensor.clone()),
            Op::Encoded(weights) => self.builder.decoded(self.value, weights),
            _ => None,
        }
    }

    /// The one value of a plain constant whose elements all agree.
    pub fn as_splat(self) -> Option<Scalar> {
        match &self.node()?.op {
            Op::Constant(tensor) => tensor.as_splat(),
            _ => None,
        }
    }

    /// Whether a condition holds, if that is known when compiling.
    pub fn as_truth(self) -> Option<bool> {
        self.as_splat().map(|value| value.bits() != 0)
    }

    /// Numbers that no element of an integer tensor is below or above.
    pub fn range(self) -> (i64, i64) {
        let (least, greatest) = self.builder.range_of(self.value);
        let saturate = |x: i128| x.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        (saturate(least), saturate(greatest))
    }

    /// Applies an op of one operand.
    pub fn apply(self, op: Op) -> Self {
        self.builder.emit(op, &[self])
    }
}

/// The axis of a tensor of some rank that a number names, where a negative one counts from the end.
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis })
        .ok()
        .filter(|&axis| axis < rank);
    resolved.ok_or_else(|| invalid!("there is no axis {axis} in a tensor of rank {rank}"))
}

/// Whether both are the same value.
impl PartialEq for Expr<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl fmt::Debug for Expr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "%{}: {}", self.value.index(), self.ty())
    }
}
