//! The plan as text, for reading.

use std::fmt::{self, Display, Formatter};

use crate::buffer::{Buffer, Buffers, View};
use crate::formula::{Formula, Term};
use crate::kernel::{AxisReduction, Kernel, Work};
use crate::offload::Launch;
use crate::step::{Action, Plan, Step};
use crate::task::{Operand, Role, Task};

/// A task that prints.
pub trait Describe: Sized {
    fn describe(&self, names: Names) -> String;

    /// The steps that it runs, which are printed below it.
    fn parts(&self) -> &[Step<Self>] {
        &[]
    }
}

impl AxisReduction {
    pub fn name(&self) -> String {
        format!("{:?}", self.kind).to_lowercase()
    }
}

impl Describe for Kernel {
    fn describe(&self, names: Names) -> String {
        let (kind, read) = match &self.work {
            Work::Map => ("map".to_owned(), String::new()),
            Work::Scatter => ("scatter".to_owned(), String::new()),
            Work::AxisReduction(axis_reduction) => {
                (axis_reduction.name(), format!(" of {{{}}}", names.formula(&axis_reduction.input)))
            }
            Work::Product(product) => (
                "product".to_owned(),
                format!(" by {:?}{}", product.depth, names.operands(&self.operands())),
            ),
            Work::Forest(_) => ("forest".to_owned(), names.operands(&self.operands())),
            Work::Whole(whole) => (whole.name().to_owned(), names.operands(&self.operands())),
            Work::Window(_) => ("window".to_owned(), names.operands(&self.operands())),
        };
        format!("{kind} {:?}{read} {{{}}}", self.shape, names.formula(&self.store))
    }
}

/// Spells what refers to buffers.
#[derive(Clone, Copy)]
pub struct Names<'a>(&'a Buffers);

impl Names<'_> {
    fn view(&self, view: &View) -> String {
        let id = view.buffer.0;
        let name = match self.0[view.buffer] {
            Buffer::Input(index) => format!("input{index}"),
            Buffer::Output(index) => format!("output{index}"),
            Buffer::Constant(_) => format!("constant{id}"),
            Buffer::Weights(_) => format!("weights{id}"),
            Buffer::Workspace(_) => format!("work{id}"),
            Buffer::Variable(_) => format!("variable{id}"),
            Buffer::Scratch { .. } => format!("scratch{id}"),
        };
        format!("{name}@{}{:?}", view.at.offset, view.at.strides)
    }

    /// Those that no formula shows, each after a space, with its role and its type.
    pub fn operands(&self, operands: &[Operand]) -> String {
        let shown =
            operands.iter().filter(|operand| !matches!(operand.role, Role::Target | Role::Load));
        let text = |&Operand { role, view }: &Operand| {
            format!(" {}={} {}", format!("{role:?}").to_lowercase(), view.dtype, self.view(view))
        };
        shown.map(text).collect()
    }

    pub fn formula(&self, formula: &Formula) -> String {
        let text = |(id, (term, dtype)): (usize, &(Term, netkiln_graph::DType))| {
            let head = match term {
                Term::Constant(value) => value.to_string(),
                Term::Position(at) => format!("position {}{:?}", at.offset, at.strides),
                Term::Load(place) => format!("load {}", self.view(&place.view)),
                Term::Store(place, _) => format!("store {}", self.view(&place.view)),
                Term::Result => "result".to_owned(),
                Term::Unary(kind, _) => kind.name().to_owned(),
                Term::Binary(kind, ..) => kind.name().to_owned(),
                Term::Compare(kind, ..) => kind.name().to_owned(),
                Term::Select(..) => "select".to_owned(),
                Term::Cast(_) => format!("cast<{dtype}>"),
                Term::Bitcast(_) => format!("bitcast<{dtype}>"),
                Term::InRange { limit, .. } => format!("below<{limit}>"),
            };
            term.operands()
                .iter()
                .fold(format!("%{id} = {head}"), |text, operand| format!("{text} %{operand}"))
        };
        formula.terms.iter().enumerate().map(text).collect::<Vec<_>>().join("; ")
    }

    fn write_steps<T: Describe>(
        self,
        out: &mut Formatter,
        steps: &[Step<T>],
        depth: usize,
    ) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for step in steps {
            let head = match &step.action {
                Action::Run(task) => task.describe(self),
                Action::Fill { value, boxes } => format!("fill {} boxes with {value}", boxes.len()),
                Action::Check { holds, fault, .. } => {
                    format!("check {} {{{}}}", fault.name(), self.formula(holds))
                }
                Action::Bind { sizes, .. } => {
                    format!("bind {:?}", sizes.iter().map(|size| &size.0).collect::<Vec<_>>())
                }
                Action::Seed(view) => format!("seed {}", self.view(view)),
                Action::Extern(call) => {
                    let tensors: Vec<String> =
                        call.tensors.iter().map(|(_, view)| self.view(view)).collect();
                    format!("extern {:?} on {}", call.operator, tensors.join(", "))
                }
                Action::Offload(offload) => offload.summary(),
                Action::If { condition, .. } => format!("if {{{}}}", self.formula(condition)),
                Action::While { .. } => "while".to_owned(),
            };
            writeln!(out, "{indent}{head}  // {}", step.origin.to_string().escape_debug())?;
            if let Action::Offload(offload) = &step.action {
                for Launch { description, origin, .. } in &offload.launches {
                    let origin = origin.to_string();
                    writeln!(out, "{indent}  {description}  // {}", origin.escape_debug())?;
                }
            }
            self.write_steps(out, step.task().map_or(&[], T::parts), depth + 1)?;
            for (index, inner) in step.inner().into_iter().enumerate() {
                if index > 0 {
                    writeln!(out, "{indent}else")?;
                }
                self.write_steps(out, inner, depth + 1)?;
            }
        }
        Ok(())
    }
}

impl<T: Describe> Display for Plan<T> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Names(&self.buffers).write_steps(f, &self.steps, 0)
    }
}
