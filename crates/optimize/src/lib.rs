//! Netkiln's target-independent rewrites of the tensor IR.
