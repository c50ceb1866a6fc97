//! The functions that a library exports, but for those of a context's [lifetime](super::lifetime).

use netkiln_graph::{Dim, Model, Symbol, Value};
use netkiln_kernel::{Architecture, Builder, Element, Function, Global, Op, Type, Val};
use rustc_hash::FxHashSet;

use super::driver::Purpose;
use super::status::{BAD_ARGUMENT, DIMENSION, STATUS_TEXTS, WRONG_STATE, require, success};
use super::{Generator, c_strings};
use crate::emit::context::{Field, READY};
use crate::emit::size;
use crate::memory::ALIGNMENT;
use crate::plan::affine::count;

/// What follows `NAME_` in each exported symbol.
pub const ENTRY_POINTS: [&str; 14] = [
    "signature",
    "context_size",
    "init",
    "init_with",
    "call",
    "run",
    "output_shape",
    "close",
    "error",
    "error_node",
    "reset",
    "state_size",
    "save",
    "restore",
];

/// Engines refuse a whole module if one function has more.
const MOST_WASM_PARAMS: usize = 1000;

/// The context in a block that the caller gave.
pub(super) fn aligned(block: Val) -> Val {
    (block + (ALIGNMENT - 1)) & -(ALIGNMENT as i64)
}

/// What `rest` gives for the context in `block`, if it has been initialized.
pub(super) fn with_context<'b>(block: Val<'b>, rest: impl FnOnce(Val<'b>) -> Val<'b>) -> Val<'b> {
    require(block.ne(0), BAD_ARGUMENT, || {
        let context = aligned(block);
        require(Field::Ready.read(context).eq(READY), BAD_ARGUMENT, || rest(context))
    })
}

/// A driver's arguments, with `buffer` as the one input and the one output.
fn on_buffer<'b>(context: Val<'b>, buffer: Val<'b>) -> [Val<'b>; 3] {
    let list = context.builder.stack(8);
    context.builder.store(Element::Index, list, buffer);
    [context, list, list]
}

impl Generator<'_> {
    pub(super) fn export(&self, suffix: &str, body: impl for<'b> FnOnce(&'b Builder) -> Option<Val<'b>>) -> Global {
        let b = self.builder();
        let function = b.finish(&format!("{}_{suffix}", self.options.name), body(&b));
        self.program.borrow_mut().add_function(Function { exported: true, ..function })
    }

    pub(super) fn entry_points(&self, model: &Model) {
        let state = &self.plan.state;
        let steps = self.driver(&self.plan.steps, Purpose::Call);
        let [reset, save, restore] =
            [&state.reset, &state.save, &state.restore].map(|steps| self.driver(steps, Purpose::Variables));
        self.texts();
        let reset = self.variables([reset, save, restore]);
        self.lifetime(reset);
        let call = self.export("call", |b| Some(self.call(b, model, steps)));
        let run_params = 1 + model.inputs.len() + model.outputs.len() + model.dims.len();
        if self.machine.architecture != Architecture::Wasm || run_params <= MOST_WASM_PARAMS {
            self.export("run", |b| self.run(b, model, call));
        }
        self.export("output_shape", |b| Some(self.output_shape(b)));
    }

    fn texts(&self) {
        let add = |name: &str, bytes| self.program.borrow_mut().add_data(name, bytes);
        let signature = add("signature", c_strings([self.options.signature.as_str()]).0);
        self.export("signature", |b| Some(b.address(signature)));
        let (texts, offsets) = c_strings(STATUS_TEXTS.into_iter().chain(["unknown status"]));
        let texts = add("status_texts", texts);
        self.export("error", |b| {
            let status = b.param(Type::I32);
            let known = offsets[..STATUS_TEXTS.len()].iter().enumerate();
            let unknown = b.index(offsets[STATUS_TEXTS.len()]);
            Some(
                b.address(texts) + known.fold(unknown, |other, (code, &at)| status.eq(code).select(b.index(at), other)),
            )
        });
        self.export("error_node", |b| {
            let block = b.param(Type::Index);
            Some(b.branch(block.ne(0), || vec![Field::ErrorNode.read(aligned(block))], || vec![block])[0])
        });
    }

    /// Runs a driver, and gives its status.
    fn drive<'b>(&self, driver: Global, [context, inputs, outputs]: [Val<'b>; 3]) -> Val<'b> {
        let b = context.builder;
        Field::Status.write(context, b.index(0));
        b.call(driver, &[context, inputs, outputs], None);
        Field::Status.read(context).to(Type::I32)
    }

    /// Gives `NAME_reset`.
    fn variables(&self, [reset, save, restore]: [Global; 3]) -> Global {
        let saved_bytes = self.plan.state.saved_bytes;
        self.export("state_size", |b| Some(b.index(saved_bytes)));
        self.export("save", |b| {
            let [block, out] = [Type::Index; 2].map(|ty| b.param(ty));
            // Saving cannot fail, and so needs no status: its context is `const`.
            let write = |context| {
                b.call(save, &on_buffer(context, out), None);
                success(b)
            };
            Some(with_context(block, |context| require(out.ne(0), BAD_ARGUMENT, || write(context))))
        });
        self.export("restore", |b| {
            let [block, from, size] = [Type::Index; 3].map(|ty| b.param(ty));
            let read =
                |context| require(self.drive(restore, on_buffer(context, from)).eq(0), WRONG_STATE, || success(b));
            let sized = |context| require(size.eq(saved_bytes), WRONG_STATE, || read(context));
            Some(with_context(block, |context| require(from.ne(0), BAD_ARGUMENT, || sized(context))))
        });
        self.export("reset", |b| {
            with_context(b.param(Type::Index), |context| {
                Field::Generator.write(context, Field::Seed.read(context));
                self.drive(reset, [context, b.index(0), b.index(0)])
            });
            None
        })
    }

    fn call<'b>(&self, b: &'b Builder, model: &Model, steps: Global) -> Val<'b> {
        let [block, inputs, outputs, dims] = [Type::Index; 4].map(|ty| b.param(ty));
        let all = |holds: &mut dyn Iterator<Item = Val<'b>>| holds.fold(block.ne(0), |all, one| all & one);
        let lists = [(inputs, model.inputs.len()), (outputs, model.outputs.len()), (dims, model.dims.len())];
        let given = all(&mut lists.iter().filter(|(_, length)| *length > 0).map(|(list, _)| list.ne(0)));
        let run = |context: Val<'b>| {
            let mode = b.query(Op::EnterFloatMode, Type::I64, &[]);
            let status = self.drive(steps, [context, inputs, outputs]);
            b.effect(Op::RestoreFloatMode, &[mode]);
            status
        };
        let free: FxHashSet<&Symbol> = model.dims.iter().collect();
        let with_tensors = |context: Val<'b>| {
            let present = |list: Val<'b>, (index, &value): (usize, &Value)| {
                let elements = count(&model.type_of(value).shape);
                // Where the data decides the size, there must be room for the most.
                let given = elements.symbols().iter().all(|symbol| free.contains(symbol));
                let elements = if given { elements } else { Dim::from(elements.upper_bound()) };
                let empty = self.size(context, &elements).le(0);
                empty | b.load(Element::Index, list + index * self.machine.address_bytes).ne(0)
            };
            let read = model.graph.params[..model.inputs.len()].iter().enumerate().map(|port| present(inputs, port));
            let written =
                model.graph.results[..model.outputs.len()].iter().enumerate().map(|port| present(outputs, port));
            require(all(&mut read.chain(written)), BAD_ARGUMENT, || run(context))
        };
        let with_dims = |context: Val<'b>| {
            let within = model.dims.iter().enumerate().map(|(index, symbol)| {
                let value = b.load(Element::I64, dims + index * 8);
                b.store(Element::Index, context + self.memory.symbol_offset(symbol), value.to(Type::Index));
                size::is_within(value, symbol, self.machine)
            });
            require(all(&mut { within }), DIMENSION, || with_tensors(context))
        };
        with_context(block, |context| {
            Field::ErrorNode.write(context, b.index(0));
            require(given, BAD_ARGUMENT, || with_dims(context))
        })
    }

    fn run<'b>(&self, b: &'b Builder, model: &Model, call: Global) -> Option<Val<'b>> {
        let block = b.param(Type::Index);
        let lists = [
            (Element::Index, model.inputs.len()),
            (Element::Index, model.outputs.len()),
            (Element::I64, model.dims.len()),
        ];
        let params = lists.map(|(element, length)| (0..length).map(|_| b.param(element.loaded())).collect::<Vec<_>>());
        let mut arguments = vec![block];
        for ((element, length), params) in lists.into_iter().zip(params) {
            let (list, width) = (b.stack(8 * length.max(1)), element.bytes(self.machine.address_bytes));
            params.into_iter().enumerate().for_each(|(index, param)| b.store(element, list + index * width, param));
            arguments.push(list);
        }
        b.call(call, &arguments, Some(Type::I32))
    }

    fn output_shape<'b>(&self, b: &'b Builder) -> Val<'b> {
        let (block, output, out) = (b.param(Type::Index), b.param(Type::I32), b.param(Type::Index));
        let shapes = &self.plan.output_shapes;
        let write = |context: Val<'b>| {
            let mut status = b.int(Type::I32, BAD_ARGUMENT);
            for (index, shape) in shapes.iter().enumerate() {
                let chosen = if shape.is_empty() { output.eq(index) } else { output.eq(index) & out.ne(0) };
                b.when(chosen, || {
                    for (axis, extent) in shape.iter().enumerate() {
                        let extent = self.size(context, extent);
                        b.store(Element::I64, out + axis * 8, extent.to(Type::I64));
                    }
                });
                status = chosen.select(success(b), status);
            }
            status
        };
        with_context(block, write)
    }
}
