//! Picks rows of a table from the strips that a product reads, so that tied weights are held once.

use netkiln_graph::Dim;
use netkiln_kernel::{Element, Machine, Type, Val};
use netkiln_plan::affine::typical_count;
use netkiln_plan::{BlockStrips, Formula, View};

use super::weights::Weights;
use crate::emit::{Body, Frame, Point};
use crate::multiplier::Multiplier;
use crate::schedule::loops::Grid;
use crate::schedule::{Schedule, Scheduled};

const ELEMENT_CYCLES: usize = 4;

struct Rows {
    indices: View,
    table: View,
    weights: Weights,
    store: Formula,
    grid: Grid,
}

pub fn choose(
    (shape, store): (Vec<Dim>, Formula),
    [indices, table]: [View; 2],
    strips: BlockStrips,
    machine: &Machine,
) -> Scheduled {
    let each = strips.blocks.depth() * ELEMENT_CYCLES;
    let grid = Grid::filled(&shape[..1], machine.tuning.task_cycles / each, 1);
    let weights = Weights { strips, multiplier: Multiplier::Floats };
    let cycles = typical_count(&shape).saturating_mul(ELEMENT_CYCLES);
    Scheduled::new(grid.tasks(), cycles, Rows { indices, table, weights, store, grid })
}

impl Schedule for Rows {
    fn describe(&self) -> String {
        format!("of {}", self.weights.strips.blocks.format())
    }

    /// It decodes the whole vector of rows that has the wanted one, and keeps one lane.
    fn emit<'b>(&self, frame: &Frame<'b>, task: Val<'b>, _: Val<'b>) {
        let (b, rows, weights) = (frame.b, self.grid.block(frame, task)[0], &self.weights);
        let (vector, depth) = (frame.machine.vector_bytes(), weights.turn_depth());
        let (decoded, body) = (b.stack(depth * vector), Body::new(frame, &self.store));
        b.each((rows.start, rows.end, 1), |row| {
            let index = b.load(Element::I32, frame.address(&self.indices, &[row])).to(Type::Index);
            let ((strip, within), lane) =
                (index.div_rem(weights.strips.width), index.div_rem(frame.lanes()).1);
            let column = weights.column(frame.address(&self.table, &[]), strip, within - lane);
            b.each((0, weights.turns(), 1), |turn| {
                let mut at = decoded;
                for span in 0..weights.spans() {
                    let factors = weights.factors(column, turn, span);
                    for real in weights
                        .steps(span)
                        .flat_map(|step| weights.operands(column, turn, step, factors))
                    {
                        b.store(Element::F32, at, real);
                        at = at + vector;
                    }
                }
                b.each((0, depth, 1), |element| {
                    let real = b.load(Element::F32, decoded + element * vector + lane * 4);
                    body.store(&Point::scalar(vec![row, turn * depth + element]), Some(real));
                });
            });
        });
    }
}
