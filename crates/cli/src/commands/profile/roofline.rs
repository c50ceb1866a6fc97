//! The limits of this CPU or GPU, measured by small models that do nothing but multiply, or
//! nothing but move memory.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use netkiln_driver::{BuildOptions, DType, Model, ModelOptions, Port, Result, StepInfo, Tensor};
use serde_json::{Value, json};

use crate::table::amount;

/// These fit a thread's own cache, the shared one, and neither.
const WORKING_SETS: [usize; 3] = [256 << 10, 4 << 20, 64 << 20];

/// The rows for each thread, the depth and the columns of a product that fits the cache and fills
/// any register tile.
const PRODUCT: [usize; 3] = [240, 256, 192];

const PROBE_TIME: Duration = Duration::from_millis(30);

/// All rates are for each second.
pub struct Roofline {
    pub float_peak: f64,
    /// If any step multiplies integers.
    pub integer_peak: Option<f64>,
    /// Each size of working set that the model has, with its bytes each second.
    pub bandwidths: Vec<(usize, f64)>,
    /// Of the whole model.
    weight_bytes: usize,
}

/// The seconds of the quickest call of a model, given as the lines that compute `%y`.
fn quickest(lines: &str, options: &BuildOptions, threads: usize) -> Result<f64> {
    let model = Model::from_bytes(
        format!("kiln 1\n{lines}\noutput \"y\" = %y\n").into_bytes(),
        &ModelOptions::new(),
    )?;
    // Pages of zeros could all be one page.
    let filled = |port: &Port| {
        let shape = [port.bytes / port.dtype.size()];
        Tensor::from_bytes(
            port.dtype,
            &shape,
            vec![if port.dtype == DType::F32 { 0x3f } else { 1 }; port.bytes],
        )
    };
    let inputs: Vec<Tensor> = model.signature().inputs.iter().map(filled).collect::<Result<_>>()?;
    let mut session = model.compile(&options.clone().name("roofline"))?.session(threads)?;
    let mut call = session.prepare(&inputs)?;
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 4 || start.elapsed() < PROBE_TIME {
        let before = Instant::now();
        call()?;
        times.push(before.elapsed().as_secs_f64());
    }
    Ok(times.into_iter().fold(f64::INFINITY, f64::min))
}

fn peak([input, left, right]: [&str; 3], options: &BuildOptions, threads: usize) -> Result<f64> {
    let [rows, depth, columns] = [PRODUCT[0] * threads, PRODUCT[1], PRODUCT[2]];
    let lines = format!(
        "input %x \"x\": {input}[{}]\n%wide = cast %x to={left}\n\
         %a = reshape %wide shape=[{rows}, {depth}]\n\
         %w = constant {right}[{depth},{columns}] 3\n%y = matmul %a, %w",
        rows * depth
    );
    let without_shortcuts = options.clone().pin("*", "plain");
    Ok((2 * rows * depth * columns) as f64 / quickest(&lines, &without_shortcuts, threads)?)
}

/// The better of reading alone and of reading and writing.
fn bandwidth(bytes: usize, options: &BuildOptions, threads: usize) -> Result<f64> {
    let (floats, row) = (bytes / 4, 4096);
    let read = format!(
        "input %x \"x\": f32[{floats}]\n%a = reshape %x shape=[{}, {row}]\n\
         %y = reduce %a kind=sum axes=[1]",
        floats / row
    );
    let copy = format!("input %x \"x\": f32[{}]\n%y = neg %x", floats / 2);
    Ok(bytes as f64 / quickest(&read, options, threads)?.min(quickest(&copy, options, threads)?))
}

impl Roofline {
    pub fn measure(steps: &[StepInfo], options: &BuildOptions, threads: usize) -> Result<Roofline> {
        let threads = threads.min(std::thread::available_parallelism().map_or(1, usize::from));
        let sizes = [
            (WORKING_SETS[0] * threads).min(WORKING_SETS[1] / 2),
            WORKING_SETS[1],
            WORKING_SETS[2],
        ];
        let weights: BTreeMap<usize, usize> =
            steps.iter().flat_map(|step| step.weights.clone()).collect();
        let weight_bytes = weights.values().sum();
        let largest = steps.iter().map(|step| step.bytes).fold(weight_bytes, usize::max);
        let needed = sizes.iter().take(sizes.partition_point(|&size| size <= largest).max(1));
        let has_integers = steps.iter().any(|step| step.multiplies_integers);
        Ok(Roofline {
            weight_bytes,
            float_peak: peak(["f32"; 3], options, threads)?,
            // Steps that fit a byte, by small weights, take every CPU's fastest way.
            integer_peak: has_integers
                .then(|| peak(["u8", "i16", "i8"], options, threads))
                .transpose()?,
            bandwidths: needed
                .map(|&size| Ok((size, bandwidth(size, options, threads)?)))
                .collect::<Result<_>>()?,
        })
    }

    /// The rate for the largest working set that so many bytes fill.
    fn rate_over(&self, bytes: usize) -> f64 {
        self.bandwidths.iter().rfind(|level| level.0 <= bytes).unwrap_or(&self.bandwidths[0]).1
    }

    /// The least time for `runs` of `step` in a call, and what decides it. Its bytes are taken to
    /// come from as near as they could, but all the model's other weights pass through the cache
    /// between two calls.
    pub fn least_seconds(&self, step: &StepInfo, runs: usize) -> (f64, &'static str) {
        let peak =
            self.integer_peak.filter(|_| step.multiplies_integers).unwrap_or(self.float_peak);
        let arithmetic = runs as f64 * step.operations as f64 / peak;
        let weights = step.weights.iter().map(|entry| entry.1).sum::<usize>().min(step.bytes);
        let near = runs as f64 * step.bytes as f64 / self.rate_over(step.bytes);
        let memory = near.max(weights as f64 / self.rate_over(self.weight_bytes));
        if arithmetic >= memory { (arithmetic, "arithmetic") } else { (memory, "memory") }
    }

    pub fn as_json(&self) -> Value {
        let level =
            |&(bytes, rate): &(usize, f64)| json!({ "working_set": bytes, "gb_per_s": rate / 1e9 });
        json!({
            "float_gflops": self.float_peak / 1e9,
            "integer_gops": self.integer_peak.map(|peak| peak / 1e9),
            "bandwidths": self.bandwidths.iter().map(level).collect::<Value>(),
        })
    }
}

impl std::fmt::Display for Roofline {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "roofline: {}FLOP/s", amount(self.float_peak))?;
        self.integer_peak
            .iter()
            .try_for_each(|&peak| write!(f, ", {}OP/s in integers", amount(peak)))?;
        self.bandwidths.iter().try_for_each(|&(bytes, rate)| {
            write!(f, ", {}B/s over {}B", amount(rate), amount(bytes as f64))
        })
    }
}
