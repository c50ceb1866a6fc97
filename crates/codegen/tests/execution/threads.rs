//! The pool's machine code under stress, with a kernel that checks its promises.

use std::hint::black_box;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::thread;
use std::time::Duration;

use netkiln_kernel::{Builder, Global, Program};
use netkiln_runtime::pool::{self, Services};

use crate::harness::*;

#[repr(align(64))]
struct State {
    _bytes: [u8; PAGE],
}

type Task = extern "C" fn(usize, i32);
type ParallelFor = extern "C" fn(usize, Task, usize, i32);
type Kernel = extern "C" fn(&Job, usize, usize, &AtomicBool);

struct Job {
    visits: Vec<AtomicU8>,
    /// Task 0 waits for the last one, which only another thread can then reach.
    needs_company: bool,
    must_flush: bool,
}

fn flushes_denormals() -> bool {
    (black_box(f32::MIN_POSITIVE) / 2.0).to_bits() == 0
}

extern "C" fn kernel(job: &Job, first: usize, end: usize, scratch_in_use: &AtomicBool) {
    assert!(first < end && !scratch_in_use.swap(true, SeqCst));
    assert!(!job.must_flush || flushes_denormals());
    while job.needs_company && first == 0 && job.visits[job.visits.len() - 1].load(SeqCst) == 0 {
        thread::yield_now();
    }
    job.visits[first..end].iter().for_each(|visits| _ = visits.fetch_add(1, SeqCst));
    scratch_in_use.store(false, SeqCst);
}

extern "C" fn backwards_on_one_thread(_user: usize, task: Task, arg: usize, count: i32) {
    (0..count).rev().for_each(|number| task(arg, number));
    assert!(!flushes_denormals());
}

extern "C" fn on_new_threads(_user: usize, task: Task, arg: usize, count: i32) {
    thread::scope(|scope| (0..count).for_each(|number| _ = scope.spawn(move || task(arg, number))));
}

struct Running {
    library: Loaded,
    /// The workers write to it, so it is held by address.
    state: *mut State,
    scratch: Box<[AtomicBool]>,
    has_host: bool,
}

fn program(threaded: bool) -> Program {
    let mut program = Program::new(machine().lanes);
    let pool =
        pool::add(&mut program, &machine(), Services { threads: threaded, system_calls: false });
    for (index, function) in (0..).zip(&mut program.functions) {
        function.exported = [pool.start, pool.stop, pool.run].contains(&Global::Function(index))
            || function.name == "pool_judge";
    }
    program
}

impl Running {
    fn start(program: &Program, threads: usize, host: Option<ParallelFor>) -> (Running, i32) {
        let b = Builder::new(machine().lanes);
        assert!(pool::bytes(&b, b.index(threads)).as_int().unwrap() <= size_of::<State>() as i64);
        let state = Box::into_raw(Box::new(State { _bytes: [0xa5; PAGE] }));
        let scratch = (0..threads).map(|_| AtomicBool::new(false)).collect();
        let pool =
            Running { library: Loaded::new(program), state, scratch, has_host: host.is_some() };
        let args = [
            state as usize,
            threads,
            pool.scratch.as_ptr() as usize,
            1,
            host.map_or(0, |host| host as usize),
        ];
        // SAFETY: the state and the scratch outlive the workers.
        let status = unsafe { pool.library.call("pool_start", &args) };
        (pool, status as i32)
    }

    fn run(&self, tasks: usize, needs_company: bool) {
        let visits = (0..tasks).map(|_| AtomicU8::new(0)).collect();
        let job = Job { visits, needs_company, must_flush: self.has_host && tasks > 1 };
        let args = [self.state as usize, kernel as Kernel as usize, &raw const job as usize, tasks];
        // SAFETY: the kernel takes this job, which the pool is done with when it returns.
        unsafe { self.library.call("pool_run", &args) };
        assert!(job.visits.iter().all(|visits| visits.load(SeqCst) == 1), "{tasks} tasks");
    }

    fn stop(&self) {
        // SAFETY: the pool was started.
        unsafe { self.library.call("pool_stop", &[self.state as usize]) };
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
        // SAFETY: it came from a box, and no worker is left to use it.
        drop(unsafe { Box::from_raw(self.state) });
    }
}

#[test]
fn every_task_runs_once() {
    for threads in [1, 2, 3, 16] {
        let (pool, status) = Running::start(&program(true), threads, None);
        assert_eq!(status, 0);
        (0..20_000).for_each(|round| pool.run(round * 7 % 41, false));
        [32_767, 32_768, 65_535, 1_000_003].into_iter().for_each(|tasks| pool.run(tasks, false));
        pool.stop();
    }
}

/// The times are made up, so that nothing here depends on the machine.
#[test]
fn calls_go_the_way_that_has_been_faster() {
    extern "C" fn note_split(is_split: &AtomicBool, first: usize, _end: usize, _scratch: usize) {
        is_split.fetch_or(first > 0, SeqCst);
    }
    let share_of_alone = |[shared, alone]: [usize; 2]| {
        let (pool, _) = Running::start(&program(true), 2, None);
        let is_alone = |&trial: &usize| {
            let (is_split, state) = (AtomicBool::new(false), pool.state as usize);
            let args = [state, note_split as *const () as usize, &raw const is_split as usize, 2];
            // SAFETY: the pool was started, and the kernel takes this flag.
            unsafe { pool.library.call("pool_run", &args) };
            let ticks = if is_split.load(SeqCst) { shared } else { alone };
            // Now and then something else takes the core.
            let ticks = if trial % 400 == 100 { 5 * ticks } else { ticks };
            // SAFETY: the same.
            unsafe { pool.library.call("pool_judge", &[state, ticks]) };
            !is_split.load(SeqCst)
        };
        (0..1000).filter(is_alone).count()
    };
    assert!((1..15).contains(&share_of_alone([100_000, 170_000])));
    assert!((985..999).contains(&share_of_alone([170_000, 100_000])));
    assert_eq!(share_of_alone([90_000_000, 50_000_000]), 0);
}

#[test]
fn sleeping_workers_are_woken() {
    let (pool, _) = Running::start(&program(true), 3, None);
    for round in 0..300 {
        // The pauses straddle the moment at which workers fall asleep.
        thread::sleep(Duration::from_micros(round % 30 * 15));
        pool.run(2, true);
    }
}

#[test]
fn a_host_may_run_tasks_as_it_likes() {
    for (threaded, host) in
        [(true, backwards_on_one_thread as ParallelFor), (false, on_new_threads)]
    {
        let (pool, _) = Running::start(&program(threaded), 4, Some(host));
        (0..200).for_each(|tasks| pool.run(tasks, false));
    }
}

#[test]
fn without_threads_there_is_no_import() {
    assert_eq!(program(false).imports, []);
    Running::start(&program(false), 4, None).0.run(100, false);
}

#[test]
fn a_failed_start_is_undone() {
    // The fourth thread is refused.
    let real = "call @os_thread_start";
    let stand_in = format!(
        "func @flaky(%handle: index, %entry: index, %record: index) {{
          %number: index = load.index %record[80]
          %allowed: bool = lt %number, 3
          %status: i32 = if %allowed {{
            %started: i32 = {real}, %handle, %entry, %record
            yield %started
          }} else {{
            yield 11:i32
          }}
          yield %status
        }}"
    );
    let text = program(true).to_string().replace(real, "call @flaky") + &stand_in;
    let (pool, status) = Running::start(&netkiln_kernel::parse(&text).unwrap(), 6, None);
    assert_eq!(status, 7);
    pool.run(10, false);
}
