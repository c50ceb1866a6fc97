//! Judges code for the triple in `NETKILN_TARGET` and the level in `NETKILN_CPU`: an executable for
//! AArch64 under QEMU, a library for x86-64 under Bochs, or WebAssembly in Node. With a compiler
//! in `NETKILN_CC` it judges C source instead, under the emulator in `NETKILN_RUNNER`, if any.

#[path = "bare.rs"]
mod bare;

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use netkiln_driver::{BuildOptionsExt, Model, SignatureExt, Target, Tensor, TensorExt};
use netkiln_graph as graph;
use netkiln_runtime::STATUS_TEXTS;

use crate::guarded::{SEED, build_options};
use crate::problem::compare;
use bare::Bochs;

thread_local! {
    // These take longer to start than a problem takes to run, so each test keeps its own.
    static BOCHS: RefCell<Option<Bochs>> = const { RefCell::new(None) };
    static NODE: RefCell<Node> = RefCell::new(Node::start());
}

/// The bytes of a call's outputs, or why there are none.
type Outcome = Result<Vec<u8>, String>;

struct Call<'a> {
    model: &'a Model,
    target: Target,
    inputs: &'a [Tensor],
    dims: Vec<(String, i64)>,
}

pub fn judge(
    target: Target,
    model: &Model,
    inputs: &[Tensor],
    expected: &Result<Vec<graph::Tensor>, graph::Error>,
) -> Result<(), String> {
    let (signature, shapes) =
        (model.signature(), inputs.iter().map(Tensor::shape).collect::<Vec<_>>());
    let values = signature.dims_for(&shapes).expect("the inputs fit the model");
    let call = Call {
        model,
        target,
        inputs,
        dims: signature.dims.into_iter().map(|dim| dim.name).zip(values).collect(),
    };
    let output_bytes = match expected {
        Ok(outputs) => {
            outputs.iter().map(|output| Tensor::from_view(output).as_bytes().len()).collect()
        }
        Err(_) => signature.outputs.iter().map(|port| port.bytes).collect(),
    };
    let outcome = match call.target.triple().split('-').next() {
        _ if std::env::var_os("NETKILN_CC").is_some() => call.as_source(output_bytes),
        Some("x86_64") => call.under_bochs(output_bytes),
        Some("wasm32") => call.in_node(),
        _ => call.under_qemu(),
    };
    match (outcome, expected) {
        (Ok(record), Ok(expected)) => compare_record(&record, expected),
        (Err(why), Err(graph::Error::Fault { fault, .. }))
            if why.contains(STATUS_TEXTS[fault.status() as usize]) =>
        {
            Ok(())
        }
        (outcome, expected) => {
            Err(format!("{:?}, not {:?}", outcome.err(), expected.as_ref().err()))
        }
    }
}

impl Call<'_> {
    /// Writes the model as `file`, and its inputs as `record`.
    fn write(&self, folder: &Path, file: &str) -> Result<(), String> {
        fs::write(
            folder.join("record"),
            self.inputs.iter().map(Tensor::as_bytes).collect::<Vec<_>>().concat(),
        )
        .unwrap();
        let options = build_options(self.target.clone());
        let options = if SEED.get().is_multiple_of(2) { options.in_least_ram() } else { options };
        self.model.build(folder.join(file), &options).map_err(|error| error.to_string())
    }

    fn under_qemu(&self) -> Outcome {
        let folder = tempfile::tempdir().unwrap();
        self.write(folder.path(), "model")?;
        // Each has no more than its level, so that an instruction from beyond it faults.
        let cpu = match self.target.cpu().rsplit('+').next() {
            Some("i8mm" | "bf16") => "max",
            Some("dotprod" | "fp16") => "cortex-a76",
            _ => "cortex-a53",
        };
        let mut command = Command::new("qemu-aarch64");
        command.args(["-cpu", cpu, "./model", "--threads", "3"]);
        command.args(
            self.dims
                .iter()
                .flat_map(|(name, value)| ["--dim".to_owned(), format!("{name}={value}")]),
        );
        let output = command
            .current_dir(&folder)
            .stdin(File::open(folder.path().join("record")).unwrap())
            .output();
        match output.expect("qemu-aarch64 is installed") {
            output if output.status.success() => Ok(output.stdout),
            output => {
                Err(format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr)))
            }
        }
    }

    fn as_source(&self, output_bytes: Vec<usize>) -> Outcome {
        let (folder, signature) = (tempfile::tempdir().unwrap(), self.model.signature());
        self.write(folder.path(), "model.c")?;
        let bytes = self.inputs.iter().map(|input| input.as_bytes().len()).chain(output_bytes);
        let ports = signature.inputs.iter().chain(&signature.outputs);
        let tensors: String = ports
            .zip(bytes)
            .map(|(port, bytes)| format!("{{{bytes}, {}}}, ", port.dtype.size()))
            .collect();
        let dims: String = self.dims.iter().map(|(_, value)| format!("{value}, ")).collect();
        let (inputs, outputs) = (signature.inputs.len(), signature.outputs.len());
        let call = format!(
            "enum {{ INPUTS = {inputs}, OUTPUTS = {outputs} }};\n\
             static const Tensor TENSORS[] = {{{tensors}{{0, 0}}}};\n\
             static const int64_t DIMS[] = {{{dims}0}};\n"
        );
        fs::write(folder.path().join("call.h"), call).unwrap();
        fs::write(folder.path().join("record.c"), include_str!("record.c")).unwrap();
        let script = "$NETKILN_CC -std=c11 -Wall -Wextra -pedantic -Werror model.c record.c \
                      -pthread -lm -o model && $NETKILN_RUNNER ./model < record";
        match Command::new("sh").args(["-c", script]).current_dir(&folder).output().unwrap() {
            output if output.status.success() => Ok(output.stdout),
            output => {
                Err(format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr)))
            }
        }
    }

    fn in_node(&self) -> Outcome {
        let folder = tempfile::tempdir().unwrap();
        self.write(folder.path(), "model.wasm")?;
        fs::write(folder.path().join("package.json"), r#"{"type": "module"}"#).unwrap();
        let sizes: Vec<usize> = self.inputs.iter().map(|input| input.as_bytes().len()).collect();
        let request = serde_json::to_string(&(folder.path(), sizes, &self.dims)).unwrap();
        match NODE.with_borrow_mut(|node| node.ask(&request)) {
            error if error.is_empty() => Ok(fs::read(folder.path().join("outputs")).unwrap()),
            error => Err(error),
        }
    }

    fn under_bochs(&self, output_bytes: Vec<usize>) -> Outcome {
        let mut library = bare::library(self.model, self.target.clone())?;
        if self.target.cpu() == "x86-64-v3+vnni" {
            library = bare::as_evex(&library);
        }
        // As under QEMU, an instruction from beyond the level faults.
        let cpu_model = match self.target.cpu() {
            "x86-64-v3" => "corei7_haswell_4770",
            "x86-64-v4" => "corei7_skylake_x",
            "x86-64-v4+bf16" | "x86-64-v4+fp16" => "sapphire_rapids",
            _ => bare::WITH_AVX512,
        };
        let dims: Vec<i64> = self.dims.iter().map(|dim| dim.1).collect();
        // One that has faulted is not put back.
        let mut bochs = BOCHS.take().unwrap_or_else(|| Bochs::boot(cpu_model));
        let (status, outputs) =
            bare::call(&mut bochs, &library, self.inputs, &dims, &output_bytes)?;
        BOCHS.set(Some(bochs));
        match status {
            0 => Ok(outputs),
            _ => Err(STATUS_TEXTS
                .get(status as usize)
                .unwrap_or(&"the emulated PC is too small")
                .to_string()),
        }
    }
}

/// A process that runs `record.js`.
struct Node(Child);

impl Node {
    fn start() -> Node {
        let mut command = Command::new("node");
        command.args(["--input-type=module", "--eval", include_str!("record.js")]);
        Node(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .expect("node is installed"),
        )
    }

    fn ask(&mut self, request: &str) -> String {
        writeln!(self.0.stdin.as_ref().unwrap(), "{request}").unwrap();
        BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next().expect("it answers").unwrap()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // Waiting closes its input, at which it ends.
        self.0.wait().unwrap();
    }
}

fn compare_record(mut record: &[u8], expected: &[graph::Tensor]) -> Result<(), String> {
    for (index, expected) in expected.iter().enumerate() {
        let dense = Tensor::from_view(expected);
        let bytes =
            record.split_off(..dense.as_bytes().len()).ok_or("the outputs are too short")?;
        let actual = Tensor::from_bytes(dense.dtype(), dense.shape(), bytes.to_vec()).unwrap();
        compare(actual.view(), expected).map_err(|why| format!("output {index} {why}"))?;
    }
    if record.is_empty() { Ok(()) } else { Err("the outputs are too long".to_owned()) }
}
