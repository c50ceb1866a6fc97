//! Finds the keys that a mask hides, before their products are known.

use netkiln_graph::Binary;
use netkiln_kernel::{Element, Type, Val};
use netkiln_plan::{Formula, Term};

use super::Task;
use crate::emit::{Body, Lanes, Point};
use crate::schedule::loops::{Span, Tile};

/// A key is hidden if even a product of this size would leave its score at most [`HIDDEN`]. Masks
/// add minus infinity or the lowest float, which no product changes.
const LARGE_PRODUCT: f64 = 1e20;
const HIDDEN: f64 = -1e30;

/// Whether the score never falls as the product grows, and something else in it varies along the
/// axis of keys.
pub fn may_hide(score: &Formula, axis: usize) -> bool {
    let is_positive =
        |id: usize| matches!(score.terms[id].0, Term::Constant(x) if x.as_f64() > 0.0);
    let mut grows: Vec<bool> = Vec::with_capacity(score.terms.len());
    for (term, _) in &score.terms {
        let depends = *term == Term::Result || term.operands().iter().any(|&id| grows[id]);
        let keeps_order = match *term {
            Term::Result | Term::Binary(Binary::Add | Binary::Min | Binary::Max, ..) => true,
            Term::Binary(Binary::Sub, _, other) | Term::Select(other, ..) => !grows[other],
            Term::Binary(Binary::Mul, x, y) => is_positive(x) || is_positive(y),
            Term::Binary(Binary::Div, _, y) => is_positive(y),
            _ => false,
        };
        if depends && !keeps_order {
            return false;
        }
        grows.push(depends);
    }
    score.affines().any(|at| at.varies(axis))
}

/// `keys` without the panels at either end that are hidden from all of `tile`, if it `skips`.
pub fn seen<'b>(task: &Task<'_, 'b>, tile: Tile<'b>, keys: Span<'b>, skips: Val<'b>) -> Span<'b> {
    let (plan, frame, b) = (task.plan, task.frame, task.frame.b);
    let (axis, body) = (task.head.len() + 1, Body::new(frame, &plan.work.score));
    let is_alike = plan.work.score.affines().all(|at| !at.varies(axis - 1));
    let last_vector = frame.size(&plan.work.key_count) - frame.lanes();
    let is_hidden = |first: Val<'b>| {
        let rows = (0, if is_alike { 1 } else { tile.height }, 1);
        let is_seen = b.fold(rows, &[b.int(Type::VI32, 0)], |row, mut is_seen| {
            for offset in (0..plan.panel).step_by(frame.lanes()) {
                let point = task.point(tile.row(row), (first + offset).min(last_vector));
                let point = Point { lanes: Some(Lanes { axis, count: None }), ..point };
                let bound = body.result(&point, b.float(Type::VF32, LARGE_PRODUCT));
                is_seen[0] = is_seen[0] | (!bound.le(HIDDEN)).to(Type::I32);
            }
            is_seen
        });
        is_seen[0].across_lanes(|x, y| x | y).first_lane().eq(0)
    };
    let start = b.repeat_while(skips, &[keys.start], |start| {
        let is_hidden = is_hidden(start[0]);
        let next = is_hidden.select(start[0] + plan.panel, start[0]);
        (is_hidden & next.lt(keys.end), vec![next])
    })[0];
    let end = keys.end.div_ceil(plan.panel) * plan.panel;
    let end = b.repeat_while(skips & (start + plan.panel).lt(end), &[end], |end| {
        let is_hidden = is_hidden(end[0] - plan.panel);
        (is_hidden, vec![is_hidden.select(end[0] - plan.panel, end[0])])
    })[0];
    Span { start, end: end.min(keys.end) }
}

/// Whether some query has seen only hidden keys.
pub fn has_blind_query<'b>(task: &Task<'_, 'b>) -> Val<'b> {
    let b = task.frame.b;
    b.fold((task.queries.start, task.queries.end, 1), &[b.int(Type::Bool, 0)], |query, any| {
        vec![any[0] | b.load(Element::F32, task.state(query).greatest).le(HIDDEN)]
    })[0]
}
