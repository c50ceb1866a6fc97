//! Netkiln's linker: a module to a library, an object or an executable.

#![forbid(unsafe_code)]

mod archive;
mod elf;
mod unwind;

use std::io;

use netkiln_module::Module;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// A shared library.
    #[default]
    Shared,
    /// A relocatable object. Only the exported functions are global, so any number link into one program.
    Object,
    /// A static library that holds that object.
    Archive,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    pub kind: Kind,
    /// The name by which programs will ask for a shared library.
    pub soname: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the name {0:?} has a NUL character, which a symbol cannot hold")]
    Name(String),
    #[error("two functions are exported as {0:?}")]
    DuplicateExport(String),
    #[error("the output is too large for {0}")]
    TooLarge(&'static str),
    #[error("the weights were to take {promised} bytes, but took {written}")]
    WeightsSize { promised: u64, written: u64 },
    #[error("cannot encode the file: {0}")]
    Encoding(String),
}

/// Writes the file from front to back. The weights pass straight through to `out`.
pub fn write(module: &Module, output: &Output, out: &mut dyn io::Write) -> Result<(), Error> {
    check_names(module, output)?;
    match output.kind {
        Kind::Shared => elf::shared(module, output.soname.as_deref())?.write(out),
        Kind::Object => elf::relocatable(module)?.write(out),
        Kind::Archive => {
            let object = elf::relocatable(module)?;
            archive::write(&exports(module), object.size(), out, |out| object.write(out))
        }
    }
}

fn exports(module: &Module) -> Vec<&str> {
    module.functions.iter().filter(|function| function.exported).map(|function| function.name.as_str()).collect()
}

fn check_names(module: &Module, output: &Output) -> Result<(), Error> {
    let defined =
        module.functions.iter().map(|function| &function.name).chain(module.data.iter().map(|data| &data.name));
    if let Some(name) = defined.chain(&module.imports).chain(&output.soname).find(|name| name.contains('\0')) {
        return Err(Error::Name(name.clone()));
    }
    let mut exports = exports(module);
    exports.sort_unstable();
    match exports.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(Error::DuplicateExport(pair[0].to_owned())),
        None => Ok(()),
    }
}
