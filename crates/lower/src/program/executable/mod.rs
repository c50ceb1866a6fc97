//! The `main` of an executable. It is `main.kir`, and what that needs to know of the model is made here.

use netkiln_graph::{Dim, Model, Symbol};
use netkiln_kernel::{Architecture, Element, Program, Type, Val, parse_into};

use super::{Generator, MAX_THREADS, c_strings};
use crate::emit::size;
use crate::plan::affine::count;

const TEXTS: [(&str, &str); 12] = [
    ("signature_option", "--signature"),
    ("threads_option", "--threads"),
    ("dim_option", "--dim"),
    ("help_option", "--help"),
    ("error_text", "error: "),
    ("node_text", ", at "),
    ("line_end", "\n"),
    ("wrong_usage_text", "an option is unknown, or its value is missing or wrong"),
    ("truncated_text", "the input ends in the middle of a record"),
    ("unreadable_text", "cannot read the input"),
    ("unwritable_text", "cannot write the output"),
    ("no_memory_text", "there is not enough memory"),
];

fn usage(model: &Model) -> String {
    let dim = |symbol: &Symbol| format!(" --dim {}=<{}..{}>", symbol.name(), symbol.min(), symbol.max());
    format!(
        "options: [--threads N]{}, or --signature\n\
         Each record on standard input is the raw bytes of the inputs, in the signature's order.\n\
         The raw bytes of its outputs go to standard output.\n",
        model.dims.iter().map(dim).collect::<String>()
    )
}

/// Linux's system calls, which an executable has in place of a C library.
pub fn system(architecture: Architecture) -> String {
    const ON_X86_AND_ARM: [(&str, u32, u32); 6] = [
        ("READ", 0, 63),
        ("WRITE", 1, 64),
        ("MMAP", 9, 222),
        ("SCHED_YIELD", 24, 124),
        ("FUTEX", 202, 98),
        ("EXIT_GROUP", 231, 94),
    ];
    let on_x86 = architecture == Architecture::X86;
    let numbers =
        ON_X86_AND_ARM.map(|(name, x86, arm)| format!("const CALL_{name} = {}\n", if on_x86 { x86 } else { arm }));
    numbers.concat() + include_str!("linux.kir")
}

impl Generator<'_> {
    pub(super) fn executable(&self, model: &Model) {
        let (inputs, outputs) =
            (&model.graph.params[..model.inputs.len()], &model.graph.results[..model.outputs.len()]);
        let words = |words: Vec<i64>| words.into_iter().flat_map(i64::to_le_bytes).collect();
        let capacities = inputs.iter().chain(outputs).map(|&value| model.type_of(value).max_bytes() as i64);
        let tables = [
            ("usage_text", c_strings([usage(model).as_str()]).0),
            ("dim_names", c_strings(model.dims.iter().map(Symbol::name)).0),
            ("dim_bounds", words(model.dims.iter().flat_map(|symbol| [symbol.min(), symbol.max()]).collect())),
            ("port_capacities", words(capacities.collect())),
        ];
        let mut data = Program::new(self.machine.lanes);
        for (name, bytes) in TEXTS.map(|(name, text)| (name, c_strings([text]).0)).into_iter().chain(tables) {
            data.add_data(name, bytes);
        }

        let bits = |&value| model.type_of(value).dtype.bits();
        let read = inputs.iter().map(|value| (count(&model.type_of(*value).shape), bits(value)));
        self.port_bytes("input_bytes", read.collect(), |dims, symbol| {
            let position = model.dims.iter().position(|dim| dim == symbol).expect("inputs have only free dimensions");
            dims.builder.load(Element::Index, dims + position * 8)
        });
        let written = self.plan.output_shapes.iter().zip(outputs).map(|(shape, value)| (count(shape), bits(value)));
        // The context comes from the kernel, and so is aligned already.
        self.port_bytes("output_bytes", written.collect(), |context, symbol| self.symbol(context, symbol));

        let counts = [
            ("INPUTS", inputs.len()),
            ("OUTPUTS", outputs.len()),
            ("DIMS", model.dims.len()),
            ("MOST_THREADS", MAX_THREADS),
        ];
        let constants = counts.map(|(name, count)| format!("const {name} = {count}\n")).concat();
        let main = include_str!("main.kir").replace("@NAME_", &format!("@{}_", self.options.name));
        let mut program = self.program.borrow_mut();
        parse_into(&mut program, &format!("{data}\n{constants}{main}")).expect("the text is valid");
        program.functions.iter_mut().for_each(|function| function.exported = function.name == "main");
    }

    /// Adds `name(sizes, port)`, given the elements of each port and their bits, and how to read a symbol.
    fn port_bytes(&self, name: &str, ports: Vec<(Dim, u32)>, read: impl for<'b> Fn(Val<'b>, &Symbol) -> Val<'b>) {
        let b = self.builder();
        let [sizes, port] = [Type::Index; 2].map(|ty| b.param(ty));
        let bits = ports.iter().enumerate().fold(b.index(0), |other, (index, (elements, bits))| {
            let elements = size::evaluate(&b, self.machine, elements, &|symbol| read(sizes, symbol)).max(0);
            port.eq(index).select(elements * *bits as usize, other)
        });
        self.program.borrow_mut().add_function(b.finish(name, Some((bits + 7) >> 3)));
    }
}
