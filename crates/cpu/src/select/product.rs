//! Sums of products: the choice of micro-kernel and tile, or else of a reduction.

use std::cmp::Reverse;

use netkiln_graph::{Binary, DType, Dim, Reduction};
use netkiln_plan::affine::{is, permuted, typical, typical_count, upper};
use netkiln_plan::{
    Affine, AxisReduction, AxisReductionKind, CHEAPEST, Decision, Formula, PINNED, Result, View,
    Way,
};

use super::Selector;
use super::pack::Strips;
use crate::byte_pairs;
use crate::cost::{Tiles, planned_rows};
use crate::kernel::{Contraction, Kernel, RightLayout, Work};
use crate::micro_kernel::{Form, MicroKernel};
use crate::pin::{self, Choice};

/// With fewer columns than this, vectors run along the depth instead.
const MIN_COLUMNS: usize = 4;

/// With at most this many rows, packing a computed operand would cost more than it saves.
const FEW_ROWS: usize = 8;

/// The rows that skipping zeros is judged for, where builds for other shapes share the weights.
const SHARED_ROWS: usize = 96;

/// Both operands are over `space`: the result's axes, of which the last holds the columns, and then
/// the depth.
pub(super) struct Product {
    pub space: Vec<Dim>,
    /// How many axes the result has.
    pub rank: usize,
    pub left: View,
    pub right: View,
}

/// A way to take a product in register tiles, and the cycles that it takes.
#[derive(Clone, Copy)]
struct Tiling {
    micro_kernel: &'static MicroKernel,
    vectors: usize,
    cycles: f64,
}

fn cheapest(ways: impl IntoIterator<Item = Tiling>) -> Option<Tiling> {
    ways.into_iter().min_by(|a, b| a.cycles.total_cmp(&b.cycles))
}

impl Product {
    fn depth(&self) -> &[Dim] {
        &self.space[self.rank..]
    }

    /// Orders the depth as the left operand lies in memory, without axes of extent one, but with at
    /// least one.
    fn order_depth(&mut self) {
        let mut depth: Vec<usize> =
            (self.rank..self.space.len()).filter(|&axis| !is(&self.space[axis], 1)).collect();
        depth.sort_by_key(|&axis| Reverse(self.left.at.strides[axis].typical()));
        // Axes that both operands walk evenly become one, so that a group may lie across them.
        depth.reverse();
        depth.dedup_by(|&mut outer, &mut inner| {
            let extent = &self.space[inner];
            let joins =
                [&self.left, &self.right].iter().all(|x| x.at.runs_on(outer, inner, extent));
            if joins {
                self.space[inner] = extent * &self.space[outer];
            }
            joins
        });
        depth.reverse();
        let depth = if depth.is_empty() { vec![self.rank] } else { depth };
        let order: Vec<usize> = (0..self.rank).chain(depth).collect();
        self.space = permuted(&self.space, &order);
        self.left.at = self.left.at.permute(&order);
        self.right.at = self.right.at.permute(&order);
    }

    /// Whether the innermost axis of depth is made of whole groups.
    fn has_whole_groups(&self, group: usize) -> bool {
        self.space[self.space.len() - 1].exact_div(&group.into()).is_some()
    }

    /// The depth as `(extent, left stride)`, with axes joined where the left operand runs on and no
    /// group of `group` steps would lie across the joint.
    fn runs(&self, group: usize) -> Vec<(Dim, Dim)> {
        let mut runs: Vec<(Dim, Dim)> = Vec::new();
        for (extent, stride) in self.depth().iter().zip(&self.left.at.strides[self.rank..]) {
            match runs.last_mut() {
                Some(run) if self.has_whole_groups(group) && run.1 == stride * extent => {
                    *run = (&run.0 * extent, stride.clone());
                }
                _ => runs.push((extent.clone(), stride.clone())),
            }
        }
        runs
    }

    fn of_result(&self, view: &View) -> View {
        view.with(Affine {
            offset: view.at.offset.clone(),
            strides: view.at.strides[..self.rank].to_vec(),
        })
    }

    /// With the right operand as it lies.
    fn kernel(&self, micro_kernel: &'static MicroKernel, vectors: usize, store: Formula) -> Kernel {
        let (left, right) = (self.of_result(&self.left), self.of_result(&self.right));
        let layout = RightLayout::Rows(self.right.at.strides[self.space.len() - 1].clone());
        let contraction = Contraction {
            left,
            depth: self.runs(micro_kernel.group),
            right,
            layout,
            micro_kernel,
            vectors,
            shortcut: None,
            lists: None,
        };
        Kernel {
            shape: self.space[..self.rank].to_vec(),
            work: Work::Contraction(contraction),
            store,
        }
    }
}

impl Selector<'_> {
    /// Adds the kernels that compute `product` through `store`.
    pub(super) fn multiply(&mut self, mut product: Product, store: Formula) -> Result<()> {
        product.order_depth();
        let (column, last) = (product.rank - 1, product.space.len() - 1);
        let (batches, rows): (Vec<usize>, Vec<usize>) =
            (0..column).partition(|&axis| product.right.at.varies(axis));
        let (rows, columns) =
            (typical_count(&permuted(&product.space, &rows)), upper(&product.space[column]));
        let all_rows = (0..column).filter(|axis| !batches.contains(axis));
        let planned =
            all_rows.map(|axis| planned_rows(&product.space[axis])).fold(1, usize::saturating_mul);
        if columns >= MIN_COLUMNS {
            self.narrow([&mut product.left, &mut product.right], &product.space, planned)?;
        }
        let is_weights = self.buffers.weights(&product.right).is_some();
        let dense_along = [column, last].map(|axis| is(&product.right.at.strides[axis], 1));
        let micro_kernels = self.micro_kernels(&product);
        if micro_kernels.is_empty()
            || columns < MIN_COLUMNS
            || (!is_weights && rows <= 2 && dense_along[1])
        {
            return self.multiply_by_axis_reduction(product, store);
        }

        let group = micro_kernels[0].group;
        // A run's last group may read past its end, where elements must exist and be multiplied by
        // zero.
        let is_readable = product.has_whole_groups(group) || self.has_slack(&product.left);
        if group > 1 && !(is_readable && is(&product.left.at.strides[last], 1)) {
            let order = Vec::from_iter(
                (0..=last).filter(|&axis| axis == last || product.left.at.varies(axis)),
            );
            product.left = self.pack_dense(&product.left, &product.space, &order)?;
        }

        let pinned = pin::choices(&self.options.pins, self.origin).find_map(|choice| {
            if let Choice::Panel(vectors) = choice { Some(vectors) } else { None }
        });
        let mut arranged = product.kernel(micro_kernels[0], 1, store.clone());
        let batch_axes = arranged.arrange_contraction();
        let run = Some(planned_rows(&arranged.shape[arranged.shape.len() - 2]))
            .filter(|_| !self.options.shares_weights);
        let layouts = self.layouts;
        let sparse_strip = match &arranged.work {
            Work::Contraction(contraction) if is_weights && pinned.is_none() => {
                self.sparse_strip(contraction, [run.map_or(SHARED_ROWS, |_| planned), columns])
            }
            _ => None,
        };
        let strip = self.buffers.weights(&product.right).map(|weights| {
            pinned.map_or_else(
                || sparse_strip.unwrap_or_else(|| layouts.strip(weights, columns, run, group)),
                |vectors| vectors * layouts.lanes,
            )
        });
        let Tiling { micro_kernel, vectors, .. } =
            self.tiling(&product, (&arranged, batch_axes), &micro_kernels, (strip, pinned));
        let mut kernel = product.kernel(micro_kernel, vectors, store);
        let stays =
            !is_weights && group == 1 && rows <= FEW_ROWS && last == product.rank && dense_along[0];
        if let (Work::Contraction(contraction), false) = (&mut kernel.work, stays) {
            let (width, steps) = (
                strip.unwrap_or(vectors * self.machine.lanes),
                Vec::from_iter(product.rank..=last),
            );
            let layout =
                Strips { batches: &batches, column, width, steps: &steps, grouped: last, group };
            contraction.right =
                product.of_result(&self.pack_strips(&product.right, &product.space, &layout)?);
            contraction.layout = RightLayout::Strips(width);
            contraction.lists =
                (micro_kernel.form == Form::Listed).then(|| self.lists(contraction));
        }
        self.allow_shortcut(&mut kernel, sparse_strip.is_some());
        self.run(kernel);
        Ok(())
    }

    /// Those that can take `product`. All have the same group.
    fn micro_kernels(&self, product: &Product) -> Vec<&'static MicroKernel> {
        let weights = self.buffers.weights(&product.right);
        let suits = |row: &&MicroKernel| match row.form {
            Form::Matrices => {
                let run =
                    product.runs(row.group).pop().map(|run| run.0.ceil_div(&row.group.into()));
                run.is_some_and(|groups| groups.exact_div(&2.into()).is_some())
                    && (weights.is_some() || product.has_whole_groups(row.group))
            }
            Form::Listed => {
                let is_fixed = |extent: &Dim| extent.as_usize().is_some_and(|extent| extent > 0);
                weights.is_some()
                    && product.space[product.rank - 1..].iter().all(is_fixed)
                    && typical_count(product.depth()) <= byte_pairs::MAX_DEPTH
            }
            Form::Across => product.has_whole_groups(row.group),
            // What a run of floats reads past its end may be NaN.
            _ if row.left.is_float() && row.group > 1 => product.has_whole_groups(row.group),
            // Only a constant's last group is filled up with zeros.
            _ => weights.is_some() || product.has_whole_groups(row.group),
        };
        let mut rows: Vec<_> =
            MicroKernel::matching(self.machine, product.left.dtype, product.right.dtype)
                .filter(suits)
                .collect();
        let agreed = weights.and_then(|weights| self.layouts.group(weights));
        let groups = || rows.iter().map(|row| row.group);
        let across = rows.iter().find(|row| row.form == Form::Across).map(|row| row.group);
        let group = across.or(groups().find(|&group| Some(group) == agreed)).or(groups().min());
        rows.retain(|row| Some(row.group) == group);
        rows
    }

    /// The cheapest tile that can read strips of a given width, if there is one, or else the pinned
    /// tile.
    fn tiling(
        &mut self,
        product: &Product,
        (arranged, batch_axes): (&Kernel, usize),
        micro_kernels: &[&'static MicroKernel],
        (strip, pinned): (Option<usize>, Option<usize>),
    ) -> Tiling {
        let [outer @ .., rows, columns] = &arranged.shape[..] else {
            unreachable!("a product has rows and columns")
        };
        let (batches, all_rows) = (
            typical_count(&outer[..batch_axes]),
            typical_count(&outer[batch_axes..]).saturating_mul(planned_rows(rows)),
        );
        let tiling = |micro_kernel, vectors| {
            let tiles = Tiles { machine: self.machine, micro_kernel };
            let [columns, depth] = [typical(columns), typical_count(product.depth())];
            let (each, widening) = (
                tiles.cycles([planned_rows(rows), columns, depth], vectors)
                    * strip.map_or(1.0, |strip| tiles.slowdown(vectors, columns, strip)),
                tiles.widening_cycles([all_rows, columns, depth]),
            );
            Tiling {
                micro_kernel,
                vectors,
                cycles: each * typical_count(outer) as f64 + widening * batches as f64,
            }
        };
        let widths =
            |micro_kernel| Tiles { machine: self.machine, micro_kernel }.widths(columns, strip);
        let best = |row| {
            let ways = pinned.map_or_else(|| widths(row), |vectors| vec![vectors]);
            cheapest(ways.into_iter().map(|vectors| tiling(row, vectors)))
                .expect("one vector always fits")
        };
        let chosen =
            cheapest(micro_kernels.iter().copied().map(best)).expect("there is a micro-kernel");
        if self.options.explain {
            let mut record = |subject, ways: Vec<Tiling>, name: fn(&Tiling) -> String, why| {
                let ways =
                    ways.iter().map(|way| Way { name: name(way), cycles: way.cycles }).collect();
                let origin = self.origin.clone();
                self.decisions.push(Decision::Choice {
                    origin,
                    subject,
                    ways,
                    chosen: name(&chosen),
                    why,
                });
            };
            let mut all = widths(chosen.micro_kernel);
            all.extend(pinned.filter(|pinned| !all.contains(pinned)));
            let panels =
                all.into_iter().map(|vectors| tiling(chosen.micro_kernel, vectors)).collect();
            record(
                "panel",
                panels,
                |way| format!("panel{}", way.vectors),
                pinned.map_or(CHEAPEST, |_| PINNED),
            );
            if micro_kernels.len() > 1 {
                let ways = micro_kernels.iter().copied().map(best).collect();
                record("micro-kernel", ways, |way| way.micro_kernel.name.to_owned(), CHEAPEST);
            }
        }
        chosen
    }

    /// The way for every type and shape: a sum over a formula.
    fn multiply_by_axis_reduction(
        &mut self,
        Product { space, rank, left, mut right }: Product,
        store: Formula,
    ) -> Result<()> {
        if self.buffers.weights(&right).is_some() {
            // Weights are laid out to be dense along the axis that the other operand is.
            let mut order: Vec<usize> =
                (0..space.len()).filter(|&axis| right.at.varies(axis)).collect();
            order.sort_by_key(|&axis| (is(&left.at.strides[axis], 1), axis >= rank));
            right = self.pack_dense(&right, &space, &order)?;
        }
        let sums =
            if left.dtype.is_integer() && left.dtype.size() < 4 { DType::I32 } else { left.dtype };
        let input =
            Formula::load(left).cast(sums).binary(Binary::Mul, &Formula::load(right).cast(sums));
        let store = store.moved(|at| at.compose(&Affine::axes(&space)[..rank], space.len()));
        let axis_reduction = AxisReduction {
            kind: AxisReductionKind::Reduce(Reduction::Sum),
            input,
            axes: space.len() - rank,
        };
        self.run(Kernel { shape: space, work: Work::AxisReduction(axis_reduction), store });
        Ok(())
    }
}
