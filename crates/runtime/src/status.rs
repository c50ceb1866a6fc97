//! What the exported functions return. The statuses of a model's own faults are
//! [`netkiln_graph::Fault`]'s.

use netkiln_kernel::{Builder, Type, Val};

/// By status.
pub const STATUS_TEXTS: [&str; 11] = [
    "success",
    "bad argument",
    "this CPU lacks instructions that the library was built for",
    "a dimension is out of its bounds, or does not fit the others",
    "an index in the data is out of range",
    "a size that the data decides passed its bound",
    "an assertion of the model failed",
    "a thread could not be started",
    "the weights or the saved state are not this model's",
    "an external operator failed",
    "there is no usable GPU",
];

pub const BAD_ARGUMENT: i64 = 1;
pub const UNSUPPORTED_CPU: i64 = 2;
pub const DIMENSION: i64 = 3;
pub const WRONG_STATE: i64 = 8;
pub const EXTERN_FAILED: i64 = 9;
pub const NO_GPU: i64 = 10;

pub fn success(b: &Builder) -> Val<'_> {
    b.int(Type::I32, 0)
}

/// `status` unless `holds`; otherwise what `rest` gives.
pub fn require<'b>(holds: Val<'b>, status: i64, rest: impl FnOnce() -> Val<'b>) -> Val<'b> {
    let b = holds.builder;
    b.branch(holds, || vec![rest()], || vec![b.int(Type::I32, status)])[0]
}
