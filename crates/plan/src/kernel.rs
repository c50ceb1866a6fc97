//! A kernel: one piece of work, and the formula that takes its result to memory.

use netkiln_graph::{Dim, Reduction};

use crate::affine::{Affine, inverse, permuted};
use crate::buffer::View;
use crate::forest::Forest;
use crate::formula::{Formula, Term};
use crate::task::{Operand, Role, Task};
use crate::whole::Whole;

#[derive(Clone, Debug)]
pub struct Kernel {
    pub shape: Vec<Dim>,
    pub work: Work,
    /// Over `shape`. It ends in a store.
    pub store: Formula,
}

#[derive(Clone, Debug)]
pub enum Work {
    /// Nothing but the formula.
    Map,
    /// As `Map`, but the first axis is taken in order, since its stores may collide.
    Scatter,
    AxisReduction(AxisReduction),
    Product(Product),
    Window(Window),
    Forest(Forest),
    Whole(Whole),
}

/// A pass along some axes of the kernel's shape, for each coordinate of the others.
#[derive(Clone, Debug)]
pub struct AxisReduction {
    pub kind: AxisReductionKind,
    pub input: Formula,
    /// How many of the last axes are reduced.
    pub axes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AxisReductionKind {
    Reduce(Reduction),
    Cumulative(Reduction),
    Softmax,
    Normalize { epsilon: f32, subtract_mean: bool },
    ArgSort { descending: bool },
}

/// Sums of products: a matrix product, or a convolution of a padded input.
///
/// Both operands are over the kernel's axes and then the depth. The kernel's last axis holds the
/// columns, along which `left` is constant. Of the others, those along which `right` is constant
/// are rows, and the rest are batches.
#[derive(Clone, Debug)]
pub struct Product {
    /// The axes that are summed over.
    pub depth: Vec<Dim>,
    pub left: View,
    pub right: View,
    /// No element of `left` is further from zero.
    pub left_magnitude: u64,
}

/// Pooling or a depthwise convolution, over the axes `[image.., spatial.., channel]`.
#[derive(Clone, Debug)]
pub struct Window {
    /// At each window's first tap. Its channels are dense, and it is padded along the last spatial
    /// axis only.
    pub input: View,
    pub taps: Vec<Taps>,
    pub combine: Combine,
}

/// The window along one spatial axis.
#[derive(Clone, Debug)]
pub struct Taps {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The input coordinate of the first output's first tap.
    pub start: Dim,
    /// Of the input. Taps outside it are skipped.
    pub extent: Dim,
    /// From one input coordinate to the next, in elements.
    pub pitch: Dim,
}

#[derive(Clone, Debug)]
pub enum Combine {
    Pool(Reduction),
    /// The weights, over `[taps.., channel]`.
    Weighted(View),
}

impl Kernel {
    pub fn map(shape: Vec<Dim>, store: Formula) -> Kernel {
        Kernel { shape, work: Work::Map, store }
    }

    /// The source and the destination, if this only copies.
    pub fn as_copy(&self) -> Option<(&View, &View)> {
        match (&self.work, &self.store.terms[..]) {
            (Work::Map, [(Term::Load(from), _), (Term::Store(to, _), _)]) => {
                Some((&from.view, &to.view))
            }
            _ => None,
        }
    }

    /// Whether it never stores anything.
    pub fn is_empty(&self) -> bool {
        let kept = self.shape.len()
            - if let Work::AxisReduction(axis_reduction) = &self.work {
                axis_reduction.axes
            } else {
                0
            };
        self.shape[..kept].iter().any(|extent| extent.upper_bound() <= 0)
    }
}

/// Work that waits for the formula that stores its results.
#[derive(Clone, Debug)]
pub(crate) struct Pending {
    pub shape: Vec<Dim>,
    pub work: Work,
    /// Each coordinate of the results, in terms of `shape`.
    pub coordinates: Vec<Affine>,
}

impl Pending {
    /// Work whose own axes are those of its results.
    pub fn over(shape: Vec<Dim>, work: Work) -> Pending {
        Pending { coordinates: Affine::axes(&shape), shape, work }
    }

    /// A reduction of `input` along `axes` of `shape`. The results have the first `rank` axes of
    /// that shape.
    pub fn axis_reduction(
        shape: &[Dim],
        axes: &[usize],
        rank: usize,
        kind: AxisReductionKind,
        input: &Formula,
    ) -> Pending {
        let kept = (0..shape.len()).filter(|axis| !axes.contains(axis));
        let order: Vec<usize> = kept.chain(axes.iter().copied()).collect();
        let shape = permuted(shape, &order);
        let coordinates = permuted(&Affine::axes(&shape), &inverse(&order)[..rank]);
        let work = Work::AxisReduction(AxisReduction {
            kind,
            input: input.moved(|at| at.permute(&order)),
            axes: axes.len(),
        });
        Pending { shape, work, coordinates }
    }

    pub fn kernel(&self, store: &Formula) -> Kernel {
        let store = store.moved(|at| at.compose(&self.coordinates, self.shape.len()));
        Kernel { shape: self.shape.clone(), work: self.work.clone(), store }
    }
}

impl Task for Kernel {
    fn operands(&self) -> Vec<Operand<'_>> {
        let mut operands: Vec<Operand> = self.store.operands().collect();
        let mut add = |role, view| operands.push(Operand { role, view });
        match &self.work {
            Work::Map | Work::Scatter => {}
            Work::AxisReduction(axis_reduction) => {
                axis_reduction.input.views().for_each(|view| add(Role::Load, view))
            }
            Work::Forest(forest) => {
                forest.views().into_iter().for_each(|view| add(Role::Input, view))
            }
            Work::Whole(whole) => {
                whole.operands().into_iter().for_each(|(role, view)| add(role, view))
            }
            Work::Product(product) => {
                add(Role::Left, &product.left);
                add(Role::Right, &product.right);
            }
            Work::Window(window) => {
                add(Role::Input, &window.input);
                if let Combine::Weighted(weights) = &window.combine {
                    add(Role::Right, weights);
                }
            }
        }
        operands
    }

    fn views_mut(&mut self) -> Vec<&mut View> {
        let mut views: Vec<&mut View> = self.store.views_mut().collect();
        match &mut self.work {
            Work::Map | Work::Scatter => {}
            Work::AxisReduction(axis_reduction) => views.extend(axis_reduction.input.views_mut()),
            Work::Forest(forest) => views.extend(forest.views_mut()),
            Work::Whole(whole) => views.extend(whole.views_mut()),
            Work::Product(product) => views.extend([&mut product.left, &mut product.right]),
            Work::Window(Window { input, combine: Combine::Weighted(weights), .. }) => {
                views.extend([input, weights])
            }
            Work::Window(window) => views.push(&mut window.input),
        }
        views
    }

    fn fault(&self) -> Option<String> {
        let (rank, has_work) = (self.shape.len(), !matches!(self.work, Work::Map | Work::Scatter));
        let is_over = |view: &View, axes: usize| view.at.strides.len() == axes;
        let fits = match &self.work {
            Work::Map => true,
            Work::Scatter => rank > 0,
            Work::AxisReduction(axis_reduction) => {
                axis_reduction.axes <= rank && axis_reduction.input.fault(rank, false).is_none()
            }
            Work::Forest(forest) => {
                rank == 2 && forest.views().iter().all(|view| is_over(view, rank))
            }
            Work::Whole(whole) => whole.operands().iter().all(|(_, view)| is_over(view, rank)),
            Work::Product(Product { depth, left, right, .. }) => {
                rank > 0
                    && [left, right].iter().all(|view| is_over(view, rank + depth.len()))
                    && !left.at.varies(rank - 1)
            }
            Work::Window(Window { input, taps, combine }) => {
                let weights_fit =
                    !matches!(combine, Combine::Weighted(view) if !is_over(view, taps.len() + 1));
                !taps.is_empty() && taps.len() < rank && is_over(input, rank) && weights_fit
            }
        };
        let misfit = (!fits).then(|| format!("its operands do not fit the shape {:?}", self.shape));
        misfit.or_else(|| self.store.store_fault(rank, has_work))
    }
}
