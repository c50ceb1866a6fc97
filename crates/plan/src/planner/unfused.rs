//! The reasons why a value goes to memory, and is not computed by the kernel that reads it.

pub const SHARED: &str =
    "its result is read by several kernels, or broadcast, and would be computed again for each";
pub const DESTINATION: &str =
    "it writes straight into an output, a variable, a concatenation or a padded input";
pub const OPERAND: &str =
    "a product or a window reads each element many times, so its operand must be in memory";
pub const ORDER: &str =
    "the reader takes elements in another order than a product, window or reduction gives them";
pub const BROADCAST: &str = "its result is broadcast, and would be computed again for each repeat";
pub const LONG: &str = "the fused formula has reached its greatest length";
pub const SECOND_WORK: &str =
    "a kernel has one product, window or reduction, and the reader joins a later one";
pub const LAYOUT: &str = "no strides express the reshape that follows";
pub const GATHERED: &str = "a gather takes its elements in any order, and perhaps more than once";
pub const INDICES: &str = "indices are checked as they are read from memory";
pub const SWEPT: &str = "a softmax or a norm reads its input more than once";
pub const SIZE: &str = "it decides a size, which is read from memory";
pub const EXTERN: &str = "the user's function takes dense tensors";
