//! Judges code for the triple in `NETKILN_TARGET`: an executable for AArch64 under QEMU, or WebAssembly in Node.
//! `NETKILN_CPU` gives its level.

use std::fs::{self, File};
use std::process::Command;

use netkiln::unstable::{self, graph};
use netkiln::{BuildOptions, Extent, Model, Signature, Target, Tensor};

use crate::problem::compare;

pub fn judge(
    triple: &str,
    model: &Model,
    inputs: &[Tensor],
    expected: &Result<Vec<graph::Tensor>, graph::Error>,
) -> Result<(), String> {
    let (folder, is_wasm) = (tempfile::tempdir().unwrap(), triple.starts_with("wasm"));
    let path = |name: &str| folder.path().join(name);
    let options =
        BuildOptions::new().target(Target::new(Some(triple), std::env::var("NETKILN_CPU").ok().as_deref()).unwrap());
    model.build(path(if is_wasm { "model.wasm" } else { "model" }), &options).map_err(|error| error.to_string())?;
    fs::write(path("record"), inputs.iter().flat_map(Tensor::as_bytes).copied().collect::<Vec<u8>>()).unwrap();

    let dims = dims(&model.signature(), inputs);
    let mut command = Command::new(if is_wasm { "node" } else { "qemu-aarch64" });
    if is_wasm {
        fs::write(path("package.json"), r#"{"type": "module"}"#).unwrap();
        fs::write(path("record.js"), include_str!("record.js")).unwrap();
        let sizes: Vec<usize> = inputs.iter().map(|input| input.as_bytes().len()).collect();
        command.arg("record.js").arg(serde_json::to_string(&(sizes, dims)).unwrap());
    } else {
        command.args(["./model", "--threads", "3"]);
        command.args(dims.iter().flat_map(|(name, value)| ["--dim".to_owned(), format!("{name}={value}")]));
    }
    let output = command.current_dir(&folder).stdin(File::open(path("record")).unwrap()).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    match (output.status.success(), expected) {
        (true, Ok(expected)) => compare_record(&output.stdout, expected),
        (false, Err(graph::Error::Fault { fault, .. }))
            if message.contains(netkiln_lower::STATUS_TEXTS[fault.status() as usize]) =>
        {
            Ok(())
        }
        _ => Err(format!("{}, not {:?}: {message}", output.status, expected.as_ref().err())),
    }
}

fn dims(signature: &Signature, inputs: &[Tensor]) -> Vec<(String, usize)> {
    let value = |name: &String| {
        let mut axes =
            signature.inputs.iter().zip(inputs).flat_map(|(port, input)| port.shape.iter().zip(input.shape()));
        axes.find(|(extent, _)| **extent == Extent::Named(name.clone())).map(|(_, value)| value.to_owned())
    };
    signature.dims.iter().map(|dim| (dim.name.clone(), value(&dim.name).expect("an input has it"))).collect()
}

fn compare_record(mut record: &[u8], expected: &[graph::Tensor]) -> Result<(), String> {
    for (index, expected) in expected.iter().enumerate() {
        let dense = unstable::tensor(expected);
        let bytes = record.split_off(..dense.as_bytes().len()).ok_or("the outputs are too short")?;
        let actual = Tensor::from_bytes(dense.dtype(), dense.shape(), bytes.to_vec()).unwrap();
        compare(unstable::view_of(&actual), expected).map_err(|why| format!("output {index} {why}"))?;
    }
    if record.is_empty() { Ok(()) } else { Err("the outputs are too long".to_owned()) }
}
