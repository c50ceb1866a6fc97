//! The `main` of an executable. It is `main.kir`, and what that needs to know of the model is made
//! here.

use netkiln_graph::{self as graph, Dim, MAX_RANK, Symbol};
use netkiln_kernel::{Builder, Element, Global, Import, Machine, Program, Type, Val, parse_into};

use crate::interface::Interface;
use crate::lifetime::MAX_THREADS;
use crate::size;
use crate::text::c_strings;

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

fn usage(model: &Interface) -> String {
    let max = |symbol: &Symbol| {
        if symbol.is_unbounded() { String::new() } else { symbol.max().to_string() }
    };
    let dim =
        |symbol: &Symbol| format!(" --dim {}=<{}..{}>", symbol.name(), symbol.min(), max(symbol));
    format!(
        "options: [--threads N]{}, or --signature\n\
         Each record on standard input is the raw bytes of the inputs, in the signature's order.\n\
         The raw bytes of its outputs go to standard output.\n",
        model.dims.iter().map(dim).collect::<String>()
    )
}

/// A program whose one export is `main`. The linker binds its imports to the functions of a library
/// that was built with [`system_calls`](crate::pool::Services::system_calls).
pub fn main_program(model: &Interface, machine: &Machine) -> Program {
    let words = |words: Vec<i64>| words.into_iter().flat_map(i64::to_le_bytes).collect();
    let tables = [
        ("usage_text", c_strings([usage(model).as_str()]).0),
        ("dim_names", c_strings(model.dims.iter().map(Symbol::name)).0),
        (
            "dim_bounds",
            words(model.dims.iter().flat_map(|symbol| [symbol.min(), symbol.max()]).collect()),
        ),
    ];
    let mut data = Program::new(machine.lanes);
    for (name, bytes) in
        TEXTS.map(|(name, text)| (name, c_strings([text]).0)).into_iter().chain(tables)
    {
        data.add_data(name, bytes);
    }
    let counts = [
        ("INPUTS", model.inputs.len()),
        ("OUTPUTS", model.outputs.len()),
        ("DIMS", model.dims.len()),
        ("MAX_THREADS", MAX_THREADS),
    ];
    let constants = counts.map(|(name, count)| format!("const {name} = {count}\n")).concat();
    let main = include_str!("main.kir").replace("@NAME_", &format!("@{}_", model.name));

    let mut program = Program::new(machine.lanes);
    add_input_bytes(&mut program, model, machine);
    add_output_bytes(&mut program, model, "output_bytes", "output_shape");
    add_output_bytes(&mut program, model, "output_room", "output_bound");
    parse_into(&mut program, &format!("{data}\n{constants}{main}")).expect("the text is valid");
    program.functions.iter_mut().for_each(|function| function.exported = function.name == "main");
    program
}

/// What `of` gives for the tensor that `port` numbers among `types`.
fn of_port<'b>(
    port: Val<'b>,
    types: &[graph::Type],
    of: impl Fn(&graph::Type) -> Val<'b>,
) -> Val<'b> {
    types
        .iter()
        .enumerate()
        .fold(port.like(0), |other, (index, ty)| port.eq(index).select(of(ty), other))
}

/// `input_bytes(dims, port)`.
fn add_input_bytes(program: &mut Program, model: &Interface, machine: &Machine) {
    let b = Builder::new(machine.lanes);
    let [dims, port] = [Type::Index; 2].map(|ty| b.param(ty));
    let read = |symbol: &Symbol| {
        let position = model
            .dims
            .iter()
            .position(|dim| dim == symbol)
            .expect("inputs have only free dimensions");
        b.load(Element::Index, dims + position * 8)
    };
    let bytes = |ty: &graph::Type| {
        size::evaluate(&b, machine, &(ty.element_count() * Dim::from(ty.dtype.size())), &read)
    };
    program.add_function(b.finish("input_bytes", Some(of_port(port, &model.inputs, bytes).max(0))));
}

/// `name(source, port)`, for the shape that the entry point `query` gives: from a context, or from
/// dimensions.
fn add_output_bytes(program: &mut Program, model: &Interface, name: &str, query: &str) {
    let params = vec![Type::Index, Type::I32, Type::Index];
    program.imports.push(Import {
        name: format!("{}_{query}", model.name),
        params,
        result: Some(Type::I32),
    });
    let b = Builder::new(program.lanes);
    let ([source, port], shape) = ([Type::Index; 2].map(|ty| b.param(ty)), b.stack(8 * MAX_RANK));
    b.call(
        Global::Import(program.imports.len() as u32 - 1),
        &[source, port.to(Type::I32), shape],
        Some(Type::I32),
    );
    let rank = of_port(port, &model.outputs, |ty| b.index(ty.rank()));
    let element = of_port(port, &model.outputs, |ty| b.index(ty.dtype.size()));
    let bytes = b.fold((0, rank, 1), &[element], |axis, bytes| {
        vec![bytes[0] * b.load(Element::Index, shape + axis * 8)]
    });
    program.add_function(b.finish(name, Some(bytes[0])));
}
