//! Causal attention, by blocks of keys and with an online softmax, so that it reads only the keys
//! that a query sees and holds no whole row of scores.
//!
//! A task takes a block of queries for a few heads of one group, which share its keys and values.
//! It takes them one at a time if they are few, and otherwise with a query in each lane.

mod few;
mod many;
mod task;

use netkiln_graph::Dim;
use netkiln_kernel::{Machine, Val};
use netkiln_plan::affine::{typical, typical_count, upper};
use netkiln_plan::{Attention, Formula};

use super::loops::Span;
use super::{Schedule, Scheduled};
use crate::emit::Frame;
use task::{Shape, Task};

/// More heads would leave too few tasks for the threads, and too few registers.
const MAX_HEADS: usize = 4;

struct Attend {
    work: Attention,
    store: Formula,
    shape: Shape,
    all_heads: usize,
    count: Dim,
}

pub fn choose(
    (extents, store): (Vec<Dim>, Formula),
    work: Attention,
    machine: &Machine,
) -> Scheduled {
    let (count, all_heads, size) = (extents[0].clone(), upper(&extents[1]), upper(&extents[2]));
    let suits =
        |heads: &usize| (all_heads / work.groups).is_multiple_of(*heads) && *heads < all_heads;
    let heads = (1..=MAX_HEADS).rev().find(suits).unwrap_or(1);
    let shape = Shape { heads, size, queries: machine.vector_registers / 8 * machine.lanes };
    let tasks = count.ceil_div(&shape.queries.into()) * (all_heads / heads);
    let cycles = typical_count(&extents).saturating_mul(typical(&work.total)) / machine.lanes;
    let scratch_bytes = few::scratch_bytes(shape, machine).max(many::scratch_bytes(shape)).into();
    Scheduled {
        scratch_bytes,
        ..Scheduled::new(tasks, cycles, Attend { work, store, shape, all_heads, count })
    }
}

impl Schedule for Attend {
    fn describe(&self) -> String {
        format!("{} heads by {} queries at a time", self.shape.heads, self.shape.queries)
    }

    fn emit<'b>(&self, frame: &Frame<'b>, number: Val<'b>, scratch: Val<'b>) {
        let (b, Shape { heads, queries, .. }, work) = (frame.b, self.shape, &self.work);
        // The blocks of one group follow each other, so that each thread has long and short ones.
        let (slice, block) = number.div_rem(frame.size(&self.count.ceil_div(&queries.into())));
        let (head, start, count) = (slice * heads, block * queries, frame.size(&self.count));
        let task = Task {
            frame,
            work,
            store: &self.store,
            shape: self.shape,
            head,
            group: head.div_rem(self.all_heads / work.groups).0,
            past: frame.size(&work.total) - count,
            scratch,
        };
        let (block, few) = (Span { start, end: (start + queries).min(count) }, queries / 4);
        let singly = || b.each((block.start, block.end, 1), |query| few::attend(&task, query));
        match upper(&self.count) <= few {
            true => singly(),
            false => b.either((block.end - start).le(few), singly, || many::attend(&task, block)),
        }
    }
}
