//! The functions that a library exports, but for those of a context's [lifetime](crate::lifetime)
//! and its [variables](crate::variables).

use indexmap::IndexSet;
use netkiln_graph::{self as graph, Dim, Symbol};
use netkiln_kernel::{Architecture, Builder, Element, Global, Machine, Op, Program, Type, Val};

use crate::context::{Field, READY, REFUSED};
use crate::exports::{DEVICE_ENTRY_POINT, Exports, aligned, with_context};
use crate::interface::{Body, Interface};
use crate::status::{BAD_ARGUMENT, DIMENSION, STATUS_TEXTS, require, success};
use crate::{size, sizing};

/// Engines refuse a whole module if one function has more.
const MAX_WASM_PARAMS: usize = 1000;

/// Makes a library of the program that holds `body`.
pub fn add_entry_points(
    program: &mut Program,
    machine: &Machine,
    interface: &Interface,
    body: &Body,
) {
    let exports = Exports { program: program.into(), machine, interface, body };
    exports.texts();
    exports.lifetime(exports.variables());
    let call = exports.export("call", |b| Some(exports.call(b)));
    let run_params = 1 + interface.inputs.len() + interface.outputs.len() + interface.dims.len();
    if machine.architecture != Architecture::Wasm || run_params <= MAX_WASM_PARAMS {
        exports.export("run", |b| exports.run(b, call));
    }
    exports.export("output_shape", |b| Some(exports.output_shape(b)));
    exports.export("output_bound", |b| Some(exports.output_bound(b)));
    exports.state_dims();
    if interface.names_device {
        exports.device_name();
    }
}

impl Exports<'_> {
    fn texts(&self) {
        let (signature, _) = self.add_texts("signature", [self.interface.signature.as_str()]);
        self.export("signature", |b| Some(b.address(signature)));
        let (texts, offsets) =
            self.add_texts("status_texts", STATUS_TEXTS.into_iter().chain(["unknown status"]));
        self.export("error", |b| {
            let status = b.param(Type::I32);
            let known = offsets[..STATUS_TEXTS.len()].iter().enumerate();
            let unknown = b.index(offsets[STATUS_TEXTS.len()]);
            Some(
                b.address(texts)
                    + known.fold(unknown, |other, (code, &at)| {
                        status.eq(code).select(b.index(at), other)
                    }),
            )
        });
        self.export("error_node", |b| {
            let (block, null) = (b.param(Type::Index), || vec![b.index(0)]);
            let node = |context| {
                b.branch(
                    Field::Ready.read(context).eq(READY) | Field::Ready.read(context).eq(REFUSED),
                    || vec![Field::ErrorNode.read(context)],
                    null,
                )
            };
            Some(b.branch(block.ne(0), || node(aligned(block)), null)[0])
        });
    }

    fn device_name(&self) {
        let (cpu, _) = self.add_texts("device_name", ["cpu"]);
        self.export(DEVICE_ENTRY_POINT, |b| {
            let (block, null) = (b.param(Type::Index), || vec![b.index(0)]);
            let name = || match self.body.device {
                Some(device) => b.call(device.name, &[aligned(block)], Some(Type::Index)),
                None => Some(b.address(cpu)),
            };
            let is_ready = || Field::Ready.read(aligned(block)).eq(READY);
            let if_ready = || b.branch(is_ready(), || Vec::from_iter(name()), null);
            Some(b.branch(block.ne(0), if_ready, null)[0])
        });
    }

    fn call<'b>(&self, b: &'b Builder) -> Val<'b> {
        let model = self.interface;
        let [block, inputs, outputs, dims] = [Type::Index; 4].map(|ty| b.param(ty));
        let all = |holds: &mut dyn Iterator<Item = Val<'b>>| {
            holds.fold(block.ne(0), |all, one| all & one)
        };
        let lists = [
            (inputs, model.inputs.len()),
            (outputs, model.outputs.len()),
            (dims, model.dims.len()),
        ];
        let given =
            all(&mut lists.iter().filter(|(_, length)| *length > 0).map(|(list, _)| list.ne(0)));
        let run = |context: Val<'b>| {
            let mode = b.query(Op::EnterFloatMode, Type::I64, &[]);
            let (pace, pool) = (self.body.pool.pace, Field::Pool.read(context));
            if let Some([begin, _]) = pace {
                let mix = |mixed: Val<'b>, dim: &Symbol| {
                    mixed * 1_000_003 + self.size(context, &dim.clone().into())
                };
                b.call(begin, &[pool, model.dims.iter().fold(b.index(0), mix)], None);
            }
            let status = self.drive(self.body.call, [context, inputs, outputs]);
            if let Some([_, end]) = pace {
                b.call(end, &[pool], None);
            }
            b.effect(Op::RestoreFloatMode, &[mode]);
            status
        };
        let with_tensors = |context: Val<'b>| {
            let present = |list: Val<'b>, (index, ty): (usize, &graph::Type)| {
                let elements = ty.element_count();
                // Where the data decides the size, there must be room for the most.
                let given =
                    elements.symbols().iter().all(|symbol| self.body.symbols.is_free(symbol));
                let elements = if given { elements } else { Dim::from(elements.upper_bound()) };
                let empty = self.size(context, &elements).le(0);
                empty | b.load(Element::Index, list + index * self.machine.address_bytes).ne(0)
            };
            let read = model.inputs.iter().enumerate().map(|port| present(inputs, port));
            let written = model.outputs.iter().enumerate().map(|port| present(outputs, port));
            require(all(&mut read.chain(written)), BAD_ARGUMENT, || run(context))
        };
        let complaints = |symbol: &Symbol| {
            let max =
                if symbol.is_unbounded() { String::new() } else { format!(" to {}", symbol.max()) };
            [
                format!("the dimension {symbol}, from {}{max}", symbol.min()),
                format!("the dimension {symbol}, above its max_dims"),
            ]
        };
        let complaints: Vec<String> = model.dims.iter().flat_map(complaints).collect();
        let (texts, offsets) =
            self.add_texts("dimension_texts", complaints.iter().map(String::as_str));
        let with_dims = |context: Val<'b>| {
            // The offset of the first complaint that holds, or -1.
            let mut complaint = b.index(-1);
            for (index, symbol) in model.dims.iter().enumerate().rev() {
                let value = b.load(Element::I64, dims + index * 8);
                self.body.symbols.write(context, symbol, value);
                let limit = b
                    .load(Element::Index, self.body.symbols.limits(context) + index * 8)
                    .to(Type::I64);
                complaint = value.le(limit).select(complaint, offsets[2 * index + 1]);
                complaint = size::is_within(value, symbol, self.machine)
                    .select(complaint, offsets[2 * index]);
            }
            b.when(complaint.ge(0), || {
                Field::ErrorNode.write(context, b.address(texts) + complaint)
            });
            require(complaint.lt(0), DIMENSION, || with_tensors(context))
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
        let params = lists.map(|(element, length)| {
            (0..length).map(|_| b.param(element.loaded())).collect::<Vec<_>>()
        });
        let mut arguments = vec![block];
        for ((element, length), params) in lists.into_iter().zip(params) {
            let (list, width) =
                (b.stack(8 * length.max(1)), element.bytes(self.machine.address_bytes));
            params
                .into_iter()
                .enumerate()
                .for_each(|(index, param)| b.store(element, list + index * width, param));
            arguments.push(list);
        }
        b.call(call, &arguments, Some(Type::I32))
    }

    fn output_shape<'b>(&self, b: &'b Builder) -> Val<'b> {
        let (block, output, out) = (b.param(Type::Index), b.param(Type::I32), b.param(Type::Index));
        with_context(block, |context| {
            let extent =
                |extent: &Dim| (self.size(context, extent).to(Type::I64), b.int(Type::Bool, 1));
            write_shape(self.body.output_shapes.iter().map(Vec::as_slice), output, out, extent)
        })
    }

    fn output_bound<'b>(&self, b: &'b Builder) -> Val<'b> {
        let (dims, output, out) = (b.param(Type::Index), b.param(Type::I32), b.param(Type::Index));
        let free: IndexSet<&Symbol> = self.interface.dims.iter().collect();
        let read = |symbol: &Symbol| {
            b.load(Element::I64, dims + 8 * free.get_index_of(symbol).expect("it is free"))
        };
        let room = |extent: &Dim| {
            let is_known = extent.symbols().iter().all(|symbol| free.contains(symbol));
            let room = if is_known {
                extent.clone()
            } else {
                extent.ceiling(&|symbol| free.contains(symbol))
            };
            sizing::checked(b, &room.maximum(&Dim::ZERO), &read)
        };
        let is_given = if free.is_empty() { b.int(Type::Bool, 1) } else { dims.ne(0) };
        require(is_given, BAD_ARGUMENT, || {
            let within =
                free.iter().map(|symbol| size::is_within(read(symbol), symbol, self.machine));
            require(within.fold(is_given, |all, one| all & one), DIMENSION, || {
                write_shape(
                    self.interface.outputs.iter().map(|ty| &ty.shape[..]),
                    output,
                    out,
                    room,
                )
            })
        })
    }
}

/// Writes the one of `shapes` that `output` numbers, and gives a status. `extent` gives a value and
/// whether it is right.
fn write_shape<'a, 'b>(
    shapes: impl Iterator<Item = &'a [Dim]>,
    output: Val<'b>,
    out: Val<'b>,
    extent: impl Fn(&Dim) -> (Val<'b>, Val<'b>),
) -> Val<'b> {
    let b = out.builder;
    shapes.enumerate().fold(b.int(Type::I32, BAD_ARGUMENT), |status, (index, shape)| {
        let write = || {
            let mut fits = b.int(Type::Bool, 1);
            for (axis, (value, is_right)) in shape.iter().map(&extent).enumerate() {
                b.store(Element::I64, out + axis * 8, value);
                fits = fits & is_right;
            }
            vec![fits.select(success(b), DIMENSION)]
        };
        let chosen = if shape.is_empty() { output.eq(index) } else { output.eq(index) & out.ne(0) };
        b.branch(chosen, write, || vec![status])[0]
    })
}
