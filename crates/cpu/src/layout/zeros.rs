//! Finds the tensors that are likely to be full of zeros.

use netkiln_graph::{Binary, Reduction};
use netkiln_plan::affine::is;
use netkiln_plan::{Affine, BufferId, Combine, Plan, Term, Window, Work};
use rustc_hash::FxHashSet;

/// The buffers that hold the results of a ReLU, perhaps clipped, scaled, copied or pooled.
pub fn rectified(plan: &Plan) -> FxHashSet<BufferId> {
    let mut buffers = FxHashSet::default();
    for (kernel, _) in plan.tasks() {
        let terms = &kernel.store.terms;
        let is_zero = |id: usize| matches!(terms[id].0, Term::Constant(x) if x.as_f64() == 0.0);
        let is_whole_image = |id: usize| {
            let is_walked = |at: &Affine, axis| at.varies(axis) || is(&kernel.shape[axis], 1);
            terms[id]
                .0
                .affine()
                .is_some_and(|at| (0..kernel.shape.len()).all(|axis| is_walked(at, axis)))
        };
        let mut known: Vec<bool> = Vec::with_capacity(terms.len());
        for (term, _) in terms {
            known.push(match (term, &kernel.work) {
                (&Term::Binary(Binary::Max, x, y), _) => is_zero(x) || is_zero(y),
                (&Term::Binary(Binary::Min, x, y), _) => known[x] || known[y],
                // A gate that is itself clipped at zero is seldom zero.
                (&Term::Binary(Binary::Mul, x, y), _) => {
                    [x, y].into_iter().any(|id| known[id] && is_whole_image(id))
                }
                (&Term::Store(_, x), _) => known[x],
                (Term::Load(place), _) => buffers.contains(&place.view.buffer),
                (
                    Term::Result,
                    Work::Window(Window { input, combine: Combine::Pool(Reduction::Max), .. }),
                ) => buffers.contains(&input.buffer),
                _ => false,
            });
        }
        buffers.extend(known[kernel.store.root].then_some(kernel.store.target().buffer));
    }
    buffers
}
