//! The transforms on either side of the products of a [`Scheme`](crate::bilinear::Scheme), for a
//! vector of channels at a time.

use netkiln_kernel::{Element, Machine, Type, Val};

use super::Scheduled;
use super::transform::{self, Channels};
use crate::bilinear::multiply;
use crate::emit::{Body, Frame, Point};
use crate::kernel::{Kernel, LineTransform, Work};

pub fn choose(kernel: Kernel, machine: &Machine) -> Scheduled {
    let vector_cycles = 16 + 2 * kernel.store.cost();
    transform::choose(kernel, machine, vector_cycles, |kernel, frame, from, each| {
        let room = |transform: &LineTransform| {
            transform.room.as_ref().map(|room| frame.position(room, &from.at).to(Type::Index))
        };
        match &kernel.work {
            Work::LineInput(transform) => inputs(kernel, frame, transform, room(transform), each),
            Work::LineOutput(transform) => results(kernel, frame, transform, room(transform), each),
            _ => unreachable!("chosen by its work"),
        }
    })
}

fn inputs<'b>(
    kernel: &Kernel,
    frame: &Frame<'b>,
    transform: &LineTransform,
    room: Option<Val<'b>>,
    each: Channels<'_, 'b>,
) {
    let (b, LineTransform { input, scheme, step, .. }) = (frame.b, transform);
    let (matrix, target) = (scheme.inputs(), kernel.store.target());
    // Past the input, the last pixel is repeated. Only weights of zero and results that are
    // dropped meet it there.
    let offset = |number: usize| {
        let pixel = b.index(number * step);
        room.map_or(pixel, |room| room.min(pixel))
            * frame.bytes(input, &transform.pixel_pitch.into())
    };
    let offsets = Vec::from_iter((0..matrix[0].len()).map(offset));
    let pitch = frame.bytes(target, &transform.point_pitch);
    each(&|point| {
        let (from, to) = (frame.address(input, &point.at), frame.address(target, &point.at));
        let load = |&offset: &Val<'b>| b.load_vector(Element::F32, from + offset, point.count());
        let values = multiply(&matrix, &Vec::from_iter(offsets.iter().map(load)));
        // Each point has room for whole vectors.
        for (number, value) in values.into_iter().enumerate() {
            b.store(Element::F32, to + pitch * number, value);
        }
    });
}

fn results<'b>(
    kernel: &Kernel,
    frame: &Frame<'b>,
    transform: &LineTransform,
    room: Option<Val<'b>>,
    each: Channels<'_, 'b>,
) {
    let (b, LineTransform { input, scheme, step, .. }) = (frame.b, transform);
    let (matrix, body) = (scheme.results(), Body::new(frame, &kernel.store));
    let pitch = frame.bytes(input, &transform.point_pitch);
    each(&|point| {
        let from = frame.address(input, &point.at);
        let load =
            |number: usize| b.load_vector(Element::F32, from + pitch * number, point.count());
        let values = multiply(&matrix, &Vec::from_iter((0..scheme.points()).map(load)));
        let numbers = Vec::from_iter(0..values.len());
        let store = |&number: &usize| {
            let at = [&point.at[..], &[b.index(number)]];
            body.store(&Point { at: at.concat(), ..*point }, Some(values[number]));
        };
        let all = || drop(frame.in_strands(&numbers, store));
        let Some(room) = room else { return all() };
        // A tile that is not whole lacks at least its last pixel.
        let exists = |number: usize| room.ge(number * step);
        b.either(exists(values.len() - 1), all, || {
            for number in &numbers[..values.len() - 1] {
                b.when(exists(*number), || store(number));
            }
        });
    });
}
