//! A compiled model in this process, and its contexts.

use crate::{Result, Signature, Tensor};

/// A compiled model, loaded into this process. Cloning shares its code and weights.
#[derive(Clone)]
pub struct Library(pub(crate) netkiln_driver::Library);

impl Library {
    /// Its inputs, outputs and free dimensions.
    pub fn signature(&self) -> &Signature {
        self.0.signature()
    }

    /// Starts a context whose calls use this many threads, counting the caller's. Its memory grows
    /// with the sizes that it is called with.
    pub fn session(&self, threads: usize) -> Result<Session> {
        self.0.session(threads).map(Session)
    }
}

/// The memory, threads and variables for one call at a time.
pub struct Session(pub(crate) netkiln_driver::Session);

impl Session {
    /// Runs the model on `inputs`, in the signature's order. Their shapes give the free dimensions.
    ///
    /// ```
    /// # use netkiln::{BuildOptions, Model, ModelOptions, Tensor};
    /// # std::env::set_current_dir("../../examples/digits").unwrap();
    /// let model = Model::load("digits.onnx", &ModelOptions::new().dim("batch", 1..=16))?;
    /// let mut session = model.compile(&BuildOptions::new())?.session(2)?;
    /// let outputs = session.run(&[Tensor::from_slice(&[3, 1, 8, 8], &[0.0f32; 3 * 64])?])?;
    /// assert_eq!(outputs[0].shape(), [3, 10]);
    /// let total: f32 = outputs[0].to_vec::<f32>().iter().sum();
    /// assert!((total - 3.0).abs() < 1e-4);
    /// # Ok::<(), netkiln::Error>(())
    /// ```
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.0.run(inputs)
    }

    /// The name of the GPU that it runs on, or `cpu`.
    pub fn device(&mut self) -> String {
        self.0.device()
    }

    /// Gives the model's variables their first values again.
    pub fn reset(&mut self) {
        self.0.reset()
    }

    /// The extents of the variables that grow, such as the length of a cache, as
    /// [`Signature::state_dims`] lists them.
    pub fn state_dims(&mut self) -> Result<Vec<i64>> {
        self.0.state_dims()
    }

    /// Sets those extents back, which forgets what was appended since.
    pub fn rewind(&mut self, dims: &[i64]) -> Result<()> {
        self.0.rewind(dims)
    }
}
