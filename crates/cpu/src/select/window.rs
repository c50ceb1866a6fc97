//! Pooling and depthwise convolution.

use netkiln_graph::Dim;
use netkiln_plan::affine::dim;
use netkiln_plan::{self as plan, Affine, Result, View};

use super::Selector;
use super::pack::Strips;
use crate::kernel::{Combine, Filters, Window};
use crate::micro_kernel::{Form, MicroKernel};

/// The rows of a window whose weights for one channel fill a lane.
const GROUP: usize = 4;

/// Groups of rows are written out, so a taller window takes its rows one by one, in a loop.
const MAX_GROUPED_ROWS: usize = 2 * GROUP;

impl Selector<'_> {
    pub(super) fn window(&mut self, shape: &[Dim], window: plan::Window) -> Result<Window> {
        let combine = match &window.combine {
            plan::Combine::Pool(kind) => Combine::Pool(*kind),
            plan::Combine::Weighted(weights) => {
                Combine::Weighted(self.filters(shape, &window, weights)?)
            }
        };
        Ok(Window { input: window.input, taps: window.taps, combine })
    }

    fn filters(&mut self, shape: &[Dim], window: &plan::Window, weights: &View) -> Result<Filters> {
        let (channels, spatial, strip) =
            (&shape[shape.len() - 1], window.taps.len(), self.layouts.lanes);
        let rows = spatial.saturating_sub(2);
        // Grouped rows are read in whole vectors, and only a constant's last group is filled up
        // with zeros.
        let can_group = !self.machine.is_micro()
            && spatial >= 2
            && (2..=MAX_GROUPED_ROWS).contains(&window.taps[rows].size)
            && self.buffers.weights(weights).is_some()
            && (self.has_slack(&window.input) || channels.exact_div(&strip.into()).is_some());
        let by_rows = MicroKernel::matching(self.machine, window.input.dtype, weights.dtype)
            .filter(|row| {
                can_group && row.group == GROUP && matches!(row.form, Form::Lanes | Form::Halves)
            })
            .min_by(|a, b| a.slots.total_cmp(&b.slots));

        let space: Vec<Dim> =
            window.taps.iter().map(|taps| taps.size.into()).chain([channels.clone()]).collect();
        let (steps, group) = (Vec::from_iter(0..spatial), by_rows.map_or(1, |row| row.group));
        let layout = Strips {
            batches: &[],
            column: spatial,
            width: strip,
            steps: &steps,
            grouped: rows,
            group,
        };
        let packed = self.pack_strips(weights, &space, &layout)?;
        let mut at = Affine::constant(dim(0), shape.len());
        at.strides[shape.len() - 1] = packed.at.strides[spatial].clone();
        Ok(Filters { view: packed.with(at), strip, by_rows })
    }
}
