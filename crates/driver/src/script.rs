//! The JavaScript module that loads a `.wasm` file, and its TypeScript declarations.

use netkiln_graph::DType;

use crate::{Port, Signature};

pub fn module(name: &str, wasm_file: &str, on_gpu: bool) -> String {
    include_str!("script.js.in").replace("@NAME@", name).replace("@FILE@", &literal(wasm_file))
        + if on_gpu { include_str!("webgpu.js.in") } else { "" }
}

pub fn declarations(name: &str, signature: &Signature, on_gpu: bool) -> String {
    let member = |name: &str, ty: &str| format!("  {}: {ty};\n", literal(name));
    let input = |port: &Port| member(&port.name, array_type(port.dtype));
    let output = |port: &Port| {
        member(&port.name, &format!("{{ data: {}; shape: number[] }}", array_type(port.dtype)))
    };
    include_str!("script.d.ts.in")
        .replace("@NAME@", name)
        .replace("@RESULT@", if on_gpu { "Promise<Outputs>" } else { "Outputs" })
        .replace("@GPU@", if on_gpu { include_str!("webgpu.d.ts.in") } else { "" })
        .replace("@OPTIONAL@", if signature.dims.is_empty() { "?" } else { "" })
        .replace("@INPUTS@", &signature.inputs.iter().map(input).collect::<String>())
        .replace("@OUTPUTS@", &signature.outputs.iter().map(output).collect::<String>())
        .replace(
            "@DIMS@",
            &signature.dims.iter().map(|dim| member(&dim.name, "number")).collect::<String>(),
        )
}

/// A string in which nothing can be taken for a placeholder.
fn literal(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('@', "\\u0040")
}

fn array_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool | DType::I4 | DType::U4 | DType::U8 => "Uint8Array",
        DType::I8 => "Int8Array",
        DType::I16 => "Int16Array",
        DType::U16 | DType::F16 | DType::BF16 => "Uint16Array",
        DType::I32 => "Int32Array",
        DType::U32 => "Uint32Array",
        DType::I64 => "BigInt64Array",
        DType::U64 => "BigUint64Array",
        DType::F32 => "Float32Array",
        DType::F64 => "Float64Array",
    }
}
