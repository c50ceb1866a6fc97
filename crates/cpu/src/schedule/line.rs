//! The transforms on either side of the products of a [`Scheme`](crate::bilinear::Scheme), for a
//! vector of channels at a time.

use netkiln_kernel::{Element, Machine, Type, Val};

use super::loops::{Grid, Walk, nest};
use super::{Schedule, Scheduled};
use crate::bilinear::multiply;
use crate::emit::{Body, Frame, Point};
use crate::kernel::{Kernel, LineTransform, Work};

struct Transform {
    kernel: Kernel,
    grid: Grid,
}

pub fn choose(kernel: Kernel, machine: &Machine) -> Scheduled {
    let (grid, cycles) = Grid::of_whole_rows(&kernel.shape, 16 + 2 * kernel.store.cost(), machine);
    Scheduled::new(grid.tasks(), cycles, Transform { kernel, grid })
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
            let each = |body: &dyn Fn(&Point<'b>)| {
                channels.each(frame, (&from, block[axis]), &|points| body(&points[0]))
            };
            let room = |transform: &LineTransform| {
                transform.room.as_ref().map(|room| frame.position(room, &from.at).to(Type::Index))
            };
            match &self.kernel.work {
                Work::LineInput(transform) => self.inputs(frame, transform, room(transform), each),
                Work::LineOutput(transform) => {
                    self.results(frame, transform, room(transform), each)
                }
                _ => unreachable!("chosen by its work"),
            }
        });
    }
}

impl Transform {
    /// `each` visits the vectors of one tile.
    fn inputs<'b>(
        &self,
        frame: &Frame<'b>,
        transform: &LineTransform,
        room: Option<Val<'b>>,
        each: impl Fn(&dyn Fn(&Point<'b>)),
    ) {
        let (b, LineTransform { input, scheme, step, .. }) = (frame.b, transform);
        let (matrix, parts, target) = (scheme.inputs(), scheme.parts(), self.kernel.store.target());
        let part_bytes = frame.bytes(input, &self.kernel.shape[self.kernel.shape.len() - 1]);
        // Past the input, the last pixel is repeated. Only weights of zero and results that are
        // dropped meet it there.
        let offset = |number: usize| {
            let pixel = b.index(number / parts * step);
            room.map_or(pixel, |room| room.min(pixel))
                * frame.bytes(input, &transform.pixel_pitch.into())
                + part_bytes * (number % parts)
        };
        let offsets = Vec::from_iter((0..matrix[0].len()).map(offset));
        let pitch = frame.bytes(target, &transform.point_pitch);
        each(&|point| {
            let (from, to) = (frame.address(input, &point.at), frame.address(target, &point.at));
            let load =
                |&offset: &Val<'b>| b.load_vector(Element::F32, from + offset, point.count());
            let values = multiply(&matrix, &Vec::from_iter(offsets.iter().map(load)));
            // Each point has room for whole vectors.
            for (number, value) in values.into_iter().enumerate() {
                b.store(Element::F32, to + pitch * number, value);
            }
        });
    }

    fn results<'b>(
        &self,
        frame: &Frame<'b>,
        transform: &LineTransform,
        room: Option<Val<'b>>,
        each: impl Fn(&dyn Fn(&Point<'b>)),
    ) {
        let (b, LineTransform { input, scheme, step, .. }) = (frame.b, transform);
        let (matrix, body) = (scheme.results(), Body::new(frame, &self.kernel.store));
        let pitch = frame.bytes(input, &transform.point_pitch);
        each(&|point| {
            let from = frame.address(input, &point.at);
            let load =
                |number: usize| b.load_vector(Element::F32, from + pitch * number, point.count());
            let values = multiply(&matrix, &Vec::from_iter((0..scheme.points()).map(load)));
            let (parts, numbers) = (scheme.parts(), Vec::from_iter(0..values.len()));
            let store = |&number: &usize| {
                let at = [&point.at[..], &[b.index(number / parts), b.index(number % parts)]];
                body.store(&Point { at: at.concat(), ..*point }, Some(values[number]));
            };
            let all = || drop(frame.in_strands(&numbers, store));
            let Some(room) = room else { return all() };
            // A tile that is not whole lacks at least its last pixel.
            let exists = |number: usize| room.ge(number / parts * step);
            b.either(exists(values.len() - 1), all, || {
                for number in &numbers[..values.len() - parts] {
                    b.when(exists(*number), || store(number));
                }
            });
        });
    }
}
