//! WebAssembly with SIMD.
