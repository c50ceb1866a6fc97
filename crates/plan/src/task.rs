//! What every kind of work tells of itself, so that memory can be planned and checked for any
//! device.

use crate::buffer::View;
use crate::formula::{Formula, Term};

/// What a view is to the work that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Where results are stored.
    Target,
    /// Read by a formula, once for each element.
    Load,
    /// A product's left operand.
    Left,
    /// A product's right operand, or the weights of a window.
    Right,
    /// What a window slides over, a transform takes its tiles from, or a walk down trees reads.
    Input,
}

#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    pub role: Role,
    pub view: &'a View,
}

/// The work of one step: a [`Kernel`](crate::Kernel), or what a device makes of some.
pub trait Task {
    fn operands(&self) -> Vec<Operand<'_>>;

    fn views_mut(&mut self) -> Vec<&mut View>;

    /// Why it is malformed, if it is.
    fn fault(&self) -> Option<String>;
}

impl Formula {
    pub fn operands(&self) -> impl Iterator<Item = Operand<'_>> {
        self.terms.iter().filter_map(|(term, _)| {
            let role = if matches!(term, Term::Store(..)) { Role::Target } else { Role::Load };
            Some(Operand { role, view: &term.place()?.view })
        })
    }
}
