//! Calls a library through its C interface, with pages that cannot be touched around each tensor
//! and the context.

use std::cell::Cell;
use std::ffi::c_void;

use netkiln_driver::{BuildOptions, Model, Precision, Signature, SignatureExt, Target};
use netkiln_graph::Tensor;

const PAGE: usize = 1 << 16;

/// What the manual promises that a call fits in.
const STACK_BYTES: usize = 64 << 10;

/// The end of a block that touches its guard. Both can only if its size is whole pages.
#[derive(Clone, Copy)]
pub enum Touching {
    Start,
    End,
}

/// Bytes of 0xff, which are NaNs and so show up any read of what was never written.
struct Block {
    mapping: memmap2::MmapMut,
    start: usize,
    size: usize,
}

impl Block {
    fn new(size: usize, touching: Touching) -> Block {
        let room = size.next_multiple_of(PAGE);
        let mapping = memmap2::MmapMut::map_anon(room + 2 * PAGE).unwrap();
        let start = PAGE + if let Touching::End = touching { room - size } else { 0 };
        let mut block = Block { mapping, start, size };
        block.bytes().fill(0xff);
        [0, PAGE + room].into_iter().for_each(|guard| block.protect(guard, PAGE, libc::PROT_NONE));
        block
    }

    fn read_only(bytes: &[u8], touching: Touching) -> Block {
        let mut block = Block::new(bytes.len(), touching);
        block.bytes().copy_from_slice(bytes);
        block.protect(PAGE, bytes.len(), libc::PROT_READ);
        block
    }

    fn protect(&mut self, start: usize, size: usize, access: i32) {
        // SAFETY: the pages are this mapping's, and only `bytes` and compiled code look at them.
        let status =
            unsafe { libc::mprotect(self.mapping.as_mut_ptr().add(start).cast(), size, access) };
        assert_eq!(status, 0);
    }

    fn bytes(&mut self) -> &mut [u8] {
        &mut self.mapping[self.start..][..self.size]
    }

    fn address(&mut self) -> *mut c_void {
        self.bytes().as_mut_ptr().cast()
    }
}

thread_local! {
    /// Of the problem that this thread is judging.
    pub static SEED: Cell<u64> = const { Cell::new(0) };
    /// A choice that the problem pins for all its nodes.
    pub static PINNED: Cell<Option<&'static str>> = const { Cell::new(None) };
    pub static PRECISION: Cell<Precision> = const { Cell::new(Precision::F32) };
}

pub fn build_options(target: Target) -> BuildOptions {
    let options = BuildOptions::new().target(target).precision(PRECISION.get());
    PINNED.get().into_iter().fold(options, |all, way| all.pin("*", way))
}

/// A touch of a guard ends the process, so its last words are the seed.
extern "C" fn report_seed(_: i32) {
    let message = format!("compiled code faulted; seed {} (0 on a worker)\n", SEED.get());
    // SAFETY: the bytes are valid. The fault is in compiled code, which holds no lock of the
    // allocator's.
    unsafe { libc::write(2, message.as_ptr().cast(), message.len()) };
    std::process::abort();
}

/// A `netkiln_options` of a 64-bit machine.
#[repr(C)]
struct Options {
    size: u32,
    threads: i32,
    unused: [u64; 5],
    max_dims: *const i64,
}

pub struct Guarded {
    code: libloading::Library,
    signature: Signature,
}

impl Guarded {
    pub fn build(model: &Model, options: &BuildOptions) -> netkiln_driver::Result<Guarded> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(libloading::library_filename("m"));
        model.build(&path, options)?;
        // SAFETY: the library is the one just built, which has no initializer, and the handler
        // never returns.
        let code = unsafe {
            libc::signal(libc::SIGSEGV, report_seed as extern "C" fn(i32) as usize);
            libloading::Library::new(&path).unwrap()
        };
        Ok(Guarded { code, signature: model.signature() })
    }

    /// The outputs of one call on a small stack, or else its status.
    pub fn run(
        &self,
        inputs: &[netkiln_driver::Tensor],
        threads: i32,
        touching: Touching,
    ) -> Result<Vec<Tensor>, i32> {
        let seed = SEED.get();
        let call = move || {
            SEED.set(seed);
            self.call(inputs, threads, touching)
        };
        let small = std::thread::Builder::new().stack_size(STACK_BYTES);
        std::thread::scope(|scope| small.spawn_scoped(scope, call).unwrap().join().unwrap())
    }

    /// The same on this thread's stack.
    pub fn call(
        &self,
        inputs: &[netkiln_driver::Tensor],
        threads: i32,
        touching: Touching,
    ) -> Result<Vec<Tensor>, i32> {
        type Pointer = *mut c_void;
        let shapes: Vec<&[usize]> = inputs.iter().map(|input| input.shape()).collect();
        let dims = self.signature.dims_for(&shapes).expect("the inputs fit");
        // SAFETY: this is the function of the C interface.
        let bound = unsafe {
            self.code.get::<extern "C" fn(*const i64, i32, *mut usize) -> i32>("m_output_bound")
        };
        let room = |(index, port): (i32, &netkiln_driver::Port)| {
            let mut shape = vec![0; port.shape.len()];
            assert_eq!(bound.as_ref().unwrap()(dims.as_ptr(), index, shape.as_mut_ptr()), 0);
            Block::new(port.dtype.bytes_for(shape.iter().product()), touching)
        };
        // The context is for exactly this call, or else for larger ones too.
        let ample = |(dim, &size): (&netkiln_driver::FreeDim, &i64)| match touching {
            Touching::End => size,
            Touching::Start => dim.max.min(2 * size + 1),
        };
        let max_dims: Vec<i64> = self.signature.dims.iter().zip(&dims).map(ample).collect();
        let options = Options {
            size: size_of::<Options>() as u32,
            threads,
            unused: [0; 5],
            max_dims: max_dims.as_ptr(),
        };
        let mut sources: Vec<Block> =
            inputs.iter().map(|input| Block::read_only(input.as_bytes(), touching)).collect();
        let mut targets: Vec<Block> = (0..).zip(&self.signature.outputs).map(room).collect();
        let [from, to] = [&mut sources, &mut targets]
            .map(|blocks| Vec::from_iter(blocks.iter_mut().map(Block::address)));
        // SAFETY: these are the functions of the C interface, and each block has the size that it
        // asks for.
        unsafe {
            let context_size =
                self.code.get::<extern "C" fn(&Options) -> usize>("m_context_size_with").unwrap();
            let init =
                self.code.get::<extern "C" fn(Pointer, &Options) -> i32>("m_init_with").unwrap();
            let call = self.code.get::<extern "C" fn(
                Pointer,
                *const Pointer,
                *const Pointer,
                *const i64,
            ) -> i32>("m_call");
            let output_shape = self
                .code
                .get::<extern "C" fn(Pointer, i32, *mut usize) -> i32>("m_output_shape")
                .unwrap();
            let close = self.code.get::<extern "C" fn(Pointer)>("m_close").unwrap();

            // malloc aligns to 16.
            let mut context = Block::new(context_size(&options).next_multiple_of(16), touching);
            assert_eq!(init(context.address(), &options), 0);
            let status =
                call.unwrap()(context.address(), from.as_ptr(), to.as_ptr(), dims.as_ptr());
            let output = |(index, (port, block)): (i32, (&netkiln_driver::Port, &mut Block))| {
                let mut shape = vec![0; port.shape.len()];
                assert_eq!(output_shape(context.address(), index, shape.as_mut_ptr()), 0);
                let bytes = block.bytes()[..port.dtype.bytes_for(shape.iter().product())].to_vec();
                Tensor::from_bytes(port.dtype, &shape, bytes.into()).unwrap()
            };
            let outputs = (status == 0).then(|| {
                (0..).zip(self.signature.outputs.iter().zip(&mut targets)).map(output).collect()
            });
            close(context.address());
            outputs.ok_or(status)
        }
    }
}
