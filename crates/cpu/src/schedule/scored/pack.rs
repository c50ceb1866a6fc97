//! Packs the keys and values of one head into a thread's scratch memory.

use netkiln_kernel::{Convert, Element, Op, Type, Val};
use netkiln_plan::Formula;
use netkiln_plan::affine::is;

use super::Task;
use crate::emit::{Body, Frame, Point};
use crate::schedule::loops::{Span, Walk};
use crate::schedule::tile::keep;

/// Gives whether all are finite, so that one with a share of zero adds nothing.
pub fn keys_and_values<'b>(task: &Task<'_, 'b>) -> Val<'b> {
    let (plan, frame, b) = (task.plan, task.frame, task.frame.b);
    let (work, axis, lanes) = (&plan.work, task.head.len(), frame.lanes());
    let all = frame.size(&work.key_count);
    // A product by zero is NaN for what is not finite, and else zero.
    let probe = |probe: Val<'b>, values: &[Val<'b>]| match plan.skips {
        true => {
            values.iter().copied().reduce(|x, y| x + y).map_or(probe, |x| x.mul_add(0.0, probe))
        }
        false => probe,
    };
    let place = |key: Val<'b>, depth: Val<'b>| {
        let within = key.div_rem(plan.panel).1;
        task.keys(key - within) + within * 4 + depth * (plan.panel * 4)
    };
    let zero = [b.int(Type::VF32, 0)];
    let has_squares = is(&work.keys.at.strides[axis + 1], 1) && work.depth.is_multiple_of(lanes);
    let of_keys = if has_squares && !frame.machine.is_source {
        b.fold((0, all, lanes), &zero, |key, carried| {
            let row = |lane: usize| {
                frame.address(&work.keys, &task.point((key + lane).min(all - 1), b.index(0)).at)
            };
            let rows = Vec::from_iter((0..lanes).map(row));
            let first = place(key, b.index(0));
            b.fold((0, work.depth, lanes), &carried, |depth, carried| {
                let load = |&row: &Val<'b>| b.load_vector(Element::F32, row + depth * 4, None);
                let square = Vec::from_iter(rows.iter().map(load));
                let probed = probe(carried[0], &square);
                for (row, vector) in transposed(frame, &square).into_iter().enumerate() {
                    keep(first + (depth + row) * (plan.panel * 4), &[vector]);
                }
                vec![probed]
            })
        })
    } else {
        let (keys, walk) = (
            Formula::load(work.keys.clone()),
            Walk { axis, extent: &work.key_count, vectors: true, unroll: 1 },
        );
        let along = (&task.point(b.index(0), b.index(0)), Span::whole(frame, &work.key_count));
        walk.fold(frame, along, &zero, &|points, carried| {
            b.fold((0, work.depth, 1), &carried, |depth, carried| {
                let vector = load(frame, &keys, &points[0].with(axis + 1, depth));
                keep(place(points[0].at[axis], depth), &[vector]);
                vec![probe(carried[0], &[vector])]
            })
        })
    };
    let values = Formula::load(work.values.clone());
    let of_all = b.fold((0, all, 1), &of_keys, |key, carried| {
        let along = (&task.point(key, b.index(0)), Span::whole(frame, task.width()));
        task.walk(task.width(), plan.vectors).fold(frame, along, &carried, &|points, carried| {
            let vectors = Vec::from_iter(points.iter().map(|point| load(frame, &values, point)));
            keep(task.values(points[0].at[axis + 1], key), &vectors);
            vec![probe(carried[0], &vectors)]
        })
    });
    of_all[0].across_lanes(|x, y| x + y).first_lane().eq(0.0)
}

/// With zeros in the lanes that are not in use.
fn load<'b>(frame: &Frame<'b>, formula: &Formula, point: &Point<'b>) -> Val<'b> {
    let vector = Body::new(frame, formula).value(point);
    frame.first_lanes(point.count(), vector, vector.like(0.0))
}

/// A square of floats, on its side.
fn transposed<'b>(frame: &Frame<'b>, square: &[Val<'b>]) -> Vec<Val<'b>> {
    let (b, lanes) = (frame.b, square.len());
    let mut rows = Vec::new();
    // Each 128 bits of four rows are turned first, and then those parts change places.
    for four in square.chunks(4) {
        let four = Vec::from_iter(four.iter().map(|row| row.convert(Convert::Bits, Type::I32)));
        for high in [false, true] {
            let [x, y] = [0, 2].map(|row| b.interleave(four[row], four[row + 1], 4, high));
            rows.extend([false, true].map(|high| b.interleave(x, y, 8, high)));
        }
    }
    for distance in (2..lanes.ilog2()).map(|bit| 1_usize << bit) {
        let is_high = (frame.lane_numbers() & distance).eq(distance);
        for upper in (0..lanes).filter(|row| row & distance == 0) {
            let (x, y) = (rows[upper], rows[upper + distance]);
            let crossed =
                b.pure(Op::SwapLanes(distance as u8), Type::VI32, &[is_high.select(x, y)]);
            (rows[upper], rows[upper + distance]) =
                (is_high.select(crossed, x), is_high.select(y, crossed));
        }
    }
    rows.into_iter().map(|row| row.convert(Convert::Bits, Type::F32)).collect()
}
