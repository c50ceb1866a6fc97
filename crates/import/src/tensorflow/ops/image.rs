//! Resizing and cropping images.

use netkiln_graph::compose::{self, Interpolation, SampleTap, resize_axis_in_steps};
use netkiln_graph::{DType, Dim, Expr, ensure};

use super::{Call, Operator, one, unsupported};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("CropAndResize", crop_and_resize),
    one("ResizeBicubic", |n| resize(n, Kernel::Cubic)),
    one("ResizeBilinear", |n| resize(n, Kernel::Linear)),
    one("ResizeNearestNeighbor", |n| resize(n, Kernel::Nearest)),
];

/// TensorFlow reads its cubic's weights from a table with this many steps between two pixels.
const CUBIC_STEPS: f64 = 1024.0;

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Nearest,
    Linear,
    Cubic,
}

fn image_size(n: &Call, index: usize) -> Result<Vec<Dim>> {
    let size = n.sizes(index, "size", 1)?;
    ensure!(
        size.len() == 2 && size.iter().all(|extent| extent.upper_bound() > 0),
        "its size cannot be {size:?}"
    );
    Ok(size)
}

fn resize<'b>(n: &Call<'_, 'b>, kernel: Kernel) -> Result<Expr<'b>> {
    let (aligned, centred) = (n.flag("align_corners", false), n.flag("half_pixel_centers", false));
    let (coordinates, rounding) =
        compose::flagged_coordinates(aligned, centred, kernel == Kernel::Nearest)?;
    let mut x =
        if kernel == Kernel::Nearest { n.ranked(0, 4)? } else { n.ranked(0, 4)?.cast(DType::F32) };
    for (axis, extent) in (1..).zip(&image_size(n, 1)?) {
        x = match kernel {
            Kernel::Nearest => {
                resize_axis_in_steps(x, axis, extent, coordinates, Interpolation::Nearest(rounding))
            }
            Kernel::Linear => {
                resize_axis_in_steps(x, axis, extent, coordinates, Interpolation::Linear)
            }
            Kernel::Cubic => {
                let at = (compose::stepped_positions(x, axis, extent, coordinates) * CUBIC_STEPS)
                    .round()
                    / CUBIC_STEPS;
                let cubic = Interpolation::Cubic {
                    a: if centred { -0.5 } else { -0.75 },
                    exclude_outside: centred,
                };
                compose::interpolate_axis(x, axis, at, cubic)
            }
        };
    }
    Ok(x)
}

fn crop_and_resize<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, boxes, size) = (n.ranked(0, 4)?.cast(DType::F32), n.ranked(1, 2)?, image_size(n, 3)?);
    let (mut taps, mut inside) = (Vec::new(), n.builder.scalar(DType::Bool, 1.0));
    for (axis, extent) in size.iter().enumerate() {
        let [start, end] = [axis, axis + 2].map(|corner| boxes.at(1, corner).along(0, 3));
        let (last, steps) = (x.like(&(x.dim(axis + 1) - 1)), x.like(&(extent - 1)));
        let index = n.builder.iota(extent).cast(DType::F32).along(axis + 1, 3);
        let spread = start * last + index * ((end - start) * last / steps);
        let at = steps.greater(0.0).select(spread, (start + end) * 0.5 * last);
        inside = inside & at.greater_equal(0.0) & at.less_equal(last);
        taps.push(match n.text("method", "bilinear") {
            "bilinear" => SampleTap::linear(at),
            "nearest" => vec![SampleTap {
                at: (at + 0.5).floor(),
                weight: at.like(1.0).broadcast_to(&at.shape()),
            }],
            other => return Err(unsupported("method", other)),
        });
    }
    let pixels = compose::weighted_pixels(x, n.input(2)?.cast(DType::I64).along(0, 3), &taps);
    let sum = pixels.into_iter().fold(x.like(0.0), |sum, pixel| sum + pixel);
    Ok(inside.unsqueeze(&[3]).select(sum, n.float("extrapolation_value", 0.0)))
}
