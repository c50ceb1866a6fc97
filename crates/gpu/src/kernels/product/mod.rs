//! Matrix products and convolutions. A convolution's rows and depths are gathered as they are
//! loaded, so it needs no copy of its input.

mod operands;
mod strips;
mod tile;
mod tiling;

use std::ops::Range;

use netkiln_graph::{Blocks, DType, Dim};
use netkiln_plan::affine::typical;
use netkiln_plan::{Kernel, Product, View};

use super::scheduler::{Dispatch, MAX_BINDING_BYTES, Refusal, Scheduler};
use operands::{Matrices, Right};
pub use strips::Strips;

/// Weights are cut at multiples of this many columns, which no tile straddles.
const CUT: usize = 64;

impl Scheduler<'_> {
    pub fn product(
        &mut self,
        kernel: &Kernel,
        product: &Product,
    ) -> Result<Vec<Dispatch>, Refusal> {
        if product.left.dtype.size() > 4 {
            return Err("it multiplies 64-bit numbers");
        }
        let bytes = self.buffers.weights(&product.right).map_or(0, |all| all.decoded_bytes());
        self.by_columns(kernel, bytes, |this, kernel, columns| {
            let (mut product, column) = (product.clone(), kernel.shape.len() - 1);
            product.right.at.narrow(column, &columns.start.into(), &kernel.shape[column]);
            this.matrices(kernel, &product)
        })
    }

    /// `left` is over the rows and the depth.
    pub fn block_product(
        &mut self,
        kernel: &Kernel,
        left: &View,
        blocks: &Blocks,
    ) -> Result<Vec<Dispatch>, Refusal> {
        let mut left = left.clone();
        left.at.strides.insert(1, Dim::ZERO);
        self.by_columns(kernel, Strips::bytes_of(blocks), |this, kernel, columns| {
            let own = if columns.len() == blocks.rows() {
                blocks.clone()
            } else {
                blocks.narrow(columns)
            };
            Matrices {
                space: [&kernel.shape[..], &[blocks.depth().into()]].concat(),
                batches: Vec::new(),
                rows: vec![0],
                column: 1,
                left: left.clone(),
                right: Right::Blocks(Strips::new(own, this.buffers)),
                dtype: DType::F32,
            }
        })
    }

    /// Weights of so many `bytes` that they fit no binding are multiplied some columns at a time.
    /// `matrices` is given the kernel for those columns.
    fn by_columns(
        &mut self,
        kernel: &Kernel,
        bytes: usize,
        matrices: impl Fn(&mut Self, &Kernel, Range<usize>) -> Matrices,
    ) -> Result<Vec<Dispatch>, Refusal> {
        let column = kernel.shape.len() - 1;
        let (columns, mut dispatches) = (typical(&kernel.shape[column]), Vec::new());
        let each = match bytes > MAX_BINDING_BYTES {
            true => columns.div_ceil(bytes.div_ceil(MAX_BINDING_BYTES / 2)).next_multiple_of(CUT),
            false => columns,
        };
        for first in (0..columns).step_by(each) {
            let (mut kernel, count) = (kernel.clone(), each.min(columns - first));
            if count < columns {
                kernel
                    .store
                    .affines_mut()
                    .for_each(|at| at.narrow(column, &first.into(), &count.into()));
                kernel.shape[column] = count.into();
            }
            let matrices = matrices(self, &kernel, first..first + count);
            for dispatch in self.multiply(&matrices, &kernel.store)? {
                dispatches.push(Dispatch {
                    share: dispatch.share * count as f64 / columns as f64,
                    ..dispatch
                });
            }
        }
        Ok(dispatches)
    }
}
