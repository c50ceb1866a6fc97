//! The operators on blocks of channels, which ONNX Runtime writes at its highest level.
//!
//! A tensor of shape `[n, c, h, w]` is stored as `[n, c / block, h, w, block]`. Standard operators
//! may see that order, so it is what each name stands for. But the plain tensor is remembered, and
//! the reordering is dead code wherever all its readers can take that one.

use netkiln_graph::compose::{self, Coordinates, Interpolation, Rounding};
use netkiln_graph::{DType, Dim, Expr, Reduction, ensure};

use super::{Call, Item, Operator, fused, one, window};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("AveragePool", 1, |n| blocked(n, window::average_pool(n, plain(n, 0)?)?)),
    one("Conv", 1, conv),
    one("GlobalAveragePool", 1, |n| blocked(n, plain(n, 0)?.mean(&[2, 3]))),
    one("GlobalMaxPool", 1, |n| blocked(n, plain(n, 0)?.reduce(Reduction::Max, &[2, 3]))),
    one("MaxPool", 1, |n| blocked(n, window::greatest_in_windows(n, plain(n, 0)?)?)),
    one("ReorderInput", 1, reorder_input),
    one("ReorderOutput", 1, reorder_output),
    one("Upsample", 1, upsample),
];

/// These give the same in either order, on operands of one shape.
const ELEMENTWISE: &[&str] = &[
    "Add",
    "Gelu",
    "HardSigmoid",
    "HardSwish",
    "LeakyRelu",
    "Mul",
    "QuickGelu",
    "Relu",
    "Sigmoid",
    "Sum",
    "Tanh",
];

fn block(n: &Call) -> Result<Dim> {
    Ok(n.scope.importer.block_size()?.into())
}

/// The batch, the number of blocks, the height and the width.
fn extents(n: &Call, x: Expr) -> Result<[Dim; 4]> {
    let blocks = x.dim(1).floor_div(&block(n)?);
    ensure!(
        x.rank() == 4 && !x.dim(1).differs_from(&(&blocks * block(n)?)),
        "{} is no image of whole blocks",
        x.ty()
    );
    Ok([x.dim(0), blocks, x.dim(2), x.dim(3)])
}

fn blocked<'b>(n: &Call<'_, 'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    let [batch, blocks, height, width] = extents(n, x)?;
    let split = x.reshape(&[batch, blocks, block(n)?, height, width]);
    let stored = split.move_axis(2, 4).reshape(&x.shape());
    n.scope.importer.unblocked.borrow_mut().insert(stored.value(), x);
    Ok(stored)
}

fn remembered<'b>(n: &Call<'_, 'b>, item: &Item<'b>) -> Option<Expr<'b>> {
    let Item::Tensor(stored) = item else { return None };
    n.scope.importer.unblocked.borrow().get(&stored.value()).copied()
}

fn plain<'b>(n: &Call<'_, 'b>, index: usize) -> Result<Expr<'b>> {
    if let Some(x) = remembered(n, &n.item(index)) {
        return Ok(x);
    }
    let stored = n.input(index)?;
    let split = stored.reshape(&[&extents(n, stored)?[..], &[block(n)?]].concat());
    Ok(split.move_axis(4, 2).reshape(&stored.shape()))
}

/// Translates a standard operator on the plain tensors, if it has only blocked ones and their
/// order does not matter to it.
pub(super) fn through_blocks<'b>(
    n: &mut Call<'_, 'b>,
    operator: &Operator,
) -> Result<Option<Vec<Item<'b>>>> {
    let is_joining = operator.name == "Concat";
    if !is_joining && !ELEMENTWISE.contains(&operator.name) {
        return Ok(None);
    }
    let inputs: Option<Vec<Expr>> = n.inputs.iter().map(|item| remembered(n, item)).collect();
    let Some(inputs) = inputs.filter(|all| !all.is_empty()) else { return Ok(None) };
    let is_alike = |x: &Expr| x.shape() == inputs[0].shape();
    if if is_joining { n.int("axis", 1) != 1 } else { !inputs.iter().all(is_alike) } {
        return Ok(None);
    }
    n.inputs = inputs.into_iter().map(Item::Tensor).collect();
    let results = operator.apply(n)?;
    let stored = results.iter().map(|y| Ok(Item::Tensor(blocked(n, y.as_tensor()?)?)));
    stored.collect::<Result<_>>().map(Some)
}

fn reorder_input<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let x = if n.flag("channels_last", false) { window::channels_first(x) } else { x };
    let missing = x.dim(1).ceil_div(&block(n)?) * block(n)? - x.dim(1);
    blocked(n, x.pad(&[Dim::ZERO; 4], &[Dim::ZERO, missing, Dim::ZERO, Dim::ZERO], 0.0))
}

fn reorder_output<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let y = plain(n, 0)?.narrow(1, 0, n.required_int("channels")?);
    Ok(if n.flag("channels_last", false) { window::channels_last(y) } else { y })
}

fn conv<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (stored, block) = (n.input(1)?, block(n)?);
    // A filter for fewer channels than a block is depthwise, or reads a plain image.
    let is_shallow = stored.dim(1).at_most(&(&block - 1));
    let depth = if is_shallow { Dim::ONE } else { block.clone() };
    let (outer, inner) = (stored.dim(0).floor_div(&block), stored.dim(1).floor_div(&depth));
    let split = stored.reshape(&[outer, inner, stored.dim(2), stored.dim(3), depth, block]);
    let weights = split.transpose(&[0, 5, 1, 4, 2, 3]).reshape(&stored.shape());
    let x = if is_shallow && n.int("group", 1) == 1 { n.input(0)? } else { plain(n, 0)? };
    let mut y = window::with_bias(n, window::conv(n, x, weights)?)?;
    if n.optional(3)?.is_some() {
        y = y + plain(n, 3)?;
    }
    blocked(n, fused::activate_conv(n, y)?)
}

fn upsample<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let &[1, 1, down, across] = n.required("scales", Call::ints)? else {
        return Err(netkiln_graph::invalid!("it can scale only a height and a width").into());
    };
    ensure!(down > 0 && across > 0, "its scales must be positive");
    let modes =
        [("nearest", Interpolation::Nearest(Rounding::Floor)), ("linear", Interpolation::Linear)];
    let mappings = [
        ("asymmetric", Coordinates::Asymmetric),
        ("half_pixel", Coordinates::HalfPixel),
        ("align_corners", Coordinates::AlignCorners),
    ];
    let (mode, mapping) =
        (n.choice("mode", &modes)?, n.choice("coordinate_transformation_mode", &mappings)?);
    let stretch = |x: Expr<'b>, (axis, scale): (usize, i64)| {
        let ratio = n.builder.scalar(DType::F32, scale as f64);
        compose::resize_axis(x, axis, &(x.dim(axis) * scale), ratio, mapping, mode)
    };
    blocked(n, [(2, down), (3, across)].into_iter().fold(plain(n, 0)?, stretch))
}
