//! Sums of products, whatever op they came from: the choice of schedule, and the packing of the right operand.

use std::cmp::Reverse;

use netkiln_graph::{Binary, DType, Dim, Node, Reduction, Value};

use super::sweep::sweep_kernel;
use super::{Lazy, Planner};
use crate::Result;
use crate::cost::Tiles;
use crate::decision::{CHEAPEST, Decision, PINNED, Way};
use crate::pin::{self, Choice};
use crate::plan::affine::{count, dim, is, most, most_count, permuted};
use crate::plan::{Affine, Buffer, Contraction, Formula, Kernel, SweepKind, View, Work};
use crate::weights::{Piece, Source};

/// With fewer columns than this, vectors run along the depth instead.
const FEWEST_COLUMNS: usize = 4;

/// With at most this many rows, packing a computed operand would cost more than it saves.
const FEW_ROWS: usize = 8;

/// Both operands are over `space`: the result's axes, of which the last holds the columns, and then the depth.
#[derive(Clone)]
pub(super) struct Product {
    pub space: Vec<Dim>,
    /// How many axes the result has.
    pub rank: usize,
    pub left: View,
    pub right: Formula,
}

/// A box of a packed operand: each coordinate of the operand in terms of the box's own, and where that element goes.
pub(super) struct Part {
    pub shape: Vec<Dim>,
    pub coordinates: Vec<Affine>,
    pub to: Affine,
}

impl Product {
    fn right_varies(&self, axis: usize) -> bool {
        self.right.affines().any(|at| at.varies(axis))
    }

    fn depth(&self) -> &[Dim] {
        &self.space[self.rank..]
    }

    /// Orders the depth as the left operand lies in memory, without axes of extent one, but with at least one.
    fn order_depth(&mut self) {
        let mut depth: Vec<usize> = (self.rank..self.space.len()).filter(|&axis| !is(&self.space[axis], 1)).collect();
        depth.sort_by_key(|&axis| Reverse(self.left.at.strides[axis].upper_bound()));
        let depth = if depth.is_empty() { vec![self.rank] } else { depth };
        let order: Vec<usize> = (0..self.rank).chain(depth).collect();
        self.space = permuted(&self.space, &order);
        self.left.at = self.left.at.permute(&order);
        self.right = self.right.moved(|at| at.permute(&order));
    }

    /// The depth as `(extent, left stride)`, with axes joined where the left operand runs on and no group of
    /// `group` steps would lie across the joint.
    fn runs(&self, group: usize) -> Vec<(Dim, Dim)> {
        let mut runs: Vec<(Dim, Dim)> = Vec::new();
        for (extent, stride) in self.depth().iter().zip(&self.left.at.strides[self.rank..]) {
            let whole_groups = self.space[self.space.len() - 1].exact_div(&group.into()).is_some();
            match runs.last_mut() {
                Some(run) if whole_groups && run.1 == stride * extent => *run = (&run.0 * extent, stride.clone()),
                _ => runs.push((extent.clone(), stride.clone())),
            }
        }
        runs
    }
}

impl Planner<'_> {
    pub(super) fn matmul(&mut self, node: &Node) -> Result<Lazy> {
        let output = node.outputs[0];
        let shape = self.shape(output);
        let rank = shape.len();
        let right = self.right_operand(node.inputs[1], rank - 2)?;
        let space = [&shape[..], &self.shape(node.inputs[0])[rank - 1..]].concat();
        let axes = Affine::axes(&space);
        let over = |at: &Affine, last: [usize; 2]| {
            at.compose(&[&axes[..rank - 2], &permuted(&axes, &last)].concat(), rank + 1)
        };
        let left = self.view(node.inputs[0])?;
        let left = left.with(over(&left.at, [rank - 2, rank]));
        let product = Product { space, rank, left, right: right.moved(|at| over(at, [rank, rank - 1])) };
        Ok(self.anchored(output, shape, Box::new(move |planner, store| planner.multiply(product.clone(), store))))
    }

    /// A constant as it lies in the model, or else a formula to pack from. Packing keeps batch axes broadcast.
    pub(super) fn right_operand(&mut self, value: Value, batch_axes: usize) -> Result<Formula> {
        match self.tensors.get(&value).or(self.narrow.get(&value)).filter(|x| !x.is_inflated(batch_axes)).cloned() {
            Some(tensor) => Ok(Formula::load(self.unpacked(&tensor))),
            None => Ok(Formula::load(self.view(value)?)),
        }
    }

    /// Adds the steps that compute `product` through `store`.
    pub(super) fn multiply(&mut self, mut product: Product, store: Formula) -> Result<()> {
        product.order_depth();
        let Product { ref space, rank, ref left, ref right } = product;
        let (column, last) = (rank - 1, space.len() - 1);
        let constant = self.as_constant(right).is_some();
        let rows = (0..column).filter(|&axis| !product.right_varies(axis)).map(|axis| most(&space[axis]));
        let rows = rows.fold(1, usize::saturating_mul);
        let dense_along = |axis: usize| right.affines().all(|at| is(&at.strides[axis], 1));
        // A run's last group may read past its end, where elements must exist and be multiplied by zero.
        let in_workspace = matches!(self.plan.buffers[left.buffer.0], Buffer::Workspace { .. });
        let group = Contraction::group_of(left.dtype);
        let groups_fit = space[last].exact_div(&group.into()).is_some() || (constant && in_workspace);
        let tiled = match left.dtype {
            DType::F32 => true,
            DType::I8 if !self.machine.has(netkiln_kernel::Features::DOTPROD) => false,
            DType::I8 | DType::I16 => is(&left.at.strides[last], 1) && groups_fit,
            _ => false,
        };
        if !tiled || most(&space[column]) < FEWEST_COLUMNS || (!constant && rows <= 2 && dense_along(last)) {
            return self.multiply_by_sweep(product, store);
        }

        let integer = !left.dtype.is_float();
        let of_result = |at: &Affine| Affine { offset: at.offset.clone(), strides: at.strides[..rank].to_vec() };
        let source = right.as_view().expect("the right operand is in memory");
        let mut contraction = Contraction {
            left: left.with(of_result(&left.at)),
            depth: product.runs(group),
            right: source.with(of_result(&source.at)),
            vectors: 1,
            right_stride: None,
        };
        let mut kernel = Kernel { shape: space[..rank].to_vec(), work: Work::Contraction(contraction.clone()), store };
        let mut arranged = kernel.clone();
        arranged.arrange_contraction();
        let tiles = Tiles { machine: self.machine, integer };
        let pinned = pin::choices(&self.options.pins, &self.origin)
            .find_map(|choice| if let Choice::Panel(vectors) = choice { Some(vectors) } else { None });
        contraction.vectors =
            pinned.unwrap_or_else(|| tiles.choose_vectors(&arranged.shape[arranged.shape.len() - 2], &space[column]));
        if self.options.explain {
            self.record_panels(&product, &arranged, tiles, contraction.vectors, pinned.is_some());
        }
        if !constant && !integer && rows <= FEW_ROWS && last == rank && dense_along(column) {
            contraction.right_stride = Some(source.at.strides[last].clone());
        } else {
            contraction.right = self.pack_panels(&product, contraction.vectors * self.machine.lanes, group)?;
        }
        kernel.work = Work::Contraction(contraction);
        self.run(kernel);
        Ok(())
    }

    fn record_panels(&mut self, product: &Product, arranged: &Kernel, tiles: Tiles, chosen: usize, is_pinned: bool) {
        let [outer @ .., rows, columns] = &arranged.shape[..] else { unreachable!("a product has rows and columns") };
        let times = most_count(outer) as f64 * most_count(product.depth()) as f64 / tiles.speed();
        let name = |vectors: usize| format!("panel{vectors}");
        let way = |vectors| Way { name: name(vectors), cycles: tiles.all(most(rows), most(columns), vectors) * times };
        let widths = tiles.widths(columns);
        let beyond = (!widths.contains(&chosen)).then_some(chosen);
        self.plan.decisions.push(Decision::Choice {
            origin: self.origin.clone(),
            subject: "panel",
            ways: widths.chain(beyond).map(way).collect(),
            chosen: name(chosen),
            why: if is_pinned { PINNED } else { CHEAPEST },
        });
    }

    /// The way for every type and shape: a sum over a formula.
    fn multiply_by_sweep(&mut self, product: Product, store: Formula) -> Result<()> {
        let Product { ref space, rank, ref left, ref right } = product;
        let mut right = right.clone();
        if self.as_constant(&right).is_some() {
            // The constant is laid out to be dense along the axis that the other operand is.
            let mut order: Vec<usize> = (0..space.len()).filter(|&axis| product.right_varies(axis)).collect();
            order.sort_by_key(|&axis| (is(&left.at.strides[axis], 1), axis >= rank));
            let shape = permuted(space, &order);
            let mut coordinates = vec![Affine::constant(dim(0), shape.len()); space.len()];
            let mut at = Affine::constant(dim(0), space.len());
            let to = Affine::dense(&shape);
            for (position, &axis) in order.iter().enumerate() {
                (coordinates[axis], at.strides[axis]) = (Affine::axis(&shape, position), to.strides[position].clone());
            }
            let elements = count(&shape);
            right = Formula::load(self.pack(&right, vec![Part { shape, coordinates, to }], &elements)?.with(at));
        }
        let sum = if matches!(left.dtype, DType::I8 | DType::I16) { DType::I32 } else { left.dtype };
        let input = Formula::load(left.clone()).cast(sum).binary(Binary::Mul, &right.cast(sum));
        let store = store.moved(|at| at.compose(&Affine::axes(space)[..rank], space.len()));
        let axes: Vec<usize> = (rank..space.len()).collect();
        self.run(sweep_kernel(space, &axes, SweepKind::Reduce(Reduction::Sum), input, store));
        Ok(())
    }

    /// Packs the right operand as `[batches.., panel, depth.., column, group]`. The last panel may be narrower.
    fn pack_panels(&mut self, product: &Product, width: usize, group: usize) -> Result<View> {
        let Product { space, rank, .. } = product;
        let (column, last) = (rank - 1, space.len() - 1);
        let batches: Vec<usize> = (0..column).filter(|&axis| product.right_varies(axis)).collect();
        let steps = [&space[*rank..last], &[space[last].ceil_div(&group.into())]].concat();
        let depth = count(&steps) * Dim::from(group);
        let whole = space[column].floor_div(&width.into());
        let whole_columns = &whole * Dim::from(width);
        let rest = &space[column] - &whole_columns;
        let rest_width = rest.as_usize().map_or(width, |rest| rest.next_multiple_of(self.machine.lanes));
        let batch_shape = permuted(space, &batches);
        let batch_size = &depth * (&whole_columns + Dim::from(rest_width));
        let batch_strides = Affine::dense(&batch_shape).times(&batch_size).strides;

        let whole_groups = space[last].floor_div(&group.into());
        let odd = &space[last] - &whole_groups * Dim::from(group);
        let mut parts = Vec::new();
        for (first_column, panels, columns, width) in
            [(dim(0), whole, width.into(), width), (whole_columns, dim(1), rest, rest_width)]
        {
            for (first_group, groups, members) in
                [(dim(0), whole_groups.clone(), group.into()), (whole_groups.clone(), dim(1), odd.clone())]
            {
                let shape = [
                    &batch_shape[..],
                    std::slice::from_ref(&panels),
                    &space[*rank..last],
                    &[groups, columns.clone(), members],
                ]
                .concat();
                let axes = Affine::axes(&shape);
                let (panel, member) = (batches.len(), shape.len() - 1);
                let mut coordinates = vec![Affine::constant(dim(0), shape.len()); space.len()];
                batches.iter().zip(&axes).for_each(|(&axis, own)| coordinates[axis] = own.clone());
                coordinates[column] = axes[panel].times(&width.into()).plus(&axes[member - 1]).shifted(&first_column);
                coordinates[*rank..last].clone_from_slice(&axes[panel + 1..member - 2]);
                coordinates[last] =
                    axes[member - 2].clone().shifted(&first_group).times(&group.into()).plus(&axes[member]);

                let within = [&steps[..], &[width.into(), group.into()]].concat();
                let strides =
                    [&batch_strides[..], &[&depth * Dim::from(width)], &Affine::dense(&within).strides].concat();
                let offset = &first_column * &depth + first_group * Dim::from(width * group);
                parts.push(Part { to: Affine { offset, strides }.compose(&axes, shape.len()), shape, coordinates });
            }
        }
        let mut at = Affine::constant(dim(0), *rank);
        batches.iter().zip(batch_strides).for_each(|(&axis, stride)| at.strides[axis] = stride);
        at.strides[column] = depth;
        Ok(self.pack(&product.right, parts, &(count(&batch_shape) * batch_size))?.with(at))
    }

    /// The source of `operand` and the place of each element in it, if it is a constant that has not been packed.
    fn as_constant<'a>(&'a self, operand: &'a Formula) -> Option<(&'a Source, &'a Affine)> {
        let view = operand.as_view()?;
        match &self.plan.buffers[view.buffer.0] {
            Buffer::Unpacked(source) => Some((source, &view.at)),
            _ => None,
        }
    }

    /// A new buffer made of `parts` of `operand`: now if that is a constant, and otherwise by steps.
    pub(super) fn pack(&mut self, operand: &Formula, mut parts: Vec<Part>, elements: &Dim) -> Result<View> {
        let dtype = operand.dtype();
        parts.retain(|part| part.shape.iter().all(|extent| extent.upper_bound() > 0));
        if let Some((source, at)) = self.as_constant(operand) {
            let piece =
                |Part { shape, coordinates, to }| Piece { from: at.compose(&coordinates, shape.len()), shape, to };
            let (source, pieces) = (source.clone(), parts.into_iter().map(piece).collect());
            let buffer = self.constant_buffer(source, Some(pieces), most_count(std::slice::from_ref(elements)));
            return Ok(View { buffer, dtype, at: Affine::constant(dim(0), 0) });
        }
        let packed = self.allocate(dtype, std::slice::from_ref(elements))?;
        for Part { shape, coordinates, to } in parts {
            let copy = operand.moved(|at| at.compose(&coordinates, shape.len())).stored(packed.with(to));
            self.run(Kernel::map(shape, copy));
        }
        Ok(packed)
    }
}
