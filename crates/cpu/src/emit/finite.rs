//! Finds the terms that are made of integers and their constant scales, and so need no guard
//! against NaN.

use std::cell::OnceCell;

use netkiln_graph::{Binary, Unary};
use netkiln_plan::{Buffer, BufferId, Constant, Formula, Source, Term, TermId};

pub struct Finiteness<'a> {
    buffers: &'a [Buffer],
    /// For each buffer that has been asked about: whether it is a constant with only finite
    /// elements.
    known: Vec<OnceCell<bool>>,
}

impl Finiteness<'_> {
    pub fn new(buffers: &[Buffer]) -> Finiteness<'_> {
        Finiteness { buffers, known: vec![OnceCell::new(); buffers.len()] }
    }

    fn is_finite_constant(&self, BufferId(buffer): BufferId) -> bool {
        *self.known[buffer].get_or_init(|| match &self.buffers[buffer] {
            Buffer::Constant(Constant { source: Source::Tensor(tensor), .. }) => {
                tensor.without_broadcast().scalars().all(|value| value.as_f64().is_finite())
            }
            Buffer::Constant(Constant { source: Source::Encoded(weights), .. }) => {
                weights.decode().scalars().all(|value| value.as_f64().is_finite())
            }
            _ => false,
        })
    }

    /// Sums and products of such terms are taken not to overflow.
    pub fn holds_for(&self, formula: &Formula, id: TermId) -> bool {
        let is_scale = |term: TermId| match &formula.terms[term].0 {
            Term::Load(place) => self.is_finite_constant(place.view.buffer),
            _ => false,
        };
        let is_integer = |term: TermId| match formula.terms[term].0 {
            Term::Cast(x) => formula.terms[x].1.is_integer(),
            _ => false,
        };
        let mut finite: Vec<bool> = Vec::with_capacity(id + 1);
        for (term, dtype) in &formula.terms[..=id] {
            finite.push(match *term {
                _ if !dtype.is_float() => true,
                Term::Constant(value) => value.as_f64().is_finite(),
                Term::Binary(Binary::Mul, x, y)
                    if (is_integer(x) && is_scale(y)) || (is_integer(y) && is_scale(x)) =>
                {
                    true
                }
                Term::Binary(
                    Binary::Add | Binary::Sub | Binary::Mul | Binary::Min | Binary::Max,
                    x,
                    y,
                ) => finite[x] && finite[y],
                Term::Cast(x) | Term::Unary(Unary::HardSwish | Unary::Sigmoid | Unary::Tanh, x) => {
                    finite[x]
                }
                _ => false,
            });
        }
        finite[id]
    }
}
