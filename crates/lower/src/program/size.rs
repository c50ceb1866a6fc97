//! Symbolic sizes as code.

use netkiln_graph::{Atom, Dim, Symbol};
use netkiln_kernel::{Binary, Builder, Val};

pub fn evaluate<'b>(b: &'b Builder, size: &Dim, symbol: &dyn Fn(&Symbol) -> Val<'b>) -> Val<'b> {
    let of = |size: &Dim| evaluate(b, size, symbol);
    let atom = |atom: &Atom| match atom {
        Atom::Symbol(name) => symbol(name),
        Atom::Min(x, y) => of(x).min(of(y)),
        Atom::Max(x, y) => of(x).max(of(y)),
        Atom::FloorDiv(x, y) if x.lower_bound() >= 0 && y.lower_bound() > 0 => of(x).binary(Binary::DivU, of(y)),
        Atom::FloorDiv(x, y) => floor_div(of(x), of(y)),
    };
    size.terms().fold(b.index(0), |sum, (coefficient, atoms)| {
        sum + atoms.iter().fold(b.index(1), |product, factor| product * atom(factor)) * coefficient
    })
}

/// Rounds toward negative infinity; a zero divisor gives zero.
fn floor_div<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let divisor = y.eq(0).select(y.like(1), y);
    let quotient = x / divisor;
    let remainder = x - quotient * divisor;
    let rounded_up = remainder.ne(0) & (remainder ^ divisor).lt(0);
    y.eq(0).select(y, rounded_up.select(quotient - 1, quotient))
}
