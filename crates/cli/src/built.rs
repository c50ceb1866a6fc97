//! Files that `build` wrote, given in place of a model.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use netkiln_driver::{Library, Signature};
use netkiln_import as import;
use object::{Object, ObjectKind};

/// How the files that `build` writes begin: ELF, Mach-O, PE, COFF, archives and WebAssembly.
const BUILT_FILES: [&[u8]; 6] =
    [b"\x7fELF", b"\xcf\xfa\xed\xfe", b"MZ", b"\x64\x86", b"!<arch>\n", b"\0asm"];

pub fn is_built(path: &Path) -> bool {
    let mut head = Vec::new();
    // A file that cannot be read is left for the importer to report.
    let is_read = path.is_file()
        && std::fs::File::open(path).and_then(|file| file.take(8).read_to_end(&mut head)).is_ok();
    is_read && BUILT_FILES.iter().any(|start| head.starts_with(start))
}

/// The text that `NAME_signature` would give. It is found by its own beginning, which serves for
/// any target and for a stripped file, and runs none of the file's code.
pub fn signature(path: &Path) -> Result<Signature> {
    let bytes = import::read_file(path)?;
    let parse =
        |start| serde_json::Deserializer::from_slice(&bytes[start..]).into_iter().next()?.ok();
    let found = memchr::memmem::find_iter(&bytes, b"{\"abi\":").find_map(parse);
    found.with_context(|| format!("{} holds no model of Netkiln's", path.display()))
}

/// The `NAME` that a shared library's functions begin with, whatever the file is called.
fn library_name(bytes: &[u8]) -> Option<String> {
    let file = object::File::parse(bytes).ok().filter(|file| file.kind() == ObjectKind::Dynamic)?;
    let prefix = if file.format() == object::BinaryFormat::MachO { "_" } else { "" };
    let name = |export: object::Export| {
        Some(
            str::from_utf8(export.name().into_name()?)
                .ok()?
                .strip_prefix(prefix)?
                .strip_suffix("_signature")?
                .to_owned(),
        )
    };
    file.exports().ok()?.map_while(Result::ok).find_map(name)
}

/// Loads a shared library into this process. If it has a weights file, that is by default where
/// `build` puts it.
#[allow(unsafe_code, reason = "a library's code cannot be checked")]
pub fn open(path: &Path, weights_file: Option<&Path>, gpu: u16) -> Result<Library> {
    signature(path)?;
    let name = library_name(&import::read_file(path)?);
    let name = name.with_context(|| {
        format!("{} is not a shared library, so it cannot be loaded", path.display())
    })?;
    // SAFETY: the user has asked for this file's code to be run, and it has Netkiln's signature.
    let library = unsafe { Library::open(path, Some(&name)) };
    let library =
        library.with_context(|| format!("cannot load {} on this machine", path.display()))?;
    let library = library.on_gpu(gpu);
    if !library.lacks_weights() {
        ensure!(
            weights_file.is_none(),
            "{} holds its own weights, so it takes no --weights-file",
            path.display()
        );
        return Ok(library);
    }
    let beside = path.with_file_name(format!("{name}.weights"));
    ensure!(
        weights_file.is_some() || beside.exists(),
        "{} was built with a weights file, and there is no {}; name it with --weights-file",
        path.display(),
        beside.display()
    );
    Ok(library.with_weights_file(weights_file.unwrap_or(&beside))?)
}
