//! One context of a loaded library.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null;
use std::time::Duration;

use memmap2::{MmapMut, MmapOptions};
use netkiln_runtime::{MAX_THREADS, NO_GPU};

use super::{Context, Library, Settings};
use crate::{Error, Extent, FreeDim, Port, Result, Signature, Tensor};

/// The memory, threads and variables for one call at a time.
pub struct Session {
    library: Library,
    threads: i32,
    context: MmapMut,
    /// The largest free dimensions that the context takes.
    limits: Vec<i64>,
    /// How often it has grown. Another seed each time keeps random numbers from repeating.
    seed: u64,
    /// The place of each free dimension that limits a variable's length, and of that length.
    length_limits: Vec<(usize, usize)>,
    /// Room for each output. Only the pages that calls write are real.
    outputs: Vec<MmapMut>,
}

type Visit<'a> = &'a mut dyn FnMut(usize, Option<Duration>);

/// The status of a dimension that does not fit.
const DIMENSION: i32 = 3;

fn reserve(bytes: usize) -> Result<MmapMut> {
    let reserved = MmapOptions::new().len(bytes.max(1)).map_anon();
    reserved.map_err(|cause| {
        Error::Refused(format!("cannot reserve {bytes} bytes to run the model: {cause}"))
    })
}

impl Session {
    pub(super) fn new(library: Library, threads: usize, grows: bool) -> Result<Session> {
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::Refused(format!(
                "the number of threads must be from 1 to {MAX_THREADS}, not {threads}"
            )));
        }
        let limits = library
            .signature()
            .dims
            .iter()
            .map(|dim| if grows { dim.min } else { dim.max })
            .collect();
        Session::start(library, threads as i32, limits, 0)
    }

    fn start(library: Library, threads: i32, limits: Vec<i64>, seed: u64) -> Result<Session> {
        let (weights, weights_size) = library.0.parts.as_options();
        let settings = Settings {
            size: size_of::<Settings>() as u32,
            threads,
            parallel_for: null(),
            user: null(),
            weights,
            weights_size,
            seed,
            max_dims: limits.as_ptr(),
            gpu: library.1.into(),
        };
        // SAFETY: both functions only do arithmetic.
        let bytes = unsafe {
            library.0.growth.as_ref().map_or_else(
                || (library.0.context_size)(threads),
                |growth| (growth.context_size_with)(&settings),
            )
        };
        if bytes == 0 {
            let message =
                format!("the dimensions {limits:?} need more memory than can be addressed");
            return Err(Error::Status { status: DIMENSION, message, node: None });
        }
        let outputs =
            library.signature().outputs.iter().map(|_| reserve(0)).collect::<Result<_>>()?;
        let Signature { dims, state_dims, .. } = library.signature();
        let limit_of = |(place, length): (usize, &FreeDim)| {
            let is_its = |dim: &FreeDim| dim.name.strip_suffix(".max") == Some(&length.name);
            Some((dims.iter().position(is_its)?, place))
        };
        let length_limits = state_dims.iter().enumerate().filter_map(limit_of).collect();
        let context = reserve(bytes)?;
        let mut session =
            Session { library, threads, context, limits, seed, length_limits, outputs };
        // SAFETY: the context has the size that was asked for and no workers, and a mapping never
        // moves. The library keeps its parts, and this session keeps the library.
        let status = unsafe { (session.library.0.init_with)(session.context(), &settings) };
        session.check(status).map(|()| session)
    }

    /// Starts again, with another sequence of random numbers.
    pub fn reseed(&mut self, seed: u64) -> Result<()> {
        // Growing counts up in the low bits.
        let seed = seed.rotate_left(32);
        *self = Session::start(self.library.clone(), self.threads, self.limits.clone(), seed)?;
        Ok(())
    }

    /// Makes room for a call, and gives its dimensions. The free one that limits a variable's
    /// length is set to that length.
    fn make_room<'d>(&mut self, dims: &'d [i64]) -> Result<Cow<'d, [i64]>> {
        let mut dims = Cow::from(dims);
        if !self.length_limits.is_empty() {
            let lengths = self.state_dims()?;
            for &(free, length) in &self.length_limits {
                dims.to_mut()[free] = lengths[length].max(dims[free]);
            }
        }
        self.grow(&dims).map(|()| dims)
    }

    /// Replaces the context by a larger one with the same variables, if `dims` need that.
    fn grow(&mut self, dims: &[i64]) -> Result<()> {
        if dims.iter().zip(&self.limits).all(|(size, limit)| size <= limit) {
            return Ok(());
        }
        let library = self.library.clone();
        let Some(growth) = &library.0.growth else { return Ok(()) };
        let ample = |((&size, &limit), dim): ((&i64, &i64), &FreeDim)| {
            if size > limit { size.max(limit + limit / 2).min(dim.range().1) } else { limit }
        };
        let limits =
            dims.iter().zip(&self.limits).zip(&library.signature().dims).map(ample).collect();
        let mut larger =
            Session::start(library.clone(), self.threads, limits, self.seed.wrapping_add(1))?;
        // SAFETY: both contexts are initialized, and `state` has the size that the library asks
        // for.
        unsafe {
            let size = growth
                .saved_size
                .map_or_else(|| (growth.state_size)(), |size| size(self.context()));
            let mut state = reserve(size)?;
            let status = (growth.save)(self.context(), state.as_mut_ptr());
            self.check(status)?;
            let status = (growth.restore)(larger.context(), state.as_ptr(), size);
            larger.check(status)?;
        }
        *self = larger;
        Ok(())
    }

    /// The session's own room for an output of a call with `dims`.
    fn room(&mut self, index: usize, dims: &[i64]) -> Result<*mut u8> {
        let port = &self.library.signature().outputs[index];
        let (mut bytes, mut shape) = (port.bytes, vec![0; port.shape.len()]);
        if let Some(growth) = &self.library.0.growth {
            // SAFETY: there is an entry for each dimension, and `shape` has room for the output's
            // rank.
            let fits =
                unsafe { (growth.output_bound)(dims.as_ptr(), index as i32, shape.as_mut_ptr()) }
                    == 0;
            // A dimension that is out of bounds is left for the call to name.
            bytes =
                port.dtype.bytes_for(shape.iter().fold(fits.into(), |count: usize, &extent| {
                    count.saturating_mul(extent as usize)
                }));
        }
        if bytes > self.outputs[index].len() {
            self.outputs[index] = reserve(bytes)?;
        }
        Ok(self.outputs[index].as_mut_ptr())
    }

    fn close(&mut self) {
        // SAFETY: init has been called on the context, and closing is safe even if it failed.
        unsafe { (self.library.0.close)(self.context()) }
    }

    fn context(&mut self) -> Context {
        self.context.as_mut_ptr().cast()
    }

    fn check(&mut self, status: i32) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: both functions give static text or null, and init has been called on the context.
        unsafe {
            let text = |text: *const c_char| {
                (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
            };
            let node =
                text((self.library.0.error_node)(self.context())).filter(|node| !node.is_empty());
            let message = text((self.library.0.error)(status)).unwrap_or_default();
            Err(match node {
                Some(reason) if i64::from(status) == NO_GPU => {
                    Error::Status { status, message: format!("{message}: {reason}"), node: None }
                }
                node => Error::Status { status, message, node },
            })
        }
    }

    /// The name of the GPU that it runs on, or `cpu`.
    pub fn device(&mut self) -> String {
        let Some(device) = self.library.0.device else { return "cpu".to_owned() };
        // SAFETY: the context is initialized, so it has a name.
        unsafe { CStr::from_ptr(device(self.context())) }.to_string_lossy().into_owned()
    }

    /// Runs the model on `inputs`, in the signature's order. Their shapes give the free dimensions.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.prepare(inputs)?()?;
        (0..self.outputs.len()).map(|index| self.output(index)).collect()
    }

    /// Gives the model's variables their first values again.
    pub fn reset(&mut self) {
        // SAFETY: the context is initialized, and no call is running.
        unsafe { (self.library.0.reset)(self.context()) }
    }

    /// The extents of the variables that grow, such as the length of a cache, as
    /// [`Signature::state_dims`] lists them.
    pub fn state_dims(&mut self) -> Result<Vec<i64>> {
        let (mut dims, context) =
            (vec![0; self.library.signature().state_dims.len()], self.context());
        // SAFETY: the context is initialized, and there is an entry for each.
        let status = self
            .library
            .0
            .growth
            .as_ref()
            .map_or(0, |growth| unsafe { (growth.state_dims)(context, dims.as_mut_ptr()) });
        self.check(status).map(|()| dims)
    }

    /// Sets those extents back, which forgets what was appended since.
    pub fn rewind(&mut self, dims: &[i64]) -> Result<()> {
        let (count, context) = (self.library.signature().state_dims.len(), self.context());
        if dims.len() != count {
            return Err(Error::Refused(format!(
                "the model's variables have {count} dimensions, not {}",
                dims.len()
            )));
        }
        // SAFETY: the context is initialized, there is an entry for each, and the library checks
        // them.
        let status = self
            .library
            .0
            .growth
            .as_ref()
            .map_or(0, |growth| unsafe { (growth.rewind)(context, dims.as_ptr()) });
        self.check(status)
    }

    /// Checks `inputs`, and gives a call on them that leaves its outputs in the session.
    pub fn prepare<'a>(
        &'a mut self,
        inputs: &'a [Tensor],
    ) -> Result<impl FnMut() -> Result<()> + 'a> {
        let dims = dims_of(self.library.signature(), inputs)?;
        let sources: Vec<*const u8> =
            inputs.iter().map(|input| input.as_bytes().as_ptr()).collect();
        let dims = self.make_room(&dims)?.into_owned();
        let targets: Vec<*mut u8> =
            (0..self.outputs.len()).map(|index| self.room(index, &dims)).collect::<Result<_>>()?;
        Ok(move || {
            if !self.length_limits.is_empty() {
                let inputs: Vec<usize> = sources.iter().map(|&at| at as usize).collect();
                // SAFETY: as below. Each call may need more room than the last, which this makes.
                return unsafe { self.call_at(&inputs, &vec![None; targets.len()], &dims) };
            }
            // SAFETY: each input has the type and shape that the signature gives for `dims`, and
            // each output has room for them. Both are borrowed for as long as this closure lives.
            let status = unsafe {
                (self.library.0.call)(
                    self.context(),
                    sources.as_ptr(),
                    targets.as_ptr(),
                    dims.as_ptr(),
                )
            };
            self.check(status)
        })
    }

    /// Runs once, calling `visit` before each step of the CPU's, and with the time that it took
    /// after each of a GPU's. The library must have been built for tracing.
    pub fn trace(&mut self, inputs: &[Tensor], mut visit: Visit) -> Result<()> {
        unsafe extern "C" fn forward(user: *mut c_void, step: usize, nanoseconds: isize) {
            // SAFETY: `user` is null, or the closure below, which outlives the call.
            if let Some(visit) = unsafe { user.cast::<Visit>().as_mut() } {
                visit(step, u64::try_from(nanoseconds).ok().map(Duration::from_nanos));
            }
        }
        let trace = self
            .library
            .0
            .trace
            .ok_or_else(|| Error::internal("the library was not built for tracing"))?;
        self.make_room(&dims_of(self.library.signature(), inputs)?)?;
        // SAFETY: the context is initialized, and the pointer is taken back before `visit` ends.
        unsafe { trace(self.context(), forward, (&raw mut visit).cast()) };
        let done = self.prepare(inputs).and_then(|mut call| call());
        // SAFETY: as above.
        unsafe { trace(self.context(), forward, std::ptr::null_mut()) };
        done
    }

    /// Calls with tensors at these addresses. An output that has none goes to the session's own
    /// room.
    ///
    /// # Safety
    /// There is an entry for each port and dimension, and each tensor has the size that its port
    /// has for `dims`.
    pub unsafe fn call_at(
        &mut self,
        inputs: &[usize],
        outputs: &[Option<usize>],
        dims: &[i64],
    ) -> Result<()> {
        let dims = &*self.make_room(dims)?;
        let place = |(index, given): (usize, &Option<usize>)| {
            given.map_or_else(|| self.room(index, dims), |at| Ok(at as *mut u8))
        };
        let targets: Vec<*mut u8> = outputs.iter().enumerate().map(place).collect::<Result<_>>()?;
        // SAFETY: by the caller's promise.
        let status = unsafe {
            (self.library.0.call)(
                self.context(),
                inputs.as_ptr().cast(),
                targets.as_ptr(),
                dims.as_ptr(),
            )
        };
        self.check(status)
    }

    /// A copy of an output that the last call left in the session.
    pub fn output(&mut self, index: usize) -> Result<Tensor> {
        let port = &self.library.signature().outputs[index];
        let (dtype, mut shape) = (port.dtype, vec![0; port.shape.len()]);
        // SAFETY: `shape` has room for the output's rank.
        let status = unsafe {
            (self.library.0.output_shape)(self.context(), index as i32, shape.as_mut_ptr())
        };
        self.check(status)?;
        let shape: Vec<usize> = shape.into_iter().map(|extent| extent as usize).collect();
        Tensor::from_bytes(
            dtype,
            &shape,
            self.outputs[index][..dtype.bytes_for(shape.iter().product())].to_vec(),
        )
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}

/// The free dimensions that inputs of these shapes have, or else the first input that does not fit.
pub(crate) fn dims_for(signature: &Signature, shapes: &[&[usize]]) -> Result<Vec<i64>, usize> {
    let axes = || {
        signature.inputs.iter().zip(shapes).flat_map(|(port, shape)| port.shape.iter().zip(*shape))
    };
    let value = |dim: &crate::FreeDim| {
        let first =
            axes().find(|(extent, _)| matches!(extent, Extent::Named(name) if *name == dim.name));
        first.map_or(dim.bound().unwrap_or(dim.min), |(_, &given)| {
            (given as i64).clamp(dim.min, dim.max)
        })
    };
    let dims: Vec<i64> = signature.dims.iter().map(value).collect();
    let misfits = |(port, shape): (&crate::Port, &&[usize])| {
        !port
            .shape
            .iter()
            .map(|extent| signature.length(extent, &dims))
            .eq(shape.iter().copied().map(Some))
    };
    signature.inputs.iter().zip(shapes).position(misfits).map_or(Ok(dims), Err)
}

fn dims_of(signature: &Signature, inputs: &[Tensor]) -> Result<Vec<i64>> {
    if inputs.len() != signature.inputs.len() {
        return Err(Error::Refused(format!(
            "the model takes {} inputs, not {}",
            signature.inputs.len(),
            inputs.len()
        )));
    }
    let wrong_type =
        signature.inputs.iter().zip(inputs).position(|(port, input)| port.dtype != input.dtype());
    let dims = wrong_type.map_or_else(
        || dims_for(signature, &inputs.iter().map(Tensor::shape).collect::<Vec<_>>()),
        Err,
    );
    dims.map_err(|index| mismatch(&signature.inputs[index], &inputs[index]))
}

fn mismatch(port: &Port, input: &Tensor) -> Error {
    let given = format!("{}{:?}", input.dtype().numpy_name(), input.shape());
    Error::Refused(format!(
        "the input `{}` is {given}, but the model takes {}",
        port.name,
        port.type_text()
    ))
}
