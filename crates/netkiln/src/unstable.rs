//! What the command line needs in order to look inside the compiler. None of it is promised to stay.

pub use netkiln_graph as graph;
pub use netkiln_import as import;
pub use netkiln_lower::StepInfo;
pub use netkiln_optimize as optimize;

use crate::{BuildOptions, Error, Library, Model, ModelOptions, Result, Session, Target, Tensor, compile};

/// A stage after the graph.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Plan,
    Kernels,
    Assembly,
}

/// The model as it is read, before any rewrite.
pub fn import(path: &std::path::Path, options: &ModelOptions) -> Result<graph::Model> {
    netkiln_import::load(path, &options.import).map_err(Error::import)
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
    let lowered = compile::lower(model, "model", target, options)?;
    Ok(match stage {
        Stage::Plan => lowered.plan.to_string(),
        Stage::Kernels => lowered.program.to_string(),
        Stage::Assembly => netkiln_codegen::disassemble(&lowered.module()?),
    })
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

/// Fills the session's memory with NaNs and starts it again, which shows up any read of what was never written.
pub fn poison(session: &mut Session) -> Result<()> {
    session.poison()
}

/// The steps that a library would have, without generating its machine code.
pub fn planned_steps(model: &Model, target: Target, options: &BuildOptions) -> Result<Vec<StepInfo>> {
    Ok(compile::lower(model, "model", target, options)?.steps)
}
