//! A model that has been read and optimized.

use std::path::Path;

use crate::{BuildOptions, Library, ModelOptions, Result, Signature};

/// A model that has been read and optimized, for no target in particular.
pub struct Model(pub(crate) netkiln_driver::Model);

impl Model {
    /// Reads a model's file or folder. Its format is told from its content.
    ///
    /// The model holds a copy of what it read, so the files may change or go as soon as this
    /// returns.
    ///
    /// ```
    /// # use netkiln::{Model, ModelOptions};
    /// # std::env::set_current_dir("../../examples/digits").unwrap();
    /// let model = Model::load("digits.onnx", &ModelOptions::new().dim("batch", 1..=16))?;
    /// assert_eq!(model.signature().inputs[0].type_text(), "float32[batch, 1, 8, 8]");
    /// # Ok::<(), netkiln::Error>(())
    /// ```
    pub fn load(path: impl AsRef<Path>, options: &ModelOptions) -> Result<Model> {
        netkiln_driver::Model::load(path, options).map(Model)
    }

    /// Reads a model from memory. It cannot refer to other files.
    pub fn from_bytes(bytes: Vec<u8>, options: &ModelOptions) -> Result<Model> {
        netkiln_driver::Model::from_bytes(bytes, options).map(Model)
    }

    /// Its inputs, outputs and free dimensions.
    pub fn signature(&self) -> Signature {
        self.0.signature()
    }

    /// What a user should be told although the model builds, such as a branch that no call can
    /// take.
    pub fn warnings(&self) -> Vec<String> {
        self.0.warnings()
    }

    /// Writes the kind of file that `path` names, with what goes beside it: the headers `NAME.h`
    /// and `NAME.hpp`, a DLL's `NAME.dll.lib`, or for WebAssembly `NAME.js` and `NAME.d.ts`. If
    /// this fails, existing files are left as they were.
    pub fn build(&self, path: impl AsRef<Path>, options: &BuildOptions) -> Result<()> {
        self.0.build(path, options)
    }

    /// Compiles for this machine's own CPU, unless `options` names a target, and loads the code
    /// into this process.
    ///
    /// ```
    /// # use netkiln::{BuildOptions, Model, ModelOptions};
    /// # std::env::set_current_dir("../../examples/digits").unwrap();
    /// let model = Model::load("digits.onnx", &ModelOptions::new().dim("batch", 1..=16))?;
    /// let library = model.compile(&BuildOptions::new())?;
    /// // They share the code and the weights.
    /// let sessions = [library.session(1)?, library.session(1)?];
    /// # Ok::<(), netkiln::Error>(())
    /// ```
    pub fn compile(&self, options: &BuildOptions) -> Result<Library> {
        self.0.compile(options).map(Library)
    }
}
