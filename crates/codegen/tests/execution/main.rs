//! Runs generated code in this process or under an emulator, and judges it by the interpreter and
//! by `libm`.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod bochs;
mod control;
mod emulator;
mod harness;
mod linking;
mod math;
mod memory;
mod narrow;
mod operations;
mod random;
mod threads;
mod vnni;
