//! The [lists of steps](crate::byte_pairs) for a product of bytes.

use netkiln_graph::{DType, Dim, Tensor};
use netkiln_plan::affine::upper;
use netkiln_plan::{Affine, Buffer, Constant, Source, View};

use super::Selector;
use crate::byte_pairs::{GROUP, HEADER, list_steps};
use crate::kernel::{Contraction, RightLayout};

impl Selector<'_> {
    /// A list for each run of each panel of `product`, whose weights are packed.
    pub(super) fn lists(&mut self, product: &Contraction) -> View {
        let (Buffer::Constant(weights), &RightLayout::Strips(strip)) =
            (&self.buffers[product.right.buffer], &product.layout)
        else {
            unreachable!("only packed weights are listed")
        };
        let (run, outer) = product.depth.split_last().expect("there is an axis of depth");
        let (steps, runs) = (
            upper(&run.0).div_ceil(GROUP),
            outer.iter().map(|axis| upper(&axis.0)).product::<usize>(),
        );
        let (width, step_bytes) = (product.vectors * self.machine.lanes, strip * GROUP);
        // A panel's lists are filled up, so that each of its columns stands for as many entries.
        let for_column = (runs * (HEADER + steps)).div_ceil(width);
        let mut entries = Vec::new();
        for packed in weights.pack().chunks(runs * steps * step_bytes) {
            let start = entries.len();
            for first in (0..strip / width).map(|panel| panel * width) {
                for run in packed.chunks(steps * step_bytes) {
                    let across =
                        run.chunks(step_bytes).map(|step| &step[first * GROUP..][..width * GROUP]);
                    list_steps(across, &mut entries);
                }
                entries.resize(start + (first + width) * for_column, 0);
            }
            entries.resize(start + strip * for_column, 0);
        }
        let scaled = |bytes: &Dim| bytes.floor_div(&(runs * steps * GROUP).into()) * for_column;
        let at = &product.right.at;
        let at =
            Affine { offset: scaled(&at.offset), strides: at.strides.iter().map(scaled).collect() };
        let (elements, source) =
            (entries.len(), Source::Tensor(Tensor::from_slice(&[entries.len()], &entries)));
        let buffer = self.buffers.constant(Constant { source, pieces: None, elements });
        View { buffer, dtype: DType::U16, at }
    }
}
