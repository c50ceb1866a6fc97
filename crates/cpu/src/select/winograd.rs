//! A 3×3 convolution by Winograd's algorithm.

use netkiln_graph::{DType, Dim};
use netkiln_plan::affine::{dim, permuted, upper};
use netkiln_plan::{Affine, Buffer, Formula, Result, Source, Term, View};

use super::Selector;
use super::product::Product;
use crate::cost::CACHE_LINE;
use crate::kernel::{Kernel, TileTransform, Work};
use crate::layout::DenseConvolution;
use crate::winograd::filter_transform;

impl Selector<'_> {
    /// Three kernels: the inputs' transform, a product for each point of a tile, and the results'
    /// transform. `input` is the left operand of a product whose result has `shape`.
    pub(super) fn winograd(
        &mut self,
        DenseConvolution { filters, sizes, .. }: DenseConvolution,
        tile: usize,
        (shape, input): (&[Dim], &View),
        store: &Formula,
    ) -> Result<()> {
        let [inputs, outputs, points] =
            [sizes.inputs, sizes.outputs, (tile + 2).pow(2)].map(Dim::from);
        let tiles =
            [shape[0].clone(), shape[1].ceil_div(&tile.into()), shape[2].ceil_div(&tile.into())];
        let over = |last: &[&Dim]| -> Vec<Dim> {
            tiles.iter().chain(last.iter().copied()).cloned().collect()
        };
        let source = Source::Transformed(Box::new(filter_transform(filters, tile)));
        let (dtype, at) =
            (source.dtype(), Affine::dense(&[points.clone(), inputs.clone(), outputs.clone()]));
        let weights = View { buffer: self.buffers.add(Buffer::Weights(source)), dtype, at };
        let sums = if dtype.is_float() { dtype } else { DType::I32 };
        let (transformed, in_pitch) = self.allocate_points(dtype, &tiles, &points, &inputs)?;
        let (products, out_pitch) = self.allocate_points(sums, &tiles, &points, &outputs)?;
        let without_points = |view: &View| view.with(view.at.permute(&[0, 1, 2, 4]));
        let result = |dtype| Formula::leaf(Term::Result, dtype);

        // Over `[image, row, column, channel]`, where the taps have the strides of the pixels.
        let (pixels, own) = (input.at.permute(&[0, 5, 6, 7]), over(&[&inputs]));
        let corners = pixels.slice(
            &[dim(0), dim(0), dim(0), dim(0)],
            &[1, tile as i64, tile as i64, 1],
            &own,
        );
        let transform = TileTransform {
            input: input.with(corners),
            tile,
            point_pitch: in_pitch,
            pixel_pitch: [pixels.strides[1].clone(), pixels.strides[2].clone()],
            size: [shape[1].clone(), shape[2].clone()],
        };
        let work = Work::WinogradInput(transform.clone());
        self.run(Kernel {
            shape: own,
            work,
            store: result(dtype).stored(without_points(&transformed)),
        });

        let space = over(&[&points, &outputs, &inputs]);
        let axes = Affine::axes(&space);
        let read = |view: &View, order: &[usize]| {
            view.with(view.at.compose(&permuted(&axes, order), space.len()))
        };
        let (left, right) = (read(&transformed, &[0, 1, 2, 3, 5]), read(&weights, &[3, 5, 4]));
        self.multiply(
            Product { space, rank: 5, left, right },
            result(sums).stored(products.clone()),
        )?;

        let axes = Affine::axes(&over(&[&outputs, &tile.into(), &tile.into()]));
        let pixel = |axis: usize| axes[axis].times(&tile.into()).plus(&axes[axis + 3]);
        let coordinates =
            [axes[0].clone(), pixel(1), pixel(2), Affine::constant(dim(0), 6), axes[3].clone()];
        let transform =
            TileTransform { input: without_points(&products), point_pitch: out_pitch, ..transform };
        let store = store.moved(|at| at.compose(&coordinates, 6));
        self.run(Kernel { shape: over(&[&outputs]), work: Work::WinogradOutput(transform), store });
        Ok(())
    }

    /// Room for `[tiles.., point, channel]`, and the distance between points. Each has whole
    /// vectors, and an odd number of cache lines, so that a tile's points fall in different sets of
    /// the cache.
    pub(super) fn allocate_points(
        &mut self,
        dtype: DType,
        tiles: &[Dim],
        points: &Dim,
        channels: &Dim,
    ) -> Result<(View, Dim)> {
        let line = CACHE_LINE / dtype.size();
        let lines = upper(channels).next_multiple_of(self.machine.lanes).div_ceil(line);
        let pitch = Dim::from(if lines >= 8 { lines | 1 } else { lines } * line);
        Ok((self.allocate(dtype, &[tiles, &[points.clone(), pitch.clone()]].concat())?, pitch))
    }
}
