//! What the functions that call Vulkan are written with: their state, structures and calls.
//!
//! The first failure is kept in the state, and every later call that could fail is skipped. So
//! the code reads straight on, and a lost device stays lost.

use std::cell::RefCell;

use netkiln_kernel::{Builder, Convert, Element, Global, Machine, Op, Operand, Program, Type, Val};

use super::api::{self, FUNCTIONS, Structure};
use super::tables::Tables;
use crate::context::ALIGNMENT;
use crate::gpu::manifest::Manifest;
use crate::gpu::state;
use crate::text::c_strings;

/// More than any driver lists.
pub const MAX_EXTENSIONS: usize = 512;

/// A list of 64-bit entries in the state. Most have one entry.
#[derive(Clone, Copy)]
pub enum Entry {
    Values,
    /// The values as they were when their batch was recorded.
    Recorded,
    /// The text of the first failure, or null.
    Failure,
    Functions,
    Instance,
    Physical,
    Device,
    Family,
    Queue,
    /// The bits of each [need](crate::gpu::Need) that the device meets.
    Met,
    MaxRange,
    /// The nanoseconds in a tick, as the bits of an `F32`, and the bits of a timestamp that count.
    Clock,
    Name,
    SetLayouts,
    PipelineLayouts,
    Pipelines,
    /// The heaps, and then the staging buffer.
    Buffers,
    Memories,
    /// The address of the staging buffer's memory, once it is loaded.
    Staging,
    SetPool,
    Sets,
    CommandPool,
    /// One for each batch, and then one that uploads constants.
    Commands,
    IsRecorded,
    Fence,
    Queries,
    Timestamps,
    Extensions,
}

pub struct Host<'a> {
    pub program: RefCell<&'a mut Program>,
    pub machine: &'a Machine,
    pub manifest: &'a Manifest,
    pub tables: Tables,
    pub trace: bool,
    /// Of each [`Entry`], and then of the end.
    offsets: Vec<usize>,
}

impl<'a> Host<'a> {
    pub fn new(
        program: &'a mut Program,
        machine: &'a Machine,
        manifest: &'a Manifest,
        trace: bool,
    ) -> Host<'a> {
        let tables = Tables::new(program, manifest);
        let (program, offsets) = (program.into(), Vec::new());
        let mut host = Host { program, machine, manifest, tables, trace, offsets };
        let mut lengths = [1; Entry::Extensions as usize + 1];
        let (values, shaders) = (manifest.values.len(), manifest.shaders.len());
        let extensions = usize::from(host.wants_matrices()) * MAX_EXTENSIONS;
        for (entries, length) in [
            (&[Entry::Values, Entry::Recorded][..], values),
            (&[Entry::Functions], FUNCTIONS.len()),
            (&[Entry::Clock], 2),
            (&[Entry::Name], 40),
            (&[Entry::SetLayouts, Entry::PipelineLayouts, Entry::Pipelines], shaders),
            (&[Entry::Buffers, Entry::Memories], manifest.heaps.len() + 1),
            (&[Entry::Sets], host.tables.dispatches.rows),
            (&[Entry::Commands, Entry::IsRecorded], manifest.batches.len() + 1),
            (&[Entry::Timestamps], if trace { host.timestamps() } else { 0 }),
            (&[Entry::Extensions], extensions * api::EXTENSION.bytes / 8),
        ] {
            entries.iter().for_each(|&entry| lengths[entry as usize] = length);
        }
        host.offsets =
            (0..=lengths.len()).map(|end| 8 * lengths[..end].iter().sum::<usize>()).collect();
        host
    }

    pub fn bytes(&self) -> usize {
        self.offsets[self.offsets.len() - 1].next_multiple_of(ALIGNMENT)
    }

    /// The most that a batch writes: one before its dispatches, and one after each.
    pub fn timestamps(&self) -> usize {
        1 + self.manifest.batches.iter().map(|batch| batch.dispatches.len()).max().unwrap_or(0)
    }

    pub fn wants_matrices(&self) -> bool {
        let mut variants = self.manifest.shaders.iter().flat_map(|shader| &shader.variants);
        variants.any(|variant| variant.need.is_of_matrices())
    }

    /// Adds a function of a context and `PARAMS` more.
    pub fn define<const PARAMS: usize>(
        &self,
        name: &str,
        body: impl for<'b> FnOnce(&Frame<'b>, [Val<'b>; PARAMS]) -> Option<Val<'b>>,
    ) -> Global {
        let b = Builder::new(self.machine.lanes);
        let context = b.param(Type::Index);
        let params = [Type::Index; PARAMS].map(|ty| b.param(ty));
        let state = state::state(context, self.bytes());
        let add_text = |text: &str| {
            let mut program = self.program.borrow_mut();
            let bytes = c_strings([text]).0;
            match program.data.iter().position(|data| data.bytes == bytes) {
                Some(known) => Global::Data(known as u32),
                None => {
                    let name = format!("gpu_text_{}", program.data.len());
                    program.add_data(&name, bytes)
                }
            }
        };
        let frame = Frame { b: &b, context, state, offsets: &self.offsets, add_text: &add_text };
        let function = b.finish(&format!("gpu_{name}"), body(&frame, params));
        self.program.borrow_mut().add_function(function)
    }
}

/// The function that is being written. Every value is an `Index`, which a 64-bit system passes just
/// as it does a 32-bit argument.
pub struct Frame<'b> {
    pub b: &'b Builder,
    pub context: Val<'b>,
    pub state: Val<'b>,
    offsets: &'b [usize],
    add_text: &'b dyn Fn(&str) -> Global,
}

/// A list of values and numbers, as `Index` values.
macro_rules! values {
    ($frame:expr; $($value:expr),* $(,)?) => { &[$($frame.b.index($value)),*] };
}

/// A new structure on the stack, whose other fields are zero.
macro_rules! structure {
    ($frame:expr, $structure:expr $(, $field:ident: $value:expr)* $(,)?) => {{
        let fields = [$((stringify!($field), $frame.b.index($value))),*];
        $frame.fill($frame.b.stack($structure.bytes.next_multiple_of(8)), &$structure, &fields)
    }};
}

pub(super) use {structure, values};

impl<'b> Frame<'b> {
    pub fn address(&self, entry: Entry, index: impl Operand<'b>) -> Val<'b> {
        self.state + self.b.index(index) * 8 + self.offsets[entry as usize]
    }

    pub fn at(&self, entry: Entry, index: impl Operand<'b>) -> Val<'b> {
        self.b.load(Element::Index, self.address(entry, index))
    }

    pub fn get(&self, entry: Entry) -> Val<'b> {
        self.at(entry, 0)
    }

    pub fn set(&self, entry: Entry, index: impl Operand<'b>, value: impl Operand<'b>) {
        self.b.store(Element::Index, self.address(entry, index), self.b.index(value));
    }

    pub fn value(&self, slot: Val<'b>) -> Val<'b> {
        self.at(Entry::Values, slot)
    }

    pub fn text(&self, text: &str) -> Val<'b> {
        self.b.address((self.add_text)(text))
    }

    /// The address of a copy of `value` on the stack.
    pub fn cell(&self, value: impl Operand<'b>) -> Val<'b> {
        let cell = self.b.stack(8);
        self.b.store(Element::Index, cell, self.b.index(value));
        cell
    }

    pub fn word(&self, address: Val<'b>) -> Val<'b> {
        self.b.load(Element::I32, address).convert(Convert::Unsigned, Type::Index)
    }

    pub fn fill(&self, at: Val<'b>, structure: &Structure, fields: &[(&str, Val<'b>)]) -> Val<'b> {
        let b = self.b;
        b.each((0, structure.bytes, 4), |offset| {
            b.store(Element::I32, at + offset, b.int(Type::I32, 0))
        });
        structure.kind.iter().for_each(|&kind| b.store(Element::I32, at, b.int(Type::I32, kind)));
        for &(name, value) in fields {
            match structure.field(name) {
                (offset, 4) => b.store(Element::I32, at + offset, value.to(Type::I32)),
                (offset, _) => b.store(Element::Index, at + offset, value),
            }
        }
        at
    }

    /// A field, or the first word of one that is an array.
    pub fn read(&self, at: Val<'b>, structure: &Structure, name: &str) -> Val<'b> {
        match structure.field(name) {
            (offset, 8) => self.b.load(Element::Index, at + offset),
            (offset, _) => self.word(at + offset),
        }
    }

    pub fn function(&self, name: &str) -> Val<'b> {
        let position = FUNCTIONS.iter().position(|known| *known == name);
        self.at(Entry::Functions, position.expect("the table has each function in use"))
    }

    pub fn is_ok(&self) -> Val<'b> {
        self.get(Entry::Failure).eq(0)
    }

    pub fn if_ok(&self, body: impl FnOnce()) {
        self.b.when(self.is_ok(), body);
    }

    pub fn require(&self, holds: Val<'b>, reason: &str) {
        self.b.when(!holds & self.is_ok(), || self.set(Entry::Failure, 0, self.text(reason)));
    }

    /// Calls a function that cannot fail, whatever came before.
    pub fn call(&self, name: &str, arguments: &[Val<'b>]) {
        self.b.effect(Op::CallIndirect, &[&[self.function(name)], arguments].concat());
    }

    /// Calls a function that gives a `VkResult`, unless one has failed before.
    pub fn attempt(&self, name: &str, arguments: &[Val<'b>]) {
        self.attempt_at(self.function(name), arguments, &format!("vk{name} failed"));
    }

    pub fn attempt_at(&self, function: Val<'b>, arguments: &[Val<'b>], reason: &str) {
        self.if_ok(|| {
            let arguments = [&[function], arguments].concat();
            let result = self.b.query(Op::CallIndirect, Type::I32, &arguments);
            let is_exhausted =
                result.eq(api::OUT_OF_HOST_MEMORY) | result.eq(api::OUT_OF_DEVICE_MEMORY);
            let reason =
                is_exhausted.select(self.text("its memory is exhausted"), self.text(reason));
            let reason = result.eq(api::DEVICE_LOST).select(self.text("it was lost"), reason);
            self.b.when(result.lt(0), || self.set(Entry::Failure, 0, reason));
        });
    }

    /// Calls `vkCreateKIND`, and keeps the handle. A failed call's output is undefined, so it goes
    /// through the stack.
    pub fn create(&self, kind: &str, info: Val<'b>, entry: Entry, index: impl Operand<'b>) {
        let handle = self.cell(0);
        self.attempt(kind, values![self; self.get(Entry::Device), info, 0, handle]);
        self.keep(handle, entry, index);
    }

    pub fn keep(&self, handle: Val<'b>, entry: Entry, index: impl Operand<'b>) {
        self.if_ok(|| self.set(entry, index, self.b.load(Element::Index, handle)));
    }

    /// Leaves the failure, if there was one, in the context.
    pub fn report(&self) {
        self.b.when(!self.is_ok(), || state::fail(self.context, self.get(Entry::Failure)));
    }
}
