//! What the first release's command line used in order to look inside the compiler, kept for
//! whoever else did.

use std::path::Path;

use netkiln_driver::{
    self as driver, BuildOptionsExt, Frontend, SignatureExt, TargetExt, TensorExt,
};
pub use netkiln_driver::{
    Decision, StepInfo, Storage, Way, is_disruptive, printable, replace_file,
};
pub use netkiln_graph as graph;
pub use netkiln_optimize as optimize;

use crate::{
    BuildOptions, Error, Library, Model, ModelOptions, Result, Session, Signature, Target, Tensor,
};

pub mod import {
    pub use netkiln_import::read_file as map_file;
    pub use netkiln_import::*;

    /// Every file is copied, whichever is asked for.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Access {
        Map,
        Copy,
    }

    pub fn track_reads<T>(_: Access, work: impl FnOnce() -> T) -> (T, Vec<FileRead>) {
        netkiln_import::track_reads(work)
    }

    pub fn note_read(path: &std::path::Path) -> Access {
        netkiln_import::note_read(path);
        Access::Copy
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Plan,
    Kernels,
    Assembly,
}

pub struct SharedWeights(driver::SharedWeights);

impl SharedWeights {
    pub fn of<'a>(libraries: impl IntoIterator<Item = &'a Library>) -> SharedWeights {
        SharedWeights(driver::SharedWeights::of(libraries.into_iter().map(|library| &library.0)))
    }

    pub fn compile(&mut self, model: &Model) -> Result<Library> {
        self.0.compile(&model.0).map(Library)
    }

    /// # Safety
    /// As for [`driver::SharedWeights::cached`].
    pub unsafe fn cached(&mut self, model: &Model, folder: &Path, key: &str) -> Result<Library> {
        // SAFETY: by the caller's promise.
        unsafe { self.0.cached(&model.0, None, folder, key) }.map(Library)
    }
}

pub fn declared_as_json(declared: &import::Declared) -> serde_json::Value {
    declared.as_json()
}

pub fn import(path: &Path, options: &ModelOptions) -> Result<graph::Model> {
    Frontend::new(options).read(path)
}

pub fn import_options(options: &ModelOptions) -> Result<import::Options> {
    Frontend::new(options).import_options()
}

pub fn narrows(options: &ModelOptions) -> bool {
    Frontend::new(options).narrows()
}

pub fn narrowed(graph: graph::Model, options: &ModelOptions) -> Result<graph::Model> {
    Frontend::new(options).narrow(graph)
}

/// A dimension that nothing settles is free in any case, so this changes nothing.
pub fn with_open_dims(options: ModelOptions, _bound: i64) -> ModelOptions {
    options
}

pub fn model(graph: graph::Model) -> Model {
    Model(driver::Model::from_graph(graph))
}

pub fn graph_of(model: &Model) -> &graph::Model {
    model.0.graph()
}

pub fn tensor(view: &graph::Tensor) -> Tensor {
    Tensor::from_view(view)
}

pub fn view_of(tensor: &Tensor) -> &graph::Tensor {
    tensor.view()
}

pub fn dump(model: &Model, stage: Stage, target: Target, options: &BuildOptions) -> Result<String> {
    let stage = match stage {
        Stage::Plan => driver::Stage::Plan,
        Stage::Kernels => driver::Stage::Kernels,
        Stage::Assembly => driver::Stage::Assembly,
    };
    model.0.dump(stage, target, options)
}

pub fn planned(
    model: &Model,
    target: Target,
    options: &BuildOptions,
) -> Result<(Vec<StepInfo>, Vec<Decision>)> {
    model.0.explain(target, options).map(|explanation| (explanation.steps, explanation.decisions))
}

pub fn in_miniature(target: Target, scale: usize) -> Target {
    target.in_miniature(scale)
}

pub fn with_tracing(options: BuildOptions) -> BuildOptions {
    options.traced()
}

pub fn map_file(path: &Path) -> Result<impl std::ops::Deref<Target = [u8]> + use<>> {
    import::read_file(path).map_err(|error| Error::Refused(error.to_string()))
}

/// # Safety
/// As for [`driver::Library::open`].
pub unsafe fn open_library(path: &Path, name: Option<&str>) -> Result<Library> {
    // SAFETY: by the caller's promise.
    unsafe { driver::Library::open(path, name) }.map(Library)
}

pub fn steps(library: &Library) -> &[StepInfo] {
    library.0.steps()
}

pub fn dims_for(signature: &Signature, shapes: &[&[usize]]) -> Option<Vec<i64>> {
    signature.dims_for(shapes)
}

pub fn prepare<'a>(
    session: &'a mut Session,
    inputs: &'a [Tensor],
) -> Result<impl FnMut() -> Result<()> + 'a> {
    session.0.prepare(inputs)
}

pub fn trace(session: &mut Session, inputs: &[Tensor], visit: &mut dyn FnMut(usize)) -> Result<()> {
    session.0.trace(inputs, &mut |step, _| visit(step))
}

/// # Safety
/// As for [`driver::Session::call_at`].
pub unsafe fn call_at(
    session: &mut Session,
    inputs: &[usize],
    outputs: &[Option<usize>],
    dims: &[i64],
) -> Result<()> {
    // SAFETY: by the caller's promise.
    unsafe { session.0.call_at(inputs, outputs, dims) }
}

pub fn output(session: &mut Session, index: usize) -> Result<Tensor> {
    session.0.output(index)
}
