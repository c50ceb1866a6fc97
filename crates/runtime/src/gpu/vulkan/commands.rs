//! Records batches and submits them. All that passes between the host and the device goes through
//! one staging buffer, in which a batch's transfers lie one after another.

use netkiln_kernel::{Binary, Builder, Convert, Element, Global, Op, Type, Val};

use super::api;
use super::host::{Entry, Frame, Host, structure, values};
use crate::context::Field;
use crate::gpu::manifest::{GROUPS_IN_ROW, MAX_WORDS};

/// Constants are uploaded in pieces of this size, which is the least that staging takes.
const PIECE_BYTES: usize = 4 << 20;

const STAGING_ALIGNMENT: usize = 64;

/// A stage of the pipeline, with its reads and its writes.
type Stage = (i64, i64, i64);
const SHADERS: Stage = (api::COMPUTE_STAGE, api::SHADER_READ, api::SHADER_WRITE);
const COPIES: Stage = (api::TRANSFER_STAGE, api::TRANSFER_READ, api::TRANSFER_WRITE);
const BOTH: Stage = (SHADERS.0 | COPIES.0, SHADERS.1 | COPIES.1, SHADERS.2 | COPIES.2);
const HOST: Stage = (api::HOST_STAGE, api::HOST_READ, 0);

fn barrier<'b>(f: &Frame<'b>, commands: Val<'b>, from: Stage, to: Stage) {
    let barrier =
        structure!(f, api::BARRIER, src_access_mask: from.2, dst_access_mask: to.1 | to.2);
    f.call("CmdPipelineBarrier", values![f; commands, from.0, to.0, 0, 1, barrier, 0, 0, 0, 0]);
}

/// Each end is a buffer and an offset.
fn record_copy<'b>(
    f: &Frame<'b>,
    commands: Val<'b>,
    [from, to]: [[Val<'b>; 2]; 2],
    bytes: Val<'b>,
) {
    f.b.when(bytes.gt(0), || {
        let copy = structure!(f, api::COPY, src_offset: from[1], dst_offset: to[1], size: bytes);
        f.call("CmdCopyBuffer", values![f; commands, from[0], to[0], 1, copy]);
    });
}

fn record<'b>(f: &Frame<'b>, commands: Val<'b>, body: impl FnOnce()) {
    f.attempt("BeginCommandBuffer", &[commands, structure!(f, api::BEGINNING)]);
    f.if_ok(|| {
        barrier(f, commands, BOTH, BOTH);
        body();
    });
    f.attempt("EndCommandBuffer", &[commands]);
}

fn submit_and_wait<'b>(f: &Frame<'b>, commands: Val<'b>) {
    let (device, fence) = (f.get(Entry::Device), f.address(Entry::Fence, 0));
    let info = structure!(f, api::SUBMISSION,
        command_buffer_count: 1, p_command_buffers: f.cell(commands));
    f.attempt("QueueSubmit", values![f; f.get(Entry::Queue), 1, info, f.get(Entry::Fence)]);
    f.attempt("WaitForFences", values![f; device, 1, fence, 1, -1]);
    f.attempt("ResetFences", values![f; device, 1, fence]);
}

/// One transfer of a batch.
struct Staged<'b> {
    host: Val<'b>,
    /// A buffer and an offset.
    device: [Val<'b>; 2],
    offset: Val<'b>,
    bytes: Val<'b>,
}

impl Host<'_> {
    /// `(to, from, bytes)`
    pub fn add_copy(&self) -> Global {
        let (b, width) = (Builder::new(self.machine.lanes), self.machine.vector_bytes());
        let [to, from, bytes] = [Type::Index; 3].map(|ty| b.param(ty));
        let whole = bytes & -(width as i64);
        b.each((0, whole, width), |at| {
            b.store(Element::I32, to + at, b.load_vector(Element::I32, from + at, None))
        });
        b.each((whole, bytes, 1), |at| {
            b.store(Element::U8, to + at, b.load(Element::U8, from + at))
        });
        self.program.borrow_mut().add_function(b.finish("gpu_copy", None))
    }

    fn staging<'b>(&self, f: &Frame<'b>) -> Val<'b> {
        f.at(Entry::Buffers, self.manifest.heaps.len())
    }

    /// Visits some transfers, the first of which is staged at `start`, and gives where they end.
    /// Each takes its region's whole room, so that its place never changes.
    fn transfers<'b>(
        &self,
        f: &Frame<'b>,
        (first, end): (Val<'b>, Val<'b>),
        start: Val<'b>,
        visit: impl FnOnce(Staged<'b>),
    ) -> Val<'b> {
        f.b.fold((first, end, 1), &[start], |index, staged| {
            let [address, bytes, region] = self.tables.transfers.row(index);
            let [heap, offset, room] = self.tables.regions.row(region);
            let (device, room) = ([f.at(Entry::Buffers, heap), f.value(offset)], f.value(room));
            let bytes = f.value(bytes).min(room).max(0);
            visit(Staged { host: f.value(address), device, offset: staged[0], bytes });
            vec![staged[0] + room.div_ceil(STAGING_ALIGNMENT) * STAGING_ALIGNMENT]
        })[0]
    }

    /// `(context)` allocates the device's memory, and uploads the constants.
    pub fn add_load(&self, copy: Global) -> Global {
        let allocate = self.add_allocate();
        self.define("load", |f, []| {
            let (b, tables, zero) = (f.b, &self.tables, f.b.index(0));
            tables.heaps.each(b, (0, tables.heaps.rows), |heap, [bytes]| {
                b.call(
                    allocate,
                    values![f; f.context, heap, f.value(bytes), 0, api::DEVICE_LOCAL],
                    None,
                );
            });
            let room =
                b.fold((0, tables.batches.rows, 1), &[b.index(PIECE_BYTES)], |batch, room| {
                    let [first, _, end, ..] = tables.batches.row(batch);
                    vec![room[0].max(self.transfers(f, (first, end), zero, |_| {}))]
                });
            let (index, visible) = (tables.heaps.rows, api::HOST_VISIBLE | api::HOST_COHERENT);
            b.call(
                allocate,
                values![f; f.context, index, room[0], visible, api::HOST_CACHED],
                None,
            );
            let (device, memory, mapped) =
                (f.get(Entry::Device), f.at(Entry::Memories, index), f.cell(0));
            f.attempt("MapMemory", values![f; device, memory, 0, room[0], 0, mapped]);
            f.keep(mapped, Entry::Staging, 0);
            self.bind_regions(f);
            f.if_ok(|| self.upload_constants(f, copy));
            None
        })
    }

    /// Constants lie in their heaps in order, so those that begin in one piece go up together.
    fn upload_constants(&self, f: &Frame, copy: Global) {
        let (b, tables, zero) = (f.b, &self.tables, f.b.index(0));
        let commands = f.at(Entry::Commands, self.manifest.batches.len());
        // The first heap has no constants.
        tables.heaps.each(b, (1, tables.heaps.rows), |heap, [size]| {
            let (buffer, size) = (f.at(Entry::Buffers, heap), f.value(size));
            b.each((0, size, PIECE_BYTES), |start| {
                let end = size.min(start + PIECE_BYTES);
                self.transfers(
                    f,
                    (zero, b.index(self.manifest.constants.len())),
                    zero,
                    |constant| {
                        let [own, offset] = constant.device;
                        let (from, to) = (offset.max(start), end.min(offset + constant.bytes));
                        b.when(own.eq(buffer) & from.lt(to) & f.is_ok(), || {
                            let staged = f.get(Entry::Staging) + from - start;
                            b.call(copy, &[staged, constant.host + from - offset, to - from], None);
                        });
                    },
                );
                let ends = [[self.staging(f), zero], [buffer, start]];
                record(f, commands, || record_copy(f, commands, ends, end - start));
                submit_and_wait(f, commands);
            });
        });
    }

    /// `(context, batch)`
    fn add_record(&self) -> Global {
        self.define("record", |f, [batch]| {
            let (commands, staging) = (f.at(Entry::Commands, batch), self.staging(f));
            let [uploads, downloads, end, first, last, ..] = self.tables.batches.row(batch);
            let stamp = |query| {
                let pool = f.get(Entry::Queries);
                f.call("CmdWriteTimestamp", values![f; commands, api::LAST_STAGE, pool, query]);
            };
            record(f, commands, || {
                let start = self.transfers(f, (uploads, downloads), f.b.index(0), |upload| {
                    record_copy(
                        f,
                        commands,
                        [[staging, upload.offset], upload.device],
                        upload.bytes,
                    )
                });
                barrier(f, commands, COPIES, BOTH);
                if self.trace {
                    f.call(
                        "CmdResetQueryPool",
                        values![f; commands, f.get(Entry::Queries), 0, self.timestamps()],
                    );
                    stamp(f.b.index(0));
                }
                // A skipped dispatch leaves its barrier to the next. Timed ones never overlap.
                let never = f.b.int(Type::Bool, 0);
                f.b.fold((first, last, 1), &[never], |dispatch, is_owed| {
                    let [_, groups, .., begins_wave] = self.tables.dispatches.row(dispatch);
                    let waits = (begins_wave | i64::from(self.trace)).ne(0) & dispatch.gt(first);
                    let (is_owed, runs) = (is_owed[0] | waits, f.value(groups).gt(0));
                    f.b.when(runs, || {
                        f.b.when(is_owed, || barrier(f, commands, SHADERS, SHADERS));
                        self.record_dispatch(f, commands, dispatch);
                    });
                    if self.trace {
                        stamp(dispatch - first + 1);
                    }
                    vec![is_owed & !runs]
                });
                barrier(f, commands, SHADERS, COPIES);
                self.transfers(f, (downloads, end), start, |download| {
                    record_copy(
                        f,
                        commands,
                        [download.device, [staging, download.offset]],
                        download.bytes,
                    )
                });
                barrier(f, commands, COPIES, HOST);
            });
            None
        })
    }

    fn record_dispatch<'b>(&self, f: &Frame<'b>, commands: Val<'b>, dispatch: Val<'b>) {
        let (b, [shader, groups, _, _, first, end, _]) =
            (f.b, self.tables.dispatches.row(dispatch));
        let (groups, layout) = (f.value(groups), f.at(Entry::PipelineLayouts, shader));
        let (words, set) = (b.stack(4 * MAX_WORDS), f.address(Entry::Sets, dispatch));
        self.tables.words.each(b, (first, end), |index, [word]| {
            let value = b.load(Element::I32, f.address(Entry::Values, 0) + word * 4);
            b.store(Element::I32, words + (index - first) * 4, value);
        });
        let point = api::COMPUTE_POINT;
        f.call("CmdBindPipeline", values![f; commands, point, f.at(Entry::Pipelines, shader)]);
        f.call("CmdBindDescriptorSets", values![f; commands, point, layout, 0, 1, set, 0, 0]);
        b.when(end.gt(first), || {
            let bytes = (end - first) * 4;
            f.call(
                "CmdPushConstants",
                values![f; commands, layout, api::COMPUTE_SHADER, 0, bytes, words],
            );
        });
        let (across, down) = (groups.min(GROUPS_IN_ROW), groups.div_ceil(GROUPS_IN_ROW));
        f.call("CmdDispatch", values![f; commands, across, down, 1]);
    }

    /// `(context, batch, step)`
    pub fn add_submit(&self, copy: Global) -> Global {
        let record = self.add_record();
        self.define("submit", |f, [batch, step]| {
            let (b, row) = (f.b, self.tables.batches.row(batch));
            let [uploads, downloads, end, first, last, sizes, sizes_end] = row;
            let is_new = f.at(Entry::IsRecorded, batch).eq(0);
            let is_stale = b.fold((sizes, sizes_end, 1), &[is_new], |slot, is_stale| {
                let has_changed = f.value(slot).ne(f.at(Entry::Recorded, slot));
                f.set(Entry::Recorded, slot, f.value(slot));
                vec![is_stale[0] | has_changed]
            });
            b.when(is_stale[0], || _ = b.call(record, &[f.context, batch], None));
            f.set(Entry::IsRecorded, batch, 1);
            let start = self.transfers(f, (uploads, downloads), f.get(Entry::Staging), |upload| {
                b.call(copy, &[upload.offset, upload.host, upload.bytes], None);
            });
            submit_and_wait(f, f.at(Entry::Commands, batch));
            f.if_ok(|| {
                self.transfers(f, (downloads, end), start, |download| {
                    b.call(copy, &[download.host, download.offset, download.bytes], None);
                });
                if self.trace {
                    report_times(f, last - first, step);
                }
            });
            None
        })
    }
}

/// Tells the context's hook the nanoseconds of each dispatch, unless `step` is negative.
fn report_times<'b>(f: &Frame<'b>, count: Val<'b>, step: Val<'b>) {
    let (b, hook) = (f.b, Field::Trace.read(f.context));
    b.when(hook.ne(0) & step.ge(0), || {
        let (device, pool, stamps) =
            (f.get(Entry::Device), f.get(Entry::Queries), f.address(Entry::Timestamps, 0));
        let flags = api::WIDE_RESULTS | api::AWAITED_RESULTS;
        f.attempt(
            "GetQueryPoolResults",
            values![f; device, pool, 0, count + 1, count * 8 + 8, stamps, 8, flags],
        );
        let period = f.at(Entry::Clock, 0).to(Type::I32).convert(Convert::Bits, Type::F32);
        let mask = b.index(-1).binary(Binary::ShrU, b.index(64) - f.at(Entry::Clock, 1));
        b.each((0, count, 1), |index| {
            let ticks =
                (f.at(Entry::Timestamps, index + 1) - f.at(Entry::Timestamps, index)) & mask;
            let nanoseconds =
                (ticks.to(Type::I64).to(Type::F32) * period).to(Type::I64).to(Type::Index);
            let user = Field::TraceUser.read(f.context);
            b.effect(Op::CallIndirect, &[hook, user, step + index, nanoseconds]);
        });
    });
}
