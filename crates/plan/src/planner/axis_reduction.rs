//! Ops that pass along axes.

use netkiln_graph::{Node, Op};

use super::{Lazy, Planner, unfused};
use crate::error::Result;
use crate::kernel::{AxisReductionKind, Pending};

impl Planner<'_> {
    pub(super) fn axis_reduction(&mut self, node: &Node) -> Result<Lazy> {
        let (input, output) = (node.inputs[0], node.outputs[0]);
        let shape = self.shape(input);
        let (kind, axes) = match node.op {
            Op::Reduce { kind, ref axes } => (AxisReductionKind::Reduce(kind), axes.clone()),
            Op::Cumulative { kind, axis } => (AxisReductionKind::Cumulative(kind), vec![axis]),
            Op::ArgSort { descending } => {
                (AxisReductionKind::ArgSort { descending }, vec![shape.len() - 1])
            }
            Op::Softmax { axis } => (AxisReductionKind::Softmax, vec![axis]),
            Op::Normalize { ref axes, epsilon, subtract_mean } => {
                (AxisReductionKind::Normalize { epsilon, subtract_mean }, axes.clone())
            }
            _ => unreachable!("the op is a reduction"),
        };
        let reads_again =
            matches!(kind, AxisReductionKind::Softmax | AxisReductionKind::Normalize { .. });
        let why = if reads_again { unfused::SWEPT } else { unfused::SECOND_WORK };
        let Lazy { formula, origin, .. } =
            self.stored_if(input, why, |lazy| reads_again || lazy.anchor.is_some())?;
        let parts = vec![Pending::axis_reduction(&shape, &axes, shape.len(), kind, &formula)];
        Ok(Lazy {
            origin: node.origin.merged(&origin),
            ..self.anchored(output, self.shape(output), parts)
        })
    }
}
