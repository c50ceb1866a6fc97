//! The C and C++ headers of a library.

use netkiln_graph::{DType, Symbol};
use netkiln_runtime::STATUS_TEXTS;

use crate::c_name::Parameters;
use crate::{FreeDim, Port, Signature};

/// A parameter of `NAME_run`, after the context.
struct Parameter {
    name: String,
    declaration: String,
    note: String,
}

fn parameters(signature: &Signature) -> Vec<Parameter> {
    let (mut names, mut all) = (Parameters::new(), Vec::new());
    for (ports, qualifier, role) in
        [(&signature.inputs, "const ", "input"), (&signature.outputs, "", "output")]
    {
        for port in ports {
            let name = names.add(&port.name);
            let declaration = format!("{qualifier}{} *{name}", c_type(port.dtype));
            all.push(Parameter { name, declaration, note: format!("{role} {}", describe(port)) });
        }
    }
    for dim in &signature.dims {
        let name = names.add(&dim.name);
        let note = format!("dimension \"{}\", {}", dim.name, dim.range_text());
        all.push(Parameter { declaration: format!("int64_t {name}"), name, note });
    }
    all
}

/// A tensor's name, type, size and quantization. The model's own text in it is not escaped.
pub fn describe(port: &Port) -> String {
    let scale =
        port.quantization().map(|(scale, zero)| format!(", scale {scale}, zero point {zero}"));
    let bytes = (port.bytes < usize::MAX).then(|| format!(", at most {} bytes", port.bytes));
    format!(
        "\"{}\", {}{}{}",
        port.name,
        port.type_text(),
        bytes.unwrap_or_default(),
        scale.unwrap_or_default()
    )
}

/// The macros with the bounds of the free dimensions, which are the last parameters.
fn bounds(name: &str, signature: &Signature, parameters: &[Parameter]) -> String {
    let mut text = String::new();
    for (dim, parameter) in
        signature.dims.iter().zip(&parameters[parameters.len() - signature.dims.len()..])
    {
        for (end, value) in [("MIN", Some(dim.min)), ("MAX", dim.bound())] {
            text.extend(value.map(|value| {
                format!("#define {name}_{}_{end} INT64_C({value})\n", parameter.name)
            }));
        }
    }
    if text.is_empty() {
        text
    } else {
        format!(
            "/* The bounds of the free dimensions. One that has no bound has no MAX. */\n{text}\n"
        )
    }
}

/// What only a library that is built for a GPU declares.
pub fn device(name: &str, on_gpu: bool) -> String {
    let declaration = format!(
        "/* The name of the GPU that a context runs on, or \"cpu\". It is null before init. */\n\
         const char *{name}_device(const void *context);\n\n"
    );
    if on_gpu { declaration } else { String::new() }
}

pub fn header(name: &str, signature: &Signature, externs: &str) -> String {
    let parameters = parameters(signature);
    let declarations: String =
        parameters.iter().map(|each| format!(",\n    {}", each.declaration)).collect();
    let notes = parameters.iter().map(|each| format!("{}: {}", each.name, each.note));
    let statuses =
        STATUS_TEXTS.iter().enumerate().map(|(status, text)| format!("{status}: {text}"));
    // The model's own text goes in last, so that nothing in it is taken for a placeholder.
    include_str!("header.h.in")
        .replace("@NAME@", name)
        .replace("@BOUNDS@", &bounds(name, signature, &parameters))
        .replace("@EXTERNS@", externs)
        .replace("@STATUSES@", &comment_lines(statuses))
        .replace("@PARAMETERS@", &format!("void *context{declarations}"))
        .replace("@TENSORS@", &comment_lines(notes))
}

/// The C++ class. Its private names end in an underscore, as no parameter's does.
pub fn class(name: &str, signature: &Signature) -> String {
    let parameters = parameters(signature);
    let declarations: Vec<&str> = parameters.iter().map(|each| each.declaration.as_str()).collect();
    let ranks: Vec<String> =
        signature.outputs.iter().map(|port| port.shape.len().to_string()).collect();
    let dims: Vec<&str> = parameters[parameters.len() - signature.dims.len()..]
        .iter()
        .map(|each| &*each.name)
        .collect();
    let listed = |number: fn(&FreeDim) -> i64| {
        Vec::from_iter(signature.dims.iter().map(|dim| format!("INT64_C({})", number(dim))))
            .join(", ")
    };
    include_str!("header.hpp.in")
        .replace("@FIRST_LIMITS@", &listed(|dim| dim.bound().unwrap_or(dim.min)))
        .replace("@BOUNDS@", &listed(|dim| dim.bound().unwrap_or(Symbol::LIMIT)))
        .replace("@STATE_DIMS@", &signature.state_dims.len().to_string())
        .replace("@DIM_COUNT@", &dims.len().to_string())
        .replace("@DIMS@", &dims.join(", "))
        .replace("@NAME@", name)
        .replace("@PARAMETERS@", &declarations.join(",\n           "))
        .replace(
            "@ARGUMENTS@",
            &parameters.iter().map(|each| format!(", {}", each.name)).collect::<String>(),
        )
        .replace("@RANKS@", &ranks.join(", "))
}

/// Lines for a block comment, in which no text can end it, open another or join two lines.
fn comment_lines(lines: impl IntoIterator<Item = String>) -> String {
    let safe = |line: String| {
        let escape = |c: char| {
            if matches!(c, '"' | '\'') { c.to_string() } else { c.escape_debug().to_string() }
        };
        line.chars()
            .map(escape)
            .collect::<String>()
            .replace("*/", "*\\/")
            .replace("/*", "/\\*")
            .replace("??", "?\\?")
    };
    lines.into_iter().map(|line| format!(" *   {}\n", safe(line))).collect()
}

pub fn c_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool | DType::I4 | DType::U4 | DType::U8 => "uint8_t",
        DType::I8 => "int8_t",
        DType::I16 => "int16_t",
        DType::U16 | DType::F16 | DType::BF16 => "uint16_t",
        DType::I32 => "int32_t",
        DType::U32 => "uint32_t",
        DType::I64 => "int64_t",
        DType::U64 => "uint64_t",
        DType::F32 => "float",
        DType::F64 => "double",
    }
}
