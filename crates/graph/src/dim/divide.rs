//! Division of sizes.

use super::{Atom, Dim, MAX_FACTORS};

impl Dim {
    /// Divides, rounding toward negative infinity. A zero divisor gives zero.
    pub fn floor_div(&self, divisor: &Dim) -> Dim {
        match divisor.as_const() {
            Some(0) => Dim::ZERO,
            Some(k) if k < 0 => (-self).floor_div(&-divisor),
            Some(k) => self.floor_div_by(k),
            None => {
                let exact = self.exact_div(divisor).filter(|_| divisor.differs_from(&Dim::ZERO));
                exact.unwrap_or_else(|| {
                    Dim::from_atom(Atom::FloorDiv(self.clone(), divisor.clone()))
                })
            }
        }
    }

    /// Divides by a positive size, rounding up.
    pub fn ceil_div(&self, divisor: &Dim) -> Dim {
        self.exact_div(divisor).unwrap_or_else(|| (self + divisor - 1).floor_div(divisor))
    }

    /// The size that gives `self` when multiplied by `divisor`, if there is one as a polynomial.
    pub fn exact_div(&self, divisor: &Dim) -> Option<Dim> {
        if let (Some(a), Some(b)) = (self.as_const(), divisor.as_const()) {
            return (a.checked_rem(b)? == 0).then(|| (a / b).into());
        }
        let (scale, factors) = divisor.leading_term()?;
        let (mut quotient, mut rest) = (Dim::ZERO, self.clone());
        // Long division. Each step cancels the leading term, unless a coefficient has saturated.
        while let Some((coefficient, atoms)) = rest.leading_term() {
            if rest.is_overgrown() || quotient.factor_count() > MAX_FACTORS {
                return None;
            }
            let mut remaining = atoms.to_vec();
            for factor in factors {
                remaining.remove(remaining.iter().position(|atom| atom == factor)?);
            }
            if coefficient.checked_rem(scale)? != 0 || coefficient.unsigned_abs() >= i64::MAX as u64
            {
                return None;
            }
            let step = Dim::from_terms([(coefficient / scale, remaining)]);
            rest = rest - &step * divisor;
            quotient = quotient + step;
        }
        Some(quotient)
    }

    fn leading_term(&self) -> Option<(i64, &[Atom])> {
        self.terms().max_by_key(|&(_, atoms)| (atoms.len(), atoms))
    }

    fn floor_div_by(&self, k: i64) -> Dim {
        if let Some(constant) = self.as_const() {
            return constant.div_euclid(k).into();
        }
        if self.is_overgrown() {
            return self.clone();
        }
        let whole = Dim::from_terms(
            self.owned_terms()
                .filter(|(coefficient, atoms)| atoms.is_empty() || coefficient % k == 0)
                .map(|(coefficient, atoms)| (coefficient.div_euclid(k), atoms)),
        );
        let rest = self - &whole * k;
        let (least, greatest) =
            (rest.lower_bound().div_euclid(k), rest.upper_bound().div_euclid(k));
        if least == greatest {
            return whole + least;
        }
        let common =
            rest.terms().filter(|(_, atoms)| !atoms.is_empty()).fold(k, |g, (c, _)| gcd(g, c % k));
        if common > 1 {
            return whole + rest.floor_div_by(common).floor_div_by(k / common);
        }
        // floor((floor(a / j) + b) / k) = floor((a + j * b) / (j * k))
        for term in rest.terms() {
            if let (1, [inner @ Atom::FloorDiv(a, j)]) = term
                && let Some(both) = j.as_const().and_then(|j| j.checked_mul(k))
            {
                return whole
                    + (a + (&rest - Dim::from_atom(inner.clone())) * j).floor_div_by(both);
            }
        }
        whole + Dim::from_atom(Atom::FloorDiv(rest, k.into()))
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}
