//! The Rust source that makes a library safe to call.

use netkiln_graph::DType;

use crate::c_name::Parameters;
use crate::header::describe;
use crate::{Error, Extent, FreeDim, Port, Result, Signature};

pub fn source(name: &str, library: &str, signature: &Signature) -> Result<String> {
    let (mut names, mut field_names) = (Parameters::new(), Parameters::new());
    let inputs: Vec<_> =
        signature.inputs.iter().map(|port| (names.add_for_rust(&port.name), port)).collect();
    let dims: Vec<_> =
        signature.dims.iter().map(|dim| (names.add_for_rust(&dim.name), dim)).collect();

    let (mut parameters, mut notes, mut addresses) = (String::new(), String::new(), Vec::new());
    for (parameter, port) in &inputs {
        let extent = |extent: &Extent| match extent {
            Extent::Fixed(fixed) => Ok(fixed.to_string()),
            Extent::Named(named) => {
                dims.iter().find(|dim| dim.1.name == *named).map(|dim| dim.0.clone()).ok_or_else(
                    || {
                        Error::Refused(format!(
                            "the input `{}` has the extent `{named}`; give it a plain dimension",
                            port.name
                        ))
                    },
                )
            }
        };
        let shape = port.shape.iter().map(extent).collect::<Result<Vec<_>>>()?.join(", ");
        parameters += &format!(", {parameter}: &[{}]", rust_type(port.dtype));
        notes += &format!("    /// - `{parameter}`: {}\n", documented(&describe(port)));
        addresses.push(format!(
            "Self::input({parameter:?}, {parameter}, &[{shape}], {})?",
            packed(port)
        ));
    }
    for (parameter, dim) in &dims {
        parameters += &format!(", {parameter}: usize");
        notes += &format!("    /// - `{parameter}`: {}\n", dim.range_text());
    }

    let [mut fields, mut room_types, mut rooms, mut targets, mut results] =
        [const { String::new() }; 5];
    for (index, port) in signature.outputs.iter().enumerate() {
        let (field, rank) = (field_names.add_for_rust(&port.name), port.shape.len());
        // A model's file may hold any byte as a boolean, which Rust's `bool` must not.
        let element = rust_type(if port.dtype == DType::Bool { DType::U8 } else { port.dtype });
        let note = documented(&describe(port));
        fields += &format!("    /// {note}\n    pub {field}: Tensor<'a, {element}, {rank}>,\n");
        room_types += &format!("Vec<{element}>, ");
        rooms += "Vec::new(), ";
        targets += &format!("Self::room::<_, {rank}>(&mut self.outputs.{index}, {index}, dims)?, ");
        results += &format!(
            "            {field}: self.output({index}, &self.outputs.{index}, {})?,\n",
            packed(port)
        );
    }
    // The model's own text cannot be taken for a placeholder, since `documented` leaves no `@` in
    // it.
    Ok(include_str!("wrapper.rs.in")
        .replace("@NAME@", name)
        .replace("@LIBRARY@", library)
        .replace("@PARAMETERS@", &parameters)
        .replace("@INPUTS@", &addresses.join(", "))
        .replace(
            "@DIMS@",
            &dims.iter().map(|dim| format!("{} as i64", dim.0)).collect::<Vec<_>>().join(", "),
        )
        .replace("@DIM_COUNT@", &dims.len().to_string())
        .replace("@STATE_DIMS@", &signature.state_dims.len().to_string())
        .replace(
            "@BOUNDS@",
            &format!("{:?}", Vec::from_iter(signature.dims.iter().map(FreeDim::range))),
        )
        .replace("@ROOM_TYPES@", room_types.trim_end())
        .replace("@ROOMS@", rooms.trim_end())
        .replace("@TARGETS@", targets.trim_end_matches([',', ' ']))
        .replace("@RESULTS@", &results)
        .replace("@FIELDS@", &fields)
        .replace("@NOTES@", &notes))
}

/// One line of code in Markdown, whatever the text holds.
fn documented(text: &str) -> String {
    let escape = |c: char| match c {
        '"' => c.to_string(),
        '`' | '@' => c.escape_unicode().to_string(),
        _ => c.escape_debug().to_string(),
    };
    format!("`{}`", text.chars().map(escape).collect::<String>())
}

/// How many of the tensor's values one element of its slice holds.
fn packed(port: &Port) -> usize {
    if matches!(port.dtype, DType::I4 | DType::U4) { 2 } else { 1 }
}

fn rust_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "bool",
        DType::I4 | DType::U4 | DType::U8 => "u8",
        DType::I8 => "i8",
        DType::I16 => "i16",
        DType::U16 | DType::F16 | DType::BF16 => "u16",
        DType::I32 => "i32",
        DType::U32 => "u32",
        DType::I64 => "i64",
        DType::U64 => "u64",
        DType::F32 => "f32",
        DType::F64 => "f64",
    }
}
