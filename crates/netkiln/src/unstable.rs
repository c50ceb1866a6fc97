//! What the command line needs in order to look inside the compiler. None of it is promised to stay.

pub use netkiln_cpu::{StepInfo, Storage};
pub use netkiln_graph as graph;
pub use netkiln_import as import;
pub use netkiln_optimize as optimize;
pub use netkiln_plan::{Decision, Way};

pub use crate::declared::declared_as_json;
pub use crate::host::SharedWeights;
pub use crate::printable::{is_disruptive, printable};
pub use crate::read::narrowed;
pub use crate::temporary::abandon_temporary_files;
use crate::{BuildOptions, Error, Library, Model, ModelOptions, Result, Session, Target, Tensor, compile};

/// A stage after the graph.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    /// Before any level of CPU has had a say.
    Fused,
    Plan,
    Kernels,
    Assembly,
}

/// The model as it is read, before any rewrite.
pub fn import(path: &std::path::Path, options: &ModelOptions) -> Result<graph::Model> {
    crate::read::read(crate::read::Source::Path(path), options)
}

/// A model that compiles just as it is.
pub fn model(graph: graph::Model) -> Model {
    Model { graph }
}

pub fn graph_of(model: &Model) -> &graph::Model {
    &model.graph
}

pub fn tensor(view: &graph::Tensor) -> Tensor {
    Tensor::from_view(view)
}

pub fn view_of(tensor: &Tensor) -> &graph::Tensor {
    &tensor.0
}

pub fn dump(model: &Model, stage: Stage, target: Target, options: &BuildOptions) -> Result<String> {
    let lower = || compile::lower(model, "model", target, options);
    let by_level = |lowered: compile::Lowered, text: fn(&compile::LoweredLevel) -> String| match &lowered.levels[..] {
        [only] => text(only),
        levels => levels.iter().map(|level| format!("// {}\n{}", level.name, text(level))).collect(),
    };
    Ok(match stage {
        Stage::Fused => compile::plan(&model.graph, false)?.to_string(),
        Stage::Plan => {
            let lowered = lower()?;
            format!("weights {} bytes\n", lowered.weights.size())
                + &by_level(lowered, |level| level.scheduled.to_string())
        }
        Stage::Kernels => by_level(lower()?, |level| level.program.to_string()),
        Stage::Assembly => netkiln_codegen::disassemble(&lower()?.module()?),
    })
}

/// `target` with caches and tasks so many times smaller, so that a small model is cut up as a large one would be.
pub fn in_miniature(mut target: Target, scale: usize) -> Target {
    for tuning in target.machines.iter_mut().map(|(_, machine)| &mut machine.tuning) {
        [tuning.l1_bytes, tuning.l2_bytes, tuning.task_cycles] =
            [tuning.l1_bytes, tuning.l2_bytes, tuning.task_cycles].map(|amount| amount.div_ceil(scale));
    }
    target
}

pub fn with_tracing(options: BuildOptions) -> BuildOptions {
    BuildOptions { trace: true, ..options }
}

pub fn steps(library: &Library) -> &[StepInfo] {
    &library.0.steps
}

/// A call on `inputs` that does not copy its outputs out.
pub fn prepare<'a>(session: &'a mut Session, inputs: &'a [Tensor]) -> Result<impl FnMut() -> Result<()> + 'a> {
    session.prepare(inputs)
}

/// Runs once, calling `visit` before each of [`steps`].
pub fn trace(session: &mut Session, inputs: &[Tensor], visit: &mut dyn FnMut(usize)) -> Result<()> {
    session.trace(inputs, visit)
}

/// Writes a file, or on failure leaves the old one as it was.
pub fn replace_file(path: &std::path::Path, bytes: &[u8]) -> Result<()> {
    crate::output::Staged::bytes(path, bytes)?.commit()
}

/// The steps that a library would have, and the reasons for them, without generating its machine code.
pub fn planned(model: &Model, target: Target, options: &BuildOptions) -> Result<(Vec<StepInfo>, Vec<Decision>)> {
    let lowered = compile::lower(model, "model", target, &BuildOptions { explain: true, ..options.clone() })?;
    let level = lowered.into_nearest_level();
    Ok((level.steps, level.scheduled.decisions().to_vec()))
}

/// A copy of a file's bytes, mapped into pages of its own.
pub fn map_file(path: &std::path::Path) -> Result<impl std::ops::Deref<Target = [u8]> + use<>> {
    import::read_file(path).map_err(Error::import)
}

/// What the importer is given.
pub fn import_options(options: &ModelOptions) -> Result<import::Options> {
    crate::read::import_options(options).map_err(Error::import)
}

/// A dimension that nothing settles is free in any case, so this changes nothing.
pub fn with_open_dims(options: ModelOptions, _bound: i64) -> ModelOptions {
    options
}

pub fn narrows(options: &ModelOptions) -> bool {
    options.narrow.is_some()
}

/// Loads a built library. Its name is by default the one that `build` would give it.
///
/// # Safety
/// Netkiln built the file.
pub unsafe fn open_library(path: &std::path::Path, name: Option<&str>) -> Result<Library> {
    let name = crate::c_name::library_name(name.unwrap_or(crate::output::Request::of(path)?.stem))?;
    // SAFETY: by the caller's promise.
    unsafe { Library::open_copy(path, &name) }
}

/// The free dimensions that inputs of these shapes have, if they fit.
pub fn dims_for(signature: &crate::Signature, shapes: &[&[usize]]) -> Option<Vec<i64>> {
    crate::host::dims_for(signature, shapes).ok()
}

/// Calls with tensors at these addresses. An output that has none is left for [`output`].
///
/// # Safety
/// There is an entry for each port and dimension, and each tensor has the size that its port has for `dims`.
pub unsafe fn call_at(session: &mut Session, inputs: &[usize], outputs: &[Option<usize>], dims: &[i64]) -> Result<()> {
    // SAFETY: by the caller's promise.
    unsafe { session.call_at(inputs, outputs, dims) }
}

pub fn output(session: &mut Session, index: usize) -> Result<Tensor> {
    session.output(index)
}
