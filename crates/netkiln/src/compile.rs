//! The way from an optimized graph to machine code.

use std::io;
use std::path::Path;
use std::sync::Arc;

use netkiln_kernel::{Isa, Program};
use netkiln_lower::{Checksum, Emitted, FunctionInfo, Pin, Plan, StepInfo, Weights};
use netkiln_module::{Blob, Module};

use crate::{BuildOptions, Error, Model, Result, Target};

/// Code reaches the weights by a 32-bit distance, and so must a program's other code reach past them.
const MOST_EMBEDDED_BYTES: usize = 2_000_000_000;

pub struct Lowered {
    pub target: Target,
    pub plan: Plan,
    pub program: Program,
    pub steps: Vec<StepInfo>,
    pub functions: Vec<Option<FunctionInfo>>,
    /// Of the weights, if they go in a file of their own.
    pub checksum: Option<Checksum>,
}

struct PackedWeights(Weights);

impl Blob for PackedWeights {
    fn size(&self) -> u64 {
        self.0.size() as u64
    }

    fn write_to(&self, out: &mut dyn io::Write) -> io::Result<()> {
        self.0.write_to(out)
    }
}

pub fn lower(model: &Model, name: &str, target: Target, options: &BuildOptions) -> Result<Lowered> {
    let apart = options.weights_file.is_some();
    let mut options = netkiln_lower::Options {
        name: name.to_owned(),
        signature: serde_json::to_string(&model.signature()).map_err(Error::internal)?,
        threads: !options.without_threads,
        small_weights: options.small_weights,
        pins: options
            .pins
            .iter()
            .map(|(pattern, choice)| Pin::new(pattern, choice).map_err(Error::refused))
            .collect::<Result<_>>()?,
        trace: options.trace,
        weights_file: None,
        weights_in_parts: options.weights_in_parts,
        executable: options.executable,
        extern_symbols: crate::externs::symbols(&model.graph),
        explain: options.explain,
    };
    let plan = Plan::new(&model.graph, &target.machine, &options).map_err(Error::refused)?;
    options.weights_file = apart.then(|| plan.weights().checksum());
    let Emitted { program, steps, functions } = plan.emit(&model.graph, &target.machine, &options);
    Ok(Lowered { target, plan, program, steps, functions, checksum: options.weights_file })
}

impl Lowered {
    pub fn write_wasm(&self, out: &mut dyn io::Write, path: &Path) -> Result<()> {
        let weights = self.plan.weights();
        let file = netkiln_codegen::wasm::compile(&self.program, weights.size()).map_err(|error| match error {
            netkiln_codegen::Error::Invalid(_) => Error::internal(error),
            _ => Error::Refused(format!("the model does not fit the 2 GB of a WebAssembly module: {error}")),
        })?;
        let mut write = || {
            out.write_all(&file.front)?;
            weights.write_to(out)?;
            out.write_all(&file.back)
        };
        write().map_err(Error::file(path))
    }

    pub fn module(&self) -> Result<Module> {
        if self.target.machine.isa == Isa::Wasm {
            return Err(Error::Refused(
                "WebAssembly has no machine code to list; --emit kernels shows its loops".into(),
            ));
        }
        let weights = self.plan.weights();
        let embedded = if self.checksum.is_some() { 0 } else { weights.size() };
        if embedded > MOST_EMBEDDED_BYTES {
            return Err(Error::Refused(format!(
                "the weights take {embedded} bytes, and a library holds at most 2 GB; use --weights-file"
            )));
        }
        let mut module = netkiln_codegen::compile(&self.program, &self.target.machine).map_err(Error::internal)?;
        module.weights = (embedded > 0).then(|| Arc::new(PackedWeights(weights.clone())) as Arc<dyn Blob>);
        Ok(module)
    }
}
