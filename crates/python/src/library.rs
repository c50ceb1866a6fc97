//! Calls of compiled code on NumPy arrays, which are read and written where they are.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use netkiln_driver::{Extent, Port, Session, SharedWeights, SignatureExt};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use crate::device::Placement;
use crate::raise;

/// A port, with what NumPy calls its name and its type.
struct Slot {
    name: Py<PyString>,
    dtype: Py<PyArrayDescr>,
}

#[pyclass(frozen)]
pub struct Library {
    pub library: netkiln_driver::Library,
    threads: usize,
    /// Of the random numbers of the next session that is made.
    seed: AtomicU64,
    inputs: Vec<Slot>,
    outputs: Vec<Slot>,
    /// `numpy.empty`
    allocate: Py<PyAny>,
    /// The sessions that no call is using, and the process that started their threads.
    idle: Mutex<(u32, Vec<Session>)>,
}

fn data(array: &Bound<PyUntypedArray>) -> usize {
    // SAFETY: the pointer is to a live array object.
    unsafe { (*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data as usize }
}

pub fn weights_of(libraries: &[Py<Library>]) -> SharedWeights {
    SharedWeights::of(libraries.iter().map(|other| &other.get().library))
}

impl Library {
    pub fn new(py: Python, library: netkiln_driver::Library, threads: usize) -> PyResult<Library> {
        let slot = |port: &Port| {
            let dtype = PyArrayDescr::new(py, port.dtype.numpy_name())?.unbind();
            Ok(Slot { name: PyString::intern(py, &port.name).unbind(), dtype })
        };
        let slots = |ports: &[Port]| ports.iter().map(slot).collect::<PyResult<Vec<_>>>();
        let (inputs, outputs) =
            (slots(&library.signature().inputs)?, slots(&library.signature().outputs)?);
        let idle = Mutex::new((std::process::id(), vec![library.session(threads).map_err(raise)?]));
        Ok(Library {
            library,
            threads,
            seed: AtomicU64::new(1 << 16),
            inputs,
            outputs,
            allocate: py.import("numpy")?.getattr("empty")?.unbind(),
            idle,
        })
    }

    /// Each has its own seed, so that calls which overlap in time draw different numbers.
    fn new_session(&self) -> netkiln_driver::Result<Session> {
        let mut session = self.library.session(self.threads)?;
        session.reseed(self.seed.fetch_add(1 << 16, Ordering::Relaxed)).map(|()| session)
    }

    /// Only threads that hold the interpreter's lock come here, so a fork never finds this lock
    /// taken.
    fn idle(&self) -> std::sync::MutexGuard<'_, (u32, Vec<Session>)> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        if idle.0 != std::process::id() {
            // A forked child has none of their threads, so closing them would wait for ever.
            std::mem::forget(std::mem::replace(&mut *idle, (std::process::id(), Vec::new())));
        }
        idle
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        self.idle().1.clear();
    }
}

#[pymethods]
impl Library {
    /// Loads a library that Netkiln built. Like any native library, it must be trusted.
    #[staticmethod]
    fn open(
        py: Python,
        path: PathBuf,
        name: Option<&str>,
        threads: usize,
        placement: Placement,
    ) -> PyResult<Library> {
        // SAFETY: the caller vouches for the file, as with `ctypes`.
        Library::new(
            py,
            unsafe { netkiln_driver::Library::open(&path, name) }
                .map_err(raise)?
                .on_gpu(placement.gpu),
            threads,
        )
    }

    /// Loads a build from a cache, unless some of its files are gone.
    #[staticmethod]
    fn cached(
        py: Python,
        folder: PathBuf,
        key: &str,
        threads: usize,
        placement: Placement,
        others: Vec<Py<Library>>,
    ) -> PyResult<Option<Library>> {
        // SAFETY: the user vouches for the folder, as for any that holds code.
        let library = unsafe { weights_of(&others).with(placement.options()?).open(&folder, key) };
        library.ok().map(|library| Library::new(py, library, threads)).transpose()
    }

    fn device(&self) -> PyResult<String> {
        let idle = self.idle().1.last_mut().map(Session::device);
        idle.map_or_else(|| Ok(self.new_session().map_err(raise)?.device()), Ok)
    }

    fn signature(&self) -> String {
        serde_json::json!(self.library.signature()).to_string()
    }

    /// Starts the variables and the random numbers again, the latter from `seed`.
    fn reseed(&self, seed: u64) {
        self.seed.store(seed, Ordering::Relaxed);
        self.idle().1.clear();
    }

    fn reset(&self) {
        self.idle().1.iter_mut().for_each(Session::reset);
    }

    /// Those of the session that the next call takes.
    fn state_dims(&self) -> PyResult<Vec<i64>> {
        self.idle().1.last_mut().map_or(Ok(Vec::new()), Session::state_dims).map_err(raise)
    }

    fn rewind(&self, dims: Vec<i64>) -> PyResult<()> {
        self.idle().1.last_mut().map_or(Ok(()), |session| session.rewind(&dims)).map_err(raise)
    }

    /// All the outputs, or `None` unless each input is a dense array of a type and shape that this
    /// library takes.
    fn run<'py>(&self, feeds: &Bound<'py, PyDict>) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
        let (py, signature) = (feeds.py(), self.library.signature());
        let mut inputs = Vec::with_capacity(self.inputs.len());
        for slot in &self.inputs {
            let array = feeds
                .get_item(&slot.name)?
                .and_then(|value| value.cast_into::<PyUntypedArray>().ok());
            let Some(array) = array.filter(|array| {
                array.is_c_contiguous() && array.dtype().is_equiv_to(slot.dtype.bind(py))
            }) else {
                return Ok(None);
            };
            inputs.push(array);
        }
        let Some(dims) =
            signature.dims_for(&inputs.iter().map(|array| array.shape()).collect::<Vec<_>>())
        else {
            return Ok(None);
        };
        let allocate = |slot: &Slot, shape: &[usize]| -> PyResult<Bound<'py, PyUntypedArray>> {
            Ok(self
                .allocate
                .bind(py)
                .call1((PyTuple::new(py, shape)?, &slot.dtype))?
                .cast_into()?)
        };
        let extent = |extent: &Extent| match extent {
            Extent::Fixed(fixed) => Some(*fixed),
            Extent::Named(name) => signature
                .dims
                .iter()
                .position(|dim| dim.name == *name)
                .map(|index| dims[index] as usize),
        };
        // An output whose shape only the call can tell goes to the session's own room, and is
        // copied from there.
        let known = |(slot, port): (&Slot, &Port)| {
            port.shape
                .iter()
                .map(extent)
                .collect::<Option<Vec<_>>>()
                .map(|shape| allocate(slot, &shape))
                .transpose()
        };
        let outputs: Vec<Option<_>> =
            self.outputs.iter().zip(&signature.outputs).map(known).collect::<PyResult<_>>()?;

        let (sources, targets): (Vec<usize>, Vec<Option<usize>>) = (
            inputs.iter().map(data).collect(),
            outputs.iter().map(|array| array.as_ref().map(data)).collect(),
        );
        let session = self.idle().1.pop();
        let mut session = session.map_or_else(|| self.new_session(), Ok).map_err(raise)?;
        // SAFETY: each array has the type and the shape that the signature gives for `dims`, and
        // outlives the call.
        let called = py.detach(|| unsafe { session.call_at(&sources, &targets, &dims) });
        let mut finish = |(index, array): (usize, Option<Bound<'py, PyUntypedArray>>)| {
            let Some(array) = array else {
                let tensor = session.output(index).map_err(raise)?;
                let (array, bytes) =
                    (allocate(&self.outputs[index], tensor.shape())?, tensor.as_bytes());
                // SAFETY: the new array has the tensor's type and shape.
                unsafe {
                    std::ptr::copy_nonoverlapping(
                        bytes.as_ptr(),
                        data(&array) as *mut u8,
                        bytes.len(),
                    )
                };
                return Ok(array.into_any());
            };
            Ok(array.into_any())
        };
        let results = called
            .map_err(raise)
            .and_then(|()| outputs.into_iter().enumerate().map(&mut finish).collect());
        self.idle().1.push(session);
        results.map(Some)
    }
}
