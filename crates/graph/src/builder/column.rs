//! Follows one column of a table back through the ops that move it, since a box's `x` and `y` have
//! different bounds.

use crate::{Dim, Expr, Op};

/// The elements of a tensor whose place in row-major order leaves `index` when divided by `count`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Column {
    count: usize,
    index: usize,
}

impl Column {
    pub const ALL: Column = Column { count: 1, index: 0 };

    /// The column of `source` that this one of `result` is computed from. Absent if none of
    /// `source` is read.
    pub fn source(self, result: Expr, position: usize) -> Option<Column> {
        let node = result.node()?;
        let input = |position: usize| result.builder().expr(node.inputs[position]);
        let source = input(position);
        let Some(last) = source.rank().checked_sub(1) else { return Some(Column::ALL) };
        let width = source.dim(last).as_usize();
        let is_whole_rows = result.shape().last() == Some(&source.dim(last))
            && width.is_some_and(|width| width.is_multiple_of(self.count));
        let kept = if is_whole_rows { self } else { Column::ALL };
        let one = |index: Option<usize>| {
            width.zip(index).map_or(Column::ALL, |(count, index)| Column { count, index })
        };
        Some(match &node.op {
            Op::Reshape { .. } => self,
            Op::Slice { start, size, .. } if size[last].is_one() && width != Some(1) => {
                one(start[last].as_usize())
            }
            Op::Slice { step, .. } if step[last] == 1 => kept,
            Op::Gather { axis } if *axis == last => {
                one(input(1).as_splat().and_then(|index| usize::try_from(index.as_i64()).ok()))
            }
            Op::Concat { axis } if *axis == last => {
                let start =
                    (0..position).fold(Dim::ZERO, |start, before| start + input(before).dim(last));
                let (Some(start), Some(1), Some(total)) =
                    (start.as_usize(), width, result.dim(last).as_usize())
                else {
                    return Some(Column::ALL);
                };
                if !self.count.is_multiple_of(total) {
                    return Some(Column::ALL);
                }
                (self.index % total == start)
                    .then(|| Column { count: self.count / total, index: self.index / total })?
            }
            Op::Gather { .. } | Op::Concat { .. } | Op::Broadcast { .. } => kept,
            op if op.is_elementwise() => kept,
            _ => Column::ALL,
        })
    }
}
