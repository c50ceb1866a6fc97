//! Files as shared bytes.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use memmap2::MmapMut;
use rustc_hash::FxHashMap;

use crate::{Error, Result, note_read};

/// How much of a file is looked at before room is made for all of it.
const HEAD_BYTES: u64 = 64 << 10;

pub(crate) const LFS_MARK: &[u8] = b"version https://git-lfs";
pub(crate) const LFS_ADVICE: &str =
    "it is a Git LFS pointer; fetch the real file with `git lfs pull`";

/// A copy of a file, which lasts as long as any view of it.
///
/// Mapping the file itself would be cheaper, but then a later write would change the weights of a
/// loaded model, and truncation would kill the process at its next read.
pub fn read(path: &Path) -> Result<Bytes> {
    read_if(path, |_| Ok(()))
}

/// As [`read`], unless `check` refuses the start of the file.
pub(crate) fn read_if(path: &Path, check: impl FnOnce(&[u8]) -> Result<()>) -> Result<Bytes> {
    note_read(path);
    let unreadable = |cause| Error::Read { path: path.to_owned(), cause };
    let (file, head) = open(path).map_err(unreadable)?;
    check(&head)?;
    copy(&file).map_err(unreadable)
}

/// A regular file, and its start.
pub(crate) fn open(path: &Path) -> io::Result<(File, Vec<u8>)> {
    // Checked first, since opening a pipe would wait for a writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let (file, mut head) = (File::open(path)?, Vec::new());
    (&file).take(HEAD_BYTES).read_to_end(&mut head)?;
    refuse_lfs_pointer(&head)?;
    Ok((file, head))
}

/// Refuses the start of the short text that Git LFS leaves in place of a file that it has not
/// fetched.
pub fn refuse_lfs_pointer(head: &[u8]) -> io::Result<()> {
    if head.starts_with(LFS_MARK) { Err(io::Error::other(LFS_ADVICE)) } else { Ok(()) }
}

fn copy(mut file: &File) -> io::Result<Bytes> {
    let stamp =
        |file: &File| file.metadata().map(|metadata| (metadata.len(), metadata.modified().ok()));
    let changed = || io::Error::other("it changed while it was being read");
    let before = stamp(file)?;
    // Pages of their own start as zeros, take no memory until they are written, and go back to the
    // system when dropped.
    let mut bytes = MmapMut::map_anon(usize::try_from(before.0).map_err(io::Error::other)?)?;
    let mut done = 0;
    while let Some(data) = next_data(file, done..before.0).filter(|data| !data.is_empty()) {
        let (start, end) = (data.start as usize, data.end as usize);
        // Faults take most of the time, and large pages have fewer. It is only advice, so it may
        // fail.
        #[cfg(target_os = "linux")]
        let _ = bytes.advise_range(memmap2::Advice::HugePage, start, end - start);
        file.seek(SeekFrom::Start(data.start))?;
        let is_cut = |cause: &io::Error| cause.kind() == io::ErrorKind::UnexpectedEof;
        file.read_exact(&mut bytes[start..end])
            .map_err(|cause| if is_cut(&cause) { changed() } else { cause })?;
        done = data.end;
    }
    if stamp(file)? == before { Ok(Bytes::from_owner(bytes)) } else { Err(changed()) }
}

/// The first stretch of `rest` that is no hole, so that a sparse file costs only what it stores.
#[cfg(target_os = "linux")]
fn next_data(file: &File, rest: Range<u64>) -> Option<Range<u64>> {
    use rustix::fs::{SeekFrom, seek};
    match seek(file, SeekFrom::Data(rest.start)) {
        Ok(start) => {
            Some(start..seek(file, SeekFrom::Hole(start)).map_or(rest.end, |end| end.min(rest.end)))
        }
        Err(rustix::io::Errno::NXIO) => None,
        // Not every file system can tell.
        Err(_) => Some(rest),
    }
}

#[cfg(not(target_os = "linux"))]
fn next_data(_: &File, rest: Range<u64>) -> Option<Range<u64>> {
    Some(rest)
}

/// A model's own file, and those beside it that it has named so far.
#[derive(Default)]
pub(crate) struct Files {
    /// Absent if the model is in memory.
    model: Option<PathBuf>,
    allowed_folders: Vec<PathBuf>,
    /// By their real paths, so that each counts once however it is spelled.
    read: RefCell<FxHashMap<PathBuf, Bytes>>,
    size: Cell<usize>,
}

impl Files {
    pub fn new(path: Option<&Path>, model: &[u8], allowed_folders: &[PathBuf]) -> Files {
        let allowed_folders = allowed_folders.to_vec();
        Files {
            model: path.map(Path::to_owned),
            allowed_folders,
            size: model.len().into(),
            ..Files::default()
        }
    }

    /// Of all of them together.
    pub fn size(&self) -> usize {
        self.size.get()
    }

    /// Without its folder.
    pub fn model_name(&self) -> String {
        let name = self.model.as_deref().and_then(Path::file_name).unwrap_or_default();
        name.to_string_lossy().into_owned()
    }

    /// Whether there is a file of this name beside the model.
    pub fn has(&self, name: &str) -> bool {
        self.model.as_ref().is_some_and(|model| model.with_file_name(name).exists())
    }

    /// Reads a file that must be inside the model's folder, so that a model cannot copy other files
    /// into a library.
    ///
    /// Download caches keep a model as links into a store, so the folder that the model's own link
    /// leads to counts too.
    pub fn beside(&self, name: &str) -> Result<Bytes> {
        let in_memory = || {
            Error::Options(format!("the model needs `{name}`, so it must be loaded from a path"))
        };
        let model = self.model.as_deref().ok_or_else(in_memory)?;
        if !Path::new(name)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Err(Error::Malformed(format!("`{name}` is outside the model's folder")));
        }
        let real = |path: &Path| {
            path.canonicalize().map_err(|cause| Error::Read { path: path.to_owned(), cause })
        };
        let path = model.with_file_name(name);
        // The arrival of a missing file calls for another build.
        let target = real(&path).inspect_err(|_| note_read(&path))?;
        if let Some(bytes) = self.read.borrow().get(&target) {
            return Ok(bytes.clone());
        }
        let own = [model.with_file_name("."), real(model)?.with_file_name(".")];
        let folders = own
            .iter()
            .chain(&self.allowed_folders)
            .map(|folder| real(folder))
            .collect::<Result<Vec<_>>>()?;
        if !folders.iter().any(|folder| target.starts_with(folder)) {
            return Err(Error::Options(format!(
                "`{name}` leads to {}, which is outside the model's folder; if you trust it, \
                 use --allow-folder {}",
                target.display(),
                target.parent().unwrap_or(&target).display()
            )));
        }
        let bytes = read(&path)?;
        self.size.set(self.size.get().saturating_add(bytes.len()));
        self.read.borrow_mut().insert(target, bytes.clone());
        Ok(bytes)
    }
}
