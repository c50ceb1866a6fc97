//! A model that has been read and optimized.

use std::path::Path;

use crate::c_name::library_name;
use crate::output::{Request, Staged};
use crate::{
    BuildOptions, Error, Footprint, Frontend, Library, ModelOptions, Result, Signature, Target,
    build, compile,
};

/// A model that has been read and optimized, for no target in particular.
pub struct Model {
    graph: netkiln_graph::Model,
}

impl Model {
    /// Reads a model's file or folder. Its format is told from its content.
    ///
    /// The model holds a copy of what it read, so the files may change or go as soon as this
    /// returns.
    pub fn load(path: impl AsRef<Path>, options: &ModelOptions) -> Result<Model> {
        Model::optimized(Frontend::new(options).read(path.as_ref())?, options)
    }

    /// Reads a model from memory. It cannot refer to other files.
    pub fn from_bytes(bytes: Vec<u8>, options: &ModelOptions) -> Result<Model> {
        Model::optimized(Frontend::new(options).read_bytes(bytes)?, options)
    }

    fn optimized(graph: netkiln_graph::Model, options: &ModelOptions) -> Result<Model> {
        Ok(Model::from_graph(Frontend::new(options).optimize(graph, &Default::default())?.0))
    }

    /// A model that compiles just as it is, with no further rewrite.
    pub fn from_graph(graph: netkiln_graph::Model) -> Model {
        Model { graph }
    }

    pub fn graph(&self) -> &netkiln_graph::Model {
        &self.graph
    }

    /// Its inputs, outputs and free dimensions.
    pub fn signature(&self) -> Signature {
        Signature::of(&self.graph)
    }

    /// What a user should be told although the model builds, such as a branch that no call can
    /// take.
    pub fn warnings(&self) -> Vec<String> {
        self.graph.failing_branches()
    }

    /// Writes the kind of file that `path` names, with what goes beside it: the headers `NAME.h`
    /// and `NAME.hpp`, a DLL's `NAME.dll.lib`, or for WebAssembly `NAME.js` and `NAME.d.ts`. If
    /// this fails, existing files are left as they were.
    pub fn build(&self, path: impl AsRef<Path>, options: &BuildOptions) -> Result<()> {
        self.build_and_measure(path.as_ref(), options).map(drop)
    }

    /// As [`Model::build`], and gives what the model takes if the target is a microcontroller.
    pub fn build_and_measure(
        &self,
        path: &Path,
        options: &BuildOptions,
    ) -> Result<Option<Footprint>> {
        let request = Request::of(path)?;
        if request.extension == "kiln" {
            let write = |mut out: &mut dyn std::io::Write| {
                netkiln_graph::write_kiln(&self.graph, &mut out).map_err(Error::file(path))
            };
            return Staged::write(path, false, write)?.commit().map(|()| None);
        }
        build::build(&self.graph, path, &request, options)
    }

    /// Compiles for this machine's own CPU, unless `options` names a target, and loads the code
    /// into this process.
    pub fn compile(&self, options: &BuildOptions) -> Result<Library> {
        let target =
            options.target.clone().map_or_else(|| Target::new(None, Some("native")), Ok)?;
        let platform = target.loadable()?;
        crate::externs::refuse_any(&self.graph, "this process")?;
        let name = library_name(options.name.as_deref().unwrap_or("model"))?;
        let lowered = compile::lower(
            &self.graph,
            &name,
            target,
            &BuildOptions { weights_file: None, ..options.clone() },
        )?;
        Library::from_module(
            &lowered.module()?,
            platform,
            &name,
            lowered.into_nearest_level().steps,
        )
        .map(|library| library.on_gpu(options.gpu))
    }
}
