//! Files as shared bytes.

use std::fs::File;
use std::io;
use std::path::Path;

use bytes::Bytes;
use memmap2::Mmap;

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
