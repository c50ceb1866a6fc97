//! Leaves and elementwise ops, which grow formulas.

use std::rc::Rc;

use netkiln_graph::{DType, Dim, Encoded, Node, Op, Scalar, Tensor, Value};

use super::{Lazy, Planner, unfused};
use crate::affine::{Affine, dim, typical_count};
use crate::buffer::{Buffer, View};
use crate::constant::{Constant, Piece, Source};
use crate::error::Result;
use crate::formula::{Formula, Term};
use crate::kernel::Kernel;

/// The longest formula that an operand may bring along, which bounds both code size and the cost of
/// planning.
pub(super) const MAX_TERMS: usize = 40;

/// A size as a formula of no coordinates.
pub(super) fn size_formula(size: &Dim) -> Formula {
    Formula::leaf(Term::Position(Affine::constant(size.clone(), 0)), DType::I64)
}

pub(super) fn tensor_shape(tensor: &Tensor) -> Vec<Dim> {
    tensor.shape().iter().map(|&extent| extent.into()).collect()
}

/// Where the elements of a source of this shape and these strides are in its own memory.
fn layout(shape: &[usize], strides: &[usize]) -> Affine {
    let stride =
        |(&stride, &extent): (&usize, &usize)| if extent == 1 { dim(0) } else { stride.into() };
    Affine { offset: dim(0), strides: strides.iter().zip(shape).map(stride).collect() }
}

impl Planner<'_> {
    pub(super) fn empty(&mut self, node: &Node) -> Lazy {
        let output = node.outputs[0];
        self.lazy(&self.shape(output), Formula::constant(Scalar::from_i64(self.dtype(output), 0)))
    }

    pub(super) fn constant(&mut self, node: &Node, tensor: &Tensor) -> Lazy {
        self.tensors.insert(node.outputs[0], tensor.clone());
        let formula = self.tensor_formula(tensor);
        self.lazy(&tensor_shape(tensor), formula)
    }

    pub(super) fn tensor_formula(&mut self, tensor: &Tensor) -> Formula {
        if let Some(value) = tensor.as_splat() {
            return Formula::constant(value);
        }
        let mut tensor = tensor.without_broadcast();
        if tensor.dtype().is_packed() {
            let byte = if tensor.dtype().is_signed() { DType::I8 } else { DType::U8 };
            tensor = Tensor::from_scalars(
                byte,
                tensor.shape(),
                tensor.scalars().map(|value| value.cast(byte)),
            );
        }
        let (shape, from) = (tensor_shape(&tensor), layout(tensor.shape(), tensor.strides()));
        self.dense_constant(Source::Tensor(tensor), shape, from)
    }

    pub(super) fn encoded(&mut self, node: &Node, weights: &Encoded) -> Lazy {
        let (shape, from) =
            (self.shape(node.outputs[0]), layout(weights.shape(), &weights.decoded_strides()));
        self.encoded.insert(node.outputs[0], (weights.clone(), from.clone()));
        let formula =
            self.dense_constant(Source::Encoded(weights.clone().into()), shape.clone(), from);
        self.lazy(&shape, formula)
    }

    fn dense_constant(&mut self, source: Source, shape: Vec<Dim>, from: Affine) -> Formula {
        let (at, dtype, elements) = (Affine::dense(&shape), source.dtype(), typical_count(&shape));
        let elements = if shape.iter().any(Dim::is_zero) { 0 } else { elements };
        let pieces =
            (from != at && elements > 0).then(|| vec![Piece { shape, from, to: at.clone() }]);
        Formula::load(View {
            buffer: self.plan.buffers.constant(Constant { source, pieces, elements }),
            dtype,
            at,
        })
    }

    /// `value` as the model has it, for a device to pack, if it is a constant. Packing keeps the
    /// batch axes broadcast.
    pub(super) fn weights(&mut self, value: Value, batch_axes: usize) -> Option<View> {
        let (source, at) = match self.encoded.get(&value) {
            Some((weights, at)) => (Source::Encoded(weights.clone().into()), at.clone()),
            None => {
                let tensor = self
                    .tensors
                    .get(&value)
                    .or(self.narrow.get(&value))
                    .filter(|x| !x.is_inflated(batch_axes))?;
                (Source::Tensor(tensor.clone()), layout(tensor.shape(), tensor.strides()))
            }
        };
        Some(View {
            dtype: source.dtype(),
            buffer: self.plan.buffers.add(Buffer::Weights(source)),
            at,
        })
    }

    pub(super) fn dims(&mut self, node: &Node, values: &[Dim]) -> Result<Lazy> {
        let shape = self.shape(node.outputs[0]);
        if let [value] = values {
            let position = Term::Position(Affine::constant(value.clone(), shape.len()));
            return Ok(self.lazy(&shape, Formula::leaf(position, DType::I64)));
        }
        let view = self.allocate(DType::I64, &shape)?;
        for (index, value) in values.iter().enumerate() {
            self.run(Kernel::map(
                Vec::new(),
                size_formula(value).stored(view.with(Affine::constant(index.into(), 0))),
            ));
        }
        Ok(self.lazy(&shape, Formula::load(view)))
    }

    pub(super) fn keep(&mut self, node: &Node) -> Lazy {
        let narrow = self
            .tensors
            .get(&node.inputs[0])
            .filter(|tensor| matches!(tensor.dtype(), DType::I8 | DType::F16));
        self.narrow.extend(narrow.map(|tensor| (node.outputs[0], tensor.clone())));
        self.get(node.inputs[0])
    }

    pub(super) fn elementwise(&mut self, node: &Node) -> Result<Lazy> {
        if let (Op::Cast(DType::F32), Some(narrow)) = (&node.op, self.narrow.get(&node.inputs[0])) {
            self.narrow.insert(node.outputs[0], narrow.clone());
        }
        let (shape, dtype) = (self.shape(node.outputs[0]), self.dtype(node.outputs[0]));
        for &input in &node.inputs {
            let why = if self.model.type_of(input).shape == shape {
                unfused::LONG
            } else {
                unfused::BROADCAST
            };
            self.stored_if(input, why, |lazy| {
                lazy.shape != shape || lazy.formula.terms.len() > MAX_TERMS
            })?;
        }
        // A kernel does one piece of work. The latest takes the rest as its epilogue, since it can
        // run last.
        let latest = node.inputs.iter().filter(|&&input| self.get(input).anchor.is_some()).max();
        let anchor = latest.and_then(|&input| self.get(input).anchor);
        let mut operands = Vec::new();
        for &input in &node.inputs {
            let other = |lazy: &Lazy| {
                lazy.anchor.as_ref().zip(anchor.as_ref()).is_some_and(|(a, b)| !Rc::ptr_eq(a, b))
            };
            operands.push(self.stored_if(input, unfused::SECOND_WORK, other)?);
        }
        let formulas: Vec<&Formula> = operands.iter().map(|operand| &operand.formula).collect();
        let formula = Formula::combine(&formulas, dtype, |x| match node.op {
            Op::Unary(kind) => Term::Unary(kind, x[0]),
            Op::Binary(kind) => Term::Binary(kind, x[0], x[1]),
            Op::Compare(kind) => Term::Compare(kind, x[0], x[1]),
            Op::Select => Term::Select(x[0], x[1], x[2]),
            Op::Cast(_) => Term::Cast(x[0]),
            _ => Term::Bitcast(x[0]),
        });
        operands.sort_by_key(|operand| operand.anchor.is_none());
        let earlier = operands
            .iter()
            .skip(1)
            .fold(operands[0].origin.clone(), |all, next| all.merged(&next.origin));
        // Along a chain each formula holds the one before it, so those that nothing else reads are
        // dropped.
        for input in node.inputs.iter().filter(|&&input| self.placement.is_read_once(input)) {
            self.lazies[input.index()].take_if(|lazy| !lazy.is_free());
        }
        Ok(Lazy { shape, formula, anchor, origin: earlier.merged(&node.origin) })
    }
}
