//! What the entry points are told: of the caller's side, and of the code that they run.

use netkiln_graph::{Dim, Symbol, Type};
use netkiln_kernel::Global;

use crate::context::Symbols;
use crate::gpu::Device;
use crate::pool::Pool;
use crate::weights_file::Checksum;

/// What a library's caller sees.
#[derive(Clone, Debug)]
pub struct Interface {
    /// What the exported symbols begin with.
    pub name: String,
    /// The text that `NAME_signature` gives.
    pub signature: String,
    pub dims: Vec<Symbol>,
    pub inputs: Vec<Type>,
    pub outputs: Vec<Type>,
    pub weights: WeightsPlace,
    /// Exports `NAME_trace(context, hook, user)`, which has `hook(user, step, -1)` called before
    /// each step of the host's, and `hook(user, step, nanoseconds)` after each of a GPU's.
    pub trace: bool,
    /// Exports `NAME_device(context)`.
    pub names_device: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum WeightsPlace {
    /// There are none.
    Nowhere,
    InLibrary,
    /// The caller maps their file.
    InFile(Checksum),
    /// The caller gives a table with the address of each part.
    InParts,
}

/// The code of a model. Each function takes `(context, inputs, outputs)`, and leaves a failure in
/// the context.
pub struct Body {
    pub call: Global,
    pub reset: Global,
    /// Writes the saved form of the variables to its one output.
    pub save: Global,
    /// Reads that form from its first input, whose length is the i64 in the second.
    pub restore: Global,
    /// It depends on the variables' extents that have no bound.
    pub saved_bytes: Dim,
    pub pool: Pool,
    /// The GPU, if the functions offload to one.
    pub device: Option<Device>,
    pub symbols: Symbols,
    /// Sizes that a context computes in order, each as the greatest of some others. Here, and in
    /// the two sizes below, a free dimension stands for the largest that the context will be called
    /// with.
    pub derived: Vec<(Symbol, Vec<Dim>)>,
    /// Of the tensors, which follow the symbols in a context.
    pub tensor_bytes: Dim,
    /// Each thread needs the greatest of these for itself.
    pub scratch_bytes: Vec<Dim>,
    /// The extents of variables that change from call to call.
    pub state_dims: Vec<Symbol>,
    /// Of the last call, in terms of the symbols.
    pub output_shapes: Vec<Vec<Dim>>,
}
