//! Symbolic sizes as code.
//!
//! A tensor's extent fits an address, but the arithmetic on the way to it need not:
//! `floordiv(16000*n, 44100)` soon passes 32 bits.

use netkiln_graph::{Atom, Dim, Symbol};
use netkiln_kernel::{Binary, Builder, Machine, Type, Val};

/// Gives a symbol's value, as an `Index`.
pub type Symbols<'a, 'b> = &'a dyn Fn(&Symbol) -> Val<'b>;

/// `size` as an `Index`.
pub fn evaluate<'b>(
    b: &'b Builder,
    machine: &Machine,
    size: &Dim,
    symbol: Symbols<'_, 'b>,
) -> Val<'b> {
    let ty = if operands_fit(size, machine) { Type::Index } else { Type::I64 };
    evaluate_as(b, ty, size, symbol).to(Type::Index)
}

/// Whether an `Index` holds `size`, and all that it is computed from.
pub fn fits_index(size: &Dim, machine: &Machine) -> bool {
    let range = !machine.greatest_index()..=machine.greatest_index();
    range.contains(&size.lower_bound())
        && range.contains(&size.upper_bound())
        && operands_fit(size, machine)
}

/// Sums and products may wrap on the way to a result that fits. What is compared or divided may
/// not.
fn operands_fit(size: &Dim, machine: &Machine) -> bool {
    size.terms().flat_map(|(_, atoms)| atoms).all(|atom| match atom {
        Atom::Symbol(_) => true,
        Atom::Min(x, y) | Atom::Max(x, y) | Atom::FloorDiv(x, y) => {
            fits_index(x, machine) && fits_index(y, machine)
        }
    })
}

/// `size`, computed in integers of the type `ty`.
pub fn evaluate_as<'b>(b: &'b Builder, ty: Type, size: &Dim, symbol: Symbols<'_, 'b>) -> Val<'b> {
    evaluate_with(b, ty, size, symbol, &|x, y| x * y)
}

pub(crate) fn evaluate_with<'b>(
    b: &'b Builder,
    ty: Type,
    size: &Dim,
    symbol: Symbols<'_, 'b>,
    multiply: &dyn Fn(Val<'b>, Val<'b>) -> Val<'b>,
) -> Val<'b> {
    let of = |size: &Dim| evaluate_with(b, ty, size, symbol, multiply);
    let atom = |atom: &Atom| match atom {
        Atom::Symbol(name) => symbol(name).to(ty),
        Atom::Min(x, y) => of(x).min(of(y)),
        Atom::Max(x, y) => of(x).max(of(y)),
        Atom::FloorDiv(x, y) if x.lower_bound() >= 0 && y.lower_bound() > 0 => {
            of(x).binary(Binary::DivU, of(y))
        }
        Atom::FloorDiv(x, y) => floor_div(of(x), of(y)),
    };
    size.terms().fold(b.int(ty, 0), |sum, (coefficient, atoms)| {
        sum + multiply(
            atoms.iter().fold(b.int(ty, 1), |product, factor| multiply(product, atom(factor))),
            b.int(ty, coefficient),
        )
    })
}

/// Whether `value`, an `I64`, is one that `symbol` may have and that an `Index` can keep.
pub fn is_within<'b>(value: Val<'b>, symbol: &Symbol, machine: &Machine) -> Val<'b> {
    value.ge(symbol.min()) & value.le(symbol.max().min(machine.greatest_index()))
}

/// Rounds toward negative infinity; a zero divisor gives zero.
fn floor_div<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let divisor = y.eq(0).select(y.like(1), y);
    let quotient = x / divisor;
    let remainder = x - quotient * divisor;
    let rounded_up = remainder.ne(0) & (remainder ^ divisor).lt(0);
    y.eq(0).select(y, rounded_up.select(quotient - 1, quotient))
}
