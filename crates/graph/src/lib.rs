//! Netkiln's tensor IR: types, symbolic dimensions, ops, text form and reference evaluator.
