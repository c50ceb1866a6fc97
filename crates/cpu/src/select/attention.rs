//! Joins the three kernels of attention into one.

use netkiln_graph::DType;
use netkiln_plan::affine::typical;
use netkiln_plan::{BufferId, Buffers, Plan, ScoredAttention, Step, Work, attention_ending_at};
use rustc_hash::FxHashMap;

use crate::cost::planned_rows;
use crate::pin::{self, Choice, Pin};

/// Fewer queries do better to read the keys and values where they are, and fewer keys or features
/// would leave the vectors empty.
const FEWEST: usize = 12;

/// Each query of a block keeps this many sums at most.
const MAX_WIDTH: usize = 1024;

/// Takes the scores and their softmax out of the plan. The product that read them then stands for
/// the whole attention, which is given by the buffer of the softmax.
pub fn take_from(plan: &mut Plan, pins: &[Pin]) -> FxHashMap<BufferId, ScoredAttention> {
    let (uses, mut found) = (plan.use_counts(), FxHashMap::default());
    take_in(&mut plan.steps, (&plan.buffers, &uses, pins), &mut found);
    found
}

fn take_in(
    steps: &mut Vec<Step>,
    setting @ (buffers, uses, pins): (&Buffers, &[usize], &[Pin]),
    found: &mut FxHashMap<BufferId, ScoredAttention>,
) {
    steps.iter_mut().flat_map(Step::inner_mut).for_each(|inner| take_in(inner, setting, found));
    let (mut is_taken, mut is_last) = (vec![false; steps.len()], vec![false; steps.len()]);
    for last in 0..steps.len() {
        let Some((attention, [first, middle])) = attention_ending_at(steps, last, buffers, uses)
        else {
            continue;
        };
        let all = [first, middle, last].map(|index| &steps[index].origin);
        let origin = all[0].merged(all[1]).merged(all[2]);
        let ScoredAttention { shape, key_count, depth, width, score, store, .. } = &attention;
        let suits = planned_rows(&shape[shape.len() - 1]) >= FEWEST
            && (typical(key_count) >= FEWEST || key_count.is_unbounded())
            && key_count.lower_bound() > 0
            && (1..=MAX_WIDTH).contains(depth)
            && (FEWEST..=MAX_WIDTH).contains(width)
            && score.dtype() == DType::F32
            && crate::emit::fits_lane(store.dtype())
            && !is_last[first]
            && !pin::choices(pins, &origin).any(|choice| choice == Choice::Unchained);
        if let (Some(Work::Product(product)), true) = (steps[last].task().map(|x| &x.work), suits) {
            found.insert(product.left.buffer, attention);
            (is_taken[first], is_taken[middle], is_last[last]) = (true, true, true);
            steps[last].origin = origin;
        }
    }
    let mut is_taken = is_taken.into_iter();
    steps.retain(|_| is_taken.next() == Some(false));
}
