//! What can be proved about a size from the bounds of its symbols.

use super::{Atom, Dim, Form, Term};

/// How many atoms one proof may take apart. Each can double the work.
const PROOF_DEPTH: u32 = 5;

pub(super) fn of_terms(terms: &[Term]) -> (i64, i64) {
    terms.iter().fold((0, 0), |sum: (i64, i64), (coefficient, atoms)| {
        let term = atoms
            .iter()
            .fold((*coefficient, *coefficient), |product, atom| corners(product, of_atom(atom), i64::saturating_mul));
        (sum.0.saturating_add(term.0), sum.1.saturating_add(term.1))
    })
}

/// The range of a function that is monotonic in each argument.
fn corners(a: (i64, i64), b: (i64, i64), f: fn(i64, i64) -> i64) -> (i64, i64) {
    let values = [f(a.0, b.0), f(a.0, b.1), f(a.1, b.0), f(a.1, b.1)];
    values.into_iter().fold((i64::MAX, i64::MIN), |(low, high), value| (low.min(value), high.max(value)))
}

fn of_atom(atom: &Atom) -> (i64, i64) {
    match atom {
        Atom::Symbol(symbol) => symbol.bounds(),
        Atom::Min(a, b) => corners(a.bounds(), b.bounds(), i64::min),
        Atom::Max(a, b) => corners(a.bounds(), b.bounds(), i64::max),
        Atom::FloorDiv(a, b) if b.lower_bound() > 0 => corners(a.bounds(), b.bounds(), i64::div_euclid),
        Atom::FloorDiv(a, b) if a.lower_bound() >= 0 && b.lower_bound() >= 0 => (0, a.upper_bound()),
        Atom::FloorDiv(a, _) => {
            let magnitude = a.lower_bound().saturating_abs().max(a.upper_bound().saturating_abs());
            (-magnitude, magnitude)
        }
    }
}

impl Dim {
    fn bounds(&self) -> (i64, i64) {
        match &self.0 {
            Form::Constant(constant) => (*constant, *constant),
            Form::Polynomial(polynomial) => polynomial.bounds,
        }
    }

    /// A number that this is never below.
    pub fn lower_bound(&self) -> i64 {
        self.bounds().0
    }

    /// A number that this is never above.
    pub fn upper_bound(&self) -> i64 {
        self.bounds().1
    }

    /// Whether `self <= other` can be proved.
    pub fn at_most(&self, other: &Dim) -> bool {
        self.upper_bound() <= other.lower_bound() || (other - self).is_non_negative(PROOF_DEPTH)
    }

    /// Whether `self < other` can be proved.
    pub fn less_than(&self, other: &Dim) -> bool {
        self.upper_bound() < other.lower_bound() || (other - self - 1).is_non_negative(PROOF_DEPTH)
    }

    /// Whether `self != other` can be proved.
    pub fn differs_from(&self, other: &Dim) -> bool {
        self.less_than(other) || other.less_than(self)
    }

    pub fn minimum(&self, other: &Dim) -> Dim {
        match self.ordered(other) {
            Some((lesser, _)) => lesser.clone(),
            None => Dim::from_atom(Atom::Min(self.min(other).clone(), self.max(other).clone())),
        }
    }

    pub fn maximum(&self, other: &Dim) -> Dim {
        match self.ordered(other) {
            Some((_, greater)) => greater.clone(),
            None => Dim::from_atom(Atom::Max(self.min(other).clone(), self.max(other).clone())),
        }
    }

    fn ordered<'a>(&'a self, other: &'a Dim) -> Option<(&'a Dim, &'a Dim)> {
        [(self, other), (other, self)].into_iter().find(|(a, b)| a.at_most(b))
    }

    /// Intervals forget that `n` and `min(n, 8)` move together, so this opens one atom at a time.
    fn is_non_negative(&self, depth: u32) -> bool {
        if self.lower_bound() >= 0 {
            return true;
        }
        if depth == 0 || self.upper_bound() < 0 {
            return false;
        }
        let Some((coefficient, atom)) = self.terms().find_map(|term| match term {
            (coefficient, [atom]) if !matches!(atom, Atom::Symbol(_)) => Some((coefficient, atom)),
            _ => None,
        }) else {
            return false;
        };
        let rest = self - Dim::from_atom(atom.clone()) * coefficient;
        let holds_with = |value: &Dim| (&rest + value * coefficient).is_non_negative(depth - 1);
        match atom {
            Atom::Min(a, b) | Atom::Max(a, b) if matches!(atom, Atom::Min(..)) == (coefficient > 0) => {
                holds_with(a) && holds_with(b)
            }
            Atom::Min(a, b) | Atom::Max(a, b) => holds_with(a) || holds_with(b),
            Atom::FloorDiv(a, k) if k.as_const().is_some_and(|k| k > 0) => {
                // k * floor(a / k) lies in a - (k - 1) ..= a, and a multiple of k above -k is not negative.
                let worst = if coefficient > 0 { a - (k - 1) } else { a.clone() };
                (&rest * k + worst * coefficient + (k - 1)).is_non_negative(depth - 1)
            }
            _ => false,
        }
    }
}
