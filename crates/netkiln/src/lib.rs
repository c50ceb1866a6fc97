//! Netkiln compiles neural networks ahead of time: a model goes in, and a native library with a C
//! header comes out.
//!
//! [`Model::load`] reads and optimizes a model. [`Model::build`] writes it as a library for any
//! [`Target`], and [`Model::compile`] loads it into this process as a [`Library`], which runs in
//! any number of [`Session`]s. [`build_for_cargo`] links it into a program that does not depend on
//! this crate.
//!
//! ```
//! use netkiln::{BuildOptions, Model, ModelOptions, Tensor};
//!
//! # fn main() -> Result<(), netkiln::Error> {
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/digits.onnx");
//! let model = Model::load(path, &ModelOptions::new().dim("batch", 1..=1))?;
//! let mut session = model.compile(&BuildOptions::new())?.session(1)?;
//! let outputs = session.run(&[Tensor::from_slice(&[1, 1, 8, 8], &[0.0f32; 64])?])?;
//! assert_eq!(outputs[0].shape(), [1, 10]);
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

// All that is public here is promised for ever. The work is the driver's: its plain data is
// re-exported, and the types that have more methods there than are promised are wrapped.

mod cargo;
mod library;
mod model;
#[doc(hidden)]
#[deprecated(note = "it never carried a promise, and gets nothing new; \
        Netkiln's own tools use `netkiln-driver`")]
#[allow(deprecated, reason = "its items name each other")]
pub mod unstable;

pub use cargo::build_for_cargo;
pub use library::{Library, Session};
pub use model::Model;
#[doc(inline)]
pub use netkiln_driver::{
    BuildOptions, DType, Device, Element, Error, Extent, FreeDim, Loss, ModelOptions, Optimizer,
    Port, Precision, Result, Signature, Target, Tensor, Weights,
};
