//! What the back ends for register machines share.
//!
//! A function goes through [`usage`] (what can fold into what), [`select`] (regions to [`blocks`]
//! of a target's instructions), register allocation, and [`emit`]. [`assemble`] joins the results
//! in a module.

pub mod assemble;
pub mod blocks;
pub mod call;
pub mod convention;
pub mod emit;
pub mod frame;
pub mod layout;
pub mod partial;
pub mod select;
pub mod usage;

use std::num::NonZero;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use netkiln_kernel::{Compare, Function, Inst, Machine, Op, Program, Region, Value};
use netkiln_module::{Architecture, Module};
use rustc_hash::FxHashMap;

use crate::Error;
use assemble::Encoded;
use blocks::{Blocks, Reg};
use convention::Convention;
use frame::Frame;
use select::Selector;

/// An instruction set. Each method that gives a condition leaves it in the flags, for the next
/// instruction to use.
pub trait Target: Sized {
    type Inst;
    /// As a number, it is the encoding that [`layout`] takes.
    type Condition: Copy + Into<u8>;

    const ARCHITECTURE: Architecture;
    /// Fills the gaps between functions.
    const TRAP: u8;
    /// Whether arithmetic can read memory, and an address can have both an index and an offset.
    const HAS_MEMORY_OPERANDS: bool;

    fn convention(machine: &Machine) -> &'static Convention;

    /// Reads one of this function's stack arguments.
    fn load_argument(s: &mut Selector<Self>, offset: usize, bytes: u8) -> Reg;

    /// Writes a stack argument of the next call.
    fn store_argument(s: &mut Selector<Self>, offset: usize, value: Reg);

    /// Selects an instruction that has no regions.
    fn select(s: &mut Selector<Self>, inst: &Inst) -> Option<Reg>;

    /// Of scalars.
    fn compare(s: &mut Selector<Self>, kind: Compare, x: Value, y: Value) -> Self::Condition;
    fn is_nonzero(s: &mut Selector<Self>, x: Reg) -> Self::Condition;

    fn is_less(s: &mut Selector<Self>, counter: Reg, end: Value) -> Self::Condition;

    fn exceeds(s: &mut Selector<Self>, count: Reg, limit: u8) -> Self::Condition;

    fn add(s: &mut Selector<Self>, counter: Reg, step: Value) -> Reg;

    /// The difference, and whether it is positive.
    fn subtract(s: &mut Selector<Self>, counter: Reg, step: Value) -> (Reg, Self::Condition);

    fn encode(
        blocks: &Blocks<Self>,
        allocation: &regalloc2::Output,
        frame: &Frame,
    ) -> Result<Encoded, String>;
}

/// For each function, the first one that differs from it in name alone.
fn originals<'f>(functions: &'f [Function]) -> Vec<usize> {
    let mut first = FxHashMap::default();
    let original = |(index, function): (usize, &'f Function)| {
        *first.entry((&function.types, &function.body)).or_insert(index)
    };
    functions.iter().enumerate().map(original).collect()
}

/// A library that starts threads links to the C library. In an executable, the linker stands in for
/// that.
fn has_libc(program: &Program) -> bool {
    program
        .imports
        .iter()
        .any(|import| matches!(import.name.as_str(), "pthread_create" | "linux_call"))
}

pub fn compile<T: Target>(program: &Program, machine: &Machine) -> Result<Module, Error> {
    let results: Vec<_> = program.functions.iter().map(|_| OnceLock::new()).collect();
    let originals = originals(&program.functions);
    let has_libc = has_libc(program);
    let next = AtomicUsize::new(0);
    let work = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(function) = program.functions.get(index) else { break };
            if originals[index] == index {
                results[index].get_or_init(|| compile_function::<T>(function, machine, has_libc));
            }
        }
    };
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(results.len());
    thread::scope(|scope| {
        for _ in 1..threads {
            // A thread that cannot start leaves its share to the others.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    let encoded = originals.iter().zip(&program.functions).map(|(&original, function)| {
        let result = results[original].get().expect("every function was taken").clone();
        result.map_err(|reason| Error::Function { function: function.name.clone(), reason })
    });
    assemble::module::<T>(program, encoded.collect::<Result<_, _>>()?)
}

/// The first operation that the machine has no instruction for.
fn missing_op(region: &Region, machine: &Machine) -> Option<Op> {
    region.insts.iter().find_map(|inst| match inst.op {
        Op::Dot(kind) if !machine.has_dot(kind) => Some(inst.op),
        Op::MaskBits | Op::LowestBit if !machine.scans_masks() => Some(inst.op),
        _ => inst.regions.iter().find_map(|inner| missing_op(inner, machine)),
    })
}

fn compile_function<T: Target>(
    function: &Function,
    machine: &Machine,
    has_libc: bool,
) -> Result<Encoded, String> {
    if let Some(op) = missing_op(&function.body, machine) {
        return Err(format!("this level of {:?} has no {op:?}", machine.architecture));
    }
    let convention = T::convention(machine);
    let (blocks, needs) = Selector::<T>::run(function, machine, has_libc);
    let allocation = blocks.allocate(convention)?;
    let frame = Frame::new(&needs, &allocation, convention, machine)?;
    T::encode(&blocks, &allocation, &frame)
}
