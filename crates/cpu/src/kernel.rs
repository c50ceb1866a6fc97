//! What a CPU runs in place of a plan's kernels. Its operands are packed, and its micro-kernels
//! chosen.

use netkiln_graph::{Dim, Reduction, Symbol};
use netkiln_plan::affine::{count, dim, is, permuted, typical};
use netkiln_plan::{
    Affine, AxisReduction, BufferId, Describe, Forest, Formula, Names, Operand, Role, Step, Taps,
    Task, Term, View, Whole,
};

use crate::bilinear::Scheme;
use crate::micro_kernel::MicroKernel;
use crate::shortcut::Shortcut;

#[derive(Clone, Debug)]
pub enum Job {
    Kernel(Box<Kernel>),
    Chain(Chain),
}

/// Kernels that run one after another on each block of their leading axes, while it is still in the
/// cache.
#[derive(Clone, Debug)]
pub struct Chain {
    /// For each leading axis: the number of the current block, and how many there are.
    pub blocks: Vec<(Symbol, Dim)>,
    pub links: Vec<Step<Job>>,
    pub scratch_bytes: Dim,
}

#[derive(Clone, Debug)]
pub struct Kernel {
    pub shape: Vec<Dim>,
    pub work: Work,
    /// Over `shape`. It ends in a store.
    pub store: Formula,
}

#[derive(Clone, Debug)]
pub enum Work {
    Map,
    Scatter,
    AxisReduction(AxisReduction),
    Contraction(Contraction),
    Window(Window),
    Forest(Forest),
    Attention(Attention),
    /// Its blocks, if it has any, are packed in strips of this width.
    Whole(Whole, usize),
    /// From its input, at each tile's corner, to the transformed tile. The axes are
    /// `[image, row, column, channel]`, counted in tiles.
    WinogradInput(TileTransform),
    /// The way back. Its formula has two more axes than its shape, at the end: the row and column
    /// within the tile.
    WinogradOutput(TileTransform),
    /// From its input, at each tile's first pixel, to the tile's points.
    LineInput(LineTransform),
    /// The way back. Its formula has one more axis than its shape, at the end: the pixel within the
    /// tile.
    LineOutput(LineTransform),
}

/// A product in register tiles. The kernel's last axis holds the columns.
#[derive(Clone, Debug)]
pub struct Contraction {
    pub left: View,
    /// The axes that are summed over, as `(extent, stride of left)`.
    pub depth: Vec<(Dim, Dim)>,
    /// For a column that begins a strip, its first element.
    pub right: View,
    pub layout: RightLayout,
    pub micro_kernel: &'static MicroKernel,
    /// Vectors of columns across a whole tile.
    pub vectors: usize,
    pub shortcut: Option<Shortcut>,
    /// If the micro-kernel takes its steps from [lists](crate::byte_pairs): for a column that
    /// begins a panel, the first entry of the first.
    pub lists: Option<View>,
}

/// As [`netkiln_plan::ScoredAttention`] describes it, over `[heads.., query, feature]`.
#[derive(Clone, Debug)]
pub struct Attention {
    pub key_count: Dim,
    pub depth: usize,
    pub queries: View,
    pub keys: View,
    pub values: View,
    pub score: Formula,
    pub clears_nan: bool,
}

#[derive(Clone, Debug)]
pub enum RightLayout {
    /// Packed as `[strip, depth, column, group]`, with this many columns in a strip. A tile takes a
    /// strip or a part of one, so that CPUs with vectors of any width read the same packing.
    Strips(usize),
    /// Left where it is, with this stride from one depth to the next.
    Rows(Dim),
}

/// Pooling or a depthwise convolution, as [`netkiln_plan::Window`] describes it.
#[derive(Clone, Debug)]
pub struct Window {
    pub input: View,
    pub taps: Vec<Taps>,
    pub combine: Combine,
}

#[derive(Clone, Debug)]
pub enum Combine {
    Pool(Reduction),
    Weighted(Filters),
}

/// Depthwise weights, packed as `[strip, taps.., channel, group]`.
#[derive(Clone, Debug)]
pub struct Filters {
    /// For a channel that begins a strip, its first element.
    pub view: View,
    /// The channels in a strip.
    pub strip: usize,
    /// If the rows of the window are multiplied in groups, by what. The last axis of taps is that
    /// of the columns.
    pub by_rows: Option<&'static MicroKernel>,
}

/// One side of Winograd's F(tile × tile, 3 × 3).
#[derive(Clone, Debug)]
pub struct TileTransform {
    pub input: View,
    pub tile: usize,
    /// A transformed tile has `(tile + 2)²` points, this many elements apart.
    pub point_pitch: Dim,
    /// From one row of pixels to the next, and one column to the next, in the convolution's input.
    pub pixel_pitch: [Dim; 2],
    /// The rows and columns of the convolution's result. The last tiles may pass them.
    pub size: [Dim; 2],
}

/// One side of a [`Scheme`] for tiles along one axis. The kernel's last axis is the channels.
#[derive(Clone, Debug)]
pub struct LineTransform {
    pub input: View,
    pub scheme: Scheme,
    /// From one of a tile's points to the next, in elements.
    pub point_pitch: Dim,
    /// From one pixel to the next, in the product's input.
    pub pixel_pitch: usize,
    /// The pixels from one of a tile's to its next.
    pub step: usize,
    /// The pixels from a tile's first to the last that exists, unless every tile is whole. It may
    /// be negative.
    pub room: Option<Affine>,
}

impl Job {
    pub fn kernel(&self) -> Option<&Kernel> {
        if let Job::Kernel(kernel) = self { Some(kernel) } else { None }
    }
}

impl From<Kernel> for Job {
    fn from(kernel: Kernel) -> Job {
        Job::Kernel(Box::new(kernel))
    }
}

impl Task for Job {
    fn operands(&self) -> Vec<Operand<'_>> {
        match self {
            Job::Kernel(kernel) => kernel.operands(),
            Job::Chain(chain) => chain.links.iter().flat_map(Step::operands).collect(),
        }
    }

    fn views_mut(&mut self) -> Vec<&mut View> {
        match self {
            Job::Kernel(kernel) => kernel.views_mut(),
            Job::Chain(chain) => chain.links.iter_mut().flat_map(Step::views_mut).collect(),
        }
    }

    fn fault(&self) -> Option<String> {
        match self {
            Job::Kernel(kernel) => kernel.fault(),
            Job::Chain(chain) => chain.links.iter().find_map(|link| link.task()?.fault()),
        }
    }
}

impl Describe for Job {
    fn describe(&self, names: Names) -> String {
        match self {
            Job::Chain(chain) => format!(
                "chain over {:?}",
                Vec::from_iter(chain.blocks.iter().map(|block| &block.1))
            ),
            Job::Kernel(kernel) => {
                let read = match &kernel.work {
                    Work::AxisReduction(axis_reduction) => {
                        format!(" of {{{}}}", names.formula(&axis_reduction.input))
                    }
                    Work::Attention(attention) => {
                        let operands = names.operands(&kernel.operands());
                        format!("{operands} scoring {{{}}}", names.formula(&attention.score))
                    }
                    _ => names.operands(&kernel.operands()),
                };
                let by = kernel
                    .micro_kernel()
                    .map(|row| format!(" by {}", row.name))
                    .unwrap_or_default();
                format!(
                    "{} {:?}{by}{read} {{{}}}",
                    kernel.kind(),
                    kernel.shape,
                    names.formula(&kernel.store)
                )
            }
        }
    }

    fn parts(&self) -> &[Step<Job>] {
        if let Job::Chain(chain) = self { &chain.links } else { &[] }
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
            Work::Whole(whole, _) => {
                whole.operands().into_iter().for_each(|(role, view)| add(role, view))
            }
            Work::Attention(Attention { queries, keys, values, score, .. }) => {
                [queries, keys, values].into_iter().for_each(|view| add(Role::Input, view));
                score.views().for_each(|view| add(Role::Load, view))
            }
            Work::Contraction(product) => {
                add(Role::Left, &product.left);
                add(Role::Right, &product.right);
                product.lists.iter().for_each(|lists| add(Role::Input, lists));
            }
            Work::Window(Window { input, combine: Combine::Weighted(filters), .. }) => {
                add(Role::Input, input);
                add(Role::Right, &filters.view);
            }
            Work::Window(Window { input, .. })
            | Work::LineInput(LineTransform { input, .. })
            | Work::LineOutput(LineTransform { input, .. })
            | Work::WinogradInput(TileTransform { input, .. })
            | Work::WinogradOutput(TileTransform { input, .. }) => add(Role::Input, input),
        }
        operands
    }

    fn views_mut(&mut self) -> Vec<&mut View> {
        self.store.views_mut().chain(self.work.views_mut()).collect()
    }

    fn fault(&self) -> Option<String> {
        let rank = self.shape.len();
        let is_over_shape = |operand: &Operand| {
            matches!(operand.role, Role::Target | Role::Load)
                || operand.view.at.strides.len() == rank
        };
        let fits = match &self.work {
            Work::Contraction(Contraction { left, right, micro_kernel, .. }) => {
                (left.dtype, right.dtype) == (micro_kernel.left, micro_kernel.right)
            }
            Work::AxisReduction(axis_reduction) => {
                axis_reduction.input.fault(rank, false).is_none()
            }
            _ => true,
        };
        let misfit = !fits || !self.operands().iter().all(is_over_shape);
        let store_rank = match self.work {
            Work::WinogradOutput(_) => rank + 2,
            Work::LineOutput(_) => rank + 1,
            _ => rank,
        };
        let fault = misfit.then(|| format!("the operands of a {} do not fit it", self.kind()));
        fault.or_else(|| {
            self.store.store_fault(store_rank, !matches!(self.work, Work::Map | Work::Scatter))
        })
    }
}

impl Work {
    fn views_mut(&mut self) -> Vec<&mut View> {
        match self {
            Work::Map | Work::Scatter => Vec::new(),
            Work::AxisReduction(axis_reduction) => axis_reduction.input.views_mut().collect(),
            Work::Forest(forest) => forest.views_mut().into(),
            Work::Whole(whole, _) => whole.views_mut(),
            Work::Attention(Attention { queries, keys, values, score, .. }) => {
                [queries, keys, values].into_iter().chain(score.views_mut()).collect()
            }
            Work::Contraction(Contraction { left, right, lists, .. }) => {
                [left, right].into_iter().chain(lists).collect()
            }
            Work::Window(Window { input, combine: Combine::Weighted(filters), .. }) => {
                vec![input, &mut filters.view]
            }
            Work::Window(Window { input, .. })
            | Work::LineInput(LineTransform { input, .. })
            | Work::LineOutput(LineTransform { input, .. })
            | Work::WinogradInput(TileTransform { input, .. })
            | Work::WinogradOutput(TileTransform { input, .. }) => vec![input],
        }
    }
}

impl Kernel {
    pub fn map(shape: Vec<Dim>, store: Formula) -> Kernel {
        Kernel { shape, work: Work::Map, store }
    }

    pub fn kind(&self) -> String {
        match &self.work {
            Work::Map => "map".to_owned(),
            Work::Scatter => "scatter".to_owned(),
            Work::AxisReduction(axis_reduction) => axis_reduction.name(),
            Work::Contraction(_) => "product".to_owned(),
            Work::Window(_) => "window".to_owned(),
            Work::Forest(_) => "forest".to_owned(),
            Work::Attention(_) => "attention".to_owned(),
            Work::Whole(whole, _) => whole.name().to_owned(),
            Work::WinogradInput(transform) => format!("winograd{}-input", transform.tile),
            Work::WinogradOutput(transform) => format!("winograd{}-output", transform.tile),
            Work::LineInput(transform) => format!("{}-input", transform.scheme.name()),
            Work::LineOutput(transform) => format!("{}-output", transform.scheme.name()),
        }
    }

    pub fn micro_kernel(&self) -> Option<&'static MicroKernel> {
        match &self.work {
            Work::Contraction(product) => Some(product.micro_kernel),
            Work::Window(Window { combine: Combine::Weighted(filters), .. }) => filters.by_rows,
            _ => None,
        }
    }

    /// Every function of the kernel's coordinates.
    pub fn affines_mut(&mut self) -> Vec<&mut Affine> {
        let of_work: Vec<&mut Affine> = match &mut self.work {
            Work::AxisReduction(axis_reduction) => axis_reduction.input.affines_mut().collect(),
            Work::LineInput(transform) | Work::LineOutput(transform) => {
                transform.room.iter_mut().chain([&mut transform.input.at]).collect()
            }
            work => work.views_mut().into_iter().map(|view| &mut view.at).collect(),
        };
        self.store.affines_mut().chain(of_work).collect()
    }

    /// Whether one of its formulas has such a term.
    fn has(&self, wanted: impl Fn(&Term) -> bool) -> bool {
        let own = match &self.work {
            Work::AxisReduction(axis_reduction) => Some(&axis_reduction.input),
            Work::Attention(attention) => Some(&attention.score),
            _ => None,
        };
        own.into_iter().chain([&self.store]).any(|formula| formula.has(&wanted))
    }

    pub fn may_fault(&self) -> bool {
        self.has(|term| matches!(term, Term::InRange { .. }))
    }

    /// Whether the data decides where it reads one of the buffers that `among` accepts.
    pub fn reads_indirectly(&self, among: impl Fn(BufferId) -> bool) -> bool {
        self.has(|term| {
            term.place().is_some_and(|at| !at.indirect.is_empty() && among(at.view.buffer))
        })
    }

    /// How many elements past its first the kernel goes in one of its operands, as the axes from
    /// `axis` on vary. `None` if it goes backwards, or if that is not known.
    pub fn reach(&self, Operand { role, view }: Operand, axis: usize) -> Option<Dim> {
        let mut axes: Vec<(Dim, Dim)> =
            self.shape.iter().cloned().zip(view.at.strides.clone()).skip(axis).collect();
        match (&self.work, role) {
            (Work::Contraction(product), Role::Left) => axes.extend(product.depth.clone()),
            (Work::WinogradInput(transform), Role::Target)
            | (Work::WinogradOutput(transform), Role::Input) => {
                axes.push(((transform.tile + 2).pow(2).into(), transform.point_pitch.clone()));
            }
            (Work::LineInput(transform), Role::Target)
            | (Work::LineOutput(transform), Role::Input) => {
                axes.push((transform.scheme.points().into(), transform.point_pitch.clone()));
            }
            (Work::WinogradInput(_) | Work::WinogradOutput(_) | Work::Scatter, _)
            | (Work::LineInput(_) | Work::LineOutput(_), _)
            | (_, Role::Input | Role::Right) => {
                return None;
            }
            _ => {}
        }
        let forwards = axes.iter().all(|(_, stride)| stride.lower_bound() >= 0);
        forwards.then(|| {
            axes.into_iter().fold(dim(0), |reach, (extent, stride)| reach + (extent - 1) * stride)
        })
    }

    /// As [`Kernel::reach`], and for a window's input too, as if it skipped no tap.
    pub fn reach_with_taps(&self, operand: Operand, axis: usize) -> Option<Dim> {
        let (Work::Window(window), Role::Input) = (&self.work, operand.role) else {
            return self.reach(operand, axis);
        };
        let corners = self.reach(Operand { role: Role::Load, ..operand }, axis)?;
        window.taps.iter().try_fold(corners, |reach, taps| {
            let last = &taps.pitch * ((taps.size - 1) * taps.dilation);
            (last.lower_bound() >= 0).then(|| reach + last)
        })
    }

    pub fn permute(&mut self, order: &[usize]) {
        self.shape = permuted(&self.shape, order);
        self.affines_mut().into_iter().for_each(|at| *at = at.permute(order));
    }

    /// Makes one axis of each run in `axes` that every access walks evenly, and drops those of
    /// extent one. At least one axis is left; gives how many.
    pub fn coalesce(&mut self, axes: std::ops::Range<usize>) -> usize {
        let shape = self.shape.clone();
        let mut affines = self.affines_mut();
        let mut runs: Vec<Vec<usize>> = Vec::new();
        for axis in axes.clone().filter(|&axis| !is(&shape[axis], 1)) {
            match runs.last_mut() {
                Some(run)
                    if affines
                        .iter()
                        .all(|at| at.runs_on(run[run.len() - 1], axis, &shape[axis])) =>
                {
                    run.push(axis);
                }
                _ => runs.push(vec![axis]),
            }
        }
        if runs.is_empty() {
            runs.push(Vec::new());
        }
        for at in &mut affines {
            let stride =
                |run: &Vec<usize>| run.last().map_or(dim(0), |&axis| at.strides[axis].clone());
            let strides: Vec<Dim> = runs.iter().map(stride).collect();
            at.strides.splice(axes.clone(), strides);
        }
        self.shape.splice(axes, runs.iter().map(|run| count(&permuted(&shape, run))));
        runs.len()
    }

    /// Puts a contraction's axes in the order `[batches.., lines.., row, column]`, where the row
    /// axis is the one to tile, and gives the number of batch axes.
    pub fn arrange_contraction(&mut self) -> usize {
        let count = self.coalesce(0..self.shape.len() - 1);
        let Work::Contraction(product) = &self.work else {
            unreachable!("only contractions are arranged")
        };
        let (batches, mut rows): (Vec<usize>, Vec<usize>) =
            (0..count).partition(|&axis| product.right.at.varies(axis));
        if rows.is_empty() {
            rows.push(self.shape.len());
            self.shape.push(dim(1));
            self.affines_mut().into_iter().for_each(|at| at.strides.push(dim(0)));
        }
        // The innermost axis has the closest rows, so it is tiled unless it is too short to fill
        // the registers.
        let tiled = (0..rows.len())
            .max_by_key(|&index| typical(&self.shape[rows[index]]).min(6))
            .unwrap_or(0);
        let row = rows.remove(tiled);
        self.permute(&[&batches[..], &rows, &[row, count]].concat());
        batches.len()
    }
}
