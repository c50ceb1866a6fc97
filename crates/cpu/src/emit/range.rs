//! The least and greatest value of a formula's narrow integers, which spares wrapping them.

use netkiln_graph::{Binary, DType};
use netkiln_plan::{Formula, Term, TermId};

use super::idioms::rounding_to_integer;

type Range = (i128, i128);

fn is_narrow(dtype: DType) -> bool {
    dtype.is_integer() && dtype.bits() < 32
}

/// Whether term `id` is arithmetic on narrow integers, or a cast between them, whose exact value
/// its type holds.
pub fn cannot_wrap(formula: &Formula, id: TermId) -> bool {
    let (Term::Binary(_, operand, _) | Term::Cast(operand), dtype) = formula.terms[id] else {
        return false;
    };
    if !is_narrow(dtype) || !is_narrow(formula.terms[operand].1) {
        return false;
    }
    let mut ranges: Vec<Option<Range>> = Vec::with_capacity(id + 1);
    for term in 0..=id {
        ranges.push(exact(formula, term, &ranges));
    }
    ranges[id].is_some()
}

/// The range of a narrow term, if the ranges of those before it show that it does not wrap.
fn exact(formula: &Formula, id: TermId, known: &[Option<Range>]) -> Option<Range> {
    let of = |term: TermId| {
        let dtype = formula.terms[term].1;
        is_narrow(dtype).then(|| known[term].unwrap_or(dtype.integer_range()))
    };
    let (term, dtype) = Some(&formula.terms[id]).filter(|(_, dtype)| is_narrow(*dtype))?;
    let range = match *term {
        Term::Constant(value) => (value.as_i64().into(), value.as_i64().into()),
        Term::Cast(x) => of(x).or_else(|| {
            rounding_to_integer(formula, id).map(|(_, low, high)| (low as _, high as _))
        })?,
        Term::Binary(kind, x, y) => match (kind, of(x)?, of(y)?) {
            (Binary::Add, x, y) => (x.0 + y.0, x.1 + y.1),
            (Binary::Sub, x, y) => (x.0 - y.1, x.1 - y.0),
            (Binary::Min, x, y) => (x.0.min(y.0), x.1.min(y.1)),
            (Binary::Max, x, y) => (x.0.max(y.0), x.1.max(y.1)),
            _ => return None,
        },
        _ => return None,
    };
    let (least, greatest) = dtype.integer_range();
    (least <= range.0 && range.1 <= greatest).then_some(range)
}
