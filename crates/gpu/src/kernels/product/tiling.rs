//! Cuts a product into the tiles of workgroups, by one schedule for few rows and one for many.

use netkiln_graph::{DType, Dim, Reduction};
use netkiln_plan::Formula;
use netkiln_plan::affine::typical;
use netkiln_runtime::gpu::{MAX_INVOCATIONS, Need};

use super::operands::Matrices;
use super::tile::Problem;
use crate::kernels::scheduler::{Dispatch, ENOUGH_GROUPS, Refusal, Scheduler, expected};
use crate::shader::constants_text;

/// Up to this many rows each read the weights for themselves.
const FEW_ROWS: i64 = 4;

impl Matrices {
    fn groups(&self, rows: usize, columns: usize) -> Dim {
        self.count(&self.batches)
            * self.count(&self.rows).ceil_div(&rows.into())
            * self.count(&[self.column]).ceil_div(&columns.into())
    }
}

impl Scheduler<'_> {
    /// Where the number of rows varies, each call runs the schedule that suits it.
    pub(super) fn multiply(
        &mut self,
        matrices: &Matrices,
        store: &Formula,
    ) -> Result<Vec<Dispatch>, Refusal> {
        let (rows, mut dispatches) = (matrices.count(&matrices.rows), Vec::new());
        if rows.lower_bound() <= FEW_ROWS {
            dispatches.push(self.by_rows(matrices, store)?.only_if(&rows, (0, FEW_ROWS)));
        }
        if rows.upper_bound() > FEW_ROWS {
            let tiled = self.by_tiles(matrices, store)?.into_iter();
            dispatches
                .extend(tiled.map(|dispatch| dispatch.only_if(&rows, (FEW_ROWS + 1, i64::MAX))));
        }
        Ok(dispatches)
    }

    fn by_rows(&self, matrices: &Matrices, store: &Formula) -> Result<Dispatch, Refusal> {
        let (span, depths) = matrices.span();
        let spans = expected(&matrices.depth()).div_ceil(depths);
        let columns = if matrices.groups(1, 32).typical() < ENOUGH_GROUPS as i64 { 16 } else { 32 };
        let slices =
            (spans * depths / 8).min(spans).next_power_of_two().min(4 * MAX_INVOCATIONS / columns);
        let columns = columns.max(4 * 32 / slices);
        let mut writer = self.writer();
        matrices.declare(&mut writer, store);
        writer.constants(&[
            ("TILE_ROWS", 1),
            ("TILE_COLUMNS", columns),
            ("PARTS", 1),
            ("GRAIN", 1),
        ]);
        writer.constants(&[("SLICES", slices), ("SPAN", depths)]);
        writer.declare(&span);
        let body = concat!(include_str!("tile.wgsl"), include_str!("row.wgsl")).to_owned();
        let schedule =
            format!("{columns} columns of a row, in {slices} slices{}", matrices.coding());
        self.dispatch(
            writer,
            vec![(Need::Nothing, body)],
            (matrices.groups(1, columns), spans / slices),
            schedule,
        )
    }

    fn by_tiles(&mut self, matrices: &Matrices, store: &Formula) -> Result<Vec<Dispatch>, Refusal> {
        let is_cooperative = self.options.multiplies_halves && matrices.dtype == DType::F32;
        let [batches, rows, columns] = [&matrices.batches[..], &matrices.rows, &[matrices.column]]
            .map(|axes| expected(&matrices.count(axes)));
        let depth = typical(&matrices.depth());
        let (tile, parts) = Problem { batches, rows, columns, depth, is_cooperative }.schedule();
        let (rows, columns, mut writer) = (tile.rows, tile.columns, self.writer());
        let whole = (&matrices.space[..=matrices.column], store);
        let split = (parts > 1)
            .then(|| self.in_parts(whole, parts, (Reduction::Sum, matrices.dtype)))
            .transpose()?;
        matrices.declare(&mut writer, split.as_ref().map_or(store, |split| &split.0));
        let grain = tile.step.max(tile.matrix_step.filter(|_| is_cooperative).unwrap_or(0));
        writer.constants(&[("TILE_ROWS", rows), ("TILE_COLUMNS", columns)]);
        writer.constants(&[("PARTS", parts), ("GRAIN", grain)]);
        writer.declare(include_str!("tile.wgsl"));

        let cooperative = |(need, side): (Need, usize)| {
            let constants =
                constants_text(&tile.matrix_constants(side).filter(|_| is_cooperative)?);
            let types = [("Lefts", "f16, A"), ("Rights", "f16, B"), ("Sums", "f32, C")]
                .map(|(name, of)| format!("alias {name} = coop_mat{side}x{side}<{of}>;\n"));
            Some((need, constants + &types.concat() + include_str!("matrices.wgsl")))
        };
        let sides = [(Need::Matrices16, 16), (Need::Matrices8, 8)].into_iter();
        let plain = constants_text(&tile.constants()) + include_str!("registers.wgsl");
        let bodies = sides.filter_map(cooperative).chain([(Need::Nothing, plain)]).collect();
        let by = if is_cooperative { ", by cooperative matrices where there are any" } else { "" };
        let schedule = format!("tiles of {rows}×{columns}{}{by}", matrices.coding());
        let extent = (matrices.groups(rows, columns) * parts, depth / parts / 4);
        let tiled = self.dispatch(writer, bodies, extent, schedule)?;
        Ok([tiled].into_iter().chain(split.map(|split| split.1)).collect())
    }
}
