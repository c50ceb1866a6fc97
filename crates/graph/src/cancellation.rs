//! Stopping a compilation from another thread.
//!
//! A cancelled compilation unwinds, so that no pass can take it for a refusal of the model and try
//! another way.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

thread_local! {
    static WATCHED: RefCell<Option<Cancellation>> = const { RefCell::new(None) };
}

/// What a cancelled thread unwinds with.
struct Cancelled;

/// A token whose clones share one flag.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// The result of `work`, unless that meets a [`checkpoint`] after the token was cancelled.
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let outer = WATCHED.replace(Some(self.clone()));
        let ended = catch_unwind(AssertUnwindSafe(work));
        WATCHED.set(outer);
        match ended {
            Ok(result) => Some(result),
            Err(cause) if cause.is::<Cancelled>() => None,
            Err(cause) => resume_unwind(cause),
        }
    }
}

/// Leaves the work of this thread, if a token watches it and is cancelled.
pub fn checkpoint() {
    let is_cancelled = |token: &Cancellation| token.0.load(Ordering::Relaxed);
    if WATCHED.with_borrow(|watched| watched.as_ref().is_some_and(is_cancelled)) {
        resume_unwind(Box::new(Cancelled));
    }
}
