//! Groups of terms that take fewer instructions together than apart.

use netkiln_graph::{Binary, DType, Unary};
use netkiln_plan::{Formula, Term, TermId};

/// `x * y + addend`, unless the formula computes coordinates: fusing would change which way their
/// `floor` falls.
pub fn multiply_add(formula: &Formula, id: TermId) -> Option<(TermId, TermId, TermId)> {
    let (Term::Binary(Binary::Add, left, right), DType::F32) = formula.terms[id] else {
        return None;
    };
    let product = |term: TermId, addend: TermId| match formula.terms[term].0 {
        Term::Binary(Binary::Mul, x, y) => Some((x, y, addend)),
        _ => None,
    };
    // Quantized results are the same on every target, and not every target can fuse.
    let rounds = |term: &Term| {
        matches!(
            term,
            Term::Position(_)
                | Term::Unary(Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc, _)
        )
    };
    product(left, right).or_else(|| product(right, left)).filter(|_| !formula.has(rounds))
}

fn constant(formula: &Formula, id: TermId) -> Option<f64> {
    if let Term::Constant(value) = formula.terms[id].0 { Some(value.as_f64()) } else { None }
}

/// A narrow integer that is `round(x)` between whole limits, as `(x, low, high)`. Zero lies between
/// them.
pub fn rounding_to_integer(formula: &Formula, id: TermId) -> Option<(TermId, f64, f64)> {
    let (Term::Cast(mut real), dtype) = formula.terms[id] else { return None };
    if !dtype.is_integer() || dtype.bits() > 16 || formula.terms[real].1 != DType::F32 {
        return None;
    }
    let (least, greatest) = dtype.integer_range();
    let (mut low, mut high) = (least as f64, greatest as f64);
    while let Term::Binary(kind @ (Binary::Min | Binary::Max), x, y) = formula.terms[real].0 {
        let (limit, rest) = constant(formula, y)
            .map(|limit| (limit, x))
            .or_else(|| Some((constant(formula, x)?, y)))?;
        match kind {
            Binary::Min if limit >= 0.0 && limit.fract() == 0.0 => high = high.min(limit),
            Binary::Max if limit <= 0.0 && limit.fract() == 0.0 => low = low.max(limit),
            _ => return None,
        }
        real = rest;
    }
    if let Term::Unary(Unary::Round, x) = formula.terms[real].0 {
        Some((x, low, high))
    } else {
        None
    }
}

/// A float that is an integer of up to 32 bits times a scale, as `(integer, scale)`.
pub fn scaled_integer(formula: &Formula, id: TermId) -> Option<(TermId, TermId)> {
    let Term::Binary(Binary::Mul, left, right) = formula.terms[id].0 else { return None };
    let integer = |real: TermId| {
        let Term::Cast(x) = formula.terms[real].0 else { return None };
        let dtype = formula.terms[x].1;
        (dtype == DType::I32 || dtype.is_integer() && dtype.bits() < 32).then_some(x)
    };
    integer(left).zip(Some(right)).or(integer(right).zip(Some(left)))
}
