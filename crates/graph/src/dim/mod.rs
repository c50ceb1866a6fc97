//! Sizes as algebra: canonical polynomials over bounded symbols.
//!
//! Equal forms mean equal values. Unequal forms prove nothing, so ask [`Dim::at_most`] or
//! [`Dim::differs_from`]. Arithmetic saturates; the builder refuses any tensor whose size comes
//! near that. Likewise a polynomial that grows too long becomes one opaque size, of which nothing
//! can be proved, and which no type or op may hold.

mod bounds;
mod ceiling;
mod divide;
mod symbol;

use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

pub use symbol::Symbol;

/// The most factors in a size of a model.
const MAX_FACTORS: usize = 1 << 10;

/// The most factors in any polynomial. It leaves room for the products of a model's sizes that
/// address elements.
const MAX_COMPUTED_FACTORS: usize = 1 << 16;

/// A factor that multiplication cannot take apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    Symbol(Symbol),
    /// Rounds toward negative infinity. A zero divisor gives zero.
    FloorDiv(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
}

/// An integer that may depend on the sizes of a call.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dim(Form);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Form {
    Constant(i64),
    Polynomial(Arc<Polynomial>),
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Polynomial {
    /// Sorted by their atoms, which differ; no coefficient is zero; the constant term comes last.
    terms: Vec<Term>,
    bounds: (i64, i64),
    /// Its bounds where each symbol is at most its typical value, if one of them is unbounded.
    typical: Option<(i64, i64)>,
    factor_count: usize,
}

type Term = (i64, Vec<Atom>);

impl Atom {
    fn is_unbounded(&self) -> bool {
        match self {
            Atom::Symbol(symbol) => symbol.is_unbounded(),
            Atom::FloorDiv(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                a.is_unbounded() || b.is_unbounded()
            }
        }
    }

    fn factor_count(&self) -> usize {
        match self {
            Atom::Symbol(_) => 1,
            Atom::FloorDiv(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                1 + a.factor_count() + b.factor_count()
            }
        }
    }
}

impl Dim {
    pub const ZERO: Dim = Dim(Form::Constant(0));
    pub const ONE: Dim = Dim(Form::Constant(1));

    fn from_terms(terms: impl IntoIterator<Item = Term>) -> Dim {
        let mut terms: Vec<Term> = terms.into_iter().collect();
        terms.sort_by(|a, b| (a.1.is_empty(), &a.1).cmp(&(b.1.is_empty(), &b.1)));
        terms.dedup_by(|next, kept| {
            let alike = next.1 == kept.1;
            if alike {
                kept.0 = kept.0.saturating_add(next.0);
            }
            alike
        });
        terms.retain(|term| term.0 != 0);
        match &terms[..] {
            [] => Dim::ZERO,
            [(constant, atoms)] if atoms.is_empty() => Dim::from(*constant),
            _ => match terms.iter().flat_map(|term| &term.1).map(Atom::factor_count).sum() {
                MAX_COMPUTED_FACTORS.. => Dim::overgrown(),
                factor_count => Dim::polynomial(terms, factor_count),
            },
        }
    }

    fn polynomial(terms: Vec<Term>, factor_count: usize) -> Dim {
        let is_unbounded = terms.iter().flat_map(|term| &term.1).any(Atom::is_unbounded);
        let (bounds, typical) =
            (bounds::of_terms(&terms, false), is_unbounded.then(|| bounds::of_terms(&terms, true)));
        Dim(Form::Polynomial(Arc::new(Polynomial { terms, bounds, typical, factor_count })))
    }

    /// Stands for any size that is too long to write out. All arithmetic on it gives it again.
    fn overgrown() -> Dim {
        let symbol = Symbol::new("too long to write", i64::MIN, i64::MAX);
        Dim::polynomial(vec![(1, vec![Atom::Symbol(symbol)])], MAX_COMPUTED_FACTORS)
    }

    fn is_overgrown(&self) -> bool {
        self.factor_count() >= MAX_COMPUTED_FACTORS
    }

    /// How many atoms it is written with, counting those inside others. That also bounds how deeply
    /// they nest.
    pub(crate) fn factor_count(&self) -> usize {
        match &self.0 {
            Form::Constant(_) => 0,
            Form::Polynomial(polynomial) => polynomial.factor_count,
        }
    }

    pub(crate) fn check_length(&self) -> crate::Result<()> {
        crate::ensure!(
            self.factor_count() <= MAX_FACTORS,
            "a size passes the limit of {MAX_FACTORS} factors"
        );
        Ok(())
    }

    fn from_atom(atom: Atom) -> Dim {
        Dim::from_terms([(1, vec![atom])])
    }

    fn owned_terms(&self) -> impl Iterator<Item = Term> {
        self.terms().map(|(coefficient, atoms)| (coefficient, atoms.to_vec()))
    }

    /// The summands, each a coefficient times a product of atoms. A constant term has no atoms;
    /// zero has no terms.
    pub fn terms(&self) -> impl Iterator<Item = (i64, &[Atom])> {
        let (constant, terms) = match &self.0 {
            Form::Constant(constant) => ((*constant != 0).then_some((*constant, &[][..])), &[][..]),
            Form::Polynomial(polynomial) => (None, &polynomial.terms[..]),
        };
        terms.iter().map(|(coefficient, atoms)| (*coefficient, &atoms[..])).chain(constant)
    }

    pub fn as_const(&self) -> Option<i64> {
        match self.0 {
            Form::Constant(constant) => Some(constant),
            Form::Polynomial(_) => None,
        }
    }

    /// The value, if it is a constant and not negative.
    pub fn as_usize(&self) -> Option<usize> {
        usize::try_from(self.as_const()?).ok()
    }

    /// The symbol, if this is exactly one symbol.
    pub fn as_symbol(&self) -> Option<&Symbol> {
        let mut terms = self.terms();
        match (terms.next(), terms.next()) {
            (Some((1, [Atom::Symbol(symbol)])), None) => Some(symbol),
            _ => None,
        }
    }

    pub fn is_zero(&self) -> bool {
        self.as_const() == Some(0)
    }

    pub fn is_one(&self) -> bool {
        self.as_const() == Some(1)
    }

    /// The symbols that this depends on, each once, sorted by name.
    pub fn symbols(&self) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        for atom in self.terms().flat_map(|(_, atoms)| atoms) {
            match atom {
                Atom::Symbol(symbol) => symbols.push(symbol.clone()),
                Atom::FloorDiv(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                    symbols.extend(a.symbols().into_iter().chain(b.symbols()));
                }
            }
        }
        symbols.sort();
        symbols.dedup();
        symbols
    }

    /// Replaces the symbols for which `value_of` has an answer.
    pub fn substitute(&self, value_of: &dyn Fn(&Symbol) -> Option<Dim>) -> Dim {
        if self.is_overgrown() {
            return self.clone();
        }
        let replace = |atom: &Atom| match atom {
            Atom::Symbol(symbol) => value_of(symbol).unwrap_or_else(|| symbol.clone().into()),
            Atom::FloorDiv(a, b) => a.substitute(value_of).floor_div(&b.substitute(value_of)),
            Atom::Min(a, b) => a.substitute(value_of).minimum(&b.substitute(value_of)),
            Atom::Max(a, b) => a.substitute(value_of).maximum(&b.substitute(value_of)),
        };
        let term = |(coefficient, atoms): (i64, &[Atom])| {
            atoms.iter().fold(Dim::from(coefficient), |p, a| p * replace(a))
        };
        self.terms().map(term).fold(Dim::ZERO, |sum, term| sum + term)
    }

    /// The product of some sizes; one if there are none.
    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Dim {
        dims.into_iter().fold(Dim::ONE, |product, dim| product * dim)
    }

    fn plus(&self, other: &Dim) -> Dim {
        match (self.as_const(), other.as_const()) {
            (Some(a), Some(b)) => a.saturating_add(b).into(),
            _ if self.is_overgrown() || other.is_overgrown() => Dim::overgrown(),
            _ => Dim::from_terms(self.owned_terms().chain(other.owned_terms())),
        }
    }

    fn minus(&self, other: &Dim) -> Dim {
        self.plus(&-other)
    }

    fn times(&self, other: &Dim) -> Dim {
        if let (Some(a), Some(b)) = (self.as_const(), other.as_const()) {
            return a.saturating_mul(b).into();
        }
        let copies = |of: &Dim, into: &Dim| of.factor_count() * into.terms().count().max(1);
        if copies(self, other) + copies(other, self) >= MAX_COMPUTED_FACTORS {
            return Dim::overgrown();
        }
        Dim::from_terms(self.terms().flat_map(|(a, left)| {
            other.terms().map(move |(b, right)| {
                let mut atoms = [left, right].concat();
                atoms.sort();
                (a.saturating_mul(b), atoms)
            })
        }))
    }
}

impl From<i64> for Dim {
    fn from(constant: i64) -> Dim {
        Dim(Form::Constant(constant))
    }
}

impl From<i32> for Dim {
    fn from(constant: i32) -> Dim {
        i64::from(constant).into()
    }
}

impl From<usize> for Dim {
    fn from(constant: usize) -> Dim {
        i64::try_from(constant).unwrap_or(i64::MAX).into()
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Dim {
        Dim::from_atom(Atom::Symbol(symbol))
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Dim {
        dim.clone()
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $implementation:ident;)+) => {$(
        impl<T: Into<Dim>> $trait<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$implementation(&other.into())
            }
        }

        impl<T: Into<Dim>> $trait<T> for &Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$implementation(&other.into())
            }
        }
    )+};
}

operators! {
    Add add plus;
    Sub sub minus;
    Mul mul times;
}

impl Neg for &Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self * -1
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Atom::Symbol(symbol) => write!(f, "{symbol}"),
            Atom::FloorDiv(a, b) => write!(f, "floordiv({a}, {b})"),
            Atom::Min(a, b) => write!(f, "min({a}, {b})"),
            Atom::Max(a, b) => write!(f, "max({a}, {b})"),
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(constant) = self.as_const() {
            return write!(f, "{constant}");
        }
        for (position, (coefficient, atoms)) in self.terms().enumerate() {
            f.write_str(match (position, coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let magnitude = coefficient.unsigned_abs();
            let number = (magnitude != 1 || atoms.is_empty()).then(|| magnitude.to_string());
            let factors: Vec<String> =
                number.into_iter().chain(atoms.iter().map(Atom::to_string)).collect();
            f.write_str(&factors.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
