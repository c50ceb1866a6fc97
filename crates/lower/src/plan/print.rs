//! The plan as text, for reading.

use std::fmt::{self, Display, Formatter, Write};

use super::{Action, Buffer, Formula, Kernel, Plan, Step, Term, View, Work};

impl Kernel {
    pub fn kind(&self) -> String {
        match &self.work {
            Work::Map => "map".to_owned(),
            Work::Scatter => "scatter".to_owned(),
            Work::Sweep(sweep) => format!("{:?}", sweep.kind).to_lowercase(),
            Work::Contraction(_) => "product".to_owned(),
            Work::Window(_) => "window".to_owned(),
            Work::WinogradInput { transform, .. } => format!("winograd{}-input", transform.tile),
            Work::WinogradOutput { transform, .. } => format!("winograd{}-output", transform.tile),
        }
    }
}

impl Plan {
    fn view(&self, view: &View) -> String {
        let id = view.buffer.0;
        let name = match self.buffers[id] {
            Buffer::Input(index) => format!("input{index}"),
            Buffer::Output(index) => format!("output{index}"),
            Buffer::Constant(_) | Buffer::Unpacked(_) => format!("constant{id}"),
            Buffer::Workspace { .. } => format!("work{id}"),
            Buffer::Variable { .. } => format!("variable{id}"),
            Buffer::Scratch { .. } => format!("scratch{id}"),
        };
        format!("{name}@{}{:?}", view.at.offset, view.at.strides)
    }

    fn formula(&self, formula: &Formula) -> String {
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
            term.operands().iter().fold(format!("%{id} = {head}"), |text, operand| format!("{text} %{operand}"))
        };
        formula.terms.iter().enumerate().map(text).collect::<Vec<_>>().join("; ")
    }

    fn write_steps(&self, out: &mut String, steps: &[Step], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for step in steps {
            let head = match &step.action {
                Action::Run(kernel) => {
                    let read = match &kernel.work {
                        Work::Sweep(sweep) => format!(" of {{{}}}", self.formula(&sweep.input)),
                        _ => kernel.views()[kernel.store.views().count()..]
                            .iter()
                            .map(|view| format!(" {}", self.view(view)))
                            .collect(),
                    };
                    format!("{} {:?}{read} {{{}}}", kernel.kind(), kernel.shape, self.formula(&kernel.store))
                }
                Action::Chain(chain) => {
                    format!("chain over {:?}", chain.blocks.iter().map(|block| &block.1).collect::<Vec<_>>())
                }
                Action::Fill { value, boxes } => format!("fill {} boxes with {value}", boxes.len()),
                Action::Check { holds, fault, .. } => format!("check {} {{{}}}", fault.name(), self.formula(holds)),
                Action::Bind { sizes, .. } => {
                    format!("bind {:?}", sizes.iter().map(|size| &size.0).collect::<Vec<_>>())
                }
                Action::Seed(view) => format!("seed {}", self.view(view)),
                Action::Extern(call) => {
                    let tensors: Vec<String> = call.tensors.iter().map(|(_, view)| self.view(view)).collect();
                    format!("extern {:?} on {}", call.operator, tensors.join(", "))
                }
                Action::If { condition, .. } => format!("if {{{}}}", self.formula(condition)),
                Action::While { .. } => "while".to_owned(),
            };
            writeln!(out, "{indent}{head}  // {}", step.origin.to_string().escape_debug())?;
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

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let mut text = String::new();
        self.write_steps(&mut text, &self.steps, 0)?;
        f.write_str(&text)
    }
}
