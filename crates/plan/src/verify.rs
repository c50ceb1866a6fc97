//! Checks what devices and the memory plan take for granted:
//!
//! - each task and formula is well formed, and refers only to buffers and sites that exist;
//! - nothing is stored in an input, a constant or weights, and weights are only ever a right
//!   operand;
//! - a buffer has one element type, and a buffer of the workspace is written before it is read;
//! - a symbol is given or bound before a view depends on it.

use netkiln_graph::{DType, Dim, Symbol};
use rustc_hash::FxHashSet;

use crate::buffer::Buffer;
use crate::formula::Formula;
use crate::step::{Action, Plan, Step};
use crate::task::{Operand, Role, Task};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid plan at `{origin}`: {reason}")]
pub struct Invalid {
    pub origin: String,
    pub reason: String,
}

pub fn verify<T: Task>(plan: &Plan<T>) -> Result<(), Invalid> {
    let written = vec![false; plan.buffers.all().len()];
    let mut verifier = Verifier {
        plan,
        written,
        bound: plan.dims.iter().chain(plan.rooms.iter().map(|room| &room.0)).cloned().collect(),
    };
    // A reset binds the sizes of the variables before any call.
    let [call, reset, save, restore] = plan.sequences();
    [reset, call, save, restore].into_iter().try_for_each(|steps| verifier.steps(steps))
}

struct Verifier<'a, T> {
    plan: &'a Plan<T>,
    written: Vec<bool>,
    bound: FxHashSet<Symbol>,
}

impl<T: Task> Verifier<'_, T> {
    fn steps(&mut self, steps: &[Step<T>]) -> Result<(), Invalid> {
        for step in steps {
            self.step(step)
                .map_err(|reason| Invalid { origin: step.origin.to_string(), reason })?;
            step.inner().into_iter().try_for_each(|inner| self.steps(inner))?;
        }
        Ok(())
    }

    fn step(&mut self, step: &Step<T>) -> Result<(), String> {
        let scalar = |formula: &Formula, dtype: DType| {
            formula
                .fault(0, false)
                .or_else(|| (formula.dtype() != dtype).then(|| format!("a value is not {dtype}")))
        };
        let fault = match &step.action {
            Action::Run(task) => task.fault(),
            Action::Fill { value, boxes } => {
                let fits = boxes.iter().all(|(shape, view)| {
                    view.at.strides.len() == shape.len() && view.dtype == value.dtype()
                });
                (!fits).then(|| "a box does not fit its view or its value".to_owned())
            }
            Action::Check { site, .. } | Action::Bind { site, .. }
                if site.0 >= self.plan.sites.len() =>
            {
                Some(format!("there is no site {}", site.0))
            }
            Action::Check { holds, .. }
            | Action::If { condition: holds, .. }
            | Action::While { go_on: holds, .. } => scalar(holds, DType::Bool),
            Action::Bind { sizes, .. } => {
                sizes.iter().find_map(|(_, size)| scalar(size, DType::I64))
            }
            Action::Seed(_) | Action::Extern(_) | Action::Offload(_) => None,
        };
        fault.map_or(Ok(()), Err)?;

        let (targets, read): (Vec<Operand>, Vec<Operand>) =
            step.operands().into_iter().partition(|operand| operand.role == Role::Target);
        // Targets come first, since the parts of a device's task may pass values to each other.
        targets.iter().chain(&read).try_for_each(|operand| self.operand(operand))?;
        if let Action::Bind { sizes, .. } = &step.action {
            self.bound.extend(sizes.iter().map(|(symbol, _)| symbol.clone()));
        }
        Ok(())
    }

    fn operand(&mut self, &Operand { role, view }: &Operand) -> Result<(), String> {
        let id = view.buffer.0;
        let buffer =
            self.plan.buffers.all().get(id).ok_or_else(|| format!("there is no buffer {id}"))?;
        let dtype = match buffer {
            Buffer::Constant(constant) => constant.dtype(),
            Buffer::Weights(source) => source.dtype(),
            Buffer::Workspace(ty) | Buffer::Variable(ty) => ty.dtype,
            Buffer::Input(_) | Buffer::Output(_) | Buffer::Scratch { .. } => view.dtype,
        };
        let is_unbound =
            |size: &Dim| size.symbols().iter().any(|symbol| !self.bound.contains(symbol));
        let why = match (buffer, role) {
            _ if dtype != view.dtype => "has another element type than its view",
            (Buffer::Input(_) | Buffer::Constant(_) | Buffer::Weights(_), Role::Target) => {
                "cannot be written"
            }
            (Buffer::Weights(_), _) if role != Role::Right => {
                "holds weights, which only a product or a window reads"
            }
            // Nothing writes a tensor that is always empty.
            (Buffer::Workspace(ty), _)
                if role != Role::Target && !self.written[id] && ty.max_bytes() > 0 =>
            {
                "is read before it is written"
            }
            _ if view.at.strides.iter().any(is_unbound) => {
                "has a stride that no step has bound yet"
            }
            _ => {
                self.written[id] |= role == Role::Target;
                return Ok(());
            }
        };
        Err(format!("buffer {id} {why}"))
    }
}
