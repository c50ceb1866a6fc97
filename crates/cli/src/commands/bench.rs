//! `netkiln bench`

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use netkiln_driver::{Session, Tensor};
use serde_json::json;

use crate::inputs::{Missing, RunArguments};
use crate::table;

/// Time a model or a built library on this machine, on given or random inputs
#[derive(Args)]
#[command(after_help = "Example:\n  netkiln bench model.onnx --dim batch=1 --threads 2")]
pub struct Bench {
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    run: RunArguments,
}

#[derive(Args)]
pub struct Timing {
    /// How long to keep calling
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Timing {
    pub fn lasting(seconds: Duration) -> Timing {
        Timing { seconds, json: false }
    }

    /// As [`Timing::repeat`], for calls of a model.
    pub fn calls(
        &self,
        session: &mut Session,
        inputs: &[Tensor],
    ) -> netkiln_driver::Result<Vec<f64>> {
        let lengths = session.state_dims()?;
        if lengths.is_empty() {
            return self.repeat(session.prepare(inputs)?);
        }
        // A cache would grow with each call, and in the end be full.
        self.repeat(|| session.rewind(&lengths).and_then(|()| session.prepare(inputs)?()))
    }

    /// The milliseconds of each call after the first, in rising order.
    pub fn repeat(
        &self,
        mut call: impl FnMut() -> netkiln_driver::Result<()>,
    ) -> netkiln_driver::Result<Vec<f64>> {
        call()?;
        let (start, mut times) = (Instant::now(), Vec::new());
        while times.len() < 3 || start.elapsed() < self.seconds {
            let before = Instant::now();
            call()?;
            times.push(before.elapsed().as_secs_f64() * 1e3);
        }
        times.sort_by(f64::total_cmp);
        Ok(times)
    }
}

impl Bench {
    pub fn run(self) -> Result<()> {
        let (device, times) = self.run.with_library(Missing::Invent, |library, inputs| {
            let mut session = library.session(self.run.threads.into())?;
            Ok((session.device(), self.timing.calls(&mut session, inputs)?))
        })?;
        let [least, median, slow] = [0, 50, 90].map(|percent| times[times.len() * percent / 100]);
        let (calls, threads) = (times.len(), self.run.threads);
        if self.timing.json {
            let report = json!({
                "threads": threads, "calls": calls, "min_ms": least, "median_ms": median,
                "p90_ms": slow, "device": device,
            });
            return Ok(table::print_json(&report)?);
        }
        super::devices::announce(&device)?;
        let row = [threads.to_string(), calls.to_string()]
            .into_iter()
            .chain([least, median, slow].map(|ms| format!("{ms:.4}")));
        Ok(table::print(
            &[">threads", ">calls", ">min ms", ">median ms", ">90% ms"],
            &[row.collect()],
        )?)
    }
}
