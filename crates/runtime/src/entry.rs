//! The functions that a library exports, but for those of a context's [lifetime](crate::lifetime).

use netkiln_graph::{self as graph, Dim};
use netkiln_kernel::{Architecture, Builder, Element, Global, Machine, Op, Program, Type, Val};

use crate::context::Field;
use crate::exports::{Exports, aligned, with_context};
use crate::interface::{Body, Interface};
use crate::size;
use crate::status::{BAD_ARGUMENT, DIMENSION, STATUS_TEXTS, WRONG_STATE, require, success};
use crate::text::c_strings;

/// Engines refuse a whole module if one function has more.
const MAX_WASM_PARAMS: usize = 1000;

/// A driver's arguments, with `buffer` as the one input and the one output.
fn on_buffer<'b>(context: Val<'b>, buffer: Val<'b>) -> [Val<'b>; 3] {
    let list = context.builder.stack(8);
    context.builder.store(Element::Index, list, buffer);
    [context, list, list]
}

/// Makes a library of the program that holds `body`.
pub fn add_entry_points(program: &mut Program, machine: &Machine, interface: &Interface, body: &Body) {
    let exports = Exports { program: program.into(), machine, interface, body };
    exports.texts();
    exports.lifetime(exports.variables());
    let call = exports.export("call", |b| Some(exports.call(b)));
    let run_params = 1 + interface.inputs.len() + interface.outputs.len() + interface.dims.len();
    if machine.architecture != Architecture::Wasm || run_params <= MAX_WASM_PARAMS {
        exports.export("run", |b| exports.run(b, call));
    }
    exports.export("output_shape", |b| Some(exports.output_shape(b)));
}

impl Exports<'_> {
    fn texts(&self) {
        let add = |name: &str, bytes| self.program.borrow_mut().add_data(name, bytes);
        let signature = add("signature", c_strings([self.interface.signature.as_str()]).0);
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
    fn variables(&self) -> Global {
        let Body { reset, save, restore, saved_bytes, .. } = *self.body;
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

    fn call<'b>(&self, b: &'b Builder) -> Val<'b> {
        let model = self.interface;
        let [block, inputs, outputs, dims] = [Type::Index; 4].map(|ty| b.param(ty));
        let all = |holds: &mut dyn Iterator<Item = Val<'b>>| holds.fold(block.ne(0), |all, one| all & one);
        let lists = [(inputs, model.inputs.len()), (outputs, model.outputs.len()), (dims, model.dims.len())];
        let given = all(&mut lists.iter().filter(|(_, length)| *length > 0).map(|(list, _)| list.ne(0)));
        let run = |context: Val<'b>| {
            let mode = b.query(Op::EnterFloatMode, Type::I64, &[]);
            let status = self.drive(self.body.call, [context, inputs, outputs]);
            b.effect(Op::RestoreFloatMode, &[mode]);
            status
        };
        let with_tensors = |context: Val<'b>| {
            let present = |list: Val<'b>, (index, ty): (usize, &graph::Type)| {
                let elements = ty.element_count();
                // Where the data decides the size, there must be room for the most.
                let given =
                    elements.symbols().iter().all(|symbol| self.body.symbols.position(symbol) < model.dims.len());
                let elements = if given { elements } else { Dim::from(elements.upper_bound()) };
                let empty = self.size(context, &elements).le(0);
                empty | b.load(Element::Index, list + index * self.machine.address_bytes).ne(0)
            };
            let read = model.inputs.iter().enumerate().map(|port| present(inputs, port));
            let written = model.outputs.iter().enumerate().map(|port| present(outputs, port));
            require(all(&mut read.chain(written)), BAD_ARGUMENT, || run(context))
        };
        let with_dims = |context: Val<'b>| {
            let within = model.dims.iter().enumerate().map(|(index, symbol)| {
                let value = b.load(Element::I64, dims + index * 8);
                self.body.symbols.write(context, symbol, value);
                size::is_within(value, symbol, self.machine)
            });
            require(all(&mut { within }), DIMENSION, || with_tensors(context))
        };
        with_context(block, |context| {
            Field::ErrorNode.write(context, b.index(0));
            require(given, BAD_ARGUMENT, || with_dims(context))
        })
    }

    fn run<'b>(&self, b: &'b Builder, call: Global) -> Option<Val<'b>> {
        let (block, model) = (b.param(Type::Index), self.interface);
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
        let shapes = &self.body.output_shapes;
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
