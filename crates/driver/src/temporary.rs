//! The temporary files and folders that exist now, for a process that has to end without unwinding.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, TryLockError};
use std::time::Duration;
use std::{fs, io, thread};

static LIVE: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// How many milliseconds to wait for the list. The thread that is ending the process may hold it
/// itself.
const PATIENCE: usize = 1000;

/// Keeps a path on the list for as long as it lives. Removing the file in the ordinary way is left
/// to its owner.
pub struct Listed(PathBuf);

impl Listed {
    /// Makes a file or a folder with the list locked, so that there is never one that is not on it.
    pub fn make<T: AsRef<Path>>(make: impl FnOnce() -> io::Result<T>) -> io::Result<(T, Listed)> {
        let mut live = LIVE.lock().unwrap_or_else(PoisonError::into_inner);
        let made = make()?;
        let listed = Listed(made.as_ref().to_owned());
        live.insert(listed.0.clone());
        Ok((made, listed))
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        LIVE.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.0);
    }
}

/// Removes every temporary file, and stops any thread that would make another. The process must
/// then end.
pub fn abandon_temporary_files() {
    for _ in 0..PATIENCE {
        match LIVE.try_lock() {
            Ok(live) => {
                // Nothing can be done about one that will not go.
                live.iter().for_each(|path| {
                    _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path))
                });
                return std::mem::forget(live);
            }
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(1)),
            Err(TryLockError::Poisoned(_)) => LIVE.clear_poison(),
        }
    }
}
