//! Output files: their names, and writing them so that a failure leaves the old ones as they were.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use netkiln_link::Kind;
use netkiln_module::Module;
use tempfile::NamedTempFile;

use crate::temporary::Listed;
use crate::{Error, Result};

/// What a path asks for.
pub struct Request<'a> {
    /// Empty if there is none.
    pub extension: &'a str,
    pub file_name: &'a str,
    /// The file's name without its extension, and without a leading `lib`.
    pub stem: &'a str,
}

impl Request<'_> {
    pub fn of(path: &Path) -> Result<Request<'_>> {
        let refuse = |why: &str| Error::Refused(format!("cannot write {}: {why}", path.display()));
        let file_name = path
            .file_name()
            .and_then(|name| name.to_str())
            .ok_or_else(|| refuse("it has no name in UTF-8"))?;
        let is_version = |text: &str| text.chars().all(|c| c.is_ascii_digit() || c == '.');
        let (stem, extension) = match file_name.rsplit_once(".so.") {
            Some((stem, version)) if is_version(version) => (stem, "so"),
            _ => file_name.rsplit_once('.').unwrap_or((file_name, "")),
        };
        Ok(Request {
            extension,
            file_name,
            stem: stem.strip_prefix("lib").filter(|rest| !rest.is_empty()).unwrap_or(stem),
        })
    }
}

/// Writes a file, or on failure leaves the old one as it was.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    Staged::bytes(path, bytes)?.commit()
}

/// As [`replace_file`], for a file that is too large to hold.
pub fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    Staged::write(path, false, |out| write(out).map_err(Error::file(path)))?.commit()
}

/// A file that is whole, but not yet in its place.
pub struct Staged {
    file: NamedTempFile,
    path: PathBuf,
    _listed: Listed,
}

impl Staged {
    /// Refuses a file that the work in hand has read, if its reads are
    /// [tracked](netkiln_import::track_reads).
    pub fn write(
        path: &Path,
        executable: bool,
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<Staged> {
        if netkiln_import::has_been_read(path) {
            return Err(Error::Refused(format!(
                "cannot write {}: it is one of the inputs",
                path.display()
            )));
        }
        // Putting the file in its place would remove a device or a pipe.
        if path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir()) {
            let why = format!("cannot write {}: it is not an ordinary file", path.display());
            return Err(Error::Refused(why));
        }
        let mut builder = tempfile::Builder::new();
        set_permissions(&mut builder, executable);
        let (file, _listed) =
            Listed::make(|| builder.tempfile_in(path.parent().unwrap_or(Path::new(""))))
                .map_err(Error::file(path))?;
        let mut out = BufWriter::new(file);
        write(&mut out)?;
        let file = out.into_inner().map_err(|error| Error::file(path)(error.into_error()))?;
        Ok(Staged { file, path: path.to_owned(), _listed })
    }

    pub fn bytes(path: &Path, bytes: &[u8]) -> Result<Staged> {
        Staged::write(path, false, |out| out.write_all(bytes).map_err(Error::file(path)))
    }

    pub fn module(path: &Path, module: &Module, output: &netkiln_link::Output) -> Result<Staged> {
        Staged::write(path, matches!(output.kind, Kind::Shared | Kind::Executable), |out| {
            netkiln_link::write(module, output, out).map_err(|error| match error {
                netkiln_link::Error::Io(cause) => Error::file(path)(cause),
                other => Error::refused(other),
            })
        })
    }

    /// Puts it in another place of the same folder.
    pub fn commit_as(self, path: PathBuf) -> Result<()> {
        Staged { path, ..self }.commit()
    }

    pub fn commit(self) -> Result<()> {
        self.file
            .persist(&self.path)
            .map(drop)
            .map_err(|error| Error::file(self.path)(io::Error::from(error)))
    }
}

/// Gives a temporary file the permissions that a new ordinary one would have.
fn set_permissions(builder: &mut tempfile::Builder, executable: bool) {
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(if executable {
        0o777
    } else {
        0o666
    }));
}
