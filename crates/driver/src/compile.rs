//! The way from an optimized graph to machine code.

use std::collections::hash_map::{Entry, HashMap};
use std::io;
use std::sync::Arc;

use netkiln_codegen::wasm::{self, WasmFile};
use netkiln_cpu::{Emitted, FunctionInfo, Level, Linkage, Pin, Scheduled, StepInfo};
use netkiln_graph::{DType, Model, Value, checkpoint};
use netkiln_kernel::{Architecture, Features, Machine, Program};
use netkiln_module::{Blob, Module};
use netkiln_plan::{Plan, WeightStore, Weights};
use netkiln_runtime::gpu::Manifest;
use netkiln_runtime::pool::Services;
use netkiln_runtime::{Checksum, ENTRY_POINTS, Interface, WeightsPlace};

use crate::{BuildOptions, Device, Error, Precision, Result, Signature, Target, gpu};

/// Code reaches the weights by a 32-bit distance, and so must a program's other code reach past
/// them.
const MAX_EMBEDDED_BYTES: usize = 2_000_000_000;

pub struct Lowered {
    pub target: Target,
    /// Those of the target's that are worth having for this model, best first.
    pub levels: Vec<LoweredLevel>,
    /// What comes after the levels' programs: the choice among them, and an executable's `main`.
    front: Vec<Program>,
    pub weights: WeightStore,
    /// For the functions of the module.
    pub functions: Vec<Option<FunctionInfo>>,
    /// Of the weights, if they go in a file of their own.
    pub checksum: Option<Checksum>,
    /// What the first level asks of a GPU, if it uses one, and the prefix of each level's exports.
    gpu: Option<(Manifest, Vec<String>)>,
}

pub struct LoweredLevel {
    pub name: &'static str,
    pub scheduled: Scheduled,
    pub program: Program,
    pub steps: Vec<StepInfo>,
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

pub fn plan(graph: &Model, explain: bool) -> Result<Plan> {
    let plan = netkiln_plan::plan(graph, explain).map_err(Error::refused)?;
    debug_assert_eq!(netkiln_plan::verify(&plan), Ok(()));
    Ok(plan)
}

/// Which quantized activations a level of CPU holds as bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Bytes {
    All(DType),
    /// Those that meet weights which are small enough.
    Some,
}

impl Bytes {
    fn of(machine: &Machine) -> Option<Bytes> {
        let some = netkiln_cpu::has_byte_pairs(machine).then_some(Bytes::Some);
        netkiln_cpu::byte_operand(machine).map(Bytes::All).or(some)
    }

    /// `None` if the graph has no such activations.
    fn rewrite(self, graph: &Model) -> Result<Option<Model>> {
        let rewritten = match self {
            Bytes::All(byte) => netkiln_optimize::hold_as_bytes(graph, byte),
            Bytes::Some => {
                netkiln_optimize::multiply_some_as_bytes(graph, netkiln_cpu::suits_byte_pairs)
            }
        };
        rewritten.map_err(Error::refused)
    }
}

/// The plan for each level of `target`. Levels that hold quantized activations in the same type
/// have the same one.
fn plans(graph: &Model, target: &Target, explain: bool) -> Result<Vec<Level>> {
    // Products that are moved out of a loop take memory, which a microcontroller lacks.
    let rewritten = match target.is_micro() {
        true => netkiln_optimize::spare_floats(graph).map(Some),
        false => netkiln_optimize::multiply_before_loops(graph),
    };
    let rewritten = rewritten.map_err(Error::refused)?;
    let graph = rewritten.as_ref().unwrap_or(graph);
    let (mut graphs, mut plans, mut levels) = (HashMap::new(), HashMap::new(), Vec::new());
    for (_, machine) in &target.machines {
        let bytes = Bytes::of(machine);
        if let Some(bytes) = bytes.filter(|bytes| !graphs.contains_key(bytes)) {
            graphs.insert(bytes, bytes.rewrite(graph)?);
        }
        let in_bytes = bytes.and_then(|bytes| graphs[&bytes].as_ref());
        let plan = match plans.entry(in_bytes.and(bytes)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => slot.insert(plan(in_bytes.unwrap_or(graph), explain)?),
        };
        levels.push(Level { plan: plan.clone(), machine: machine.clone() });
    }
    Ok(levels)
}

fn schedule(
    model: &Model,
    target: &Target,
    options: &BuildOptions,
) -> Result<(Vec<Scheduled>, WeightStore, Option<Manifest>)> {
    gpu::check(target, options)?;
    if let Some(dim) = model.dims.iter().find(|dim| target.is_micro() && dim.is_unbounded()) {
        return Err(Error::Refused(format!(
            "a microcontroller's context has a fixed size, so the dimension {dim} needs one too, \
             or a bound; give it with --dim {dim}=N or --dim {dim}=1..N"
        )));
    }
    let pins = options.pins.iter().map(|(pattern, choice)| Pin::new(pattern, choice));
    let pins = pins.collect::<Result<Vec<Pin>, _>>().map_err(Error::refused)?;
    Pin::check(&pins, model).map_err(Error::refused)?;
    let choices = netkiln_cpu::Options {
        small_weights: options.small_weights || target.is_micro(),
        shares_weights: options.weights_in_parts,
        max_tensor_bytes: options.max_tensor_bytes,
        narrowest: match options.precision {
            Precision::F32 => None,
            Precision::F16 => Some(DType::F16),
            Precision::BF16 => Some(DType::BF16),
        },
        pins,
        explain: options.explain,
    };
    let (mut weights, mut scheduled, mut manifest) =
        (WeightStore::new(options.weights_in_parts), Vec::new(), None);
    let mut add =
        |levels| netkiln_cpu::schedule(levels, &choices, &mut weights).map_err(Error::refused);
    if options.device != Device::Cpu {
        let whole = plan(model, options.explain)?;
        let (level, work) = gpu::split(whole, model, target, &choices.pins, options)?;
        (scheduled, manifest) = (add(vec![level])?, Some(work));
    }
    if options.device != Device::Gpu {
        scheduled.extend(add(plans(model, target, options.explain)?)?);
    }
    model.allowance.check_weights(weights.size()).map_err(Error::refused)?;
    Ok((scheduled, weights, manifest))
}

fn interface(
    graph: &Model,
    name: &str,
    weights: WeightsPlace,
    options: &BuildOptions,
) -> Result<Interface> {
    let types =
        |values: &[Value]| values.iter().map(|&value| graph.type_of(value).clone()).collect();
    Ok(Interface {
        name: name.to_owned(),
        signature: serde_json::to_string(&Signature::of(graph)).map_err(Error::internal)?,
        dims: graph.dims.clone(),
        inputs: types(&graph.graph.params[..graph.inputs.len()]),
        outputs: types(&graph.graph.results[..graph.outputs.len()]),
        weights,
        trace: options.trace,
        names_device: options.device != Device::Cpu,
    })
}

pub fn lower(model: &Model, name: &str, target: Target, options: &BuildOptions) -> Result<Lowered> {
    let (scheduled, weights, manifest) = schedule(model, &target, options)?;
    let in_file = weights.whole().filter(|_| options.weights_file.is_some());
    let checksum = in_file
        .map(|all| Checksum::of(|out| all.write_to(out)))
        .transpose()
        .map_err(Error::internal)?;
    let place = match (checksum, weights.whole()) {
        (Some(checksum), _) => WeightsPlace::InFile(checksum),
        (None, None) => WeightsPlace::InParts,
        (None, Some(all)) if all.size() == 0 => WeightsPlace::Nowhere,
        (None, Some(_)) => WeightsPlace::InLibrary,
    };
    let interface = interface(model, name, place, options)?;
    let is_wasm = target.machines[0].1.architecture == Architecture::Wasm;
    let threads = !options.without_threads && (options.shared_memory || !is_wasm);
    let services = Services { threads, system_calls: options.executable };
    let (extern_symbols, is_alone) = (&crate::externs::symbols(model), scheduled.len() == 1);

    let (mut levels, mut prefixes, mut functions) = (Vec::new(), Vec::new(), Vec::new());
    for scheduled in scheduled {
        checkpoint();
        let gpu = manifest.as_ref().filter(|_| levels.is_empty());
        let level_name = gpu.map_or(target.level_name(&scheduled.machine), |_| gpu::LEVEL);
        let level =
            (!is_alone).then(|| level_name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        let linkage = Linkage {
            name,
            level: level.as_deref(),
            services,
            weights: &weights,
            extern_symbols,
            trace: options.trace,
            is_source: options.is_source,
            gpu,
        };
        let Emitted { mut program, body, steps, functions: mut infos } = scheduled.emit(&linkage);
        let own = Interface {
            name: level.map_or(name.to_owned(), |level| format!("{name}_{level}")),
            ..interface.clone()
        };
        netkiln_runtime::add_entry_points(&mut program, &scheduled.machine, &own, &body);
        infos.resize(program.functions.len(), None);
        functions.extend(infos);
        prefixes.push(own.name);
        levels.push(LoweredLevel { name: level_name, scheduled, program, steps });
    }

    let (mut front, least) = (Vec::new(), &levels[levels.len() - 1].scheduled.machine);
    // In a WebAssembly module, the loader chooses.
    if !is_alone && least.architecture != Architecture::Wasm {
        let named: Vec<_> = prefixes
            .iter()
            .zip(&levels)
            .map(|(prefix, level)| (prefix.as_str(), &level.program))
            .collect();
        front.push(netkiln_runtime::dispatcher(name, &named, least.lanes));
        let exports = ENTRY_POINTS.len() + usize::from(interface.names_device);
        functions.resize(functions.len() + exports, None);
    }
    if options.executable {
        let main = netkiln_runtime::main_program(&interface, least);
        functions.resize(functions.len() + main.functions.len(), None);
        front.push(main);
    }
    let gpu = manifest.map(|manifest| (manifest, prefixes));
    Ok(Lowered { target, levels, front, weights, functions, checksum, gpu })
}

impl Lowered {
    /// The level that this machine would run, or else the least.
    pub fn into_nearest_level(mut self) -> LoweredLevel {
        let runs =
            self.levels.iter().position(|level| crate::host_cpu::can_run(&level.scheduled.machine));
        self.levels.swap_remove(runs.unwrap_or(self.levels.len() - 1))
    }

    /// Those that the code holds itself.
    pub fn embedded_weights(&self) -> Option<&Weights> {
        self.weights.whole().filter(|weights| self.checksum.is_none() && weights.size() > 0)
    }

    pub fn write_weights_file(
        &self,
        checksum: Checksum,
        out: &mut dyn io::Write,
    ) -> io::Result<()> {
        out.write_all(&checksum.header())?;
        self.weights.parts().iter().try_for_each(|part| part.write_to(out))
    }

    pub fn wasm(&self, shared_memory: bool) -> Result<WasmFile> {
        let both = self.gpu.as_ref().and(self.levels.get(1));
        let both = both.map(|cpu| gpu::joined(&self.levels[0].program, &cpu.program));
        let program = both.as_ref().unwrap_or(&self.levels[0].program);
        let relaxed = self.levels[0].scheduled.machine.has(Features::RELAXED_SIMD);
        let mut file = wasm::compile(
            program,
            self.embedded_weights().map_or(0, Weights::size),
            wasm::Options { relaxed, shared_memory },
        );
        if let (Ok(file), Some((manifest, prefixes))) = (&mut file, &self.gpu) {
            file.back.extend(gpu::wasm_section(manifest, prefixes));
        }
        file.map_err(|error| match error {
            netkiln_codegen::Error::Invalid(_) => Error::internal(error),
            _ => Error::Refused(format!(
                "the model does not fit the 2 GB of a WebAssembly module: {error}"
            )),
        })
    }

    pub fn write_wasm(&self, file: &WasmFile, out: &mut dyn io::Write) -> io::Result<()> {
        out.write_all(&file.front)?;
        self.embedded_weights().iter().try_for_each(|weights| weights.write_to(out))?;
        out.write_all(&file.back)
    }

    pub fn module(&self) -> Result<Module> {
        let least = &self.levels[self.levels.len() - 1].scheduled.machine;
        if least.architecture == Architecture::Wasm {
            return Err(Error::Refused(
                "WebAssembly has no machine code to list; --emit kernels shows its loops".into(),
            ));
        }
        if least.is_micro() {
            return Err(Error::refused(
                "a microcontroller's code is C; --emit kernels shows its loops",
            ));
        }
        if let Some(bytes) =
            self.embedded_weights().map(Weights::size).filter(|&bytes| bytes > MAX_EMBEDDED_BYTES)
        {
            return Err(Error::Refused(format!(
                "the weights take {bytes} bytes, and a library holds at most 2 GB; \
                 use --weights-file"
            )));
        }
        let compile = |(program, machine): (&Program, &Machine)| {
            checkpoint();
            netkiln_codegen::compile(program, machine).map_err(|error| match error {
                netkiln_codegen::Error::TooLarge => Error::refused(error),
                _ => Error::internal(error),
            })
        };
        let own = self.levels.iter().map(|level| (&level.program, &level.scheduled.machine));
        let mut modules = own.chain(self.front.iter().map(|program| (program, least))).map(compile);
        let mut module = modules.next().expect("there is a level")?;
        for further in modules {
            module.join(further?);
        }
        module.weights = self
            .embedded_weights()
            .map(|weights| Arc::new(PackedWeights(weights.clone())) as Arc<dyn Blob>);
        Ok(module)
    }
}
