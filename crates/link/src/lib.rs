//! Netkiln's linker: a module to a library, an object or an executable.

#![forbid(unsafe_code)]

mod archive;
mod coff;
mod dwarf;
mod elf;
mod layout;
mod macho;
mod record;
mod recording;
mod relocate;
mod unwind;
mod wasm;

use std::io;

use netkiln_module::{Architecture, Function, Module};

use archive::Member;
pub use wasm::wasm_debug_sections;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// A shared library.
    #[default]
    Shared,
    /// A relocatable object. Only the exported functions are global, so any number link into one
    /// program.
    Object,
    /// A static library that holds that object.
    Archive,
    /// A static executable, which starts at the module's export `main`.
    Executable,
    /// What a program links against in order to use a DLL.
    ImportLibrary,
}

/// Decides the format of the files, and where imports come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Platform {
    #[default]
    Linux,
    Android,
    MacOs,
    Ios,
    IosSimulator,
    Windows,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    pub kind: Kind,
    pub platform: Platform,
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
    #[error("an executable needs the function {0:?}")]
    Undefined(String),
    #[error("there is no {kind:?} file for {architecture:?} on {platform:?}")]
    Unsupported { kind: Kind, architecture: Architecture, platform: Platform },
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
    let (kind, platform, architecture) = (output.kind, output.platform, module.architecture);
    let unsupported = Err(Error::Unsupported { kind, architecture, platform });
    let name = output.soname.as_deref().unwrap_or("model");
    let member = |contents, symbol: fn(&str) -> String| Member {
        symbols: exports(module).iter().map(|function| symbol(&function.name)).collect(),
        contents,
    };
    let file = match (platform, kind) {
        (Platform::Linux | Platform::Android, Kind::Shared) => {
            elf::shared(module, output)?.into_layout()?
        }
        (Platform::Linux | Platform::Android, Kind::Object) => {
            elf::relocatable(module)?.into_layout()?
        }
        (Platform::Linux | Platform::Android, Kind::Archive) => archive::gnu(
            "model.o",
            vec![member(elf::relocatable(module)?.into_layout()?, str::to_owned)],
        )?,
        (Platform::Linux, Kind::Executable) => elf::executable(module)?.into_layout()?,
        (Platform::MacOs, Kind::Shared) => return macho::write_dylib(module, name, out),
        (Platform::MacOs | Platform::Ios | Platform::IosSimulator, Kind::Object) => {
            macho::relocatable(module, platform)?
        }
        (Platform::MacOs | Platform::Ios | Platform::IosSimulator, Kind::Archive) => {
            archive::bsd("model.o", member(macho::relocatable(module, platform)?, macho::symbol))?
        }
        (Platform::Windows, _) if architecture != Architecture::X86_64 => return unsupported,
        (Platform::Windows, Kind::Shared) => coff::dll(module, name)?,
        (Platform::Windows, Kind::ImportLibrary) => coff::import_library(module, name)?,
        (Platform::Windows, Kind::Object) => coff::relocatable(module)?,
        (Platform::Windows, Kind::Archive) => {
            archive::gnu("model.obj", vec![member(coff::relocatable(module)?, str::to_owned)])?
        }
        _ => return unsupported,
    };
    file.write(out)
}

/// In the order of their names.
fn exports(module: &Module) -> Vec<&Function> {
    let mut exports: Vec<_> =
        module.functions.iter().filter(|function| function.exported).collect();
    exports.sort_by_key(|function| &function.name);
    exports
}

fn check_names(module: &Module, output: &Output) -> Result<(), Error> {
    let defined = module
        .functions
        .iter()
        .map(|function| &function.name)
        .chain(module.data.iter().map(|data| &data.name));
    if let Some(name) =
        defined.chain(&module.imports).chain(&output.soname).find(|name| name.contains('\0'))
    {
        return Err(Error::Name(name.clone()));
    }
    match exports(module).windows(2).find(|pair| pair[0].name == pair[1].name) {
        Some(pair) => Err(Error::DuplicateExport(pair[0].name.clone())),
        None => Ok(()),
    }
}
