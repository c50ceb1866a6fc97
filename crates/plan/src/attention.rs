//! Finds attention in a plan: a product, the softmax of its rows, and a product by that.

use netkiln_graph::{Compare, DType, Dim};

use crate::affine::Affine;
use crate::buffer::{Buffer, BufferId, Buffers, View};
use crate::formula::{Formula, Term};
use crate::kernel::{AxisReductionKind, Kernel, Product, Work};
use crate::step::Step;
use crate::task::Role;

/// The weighted means of values, by the softmax of a formula of each query's product with each key.
#[derive(Clone, Debug)]
pub struct ScoredAttention {
    /// The heads' axes, and then the queries'.
    pub shape: Vec<Dim>,
    pub key_count: Dim,
    /// The features of a query or a key, and those of a value.
    pub depth: usize,
    pub width: usize,
    /// Over the shape and then the depth.
    pub queries: View,
    /// Over the heads' axes, the key and the depth.
    pub keys: View,
    /// Over the heads' axes, the key and the width.
    pub values: View,
    /// Over the shape and then the key. Its result is the product.
    pub score: Formula,
    /// If so, the queries stand at the last keys, and each sees at most this many up to its own.
    pub causal: Option<usize>,
    /// Whether a softmax that would be NaN is zero instead.
    pub clears_nan: bool,
    /// Over the shape and then the width.
    pub store: Formula,
}

/// How far apart the three kernels may be. The values are often computed between them.
const MAX_DISTANCE: usize = 64;

fn product(step: &Step) -> Option<(&Kernel, &Product)> {
    let kernel = step.task()?;
    let Work::Product(product) = &kernel.work else { return None };
    let is_plain = product.depth.len() == 1
        && [&product.left, &product.right].iter().all(|x| x.dtype == DType::F32);
    is_plain.then_some((kernel, product))
}

fn writes(step: &Step, buffer: BufferId) -> bool {
    step.operands()
        .iter()
        .any(|operand| operand.role == Role::Target && operand.view.buffer == buffer)
}

/// `view` without one of its axes.
fn without(view: &View, axis: usize) -> View {
    let mut view = view.clone();
    view.at.strides.remove(axis);
    view
}

/// The attention that the step at `last` ends, with the positions of its other two steps. `uses`
/// counts the views of each buffer in the whole plan.
pub fn attention_ending_at(
    steps: &[Step],
    last: usize,
    buffers: &Buffers,
    uses: &[usize],
) -> Option<(ScoredAttention, [usize; 2])> {
    let (mixing, mixed) = product(&steps[last])?;
    let (rank, key_count) = (mixing.shape.len(), &mixed.depth[0]);
    let (shape, query) = (&mixing.shape[..rank - 1], rank.checked_sub(2)?);
    let scores = [shape, std::slice::from_ref(key_count)].concat();
    // The kernel that writes all of a view, and that nothing else reads.
    let writer = |view: &View, over: &[Dim], before: usize| {
        let is_private =
            matches!(buffers[view.buffer], Buffer::Workspace(_)) && uses[view.buffer.0] == 2;
        let index = (before.saturating_sub(MAX_DISTANCE)..before)
            .rfind(|&index| writes(&steps[index], view.buffer))?;
        let kernel = steps[index].task()?;
        let fits = view.at == Affine::dense(over)
            && kernel.store.target().at == Affine::dense(&kernel.shape)
            && kernel.shape.last() == Some(key_count)
            && Dim::product(&kernel.shape) == Dim::product(over);
        (is_private && fits && view.dtype == DType::F32).then_some((index, kernel))
    };
    let (middle, softmax) = writer(&without(&mixed.left, rank - 1), &scores, last)?;
    let Work::AxisReduction(work) = &softmax.work else { return None };
    let clears_nan = match softmax.store.terms[..] {
        [(Term::Result, _), _] => false,
        // PyTorch exports this, for rows that are wholly masked.
        [
            (Term::Result, _),
            (Term::Compare(Compare::Ne, 0, 0), _),
            (Term::Constant(zero), _),
            (Term::Select(1, 2, 0), _),
            _,
        ] if zero.bits() == 0 => true,
        _ => return None,
    };
    let is_softmax = work.axes == 1 && work.kind == AxisReductionKind::Softmax;
    let input = work.input.as_view().filter(|_| is_softmax)?;
    let (first, _) = writer(input, &softmax.shape, middle)?;
    let (scoring, scored) = product(&steps[first])?;

    // The scores are now computed later, so what they read must stay as it is.
    let read = steps[first].buffers();
    let disturbs =
        |step: &Step| !step.inner().is_empty() || read.iter().any(|&buffer| writes(step, buffer));
    let is_packed = |view: &View| buffers.weights(view).is_some();
    if steps[first + 1..=last].iter().any(disturbs)
        || is_packed(&scored.right)
        || is_packed(&mixed.right)
    {
        return None;
    }
    let depth = &scored.depth[..];
    let reshaped =
        |view: &View| {
            Some(view.with(
                view.at.reshape(&[&scoring.shape, depth].concat(), &[&scores, depth].concat())?,
            ))
        };
    let (queries, keys) = (reshaped(&scored.left)?, reshaped(&scored.right)?);
    if queries.at.varies(rank - 1) || keys.at.varies(query) || mixed.right.at.varies(query) {
        return None;
    }
    let mut values = without(&mixed.right, query);
    values.at.strides.swap(query, query + 1);
    let mut score: Formula = scoring.store.reshape(&scoring.shape, &scores)?;
    let Some((Term::Store(_, value), _)) = score.terms.pop() else { return None };
    score.root = value;
    let attention = ScoredAttention {
        shape: shape.to_vec(),
        key_count: key_count.clone(),
        depth: depth[0].as_usize()?,
        width: mixing.shape[rank - 1].as_usize()?,
        queries: without(&queries, rank - 1),
        keys: without(&keys, query),
        values,
        score,
        causal: None,
        clears_nan,
        store: mixing.store.clone(),
    };
    Some((attention, [first, middle]))
}
