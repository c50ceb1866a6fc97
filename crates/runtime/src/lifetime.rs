//! The functions that size, start and stop a context. They run before the CPU is known, so they use
//! only integers.

use netkiln_kernel::{Element, Global, Machine, Op, Type, Val};

use crate::context::{ALIGNMENT, Field, READY, REFUSED};
use crate::exports::{Exports, aligned, with_context};
use crate::gpu::Device;
use crate::interface::WeightsPlace;
use crate::pool;
use crate::sizing::Sizing;
use crate::status::{BAD_ARGUMENT, DIMENSION, UNSUPPORTED_CPU, WRONG_STATE, require, success};
use crate::weights_file::HEADER_BYTES;

pub const MAX_THREADS: usize = 1024;

// `netkiln_options` begins with two 32-bit fields: its own size, and the threads.
const THREADS_OFFSET: usize = 4;
const SETTINGS_OFFSET: usize = 8;

/// Its further fields, which are an address wide but for the seed and the GPU.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Setting {
    ParallelFor,
    User,
    Weights,
    WeightsSize,
    Seed,
    MaxDims,
    Gpu,
}

/// A `netkiln_options`, or null.
#[derive(Clone, Copy)]
struct Options<'b> {
    address: Val<'b>,
    size: Val<'b>,
    address_bytes: usize,
}

impl<'b> Options<'b> {
    fn at(address: Val<'b>, machine: &Machine) -> Options<'b> {
        let b = address.builder;
        let size = b.branch(
            address.ne(0),
            || vec![b.load(Element::I32, address).to(Type::Index)],
            || vec![address],
        )[0];
        Options { address, size, address_bytes: machine.address_bytes }
    }

    /// Options that have only the threads.
    fn for_threads(threads: Val<'b>) -> Val<'b> {
        let (b, options) = (threads.builder, threads.builder.stack(SETTINGS_OFFSET));
        b.store(Element::I32, options, b.int(Type::I32, SETTINGS_OFFSET as i64));
        b.store(Element::I32, options + THREADS_OFFSET, threads);
        options
    }

    /// A caller that was built against an earlier header has a shorter struct.
    fn read(self, element: Element, offset: usize) -> Val<'b> {
        let (b, present) =
            (self.size.builder, self.size.ge(offset + element.bytes(self.address_bytes)));
        b.branch(
            present,
            || vec![b.load(element, self.address + offset)],
            || vec![b.int(element.loaded(), 0)],
        )[0]
    }

    fn threads(self) -> Val<'b> {
        self.read(Element::I32, THREADS_OFFSET).to(Type::Index)
    }

    fn get(self, setting: Setting) -> Val<'b> {
        let wider = if setting > Setting::Seed { 8 - self.address_bytes } else { 0 };
        let element = match setting {
            Setting::Seed => Element::I64,
            Setting::Gpu => Element::I32,
            _ => Element::Index,
        };
        self.read(element, SETTINGS_OFFSET + setting as usize * self.address_bytes + wider)
    }
}

/// Where the parts of a context begin and end, as `I64`.
struct Parts<'b> {
    pool: Val<'b>,
    scratch: Val<'b>,
    scratch_stride: Val<'b>,
    /// Of the caller's block, or zero if no address could reach that far.
    block_bytes: Val<'b>,
}

impl Exports<'_> {
    fn parts<'b>(&self, sizing: &Sizing, list: Val<'b>, threads: Val<'b>) -> Parts<'b> {
        let b = list.builder;
        let pool = sizing.value(list, &self.body.tensor_bytes) + self.body.symbols.end();
        let pool = pool + self.body.device.map_or(0, |device| device.bytes);
        let (threads, pool_bytes) = match self.machine.is_micro() {
            true => (b.index(1), b.index(0)),
            false => (threads, pool::bytes(b, threads)),
        };
        let scratch = pool + aligned(pool_bytes).to(Type::I64);
        let needs = self.body.scratch_bytes.iter().map(|bytes| sizing.checked(list, bytes));
        // The pool writes the first byte of a thread's scratch.
        let least = pool.like(i64::from(!self.machine.is_micro()));
        let (limit, fits) =
            needs.fold((least, b.int(Type::Bool, 1)), |all, one| (all.0.max(one.0), all.1 & one.1));
        let end = scratch + aligned(limit) * threads.to(Type::I64) + ALIGNMENT;
        let block_bytes = (fits & end.le(self.machine.greatest_index())).select(end, 0);
        Parts { pool, scratch, scratch_stride: aligned(limit), block_bytes }
    }

    /// `reset` is `NAME_reset`.
    pub fn lifetime(&self, reset: Global) {
        let sizing = &Sizing::new(self);
        let size_with = self.export("context_size_with", |b| {
            let options = Options::at(b.param(Type::Index), self.machine);
            let (list, status) = sizing.list(options.get(Setting::MaxDims));
            let threads = options.threads().max(1).min(MAX_THREADS);
            let size = || vec![self.parts(sizing, list, threads).block_bytes.to(Type::Index)];
            Some(b.branch(status.eq(0), size, || vec![b.index(0)])[0])
        });
        self.export("context_size", |b| {
            b.call(size_with, &[Options::for_threads(b.param(Type::I32))], Some(Type::Index))
        });
        let init_with = self.export("init_with", |b| {
            let [block, options] = [Type::Index; 2].map(|ty| b.param(ty));
            Some(require(block.ne(0), BAD_ARGUMENT, || {
                self.init(block, Options::at(options, self.machine), sizing, reset)
            }))
        });
        self.export("init", |b| {
            let (block, threads) = (b.param(Type::Index), b.param(Type::I32));
            b.call(init_with, &[block, Options::for_threads(threads)], Some(Type::I32))
        });
        self.export("close", |b| {
            with_context(b.param(Type::Index), |context| {
                self.stop(context);
                Field::Ready.write(context, b.index(0));
                success(b)
            });
            None
        });
        if self.interface.trace {
            self.export("trace", |b| {
                let [block, hook, user] = [Type::Index; 3].map(|ty| b.param(ty));
                Field::Trace.write(aligned(block), hook);
                Field::TraceUser.write(aligned(block), user);
                None
            });
        }
    }

    fn stop(&self, context: Val) {
        let b = context.builder;
        self.body.device.iter().for_each(|device| _ = b.call(device.close, &[context], None));
        b.call(self.body.pool.stop, &[Field::Pool.read(context)], None);
    }

    /// Opens the GPU and gives a status. The first reset is what loads the model onto it.
    fn start_device<'b>(
        &self,
        device: Device,
        block: Val<'b>,
        choice: Val<'b>,
        reset: Global,
    ) -> Val<'b> {
        let (b, context) = (block.builder, aligned(block));
        Field::Status.write(context, b.index(0));
        b.call(device.open, &[context, choice.to(Type::Index)], None);
        b.when(Field::Status.read(context).eq(0), || _ = b.call(reset, &[block], None));
        let status = Field::Status.read(context).to(Type::I32);
        b.when(status.ne(0), || {
            self.stop(context);
            Field::Ready.write(context, b.index(REFUSED));
        });
        status
    }

    fn init<'b>(
        &self,
        block: Val<'b>,
        options: Options<'b>,
        sizing: &Sizing,
        reset: Global,
    ) -> Val<'b> {
        let (b, context, threads) = (block.builder, aligned(block), options.threads());
        let setting = |setting| options.get(setting);
        let (list, sized) = sizing.list(setting(Setting::MaxDims));
        let parts = self.parts(sizing, list, threads.max(1).min(MAX_THREADS));
        let start = |weights: Val<'b>| {
            let [pool, scratch] =
                [parts.pool, parts.scratch].map(|offset| context + offset.to(Type::Index));
            sizing.keep(list, context);
            Field::Pool.write(context, pool);
            Field::Scratch.write(context, scratch);
            Field::Weights.write(context, weights);
            Field::User.write(context, setting(Setting::User));
            Field::Seed.write(context, setting(Setting::Seed));
            let (threads, stride) = (threads.max(1), parts.scratch_stride.to(Type::Index));
            let arguments = [
                pool,
                threads,
                scratch,
                stride,
                setting(Setting::ParallelFor),
                setting(Setting::User),
            ];
            let status = b
                .call(self.body.pool.start, &arguments, Some(Type::I32))
                .expect("it gives a status");
            let make_ready = || {
                Field::Ready.write(context, b.index(READY));
                let Some(device) = self.body.device else {
                    b.call(reset, &[block], None);
                    return vec![status];
                };
                vec![self.start_device(device, block, setting(Setting::Gpu), reset)]
            };
            b.branch(status.eq(0), make_ready, || vec![status])[0]
        };
        let find_weights = || match self.interface.weights {
            WeightsPlace::Nowhere => start(b.index(0)),
            WeightsPlace::InLibrary => start(b.address(Global::Weights)),
            WeightsPlace::InParts => {
                let table = setting(Setting::Weights);
                require(table.ne(0), WRONG_STATE, || start(table))
            }
            WeightsPlace::InFile(checksum) => {
                let file = setting(Setting::Weights);
                require(
                    file.ne(0) & setting(Setting::WeightsSize).eq(checksum.file_bytes()),
                    WRONG_STATE,
                    || {
                        require(checksum.holds_for(file), WRONG_STATE, || {
                            start(file + HEADER_BYTES)
                        })
                    },
                )
            }
        };
        let go_on = || {
            [Field::Ready, Field::ErrorNode, Field::Trace]
                .into_iter()
                .for_each(|field| field.write(context, b.index(0)));
            require(threads.ge(0) & threads.le(MAX_THREADS), BAD_ARGUMENT, || {
                require(b.query(Op::CpuSupported, Type::Bool, &[]), UNSUPPORTED_CPU, find_weights)
            })
        };
        // Where the context's size was given as zero, the block may have no byte to write.
        b.branch(
            sized.eq(0),
            || vec![require(parts.block_bytes.ne(0), DIMENSION, go_on)],
            || vec![sized],
        )[0]
    }
}
