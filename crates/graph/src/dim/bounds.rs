//! What can be proved about a size from the bounds of its symbols.

use super::{Atom, Dim, Form, Term};

/// How many atoms one proof may take apart. Each can double the work.
const PROOF_DEPTH: u32 = 5;

/// With `typical`, each symbol is taken to be at most its typical value.
pub(super) fn of_terms(terms: &[Term], typical: bool) -> (i64, i64) {
    terms.iter().fold((0, 0), |sum: (i64, i64), (coefficient, atoms)| {
        let term = atoms.iter().fold((*coefficient, *coefficient), |product, atom| {
            corners(product, of_atom(atom, typical), i64::saturating_mul)
        });
        (sum.0.saturating_add(term.0), sum.1.saturating_add(term.1))
    })
}

/// The range of a function that is monotonic in each argument.
fn corners(a: (i64, i64), b: (i64, i64), f: fn(i64, i64) -> i64) -> (i64, i64) {
    let values = [f(a.0, b.0), f(a.0, b.1), f(a.1, b.0), f(a.1, b.1)];
    values
        .into_iter()
        .fold((i64::MAX, i64::MIN), |(low, high), value| (low.min(value), high.max(value)))
}

fn of_atom(atom: &Atom, typical: bool) -> (i64, i64) {
    let of = |size: &Dim| if typical { size.typical_bounds() } else { size.bounds() };
    match atom {
        Atom::Symbol(symbol) => {
            (symbol.min(), if typical { symbol.typical() } else { symbol.max() })
        }
        // Broadcasting multiplies by `min(1, n)`. Taken as negative, that factor would give the
        // product a vast range, so it is worth a proof.
        Atom::Min(a, b) if a.is_one() && of(b).0 < 0 && b.is_non_negative(PROOF_DEPTH) => (0, 1),
        Atom::Min(a, b) => corners(of(a), of(b), i64::min),
        Atom::Max(a, b) => corners(of(a), of(b), i64::max),
        Atom::FloorDiv(a, b) if of(b).0 > 0 => corners(of(a), of(b), i64::div_euclid),
        Atom::FloorDiv(a, b) if of(a).0 >= 0 && of(b).0 >= 0 => (0, of(a).1),
        Atom::FloorDiv(a, _) => {
            let magnitude = of(a).0.saturating_abs().max(of(a).1.saturating_abs());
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

    pub(crate) fn typical_bounds(&self) -> (i64, i64) {
        match &self.0 {
            Form::Polynomial(polynomial) => polynomial.typical.unwrap_or(polynomial.bounds),
            Form::Constant(constant) => (*constant, *constant),
        }
    }

    /// Its upper bound, with each unbounded symbol at its typical value. Costs and limits are
    /// judged by this.
    pub fn typical(&self) -> i64 {
        self.typical_bounds().1
    }

    /// Whether it depends on a dimension that has no bound.
    pub fn is_unbounded(&self) -> bool {
        matches!(&self.0, Form::Polynomial(polynomial) if polynomial.typical.is_some())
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
            None => self.without_limit_above(other).unwrap_or_else(|| {
                Dim::from_atom(Atom::Min(self.min(other).clone(), self.max(other).clone()))
            }),
        }
    }

    /// `min(min(513, n), 512)` is `min(n, 512)`.
    fn without_limit_above(&self, other: &Dim) -> Option<Dim> {
        [(self, other), (other, self)].into_iter().find_map(|(inner, limit)| {
            let [(1, [Atom::Min(first, second)])] = inner.terms().collect::<Vec<_>>()[..] else {
                return None;
            };
            (limit.as_const()? <= first.as_const()?).then(|| second.minimum(limit))
        })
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
        let lone = self.terms().filter_map(|term| match term {
            (coefficient, [atom]) if !matches!(atom, Atom::Symbol(_)) => Some((coefficient, atom)),
            _ => None,
        });
        // Where both cases must hold, taking them apart loses nothing. So those come first.
        let needs_both = |coefficient: i64, atom: &Atom| match atom {
            Atom::Min(..) => coefficient > 0,
            Atom::Max(..) => coefficient < 0,
            _ => false,
        };
        let Some((coefficient, atom)) =
            lone.min_by_key(|&(coefficient, atom)| !needs_both(coefficient, atom))
        else {
            return false;
        };
        let rest = self - Dim::from_atom(atom.clone()) * coefficient;
        let holds_with = |value: &Dim| (&rest + value * coefficient).is_non_negative(depth - 1);
        match atom {
            Atom::Min(a, b) | Atom::Max(a, b) if needs_both(coefficient, atom) => {
                holds_with(a) && holds_with(b)
            }
            Atom::Min(a, b) | Atom::Max(a, b) => holds_with(a) || holds_with(b),
            Atom::FloorDiv(a, k) if k.as_const().is_some_and(|k| k > 0) => {
                // k * floor(a / k) lies in a - (k - 1) ..= a, and a multiple of k above -k is not
                // negative.
                let worst = if coefficient > 0 { a - (k - 1) } else { a.clone() };
                (&rest * k + worst * coefficient + (k - 1)).is_non_negative(depth - 1)
            }
            _ => false,
        }
    }
}
