//! Netkiln's importers: model files to the tensor IR.
