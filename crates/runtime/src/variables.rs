//! The exported functions that act on a model's variables between calls.

use netkiln_graph::{Fault, Symbol};
use netkiln_kernel::{Element, Global, Type, Val};

use crate::context::{Field, READY};
use crate::exports::{Exports, aligned, with_context};
use crate::interface::Body;
use crate::status::{BAD_ARGUMENT, DIMENSION, NO_GPU, WRONG_STATE, require, success};

/// A driver's arguments, with `buffer` as the one output.
fn on_buffer<'b>(context: Val<'b>, buffer: Val<'b>) -> [Val<'b>; 3] {
    let list = context.builder.stack(8);
    context.builder.store(Element::Index, list, buffer);
    [context, list, list]
}

impl Exports<'_> {
    /// Gives `NAME_reset`.
    pub fn variables(&self) -> Global {
        let Body { reset, save, restore, ref saved_bytes, .. } = *self.body;
        self.export("state_size", |b| Some(b.index(saved_bytes.as_usize().unwrap_or(0))));
        self.export("saved_size", |b| {
            let (block, none) = (b.param(Type::Index), || vec![b.index(0)]);
            let of = |context| {
                let size = || vec![self.size(context, saved_bytes).to(Type::Index)];
                b.branch(Field::Ready.read(context).eq(READY), size, none)
            };
            Some(b.branch(block.ne(0), || of(aligned(block)), none)[0])
        });
        self.export("save", |b| {
            let [block, out] = [Type::Index; 2].map(|ty| b.param(ty));
            // Its context is `const`, so the function that saves must not fail. What could is
            // checked here.
            let write = |context| {
                let fits = self
                    .body
                    .state_dims
                    .iter()
                    .map(|symbol| self.state_dim(context, symbol).le(symbol.max()));
                require(
                    fits.fold(out.ne(0), |all, one| all & one),
                    Fault::Bound.status().into(),
                    || match self.body.device {
                        // A GPU can be lost at any time.
                        Some(_) => self.drive(save, on_buffer(context, out)),
                        None => {
                            b.call(save, &on_buffer(context, out), None);
                            success(b)
                        }
                    },
                )
            };
            Some(with_context(block, |context| require(out.ne(0), BAD_ARGUMENT, || write(context))))
        });
        self.export("restore", |b| {
            let [block, from, size] = [Type::Index; 3].map(|ty| b.param(ty));
            let read = |context| {
                let (inputs, length) = (b.stack(16), b.stack(8));
                b.store(Element::I64, length, size.to(Type::I64));
                b.store(Element::Index, inputs, from);
                b.store(Element::Index, inputs + self.machine.address_bytes, length);
                let status = self.drive(restore, [context, inputs, b.index(0)]);
                (status.eq(0) | status.eq(NO_GPU)).select(status, WRONG_STATE)
            };
            Some(with_context(block, |context| require(from.ne(0), BAD_ARGUMENT, || read(context))))
        });
        self.export("reset", |b| {
            with_context(b.param(Type::Index), |context| {
                Field::Generator.write(context, Field::Seed.read(context));
                self.drive(reset, [context, b.index(0), b.index(0)])
            });
            None
        })
    }

    fn state_dim<'b>(&self, context: Val<'b>, symbol: &Symbol) -> Val<'b> {
        self.size(context, &symbol.clone().into()).to(Type::I64)
    }

    /// Exports a function of a context and a list with an entry for each of the variables'
    /// dimensions.
    fn on_state_dims(&self, suffix: &str, body: impl for<'b> Fn(Val<'b>, Val<'b>) -> Val<'b>) {
        self.export(suffix, |b| {
            let [block, list] = [Type::Index; 2].map(|ty| b.param(ty));
            let is_given =
                if self.body.state_dims.is_empty() { b.int(Type::Bool, 1) } else { list.ne(0) };
            Some(with_context(block, |context| {
                require(is_given, BAD_ARGUMENT, || body(context, list))
            }))
        });
    }

    /// A variable's elements stay where they are as it grows, so rewinding it only changes its
    /// extents.
    pub fn state_dims(&self) {
        let dims = || self.body.state_dims.iter().enumerate();
        self.on_state_dims("state_dims", |context, list| {
            dims().for_each(|(index, symbol)| {
                list.builder.store(Element::I64, list + index * 8, self.state_dim(context, symbol))
            });
            success(list.builder)
        });
        self.on_state_dims("rewind", |context, list| {
            let b = list.builder;
            let wanted = |index: usize| b.load(Element::I64, list + index * 8);
            let fits = |(index, symbol): (usize, &Symbol)| {
                wanted(index).ge(symbol.min()) & wanted(index).le(self.state_dim(context, symbol))
            };
            require(
                dims().map(fits).fold(b.int(Type::Bool, 1), |all, one| all & one),
                DIMENSION,
                || {
                    dims().for_each(|(index, symbol)| {
                        self.body.symbols.write(context, symbol, wanted(index))
                    });
                    success(b)
                },
            )
        });
    }
}
