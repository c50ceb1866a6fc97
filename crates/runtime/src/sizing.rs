//! Computes how large a context and its parts are, from the largest sizes that it will be called
//! with.
//!
//! It runs before the CPU is known and before there is a context, so it uses only integers and a
//! list on the stack: the limit of each free dimension, and then each derived size. Sizes that
//! could overflow are refused.

use std::cell::Cell;

use indexmap::IndexSet;
use netkiln_graph::{self as graph, Dim, MAX_TENSOR_BYTES, Symbol};
use netkiln_kernel::{Binary, Builder, Element, Global, Type, Val};

use crate::exports::Exports;
use crate::size;
use crate::status::{BAD_ARGUMENT, DIMENSION, require, success};

/// The most sizes that may be derived for a context, which keeps their list within half of a call's
/// stack.
pub const MAX_DERIVED: usize = 4096;

/// No product may pass this, so that a size's terms add up within 64 bits.
const MAX_PRODUCT: i64 = 1 << 50;

/// Register allocation is slow on long functions.
const SIZES_PER_FUNCTION: usize = 32;

/// `size` as an `I64`, and whether that is right because nothing on the way was too large.
pub fn checked<'b>(
    b: &'b Builder,
    size: &Dim,
    symbol: size::Symbols<'_, 'b>,
) -> (Val<'b>, Val<'b>) {
    let fits = Cell::new(b.int(Type::Bool, 1));
    let multiply = |x: Val<'b>, y: Val<'b>| {
        if x.as_int() != Some(1) && y.as_int() != Some(1) {
            fits.set(
                fits.get() & x.abs().le(x.like(MAX_PRODUCT).binary(Binary::DivU, y.abs().max(1))),
            );
        }
        x * y
    };
    (size::evaluate_with(b, Type::I64, size, symbol, &multiply), fits.get())
}

pub struct Sizing<'a, 'e> {
    exports: &'a Exports<'e>,
    listed: IndexSet<Symbol>,
    /// `(list, max_dims) -> status`
    fill: Global,
}

impl<'a, 'e> Sizing<'a, 'e> {
    pub fn new(exports: &'a Exports<'e>) -> Self {
        let (dims, derived) = (&exports.interface.dims, &exports.body.derived);
        let listed = dims.iter().chain(derived.iter().map(|(symbol, _)| symbol)).cloned().collect();
        let mut sizing = Sizing { exports, listed, fill: Global::Weights };
        sizing.fill = sizing.add_fill();
        sizing
    }

    fn address<'b>(&self, list: Val<'b>, symbol: &Symbol) -> Val<'b> {
        list + 8 * self
            .listed
            .get_index_of(symbol)
            .expect("a size depends only on those that are listed")
    }

    pub fn checked<'b>(&self, list: Val<'b>, size: &Dim) -> (Val<'b>, Val<'b>) {
        checked(list.builder, size, &|symbol| {
            list.builder.load(Element::I64, self.address(list, symbol))
        })
    }

    /// Functions of a list, which each give whether `step` holds for some of the items.
    fn in_parts<T>(
        &self,
        items: &[T],
        step: impl for<'b> Fn(Val<'b>, &T) -> Val<'b>,
    ) -> Vec<Global> {
        let part = |items: &[T]| {
            let b = Builder::new(self.exports.machine.lanes);
            let list = b.param(Type::Index);
            let holds = items.iter().fold(b.int(Type::Bool, 1), |all, item| all & step(list, item));
            self.exports.define("sizes", &b, Some(holds.to(Type::I32)))
        };
        items.chunks(SIZES_PER_FUNCTION).map(part).collect()
    }

    fn add_fill(&self) -> Global {
        let Exports { machine, interface, body, .. } = self.exports;
        let greatest = MAX_PRODUCT.min(machine.greatest_index());
        let mut parts = self.in_parts(&body.derived, |list, (symbol, sizes)| {
            let (zero, yes) = (list.builder.int(Type::I64, 0), list.builder.int(Type::Bool, 1));
            let each = sizes.iter().map(|size| self.checked(list, size));
            let (value, fits) =
                each.fold((zero, yes), |all, one| (all.0.max(one.0), all.1 & one.1));
            list.builder.store(Element::I64, self.address(list, symbol), value);
            fits & value.le(greatest)
        });
        // A library with bounds was checked when it was built.
        let is_given = |symbol: &Symbol| self.listed.contains(symbol);
        let bytes = |ty: &graph::Type| {
            ty.shape.iter().fold(Dim::from(ty.dtype.size()), |all, extent| {
                all * extent.ceiling(&is_given).maximum(&Dim::ONE)
            })
        };
        let ports =
            interface.inputs.iter().chain(&interface.outputs).filter(|ty| ty.is_unbounded());
        let ports = Vec::from_iter(ports.map(bytes).collect::<IndexSet<Dim>>());
        parts.extend(self.in_parts(&ports, |list, bytes| {
            let (bytes, fits) = self.checked(list, bytes);
            fits & bytes.le(greatest.min(MAX_TENSOR_BYTES as i64))
        }));

        let b = Builder::new(machine.lanes);
        let [list, max_dims] = [Type::Index; 2].map(|ty| b.param(ty));
        let derive = || {
            let mut within = b.int(Type::Bool, 1);
            for (index, symbol) in interface.dims.iter().enumerate() {
                let bound = || vec![b.int(Type::I64, symbol.max().min(machine.greatest_index()))];
                let limit = b.branch(
                    max_dims.ne(0),
                    || vec![b.load(Element::I64, max_dims + index * 8)],
                    bound,
                )[0];
                b.store(Element::I64, self.address(list, symbol), limit);
                within = within & size::is_within(limit, symbol, machine);
            }
            let holds =
                |&part| b.call(part, &[list], Some(Type::I32)).expect("it has a result").ne(0);
            require(within, DIMENSION, || {
                require(
                    parts.iter().map(holds).fold(within, |all, one| all & one),
                    DIMENSION,
                    || success(&b),
                )
            })
        };
        let needs_limits = interface.dims.iter().any(Symbol::is_unbounded);
        let status =
            if needs_limits { require(max_dims.ne(0), BAD_ARGUMENT, derive) } else { derive() };
        self.exports.define("sizes", &b, Some(status))
    }

    /// The list for `max_dims`, which may be null, and a status that says whether it is any good.
    pub fn list<'b>(&self, max_dims: Val<'b>) -> (Val<'b>, Val<'b>) {
        let b = max_dims.builder;
        let list = b.stack(8 * self.listed.len().max(1));
        (list, b.call(self.fill, &[list, max_dims], Some(Type::I32)).expect("it gives a status"))
    }

    /// A size in terms of those in a good list, as an `I64`.
    pub fn value<'b>(&self, list: Val<'b>, size: &Dim) -> Val<'b> {
        self.checked(list, size).0
    }

    /// Copies a good list into a context.
    pub fn keep<'b>(&self, list: Val<'b>, context: Val<'b>) {
        let b = list.builder;
        b.each((0, 8 * self.listed.len(), 8), |at| {
            let size = b.load(Element::I64, list + at).to(Type::Index);
            b.store(Element::Index, self.exports.body.symbols.limits(context) + at, size);
        });
    }
}
