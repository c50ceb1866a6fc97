//! Operators that read images at computed positions.

use netkiln_graph::compose::{SampleTap, mirrored, scan, weighted_pixels};
use netkiln_graph::{
    Binary, DType, Dim, Error as GraphError, Expr, Fault, Reduction, ensure, invalid,
};

use super::taps::{tap_coordinates, trailing_extents};
use super::window::{channels_first, channels_last, forward_window, kernel_of};
use super::{Call, Operator, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("AffineGrid", 20, affine_grid),
    one("DeformConv", 19, deformable_conv),
    one("GridSample", 16, grid_sample),
    one("MaxRoiPool", 1, max_region_pool),
    one("RoiAlign", 10, |n| align_regions(n, 0.0)),
    one("RoiAlign", 16, |n| {
        align_regions(n, n.choice("coordinate_transformation_mode", PIXEL_OFFSETS)?)
    }),
];

const PIXEL_OFFSETS: &[(&str, f64)] = &[("half_pixel", 0.5), ("output_half_pixel", 0.0)];

/// The number of pixels in a sample is exponential in this.
const MAX_SPATIAL_RANK: usize = 4;

/// The most samples along each axis of one bin of a region.
const MAX_SAMPLES: i64 = 1024;

fn join<'b>(terms: &[Expr<'b>], op: Binary) -> Expr<'b> {
    terms[1..].iter().fold(terms[0], |total, &term| total.binary(op, term))
}

fn spatial_extents(x: Expr) -> Result<Vec<Dim>> {
    ensure!(
        (3..=MAX_SPATIAL_RANK + 2).contains(&x.rank()),
        "it takes 1 to {MAX_SPATIAL_RANK} spatial axes"
    );
    Ok(trailing_extents(x))
}

fn affine_grid<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (theta, size) = (n.input(0)?.widen(), n.shape(1)?);
    ensure!(matches!(size.len(), 4 | 5), "its size must have four or five entries");
    let rank = size.len() - 2;
    let column = |index: usize| theta.at(2, index).unsqueeze(&(1..=rank).collect::<Vec<_>>());
    let mut grid = column(rank);
    for (axis, extent) in size[2..].iter().enumerate() {
        let twice = n.builder.iota(extent).cast(theta.dtype()) * 2.0;
        let is_aligned = n.flag("align_corners", false);
        let at = if is_aligned {
            twice / &(extent - 1).maximum(&Dim::ONE)
        } else {
            (twice + 1.0) / extent
        };
        grid = grid + (at - 1.0).along(axis + 1, rank + 2) * column(rank - 1 - axis);
    }
    Ok(grid.cast(n.input(0)?.dtype()))
}

#[derive(Clone, Copy)]
enum Beyond {
    Zeros,
    Edge,
    Mirror,
}

fn grid_sample<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, grid, is_aligned) = (n.input(0)?, n.input(1)?.widen(), n.flag("align_corners", false));
    let width = n.choice(
        "mode",
        &[("linear", 2), ("bilinear", 2), ("nearest", 1), ("cubic", 4), ("bicubic", 4)],
    )?;
    let borders =
        [("zeros", Beyond::Zeros), ("border", Beyond::Edge), ("reflection", Beyond::Mirror)];
    let (beyond, extents) = (n.choice("padding_mode", &borders)?, spatial_extents(x)?);
    let last = extents.len() + 1;
    ensure!(grid.rank() == x.rank(), "{} is not a grid over {}", grid.ty(), x.ty());
    let grid = grid.with_extent(0, &x.dim(0)).with_extent(last, &extents.len().into());
    let taps_along = |(axis, extent): (usize, &Dim)| {
        let unit = (grid.at(last, extents.len() - 1 - axis) + 1.0) * 0.5;
        let at = if is_aligned { unit * &(extent - 1) } else { unit * extent - 0.5 };
        let taps = match width {
            1 => vec![SampleTap { at: at.round(), weight: at.like(1.0) }],
            2 => SampleTap::linear(at),
            _ => SampleTap::cubic(at, -0.75),
        };
        let bordered = |tap: SampleTap<'b>| match beyond {
            Beyond::Zeros => tap.inside(extent),
            Beyond::Edge => tap,
            Beyond::Mirror => SampleTap { at: mirrored(tap.at, extent, !is_aligned), ..tap },
        };
        taps.into_iter().map(bordered).collect()
    };
    let taps: Vec<_> = extents.iter().enumerate().map(taps_along).collect();
    let pixels = channels_last(if x.dtype().is_float() { x.widen() } else { x.cast(DType::F64) });
    let terms = weighted_pixels(pixels, n.builder.iota(x.dim(0)).along(0, last), &taps);
    Ok(channels_first(join(&terms, Binary::Add)).cast(x.dtype()))
}

fn align_regions<'b>(n: &Call<'_, 'b>, offset: f64) -> Result<Expr<'b>> {
    let (b, x, ratio) = (n.builder, n.input(0)?.widen(), n.count("sampling_ratio", 0)?);
    let (boxes, images) =
        (n.input(1)?.widen() * n.float("spatial_scale", 1.0) - offset, n.input(2)?.along(0, 3));
    let op = n.choice("mode", &[("avg", Binary::Add), ("max", Binary::Max)])?;
    let bins = [n.count("output_height", 1)?, n.count("output_width", 1)?];
    let starts = [1, 0].map(|column| boxes.at(1, column).along(0, 3));
    let sizes = [0, 1].map(|axis| {
        let size = boxes.at(1, 3 - axis).along(0, 3) - starts[axis];
        (if offset == 0.0 { size.max(1.0) } else { size }) / bins[axis] as f64
    });
    let counts =
        sizes.map(|size| if ratio > 0 { size.like(ratio as f64) } else { size.ceil().max(0.0) });
    let limit = counts.map(|count| {
        count.flatten().reduce(Reduction::Max, &[0]).reshape(&[]).cast(DType::I64).max(1)
    });
    b.assert(
        limit[0].max(limit[1]).less_equal(MAX_SAMPLES),
        Fault::Bound,
        "a region needs too many samples",
    );

    // Each iteration takes one sample of every bin, for the regions that need that many.
    let zeros = b.full(x.dtype(), &[boxes.dim(0), bins[0].into(), bins[1].into(), x.dim(1)], 0.0);
    let results = b.while_loop(b.scalar(DType::Bool, 1.0), &[b.dim(0), zeros], |carried| {
        let (index, total) = (carried[0], carried[1]);
        let steps = [index / limit[1], index % limit[1]].map(|step| step.cast(x.dtype()));
        let taps = [0, 1].map(|axis| {
            let (extent, bin) =
                (x.dim(axis + 2), b.iota(bins[axis]).cast(x.dtype()).along(axis + 1, 3));
            let at = starts[axis]
                + bin * sizes[axis]
                + (steps[axis] + 0.5) * sizes[axis] / counts[axis].max(1.0);
            let is_near = at.greater_equal(-1.0) & at.less_equal(&extent);
            let near =
                |tap: SampleTap<'b>| SampleTap { weight: is_near.select(tap.weight, 0.0), ..tap };
            SampleTap::linear(at.clamp(0.0, &(&extent - 1))).into_iter().map(near).collect()
        });
        let sample = join(&weighted_pixels(channels_last(x), images, &taps), op);
        let is_needed =
            (steps[0].less(counts[0]) & steps[1].less(counts[1])).with_rank(3).unsqueeze(&[3]);
        let next = is_needed.select(index.equal(0).select(sample, total.binary(op, sample)), total);
        Ok::<_, GraphError>(vec![(index + 1).less(limit[0] * limit[1]), index + 1, next])
    })?;
    let y = if op == Binary::Add {
        results[1] / (counts[0] * counts[1]).max(1.0).along(0, 4)
    } else {
        results[1]
    };
    Ok(channels_first(y).cast(n.input(0)?.dtype()))
}

fn max_region_pool<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (b, x, regions, scale) =
        (n.builder, n.input(0)?, n.input(1)?.widen(), n.float("spatial_scale", 1.0));
    let bins: [i64; 2] = n
        .required("pooled_shape", Call::ints)?
        .try_into()
        .map_err(|_| invalid!("it pools two axes"))?;
    let pooled = scan(b, &regions.dim(0), &[], |index, _| {
        let region = regions.gather(0, index);
        let corner = |column: usize| (region.at(0, column) * scale + 0.5).floor();
        let mut y = x.gather(0, region.at(0, 0).cast(DType::I64));
        for axis in [1, 2] {
            let (start, count) = (corner(3 - axis), bins[axis - 1]);
            let size = (corner(5 - axis) - start + 1.0).max(1.0) / count;
            let bin = b.iota(count).cast(start.dtype()).along(axis, 4);
            let at = b.iota(y.dim(axis)).cast(start.dtype()).along(axis + 1, 4) - start;
            let inside =
                at.greater_equal((bin * size).floor()) & at.less(((bin + 1.0) * size).ceil());
            let values = inside.select(y.unsqueeze(&[axis]), f64::NEG_INFINITY);
            y = values.reduce(Reduction::Max, &[axis + 1]).squeeze(&[axis + 1]);
        }
        Ok::<_, GraphError>(vec![y.not_equal(f64::NEG_INFINITY).select(y, 0.0)])
    })?;
    Ok(pooled[0])
}

fn deformable_conv<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, weights, offsets) = (n.input(0)?.widen(), n.input(1)?.widen(), n.input(2)?.widen());
    let (groups, offset_groups) =
        (Dim::from(n.count("group", 1)?), Dim::from(n.count("offset_group", 1)?));
    let (extents, kernel, outputs) =
        (spatial_extents(x)?, kernel_of(n, weights)?, trailing_extents(offsets));
    ensure!(outputs.len() == extents.len(), "its offsets must have its input's rank");
    let regular = tap_coordinates(n.builder, &forward_window(n, x, &kernel)?, &kernel, &outputs);
    let (images, taps, places) =
        (x.dim(0) * &offset_groups, Dim::product(&kernel), Dim::product(&outputs));
    let offsets =
        offsets.reshape(&[images.clone(), taps.clone(), extents.len().into(), places.clone()]);
    let taps_along = |axis: usize| {
        let at = offsets.at(2, axis) + regular[axis].cast(x.dtype());
        SampleTap::linear(at).into_iter().map(|tap| tap.inside(&extents[axis])).collect()
    };
    let pixels =
        x.reshape(&[&[images.clone(), x.dim(1).floor_div(&offset_groups)], &extents[..]].concat());
    let image = n.builder.iota(&images).along(0, 3);
    let terms = weighted_pixels(
        channels_last(pixels),
        image,
        &(0..extents.len()).map(taps_along).collect::<Vec<_>>(),
    );
    let mut columns = channels_first(join(&terms, Binary::Add));
    if let Some(mask) = n.optional(4)? {
        columns = columns * mask.widen().reshape(&[images, Dim::ONE, taps.clone(), places.clone()]);
    }
    let depth = weights.dim(1) * taps;
    let filters =
        weights.reshape(&[groups.clone(), weights.dim(0).floor_div(&groups), depth.clone()]);
    let y = filters.matmul(columns.reshape(&[x.dim(0), groups, depth, places]));
    let y = y.reshape(&[vec![x.dim(0), weights.dim(0)], outputs].concat());
    Ok(n.optional(3)?
        .map_or(y, |bias| y + bias.widen().along(1, y.rank()))
        .cast(n.input(0)?.dtype()))
}
