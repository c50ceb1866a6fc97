//! The plan: which kernels run in which order, on which buffers.

use netkiln_graph::{Dim, Fault, Origin, Scalar, Symbol};

use crate::buffer::{BufferId, Buffers, View};
use crate::decision::Decision;
use crate::formula::{Formula, SiteId};
use crate::kernel::Kernel;
use crate::offload::Offload;
use crate::stacking::Derived;
use crate::task::{Operand, Role, Task};

#[derive(Clone, Debug)]
pub struct Step<T = Kernel> {
    pub action: Action<T>,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum Action<T = Kernel> {
    Run(T),
    /// Writes one value over each box: the border of a padded tensor.
    Fill {
        value: Scalar,
        boxes: Vec<(Vec<Dim>, View)>,
    },
    Check {
        holds: Formula,
        fault: Fault,
        site: SiteId,
    },
    /// Sets the symbols all at once. A value outside its symbol's bounds fails the call.
    Bind {
        sizes: Vec<(Symbol, Formula)>,
        site: SiteId,
    },
    /// Writes the generator's next number.
    Seed(View),
    Extern(Extern),
    Offload(Offload),
    If {
        condition: Formula,
        then: Vec<Step<T>>,
        otherwise: Vec<Step<T>>,
    },
    While {
        go_on: Formula,
        /// What passes between iterations. It is in use from the start, even if it starts empty and
        /// nothing fills it.
        carried: Vec<View>,
        body: Vec<Step<T>>,
    },
}

/// A call of the user's C function.
#[derive(Clone, Debug)]
pub struct Extern {
    pub operator: String,
    pub attributes: String,
    /// Each is dense. The first `inputs` are read, and the others written.
    pub tensors: Vec<(Vec<Dim>, View)>,
    pub inputs: usize,
    pub site: SiteId,
}

/// What is done to the model's variables between calls.
#[derive(Clone, Debug)]
pub struct State<T = Kernel> {
    pub reset: Vec<Step<T>>,
    /// Writes the saved form to `Buffer::Output(0)`.
    pub save: Vec<Step<T>>,
    /// Reads the saved form from `Buffer::Input(0)`, whose length is the i64 in `Buffer::Input(1)`.
    pub restore: Vec<Step<T>>,
    pub saved_bytes: Dim,
    /// The extents of variables that change. A call may leave one above its bound, and then the
    /// next call fails.
    pub dims: Vec<Symbol>,
}

#[derive(Clone, Debug)]
pub struct Plan<T = Kernel> {
    /// The symbols that the caller gives.
    pub dims: Vec<Symbol>,
    /// The room that growing tensors have, where it depends on the largest sizes of a context.
    pub rooms: Vec<Derived>,
    pub buffers: Buffers,
    pub steps: Vec<Step<T>>,
    /// Each extent is a number, or a symbol that keeps its value until the next call.
    pub output_shapes: Vec<Vec<Dim>>,
    pub state: State<T>,
    /// The name of the node at each place where a call can fail.
    pub sites: Vec<String>,
    pub decisions: Vec<Decision>,
}

impl<T> Plan<T> {
    pub fn new(dims: Vec<Symbol>) -> Plan<T> {
        Plan {
            dims,
            rooms: Vec::new(),
            buffers: Buffers::default(),
            steps: Vec::new(),
            output_shapes: Vec::new(),
            state: State {
                reset: Vec::new(),
                save: Vec::new(),
                restore: Vec::new(),
                saved_bytes: Dim::ZERO,
                dims: Vec::new(),
            },
            sites: Vec::new(),
            decisions: Vec::new(),
        }
    }

    /// The steps of a call, and then those that reset, save and restore the variables.
    pub fn sequences(&self) -> [&[Step<T>]; 4] {
        [&self.steps, &self.state.reset, &self.state.save, &self.state.restore]
    }

    /// Every task, with its origin.
    pub fn tasks(&self) -> Vec<(&T, &Origin)> {
        fn collect<'a, T>(steps: &'a [Step<T>], tasks: &mut Vec<(&'a T, &'a Origin)>) {
            for step in steps {
                tasks.extend(step.task().map(|task| (task, &step.origin)));
                step.inner().into_iter().for_each(|inner| collect(inner, tasks));
            }
        }
        let mut tasks = Vec::new();
        self.sequences().into_iter().for_each(|steps| collect(steps, &mut tasks));
        tasks
    }

    /// The plan with what `replace` gives in place of each task. That may add buffers and
    /// decisions.
    pub fn replace_tasks<U, E>(
        self,
        mut replace: impl FnMut(T, &Origin, &mut Buffers, &mut Vec<Decision>) -> Result<Vec<U>, E>,
    ) -> Result<Plan<U>, E> {
        let Plan { dims, rooms, mut buffers, steps, output_shapes, state, sites, mut decisions } =
            self;
        let mut all = |steps| {
            replace_in(steps, &mut |task, origin| {
                replace(task, origin, &mut buffers, &mut decisions)
            })
        };
        let (steps, reset, save, restore) =
            (all(steps)?, all(state.reset)?, all(state.save)?, all(state.restore)?);
        let state =
            State { reset, save, restore, saved_bytes: state.saved_bytes, dims: state.dims };
        Ok(Plan { dims, rooms, buffers, steps, output_shapes, state, sites, decisions })
    }
}

fn replace_in<T, U, E>(
    steps: Vec<Step<T>>,
    replace: &mut impl FnMut(T, &Origin) -> Result<Vec<U>, E>,
) -> Result<Vec<Step<U>>, E> {
    let mut replaced = Vec::with_capacity(steps.len());
    for Step { action, origin } in steps {
        let actions = match action {
            Action::Run(task) => replace(task, &origin)?.into_iter().map(Action::Run).collect(),
            Action::Fill { value, boxes } => vec![Action::Fill { value, boxes }],
            Action::Check { holds, fault, site } => vec![Action::Check { holds, fault, site }],
            Action::Bind { sizes, site } => vec![Action::Bind { sizes, site }],
            Action::Seed(view) => vec![Action::Seed(view)],
            Action::Extern(call) => vec![Action::Extern(call)],
            Action::Offload(offload) => vec![Action::Offload(offload)],
            Action::If { condition, then, otherwise } => {
                vec![Action::If {
                    condition,
                    then: replace_in(then, replace)?,
                    otherwise: replace_in(otherwise, replace)?,
                }]
            }
            Action::While { go_on, carried, body } => {
                vec![Action::While { go_on, carried, body: replace_in(body, replace)? }]
            }
        };
        replaced.extend(actions.into_iter().map(|action| Step { action, origin: origin.clone() }));
    }
    Ok(replaced)
}

impl<T> Step<T> {
    pub fn task(&self) -> Option<&T> {
        if let Action::Run(task) = &self.action { Some(task) } else { None }
    }

    /// The step lists inside this one.
    pub fn inner(&self) -> Vec<&Vec<Step<T>>> {
        match &self.action {
            Action::If { then, otherwise, .. } => vec![then, otherwise],
            Action::While { body, .. } => vec![body],
            _ => Vec::new(),
        }
    }

    pub fn inner_mut(&mut self) -> Vec<&mut Vec<Step<T>>> {
        match &mut self.action {
            Action::If { then, otherwise, .. } => vec![then, otherwise],
            Action::While { body, .. } => vec![body],
            _ => Vec::new(),
        }
    }
}

impl<T: Task> Plan<T> {
    /// For each buffer, how many views of it the steps of a call have.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut uses = vec![0; self.buffers.all().len()];
        self.steps.iter().flat_map(Step::buffers).for_each(|buffer| uses[buffer.0] += 1);
        uses
    }
}

impl<T: Task> Step<T> {
    /// What this step itself reads or writes, leaving out the steps inside it.
    pub fn operands(&self) -> Vec<Operand<'_>> {
        let target = |view| Operand { role: Role::Target, view };
        match &self.action {
            Action::Run(task) => task.operands(),
            Action::Fill { boxes, .. } => boxes.iter().map(|(_, view)| target(view)).collect(),
            Action::Extern(Extern { tensors, inputs, .. }) => {
                let role = |index| if index < *inputs { Role::Load } else { Role::Target };
                tensors
                    .iter()
                    .enumerate()
                    .map(|(index, (_, view))| Operand { role: role(index), view })
                    .collect()
            }
            Action::Bind { sizes, .. } => {
                sizes.iter().flat_map(|(_, size)| size.operands()).collect()
            }
            Action::Seed(view) => vec![target(view)],
            Action::Offload(offload) => offload.operands().collect(),
            Action::Check { holds: formula, .. } | Action::If { condition: formula, .. } => {
                formula.operands().collect()
            }
            Action::While { go_on, carried, .. } => {
                go_on.operands().chain(carried.iter().map(target)).collect()
            }
        }
    }

    /// The buffer of each operand, those of the steps inside it too.
    pub fn buffers(&self) -> Vec<BufferId> {
        let inner = self.inner().into_iter().flatten().flat_map(Step::buffers);
        self.operands().into_iter().map(|operand| operand.view.buffer).chain(inner).collect()
    }

    /// Every view of this step and of those inside it.
    pub fn views_mut(&mut self) -> Vec<&mut View> {
        match &mut self.action {
            Action::Run(task) => task.views_mut(),
            Action::Fill { boxes, .. } | Action::Extern(Extern { tensors: boxes, .. }) => {
                boxes.iter_mut().map(|(_, view)| view).collect()
            }
            Action::Bind { sizes, .. } => {
                sizes.iter_mut().flat_map(|(_, size)| size.views_mut()).collect()
            }
            Action::Seed(view) => vec![view],
            Action::Offload(offload) => offload.views_mut().collect(),
            Action::Check { holds, .. } => holds.views_mut().collect(),
            Action::If { condition, then, otherwise } => condition
                .views_mut()
                .chain(then.iter_mut().chain(otherwise).flat_map(Step::views_mut))
                .collect(),
            Action::While { go_on, carried, body } => go_on
                .views_mut()
                .chain(carried)
                .chain(body.iter_mut().flat_map(Step::views_mut))
                .collect(),
        }
    }
}
