//! Moves the gate of a squeeze-and-excite block from an image to the weights that follow it.
//!
//! The gate scales each channel by a factor that the call computes. A pointwise convolution of
//! many pixels has far fewer weights than its input has elements.

use netkiln_graph::{Binary, DType, Dim};
use netkiln_plan::affine::{is, typical, typical_count};
use netkiln_plan::{
    Action, Affine, Buffer, Buffers, Constant, Formula, Kernel, Piece, Plan, Result, Step, Term,
    View, Work,
};

/// The scaled weights must also be packed, and take no shortcut.
const MIN_PIXELS_PER_COLUMN: usize = 8;

pub fn move_to_weights(plan: &mut Plan) -> Result<()> {
    let uses = plan.use_counts();
    for gate in 0..plan.steps.len() {
        let is_kernel = |&index: &usize| !matches!(plan.steps[index].action, Action::Fill { .. });
        let Some(reader) = (gate + 1..plan.steps.len()).find(is_kernel) else { break };
        let [gate, reader] = plan.steps.get_disjoint_mut([gate, reader]).expect("they differ");
        try_to_move(gate, reader, &mut plan.buffers, &uses).transpose()?;
    }
    Ok(())
}

fn try_to_move(
    gate: &mut Step,
    reader: &mut Step,
    buffers: &mut Buffers,
    uses: &[usize],
) -> Option<Result<()>> {
    let (Action::Run(map), Action::Run(kernel)) = (&mut gate.action, &mut reader.action) else {
        return None;
    };
    let (Work::Map, Work::Product(product)) = (&map.work, &mut kernel.work) else { return None };
    let [(Term::Load(x), _), (Term::Load(y), _), (Term::Binary(Binary::Mul, ..), DType::F32), _] =
        &map.store.terms[..]
    else {
        return None;
    };
    let (gated, (channels, pixels)) = (map.store.target(), map.shape.split_last()?);
    let is_gate = |at: &Affine| (0..pixels.len()).all(|axis| !at.varies(axis));
    let (image, factors) =
        if is_gate(&x.view.at) { (&y.view, &x.view) } else { (&x.view, &y.view) };
    let (rank, last) = (kernel.shape.len(), kernel.shape.len() + product.depth.len() - 1);
    let (columns, left) = (&kernel.shape[rank - 1], &product.left);
    let is_whole_pixels = |distance: &Dim| distance.exact_div(channels).is_some();
    let suits = is_gate(&factors.at)
        && x.indirect.is_empty()
        && y.indirect.is_empty()
        && matches!(buffers[gated.buffer], Buffer::Workspace(_))
        && left.buffer == gated.buffer
        && uses[gated.buffer.0] == 2
        && gated.at == Affine::dense(&map.shape)
        && image.at.strides == gated.at.strides
        && kernel.store.target().buffer != image.buffer
        // Each step of the depth is one channel.
        && product.depth.last() == Some(channels)
        && is(&left.at.strides[last], 1)
        && left.at.strides[..last].iter().chain([&left.at.offset]).all(is_whole_pixels)
        && (0..last).all(|axis| axis == rank - 1 || !product.right.at.varies(axis))
        && product.right.dtype == DType::F32
        && pixels.iter().all(|extent| !extent.is_unbounded())
        && typical_count(pixels) >= MIN_PIXELS_PER_COLUMN * typical(columns);
    let source = buffers.weights(&product.right).filter(|_| suits)?.clone();

    let shape = vec![channels.clone(), columns.clone()];
    let (from, to) = (product.right.at.permute(&[last, rank - 1]), Affine::dense(&shape));
    let pieces = Some(vec![Piece { shape: shape.clone(), from, to: to.clone() }]);
    let buffer = buffers.constant(Constant { source, pieces, elements: typical_count(&shape) });
    let scaled = match buffers.allocate(DType::F32, &shape, &gate.origin) {
        Ok(scaled) => scaled,
        Err(error) => return Some(Err(error)),
    };
    let along_depth = Affine::axis(&shape, 0).times(&factors.at.strides[pixels.len()]);
    let factors = Formula::load(factors.with(along_depth.shifted(&factors.at.offset)));
    let weights = Formula::load(View { buffer, ..scaled.clone() });
    product.left = image.with(left.at.clone().shifted(&image.at.offset));
    let mut at = Affine::constant(0.into(), last + 1);
    (at.strides[last], at.strides[rank - 1]) = (to.strides[0].clone(), to.strides[1].clone());
    product.right = scaled.with(at);
    let mut store = weights.binary(Binary::Mul, &factors).stored(scaled);
    store.claim(&gate.origin);
    *map = Kernel::map(shape, store);
    Some(Ok(()))
}
