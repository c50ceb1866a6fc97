//! Walks down decision trees, several at a time and without branches.
//!
//! A step is a chain of dependent loads, and a branch on the key would be mispredicted half the
//! time. Independent trees fill that wait. Each group of them takes a whole block of rows while its
//! nodes are in the first cache.

use netkiln_graph::Dim;
use netkiln_kernel::{Element, Machine, Type, Val};
use netkiln_plan::affine::upper;
use netkiln_plan::{Forest, Formula, NodeTable};

use super::loops::{Grid, Span, nest};
use super::{Schedule, Scheduled};
use crate::emit::arithmetic::{constant, element, reduce};
use crate::emit::{Body, Frame, Point};
use crate::kernel::{Kernel, Work};

/// The trees that are walked together. More would not leave x86 a register for each.
const GROUP: usize = 8;
/// Enough rows to pay for bringing a group's nodes near.
const BLOCK_ROWS: usize = 64;
/// Up to this depth every walk takes all the steps. Deeper trees are lopsided, so their walks test
/// for the end.
const UNROLLED_DEPTH: usize = 10;
const STEP_CYCLES: usize = 3;

struct Walks {
    forest: Forest,
    store: Formula,
    width: Dim,
    grid: Grid,
}

pub fn choose(kernel: Kernel, _: &Machine) -> Scheduled {
    let Kernel { shape, work: Work::Forest(forest), store } = kernel else {
        unreachable!("chosen by its work")
    };
    let (grid, width) = (Grid::filled(&shape[..1], BLOCK_ROWS, 1), shape[1].clone());
    let cycles_each = forest.trees.saturating_mul(forest.depth * STEP_CYCLES + upper(&width));
    let scratch_bytes = (grid.blocks[0] * upper(&width) * forest.leaves.dtype.size()).into();
    let (tasks, cycles) =
        (grid.tasks(), netkiln_plan::affine::typical(&shape[0]).saturating_mul(cycles_each));
    Scheduled {
        scratch_bytes,
        ..Scheduled::new(tasks, cycles, Walks { forest, store, width, grid })
    }
}

/// One of the i32 offsets that a [`NodeTable`] holds.
fn offset_at(address: Val) -> Val {
    address.builder.load(Element::I32, address).to(Type::Index)
}

impl Walks {
    /// How many bytes on from `node` the row at `keys` goes.
    fn step<'b>(&self, keys: Val<'b>, node: Val<'b>) -> Val<'b> {
        let (b, key) = (node.builder, element(self.forest.keys.dtype));
        let [low, high] =
            [NodeTable::LOW, NodeTable::HIGH].map(|field| b.load(Element::I32, node + field));
        let value = b.load(key, keys + offset_at(node + NodeTable::FEATURE));
        value.le(b.load(key, node + NodeTable::THRESHOLD)).select(low, high).to(Type::Index)
    }

    /// The records of the leaves that the row at `keys` reaches from `roots`.
    fn descend<'b>(&self, keys: Val<'b>, roots: Vec<Val<'b>>) -> Vec<Val<'b>> {
        let b = keys.builder;
        if self.forest.depth <= UNROLLED_DEPTH {
            let level = |nodes: Vec<Val<'b>>, _| {
                nodes.into_iter().map(|node| node + self.step(keys, node)).collect()
            };
            return (0..self.forest.depth).fold(roots, level);
        }
        b.repeat_while(b.int(Type::Bool, 1), &roots, |mut nodes| {
            let mut moved = b.index(0);
            for node in &mut nodes {
                let step = self.step(keys, *node);
                (*node, moved) = (*node + step, moved | step);
            }
            (moved.ne(0), nodes)
        })
    }
}

impl Schedule for Walks {
    fn describe(&self) -> String {
        format!(
            "{} trees, {GROUP} at a time, in blocks of {} rows",
            self.forest.trees, self.grid.blocks[0]
        )
    }

    fn emit<'b>(&self, frame: &Frame<'b>, task: Val<'b>, scratch: Val<'b>) {
        let (b, forest, dtype) = (frame.b, &self.forest, self.forest.leaves.dtype);
        let (rows, columns) = (self.grid.block(frame, task)[0], Span::whole(frame, &self.width));
        let [table, leaves] = [&forest.nodes, &forest.leaves].map(|view| frame.address(view, &[]));
        let total = |row: Val<'b>, column: Val<'b>| {
            scratch + ((row - rows.start) * columns.end + column) * dtype.size()
        };
        let identity = constant(b, forest.kind.identity(dtype));
        nest(&[rows, columns], &|at| b.store(element(dtype), total(at[0], at[1]), identity));

        let group = |first: Val<'b>, count: usize| {
            b.each((rows.start, rows.end, 1), |row| {
                let roots =
                    (0..count).map(|tree| table + offset_at(table + (first + tree) * 4)).collect();
                let reached = self.descend(frame.address(&forest.keys, &[row]), roots);
                let offsets: Vec<Val> =
                    reached.into_iter().map(|leaf| offset_at(leaf + NodeTable::HIGH)).collect();
                b.each((0, columns.end, 1), |column| {
                    let values = leaves + column * dtype.size();
                    let add = |sum, &offset| {
                        reduce(forest.kind, dtype, sum, b.load(element(dtype), values + offset))
                    };
                    let sum = offsets.iter().fold(b.load(element(dtype), total(row, column)), add);
                    b.store(element(dtype), total(row, column), sum);
                });
            });
        };
        let rest = forest.trees % GROUP;
        b.each((0, forest.trees - rest, GROUP), |first| group(first, GROUP));
        if rest > 0 {
            group(b.index(forest.trees - rest), rest);
        }

        let store = Body::new(frame, &self.store);
        nest(&[rows, columns], &|at| {
            store.store(
                &Point::scalar(at.to_vec()),
                Some(b.load(element(dtype), total(at[0], at[1]))),
            );
        });
    }
}
