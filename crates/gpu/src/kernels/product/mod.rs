//! Matrix products and convolutions. A convolution's rows and depths are gathered as they are
//! loaded, so it needs no copy of its input.

mod operands;
mod tiling;

use netkiln_graph::Dim;
use netkiln_plan::affine::typical;
use netkiln_plan::{Kernel, Product};

use super::scheduler::{Dispatch, MAX_BINDING_BYTES, Refusal, Scheduler};

impl Scheduler<'_> {
    /// Weights that are too large for one binding are multiplied some columns at a time.
    pub fn product(
        &mut self,
        kernel: &Kernel,
        product: &Product,
    ) -> Result<Vec<Dispatch>, Refusal> {
        if product.left.dtype.size() > 4 {
            return Err("it multiplies 64-bit numbers");
        }
        let column = kernel.shape.len() - 1;
        let bytes =
            self.buffers.weights(&product.right).map_or(0, |weights| weights.decoded_bytes());
        let columns = typical(&kernel.shape[column]);
        let each =
            columns.div_ceil(bytes.div_ceil(MAX_BINDING_BYTES / 2).max(1)).next_multiple_of(64);
        if bytes <= MAX_BINDING_BYTES / 2 || each >= columns {
            let matrices = self.matrices(kernel, product);
            return self.multiply(&matrices, &kernel.store);
        }
        let mut dispatches = Vec::new();
        for first in (0..columns).step_by(each) {
            let (mut kernel, mut product) = (kernel.clone(), product.clone());
            let (start, size) = (Dim::from(first), Dim::from(each.min(columns - first)));
            let affines = kernel.store.affines_mut().chain([&mut product.right.at]);
            affines.for_each(|at| at.narrow(column, &start, &size));
            let share = typical(&size) as f64 / columns as f64;
            kernel.shape[column] = size;
            let matrices = self.matrices(&kernel, &product);
            let own = self.multiply(&matrices, &kernel.store)?.into_iter();
            dispatches
                .extend(own.map(|dispatch| Dispatch { share: dispatch.share * share, ..dispatch }));
        }
        Ok(dispatches)
    }
}
