//! The ends of the process that unwind nothing: a signal, and a lack of memory. Neither leaves a
//! temporary file.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use netkiln_driver::abandon_temporary_files;

/// Python links this crate too, and its process is ours to end only while it runs the command.
static IS_COMMAND: AtomicBool = AtomicBool::new(false);
static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// Takes charge of how this process ends.
pub fn prepare() {
    if !IS_COMMAND.swap(true, Ordering::Relaxed) {
        #[cfg(unix)]
        watch_signals();
    }
}

/// If the system has no thread to spare, signals just keep their usual effect.
#[cfg(unix)]
fn watch_signals() {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
    // One that is ignored, as under `nohup`, stays so.
    let is_heeded = |&signal: &i32| {
        // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads the
        // present one.
        unsafe {
            let mut present: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut present) == 0
                && present.sa_sigaction != libc::SIG_IGN
        }
    };
    _ = std::thread::Builder::new().stack_size(128 << 10).spawn(move || {
        let signals = signal_hook::iterator::Signals::new(
            [SIGHUP, SIGINT, SIGTERM].into_iter().filter(is_heeded),
        );
        if let Some(signal) = signals.ok().and_then(|mut signals| signals.forever().next()) {
            abandon_temporary_files();
            // The parent then sees which signal it was.
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
}

/// The system's allocator. Rust would abort when that fails, and this exits as for any other
/// refusal.
struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn checked(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() && IS_COMMAND.load(Ordering::Relaxed) {
        out_of_memory(bytes);
    }
    block
}

#[cold]
fn out_of_memory(bytes: usize) {
    if IS_ENDING.swap(true, Ordering::Relaxed) {
        // Another thread is about to exit, unless it is this one that has run out again.
        return std::thread::sleep(Duration::from_secs(2));
    }
    _ = writeln!(
        std::io::stderr(),
        "error: there is not enough memory for this model: the system refused {bytes} more bytes; \
         raise the process's limit, or give smaller sizes with --dim"
    );
    abandon_temporary_files();
    std::process::exit(1)
}

// SAFETY: each method hands its arguments to the system's allocator, and its result back, or never
// returns.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: by the caller's promise.
        checked(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: by the caller's promise.
        checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: by the caller's promise.
        checked(unsafe { System.realloc(block, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: by the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}
