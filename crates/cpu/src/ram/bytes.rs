//! Stores a tensor as the bytes that it is widened from, and has its readers widen them.
//!
//! Fusion ends a formula as late as it can, so a quantized layer would otherwise store the `i32`
//! terms of a residual sum, or those of an average.

use netkiln_graph::{Binary, DType, Reduction, Scalar};
use netkiln_plan::{
    Action, Buffer, BufferId, Formula, Place, Plan, Role, Task, Term, TermId, View,
};

use super::users::Users;
use crate::kernel::{Combine, Job, Kernel, Work};

/// Each reader repeats these terms.
const MAX_STAGES: usize = 8;

/// What is done to a byte on its way to memory.
#[derive(Clone, Copy)]
enum Stage {
    Cast(DType),
    With(Binary, Scalar),
}

struct Widening {
    buffer: BufferId,
    byte: DType,
    stages: Vec<Stage>,
}

pub fn keep_narrow(plan: &mut Plan<Job>) {
    for (id, users) in Users::of(plan).steps.iter().enumerate() {
        let kernels = users.iter().map(|&step| plan.steps[step].task()?.kernel().cloned());
        let Some(mut kernels) = kernels.collect::<Option<Vec<Kernel>>>() else { continue };
        let [writer, readers @ ..] = &mut kernels[..] else { continue };
        let Some(widening) = narrow(writer, BufferId(id)) else { continue };
        if readers.iter_mut().any(|reader| widening.add_to(reader).is_none()) {
            continue;
        }
        if let Buffer::Workspace(ty) = &mut plan.buffers[BufferId(id)] {
            ty.dtype = widening.byte;
        }
        for (&step, kernel) in users.iter().zip(kernels) {
            plan.steps[step].action = Action::Run(kernel.into());
        }
    }
}

/// Makes `writer` store bytes in `buffer`, if all that it does after them is arithmetic by numbers.
fn narrow(writer: &mut Kernel, buffer: BufferId) -> Option<Widening> {
    let (store, mut stages) = (&writer.store, Vec::new());
    let Term::Store(Place { view, indirect }, stored) = store.root_term() else { return None };
    let uses = writer.operands().iter().filter(|operand| operand.view.buffer == buffer).count();
    let is_plain = matches!(
        writer.work,
        Work::Map | Work::Contraction(_) | Work::Window(_) | Work::AxisReduction(_)
    );
    if !is_plain
        || view.buffer != buffer
        || view.dtype.size() == 1
        || !indirect.is_empty()
        || uses > 1
    {
        return None;
    }
    let mut id = *stored;
    while !matches!(store.terms[id].1, DType::I8 | DType::U8) {
        let (stage, operand) = match store.terms[id] {
            (Term::Cast(x), dtype) => (Stage::Cast(dtype), x),
            (Term::Binary(kind @ (Binary::Add | Binary::Sub | Binary::Mul), x, y), _) => {
                let Term::Constant(number) = store.terms[y].0 else { return None };
                (Stage::With(kind, number), x)
            }
            _ => return None,
        };
        stages.insert(0, stage);
        id = Some(operand).filter(|_| stages.len() <= MAX_STAGES)?;
    }
    let byte = store.terms[id].1;
    writer.store = store.rebuilt(id, Formula::push).stored(View { dtype: byte, ..view.clone() });
    Some(Widening { buffer, byte, stages })
}

impl Widening {
    /// Has `reader` take bytes from the buffer, if it can.
    fn add_to(&self, reader: &mut Kernel) -> Option<()> {
        let is_other = |role| {
            reader
                .operands()
                .iter()
                .any(|operand| operand.view.buffer == self.buffer && operand.role == role)
        };
        if [Role::Target, Role::Left, Role::Right].into_iter().any(is_other)
            || matches!(reader.work, Work::Whole(..))
        {
            return None;
        } else if is_other(Role::Input) {
            self.add_to_pool(reader)?;
        }
        if let Work::AxisReduction(axis_reduction) = &mut reader.work {
            axis_reduction.input = self.after_loads(&axis_reduction.input);
        }
        reader.store = self.after_loads(&reader.store);
        Some(())
    }

    fn after_loads(&self, formula: &Formula) -> Formula {
        formula.rebuilt(formula.root, |new, term, dtype| match term {
            Term::Load(mut place) if place.view.buffer == self.buffer => {
                place.view.dtype = self.byte;
                let loaded = new.push(Term::Load(place), self.byte);
                self.stages.iter().fold(loaded, |x, stage| stage.after(x, new))
            }
            term => new.push(term, dtype),
        })
    }

    /// A sum of bytes that each have a number added is their own sum, plus a multiple of that.
    fn add_to_pool(&self, reader: &mut Kernel) -> Option<()> {
        let Work::Window(window) = &mut reader.work else { return None };
        // Numbers this small cannot make 16 bits wrap.
        let centre = self.stages.iter().try_fold(0, |centre, stage| match *stage {
            Stage::Cast(DType::I16 | DType::I32) => Some(centre),
            Stage::With(Binary::Add, number) if number.as_i64().abs() < 1024 => {
                Some(centre + number.as_i64())
            }
            Stage::With(Binary::Sub, number) if number.as_i64().abs() < 1024 => {
                Some(centre - number.as_i64())
            }
            _ => None,
        })?;
        let outputs = &reader.shape[reader.shape.len() - 1 - window.taps.len()..];
        let skips_none = window.taps.iter().zip(outputs).all(|(taps, outputs)| {
            let last = &taps.start + (outputs - 1) * taps.stride + (taps.size - 1) * taps.dilation;
            taps.start.lower_bound() >= 0 && last.less_than(&taps.extent)
        });
        if !matches!(window.combine, Combine::Pool(Reduction::Sum))
            || window.input.dtype != DType::I32
            || !skips_none
        {
            return None;
        }
        window.input.dtype = self.byte;
        let total =
            window.taps.iter().fold(centre, |total, taps| total.wrapping_mul(taps.size as i64));
        let share = Stage::With(Binary::Add, Scalar::from_i64(DType::I32, total));
        reader.store = reader.store.rebuilt(reader.store.root, |new, term, dtype| {
            let is_sum = term == Term::Result;
            let id = new.push(term, dtype);
            if is_sum { share.after(id, new) } else { id }
        });
        Some(())
    }
}

impl Stage {
    fn after(self, x: TermId, formula: &mut Formula) -> TermId {
        match self {
            Stage::Cast(dtype) => formula.push(Term::Cast(x), dtype),
            Stage::With(kind, number) => {
                let y = formula.push(Term::Constant(number), number.dtype());
                formula.push(Term::Binary(kind, x, y), number.dtype())
            }
        }
    }
}
