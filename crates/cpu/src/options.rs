//! What the user may say about the way that a CPU computes a plan.

use netkiln_graph::DType;

use crate::pin::Pin;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Keeps weights at their original size, though that rules out faster algorithms.
    pub small_weights: bool,
    /// Builds for other shapes will share the weights, so their layout may not depend on the rows
    /// of a product.
    pub shares_weights: bool,
    /// Chains layers until a microcontroller's tensors take at most this many bytes, or as few as
    /// they can.
    pub max_tensor_bytes: Option<usize>,
    /// The 16-bit float that the operands of products may be rounded to.
    pub narrowest: Option<DType>,
    pub pins: Vec<Pin>,
    /// Records each choice and its reason.
    pub explain: bool,
}
