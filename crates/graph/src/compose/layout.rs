//! Rearranging elements: splitting, reshaping, reversing, and trading an image's pixels for its
//! channels.

use super::{gather_elements, positions_along};
use crate::{DType, Dim, Expr};

/// Cuts an axis into parts whose sizes add up to it.
pub fn split<'b>(x: Expr<'b>, axis: usize, sizes: &[Dim]) -> Vec<Expr<'b>> {
    let (mut parts, mut start) = (Vec::new(), Dim::ZERO);
    for size in sizes {
        parts.push(x.narrow(axis, &start, size));
        start = start + size;
    }
    let message = || format!("axis {axis} of {} does not split into {sizes:?}", x.ty());
    x.builder().require_equal(&start, &x.dim(axis), message);
    parts
}

/// Reshapes to sizes of which one may be -1, for whatever the others leave.
pub fn reshape_inferring(x: Expr, mut shape: Vec<Dim>) -> Expr {
    if let Some(open) = shape.iter().position(|extent| extent.as_const() == Some(-1)) {
        shape[open] = Dim::ONE;
        let (count, known) = (x.element_count(), Dim::product(&shape));
        shape[open] = count.exact_div(&known).unwrap_or_else(|| count.floor_div(&known));
    }
    x.reshape(&shape)
}

/// Reverses the first elements along the `time` axis. `lengths` says how many, for each index along
/// `batch`.
pub fn reverse_sequences<'b>(
    x: Expr<'b>,
    time: usize,
    batch: usize,
    lengths: Expr<'b>,
) -> Expr<'b> {
    let (at, lengths) = (positions_along(x, time), lengths.cast(DType::I64).along(batch, x.rank()));
    let sources = at.less(lengths).select(lengths - 1 - at, at);
    gather_elements(x, time, sources.broadcast_to(&x.shape()))
}

/// How a square block of pixels is laid out as the channels of one pixel.
#[derive(Clone, Copy, Debug)]
pub enum BlockOrder {
    /// `[row, column, channel]`
    ByPixel,
    /// `[channel, row, column]`
    ByChannel,
}

/// Spreads the channels of each pixel of `[n, h, w, c]` over a block of pixels.
pub fn depth_to_space<'b>(x: Expr<'b>, block: &Dim, order: BlockOrder) -> Expr<'b> {
    let [batch, height, width, depth] = [0, 1, 2, 3].map(|axis| x.dim(axis));
    let depth = depth.floor_div(&(block * block));
    let (parts, axes) = match order {
        BlockOrder::ByPixel => {
            ([&batch, &height, &width, block, block, &depth], [0, 1, 3, 2, 4, 5])
        }
        BlockOrder::ByChannel => {
            ([&batch, &height, &width, &depth, block, block], [0, 1, 4, 2, 5, 3])
        }
    };
    let blocks = x.reshape(&parts.map(Dim::clone)).transpose(&axes);
    blocks.reshape(&[batch, height * block, width * block, depth])
}

/// The inverse of [`depth_to_space`].
pub fn space_to_depth<'b>(x: Expr<'b>, block: &Dim, order: BlockOrder) -> Expr<'b> {
    let [batch, height, width, depth] = [0, 1, 2, 3].map(|axis| x.dim(axis));
    let (height, width) = (height.floor_div(block), width.floor_div(block));
    let blocks = x.reshape(&[&batch, &height, block, &width, block, &depth].map(Dim::clone));
    let axes = match order {
        BlockOrder::ByPixel => [0, 1, 3, 2, 4, 5],
        BlockOrder::ByChannel => [0, 1, 3, 5, 2, 4],
    };
    blocks.transpose(&axes).reshape(&[batch, height, width, depth * block * block])
}
