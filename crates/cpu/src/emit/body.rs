//! Emits a formula at one point: a single element, or a vector of neighbours along one axis.
//!
//! Any formula can be asked for as a vector. A term that is the same in every lane is computed
//! once, and one with no vector form is computed lane by lane.

use netkiln_graph::{DType, Fault};
use netkiln_kernel::{Compare, Convert, Op, Type, Val};
use netkiln_plan::affine::is;
use netkiln_plan::{Formula, Place, Term, TermId};
use netkiln_runtime::context;

use super::arithmetic::{self, decode, element, encode, fits_lane};
use super::frame::{Argument, Frame};
use super::{idioms, range};

#[derive(Clone)]
pub struct Point<'b> {
    pub at: Vec<Val<'b>>,
    pub lanes: Option<Lanes<'b>>,
}

#[derive(Clone, Copy)]
pub struct Lanes<'b> {
    pub axis: usize,
    /// How many are in use, if not all.
    pub count: Option<Val<'b>>,
}

impl<'b> Point<'b> {
    pub fn scalar(at: Vec<Val<'b>>) -> Point<'b> {
        Point { at, lanes: None }
    }

    pub fn count(&self) -> Option<Val<'b>> {
        self.lanes.and_then(|lanes| lanes.count)
    }

    pub fn with(&self, axis: usize, coordinate: Val<'b>) -> Point<'b> {
        let mut moved = self.clone();
        moved.at[axis] = coordinate;
        moved
    }
}

fn splat(value: Val) -> Val {
    if value.ty() == Type::Bool { encode(DType::Bool, value).splat().ne(0) } else { value.splat() }
}

#[derive(Clone)]
pub struct Body<'a, 'b> {
    frame: &'a Frame<'b>,
    formula: &'a Formula,
    /// Scalars that hold for a whole inner loop.
    hoisted: Vec<Option<Val<'b>>>,
}

impl<'a, 'b> Body<'a, 'b> {
    pub fn new(frame: &'a Frame<'b>, formula: &'a Formula) -> Body<'a, 'b> {
        Body { frame, formula, hoisted: vec![None; formula.terms.len()] }
    }

    /// Computes here what does not change along `axis`, for use by a loop along it.
    pub fn hoist(&self, at: &[Val<'b>], axis: usize) -> Body<'a, 'b> {
        let point = Point::scalar(at.to_vec());
        let mut evaluation = Evaluation::new(self, &point, None);
        let varying = varying(self.formula, axis);
        for term in (0..varying.len()).filter(|&term| !varying[term]) {
            evaluation.scalar(term);
        }
        Body { hoisted: evaluation.scalars, ..*self }
    }

    pub fn value(&self, point: &Point<'b>) -> Val<'b> {
        Evaluation::new(self, point, None).root()
    }

    /// The value of a formula of some `result`.
    pub fn result(&self, point: &Point<'b>, result: Val<'b>) -> Val<'b> {
        Evaluation::new(self, point, Some(result)).root()
    }

    /// Runs a formula that ends in a store, given what its kernel's work came to.
    pub fn store(&self, point: &Point<'b>, result: Option<Val<'b>>) {
        Evaluation::new(self, point, result).root();
    }
}

/// For each term, whether it changes along `axis`.
pub fn varying(formula: &Formula, axis: usize) -> Vec<bool> {
    let mut varying: Vec<bool> = Vec::with_capacity(formula.terms.len());
    for (term, _) in &formula.terms {
        let itself = matches!(term, Term::Result | Term::Store(..))
            || term.affine().is_some_and(|at| at.varies(axis));
        varying.push(itself || term.operands().iter().any(|&operand| varying[operand]));
    }
    varying
}

struct Evaluation<'a, 'b> {
    frame: &'a Frame<'b>,
    formula: &'a Formula,
    point: &'a Point<'b>,
    varying: Vec<bool>,
    scalars: Vec<Option<Val<'b>>>,
    vectors: Vec<Option<Val<'b>>>,
}

impl<'a, 'b> Evaluation<'a, 'b> {
    fn new(
        body: &Body<'a, 'b>,
        point: &'a Point<'b>,
        result: Option<Val<'b>>,
    ) -> Evaluation<'a, 'b> {
        let Body { frame, formula, .. } = *body;
        let varying = point.lanes.map_or_else(Vec::new, |lanes| varying(formula, lanes.axis));
        let (mut scalars, mut vectors) = (body.hoisted.clone(), vec![None; formula.terms.len()]);
        if let Some(term) = formula.terms.iter().position(|(term, _)| *term == Term::Result) {
            (if point.lanes.is_some() { &mut vectors } else { &mut scalars })[term] = result;
        }
        Evaluation { frame, formula, point, varying, scalars, vectors }
    }

    fn root(&mut self) -> Val<'b> {
        match self.point.lanes {
            Some(lanes) => self.vector(self.formula.root, lanes),
            None => self.scalar(self.formula.root),
        }
    }

    fn dtype(&self, term: TermId) -> DType {
        self.formula.terms[term].1
    }

    /// A term with no origin of its own counts as part of the one that needs it.
    fn enter(&self, term: TermId) -> Option<u32> {
        self.formula.origin(term).map(|origin| self.frame.enter(origin))
    }

    fn leave(&self, outer: Option<u32>) {
        if let Some(outer) = outer {
            self.frame.b.set_origin(outer);
        }
    }

    fn address(&mut self, place: &Place) -> Val<'b> {
        let direct = self.frame.address(&place.view, &self.point.at);
        place.indirect.iter().fold(direct, |sum, (index, stride)| {
            sum + self.scalar(*index).to(Type::Index) * self.frame.bytes(&place.view, stride)
        })
    }

    fn scalar(&mut self, id: TermId) -> Val<'b> {
        if let Some(known) = self.scalars[id] {
            return known;
        }
        let (b, (term, dtype)) = (self.frame.b, &self.formula.terms[id]);
        let outer = self.enter(id);
        let value = match term {
            Term::Constant(value) => arithmetic::constant(b, *value),
            Term::Position(affine) => self.frame.position(affine, &self.point.at),
            Term::Load(place) => decode(*dtype, b.load(element(*dtype), self.address(place))),
            Term::Store(place, value) => {
                let value = self.scalar(*value);
                b.store(element(*dtype), self.address(place), encode(*dtype, value));
                value
            }
            Term::InRange { index, limit, site } => {
                let index = self.scalar(*index).to(Type::I64);
                let inside = index.compare(Compare::LtU, self.frame.size(limit).to(Type::I64));
                let resolve = self.frame.resolve;
                b.when(!inside, || {
                    context::fail(
                        resolve(Argument::Context),
                        Fault::Index,
                        resolve(Argument::Site(*site)),
                    )
                });
                inside.select(index, 0)
            }
            _ => self.compute(id, &mut Self::scalar),
        };
        self.leave(outer);
        self.scalars[id] = Some(value);
        value
    }

    fn vector(&mut self, id: TermId, lanes: Lanes<'b>) -> Val<'b> {
        if let Some(known) = self.vectors[id] {
            return known;
        }
        let (b, (term, dtype)) = (self.frame.b, &self.formula.terms[id]);
        let outer = self.enter(id);
        let value = match term {
            Term::Load(place) if !self.varying[id] && self.scalars[id].is_none() => {
                decode(*dtype, b.load_splat(element(*dtype), self.address(place)))
            }
            _ if !self.varying[id] => splat(self.scalar(id)),
            _ if !self.has_vector_form(id, lanes) => self.lane_by_lane(id, lanes),
            Term::Load(place) => {
                let (address, stride) = (self.address(place), &place.view.at.strides[lanes.axis]);
                let loaded = match is(stride, 1) {
                    true => b.load_vector(element(*dtype), address, lanes.count),
                    false => b.load_strided(
                        element(*dtype),
                        address,
                        self.frame.bytes(&place.view, stride),
                    ),
                };
                decode(*dtype, loaded)
            }
            Term::Store(place, value) => {
                let value = self.vector(*value, lanes);
                b.store_lanes(
                    element(*dtype),
                    self.address(place),
                    encode(*dtype, value),
                    lanes.count,
                );
                value
            }
            _ => self.compute(id, &mut |this, operand| this.vector(operand, lanes)),
        };
        self.leave(outer);
        self.vectors[id] = Some(value);
        value
    }

    /// The terms that are alike for scalars and vectors.
    fn compute(
        &mut self,
        id: TermId,
        get: &mut dyn FnMut(&mut Self, TermId) -> Val<'b>,
    ) -> Val<'b> {
        let (term, dtype) = &self.formula.terms[id];
        if let Some((x, y, addend)) = idioms::multiply_add(self.formula, id) {
            return get(self, x).mul_add(get(self, y), get(self, addend));
        }
        if let Some((x, low, high)) = idioms::rounding_to_integer(self.formula, id) {
            let scaled = idioms::scaled_integer(self.formula, x);
            if let Some((sum, scale)) = scaled.filter(|_| self.frame.machine.is_micro()) {
                let (sum, scale) = (get(self, sum), get(self, scale));
                let args = [sum, scale, sum.like(low as i64), sum.like(high as i64)];
                return self.frame.b.pure(Op::Requantize, sum.ty(), &args);
            }
            let real = get(self, x);
            let real = if self.frame.finiteness.holds_for(self.formula, x) {
                real
            } else {
                real.eq(real).select(real, 0.0)
            };
            return real.max(low).min(high).convert(Convert::Nearest, Type::I32);
        }
        // Narrow integers are held in 32 bits, and need not be wrapped where they cannot pass their
        // type.
        let dtype = if range::cannot_wrap(self.formula, id) { &DType::I32 } else { dtype };
        match *term {
            Term::Unary(kind, x) => arithmetic::unary(kind, *dtype, get(self, x)),
            Term::Binary(kind, x, y) => {
                arithmetic::binary(kind, *dtype, get(self, x), get(self, y))
            }
            Term::Compare(kind, x, y) => {
                arithmetic::compare(kind, self.dtype(x), get(self, x), get(self, y))
            }
            Term::Select(condition, x, y) => {
                let (condition, x, y) = (get(self, condition), get(self, x), get(self, y));
                if *dtype == DType::Bool {
                    (condition & x) | (!condition & y)
                } else {
                    condition.select(x, y)
                }
            }
            Term::Cast(x) => arithmetic::cast(self.dtype(x), *dtype, get(self, x)),
            Term::Bitcast(x) => arithmetic::bitcast(self.dtype(x), *dtype, get(self, x)),
            _ => unreachable!("a leaf is handled by the caller, and a result is given"),
        }
    }

    fn has_vector_form(&self, id: TermId, lanes: Lanes) -> bool {
        let (term, dtype) = &self.formula.terms[id];
        let direct = |place: &Place| place.indirect.iter().all(|(index, _)| !self.varying[*index]);
        let dense = |place: &Place| is(&place.view.at.strides[lanes.axis], 1);
        fits_lane(*dtype)
            && match term {
                Term::Load(place) => direct(place) && (dense(place) || lanes.count.is_none()),
                Term::Store(place, _) => direct(place) && dense(place),
                Term::Binary(kind, ..) => arithmetic::has_vector_form(*kind, *dtype),
                Term::Compare(_, x, _) => fits_lane(self.dtype(*x)),
                Term::Cast(x) => arithmetic::casts_in_lanes(self.dtype(*x), *dtype),
                _ => true,
            }
    }

    /// Computes a term in a loop over the lanes. Its operands that have a vector form pass through
    /// the stack.
    fn lane_by_lane(&mut self, id: TermId, lanes: Lanes<'b>) -> Val<'b> {
        let (b, width) = (self.frame.b, self.frame.lanes());
        let mut scalars = self.scalars.clone();
        let mut stashed: Vec<(TermId, Val)> = Vec::new();
        let mut pending = self.formula.terms[id].0.operands();
        let mut seen = vec![false; scalars.len()];
        while let Some(operand) = pending.pop() {
            let (term, dtype) = &self.formula.terms[operand];
            if std::mem::replace(&mut seen[operand], true) {
                continue;
            } else if !self.varying[operand] {
                scalars[operand] = Some(self.scalar(operand));
            } else if !matches!(term, Term::Load(_)) && self.has_vector_form(operand, lanes) {
                let slot = b.stack(width * 4);
                b.store(
                    stash(*dtype).0,
                    slot,
                    encode(stash(*dtype).1, self.vector(operand, lanes)),
                );
                stashed.push((operand, slot));
            } else {
                pending.extend(term.operands());
            }
        }
        let (term, dtype) = &self.formula.terms[id];
        let gathered = (!matches!(term, Term::Store(..))).then(|| b.stack(width * 4));
        b.each((0, lanes.count.unwrap_or(b.index(width)), 1), |lane| {
            let point =
                Point::scalar(self.point.with(lanes.axis, self.point.at[lanes.axis] + lane).at);
            for &(operand, slot) in &stashed {
                let (element, coding) = stash(self.dtype(operand));
                scalars[operand] = Some(decode(coding, b.load(element, slot + lane * 4)));
            }
            let body = Body { frame: self.frame, formula: self.formula, hoisted: scalars };
            let value = Evaluation {
                scalars: body.hoisted.clone(),
                ..Evaluation::new(&body, &point, None)
            }
            .scalar(id);
            if let Some(slot) = gathered {
                b.store(stash(*dtype).0, slot + lane * 4, encode(stash(*dtype).1, value));
            }
        });
        gathered.map_or(b.index(0), |slot| {
            decode(stash(*dtype).1, b.load_vector(stash(*dtype).0, slot, None))
        })
    }
}

/// How a lane is kept on the stack: as it is held, but for a `Bool`, which is encoded as for
/// memory.
fn stash(dtype: DType) -> (netkiln_kernel::Element, DType) {
    let held = if dtype.is_float() { DType::F32 } else { DType::I32 };
    (element(held), if dtype == DType::Bool { dtype } else { held })
}
