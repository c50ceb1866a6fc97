//! The custom operators of MediaPipe.

use netkiln_graph::compose::{self, OddPadding};
use netkiln_graph::{DType, Dim, Expr, Reduction, Window, ensure};

use super::network::transposed;
use super::{Call, Row, custom};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Row] = &[
    custom("Convolution2DTransposeBias", deconvolve),
    custom("MaxPoolingWithArgmax2D", pool_with_positions),
    custom("MaxUnpooling2D", unpool),
];

/// MediaPipe's options are a C struct of integers, which begins with the padding.
const SAME_PADDING: usize = 1;

/// A pool's activation follows the padding, the two strides and the two sizes.
const POOL_ACTIVATION: usize = 5;

fn fields<const COUNT: usize>(n: &Call) -> Result<[usize; COUNT]> {
    let words = n.operator.custom_options.as_chunks::<4>().0.first_chunk::<COUNT>();
    let fields = words
        .map(|words| words.map(|word| u32::from_le_bytes(word) as usize))
        .filter(|fields| !fields.contains(&0));
    fields.ok_or_else(|| Error::Malformed("its options are incomplete".to_owned()))
}

fn deconvolve<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let ([padding, across, down], x, w) =
        (fields(n)?, n.real(0)?, n.real(1)?.transpose(&[1, 2, 3, 0]));
    ensure!(x.rank() == 4 && w.rank() == 4, "it needs an image and its filters");
    let (mut window, mut shape) =
        (Window { strides: vec![down, across], ..Window::unit(2) }, x.shape());
    for axis in 0..2 {
        let spread = x.dim(axis + 1) * window.strides[axis] as i64;
        shape[axis + 1] = if padding == SAME_PADDING {
            spread
        } else {
            spread + w.dim(axis) - window.strides[axis] as i64
        };
    }
    if padding == SAME_PADDING {
        window.pad_same(&shape[1..3], &w.shape()[..2], OddPadding::After);
    }
    Ok(vec![transposed(x, w, window, &shape)? + n.real(2)?])
}

/// The rows and columns of windows that neither overlap nor leave gaps.
fn tiling(n: &Call) -> Result<[Dim; 2]> {
    let activation = n.operator.custom_options.as_chunks::<4>().0.get(POOL_ACTIVATION);
    if activation.is_some_and(|word| *word != [0; 4]) {
        return Err(Error::Unsupported("its fused activation".to_owned()));
    }
    match fields(n)? {
        [_, across, down, width, height] if (across, down) == (width, height) => {
            Ok([height.into(), width.into()])
        }
        _ => Err(Error::Unsupported("a window whose size is not its stride".to_owned())),
    }
}

/// Each maximum, and its position in its window. Positions are floats, a tenth above the whole
/// number.
fn pool_with_positions<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, [height, width]) = (n.real(0)?, tiling(n)?);
    let (rows, columns) = (x.dim(1).floor_div(&height), x.dim(2).floor_div(&width));
    let split = x.reshape(&[
        x.dim(0),
        rows.clone(),
        height.clone(),
        columns.clone(),
        width.clone(),
        x.dim(3),
    ]);
    let windows = split.transpose(&[0, 1, 3, 2, 4, 5]).reshape(&[
        x.dim(0),
        rows,
        columns,
        height * width,
        x.dim(3),
    ]);
    let positions = compose::arg_extreme(windows, Reduction::Max, 3, false).cast(DType::F32) + 0.1;
    Ok(vec![windows.reduce(Reduction::Max, &[3]).squeeze(&[3]), positions.squeeze(&[3])])
}

fn unpool<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, [height, width]) = (n.real(0)?, tiling(n)?);
    let within = n.builder.iota(&height * &width).cast(DType::F32).reshape(&[
        height.clone(),
        Dim::ONE,
        width.clone(),
        Dim::ONE,
    ]);
    let spread =
        n.real(1)?.floor().unsqueeze(&[2, 4]).equal(within).select(x.unsqueeze(&[2, 4]), 0.0);
    Ok(vec![spread.reshape(&[x.dim(0), x.dim(1) * height, x.dim(2) * width, x.dim(3)])])
}
