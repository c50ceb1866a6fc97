//! How a product takes its [`Shortcut`]: whether its shape allows that, and in which blocks.

use netkiln_graph::Dim;
use netkiln_plan::affine::{is, typical, typical_count, upper};

use super::sparse::Sparse;
use super::strassen::Strassen;
use crate::cost::{Tiles, planned_rows};
use crate::kernel::{Contraction, RightLayout};
use crate::shortcut::{self, MAX_BLOCK_ROWS, RECTIFIED_DENSITY, Recursion, Shortcut};

/// The rows that share one reading of the weights into the first cache, when zeros are skipped.
const SPARSE_ROWS: std::ops::RangeInclusive<usize> = 38..=96;

pub enum Route {
    Sparse(Sparse),
    Strassen(Strassen),
}

/// A shortcut that a product's shape allows, before its rows are cut into blocks.
pub struct Allowed {
    /// `None` skips zeros.
    recursion: Option<Recursion>,
    /// The rows that a block should have.
    pub wanted_rows: usize,
    /// Those to plan for along the row axis.
    pub planned_rows: usize,
    all_rows: usize,
    columns: usize,
    depth: usize,
    strip: usize,
}

impl Allowed {
    /// For a product over `[lines.., row, column]`.
    pub fn of(product: &Contraction, shape: &[Dim], tiles: Tiles) -> Option<Allowed> {
        let ([lines @ .., rows, columns], &RightLayout::Strips(strip)) = (shape, &product.layout)
        else {
            return None;
        };
        let (shortcut, (run, stride)) = (product.shortcut?, product.depth.last()?);
        let extent = |axis: &(Dim, Dim)| axis.0.as_usize().filter(|&extent| extent > 0);
        let depth = product.depth.iter().map(extent).product::<Option<usize>>()?;
        if !is(stride, 1) || !upper(run).is_multiple_of(product.micro_kernel.group) {
            return None;
        }
        // Rows that have no bound are planned to fill a block. A call with few goes the plain way.
        let planned_rows = match shortcut {
            Shortcut::Strassen { .. } if rows.is_unbounded() => typical(rows).max(MAX_BLOCK_ROWS),
            _ => planned_rows(rows),
        };
        let (all_rows, columns) =
            (typical_count(lines).saturating_mul(planned_rows), columns.as_usize()?);
        let recursion = match shortcut {
            Shortcut::Sparse => None,
            Shortcut::Strassen { is_pinned } => {
                let sizes = [all_rows, columns, depth];
                Some(shortcut::recursion((tiles, product.vectors), sizes, is_pinned)?)
            }
        };
        // A product of a single block still gets two, so that it can be shared evenly.
        let sparse_rows = (all_rows / 3 * 2).clamp(*SPARSE_ROWS.start(), *SPARSE_ROWS.end());
        let wanted_rows = recursion.map_or(sparse_rows, |recursion| recursion.rows);
        Some(Allowed { recursion, wanted_rows, planned_rows, all_rows, columns, depth, strip })
    }

    /// For blocks of at most `rows`, of which `line_rows` are in one line. Also gives the cycles
    /// that it is expected to save.
    pub fn route(
        self,
        (product, tiles): (&Contraction, Tiles),
        [rows, line_rows]: [usize; 2],
    ) -> (Route, f64) {
        let Allowed { columns, depth, strip, .. } = self;
        if let Some(recursion) = self.recursion {
            let strassen = Strassen::new(recursion, (tiles, product.vectors), [rows, strip, depth]);
            return (Route::Strassen(strassen), recursion.saved);
        }
        let (machine, run) = (tiles.machine, upper(&product.depth[product.depth.len() - 1].0));
        let plain = tiles.cycles([line_rows, columns, 1], product.vectors) / line_rows as f64;
        let sizes = [columns, strip, run];
        let max_density = shortcut::break_even_density(machine, sizes, plain).clamp(0.0, 1.0);
        let saved = plain - shortcut::sparse_cycles(machine, sizes, RECTIFIED_DENSITY);
        let sparse = Sparse { strip, rows, run, runs: depth / run, max_density };
        (Route::Sparse(sparse), saved * self.all_rows as f64 * depth as f64)
    }
}

impl Route {
    /// The columns that it computes together.
    pub fn width(&self) -> usize {
        match self {
            Route::Sparse(sparse) => sparse.strip,
            Route::Strassen(strassen) => strassen.width(),
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        match self {
            Route::Sparse(sparse) => sparse.scratch_bytes(),
            Route::Strassen(strassen) => strassen.scratch_bytes,
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Route::Sparse(sparse) => format!("skipping zeros in strips of {}", sparse.strip),
            Route::Strassen(strassen) => match strassen.recursion.levels {
                1 => "by one level of Strassen".to_owned(),
                _ => "by two levels of Strassen".to_owned(),
            },
        }
    }
}
