//! A product that slides along one axis, by a [`Scheme`] with fewer multiplications.

use netkiln_graph::{DType, Dim};
use netkiln_plan::affine::{dim, permuted};
use netkiln_plan::{
    Affine, Buffer, Combination, Constant, Formula, Piece, Result, Source, Term, View,
};

use super::Selector;
use super::product::Product;
use crate::bilinear::Scheme;
use crate::cost::{Convolution, Line};
use crate::kernel::{Kernel, LineTransform, Work};
use crate::layout::Sliding;

/// The rows of a block of tiles: some register tiles of any height.
const BLOCK_ROWS: usize = 24;

/// The tiles of a block, where each also reads `further` tiles after it.
///
/// A block transforms those for itself, and so needs nothing of the next. That lets the three
/// kernels run block by block.
fn block_length(tiles: &Dim, further: usize, dilation: usize) -> usize {
    if further == 0 {
        return 1;
    }
    let limit = (BLOCK_ROWS / dilation.min(2)).max(4 * further);
    tiles.as_usize().filter(|&all| all > 0).map_or(limit, |all| all.div_ceil(all.div_ceil(limit)))
}

/// `filters`, which are `[rows, taps, inputs, outputs]`, transformed to
/// `[point, row, group, phase, inputs, outputs]`.
fn transformed_filters(
    filters: Constant,
    (line, sizes): (Line, &Convolution),
    (scheme, groups, tile): (Scheme, usize, usize),
) -> Source {
    let (matrix, &Convolution { inputs, outputs, .. }) = (scheme.weights(), sizes);
    let row = groups * line.stride * inputs * outputs;
    let plane = line.rows.taps * row;
    let [whole] = &filters.pieces.expect("filters are packed")[..] else {
        unreachable!("filters are one piece")
    };
    let shape = [line.rows.taps, 1, inputs, outputs].map(Dim::from).to_vec();
    let mut to = Affine::dense(&shape);
    to.strides[0] = row.into();
    let piece = |tap: usize| {
        let (place, phase) = (tap / line.stride, tap % line.stride);
        let group = (place / tile).min(groups - 1);
        let start = [0, tap, 0, 0].map(Dim::from);
        let offset =
            (place - group * tile) * plane + (group * line.stride + phase) * inputs * outputs;
        Piece {
            from: whole.from.window(&start, &shape),
            to: to.clone().shifted(&offset.into()),
            shape: shape.clone(),
        }
    };
    let planes = Constant {
        source: filters.source,
        pieces: Some((0..line.taps).map(piece).collect()),
        elements: matrix[0].len() * plane,
    };
    Source::Combined(Box::new(Combination::new(planes, &matrix)))
}

impl Selector<'_> {
    /// Three kernels: the inputs' transform, a product for each point, and the results' transform.
    ///
    /// Their axes are `[lines.., block, tile, phase, channel]`. A tile's pixels are a dilation or a
    /// stride apart, and the phase is where it begins within that. A dilation's phases are further
    /// rows of the product, and a stride's are further depth.
    pub(super) fn line(
        &mut self,
        (sliding, line): (Sliding, Line),
        (filters, sizes): (Constant, &Convolution),
        tile: usize,
        (shape, store): (&[Dim], &Formula),
    ) -> Result<()> {
        let (scheme, groups) = line.scheme(tile).expect("only tiles that have one are chosen");
        let Line { taps, stride, dilation, rows } = line;
        let Sliding { axis, input, pitch } = sliding;
        let (length, points) = (&shape[axis], Dim::from(scheme.points()));
        let [inputs, outputs] = [sizes.inputs, sizes.outputs].map(Dim::from);
        let tiles = length.ceil_div(&(tile * dilation).into());
        let block = block_length(&tiles, groups - 1, dilation);
        let over = |within: usize, phases: usize| {
            [&shape[..axis], &[tiles.ceil_div(&block.into()), within.into(), phases.into()]]
                .concat()
        };
        let (mut spread, collected) =
            (over(block + groups - 1, stride * dilation), over(block, dilation));
        let (rank, down) = (spread.len(), axis.checked_sub(1).filter(|_| rows.taps > 1));
        if let Some(down) = down {
            spread[down] =
                ((&shape[down] - 1) * rows.stride + rows.taps) * shape[down].minimum(&dim(1));
        }
        let (transformed, in_pitch) =
            self.allocate_points(DType::F32, &spread, &points, &inputs)?;
        let (products, out_pitch) =
            self.allocate_points(DType::F32, &collected, &points, &outputs)?;
        let without_points =
            |view: &View| view.with(view.at.permute(&Vec::from_iter((0..rank).chain([rank + 1]))));
        let result = Formula::leaf(Term::Result, DType::F32);
        // The first pixel of a tile whose pixels are `step` apart.
        let first_pixel = |axes: &[Affine], step: usize| {
            let number = axes[axis].times(&block.into()).plus(&axes[axis + 1]);
            number.times(&(tile * step).into()).plus(&axes[axis + 2])
        };
        let room = |last: Dim, first: &Affine| first.times(&dim(-1)).shifted(&last);
        let is_whole = length.exact_div(&(block * tile * dilation).into()).is_some();

        let own = [&spread[..], std::slice::from_ref(&inputs)].concat();
        let (axes, step) = (Affine::axes(&own), stride * dilation);
        let first = first_pixel(&axes, step);
        let corners = input.at.compose(&axes[..axis], own.len());
        let last = (length - 1) * stride + (taps - 1) * dilation;
        let transform = LineTransform {
            input: input.with(corners.plus(&first.times(&pitch.into())).plus(&axes[rank])),
            scheme,
            point_pitch: in_pitch,
            pixel_pitch: pitch,
            step,
            room: Some(room(last, &first)),
        };
        let to = result.stored(without_points(&transformed));
        self.run(Kernel { shape: own, work: Work::LineInput(transform.clone()), store: to });

        let depth = [rows.taps.into(), groups.into(), stride.into(), inputs];
        let space = [&collected[..], &[points.clone(), outputs.clone()], &depth].concat();
        let axes = Affine::axes(&space);
        let [point, column, row, group, phase, channel] = std::array::from_fn(|at| rank + at);
        let mut read = permuted(&axes, &Vec::from_iter((0..=point).chain([channel])));
        read[axis + 1] = read[axis + 1].plus(&axes[group]);
        read[axis + 2] = read[axis + 2].plus(&axes[phase]);
        if let Some(down) = down {
            read[down] = read[down].times(&rows.stride.into()).plus(&axes[row]);
        }
        let left = transformed.with(transformed.at.compose(&read, space.len()));
        let order = [point, row, group, phase, channel, column];
        let at = Affine::dense(&permuted(&space, &order));
        let source = transformed_filters(filters, (line, sizes), (scheme, groups, tile));
        let right = View {
            buffer: self.buffers.add(Buffer::Weights(source)),
            dtype: DType::F32,
            at: at.compose(&permuted(&axes, &order), space.len()),
        };
        self.multiply(
            Product { space, rank: rank + 2, left, right },
            result.stored(products.clone()),
        )?;

        let own = [&collected[..], std::slice::from_ref(&outputs)].concat();
        let axes = Affine::axes(&[&own[..], &[tile.into()]].concat());
        let mut coordinates = vec![Affine::constant(dim(0), axes.len()); shape.len()];
        coordinates[..axis].clone_from_slice(&axes[..axis]);
        coordinates[axis] =
            first_pixel(&axes, dilation).plus(&axes[rank + 1].times(&dilation.into()));
        coordinates[shape.len() - 1] = axes[rank].clone();
        let transform = LineTransform {
            input: without_points(&products),
            point_pitch: out_pitch,
            step: dilation,
            room: (!is_whole)
                .then(|| room(length - 1, &first_pixel(&Affine::axes(&own), dilation))),
            ..transform
        };
        let store = store.moved(|at| at.compose(&coordinates, axes.len()));
        self.run(Kernel { shape: own, work: Work::LineOutput(transform), store });
        Ok(())
    }
}
