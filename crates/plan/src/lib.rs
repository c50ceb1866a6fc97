//! Netkiln's plan: what is computed, by which fused kernels, in which buffers. It knows nothing of
//! any device.
//!
//! [`plan`] fuses a graph into a [`Plan`] of [`Kernel`]s, which is plain data that prints and can
//! be [verified](verify). A device then replaces each kernel by [`Task`]s of its own, and
//! [`Memory`] gives the buffers their places.

#![forbid(unsafe_code)]

pub mod affine;
mod attention;
mod buffer;
mod constant;
mod decision;
mod error;
mod forest;
mod formula;
mod kernel;
mod memory;
mod node_table;
mod offload;
mod overlap;
mod planner;
mod print;
mod stacking;
mod step;
mod strips;
mod task;
mod verify;
mod weights;
mod whole;

pub use affine::{Affine, own_symbol};
pub use attention::{ScoredAttention, attention_ending_at};
pub use buffer::{Buffer, BufferId, Buffers, View};
pub use constant::{Combination, Constant, FilterTransform, Piece, Source};
pub use decision::{CHEAPEST, Decision, PINNED, Way};
pub use error::{Error, Result};
pub use forest::Forest;
pub use formula::{Formula, Place, SiteId, Term, TermId};
pub use kernel::{AxisReduction, AxisReductionKind, Combine, Kernel, Product, Taps, Window, Work};
pub use memory::{ALIGNMENT, Block, Memory};
pub use node_table::NodeTable;
pub use offload::{Launch, Offload, Passed};
pub use overlap::Overlap;
pub use planner::plan;
pub use print::{Describe, Names};
pub use stacking::Derived;
pub use step::{Action, Extern, Plan, State, Step};
pub use strips::{BlockStrips, Fields, Slice};
pub use task::{Operand, Role, Task};
pub use verify::{Invalid, verify};
pub use weights::{WeightStore, Weights};
pub use whole::{Attention, Whole};
