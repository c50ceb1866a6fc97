//! A model that has been read and optimized.

use std::path::Path;

use crate::c_name::library_name;
use crate::output::{Request, Staged};
use crate::read::{Source, narrowed, read};
use crate::{BuildOptions, Error, Library, ModelOptions, Result, Signature, Target, build, compile};

/// A model that has been read and optimized, for no target in particular.
pub struct Model {
    pub(crate) graph: netkiln_graph::Model,
}

impl Model {
    /// Reads a model's file or folder. Its format is told from its content.
    ///
    /// The model holds a copy of what it read, so the files may change or go as soon as this returns.
    ///
    /// ```
    /// # use netkiln::{Model, ModelOptions};
    /// # std::env::set_current_dir("../../examples/digits").unwrap();
    /// let model = Model::load("digits.onnx", &ModelOptions::new().dim("batch", 1..=16))?;
    /// assert_eq!(model.signature().inputs[0].type_text(), "float32[batch, 1, 8, 8]");
    /// # Ok::<(), netkiln::Error>(())
    /// ```
    pub fn load(path: impl AsRef<Path>, options: &ModelOptions) -> Result<Model> {
        Model::optimized(read(Source::Path(path.as_ref()), options)?, options)
    }

    /// Reads a model from memory. It cannot refer to other files.
    pub fn from_bytes(bytes: Vec<u8>, options: &ModelOptions) -> Result<Model> {
        Model::optimized(read(Source::Bytes(bytes), options)?, options)
    }

    fn optimized(graph: netkiln_graph::Model, options: &ModelOptions) -> Result<Model> {
        let (graph, _) = netkiln_optimize::optimize(graph, &Default::default()).map_err(Error::refused)?;
        Ok(Model { graph: narrowed(graph, options)? })
    }

    /// Its inputs, outputs and free dimensions.
    pub fn signature(&self) -> Signature {
        Signature::of(&self.graph)
    }

    /// What a user should be told although the model builds, such as a branch that no call can take.
    pub fn warnings(&self) -> Vec<String> {
        self.graph.failing_branches()
    }

    /// Writes the kind of file that `path` names, with what goes beside it: the headers `NAME.h` and `NAME.hpp`,
    /// a DLL's `NAME.dll.lib`, or for WebAssembly `NAME.js` and `NAME.d.ts`.
    /// If this fails, existing files are left as they were.
    pub fn build(&self, path: impl AsRef<Path>, options: &BuildOptions) -> Result<()> {
        let path = path.as_ref();
        let request = Request::of(path)?;
        if request.extension == "kiln" {
            let write = |mut out: &mut dyn std::io::Write| {
                netkiln_graph::write_kiln(&self.graph, &mut out).map_err(Error::file(path))
            };
            return Staged::write(path, false, write)?.commit();
        }
        build::build(self, path, &request, options)
    }

    /// Compiles for this machine's own CPU, unless `options` names a target, and loads the code into this process.
    ///
    /// ```
    /// # use netkiln::{BuildOptions, Model, ModelOptions};
    /// # std::env::set_current_dir("../../examples/digits").unwrap();
    /// let model = Model::load("digits.onnx", &ModelOptions::new().dim("batch", 1..=16))?;
    /// let library = model.compile(&BuildOptions::new())?;
    /// let sessions = [library.session(1)?, library.session(1)?]; // they share the code and the weights
    /// # Ok::<(), netkiln::Error>(())
    /// ```
    pub fn compile(&self, options: &BuildOptions) -> Result<Library> {
        let target = options.target.clone().map_or_else(|| Target::new(None, Some("native")), Ok)?;
        let platform = target.loadable()?;
        crate::externs::refuse_any(&self.graph, "this process")?;
        let name = library_name(options.name.as_deref().unwrap_or("model"))?;
        let lowered = compile::lower(self, &name, target, &BuildOptions { weights_file: None, ..options.clone() })?;
        Library::from_module(&lowered.module()?, platform, &name, lowered.into_nearest_level().steps)
    }
}
