//! Native work that another Python thread can stop.

use std::cell::RefCell;

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

thread_local! {
    static ADOPTED: RefCell<netkiln_graph::Cancellation> = RefCell::default();
}

#[pyclass(frozen)]
pub struct Cancellation(netkiln_graph::Cancellation);

#[pymethods]
impl Cancellation {
    #[new]
    fn new() -> Cancellation {
        Cancellation(Default::default())
    }

    /// Has it watch all that the calling thread compiles from now on.
    fn adopt(&self) {
        ADOPTED.set(self.0.clone());
    }

    fn cancel(&self) {
        self.0.cancel();
    }
}

/// Runs `work` without the interpreter's lock. It raises `KeyboardInterrupt` if it is cancelled.
pub fn cancellably<T: Send>(py: Python, work: impl FnOnce() -> T + Send) -> PyResult<T> {
    let token = ADOPTED.with_borrow(Clone::clone);
    py.detach(|| token.watch(work)).ok_or_else(|| PyKeyboardInterrupt::new_err(()))
}
