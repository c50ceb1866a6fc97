//! Netkiln compiles neural networks ahead of time: a model goes in, and a native library with a C header comes out.
//!
//! [`Model::load`] reads and optimizes a model. [`Model::build`] writes it as a library for any [`Target`], and
//! [`Model::compile`] loads it into this process as a [`Library`], which runs in any number of [`Session`]s.
//! [`build_for_cargo`] links it into a program that does not depend on this crate.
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

mod build;
mod build_options;
mod c_name;
mod cargo;
mod compile;
mod declared;
mod error;
mod externs;
mod header;
mod host;
mod listing;
mod model;
mod model_options;
mod output;
mod printable;
mod read;
mod script;
mod signature;
mod target;
mod temporary;
mod tensor;
#[doc(hidden)]
pub mod unstable;

pub use build_options::BuildOptions;
pub use cargo::build_for_cargo;
pub use error::{Error, Result};
pub use host::{Library, Session};
pub use model::Model;
pub use model_options::{Extent, Loss, ModelOptions, Optimizer, Weights};
pub use netkiln_graph::{DType, Element};
pub use signature::{FreeDim, Port, Signature};
pub use target::Target;
pub use tensor::Tensor;
