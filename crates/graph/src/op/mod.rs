//! The core ops. Each family's file gives its typing rule and its plain evaluation.

mod arithmetic;
mod attention;
mod blocks;
mod contract;
mod elementwise;
mod forest;
mod graph;
mod index;
mod movement;
mod reduce;
mod window;

use std::hash::{Hash, Hasher};

pub use arithmetic::{Binary, Compare, Unary};
pub use attention::Attention;
pub use blocks::BlockProduct;
pub use forest::{Forest, Split, TreeNode};
pub use graph::{Graph, Node, Value, Values};
pub use reduce::Reduction;
pub use window::Window;

use crate::{
    Blocks, DType, Dim, Encoded, Fault, Result, Scalar, Sizes, Symbol, Tensor, Type, ensure,
    invalid,
};
/// What a node computes. Every op has one output, unless it says otherwise.
///
/// The operands of an elementwise op have the result's rank, and each extent is the result's or the
/// literal 1.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Constant(Tensor),
    /// An f32 constant, as the codes that its file stores.
    Encoded(Box<Encoded>),
    /// An i64 tensor of symbolic sizes, in row-major order.
    Dims {
        values: Vec<Dim>,
        shape: Vec<usize>,
    },
    /// An i64 tensor of each element's index along `axis`.
    Iota {
        shape: Vec<Dim>,
        axis: usize,
    },

    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    /// Inputs: a condition, the value where it holds, and the value elsewhere.
    Select,
    /// Float to integer truncates and saturates, and NaN gives 0. Integer to integer wraps. To bool
    /// is `!= 0`.
    Cast(DType),
    /// The same bits as another type of the same width.
    Bitcast(DType),

    Reshape {
        shape: Vec<Dim>,
    },
    /// Result axis `i` is input axis `order[i]`.
    Transpose {
        order: Vec<usize>,
    },
    /// Repeats axes of extent 1. The rank stays.
    Broadcast {
        shape: Vec<Dim>,
    },
    /// Result index `i` reads `start + i * step`, which is always in range.
    Slice {
        start: Vec<Dim>,
        step: Vec<i64>,
        size: Vec<Dim>,
    },
    Concat {
        axis: usize,
    },
    /// Inputs: a tensor and a rank-0 fill. The amounts are never negative.
    Pad {
        before: Vec<Dim>,
        after: Vec<Dim>,
    },

    /// Inputs: data, and i32 or i64 indices whose axes replace `axis`. An index outside `0..n` is a
    /// fault.
    Gather {
        axis: usize,
    },
    /// Inputs: data `[n, ..]`, indices `[m]` and updates `[m, ..]`, applied in order. Indices fault
    /// as in `Gather`.
    Scatter {
        combine: Option<Binary>,
    },

    /// The axes ascend, and stay with extent 1.
    Reduce {
        kind: Reduction,
        axes: Vec<usize>,
    },
    /// An inclusive, forward scan.
    Cumulative {
        kind: Reduction,
        axis: usize,
    },
    /// The i64 positions that sort the last axis, stably. NaN is the largest value.
    ArgSort {
        descending: bool,
    },
    Softmax {
        axis: usize,
    },
    /// `d / sqrt(mean(d * d) + epsilon)` over ascending axes, where `d` is the input, less its mean
    /// if so asked.
    Normalize {
        axes: Vec<usize>,
        epsilon: f32,
        subtract_mean: bool,
    },

    /// `[.., m, k] x [.., k, n]` with equal ranks; batch extents are equal or 1.
    ///
    /// Contractions take two of f32, f64, i32 or i64, or else i16 times i8 or i16, or i8 times i8,
    /// which give i32.
    MatMul,
    /// Inputs: `[n, spatial.., c]` and weights `[kernel.., c / groups, out]`. Padding is zero.
    Conv {
        window: Window,
        groups: usize,
    },
    /// Laid out as `Conv`. Position `i` and tap `t` add to `i * stride + t * dilation - before`.
    ///
    /// `after` crops the end; if it is negative, it adds zeros.
    ConvTranspose {
        window: Window,
        groups: usize,
    },
    /// The maximum or sum of each window of `[n, spatial.., c]`. Padding is the reduction's
    /// identity.
    Pool {
        kind: Reduction,
        size: Vec<usize>,
        window: Window,
    },
    /// Input: i32 or i64 keys `[rows, features]`. The output is `[rows, width]`.
    Forest(Box<Forest>),
    BlockProduct(Box<BlockProduct>),
    /// Input: a vector of indices, which fault as in `Gather`. The output has those rows.
    BlockRows(Box<Blocks>),
    Attention(Attention),

    /// Input: a rank-0 bool. Outputs: the results of the branch taken, which has no parameters.
    ///
    /// Where the branches' extents differ, the output has a symbol that this node defines.
    If {
        then: Graph,
        otherwise: Graph,
    },
    /// Inputs: a rank-0 "go on", then the initial values. Outputs: the final values.
    ///
    /// The body takes the carried values and gives the next "go on", then the next values. An
    /// extent that changes is a symbol that this node defines; the body asserts that the next
    /// extent is within that symbol's bounds.
    While {
        body: Graph,
    },

    /// Defines a symbol from a rank-0 i64; outside its bounds that is a fault. No outputs.
    Size {
        symbol: Symbol,
    },
    /// Stops the call unless its rank-0 bool holds. No outputs.
    Assert {
        fault: Fault,
        message: String,
    },
    /// A fresh rank-0 u64 from the context's generator.
    Seed,
    /// An operator that the user's C function computes. Its outputs have any types; the attributes
    /// are JSON.
    Extern {
        operator: String,
        attributes: String,
    },
}

impl Op {
    /// The name in the text form.
    pub fn name(&self) -> &'static str {
        match self {
            Op::Constant(_) => "constant",
            Op::Encoded(_) => "encoded",
            Op::Dims { .. } => "dims",
            Op::Iota { .. } => "iota",
            Op::Unary(op) => op.name(),
            Op::Binary(op) => op.name(),
            Op::Compare(op) => op.name(),
            Op::Select => "select",
            Op::Cast(_) => "cast",
            Op::Bitcast(_) => "bitcast",
            Op::Reshape { .. } => "reshape",
            Op::Transpose { .. } => "transpose",
            Op::Broadcast { .. } => "broadcast",
            Op::Slice { .. } => "slice",
            Op::Concat { .. } => "concat",
            Op::Pad { .. } => "pad",
            Op::Gather { .. } => "gather",
            Op::Scatter { .. } => "scatter",
            Op::Reduce { .. } => "reduce",
            Op::Cumulative { .. } => "cumulative",
            Op::ArgSort { .. } => "argsort",
            Op::Softmax { .. } => "softmax",
            Op::Normalize { .. } => "normalize",
            Op::MatMul => "matmul",
            Op::Conv { .. } => "conv",
            Op::ConvTranspose { .. } => "conv_transpose",
            Op::Pool { .. } => "pool",
            Op::Forest(_) => "forest",
            Op::BlockProduct(_) => "block_product",
            Op::BlockRows(_) => "block_rows",
            Op::Attention(_) => "attention",
            Op::If { .. } => "if",
            Op::While { .. } => "while",
            Op::Size { .. } => "size",
            Op::Assert { .. } => "assert",
            Op::Seed => "seed",
            Op::Extern { .. } => "extern",
        }
    }

    /// Whether each result element depends only on the operands' elements at the same index.
    pub fn is_elementwise(&self) -> bool {
        matches!(
            self,
            Op::Unary(_)
                | Op::Binary(_)
                | Op::Compare(_)
                | Op::Select
                | Op::Cast(_)
                | Op::Bitcast(_)
        )
    }

    /// Whether the op, or one in its regions, must run even if nothing reads its outputs.
    pub fn has_effects(&self) -> bool {
        matches!(self, Op::Size { .. } | Op::Assert { .. } | Op::Seed)
            || self.regions().any(|region| region.nodes.iter().any(|node| node.op.has_effects()))
    }

    /// The branches of an `If`, or the body of a `While`.
    pub fn regions(&self) -> impl Iterator<Item = &Graph> {
        let regions = match self {
            Op::If { then, otherwise } => [Some(then), Some(otherwise)],
            Op::While { body } => [Some(body), None],
            _ => [None, None],
        };
        regions.into_iter().flatten()
    }

    pub fn regions_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        let regions = match self {
            Op::If { then, otherwise } => [Some(then), Some(otherwise)],
            Op::While { body } => [Some(body), None],
            _ => [None, None],
        };
        regions.into_iter().flatten()
    }

    /// The symbolic sizes among the op's attributes.
    pub fn dims(&self) -> impl Iterator<Item = &Dim> {
        let (first, second): (&[Dim], &[Dim]) = match self {
            Op::Dims { values, .. } => (values, &[]),
            Op::Iota { shape, .. } | Op::Reshape { shape } | Op::Broadcast { shape } => {
                (shape, &[])
            }
            Op::Slice { start, size, .. } => (start, size),
            Op::Pad { before, after } => (before, after),
            Op::Conv { window, .. }
            | Op::ConvTranspose { window, .. }
            | Op::Pool { window, .. } => (&window.before, &window.after),
            _ => (&[], &[]),
        };
        first.iter().chain(second)
    }

    /// The op with each of [`Op::dims`] replaced.
    pub fn map_dims(&self, replace: impl Fn(&Dim) -> Dim) -> Op {
        let mut op = self.clone();
        let (first, second): (&mut [Dim], &mut [Dim]) = match &mut op {
            Op::Dims { values, .. } => (values, &mut []),
            Op::Iota { shape, .. } | Op::Reshape { shape } | Op::Broadcast { shape } => {
                (shape, &mut [])
            }
            Op::Slice { start, size, .. } => (start, size),
            Op::Pad { before, after } => (before, after),
            Op::Conv { window, .. }
            | Op::ConvTranspose { window, .. }
            | Op::Pool { window, .. } => (&mut window.before, &mut window.after),
            _ => (&mut [], &mut []),
        };
        first.iter_mut().chain(second).for_each(|dim| *dim = replace(dim));
        op
    }

    /// How many nodes it costs as much as. A transposed convolution is an ordinary one for each
    /// place in its stride.
    pub(crate) fn steps(&self) -> usize {
        match self {
            Op::ConvTranspose { window, .. } => {
                window.strides.iter().copied().fold(1, usize::saturating_mul)
            }
            _ => 1,
        }
    }

    /// Whether it adds nothing after `earlier`, given the same operands. Of two checks, only the
    /// first can fail.
    pub(crate) fn repeats(&self, earlier: &Op) -> bool {
        self == earlier || matches!((self, earlier), (Op::Assert { .. }, Op::Assert { .. }))
    }

    /// Feeds a hasher what [`Op::repeats`] compares, without reading large constants.
    pub(crate) fn fingerprint(&self, state: &mut impl Hasher) {
        self.name().hash(state);
        self.dims().for_each(|dim| dim.hash(state));
        match self {
            Op::Constant(tensor) => tensor.fingerprint(state),
            Op::Encoded(weights) => weights.hash(state),
            Op::Transpose { order: axes }
            | Op::Reduce { axes, .. }
            | Op::Dims { shape: axes, .. } => axes.hash(state),
            Op::Slice { step, .. } => step.hash(state),
            Op::Normalize { axes, epsilon, .. } => (axes, epsilon.to_bits()).hash(state),
            Op::Conv { window, .. } | Op::ConvTranspose { window, .. } => window.hash(state),
            Op::Pool { size, window, .. } => (size, window).hash(state),
            Op::Forest(forest) => forest.hash(state),
            Op::BlockProduct(product) => product.hash(state),
            Op::BlockRows(table) => table.hash(state),
            Op::Size { symbol } => symbol.hash(state),
            // The others have few forms.
            _ => {}
        }
    }

    /// The type of the output, if the op has one. Those of `If`, `While` and `Extern` are given
    /// instead.
    pub fn infer(&self, inputs: &[&Type]) -> Result<Option<Type>> {
        let takes_packed = matches!(self, Op::Cast(_));
        ensure!(
            takes_packed || !inputs.iter().any(|x| x.dtype.is_packed()),
            "a 4-bit tensor must be cast before use"
        );
        self.dims().try_for_each(Dim::check_length)?;
        let ty = match (self, inputs) {
            (Op::Constant(tensor), []) => tensor.ty(),
            (Op::Encoded(weights), []) => weights.ty(),
            (Op::Dims { values, shape }, []) => index::infer_dims(values, shape)?,
            (Op::Iota { shape, axis }, []) => index::infer_iota(shape, *axis)?,
            (op, _) if op.is_elementwise() => elementwise::infer(op, inputs)?,
            (Op::Reshape { shape }, [x]) => movement::infer_reshape(x, shape)?,
            (Op::Transpose { order }, [x]) => movement::infer_transpose(x, order)?,
            (Op::Broadcast { shape }, [x]) => movement::infer_broadcast(x, shape)?,
            (Op::Slice { start, step, size }, [x]) => movement::infer_slice(x, start, step, size)?,
            (Op::Concat { axis }, [first, rest @ ..]) => {
                movement::infer_concat(first, rest, *axis)?
            }
            (Op::Pad { before, after }, [x, fill]) => movement::infer_pad(x, fill, before, after)?,
            (Op::Gather { axis }, [data, indices]) => index::infer_gather(data, indices, *axis)?,
            (Op::Scatter { combine }, [data, at, updates]) => {
                index::infer_scatter(data, at, updates, *combine)?
            }
            (Op::Reduce { kind, axes }, [x]) => reduce::infer_reduce(x, *kind, axes)?,
            (Op::Cumulative { kind, axis }, [x]) => reduce::infer_cumulative(x, *kind, *axis)?,
            (Op::ArgSort { .. }, [x]) => reduce::infer_argsort(x)?,
            (Op::Softmax { axis }, [x]) => reduce::infer_norm(x, &[*axis])?,
            (Op::Normalize { axes, .. }, [x]) => reduce::infer_norm(x, axes)?,
            (Op::MatMul, [a, b]) => contract::infer_matmul(a, b)?,
            (Op::Conv { window, groups }, [x, w]) => {
                contract::infer_conv(x, w, window, *groups, false)?
            }
            (Op::ConvTranspose { window, groups }, [x, w]) => {
                contract::infer_conv(x, w, window, *groups, true)?
            }
            (Op::Pool { kind, size, window }, [x]) => window::infer_pool(x, *kind, size, window)?,
            (Op::Forest(forest), [keys]) => forest.infer(keys)?,
            (Op::BlockProduct(product), [x]) => product.infer(x)?,
            (Op::BlockRows(table), [indices]) => blocks::infer_rows(table, indices)?,
            (Op::Attention(op), [queries, keys, values]) => op.infer(queries, keys, values)?,
            (Op::Size { .. }, [x]) if **x == Type::scalar(DType::I64) => return Ok(None),
            (Op::Assert { .. }, [x]) if **x == Type::scalar(DType::Bool) => return Ok(None),
            (Op::Seed, []) => Type::scalar(DType::U64),
            _ => return Err(self.refuses(inputs)),
        };
        ty.check_limits()?;
        Ok(Some(ty))
    }

    fn refuses(&self, inputs: &[&Type]) -> crate::Error {
        invalid!("{} does not take the operands {inputs:?}", self.name())
    }

    /// Computes an op without regions or effects, whose output has the type `ty`.
    pub(crate) fn evaluate(&self, inputs: &[&Tensor], ty: &Type, sizes: &Sizes) -> Result<Tensor> {
        let shape = &sizes.extents(&ty.shape)?[..];
        Ok(match (self, inputs) {
            (Op::Constant(tensor), []) => tensor.clone(),
            (Op::Encoded(weights), []) => weights.decode(),
            _ if shape.contains(&0) => Tensor::from_scalars(ty.dtype, shape, []),
            (Op::Dims { values, .. }, []) => Tensor::from_slice(shape, &sizes.values(values)?),
            (Op::Iota { axis, .. }, []) => index::iota(shape, *axis),
            (op, _) if op.is_elementwise() => elementwise::evaluate(op, inputs, ty.dtype, shape),
            (Op::Reshape { .. }, [x]) => movement::reshape(x, shape)?,
            (Op::Transpose { order }, [x]) => x.transposed(order),
            (Op::Broadcast { .. }, [x]) => x.broadcast(shape),
            (Op::Slice { start, step, .. }, [x]) => {
                movement::slice(x, &sizes.extents(start)?, step, shape)?
            }
            (Op::Concat { axis }, _) => movement::concat(inputs, *axis, shape),
            (Op::Pad { before, .. }, [x, fill]) => {
                movement::pad(x, fill.get(&[]), &sizes.extents(before)?, shape)
            }
            (Op::Gather { axis }, [data, indices]) => index::gather(data, indices, *axis, shape)?,
            (Op::Scatter { combine }, [data, at, updates]) => {
                index::scatter(data, at, updates, *combine)?
            }
            (Op::Reduce { kind, axes }, [x]) => reduce::reduce(x, *kind, axes, shape),
            (Op::Cumulative { kind, axis }, [x]) => reduce::cumulative(x, *kind, *axis),
            (Op::ArgSort { descending }, [x]) => reduce::argsort(x, *descending),
            (Op::Softmax { axis }, [x]) => reduce::softmax(x, *axis),
            (Op::Normalize { axes, epsilon, subtract_mean }, [x]) => {
                reduce::normalize(x, axes, *epsilon, *subtract_mean)
            }
            (Op::MatMul, [a, b]) => contract::matmul(a, b, ty.dtype, shape),
            (Op::Conv { window, groups } | Op::ConvTranspose { window, groups }, [x, w]) => {
                let transposed = matches!(self, Op::ConvTranspose { .. });
                let taps = window::Taps::new(window, sizes, x.shape(), transposed)?;
                contract::conv(x, w, &taps, *groups, ty.dtype, shape)
            }
            (Op::Pool { kind, size, window }, [x]) => window::pool(
                x,
                *kind,
                size,
                &window::Taps::new(window, sizes, x.shape(), false)?,
                shape,
            ),
            (Op::Forest(forest), [keys]) => forest.evaluate(keys, shape),
            (Op::BlockProduct(product), [x]) => product.evaluate(x, shape),
            (Op::BlockRows(table), [indices]) => blocks::rows(table, indices, shape)?,
            (Op::Attention(op), [queries, keys, values]) => op.evaluate(queries, keys, values)?,
            _ => return Err(invalid!("{} cannot be evaluated on its own", self.name())),
        })
    }
}

/// A scalar of the widest type of its kind, in which sums lose the least.
fn widened(x: Scalar) -> Scalar {
    if x.dtype().is_float() { x.cast(DType::F64) } else { x }
}
