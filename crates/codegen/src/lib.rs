//! Netkiln's code generators: loop IR to machine code, or to C.
//!
//! `native` holds what all register machines share, and each instruction set has a folder of its
//! own.

#![forbid(unsafe_code)]

mod arm64;
pub mod c;
mod native;
pub mod wasm;
mod x86;

use netkiln_kernel::{Architecture, Machine, Program, System};
use netkiln_module::Module;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] netkiln_kernel::Invalid),
    #[error("the program has {program} lanes, but the machine has {machine}")]
    Lanes { program: usize, machine: usize },
    #[error("cannot compile the function `{function}`: {reason}")]
    Function { function: String, reason: String },
    #[error("the code and its constants take more than 2 GB")]
    TooLarge,
    #[error("there is no native code generator for {architecture:?} on {system:?}")]
    Unsupported { architecture: Architecture, system: System },
}

/// Compiles every function. The result has no weights yet, and is the same on any number of cores.
pub fn compile(program: &Program, machine: &Machine) -> Result<Module, Error> {
    if program.lanes != machine.lanes {
        return Err(Error::Lanes { program: program.lanes, machine: machine.lanes });
    }
    netkiln_kernel::verify(program)?;
    match (machine.architecture, machine.system) {
        (Architecture::X86, _) => native::compile::<x86::X86>(program, machine),
        (Architecture::Arm64, System::Linux | System::Apple | System::Bare) => {
            native::compile::<arm64::Arm64>(program, machine)
        }
        (architecture, system) => Err(Error::Unsupported { architecture, system }),
    }
}

/// A listing for people and for file tests: each function under its name, with labels for its
/// branches.
pub fn disassemble(module: &Module) -> String {
    match module.architecture {
        netkiln_module::Architecture::X86_64 => x86::disassemble(module),
        netkiln_module::Architecture::Arm64 => arm64::disassemble(module),
    }
}
