//! Builds of one model that hold their weights in common.
//!
//! Such a library has only code, and finds each part of its weights through a table of addresses. A
//! part is known by the hash of its packed bytes, so builds share all that they pack alike,
//! whatever else differs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use blake3::Hash;
use memmap2::Mmap;
use netkiln_link::{Kind, Output};
use netkiln_plan::Weights;

use crate::compile::{self, Lowered};
use crate::library::Parts;
use crate::output::Staged;
use crate::{BuildOptions, Error, Library, Model, Result, Target, externs};

const NAME: &str = "model";

/// Kernels may read a little past a constant's last element.
const SLACK_BYTES: usize = 64;

/// The parts that are in memory already, and how further builds are made.
pub struct SharedWeights(HashMap<Hash, Arc<Mmap>>, BuildOptions);

impl SharedWeights {
    pub fn of<'a>(libraries: impl IntoIterator<Item = &'a Library>) -> SharedWeights {
        SharedWeights(
            libraries.into_iter().flat_map(|library| library.parts().held.clone()).collect(),
            BuildOptions::new(),
        )
    }

    /// The same, for builds with these options. A key in a cache must then stand for them too.
    pub fn with(self, options: BuildOptions) -> SharedWeights {
        SharedWeights(self.0, options)
    }

    fn share(
        &mut self,
        hash: Hash,
        make: impl FnOnce() -> Result<Mmap>,
    ) -> Result<(Hash, Arc<Mmap>)> {
        let part = self.0.get(&hash).cloned().map_or_else(|| make().map(Arc::new), Ok)?;
        self.0.insert(hash, part.clone());
        Ok((hash, part))
    }

    /// Compiles for this CPU, into this process.
    pub fn compile(&mut self, model: &Model) -> Result<Library> {
        let lowered = lower(model, Some("native"), &self.1)?;
        let share = |weights| {
            // In a file with no name. As with a library's own weights, the system can then drop the
            // pages that no call reads, such as most of a table of embeddings.
            let failed = || Error::file(std::env::temp_dir());
            let mut file = tempfile::tempfile().map_err(failed())?;
            let hash = pack(weights, &mut file).map_err(failed())?;
            // SAFETY: nothing else can reach the file.
            self.share(hash, || unsafe { Mmap::map(&file) }.map_err(failed()))
        };
        let parts = lowered.weights.parts().iter().map(share).collect::<Result<Parts>>()?;
        Ok(Library::from_module(&lowered.module()?, lowered.target.loadable()?, NAME, Vec::new())?
            .with_parts(parts)
            .on_gpu(self.1.gpu))
    }

    /// Loads the build that `folder` keeps under `key`, making it first if any of its files is
    /// missing or cut short. With no `cpu` the code has every level, so that other machines may use
    /// it.
    ///
    /// # Safety
    /// Only this function writes the folder's files, and `key` stands for `model` and `cpu` alone.
    pub unsafe fn cached(
        &mut self,
        model: &Model,
        cpu: Option<&str>,
        folder: &Path,
        key: &str,
    ) -> Result<Library> {
        let options = self.1.clone();
        // SAFETY: by the caller's promise.
        let mut open = || unsafe { self.open(folder, key) };
        open()
            .or_else(|_| Entry::new(folder, key).write(model, cpu, &options).and_then(|()| open()))
    }

    /// Loads the build that `folder` keeps under `key`, if all its files are there.
    ///
    /// # Safety
    /// [`SharedWeights::cached`] wrote the files.
    pub unsafe fn open(&mut self, folder: &Path, key: &str) -> Result<Library> {
        let entry = Entry::new(folder, key);
        let list = fs::read(entry.list()).map_err(Error::file(entry.list()))?;
        let list: Vec<(String, usize)> = serde_json::from_slice(&list).map_err(Error::internal)?;
        let share = |(name, size): &(String, usize)| {
            let (hash, path) =
                (Hash::from_hex(name).map_err(Error::internal)?, entry.parts.join(name));
            self.share(hash, || {
                // SAFETY: a part's file is replaced whole, and never changed.
                let mapped = File::open(&path).and_then(|file| unsafe { Mmap::map(&file) });
                let whole = |part: Mmap| {
                    (part.len() == *size).then_some(part).ok_or(io::ErrorKind::InvalidData.into())
                };
                mapped.and_then(whole).map_err(Error::file(&path))
            })
        };
        let parts = list.iter().map(share).collect::<Result<Parts>>()?;
        // SAFETY: by the caller's promise.
        Ok(unsafe { Library::open_copy(&entry.code, NAME) }?.with_parts(parts).on_gpu(self.1.gpu))
    }
}

/// A build in a cache: its code, a list of its parts' hashes and sizes, and a folder with the parts
/// of all builds.
struct Entry {
    code: PathBuf,
    parts: PathBuf,
}

impl Entry {
    fn new(folder: &Path, key: &str) -> Entry {
        Entry { code: folder.join(format!("{key}.code.so")), parts: folder.join("weights") }
    }

    fn list(&self) -> PathBuf {
        self.code.with_extension("json")
    }

    fn write(&self, model: &Model, cpu: Option<&str>, options: &BuildOptions) -> Result<()> {
        let lowered = lower(model, cpu, options)?;
        fs::create_dir_all(&self.parts).map_err(Error::file(&self.parts))?;
        let mut list = Vec::new();
        for weights in lowered.weights.parts() {
            let (mut name, size) = (String::new(), weights.size() + SLACK_BYTES);
            let staged = Staged::write(&self.parts.join("part"), false, |out| {
                pack(weights, out)
                    .map(|hash| name = hash.to_string())
                    .map_err(Error::file(&self.parts))
            })?;
            let path = self.parts.join(&name);
            if !path.metadata().is_ok_and(|file| file.len() == size as u64) {
                staged.commit_as(path)?;
            }
            list.push((name, size));
        }
        let output =
            Output { kind: Kind::Shared, platform: lowered.target.loadable()?, soname: None };
        Staged::module(&self.code, &lowered.module()?, &output)?.commit()?;
        Staged::bytes(&self.list(), &serde_json::to_vec(&list).map_err(Error::internal)?)?.commit()
    }
}

fn lower(model: &Model, cpu: Option<&str>, options: &BuildOptions) -> Result<Lowered> {
    externs::refuse_any(model.graph(), "this process")?;
    let options = BuildOptions { weights_in_parts: true, ..options.clone() };
    compile::lower(model.graph(), NAME, Target::new(None, cpu)?, &options)
}

/// Writes a part as it is packed, so that it is never held whole, and gives its hash.
fn pack(weights: &Weights, out: &mut dyn Write) -> io::Result<Hash> {
    struct Hashing<'a>(blake3::Hasher, &'a mut dyn Write);

    impl Write for Hashing<'_> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.1.write(bytes).inspect(|&count| _ = self.0.update(&bytes[..count]))
        }

        fn flush(&mut self) -> io::Result<()> {
            self.1.flush()
        }
    }

    let mut both = Hashing(blake3::Hasher::new(), out);
    weights.write_to(&mut both)?;
    both.write_all(&[0; SLACK_BYTES]).map(|()| both.0.finalize())
}
