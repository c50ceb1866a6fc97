//! The JavaScript module that loads a `.wasm` file, and its TypeScript declarations.

use std::path::Path;

use netkiln_graph::DType;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::{Error, Port, Result, Signature};

const PAGE: usize = 1 << 16;
/// What a URL would not take as a part of a file's name.
const RESERVED: &AsciiSet = &CONTROLS.add(b'%').add(b'#').add(b'?').add(b'\\').add(b' ');

pub struct Loader<'a> {
    pub name: &'a str,
    /// Each file with its size.
    pub module: (&'a Path, usize),
    pub weights: Option<(&'a Path, usize)>,
    /// The least and the most that the module's memory has.
    pub pages: [usize; 2],
    pub shared_memory: bool,
    pub on_gpu: bool,
}

impl Loader<'_> {
    pub fn script(&self) -> Result<String> {
        let ([initial, maximum], weights_bytes) =
            (self.pages, self.weights.map_or(0, |file| file.1));
        if initial + weights_bytes.div_ceil(PAGE) >= maximum {
            return Err(Error::Refused(format!(
                "the weights take {weights_bytes} bytes, \
                 and a WebAssembly module has 2 GB of memory"
            )));
        }
        let optional = |is_used: bool, part| if is_used { part } else { "" };
        let parts = [
            include_str!("script.js.in"),
            include_str!("load.js.in"),
            optional(self.shared_memory, include_str!("threads.js.in")),
            optional(self.on_gpu, include_str!("webgpu.js.in")),
        ];
        Ok(parts
            .concat()
            .replace("@NAME@", self.name)
            .replace("@MODULE_BYTES@", &self.module.1.to_string())
            .replace("@WEIGHTS_BYTES@", &weights_bytes.to_string())
            .replace("@PAGES@", &format!("initial: {initial}, maximum: {maximum}"))
            .replace("@MODULE@", &url(self.module.0))
            .replace("@WEIGHTS@", &self.weights.map_or("undefined".into(), |file| url(file.0))))
    }
}

/// Of a file beside the script, in the one form that bundlers recognize.
fn url(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let relative = format!("./{}", utf8_percent_encode(&name, RESERVED));
    format!("new URL({}, import.meta.url)", literal(&relative))
}

pub fn declarations(name: &str, signature: &Signature, on_gpu: bool) -> String {
    let member = |name: &str, ty: &str| format!("  {}: {ty};\n", literal(name));
    let input = |port: &Port| member(&port.name, array_type(port.dtype));
    let output = |port: &Port| {
        member(&port.name, &format!("{{ data: {}; shape: number[] }}", array_type(port.dtype)))
    };
    let is_bounded =
        signature.dims.iter().chain(&signature.state_dims).all(|dim| dim.max < i64::MAX);
    include_str!("script.d.ts.in")
        .replace("@BOUND@", if is_bounded { "number" } else { "number | null" })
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
