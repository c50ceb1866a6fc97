//! Stores weights in fewer bits. The arithmetic stays in floats.

use netkiln_graph::compose::block_product;
use netkiln_graph::{
    BlockFormat, Blocks, DType, Dim, Expr, Model, Node, Op, Origin, Result, Tensor, Unary,
};

use crate::rewriter::replace;

/// Smaller constants would save less than their scales and their code take.
const FEWEST_ELEMENTS: usize = 1 << 10;

/// The most 4-bit weights along the depth that share a scale.
const BLOCK: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Narrow {
    F16,
    /// With a scale for each output channel, or for each row of a table.
    Int8,
    /// With a scale for each block of each output channel. Tables, and weights of an odd depth,
    /// take 8 bits.
    Int4,
}

impl Narrow {
    /// What it means for weights that are in blocks.
    pub fn block_format(self) -> BlockFormat {
        match self {
            Narrow::F16 => BlockFormat::F16,
            Narrow::Int8 => BlockFormat::Q8_0,
            Narrow::Int4 => BlockFormat::Q4_0,
        }
    }
}

/// Narrows the constant weights of contractions, and the tables that rows are gathered from.
pub fn narrow_weights(model: &Model, to: Narrow) -> Result<Model> {
    replace(model, &|node, inputs| narrowed(node, inputs, to), None)
}

/// Narrows to bytes only the tables that rows are gathered from, and of those the ones that
/// `is_chosen`.
pub fn narrow_tables(model: &Model, is_chosen: &dyn Fn(&Origin) -> bool) -> Result<Model> {
    let suits = |node: &Node| node.op == Op::Gather { axis: 0 } && is_chosen(&node.origin);
    replace(model, &|node, inputs| suits(node).then(|| narrowed(node, inputs, Narrow::Int8))?, None)
}

/// Whole numbers up to 127, and the scale of each column. `None` if a weight is not finite.
pub(crate) fn bytes_by_column(weights: &Tensor) -> Option<(Tensor, Tensor)> {
    let (values, columns) = (weights.to_vec::<f32>(), *weights.shape().last()?);
    let mut scales = vec![f32::MIN_POSITIVE; columns];
    for row in values.chunks(columns) {
        scales
            .iter_mut()
            .zip(row)
            .for_each(|(scale, value)| *scale = scale.max(value.abs() / 127.0));
    }
    let bytes: Vec<i8> = values
        .iter()
        .zip(scales.iter().cycle())
        .map(|(value, scale)| (value / scale).round() as i8)
        .collect();
    values.iter().all(|value| value.is_finite()).then(|| {
        (Tensor::from_slice(weights.shape(), &bytes), Tensor::from_slice(&[columns], &scales))
    })
}

fn narrowed<'b>(node: &Node, inputs: &[Expr<'b>], to: Narrow) -> Option<Expr<'b>> {
    let is_table = node.op == Op::Gather { axis: 0 };
    let wide = match node.op {
        _ if is_table => Some(inputs[0]).filter(|table| table.rank() == 2),
        Op::MatMul | Op::ConvTranspose { .. } => Some(inputs[1]),
        // A depthwise filter is too small to matter, and is the most sensitive.
        Op::Conv { .. } => {
            Some(inputs[1]).filter(|filters| !filters.dim(filters.rank() - 2).is_one())
        }
        _ => None,
    }?;
    let b = wide.builder();
    let tensor = wide
        .as_constant()
        .filter(|tensor| {
            tensor.dtype() == DType::F32 && tensor.without_broadcast().len() >= FEWEST_ELEMENTS
        })
        .filter(|tensor| !tensor.is_inflated(0))?;
    let apply = |narrow: Expr<'b>| match is_table {
        true => narrow.unary(Unary::Keep).gather(0, inputs[1]).cast(DType::F32),
        false => b.emit(node.op.clone(), &[inputs[0], narrow.unary(Unary::Keep).cast(DType::F32)]),
    };
    let depth = tensor.shape()[tensor.shape().len() - 2];
    let is_matrix =
        node.op == Op::MatMul && wide.shape()[..wide.rank() - 2].iter().all(Dim::is_one);
    Some(match to {
        Narrow::F16 => {
            let fits = tensor.to_vec::<f32>().iter().all(|value| value.abs() <= 65504.0);
            apply(fits.then(|| wide.cast(DType::F16))?)
        }
        _ if is_table => {
            let (bytes, scales) = bytes_by_column(&tensor.transposed(&[1, 0]))?;
            apply(b.constant(bytes.transposed(&[1, 0])))
                * b.constant(scales).unsqueeze(&[1]).gather(0, inputs[1])
        }
        Narrow::Int4 if is_matrix && depth.is_multiple_of(BLOCK) => {
            let (values, columns) = (tensor.to_vec::<f32>(), tensor.len() / depth);
            let column = |first: usize| values[first..].iter().step_by(columns).copied().collect();
            let blocks = Blocks::quantize(to.block_format(), (0..columns).map(column)).ok()?;
            block_product(inputs[0], &blocks, false)
        }
        Narrow::Int4 if depth.is_multiple_of(2) => {
            b.emit(node.op.clone(), &[inputs[0], from_nibbles(wide, &tensor, depth)?])
        }
        _ => {
            let (bytes, scales) = bytes_by_column(&tensor)?;
            apply(b.constant(bytes)) * b.constant(scales)
        }
    })
}

/// The weights, computed from two to a byte. Each call widens them again, into the workspace.
fn from_nibbles<'b>(wide: Expr<'b>, tensor: &Tensor, depth: usize) -> Option<Expr<'b>> {
    let (b, columns) = (wide.builder(), *tensor.shape().last()?);
    let block =
        (2..=BLOCK).rev().find(|&block| block.is_multiple_of(2) && depth.is_multiple_of(block))?;
    let values = Some(tensor.to_vec::<f32>())
        .filter(|values| values.iter().all(|value| value.is_finite()))?;
    let (mut scales, mut bytes) = (Vec::new(), Vec::new());
    for rows in values.chunks(block * columns) {
        // The weight that is furthest from zero takes the one level, -8, that has no opposite.
        let furthest = |column: usize| {
            rows[column..]
                .iter()
                .step_by(columns)
                .fold(1e-30f32, |far, &x| if x.abs() > far.abs() { x } else { far })
        };
        let own: Vec<f32> = (0..columns).map(|column| furthest(column) / -8.0).collect();
        let nibble = |row: usize, column: usize| {
            (rows[row * columns + column] / own[column] + 8.0).round().min(15.0) as u8
        };
        for pair in (0..block).step_by(2) {
            bytes.extend(
                (0..columns).map(|column| nibble(pair, column) | nibble(pair + 1, column) << 4),
            );
        }
        scales.extend(own);
    }
    let blocks = values.len() / (block * columns);
    let both = [blocks, block / 2, 2, columns].map(Dim::from);
    let bytes = b
        .constant(Tensor::from_slice(&[blocks, block / 2, 1, columns], &bytes))
        .unary(Unary::Keep)
        .broadcast_to(&both);
    let shifted = (bytes.cast(DType::F32)
        * b.constant(Tensor::from_slice(&[2, 1], &[1.0, 0.0625f32])))
    .floor();
    let levels = shifted - (shifted * 0.0625).floor() * 16.0 - 8.0;
    Some(
        (levels * b.constant(Tensor::from_slice(&[blocks, 1, 1, columns], &scales)))
            .reshape(&wide.shape()),
    )
}
