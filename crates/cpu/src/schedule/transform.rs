//! The tasks of a transform on either side of Winograd's products, whose last axis is the channels.

use netkiln_kernel::{Machine, Val};

use super::loops::{Grid, Walk, nest};
use super::{Schedule, Scheduled};
use crate::emit::{Frame, Point};
use crate::kernel::Kernel;

/// Visits the vectors of one tile's channels.
pub type Channels<'a, 'b> = &'a dyn Fn(&dyn Fn(&Point<'b>));

/// Transforms the tile that begins at a point.
type EmitTile = for<'b> fn(&Kernel, &Frame<'b>, &Point<'b>, Channels<'_, 'b>);

struct Transform {
    kernel: Kernel,
    grid: Grid,
    tile: EmitTile,
}

pub fn choose(
    kernel: Kernel,
    machine: &Machine,
    vector_cycles: usize,
    tile: EmitTile,
) -> Scheduled {
    let (grid, cycles) = Grid::of_whole_rows(&kernel.shape, vector_cycles, machine);
    Scheduled::new(grid.tasks(), cycles, Transform { kernel, grid, tile })
}

impl Schedule for Transform {
    fn describe(&self) -> String {
        format!("transform in blocks of {:?}", self.grid.blocks)
    }

    fn emit<'b>(&self, frame: &Frame<'b>, task: Val<'b>, _scratch: Val<'b>) {
        let axis = self.kernel.shape.len() - 1;
        let block = self.grid.block(frame, task);
        let channels = Walk { axis, extent: &self.kernel.shape[axis], vectors: true, unroll: 1 };
        nest(&block[..axis], &|tile| {
            let from = Point::scalar([tile, &[block[axis].start]].concat());
            (self.tile)(&self.kernel, frame, &from, &|body| {
                channels.each(frame, (&from, block[axis]), &|points| body(&points[0]))
            });
        });
    }
}
