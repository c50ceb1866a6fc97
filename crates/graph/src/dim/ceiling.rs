//! Upper bounds that are themselves sizes, so that memory can follow the sizes that a caller names
//! at run time.

use super::{Atom, Dim, Symbol};

/// How many atoms are taken apart to see what cancels. Each can double the work.
const DEPTH: u32 = 4;

type IsGiven<'a> = &'a dyn Fn(&Symbol) -> bool;

impl Dim {
    /// A size that depends only on the symbols that are given, never falls as they grow, and is
    /// never below this one. So its value where they are largest bounds this size in every call.
    pub fn ceiling(&self, is_given: IsGiven) -> Dim {
        let ceiling = self.ceiling_within(is_given, DEPTH);
        if ceiling.check_length().is_ok() { ceiling } else { self.upper_bound().into() }
    }

    fn ceiling_within(&self, is_given: IsGiven, depth: u32) -> Dim {
        if self.rises(is_given) {
            return self.clone();
        }
        let of_terms =
            || self.terms().fold(Dim::ZERO, |sum, term| sum + term_ceiling(term, is_given, depth));
        let ceiling = (depth > 0)
            .then(|| self.ceiling_by_cases(is_given, depth - 1))
            .flatten()
            .unwrap_or_else(of_terms);
        ceiling.minimum(&self.upper_bound().into())
    }

    /// Whether it is plainly its own ceiling.
    fn rises(&self, is_given: IsGiven) -> bool {
        self.terms().all(|(coefficient, atoms)| {
            let is_positive =
                |atom: &Atom| atoms.len() == 1 || Dim::from_atom(atom.clone()).lower_bound() >= 0;
            atoms.is_empty()
                || (coefficient > 0
                    && atoms.iter().all(|atom| atom.rises(is_given) && is_positive(atom)))
        })
    }

    /// Opens one atom, since `n + max(0, 7 - n)` is far below the sum of its terms' ceilings.
    fn ceiling_by_cases(&self, is_given: IsGiven, depth: u32) -> Option<Dim> {
        let lone = self.terms().filter_map(|term| match term {
            (coefficient, [atom]) if !matches!(atom, Atom::Symbol(_)) => Some((coefficient, atom)),
            _ => None,
        });
        let (coefficient, atom) =
            lone.min_by_key(|&(coefficient, atom)| coefficient > 0 && atom.rises(is_given))?;
        let rest = self - Dim::from_atom(atom.clone()) * coefficient;
        let with = |value: &Dim| (&rest + value * coefficient).ceiling_within(is_given, depth);
        match atom {
            Atom::Min(a, b) | Atom::Max(a, b)
                if matches!(atom, Atom::Max(..)) == (coefficient > 0) =>
            {
                Some(with(a).maximum(&with(b)))
            }
            Atom::Min(a, b) | Atom::Max(a, b) => Some(with(a).minimum(&with(b))),
            // Past this, multiplying by the divisor could saturate.
            Atom::FloorDiv(a, k) if k.as_const().is_some_and(|k| (1..1 << 16).contains(&k)) => {
                let worst = if coefficient > 0 { a.clone() } else { a - (k - 1) };
                Some((&rest * k + worst * coefficient).ceiling_within(is_given, depth).floor_div(k))
            }
            _ => None,
        }
    }
}

fn term_ceiling((coefficient, atoms): (i64, &[Atom]), is_given: IsGiven, depth: u32) -> Dim {
    let least = |atom: &Atom| Dim::from_atom(atom.clone()).lower_bound();
    let ceiling = |atom: &Atom| atom.ceiling(is_given, depth);
    if atoms.len() > 1 && atoms.iter().any(|atom| least(atom) < 0) {
        let magnitude = |atom: &Atom| ceiling(atom).maximum(&least(atom).saturating_abs().into());
        return atoms
            .iter()
            .fold(coefficient.saturating_abs().into(), |product, atom| product * magnitude(atom));
    }
    let factor = |atom: &Atom| if coefficient > 0 { ceiling(atom) } else { least(atom).into() };
    atoms.iter().fold(coefficient.into(), |product, atom| product * factor(atom))
}

impl Atom {
    fn rises(&self, is_given: IsGiven) -> bool {
        match self {
            Atom::Symbol(symbol) => is_given(symbol),
            Atom::Min(a, b) | Atom::Max(a, b) => a.rises(is_given) && b.rises(is_given),
            Atom::FloorDiv(a, b) => {
                a.rises(is_given) && b.as_const().is_some_and(|divisor| divisor > 0)
            }
        }
    }

    fn ceiling(&self, is_given: IsGiven, depth: u32) -> Dim {
        let of = |size: &Dim| size.ceiling_within(is_given, depth);
        match self {
            Atom::Symbol(symbol) if is_given(symbol) => symbol.clone().into(),
            Atom::Symbol(symbol) => symbol.ceiling().map_or(symbol.max().into(), of),
            Atom::Min(a, b) => of(a).minimum(&of(b)),
            Atom::Max(a, b) => of(a).maximum(&of(b)),
            Atom::FloorDiv(a, b) if b.lower_bound() >= 0 => {
                of(a).maximum(&Dim::ZERO).floor_div(&b.lower_bound().max(1).into())
            }
            Atom::FloorDiv(a, _) => of(a).maximum(&a.lower_bound().saturating_abs().into()),
        }
    }
}
