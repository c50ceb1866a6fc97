//! Cuts a product into the tiles of workgroups, by one schedule for few rows and one for many.

use netkiln_graph::{DType, Dim, Reduction};
use netkiln_plan::Formula;
use netkiln_plan::affine::typical;
use netkiln_runtime::gpu::{MAX_INVOCATIONS, Need};

use super::operands::Matrices;
use crate::kernels::scheduler::{Dispatch, ENOUGH_GROUPS, Refusal, Scheduler, expected};
use crate::shader::constants_text;

/// Up to this many rows each read the weights for themselves.
const FEW_ROWS: i64 = 4;

/// A workgroup's rows and columns, and an invocation's rows.
const TILES: [[usize; 3]; 7] =
    [[128, 64, 8], [64, 64, 8], [32, 64, 4], [64, 32, 4], [32, 32, 4], [64, 16, 4], [16, 64, 4]];

/// The multiply-adds that take as long as bringing one element into shared memory.
const LOAD_COST: usize = 24;

/// No part of a depth is shorter.
const LEAST_PART: usize = 256;

impl Matrices {
    fn groups(&self, rows: usize, columns: usize) -> Dim {
        self.count(&self.batches)
            * self.count(&self.rows).ceil_div(&rows.into())
            * self.count(&[self.column]).ceil_div(&columns.into())
    }

    fn expected_groups(&self, rows: usize, columns: usize) -> usize {
        let [batches, all_rows, all_columns] =
            [&self.batches[..], &self.rows, &[self.column]].map(|axes| expected(&self.count(axes)));
        batches
            .saturating_mul(all_rows.div_ceil(rows))
            .saturating_mul(all_columns.div_ceil(columns))
    }

    /// Too few tiles to fill a GPU share out the depth as well.
    fn parts(&self, rows: usize, columns: usize) -> usize {
        let wanted = 2 * ENOUGH_GROUPS / self.expected_groups(rows, columns);
        wanted.min(typical(&self.depth()) / LEAST_PART).max(1)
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
        writer.constants(&[("TILE_ROWS", 1), ("TILE_COLUMNS", columns), ("PARTS", 1)]);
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
        let time = |&[rows, columns, _]: &[usize; 3]| {
            let parts = matrices.parts(rows, columns);
            let groups =
                matrices.expected_groups(rows, columns).saturating_mul(parts).max(ENOUGH_GROUPS);
            // Each part's results are also written and read again.
            let depth =
                expected(&matrices.depth()) / parts + if parts > 1 { 2 * LOAD_COST } else { 0 };
            (groups as u128) * (depth * (rows * columns + LOAD_COST * (rows + columns))) as u128
        };
        let suits = |tile: &[usize; 3]| {
            !is_cooperative || tile[..2].iter().all(|side| [32, 64].contains(side))
        };
        let [rows, columns, own_rows] =
            TILES.into_iter().filter(suits).min_by_key(time).unwrap_or(TILES[1]);
        let (parts, mut writer) = (matrices.parts(rows, columns), self.writer());
        let whole = (&matrices.space[..=matrices.column], store);
        let split = (parts > 1)
            .then(|| self.in_parts(whole, parts, (Reduction::Sum, matrices.dtype)))
            .transpose()?;
        matrices.declare(&mut writer, split.as_ref().map_or(store, |split| &split.0));
        writer.constants(&[("TILE_ROWS", rows), ("TILE_COLUMNS", columns), ("PARTS", parts)]);
        writer.declare(include_str!("tile.wgsl"));

        let cooperative = |(need, side): (Need, usize)| {
            let counts = [
                ("SIDE", side),
                ("MATRICES_DOWN", rows / 2 / side),
                ("MATRICES_ACROSS", columns / 2 / side),
            ];
            let types = [("Lefts", "f16, A"), ("Rights", "f16, B"), ("Sums", "f32, C")]
                .map(|(name, of)| format!("alias {name} = coop_mat{side}x{side}<{of}>;\n"));
            (need, constants_text(&counts) + &types.concat() + include_str!("matrices.wgsl"))
        };
        let sides =
            [(Need::Matrices16, 16), (Need::Matrices8, 8)].into_iter().filter(|_| is_cooperative);
        let invocations = rows / own_rows * columns / 4;
        let loads = [
            ("OWN_ROWS", own_rows),
            ("LEFT_LOADS", 4 * rows / invocations),
            ("RIGHT_LOADS", 4 * columns / invocations),
        ];
        let plain = (Need::Nothing, constants_text(&loads) + include_str!("registers.wgsl"));
        let by = if is_cooperative { ", by cooperative matrices where there are any" } else { "" };
        let schedule = format!("tiles of {rows}×{columns}{}{by}", matrices.coding());
        let extent =
            (matrices.groups(rows, columns) * parts, typical(&matrices.depth()) / parts / 4);
        let tiled = self.dispatch(
            writer,
            sides.map(cooperative).chain([plain]).collect(),
            extent,
            schedule,
        )?;
        Ok([tiled].into_iter().chain(split.map(|split| split.1)).collect())
    }
}
