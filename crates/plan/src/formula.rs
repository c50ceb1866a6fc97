//! What a kernel computes for one element: a small expression over loads at linear positions.

use netkiln_graph::{Binary, Compare, DType, Dim, Origin, Scalar, Unary};

use crate::affine::Affine;
use crate::buffer::View;

/// A place where a call can fail, as an index into [`Plan::sites`](crate::Plan::sites).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SiteId(pub usize);

pub type TermId = usize;

/// A view, and further steps through its buffer that the data decides, as `(count, stride)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub view: View,
    pub indirect: Vec<(TermId, Dim)>,
}

impl From<View> for Place {
    fn from(view: View) -> Place {
        Place { view, indirect: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    Constant(Scalar),
    /// A linear function of the coordinates, as a number.
    Position(Affine),
    Load(Place),
    /// What the kernel's own work gives for this element: a sum of products, say.
    Result,
    Unary(Unary, TermId),
    Binary(Binary, TermId, TermId),
    Compare(Compare, TermId, TermId),
    Select(TermId, TermId, TermId),
    Cast(TermId),
    Bitcast(TermId),
    /// The index if it lies in `0..limit`. Otherwise the call fails, and this is zero so that
    /// nothing is overrun.
    InRange {
        index: TermId,
        limit: Dim,
        site: SiteId,
    },
    Store(Place, TermId),
}

impl Term {
    pub fn place(&self) -> Option<&Place> {
        match self {
            Term::Load(place) | Term::Store(place, _) => Some(place),
            _ => None,
        }
    }

    pub fn affine(&self) -> Option<&Affine> {
        match self {
            Term::Position(at) => Some(at),
            _ => self.place().map(|place| &place.view.at),
        }
    }

    pub fn operands(&self) -> Vec<TermId> {
        let mut operands = Vec::new();
        self.clone().each_operand(|operand| operands.push(*operand));
        operands
    }

    fn each_operand(&mut self, mut visit: impl FnMut(&mut TermId)) {
        match self {
            Term::Constant(_) | Term::Position(_) | Term::Result => {}
            Term::Load(place) => place.indirect.iter_mut().for_each(|(index, _)| visit(index)),
            Term::Unary(_, x)
            | Term::Cast(x)
            | Term::Bitcast(x)
            | Term::InRange { index: x, .. } => visit(x),
            Term::Binary(_, x, y) | Term::Compare(_, x, y) => [x, y].into_iter().for_each(visit),
            Term::Select(condition, x, y) => [condition, x, y].into_iter().for_each(visit),
            Term::Store(place, value) => {
                place.indirect.iter_mut().for_each(|(index, _)| visit(index));
                visit(value);
            }
        }
    }
}

/// Terms, each after its operands and each only once.
#[derive(Clone, Debug, Default)]
pub struct Formula {
    pub terms: Vec<(Term, DType)>,
    pub root: TermId,
    /// For each term, the nodes that it computes.
    origins: Vec<Option<Origin>>,
}

impl Formula {
    pub fn leaf(term: Term, dtype: DType) -> Formula {
        Formula { terms: vec![(term, dtype)], root: 0, origins: vec![None] }
    }

    pub fn load(view: View) -> Formula {
        let dtype = view.dtype;
        Formula::leaf(Term::Load(view.into()), dtype)
    }

    pub fn constant(value: Scalar) -> Formula {
        Formula::leaf(Term::Constant(value), value.dtype())
    }

    /// The term that `make` builds from the roots of `operands`.
    pub fn combine(
        operands: &[&Formula],
        dtype: DType,
        make: impl FnOnce(&[TermId]) -> Term,
    ) -> Formula {
        let mut combined = Formula::default();
        let roots: Vec<TermId> = operands.iter().map(|operand| combined.include(operand)).collect();
        combined.push(make(&roots), dtype);
        combined
    }

    pub fn binary(&self, kind: Binary, other: &Formula) -> Formula {
        Formula::combine(&[self, other], self.dtype(), |roots| {
            Term::Binary(kind, roots[0], roots[1])
        })
    }

    pub fn cast(&self, dtype: DType) -> Formula {
        if dtype == self.dtype() {
            self.clone()
        } else {
            Formula::combine(&[self], dtype, |root| Term::Cast(root[0]))
        }
    }

    pub fn stored(&self, view: View) -> Formula {
        let mut store =
            Formula::combine(&[self], self.dtype(), |root| Term::Store(view.into(), root[0]));
        store.origins[store.root] = self.origins[self.root].clone();
        store
    }

    pub fn origin(&self, term: TermId) -> Option<&Origin> {
        self.origins[term].as_ref()
    }

    /// Puts the terms that compute something, and have no origin yet, down to `origin`.
    pub fn claim(&mut self, origin: &Origin) {
        for ((term, _), own) in self.terms.iter().zip(&mut self.origins) {
            if own.is_none() && !origin.sources().is_empty() && !term.operands().is_empty() {
                *own = Some(origin.clone());
            }
        }
    }

    /// Makes `term` the root.
    pub fn push(&mut self, term: Term, dtype: DType) -> TermId {
        let entry = (term, dtype);
        self.root = self.terms.iter().position(|known| *known == entry).unwrap_or_else(|| {
            self.terms.push(entry);
            self.origins.push(None);
            self.terms.len() - 1
        });
        self.root
    }

    pub fn include(&mut self, other: &Formula) -> TermId {
        self.include_with(other, |_, term| term)
    }

    /// Adds the terms of `other`, each as `change` leaves it, and gives its root. That is told a
    /// term's id in `other`, and sees it with its operands' ids in this formula.
    pub fn include_with(
        &mut self,
        other: &Formula,
        mut change: impl FnMut(TermId, Term) -> Term,
    ) -> TermId {
        let mut ids = Vec::with_capacity(other.terms.len());
        for ((term, dtype), origin) in other.terms.iter().zip(&other.origins) {
            let mut term = term.clone();
            term.each_operand(|operand| *operand = ids[*operand]);
            let known = self.terms.len();
            let id = self.push(change(ids.len(), term), *dtype);
            if id == known {
                self.origins[id].clone_from(origin);
            }
            ids.push(id);
        }
        self.root = ids[other.root];
        self.root
    }

    /// The terms that `root` needs, each as `add` puts it in the new formula. That sees a term with
    /// its operands' new ids, and gives the id that stands for it.
    pub fn rebuilt(
        &self,
        root: TermId,
        mut add: impl FnMut(&mut Formula, Term, DType) -> TermId,
    ) -> Formula {
        let mut needed = vec![false; root + 1];
        needed[root] = true;
        for id in (0..=root).rev() {
            if needed[id] {
                self.terms[id].0.operands().into_iter().for_each(|operand| needed[operand] = true);
            }
        }
        let (mut rebuilt, mut ids) = (Formula::default(), vec![0; root + 1]);
        for id in (0..=root).filter(|&id| needed[id]) {
            let (mut term, dtype) = self.terms[id].clone();
            term.each_operand(|operand| *operand = ids[*operand]);
            ids[id] = add(&mut rebuilt, term, dtype);
            rebuilt.origins[ids[id]].clone_from(&self.origins[id]);
        }
        Formula { root: ids[root], ..rebuilt }
    }

    pub fn dtype(&self) -> DType {
        self.terms[self.root].1
    }

    pub fn root_term(&self) -> &Term {
        &self.terms[self.root].0
    }

    /// The view, if all that this does is read one.
    pub fn as_view(&self) -> Option<&View> {
        match self.root_term() {
            Term::Load(place) if place.indirect.is_empty() => Some(&place.view),
            _ => None,
        }
    }

    /// Where the root stores.
    pub fn target(&self) -> &View {
        match self.root_term() {
            Term::Store(place, _) => &place.view,
            _ => unreachable!("a kernel's formula ends in a store"),
        }
    }

    pub fn has(&self, wanted: impl Fn(&Term) -> bool) -> bool {
        self.terms.iter().any(|(term, _)| wanted(term))
    }

    pub fn affines(&self) -> impl Iterator<Item = &Affine> {
        self.terms.iter().filter_map(|(term, _)| term.affine())
    }

    pub fn affines_mut(&mut self) -> impl Iterator<Item = &mut Affine> {
        self.terms.iter_mut().filter_map(|(term, _)| match term {
            Term::Position(at) => Some(at),
            Term::Load(place) | Term::Store(place, _) => Some(&mut place.view.at),
            _ => None,
        })
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.terms.iter().filter_map(|(term, _)| term.place()).map(|place| &place.view)
    }

    pub fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        self.terms.iter_mut().filter_map(|(term, _)| match term {
            Term::Load(place) | Term::Store(place, _) => Some(&mut place.view),
            _ => None,
        })
    }

    pub fn moved(&self, change: impl Fn(&Affine) -> Affine) -> Formula {
        let mut moved = self.clone();
        moved.affines_mut().for_each(|at| *at = change(at));
        moved
    }

    pub fn reshape(&self, from: &[Dim], to: &[Dim]) -> Option<Formula> {
        let mut reshaped = self.clone();
        for at in reshaped.affines_mut() {
            *at = at.reshape(from, to)?;
        }
        Some(reshaped)
    }

    /// Takes out a load that is all that is first done with the result, if it is added to it and
    /// does not vary along `axis`. A sum can start from such a bias, and so save its addition.
    pub fn take_bias(&mut self, axis: usize) -> Option<Formula> {
        let result = self.terms.iter().position(|(term, _)| *term == Term::Result)?;
        let terms = self.terms.iter().map(|(term, _)| term).enumerate();
        let users: Vec<(TermId, &Term)> =
            terms.filter(|(_, term)| term.operands().contains(&result)).collect();
        let [(sum, &Term::Binary(Binary::Add, x, y))] = users[..] else { return None };
        let (bias, dtype) = &self.terms[if x == result { y } else { x }];
        let Term::Load(Place { view, indirect }) = bias else { return None };
        if !indirect.is_empty() || view.at.varies(axis) {
            return None;
        }
        let (bias, mut rest) = (Formula::leaf(bias.clone(), *dtype), Formula::default());
        rest.include_with(self, |id, term| if id == sum { Term::Result } else { term });
        *self = rest;
        Some(bias)
    }

    /// Why it is not a formula of `rank` coordinates, if it is not. Only one that follows some work
    /// has a result.
    pub fn fault(&self, rank: usize, follows_work: bool) -> Option<String> {
        let of_term = |(id, (term, dtype)): (usize, &(Term, DType))| {
            let is = |operand: TermId| self.terms[operand].1 == *dtype;
            let why = match *term {
                _ if term.operands().iter().any(|&operand| operand >= id) => {
                    "comes before an operand"
                }
                _ if term.affine().is_some_and(|at| at.strides.len() != rank) => {
                    "has another number of axes"
                }
                _ if term.place().is_some_and(|place| place.view.dtype != *dtype) => {
                    "differs in type from its view"
                }
                Term::Result if !follows_work => "is the result of no work",
                Term::Unary(_, x) | Term::Store(_, x) if !is(x) => {
                    "differs in type from its operand"
                }
                Term::Binary(_, x, y) | Term::Select(_, x, y) if !is(x) || !is(y) => {
                    "differs in type from an operand"
                }
                _ => return None,
            };
            Some(format!("term {id} {why}"))
        };
        let rootless = (self.root >= self.terms.len()).then(|| "a formula has no root".to_owned());
        rootless.or_else(|| self.terms.iter().enumerate().find_map(of_term))
    }

    /// As [`Formula::fault`], for one that must end in a store.
    pub fn store_fault(&self, rank: usize, follows_work: bool) -> Option<String> {
        let stores = || matches!(self.root_term(), Term::Store(..));
        self.fault(rank, follows_work)
            .or_else(|| (!stores()).then(|| "its formula ends in no store".to_owned()))
    }

    /// Roughly the instructions that one element, or one vector of them, takes.
    pub fn cost(&self) -> usize {
        let cost = |term: &Term| match term {
            Term::Constant(_) | Term::Result => 0,
            Term::Unary(
                Unary::Neg | Unary::Abs | Unary::Not | Unary::Floor | Unary::Ceil | Unary::Round,
                _,
            ) => 1,
            Term::Cast(_) => 1,
            Term::Unary(Unary::HardSwish | Unary::Sqrt, _) | Term::Binary(Binary::Div, ..) => 4,
            Term::Unary(..) | Term::InRange { .. } => 16,
            Term::Binary(Binary::Pow | Binary::Rem, ..) => 48,
            _ => 1,
        };
        self.terms.iter().map(|(term, _)| cost(term)).sum()
    }
}
