//! What work and transfers cost, in cycles of a 3 GHz CPU. The figures are round ones for a
//! mid-range discrete GPU beside one core, and were not measured.

use crate::job::Job;

const CPU_OPERATIONS_EACH_CYCLE: f64 = 16.0;
const CPU_BYTES_EACH_CYCLE: f64 = 8.0;
const GPU_OPERATIONS_EACH_CYCLE: f64 = 1000.0;
const GPU_BYTES_EACH_CYCLE: f64 = 64.0;
const BUS_BYTES_EACH_CYCLE: f64 = 2.0;

/// To start a kernel, on each side.
const CALL: f64 = 100.0;
const LAUNCH: f64 = 10_000.0;

/// An iteration that waits for the one before it.
const ROUND: f64 = 300.0;

/// 64-bit arithmetic takes this many times as long on a GPU.
const WIDE_FACTOR: f64 = 4.0;

/// To submit work and wait for it.
pub const SUBMISSION: f64 = 150_000.0;

/// How often a loop is taken to run.
pub const ITERATIONS: f64 = 16.0;

/// The cycles on the CPU, and those on the GPU.
pub fn of(job: &Job) -> [f64; 2] {
    let summary = job.summary();
    let (operations, bytes) = (summary.operations as f64, summary.bytes as f64);
    let cpu = CALL + operations / CPU_OPERATIONS_EACH_CYCLE + bytes / CPU_BYTES_EACH_CYCLE;
    let factor = if job.is_wide() { WIDE_FACTOR } else { 1.0 };
    let work = (factor * operations / GPU_OPERATIONS_EACH_CYCLE).max(bytes / GPU_BYTES_EACH_CYCLE);
    let rounds = job
        .dispatches()
        .iter()
        .map(|dispatch| dispatch.rounds as f64 * dispatch.share)
        .sum::<f64>();
    [cpu, LAUNCH + work.max(rounds * ROUND)]
}

/// An upload joins the next submission.
pub fn upload(bytes: usize) -> f64 {
    LAUNCH + bytes as f64 / BUS_BYTES_EACH_CYCLE
}

/// A download ends one.
pub fn download(bytes: usize) -> f64 {
    SUBMISSION + upload(bytes)
}
