//! Shaders are written as WGSL text, which naga reads into its IR, checks, and writes out as SPIR-V
//! or as WGSL.
//!
//! A kernel's schedule is a template in a `.wgsl` file. The constants and the functions that it
//! uses, for extents, operands and its epilogue, are declared with a [`Writer`].

pub mod arithmetic;
mod formula;
mod position;
mod source;
mod spirv;
mod translate;
mod writer;

pub use formula::{Run, in_word};
pub use position::{elements, runs};
pub use translate::translate;
pub use writer::{Shader, Writer, constants_text};
