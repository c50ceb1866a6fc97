//! The C header of a library.

use netkiln_graph::DType;
use netkiln_lower::STATUS_TEXTS;

use crate::Signature;
use crate::c_name::Parameters;

const TEMPLATE: &str = include_str!("header.h.in");

pub fn header(name: &str, signature: &Signature) -> String {
    let mut names = Parameters::new();
    let (mut parameters, mut notes) = (vec!["void *context".to_owned()], Vec::new());
    for (ports, qualifier, role) in [(&signature.inputs, "const ", "input"), (&signature.outputs, "", "output")] {
        for port in ports {
            let parameter = names.add(&port.name);
            let scale = port.quantization().map(|(scale, zero)| format!(", scale {scale}, zero point {zero}"));
            let (ty, scale) = (port.type_text(), scale.unwrap_or_default());
            notes.push(format!("{parameter}: {role} \"{}\", {ty}, at most {} bytes{scale}", port.name, port.bytes));
            parameters.push(format!("{qualifier}{} *{parameter}", c_type(port.dtype)));
        }
    }
    for dim in &signature.dims {
        let parameter = names.add(&dim.name);
        notes.push(format!("{parameter}: dimension \"{}\", from {} to {}", dim.name, dim.min, dim.max));
        parameters.push(format!("int64_t {parameter}"));
    }
    let statuses = STATUS_TEXTS.iter().enumerate().map(|(status, text)| format!("{status}: {text}"));
    // The model's own text goes in last, so that nothing in it is taken for a placeholder.
    TEMPLATE
        .replace("@NAME@", name)
        .replace("@STATUSES@", &comment_lines(statuses))
        .replace("@PARAMETERS@", &parameters.join(",\n    "))
        .replace("@TENSORS@", &comment_lines(notes))
}

/// Lines for a block comment, in which no text can end it, open another or join two lines.
fn comment_lines(lines: impl IntoIterator<Item = String>) -> String {
    let safe = |line: String| {
        let escape = |c: char| if c == '"' { c.to_string() } else { c.escape_debug().to_string() };
        line.chars().map(escape).collect::<String>().replace("*/", "*\\/").replace("/*", "/\\*").replace("??", "?\\?")
    };
    lines.into_iter().map(|line| format!(" *   {}\n", safe(line))).collect()
}

fn c_type(dtype: DType) -> &'static str {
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
