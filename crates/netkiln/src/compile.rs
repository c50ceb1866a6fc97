//! The way from an optimized graph to machine code.

use std::borrow::Cow;
use std::io;
use std::path::Path;
use std::sync::Arc;

use netkiln_kernel::{Architecture, Features, Machine, Program};
use netkiln_lower::{Checksum, ENTRY_POINTS, Emitted, FunctionInfo, Pin, Plan, StepInfo, Weights};
use netkiln_module::{Blob, Module};

use crate::c_name::library_name;
use crate::{BuildOptions, Error, Model, Result, Target};

/// Code reaches the weights by a 32-bit distance, and so must a program's other code reach past them.
const MOST_EMBEDDED_BYTES: usize = 2_000_000_000;

pub struct Lowered {
    pub target: Target,
    /// The plan, the program and the steps are those of the target's best level of CPU.
    pub plan: Plan,
    pub program: Program,
    pub steps: Vec<StepInfo>,
    /// With several levels: the program of each lesser one, and then the one that chooses among them.
    further: Vec<Program>,
    /// For the functions of the module.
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
    if options.executable && target.machines.len() > 1 {
        return Err(Error::refused("an executable is for one level of CPU; a library can hold several"));
    }
    let graph_for = |(_, machine): &(_, Machine)| match machine.has(Features::DOTPROD) {
        true => netkiln_optimize::multiply_as_bytes(&model.graph).map(Cow::Owned).map_err(Error::refused),
        false => Ok(Cow::Borrowed(&model.graph)),
    };
    let graphs: Vec<_> = target.machines.iter().map(graph_for).collect::<Result<_>>()?;
    let levels: Vec<_> = graphs.iter().zip(&target.machines).map(|(graph, level)| (&**graph, &level.1)).collect();
    let mut plans = Plan::for_levels(&levels, &options).map_err(Error::refused)?;
    options.weights_file = apart.then(|| plans[0].weights().checksum());

    let own_name =
        |level: &str| if levels.len() == 1 { Ok(name.to_owned()) } else { library_name(&format!("{name}_{level}")) };
    let names: Vec<String> = target.machines.iter().map(|level| own_name(level.0)).collect::<Result<_>>()?;
    let (mut programs, mut functions, mut all_steps) = (Vec::new(), Vec::new(), Vec::new());
    for ((plan, (graph, machine)), name) in plans.iter().zip(&levels).zip(&names) {
        options.name.clone_from(name);
        let Emitted { program, steps, functions: own } = plan.emit(graph, machine, &options);
        programs.push(program);
        functions.extend(own);
        all_steps.push(steps);
    }
    if let [_, .., (_, least)] = levels[..] {
        let named: Vec<_> = names.iter().map(String::as_str).zip(&programs).collect();
        programs.push(netkiln_lower::dispatcher(name, &named, least.lanes));
        functions.resize(functions.len() + ENTRY_POINTS.len(), None);
    }
    let (plan, program, steps) = (plans.swap_remove(0), programs.remove(0), all_steps.swap_remove(0));
    Ok(Lowered { target, plan, program, steps, further: programs, functions, checksum: options.weights_file })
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
        let machines = &self.target.machines;
        if machines[0].1.architecture == Architecture::Wasm {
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
        let compile = |program, level: usize| {
            netkiln_codegen::compile(program, &machines[level.min(machines.len() - 1)].1).map_err(|error| match error {
                netkiln_codegen::Error::TooLarge => Error::refused(error),
                _ => Error::internal(error),
            })
        };
        let mut module = compile(&self.program, 0)?;
        for (level, program) in (1..).zip(&self.further) {
            module.join(compile(program, level)?);
        }
        module.weights = (embedded > 0).then(|| Arc::new(PackedWeights(weights.clone())) as Arc<dyn Blob>);
        Ok(module)
    }
}
