//! Files as shared bytes.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use memmap2::Mmap;
use rustc_hash::FxHashMap;

use crate::{Access, Error, Result, note_read};

/// Maps a file read-only, for as long as any view of it lives.
pub fn map(path: &Path) -> Result<Bytes> {
    let access = note_read(path);
    let open = || {
        // Checked first, since opening a pipe would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if access == Access::Copy {
            return std::fs::read(path).map(Bytes::from);
        }
        // SAFETY: the mapping is only read. As with any compiler's input, the file must not change during the build.
        unsafe { Mmap::map(&File::open(path)?) }.map(Bytes::from_owner)
    };
    open().map_err(|cause| Error::Read { path: path.to_owned(), cause })
}

/// A model's own file, and those beside it that it has named so far.
#[derive(Default)]
pub(crate) struct Files {
    /// Absent if the model is in memory.
    model: Option<PathBuf>,
    /// By their real paths, so that each counts once however it is spelled.
    mapped: RefCell<FxHashMap<PathBuf, Bytes>>,
    size: Cell<usize>,
}

impl Files {
    pub fn new(path: Option<&Path>, model: &[u8]) -> Files {
        Files { model: path.map(Path::to_owned), size: model.len().into(), ..Files::default() }
    }

    /// Of all of them together.
    pub fn size(&self) -> usize {
        self.size.get()
    }

    /// Maps a file that must be inside the model's folder, so that a model cannot copy other files into a library.
    ///
    /// Download caches keep a model as links into a store, so the folder that the model's own link leads to counts too.
    pub fn beside(&self, name: &str) -> Result<Bytes> {
        let in_memory = || Error::Options(format!("the model needs `{name}`, so it must be loaded from a path"));
        let outside = || Error::Malformed(format!("`{name}` is outside the model's folder"));
        let model = self.model.as_deref().ok_or_else(in_memory)?;
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let real = |path: &Path| path.canonicalize().map_err(|cause| Error::Read { path: path.to_owned(), cause });
        let path = model.with_file_name(name);
        // The arrival of a missing file calls for another build.
        let target = real(&path).inspect_err(|_| _ = note_read(&path))?;
        if let Some(bytes) = self.mapped.borrow().get(&target) {
            return Ok(bytes.clone());
        }
        let (folder, real_model) = (real(&model.with_file_name("."))?, real(model)?);
        if !target.starts_with(folder) && !real_model.parent().is_some_and(|store| target.starts_with(store)) {
            return Err(outside());
        }
        let bytes = map(&path)?;
        self.size.set(self.size.get().saturating_add(bytes.len()));
        self.mapped.borrow_mut().insert(target, bytes.clone());
        Ok(bytes)
    }
}
