//! Ops that move data. Most only change how formulas are indexed.

use netkiln_graph::{Binary, Compare, DType, Dim, Fault, Model, Node, Tensor, Value};

use super::elementwise::size_formula;
use super::{Lazy, Planner, unfused};
use crate::affine::{Affine, count, dim, typical_count};
use crate::buffer::View;
use crate::error::Result;
use crate::formula::{Formula, Place, Term};
use crate::kernel::{Kernel, Work};
use crate::step::Action;

/// The longest formula that is computed again for each element gathered from it.
const GATHERED_TERMS: usize = 6;

/// Each input of a concatenation, with its part of `whole`.
pub(super) fn concat_parts(
    model: &Model,
    node: &Node,
    axis: usize,
    whole: &View,
) -> Vec<(Value, View)> {
    let mut start = vec![dim(0); whole.at.strides.len()];
    let part = |&input: &Value| {
        let shape = &model.type_of(input).shape;
        let part = whole.with(whole.at.window(&start, shape));
        start[axis] = &start[axis] + &shape[axis];
        (input, part)
    };
    node.inputs.iter().map(part).collect()
}

/// The boxes of `whole`, which has `shape`, that lie around the box of `inner` at `before`.
fn border(whole: &View, shape: &[Dim], before: &[Dim], inner: &[Dim]) -> Vec<(Vec<Dim>, View)> {
    let (mut start, mut size) = (vec![dim(0); shape.len()], shape.to_vec());
    let mut boxes = Vec::new();
    for axis in 0..shape.len() {
        let end = &before[axis] + &inner[axis];
        for side in [(dim(0), before[axis].clone()), (end.clone(), &shape[axis] - &end)] {
            (start[axis], size[axis]) = side;
            if size.iter().all(|extent| extent.upper_bound() > 0) {
                boxes.push((size.clone(), whole.with(whole.at.window(&start, &size))));
            }
        }
        (start[axis], size[axis]) = (before[axis].clone(), inner[axis].clone());
    }
    boxes
}

/// Constant `indices` as a function of their coordinates, if they are a linear one within
/// `0..limit`. Frames of a signal and relative positions are, and need no table.
fn as_linear(indices: &Tensor, limit: i64) -> Option<Affine> {
    let indices = Some(indices.without_broadcast()).filter(|indices| !indices.is_empty())?;
    let (shape, mut at) = (indices.shape(), vec![0; indices.shape().len()]);
    let index = |at: &[usize]| Some(indices.get(at).as_i64()).filter(|x| (0..limit).contains(x));
    let first = index(&at)?;
    let stride = |axis: usize| {
        let next = (0..shape.len()).map(|other| usize::from(other == axis && shape[axis] > 1));
        Some(index(&Vec::from_iter(next))? - first)
    };
    let strides: Vec<i64> = (0..shape.len()).map(stride).collect::<Option<_>>()?;
    loop {
        let steps = at.iter().zip(&strides).map(|(&at, &stride)| at as i128 * i128::from(stride));
        if i128::from(index(&at)? - first) != steps.sum() {
            return None;
        }
        let Some(axis) = (0..at.len()).rfind(|&axis| at[axis] + 1 < shape[axis]) else { break };
        at[axis] += 1;
        at[axis + 1..].fill(0);
    }
    Some(Affine { offset: dim(first), strides: strides.into_iter().map(dim).collect() })
}

impl Planner<'_> {
    pub(super) fn reshape(&mut self, input: Value, shape: &[Dim]) -> Result<Lazy> {
        let from = self.shape(input);
        let lazy = self.stored_if(input, unfused::LAYOUT, |lazy| {
            lazy.formula.reshape(&from, shape).is_none()
        })?;
        Ok(match lazy.formula.reshape(&from, shape) {
            Some(formula) => Lazy { shape: shape.to_vec(), formula, ..lazy },
            None => {
                let dense = self.copy(input, unfused::LAYOUT)?;
                self.lazy(shape, Formula::load(dense.with(Affine::dense(shape))))
            }
        })
    }

    pub(super) fn reindex(
        &mut self,
        node: &Node,
        change: impl Fn(&Affine) -> Affine,
    ) -> Result<Lazy> {
        let lazy = self.plain(node.inputs[0])?;
        Ok(Lazy { shape: self.shape(node.outputs[0]), formula: lazy.formula.moved(change), ..lazy })
    }

    pub(super) fn broadcast(&mut self, node: &Node) -> Result<Lazy> {
        Ok(Lazy {
            shape: self.shape(node.outputs[0]),
            ..self.stored_if(node.inputs[0], unfused::BROADCAST, |_| true)?
        })
    }

    pub(super) fn concat(&mut self, node: &Node, axis: usize) -> Result<Lazy> {
        let whole = self.destination_or_new(node.outputs[0])?;
        concat_parts(self.model, node, axis, &whole)
            .iter()
            .try_for_each(|(input, part)| self.put(*input, part))?;
        Ok(self.lazy(&self.shape(node.outputs[0]), Formula::load(whole)))
    }

    pub(super) fn pad(&mut self, node: &Node, before: &[Dim]) -> Result<Lazy> {
        let (whole, shape) =
            (self.destination_or_new(node.outputs[0])?, self.shape(node.outputs[0]));
        let fill = self.stored_if(node.inputs[1], unfused::BROADCAST, |_| true)?.formula;
        self.surround(node.inputs[0], (&whole, &shape), before, &fill)?;
        Ok(self.lazy(&shape, Formula::load(whole)))
    }

    /// Puts `value` into `whole` at `before`, and `fill`, a formula of no coordinates, all around
    /// it.
    pub(super) fn surround(
        &mut self,
        value: Value,
        (whole, shape): (&View, &[Dim]),
        before: &[Dim],
        fill: &Formula,
    ) -> Result<()> {
        let inner = self.shape(value);
        self.put(value, &whole.with(whole.at.window(before, &inner)))?;
        let boxes = border(whole, shape, before, &inner);
        match *fill.root_term() {
            Term::Constant(value) if !boxes.is_empty() => self.push(Action::Fill { value, boxes }),
            _ => {
                let fill = fill.moved(|at| at.compose(&[], shape.len()));
                boxes
                    .into_iter()
                    .for_each(|(size, view)| self.run(Kernel::map(size, fill.stored(view))));
            }
        }
        Ok(())
    }

    /// `indices` as a formula that fails the call where one is outside `0..limit`.
    pub(super) fn checked_indices(&mut self, indices: Value, limit: &Dim) -> Result<Formula> {
        let formula = self.stored_if(indices, unfused::INDICES, |_| true)?.formula;
        let inside =
            |index: netkiln_graph::Scalar| (0..limit.lower_bound()).contains(&index.as_i64());
        if self
            .tensors
            .get(&indices)
            .is_some_and(|tensor| tensor.without_broadcast().scalars().all(inside))
        {
            return Ok(formula);
        }
        // A bad index is replaced by zero, which must itself exist.
        if limit.lower_bound() < 1 {
            let wanted = size_formula(&count(&self.shape(indices)).minimum(&dim(1)));
            let holds = |x: &[usize]| Term::Compare(Compare::Le, x[0], x[1]);
            self.check(
                Formula::combine(&[&wanted, &size_formula(limit)], DType::Bool, holds),
                Fault::Index,
            );
        }
        let site = self.site();
        Ok(Formula::combine(&[&formula], DType::I64, |x| Term::InRange {
            index: x[0],
            limit: limit.clone(),
            site,
        }))
    }

    pub(super) fn gather(&mut self, node: &Node, axis: usize) -> Result<Lazy> {
        let (shape, index_rank) = (self.shape(node.outputs[0]), self.shape(node.inputs[1]).len());
        let data = self.stored_if(node.inputs[0], unfused::GATHERED, |data| {
            let again = data.formula.terms.len() > GATHERED_TERMS
                && typical_count(&shape) > typical_count(&data.shape);
            again
                || data.anchor.is_some()
                || data.formula.terms.len() > super::elementwise::MAX_TERMS
        })?;
        let limit = data.shape[axis].lower_bound();
        if let Some(index) = self.tensors.get(&node.inputs[1]).and_then(|x| as_linear(x, limit)) {
            let mut coordinates = Affine::axes(&shape);
            let index = index.compose(&coordinates[axis..axis + index_rank], shape.len());
            coordinates.splice(axis..axis + index_rank, [index]);
            let formula = data.formula.moved(|at| at.compose(&coordinates, shape.len()));
            return Ok(Lazy {
                shape,
                formula,
                anchor: None,
                origin: data.origin.merged(&node.origin),
            });
        }
        let counts_along =
            data.formula.has(|term| matches!(term, Term::Position(at) if at.varies(axis)));
        let data = if counts_along {
            self.copy(node.inputs[0], unfused::GATHERED)
                .map(|view| self.lazy(&data.shape, Formula::load(view)))?
        } else {
            data
        };

        let mut coordinates = Affine::axes(&shape);
        let of_indices: Vec<Affine> = coordinates
            .splice(axis..axis + index_rank, [Affine::constant(dim(0), shape.len())])
            .collect();
        let indices = self.checked_indices(node.inputs[1], &data.shape[axis])?;
        let mut formula = indices.moved(|at| at.compose(&of_indices, shape.len()));
        let index = formula.root;
        formula.include_with(&data.formula, |_, term| match term {
            Term::Position(at) => Term::Position(at.compose(&coordinates, shape.len())),
            Term::Load(Place { view, mut indirect }) => {
                indirect.push((index, view.at.strides[axis].clone()));
                Term::Load(Place {
                    view: view.with(view.at.compose(&coordinates, shape.len())),
                    indirect,
                })
            }
            other => other,
        });
        Ok(Lazy { shape, formula, anchor: None, origin: data.origin.merged(&node.origin) })
    }

    pub(super) fn scatter(&mut self, node: &Node, combine: Option<Binary>) -> Result<Lazy> {
        let (whole, shape) =
            (self.destination_or_new(node.outputs[0])?, self.shape(node.outputs[0]));
        let updates = self.plain(node.inputs[2])?;
        let rank = updates.shape.len();
        let indices = self.checked_indices(node.inputs[1], &shape[0])?;
        self.put(node.inputs[0], &whole)?;

        let mut store = indices.moved(|at| at.compose(&[Affine::axis(&updates.shape, 0)], rank));
        let mut view = whole.clone();
        let indirect = vec![(store.root, std::mem::replace(&mut view.at.strides[0], dim(0)))];
        let place = Place { view, indirect };
        let mut value = store.include(&updates.formula);
        if let Some(kind) = combine {
            let present = store.push(Term::Load(place.clone()), whole.dtype);
            value = store.push(Term::Binary(kind, present, value), whole.dtype);
        }
        store.push(Term::Store(place, value), whole.dtype);
        self.run(Kernel { shape: updates.shape, work: Work::Scatter, store });
        Ok(self.lazy(&shape, Formula::load(whole)))
    }
}
