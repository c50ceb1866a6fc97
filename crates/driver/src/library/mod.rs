//! A compiled model in this process.

mod parts;
mod session;

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::sync::Arc;

use netkiln_cpu::StepInfo;
use netkiln_link::{Kind, Output, Platform};
use netkiln_module::Module;
use netkiln_runtime::WRONG_STATE;

pub(crate) use parts::Parts;
pub use session::Session;
pub(crate) use session::dims_for;

use crate::c_name::library_name;
use crate::output::{Request, Staged};
use crate::temporary::Listed;
use crate::{Error, Result, Signature};

type Context = *mut c_void;
type Hook = unsafe extern "C" fn(*mut c_void, usize, isize);

/// `netkiln_options`
#[repr(C)]
struct Settings {
    pub size: u32,
    pub threads: i32,
    pub parallel_for: *const c_void,
    pub user: *const c_void,
    pub weights: *const c_void,
    pub weights_size: usize,
    pub seed: u64,
    pub max_dims: *const i64,
    pub gpu: i32,
}

/// A compiled model, loaded into this process. Cloning shares its code and weights.
#[derive(Clone)]
pub struct Library(Arc<Loaded>, GpuNumber);

/// Which GPU sessions use, counting from 1. With 0 they take the best.
type GpuNumber = u16;

struct Loaded {
    signature: Signature,
    steps: Vec<StepInfo>,
    context_size: unsafe extern "C" fn(i32) -> usize,
    init_with: unsafe extern "C" fn(Context, *const Settings) -> i32,
    call: unsafe extern "C" fn(Context, *const *const u8, *const *mut u8, *const i64) -> i32,
    output_shape: unsafe extern "C" fn(Context, i32, *mut i64) -> i32,
    reset: unsafe extern "C" fn(Context),
    close: unsafe extern "C" fn(Context),
    /// A library of the first release lacks these, and has bounds.
    growth: Option<Growth>,
    error: unsafe extern "C" fn(i32) -> *const c_char,
    error_node: unsafe extern "C" fn(Context) -> *const c_char,
    /// Only a library that is built for a GPU has it.
    device: Option<unsafe extern "C" fn(Context) -> *const c_char>,
    trace: Option<unsafe extern "C" fn(Context, Hook, *mut c_void)>,
    /// The weights, if the code does not hold them.
    parts: Parts,
    _code: libloading::Library,
    /// The file stays for as long as its code, so that debuggers and profilers find its symbols.
    _folder: CodeFolder,
}

struct CodeFolder {
    folder: tempfile::TempDir,
    _listed: Option<Listed>,
}

impl CodeFolder {
    fn path_of(&self, library: &str) -> std::path::PathBuf {
        self.folder.path().join(libloading::library_filename(library))
    }
}

/// What it takes to replace a context by a larger one.
struct Growth {
    pub context_size_with: unsafe extern "C" fn(*const Settings) -> usize,
    pub output_bound: unsafe extern "C" fn(*const i64, i32, *mut i64) -> i32,
    pub state_size: unsafe extern "C" fn() -> usize,
    /// Earlier releases lack it, and have only variables with bounds.
    pub saved_size: Option<unsafe extern "C" fn(Context) -> usize>,
    pub save: unsafe extern "C" fn(Context, *mut u8) -> i32,
    pub restore: unsafe extern "C" fn(Context, *const u8, usize) -> i32,
    pub state_dims: unsafe extern "C" fn(Context, *mut i64) -> i32,
    pub rewind: unsafe extern "C" fn(Context, *const i64) -> i32,
}

/// A folder for code that is to be loaded. A profiler reads symbols only after this process has
/// ended, so the folder then stays: on request, or under `perf`, which gives its children
/// `PERF_BUILDID_DIR`.
fn code_folder() -> Result<CodeFolder> {
    let stays = ["NETKILN_KEEP_CODE", "PERF_BUILDID_DIR"]
        .iter()
        .any(|name| std::env::var_os(name).is_some());
    let made = Listed::make(|| {
        tempfile::Builder::new().prefix("netkiln-").disable_cleanup(stays).tempdir()
    });
    let (folder, listed) = made.map_err(Error::file(std::env::temp_dir()))?;
    Ok(CodeFolder { folder, _listed: (!stays).then_some(listed) })
}

impl Library {
    pub(crate) fn from_module(
        module: &Module,
        platform: Platform,
        name: &str,
        steps: Vec<StepInfo>,
    ) -> Result<Library> {
        let folder = code_folder()?;
        let path = folder.path_of(name);
        Staged::module(&path, module, &Output { kind: Kind::Shared, platform, soname: None })?
            .commit()?;
        // SAFETY: the file is the one just written: it has no initializer, and its functions have
        // these types.
        unsafe { Library::load(&path, name, steps, folder) }
    }

    /// # Safety
    /// `path` is a library that Netkiln built under `name`.
    unsafe fn load(
        path: &Path,
        name: &str,
        steps: Vec<StepInfo>,
        folder: CodeFolder,
    ) -> Result<Library> {
        let unloadable = |cause: libloading::Error| {
            Error::file(path)(std::io::Error::other(format!("{cause:?}")))
        };
        // SAFETY: by the caller's promise, each symbol is the function of the C interface with that
        // name.
        unsafe {
            let code = libloading::Library::new(path).map_err(unloadable)?;
            macro_rules! function {
                ($suffix:literal) => {
                    code.get(format!("{name}_{}", $suffix).as_bytes())
                        .map(|symbol| *symbol)
                        .map_err(unloadable)
                };
            }
            let signature: unsafe extern "C" fn() -> *const c_char = function!("signature")?;
            let growth = || {
                Ok::<_, Error>(Growth {
                    context_size_with: function!("context_size_with")?,
                    output_bound: function!("output_bound")?,
                    state_size: function!("state_size")?,
                    saved_size: function!("saved_size").ok(),
                    save: function!("save")?,
                    restore: function!("restore")?,
                    state_dims: function!("state_dims")?,
                    rewind: function!("rewind")?,
                })
            };
            Ok(Library(
                Arc::new(Loaded {
                    growth: growth().ok(),
                    signature: serde_json::from_slice(CStr::from_ptr(signature()).to_bytes())
                        .map_err(Error::internal)?,
                    steps,
                    context_size: function!("context_size")?,
                    init_with: function!("init_with")?,
                    call: function!("call")?,
                    output_shape: function!("output_shape")?,
                    reset: function!("reset")?,
                    close: function!("close")?,
                    error: function!("error")?,
                    error_node: function!("error_node")?,
                    device: function!("device").ok(),
                    trace: function!("trace").ok(),
                    parts: Parts::default(),
                    _code: code,
                    _folder: folder,
                }),
                0,
            ))
        }
    }

    /// Loads a built library. Its name is by default the one that `build` would give it.
    ///
    /// # Safety
    /// Netkiln built the file.
    pub unsafe fn open(path: &Path, name: Option<&str>) -> Result<Library> {
        let name = library_name(name.unwrap_or(Request::of(path)?.stem))?;
        // SAFETY: by the caller's promise.
        unsafe { Library::open_copy(path, &name) }
    }

    /// Loads a copy of a built library, since the loader would give the old code for a path that it
    /// has seen.
    ///
    /// # Safety
    /// `path` is a library that Netkiln built under `name`.
    pub(crate) unsafe fn open_copy(path: &Path, name: &str) -> Result<Library> {
        let folder = code_folder()?;
        let copy = folder.path_of(name);
        std::fs::copy(path, &copy).map_err(Error::file(path))?;
        // SAFETY: by the caller's promise.
        unsafe { Library::load(&copy, name, Vec::new(), folder) }
    }

    pub(crate) fn parts(&self) -> &Parts {
        &self.0.parts
    }

    pub(crate) fn with_parts(mut self, parts: Parts) -> Library {
        Arc::get_mut(&mut self.0).expect("the library has just been loaded").parts = parts;
        self
    }

    /// Whether init refuses the weights that it is given, or the lack of them. Nothing else tells
    /// that a library was built with a weights file.
    pub fn lacks_weights(&self) -> bool {
        matches!(
            self.session(1),
            Err(Error::Status { status, .. }) if i64::from(status) == WRONG_STATE
        )
    }

    /// Gives a library that has just been opened the weights file that was built with it.
    pub fn with_weights_file(self, path: &Path) -> Result<Library> {
        let file = netkiln_import::read_file(path).map_err(Error::import)?;
        let library = self.with_parts(Parts::in_file(file));
        if library.lacks_weights() {
            return Err(Error::Refused(format!(
                "{} is damaged, or is not the weights file that was built with this library",
                path.display()
            )));
        }
        Ok(library)
    }

    /// The same, with its sessions on the GPU of this number.
    pub fn on_gpu(self, number: u16) -> Library {
        Library(self.0, number)
    }

    /// What a call does, in order. A library that was opened from a file lists nothing.
    pub fn steps(&self) -> &[StepInfo] {
        &self.0.steps
    }

    /// Its inputs, outputs and free dimensions.
    pub fn signature(&self) -> &Signature {
        &self.0.signature
    }

    /// Starts a context whose calls use this many threads, counting the caller's. Its memory grows
    /// with the sizes that it is called with.
    pub fn session(&self, threads: usize) -> Result<Session> {
        Session::new(self.clone(), threads, self.0.growth.is_some())
    }

    /// As [`Library::session`], with room from the start for all that the bounds allow, so that its
    /// variables are never copied.
    pub fn session_at_bounds(&self, threads: usize) -> Result<Session> {
        Session::new(self.clone(), threads, false)
    }
}
