//! Which files some work reads, for the tools that repeat it when one changes.
//!
//! Every file that an importer opens is noted where it is opened, so no format keeps a list of its
//! own.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// A file that was read, or that could not be.
#[derive(Clone, Debug)]
pub struct FileRead {
    pub path: PathBuf,
    before: Option<(SystemTime, u64)>,
}

impl FileRead {
    /// Whether it has been written, made or removed since just before it was read.
    pub fn has_changed(&self) -> bool {
        stamp(&self.path) != self.before
    }
}

fn stamp(path: &Path) -> Option<(SystemTime, u64)> {
    let metadata = path.metadata().ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

thread_local! {
    static TRACKED: RefCell<Option<Vec<FileRead>>> = const { RefCell::new(None) };
}

/// Does `work`, and lists the files that it read on this thread, in order and each once, even if it
/// failed. They also count as read by any such work around it.
pub fn track_reads<T>(work: impl FnOnce() -> T) -> (T, Vec<FileRead>) {
    let outer = TRACKED.replace(Some(Vec::new()));
    let result = work();
    let mut files = TRACKED.replace(outer).unwrap_or_default();
    let mut seen = std::collections::HashSet::new();
    files.retain(|file| seen.insert(file.path.clone()));
    TRACKED.with_borrow_mut(|outer| {
        if let Some(outer) = outer {
            outer.retain(|file| !seen.contains(&file.path));
            outer.extend(files.iter().cloned());
        }
    });
    (result, files)
}

/// Whether the work that [`track_reads`] is doing has read this file, by any of its names.
pub fn has_been_read(path: &Path) -> bool {
    let Ok(real) = path.canonicalize() else { return false };
    let is_same = |file: &FileRead| file.path.canonicalize().is_ok_and(|read| read == real);
    TRACKED.with_borrow(|tracked| tracked.iter().flatten().any(is_same))
}

/// Tells [`track_reads`] of a file that is about to be read.
pub fn note_read(path: &Path) {
    TRACKED.with_borrow_mut(|tracked| {
        if let Some(files) = tracked {
            files.push(FileRead { path: path.to_owned(), before: stamp(path) });
        }
    });
}
