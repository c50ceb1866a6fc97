//! The functions that size, start and stop a context. They run before the CPU is known, so they use only integers.

use netkiln_kernel::{Element, Global, Op, Type, Val};

use crate::context::{ALIGNMENT, Field, READY};
use crate::exports::{Exports, aligned, with_context};
use crate::interface::WeightsPlace;
use crate::pool;
use crate::status::{BAD_ARGUMENT, UNSUPPORTED_CPU, WRONG_STATE, require, success};
use crate::weights_file::HEADER_BYTES;

pub const MAX_THREADS: usize = 1024;

// `netkiln_options` begins with two 32-bit fields: its own size, and the threads.
const THREADS_OFFSET: usize = 4;
const SETTINGS_OFFSET: usize = 8;

/// Its further fields, which are an address wide but for the seed.
#[derive(Clone, Copy)]
enum Setting {
    ParallelFor,
    User,
    Weights,
    WeightsSize,
    Seed,
}

impl Exports<'_> {
    /// Where the pool begins in a context.
    fn pool_offset(&self) -> usize {
        self.body.symbols.end() + self.body.tensor_bytes
    }

    fn scratch_stride(&self) -> usize {
        self.body.scratch_bytes.next_multiple_of(ALIGNMENT)
    }

    fn setting_offset(&self, setting: Setting) -> usize {
        SETTINGS_OFFSET + setting as usize * self.machine.address_bytes
    }

    /// `reset` is `NAME_reset`.
    pub fn lifetime(&self, reset: Global) {
        self.export("context_size", |b| {
            let threads = b.param(Type::I32).to(Type::Index).max(1).min(MAX_THREADS);
            Some(aligned(pool::bytes(b, threads)) + threads * self.scratch_stride() + (self.pool_offset() + ALIGNMENT))
        });
        let init_with = self.export("init_with", |b| {
            let [block, options] = [Type::Index; 2].map(|ty| b.param(ty));
            Some(require(block.ne(0), BAD_ARGUMENT, || self.init(block, options, reset)))
        });
        self.export("init", |b| {
            let (block, threads, options) = (b.param(Type::Index), b.param(Type::I32), b.stack(SETTINGS_OFFSET));
            b.store(Element::I32, options, b.int(Type::I32, SETTINGS_OFFSET as i64));
            b.store(Element::I32, options + THREADS_OFFSET, threads);
            b.call(init_with, &[block, options], Some(Type::I32))
        });
        self.export("close", |b| {
            with_context(b.param(Type::Index), |context| {
                b.call(self.body.pool.stop, &[Field::Pool.read(context)], None);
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

    fn init<'b>(&self, block: Val<'b>, options: Val<'b>, reset: Global) -> Val<'b> {
        let (b, context) = (block.builder, aligned(block));
        [Field::Ready, Field::ErrorNode, Field::Trace].into_iter().for_each(|field| field.write(context, b.index(0)));
        let size = b.branch(options.ne(0), || vec![b.load(Element::I32, options).to(Type::Index)], || vec![options])[0];
        // A caller that was built against an earlier header has a shorter struct.
        let read = |element: Element, offset: usize| {
            let present = size.ge(offset + element.bytes(self.machine.address_bytes));
            b.branch(present, || vec![b.load(element, options + offset)], || vec![b.int(element.loaded(), 0)])[0]
        };
        let setting = |setting| read(Element::Index, self.setting_offset(setting));
        let threads = read(Element::I32, THREADS_OFFSET).to(Type::Index);
        let start = |weights: Val<'b>| {
            let (threads, pool) = (threads.max(1), context + self.pool_offset());
            let scratch = pool + aligned(pool::bytes(b, threads));
            Field::Pool.write(context, pool);
            Field::Scratch.write(context, scratch);
            Field::Weights.write(context, weights);
            Field::User.write(context, setting(Setting::User));
            Field::Seed.write(context, read(Element::I64, self.setting_offset(Setting::Seed)));
            let stride = b.index(self.scratch_stride());
            let arguments = [pool, threads, scratch, stride, setting(Setting::ParallelFor), setting(Setting::User)];
            let status = b.call(self.body.pool.start, &arguments, Some(Type::I32)).expect("it gives a status");
            b.when(status.eq(0), || {
                Field::Ready.write(context, b.index(READY));
                b.call(reset, &[block], None);
            });
            status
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
                require(file.ne(0) & setting(Setting::WeightsSize).eq(checksum.file_bytes()), WRONG_STATE, || {
                    require(checksum.holds_for(file), WRONG_STATE, || start(file + HEADER_BYTES))
                })
            }
        };
        require(threads.ge(0) & threads.le(MAX_THREADS), BAD_ARGUMENT, || {
            require(b.query(Op::CpuSupported, Type::Bool, &[]), UNSUPPORTED_CPU, find_weights)
        })
    }
}
