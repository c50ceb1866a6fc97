//! Looking inside a model: by Netkiln's own reports, and by the system's debuggers and profilers.

mod debuggers;
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../command/encoding.rs"]
mod encoding;
mod names;
mod reports;
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../command/support.rs"]
mod support;

use serde_json::Value;
use support::Folder;

const NETKILN: &str = env!("CARGO_BIN_EXE_netkiln");

fn json(folder: &Folder, arguments: &str) -> Value {
    folder.netkiln(&format!("{arguments} --json")).parse().unwrap()
}

fn text_of(folder: &Folder, name: &str) -> String {
    String::from_utf8(folder.read(name)).unwrap()
}

/// A model of `count` layers whose kernels are all equal: a product `/blockN/dense`, fused with
/// `/blockN/act`.
fn stack(count: usize, rows: usize) -> String {
    let layer = |n: usize| {
        format!(
            "%p{n} = matmul %x{n}, %w from \"/block{n}/dense\" \"MatMul\"\n\
             %x{} = tanh %p{n} from \"/block{n}/act\" \"Tanh\"\n",
            n + 1
        )
    };
    let layers: String = (0..count).map(layer).collect();
    format!(
        "kiln 1\ninput %x0 \"x\": f32[{rows},64]\n%w = constant f32[64,64] 0.01\n\
         {layers}output \"y\" = %x{count}\n"
    )
}
