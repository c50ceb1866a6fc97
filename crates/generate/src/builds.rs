//! Keeps the builds of language models from process to process, each in a folder of its own.
//!
//! There are no locks. Each file is replaced whole, a mapping outlives its file, and a build that
//! lacks a file is made again.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use netkiln_driver::{BuildOptions, Library, Model, ModelOptions, Result, SharedWeights, Target};

use crate::refused;

const DEFAULT_MEGABYTES: u64 = 4096;
const KEY: &str = "model";

/// The library for this CPU. `compiler` is the file that holds this code, since another release or
/// build of it may write other code.
pub fn library(
    path: &Path,
    (options, build): (&ModelOptions, &BuildOptions),
    compiler: &Path,
) -> Result<Library> {
    let (mut weights, limit) = (SharedWeights::of([]).with(build.clone()), limit()?);
    let Some(all) = folder() else { return weights.compile(&Model::load(path, options)?) };
    let target = Target::new(None, Some("native"))?;
    let name = || {
        let stamps = Vec::from_iter(
            files_of(path).iter().map(PathBuf::as_path).chain([compiler]).map(stamp),
        );
        blake3::hash(format!("{stamps:?} {options:?} {build:?} {target:?}").as_bytes())
    };
    let (before, own) = (name(), all.join(name().to_string()));
    // SAFETY: the folder is this user's alone, and its name stands for the model and the CPU.
    if let Ok(library) = unsafe { weights.open(&own, KEY) } {
        _ = fs::File::open(&own).and_then(|folder| folder.set_modified(SystemTime::now()));
        return Ok(library);
    }
    let model = Model::load(path, options)?;
    if name() != before {
        return Err(refused(format!("{} changed while it was being read", path.display())));
    }
    // SAFETY: as above.
    let kept = unsafe { weights.cached(&model, Some("native"), &own, KEY) };
    trim(&all, kept.is_ok().then_some(&own), limit);
    // A cache that is full or read-only is no reason to fail.
    kept.or_else(|_| weights.compile(&model))
}

fn limit() -> Result<u64> {
    let Some(given) = env::var_os("NETKILN_CACHE_MB").filter(|given| !given.is_empty()) else {
        return Ok(DEFAULT_MEGABYTES << 20);
    };
    let megabytes: Option<u64> = given.to_str().and_then(|text| text.parse().ok());
    megabytes.map(|megabytes| megabytes.saturating_mul(1 << 20)).ok_or_else(|| {
        refused(format!(
            "NETKILN_CACHE_MB must be a whole number of megabytes, not `{}`",
            given.display()
        ))
    })
}

/// There is none if it is turned off, cannot be made, or could hold another user's code.
fn folder() -> Option<PathBuf> {
    let users = || {
        let given =
            env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let usual = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
        Some(given.or_else(|| Some(env::home_dir()?.join(usual)))?.join("netkiln"))
    };
    let root = env::var_os("NETKILN_CACHE_DIR").map(PathBuf::from).or_else(users)?;
    let folder = Some(root.join("language")).filter(|_| !root.as_os_str().is_empty())?;
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(&folder).ok()?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let is_private = |own: &fs::Metadata| {
            own.uid() == rustix::process::geteuid().as_raw() && own.mode() & 0o022 == 0
        };
        folder.metadata().ok().filter(is_private)?;
    }
    Some(folder)
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// All that a build may read: a folder's files, or the parts of a GGUF file.
fn files_of(path: &Path) -> Vec<PathBuf> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    match name(path).split_once("-00001-of-") {
        _ if path.is_dir() => entries(path),
        Some((stem, _)) => entries(&path.with_file_name("."))
            .into_iter()
            .filter(|part| name(part).starts_with(stem))
            .collect(),
        None => vec![path.to_owned()],
    }
}

/// What changes when a file is written or replaced. Unlike the time of writing, that of the last
/// change cannot be set back.
fn stamp(path: &Path) -> Option<String> {
    let file = path.metadata().ok()?;
    #[cfg(unix)]
    let identity = {
        use std::os::unix::fs::MetadataExt;
        (file.ino(), file.ctime(), file.ctime_nsec())
    };
    #[cfg(not(unix))]
    let identity = ();
    Some(format!(
        "{:?} {} {:?} {identity:?}",
        path.canonicalize().ok(),
        file.len(),
        file.modified().ok()
    ))
}

/// Removes the builds that have gone unused for longest, until the rest fit. The `latest` stays
/// whatever its size, unless the limit is zero.
fn trim(all: &Path, latest: Option<&PathBuf>, limit: u64) {
    fn size(path: &Path) -> u64 {
        let own = path.symlink_metadata().ok();
        if own.as_ref().is_some_and(fs::Metadata::is_dir) {
            entries(path).iter().map(|inner| size(inner)).sum()
        } else {
            own.map_or(0, |file| file.len())
        }
    }
    let is_build = |path: &PathBuf| {
        path.file_name().is_some_and(|name| blake3::Hash::from_hex(name.as_encoded_bytes()).is_ok())
    };
    let mut builds: Vec<PathBuf> = entries(all).into_iter().filter(is_build).collect();
    builds.sort_by_cached_key(|build| {
        (Some(build) == latest, build.metadata().and_then(|folder| folder.modified()).ok())
    });
    let mut total = 0;
    for build in builds.iter().rev() {
        total += size(build);
        if total > limit && (Some(build) != latest || limit == 0) {
            _ = fs::remove_dir_all(build);
        }
    }
}
