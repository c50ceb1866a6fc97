//! Writes a model as a file for some target, with the files that go beside it.

use std::path::Path;

use netkiln_graph::Model;
use netkiln_link::{Kind, Output, Platform};

use crate::c_name::library_name;
use crate::listing::Listing;
use crate::output::{Request, Staged};
use crate::script::Loader;
use crate::target::FileKind;
use crate::{
    BuildOptions, Device, Error, Footprint, Result, Signature, Target, externs, footprint, header,
    script, source,
};

/// An executable exports nothing, so its functions need no name of their own.
const EXECUTABLE_NAME: &str = "model";

pub fn build(
    model: &Model,
    path: &Path,
    request: &Request,
    options: &BuildOptions,
) -> Result<Option<Footprint>> {
    let target = options.target.clone().map_or_else(|| Target::new(None, None), Ok)?;
    let file_kind = target.file_kind(request.extension);
    let file_kind = file_kind
        .map_err(|why| Error::Refused(format!("cannot write {}: {why}", path.display())))?;
    let name = match file_kind {
        FileKind::Linked(Kind::Executable, _) => EXECUTABLE_NAME.to_owned(),
        _ => library_name(options.name.as_deref().unwrap_or(request.stem))?,
    };
    let executable = matches!(file_kind, FileKind::Linked(Kind::Executable, _));
    if options.weights_file.is_some() && executable {
        return Err(Error::refused(
            "--weights-file is for libraries; an executable holds its weights",
        ));
    }
    let on_gpu = options.device != Device::Cpu;
    if options.shared_memory && (file_kind != FileKind::Wasm || on_gpu || options.without_threads) {
        return Err(Error::refused(
            "--shared-memory is for a .wasm file that runs on the CPU's threads",
        ));
    }
    match file_kind {
        FileKind::Wasm => externs::refuse_any(model, "WebAssembly")?,
        FileKind::Linked(Kind::Executable, _) => externs::refuse_any(model, "an executable")?,
        FileKind::Linked(Kind::Shared, Platform::Windows) => externs::refuse_any(model, "a DLL")?,
        FileKind::Linked(..) | FileKind::Source => {}
    }
    let is_source = file_kind == FileKind::Source;
    let target = if is_source { target.for_source() } else { target };
    let (lowered, footprint) = footprint::lower(
        model,
        &name,
        target,
        &BuildOptions { executable, is_source, ..options.clone() },
    )?;
    let added = externs::declarations(model) + &header::device(&name, on_gpu);
    let added = footprint.iter().fold(added, |added, footprint| footprint.macros(&name) + &added);
    let header = || header::header(&name, &Signature::of(model), &added);
    let beside = |extension: &str| path.with_file_name(format!("{name}.{extension}"));
    let weights_path =
        options.weights_file.clone().map(|chosen| chosen.unwrap_or_else(|| beside("weights")));
    let weights_file = lowered.checksum.zip(weights_path);

    let (mut files, mut listing) = (Vec::new(), Listing::beside(path));
    let mut describe = |functions: &[_]| {
        options.debug.then(|| listing.describe(&name, functions, &lowered.functions))
    };
    match file_kind {
        FileKind::Source => {
            let listing = options.debug.then_some(&mut listing);
            let file = source::print(&lowered, &name, &Signature::of(model), listing)?;
            files.push(Staged::write(path, false, |out| {
                source::write(&lowered, &header(), &file, out).map_err(Error::file(path))
            })?);
        }
        FileKind::Wasm => {
            let mut file = lowered.wasm(options.shared_memory)?;
            if let Some(debug) = describe(&file.functions) {
                file.back.extend(
                    netkiln_link::wasm_debug_sections(&file.functions, &debug)
                        .map_err(Error::internal)?,
                );
            }
            files.push(Staged::write(path, false, |out| {
                lowered.write_wasm(&file, out).map_err(Error::file(path))
            })?);
            let embedded = lowered.embedded_weights().map_or(0, |weights| weights.size());
            let loader = Loader {
                name: &name,
                module: (path, file.front.len() + embedded + file.back.len()),
                weights: weights_file
                    .as_ref()
                    .map(|(sum, path)| (path.as_path(), sum.file_bytes())),
                pages: file.pages,
                shared_memory: options.shared_memory,
                on_gpu,
            };
            files.push(Staged::bytes(&beside("js"), loader.script()?.as_bytes())?);
            files.push(Staged::bytes(
                &beside("d.ts"),
                script::declarations(&name, &Signature::of(model), on_gpu).as_bytes(),
            )?);
        }
        FileKind::Linked(kind, platform) => {
            let (mut module, soname) = (lowered.module()?, Some(request.file_name.to_owned()));
            module.debug = describe(&module.functions);
            let output = Output { kind, platform, soname };
            files.push(Staged::module(path, &module, &output)?);
            if (kind, platform) == (Kind::Shared, Platform::Windows) {
                files.push(Staged::module(
                    &beside("dll.lib"),
                    &module,
                    &Output { kind: Kind::ImportLibrary, ..output },
                )?);
            }
        }
    }
    if options.debug {
        files.push(Staged::bytes(&listing.path, listing.text.as_bytes())?);
    }
    if !executable {
        files.push(Staged::bytes(&beside("h"), header().as_bytes())?);
        files.push(Staged::bytes(
            &beside("hpp"),
            header::class(&name, &Signature::of(model)).as_bytes(),
        )?);
    }
    if let Some((checksum, path)) = weights_file {
        files.push(Staged::write(&path, false, |out| {
            lowered.write_weights_file(checksum, out).map_err(Error::file(&path))
        })?);
    }
    netkiln_graph::checkpoint();
    // The file that was asked for comes last, so that once it is there, all are.
    files.into_iter().rev().try_for_each(Staged::commit)?;
    Ok(footprint)
}
