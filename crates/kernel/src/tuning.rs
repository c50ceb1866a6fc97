//! How fast each family of CPU is. A profile steers the cost model, and never decides which
//! instructions may be used.
//!
//! Units, latencies and caches are the published ones, from the vendors and from LLVM's scheduling
//! models, and were not measured. No vendor publishes what one core draws from memory, so every
//! profile has Zen 3's figures for that.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuning {
    pub name: &'static str,
    pub l1_bytes: usize,
    /// One core's share.
    pub l2_bytes: usize,
    /// The cycles that a task aims at: enough to hide the cost of taking it, few enough to balance
    /// threads.
    pub task_cycles: usize,
    /// Whole-register multiply-adds that start in a cycle: of 256 bits on x86, and of 128
    /// elsewhere.
    pub multiply_units: f64,
    /// The same with 512-bit registers. A core that lacks them counts as taking each in parts.
    pub wide_multiply_units: f64,
    /// Vector loads in a cycle, as wide as those of `multiply_units`.
    pub load_units: f64,
    /// Independent multiply-adds that keep the units busy: their latency times their number.
    pub accumulators_in_flight: usize,
    /// What one core reads from main memory in a cycle.
    pub memory_bytes: f64,
    /// The bytes of weights that stream through one core in a cycle, which bounds a product of few
    /// rows.
    pub streamed_bytes: usize,
    /// Whether to load operands well before their use, because the core may run in order.
    pub loads_early: bool,
}

/// No rate is NaN.
impl Eq for Tuning {}

/// A core that runs out of order. It takes its two caches in KiB, and its multiply, wide multiply
/// and load units.
const fn core(
    name: &'static str,
    caches: [usize; 2],
    units: [f64; 3],
    accumulators_in_flight: usize,
) -> Tuning {
    Tuning {
        name,
        l1_bytes: caches[0] << 10,
        l2_bytes: caches[1] << 10,
        task_cycles: 2_000,
        multiply_units: units[0],
        wide_multiply_units: units[1],
        load_units: units[2],
        accumulators_in_flight,
        memory_bytes: 5.0,
        streamed_bytes: 16,
        loads_early: false,
    }
}

const fn loading_early(tuning: Tuning) -> Tuning {
    Tuning { loads_early: true, ..tuning }
}

pub(crate) const X86: &[Tuning] = &[
    core("zen2", [32, 512], [2.0, 1.0, 2.0], 10),
    core("zen3", [32, 512], [2.0, 1.0, 2.0], 8),
    core("zen4", [32, 1024], [2.0, 1.0, 2.0], 8),
    core("zen5", [48, 1024], [2.0, 2.0, 2.0], 8),
    core("skylake-server", [32, 1024], [2.0, 2.0, 2.0], 8),
    core("icelake-server", [48, 1280], [2.0, 2.0, 2.0], 8),
    core("sapphire-rapids", [48, 2048], [2.0, 2.0, 3.0], 8),
    core("alder-lake", [48, 1280], [2.0, 1.0, 3.0], 8),
    // Its units have 128 bits, and a product and its sum each take one.
    core("nehalem", [32, 256], [1.0, 0.25, 1.0], 4),
];

pub(crate) const ARM64: &[Tuning] = &[
    // For code that may meet any core: it has accumulators for the widest, and loads early for the
    // smallest.
    loading_early(core("generic", [64, 512], [2.0, 0.5, 2.0], 16)),
    loading_early(core("cortex-a53", [32, 128], [1.0, 0.25, 0.5], 8)),
    loading_early(core("cortex-a55", [32, 128], [1.0, 0.25, 0.5], 4)),
    core("cortex-a76", [64, 256], [2.0, 0.5, 2.0], 8),
    core("neoverse-n1", [64, 1024], [2.0, 0.5, 2.0], 8),
    core("neoverse-v1", [64, 1024], [4.0, 1.0, 3.0], 16),
    core("neoverse-v2", [64, 2048], [4.0, 1.0, 3.0], 16),
    core("apple", [128, 3072], [4.0, 1.0, 3.0], 16),
];

/// A module cannot know its engine's CPU, so this is an ordinary desktop core.
pub(crate) const WASM: &[Tuning] = &[core("generic", [32, 512], [2.0, 0.5, 2.0], 8)];

/// With no cache and one core, nothing is gained by cutting a layer into blocks or tasks.
pub(crate) const MICRO: &[Tuning] =
    &[Tuning { task_cycles: 1 << 24, ..core("generic", [1 << 16; 2], [0.25, 0.0625, 0.25], 1) }];
