//! An ahead-of-time compiler for neural networks: a model in, a native library out.
