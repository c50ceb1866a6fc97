//! The thread pool of a built library. It is kernel IR, so that it reaches every target.
//!
//! `jobs.kir` shares out tasks, `workers.kir` or `no_workers.kir` supplies the threads, and a small
//! file for each system wraps its calls. `pace.kir` finds out whether threads pay.

use netkiln_kernel::{Architecture, Builder, Global, Machine, Program, System, Val, parse_into};

/// The state starts with what all threads share, and goes on with a record for each.
const SHARED_BYTES: usize = 512;
/// Two cache lines, because processors fetch them in pairs.
const THREAD_BYTES: usize = 128;
/// A round of spinning lasts 8 µs on Zen 3, where a pause takes 20 ns.
const PAUSES_PER_ROUND: usize = 400;
/// WebAssembly has no instruction that pauses.
const WASM_SPINS_PER_ROUND: usize = 20_000;

/// The pool's functions. All their parameters are `Index`, and `pool` is [`bytes`] of memory,
/// aligned to 64.
#[derive(Clone, Copy)]
pub struct Pool {
    /// `(pool, threads, scratch, scratch_stride, parallel_for, user) -> I32`: 0, or 7 if a thread
    /// cannot start. Given a host's `parallel_for`, it starts none.
    pub start: Global,
    /// `(pool)`: joins the workers. It is safe after any `start`, and safe twice.
    pub stop: Global,
    /// `(pool, kernel, args, tasks)`: calls `kernel(args, first, end, scratch)` over disjoint
    /// ranges that cover `0..tasks`, and returns when all are done. Calls that overlap in time get
    /// different scratch. The caller's own thread keeps its floating-point mode.
    ///
    /// Before a call that is not for task 0, the first byte of its scratch is cleared, unless an
    /// earlier call of this job had that scratch. So a kernel can tell whether it left work there.
    pub run: Global,
    /// `(pool, sizes)` before a call of the model, and `(pool)` after it, where the pool times
    /// them. Calls with the same `sizes` take about as long.
    pub pace: Option<[Global; 2]>,
}

/// The size of the pool's state, for one thread or more.
pub fn bytes<'b>(b: &'b Builder, threads: Val<'b>) -> Val<'b> {
    b.index(threads) * THREAD_BYTES + SHARED_BYTES
}

/// What a program may ask of its system.
#[derive(Clone, Copy, Debug)]
pub struct Services {
    /// Without threads of its own, a pool in a library imports nothing, and only a host's
    /// `parallel_for` gives it any.
    pub threads: bool,
    /// Whether it calls Linux directly, as an executable does, and not through a C library.
    pub system_calls: bool,
}

pub fn add(
    program: &mut Program,
    machine: &Machine,
    Services { threads, system_calls }: Services,
) -> Pool {
    const MONITOR: &str = include_str!("monitor.kir");
    if machine.is_micro() {
        return parsed(program, include_str!("one_core.kir"));
    }
    let is_wasm = machine.architecture == Architecture::Wasm;
    let (system, threaded) = match machine.system {
        _ if system_calls => (linux(machine.architecture) + MONITOR, threads),
        System::Linux | System::Apple if threads => (include_str!("posix.kir").to_owned(), true),
        System::Windows if threads => (include_str!("windows.kir").to_owned(), true),
        System::Bare if threads && is_wasm => ([include_str!("wasm.kir"), MONITOR].concat(), true),
        _ => (String::new(), false),
    };
    let pauses = if is_wasm { WASM_SPINS_PER_ROUND } else { PAUSES_PER_ROUND };
    let has_clock = machine.system != System::Bare;
    let pace = if has_clock { include_str!("pace.kir") } else { include_str!("no_clock.kir") };
    add_on(program, &(system + pace), threaded, pauses)
}

fn linux(architecture: Architecture) -> String {
    const ON_X86_AND_ARM: [(&str, u32, u32); 6] = [
        ("READ", 0, 63),
        ("WRITE", 1, 64),
        ("MMAP", 9, 222),
        ("SCHED_YIELD", 24, 124),
        ("FUTEX", 202, 98),
        ("EXIT_GROUP", 231, 94),
    ];
    let number = |x86, arm| if architecture == Architecture::X86 { x86 } else { arm };
    let numbers = ON_X86_AND_ARM
        .map(|(name, x86, arm)| format!("const CALL_{name} = {}\n", number(x86, arm)));
    numbers.concat() + include_str!("linux.kir")
}

/// `system` is the text that defines the `os_` functions, and those that time calls.
fn add_on(program: &mut Program, system: &str, threaded: bool, pauses: usize) -> Pool {
    let sizes = [
        ("SHARED_BYTES", SHARED_BYTES),
        ("THREAD_BYTES", THREAD_BYTES),
        ("PAUSES_PER_ROUND", pauses),
    ];
    let sizes = sizes.map(|(name, value)| format!("const {name} = {value}\n")).concat();
    let workers =
        if threaded { include_str!("workers.kir") } else { include_str!("no_workers.kir") };
    parsed(program, &[&sizes, include_str!("jobs.kir"), workers, system].concat())
}

fn parsed(program: &mut Program, text: &str) -> Pool {
    parse_into(program, text).expect("the pool's text is valid");
    let [start, stop, run] = ["pool_start", "pool_stop", "pool_run"]
        .map(|name| program.function_named(name).expect("the text defines it"));
    let [begin, end] =
        ["pool_begin_call", "pool_end_call"].map(|name| program.function_named(name));
    Pool { start, stop, run, pace: begin.zip(end).map(Into::into) }
}
